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

    def refitted(self, open_rows: "OutOfFold") -> Refitted:
        """Return the plan with only the models that the refitted predictor ever picks."""
        lines = open_rows.predictor.costs
        choices = _choices(self.models, open_rows.refitted[()], lines, open_rows.known, [self.price])
        models = [self.models[position] for position in np.unique(choices)]
        plan = Direct(models, self.price) if len(models) > 1 else Single(models)
        return Refitted(plan, float((choices == choices.max()).mean()))

    @classmethod
    def candidates(cls, open_rows: "OutOfFold") -> Iterator[Trials]:
        """Yield a plan at each price for every two models, and for all of them, if the input predicts anything."""
        if () not in open_rows.predicted:
            return
        lines = open_rows.predictor.costs
        prices = np.unique(PRICES / (max(line.mean for line in lines.values()) or np.inf))
        every_model = open_rows.rows.models
        subsets = [list(two) for two in combinations(every_model, 2)]
        if len(every_model) > 2:
            subsets.append(every_model)
        for models in subsets:
            choices = _choices(models, open_rows.predicted[()], lines, open_rows.known, prices.tolist())
            is_varied = np.ptp(choices, axis=1) > 0  # any other candidate is a single model
            plans = [cls(models, price) for price in prices[is_varied].tolist()]
            if plans:
                refits = [partial(plan.refitted, open_rows) for plan in plans]
                yield Trials(plans[0], refits, *open_rows.one_call(models, choices[is_varied]))
