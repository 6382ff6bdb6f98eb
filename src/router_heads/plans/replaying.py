"""Takes stored rows through chosen plans, by the step that a deployment drives."""

from dataclasses import dataclass, replace

import numpy as np

from router_heads.errors import InputError
from router_heads.pairs.pool import Pool, Split
from router_heads.plans.choice import StoredChoice
from router_heads.plans.known import HEADS, take
from router_heads.plans.plan import Paths, Plan, replay
from router_heads.plans.rows import PoolRows, read_rows


@dataclass(frozen=True)
class Replayed:
    paths: Paths
    qualities: np.ndarray  # (rows,)
    costs: np.ndarray  # (rows,)


class Replayer:
    """Over the fair rows of one split."""

    def __init__(self, stored: StoredChoice, rows: PoolRows) -> None:
        choice = stored.choice
        self.choice = choice
        if choice.heads and stored.graph:
            rows = replace(rows, inputs={**rows.inputs, HEADS: choice.heads.outputs_for(stored.graph, rows.inputs)})
        self.rows = rows

    @classmethod
    def of_split(cls, stored: StoredChoice, pool: Pool, split: Split) -> "Replayer":
        choice = stored.choice
        rows = read_rows(pool, split, choice.settings.without)
        if not rows.fair.any():
            raise InputError(f"No {split.name} row of {pool.name!r} is fair and has every model's outcome.")
        return cls(stored, choice.pricing.applied(rows.take(np.flatnonzero(rows.fair)), choice.reference))

    def __call__(self, plan: Plan) -> Replayed:
        rows = self.rows
        own = self.rows.of_models(plan.models)
        paths = replay(plan, self.choice.predictor, rows.inputs, lambda model, some: take(rows.answers[model], some))
        qualities = own.outcomes[np.arange(len(rows)), paths.answered_by]
        return Replayed(paths, qualities, (own.costs * paths.called).sum(axis=1) + self.choice.overhead(plan))
