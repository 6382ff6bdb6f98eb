"""Every plan that is tried, with each row's quality and cost under it, out of fold.

A candidate cascade holds, in place of each threshold, the share of the inputs at that stage that go on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from router_heads.deploy.plans.known import LOT, Known
from router_heads.features.agreement import agree
from router_heads.plans.predicting import Predictions, Qualities
from router_heads.plans.rows import PoolRows
from router_heads.protocol.plan import (
    AGREEMENT,
    ALWAYS,
    CASCADE,
    DIRECT,
    MIX,
    SINGLE,
    Plan,
    cascade_score,
    direct_choice,
)

SHARES = np.concatenate([[0.01, 0.02, 0.03, 0.04], np.arange(2, 20) / 40, np.arange(10, 20) / 20])
FIRST_SHARES = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0])
SECOND_SHARES = np.array([0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7])
PRICES = np.append(0, np.geomspace(0.003, 10, 48))  # the quality that the dearest model's mean cost is worth


@dataclass(frozen=True)
class Trials:
    """Plans of one kind over the same models."""

    plans: list[Plan]
    qualities: np.ndarray  # (plans, rows)
    costs: np.ndarray  # (plans, rows), of the calls


@dataclass(frozen=True)
class Refitted:
    plan: Plan
    last_share: float  # of the inputs that its last model answers


def threshold_for(scores: np.ndarray, share: float) -> float:
    """About this share of the scores lie above it. It lies between two of them, where round-off changes nothing."""
    distinct = np.unique(scores)
    if share >= 1 or not len(scores):
        return ALWAYS
    at = np.searchsorted(distinct, np.quantile(scores, 1 - share, method="lower"))
    return float(distinct[at : at + 2].mean()) if at + 1 < len(distinct) else float(distinct[at] - 1e-9)


class Candidates:
    def __init__(self, rows: PoolRows, predictions: Predictions, *, has_lots: bool) -> None:
        self.rows = rows
        self.predictions = predictions
        self.has_lots = has_lots
        lines = predictions.predictor.costs
        self.relative_costs = {model: line.relative(Known(rows.inputs)) for model, line in lines.items()}
        self.prices = np.unique(PRICES / (max(line.mean for line in lines.values()) or np.inf))

    def scores(self, predicted: Qualities, now: str, last: str, *, draws_lots: bool = True) -> np.ndarray:
        lots = self.rows.inputs[LOT] if draws_lots else 0
        return cascade_score(predicted[now], predicted[last], self.relative_costs[last], lots)

    def direct_choices(self, predicted: Qualities, models: list[str], prices: np.ndarray) -> np.ndarray:
        """`(prices, rows)`."""
        lines = self.predictions.predictor.costs
        qualities = np.column_stack([predicted[model] for model in models])
        costs = np.column_stack([lines[model].mean * self.relative_costs[model] for model in models])
        return np.array([direct_choice(qualities, costs, price) for price in prices])

    def _one_call(self, plans: list[Plan], choices: np.ndarray) -> Trials:
        """`choices` is `(plans, rows)`, of positions among the plans' models."""
        rows = np.arange(len(self.rows))
        columns = np.array([self.rows.models.index(model) for model in plans[0].models])[choices]
        return Trials(plans, self.rows.outcomes[rows, columns], self.rows.costs[rows, columns])

    def _unjudged(self, model: str) -> np.ndarray:
        """Flag the rows that a cascade sends from this model straight to its last, for want of a log-probability."""
        flags = self.predictions.predictor.must_escalate(model, self.rows.answers[model])
        return np.broadcast_to(flags, len(self.rows))

    def _in_turn(self, plans: list[Plan], *reached: np.ndarray) -> Trials:
        """`reached` has flags `(plans, rows)` for each model after the first."""
        first, *later = plans[0].models
        qualities = self.rows.outcome(first)
        costs = self.rows.cost(first)
        for model, flags in zip(later, reached, strict=True):
            qualities = np.where(flags, self.rows.outcome(model), qualities)
            costs = costs + flags * self.rows.cost(model)
        return Trials(plans, qualities, costs)

    def _going_on(self, called: list[str], last: str, reached: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """`(shares, rows)`: of the rows that have `reached` this stage and can be judged, those that score highest."""
        reached = reached & ~self._unjudged(called[-1])
        scores = self.scores(self.predictions.out_of_fold[tuple(called)], called[-1], last)
        if not reached.any():
            return np.zeros((len(shares), len(scores)), dtype=bool)
        cuts = np.where(shares < 1, np.quantile(scores[reached], 1 - shares, method="lower"), -np.inf)
        return np.asarray(reached & (scores > cuts[:, None]))

    def _without_answers(self) -> Iterator[Trials]:
        models = self.rows.models
        yield Trials([Plan(SINGLE, [model]) for model in models], self.rows.outcomes.T, self.rows.costs.T)
        twos = [list(two) for two in combinations(models, 2)]
        if self.has_lots:
            choices = (self.rows.inputs[LOT] < SHARES[:, None]).astype(int)
            for two in twos:
                yield self._one_call([Plan(MIX, two, [share], draws_lots=True) for share in SHARES.tolist()], choices)
        if () in self.predictions.out_of_fold:
            for some in twos if len(models) == 2 else [*twos, models]:
                choices = self.direct_choices(self.predictions.out_of_fold[()], some, self.prices)
                varied = np.ptp(choices, axis=1) > 0
                if varied.any():
                    plans = [Plan(DIRECT, some, [price]) for price in self.prices[varied].tolist()]
                    yield self._one_call(plans, choices[varied])

    def _with_answers(self) -> Iterator[Trials]:
        everyone = np.ones(len(self.rows), dtype=bool)
        finals = self.predictions.finals
        for first, last in combinations(self.rows.models, 2):
            if (first,) in self.predictions.out_of_fold:
                plans = [Plan(CASCADE, [first, last], [share]) for share in SHARES.tolist()]
                yield self._in_turn(plans, self._going_on([first], last, everyone, SHARES) | self._unjudged(first))
        for first, second, last in combinations(self.rows.models, 3):
            if first in finals and second in finals:
                differ = ~agree(finals[first], finals[second])
                yield self._in_turn([Plan(AGREEMENT, [first, second, last])], everyone[None], differ[None])
            if (first, second) in self.predictions.out_of_fold:
                seconds = self._going_on([first], last, everyone, FIRST_SHARES)
                lasts = np.vstack([self._going_on([first, second], last, own, SECOND_SHARES) for own in seconds])
                shares = product(FIRST_SHARES.tolist(), SECOND_SHARES.tolist())
                plans = [Plan(CASCADE, [first, second, last], list(both)) for both in shares]
                seconds = seconds.repeat(len(SECOND_SHARES), axis=0)
                unjudged = self._unjudged(first) | (seconds & self._unjudged(second))
                yield self._in_turn(plans, seconds, lasts | unjudged)

    def __iter__(self) -> Iterator[Trials]:
        yield from self._without_answers()
        yield from self._with_answers()

    def refitted(self, candidate: Plan) -> Refitted:
        """The plan that does with the refitted predictor what the candidate did out of fold."""
        if candidate.kind == CASCADE:
            plain, drawn = (self._refitted_cascade(candidate, draws_lots=lots) for lots in (False, True))
            return plain if plain.last_share == drawn.last_share else drawn
        if candidate.kind == DIRECT:
            return self._refitted_direct(candidate)
        if candidate.kind == AGREEMENT:
            same = agree(*(self.predictions.finals[model] for model in candidate.answers_read))
            return Refitted(candidate, 1 - float(same.mean()))
        return Refitted(candidate, candidate.thresholds[0] if candidate.kind == MIX else 1.0)

    def _refitted_cascade(self, candidate: Plan, *, draws_lots: bool) -> Refitted:
        reached = np.ones(len(self.rows), dtype=bool)
        unjudged = np.zeros(len(self.rows), dtype=bool)
        thresholds = []
        for called, share in zip(candidate.stages, candidate.thresholds, strict=True):
            unjudged |= reached & self._unjudged(called[-1])
            reached &= ~unjudged
            predicted = self.predictions.refitted[tuple(called)]
            scores = self.scores(predicted, called[-1], candidate.models[-1], draws_lots=draws_lots)
            thresholds.append(threshold_for(scores[reached], share))
            reached &= scores > thresholds[-1]
        return Refitted(Plan(CASCADE, candidate.models, thresholds, draws_lots), float((reached | unjudged).mean()))

    def _refitted_direct(self, candidate: Plan) -> Refitted:
        """It names only the models that it chooses."""
        choices = self.direct_choices(self.predictions.refitted[()], candidate.models, np.array(candidate.thresholds))
        models = [candidate.models[at] for at in np.unique(choices)]
        plan = Plan(DIRECT, models, candidate.thresholds) if len(models) > 1 else Plan(SINGLE, models)
        return Refitted(plan, float((choices == choices.max()).mean()))
