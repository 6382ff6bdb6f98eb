"""The ceiling's report in words."""

from typing import Any

from router_heads.reports.text_table import TextTable, number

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


def _pair_table(pairs: list[dict[str, Any]]) -> TextTable:
    rows = [
        [pair["small"], pair["large"]]
        + [number(pair[name], ".3f") for name in ("routing_headroom", "routing_oracle", "rescue", "harm")]
        + [number(pair["oracle_cost"], ".3g"), "yes" if pair["efficient"] else ""]
        for rank, pair in enumerate(pairs)
        if rank < MOST_PAIRS or pair["efficient"]
    ]
    note = (
        f"{len(rows)} of {len(pairs)} pairs. The cost is the small model's plus the calls that a perfect router makes. "
        "Train an efficient pair: no other has a higher ceiling for less."
    )
    if not any(pair["efficient"] for pair in pairs):
        note += " That needs a cost for every model (--cost)."
    return TextTable(
        "Pairs by headroom",
        ["Small", "Large", "Headroom", "Ceiling", "Rescue", "Harm", "Cost", "Efficient"],
        rows,
        note,
        2,
    )


def ceiling_parts(report: dict[str, Any]) -> list[TextTable | str]:
    def row(name: str) -> list[str]:
        found = report["bootstrap_ci_95"][name]
        return [name, _FIGURES[name], number(found["point"]), f"{found['ci_lo']:.4f} to {found['ci_hi']:.4f}"]

    size = f"{report['n_queries']:,} queries, {len(report['models'])} models, K = {report['k']}"
    note = "With K = 1 nothing can be held out, and the naive figures stand in." if report["k"] == 1 else ""
    parts: list[TextTable | str] = [f"{report['benchmark']}: {size}", *report["input_notes"]]
    parts.append(
        TextTable("Models", ["Model", "Accuracy"], [[m, number(a)] for m, a in report["per_model_accuracy"].items()])
    )
    parts.append(
        TextTable("Ceiling", ["Figure", "Meaning", "Value", "95% interval"], list(map(row, _FIGURES)), note, 2)
    )
    if len(report["pairs"]) > 1:
        parts.append(_pair_table(report["pairs"]))
    router = report.get("trinity")
    if router:
        test = router["mcnemar_vs_best_single"]
        parts.append(
            f"The router scores {router['accuracy']:.4f}; gap closed: {number(router['router_gap_closed'], '.2f')}. "
            f"Against the votes of {report['point_estimates']['best_single_model']} it wins {test['b_only_a']} queries "
            f"and loses {test['c_only_b']} (exact McNemar p = {test['p_exact']:.5g})."
        )
    return [*parts, f"Verdict: {report['verdict']['label']}. {report['verdict']['message']}"]
