"""An agent's request of 400 kB, routed and to a named model, on each protocol, before an upstream that answers at once.

Every request has a long system prompt and 40 tools. A first request has the rest of its bytes in the user's turn, and
a later turn has them in the results of 60 tool calls. The text is Python's own standard library.
"""

import argparse
import contextlib
import io
import itertools
import json
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import pandas as pd
import uvloop

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.servers import HEADERS, LOG, Running, exported_router, our_server, quick_upstream

BODY_BYTES = 400_000
STEPS = 60
WARM_UP = 10
TIMED = 100
Document = dict[str, Any]
_SOURCE = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-c]*.py")))
SYSTEM = f"You are a careful coding agent — follow these examples.\n{_SOURCE[:20_000]}"
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = [{"name": f"tool_{number}", "description": _SOURCE[500 * number :][:500]} for number in range(40)]
_numbers = itertools.count()


def _chat(task: str, results: list[str]) -> Document:
    messages: list[Document] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]
    for step, result in enumerate(results):
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "tool_0", "arguments": '{"path": "a"}'}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"call_{step}", "content": result})
    tools = [{"type": "function", "function": tool | {"parameters": _SCHEMA}} for tool in _TOOLS]
    return {"messages": messages, "tools": tools}


def _responses(task: str, results: list[str]) -> Document:
    items: list[Document] = [{"role": "user", "content": [{"type": "input_text", "text": task}]}]
    for step, result in enumerate(results):
        items.append(
            {"type": "function_call", "call_id": f"call_{step}", "name": "tool_0", "arguments": '{"path": "a"}'}
        )
        items.append({"type": "function_call_output", "call_id": f"call_{step}", "output": result})
    tools = [tool | {"type": "function", "parameters": _SCHEMA} for tool in _TOOLS]
    return {"instructions": SYSTEM, "input": items, "tools": tools}


def _messages(task: str, results: list[str]) -> Document:
    messages: list[Document] = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    for step, result in enumerate(results):
        use = {"type": "tool_use", "id": f"call_{step}", "name": "tool_0", "input": {"path": "a"}}
        answer = {"type": "tool_result", "tool_use_id": f"call_{step}", "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    tools = [tool | {"input_schema": _SCHEMA} for tool in _TOOLS]
    return {"system": SYSTEM, "messages": messages, "tools": tools, "max_tokens": 1000}


PROTOCOLS: dict[str, Callable[[str, list[str]], Document]] = {
    "chat/completions": _chat,
    "responses": _responses,
    "messages": _messages,
}


def _padding(path: str, steps: int) -> list[str]:
    """Return the texts that bring a request to its size: one for each step, or one for a first request's task."""
    room = BODY_BYTES - len(json.dumps(PROTOCOLS[path]("", [""] * steps)))
    escaped_share = len(json.dumps(_SOURCE)) / len(_SOURCE)
    size = int(room / escaped_share) // max(steps, 1)
    return [_SOURCE[size * part :][:size] for part in range(max(steps, 1))]


async def _timed(session: aiohttp.ClientSession, url: str, body: Document, decision: str) -> float:
    content = io.BytesIO(json.dumps(body, ensure_ascii=False).encode())
    started = time.perf_counter()
    async with session.post(url, data=content, raise_for_status=True) as reply:
        await reply.read()
    if reply.headers["x-router-decision"] != decision:
        raise SystemExit(f"The decision was {reply.headers['x-router-decision']}, and not {decision}.")
    return 1000 * (time.perf_counter() - started)


async def _row(session: aiohttp.ClientSession, server: Running, path: str, *, is_later_turn: bool) -> list[str]:
    """Return the median times of the same requests to a named model and to the router, and their ratio."""
    url = f"{server.base_url}/{path}"
    request = PROTOCOLS[path]
    padding = _padding(path, STEPS if is_later_turn else 0)
    times = []
    for _ in range(WARM_UP + TIMED):
        task = f"Mend the bug of ticket {next(_numbers)}."
        if is_later_turn:
            await _timed(session, url, request(task, []) | {"model": "router"}, "routed")
        body = request(task, padding) if is_later_turn else request(f"{padding[0]}\n{task}", [])
        routed = await _timed(session, url, body | {"model": "router"}, "continued" if is_later_turn else "routed")
        times.append([await _timed(session, url, body | {"model": "grand"}, "named"), routed])
    named, routed = np.median(times[WARM_UP:], axis=0)
    turn = "A later turn" if is_later_turn else "A first request"
    return [f"{turn} on `/v1/{path}`", f"{named:.1f} ms", f"{routed:.1f} ms", f"{routed / named:.1f}×"]


async def _measure(server: Running) -> None:
    async with aiohttp.ClientSession(headers=HEADERS) as session:
        cases = itertools.product((False, True), PROTOCOLS)
        rows = [await _row(session, server, path, is_later_turn=is_later) for is_later, path in cases]
    print_table(["400 kB", "To a named model", "Routed", "Ratio"], rows)


def _log_of_chats() -> Path:
    """Write the example log with each prompt as an agent's chat, so that a router reads all of a request's text."""
    log = pd.read_csv(LOG)
    system = {"role": "system", "content": "You are a careful agent."}
    log["messages"] = [[system, {"role": "user", "content": prompt}] for prompt in log.pop("prompt")]
    path = Path("chats.jsonl").resolve()
    log.to_json(path, orient="records", lines=True)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="hashing")
    encoder = parser.parse_args().encoder
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        router = exported_router("agent", "--direct", "--encoder", encoder, log=_log_of_chats())
        with quick_upstream() as upstream, our_server(router, upstream) as server:
            uvloop.run(_measure(server))


if __name__ == "__main__":
    main()
