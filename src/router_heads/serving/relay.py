"""Passes an upstream's stream on to the client, from the moment that it is plainly an answer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from router_heads.serving.replies import Outlet, event
from router_heads.upstreams.asking import Call
from router_heads.upstreams.completions import Document, has_output, is_moderated, is_the_limit
from router_heads.upstreams.failures import EMPTY, MODERATED
from router_heads.upstreams.streams import StreamedAnswer
from router_heads.upstreams.usage import billed_usage

# Reasoning is held back for this many seconds. If the answer fails by then, as under a low token limit, another model
# can still step in. After that the client sees it as it comes.
HOLD_REASONING = 1.0
MOST_HELD_BYTES = 1 << 20


class Relay:
    """One call's stream. Until `flush` is first called nothing is sent, so another model can step in."""

    def __init__(self, call: Call, outlet: Outlet, begin: Callable[[], Awaitable[None]]) -> None:
        """`begin` sends the reply's headers."""
        self.call = call
        self.answer = StreamedAnswer()
        self.is_moderated = False
        self.last_chunk: Document = {}
        self.reported_usage: Any = None
        self._outlet = outlet
        self._begin = begin
        self._held = bytearray()
        self._writing = asyncio.Lock()

    async def flush(self) -> None:
        async with self._writing:
            if not self._outlet.has_begun:
                await self._begin()
            content = bytes(self._held)
            self._held.clear()
            await self._outlet.write(content)

    async def _flush_later(self) -> None:
        await asyncio.sleep(HOLD_REASONING)
        await self.flush()

    def _take(self, chunk: Document) -> None:
        self.last_chunk = chunk
        self.answer.add(chunk)
        self.is_moderated = self.is_moderated or is_moderated(chunk)
        self.call.is_charged = self.call.is_charged or self.answer.has_output or bool(self.answer.finish_reason)
        reported = chunk.get("usage")
        if reported:
            self.reported_usage = reported
            self.call.is_charged = True
            self.call.usage = billed_usage(reported, has_output=self.answer.has_output)
            chunk["usage"] = None  # the usage of all calls ends the stream
        elif has_output(chunk):
            self.call.usage = {}  # it was a count so far, and more has been written since
        if chunk["choices"] or not reported:
            self._held += event(chunk)

    async def follow(self, chunks: AsyncIterator[Document]) -> None:
        """Reads the stream to its end. If it had no answer, all of it may still be held back."""
        timer = None
        try:
            async for chunk in chunks:
                self._take(chunk)
                if self._outlet.has_begun or self.answer.has_answer or len(self._held) > MOST_HELD_BYTES:
                    await self.flush()
                elif self.answer.has_reasoning and timer is None:
                    timer = asyncio.create_task(self._flush_later())
        finally:
            if timer:
                timer.cancel()

    def end_call(self) -> None:
        """Completes the call of a stream that came to its end. Reaching the token limit is no failure."""
        call = self.call
        call.finish_reason = self.answer.finish_reason
        if self.is_moderated:
            call.end(MODERATED)
        elif self.answer.has_answer or is_the_limit(call.finish_reason):
            call.answer = self.answer.text
            call.end()
        else:
            call.end(EMPTY)
