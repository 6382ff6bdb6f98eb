"""What a user asks of the search."""

import math
from dataclasses import dataclass, field

from router_heads.errors import InputError, unknown
from router_heads.plans.predictor import Predictor
from router_heads.plans.predictors.stacked import StackedRegressions
from router_heads.plans.rows import left_out
from router_heads.storage.documents import python_value

DEFAULT_PREDICTOR = StackedRegressions.kind
TOLERANCES = (0.0, 0.5, 1.0, 2.0, 5.0)


def checked_within(within: float) -> float:
    within = python_value(within)
    if isinstance(within, bool) or not isinstance(within, int | float) or not (0 <= within <= 100):
        raise InputError(f"--within takes the points of quality that may be lost, from 0 to 100; got {within!r}.")
    return math.fabs(within)


@dataclass(frozen=True)
class SearchSettings:
    """Each field is a flag of `auto` and `search`.

    Args:
        within: The points of quality, out of 100, that the plan may lose against the reference.
        reference: A model's name; by default the best on the train and validation rows.
        direct: Allow only plans that make one call.
        without: Inputs that production will not have, such as `category` or `logprob`.
        predictor: What predicts each model's quality for the plans: `stacked` or `ridge`.
        escalate_unusable: Let the reference answer in place of JSON or a tool call that breaks the request's schema.
    """

    within: float = 1.0
    reference: str | None = None
    direct: bool = False
    without: list[str] = field(default_factory=list)
    predictor: str = DEFAULT_PREDICTOR
    escalate_unusable: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "within", checked_within(self.within))
        object.__setattr__(self, "direct", bool(self.direct))
        object.__setattr__(self, "escalate_unusable", bool(self.escalate_unusable))
        without = [self.without] if isinstance(self.without, str) else self.without
        object.__setattr__(self, "without", sorted(left_out(without)))
        names = [DEFAULT_PREDICTOR, *Predictor.members()]
        if self.predictor not in names:
            raise unknown("predictor", self.predictor, names)

    @property
    def reads_heads(self) -> bool:
        """Whether the predictor can use a study's trained heads, which only the default one does."""
        return self.predictor == DEFAULT_PREDICTOR

    @property
    def tolerances(self) -> list[float]:
        return sorted({*TOLERANCES, self.within})
