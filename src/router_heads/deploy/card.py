"""A router's card: what its active plan does, what it needs, and what was measured."""

from typing import Any

from router_heads.deploy.document import (
    BUDGET,
    OUT_OF_FOLD,
    TEST,
    VALIDATION,
    WITHOUT_CATEGORY,
    About,
    ExportedPlan,
    Figures,
    RouterDocument,
)
from router_heads.deploy.version_1 import as_version_1
from router_heads.errors import listing
from router_heads.features.branches import known_after
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.features.logprobs import UNKNOWN
from router_heads.protocol.outcomes import TIE
from router_heads.storage.documents import json_object
from router_heads.storage.text import amount, markdown_text, percent
from router_heads.storage.typed import as_json
from router_heads.wire.conversation import EACH_REQUEST

TITLE = "# Router card"
_WHERE = {
    VALIDATION: "On validation",
    OUT_OF_FOLD: "Out of fold",
    TEST: "On test",
    WITHOUT_CATEGORY: "On test, without the category",
}
_SHOWN_BUDGETS = {5, 15, 25, *range(0, 101, 10)}


def card_json(document: RouterDocument) -> dict[str, Any]:
    """Return the card for programs: the released keys, with the active `plan` in words and what it `needs`."""
    card = as_version_1(document)
    card.pop("predictor", None)
    return json_object(card | {"plan": document.active.plan.words, "needs": as_json(document.needs)})


def figures_in_words(figures: Figures, about: About) -> str:
    """Return each of the figures that was measured, as one phrase."""
    parts = []
    if figures.difference is not None:
        parts.append(f"{100 * figures.difference:+z.1f} points")
    if figures.interval:
        low, high = figures.interval
        parts[-1] += f" ({100 * low:+z.1f} to {100 * high:+z.1f}, over {figures.rows:,} rows)"
    if figures.quality is not None and about.pair_study:
        parts.append(f"{about.pair_study.metric} {figures.quality:.4f}")
    if figures.alone:
        parts[-1] += " (small alone {:.4f}, large alone {:.4f})".format(*figures.alone)
    if figures.last_share is not None:
        parts.append(f"{1000 * figures.last_share:,.0f} calls per 1,000 inputs")
    if figures.cost is not None:
        parts.append(f"{amount(1000 * figures.cost)} {about.cost_unit or 'calls to the reference'} per 1,000 inputs")
    if figures.saving is not None:
        parts.append(f"a saving of {percent(figures.saving)}")
    return ", ".join(parts)


def _verdict(exported: ExportedPlan) -> str:
    """Return a plan's verdict on test, in words."""
    return (exported.verdict or "not tested").replace("_", " ")


def _origin(document: RouterDocument) -> str:
    """Return the sentences that say which pair or pool the active plan is for, and what it was chosen for."""
    about = document.about
    active = document.active
    if about.pair_study:
        return f"Router {about.pair_study.router} for the pair {about.name}."
    if active.level is None:
        aim = ""
    elif active.measured[OUT_OF_FOLD].cost is None:
        aim = ", chosen by quality alone"
    elif active.proven:
        aim = f", proven to lose at most {active.level:g} of 100 points, with 95% confidence"
    else:
        aim = f", chosen to lose {active.level:g} of 100 points or less, on average"
    return f"It is a plan for the pool {about.name}{aim}. The reference is {about.reference}."


def _input_lines(document: RouterDocument) -> list[str]:
    """Return the sentences about what the router must be given, and where its features come from."""
    lines = [f"The plan needs {document.needs.words}."]
    if document.inputs:
        widths = ", ".join(f"{branch} ({width})" for branch, width in document.inputs.items())
        reader = "Scoring an input always needs" if document.about.pair_study else "The router's plans read"
        lines.append(f"{reader} these branches, with their widths: {widths}.")
    late_branches = [branch for branch in document.inputs if known_after(branch)]
    if late_branches:
        lines.append(f"The router decides after the small model's call, which gives {', '.join(late_branches)}.")
    elif document.active.plan.answers_read:
        lines.append("Use the answer of the last model that the plan calls.")
    for model, parts in document.needs.answers.items():
        if "logprob" in parts:
            kind = document.about.models[model].logprob
            kind_note = "" if kind in (None, UNKNOWN) else f" ({kind})"
            lines.append(f"The log-probability of {model} must be of the same kind as in the log{kind_note}.")
    if TEXT_HASH in document.inputs:
        lines.append(
            "A hash of the text breaks ties within a category, so pass the text too. The hash needs no encoder."
        )
    if document.text_columns and document.recipes.get("text") == "chat":
        lines.append("The text is a whole chat: pass its list of messages, with any system prompt.")
    if len(document.text_columns) > 1:
        lines.append(f"The text is {listing(document.text_columns)}, in this order, joined by line breaks.")
    for branch, identity in document.encoders.items():
        if branch in document.inputs:
            form = (document.held_encoders or {}).get(branch)
            held_note = form and f", which the router holds as ONNX in {form.precision} ({form.bytes / 2**20:,.1f} MB)"
            lines.append(f"The {branch} features come from {identity.name}{held_note or ''}.")
    return lines


def _traffic_lines(document: RouterDocument) -> list[str]:
    """Return the sentences about serving: the models' options, conversations, tools and unusable answers."""
    about = document.about
    lines = []
    for model in dict.fromkeys([*document.active.plan.models, about.reference]):
        option = about.models[model].option
        if option and option.has_settings:
            lines.append(f"{model} is the model {option.model}, with {option.words}. `serve` sends those settings.")
    if document.conversation_rule != EACH_REQUEST and len(document.active.plan.models) > 1:
        lines.append(
            "The router decides once for each conversation, and the model that answers first also gets the later turns."
        )
    if document.recipes.get("chat", {}).get("reads_tools") and document.text_columns:
        lines.append("The router reads the names of the tools too, so pass the whole request as the text.")
    if about.escalates_unusable:
        lines.append(f"The figures assume that `serve` asks {about.reference} whenever an answer is plainly unusable.")
    return lines


def _evidence_lines(document: RouterDocument) -> list[str]:
    """Return the sentences about the active plan's figures, its verdict and its guarantee."""
    active = document.active
    lines = []
    for where, figures in active.measured.items():
        lines.append(f"{_WHERE[where]}: {figures_in_words(figures, document.about)}.")
        if figures.alone and figures.quality is not None and figures.quality < max(figures.alone) - TIE:
            small, large = figures.alone
            lines.append(
                f"{_WHERE[where]} the router scores below the {'large' if large > small else 'small'} model alone."
            )
    study = document.about.pair_study
    if study and study.costs and study.costs.small and not active.plan.answers_read:
        lines.append(
            "These costs charge the small model for every input, as the published protocol does. `run`, `route` and "
            "`serve` call only the model that answers, which costs less."
        )
    if active.verdict:
        lines.append(f"The verdict on test: {_verdict(active)}.")
    for where in active.measured.keys() & {VALIDATION, OUT_OF_FOLD}:
        lines.append(f"The plan was chosen {_WHERE[where].lower()}, so its figures there are optimistic.")
    claim = document.guarantee
    if claim:
        change = "changing the threshold" if document.level_name == BUDGET else "choosing another tolerance"
        lines.append(
            f"Guarantee: {claim.statement}, from {claim.rows:,} calibration rows. It assumes that new inputs are drawn "
            f"like those rows, and {change} voids it."
        )
    return lines


def _check_lines(document: RouterDocument) -> list[str]:
    """Return the sentences about how many decisions the exported graph and encoders change."""
    lines = [
        f"{split.capitalize()} rows on which, at any budget, round-off makes the router decide differently from "
        f"evaluation: {check.differing} of {check.rows:,}. Such rows lie on a threshold, where either decision will "
        "do."
        for split, check in document.round_off_checks.items()
    ]
    for split, check in document.encoder_checks.items():
        line = (
            f"From raw inputs, the router's exported encoder changes {check.changed:,} of {check.rows:,} {split} "
            "decisions"
        )
        if check.largest_score_change is not None:
            line += f", and changes no score by more than {check.largest_score_change:.2g}"
        lines.append(f"{line}.")
    if any(form.precision == "int8" for form in (document.held_encoders or {}).values()):
        lines.append("The thresholds and figures come from the int8 encoder's scores.")
    return lines


def card_lines(document: RouterDocument) -> list[str]:
    """Return the sentences about the active plan."""
    plan = document.active.plan
    rule = [plan.rule] if plan.rule else []
    if document.active.chosen_as:
        rule.append(f"That {'policy' if document.about.pair_study else 'plan'} is {document.active.chosen_as}.")
    return [
        f"{plan.words}.",
        _origin(document),
        *rule,
        *_input_lines(document),
        *_traffic_lines(document),
        *_evidence_lines(document),
        *_check_lines(document),
        *(f"Warning: {caution}" for caution in document.cautions),
    ]


def _plans_table(document: RouterDocument, plans: list[ExportedPlan]) -> list[str]:
    """Return a Markdown table of the plans that could be made active, each with its figures on test if it has any."""
    is_budget = document.level_name == BUDGET
    header = ["Budget", "Plan", "Measured"] if is_budget else ["Within", "Plan", "Measured", "Verdict"]
    rows = [header, ["---:", *["---"] * (len(header) - 1)]]
    for exported in plans:
        if is_budget and exported.level not in _SHOWN_BUDGETS:
            continue
        # Figures on test replace those out of fold.
        shown = [where for where in exported.measured if where != OUT_OF_FOLD or TEST not in exported.measured]
        measured = [f"{_WHERE[where]}: {figures_in_words(exported.measured[where], document.about)}" for where in shown]
        cells = [f"{exported.level:g}", exported.plan.words, ". ".join(measured) or "n/a", _verdict(exported)]
        rows.append([markdown_text(cell) for cell in cells[: len(header)]])
    plan = "proven plan" if plans[0].proven else "plan"
    title = "The plan for each call budget, in percent:" if is_budget else f"The {plan} for each tolerance, in points:"
    return [title, "", *(f"| {' | '.join(row)} |" for row in rows), ""]


def card_text(document: RouterDocument) -> str:
    """Return the card as Markdown."""
    facts = [f"- {markdown_text(line)}" for line in card_lines(document)]
    tables = [
        line for plans in (document.plans, document.proven_plans) if plans for line in _plans_table(document, plans)
    ]
    return "\n".join([TITLE, "", *facts, "", *tables])
