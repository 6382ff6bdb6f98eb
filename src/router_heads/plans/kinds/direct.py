"""The plan that picks one model from the input, before any call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from router_heads.plans.kinds.single import Single
from router_heads.plans.known import Known
from router_heads.plans.plan import Plan, Refitted, Trials
from router_heads.plans.predictor import CostLine, FittedPredictor, Qualities

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold

PRICES = np.append(0, np.geomspace(0.003, 10, 48))  # the quality that the most expensive model's mean cost is worth


def _choices(
    models: list[str], predicted: Qualities, lines: Mapping[str, CostLine], known: Known, prices: Sequence[float]
) -> np.ndarray:
    """Return the position of the model with the highest predicted quality less its priced cost, as `(prices, rows)`."""
    qualities = np.column_stack([predicted[model] for model in models])
    costs = np.column_stack([lines[model].mean * lines[model].relative(known) for model in models])
    return np.array([(qualities - price * costs).argmax(axis=1) for price in prices])


@dataclass(frozen=True)
class Direct(Plan):
    """Call the model with the highest predicted quality − `price` × predicted cost."""

    kind = "direct"
    rank = 30
    legend = "A | B: picked from the input."

    price: float  # the quality, on the 0-1 scale, that one unit of cost is worth

    @property
    def words(self) -> str:
        return f"Pick {', '.join(self.models[:-1])} or {self.models[-1]} from the input"

    @property
    def stages(self) -> list[list[str]]:
        return [[]]

    def first_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        return np.asarray(_choices(self.models, predictor.qualities(known), predictor.costs, known, [self.price])[0])

    def refitted(self, out_of_fold: "OutOfFold") -> Refitted:
        """Return the plan with only the models that the refitted predictor ever picks."""
        lines = out_of_fold.predictor.costs
        choices = _choices(self.models, out_of_fold.refitted[()], lines, out_of_fold.known, [self.price])
        models = [self.models[position] for position in np.unique(choices)]
        plan = Direct(models, self.price) if len(models) > 1 else Single(models)
        return Refitted(plan, float((choices == choices.max()).mean()))

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield a plan at each price for every two models, and for all of them, if the input predicts anything."""
        if () not in out_of_fold.predicted:
            return
        lines = out_of_fold.predictor.costs
        prices = np.unique(PRICES / (max(line.mean for line in lines.values()) or np.inf))
        every_model = out_of_fold.rows.models
        subsets = [list(two) for two in combinations(every_model, 2)]
        if len(every_model) > 2:
            subsets.append(every_model)
        for models in subsets:
            choices = _choices(models, out_of_fold.predicted[()], lines, out_of_fold.known, prices.tolist())
            is_varied = np.ptp(choices, axis=1) > 0  # any other candidate is a single model
            plans = [cls(models, price) for price in prices[is_varied].tolist()]
            if plans:
                refits = [partial(plan.refitted, out_of_fold) for plan in plans]
                yield Trials(plans[0], refits, *out_of_fold.one_call(models, choices[is_varied]))
