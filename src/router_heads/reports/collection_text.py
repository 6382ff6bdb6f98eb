"""What `collect` and `grade` print."""

import shlex
from pathlib import Path
from typing import Any

from router_heads.reports.commands import as_path
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.text import amount

MOST_CAUSES = 5


def _amount(value: float | None) -> str:
    return NOT_AVAILABLE if value is None else amount(value)


def _total(values: list[float | None]) -> float | None:
    return None if None in values else sum(value or 0 for value in values)


def estimate_parts(result: dict[str, Any]) -> list[TextTable | str]:
    found = result["estimates"]
    if not found:
        return ["A dry run: no call is left to make."]
    names = ("calls", "input_tokens", "output_tokens", "cost", "most_cost")
    totals = {name: _total([own[name] for own in found.values()]) for name in names}
    rows = [
        [model, *(f"{own[name]:,}" for name in names[:3]), *(_amount(own[name]) for name in names[3:])]
        for model, own in [*found.items(), ("All", totals)]
    ]
    header = ["Model", "Calls", "Tokens in", "Tokens out", "Cost", "At most"]
    note = "Tokens are estimates."
    if totals["most_cost"] is None:
        note += " A cost needs --prices or --config, and its bound --max-tokens."
    parts: list[TextTable | str] = [TextTable("A dry run: the calls that are left to make", header, rows, note)]
    if result["spent"]:
        parts.append(f"Spent so far: {amount(result['spent'])}.")
    return parts


def _failures(causes: dict[str, int]) -> str:
    return f"{sum(causes.values()):,} ({', '.join(causes)})" if causes else "0"


def collected_parts(result: dict[str, Any]) -> list[TextTable | str]:
    rows = [
        [model, f"{own['answers']:,}", _failures(own["failed"]), f"{own['with_logprob']:,}", _amount(own["cost"])]
        for model, own in result["models"].items()
    ]
    parts: list[TextTable | str] = [
        f"Calls made: {result['calls']:,}.",
        f"The fair sample is {result['fair_sample']:,} of the {result['prompts']:,} prompts.",
        TextTable(f"In {result['log']}", ["Model", "Answers", "Failed", "With a logprob", "Cost"], rows),
    ]
    if result["calls_left"]:
        parts.append(
            f"--max-cost stopped it at {amount(result['spent'])}, with {result['calls_left']:,} calls left. Raise the "
            "cap to go on."
        )
    parts += [f"Warning: {warning}" for warning in result["warnings"]]
    log = Path(result["log"])
    words = [
        "router-heads",
        "grade",
        as_path(log),
        "--reference",
        "COLUMN",
        "--out",
        as_path(log.with_stem(f"{log.stem}-graded")),
    ]
    return [*parts, f"Next: {shlex.join(words)}"]


def graded_parts(result: dict[str, Any]) -> list[TextTable | str]:
    rows = [
        [model, f"{own['graded']:,}", f"{own['missing']:,}", number(own["accuracy"], ".1%")]
        for model, own in result["models"].items()
    ]
    ways = ", ".join(f"{way} ({count:,})" for way, count in result["graded_by"].items())
    parts: list[TextTable | str] = [
        f"Graded by: {ways or 'nothing'}.",
        TextTable(f"In {result['log']}", ["Model", "Graded", "Missing", "Right"], rows),
    ]
    parts += [f"Missing for {count:,}: {cause}." for cause, count in list(result["missing"].items())[:MOST_CAUSES]]
    if result["spent"]:
        parts.append(f"The judge has cost {amount(result['spent'])} in all.")
    parts += [f"Note: {note}" for note in result["notes"]]
    return [*parts, f"Next: {shlex.join(['router-heads', 'auto', as_path(result['log']), '--name', 'NAME'])}"]
