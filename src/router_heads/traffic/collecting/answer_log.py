"""The log of `collect`, which is also its record of what has been paid for.

A line holds one call, its prompt and the prompt's other columns. `data/importing/formats/answer_log.py` reads it.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from router_heads.data.importing.column_names import DETAILS, OUTCOMES, POOL_OUTCOMES
from router_heads.data.importing.formats.answer_log import (
    AGAINST,
    IMAGE_COLUMNS,
    JUDGE_CAVEAT,
    MARKER,
    OWN_OUTCOME,
    SAMPLE_CAVEAT,
    VERSION,
)
from router_heads.data.importing.tables.cells import name_key
from router_heads.errors import InputError, listing
from router_heads.protocol.prices import TOKEN_COLUMNS, Price, TokenCounts
from router_heads.storage.atomic import write_file
from router_heads.storage.lines import DECISION_MARKER, Journal, Line
from router_heads.storage.text import amount
from router_heads.traffic.collecting.caller import CallResult
from router_heads.traffic.collecting.conversations import SESSION
from router_heads.traffic.collecting.native_requests import PROTOCOL, ROW_PROTOCOL
from router_heads.traffic.collecting.prompts import Prompt
from router_heads.traffic.collecting.row_requests import ROW_SETTINGS, is_credential_column
from router_heads.traffic.collecting.spending import Bill, OpenCalls, most_cost
from router_heads.traffic.upstreams.calls import CALL_FIELDS, call_fields
from router_heads.traffic.upstreams.failures import PROVIDER_ERROR
from router_heads.wire import chat
from router_heads.wire.options import OPTION_COLUMN, Option
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

COST_UNIT = "USD"
Key = tuple[str, str, int]  # a prompt's id, a model, and a sample
# The fields in which every line says how the log's conversations are drawn, if that is not as usual.
SESSION_COLUMN = "session_column"
DRAWN_BY_PROMPT = "drawn_by_prompt"
DRAWN_FROM = "drawn_from_log_of"  # the tool whose log of traffic gave the requests, and some of the answers
FROM_LOG = "answer_from_log"  # marks a line whose answer that log held, so that `collect` paid nothing for it
# Release 0.2 had no such fields, so under these names its lines hold columns of the prompts.
_FIELDS_SINCE_0_2 = (*TOKEN_COLUMNS[2:], "cost_is_billed", "cache_saving", "unusable", OPTION_COLUMN)
_FIELDS_SINCE_0_2 += (PROTOCOL, ROW_PROTOCOL)

# The names under which a line carries the other columns of its prompt. The prompts may come from another model's log,
# whose answer, outcome, bill and time must not pass for the new model's.

PREFIX = "given_"
_LOG_FIELDS = {MARKER, "id", "sample", "fair", "prompt", "messages", *IMAGE_COLUMNS, *CALL_FIELDS, ROW_SETTINGS}
_LOG_FIELDS |= {"cost_unit", "limit", "unbilled", "input_digest", "settings", "correct", "graded_by"}
_LOG_FIELDS |= {"retries_billed", "unknown_bills", SESSION, SESSION_COLUMN, DRAWN_BY_PROMPT, PROTOCOL, ROW_PROTOCOL}
_LOG_FIELDS |= {DRAWN_FROM, FROM_LOG, SAMPLE_CAVEAT, AGAINST, JUDGE_CAVEAT, OWN_OUTCOME}
_NAMES_OF_A_CALL = {*(name for names in DETAILS.values() for name in names), *OUTCOMES, *POOL_OUTCOMES}
_NAMES_OF_A_CALL |= {"confidence", "duration", "elapsed", "response_time", "earlier_correct"}
_NAMES_OF_A_CALL |= {"tools", "calls", DECISION_MARKER}
_MEASURE_OF_A_CALL = re.compile(r"(^|[._])(cost|spend|usage|latency|logprobs?)([._]|$)|(?<!max)[._]tokens$")
_ALSO_NAMES_OF_REFERENCES = ("output", "completion", "model_answer")


def _is_misread(column: str, has_response: bool) -> bool:
    """Tell whether a column of the prompts would be mistaken for a field of the call, if the log kept its name.

    A data set's right answers may be named like a model's answer. Beside a `response`, no reader takes them for that.
    """
    key = name_key(column)
    if key in _ALSO_NAMES_OF_REFERENCES:
        return not has_response
    is_a_measure = bool(_MEASURE_OF_A_CALL.search(key)) and not key.startswith(PREFIX)
    return key in _LOG_FIELDS or key in _NAMES_OF_A_CALL or is_a_measure


def new_names(columns: Collection[str], *, has_response: bool = True) -> dict[str, str]:
    """Return the name in the log of each column that must be renamed, since it would pass for a field of the call."""
    taken_keys = {name_key(column) for column in columns}
    names = {}
    for column in columns:
        if _is_misread(column, has_response):
            name = PREFIX + column
            while name_key(name) in taken_keys:
                name = PREFIX + name
            names[column] = name
    return names


# Reading lines, and their bills


def open_journal(path: Path) -> Journal:
    """Open the log's file, and refuse one with a line that `collect` did not write."""
    journal = Journal(path, MARKER, VERSION)
    for number, line in enumerate(journal.lines, 1):
        if not line.keys() >= {"id", "model", "sample", "input_digest", "settings"}:
            raise InputError(f"{path}, line {number} was not written by collect. Name another file with --out.")
    return journal


def _with_failure_marked(line: Line) -> Line:
    """Return the line as a failed call if the provider broke off its reply. Release 0.2 logged those as answers."""
    if not chat.means_failure(line.get("finish_reason")):
        return line
    answer_fields = ("response", "finish_reason", "logprob", "logprob_kind", "correct", "graded_by")
    return {name: cell for name, cell in line.items() if name not in answer_fields} | {"error": PROVIDER_ERROR}


def has_answers_of_0_2(journal: Journal) -> bool:
    """Tell whether the log has an answer that release 0.2 collected, which wrote no `row_settings`."""
    return any(ROW_SETTINGS not in line and not line.get("error") for line in journal.lines)


def option_of(line: Line) -> Option | None:
    """Return the option that made a line's call, or None if the line is from before options were logged."""
    return Option.from_text(line.get(OPTION_COLUMN))


def protocol_of(line: Line) -> WireProtocol:
    """Return the protocol in which a line's call was made."""
    return PROTOCOLS.get(str(line.get(PROTOCOL)), chat)


def _served_name(line: Line) -> str:
    """Return the model's name as the line's request gave it to the upstream."""
    return str(json.loads(line["settings"]).get("upstream model", line["model"]))


def _with_option(line: Line) -> Line:
    """Return the line with an option. An older line, which has none, gets one without settings.

    Its prompt's columns are renamed where they would pass for the newer fields of a call.
    """
    if option_of(line):
        return line
    renamed = {PREFIX + name if name in _FIELDS_SINCE_0_2 else name: cell for name, cell in line.items()}
    return renamed | {OPTION_COLUMN: Option(_served_name(line)).text}


def tokens_of(line: Line) -> TokenCounts:
    return TokenCounts(*map(line.get, TOKEN_COLUMNS))


def _was_billed(line: Line) -> bool:
    """Tell whether a line's call was billed: it succeeded, or it has a cost or a count of tokens."""
    has_tokens = any(count is not None for count in tokens_of(line))
    return has_tokens or "cost" in line or not line.get("error")


def _cost_at(price: Price, line: Line) -> float | None:
    """Return what a line's call costs at a price, or None if it was not billed or its tokens are unknown.

    A cost that the provider stated goes before any price.
    """
    if line.get("cost_is_billed"):
        return line.get("cost")
    return price.of(tokens_of(line)) if _was_billed(line) else None


def _bill(line: Line) -> Bill:
    """Return the bill of all the tries that a line covers.

    `cost` is the last try's, and `unbilled` is whatever else counts towards the cap. `retries_billed` is the known part
    of that. `unknown_bills` counts the tries of unknown cost, where the other fields do not show their number.
    """
    if line.get(FROM_LOG):
        return Bill()
    cost = line.get("cost") or 0.0
    retries_cost = line.get("retries_billed") or 0.0
    allowance = (line.get("unbilled") or 0.0) - retries_cost
    is_unknown = allowance > 0 or (line.get("cost") is None and _was_billed(line))
    return Bill(
        known=cost + retries_cost,
        failed=retries_cost + (cost if line.get("error") else 0.0),
        unknown_calls=line.get("unknown_bills") or int(is_unknown),
        allowance=allowance,
    )


def _set_fields(line: Line, fields: Mapping[str, Any]) -> None:
    """Set these fields of a line, and remove those that are None."""
    for name, value in fields.items():
        if value is None:
            line.pop(name, None)
        else:
            line[name] = value


def _write_cost(line: Line, cost: float | None) -> None:
    """Set a line's cost and its unit, or remove both if the cost is None."""
    _set_fields(line, {"cost": cost, "cost_unit": None if cost is None else COST_UNIT})


def _write_bill(line: Line, cost: float | None, bill: Bill) -> None:
    """Set the fields that `_bill` reads. `cost` is that of the last try, and `bill` that of all."""
    retries_cost = bill.known - (cost or 0)
    _write_cost(line, cost)
    fields = {
        "unbilled": retries_cost + bill.allowance or None,
        "retries_billed": retries_cost or None,
        "unknown_bills": None,
    }
    _set_fields(line, fields)
    if _bill(line).unknown_calls < bill.unknown_calls:
        line["unknown_bills"] = bill.unknown_calls


def total_bill(lines: Iterable[Line]) -> Bill:
    return sum(map(_bill, lines), Bill())


def _key(line: Line) -> Key:
    return line["id"], line["model"], line["sample"]


# The files


class _LimitsFile:
    """Stores the `--limit` of each model that has no line yet. Other models' limits are in their lines.

    It is a hidden file beside the `journal`. It is ignored once the journal is gone, and exists only while a limit
    needs it.
    """

    def __init__(self, journal: Path) -> None:
        self._path = journal.with_name(f".{journal.name}.limits")
        self._has_journal = journal.exists()

    def read(self) -> dict[str, int]:
        if not (self._has_journal and self._path.exists()):
            return {}
        try:
            return {model: int(limit) for model, limit in json.loads(self._path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{self._path} should hold models' limits. Delete it, and give --limit again.") from None

    def write(self, limits: Mapping[str, int]) -> None:
        if limits:
            write_file(self._path, json.dumps(limits))
        else:
            self._path.unlink(missing_ok=True)


class AnswerLog:
    """The calls in the log of `collect`, by prompt, model and sample, with what they cost."""

    def __init__(
        self,
        journal: Journal,
        prompts: Sequence[Prompt],
        settings: Mapping[str, Mapping[str, Any]],
        options: Mapping[str, Option],
    ) -> None:
        """Read the journal, and refuse it if its answers came from other prompts, settings or options.

        `settings` and `options` have, by model, everything that affects its answers.
        """
        self.path = journal.path
        self._journal = journal
        self.open_calls = OpenCalls(self.path)
        self._limits_file = _LimitsFile(self.path)
        self._prompts = {prompt.id: prompt for prompt in prompts}
        self._new_names = {
            has_response: new_names(prompts[0].carried, has_response=has_response) for has_response in (True, False)
        }
        self._settings = settings
        self._options = options
        self.drawing: Line = {}  # the fields that say how the sample is drawn, as every line is to hold them
        # A later try replaces a failed one.
        self.lines = {_key(line): _with_failure_marked(_with_option(line)) for line in journal.lines}
        limits_in_lines = {line["model"]: line.get("limit") for line in self.lines.values()}
        self.limits: dict[str, int | None] = self._limits_file.read() | limits_in_lines  # those of the last run
        self._require_same_prompts()
        self._require_same_settings()
        self._require_same_options()

    @property
    def answers(self) -> list[Line]:
        """The lines of the calls that succeeded."""
        return [line for line in self.lines.values() if not line.get("error")]

    def _require_same_prompts(self) -> None:
        """Refuse the log if the file of prompts lacks one of its prompts, or if an answered prompt has changed."""
        missing = dict.fromkeys(line["id"] for line in self.lines.values() if line["id"] not in self._prompts)
        if missing:
            raise InputError(
                f"{self.path} has answers to prompts that the file now lacks, or has changed: {listing(missing, 3)}. "
                "Restore them, or collect into another --out."
            )
        changed = [line["id"] for line in self.answers if line["input_digest"] != self._prompts[line["id"]].digest]
        if changed:
            raise InputError(
                f"The prompts {listing(dict.fromkeys(changed), 3)} have changed since {self.path} got their answers. "
                "Restore them, or collect into another --out."
            )

    def _require_same_settings(self) -> None:
        """Refuse the log if a model's answers were collected with other settings than this run's.

        Only the seed must match for answers from a log of traffic, and for models that this run leaves out.
        """
        seed = next(iter(self._settings.values()))["draw"]
        for model, settings_text, is_from_traffic in {
            (line["model"], line["settings"], FROM_LOG in line) for line in self.answers
        }:
            before = json.loads(settings_text)
            now = before | {"draw": seed} if is_from_traffic or model not in self._settings else self._settings[model]
            changes = [
                f"{name} was {json.dumps(before.get(name))[:80]} and is now {json.dumps(now.get(name))[:80]}"
                for name in sorted({*before, *now})
                if before.get(name) != now.get(name)
            ]
            if changes:
                may_differ = len(self._settings) > 1 and before.get("draw") == seed
                advice = (
                    f" To ask the other models with the new settings, leave {model!r} out of the command."
                    if may_differ
                    else ""
                )
                raise InputError(
                    f"{self.path} has answers of {model!r} with other settings: {'; '.join(changes)}. Use the earlier "
                    f"settings, or collect into another --out.{advice}"
                )

    def _require_same_options(self) -> None:
        """Refuse the log if a model's answers were collected with another option than its upstream has now."""
        for (model, _), line in {(line["model"], line[OPTION_COLUMN]): line for line in self.answers}.items():
            before = option_of(line)
            now = self._options.get(model)
            if before and now and not before.agrees_with(now):
                raise InputError(
                    f"{self.path} has answers of {model!r} with {before.words}, and its upstream now has {now.words}. "
                    "Different settings count as a different model: restore the config, give the new settings a "
                    "separate upstream name, or collect into another --out."
                )

    def _last_lines(self) -> dict[str, Line]:
        """Return each model's last answer, or its last failed call if it has no answer."""
        return {line["model"]: line for line in (*self.lines.values(), *self.answers)}

    def served_names(self) -> dict[str, str]:
        """Return, for each model of the log, the name by which its requests asked for it."""
        return {model: _served_name(line) for model, line in self._last_lines().items()}

    def settings_by_option(self) -> dict[str, dict[str, Mapping[str, Any]]]:
        """Return the settings of each model of the log or of this run, by the text of its option and then by model."""
        models = {
            model: (line[OPTION_COLUMN], json.loads(line["settings"])) for model, line in self._last_lines().items()
        }
        models |= {model: (self._options[model].text, settings) for model, settings in self._settings.items()}
        by_option: dict[str, dict[str, Mapping[str, Any]]] = {}
        for model, (option, settings) in models.items():
            by_option.setdefault(option, {})[model] = settings
        return by_option

    def reprice(self, prices: Mapping[str, Price]) -> list[str]:
        """Recompute each call's cost from its tokens at these prices. Return a sentence for each model that changes.

        Nothing is written until `rewrite`, which replaces all the costs at once.
        """
        corrections = []
        greatest_rise = 1.0
        for model, price in prices.items():
            lines = [line for line in self.lines.values() if line["model"] == model]
            for line in lines:
                if line.get(FROM_LOG):
                    _write_cost(line, _cost_at(price, line))
                    _set_fields(line, {"cache_saving": price.cache_saving(tokens_of(line))})
            lines = [line for line in lines if not line.get(FROM_LOG)]
            old_total = total_bill(lines).known
            costs = [(line.get("cost"), _cost_at(price, line)) for line in lines if not line.get("cost_is_billed")]
            known_costs = [(old, new) for old, new in costs if old is not None and new is not None]
            # Amounts that have no stored tokens change by the same factor as those that have.
            old_sum = sum(old for old, _ in known_costs)
            factor = sum(new for _, new in known_costs) / old_sum if old_sum else 1.0
            greatest_rise = max(greatest_rise, factor)
            for line in lines:
                self._reprice_line(line, price, factor)
            if any(old is not None and (new is None or not math.isclose(old, new)) for old, new in costs):
                corrections.append(
                    f"The price of {model} has changed, so its calls in {self.path} now cost "
                    f"{amount(total_bill(lines).known)} instead of {amount(old_total)}. Grade the log again, since a "
                    "graded copy has the old costs."
                )
        self.open_calls.scale(greatest_rise)
        return corrections

    def _reprice_line(self, line: Line, price: Price, factor: float) -> None:
        """Rewrite a line's cost and bill at a new price.

        The tokens of its earlier tries are not stored, so their amounts are scaled by `factor`, by which the model's
        other costs changed.
        """
        bill = _bill(line)
        old_cost, cost = line.get("cost"), _cost_at(price, line)
        retries_cost = (1.0 if line.get("cost_is_billed") else factor) * (line.get("retries_billed") or 0)
        allowance = factor * bill.allowance
        # The new price may make the last try's cost known or unknown.
        unknown_calls = bill.unknown_calls + (cost is None) - (old_cost is None)
        if cost is None:
            allowance += old_cost or 0
        if not (unknown_calls and allowance):  # none is left, or they were made without a price
            allowance = unknown_calls * self._most_cost(line, price)
        _write_bill(
            line, cost, Bill(known=(cost or 0) + retries_cost, unknown_calls=unknown_calls, allowance=allowance)
        )
        _set_fields(line, {"cache_saving": price.cache_saving(tokens_of(line))})

    def _most_cost(self, line: Line, price: Price) -> float:
        """Return the most that a line's call can have cost at a price, by building its request again."""
        settings = json.loads(line["settings"])
        prompt = self._prompts[line["id"]]
        protocol = protocol_of(line)
        if prompt.why_not_in(protocol):  # the row of a failed call may have changed since
            protocol = prompt.native.protocol if prompt.native else chat
        limits = {name: settings[name] for name in (*chat.LIMIT_FIELDS, *protocol.LIMIT_FIELDS) if name in settings}
        request = prompt.request(protocol, settings.get("system"), limits)
        option = option_of(line)
        if option and option.covers(protocol.NAME):
            request = request.with_body(option.on(protocol.NAME).applied(request.body))
        return most_cost(price, request)

    @property
    def bill(self) -> Bill:
        """The bill of all the calls in the log, and of those that a kill left open."""
        return replace(total_bill(self.lines.values()), interrupted=self.open_calls.lost)

    def highest_costs(self) -> dict[str, float]:
        """Return the cost of each model's most expensive call, for those that have one."""
        highest: dict[str, float] = {}
        for line in self.lines.values():
            if line.get("cost") is not None:
                highest[line["model"]] = max(highest.get(line["model"], 0.0), line["cost"])
        return highest

    def asked(self) -> defaultdict[str, set[str]]:
        """Return, by model, the ids of the prompts that it was asked, whether or not it answered."""
        by_model = defaultdict[str, set[str]](set)
        for prompt_id, model, _ in self.lines:
            by_model[model].add(prompt_id)
        return by_model

    def has_answer(self, key: Key) -> bool:
        return key in self.lines and not self.lines[key].get("error")

    def _carried(self, prompt_id: str, has_response: bool) -> Line:
        """Return a prompt's other columns, under the names that they have in the log."""
        names = self._new_names[has_response]
        return {names.get(column, column): cell for column, cell in self._prompts[prompt_id].carried.items()}

    def _with_present_columns(self, line: Line) -> Line:
        """Return a line updated with the columns that its prompt has now, without credentials or outdated names."""
        prompt = self._prompts[line["id"]]
        has_response = "response" in line
        renamed = {column for column in self._new_names[has_response] if name_key(column) not in _LOG_FIELDS}
        outdated = {*renamed, "prompt", "messages", ROW_PROTOCOL} - prompt.input.keys()
        kept = {name: cell for name, cell in line.items() if name not in outdated and not is_credential_column(name)}
        updated = kept | prompt.input | self._carried(line["id"], has_response)
        _set_fields(updated, {SESSION: prompt.session, **self.drawing})
        return updated

    def add(self, key: Key, is_fair: bool, limit: int | None, result: CallResult) -> None:
        """Append a call to the log. It replaces any failed call with the same key, and takes over that call's bill."""
        prompt_id, model, sample = key
        prompt = self._prompts[prompt_id]
        replaced_bill = _bill(self.lines[key]) if key in self.lines else Bill()  # a failed call of an earlier run
        fields = {"id": prompt_id, "model": model, "sample": sample, "fair": is_fair, "limit": limit}
        _set_fields(fields, {SESSION: prompt.session, **self.drawing})
        fields |= prompt.input | self._carried(prompt_id, result.call.answer is not None)
        fields |= call_fields(result.call, result.cost, with_text=True)
        if result.protocol is not chat:
            fields[PROTOCOL] = result.protocol.NAME
        if result.call.error:
            fields.pop("finish_reason", None)  # beside a blank response, it would mark an empty answer
        _write_bill(fields, result.cost, result.bill + replaced_bill)
        self._journal.append(fields | {"input_digest": prompt.digest, "settings": json.dumps(self._settings[model])})
        self.lines[key] = self._journal.lines[-1]

    def take_from_log(self, prompt_id: str, call: Line, seed: int) -> None:
        """Add a call that a log of traffic holds for a prompt. Nothing is written until `rewrite`."""
        model = call["model"]
        option = option_of(call)
        line = {MARKER: VERSION, "id": prompt_id, "model": model, "sample": 0, FROM_LOG: True} | call
        line["input_digest"] = self._prompts[prompt_id].digest
        line["settings"] = json.dumps({"upstream model": option.model if option else model, "draw": seed})
        _write_cost(line, call.get("cost"))
        self.lines[prompt_id, model, 0] = line
        self.limits.setdefault(model, None)

    def _cheapest_first(self, models: Sequence[str]) -> list[str]:
        """Return `models` and the log's other models by rising mean cost, or unsorted if any lacks a cost."""
        costs = {model: list[float]() for model in (*models, *self.asked())}
        for line in self.answers:
            if "cost" in line:
                costs[line["model"]].append(line["cost"])
        return sorted(costs, key=lambda model: fmean(costs[model])) if all(costs.values()) else list(costs)

    def rewrite(self, fair: Collection[str], limits: Mapping[str, int | None]) -> None:
        """Rewrite the log in the order of the prompts, and within a prompt from the cheapest model.

        Each line gets its prompt's current columns, its model's limit, and a mark of whether the prompt is in `fair`.
        """
        rows = {prompt_id: row for row, prompt_id in enumerate(self._prompts)}
        ranks = {model: rank for rank, model in enumerate(self._cheapest_first(list(limits)))}
        keys = sorted(self.lines, key=lambda key: (rows[key[0]], ranks[key[1]], key[2]))  # prompt, model, sample
        self.lines = {key: self._with_present_columns(self.lines[key]) for key in keys}
        self.limits |= limits
        for (prompt_id, model, _), line in self.lines.items():
            line.update(fair=prompt_id in fair, limit=self.limits[model])
        # These two go first, so that a kill in between leaves the cap and the limits no looser than they were.
        self.open_calls.save_scaled()
        asked = self.asked()
        self._limits_file.write(
            {model: limit for model, limit in self.limits.items() if limit is not None and model not in asked}
        )
        self._journal.rewrite(self.lines.values())
