"""The training and validation rows, with predictions from fits that did not see them.

Each kind of plan tries its candidates on these.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from router_heads.data.folds import Fold
from router_heads.features.agreement import CURRENT_RULE, final_answers
from router_heads.features.kinds.answer import Answer, answer_texts
from router_heads.plans.known import HEADS, LOT, Known, take
from router_heads.plans.methods import Method
from router_heads.plans.predictor import (
    CostLine,
    Features,
    FittedPredictor,
    FittedStage,
    PerStage,
    Qualities,
    stage_features,
)
from router_heads.plans.rows import PoolRows
from router_heads.storage.progress import with_progress

LEAST_COST_CORRELATION = 0.3  # with the input's length; below it, the mean cost serves
ByStage = dict[tuple[str, ...], Qualities]  # by the models that have answered


class Effects(NamedTuple):
    """What some candidates do on each row, as the last fields of `Trials`."""

    qualities: np.ndarray
    costs: np.ndarray
    too_slow: np.ndarray | None


@dataclass(frozen=True)
class OutOfFold:
    """The fair training and validation rows, and what the predictor says of them at each stage that it covers."""

    rows: PoolRows
    predictor: FittedPredictor  # fitted on all training and validation rows, as it is deployed
    predicted: ByStage  # each row's from the fit of the other folds; these compare the candidates
    refitted: ByStage  # from `predictor`; they spread as new inputs' will, so they set a chosen plan's cut-offs
    final_answers: dict[str, np.ndarray]  # the result that each answer states, for the models whose text was logged
    max_seconds: float | None = None  # the user's limit on time

    @property
    def known(self) -> Known:
        """What is known of the rows before any call."""
        return Known(self.rows.inputs)

    @property
    def has_lots(self) -> bool:
        """Whether there is an input to hash. Without one, every lot (an input's repeatable random draw) is 0."""
        return bool(self.rows.inputs[LOT].any())

    @cached_property
    def relative_costs(self) -> dict[str, np.ndarray]:
        """Each model's predicted cost on each row, as a multiple of its mean."""
        return {model: line.relative(self.known) for model, line in self.predictor.costs.items()}

    def _too_slow(self, seconds: Callable[[], np.ndarray]) -> np.ndarray | None:
        """Return 1 where the time is over the limit, 0 where it is not and NaN where it is unknown.

        Without a limit it returns None, and does not call `seconds`.
        """
        if self.max_seconds is None:
            return None
        taken = seconds()
        return np.where(np.isnan(taken), np.nan, taken > self.max_seconds)

    def one_call(self, models: list[str], choices: np.ndarray) -> Effects:
        """Return the effects of candidates that call one of the `models`.

        `choices` is `(candidates, rows)`, and a choice is a position in `models`.
        """
        rows = self.rows
        columns = np.array([rows.models.index(model) for model in models])[choices]
        picked = np.arange(len(rows)), columns
        return Effects(rows.outcomes[picked], rows.costs[picked], self._too_slow(lambda: rows.seconds[picked]))

    def each_alone(self, models: list[str]) -> Effects:
        """Return the effects of always calling each of the `models`."""
        return self.one_call(models, np.arange(len(models))[:, None])

    def calls_in_turn(self, models: list[str], *reached: np.ndarray) -> Effects:
        """Return the effects of candidates that always call the first model, and may go on to the others.

        `reached` has flags `(candidates, rows)` for each model after the first.
        """
        rows = self.rows
        first, *later = models
        qualities = rows.outcome(first)
        costs = rows.passed_over_cost(first)
        # Each call is charged as if its answer were passed over. The model whose answer is kept then adds the rest.
        cost_of_keeping = rows.cost(first) - costs
        for model, flags in zip(later, reached, strict=True):
            passed_over = rows.passed_over_cost(model)
            qualities = np.where(flags, rows.outcome(model), qualities)
            costs = costs + flags * passed_over
            cost_of_keeping = np.where(flags, rows.cost(model) - passed_over, cost_of_keeping)

        def seconds() -> np.ndarray:
            """Return the time that each candidate's calls take on each row."""
            taken = rows.time(first)
            for model, flags in zip(later, reached, strict=True):
                waited = np.where(rows.turns.decides, taken, 0)  # a later turn goes straight to the model that is kept
                taken = np.where(flags, waited + rows.time(model), taken)
            return taken

        return Effects(qualities, costs + cost_of_keeping, self._too_slow(seconds))


def _cost_line(costs: np.ndarray, lengths: np.ndarray | None) -> CostLine:
    """Fit a model's cost as a line in the input's characters, or as a constant if the two hardly correlate.

    `lengths` is the branch `length`, which holds log(1 + characters).
    """
    mean = float(costs.mean())
    if lengths is None or not np.ptp(lengths) or not np.ptp(costs):
        return CostLine(mean)
    characters = np.expm1(lengths[:, 0].astype(np.float64))
    if np.corrcoef(characters, costs)[0, 1] < LEAST_COST_CORRELATION:
        return CostLine(mean)
    return CostLine(mean, float(np.polyfit(characters, costs / mean, 1)[0]), float(characters.mean()))


class CrossFit:
    """What any predictor's fit starts from, and where it gathers its predictions.

    `rows` holds every row with an outcome, fair or not. Its models go from the cheapest to the most expensive.
    """

    def __init__(self, rows: PoolRows, folds: Sequence[Fold]) -> None:
        self.rows = rows
        self.folds = folds
        self.answers = {model: Answer().fit(take(parts, rows.ran([model]))) for model, parts in rows.answers.items()}
        with_text = [model for model in self.models_with_answers if "answer" in rows.answers[model]]
        self.final_answers = {
            model: final_answers(answer_texts(list(rows.answers[model]["answer"])), CURRENT_RULE)
            for model in with_progress(with_text, "Reading the answers")
        }
        self.predicted: ByStage = {}  # of the fair rows, like `refitted`
        self.refitted: ByStage = {}

    @property
    def models_with_answers(self) -> list[str]:
        """The models whose answers were logged, and could be followed by a call to a more expensive model."""
        return [model for model in self.rows.models[:-1] if model in self.rows.answers]

    def finished(self, kind: type[FittedPredictor], **fitted: object) -> OutOfFold:
        """Return the fair rows with their predictions. `fitted` holds the fields that are particular to the `kind`."""
        fair = np.flatnonzero(self.rows.fair)
        rows = self.rows.take(fair)
        costs = {model: _cost_line(rows.cost(model), rows.inputs.get("length")) for model in rows.models}
        predictor = kind(
            answers=self.answers, costs=costs, escalates_without_logprob=True, agreement_rule=CURRENT_RULE, **fitted
        )
        finals = {model: answers[fair] for model, answers in self.final_answers.items()}
        return OutOfFold(rows, predictor, self.predicted, self.refitted, finals)


def _known(rows: PoolRows, called: Sequence[str], flags: np.ndarray) -> Known:
    """Return what is known of the flagged rows once the `called` models have answered."""
    return Known(rows.inputs, {model: rows.answers[model] for model in called}).take(flags)


def _out_of_fold(
    method: Method, choice: dict[str, Any], features: Features, rows: PoolRows, folds: Sequence[Fold]
) -> np.ndarray:
    """Return each fair row's predictions, `(rows, models)`, from the fit of the other folds."""
    fair = rows.fair
    predicted = np.zeros(rows.outcomes.shape)
    for fold in folds:
        held_out = fold.held_out & fair
        can_be_fitted = (fold.fitted & fair).sum() > 1  # the earliest folds in time may hold no fair rows
        if held_out.any() and can_be_fitted:
            fitted = method.fitted(
                choice, take(features, fold.fitted), rows.outcomes[fold.fitted], rows.units[fold.fitted]
            )
            predicted[held_out] = method.predicted(fitted, take(features, held_out), len(rows.models))
    return predicted[fair]


def _fitted_stage(method: Method, cross_fit: CrossFit, called: list[str], branches: list[str]) -> FittedStage:
    """Fit the predictor on the rows on which the `called` model ran, and give `cross_fit` its predictions.

    Before any call, the least squared error picks among its choices. Picking by what the routing earns would flatter
    the figures by which plans are then proven. After a call it takes its first choice.
    """
    ran = cross_fit.rows.ran(called)
    features = stage_features(_known(cross_fit.rows, called, ran), branches, cross_fit.answers)
    models = cross_fit.rows.models[cross_fit.rows.models.index(called[-1]) if called else 0 :]
    rows = cross_fit.rows.take(np.flatnonzero(ran)).of_models(models)
    folds = [fold.take(ran) for fold in cross_fit.folds]
    choices = method.choices()[:1] if called else method.choices()
    predictions = [_out_of_fold(method, choice, features, rows, folds) for choice in choices]
    best = int(np.argmin([np.square(predicted - rows.outcomes[rows.fair]).sum() for predicted in predictions]))
    fitted = method.fitted(choices[best], features, rows.outcomes, rows.units)
    refitted = method.predicted(fitted, take(features, rows.fair), len(models))
    cross_fit.predicted[tuple(called)] = dict(zip(models, predictions[best].T, strict=True))
    cross_fit.refitted[tuple(called)] = dict(zip(models, refitted.T, strict=True))
    return FittedStage(called, models, branches, method.stored(fitted, features, len(models)))


def cross_fitted(method: Method, rows: PoolRows, folds: Sequence[Fold]) -> OutOfFold:
    """Fit the predictor before any call and after each model's answer, on each fold and then on all rows."""
    cross_fit = CrossFit(rows, folds)
    kind = method.kind
    branches = method.branches([branch for branch in rows.inputs if branch not in (LOT, HEADS)])
    moments: list[list[str]] = [[]] if branches else []
    if kind.reads_answers and (kind.reads is None or Answer.name in kind.reads):
        moments += [[model] for model in cross_fit.models_with_answers]
    stages = [_fitted_stage(method, cross_fit, called, branches) for called in moments]
    return cross_fit.finished(PerStage, stages=stages)
