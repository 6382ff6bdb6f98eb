"""The server's peak memory under ten requests of 15 MB at once, as a multiple of their bodies. Linux only."""

import argparse
import asyncio
import base64
import contextlib
import io
import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.servers import HEADERS, Running, exported_router, our_server, quick_upstream

REQUESTS = 10
BODY_BYTES = 15_000_000
Messages = list[dict[str, Any]]
_random = random.Random(0)


def _words(size: int) -> str:
    vocabulary = ["".join(_random.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(50_000)]
    return " ".join(_random.choices(vocabulary, k=size // 6))


def _asking(content: Any) -> Messages:
    return [{"role": "user", "content": content}]


def _image() -> Messages:
    url = f"data:image/png;base64,{base64.b64encode(_random.randbytes(BODY_BYTES * 3 // 4)).decode()}"
    return _asking([{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}])


BODIES: dict[str, Callable[[], Messages]] = {
    "ASCII text": lambda: _asking(_words(BODY_BYTES)),
    "The same with one emoji": lambda: _asking(f"{_words(BODY_BYTES)} 🙂"),  # Python then takes 4 bytes a character
    "Chinese text": lambda: _asking("".join(map(chr, _random.choices(range(0x4E00, 0x6000), k=BODY_BYTES // 3)))),
    "Messages of one word": lambda: _asking("hello") * (BODY_BYTES // 38),
    "An image": _image,
}


async def _ask_at_once(server: Running, body: bytes) -> None:
    async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(total=None)) as session:
        url = f"{server.base_url}/chat/completions"
        replies = await asyncio.gather(
            *(session.post(url, data=io.BytesIO(body), headers=HEADERS) for _ in range(REQUESTS))
        )
    if any(reply.headers["x-router-decision"] not in ("routed", "escalated") for reply in replies):
        raise SystemExit("A request was not routed, so its decision may have taken no memory.")


def _measure(body: bytes, router: Path, flags: list[str]) -> str:
    """Return the memory that the requests add. The upstream answers once it has all ten, so they are open at once."""
    with (
        quick_upstream("--together", str(REQUESTS)) as upstream,
        our_server(router, upstream, *flags, "--timeout", "900") as server,
    ):
        idle = server.memory_bytes("VmHWM")
        asyncio.run(_ask_at_once(server, body))
        added = server.memory_bytes("VmHWM") - idle
    Path("log.jsonl").unlink(missing_ok=True)
    return f"{added / 1e6:,.0f} MB, {added / (REQUESTS * len(body)):.1f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BODIES, help="one kind of body")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        direct = exported_router("direct", "--direct", "--encoder", "hashing")
        cascade = exported_router("cascade", "--encoder", "hashing")
        setups: dict[str, tuple[Path, list[str]]] = {
            "A direct plan": (direct, []),
            "A cascade, with `--log-text`": (cascade, ["--log", "log.jsonl", "--log-text"]),
        }

        def row(name: str) -> list[str]:
            body = json.dumps({"model": "router", "messages": BODIES[name]()}, ensure_ascii=False).encode()
            return [name, *(_measure(body, *setup) for setup in setups.values())]

        print_table(["Each body", *setups], map(row, [only] if only else BODIES))


if __name__ == "__main__":
    main()
