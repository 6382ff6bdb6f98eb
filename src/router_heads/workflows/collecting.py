"""Asks models for their answers to a file of prompts. A repeat makes only the calls that are still missing."""

import logging
import shlex
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, combinations, pairwise, product, takewhile
from pathlib import Path
from typing import Any

from router_heads.data.fair_sample import MOST_HOLES
from router_heads.data.importing.formats.answer_log import SAMPLE_CAVEAT
from router_heads.data.importing.tables.files import Reading
from router_heads.errors import InputError, listing
from router_heads.features.logprobs import SELF_CHECK
from router_heads.features.messages import request_text
from router_heads.protocol.prices import Price
from router_heads.storage.lines import Journal, Line, only_writer
from router_heads.storage.text import counted
from router_heads.storage.typed import as_json
from router_heads.traffic.collecting.answer_log import (
    DRAWN_BY_PROMPT,
    DRAWN_FROM,
    FROM_LOG,
    PREFIX,
    SESSION_COLUMN,
    AnswerLog,
    Key,
    has_answers_of_0_2,
    new_names,
    open_journal,
    option_of,
    protocol_of,
    total_bill,
)
from router_heads.traffic.collecting.caller import (
    Caller,
    CallJob,
    CallSettings,
    Chain,
    announce,
    estimates,
    has_provider_tools,
    may_have_run,
    require_callable,
    require_named,
)
from router_heads.traffic.collecting.conversations import Conversation, drawing_order
from router_heads.traffic.collecting.cost_warnings import borrowed_cache_warnings, cold_cache_warnings, price_warnings
from router_heads.traffic.collecting.gateways.logged_answers import LoggedAnswers, upstream_for
from router_heads.traffic.collecting.gateways.reading import read_gateway_log
from router_heads.traffic.collecting.pricing import listed_prices
from router_heads.traffic.collecting.prompts import FileSettings, Prompt, PromptFile, PromptSet, messages_of
from router_heads.traffic.collecting.protocol_choice import choose_protocols
from router_heads.traffic.collecting.results import CollectDryRun, Collected, ModelAnswers
from router_heads.traffic.collecting.row_requests import NOT_IN_REQUESTS
from router_heads.traffic.upstreams.client import Request
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat
from router_heads.wire.options import OPTION_COLUMN
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

log = logging.getLogger(__name__)
MOST_CUT_OFF = 0.1  # of a model's answers, before a warning
_COUNTS = {"input_tokens", "output_tokens"}
_NOT_IN_THE_LOG = "not in the log"  # the error of a request that a logged model without an upstream did not answer


@dataclass(frozen=True)
class CollectSettings:
    """Each field is a flag of `collect`."""

    limits: Mapping[str, int | None]  # None lifts an earlier one
    samples: int
    seed: int
    system: str | None
    prices: Path | None
    file: FileSettings
    betas: Sequence[str] = ()  # for the header `anthropic-beta`

    def __post_init__(self) -> None:
        if not 0 < self.samples <= 1000:
            raise InputError(f"--samples takes a number from 1 to 1,000; got {self.samples}.")
        if any((limit or 0) < 0 for limit in self.limits.values()):
            raise InputError("--limit takes a number of prompts, 0 or more.")
        if not all(name.isascii() and name.isprintable() for name in self.betas):
            raise InputError(f"--anthropic-beta takes names that a header can carry; got {listing(self.betas)}.")


def _check(out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings) -> None:
    if out.suffix.lower() != ".jsonl":
        raise InputError(f"The log grows a line at a time, so --out must end in .jsonl, as {out.stem}.jsonl does.")
    if not upstreams:
        raise InputError("Name the models with --upstream MODEL=BASE_URL, or in --config.")
    require_named(settings.limits, upstreams, "--limit")
    require_callable(upstreams, calls)
    for upstream in upstreams.values():
        if upstream.logprob_kind == SELF_CHECK and upstream.self_check is None:
            raise InputError(f"A self-check of {upstream.name!r} needs its question in --config, as `self_check`.")
        if upstream.logprob_kind == SELF_CHECK and calls.max_cost is not None:
            raise InputError("--max-cost does not cover the second call of a self-check. Use --limit.")


def _open_source(
    source: Path, journal: Journal, upstreams: Mapping[str, Upstream], settings: FileSettings
) -> tuple[PromptFile, LoggedAnswers | None]:
    """Return the file of prompts, and its answers if it is a log of traffic.

    Flags that name its columns make it a plain table, and so does a log that was begun from it as one.
    """
    is_begun_as_table = any(DRAWN_FROM not in line for line in journal.lines)
    may_be_traffic = not (is_begun_as_table or settings.text or settings.id)
    gateway = may_be_traffic and read_gateway_log(
        source,
        Reading(sheet=settings.sheet, encoding=settings.encoding),
        session_field=settings.session,
        model=settings.logged_model,
        can_be_asked=lambda names: upstream_for(names, upstreams) is not None,
    )
    if gateway:
        for level, note in gateway.notes:
            log.log(level, "%s", note)
        return PromptFile(source, settings, gateway.requests), gateway.answers
    if settings.logged_model:
        raise InputError(
            f"--logged-model is for a log of LiteLLM, OpenTelemetry or Langfuse; {source} is read as none."
        )
    file = PromptFile(source, settings)
    return file, LoggedAnswers.of_our_server(file.server_lines) if may_be_traffic and file.server_lines else None


def _read_prompts(file: PromptFile, journal: Journal) -> PromptSet:
    """Release 0.2 sent less of a row. A log that it began goes on in that way, so that its answers stay alike."""
    if not has_answers_of_0_2(journal):
        return file.prompts()
    as_begun = file.prompts_of_0_2()
    notes = file.notes
    with suppress(InputError):
        whole = file.prompts()
        if [prompt.digest for prompt in whole.prompts] == [prompt.digest for prompt in as_begun.prompts]:
            return whole
    warning = (
        f"{journal.path} was begun by a release that sent only a row's prompt or chat, and it goes on so. These rows "
        "say more, such as a system prompt, tools or options. To send that too, collect into another --out."
    )
    file.notes = [*notes, (logging.WARNING, warning)]
    return as_begun


def _describe(
    file: PromptFile,
    prompts: Sequence[Prompt],
    upstreams: Mapping[str, Upstream],
    settings: CollectSettings,
    calls: CallSettings,
) -> None:
    """Say what will be sent, before any of it is."""
    shown = textwrap.shorten(request_text(messages_of(prompts[0].input)), 300, placeholder=" …")
    log.info("Prompt 1 of %s: %s", f"{len(prompts):,}", shown)
    for level, note in file.notes:
        log.log(level, "%s", note)
    renamed = new_names(prompts[0].carried)
    if renamed:
        log.info(
            "The file's %s would pass for the new calls', so the log has them after `%s`.", listing(renamed), PREFIX
        )
    of_rows = [prompt.settings(prompt.native.protocol if prompt.native else chat) for prompt in prompts]
    overriding = [name for name in calls.parameters if name not in chat.LIMIT_FIELDS]
    replaced = [name for name in overriding if any(name in row for row in of_rows)]
    if replaced:
        log.warning("The flags replace the rows' own %s.", listing(replaced))
    first = of_rows[0] | dict(calls.parameters)
    options = [upstream.option.on(upstream.served_protocols[0].NAME) for upstream in upstreams.values()]
    is_repeatable = any(chat.is_repeatable(option.applied(first)) for option in options)
    if settings.samples > 1 and is_repeatable:
        log.warning("At temperature 0, or with a fixed seed, a prompt's samples will be nearly alike.")


def _shaping(upstream: Upstream, settings: CollectSettings, calls: CallSettings) -> dict[str, Any]:
    """All that shapes a model's answers, but its URL: a server may move."""
    ours = {"upstream model": upstream.served_name, "system": settings.system, "draw": settings.seed}
    ours |= {"logprob_kind": upstream.logprob_kind, "self_check": as_json(upstream.self_check)}
    ours["protocol"] = settings.file.protocol
    return {name: value for name, value in {**calls.parameters, **ours}.items() if value is not None}


def _flag_warnings(answer_log: AnswerLog) -> list[str]:
    """Warn of models that only the flags tell apart, since `serve` would send both the same request."""
    warnings = []
    for models in answer_log.settings_by_option().values():
        for (first, first_settings), (second, second_settings) in combinations(models.items(), 2):
            names = sorted({*first_settings, *second_settings} - {*NOT_IN_REQUESTS})
            differing = [name for name in names if first_settings.get(name) != second_settings.get(name)]
            if differing:
                warnings.append(
                    f"{first} and {second} are the same upstream model and option, and differ only in the flags of "
                    f"collect ({listing(differing)}). Flags are no part of an option, so `serve` would send both the "
                    "same requests. Put what tells them apart in each upstream's `set`, and collect into another --out."
                )
    return warnings


def _total_count(lines: Iterable[Line], name: str) -> int | None:
    counts = [line[name] for line in lines if line.get(name) is not None]
    return round(sum(counts)) if counts else None


def _model_answers(lines: Sequence[Line]) -> ModelAnswers:
    answers = [line for line in lines if not line.get("error")]
    bill = total_bill(lines)
    return ModelAnswers(
        answers=len(answers),
        failed=dict(Counter(line["error"] for line in lines if line.get("error"))),
        with_logprob=sum("logprob" in line for line in answers),
        cut_off=sum(chat.means_token_limit(line.get("finish_reason", "")) for line in answers),
        cost=None if bill.unknown_calls else bill.known,
        bill=bill,
        input_tokens=_total_count(lines, "input_tokens"),
        cached_tokens=_total_count(lines, "cached_tokens"),
        unusable=sum("unusable" in line for line in answers) or None,
        from_log=sum(FROM_LOG in line for line in answers) or None,
    )


def _warnings(answer_log: AnswerLog, models: Mapping[str, ModelAnswers], fair: set[str]) -> list[str]:
    warnings = [
        f"Answers of {model} that were cut off at the limit of tokens: {totals.cut_off:,} of {totals.answers:,}."
        for model, totals in models.items()
        if totals.cut_off > MOST_CUT_OFF * totals.answers
    ]
    unpriced = [line["model"] for line in answer_log.answers if "cost" not in line and line.keys() >= _COUNTS]
    if unpriced and answer_log.bill.known:
        warnings.append(
            f"Some answers of {listing(dict.fromkeys(unpriced))} have no cost. Repeat the command with --prices, which "
            "books their tokens without asking them again."
        )
    failed = {line["id"] for line in answer_log.lines.values() if line.get("error") and line["sample"] == 0}
    holes = failed & fair
    if len(holes) > MOST_HOLES * len(fair):
        warnings.append(
            f"Prompts of the sample that lack an answer because a call failed: {len(holes):,} of {len(fair):,}. "
            "That makes it unfair, and no saving can be stated from it. Repeat the command to try them again. "
            "Where a model can never answer, set `correct` to 0 on its line of the graded log."
        )
    return warnings


def _in_drawing_order(conversations: Sequence[Conversation], seed: int) -> list[Conversation]:
    keys = drawing_order([conversation.key for conversation in conversations], seed)
    places = {key: place for place, key in enumerate(keys)}
    return sorted(conversations, key=lambda conversation: places[conversation.key])


def _drawn(order: Sequence[Conversation], asked: Collection[str], limit: int | None) -> set[str]:
    """Return a model's prompts. With those that it was `asked` before, they are no more than its limit.

    The draw ends at the first conversation that does not fit. Passing over it for shorter ones would bias the sample.
    """
    if limit is None:
        return {name for conversation in order for name in conversation.turns}
    drawn: set[str] = set()
    places_left = limit
    new_left = limit - len(asked)
    for conversation in order:
        places_left -= len(conversation.turns)
        if places_left < 0:
            break
        new_left -= sum(name not in asked for name in conversation.turns)
        drawn.update(name for name in conversation.turns if new_left >= 0 or name in asked)
    return drawn


def _all_were_asked(asked: Mapping[str, Collection[str]], conversation: Conversation) -> bool:
    by_model = [ids for ids in asked.values() if ids]
    return bool(by_model) and all(name in ids for ids in by_model for name in conversation.turns)


def _fair_sample(order: Sequence[Conversation], asked: Mapping[str, Collection[str]]) -> set[str]:
    """Return the longest start of the order that every model was asked whole. A failed call leaves a hole in it."""
    return {name for conversation in takewhile(partial(_all_were_asked, asked), order) for name in conversation.turns}


def _was_drawn_by_prompt(journal: Journal) -> bool:
    """Tell whether the log was begun by a release that drew single prompts, which logged no option either."""
    return any(line.get(DRAWN_BY_PROMPT) or not option_of(line) for line in journal.lines)


def _limits(
    models: Iterable[str], given: Mapping[str, int | None], earlier: Mapping[str, int | None]
) -> dict[str, int | None]:
    """A forgotten flag must not buy an expensive model's answer to every prompt."""
    limits = {model: given.get(model, earlier.get(model)) for model in models}
    for model, limit in limits.items():
        if model not in given and limit is not None:
            log.info("%s keeps its limit of %d; --limit %s lifts it.", model, limit, shlex.quote(f"{model}=all"))
    return limits


class _Collection:
    def __init__(
        self,
        found: PromptSet,
        logged: LoggedAnswers | None,
        journal: Journal,
        upstreams: Mapping[str, Upstream],
        settings: CollectSettings,
        calls: CallSettings,
    ) -> None:
        self.upstreams = upstreams
        self.settings = settings
        self.calls = calls
        self.prompts = {prompt.id: prompt for prompt in found.prompts}
        self.conversations = found.conversations
        left_out = {name for unit in self.conversations if unit.is_left_out for name in unit.turns}
        asked_for = PROTOCOLS.get(settings.file.protocol or "")
        to_send = [prompt for prompt in found.prompts if prompt.id not in left_out]
        self.choices = {name: choose_protocols(to_send, upstreams[name], asked_for, calls) for name in upstreams}
        shaping = {name: _shaping(upstream, settings, calls) for name, upstream in upstreams.items()}
        options = {name: upstream.option for name, upstream in upstreams.items()}
        self.answer_log = AnswerLog(journal, found.prompts, shaping, options)
        self.cautions = _flag_warnings(self.answer_log)  # the warnings that are known before any call
        self.limits = _limits(upstreams, settings.limits, self.answer_log.limits)
        self.order = self._order(journal)
        asked_before = self.answer_log.asked()
        self.wanted = {model: _drawn(self.order, asked_before[model], self.limits[model]) for model in upstreams}
        if logged:
            self._take_logged_answers(logged)
        self.prices = self._prices()
        self.corrections = self.answer_log.book(self.prices)
        asked = {model: set[str]() for model in upstreams} | self.answer_log.asked()
        asked_by_the_end = {model: ids | self.wanted.get(model, set()) for model, ids in asked.items()}
        self.fair = _fair_sample(self.order, asked_by_the_end)
        self._note_rounded_limits()

    def _take_logged_answers(self, logged: LoggedAnswers) -> None:
        """Take the log's answers to the drawn requests. A model without an upstream gets all that any other does."""
        answer_log = self.answer_log
        answer_log.drawing |= {DRAWN_FROM: logged.tool, SAMPLE_CAVEAT: logged.caveat}
        changes_requests = bool(self.settings.system or self.calls.parameters.keys() - {*chat.LIMIT_FIELDS})
        by_model, warnings = logged.usable(self.upstreams, len(self.prompts), changes_requests=changes_requests)
        self.cautions += warnings
        drawn = set().union(*self.wanted.values())
        for model, calls in by_model.items():
            option = next(iter(calls.values()))[OPTION_COLUMN]
            absent = {"model": model, OPTION_COLUMN: option, "error": _NOT_IN_THE_LOG}
            for name in self.wanted.get(model, drawn):
                is_new = (name, model, 0) not in answer_log.lines
                if is_new and (name in calls or model not in self.upstreams):
                    answer_log.take_from_log(name, calls.get(name, absent), self.settings.seed)

    def _prices(self) -> dict[str, Price]:
        """A log has one set of prices, so the list also prices those of its models that this run leaves out."""
        left_out = {
            model: name for model, name in self.answer_log.served_names().items() if model not in self.upstreams
        }
        called = {model: upstream.price for model, upstream in self.upstreams.items() if upstream.price}
        return listed_prices(left_out, self.settings.prices) | called

    def _order(self, journal: Journal) -> list[Conversation]:
        """Return what is drawn, in its order.

        A limited sample that release 0.2 bought holds few whole conversations, so such a log goes on drawing prompts.
        """
        session_column = self.settings.file.session
        limits = self.answer_log.limits | self.limits
        is_limited = any(limit is not None and limit < len(self.prompts) for limit in limits.values())
        has_turns = len(self.conversations) < len(self.prompts)
        is_by_prompt = has_turns and is_limited and not session_column and _was_drawn_by_prompt(journal)
        self.answer_log.drawing = {SESSION_COLUMN: session_column, DRAWN_BY_PROMPT: is_by_prompt or None}
        units = self.conversations
        if is_by_prompt:
            units = [replace(unit, key=name, turns=[name]) for unit in units for name in unit.turns]
            self.cautions.append(
                f"{journal.path} was begun by a release that drew single prompts, and it goes on so, to keep its fair "
                "sample. That cuts conversations, and warms no cache in order. To draw them whole, collect into "
                "another --out."
            )
        asked = self.answer_log.asked()
        # What an earlier run was allowed to send stays in the sample.
        kept = [unit for unit in units if not unit.is_left_out or _all_were_asked(asked, unit)]
        return _in_drawing_order(kept, self.settings.seed)

    def _note_rounded_limits(self) -> None:
        ends = list(accumulate(len(conversation.turns) for conversation in self.order))
        for model, limit in self.limits.items():
            if not limit or limit >= ends[-1] or limit in ends:
                continue
            lower = max((end for end in ends if end < limit), default=0)
            higher = min(end for end in ends if end > limit)
            note = (
                f"A limit cuts no conversation, so that of {model} allows {counted(lower, 'prompt')} and not "
                f"{limit:,}. --limit {shlex.quote(f'{model}={higher}')} takes in the next conversation."
            )
            if lower:
                log.info("%s", note)
            else:
                self.cautions.append(note)

    def _request(self, name: str, protocol: WireProtocol) -> Request:
        return self.prompts[name].request(protocol, self.settings.system, self.calls.parameters, self.settings.betas)

    def _may_have_run_tools(self, key: Key) -> bool:
        """Tell whether a call failed after the provider may have run its tools, so that it must not be repeated."""
        name, model, _ = key
        error = self.answer_log.lines.get(key, {}).get("error")
        if not (error and may_have_run(error) and model in self.upstreams):
            return False
        choice = self.choices[model].get(name)  # a prompt that is left out for such tools has none
        return choice is None or has_provider_tools(self.upstreams[model], self._request(name, choice.protocol))

    def _missing(self, conversation: Conversation, model: str) -> list[Key]:
        if conversation.is_left_out:
            return []
        names = [name for name in conversation.turns if name in self.wanted[model]]
        keys = [(name, model, sample) for name in names for sample in range(self.settings.samples)]
        return [key for key in keys if not (self.answer_log.has_answer(key) or self._may_have_run_tools(key))]

    def _job(self, key: Key, fair: Collection[str]) -> CallJob:
        name, model, _ = key
        upstream = self.upstreams[model]
        keep = partial(self.answer_log.add, key, name in fair, self.limits[model])
        has_failed = key in self.answer_log.lines
        protocol, may_fall_back = self.choices[model][name]
        return CallJob(
            upstream,
            partial(self._request, name, protocol),
            keep,
            upstream.logprob_kind,
            has_failed,
            is_kept_ahead=True,
            checks_answer=True,
            fallback=partial(self._request, name, chat) if may_fall_back else None,
        )

    def chains(self, fair: Collection[str]) -> list[Chain]:
        """Conversation by conversation, so that whenever it stops, the models have answered the same ones."""
        chains: list[Chain] = []
        for conversation, model in product(self.order, self.upstreams):
            jobs = [self._job(key, fair) for key in self._missing(conversation, model)]
            if len(conversation.turns) == 1:  # its samples need not wait for one another
                chains += [[job] for job in jobs]
            elif jobs:
                chains.append(jobs)
        return chains

    def _resumed(self) -> list[tuple[Key, Key]]:
        """Return each answered turn whose next turn has no answer yet, with that turn."""
        has_answer = self.answer_log.has_answer
        resumed = []
        for conversation, model in product(self.order, self.upstreams):
            keys = [(name, model, 0) for name in conversation.turns]
            resumed += [
                (earlier, key) for earlier, key in pairwise(keys) if has_answer(earlier) and not has_answer(key)
            ]
        return resumed

    def _answer_lengths(self) -> dict[str, list[int]]:
        """Return the output tokens of each upstream's answers so far, or else of those from a log of traffic."""
        lines = [line for line in self.answer_log.answers if "output_tokens" in line]
        logged = [line["output_tokens"] for line in lines if FROM_LOG in line]
        return {
            model: [line["output_tokens"] for line in lines if line["model"] == model] or logged
            for model in self.upstreams
        }

    def estimate(self) -> CollectDryRun:
        for caution in self.cautions:
            log.warning("%s", caution)
        bill = self.answer_log.bill
        return CollectDryRun(
            log=str(self.answer_log.path),
            prompts=len(self.prompts),
            fair_sample=len(self.fair),
            spent=bill.towards_cap,
            bill=bill,
            estimates=estimates(self.chains(self.fair), self._answer_lengths()),
        )

    def _gaps(self) -> list[str]:
        """Prompts that were added fall between those that a limited model has had."""
        by_model = self.answer_log.asked()
        if not by_model:
            return []
        model = min(by_model, key=lambda model: len(by_model[model]))
        asked = by_model[model]
        ends = zip(accumulate(len(conversation.turns) for conversation in self.order), self.order, strict=True)
        reach = max((end for end, conversation in ends if not asked.isdisjoint(conversation.turns)), default=0)
        limit = self.limits.get(model)
        if limit is None or len(self.fair) >= len(asked) or reach <= limit:
            return []
        return [
            f"Of the prompts that {model} has had, the fair sample holds only {len(self.fair):,} of {len(asked):,}, "
            f"since others now come between them. --limit {shlex.quote(f'{model}={reach}')} brings them all back."
        ]

    def _unrepeated(self) -> list[str]:
        calls = sum(map(self._may_have_run_tools, self.answer_log.lines))
        if not calls:
            return []
        return [
            f"Calls that failed after the provider may have run their tools, and so are not tried again: {calls:,}. "
            "To repeat one all the same, delete its line from the log."
        ]

    def run(self) -> Collected:
        answer_log = self.answer_log
        # A kill leaves no time to correct the marks, so a conversation gets its mark only once it is whole.
        has_turns = any(len(conversation.turns) > 1 for conversation in self.order)
        fair_meanwhile = _fair_sample(self.order, answer_log.asked()) if has_turns else self.fair
        answer_log.tidy(fair_meanwhile, self.limits)
        warnings = self.corrections + self.cautions
        for warning in warnings:  # at once, since the run may not come to its end
            log.warning("%s", warning)
        resumed = self._resumed()
        spent = answer_log.bill.towards_cap
        chains = self.chains(fair_meanwhile)
        announce(estimates(chains, self._answer_lengths()))
        spoken = {(line["model"], protocol_of(line).NAME) for line in answer_log.answers if FROM_LOG not in line}
        caller = Caller(chains, self.calls, spent, answer_log.open_calls, answer_log.highest_costs(), spoken)
        try:
            caller.run()
        finally:
            self.fair = _fair_sample(self.order, answer_log.asked())
            answer_log.tidy(self.fair, self.limits)
        models = {}
        for model in answer_log.asked():
            lines = [line for line in answer_log.lines.values() if line["model"] == model]
            models[model] = _model_answers(lines)
            warnings += price_warnings(model, self.prices.get(model), lines)
        warnings += _warnings(answer_log, models, self.fair) + self._gaps() + self._unrepeated()
        warnings += borrowed_cache_warnings(answer_log, self.prompts, self.conversations, self.settings.system)
        warnings += cold_cache_warnings(answer_log, resumed)
        bill = answer_log.bill
        return Collected(
            log=str(answer_log.path),
            prompts=len(self.prompts),
            fair_sample=len(self.fair),
            spent=bill.towards_cap,
            bill=bill,
            calls=caller.done,
            calls_left=caller.calls - caller.done,
            models=models,
            warnings=warnings,
        )


def _with_earlier_session(settings: CollectSettings, journal: Journal) -> CollectSettings:
    """A forgotten --session must not change the order of drawing."""
    column = journal.lines[-1].get(SESSION_COLUMN) if journal.lines else None
    if settings.file.session or not column or not option_of(journal.lines[-1]):
        return settings
    log.info("The log keeps its --session %s.", shlex.quote(column))
    return replace(settings, file=replace(settings.file, session=column))


def collect(
    source: Path, out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings
) -> Collected | CollectDryRun:
    _check(out, upstreams, settings, calls)
    with only_writer(out):
        journal = open_journal(out)
        settings = _with_earlier_session(settings, journal)
        file, logged = _open_source(source, journal, upstreams, settings.file)
        found = _read_prompts(file, journal)
        _describe(file, found.prompts, upstreams, settings, calls)
        collection = _Collection(found, logged, journal, upstreams, settings, calls)
        return collection.estimate() if calls.dry_run else collection.run()
