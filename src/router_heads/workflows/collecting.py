"""Asks models for their answers to a file of prompts. A repeat makes only the calls that are still missing."""

import logging
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from router_heads.collecting.answers import AnswerLog, carried_name
from router_heads.collecting.calling import Caller, CallJob
from router_heads.collecting.drawing import drawing_order, drawn, fair_sample
from router_heads.collecting.estimate import estimates
from router_heads.collecting.models import require_callable, require_named
from router_heads.collecting.prompts import Prompt, messages_of, read_prompts
from router_heads.collecting.settings import CallSettings
from router_heads.errors import InputError, listing
from router_heads.features.logprobs import SELF_CHECK
from router_heads.features.messages import chat_text
from router_heads.importing.logs.recognising import read_as_table
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.fairness import MOST_HOLES
from router_heads.storage.lines import Line, only_writer
from router_heads.storage.typed import as_json
from router_heads.upstreams.completions import Document
from router_heads.upstreams.upstream import Upstream

log = logging.getLogger(__name__)
MOST_CUT_OFF = 0.1  # of a model's answers, before a warning


@dataclass(frozen=True)
class CollectSettings:
    """Each field is a flag of `collect`."""

    limits: Mapping[str, int | None]  # None lifts an earlier one
    samples: int
    seed: int
    system: str | None
    id: str | None
    text: Sequence[str]
    image: Sequence[str]
    image_root: Path | None
    sheet: str | None
    encoding: str | None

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
    if settings.samples > 1 and (calls.parameters.get("temperature") == 0 or "seed" in calls.parameters):
        log.warning("At temperature 0, or with a fixed seed, a prompt's samples will be nearly alike.")


def _prompts(path: Path, settings: CollectSettings) -> list[Prompt]:
    reading = ImportSettings(
        pool=True, id=settings.id, text=settings.text, sheet=settings.sheet, encoding=settings.encoding
    )
    table = read_as_table(path, reading)
    for guess in table.guesses:
        log.info("%s", guess)
    prompts = read_prompts(table, settings.id, settings.text, settings.image, settings.image_root)
    first = messages_of(prompts[0].input)
    log.info(
        "The first of %s prompts: %s", f"{len(prompts):,}", textwrap.shorten(chat_text(first), 300, placeholder=" …")
    )
    renamed = [column for column in prompts[0].carried if carried_name(column) != column]
    if renamed:
        log.info("The log has its own %s, so the file's go there with `given_` before them.", listing(renamed))
    return prompts


def _shaping(upstream: Upstream, settings: CollectSettings, calls: CallSettings) -> dict[str, Any]:
    """All that shapes a model's answers, but its URL: a server may move."""
    ours = {"upstream model": upstream.model or upstream.name, "system": settings.system, "draw": settings.seed}
    ours |= {"logprob_kind": upstream.logprob_kind, "self_check": as_json(upstream.self_check)}
    return {name: value for name, value in {**calls.parameters, **ours}.items() if value is not None}


def _request(prompt: Prompt, system: str | None, parameters: Mapping[str, Any]) -> Document:
    opening = [{"role": "system", "content": system}] if system else []
    tools = {"tools": prompt.input["tools"]} if prompt.input.get("tools") else {}
    return {**parameters, **tools, "messages": [*opening, *messages_of(prompt.input)]}


def _of_model(lines: Sequence[Line]) -> dict[str, Any]:
    answers = [line for line in lines if not line.get("error")]
    costs = [line["cost"] for line in answers if "cost" in line]
    return {
        "answers": len(answers),
        "failed": dict(Counter(line["error"] for line in lines if line.get("error"))),
        "with_logprob": sum("logprob" in line for line in answers),
        "cut_off": sum(line.get("finish_reason") == "length" for line in answers),
        "cost": sum(costs) if costs else None,
    }


def _warnings(answers: AnswerLog, models: Mapping[str, Mapping[str, Any]], fair: set[str]) -> list[str]:
    warnings = [
        f"{own['cut_off']:,} of the {own['answers']:,} answers of {model} were cut off at the limit of tokens."
        for model, own in models.items()
        if own["cut_off"] > MOST_CUT_OFF * own["answers"]
    ]
    holes = {line["id"] for line in answers.lines.values() if line.get("error") and not line["sample"]} & fair
    if len(holes) > MOST_HOLES * len(fair):
        warnings.append(
            f"Failed calls leave {len(holes):,} of the sample's {len(fair):,} prompts without some model's answer. "
            "That makes it unfair, and no saving can be stated from it. Repeat the command to try them again. "
            "Where a model can never answer, set `correct` to 0 on its line of the graded log."
        )
    return warnings


def _limits(
    models: Iterable[str], given: Mapping[str, int | None], earlier: Mapping[str, int]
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
        out: Path,
        upstreams: Mapping[str, Upstream],
        settings: CollectSettings,
        calls: CallSettings,
    ) -> None:
        self.upstreams = upstreams
        self.settings = settings
        self.calls = calls
        self.prompts = {prompt.id: prompt for prompt in prompts}
        self.answers = AnswerLog(
            out, prompts, {name: _shaping(own, settings, calls) for name, own in upstreams.items()}
        )
        self.answers.price(upstreams)
        self.order = drawing_order(list(self.prompts), settings.seed)
        asked = self.answers.asked()
        self.limits = _limits(upstreams, settings.limits, self.answers.limits)
        self.wanted = {model: drawn(self.order, asked[model], self.limits[model]) for model in upstreams}
        self.fair = fair_sample(
            self.order, {model: own | self.wanted.get(model, set()) for model, own in asked.items()}
        )

    def jobs(self) -> list[CallJob]:
        """Prompt by prompt, so that whenever it stops, the models have answered the same ones."""
        jobs = []
        for name in self.order:
            request = partial(_request, self.prompts[name], self.settings.system, self.calls.parameters)
            for model, upstream in self.upstreams.items():
                keys = [(name, model, sample) for sample in range(self.settings.samples) if name in self.wanted[model]]
                for key in (key for key in keys if not self.answers.has_answer(key)):
                    keep = partial(self.answers.add, key, name in self.fair, self.limits[model])
                    jobs.append(CallJob(upstream, request, keep, upstream.logprob_kind, key in self.answers.lines))
        return jobs

    def estimate(self) -> dict[str, Any]:
        lengths: dict[str, list[int]] = {}
        for line in self.answers.answers:
            if "output_tokens" in line:
                lengths.setdefault(line["model"], []).append(line["output_tokens"])
        return {"dry_run": True, "estimates": as_json(estimates(self.jobs(), lengths))}

    def _gaps(self) -> list[str]:
        """Prompts that were added fall between those that a limited model has had."""
        model, asked = min(self.answers.asked().items(), key=lambda item: len(item[1]), default=("", set()))
        if self.limits.get(model) is None or len(self.fair) >= len(asked):
            return []
        reach = max(at for at, name in enumerate(self.order, 1) if name in asked)
        return [
            f"Only {len(self.fair):,} of the {len(asked):,} prompts that {model} has had are in the fair sample, since "
            f"others now come between them. --limit {shlex.quote(f'{model}={reach}')} brings them all back."
        ]

    def run(self) -> dict[str, Any]:
        answers = self.answers
        answers.tidy(self.fair, self.limits)
        caller = Caller(self.jobs(), self.calls, answers.spent, answers.open_calls)
        try:
            caller.run()
        finally:
            self.fair = fair_sample(self.order, answers.asked())
            answers.tidy(self.fair, self.limits)
        lines = answers.lines.values()
        found = {model: _of_model([line for line in lines if line["model"] == model]) for model in answers.asked()}
        left = len(caller.jobs) - caller.done
        return {
            "calls": caller.done,
            "calls_left": left,
            "models": found,
            "warnings": _warnings(answers, found, self.fair) + self._gaps(),
        }


def collect(
    source: Path, out: Path, upstreams: Mapping[str, Upstream], settings: CollectSettings, calls: CallSettings
) -> dict[str, Any]:
    _check(out, upstreams, settings, calls)
    prompts = _prompts(source, settings)
    with only_writer(out):
        collection = _Collection(prompts, out, upstreams, settings, calls)
        result = collection.estimate() if calls.dry_run else collection.run()
    sizes = {"prompts": len(prompts), "fair_sample": len(collection.fair)}
    return {"log": str(out), **sizes, "spent": collection.answers.spent, **result}
