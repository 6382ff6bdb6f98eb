"""The plan that always uses one model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from router_heads.plans.plan import Plan, Refitted, Trials

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold


@dataclass(frozen=True)
class Single(Plan):
    """Always call the one model in `models`."""

    kind = "single"
    rank = 0
    model_counts = (1,)

    @property
    def words(self) -> str:
        return f"Always use {self.models[0]}"

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield one plan for each model."""
        models = out_of_fold.rows.models
        plans = [cls([model]) for model in models]
        yield Trials(plans[0], [partial(Refitted, plan, 1.0) for plan in plans], *out_of_fold.each_alone(models))
