"""`router-heads serve` as a real process on loopback, in which the libraries of training cannot be imported."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import openai

from tests.support.upstreams import until

_START = """
import resource, sys
if "--prices" not in sys.argv:  # the one flag that needs the full install
    sys.modules.update(dict.fromkeys("torch transformers pandas scipy sklearn hydra pyarrow rich".split()))
if sys.argv[1]:  # a write past it fails as on a full disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
from router_heads.cli.main import main
main(["serve", "--port", "0", *sys.argv[2:]])
"""


def chat(prompt):
    return [{"role": "user", "content": prompt}]


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Server:
    def __init__(self, *arguments, key="unused", most_bytes=""):
        command = [sys.executable, "-c", _START, str(most_bytes), *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        os.set_blocking(self.process.stdout.fileno(), False)
        self._output = b""
        until(lambda: self.process.poll() is not None or "/v1\n" in self.output, 60)
        found = re.search(r"at (http://\S+)/v1", self.output)
        assert found, self.output
        self.url = found[1]
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=30)
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=30)

    @property
    def output(self):
        self._output += self.process.stdout.read() or b""
        return self._output.decode()

    def ask(self, prompt, model="router", **options):
        """The reply's headers, and the completion or its stream."""
        messages = chat(prompt) if isinstance(prompt, str) else prompt
        raw = self.openai.chat.completions.with_raw_response.create(model=model, messages=messages, **options)
        return raw.headers, raw.parse()

    def text(self, prompt, model="router", **options):
        reply = self.ask(prompt, model, **options)[1]
        if options.get("stream"):
            return "".join(choice.delta.content or "" for chunk in reply for choice in chunk.choices)
        return reply.choices[0].message.content

    @property
    def health(self):
        return self.http.get("/health").json()

    def stop(self):
        self.openai.close()
        self.http.close()
        self.process.terminate()
        self.process.wait(30)
        assert "Traceback" not in self.output
