"""Takes a router's steps in threads, so that a slow encoder holds up no stream."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from router_heads.deploy.plans.router import Step, Walk

THREADS = 4


class Decider:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "deciding")

    async def step(self, walk: Walk, answer: Any = None) -> Step:
        return await asyncio.get_running_loop().run_in_executor(self._threads, walk.send, answer)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
