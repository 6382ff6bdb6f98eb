"""The plan that shares the inputs between two models at random. It is the floor that learning must beat."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from router_heads.plans.known import LOT, Known
from router_heads.plans.plan import SHARES, Plan, Refitted, Trials
from router_heads.plans.predictor import FittedPredictor

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold

# Where nearly all inputs go to the more expensive model, each further percent is a large part of the saving.
_SHARES = np.union1d(SHARES, np.arange(80, 100) / 100)


@dataclass(frozen=True)
class Mix(Plan):
    """Call the second model for a `share` of the inputs, picked by a hash of each, and the first for the rest."""

    kind = "mix"
    rank = 10
    model_counts = (2,)
    sign = " / "
    legend = "A / B: at random."

    share: float

    @property
    def words(self) -> str:
        return f"Send {self.share:.0%} to {self.models[1]} at random and the rest to {self.models[0]}"

    @property
    def reads_lot(self) -> bool:
        return True

    def first_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        return (known.inputs[LOT] < self.share).astype(int)

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield the mixes of every two models at each share, if there is an input to hash.

        A mix is judged by what it gives on average, since which inputs its hash picks is only noise.
        """
        if not out_of_fold.has_lots:
            return
        weights = np.column_stack([1 - _SHARES, _SHARES])
        for models in map(list, combinations(out_of_fold.rows.models, 2)):
            plans = [cls(models, share) for share in _SHARES.tolist()]
            refits = [partial(Refitted, plan, plan.share) for plan in plans]
            qualities, costs, too_slow = out_of_fold.each_alone(models)
            too_slow = None if too_slow is None else weights @ too_slow
            yield Trials(plans[0], refits, weights @ qualities, weights @ costs, too_slow)
