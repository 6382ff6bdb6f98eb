"""The card of a pool's plans: what the one in force does, what it needs, and what was measured."""

from router_heads.deploy.card import card_page, guarantee_line
from router_heads.deploy.plans.document import (
    OUT_OF_FOLD,
    TEST,
    WITHOUT_CATEGORY,
    ExportedPlan,
    PlanFigures,
    PlansDocument,
)
from router_heads.features.logprobs import UNKNOWN
from router_heads.storage.text import amount, markdown_text, percent

_WHERE = {OUT_OF_FOLD: "Out of fold", TEST: "On test", WITHOUT_CATEGORY: "On test, without the category"}


def figures_in_words(found: PlanFigures, unit: str | None) -> str:
    words = f"{100 * found.difference:+z.1f} points"
    if found.interval:
        low, high = found.interval
        words += f" ({100 * low:+z.1f} to {100 * high:+z.1f}, over {found.rows:,} rows)"
    if found.cost is not None:
        words += f", {amount(1000 * found.cost)} {unit or 'calls to the reference'} per 1,000 inputs"
    if found.saving is not None:
        words += f", a saving of {percent(found.saving)}"
    return words


def _verdict(option: ExportedPlan) -> str:
    return (option.verdict or "not tested").replace("_", " ")


def _tolerance(option: ExportedPlan) -> str:
    return "" if option.within is None else f", chosen to lose {option.within:g} of 100 points or less, on average"


def plans_card_lines(document: PlansDocument) -> list[str]:
    about = document.about
    option = document.option
    lines = [
        f"{option.plan.words}.",
        f"It is a plan for the pool {about.pool}{_tolerance(option)}. The reference is {about.reference}.",
        f"It needs {document.needs.words}.",
    ]
    if option.plan.answers_read:
        lines.append("The answer of the last model that is called is the one to use.")
    for model, roles in document.needs.answers.items():
        if "logprob" in roles:
            kind = about.models[model].logprob
            named = "" if kind in (None, UNKNOWN) else f" ({kind})"
            lines.append(f"The log-probability of {model} must be of the kind that the log had{named}.")
    for branch, identity in document.encoders.items():
        if branch in document.inputs:
            held = ", which the router holds as ONNX" if branch in (document.held_encoders or {}) else ""
            lines.append(f"Where a plan reads {branch} features, they come from {identity.name}{held}.")
    lines += [f"{_WHERE[name]}: {figures_in_words(found, about.cost_unit)}." for name, found in option.measured.items()]
    if option.verdict:
        lines.append(f"The verdict on test: {_verdict(option)}.")
    if OUT_OF_FOLD in option.measured:
        lines.append("The plan was chosen out of fold, so its figures there are optimistic.")
    if document.guarantee:
        lines.append(guarantee_line(document.guarantee, "another tolerance"))
    if document.raw_check:
        check = document.raw_check
        lines.append(f"From raw inputs, the held encoder changes the calls of {check.changed} of {check.rows} rows.")
    return lines + [f"Warning: {warning}" for warning in dict.fromkeys(document.cautions + about.warnings)]


def plans_card_text(document: PlansDocument) -> str:
    table = ["| Within | Plan | Measured | Verdict |", "| ---: | --- | --- | --- |"]
    for option in document.options:
        where = TEST if TEST in option.measured else OUT_OF_FOLD
        shown = [name for name in (where, WITHOUT_CATEGORY) if name in option.measured]
        unit = document.about.cost_unit
        measured = ". ".join(f"{_WHERE[name]}: {figures_in_words(option.measured[name], unit)}" for name in shown)
        cells = [f"{option.within:g}", markdown_text(option.plan.words), markdown_text(measured), _verdict(option)]
        table.append(f"| {' | '.join(cells)} |")
    return card_page(plans_card_lines(document), "The plan of each tolerance, in points:", table)
