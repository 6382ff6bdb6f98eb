"""What a plan is charged: its calls, and its own encoder and heads."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from router_heads.errors import listing
from router_heads.pairs.pool import Pool
from router_heads.plans.plan import Plan
from router_heads.plans.rows import PoolRows
from router_heads.protocol.cost import CALLS, Costs

PRICED = "priced"
UNPRICED = "unpriced"
HOW_TO_PRICE = "Give costs with a column `cost`, --cost COLUMN or --prices FILE."


@dataclass(frozen=True)
class PlanPricing:
    """Without costs, two models are compared by the calls to the reference, and more by their quality alone."""

    kind: str
    unit: str | None
    encoder: float = 0.0
    head: float = 0.0
    note: str | None = None

    @classmethod
    def of(cls, pool: Pool, reference: str) -> "PlanPricing":
        lacking = [model.name for model in pool.models if model.cost is None]
        if not lacking:
            ((unit, parts),) = pool.about.costs.items()
            return cls(PRICED, unit, parts["encoder"], parts["head"])
        cause = "The log has no costs" if len(lacking) == len(pool.models) else f"{listing(lacking)} has no cost"
        if len(pool.models) == 2:
            return cls(
                CALLS, CALLS, note=f"{cause}, so plans are compared by their calls to {reference}. {HOW_TO_PRICE}"
            )
        return cls(
            UNPRICED, None, note=f"{cause}, so the plan is chosen by quality alone, with no saving. {HOW_TO_PRICE}"
        )

    def applied(self, rows: PoolRows, reference: str) -> PoolRows:
        if self.kind == PRICED:
            return rows
        is_charged = [self.kind == CALLS and model == reference for model in rows.models]
        return replace(rows, costs=np.tile(np.array(is_charged, dtype=float), (len(rows), 1)))

    def overhead(self, plan: Plan, branches: Collection[str]) -> float:
        """Return what deciding costs an input. `branches` are those that the plan reads."""
        return Costs(encoder=self.encoder, head=self.head).of_router(branches, heads=bool(plan.stages)).overhead
