"""The server's peak memory under ten requests of 15 MB at once, as a multiple of their bodies. Linux only."""

import argparse
import asyncio
import base64
import contextlib
import io
import json
import logging
import random
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.markdown import print_table  # noqa: E402
from benchmarks.serving import MODELS, Running, export_direct_plan, running  # noqa: E402
from router_heads import ImportSettings, SearchSettings, auto  # noqa: E402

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


def _peak_bytes(server: Running) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0])


async def _ask_at_once(server: Running, body: bytes) -> None:
    async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(total=None)) as session:
        url = f"{server.base_url}/chat/completions"
        replies = await asyncio.gather(*(session.post(url, data=io.BytesIO(body)) for _ in range(REQUESTS)))
    if any(reply.headers["x-router-decision"] not in ("routed", "escalated") for reply in replies):
        raise SystemExit("A request was not routed, so its decision may have taken no memory.")


def _measure(body: bytes, flags: list[str]) -> str:
    """The upstream answers when it has all ten, so that they are open at the same time."""
    upstream_command = [sys.executable, str(ROOT / "benchmarks/quick_upstream.py"), "--together", str(REQUESTS)]
    with running(*upstream_command) as upstream:
        upstreams = [f"{model}={upstream.base_url}" for model in MODELS]
        command = [sys.executable, "-m", "router_heads", "serve", *flags, "--timeout", "900", "--upstream", *upstreams]
        with running(*command, "--port") as server:
            idle = _peak_bytes(server)
            asyncio.run(_ask_at_once(server, body))
            added = _peak_bytes(server) - idle
    Path("log.jsonl").unlink(missing_ok=True)
    return f"{added / 1e6:,.0f} MB, {added / (REQUESTS * len(body)):.1f}×"


def _export_cascade() -> None:
    settings = ImportSettings(encoder="hashing", prices=ROOT / "examples/simulated_prices.csv")
    auto(ROOT / "examples/simulated_pool.csv", "steps", settings, SearchSettings(without=["category"]), out="cascade")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BODIES, help="one kind of body")
    only = parser.parse_args().only
    logging.disable(logging.WARNING)
    setups = {
        "A direct plan": ["router"],
        "A cascade, with `--log-text`": ["cascade", "--log", "log.jsonl", "--log-text"],
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        export_direct_plan()
        _export_cascade()

        def row(name: str) -> list[str]:
            body = json.dumps({"model": "router", "messages": BODIES[name]()}, ensure_ascii=False).encode()
            return [name, *(_measure(body, flags) for flags in setups.values())]

        print_table(["Each body", *setups], map(row, [only] if only else BODIES))


if __name__ == "__main__":
    main()
