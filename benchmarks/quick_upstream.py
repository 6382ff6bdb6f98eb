"""An OpenAI-compatible upstream that answers at once, or streams a word every tenth of a second. It takes its port."""

import asyncio
import json
import sys

import uvloop
from aiohttp import web

WORDS = 50
WORD_SECONDS = 0.1
_USAGE = {"prompt_tokens": 20, "completion_tokens": WORDS, "total_tokens": 20 + WORDS}


async def _chat(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    shared = {"id": "c", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": "word " * WORDS}, "finish_reason": "stop"}
        return web.json_response(shared | {"object": "chat.completion", "choices": [choice], "usage": _USAGE})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for left in reversed(range(WORDS)):
        choice = {"index": 0, "delta": {"content": "word "}, "finish_reason": None if left else "stop"}
        chunk = shared | {"object": "chat.completion.chunk", "choices": [choice]}
        await response.write(b"data: %s\n\n" % json.dumps(chunk).encode())
        await asyncio.sleep(WORD_SECONDS)
    await response.write(b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _chat)
    place = {"host": "127.0.0.1", "port": int(sys.argv[1]), "backlog": 4096}
    web.run_app(app, **place, access_log=None, print=None, loop=uvloop.new_event_loop())  # type: ignore[arg-type]
