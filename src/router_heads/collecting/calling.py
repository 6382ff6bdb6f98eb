"""Makes many calls in their order, a few at a time, within the rates and the cap."""

import asyncio
import logging
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from router_heads.collecting.open_calls import OpenCalls
from router_heads.collecting.pacing import Pace, asked_wait, backoff
from router_heads.collecting.settings import CallSettings
from router_heads.collecting.spending import Size, SpendingCap, output_limit, priced
from router_heads.errors import InputError
from router_heads.storage.text import amount, one_line
from router_heads.upstreams.asking import NO_LOGPROBS, Call, ask
from router_heads.upstreams.client import BAD_REPLY, CUT_OFF, TIMED_OUT, CallFailedError, Client
from router_heads.upstreams.completions import Document
from router_heads.upstreams.upstream import Upstream

log = logging.getLogger(__name__)
MOST_FAILURES_IN_A_ROW = 20  # of one model, after their retries
LONGEST_RETRY_AFTER = 600  # seconds
PROGRESS_SECONDS = 10
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MAY_BE_BILLED = (TIMED_OUT, CUT_OFF, BAD_REPLY)


@dataclass(frozen=True)
class CallResult:
    call: Call  # the last try
    cost: float | None
    unbilled: float  # the most that the tries without a count of tokens can have cost


@dataclass(frozen=True)
class CallJob:
    upstream: Upstream
    request: Callable[[], Document]  # made late, since it may hold images
    keep: Callable[[CallResult], None]
    logprob_kind: str | None = None
    has_failed: bool = False  # in an earlier run, so that failing again says nothing about the model


def _said(failure: CallFailedError) -> str:
    if failure.reply is None:
        return failure.reason
    return f"{failure.reason}, {one_line(failure.reply.body.decode(errors='replace'))[:300]}"


def _lasting_cause(failure: CallFailedError) -> str | None:
    """Of a failure that every other call to this model would meet."""
    reply = failure.reply
    if reply is None:
        return None
    if reply.is_about_the_key or b"insufficient_quota" in reply.body:
        return "refuses the key or the bill; `key_env` in --config names the key's variable"
    if reply.status == 404 or reply.status < 400:
        return "is not at that URL, which usually ends in /v1, or has another name there"
    wait = asked_wait(reply.retry_after)
    if wait is not None and wait > LONGEST_RETRY_AFTER:
        return f"asks for a pause of {wait:,.0f} seconds"
    return None


class Caller:
    def __init__(self, jobs: Sequence[CallJob], settings: CallSettings, spent: float, open_calls: OpenCalls) -> None:
        """`spent` is what earlier runs count towards the cap."""
        self.jobs = jobs
        self.settings = settings
        self.cap = SpendingCap(settings.max_cost, spent, open_calls)
        self.done = 0
        self.failed = 0
        self.is_capped = False
        self._paces = {job.upstream.name: Pace(settings.rates.get(job.upstream.name)) for job in jobs}
        self._failures_in_a_row = Counter[str]()
        self._dearest = defaultdict[str, float](float)
        self._without_logprobs: set[str] = set()
        self._in_order = asyncio.Lock()
        self._stopped = asyncio.Event()
        self._fault: str | None = None
        self._signal: int | None = None
        self._told: set[tuple[str, str]] = set()

    def _stop(self, upstream: Upstream, cause: str, failure: CallFailedError) -> None:
        """Open calls are being paid for, so they may end."""
        self._fault = self._fault or f"{upstream.name} {cause} ({_said(failure)})."
        self._stopped.set()

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    async def _turn(self, model: str) -> bool:
        while not self._stopped.is_set():
            seconds = self._paces[model].wait_or_take()
            if not seconds:
                return True
            await self._pause(seconds)
        return False

    def _most_cost(self, upstream: Upstream, request: Document) -> float:
        most = priced(upstream.price, Size.of(request).most_tokens, output_limit(request) or 0) or 0.0
        return max(most, self._dearest[upstream.name])

    async def _try(self, client: Client, job: CallJob, request: Document) -> tuple[Call, CallFailedError | None]:
        name = job.upstream.name
        call = Call(job.upstream)
        try:
            await ask(client, call, request, None if name in self._without_logprobs else job.logprob_kind)
        except CallFailedError as failure:
            if failure.reason != NO_LOGPROBS:
                return call, failure
            self._without_logprobs.add(name)
            return await self._try(client, job, request)
        return call, None

    def _settle(self, call: Call, most: float) -> CallResult:
        price = call.upstream.price
        name = call.upstream.name
        cost = price.of(call.usage) if price and call.is_charged else None
        unbilled = most if cost is None and (call.is_charged or call.error in _MAY_BE_BILLED) else 0.0
        self._dearest[name] = max(self._dearest[name], cost or 0)
        self.cap.settle(most, (cost or 0) + unbilled)
        return CallResult(call, cost, unbilled)

    def _give_up(self, job: CallJob, failure: CallFailedError) -> None:
        name = job.upstream.name
        if not (job.has_failed and failure.is_about_the_request):
            self._failures_in_a_row[name] += 1
        if (name, failure.reason) not in self._told:
            self._told.add((name, failure.reason))
            log.warning("A call to %s failed: %s", name, _said(failure))
        if self._failures_in_a_row[name] >= MOST_FAILURES_IN_A_ROW:
            self._stop(job.upstream, f"failed {MOST_FAILURES_IN_A_ROW} times in a row", failure)

    async def _may_retry(self, job: CallJob, failure: CallFailedError, failures: int) -> bool:
        upstream = job.upstream
        cause = _lasting_cause(failure)
        if cause:
            self._stop(upstream, cause, failure)
            return False
        wait = asked_wait(failure.reply.retry_after) if failure.reply else None
        if wait is not None or failure.reason == "429":
            self._paces[upstream.name].hold(backoff(failures) if wait is None else wait)
        if failure.is_about_the_request or failures > self.settings.retries:
            self._give_up(job, failure)
            return False
        if wait is None:
            await self._pause(backoff(failures))
        return True

    async def _finish(self, client: Client, job: CallJob, request: Document, most: float) -> CallResult | None:
        """`most` has been set aside. None if the run stopped before any call."""
        result = None
        unbilled = 0.0
        failures = 0
        while await self._turn(job.upstream.name):
            call, failure = await self._try(client, job, request)
            result = self._settle(call, most)
            unbilled += result.unbilled
            result = CallResult(call, result.cost, unbilled)
            if failure is None:
                self._failures_in_a_row[job.upstream.name] = 0
                return result
            failures += 1
            if not await self._may_retry(job, failure, failures):
                return result
            if not await self.cap.set_aside(most):
                return result
        self.cap.settle(most, 0)
        return result

    async def _work(self, client: Client, waiting: Iterator[CallJob]) -> None:
        while True:
            async with self._in_order:
                job = next(waiting, None)
                if job is None or self.is_capped or self._stopped.is_set():
                    return
                request = job.request()
                most = self._most_cost(job.upstream, request)
                if not await self.cap.set_aside(most):
                    self.is_capped = True
                    return
            result = await self._finish(client, job, request, most)
            if result:
                job.keep(result)
                self.cap.note_open_calls()
                self.done += 1
                if result.call.error is not None:
                    self.failed += 1

    def _progress(self) -> None:
        spent = f"; {amount(self.cap.spent)} spent in all" if self.cap.spent else ""
        log.info("%s of %s calls made, %s failed%s.", f"{self.done:,}", f"{len(self.jobs):,}", self.failed, spent)

    def _interrupt(self, number: int, workers: Sequence[asyncio.Task[None]]) -> None:
        if self._signal is None:
            log.info("Waiting for the open calls, which are being paid for. Ctrl-C again stops at once.")
        else:
            for worker in workers:
                worker.cancel()
        self._signal = number
        self._stopped.set()

    async def _run(self) -> None:
        waiting = iter(self.jobs)
        loop = asyncio.get_running_loop()
        async with Client() as client:
            workers = [asyncio.create_task(self._work(client, waiting)) for _ in range(self.settings.concurrency)]
            for number in _SIGNALS:
                loop.add_signal_handler(number, self._interrupt, number, workers)
            while True:
                ended, working = await asyncio.wait(workers, timeout=PROGRESS_SECONDS, return_when="FIRST_EXCEPTION")
                for worker in ended:
                    if not worker.cancelled():
                        worker.result()
                if not working:
                    break
                self._progress()
        self.cap.note_open_calls()

    def run(self) -> None:
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        try:
            asyncio.run(self._run())
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signal is not None:
            signal.raise_signal(self._signal)
        if self._fault:
            raise InputError(f"{self._fault} The answers so far are kept; mend this and repeat the command.")
