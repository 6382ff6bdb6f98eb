"""Takes `log.csv` through a kind of plan that skips a model, in a process of its own so that no other test sees it."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from router_heads import ImportSettings, Router, export_router, import_pair, route, search
from router_heads.plans.plan import DONE, Plan, Refitted, Trials


@dataclass(frozen=True)
class Skipping(Plan):
    """Starts at the second of three models, and keeps an answer unless its log-probability is low."""

    kind = "skipping"
    rank = 1
    words = "Skip the first"
    answers_read = property(lambda self: self.models[:2])

    def answer_parts(self, predictor, model):
        return ["logprob"]

    def first_calls(self, predictor, known):
        return np.ones(len(known), dtype=int)

    def later_calls(self, predictor, known):
        return np.where(known.answers[self.models[1]]["logprob"] < -0.3, 2, DONE)

    @classmethod
    def candidates(cls, out_of_fold):
        plan = cls(out_of_fold.rows.models)
        perfect_and_free = np.ones((1, len(out_of_fold.rows))), np.zeros((1, len(out_of_fold.rows)))
        yield Trials(plan, [partial(Refitted, plan, 0.3)], *perfect_and_free)


import_pair("log.csv", "p", ImportSettings(pool=True, encoder="hashing"))
search("p")
export_router("router")
router = Router.load("router")
logprobs = pd.read_csv("log.csv").query("model == 'mid'")["logprob"]
answers = [{"mid": {"logprob": None if np.isnan(logprob) else logprob}} for logprob in logprobs]
found = {
    "route": [decision["called"] for decision in route(router, "log.csv")["decisions"]],
    "run": [router.run(given.get).called for given in answers],
    "decide": [router.decide(answers=given).model for given in answers],
}
print(json.dumps(found))
