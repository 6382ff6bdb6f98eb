"""The card of a pair's router: what it is, what it needs, and what was measured."""

from router_heads.deploy.card import card_page, guarantee_line
from router_heads.deploy.pairs.document import AboutPair, RouterDocument, SplitFigures
from router_heads.errors import listing
from router_heads.features.branches import known_after
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.protocol.outcomes import TIE


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _measured(split: str, found: SplitFigures, about: AboutPair) -> str:
    cost = "" if found.cost is None else f" and {_amount(1000 * found.cost)} {about.cost_unit}"
    return (
        f"On {split}: {1000 * found.call:.0f} calls{cost} per 1,000 inputs; {about.metric} {found.metric:.4f} "
        f"(small alone {found.small:.4f}, large alone {found.large:.4f})."
    )


def _input_lines(document: RouterDocument) -> list[str]:
    lines = ["Inputs: " + ", ".join(f"{name} ({width})" for name, width in document.inputs.items()) + "."]
    late = [name for name in document.inputs if known_after(name)]
    if late:
        lines.append(f"It decides after the small model's call, which gives {', '.join(late)}.")
    if TEXT_HASH in document.inputs:
        lines.append("A hash of the text breaks ties within a category, so pass the text too. It needs no encoder.")
    if document.text_columns and document.recipes.get("text") == "chat":
        lines.append("The text is a whole chat: pass its list of messages, with any system prompt.")
    if len(document.text_columns) > 1:
        lines.append(f"The text is {listing(document.text_columns)}, in this order, joined by line breaks.")
    for branch, identity in document.encoders.items():
        form = (document.held_encoders or {}).get(branch)
        held = f", which the router holds as ONNX in {form.precision} ({form.bytes / 2**20:,.1f} MB)" if form else ""
        lines.append(f"The {branch} features come from {identity.name}{held}.")
    return lines


def card_lines(document: RouterDocument) -> list[str]:
    about = document.about
    lines = [
        f"Router {about.router} for the pair {about.pair}: {about.small} -> {about.large}.",
        *_input_lines(document),
        f"Policy: {document.policy.policy}. It is {document.policy.chosen_as}.",
        *(_measured(split, found, about) for split, found in document.measured.items()),
    ]
    if document.guarantee:
        lines.append(guarantee_line(document.guarantee, "changing the threshold"))
    for split, found in document.measured.items():
        if found.metric < max(found.small, found.large) - TIE:
            lines.append(f"On {split} it is below the {'large' if found.large > found.small else 'small'} model alone.")
    if "validation" in document.measured:
        lines.append("Validation chose this router, so its figures there are optimistic.")
    for split, check in document.agreement.items():
        lines.append(
            f"{split.capitalize()} rows that any budget decides otherwise than evaluation, through round-off: "
            f"{check.differing} of {check.rows:,}. Such rows lie on a threshold, where either decision will do."
        )
    for split, raw in (document.encoder_checks or {}).items():
        lines.append(
            f"From raw inputs, the held encoder changes {raw.changed:,} of {raw.rows:,} {split} decisions, and no "
            f"score by more than {raw.largest_score_change:.2g}."
        )
    if any(form.precision == "int8" for form in (document.held_encoders or {}).values()):
        lines.append("The thresholds and figures are of the int8 encoder's own scores.")
    return lines + [f"Warning: {warning}" for warning in about.warnings]


def card_text(document: RouterDocument) -> str:
    table = ["| Budget | Call rate | Metric | Cost per input |", "| ---: | ---: | ---: | ---: |"]
    for row in document.budgets:
        if row.budget % 10 == 0 or row.budget in (5, 15, 25):
            figures = ["n/a" if value is None else f"{value:.4g}" for value in (row.call, row.metric, row.cost)]
            table.append(f"| {row.budget}% | {' | '.join(figures)} |")
    return card_page(card_lines(document), "Other budgets, on the rows that set their thresholds:", table)
