"""Runs every scorer of one pair through the protocol, with its costs: first on validation, then on test."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from router_heads.data.pair import Pair
from router_heads.data.pool import Split
from router_heads.errors import InputError, listing, unknown
from router_heads.protocol.cost import Costs
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.policies import Curve
from router_heads.protocol.selection import Spread
from router_heads.protocol.thresholds import OperatingRule, Thresholds
from router_heads.studies.scorers import Scorer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CostSettings:
    """The unit to report in (by default a pair's first), and components that replace the pair's own."""

    unit: str | None = None
    components: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PairPricing:
    """The costs of a pair in one unit. `unit` and `costs` are None if it has none."""

    unit: str | None = None
    costs: Costs | None = None
    per_row: bool = False  # whether each row has its own cost of calling the large model

    @classmethod
    def for_pair(cls, pair: Pair, settings: CostSettings) -> "PairPricing":
        """Return the pair's costs in the settings' unit, with the settings' components in place of the stored ones."""
        for name, value in settings.components.items():
            if name not in asdict(Costs()):
                raise unknown("cost component", name, asdict(Costs()))
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise InputError(f"The {name} cost must be a number; got {value!r}.")
        unit = settings.unit or next(iter(pair.costs), "units")
        if unit not in pair.costs and "large" not in settings.components:
            if pair.costs:
                raise InputError(f"The pair {pair.name!r} has costs in {listing(pair.costs)}, and none in {unit!r}.")
            if settings.unit or settings.components:
                log.warning("The pair %r has no costs, so the cost settings do nothing without cost.large.", pair.name)
            return cls()
        costs = replace(pair.costs.get(unit, Costs()), **settings.components)
        return cls(unit, costs, unit == pair.about.row_cost_unit and "large" not in settings.components)

    def row_costs(self, split: Split) -> np.ndarray | None:
        """Return each row's cost of calling the large model, or None if one cost serves for all."""
        return split.column("large_cost") if self.per_row else None

    def of(self, scorer: Scorer) -> Costs | None:
        """Return what the scorer pays, or None if the pair has no costs."""
        if self.costs is None:
            return None
        heads = len(scorer.checkpoints)
        if scorer.branches and not heads:  # a regression costs as much as one head
            heads = 1
        return self.costs.of_router(scorer.branches, heads)


@dataclass
class ScorerResult:
    """One scorer's thresholds and their figures, with the costs and the rule that chose its operating point."""

    scorer: Scorer
    costs: Costs | None
    rule: OperatingRule
    thresholds: Thresholds

    def curve(self, split: str) -> Curve:
        """Return the curve of its policies on `validation` or `test`."""
        curve: Curve = getattr(self.thresholds, split)
        return curve

    def cost_curve(self, split: str) -> np.ndarray:
        """Return the cost for one input at each budget, or NaN if the pair has no costs."""
        curve = self.curve(split)
        return self.costs.per_input(curve.call, curve.spend) if self.costs else np.full(len(curve.call), np.nan)

    def _cost(self, split: str) -> float:
        """Return the cost for one input at the operating point, or NaN until the split is opened."""
        if getattr(self.thresholds, split) is None:
            return np.nan
        return float(self.cost_curve(split)[self.thresholds.budget])

    def figures(self) -> dict[str, float]:
        return self.thresholds.figures() | {f"{split}_cost": self._cost(split) for split in ("validation", "test")}


@dataclass(frozen=True)
class RouterSeeds:
    """One router over its seeds. The seed that is best on validation comes first: it is the one that is exported."""

    name: str
    results: list[ScorerResult]

    @classmethod
    def of(cls, name: str, results: Sequence[ScorerResult]) -> "RouterSeeds":
        """Return the router with its best seeds on validation first, and otherwise in the order given."""
        best_score25 = max(result.thresholds.validation_score25 for result in results)
        return cls(name, sorted(results, key=lambda result: result.thresholds.validation_score25 < best_score25 - TIE))

    @property
    def kind(self) -> str:
        return self.results[0].scorer.kind

    def spread(self, figure: str) -> Spread:
        """Return the mean and SD of a figure over the seeds."""
        return Spread.of(result.figures()[figure] for result in self.results)

    def mean(self, figure: str) -> float:
        return self.spread(figure).mean

    def curves(self, split: str, part: str) -> np.ndarray:
        """Return `(seeds, budgets)` of one `part` of the curves: `call`, `metric` or `cost`."""
        return np.array(
            [
                result.cost_curve(split) if part == "cost" else getattr(result.curve(split), part)
                for result in self.results
            ]
        )

    def test_calls(self) -> list[np.ndarray]:
        """Return for each seed which test rows it calls at its operating point."""
        return [np.asarray(result.thresholds.test_calls) for result in self.results]


@dataclass
class PairResults:
    """The results of every scorer on one pair, and the same results by router."""

    pair: Pair
    pricing: PairPricing
    rule: OperatingRule
    results: list[ScorerResult] = field(default_factory=list)
    routers: dict[str, RouterSeeds] = field(default_factory=dict)
    objective: str = ""  # the selected objective, or this pair's best one if it has no run of that
    featured: str = ""  # the router that the pair's verdict is about
    test: Split | None = None

    def add(self, scorer: Scorer, rule: OperatingRule | None = None) -> ScorerResult:
        """Fit a scorer's thresholds on validation, and keep and return its result."""
        validation = self.pair.validation
        costs = self.pricing.of(scorer)
        prices = self.pricing.row_costs(validation)
        rule = rule or self.rule
        thresholds = Thresholds.fit(scorer.score(validation), validation.outcomes, rule, costs, prices)
        self.results.append(ScorerResult(scorer, costs, rule, thresholds))
        return self.results[-1]

    def carry_to(self, test: Split) -> None:
        """Apply every scorer's validation thresholds to the test split."""
        self.test = test
        prices = self.pricing.row_costs(test)
        for result in self.results:
            result.thresholds = result.thresholds.to_test(result.scorer.score(test), test.outcomes, prices)

    @property
    def split(self) -> Split:
        """The latest split that has been opened."""
        return self.test or self.pair.validation

    @property
    def router(self) -> RouterSeeds:
        """The featured router, which the verdict is about."""
        return self.routers[self.featured]

    def alone(self, model: str) -> float:
        """Return the metric of the `small` or the `large` model alone, on the latest split."""
        return self.split.outcomes.metric(model == "large")
