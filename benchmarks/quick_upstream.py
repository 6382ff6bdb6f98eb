"""An upstream that answers at once in any of the three protocols, or streams a chat's word every tenth of a second."""

import argparse
import asyncio
import json

import uvloop
from aiohttp import web

WORDS = 50
WORD_SECONDS = 0.1
_ANSWER = "word " * WORDS
_USAGE = {"prompt_tokens": 20, "completion_tokens": WORDS, "total_tokens": 20 + WORDS}
_TOGETHER = web.AppKey("together", asyncio.Barrier)


async def _chat(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    del body["messages"]
    if _TOGETHER in request.app:
        await request.app[_TOGETHER].wait()
    shared = {"id": "c", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": _ANSWER}, "finish_reason": "stop"}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": [{"token": "word", "logprob": -3.0}]}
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


async def _responses(request: web.Request) -> web.Response:
    body = await request.json()
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": _ANSWER}]}
    reply = {"id": "r", "object": "response", "model": body["model"], "status": "completed", "output": [message]}
    return web.json_response(reply | {"usage": {"input_tokens": 20, "output_tokens": WORDS}})


async def _messages(request: web.Request) -> web.Response:
    body = await request.json()
    reply = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "stop_reason": "end_turn"}
    usage = {"input_tokens": 20, "output_tokens": WORDS}
    return web.json_response(reply | {"content": [{"type": "text", "text": _ANSWER}], "usage": usage})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--together", type=int, metavar="N", help="answer only when so many requests are waiting")
    options = parser.parse_args()
    app = web.Application(client_max_size=1 << 26)
    if options.together:
        app[_TOGETHER] = asyncio.Barrier(options.together)
    app.router.add_post("/v1/chat/completions", _chat)
    app.router.add_post("/v1/responses", _responses)
    app.router.add_post("/v1/messages", _messages)
    place = {"host": "127.0.0.1", "port": options.port, "backlog": 4096}
    web.run_app(app, **place, access_log=None, print=None, loop=uvloop.new_event_loop())
