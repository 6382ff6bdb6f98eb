"""Reads large requests and takes a router's steps in threads, so that neither holds up a stream."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.inputs import DecideArguments
from router_heads.deploy.router import Step
from router_heads.serving.requests import LARGE_BYTES, ChatRequest, parse_chat

THREADS = 4
# Gives a request's first step when it is called with None, and each next one when it is called with a model's answer.
Stepper = Callable[[Any], Awaitable[Step]]


def _unpacking_for_each_step(router: ChatRouter, request: ChatRequest) -> Callable[[Any], Step]:
    """The steps of a large request. The walk has the messages only during a step, and not while a model answers."""
    arguments: DecideArguments = {}
    walk = router.walk_with(arguments)

    def next_step(answer: Any) -> Step:
        arguments.update(router.reader.arguments(request.messages(), request.category))
        try:
            step = walk.send(answer)
        finally:
            arguments.clear()
        if step.final:
            walk.close()  # which frees any copy that it made
        return step

    return next_step


class Decider:
    """Large requests have one thread, and are unpacked only there, so that at most one is in memory as objects."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "deciding")
        self._large_thread = ThreadPoolExecutor(1, "deciding-large")

    async def parse(self, content: bytearray, category: str) -> ChatRequest:
        if len(content) < LARGE_BYTES:
            return parse_chat(content, category)
        return await asyncio.get_running_loop().run_in_executor(self._large_thread, parse_chat, content, category)

    def stepper(self, router: ChatRouter, request: ChatRequest) -> Stepper:
        if request.is_large:
            threads = self._large_thread
            next_step = _unpacking_for_each_step(router, request)
        else:
            threads = self._threads
            next_step = router.walk(request.messages(), request.category).send
        return lambda answer: asyncio.get_running_loop().run_in_executor(threads, next_step, answer)

    def close(self) -> None:
        for threads in (self._threads, self._large_thread):
            threads.shutdown(cancel_futures=True)
