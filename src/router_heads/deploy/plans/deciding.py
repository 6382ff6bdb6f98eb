"""The deciding step: from what is known so far to the model to call. Evaluation and deployment both drive it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from router_heads.deploy.plans.known import LOT, Columns, Known
from router_heads.deploy.plans.predictor import Predictor
from router_heads.protocol.plan import AGREEMENT, DIRECT, MIX, Plan, cascade_score, direct_choice

DONE = -1  # answer with the model that was called last
Ask = Callable[[str, np.ndarray], Columns]  # a model's answers to some rows


def _first_call(plan: Plan, predictor: Predictor, known: Known) -> np.ndarray:
    if plan.kind == MIX:
        return (known.inputs[LOT] < plan.thresholds[0]).astype(int)
    if plan.kind == DIRECT:
        predicted = predictor.qualities(known)
        lines = [predictor.costs[model] for model in plan.models]
        qualities = np.column_stack([predicted[model] for model in plan.models])
        costs = np.column_stack([line.mean * line.relative(known) for line in lines])
        return direct_choice(qualities, costs, plan.thresholds[0])
    return np.zeros(len(known), dtype=int)


def _goes_on(plan: Plan, predictor: Predictor, known: Known) -> np.ndarray:
    calls = len(known.called)
    if plan.kind == AGREEMENT:
        return np.ones(len(known), dtype=bool) if calls == 1 else ~predictor.answers_agree(known)
    predicted = predictor.qualities(known)
    last = plan.models[-1]
    relative_cost = predictor.costs[last].relative(known)
    lots = known.inputs[LOT] if plan.draws_lots else 0
    scores = cascade_score(predicted[known.called[-1]], predicted[last], relative_cost, lots)
    return scores > plan.thresholds[calls - 1]


def next_calls(plan: Plan, predictor: Predictor, known: Known) -> np.ndarray:
    """For each input, the position in `plan.models` of the model to call, or `DONE`."""
    if not known.called:
        return _first_call(plan, predictor, known)
    if known.called[-1] not in plan.answers_read:
        return np.full(len(known), DONE)
    calls = np.where(_goes_on(plan, predictor, known), len(known.called), DONE)
    if plan.kind == AGREEMENT:
        return calls
    latest = known.called[-1]
    return np.where(predictor.must_escalate(latest, known.answers[latest]), len(plan.models) - 1, calls)


@dataclass(frozen=True)
class Paths:
    """Where a plan took each input."""

    models: list[str]
    called: np.ndarray  # (inputs, models) flags. Calls go in the order of the models, so the last one answers.

    @property
    def answered_by(self) -> np.ndarray:
        return np.asarray((self.called * np.arange(len(self.models))).max(axis=1))

    @property
    def shares(self) -> dict[str, float]:
        """Of the inputs that each model answers."""
        counts = np.bincount(self.answered_by, minlength=len(self.models))
        return dict(zip(self.models, (counts / len(self.called)).tolist(), strict=True))


def replay(plan: Plan, predictor: Predictor, inputs: Columns, ask: Ask) -> Paths:
    """Take a batch through the plan. `ask` is asked only for the calls that the plan makes and reads."""
    start = Known(inputs)
    called = np.zeros((len(start), len(plan.models)), dtype=bool)
    waiting = [(np.arange(len(start)), start)]
    while waiting:
        rows, known = waiting.pop()
        calls = next_calls(plan, predictor, known)
        for position in np.unique(calls[calls != DONE]):
            own = calls == position
            model = plan.models[position]
            called[rows[own], position] = True
            if model in plan.answers_read:
                waiting.append((rows[own], known.take(own).with_answers(model, ask(model, rows[own]))))
    return Paths(plan.models, called)
