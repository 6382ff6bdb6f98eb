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
from router_heads.traffic.serving.monitoring import SHADOW, Metrics, warn_sparingly
from router_heads.traffic.serving.record import CANCELLED, REFUSED, RequestRecord
from router_heads.traffic.serving.requests import RouterThreads
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.serving.trial import try_plan
from router_heads.traffic.upstreams.calls import Call, ask
from router_heads.traffic.upstreams.client import Client
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import TIMED_OUT, CallFailedError

MOST_OPEN = 128  # requests that are drawn and not yet done
CAP_SECONDS = 3600  # the window in which --shadow-cap counts drawn requests
LAST_SECONDS = 10  # for open calls, when the server stops


class Shadow:
    """Draws the sample of conversations, and makes and logs their extra calls in the background."""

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
        self._latest: dict[Conversation, asyncio.Task[None]] = {}  # each conversation's latest task, while open

    def _has_room(self) -> bool:
        """Tell whether another request may be drawn, within the hourly cap and the limit on open ones."""
        now = time.monotonic()
        while self._drawn_at and self._drawn_at[0] < now - CAP_SECONDS:
            self._drawn_at.popleft()
        if len(self._drawn_at) >= self.settings.shadow_cap:
            warn_sparingly(
                "The shadow has reached --shadow-cap, which is %s requests an hour, and samples none until there is "
                "room. Lower --shadow, or raise the cap.",
                f"{self.settings.shadow_cap:,}",
            )
            return False
        return self._open < MOST_OPEN

    def draw(self, record: RequestRecord) -> bool:
        """Decide whether a request is in the sample. If it is, the caller must pass it to `follow` once it has ended.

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
        """Make one call for a whole answer, and tell the circuit breaker how it ended. A failure is not raised."""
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
        """Ask the models that have not answered a drawn request, and then count and log their calls.

        They are asked after the turn before, so that their caches are warm. That is done also where the client left:
        those are the slow requests, and a sample without them would be biased.
        """
        if turn_before:
            await asyncio.wait([turn_before])
        served = record.served
        asked = {call.upstream.name: call for call in record.calls if call.answer is not None}
        calls: list[Call] = []
        resting: list[str] = []
        needs_plan_trial = record.is_control and record.would_keep is None

        async def answer_of(upstream: Upstream) -> Call | None:
            """Return the upstream's call if it has an answer, or else None. Each upstream is asked at most once."""
            if upstream.name not in asked and upstream.serves(record.request.protocol):
                call = asked[upstream.name] = Call(upstream)
                if self.breakers.admits(call):
                    calls.append(call)
                    await self._ask(record, call)
                else:
                    resting.append(upstream.name)
            upstream_call = asked.get(upstream.name)
            return upstream_call if upstream_call and upstream_call.answer is not None else None

        try:
            upstreams = [served.reference] if self.settings.shadow_reference else served.upstreams.values()
            await asyncio.gather(*(answer_of(upstream) for upstream in upstreams if upstream))
            if needs_plan_trial:
                await try_plan(record, self.threads, answer_of)
            if record.would_keep:
                await answer_of(record.would_keep)
        finally:
            self._open -= 1
            for call in calls:
                call.end(CANCELLED)
                self.metrics.count_call(call, served, SHADOW)
            self.metrics.reference_estimator.add_shadow(record, calls)
            if calls or resting or needs_plan_trial:
                await self.log.add_shadow(record, calls, resting)

    def follow(self, record: RequestRecord) -> None:
        """Start the extra calls for a drawn request that has ended, unless the request was refused."""
        if record.end == REFUSED:
            self._open -= 1
            return
        conversation = record.conversation
        task = asyncio.create_task(self._complete(record, self._latest.get(conversation)))
        self._latest[conversation] = task
        self._tasks.add(task)
        task.add_done_callback(partial(self._discard, conversation))

    def _discard(self, conversation: Conversation, task: asyncio.Task[None]) -> None:
        """Forget a task that has finished."""
        self._tasks.discard(task)
        if self._latest.get(conversation) is task:
            del self._latest[conversation]

    async def close(self) -> None:
        """Wait a few seconds for the open tasks, and cancel those that are left."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks, return_exceptions=True), LAST_SECONDS)
