"""Fits the default predictor on every outcome, and gives each fair row the predictions of a fit without it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from router_heads.features.agreement import agree
from router_heads.features.kinds.answer import ENDING, WORDS
from router_heads.features.rows import whole
from router_heads.pairs.folds import Fold
from router_heads.plans.known import HEADS, LOT, take
from router_heads.plans.out_of_fold import CrossFit, OutOfFold
from router_heads.plans.predictor import Qualities
from router_heads.plans.predictors.stacked import Signal, StackedRegressions, Stage, Topics, stage_columns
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
CLUSTERED = ("text", "image", "features")
_FILLING_PENALTY = 1.0  # keeps a model that is always right, or two that are alike, from making the regression singular


def filled(outcomes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Each hole becomes what the row's other outcomes predict of it. `sample` flags complete rows to learn that on."""
    missing = np.isnan(outcomes)
    mean = outcomes[sample].mean(axis=0)
    centred = outcomes[sample] - mean
    products = centred.T @ centred + _FILLING_PENALTY * np.eye(len(mean))
    result = outcomes.copy()
    for holes in np.unique(missing[missing.any(axis=1)], axis=0):
        rows = (missing == holes).all(axis=1)
        seen = ~holes
        weights = np.linalg.solve(products[np.ix_(seen, seen)], products[np.ix_(seen, holes)])
        result[np.ix_(rows, holes)] = mean[holes] + (outcomes[np.ix_(rows, seen)] - mean[seen]) @ weights
    return result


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
    # Each row stands twice, as right and as wrong, and is weighed by how much of each it is.
    row_weights = np.concatenate([right, 1 - right]) * np.tile(np.append(counts, 1), 2)
    used = np.flatnonzero(row_weights)
    features = standard[used % len(right)]
    labels = used < len(right)
    model = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky")
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(features, labels, sample_weight=row_weights[used])
    weights = model.coef_[0] / deviation
    return [*weights.tolist(), float(model.intercept_[0] - mean @ weights)]


class _Stacking(CrossFit):
    """Gathers the signals that tell something, and fits the stages on them."""

    def __init__(self, rows: PoolRows, folds: Sequence[Fold], memo: Memo | None) -> None:
        super().__init__(rows, folds)
        self.memo = memo
        self.outcomes = filled(rows.outcomes, rows.fair)  # the ridge regressions predict all models at once
        self.measures = {model: self.answers[model].measures(parts) for model, parts in rows.answers.items()}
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
        if len(called) == 2 and set(called) <= self.final_answers.keys():
            same = agree(*(self.final_answers[model] for model in called))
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


def stacked(rows: PoolRows, folds: Sequence[Fold], pool_models: Sequence[str], memo: Memo | None = None) -> OutOfFold:
    """Fit the stacked regressions before any call, and after the answers of every one and every two models."""
    stacking = _Stacking(rows, folds, memo)
    fair = rows.fair
    judged = stacking.judged_models
    for model in judged:
        if model in stacking.final_answers:
            stacking.read_wording(model)
    stacking.read_inputs(pool_models)
    stages = []
    for called in [(), *combinations(judged, 1), *combinations(judged, 2)]:
        columns, signal_names = stacking.columns(called)
        if not columns.shape[1]:
            continue
        stage = stacking.stage(called, columns, signal_names, np.ones(len(rows), dtype=bool))
        predicted = stacking.out_of_fold(called, columns)
        stacking.predicted[called] = {model: qualities[fair] for model, qualities in predicted.items()}
        stacking.refitted[called] = stage.qualities(columns[fair])
        stages.append(stage)
    signals = {name: fitted.signal for name, fitted in stacking.signals.items()}
    return stacking.finished(StackedRegressions, topics=stacking.topics, signals=signals, stages=stages)
