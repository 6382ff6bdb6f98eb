"""A plan: which models an input is put to, and whose answer is used. That is always the last one called."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

SINGLE = "single"
MIX = "mix"
AGREEMENT = "agreement"
DIRECT = "direct"
CASCADE = "cascade"
KINDS = (SINGLE, MIX, AGREEMENT, DIRECT, CASCADE)  # from the simplest
# The verdicts on a plan.
SWITCH = "switch"
ROUTE = "route"
PROMISING = "promising"
DO_NOT_ROUTE = "do_not_route"
ALWAYS = -1e9  # a threshold below every score
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Plan:
    """`models` go from the cheapest to the dearest.

    `thresholds` holds a mix's share of its second model, a direct plan's price of a unit of cost in quality, or for
    each stage of a cascade but the last the score above which it goes on.
    """

    kind: str
    models: list[str]
    thresholds: list[float] = field(default_factory=list)
    draws_lots: bool = False  # whether a hash of the input has a say: in a mix, or where a cascade's scores tie

    @property
    def complexity(self) -> tuple[int, int]:
        return KINDS.index(self.kind), len(self.models)

    @property
    def stages(self) -> list[list[str]]:
        """For each point at which it needs predicted qualities, the models that have answered by then."""
        if self.kind == DIRECT:
            return [[]]
        if self.kind == CASCADE:
            return [self.models[:count] for count in range(1, len(self.models))]
        return []

    @property
    def answers_read(self) -> list[str]:
        """The models whose answers may be followed by another call."""
        return self.models[:-1] if self.kind in (AGREEMENT, CASCADE) else []

    @property
    def words(self) -> str:
        first = self.models[0]
        last = self.models[-1]
        if self.kind == SINGLE:
            return f"Always use {first}"
        if self.kind == MIX:
            return f"Send {self.thresholds[0]:.0%} to {last} at random and the rest to {first}"
        if self.kind == DIRECT:
            return f"Pick {', '.join(self.models[:-1])} or {last} from the input"
        if len(self.models) == 2:
            return f"Ask {first} first and {last} when it is unsure"
        if self.kind == AGREEMENT:
            return f"Ask {first} and {self.models[1]}, and {last} when they differ"
        if self.thresholds[0] == ALWAYS:
            return f"Ask {first} and {self.models[1]}, and {last} when they are unsure"
        return f"Ask {first} first, {self.models[1]} when it is unsure, and {last} when still unsure"


def direct_choice(qualities: np.ndarray, costs: np.ndarray, price: float) -> np.ndarray:
    """For each row of the predictions, `(rows, models)`, the column of the model to call."""
    return np.asarray((qualities - price * costs).argmax(axis=1))


def cascade_score(now: np.ndarray, last: np.ndarray, relative_cost: np.ndarray, lots: ArrayLike) -> np.ndarray:
    """What going on would gain for its cost, from the predicted quality of this answer and of the last model's."""
    return np.asarray((last - now) / relative_cost + _TIE_BREAK * np.asarray(lots))
