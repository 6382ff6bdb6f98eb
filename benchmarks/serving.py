"""What the server adds to a call, on an upstream that answers at once.

Beside it stand an earlier commit's server and, where they are given, nginx as a plain proxy and LiteLLM's proxy.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
import uvloop

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.checkouts import LAST_RELEASE, Checkout
from benchmarks.markdown import print_table
from benchmarks.quick_upstream import WORDS
from benchmarks.servers import HEADERS, LOG, Running, exported_router, our_server, quick_upstream, running

ROUNDS = 5  # in each, every server has a turn, so that a slow spell of the machine falls on all alike
WARM_UP = 50
TIMED = 600
CONNECTIONS = 32
LOAD_SECONDS = 3
STREAMS = 500
LONG_RUN = 100_000
PROMPTS = pd.read_csv(LOG)["prompt"].unique()
DIRECT_PLAN = ("--direct", "--encoder", "hashing")
WITH_LOG = "`serve --log`"
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx-{port}.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    upstream model {{ {servers} keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
        }}
    }}
}}
"""
_numbers = itertools.count()


async def _ask(session: aiohttp.ClientSession, server: Running, *, stream: bool = False) -> str:
    """Return the reply to a prompt that is like no other, so that no cache helps."""
    number = next(_numbers)
    messages = [{"role": "user", "content": f"{PROMPTS[number % len(PROMPTS)]} ({number})"}]
    request = {"model": "router", "messages": messages, "stream": stream}
    async with session.post(f"{server.base_url}/chat/completions", json=request, raise_for_status=True) as reply:
        return await reply.text()


async def _milliseconds(session: aiohttp.ClientSession, server: Running) -> list[float]:
    """Return the times of requests that are sent one at a time."""
    times = []
    for _ in range(WARM_UP + TIMED):
        started = time.perf_counter()
        await _ask(session, server)
        times.append(1000 * (time.perf_counter() - started))
    return times[WARM_UP:]


async def _load(session: aiohttp.ClientSession, server: Running, seconds: float, most: int) -> float:
    """Return the requests a second."""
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


async def _measure(servers: dict[str, Running], *, with_long_run: bool) -> None:
    """Print the table. The first of the servers is the upstream itself."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=HEADERS) as session:
        times: dict[str, list[float]] = {name: [] for name in servers}
        rates: dict[str, list[float]] = {name: [] for name in servers}
        for _, (name, server) in itertools.product(range(ROUNDS), servers.items()):
            times[name] += await _milliseconds(session, server)
            rates[name].append(await _load(session, server, LOAD_SECONDS, LONG_RUN))
        rows: list[list[str]] = []
        direct = np.percentile(next(iter(times.values())), [50, 99])
        for name, server in servers.items():
            added = np.percentile(times[name], [50, 99]) - direct
            latency = [f"{value:+.2f}" for value in added] if rows else [f"{value:.2f}" for value in direct]
            streams = await _streams(session, server)
            rate = np.median(rates[name])
            rows.append([name, *latency, f"{rate:,.0f}", streams, f"{server.memory_bytes() / 1e6:.0f}"])
        header = ["", "Median, ms", "99th percentile", "Requests a second", f"Whole streams, of {STREAMS}", "MB"]
        print_table(header, rows)
        if with_long_run:
            await _load(session, servers[WITH_LOG], np.inf, LONG_RUN)
            print(f"After {LONG_RUN:,} more requests, {WITH_LOG} has {servers[WITH_LOG].memory_bytes() / 1e6:.0f} MB.")


def _nginx(program: Path, *behind: Running) -> contextlib.AbstractContextManager[Running]:
    def command(port: str) -> list[str | Path]:
        servers = " ".join(f"server 127.0.0.1:{server.port};" for server in behind)
        Path(f"nginx-{port}.conf").write_text(NGINX_CONFIG.format(servers=servers, port=port))
        return [program, "-p", Path.cwd(), "-c", f"nginx-{port}.conf", "-e", "stderr"]

    return running(command)


def _litellm(program: Path, upstream: Running) -> contextlib.AbstractContextManager[Running]:
    params = {"model": "openai/tiny", "api_base": upstream.base_url, "api_key": "unused"}
    Path("litellm.yaml").write_text(json.dumps({"model_list": [{"model_name": "router", "litellm_params": params}]}))
    return running(lambda port: [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=LAST_RELEASE, metavar="COMMIT")
    parser.add_argument("--nginx", type=Path, help="the program `nginx`")
    parser.add_argument("--litellm", type=Path, help="the command `litellm`, from `pip install 'litellm[proxy]'`")
    parser.add_argument("--long-run", action="store_true", help=f"show the memory after {LONG_RUN:,} more requests")
    args = parser.parse_args()
    nginx = args.nginx and args.nginx.absolute()
    litellm = args.litellm and args.litellm.absolute()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
        earlier = Checkout.of_commit(args.against, Path(folder))
        earlier_router = exported_router("then", *DIRECT_PLAN, checkout=earlier)
        router = exported_router("now", *DIRECT_PLAN)
        upstream = stack.enter_context(quick_upstream())
        starts = {
            "nginx, with no decision": nginx and _nginx(nginx, upstream),
            "`serve`": our_server(router, upstream),
            WITH_LOG: our_server(router, upstream, "--log", "log.jsonl"),
            f"`serve` of {earlier.name}": our_server(earlier_router, upstream, checkout=earlier),
            "LiteLLM's proxy, with no decision": litellm and _litellm(litellm, upstream),
        }
        servers = {name: stack.enter_context(start) for name, start in starts.items() if start}
        if nginx:
            second = stack.enter_context(our_server(router, upstream))
            servers["Two of `serve` behind nginx"] = stack.enter_context(_nginx(nginx, servers["`serve`"], second))
        uvloop.run(_measure({"A direct call": upstream, **servers}, with_long_run=args.long_run))


if __name__ == "__main__":
    main()
