"""Reduces wide inputs to a few signals, by ridge regressions whose penalties are chosen out of fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from sklearn.cluster import KMeans

from router_heads.pairs.folds import Fold
from router_heads.plans.predictor import unit_variance_scales
from router_heads.plans.predictors.stacked import Signal, Topics
from router_heads.storage.digests import digest

_Result = TypeVar("_Result")
PENALTIES = np.logspace(-1, 3, 9)  # for a block whose total variance is 1
LEAST_EVIDENCE = 2.5  # in standard errors. Of the dozens of signals that are tried, noise passes about one.
MOST_AXES = 6
WIDEST = 4096  # a wider branch is read by the heads alone
TOPICS = 16
LEAST_TOPIC_ROWS = 50
MOST_CLUSTERED_ROWS = 8000
SHARPNESS = 10  # of the shares in topics, over the mean squared distance of a row to its own


@dataclass(frozen=True)
class FittedSignal:
    signal: Signal
    values: np.ndarray  # out of fold
    target: np.ndarray

    def take(self, rows: np.ndarray) -> "FittedSignal":
        return FittedSignal(self.signal, self.values[rows], self.target[rows])

    def spread(self, flags: np.ndarray) -> "FittedSignal":
        """From the flagged rows, on which it was fitted, to all. It is 0 on the others."""
        values, target = np.zeros((2, len(flags)))
        values[flags] = self.values
        target[flags] = self.target
        return FittedSignal(self.signal, values, target)


def outcome_axes(outcomes: np.ndarray) -> np.ndarray:
    """`(models, axes)`: first how easy an input is for all models, and then the ways in which they differ most.

    Each axis gets a penalty of its own, so models share what they have in common and a weak contrast is shrunk away.
    """
    models = outcomes.shape[1]
    contrasts = outcomes - outcomes.mean(axis=1, keepdims=True)
    directions = np.linalg.eigh(np.cov(contrasts.T))[1][:, ::-1]
    return np.column_stack([np.full(models, models**-0.5), directions[:, : min(models, MOST_AXES) - 1]])


class Memo:
    """Keeps what depends on the features alone, for searches that differ only in their outcomes."""

    def __init__(self) -> None:
        self._results: dict[tuple[Callable[[np.ndarray], Any], str], Any] = {}

    def of(self, function: Callable[[np.ndarray], _Result], features: np.ndarray) -> _Result:
        key = function, digest(features.tobytes())
        if key not in self._results:
            self._results[key] = function(features)
        result: _Result = self._results[key]
        return result


def _decomposition(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.eigh(centred.T @ centred)


def _ridges(features: np.ndarray, targets: np.ndarray, memo: Memo | None) -> tuple[np.ndarray, np.ndarray]:
    """The features' mean, and weights `(penalties, width, targets)`. One decomposition serves every penalty."""
    mean = features.mean(axis=0)
    centred = features - mean
    variances, axes = memo.of(_decomposition, centred) if memo else _decomposition(centred)
    projected = axes.T @ (centred.T @ targets)
    return mean, axes @ (projected / (variances[:, None] + PENALTIES[:, None, None]))


def ridge_signals(
    source: str,
    model: str | None,
    features: np.ndarray,
    targets: np.ndarray,
    folds: Sequence[Fold],
    memo: Memo | None = None,
) -> list[FittedSignal]:
    """One for each target. It leaves out the target's mean, which would tell a fold's outcomes by their absence."""
    scales = unit_variance_scales(source, features)
    used = np.flatnonzero(scales)
    if not 0 < len(used) <= WIDEST:
        return []
    scaled = features[:, used] * scales[used]
    predicted = np.zeros((len(PENALTIES), *targets.shape))
    for fold in (fold for fold in folds if fold.fitted.any()):
        mean, weights = _ridges(scaled[fold.fitted], targets[fold.fitted], memo)
        predicted[:, fold.held_out] = (scaled[fold.held_out] - mean) @ weights
    best = np.square(predicted - (targets - targets.mean(axis=0))).sum(axis=1).argmin(axis=0)
    mean, weights = _ridges(scaled, targets, memo)
    signals = []
    for at, penalty in enumerate(best):
        own = np.zeros(features.shape[1])
        own[used] = weights[penalty, :, at] * scales[used]
        signal = Signal(source, model, own.tolist(), float(-mean @ weights[penalty, :, at]))
        signals.append(FittedSignal(signal, predicted[penalty, :, at], targets[:, at]))
    return signals


def find_topics(features: np.ndarray) -> Topics | None:
    """It sees no outcome. None where the rows are too few or too alike."""
    sample = features[:MOST_CLUSTERED_ROWS].astype(np.float64)  # rows are stored in hash order
    count = min(TOPICS, len(np.unique(sample, axis=0)) // LEAST_TOPIC_ROWS)
    if count < 2 or sample.shape[1] > WIDEST:
        return None
    clusters = KMeans(count, n_init=3, random_state=0).fit(sample)
    return Topics(clusters.cluster_centers_.tolist(), SHARPNESS * len(sample) / clusters.inertia_)


def topic_signals(source: str, shares: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]) -> list[FittedSignal]:
    found = ridge_signals("category", None, shares, targets, folds)  # topics are scaled as categories are
    return [replace(own, signal=replace(own.signal, source=source, by_topics=True)) for own in found]


def adds_something(fitted: FittedSignal, columns: np.ndarray, units: np.ndarray) -> bool:
    """Whether the signal goes with its target beyond what the `columns` tell, and beyond chance."""
    design = np.column_stack([np.ones(len(units)), columns])
    both = np.column_stack([fitted.values, fitted.target])
    rest = both - design @ np.linalg.lstsq(design, both)[0]
    if rest[:, 0].std() < 1e-9:
        return False
    products = np.bincount(units, rest[:, 0] * rest[:, 1])
    beyond_chance = LEAST_EVIDENCE * np.linalg.norm(products)
    has_variation = beyond_chance > 1e-9
    return bool(has_variation and products.sum() > beyond_chance)
