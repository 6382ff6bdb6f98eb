"""A router's card: what it is, what it needs, and what was measured."""

from typing import Any

from router_heads.deploy.inputs import text_columns
from router_heads.errors import listing
from router_heads.protocol.policies import Policy
from router_heads.storage.text import markdown_text

TITLE = "# Router card"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _measured(split: str, found: dict[str, Any], about: dict[str, Any]) -> str:
    cost = "" if found.get("cost") is None else f" and {_amount(1000 * found['cost'])} {about['cost_unit']}"
    return (
        f"On {split}: {1000 * found['call']:.0f} calls{cost} per 1,000 inputs; {about['metric']} {found['metric']:.4f} "
        f"(small alone {found['small']:.4f}, large alone {found['large']:.4f})."
    )


def _text_lines(document: dict[str, Any]) -> list[str]:
    columns = text_columns(document)
    if len(columns) < 2:
        return []
    return [f"The text is {listing(columns)}, in this order, joined by line breaks."]


def card_lines(document: dict[str, Any]) -> list[str]:
    about, policy = document["about"], document["policy"]
    inputs = ", ".join(f"{name} ({width})" for name, width in document["inputs"].items())
    lines = [
        f"Router {about['router']} for the pair {about['pair']}: {about['small']} -> {about['large']}.",
        f"Inputs: {inputs}.",
        *_text_lines(document),
        *(f"The {branch} features come from {identity['name']}." for branch, identity in document["encoders"].items()),
        f"Policy: {Policy(policy['operator'], policy['threshold'])}. It is {policy['chosen_as']}.",
        *(_measured(split, found, about) for split, found in document["measured"].items()),
    ]
    if guarantee := document["guarantee"]:
        lines.append(
            f"Guarantee: {guarantee['statement']}, from {guarantee['rows']:,} calibration rows. It assumes that new "
            "inputs are drawn like those rows, and changing the threshold voids it."
        )
    if "validation" in document["measured"]:
        lines.append("Validation chose this router, so its figures there are optimistic.")
    for split, check in document["agreement"].items():
        lines.append(
            f"{split.capitalize()} rows that any budget decides otherwise than evaluation, through round-off: "
            f"{check['differing']} of {check['rows']:,}."
        )
    return lines + [f"Warning: {warning}" for warning in about["warnings"]]


def card_text(document: dict[str, Any]) -> str:
    budgets = [row for row in document["budgets"] if row["budget"] % 10 == 0 or row["budget"] in (5, 15, 25)]
    figures = ("call", "metric", "cost")
    rows = [
        f"| {row['budget']}% | " + " | ".join("n/a" if row[f] is None else f"{row[f]:.4g}" for f in figures) + " |"
        for row in budgets
    ]
    table = ["| Budget | Call rate | Metric | Cost per input |", "| ---: | ---: | ---: | ---: |", *rows]
    facts = [f"- {markdown_text(line)}" for line in card_lines(document)]
    return "\n".join([TITLE, "", *facts, "", "Other budgets, on the rows that set their thresholds:", "", *table, ""])
