"""A kind of plan that the product lacks. A test copies this file into `plans/kinds/`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from router_heads.plans.plan import Plan, Refitted, Trials


@dataclass(frozen=True)
class Floor(Plan):
    """Call the cheapest model whose predicted quality reaches `floor`, or else the last."""

    kind = "floor"
    rank = 25
    sign = " ^ "
    legend = "A ^ B: B where A would be too weak."

    floor: float

    @property
    def words(self):
        return f"Use the cheapest model that is likely to score {self.floor:.0%}"

    @property
    def stages(self):
        return [[]]

    def _choices(self, predicted):
        is_enough = np.column_stack([predicted[model] >= self.floor for model in self.models])
        is_enough[:, -1] = True
        return is_enough.argmax(axis=1)

    def first_calls(self, predictor, known):
        return self._choices(predictor.qualities(known))

    def _refitted(self, open_rows):
        return Refitted(self, float(np.mean(self._choices(open_rows.refitted[()]) == len(self.models) - 1)))

    @classmethod
    def candidates(cls, open_rows):
        if () in open_rows.predicted:
            plans = [cls(open_rows.rows.models, floor) for floor in (0.5, 0.9)]
            choices = np.array([plan._choices(open_rows.predicted[()]) for plan in plans])
            refits = [partial(plan._refitted, open_rows) for plan in plans]
            yield Trials(plans[0], refits, *open_rows.one_call(plans[0].models, choices))
