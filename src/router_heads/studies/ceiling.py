"""The report on the oracle ceiling: whether any router could beat a pool's best single model.

The keys of its JSON are read by other people's scripts.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from router_heads.data.importing.matrix import Matrix
from router_heads.protocol.ceiling import RELIABLE_SAMPLES, ZERO, SampledOutcomes, ceiling_verdict
from router_heads.protocol.uncertainty import sign_test
from router_heads.storage.documents import json_object

_NOTES = {
    "clairvoyant_any": "the chance that any model is right; no router can reach it, since it includes luck",
    "routing_oracle": "a model is chosen on half of a query's samples and scored on the rest; biased down",
    "routing_oracle_naive": "chosen and scored on the same samples; biased up, so the truth lies between the two",
    "verdict_source": "the interval of routing_headroom, never its point",
}


@dataclass(frozen=True)
class GivenRouter:
    """The figures of a user's router. It wins or loses a query against the best single model's majority vote."""

    accuracy: float
    gap_closed: float  # NaN where there is no headroom
    wins: int
    losses: int

    @property
    def p_value(self) -> float:
        """The exact two-sided McNemar p-value of the wins against the losses."""
        return sign_test(self.wins, self.losses)

    def to_json(self) -> dict[str, Any]:
        discordant = self.wins + self.losses
        test = {
            "b_only_a": self.wins,
            "c_only_b": self.losses,
            "n_discordant": discordant,
            "p_exact": self.p_value,
            "chi2_cc": max(abs(self.wins - self.losses) - 1, 0) ** 2 / max(discordant, 1),
        }
        return {"accuracy": self.accuracy, "router_gap_closed": self.gap_closed, "mcnemar_vs_best_single": test}


@dataclass(frozen=True)
class PairCeiling:
    """The ceiling of routing between two of the pool's models."""

    small: str
    large: str
    routing_headroom: float
    routing_headroom_naive: float
    routing_oracle: float
    rescue: float
    harm: float
    oracle_cost: float  # NaN without costs
    efficient: bool | None = None  # whether no other pair beats it on ceiling and cost; None without costs


@dataclass(frozen=True)
class CeilingReport:
    """The ceiling of a pool, with its intervals, its pairs and the verdict's `label` and `message`."""

    matrix: Matrix
    k: int  # the samples for each query and model
    is_exact: bool  # whether the oracle enumerated every split of the samples
    accuracies: dict[str, float]  # by model
    best_model: str
    figures: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # of each figure
    pairs: list[PairCeiling]
    router: GivenRouter | None
    label: str
    message: str

    def _point_estimates(self) -> dict[str, float | str]:
        """Return the JSON's `point_estimates`: the figures without the votes', and some under further names."""
        figures = self.figures
        return {
            **{name: value for name, value in figures.items() if not name.startswith("vote")},
            "best_single_model": self.best_model,
            "routing_oracle_naive_biased": figures["routing_oracle_naive"],
            "winners_curse_bias": figures["routing_oracle_naive"] - figures["routing_oracle"],
            "clairvoyant_any_NOT_ACHIEVABLE": figures["clairvoyant_any"],
        }

    def to_json(self) -> dict[str, Any]:
        figures = self.figures
        document: dict[str, Any] = {
            "benchmark": self.matrix.benchmark,
            "level": self.matrix.level,
            "k": self.k,
            "crossfit_reliable": self.k >= RELIABLE_SAMPLES,
            "oracle_is_exact": self.is_exact,
            "n_queries": len(self.matrix.ids),
            "models": self.matrix.models,
            "per_model_accuracy": self.accuracies,
            "point_estimates": self._point_estimates(),
            "threshold_sensitivity_p>=0.5": {
                "routing_oracle": figures["vote_oracle"],
                "best_single": figures["vote_best_single"],
                "routing_headroom": figures["routing_headroom_thresh"],
            },
            "bootstrap_ci_95": {
                name: {"point": figures[name], "ci_lo": low, "ci_hi": high}
                for name, (low, high) in self.intervals.items()
            },
            "notes": _NOTES,
            "input_notes": self.matrix.notes,
            "pairs": self.pairs,
        }
        if self.router:
            document["trinity"] = self.router.to_json()
        document["verdict"] = {
            "label": self.label,
            "headroom_basis": "cross-fit" if self.k > 1 else "naive",
            "headroom_ci_95": self.intervals["routing_headroom"],
            "router_gap_closed": self.router.gap_closed if self.router else None,
            "message": self.message,
        }
        return json_object(document)


def _given_router(outcomes: np.ndarray, best_votes: np.ndarray, figures: dict[str, float]) -> GivenRouter:
    """Compare a router's outcome on each query with the best single model's vote, and with the headroom."""
    accuracy = float(outcomes.mean())
    gain = accuracy - figures["best_single_crossfit"]
    headroom = figures["routing_headroom"]
    return GivenRouter(
        accuracy=accuracy,
        gap_closed=gain / headroom if headroom > ZERO else np.nan,
        wins=int((outcomes > best_votes).sum()),
        losses=int((outcomes < best_votes).sum()),
    )


def _pairs(matrix: Matrix, pool: SampledOutcomes, pool_figures: dict[str, float]) -> list[PairCeiling]:
    """Return the ceiling of every two models, the most headroom first.

    The small model is the cheaper one or, without costs, the weaker.
    """
    priced = all(model in matrix.costs for model in matrix.models)
    costs = np.array([matrix.costs[model] if priced else np.nan for model in matrix.models])
    pairs = []
    for two_models in combinations(range(len(matrix.models)), 2):
        figures = (
            pool_figures
            if len(costs) == 2
            else SampledOutcomes(pool.outcomes[:, two_models], pool.seed, draws=64).figures()
        )
        small, large = sorted(two_models, key=lambda model: costs[model] if priced else pool.p[:, model].mean())
        p_small = pool.p[:, small]
        p_large = pool.p[:, large]
        pair = PairCeiling(
            small=matrix.models[small],
            large=matrix.models[large],
            routing_headroom=figures["routing_headroom"],
            routing_headroom_naive=figures["routing_headroom_naive"],
            routing_oracle=figures["routing_oracle"],
            rescue=((1 - p_small) * p_large).mean(),
            harm=(p_small * (1 - p_large)).mean(),
            oracle_cost=costs[small] + (p_large > p_small).mean() * costs[large],
        )
        pairs.append(pair)
    if priced:
        pairs = _with_efficiency(pairs)
    return sorted(pairs, key=lambda pair: (-round(pair.routing_headroom, 9), np.nan_to_num(pair.oracle_cost)))


def _with_efficiency(pairs: list[PairCeiling]) -> list[PairCeiling]:
    """Return the pairs with `efficient` set.

    A pair is efficient if no other has a higher ceiling at no more cost, or the same ceiling at less.
    """
    ceilings = np.array([pair.routing_oracle for pair in pairs])
    costs = np.array([pair.oracle_cost for pair in pairs])
    marked = []
    for pair in pairs:
        no_worse = (ceilings >= pair.routing_oracle) & (costs <= pair.oracle_cost)
        better = (ceilings > pair.routing_oracle) | (costs < pair.oracle_cost)
        marked.append(replace(pair, efficient=not (no_worse & better).any()))
    return marked


def ceiling_report(matrix: Matrix, router: np.ndarray | None, *, deterministic: bool, seed: int) -> CeilingReport:
    """Return the ceiling of the matrix's models. `router` is the outcome of a user's router on each query, if any.

    `deterministic` declares that repeated samples would not differ, so that one sample can give a verdict.
    """
    order = np.lexsort(matrix.outcomes.reshape(len(matrix.ids), -1).T)  # so that the file's order changes no draw
    pool = SampledOutcomes(matrix.outcomes[order], seed)
    figures = pool.figures()
    intervals = pool.intervals()
    means = pool.p.mean(axis=0)
    best = int(np.round(means, 12).argmax())
    given_router = None if router is None else _given_router(router[order], pool.p[:, best] >= 0.5, figures)
    label, message = ceiling_verdict(
        intervals["routing_headroom"],
        figures["routing_headroom_naive"],
        given_router.gap_closed if given_router else None,
        len(order),
        pool.k,
        deterministic,
    )
    return CeilingReport(
        matrix=matrix,
        k=pool.k,
        is_exact=pool.exact,
        accuracies=dict(zip(matrix.models, means, strict=True)),
        best_model=matrix.models[best],
        figures=figures,
        intervals=intervals,
        pairs=_pairs(matrix, pool, figures),
        router=given_router,
        label=label,
        message=message,
    )
