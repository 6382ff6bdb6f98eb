"""What the server adds to a call, beside a direct call and LiteLLM's proxy, on one upstream that answers at once."""

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import os
import re
import resource
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import uvloop

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.markdown import print_table  # noqa: E402
from benchmarks.quick_upstream import WORDS  # noqa: E402
from router_heads import ImportSettings, Router, SearchSettings, auto  # noqa: E402

WARM_UP = 300
TIMED = 3000
CONNECTIONS = 32
LOAD_SECONDS = 15
STREAMS = 500
LONG_RUN = 100_000
MODELS = ("tiny", "medium", "grand")
PROMPTS = pd.read_csv(ROOT / "examples/simulated_pool.csv")["prompt"].unique()
KEY_VARIABLE = "LITELLM_MASTER_KEY"
KEY = f"sk-{secrets.token_hex(32)}"  # both servers check it
_numbers = itertools.count()


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[Running]:
    """The port is the command's last word."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", KEY_VARIABLE: KEY}
    with open(f"{port}.log", "w+") as output:
        process = subprocess.Popen([*command, str(port)], stdout=output, stderr=output, env=environment)
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None:
                    raise SystemExit(Path(output.name).read_text())
                time.sleep(0.1)
            yield Running(port, process.pid)
        finally:
            process.terminate()
            process.wait()


async def _ask(session: aiohttp.ClientSession, server: Running, *, stream: bool = False) -> str:
    """No two prompts are alike, so no cache helps."""
    number = next(_numbers)
    messages = [{"role": "user", "content": f"{PROMPTS[number % len(PROMPTS)]} ({number})"}]
    request = {"model": "router", "messages": messages, "stream": stream}
    async with session.post(f"{server.base_url}/chat/completions", json=request, raise_for_status=True) as reply:
        return await reply.text()


async def _milliseconds(session: aiohttp.ClientSession, server: Running) -> np.ndarray:
    """The median and the 99th percentile, with one request at a time."""
    times = []
    for _ in range(WARM_UP + TIMED):
        started = time.perf_counter()
        await _ask(session, server)
        times.append(1000 * (time.perf_counter() - started))
    return np.asarray(np.percentile(times[WARM_UP:], [50, 99]))


async def _load(session: aiohttp.ClientSession, server: Running, seconds: float, most: int) -> float:
    """Returns the requests a second."""
    started = time.perf_counter()
    count = 0

    async def keep_asking() -> None:
        nonlocal count
        while time.perf_counter() - started < seconds and count < most:
            count += 1
            await _ask(session, server)

    await asyncio.gather(*(keep_asking() for _ in range(CONNECTIONS)))
    return count / (time.perf_counter() - started)


async def _streams(session: aiohttp.ClientSession, server: Running) -> str:
    started = time.perf_counter()
    asked = (_ask(session, server, stream=True) for _ in range(STREAMS))
    texts = await asyncio.gather(*asked, return_exceptions=True)
    whole = sum(isinstance(text, str) and text.count("word ") == WORDS and "[DONE]" in text for text in texts)
    return f"{whole} in {time.perf_counter() - started:.1f} s"


async def _measure(servers: dict[str, Running]) -> None:
    headers = {"Authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        rows = []
        direct = None
        for name, server in servers.items():
            times = await _milliseconds(session, server)
            rate = await _load(session, server, LOAD_SECONDS, LONG_RUN)
            streams = await _streams(session, server)
            if direct is None:
                rows.append([name, *(f"{own:.2f}" for own in times), f"{rate:,.0f}", streams, ""])
                direct = times
            else:
                added = [f"{own:+.2f}" for own in times - direct]
                rows.append([name, *added, f"{rate:,.0f}", streams, f"{server.megabytes:.0f}"])
        header = ["", "Median, ms", "99th percentile", "Requests a second", f"Whole streams, of {STREAMS}", "MB"]
        print_table(header, rows)
        server = servers["`serve --log`"]
        sizes = []
        for _ in range(4):
            await _load(session, server, np.inf, LONG_RUN // 4)
            sizes.append(f"{server.megabytes:.1f}")
        print(f"MB of `serve --log` after each quarter of {LONG_RUN:,} more requests: {', '.join(sizes)}")


def export_direct_plan() -> None:
    """A plan that reads the prompt and makes one call."""
    settings = ImportSettings(encoder="hashing", prices=ROOT / "examples/simulated_prices.csv")
    search = SearchSettings(direct=True, without=["category"])
    auto(ROOT / "examples/simulated_pool.csv", "shop", settings, search, out="router")
    if Router.load("router").card["needs"]["inputs"] != ["text"]:
        raise SystemExit("The plan does not read the prompt, so its decision would cost nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", type=Path, help="the command `litellm`, from `pip install 'litellm[proxy]'`")
    litellm = parser.parse_args().litellm
    litellm = litellm and litellm.absolute()
    logging.disable(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
        export_direct_plan()
        upstream = stack.enter_context(running(sys.executable, ROOT / "benchmarks/quick_upstream.py"))
        serve = [sys.executable, "-m", "router_heads", "serve", "router", "--key-env", KEY_VARIABLE, "--upstream"]
        serve += [f"{model}={upstream.base_url}" for model in MODELS]
        servers = {
            "A direct call": upstream,
            "`serve`": stack.enter_context(running(*serve, "--port")),
            "`serve --log`": stack.enter_context(running(*serve, "--log", "log.jsonl", "--port")),
        }
        if litellm:
            params = {"model": "openai/tiny", "api_base": upstream.base_url, "api_key": "unused"}
            config = {"model_list": [{"model_name": "router", "litellm_params": params}]}
            Path("litellm.yaml").write_text(json.dumps(config))
            command = [litellm, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port"]
            servers["LiteLLM's proxy, with no decision"] = stack.enter_context(running(*command))
        uvloop.run(_measure(servers))


if __name__ == "__main__":
    main()
