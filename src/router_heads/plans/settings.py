"""What a user asks of the search."""

import math
from dataclasses import dataclass, field

from router_heads.errors import InputError
from router_heads.plans.predictors.stacked import StackedRegressions
from router_heads.plans.rows import left_out
from router_heads.storage.documents import python_value
from router_heads.training.runs.components import class_path

DEFAULT_PREDICTOR = StackedRegressions.kind
TOLERANCES = (0.0, 0.5, 1.0, 2.0, 5.0)


def checked_within(within: float) -> float:
    """Return a tolerance as a float, and refuse one that is not a number of points from 0 to 100."""
    within = python_value(within)
    if isinstance(within, bool) or not isinstance(within, int | float) or not (0 <= within <= 100):
        raise InputError(f"--within takes the points of quality that may be lost, from 0 to 100; got {within!r}.")
    return math.fabs(within)


def _checked_limit(limit: float | None, flag: str, meaning: str) -> float | None:
    """Return an optional limit as a float, and refuse one that is not a finite number above 0."""
    limit = python_value(limit)
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not (0 < limit < math.inf):
        raise InputError(f"{flag} takes {meaning}, above 0; got {limit!r}.")
    return float(limit)


@dataclass(frozen=True)
class SearchSettings:
    """What the search looks for, and what it may use. Each field is a flag of `auto` and `search`.

    Args:
        within: The points of quality, out of 100, that the plan may lose against the reference.
        reference: A model's name; by default the best on the train and validation rows.
        direct: Allow only plans that make one call.
        without: Inputs that production will not have, such as `category` or `logprob`.
        predictor: What predicts each model's quality for the plans: a built-in predictor such as `knn`, the
            name of a pool's objective, or a subclass of `Predictor` or `PoolObjective` or its import path.
        escalate_unusable: Let the reference answer in place of JSON or a tool call that breaks the request's schema.
        proven: Activate the plan that is within the tolerance with 95% confidence, and not only on average.
        budget: Activate the plan with the best quality for this mean cost of an input.
        max_seconds: Allow only plans whose 95th percentile of time is within this.
    """

    within: float = 1.0
    reference: str | None = None
    direct: bool = False
    without: list[str] = field(default_factory=list)
    predictor: str = DEFAULT_PREDICTOR
    escalate_unusable: bool = False
    proven: bool = False
    budget: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "within", checked_within(self.within))
        object.__setattr__(self, "direct", bool(self.direct))
        object.__setattr__(self, "escalate_unusable", bool(self.escalate_unusable))
        object.__setattr__(self, "proven", bool(self.proven))
        object.__setattr__(self, "budget", _checked_limit(self.budget, "--budget", "the mean cost of one input"))
        object.__setattr__(self, "max_seconds", _checked_limit(self.max_seconds, "--max-seconds", "a time in seconds"))
        if self.proven and self.budget is not None:
            raise InputError(
                "--proven asks for the cheapest plan that is proven to keep the tolerance, and --budget for the best "
                "plan at a cost. Give one of them."
            )
        without = [self.without] if isinstance(self.without, str) else self.without
        object.__setattr__(self, "without", sorted(left_out(without)))
        if isinstance(self.predictor, type):
            object.__setattr__(self, "predictor", class_path(self.predictor))
        if not isinstance(self.predictor, str):
            raise InputError(f"--predictor takes a name or a class; got a {type(self.predictor).__name__}.")

    @property
    def tolerances(self) -> list[float]:
        """The tolerances that get a plan, from the strictest: the standard ones and `within`."""
        return sorted({*TOLERANCES, self.within})
