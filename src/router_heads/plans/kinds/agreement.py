"""The plan that asks two models, and a third where their answers differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from router_heads.features.agreement import agree
from router_heads.plans.known import Known
from router_heads.plans.plan import DONE, Plan, Refitted, Trials
from router_heads.plans.predictor import FittedPredictor

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold


@dataclass(frozen=True)
class Agreement(Plan):
    """Call the first two models. Keep the second's answer if they state the same result, and else call the third."""

    kind = "agreement"
    rank = 20
    model_counts = (3,)
    legend = "A = B? C: C when they differ."

    @property
    def words(self) -> str:
        return "Ask {} and {}, and {} when they differ".format(*self.models)

    @property
    def short(self) -> str:
        return "{} = {}? {}".format(*self.models)

    @property
    def answers_read(self) -> list[str]:
        return self.models[:2]

    def later_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        if len(known.called) == 1:
            return np.ones(len(known), dtype=int)
        return np.where(predictor.answers_agree(known), DONE, 2)

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield a plan for every three models of which the two cheaper have logged answers."""
        finals = out_of_fold.final_answers
        for first, second, last in combinations(out_of_fold.rows.models, 3):
            if first in finals and second in finals:
                plan = cls([first, second, last])
                same = agree(finals[first], finals[second])
                refit = partial(Refitted, plan, 1 - float(same.mean()))
                every_row = np.ones_like(same)
                yield Trials(plan, [refit], *out_of_fold.calls_in_turn(plan.models, every_row[None], ~same[None]))
