"""Asks models for their answers to a file of prompts. A repeat makes only the calls that are still missing.

Conversations are drawn in one seeded random order, and a model with a limit is asked only the first of them. The fair
sample is the start of that order that every model was asked. A call's `Key` is its prompt's id, its model and its
sample number.
"""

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
    """What `collect` asks the models, and how it reads the prompts. Each field is a flag of the command."""

    limits: Mapping[str, int | None]  # the most prompts, by model; None lifts an earlier run's limit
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


def _check_arguments(
    out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings
) -> None:
    """Refuse arguments that cannot work together, before any prompt is read or any model is called."""
    if out.suffix.lower() != ".jsonl":
        raise InputError(
            f"The log is written one line at a time, so --out must end in .jsonl, such as {out.stem}.jsonl."
        )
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
    """Return the file of prompts, and the answers that it already holds if it is a gateway's or a server's log.

    It is read as a plain table if flags name its columns, or if an earlier run into the same `--out` read it as one.
    """
    was_begun_as_table = any(DRAWN_FROM not in line for line in journal.lines)
    may_be_traffic = not (was_begun_as_table or settings.text or settings.id)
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
            f"--logged-model is only for a log of LiteLLM, OpenTelemetry or Langfuse, and {source} was not recognised "
            "as one."
        )
    file = PromptFile(source, settings)
    return file, LoggedAnswers.of_our_server(file.server_lines) if may_be_traffic and file.server_lines else None


def _read_prompts(file: PromptFile, journal: Journal) -> PromptSet:
    """Return the file's prompts, in the form in which this log's earlier runs sent them.

    Release 0.2 sent less of a row. A log that it began goes on in that way, so that its answers stay comparable.
    """
    if not has_answers_of_0_2(journal):
        return file.prompts()
    as_begun = file.prompts_of_0_2()
    notes = file.notes
    with suppress(InputError):
        full_prompts = file.prompts()
        if [prompt.digest for prompt in full_prompts.prompts] == [prompt.digest for prompt in as_begun.prompts]:
            return full_prompts
    warning = (
        f"{journal.path} was begun by a release that sent only a row's prompt or chat, so this run does the same. "
        "These rows hold more, such as a system prompt, tools or options. To send that too, collect into another "
        "--out."
    )
    file.notes = [*notes, (logging.WARNING, warning)]
    return as_begun


def _log_what_is_sent(
    file: PromptFile,
    prompts: Sequence[Prompt],
    upstreams: Mapping[str, Upstream],
    settings: CollectSettings,
    calls: CallSettings,
) -> None:
    """Log the first prompt, the notes on the file, and warnings about the flags, before anything is sent."""
    shown = textwrap.shorten(request_text(messages_of(prompts[0].input)), 300, placeholder=" …")
    log.info("Prompt 1 of %s: %s", f"{len(prompts):,}", shown)
    for level, note in file.notes:
        log.log(level, "%s", note)
    renamed = new_names(prompts[0].carried)
    if renamed:
        log.info(
            "The file's columns %s could be mistaken for fields of the new calls, so the log prefixes them with `%s`.",
            listing(renamed),
            PREFIX,
        )
    row_settings = [prompt.settings(prompt.native.protocol if prompt.native else chat) for prompt in prompts]
    overriding = [name for name in calls.parameters if name not in chat.LIMIT_FIELDS]
    replaced = [name for name in overriding if any(name in row for row in row_settings)]
    if replaced:
        log.warning("The flags override the rows' settings for %s.", listing(replaced))
    first_settings = row_settings[0] | dict(calls.parameters)
    options = [upstream.option.on(upstream.served_protocols[0].NAME) for upstream in upstreams.values()]
    is_repeatable = any(chat.is_repeatable(option.applied(first_settings)) for option in options)
    if settings.samples > 1 and is_repeatable:
        log.warning("At temperature 0, or with a fixed seed, a prompt's samples will be nearly alike.")


def _answer_settings(upstream: Upstream, settings: CollectSettings, calls: CallSettings) -> dict[str, Any]:
    """Return the settings that affect a model's answers. Its URL is left out, since a server may move."""
    collect_settings = {"upstream model": upstream.served_name, "system": settings.system, "draw": settings.seed}
    collect_settings |= {"logprob_kind": upstream.logprob_kind, "self_check": as_json(upstream.self_check)}
    collect_settings["protocol"] = settings.file.protocol
    return {name: value for name, value in {**calls.parameters, **collect_settings}.items() if value is not None}


def _flag_warnings(answer_log: AnswerLog) -> list[str]:
    """Return a warning for any two models that only the flags tell apart: `serve` would send both the same request."""
    warnings = []
    for models in answer_log.settings_by_option().values():
        for (first, first_settings), (second, second_settings) in combinations(models.items(), 2):
            names = sorted({*first_settings, *second_settings} - {*NOT_IN_REQUESTS})
            differing = [name for name in names if first_settings.get(name) != second_settings.get(name)]
            if differing:
                warnings.append(
                    f"{first} and {second} are the same upstream model and option, and differ only in the flags of "
                    f"collect ({listing(differing)}). Flags are not stored as a model's settings, so `serve` would "
                    "send both the same requests. Put what tells them apart in each upstream's `set`, and collect "
                    "into another --out."
                )
    return warnings


def _total_count(lines: Iterable[Line], name: str) -> int | None:
    """Return the sum of the field `name` over the lines, or None if no line has it."""
    counts = [line[name] for line in lines if line.get(name) is not None]
    return round(sum(counts)) if counts else None


def _model_answers(lines: Sequence[Line]) -> ModelAnswers:
    """Return the counts of answers, failures and tokens, and the bill, of one model's lines of the log."""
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


def _answer_warnings(answer_log: AnswerLog, models: Mapping[str, ModelAnswers], fair: set[str]) -> list[str]:
    """Return warnings about answers that were cut off, answers without a cost, and failed calls in the fair sample."""
    warnings = [
        f"Answers of {model} that were cut off at the token limit: {totals.cut_off:,} of {totals.answers:,}."
        for model, totals in models.items()
        if totals.cut_off > MOST_CUT_OFF * totals.answers
    ]
    unpriced = [line["model"] for line in answer_log.answers if "cost" not in line and line.keys() >= _COUNTS]
    if unpriced and answer_log.bill.known:
        warnings.append(
            f"Some answers of {listing(dict.fromkeys(unpriced))} have no cost. Repeat the command with --prices, "
            "which prices their tokens without asking them again."
        )
    failed = {line["id"] for line in answer_log.lines.values() if line.get("error") and line["sample"] == 0}
    holes = failed & fair  # prompts of the fair sample that lack an answer
    if len(holes) > MOST_HOLES * len(fair):
        warnings.append(
            f"Prompts of the sample that lack an answer because a call failed: {len(holes):,} of {len(fair):,}. That "
            "makes the sample unfair, and no saving can be stated from it. Repeat the command to try them again. "
            "Where a model can never answer, set `correct` to 0 on its line of the graded log."
        )
    return warnings


def _in_drawing_order(conversations: Sequence[Conversation], seed: int) -> list[Conversation]:
    """Return the conversations in the random order that `seed` gives."""
    keys = drawing_order([conversation.key for conversation in conversations], seed)
    places = {key: place for place, key in enumerate(keys)}
    return sorted(conversations, key=lambda conversation: places[conversation.key])


def _draw_prompts(order: Sequence[Conversation], asked: Collection[str], limit: int | None) -> set[str]:
    """Return the ids of the prompts to ask one model. With those that it was `asked` before, they stay within `limit`.

    The draw ends at the first conversation that does not fit. Passing over it for shorter ones would bias the sample.
    """
    if limit is None:
        return {prompt_id for conversation in order for prompt_id in conversation.turns}
    drawn: set[str] = set()
    places_left = limit  # for any prompts
    new_left = limit - len(asked)  # for prompts that the model has not been asked yet
    for conversation in order:
        places_left -= len(conversation.turns)
        if places_left < 0:
            break
        new_left -= sum(prompt_id not in asked for prompt_id in conversation.turns)
        drawn.update(prompt_id for prompt_id in conversation.turns if new_left >= 0 or prompt_id in asked)
    return drawn


def _all_were_asked(asked: Mapping[str, Collection[str]], conversation: Conversation) -> bool:
    """Tell whether every model was asked every turn of the conversation. Models that were asked nothing are ignored."""
    asked_ids = [ids for ids in asked.values() if ids]
    return bool(asked_ids) and all(prompt_id in ids for ids in asked_ids for prompt_id in conversation.turns)


def _fair_sample(order: Sequence[Conversation], asked: Mapping[str, Collection[str]]) -> set[str]:
    """Return the prompt ids of the longest start of `order` that every model was asked in full.

    A failed call counts as asked, so it leaves a hole in the sample and does not end it.
    """
    return {
        prompt_id
        for conversation in takewhile(partial(_all_were_asked, asked), order)
        for prompt_id in conversation.turns
    }


def _was_drawn_by_prompt(journal: Journal) -> bool:
    """Tell whether the log was begun by a release that drew single prompts, which logged no option either."""
    return any(line.get(DRAWN_BY_PROMPT) or not option_of(line) for line in journal.lines)


def _limits(
    models: Iterable[str], from_flags: Mapping[str, int | None], earlier: Mapping[str, int | None]
) -> dict[str, int | None]:
    """Return each model's limit: that of `--limit`, or else that of an earlier run.

    Limits are remembered, since a forgotten flag must not buy an expensive model's answer to every prompt.
    """
    limits = {model: from_flags.get(model, earlier.get(model)) for model in models}
    for model, limit in limits.items():
        if model not in from_flags and limit is not None:
            log.info(
                "%s keeps the limit of %d prompts from an earlier run; --limit %s lifts it.",
                model,
                limit,
                shlex.quote(f"{model}=all"),
            )
    return limits


class _Collection:
    """One run of `collect`: it draws each model's prompts, and then estimates or makes the calls that are missing."""

    def __init__(
        self,
        prompt_set: PromptSet,
        logged: LoggedAnswers | None,
        journal: Journal,
        upstreams: Mapping[str, Upstream],
        settings: CollectSettings,
        calls: CallSettings,
    ) -> None:
        self.upstreams = upstreams
        self.settings = settings
        self.calls = calls
        self.prompts = {prompt.id: prompt for prompt in prompt_set.prompts}
        self.conversations = prompt_set.conversations
        left_out = {
            name for conversation in self.conversations if conversation.is_left_out for name in conversation.turns
        }
        named_protocol = PROTOCOLS.get(settings.file.protocol or "")
        to_send = [prompt for prompt in prompt_set.prompts if prompt.id not in left_out]
        self.choices = {name: choose_protocols(to_send, upstreams[name], named_protocol, calls) for name in upstreams}
        answer_settings = {name: _answer_settings(upstream, settings, calls) for name, upstream in upstreams.items()}
        options = {name: upstream.option for name, upstream in upstreams.items()}
        self.answer_log = AnswerLog(journal, prompt_set.prompts, answer_settings, options)
        self.cautions = _flag_warnings(self.answer_log)  # the warnings that are known before any call
        self.limits = _limits(upstreams, settings.limits, self.answer_log.limits)
        self.order = self._drawing_order(journal)
        asked_before = self.answer_log.asked()
        self.wanted = {model: _draw_prompts(self.order, asked_before[model], self.limits[model]) for model in upstreams}
        if logged:
            self._take_logged_answers(logged)
        self.prices = self._prices()
        self.corrections = self.answer_log.reprice(self.prices)
        asked = {model: set[str]() for model in upstreams} | self.answer_log.asked()
        asked_by_the_end = {model: ids | self.wanted.get(model, set()) for model, ids in asked.items()}
        self.fair = _fair_sample(self.order, asked_by_the_end)
        self._note_rounded_limits()

    def _take_logged_answers(self, logged: LoggedAnswers) -> None:
        """Copy a gateway's or server's answers to the drawn requests into the log, so that they need no call.

        A model without an upstream gets a line for each request that was drawn for any model, with an error if it has
        no logged answer.
        """
        answer_log = self.answer_log
        answer_log.drawing |= {DRAWN_FROM: logged.tool, SAMPLE_CAVEAT: logged.caveat}
        changes_requests = bool(self.settings.system or self.calls.parameters.keys() - {*chat.LIMIT_FIELDS})
        by_model, warnings = logged.usable(self.upstreams, len(self.prompts), changes_requests=changes_requests)
        self.cautions += warnings
        drawn = set().union(*self.wanted.values())
        for model, logged_lines in by_model.items():
            option = next(iter(logged_lines.values()))[OPTION_COLUMN]
            missing_line = {"model": model, OPTION_COLUMN: option, "error": _NOT_IN_THE_LOG}
            for prompt_id in self.wanted.get(model, drawn):
                is_new = (prompt_id, model, 0) not in answer_log.lines
                if is_new and (prompt_id in logged_lines or model not in self.upstreams):
                    answer_log.take_from_log(prompt_id, logged_lines.get(prompt_id, missing_line), self.settings.seed)

    def _prices(self) -> dict[str, Price]:
        """Return the prices by model, including those of the log's models that this run does not call.

        A log has one set of prices, so the price list applies to those models too.
        """
        left_out = {
            model: name for model, name in self.answer_log.served_names().items() if model not in self.upstreams
        }
        called = {model: upstream.price for model, upstream in self.upstreams.items() if upstream.price}
        return listed_prices(left_out, self.settings.prices) | called

    def _drawing_order(self, journal: Journal) -> list[Conversation]:
        """Return the conversations that may be drawn, in their random order, and tell the log how they are drawn.

        A limited sample that release 0.2 bought holds few whole conversations. Such a log goes on drawing single
        prompts, each as a conversation of one turn.
        """
        session_column = self.settings.file.session
        limits = self.answer_log.limits | self.limits
        is_limited = any(limit is not None and limit < len(self.prompts) for limit in limits.values())
        has_turns = len(self.conversations) < len(self.prompts)
        is_by_prompt = has_turns and is_limited and not session_column and _was_drawn_by_prompt(journal)
        self.answer_log.drawing = {SESSION_COLUMN: session_column, DRAWN_BY_PROMPT: is_by_prompt or None}
        conversations = self.conversations
        if is_by_prompt:
            conversations = [
                replace(conversation, key=prompt_id, turns=[prompt_id])
                for conversation in conversations
                for prompt_id in conversation.turns
            ]
            self.cautions.append(
                f"{journal.path} was begun by a release that drew single prompts, so this run does the same, to keep "
                "the fair sample. That splits conversations, and their turns cannot use the prompt cache. To draw "
                "whole conversations, collect into another --out."
            )
        asked = self.answer_log.asked()
        # What an earlier run was allowed to send stays in the sample.
        kept = [
            conversation
            for conversation in conversations
            if not conversation.is_left_out or _all_were_asked(asked, conversation)
        ]
        return _in_drawing_order(kept, self.settings.seed)

    def _note_rounded_limits(self) -> None:
        """Tell the user of each limit that falls inside a conversation, and so allows fewer prompts than it says."""
        # The limits that fall exactly at the end of a conversation.
        ends = list(accumulate(len(conversation.turns) for conversation in self.order))
        for model, limit in self.limits.items():
            if not limit or limit >= ends[-1] or limit in ends:
                continue
            lower = max((end for end in ends if end < limit), default=0)
            higher = min(end for end in ends if end > limit)
            note = (
                f"A limit never splits a conversation, so {model} gets {counted(lower, 'prompt')} instead of "
                f"{limit:,}. --limit {shlex.quote(f'{model}={higher}')} would include the next conversation."
            )
            if lower:
                log.info("%s", note)
            else:
                self.cautions.append(note)

    def _request(self, prompt_id: str, protocol: WireProtocol) -> Request:
        """Return the request for a prompt in this protocol, with the flags' system prompt and parameters."""
        return self.prompts[prompt_id].request(
            protocol, self.settings.system, self.calls.parameters, self.settings.betas
        )

    def _may_have_run_tools(self, key: Key) -> bool:
        """Tell whether a call failed after the provider may have run its tools, so that it must not be repeated."""
        prompt_id, model, _ = key
        error = self.answer_log.lines.get(key, {}).get("error")
        if not (error and may_have_run(error) and model in self.upstreams):
            return False
        choice = self.choices[model].get(prompt_id)  # a prompt that is left out for such tools has none
        return choice is None or has_provider_tools(self.upstreams[model], self._request(prompt_id, choice.protocol))

    def _missing_calls(self, conversation: Conversation, model: str) -> list[Key]:
        """Return the calls that the model still has to make for this conversation, in the order of its turns."""
        if conversation.is_left_out:
            return []
        prompt_ids = [prompt_id for prompt_id in conversation.turns if prompt_id in self.wanted[model]]
        keys = [(prompt_id, model, sample) for prompt_id in prompt_ids for sample in range(self.settings.samples)]
        return [key for key in keys if not (self.answer_log.has_answer(key) or self._may_have_run_tools(key))]

    def _job(self, key: Key, fair: Collection[str]) -> CallJob:
        """Return the job that makes one call and logs its result. `fair` holds the prompts to mark as fair."""
        prompt_id, model, _ = key
        upstream = self.upstreams[model]
        add_to_log = partial(self.answer_log.add, key, prompt_id in fair, self.limits[model])
        has_failed = key in self.answer_log.lines
        protocol, may_fall_back = self.choices[model][prompt_id]
        return CallJob(
            upstream,
            partial(self._request, prompt_id, protocol),
            add_to_log,
            upstream.logprob_kind,
            has_failed,
            is_kept_ahead=True,
            checks_answer=True,
            fallback=partial(self._request, prompt_id, chat) if may_fall_back else None,
        )

    def chains(self, fair: Collection[str]) -> list[Chain]:
        """Return the missing calls as chains, which are lists of calls that are made one after another.

        They go conversation by conversation, so that whenever the run stops, the models have answered the same ones.
        """
        chains: list[Chain] = []
        for conversation, model in product(self.order, self.upstreams):
            jobs = [self._job(key, fair) for key in self._missing_calls(conversation, model)]
            if len(conversation.turns) == 1:  # its samples need not wait for one another
                chains += [[job] for job in jobs]
            elif jobs:
                chains.append(jobs)
        return chains

    def _resumed_turns(self) -> list[tuple[Key, Key]]:
        """Return where conversations are resumed: the keys of each answered turn and of its unanswered next turn."""
        has_answer = self.answer_log.has_answer
        resumed = []
        for conversation, model in product(self.order, self.upstreams):
            keys = [(prompt_id, model, 0) for prompt_id in conversation.turns]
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
        """Return what a dry run reports: the calls that are missing, and their likely cost."""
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

    def _gap_warnings(self) -> list[str]:
        """Return a warning if the fair sample leaves out some prompts that the least-asked model was already asked.

        That happens when prompts are added to the file, since the new ones fall between the old in the drawing order.
        """
        by_model = self.answer_log.asked()
        if not by_model:
            return []
        model = min(by_model, key=lambda model: len(by_model[model]))
        asked = by_model[model]
        ends = zip(accumulate(len(conversation.turns) for conversation in self.order), self.order, strict=True)
        # The smallest limit that takes in every conversation of which the model was asked a prompt.
        reach = max((end for end, conversation in ends if not asked.isdisjoint(conversation.turns)), default=0)
        limit = self.limits.get(model)
        if limit is None or len(self.fair) >= len(asked) or reach <= limit:
            return []
        return [
            f"Of the prompts that {model} has been asked, the fair sample holds only {len(self.fair):,} of "
            f"{len(asked):,}, since other prompts now come before some of them in the random order. --limit "
            f"{shlex.quote(f'{model}={reach}')} brings them all back."
        ]

    def _unrepeated_call_warnings(self) -> list[str]:
        """Return a warning if some failed calls are not repeated, because the provider may have run their tools."""
        count = sum(map(self._may_have_run_tools, self.answer_log.lines))
        if not count:
            return []
        return [
            f"Calls that failed after the provider may have run their tools, and so are not tried again: {count:,}. "
            "To repeat one all the same, delete its line from the log."
        ]

    def run(self) -> Collected:
        """Make the missing calls, mark the fair sample in the log, and return the totals and the warnings."""
        answer_log = self.answer_log
        # A kill leaves no time to correct the marks, so a conversation is marked `fair` only once it is whole.
        has_turns = any(len(conversation.turns) > 1 for conversation in self.order)
        fair_meanwhile = _fair_sample(self.order, answer_log.asked()) if has_turns else self.fair
        answer_log.rewrite(fair_meanwhile, self.limits)
        warnings = self.corrections + self.cautions
        for warning in warnings:  # at once, since the run may not come to its end
            log.warning("%s", warning)
        resumed = self._resumed_turns()
        spent = answer_log.bill.towards_cap
        chains = self.chains(fair_meanwhile)
        announce(estimates(chains, self._answer_lengths()))
        protocols_used = {
            (line["model"], protocol_of(line).NAME) for line in answer_log.answers if FROM_LOG not in line
        }
        caller = Caller(chains, self.calls, spent, answer_log.open_calls, answer_log.highest_costs(), protocols_used)
        try:
            caller.run()
        finally:
            self.fair = _fair_sample(self.order, answer_log.asked())
            answer_log.rewrite(self.fair, self.limits)
        models = {}
        for model in answer_log.asked():
            lines = [line for line in answer_log.lines.values() if line["model"] == model]
            models[model] = _model_answers(lines)
            warnings += price_warnings(model, self.prices.get(model), lines)
        warnings += (
            _answer_warnings(answer_log, models, self.fair) + self._gap_warnings() + self._unrepeated_call_warnings()
        )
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
    """Return the settings with the `--session` column of the log's last run, unless the flag is given.

    A forgotten `--session` must not change the order of drawing.
    """
    column = journal.lines[-1].get(SESSION_COLUMN) if journal.lines else None
    if settings.file.session or not column or not option_of(journal.lines[-1]):
        return settings
    log.info("Using --session %s, as the log's earlier runs did.", shlex.quote(column))
    return replace(settings, file=replace(settings.file, session=column))


def collect(
    source: Path, out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings
) -> Collected | CollectDryRun:
    """Ask the upstreams the prompts of `source`, add their answers to the log `out`, and return the totals.

    A dry run makes no call, and returns an estimate.
    """
    _check_arguments(out, upstreams, settings, calls)
    with only_writer(out):
        journal = open_journal(out)
        settings = _with_earlier_session(settings, journal)
        file, logged = _open_source(source, journal, upstreams, settings.file)
        prompt_set = _read_prompts(file, journal)
        _log_what_is_sent(file, prompt_set.prompts, upstreams, settings, calls)
        collection = _Collection(prompt_set, logged, journal, upstreams, settings, calls)
        return collection.estimate() if calls.dry_run else collection.run()
