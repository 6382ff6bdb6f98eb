"""A stand-in for W&B's server, on loopback. It answers what the real client asks when it uploads or logs a run."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0" * 40


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refuses = lambda run: False
        self.runs = {}
        self.history = {}
        self.files = {}
        self.views = []
        self.operations = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def _run(self, given):
        run = self.runs.setdefault(given["name"] or given["id"], {})
        run |= {key: value for key, value in given.items() if value is not None}
        project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": run.get("entity") or "me"}}
        bucket = {"id": run["name"], "name": run["name"], "displayName": run.get("displayName"), "project": project}
        return {"upsertBucket": {"bucket": bucket, "inserted": True}}

    def _artifact_files(self, given):
        names = [entry["name"] for entry in given["input"]["artifactFiles"]]
        common = {"uploadHeaders": [], "artifact": {"id": "a"}}
        nodes = [common | {"uploadUrl": f"{self.url}/put/artifact/{name}"} for name in names]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def answer(self, operation, given):
        self.operations.append(operation)
        if operation == "UpsertBucket":
            return self._run(given)
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/put/{given['run']}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifactFiles":
            return self._artifact_files(given)
        if "upsertview" in operation.lower():
            self.views.append(given)
            return {"upsertView": {"view": {"id": "v", "name": given["name"]}, "inserted": True}}
        file = {"id": "f", "uploadUrl": f"{self.url}/put/manifest", "uploadHeaders": []}
        artifact = {"id": "a", "digest": "d", "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
        return {
            "viewer": {"id": "u", "entity": "me", "username": "me", "teams": {"edges": []}},
            "createArtifact": {"artifact": artifact},
            "createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}},
            "commitArtifact": {"artifact": artifact},
            "TypeInfo": {"inputFields": [], "fields": []},
            "project": {"allViews": {"edges": [{"node": view | {"id": "v"}} for view in self.views]}},
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _send(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.server.files[self.path.removeprefix("/put/")] = self._body()
        self._send({})

    def do_POST(self):
        body = self._body()
        if self.path.endswith("file_stream"):
            lines = json.loads(body).get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history.setdefault(self.path.split("/")[-2], []).extend(map(json.loads, lines))
        if not self.path.endswith("graphql"):
            return self._send({})
        request = json.loads(body)
        operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
        given = request.get("variables") or {}
        if operation == "UpsertBucket" and self.server.refuses(given):
            return self._send({"errors": [{"message": "permission denied"}]}, 403)
        try:
            return self._send({"data": self.server.answer(operation, given)})
        except KeyError:  # the client would retry a dropped connection for minutes
            return self._send({"errors": [{"message": f"unexpected {operation}: {given}"}]}, 400)
