"""Fits the default predictor on every outcome, and gives each fair row the predictions of a fit without it.

Ridge regressions reduce wide inputs to a few signals, each one number for a row. A logistic regression for each stage
then weighs those. A stage is a point at which a plan decides: before any call, or after one or two answers.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from sklearn.cluster import KMeans

from router_heads.data.folds import FOLDS, Fold, random_folds
from router_heads.features.agreement import agree, stated_result
from router_heads.features.kinds.answer import ENDING, WORDS, wording
from router_heads.features.rows import whole
from router_heads.plans.known import HEADS, LOT, Known, take
from router_heads.plans.logistic import logistic_weights
from router_heads.plans.out_of_fold import CrossFit, OutOfFold
from router_heads.plans.predictor import Features, Predictor, Qualities
from router_heads.plans.predictors.stacked import Signal, StackedRegressions, Stage, Topics, stage_columns
from router_heads.plans.ridge_path import RidgePath
from router_heads.plans.rows import PoolRows
from router_heads.plans.scaling import VECTORS, unit_variance_scales
from router_heads.storage.digests import mixed_hashes
from router_heads.storage.memo import Memoised
from router_heads.storage.progress import with_progress

PENALTIES = np.logspace(-1, 3, 9)  # for a block whose total variance is 1
LEAST_EVIDENCE = 2.5  # in standard errors. Of the dozens of signals that are tried, noise passes about one.
MOST_AXES = 6
WIDEST = 4096  # a wider branch is read by the heads alone
TOPICS = 64
LEAST_TOPIC_ROWS = 12
MOST_CLUSTERED_ROWS = 8000
SHARPNESS = 4  # of the shares in topics, over the mean squared distance of a row to its topic's centre
_FILLING_PENALTY = 1.0  # keeps a model that is always right, or two that are alike, from making the regression singular


@dataclass(frozen=True)
class FittedSignal:
    """A signal, with its out-of-fold value on each row and the target that it was fitted to."""

    signal: Signal
    values: np.ndarray  # out of fold
    target: np.ndarray

    def take(self, rows: np.ndarray) -> "FittedSignal":
        return FittedSignal(self.signal, self.values[rows], self.target[rows])

    def spread(self, flags: np.ndarray) -> "FittedSignal":
        """Extend the signal from the flagged rows, on which it was fitted, to all rows. It is 0 on the others."""
        values, target = np.zeros((2, len(flags)))
        values[flags] = self.values
        target[flags] = self.target
        return FittedSignal(self.signal, values, target)


def _outcome_axes(outcomes: np.ndarray) -> np.ndarray:
    """Return the directions along which the outcomes are predicted, as `(models, axes)`.

    The first is how easy an input is for all models, and the others are the ways in which the models differ most. Each
    axis gets a separate penalty, so models share what they have in common and a weak contrast is shrunk away.
    """
    models = outcomes.shape[1]
    contrasts = outcomes - outcomes.mean(axis=1, keepdims=True)
    directions = np.linalg.eigh(np.cov(contrasts.T))[1][:, ::-1]
    return np.column_stack([np.full(models, models**-0.5), directions[:, : min(models, MOST_AXES) - 1]])


def _ridges(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' mean, and the ridge regressions' weights as `(penalties, width, targets)`."""
    mean = features.mean(axis=0)
    centred = features - mean
    return mean, _ridge_path(centred).weights(centred.T @ targets, PENALTIES)


def _ridge_signals(
    source: str, model: str | None, features: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]
) -> list[FittedSignal]:
    """Fit a ridge regression for each target, with the penalty that is best out of fold, and return them as signals.

    There are none if the features are constant or too wide. A signal leaves out the target's mean, which would leak a
    fold's outcomes: it is lower for a fit that was denied a fold of good ones.
    """
    scales = unit_variance_scales(source, features)
    used = np.flatnonzero(scales)
    if not 0 < len(used) <= WIDEST:
        return []
    scaled = features[:, used] * scales[used]
    predicted = np.zeros((len(PENALTIES), *targets.shape))
    for fold in (fold for fold in folds if fold.fitted.any()):
        mean, weights = _ridges(scaled[fold.fitted], targets[fold.fitted])
        predicted[:, fold.held_out] = (scaled[fold.held_out] - mean) @ weights
    best_penalties = np.square(predicted - (targets - targets.mean(axis=0))).sum(axis=1).argmin(axis=0)
    mean, weights = _ridges(scaled, targets)
    signals = []
    for target, penalty in enumerate(best_penalties):
        raw_weights = np.zeros(features.shape[1])
        raw_weights[used] = weights[penalty, :, target] * scales[used]
        signal = Signal(source, model, raw_weights.tolist(), float(-mean @ weights[penalty, :, target]))
        signals.append(FittedSignal(signal, predicted[penalty, :, target], targets[:, target]))
    return signals


def _find_topics(features: np.ndarray) -> Topics | None:
    """Cluster the features into topics, or return None if the rows are too few, too alike or too wide.

    It sees no outcome.
    """
    sample = features[:MOST_CLUSTERED_ROWS].astype(np.float64)  # rows are stored in hash order
    count = min(TOPICS, len(np.unique(sample, axis=0)) // LEAST_TOPIC_ROWS)
    if count < 2 or sample.shape[1] > WIDEST:
        return None
    clusters = KMeans(count, n_init=1, random_state=0).fit(sample)
    return Topics(clusters.cluster_centers_.tolist(), SHARPNESS * len(sample) / clusters.inertia_)


_ridge_path = Memoised(RidgePath.of, most=100)
_topics = Memoised(_find_topics, most=100)


@contextmanager
def reading_answers_once() -> Iterator[None]:
    """Cache what each answer's text says, within the block. Every search and replay would otherwise read it again."""
    with stated_result.remembering(), wording.remembering():
        yield


@contextmanager
def sharing_features() -> Iterator[None]:
    """Cache all that depends on the features alone, for several searches that differ only in their outcomes."""
    with reading_answers_once(), _ridge_path.remembering(), _topics.remembering():
        yield


def _topic_signals(source: str, shares: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]) -> list[FittedSignal]:
    """Fit a signal for each target on the rows' `shares` in the topics of the branch `source`."""
    signals = _ridge_signals("category", None, shares, targets, folds)  # topics are scaled as categories are
    return [replace(fitted, signal=replace(fitted.signal, source=source, by_topics=True)) for fitted in signals]


def _adds_something(fitted: FittedSignal, columns: np.ndarray, units: np.ndarray) -> bool:
    """Tell whether the signal correlates with its target beyond what the `columns` explain, and beyond chance."""
    design = np.column_stack([np.ones(len(units)), columns])
    values_and_target = np.column_stack([fitted.values, fitted.target])
    residuals = values_and_target - design @ np.linalg.lstsq(design, values_and_target)[0]
    if residuals[:, 0].std() < 1e-9:
        return False
    products = np.bincount(units, residuals[:, 0] * residuals[:, 1])
    beyond_chance = LEAST_EVIDENCE * np.linalg.norm(products)
    has_variation = beyond_chance > 1e-9
    return bool(has_variation and products.sum() > beyond_chance)


def filled(outcomes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return the outcomes with each missing one predicted from the row's other outcomes.

    `sample` flags the complete rows on which that regression is learnt.
    """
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


class _Stacking(CrossFit):
    """Gathers the signals that are informative, and fits the stages on them."""

    def __init__(self, rows: PoolRows, folds: Sequence[Fold]) -> None:
        super().__init__(rows, folds)
        self.outcomes = filled(rows.outcomes, rows.fair)  # the ridge regressions predict all models at once
        self.measures = {model: self.answers[model].measures(parts) for model, parts in rows.answers.items()}
        self.topics: dict[str, Topics] = {}
        self.signals: dict[str, FittedSignal] = {}

    def _adds(self, fitted: FittedSignal, columns: np.ndarray, called: Sequence[str]) -> bool:
        """Tell whether the signal adds to the `columns`, on the rows on which the `called` models ran."""
        ran = self.rows.ran(called)
        return _adds_something(fitted.take(ran), columns[ran], self.rows.units[ran])

    def _offer(self, signals: Iterable[FittedSignal], called: Sequence[str] = ()) -> None:
        """Keep each of the signals that predicts its target beyond chance."""
        for fitted in signals:
            if self._adds(fitted, np.empty((len(self.rows), 0)), called):
                self.signals[f"{fitted.signal.source} {len(self.signals)}"] = fitted

    def read_inputs(self, pool_models: Sequence[str], branches: Collection[str]) -> None:
        """Fit signals on the input's `branches` and their topics, and on the heads' outputs if there are any.

        The heads have an output for each of the `pool_models`.
        """
        axes = _outcome_axes(self.rows.outcomes[self.rows.fair])
        targets = self.outcomes @ axes
        for branch in with_progress(list(branches), "Learning from the inputs"):
            features = self.rows.inputs[branch]
            topics = _topics(features) if branch in VECTORS else None
            if topics:
                self.topics[branch] = topics
                self._offer(_topic_signals(branch, topics.of(features), targets, self.folds))
            if branch not in (LOT, HEADS):
                self._offer(_ridge_signals(branch, None, features, targets, self.folds))
        if HEADS in self.rows.inputs:
            weights = np.zeros((len(pool_models), axes.shape[1]))
            weights[[pool_models.index(model) for model in self.rows.models]] = axes
            for axis_weights, target in zip(weights.T, targets.T, strict=True):
                signal = Signal(HEADS, None, axis_weights.tolist(), 0.0)
                self._offer([FittedSignal(signal, signal.of(self.rows.inputs[HEADS]), target)])

    def read_wording(self, model: str) -> None:
        """Fit signals on the ending and the words of a model's answers.

        They may tell whether the answer is right, and whether the more expensive models would be.
        """
        index = self.rows.models.index(model)
        featuriser = self.answers[model]
        ran = self.rows.ran([model])
        targets = np.column_stack([self.outcomes[ran, index], self.outcomes[ran, index + 1 :].mean(axis=1)])
        branch = whole(featuriser.transform(take(self.rows.answers[model], ran))["answer"])
        folds = [fold.take(ran) for fold in self.folds]
        for block in (ENDING, WORDS):
            signals = _ridge_signals(block, model, branch[:, featuriser.blocks[block]], targets, folds)
            self._offer((fitted.spread(ran) for fitted in signals), [model])

    def columns(self, called: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """Return the columns of the stage after the `called` models, and the names of the signals among them.

        They are the answers' measures and agreement, and each signal that adds to the columns before it. The simplest
        signals come first, so that a plan needs as few inputs as it can.
        """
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
        """Fit one stage's logistic regressions, on the rows that `among` flags.

        Each model's are fitted where it and the `called` models ran. A model that is not yet called after an answer
        gets two: one for where the last answer is right, and one for where it is wrong.
        """
        rows = self.rows
        models = rows.models[rows.models.index(called[-1]) :] if called else rows.models
        ran_alike = defaultdict[bytes, list[str]](list)  # models with outcomes on the same rows are fitted together
        for model in models:
            ran_alike[rows.ran([*called, model]).tobytes()].append(model)
        weights: dict[str, list[float]] = {}
        if_wrong: dict[str, list[float]] = {}
        for alike in ran_alike.values():
            ran = rows.ran([*called, alike[0]]) & among
            fits = []  # each has the dict that takes its weights, its model, and how much each row counts
            for model in alike:
                if called and model != called[-1]:
                    right = rows.outcome(called[-1])[ran]
                    fits += [(weights, model, right), (if_wrong, model, 1 - right)]
                else:
                    fits.append((weights, model, np.ones(ran.sum())))
            outcomes = np.array([rows.outcome(model)[ran] for _, model, _ in fits])
            fitted = logistic_weights(columns[ran], outcomes, np.array([counts for _, _, counts in fits]))
            for (by_model, model, _), fit_weights in zip(fits, fitted.tolist(), strict=True):
                by_model[model] = fit_weights
        return Stage(list(called), signals, {model: weights[model] for model in models}, if_wrong)

    def out_of_fold(self, called: Sequence[str], columns: np.ndarray) -> Qualities:
        """Return each model's predicted quality at one stage, with each row's from the fit of the other folds."""
        predicted = defaultdict[str, np.ndarray](lambda: np.zeros(len(columns)))
        for fold in self.folds:
            stage = self.stage(called, columns, [], fold.fitted)
            for model, qualities in stage.qualities(columns[fold.held_out]).items():
                predicted[model][fold.held_out] = qualities
        return predicted


def stacked(
    rows: PoolRows,
    folds: Sequence[Fold],
    pool_models: Sequence[str],
    branches: Collection[str] | None = None,
) -> OutOfFold:
    """Fit the stacked regressions before any call, and after the answers of every one and every two models.

    Of the input they read these `branches`, or by default all.
    """
    stacking = _Stacking(rows, folds)
    fair = rows.fair
    judged = stacking.models_with_answers
    for model in with_progress(judged, "Learning from the answers' wording"):
        if model in stacking.final_answers:
            stacking.read_wording(model)
    stacking.read_inputs(pool_models, branches or rows.inputs.keys())
    stages = []
    call_orders = [(), *combinations(judged, 1), *combinations(judged, 2)]
    for called in with_progress(call_orders, "Fitting the predictor"):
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


class Stacked(Predictor):
    """The default predictor before any call, as one of the methods of a study."""

    is_random = False

    def fit(self, features: Features, outcomes: np.ndarray, groups: np.ndarray | None = None) -> None:
        """Fit the regressions, or keep only each model's mean if the rows are too few or predict nothing.

        `groups` numbers the rows' units, which the folds keep whole. By default each row is one.
        """
        units = np.arange(len(outcomes)) if groups is None else groups
        rows = PoolRows.of_arrays(features, outcomes, units)
        self.models = rows.models
        self.means = np.nanmean(outcomes, axis=0)
        self.regressions = None
        if rows.fair.sum() > FOLDS and len(set(units)) > 1:
            fitted = stacked(rows, random_folds(mixed_hashes(units, 0)), rows.models)
            self.regressions = fitted.predictor if fitted.predicted else None

    def predict(self, features: Features) -> np.ndarray:
        rows = len(next(iter(features.values())))
        if self.regressions is None:
            return np.tile(self.means, (rows, 1))
        qualities = self.regressions.qualities(Known({**features, LOT: np.zeros(rows)}))
        return np.column_stack([qualities[model] for model in self.models])
