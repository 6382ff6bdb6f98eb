"""Fits the predictor on every outcome that is there, and gives each fair row the predictions of a fit without it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from router_heads.deploy.plans.known import HEADS, LOT, take
from router_heads.deploy.plans.predictor import CostLine, Predictor, Signal, Stage, Topics, stage_columns
from router_heads.features.agreement import CURRENT_RULE, agree, final_answers
from router_heads.features.kinds.answer import ENDING, WORDS, Answer, answer_texts
from router_heads.features.rows import whole
from router_heads.pairs.folds import Fold
from router_heads.plans.imputing import filled
from router_heads.plans.rows import PoolRows
from router_heads.plans.signals import (
    FittedSignal,
    Memo,
    adds_something,
    find_topics,
    outcome_axes,
    ridge_signals,
    topic_signals,
)

PENALTY = 10.0  # of the stages, whose columns are standardised
LEAST_COST_CORRELATION = 0.3  # with the input's length; below it, the mean cost serves
CLUSTERED = ("text", "image", "features")
Qualities = dict[str, np.ndarray]  # by model


@dataclass(frozen=True)
class Predictions:
    """Of the fair rows."""

    predictor: Predictor
    out_of_fold: dict[tuple[str, ...], Qualities]  # by the models that have answered
    refitted: dict[tuple[str, ...], Qualities]  # by the refitted stages, which spread as new inputs' will
    finals: dict[str, np.ndarray]  # each model's final answers


def _cost_line(costs: np.ndarray, lengths: np.ndarray | None) -> CostLine:
    mean = float(costs.mean())
    if lengths is None or not np.ptp(lengths) or not np.ptp(costs):
        return CostLine(mean)
    characters = np.expm1(lengths[:, 0].astype(np.float64))
    if np.corrcoef(characters, costs)[0, 1] < LEAST_COST_CORRELATION:
        return CostLine(mean)
    return CostLine(mean, float(np.polyfit(characters, costs / mean, 1)[0]), float(characters.mean()))


def _logistic_weights(columns: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> list[float]:
    """With the bias last. `counts` weigh the rows.

    A grade is partly right and partly wrong, and half a row of each keeps the bias finite.
    """
    if not counts.any():
        return [0.0] * (columns.shape[1] + 1)
    mean = columns.mean(axis=0)
    deviation = columns.std(axis=0)
    deviation[deviation < 1e-9] = np.inf
    standard = np.vstack([(columns - mean) / deviation, np.zeros_like(mean)])
    right = np.append(outcomes, 0.5)
    shares = np.concatenate([right, 1 - right]) * np.tile(np.append(counts, 1), 2)
    used = np.flatnonzero(shares)
    model = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky")
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(standard[used % len(right)], used < len(right), sample_weight=shares[used])
    weights = model.coef_[0] / deviation
    return [*weights.tolist(), float(model.intercept_[0] - mean @ weights)]


class _Fitting:
    def __init__(self, rows: PoolRows, folds: Sequence[Fold], memo: Memo | None) -> None:
        self.rows = rows
        self.folds = folds
        self.memo = memo
        self.outcomes = filled(rows.outcomes, rows.fair)
        self.answers = {model: Answer().fit(take(own, rows.ran([model]))) for model, own in rows.answers.items()}
        self.measures = {model: self.answers[model].measures(own) for model, own in rows.answers.items()}
        worded = {model: own["answer"] for model, own in rows.answers.items() if "answer" in own}
        self.finals = {model: final_answers(answer_texts(list(texts)), CURRENT_RULE) for model, texts in worded.items()}
        self.topics: dict[str, Topics] = {}
        self.signals: dict[str, FittedSignal] = {}

    def _adds(self, fitted: FittedSignal, columns: np.ndarray, called: Sequence[str]) -> bool:
        ran = self.rows.ran(called)
        return adds_something(fitted.take(ran), columns[ran], self.rows.units[ran])

    def _offer(self, found: Iterable[FittedSignal], called: Sequence[str] = ()) -> None:
        for fitted in found:
            if self._adds(fitted, np.empty((len(self.rows), 0)), called):
                self.signals[f"{fitted.signal.source} {len(self.signals)}"] = fitted

    def _topics(self, branch: str) -> Topics | None:
        if branch not in CLUSTERED:
            return None
        features = self.rows.inputs[branch]
        return self.memo.of(find_topics, features) if self.memo else find_topics(features)

    def read_inputs(self, pool_models: Sequence[str]) -> None:
        """The heads have an output for each of the `pool_models`."""
        axes = outcome_axes(self.rows.outcomes[self.rows.fair])
        targets = self.outcomes @ axes
        for branch, features in self.rows.inputs.items():
            topics = self._topics(branch)
            if topics:
                self.topics[branch] = topics
                self._offer(topic_signals(branch, topics.of(features), targets, self.folds))
            if branch not in (LOT, HEADS):
                self._offer(ridge_signals(branch, None, features, targets, self.folds, self.memo))
        if HEADS in self.rows.inputs:
            weights = np.zeros((len(pool_models), axes.shape[1]))
            weights[[pool_models.index(model) for model in self.rows.models]] = axes
            for own, target in zip(weights.T, targets.T, strict=True):
                signal = Signal(HEADS, None, own.tolist(), 0.0)
                self._offer([FittedSignal(signal, signal.of(self.rows.inputs[HEADS]), target)])

    def read_wording(self, model: str) -> None:
        """An answer's wording may tell whether it is right, and whether the dearer models would be."""
        at = self.rows.models.index(model)
        featuriser = self.answers[model]
        ran = self.rows.ran([model])
        targets = np.column_stack([self.outcomes[ran, at], self.outcomes[ran, at + 1 :].mean(axis=1)])
        branch = whole(featuriser.transform(take(self.rows.answers[model], ran))["answer"])
        folds = [fold.take(ran) for fold in self.folds]
        for block in (ENDING, WORDS):
            found = ridge_signals(block, model, branch[:, featuriser.blocks[block]], targets, folds, self.memo)
            self._offer((fitted.spread(ran) for fitted in found), [model])

    def columns(self, called: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """With each signal that adds to those before it. The simplest come first, so a plan needs the least."""
        same = None
        if len(called) == 2 and set(called) <= self.finals.keys():
            same = agree(*(self.finals[model] for model in called))
        columns = np.empty((len(self.rows), 0))
        kept = []
        if called:
            columns = stage_columns([self.measures[model] for model in called], same, [])
        for name, fitted in self.signals.items():
            if fitted.signal.model in (None, *called) and self._adds(fitted, columns, called):
                columns = np.column_stack([columns, fitted.values])
                kept.append(name)
        return columns, kept

    def stage(self, called: Sequence[str], columns: np.ndarray, signals: list[str], among: np.ndarray) -> Stage:
        """Each model's part is fitted on those of the flagged rows on which it and the `called` ones ran."""
        rows = self.rows
        stage = Stage(list(called), signals, {}, {})
        for model in rows.models[rows.models.index(called[-1]) :] if called else rows.models:
            ran = rows.ran([*called, model]) & among
            fit = partial(_logistic_weights, columns[ran], rows.outcome(model)[ran])
            if called and model != called[-1]:
                right = rows.outcome(called[-1])[ran]
                stage.weights[model] = fit(right)
                stage.if_wrong[model] = fit(1 - right)
            else:
                stage.weights[model] = fit(np.ones(ran.sum()))
        return stage

    def out_of_fold(self, called: Sequence[str], columns: np.ndarray) -> Qualities:
        predicted = defaultdict[str, np.ndarray](lambda: np.zeros(len(columns)))
        for fold in self.folds:
            stage = self.stage(called, columns, [], fold.fitted)
            for model, own in stage.qualities(columns[fold.held_out]).items():
                predicted[model][fold.held_out] = own
        return predicted


def fit_predictor(
    rows: PoolRows, folds: Sequence[Fold], pool_models: Sequence[str], memo: Memo | None = None
) -> Predictions:
    """`rows.models` go from the cheapest to the dearest, as the calls of a cascade do."""
    fitting = _Fitting(rows, folds, memo)
    fair = rows.fair
    early = [model for model in rows.models[:-1] if model in rows.answers]
    for model in early:
        if model in fitting.finals:
            fitting.read_wording(model)
    fitting.read_inputs(pool_models)
    stages = []
    out_of_fold = {}
    refitted = {}
    for called in [(), *combinations(early, 1), *combinations(early, 2)]:
        columns, signals = fitting.columns(called)
        if not columns.shape[1]:
            continue
        stages.append(fitting.stage(called, columns, signals, np.ones(len(rows), dtype=bool)))
        out_of_fold[called] = {model: own[fair] for model, own in fitting.out_of_fold(called, columns).items()}
        refitted[called] = stages[-1].qualities(columns[fair])
    lengths = rows.inputs["length"][fair] if "length" in rows.inputs else None
    costs = {model: _cost_line(rows.cost(model)[fair], lengths) for model in rows.models}
    found = {name: own.signal for name, own in fitting.signals.items()}
    predictor = Predictor(
        fitting.answers,
        fitting.topics,
        found,
        stages,
        costs,
        escalates_without_logprob=True,
        agreement_rule=CURRENT_RULE,
    )
    return Predictions(predictor, out_of_fold, refitted, {model: own[fair] for model, own in fitting.finals.items()})
