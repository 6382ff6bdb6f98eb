"""What each scorer pays for, in the unit that an evaluation uses."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.evaluation.pairs.scorers import Scorer
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Split
from router_heads.protocol.cost import Costs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CostSettings:
    """The unit to report in (by default a pair's first), and components that replace the pair's own."""

    unit: str | None = None
    components: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PairPricing:
    unit: str | None = None
    costs: Costs | None = None
    per_row: bool = False

    @classmethod
    def for_pair(cls, pair: Pair, settings: CostSettings) -> "PairPricing":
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
        return split.column("large_cost") if self.per_row else None

    def of(self, scorer: Scorer) -> Costs | None:
        """Return what the scorer pays, or None if the pair has no costs."""
        if self.costs is None:
            return None
        heads = len(scorer.checkpoints)
        if scorer.branches and not heads:  # a regression counts as one
            heads = 1
        return self.costs.of_router(scorer.branches, heads)
