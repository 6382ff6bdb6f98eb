"""Makes the calls of `collect` or a judge in order: a few at a time, with retries, within rate limits and the cap.

Calls come in chains. A chain's calls are made one after the other, as the turns of a conversation must be. The cap is
`--max-cost`. A "denial" is a 403 reply that does not say whether the key or the prompt is at fault.
"""

import asyncio
import logging
import math
import random
import re
import signal
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from router_heads.errors import InputError, listing, unknown
from router_heads.features.usability import why_unusable
from router_heads.storage.text import amount, counted, one_line
from router_heads.traffic.collecting.spending import (
    Bill,
    Estimate,
    OpenCalls,
    SpendingCap,
    charges_for_output,
    estimate,
    most_cost,
    require_bounded,
)
from router_heads.traffic.upstreams.calls import Call, ask
from router_heads.traffic.upstreams.client import Client, Request
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import (
    BAD_REPLY,
    BROKE_OFF,
    EMPTY,
    NO_LOGPROBS,
    TIMED_OUT,
    UNREACHABLE,
    CallFailedError,
)
from router_heads.wire import chat
from router_heads.wire.chat import Document
from router_heads.wire.protocols import GATEWAY_ADVICE, PROTOCOLS, WireProtocol
from router_heads.wire.replay import flags_in, output_bound

log = logging.getLogger(__name__)
MOST_FAILURES_IN_A_ROW = 20  # of one model, after their retries
MOST_DENIALS_AT_FIRST = 3  # of a model that has not answered yet, before they are blamed on the key
FIRST_BILL_SECONDS = 20  # how long a model's other calls wait for its first, under a cap
LONGEST_RETRY_AFTER = 600  # seconds
PROGRESS_SECONDS = 10
# Seconds between tries, where the upstream names none.
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
INTERRUPTED = "interrupted"  # the error of a call that was open at a kill
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MAY_BE_BILLED = (TIMED_OUT, BROKE_OFF, BAD_REPLY)
_BAD_KEY = "refuses the API key, or reports a billing problem; `key_env` in --config names the key's variable"
_FIX_AND_REPEAT = "fix this and repeat the command"
_ASK_ALONE = "ask it without that setting, into the same --out, in a command that names no other model"
_FIX_OPTION = "take it out of the upstream's `set`"
_UNSUPPORTED = re.compile(
    r"unsupported|not support|only the default|deprecated|unrecognized|unknown.parameter|extra inputs", re.IGNORECASE
)
_NEEDS_A_BETA = re.compile(r"extra inputs|\bbeta\b", re.IGNORECASE)  # as Anthropic refuses the field of one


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
        reserved_fields = {name for protocol in PROTOCOLS.values() for name in protocol.FIELDS_WE_SET}
        clashing = [name for name in self.parameters if name in reserved_fields]
        if clashing:
            raise InputError(f"--set cannot change {listing(clashing)}, which the command sets itself.")
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise InputError(f"--max-cost takes an amount, 0 or more; got {self.max_cost}.")
        if not 0 < self.concurrency <= 512:
            raise InputError(f"--concurrency takes a number from 1 to 512; got {self.concurrency}.")
        if not all(rate > 0 for rate in self.rates.values()):
            raise InputError("--rate takes requests a minute, above 0.")
        if self.retries < 0:
            raise InputError(f"--retries takes 0 or more; got {self.retries}.")


def require_named(models: Iterable[str], upstreams: Mapping[str, Upstream], flag: str) -> None:
    """Refuse any of the `models`, which a `flag` names, that is not one of the upstreams."""
    for model in models:
        if model not in upstreams:
            raise unknown(f"model in {flag}", model, upstreams)


def require_callable(upstreams: Mapping[str, Upstream], settings: CallSettings) -> None:
    """Refuse a `--rate` for an unknown model, and `--max-cost` if an upstream has no price."""
    require_named(settings.rates, upstreams, "--rate")
    for upstream in upstreams.values():
        if settings.max_cost is not None and upstream.price is None:
            raise InputError(f"--max-cost needs a price for {upstream.name!r}, from --prices or --config.")


def check_flags(upstream: Upstream, protocol: WireProtocol, settings: CallSettings) -> None:
    """Refuse `--max-cost` without a token limit, and warn of flags that the upstream's option overrides.

    Both depend on the `protocol` in which the upstream is to be asked.
    """
    if settings.max_cost is not None:
        require_bounded(upstream, protocol, settings.parameters)
    warn_of_replaced_settings(upstream, protocol, [flags_in(protocol, settings.parameters)], "the flags'")


def warn_of_replaced_settings(
    upstream: Upstream, protocol: WireProtocol, settings: Iterable[Mapping[str, Any]], whose: str
) -> None:
    """Warn of the settings that an upstream's option changes or removes.

    `whose` names their source in the warning, such as "the flags'".
    """
    option = upstream.option.on(protocol.NAME)
    if not option:
        return
    sets_a_limit = output_bound(protocol, option.set) is not None
    replaced: dict[str, None] = {}
    for fields in settings:
        sent = option.applied(fields)
        for name, value in fields.items():
            if sent.get(name) != value or (name in protocol.LIMIT_FIELDS and sets_a_limit and name not in option.set):
                replaced[name] = None
    if replaced:
        log.warning(
            "The settings of %s in the config (%s) override %s %s.",
            upstream.name,
            option.words,
            whose,
            listing(replaced),
        )


def has_provider_tools(upstream: Upstream, request: Request) -> bool:
    """Tell whether the provider may run tools for a request, once the upstream's option is applied to it."""
    return bool(request.protocol.provider_tools(request.as_sent_to(upstream).body))


def may_have_run(error: str) -> bool:
    """Tell whether a call that failed for this reason may have got as far as running the provider's tools."""
    is_turned_away = error.isdigit() and int(error) < 500 and error != "408"
    return not (is_turned_away or error == UNREACHABLE)


@dataclass(frozen=True)
class CallResult:
    """The outcome of one job, after all its tries."""

    call: Call  # the last try
    cost: float | None  # of the last try
    bill: Bill  # of all tries
    protocol: WireProtocol  # of the last try


@dataclass(frozen=True)
class CallJob:
    """One call to be made: how to build its request, and how to `keep` its result."""

    upstream: Upstream
    request: Callable[[], Request]  # made late, since it may hold images
    keep: Callable[[CallResult], None]
    logprob_kind: str | None = None
    has_failed: bool = False  # in an earlier run, so that failing again says nothing about the model
    # Whether a call with the provider's tools is first kept as interrupted, so that no run after a kill repeats it.
    is_kept_ahead: bool = False
    checks_answer: bool = False  # for whether it is plainly unusable
    # The request as Chat Completions, for an upstream that may turn out to lack the path of the other protocol.
    fallback: Callable[[], Request] | None = None

    def sent_request(self) -> Request:
        """Return the request as the upstream gets it, with its option applied."""
        return self.request().as_sent_to(self.upstream)


Chain = Sequence[CallJob]  # calls to one upstream


def estimates(chains: Iterable[Chain], lengths: Mapping[str, Sequence[int]]) -> dict[str, Estimate]:
    """Estimate the tokens and cost of the jobs, by model. `lengths` has the output tokens of its answers so far."""
    by_model: dict[str, list[CallJob]] = {}
    for chain in chains:
        by_model.setdefault(chain[0].upstream.name, []).extend(chain)
    return {
        model: estimate(jobs[0].upstream.price, (job.sent_request() for job in jobs), lengths.get(model, ()))
        for model, jobs in by_model.items()
    }


def announce(expected: Mapping[str, Estimate]) -> None:
    """Log each model's number of calls and expected cost, before any call is made."""
    for model, model_estimate in expected.items():
        cost = (
            "at a price that is not known"
            if model_estimate.cost is None
            else f"for about {amount(model_estimate.cost)}"
        )
        log.info("About to make %s to %s, %s.", counted(model_estimate.calls, "call"), model, cost)


async def _why_unusable(request: Request, answer: Document) -> str | None:
    """Return why an answer does not fit the request's tools or format, or None if it does.

    The check runs in a thread, so that no other call waits for it.
    """
    demands = request.protocol.demands(request.body)
    if demands.answer_schema is None and not demands.tool_schemas:
        return None
    return await asyncio.to_thread(why_unusable, demands, *chat.said_and_called(answer))


def _backoff(failures: int) -> float:
    """Return the seconds to wait after so many failures: doubling up to a limit, with random jitter."""
    return min(FIRST_WAIT * 2.0 ** min(failures - 1, 10), LONGEST_WAIT) * random.uniform(0.75, 1)


class _Pace:
    """Spaces out the calls to one model: at its rate, and not before a `Retry-After` has passed."""

    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next = 0.0

    def hold(self, seconds: float) -> None:
        """Allow no call for at least so many seconds."""
        self._next = max(self._next, time.monotonic() + seconds)

    def wait_or_take(self) -> float:
        """Take the next slot and return 0 if it is due, or else return the seconds to wait before asking again."""
        now = time.monotonic()
        if now < self._next:
            return self._next - now
        self._next = now + self._gap
        return 0.0


def _failure_text(failure: CallFailedError) -> str:
    """Return a failure's reason, with the start of the upstream's reply if there was one."""
    if failure.error_reply is None:
        return failure.reason
    return f"{failure.reason}, {one_line(failure.error_reply.body.decode(errors='replace'))[:300]}"


def _is_unexplained_denial(failure: CallFailedError) -> bool:
    """Tell whether a failure is a 403 that names neither the key nor moderation, and so may be about either."""
    reply = failure.error_reply
    if reply is None or reply.status != 403 or failure.is_moderation:
        return False
    return not replace(reply, status=400).is_about_the_key  # as a 400, only the reply's text can blame the key


def _may_lack_the_path(upstream: Upstream, request: Request, failure: CallFailedError) -> bool:
    """Tell whether a failure may mean that a server, whose config names no protocols, has only Chat Completions."""
    is_absent = failure.error_reply is not None and failure.error_reply.status in (404, 405)
    return is_absent and upstream.protocols is None and request.protocol is not chat


def _lasting_cause(failure: CallFailedError, protocol: WireProtocol) -> str | None:
    """Return the cause of a failure that every other call to this model would meet, and None for any other."""
    reply = failure.error_reply
    if reply is None or failure.is_moderation or _is_unexplained_denial(failure):
        return None
    if reply.is_about_the_key:
        return _BAD_KEY
    if reply.status == 404 or reply.status < 400:
        return (
            "is not at that URL, which usually ends in /v1, or has another name there, or its server lacks "
            f"{protocol.PATH}; `protocols` in --config names those that it speaks"
        )
    if reply.wait is not None and reply.wait > LONGEST_RETRY_AFTER:
        return f"asks for a pause of {reply.wait:,.0f} seconds"
    return None


def _unsupported(parameters: Iterable[str], failure: CallFailedError) -> str | None:
    """Return the first of the `parameters` that the upstream's error calls unsupported, or None."""
    reply = failure.error_reply
    if reply is None or not reply.may_blame_a_parameter:
        return None
    if not _UNSUPPORTED.search(f"{reply.error.code} {reply.error.message}"):
        return None
    words_in_error = {str(reply.error.parameter), *re.findall(r"\w+", reply.error.message)}
    return next((name for name in parameters if name in words_in_error), None)


@dataclass(eq=False)
class _CallsAhead:
    """The calls of one chain that have not begun, each as its "bound": the most that it can cost."""

    model: str
    bounds: deque[float]


class _Forecast:
    """What the chains that have begun are still expected to cost.

    Without it the cap would stop every open conversation halfway, and none of them would count in the fair sample.
    """

    def __init__(self) -> None:
        self.open: list[_CallsAhead] = []
        self.changed = asyncio.Event()
        self._bounds = defaultdict[str, float](float)  # by model, the sum over its calls so far
        self._bills = defaultdict[str, float](float)

    def learn(self, model: str, bound: float, bill: float) -> None:
        """Record what a call was billed, beside the most that it could have cost."""
        self._bounds[model] += bound
        self._bills[model] += bill

    def room_needed(self, chains: Sequence[_CallsAhead]) -> float:
        """Return the expected cost of these chains, plus their largest bound as a margin.

        Each model is expected to go on billing the same share of its bounds.
        """
        shares = {model: self._bills[model] / bounds for model, bounds in self._bounds.items() if bounds}
        expected = sum(shares.get(chain.model, 1.0) * sum(chain.bounds) for chain in chains)
        return expected + max((bound for chain in chains for bound in chain.bounds), default=0.0)


class Caller:
    """Runs chains of calls, until all are made, the cap is reached, or a fault or a signal stops it."""

    def __init__(
        self,
        chains: Sequence[Chain],
        settings: CallSettings,
        spent: float,
        open_calls: OpenCalls,
        highest_costs: Mapping[str, float] | None = None,
        spoken: Iterable[tuple[str, str]] = (),
    ) -> None:
        """Prepare the run, given what earlier runs have shown.

        `spent` is what they count towards the cap, and `highest_costs` each model's highest bill. `spoken` pairs each
        model with the name of each protocol in which it has answered.
        """
        self.chains = chains
        self.calls = sum(map(len, chains))
        self.settings = settings
        self.cap = SpendingCap(settings.max_cost, spent, open_calls)
        self.done = 0
        self.failed = 0
        self.is_capped = False
        models = {chain[0].upstream.name for chain in chains}
        self._paces = {model: _Pace(settings.rates.get(model)) for model in models}
        self._forecast = _Forecast()
        self._failures_in_a_row = Counter[str]()
        self._highest_costs = defaultdict[str, float](float, highest_costs or {})
        self._first_bills: dict[str, asyncio.Event] = {}  # each is set once its model's first call has ended
        self._has_answered: set[str] = set()
        self._first_denials: dict[str, tuple[Upstream, CallFailedError]] = {}  # of models that have not answered
        # These three hold pairs of a model and a protocol's name.
        self._without_logprobs: set[tuple[str, str]] = set()
        self._speaks_protocol = set(spoken)
        self._lacks_protocol: set[tuple[str, str]] = set()
        self._in_order = asyncio.Lock()  # held while a worker starts a chain
        self._stopped = asyncio.Event()
        self._fault: str | None = None  # the message of the first error that stopped the run
        self._signal: int | None = None
        self._warned_of: set[tuple[str, str]] = set()  # pairs of a model and the subject of a warning

    def _stop(self, upstream: Upstream, cause: str, failure: CallFailedError, advice: str = _FIX_AND_REPEAT) -> None:
        """Start no more calls, and note the error that `run` will raise.

        The open calls are being paid for, so they may finish.
        """
        self._fault = (
            self._fault or f"{upstream.name} {cause} ({_failure_text(failure)}). The answers so far are kept; {advice}."
        )
        self._stopped.set()

    async def _pause(self, seconds: float) -> None:
        """Sleep for so many seconds, or until the run is stopped."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    async def _wait_for_turn(self, model: str) -> bool:
        """Wait until the model's rate allows a call. Return False if the run is stopped first."""
        while not self._stopped.is_set():
            seconds = self._paces[model].wait_or_take()
            if not seconds:
                return True
            await self._pause(seconds)
        return False

    def _most_cost(self, upstream: Upstream, request: Request) -> float:
        """Return the amount to set aside for a call: its upper bound, or the model's highest bill if that is more."""
        return max(most_cost(upstream.price, request.as_sent_to(upstream)), self._highest_costs[upstream.name])

    async def _try(self, client: Client, job: CallJob, request: Request) -> tuple[Call, CallFailedError | None]:
        """Make one try, and return the call and its failure, which is None on success.

        If the upstream refuses to give logprobs, this try is repeated without them, and later ones ask for none.
        """
        model_and_protocol = job.upstream.name, request.protocol.NAME
        call = Call(job.upstream)
        try:
            await ask(client, call, request, None if model_and_protocol in self._without_logprobs else job.logprob_kind)
        except CallFailedError as failure:
            if failure.reason != NO_LOGPROBS:
                return call, failure
            self._without_logprobs.add(model_and_protocol)
            return await self._try(client, job, request)
        if job.checks_answer and call.message:
            call.unusable = await _why_unusable(request.as_sent_to(job.upstream), call.message)
        self._speaks_protocol.add(model_and_protocol)
        return call, None

    def _settle(self, call: Call, request: Request, reserved: float) -> CallResult:
        """Count a try's bill towards the cap in place of the amount `reserved` for it, and return its result."""
        model = call.upstream.name
        cost = call.cost if call.is_charged else None
        if cost is not None:
            bill = Bill(known=cost, failed=cost if call.error else 0.0)
        elif call.is_charged or call.error in _MAY_BE_BILLED:
            bill = Bill(unknown_calls=1, allowance=reserved)
        else:
            bill = Bill()
        self._highest_costs[model] = max(self._highest_costs[model], cost or 0)
        self.cap.settle(reserved, bill.towards_cap)
        return CallResult(call, cost, bill, request.protocol)

    def _give_up(self, job: CallJob, failure: CallFailedError) -> None:
        """Record that a job has failed for good, and stop the run if its model has failed too often in a row.

        Each kind of failure is logged once for a model. Moderation does not count towards stopping, and nor does a
        prompt that failed in an earlier run and may itself be the cause.
        """
        model = job.upstream.name
        if (model, failure.reason) not in self._warned_of:
            self._warned_of.add((model, failure.reason))
            needs_a_beta = failure.is_about_the_request and _NEEDS_A_BETA.search(_failure_text(failure))
            advice = " A field that belongs to a beta needs its name in --anthropic-beta." if needs_a_beta else ""
            log.warning("A call to %s failed: %s%s", model, _failure_text(failure), advice)
        is_denial = _is_unexplained_denial(failure)
        may_be_the_prompt = is_denial or failure.is_about_the_request or failure.reason == EMPTY
        if failure.is_moderation or (job.has_failed and may_be_the_prompt):
            return
        self._failures_in_a_row[model] += 1
        if is_denial and model not in self._has_answered:
            self._first_denials[model] = job.upstream, failure
        most_failures = MOST_DENIALS_AT_FIRST if model in self._first_denials else MOST_FAILURES_IN_A_ROW
        if self._failures_in_a_row[model] >= most_failures:
            cause = _BAD_KEY if is_denial else f"failed {self._failures_in_a_row[model]} times in a row"
            self._stop(job.upstream, cause, failure)

    def _fall_back(self, job: CallJob, request: Request, failure: CallFailedError) -> Request | None:
        """Return the request as Chat Completions, for an upstream that lacks the path of its protocol.

        If the row has no such form, stop the run and return None.
        """
        model = job.upstream.name
        protocol = request.protocol
        if job.fallback is None:
            cause = f"has no {protocol.PATH} or no such model, and a row cannot be sent to it as Chat Completions"
            self._stop(job.upstream, cause, failure, f"{_FIX_AND_REPEAT}. {GATEWAY_ADVICE.removesuffix('.')}")
            return None
        if (model, protocol.NAME) not in self._lacks_protocol:
            self._lacks_protocol.add((model, protocol.NAME))
            log.warning(
                "%s answers %s at %s, so its requests are rewritten as Chat Completions, without thinking, cache "
                "markers and other fields that this API lacks. To use it from the start, write `protocols: [chat]` in "
                "its config.",
                model,
                failure.reason,
                protocol.PATH,
            )
        return job.fallback()

    async def _may_retry(self, job: CallJob, request: Request, failure: CallFailedError, failures: int) -> bool:
        """Tell whether to try a failed call again, after any backoff.

        If not, the job is given up. Where every call to this model would fail alike, the whole run is stopped.
        """
        upstream = job.upstream
        cause = _lasting_cause(failure, request.protocol)
        if cause:
            self._stop(upstream, cause, failure)
            return False
        option_settings = upstream.option.on(request.protocol.NAME).set
        refused_setting = _unsupported(
            [*option_settings, *flags_in(request.protocol, self.settings.parameters)], failure
        )
        if refused_setting and upstream.name not in self._has_answered:
            advice = _FIX_OPTION if refused_setting in option_settings else _ASK_ALONE
            self._stop(upstream, f"refuses the setting `{refused_setting}`", failure, advice)
            return False
        wait = failure.error_reply.wait if failure.error_reply else None
        if wait is not None or failure.reason == "429":
            self._paces[upstream.name].hold(_backoff(failures) if wait is None else wait)
        would_fail_again = failure.is_about_the_request or _is_unexplained_denial(failure)
        may_run_twice = may_have_run(failure.reason) and has_provider_tools(upstream, request)
        if would_fail_again or may_run_twice or failures > self.settings.retries:
            self._give_up(job, failure)
            return False
        if wait is None:
            await self._pause(_backoff(failures))
        return True

    async def _set_aside(self, upstream: Upstream, request: Request) -> float | None:
        """Set aside the most that the call can cost and return that, or None if the cap leaves no room for it."""
        while True:
            reserved = self._most_cost(upstream, request)
            if not await self.cap.set_aside(reserved):
                return None
            if reserved == self._most_cost(upstream, request):
                return reserved
            self.cap.settle(reserved, 0)  # a higher bill has come in meanwhile

    async def _wait_for_first_bill(self, upstream: Upstream) -> None:
        """Under a cap, let a model's first call pass, and hold the others until it has ended or a timeout has passed.

        Some providers bill reasoning beyond the token limit. One call shows that before many are open at once.
        """
        if (
            self.settings.max_cost is None
            or not charges_for_output(upstream.price)
            or self._highest_costs[upstream.name]
        ):
            return
        if upstream.name not in self._first_bills:
            self._first_bills[upstream.name] = asyncio.Event()
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._first_bills[upstream.name].wait(), FIRST_BILL_SECONDS)
        self._first_bills[upstream.name].set()

    async def _call_with_retries(
        self, client: Client, job: CallJob, request: Request, reserved: float
    ) -> CallResult | None:
        """Make a job's call and its retries, with `reserved` set aside. Return None if the run stopped before any."""
        model = job.upstream.name
        result = None
        failures = 0
        while await self._wait_for_turn(model):
            if result is None and job.is_kept_ahead and has_provider_tools(job.upstream, request):
                job.keep(CallResult(Call(job.upstream, error=INTERRUPTED), None, Bill(), request.protocol))
            call, failure = await self._try(client, job, request)
            earlier_bill = result.bill if result else Bill()
            result = self._settle(call, request, reserved)
            result = replace(result, bill=result.bill + earlier_bill)
            self._warn_if_past_the_limit(call, request)
            if failure is None:
                self._failures_in_a_row[model] = 0
                self._has_answered.add(model)
                self._first_denials.pop(model, None)
                return result
            if (
                _may_lack_the_path(job.upstream, request, failure)
                and (model, request.protocol.NAME) not in self._speaks_protocol
            ):
                rewritten = self._fall_back(job, request, failure)
                if rewritten is None:
                    return result
                request = rewritten
            else:
                failures += 1
                if not await self._may_retry(job, request, failure, failures):
                    return result
            renewed = await self._set_aside(job.upstream, request)
            if renewed is None:
                return result
            reserved = renewed
        self.cap.settle(reserved, 0)
        return result

    async def _wait_for_room(self, chain: Chain) -> _CallsAhead:
        """Wait until the cap has room for this chain beside the open ones, or those have no call left to begin.

        Return the upper bounds of its calls, of which there are none without a cap.
        """
        upstream = chain[0].upstream
        forecast = self._forecast
        ahead = _CallsAhead(upstream.name, deque())
        if self.settings.max_cost is None:
            return ahead
        ahead.bounds.extend(most_cost(upstream.price, job.sent_request()) for job in chain)
        while any(open_chain.bounds for open_chain in forecast.open):
            if self.cap.has_room(forecast.room_needed([*forecast.open, ahead])):
                break
            forecast.changed.clear()
            await forecast.changed.wait()
        return ahead

    async def _begin(self, job: CallJob) -> tuple[Request, float] | None:
        """Build a job's request and set aside its cost. Return both, or None if the run is stopped or out of money."""
        if self._stopped.is_set():
            return None
        request = job.request()
        if job.fallback and (job.upstream.name, request.protocol.NAME) in self._lacks_protocol:
            request = job.fallback()
        reserved = await self._set_aside(job.upstream, request)
        if reserved is None:
            self.is_capped = True
            return None
        return request, reserved

    async def _call_and_keep(
        self, client: Client, job: CallJob, request: Request, reserved: float, ahead: _CallsAhead
    ) -> None:
        """Make a job's call with its retries, pass the result to `job.keep`, and update the counts and the forecast."""
        bound = ahead.bounds.popleft() if ahead.bounds else 0.0
        result = await self._call_with_retries(client, job, request, reserved)
        if job.upstream.name in self._first_bills:
            self._first_bills[job.upstream.name].set()
        if result is None:
            return
        job.keep(result)
        self.cap.note_open_calls()
        self.done += 1
        if result.call.error is None:
            self._forecast.learn(job.upstream.name, bound, result.bill.towards_cap)
        else:
            self.failed += 1
        self._forecast.changed.set()

    async def _work(self, client: Client, waiting: Iterator[Chain]) -> None:
        """Take chains from `waiting` and make their calls, until none is left or the run stops.

        Chains begin in their order. One that has begun waits for no other, so that its cache stays warm.
        """
        while True:
            async with self._in_order:
                chain = next(waiting, None)
                if chain is None or self.is_capped or self._stopped.is_set():
                    return
                await self._wait_for_first_bill(chain[0].upstream)
                ahead = await self._wait_for_room(chain)
                begun = None if self.is_capped else await self._begin(chain[0])
            self._forecast.open.append(ahead)
            for job, next_job in zip_longest(chain, chain[1:]):
                if begun is None:
                    break
                await self._call_and_keep(client, job, *begun, ahead)
                begun = await self._begin(next_job) if next_job else None
            self._forecast.open.remove(ahead)
            self._forecast.changed.set()

    def _warn_if_past_the_limit(self, call: Call, request: Request) -> None:
        """Under a cap, warn once for each model that bills more output tokens than the request's limit."""
        model = call.upstream.name
        limit = output_bound(request.protocol, request.as_sent_to(call.upstream).body)
        billed = call.tokens.output or 0
        if self.settings.max_cost is None or limit is None or billed <= limit or (model, "limit") in self._warned_of:
            return
        self._warned_of.add((model, "limit"))
        log.warning(
            "%s billed %s output tokens for a limit of %s, as some models do for reasoning. --max-cost now assumes "
            "that each call may cost as much as the most expensive one so far. Calls that cost more can still exceed "
            "the cap; a lower --concurrency limits by how much.",
            model,
            f"{billed:,}",
            f"{limit:,}",
        )

    def _progress(self) -> None:
        """Log how many calls are made, and what they have cost."""
        spent = f"; {amount(self.cap.spent)} counted as spent in all" if self.cap.spent else ""
        log.info("%s of %s calls made, %s failed%s.", f"{self.done:,}", f"{self.calls:,}", self.failed, spent)

    def _interrupt(self, signal_number: int, workers: Sequence[asyncio.Task[None]]) -> None:
        """Handle a signal: the first stops new calls, and a second cancels the open ones too."""
        if self._signal is None:
            log.info("Waiting for the open calls, which are being paid for. Ctrl-C again stops at once.")
        else:
            for worker in workers:
                worker.cancel()
        self._signal = signal_number
        self._stopped.set()

    async def _run(self) -> None:
        """Run the workers until all have ended, and log the progress meanwhile."""
        waiting = iter(self.chains)
        loop = asyncio.get_running_loop()
        async with Client() as client:
            workers = [asyncio.create_task(self._work(client, waiting)) for _ in range(self.settings.concurrency)]
            for signal_number in _SIGNALS:
                loop.add_signal_handler(signal_number, self._interrupt, signal_number, workers)
            while True:
                ended, working = await asyncio.wait(workers, timeout=PROGRESS_SECONDS, return_when="FIRST_EXCEPTION")
                for worker in ended:
                    if not worker.cancelled():
                        worker.result()
                if not working:
                    break
                self._progress()
        self.cap.note_open_calls()
        for upstream, denial in self._first_denials.values():  # the run was too short for MOST_DENIALS_AT_FIRST
            self._stop(upstream, _BAD_KEY, denial)

    def run(self) -> None:
        """Make the calls. Afterwards, raise any signal that stopped the run again, or an InputError for a fault."""
        handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _SIGNALS}
        try:
            asyncio.run(self._run())
        finally:
            for signal_number, handler in handlers.items():
                signal.signal(signal_number, handler)
        if self._signal is not None:
            signal.raise_signal(self._signal)
            raise KeyboardInterrupt  # a shell starts a background job with SIGINT ignored, and the run is unfinished
        if self._fault:
            raise InputError(self._fault)
