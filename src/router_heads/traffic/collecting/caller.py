"""Makes many calls in their order for `collect` or a judge: a few at a time, with retries, within rates and the cap."""

import asyncio
import logging
import math
import random
import re
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from router_heads.errors import InputError, listing, unknown
from router_heads.storage.text import amount, one_line
from router_heads.traffic.collecting.spending import (
    Bill,
    Estimate,
    OpenCalls,
    SpendingCap,
    estimate,
    most_cost,
    require_bounded,
)
from router_heads.traffic.upstreams.calls import Call, ask
from router_heads.traffic.upstreams.client import Client
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import BAD_REPLY, CUT_OFF, EMPTY, NO_LOGPROBS, TIMED_OUT, CallFailedError
from router_heads.wire import chat
from router_heads.wire.chat import Document

log = logging.getLogger(__name__)
MOST_FAILURES_IN_A_ROW = 20  # of one model, after their retries
MOST_DENIALS_AT_FIRST = 3  # of a model that has not answered yet, before they are blamed on the key
FIRST_BILL_SECONDS = 20  # how long a model's other calls wait for its first, under a cap
LONGEST_RETRY_AFTER = 600  # seconds
PROGRESS_SECONDS = 10
# Seconds between tries, where the upstream names none.
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MAY_BE_BILLED = (TIMED_OUT, CUT_OFF, BAD_REPLY)
_BAD_KEY = "refuses the key or the bill; `key_env` in --config names the key's variable"
_MEND = "mend this and repeat the command"
_ASK_ALONE = "ask it without that setting, into the same --out, in a command that names no other model"
_UNSUPPORTED = re.compile(r"unsupported|not support|only the default|deprecated|unrecognized", re.IGNORECASE)


@dataclass(frozen=True)
class CallSettings:
    """How calls are made. Each field is a flag."""

    parameters: Mapping[str, Any]  # of each request, such as its temperature
    max_cost: float | None
    concurrency: int
    rates: Mapping[str, float]  # by model, requests a minute
    retries: int
    dry_run: bool

    def __post_init__(self) -> None:
        taken = [name for name in self.parameters if name in chat.FIELDS_WE_SET]
        if taken:
            raise InputError(f"--set cannot change {listing(taken)}, which the command sets itself.")
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise InputError(f"--max-cost takes an amount, 0 or more; got {self.max_cost}.")
        if not 0 < self.concurrency <= 512:
            raise InputError(f"--concurrency takes a number from 1 to 512; got {self.concurrency}.")
        if not all(rate > 0 for rate in self.rates.values()):
            raise InputError("--rate takes requests a minute, above 0.")
        if self.retries < 0:
            raise InputError(f"--retries takes 0 or more; got {self.retries}.")


def require_named(models: Iterable[str], upstreams: Mapping[str, Upstream], flag: str) -> None:
    for model in models:
        if model not in upstreams:
            raise unknown(f"model in {flag}", model, upstreams)


def require_callable(upstreams: Mapping[str, Upstream], settings: CallSettings) -> None:
    require_named(settings.rates, upstreams, "--rate")
    if settings.max_cost is not None:
        for upstream in upstreams.values():
            require_bounded(upstream, settings.parameters)


@dataclass(frozen=True)
class CallResult:
    call: Call  # the last try
    cost: float | None  # of the last try
    bill: Bill  # of all tries


@dataclass(frozen=True)
class CallJob:
    upstream: Upstream
    request: Callable[[], Document]  # made late, since it may hold images
    keep: Callable[[CallResult], None]
    logprob_kind: str | None = None
    has_failed: bool = False  # in an earlier run, so that failing again says nothing about the model


def estimates(jobs: Sequence[CallJob], lengths: Mapping[str, Sequence[int]]) -> dict[str, Estimate]:
    """Estimate the jobs by model. `lengths` has the output tokens of each model's answers so far."""
    by_model: dict[str, list[CallJob]] = {}
    for job in jobs:
        by_model.setdefault(job.upstream.name, []).append(job)
    return {
        model: estimate(model_jobs[0].upstream.price, (job.request() for job in model_jobs), lengths.get(model, ()))
        for model, model_jobs in by_model.items()
    }


def _backoff(failures: int) -> float:
    return min(FIRST_WAIT * 2.0 ** min(failures - 1, 10), LONGEST_WAIT) * random.uniform(0.75, 1)


class _Pace:
    """When a model may next be called: at its rate, and not before a `Retry-After` has passed."""

    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next = 0.0

    def hold(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)

    def wait_or_take(self) -> float:
        """Return the seconds to wait before asking again, or 0 if the turn is the caller's."""
        now = time.monotonic()
        if now < self._next:
            return self._next - now
        self._next = now + self._gap
        return 0.0


def _said(failure: CallFailedError) -> str:
    if failure.reply is None:
        return failure.reason
    return f"{failure.reason}, {one_line(failure.reply.body.decode(errors='replace'))[:300]}"


def _is_unexplained_denial(failure: CallFailedError) -> bool:
    """Tell whether it is a 403 that names neither the key nor moderation, and so may be about either."""
    reply = failure.reply
    if reply is None or reply.status != 403 or failure.is_moderation:
        return False
    return not replace(reply, status=400).is_about_the_key


def _lasting_cause(failure: CallFailedError) -> str | None:
    """Return the cause of a failure that every other call to this model would meet, and None for any other."""
    reply = failure.reply
    if reply is None or failure.is_moderation or _is_unexplained_denial(failure):
        return None
    if reply.is_about_the_key:
        return _BAD_KEY
    if reply.status == 404 or reply.status < 400:
        return "is not at that URL, which usually ends in /v1, or has another name there"
    if reply.wait is not None and reply.wait > LONGEST_RETRY_AFTER:
        return f"asks for a pause of {reply.wait:,.0f} seconds"
    return None


def _unsupported(parameters: Iterable[str], failure: CallFailedError) -> str | None:
    """Return the one of the `parameters` that the model says it does not support, or None."""
    reply = failure.reply
    if reply is None or not reply.may_blame_a_parameter:
        return None
    if not _UNSUPPORTED.search(f"{reply.error.code} {reply.error.message}"):
        return None
    named = {str(reply.error.parameter), *re.findall(r"\w+", reply.error.message)}
    return next((name for name in parameters if name in named), None)


class Caller:
    def __init__(
        self,
        jobs: Sequence[CallJob],
        settings: CallSettings,
        spent: float,
        open_calls: OpenCalls,
        highest_costs: Mapping[str, float] | None = None,
    ) -> None:
        """`spent` is what earlier runs count towards the cap, and `highest_costs` each model's highest bill."""
        self.jobs = jobs
        self.settings = settings
        self.cap = SpendingCap(settings.max_cost, spent, open_calls)
        self.done = 0
        self.failed = 0
        self.is_capped = False
        self._paces = {job.upstream.name: _Pace(settings.rates.get(job.upstream.name)) for job in jobs}
        self._failures_in_a_row = Counter[str]()
        self._highest_costs = defaultdict[str, float](float, highest_costs or {})
        self._first_bills: dict[str, asyncio.Event] = {}  # each is set once its model's first call has ended
        self._answering: set[str] = set()
        self._first_denials: dict[str, tuple[Upstream, CallFailedError]] = {}  # of models that have not answered
        self._without_logprobs: set[str] = set()
        self._in_order = asyncio.Lock()
        self._stopped = asyncio.Event()
        self._fault: str | None = None
        self._signal: int | None = None
        self._told: set[tuple[str, str]] = set()

    def _stop(self, upstream: Upstream, cause: str, failure: CallFailedError, advice: str = _MEND) -> None:
        """Start no more calls. Those that are open are being paid for, so they may end."""
        self._fault = (
            self._fault or f"{upstream.name} {cause} ({_said(failure)}). The answers so far are kept; {advice}."
        )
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
        return max(most_cost(upstream.price, request), self._highest_costs[upstream.name])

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
        cost = price.of(call.tokens) if price and call.is_charged else None
        if cost is not None:
            bill = Bill(known=cost, failed=cost if call.error else 0.0)
        elif call.is_charged or call.error in _MAY_BE_BILLED:
            bill = Bill(unknown_calls=1, allowance=most)
        else:
            bill = Bill()
        self._highest_costs[name] = max(self._highest_costs[name], cost or 0)
        self.cap.settle(most, bill.towards_cap)
        return CallResult(call, cost, bill)

    def _give_up(self, job: CallJob, failure: CallFailedError) -> None:
        name = job.upstream.name
        if (name, failure.reason) not in self._told:
            self._told.add((name, failure.reason))
            log.warning("A call to %s failed: %s", name, _said(failure))
        is_denial = _is_unexplained_denial(failure)
        may_be_the_prompt = is_denial or failure.is_about_the_request or failure.reason == EMPTY
        if failure.is_moderation or (job.has_failed and may_be_the_prompt):
            return
        self._failures_in_a_row[name] += 1
        if is_denial and name not in self._answering:
            self._first_denials[name] = job.upstream, failure
        most_failures = MOST_DENIALS_AT_FIRST if name in self._first_denials else MOST_FAILURES_IN_A_ROW
        if self._failures_in_a_row[name] >= most_failures:
            cause = _BAD_KEY if is_denial else f"failed {self._failures_in_a_row[name]} times in a row"
            self._stop(job.upstream, cause, failure)

    async def _may_retry(self, job: CallJob, failure: CallFailedError, failures: int) -> bool:
        upstream = job.upstream
        cause = _lasting_cause(failure)
        if cause:
            self._stop(upstream, cause, failure)
            return False
        setting = _unsupported(self.settings.parameters, failure)
        if setting and upstream.name not in self._answering:
            self._stop(upstream, f"refuses the setting `{setting}`", failure, _ASK_ALONE)
            return False
        wait = failure.reply.wait if failure.reply else None
        if wait is not None or failure.reason == "429":
            self._paces[upstream.name].hold(_backoff(failures) if wait is None else wait)
        if failure.is_about_the_request or _is_unexplained_denial(failure) or failures > self.settings.retries:
            self._give_up(job, failure)
            return False
        if wait is None:
            await self._pause(_backoff(failures))
        return True

    async def _set_aside(self, upstream: Upstream, request: Document) -> float | None:
        """Set aside the most that the call can cost and return that, or None if the cap leaves no room for it."""
        while True:
            most = self._most_cost(upstream, request)
            if not await self.cap.set_aside(most):
                return None
            if most == self._most_cost(upstream, request):
                return most
            self.cap.settle(most, 0)  # a higher bill has come in meanwhile

    async def _wait_for_first_bill(self, upstream: Upstream) -> None:
        """Some providers bill reasoning beyond the token limit. One call shows that before many are open at once."""
        is_priced_by_output = bool(upstream.price and upstream.price.output)
        if self.settings.max_cost is None or not is_priced_by_output or self._highest_costs[upstream.name]:
            return
        if upstream.name not in self._first_bills:
            self._first_bills[upstream.name] = asyncio.Event()
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._first_bills[upstream.name].wait(), FIRST_BILL_SECONDS)
        self._first_bills[upstream.name].set()

    async def _finish(self, client: Client, job: CallJob, request: Document, most: float) -> CallResult | None:
        """Make a job's call and its retries, with `most` set aside. Return None if the run stopped before any."""
        name = job.upstream.name
        result = None
        failures = 0
        while await self._turn(name):
            call, failure = await self._try(client, job, request)
            earlier_tries = result.bill if result else Bill()
            result = self._settle(call, most)
            result = replace(result, bill=result.bill + earlier_tries)
            self._warn_if_past_the_limit(call, request)
            if failure is None:
                self._failures_in_a_row[name] = 0
                self._answering.add(name)
                self._first_denials.pop(name, None)
                return result
            failures += 1
            if not await self._may_retry(job, failure, failures):
                return result
            renewed = await self._set_aside(job.upstream, request)
            if renewed is None:
                return result
            most = renewed
        self.cap.settle(most, 0)
        return result

    async def _work(self, client: Client, waiting: Iterator[CallJob]) -> None:
        while True:
            async with self._in_order:
                job = next(waiting, None)
                if job is None or self.is_capped or self._stopped.is_set():
                    return
                await self._wait_for_first_bill(job.upstream)
                request = job.request()
                most = await self._set_aside(job.upstream, request)
                if most is None:
                    self.is_capped = True
                    return
            result = await self._finish(client, job, request, most)
            if job.upstream.name in self._first_bills:
                self._first_bills[job.upstream.name].set()
            if result:
                job.keep(result)
                self.cap.note_open_calls()
                self.done += 1
                if result.call.error is not None:
                    self.failed += 1

    def _warn_if_past_the_limit(self, call: Call, request: Document) -> None:
        name = call.upstream.name
        limit = chat.output_limit(request)
        billed = call.tokens.output or 0
        if self.settings.max_cost is None or limit is None or billed <= limit or (name, "limit") in self._told:
            return
        self._told.add((name, "limit"))
        log.warning(
            "%s billed %s output tokens for a limit of %s, as some do for reasoning. The cap allows for its dearest "
            "call so far, and dearer ones may pass it; a lower --concurrency narrows that.",
            name,
            f"{billed:,}",
            f"{limit:,}",
        )

    def _progress(self) -> None:
        spent = f"; {amount(self.cap.spent)} billed or allowed for in all" if self.cap.spent else ""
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
        for upstream, denial in self._first_denials.values():  # of a run too short to reach their limit
            self._stop(upstream, _BAD_KEY, denial)

    def run(self) -> None:
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        try:
            asyncio.run(self._run())
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signal is not None:
            signal.raise_signal(self._signal)
            raise KeyboardInterrupt  # a shell starts a background job with SIGINT ignored, and the run is unfinished
        if self._fault:
            raise InputError(self._fault)
