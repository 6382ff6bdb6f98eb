"""The log of `collect`, which is also its record of what has been paid for. `formats/answer_log.py` reads it."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from router_heads.collecting.calling import CallResult
from router_heads.collecting.open_calls import OpenCalls
from router_heads.collecting.prompts import Prompt
from router_heads.collecting.spending import priced
from router_heads.errors import InputError, listing
from router_heads.importing.formats.answer_log import IMAGE_COLUMNS, MARKER, VERSION
from router_heads.importing.tables.cells import name_key
from router_heads.storage.lines import Journal, Line
from router_heads.upstreams.call_fields import CALL_FIELDS, call_fields
from router_heads.upstreams.upstream import Upstream

COST_UNIT = "USD"
_OWN_FIELDS = {MARKER, "id", "sample", "fair", "prompt", "messages", *IMAGE_COLUMNS, *CALL_FIELDS}
_OWN_FIELDS |= {"cost_unit", "limit", "unbilled", "input_digest", "settings", "correct", "graded_by"}
Key = tuple[str, str, int]  # a prompt's id, a model, and a sample


def carried_name(column: str) -> str:
    return f"given_{column}" if name_key(column) in _OWN_FIELDS else column


def _key(line: Line) -> Key:
    return line["id"], line["model"], line["sample"]


class AnswerLog:
    def __init__(self, path: Path, prompts: Sequence[Prompt], settings: Mapping[str, Mapping[str, Any]]) -> None:
        """`settings` has, by model, all that shapes its answers. A log that was made otherwise is refused."""
        self.path = path
        self._journal = Journal(path, MARKER, VERSION)
        self.open_calls = OpenCalls(path)
        self._prompts = {prompt.id: prompt for prompt in prompts}
        self._settings = settings
        for number, line in enumerate(self._journal.lines, 1):
            if not line.keys() >= {"id", "model", "sample", "input_digest", "settings"}:
                raise InputError(f"{path}, line {number} was not written by collect. Name another file with --out.")
        self.lines = {_key(line): line for line in self._journal.lines}  # a later try replaces a failed one
        self._require_same_prompts()
        self._require_same_settings()

    @property
    def answers(self) -> list[Line]:
        return [line for line in self.lines.values() if not line.get("error")]

    def _require_same_prompts(self) -> None:
        gone = dict.fromkeys(line["id"] for line in self.lines.values() if line["id"] not in self._prompts)
        if gone:
            raise InputError(
                f"{self.path} has answers to prompts that the file now lacks, or has changed: {listing(gone, 3)}. "
                "Restore them, or collect into another --out."
            )
        changed = [line["id"] for line in self.answers if line["input_digest"] != self._prompts[line["id"]].digest]
        if changed:
            raise InputError(
                f"The prompts {listing(dict.fromkeys(changed), 3)} have changed since {self.path} got their answers. "
                "Restore them, or collect into another --out."
            )

    def _require_same_settings(self) -> None:
        seed = next(iter(self._settings.values()))["draw"]
        for model, text in {(line["model"], line["settings"]) for line in self.answers}:
            before = json.loads(text)
            now = self._settings.get(model, before | {"draw": seed})
            changes = [
                f"{name} was {json.dumps(before.get(name))[:80]} and is now {json.dumps(now.get(name))[:80]}"
                for name in sorted({*before, *now})
                if before.get(name) != now.get(name)
            ]
            if changes:
                raise InputError(
                    f"{self.path} has answers of {model!r} with other settings: {'; '.join(changes)}. Repeat those, "
                    "or collect into another --out."
                )

    def price(self, upstreams: Mapping[str, Upstream]) -> None:
        """Answers that were collected without a price."""
        for line in self.answers:
            if "cost" not in line and line["model"] in upstreams and {"input_tokens", "output_tokens"} <= line.keys():
                cost = priced(upstreams[line["model"]].price, line["input_tokens"], line["output_tokens"])
                if cost is not None:
                    line.update(cost=cost, cost_unit=COST_UNIT)

    @property
    def spent(self) -> float:
        costs = ((line.get("cost") or 0) + (line.get("unbilled") or 0) for line in self.lines.values())
        return float(sum(costs)) + self.open_calls.lost

    @property
    def limits(self) -> dict[str, int]:
        """Those of the last run."""
        return {line["model"]: line["limit"] for line in self.lines.values() if line.get("limit") is not None}

    def asked(self) -> defaultdict[str, set[str]]:
        """By model, the prompts that it has had, whether or not it answered."""
        found = defaultdict[str, set[str]](set)
        for name, model, _ in self.lines:
            found[model].add(name)
        return found

    def has_answer(self, key: Key) -> bool:
        return key in self.lines and not self.lines[key].get("error")

    def _carried(self, name: str) -> Line:
        return {carried_name(column): cell for column, cell in self._prompts[name].carried.items()}

    def add(self, key: Key, is_fair: bool, limit: int | None, result: CallResult) -> None:
        name, model, sample = key
        prompt = self._prompts[name]
        unbilled = result.unbilled + self.lines.get(key, {}).get("unbilled", 0)
        fields = {"id": name, "model": model, "sample": sample, "fair": is_fair, "limit": limit}
        fields |= prompt.input | self._carried(name)
        fields |= call_fields(result.call, result.cost, with_text=True)
        if result.cost is not None:
            fields["cost_unit"] = COST_UNIT
        if unbilled:
            fields["unbilled"] = unbilled
        self._journal.append(fields | {"input_digest": prompt.digest, "settings": json.dumps(self._settings[model])})
        self.lines[key] = self._journal.lines[-1]

    def _cheapest_first(self, models: Sequence[str]) -> list[str]:
        """In the order of `models`, unless each has a cost."""
        costs = {model: list[float]() for model in (*models, *self.asked())}
        for line in self.answers:
            if "cost" in line:
                costs[line["model"]].append(line["cost"])
        return sorted(costs, key=lambda model: fmean(costs[model])) if all(costs.values()) else list(costs)

    def tidy(self, fair: Collection[str], limits: Mapping[str, int | None]) -> None:
        """Rewrites it in the order of the prompts, with these marks, each model's limit and the present columns."""
        rows = {name: at for at, name in enumerate(self._prompts)}
        ranks = {model: at for at, model in enumerate(self._cheapest_first(list(limits)))}
        keys = sorted(self.lines, key=lambda key: (rows[key[0]], ranks[key[1]], key[2]))
        self.lines = {key: self.lines[key] | self._carried(key[0]) for key in keys}
        for (name, model, _), line in self.lines.items():
            line.update(fair=name in fair, limit=limits.get(model, line.get("limit")))
        self._journal.rewrite(self.lines.values())
