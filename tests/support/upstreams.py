"""A stand-in for OpenAI-compatible servers, on loopback. Each model can be made slow, failing or cut off."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Said:
    text: str | None
    logprobs: list[float] = field(default_factory=lambda: [-0.05])
    finish_reason: str = "stop"
    tokens: tuple[int, int] = (10, 5)
    tool_calls: list[dict] | None = None

    @property
    def usage(self):
        return {"prompt_tokens": self.tokens[0], "completion_tokens": self.tokens[1], "total_tokens": sum(self.tokens)}


@dataclass
class Reply:
    """A fault that is sent exactly so."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Events:
    """A fault that is streamed exactly so: a dict as data, bytes as they are, a number as seconds of silence.

    At the word "pauses" it waits for `release`.
    """

    items: list


def whole(message, finish_reason="stop", usage=None, **more):
    """A completion with this message. `more` goes into its choice."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason, **more}
    return Reply(200, {"id": "c", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage})


def chunk(delta, finish_reason=None, usage=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason, **more}
    shared = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return shared | {"choices": [choice], "usage": usage}


@dataclass
class Seen:
    model: str
    body: dict
    headers: dict


def prompt_of(body):
    content = [message for message in body["messages"] if message["role"] == "user"][-1]["content"]
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content).strip()


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)


def _error(status, message, **headers):
    return web.json_response({"error": {"message": message, "code": "stand-in"}}, status=status, headers=headers)


class StandIn:
    """`faults` has for a model a status, a `Reply`, `Events`, a word in `_chat` or `_stream`, or a function for one."""

    def __init__(self):
        self.says = lambda model, body: Said(f"{model} says hello")
        self.faults = {}
        self.seen = []
        self.left = []
        self._gate = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{self._run(self._start())}/v1"

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _routes(self):
        return [web.post("/v1/chat/completions", self._chat)]

    async def _start(self):
        app = web.Application(client_max_size=1 << 26)
        app.add_routes(self._routes())
        app.router.add_route("*", "/{other:.*}", self._other)
        self._gate = asyncio.Event()
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return self._runner.addresses[0][1]

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def release(self):
        """Lets the calls that hang or pause go on."""
        self._loop.call_soon_threadsafe(self._gate.set)

    @property
    def called(self):
        return [seen.model for seen in self.seen]

    def flags(self, *models):
        return [word for model in models for word in ("--upstream", f"{model}={self.url}")]

    async def _other(self, request):
        self.seen.append(Seen(request.path, {}, dict(request.headers)))
        return _error(404, "no such path")

    async def _wait(self, model):
        try:
            await self._gate.wait()
        except asyncio.CancelledError:
            self.left.append(model)
            raise

    async def _chat(self, request):
        body = await request.json()
        model = body["model"]
        self.seen.append(Seen(model, body, dict(request.headers)))
        fault = self.faults.get(model)
        fault = fault(body) if callable(fault) else fault
        if isinstance(fault, Reply):
            return web.json_response(fault.body, status=fault.status, headers=fault.headers)
        if isinstance(fault, Events):
            return await self._events(request, model, fault.items)
        if fault == 307:
            return _error(307, "moved", Location=f"{self.url}/elsewhere")
        if isinstance(fault, int):
            message = f"{model} refuses; you sent {request.headers.get('Authorization')}"
            return _error(fault, message, **{"Retry-After": "0.2"})
        if fault == "refuses logprobs" and body.get("logprobs"):
            return _error(400, "logprobs are not supported with this model")
        if fault == "too long":
            return _error(400, "the request exceeds the available context size")
        if fault == "garbage":
            return web.Response(text="<html>Bad gateway</html>")
        if fault == "hangs":
            await self._wait(model)
        said = self.says(model, body)
        if body.get("stream") and fault != "does not stream":
            return await self._stream(request, body, said, fault)
        logprobs = None
        if body.get("logprobs") and fault != "no logprobs":
            tokens = [{"token": said.text, "logprob": value, "top_logprobs": []} for value in said.logprobs]
            logprobs = {"content": tokens}
        message = {"role": "assistant", "content": said.text}
        if said.tool_calls:
            message["tool_calls"] = said.tool_calls
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": said.finish_reason}
        completion = {"id": "c", "object": "chat.completion", "created": 1, "model": model, "novel": {"a": 1}}
        return web.json_response(completion | {"choices": [choice], "usage": said.usage})

    async def _events(self, request, model, items):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for item in items:
            if item == "pauses":
                await self._wait(model)
            elif isinstance(item, int | float):
                await asyncio.sleep(item)
            else:
                await response.write(item if isinstance(item, bytes) else b"data: %s\n\n" % json.dumps(item).encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _stream(self, request, body, said, fault):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        shared = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}

        async def send(document):
            await response.write(b"data: %s\r\n\r\n" % json.dumps(document).encode())

        async def delta(delta, finish_reason=None):
            await send(shared | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

        await response.write(b": waiting\n\n")
        if fault == "empty stream":
            return response
        if fault == "role alone":
            await delta({"role": "assistant", "content": ""})
            await send({"error": {"message": "overloaded"}})
            return response
        first, *rest = said.text.split(" ")
        await delta({"role": "assistant", "content": first})
        if fault == "pauses":
            await self._wait(body["model"])
        if fault == "cut off":
            request.transport.close()
            return response
        if fault == "ends early":
            return response
        if fault == "error midway":
            await send({"error": {"message": "overloaded"}})
            return response
        if fault == "error event":
            await response.write(b'error: {"code": 500}\n\ndata: [DONE]\n\n')
            return response
        for word in rest:
            await delta({"content": f" {word}"})
        await delta({}, said.finish_reason)
        if body.get("stream_options", {}).get("include_usage"):
            await send(shared | {"choices": [], "usage": said.usage})
        await response.write(b"data: [DONE]\n\n")
        return response
