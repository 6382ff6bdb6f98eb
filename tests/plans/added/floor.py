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

    def _refitted(self, out_of_fold):
        return Refitted(self, float(np.mean(self._choices(out_of_fold.refitted[()]) == len(self.models) - 1)))

    @classmethod
    def candidates(cls, out_of_fold):
        if () in out_of_fold.predicted:
            plans = [cls(out_of_fold.rows.models, floor) for floor in (0.5, 0.9)]
            choices = np.array([plan._choices(out_of_fold.predicted[()]) for plan in plans])
            refits = [partial(plan._refitted, out_of_fold) for plan in plans]
            yield Trials(plans[0], refits, *out_of_fold.one_call(plans[0].models, choices))
