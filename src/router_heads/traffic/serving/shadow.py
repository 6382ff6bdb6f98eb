"""Asks other models about a random share of the conversations, turn by turn, after each reply."""

import asyncio
import random
import time
from collections import deque
from contextlib import suppress
from functools import partial

from router_heads.traffic.serving.circuit_breaker import CircuitBreakers
from router_heads.traffic.serving.conversations import Conversation
from router_heads.traffic.serving.decision_log import DecisionLog
from router_heads.traffic.serving.monitoring import SHADOW, Metrics
from router_heads.traffic.serving.record import CANCELLED, REFUSED, RequestRecord
from router_heads.traffic.serving.requests import RouterThreads
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.serving.trial import try_plan
from router_heads.traffic.upstreams.calls import Call, ask
from router_heads.traffic.upstreams.client import Client
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import TIMED_OUT, CallFailedError

MOST_OPEN = 128  # requests that are drawn and not yet done
CAP_SECONDS = 3600
LAST_SECONDS = 10  # for open calls, when the server stops


class Shadow:
    def __init__(
        self,
        settings: ServeSettings,
        client: Client,
        threads: RouterThreads,
        breakers: CircuitBreakers,
        log: DecisionLog,
        metrics: Metrics,
    ) -> None:
        self.settings = settings
        self.client = client
        self.threads = threads
        self.breakers = breakers
        self.log = log
        self.metrics = metrics
        self._drawn_at = deque[float]()
        self._open = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[Conversation, asyncio.Task[None]] = {}  # of those that have an open one

    def _has_room(self) -> bool:
        now = time.monotonic()
        while self._drawn_at and self._drawn_at[0] < now - CAP_SECONDS:
            self._drawn_at.popleft()
        return len(self._drawn_at) < self.settings.shadow_cap and self._open < MOST_OPEN

    def draw(self, record: RequestRecord) -> bool:
        """Tell whether a request is in the sample. If so, `follow` it.

        A conversation is drawn at its first request without regard to what that says, which makes the sample fair. It
        leaves the sample for good at a turn that cannot be repeated, since the caches would be cold after it.
        """
        conversation = record.conversation
        if conversation.is_drawn is None:
            conversation.is_drawn = random.random() < self.settings.shadow
        if conversation.is_drawn and (record.has_side_effects or record.is_pinned or not self._has_room()):
            self.metrics.shadow_skips.inc()
            conversation.is_drawn = False
        if conversation.is_drawn:
            self._drawn_at.append(time.monotonic())
            self._open += 1
        return conversation.is_drawn

    async def _ask(self, record: RequestRecord, call: Call) -> None:
        kind = record.served.logprob_kinds.get(call.upstream.name)
        try:
            with suppress(CallFailedError):  # the call holds its error
                await ask(self.client, call, record.request.sent, kind, adapts=False)
        finally:
            if call.error == TIMED_OUT and record.request.is_streamed:
                self.breakers.release(call)  # it was asked for whole, and a long stream would have been in time
            else:
                self.breakers.note(call)

    async def _complete(self, record: RequestRecord, turn_before: asyncio.Task[None] | None) -> None:
        """Ask the models that have not answered, once they have had the turn before, so that their caches are warm.

        That is done also where the client left: those are the slow requests, and a sample without them would be biased.
        """
        if turn_before:
            await asyncio.wait([turn_before])
        served = record.served
        asked = {call.upstream.name: call for call in record.calls if call.answer is not None}
        calls: list[Call] = []
        resting: list[str] = []
        is_untried = record.is_control and record.would_keep is None

        async def hear(upstream: Upstream) -> Call | None:
            """Return the upstream's answer, which is asked for at most once."""
            if upstream.name not in asked and upstream.serves(record.request.protocol):
                call = asked[upstream.name] = Call(upstream)
                if self.breakers.admits(call):
                    calls.append(call)
                    await self._ask(record, call)
                else:
                    resting.append(upstream.name)
            heard = asked.get(upstream.name)
            return heard if heard and heard.answer is not None else None

        try:
            wanted = [served.reference] if self.settings.shadow_reference else served.upstreams.values()
            await asyncio.gather(*(hear(upstream) for upstream in wanted if upstream))
            if is_untried:
                await try_plan(record, self.threads, hear)
            if record.would_keep:
                await hear(record.would_keep)
        finally:
            self._open -= 1
            for call in calls:
                call.end(CANCELLED)
                self.metrics.count_call(call, served, SHADOW)
            self.metrics.reference.add_shadow(record, calls)
            if calls or resting or is_untried:
                await self.log.add_shadow(record, calls, resting)

    def follow(self, record: RequestRecord) -> None:
        if record.end == REFUSED:
            self._open -= 1
            return
        conversation = record.conversation
        task = asyncio.create_task(self._complete(record, self._latest.get(conversation)))
        self._latest[conversation] = task
        self._tasks.add(task)
        task.add_done_callback(partial(self._discard, conversation))

    def _discard(self, conversation: Conversation, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if self._latest.get(conversation) is task:
            del self._latest[conversation]

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks, return_exceptions=True), LAST_SECONDS)
