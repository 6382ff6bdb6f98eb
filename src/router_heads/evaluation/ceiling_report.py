"""The ceiling's report. Its keys are read by other people's scripts."""

from itertools import combinations
from typing import Any

import numpy as np

from router_heads.importing.matrices.matrix import Matrix
from router_heads.protocol.ceiling import SampledOutcomes
from router_heads.protocol.ceiling_verdict import RELIABLE_SAMPLES, ZERO, ceiling_verdict
from router_heads.protocol.uncertainty import sign_test

_NOTES = {
    "clairvoyant_any": "the chance that any model is right; no router can reach it, since it includes luck",
    "routing_oracle": "a model is chosen on half of a query's samples and scored on the rest; biased down",
    "routing_oracle_naive": "chosen and scored on the same samples; biased up, so the truth lies between the two",
    "verdict_source": "the interval of routing_headroom, never its point",
}


def _router(outcomes: np.ndarray, best_votes: np.ndarray, figures: dict[str, float]) -> dict[str, Any]:
    wins = int((outcomes > best_votes).sum())
    losses = int((outcomes < best_votes).sum())
    gain = outcomes.mean() - figures["best_single_crossfit"]
    headroom = figures["routing_headroom"]
    test = {"b_only_a": wins, "c_only_b": losses, "n_discordant": wins + losses, "p_exact": sign_test(wins, losses)}
    test["chi2_cc"] = max(abs(wins - losses) - 1, 0) ** 2 / max(wins + losses, 1)
    gap = float(gain / headroom) if headroom > ZERO else np.nan
    return {"accuracy": outcomes.mean(), "router_gap_closed": gap, "mcnemar_vs_best_single": test}


def _pairs(matrix: Matrix, pool: SampledOutcomes, whole: dict[str, float]) -> list[dict[str, Any]]:
    """Every pair, the most headroom first. The cheaper model is the small one or, without costs, the weaker."""
    priced = all(model in matrix.costs for model in matrix.models)
    costs = np.array([matrix.costs[model] if priced else np.nan for model in matrix.models])
    rows = []
    for both in combinations(range(len(matrix.models)), 2):
        figures = whole if len(costs) == 2 else SampledOutcomes(pool.outcomes[:, both], pool.seed, draws=64).figures()
        small, large = sorted(both, key=lambda model: costs[model] if priced else pool.p[:, model].mean())
        ours = pool.p[:, small]
        theirs = pool.p[:, large]
        row: dict[str, Any] = {"small": matrix.models[small], "large": matrix.models[large]}
        row |= {name: figures[name] for name in ("routing_headroom", "routing_headroom_naive", "routing_oracle")}
        row |= {"rescue": ((1 - ours) * theirs).mean(), "harm": (ours * (1 - theirs)).mean()}
        rows.append(row | {"oracle_cost": costs[small] + (theirs > ours).mean() * costs[large]})
    oracle, cost = (np.array([row[name] for row in rows]) for name in ("routing_oracle", "oracle_cost"))
    for row, own, price in zip(rows, oracle, cost, strict=True):
        beaten = (oracle >= own) & (cost <= price) & ((oracle > own) | (cost < price))
        row["efficient"] = not beaten.any() if priced else None
    return sorted(rows, key=lambda row: (-round(row["routing_headroom"], 9), np.nan_to_num(row["oracle_cost"])))


def ceiling_report(matrix: Matrix, router: np.ndarray | None, *, deterministic: bool, seed: int) -> dict[str, Any]:
    order = np.lexsort(matrix.outcomes.reshape(len(matrix.ids), -1).T)  # so that the file's order changes no draw
    pool = SampledOutcomes(matrix.outcomes[order], seed)
    figures = pool.figures()
    intervals = pool.intervals()
    means = pool.p.mean(axis=0)
    best = int(np.round(means, 12).argmax())
    report: dict[str, Any] = {
        "benchmark": matrix.benchmark,
        "level": matrix.level,
        "k": pool.k,
        "crossfit_reliable": pool.k >= RELIABLE_SAMPLES,
        "oracle_is_exact": pool.exact,
        "n_queries": len(matrix.ids),
        "models": matrix.models,
        "per_model_accuracy": dict(zip(matrix.models, means, strict=True)),
        "point_estimates": {name: value for name, value in figures.items() if not name.startswith("vote")}
        | {
            "best_single_model": matrix.models[best],
            "routing_oracle_naive_biased": figures["routing_oracle_naive"],
            "winners_curse_bias": figures["routing_oracle_naive"] - figures["routing_oracle"],
            "clairvoyant_any_NOT_ACHIEVABLE": figures["clairvoyant_any"],
        },
        "threshold_sensitivity_p>=0.5": {
            "routing_oracle": figures["vote_oracle"],
            "best_single": figures["vote_best_single"],
            "routing_headroom": figures["routing_headroom_thresh"],
        },
        "bootstrap_ci_95": {
            n: {"point": figures[n], "ci_lo": low, "ci_hi": high} for n, (low, high) in intervals.items()
        },
        "notes": _NOTES,
        "input_notes": matrix.notes,
        "pairs": _pairs(matrix, pool, figures),
    }
    gap = None
    if router is not None:
        report["trinity"] = _router(router[order], pool.p[:, best] >= 0.5, figures)
        gap = report["trinity"]["router_gap_closed"]
    interval = intervals["routing_headroom"]
    label, message = ceiling_verdict(
        interval, figures["routing_headroom_naive"], gap, len(order), pool.k, deterministic
    )
    basis = "cross-fit" if pool.k > 1 else "naive"
    report["verdict"] = {"label": label, "headroom_basis": basis, "headroom_ci_95": interval, "router_gap_closed": gap}
    report["verdict"]["message"] = message
    return report
