"""What `ceiling` prints: its report as tables and sentences."""

from router_heads.reports.text_table import TextTable, number
from router_heads.studies.ceiling import CeilingReport, GivenRouter, PairCeiling

MOST_PAIRS = 15
_FIGURES = {
    "best_single": "the best model, on all samples",
    "best_single_crossfit": "the best model, chosen and scored on different halves",
    "routing_oracle": "the best model per query, likewise; biased down",
    "routing_oracle_ties_averaged": "the same, whatever the models' order",
    "routing_oracle_naive": "chosen and scored on the same samples; biased up",
    "routing_headroom": "what a perfect router gains; biased down",
    "routing_headroom_naive": "biased up: the truth lies between the two",
    "clairvoyant_any": "any model right; no router can reach it",
    "unroutable_noise": "the part of that which is luck",
    "routing_headroom_thresh": "headroom of majority votes; not used for the verdict",
    "disagreement_rate": "queries whose votes disagree",
}


def _pair_row(pair: PairCeiling) -> list[str]:
    shares = [number(share, ".3f") for share in (pair.routing_headroom, pair.routing_oracle, pair.rescue, pair.harm)]
    return [pair.small, pair.large, *shares, number(pair.oracle_cost, ".3g"), "yes" if pair.efficient else ""]


def _pair_table(pairs: list[PairCeiling]) -> TextTable:
    """Return a table of the first `MOST_PAIRS` pairs, and of every efficient pair after those."""
    rows = [_pair_row(pair) for rank, pair in enumerate(pairs) if rank < MOST_PAIRS or pair.efficient]
    note = (
        f"{len(rows)} of {len(pairs)} pairs. The cost is the small model's plus the calls that a perfect router makes. "
        "Train an efficient pair: no other has a higher ceiling for less."
    )
    if not any(pair.efficient for pair in pairs):
        note += " That needs a cost for every model (--cost)."
    header = ["Small", "Large", "Headroom", "Ceiling", "Rescue", "Harm", "Cost", "Efficient"]
    return TextTable("Pairs by headroom", header, rows, note, labels=2)


def _figure_table(report: CeilingReport) -> TextTable:
    """Return a table of the ceiling's figures, each with its meaning and its 95% interval."""
    rows = []
    for name, meaning in _FIGURES.items():
        low, high = report.intervals[name]
        rows.append([name, meaning, number(report.figures[name]), f"{low:.4f} to {high:.4f}"])
    note = "With K = 1 nothing can be held out, and the naive figures stand in." if report.k == 1 else ""
    return TextTable("Ceiling", ["Figure", "Meaning", "Value", "95% interval"], rows, note, labels=2)


def _router_sentences(router: GivenRouter, best_model: str) -> str:
    """Describe how the user's router does against the best single model."""
    return (
        f"The router scores {router.accuracy:.4f}; gap closed: {number(router.gap_closed, '.2f')}. "
        f"Against the votes of {best_model} it wins {router.wins} queries "
        f"and loses {router.losses} (exact McNemar p = {router.p_value:.5g})."
    )


def ceiling_parts(report: CeilingReport) -> list[TextTable | str]:
    """Return what `ceiling` prints."""
    matrix = report.matrix
    accuracies = [[model, number(accuracy)] for model, accuracy in report.accuracies.items()]
    parts: list[TextTable | str] = [
        f"{matrix.benchmark}: {len(matrix.ids):,} queries, {len(matrix.models)} models, K = {report.k}",
        *matrix.notes,
        TextTable("Models", ["Model", "Accuracy"], accuracies),
        _figure_table(report),
    ]
    if len(report.pairs) > 1:
        parts.append(_pair_table(report.pairs))
    if report.router:
        parts.append(_router_sentences(report.router, report.best_model))
    return [*parts, f"Verdict: {report.label}. {report.message}"]
