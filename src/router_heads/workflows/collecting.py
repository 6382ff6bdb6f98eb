"""Asks models for their answers to a file of prompts. A repeat makes only the calls that are still missing."""

import logging
import shlex
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.fair_sample import MOST_HOLES
from router_heads.errors import InputError, listing
from router_heads.features.logprobs import SELF_CHECK
from router_heads.features.messages import chat_text
from router_heads.protocol.prices import Price
from router_heads.storage.digests import mixed_hashes, seeded_hashes
from router_heads.storage.lines import Journal, Line, only_writer
from router_heads.storage.typed import as_json
from router_heads.traffic.collecting.answer_log import (
    PREFIX,
    AnswerLog,
    Key,
    has_answers_of_0_2,
    new_names,
    open_journal,
    total_bill,
)
from router_heads.traffic.collecting.caller import (
    Caller,
    CallJob,
    CallSettings,
    estimates,
    require_callable,
    require_named,
)
from router_heads.traffic.collecting.pricing import listed_prices
from router_heads.traffic.collecting.prompts import FileSettings, Prompt, PromptFile, messages_of
from router_heads.traffic.collecting.results import CollectDryRun, Collected, ModelAnswers
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat

log = logging.getLogger(__name__)
MOST_CUT_OFF = 0.1  # of a model's answers, before a warning
_COUNTS = {"input_tokens", "output_tokens"}
_DRAW_SEED = 0xD4A3  # keeps the order of drawing apart from the hashes that deal the splits and folds


@dataclass(frozen=True)
class CollectSettings:
    """Each field is a flag of `collect`."""

    limits: Mapping[str, int | None]  # None lifts an earlier one
    samples: int
    seed: int
    system: str | None
    prices: Path | None
    file: FileSettings

    def __post_init__(self) -> None:
        if not 0 < self.samples <= 1000:
            raise InputError(f"--samples takes a number from 1 to 1,000; got {self.samples}.")
        if any((limit or 0) < 0 for limit in self.limits.values()):
            raise InputError("--limit takes a number of prompts, 0 or more.")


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


def _read_prompts(file: PromptFile, journal: Journal) -> list[Prompt]:
    """Release 0.2 sent less of a row. A log that it began goes on in that way, so that its answers stay alike."""
    if not has_answers_of_0_2(journal):
        return file.prompts()
    as_begun = file.prompts_of_0_2()
    with suppress(InputError):
        whole = file.prompts()
        if [prompt.digest for prompt in whole] == [prompt.digest for prompt in as_begun]:
            return whole
    warning = (
        f"{journal.path} was begun by a release that sent only a row's prompt or chat, and it goes on so. These rows "
        "say more, such as a system prompt, tools or options. To send that too, collect into another --out."
    )
    file.notes = [(logging.WARNING, warning)]
    return as_begun


def _describe(file: PromptFile, prompts: Sequence[Prompt], settings: CollectSettings, calls: CallSettings) -> None:
    """Say what will be sent, before any of it is."""
    shown = textwrap.shorten(chat_text(messages_of(prompts[0].input)), 300, placeholder=" …")
    log.info("Prompt 1 of %s: %s", f"{len(prompts):,}", shown)
    for level, note in file.notes:
        log.log(level, "%s", note)
    renamed = new_names(prompts[0].carried)
    if renamed:
        log.info(
            "The file's %s would pass for the new calls', so the log has them after `%s`.", listing(renamed), PREFIX
        )
    of_rows = [prompt.settings for prompt in prompts]
    overriding = [name for name in calls.parameters if name not in chat.LIMIT_FIELDS]
    replaced = [name for name in overriding if any(name in row for row in of_rows)]
    if replaced:
        log.warning("The flags replace the rows' own %s.", listing(replaced))
    first = of_rows[0] | dict(calls.parameters)
    if settings.samples > 1 and chat.is_repeatable(first):
        log.warning("At temperature 0, or with a fixed seed, a prompt's samples will be nearly alike.")


def _shaping(upstream: Upstream, settings: CollectSettings, calls: CallSettings) -> dict[str, Any]:
    """All that shapes a model's answers, but its URL: a server may move."""
    ours = {"upstream model": upstream.served_name, "system": settings.system, "draw": settings.seed}
    ours |= {"logprob_kind": upstream.logprob_kind, "self_check": as_json(upstream.self_check)}
    return {name: value for name, value in {**calls.parameters, **ours}.items() if value is not None}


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


def drawing_order(ids: Sequence[str], seed: int) -> list[str]:
    """Return the one seeded order in which all models take the prompts, so that any start of it is a fair sample.

    It depends on neither the file's order nor anything in a prompt but its id.
    """
    hashes = mixed_hashes(seeded_hashes(ids, _DRAW_SEED), seed)
    return [ids[row] for row in np.argsort(hashes, kind="stable")]


def _drawn(order: Sequence[str], asked: Collection[str], limit: int | None) -> set[str]:
    """Return a model's prompts. With those that it was `asked` before, they are no more than its limit."""
    if limit is None:
        return set(order)
    first = order[:limit]
    new = [name for name in first if name not in asked]
    return {name for name in first if name in asked} | set(new[: max(limit - len(asked), 0)])


def _fair_sample(order: Sequence[str], asked: Mapping[str, Collection[str]]) -> set[str]:
    """Return the longest start of the order that every model was asked. A call that failed leaves a hole in it."""
    by_model = [ids for ids in asked.values() if ids]
    return set(takewhile(lambda name: all(name in ids for ids in by_model), order)) if by_model else set()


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
        prompts: list[Prompt],
        journal: Journal,
        upstreams: Mapping[str, Upstream],
        settings: CollectSettings,
        calls: CallSettings,
    ) -> None:
        self.upstreams = upstreams
        self.settings = settings
        self.calls = calls
        self.prompts = {prompt.id: prompt for prompt in prompts}
        shaping = {name: _shaping(upstream, settings, calls) for name, upstream in upstreams.items()}
        self.answer_log = AnswerLog(journal, prompts, shaping)
        self.corrections = self.answer_log.book(self._prices())
        self.order = drawing_order(list(self.prompts), settings.seed)
        asked = self.answer_log.asked()
        self.limits = _limits(upstreams, settings.limits, self.answer_log.limits)
        self.wanted = {model: _drawn(self.order, asked[model], self.limits[model]) for model in upstreams}
        asked_by_the_end = {model: ids | self.wanted.get(model, set()) for model, ids in asked.items()}
        self.fair = _fair_sample(self.order, asked_by_the_end)

    def _prices(self) -> dict[str, Price]:
        """A log has one set of prices, so the list also prices those of its models that this run leaves out."""
        left_out = {
            model: name for model, name in self.answer_log.served_names().items() if model not in self.upstreams
        }
        called = {model: upstream.price for model, upstream in self.upstreams.items() if upstream.price}
        return listed_prices(left_out, self.settings.prices) | called

    def _missing(self, name: str, model: str) -> list[Key]:
        if name not in self.wanted[model]:
            return []
        keys = [(name, model, sample) for sample in range(self.settings.samples)]
        return [key for key in keys if not self.answer_log.has_answer(key)]

    def jobs(self) -> list[CallJob]:
        """Prompt by prompt, so that whenever it stops, the models have answered the same ones."""
        jobs = []
        for name in self.order:
            request = partial(self.prompts[name].request, self.settings.system, self.calls.parameters)
            for model, upstream in self.upstreams.items():
                for key in self._missing(name, model):
                    keep = partial(self.answer_log.add, key, name in self.fair, self.limits[model])
                    has_failed = key in self.answer_log.lines
                    jobs.append(CallJob(upstream, request, keep, upstream.logprob_kind, has_failed))
        return jobs

    def estimate(self) -> CollectDryRun:
        lengths: dict[str, list[int]] = {}
        for line in self.answer_log.answers:
            if "output_tokens" in line:
                lengths.setdefault(line["model"], []).append(line["output_tokens"])
        bill = self.answer_log.bill
        return CollectDryRun(
            log=str(self.answer_log.path),
            prompts=len(self.prompts),
            fair_sample=len(self.fair),
            spent=bill.towards_cap,
            bill=bill,
            estimates=estimates(self.jobs(), lengths),
        )

    def _gaps(self) -> list[str]:
        """Prompts that were added fall between those that a limited model has had."""
        by_model = self.answer_log.asked()
        if not by_model:
            return []
        model = min(by_model, key=lambda model: len(by_model[model]))
        asked = by_model[model]
        if self.limits.get(model) is None or len(self.fair) >= len(asked):
            return []
        reach = max(place for place, name in enumerate(self.order, 1) if name in asked)
        return [
            f"Of the prompts that {model} has had, the fair sample holds only {len(self.fair):,} of {len(asked):,}, "
            f"since others now come between them. --limit {shlex.quote(f'{model}={reach}')} brings them all back."
        ]

    def run(self) -> Collected:
        answer_log = self.answer_log
        answer_log.tidy(self.fair, self.limits)
        for correction in self.corrections:  # at once, since the run may not come to its end
            log.warning("%s", correction)
        spent = answer_log.bill.towards_cap
        caller = Caller(self.jobs(), self.calls, spent, answer_log.open_calls, answer_log.highest_costs())
        try:
            caller.run()
        finally:
            self.fair = _fair_sample(self.order, answer_log.asked())
            answer_log.tidy(self.fair, self.limits)
        models = {}
        for model in answer_log.asked():
            models[model] = _model_answers([line for line in answer_log.lines.values() if line["model"] == model])
        bill = answer_log.bill
        return Collected(
            log=str(answer_log.path),
            prompts=len(self.prompts),
            fair_sample=len(self.fair),
            spent=bill.towards_cap,
            bill=bill,
            calls=caller.done,
            calls_left=len(caller.jobs) - caller.done,
            models=models,
            warnings=self.corrections + _warnings(answer_log, models, self.fair) + self._gaps(),
        )


def collect(
    source: Path, out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings
) -> Collected | CollectDryRun:
    _check(out, upstreams, settings, calls)
    file = PromptFile(source, settings.file)
    with only_writer(out):
        journal = open_journal(out)
        prompts = _read_prompts(file, journal)
        _describe(file, prompts, settings, calls)
        collection = _Collection(prompts, journal, upstreams, settings, calls)
        return collection.estimate() if calls.dry_run else collection.run()
