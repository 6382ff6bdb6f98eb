"""What `ceiling` prints: its report as tables and sentences."""

from router_heads.reports.text_table import TextTable, number
from router_heads.studies.ceiling import CeilingReport, GivenRouter, PairCeiling

MOST_PAIRS = 15
_FIGURES = {
    "best_single": "the best model, on all samples",
    "best_single_crossfit": "the best model, chosen and scored on different halves of the samples",
    "routing_oracle": "the best model per query, chosen and scored on different halves; biased down",
    "routing_oracle_ties_averaged": "routing_oracle, averaged over ties so that the models' order does not matter",
    "routing_oracle_naive": "the best model per query, chosen and scored on the same samples; biased up",
    "routing_headroom": "what a perfect router gains; biased down",
    "routing_headroom_naive": "what a perfect router gains; biased up, so the truth lies between the two",
    "clairvoyant_any": "the chance that any model is right; no router can reach it",
    "unroutable_noise": "the part of clairvoyant_any that is luck",
    "routing_headroom_thresh": "headroom of majority votes; not used for the verdict",
    "disagreement_rate": "the share of queries on which the models' majority votes disagree",
}
_NEXT_STEPS = {
    "POOL_BOUND": "try other models, since a router cannot gain much with these.",
    "ROUTER_BOUND": "train a router, for example with `router-heads auto` on the log.",
    "NEAR_CEILING": "keep this router, and add better models if you need more.",
    "INCONCLUSIVE": "collect more queries, or more samples of each with `collect --samples`.",
}


def _pair_row(pair: PairCeiling) -> list[str]:
    shares = [number(share, ".3f") for share in (pair.routing_headroom, pair.routing_oracle, pair.rescue, pair.harm)]
    return [pair.small, pair.large, *shares, number(pair.oracle_cost, ".3g"), "yes" if pair.efficient else ""]


def _pair_table(pairs: list[PairCeiling]) -> TextTable:
    """Return a table of the first `MOST_PAIRS` pairs, and of every efficient pair after those."""
    rows = [_pair_row(pair) for rank, pair in enumerate(pairs) if rank < MOST_PAIRS or pair.efficient]
    note = (
        f"{len(rows)} of {len(pairs)} pairs. The cost is the small model's plus the calls that a perfect router "
        "makes. Train a pair that is marked efficient: no other pair has a higher ceiling at a lower cost."
    )
    if not any(pair.efficient for pair in pairs):
        note += " Marking the efficient pairs needs a cost for every model (--cost)."
    header = ["Small", "Large", "Headroom", "Ceiling", "Rescue", "Harm", "Cost", "Efficient"]
    return TextTable("Pairs by headroom", header, rows, note, labels=2)


def _figure_table(report: CeilingReport) -> TextTable:
    """Return a table of the ceiling's figures, each with its meaning and its 95% interval."""
    rows = []
    for name, meaning in _FIGURES.items():
        low, high = report.intervals[name]
        rows.append([name, meaning, number(report.figures[name]), f"{low:.4f} to {high:.4f}"])
    note = (
        "With one sample for each query (K = 1), none can be held out, so the naive figures are used instead."
        if report.k == 1
        else ""
    )
    return TextTable("Ceiling", ["Figure", "Meaning", "Value", "95% interval"], rows, note, labels=2)


def _router_sentences(router: GivenRouter, best_model: str) -> str:
    """Describe how the user's router does against the best single model."""
    return (
        f"The router scores {router.accuracy:.4f}; gap closed: {number(router.gap_closed, '.2f')}. Against the "
        f"majority votes of {best_model} it wins {router.wins} queries and loses {router.losses} (exact McNemar p = "
        f"{router.p_value:.5g})."
    )


def ceiling_parts(report: CeilingReport) -> list[TextTable | str]:
    """Return what `ceiling` prints: the verdict, the figures behind it, and the next step."""
    matrix = report.matrix
    accuracies = [[model, number(accuracy)] for model, accuracy in report.accuracies.items()]
    parts: list[TextTable | str] = [
        f"Verdict: {report.label}. {report.message}",
        f"{matrix.benchmark}: {len(matrix.ids):,} queries, {len(matrix.models)} models, K = {report.k}",
        *matrix.notes,
        TextTable("Models", ["Model", "Accuracy"], accuracies),
        _figure_table(report),
    ]
    if len(report.pairs) > 1:
        parts.append(_pair_table(report.pairs))
    if report.router:
        parts.append(_router_sentences(report.router, report.best_model))
    return [*parts, f"Next: {_NEXT_STEPS[report.label]}"]
