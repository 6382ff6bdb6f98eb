"""Starts the servers that the benchmarks of serving ask, on loopback, and exports a router for them."""

import contextlib
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.checkouts import CURRENT, ROOT, Checkout
from router_heads import Router

MODELS = ("tiny", "medium", "grand")
LOG = ROOT / "examples/simulated_pool.csv"
KEY_VARIABLE = "LITELLM_MASTER_KEY"
KEY = f"sk-{secrets.token_hex(32)}"  # which our server and LiteLLM's check
HEADERS = {"Authorization": f"Bearer {KEY}"}


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """Return its resident memory, or with `VmHWM` the peak of that."""
        return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


@contextlib.contextmanager
def running(command_for: Callable[[str], Sequence[str | Path]]) -> Iterator[Running]:
    """Run the server that `command_for(port)` starts, on a free port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", KEY_VARIABLE: KEY}
    with open(f"{port}.log", "w+") as output:
        process = subprocess.Popen(command_for(str(port)), stdout=output, stderr=output, env=environment)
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


def quick_upstream(*flags: str) -> contextlib.AbstractContextManager[Running]:
    return running(lambda port: [sys.executable, ROOT / "benchmarks/quick_upstream.py", *flags, port])


def our_server(
    router: Path, upstream: Running, *flags: str, checkout: Checkout = CURRENT
) -> contextlib.AbstractContextManager[Running]:
    upstreams = [f"{model}={upstream.base_url}" for model in MODELS]
    serve = [*checkout.command, "serve", str(router), "--key-env", KEY_VARIABLE, *flags, "--upstream", *upstreams]
    return running(lambda port: [*serve, "--port", port])


def exported_router(name: str, *flags: str, log: Path = LOG, checkout: Checkout = CURRENT) -> Path:
    """Return the folder of the plan that `auto` finds with these flags. The plan must read the prompt."""
    prices = ROOT / "examples/simulated_prices.csv"
    arguments = ["auto", log, "--name", "shop", "--prices", prices, "--without", "category", "--out", "router"]
    checkout.run([*arguments, *flags], Path(name))  # type: ignore[list-item]
    router = Path(name, "router")
    if "text" not in Router.load(router).branches:
        raise SystemExit(f"The plan of {router} does not encode the prompt, so its decision would cost nothing.")
    return router
