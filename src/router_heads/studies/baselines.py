"""Routers that need no head. Those with parameters are refitted from the training rows in each evaluation.

A row's gain is its rescue minus its harm. Its "lot" is a number in 0-1 from a hash of its input, which serves as a
repeatable random draw.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np

from router_heads.data.pair import Pair
from router_heads.data.pool import Split
from router_heads.errors import unknown
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.protocol.confidence import confidence_scores
from router_heads.protocol.policies import area, exact_curve
from router_heads.studies.linear import MOST_ROWS, TIE_BREAK, LinearScore, row_lots, unit_scaling
from router_heads.studies.scorers import Scorer, confidence_scorer

OPTIONAL = ("margin", "entropy", "category", "length", "ridge", "knn", "boosting")
ALWAYS_SHOWN = ("confidence", "random")
RANDOM_DRAWS = 20
NEIGHBOURS = (10, 30, 100, 300)
Score = Callable[[Split], np.ndarray]


def _untied(score: Score) -> Score:
    """Return the score with ties broken by each row's lot. A discrete score would leave most budgets underfilled."""
    return lambda split: np.round(score(split), 6) + TIE_BREAK * row_lots(split)


def _statistic(name: str) -> Score:
    """Return the score from the `margin` or `entropy` column. A low margin or a high entropy means call."""

    def score(split: Split) -> np.ndarray:
        values = np.asarray(split.column(name), dtype=np.float64)
        return values if name == "entropy" else confidence_scores(values)

    return score


def _category(pair: Pair) -> Scorer:
    """Return the scorer that gives each row its category's mean gain on the training rows.

    A category that the pair's `category` branch does not tell apart gets the mean of all rows. Lots break the ties.
    """
    gain = pair.train.outcomes.gain
    one_hot = pair.train.features("category")
    rows, columns = one_hot.nonzero()
    counts = np.bincount(columns, minlength=one_hot.shape[1])
    sums = np.bincount(columns, gain[rows], minlength=one_hot.shape[1])
    mean_gains = np.where(counts > 0, sums / counts.clip(1), gain.mean())
    overall = round(float(gain.mean()), 6)
    table = LinearScore({"category": mean_gains.round(6) - overall, TEXT_HASH: np.array([TIE_BREAK])}, overall)
    return Scorer("category", "baseline", table.scores, linear=table)


def _length(pair: Pair) -> Score:
    """Return the score that calls longer inputs first, or shorter ones if the training rows gain more there."""
    gain = pair.train.outcomes.gain
    direction = 1.0 if pair.train.features("length")[:, 0] @ (gain - gain.mean()) >= 0 else -1.0
    return _untied(lambda split: direction * np.asarray(split.column("length")))


class _Regressions:
    """Regressions of rescue minus harm on every branch, length and category, each scaled to a total variance of 1."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.branches = (*pair.branches, *pair.derived_branches)
        self.gain = pair.train.outcomes.gain[:MOST_ROWS]

    @cached_property
    def _scaling(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {name: unit_scaling(name, self.pair.train.features(name)[:MOST_ROWS]) for name in self.branches}

    def _matrix(self, split: Split, rows: slice) -> np.ndarray:
        """Return these rows' scaled features, with all branches side by side."""
        return np.hstack([(split.features(name)[rows] - mean) / sd for name, (mean, sd) in self._scaling.items()])

    @cached_property
    def _train(self) -> np.ndarray:
        return self._matrix(self.pair.train, slice(MOST_ROWS))

    def _applied(self, predict: Callable[[np.ndarray], np.ndarray]) -> Score:
        """Return a score that applies `predict` to a split's scaled features, and caches the result for each split."""
        by_split: dict[str, np.ndarray] = {}

        def score(split: Split) -> np.ndarray:
            if split.name not in by_split:
                by_split[split.name] = np.concatenate([predict(self._matrix(split, rows)) for rows in split.chunks()])
            return by_split[split.name]

        return score

    def ridge(self) -> LinearScore:
        """Fit a ridge regression with a cross-validated penalty, and return it as weights on the unscaled features."""
        from sklearn.linear_model import RidgeCV

        model = RidgeCV(alphas=np.logspace(-2, 4, 13)).fit(self._train, self.gain)
        weights = {}
        intercept = float(model.intercept_)
        start = 0
        for name, (mean, sd) in self._scaling.items():
            weights[name] = model.coef_[start : start + len(mean)] / sd
            intercept -= float(mean @ weights[name])
            start += len(mean)
        return LinearScore(weights, intercept)

    def knn(self) -> Score:
        """Return the score that is the mean gain of the nearest training rows. Validation chooses how many."""
        from sklearn.neighbors import NearestNeighbors

        sizes = np.minimum(NEIGHBOURS, len(self.gain))
        index = NearestNeighbors(n_neighbors=sizes[-1], algorithm="brute").fit(self._train.astype(np.float32))

        def mean_gains(features: np.ndarray) -> Any:
            """Return `(rows, sizes)`: the mean gain of each row's nearest neighbours, for each number of them."""
            nearest_first = index.kneighbors(features.astype(np.float32))[1]
            return self.gain[nearest_first].cumsum(1)[:, sizes - 1] / sizes

        means = self._applied(mean_gains)
        validation = self.pair.validation
        best = np.argmax([area(exact_curve(scores, validation.outcomes), 100) for scores in means(validation).T])
        return _untied(lambda split: means(split)[:, best])

    def boosting(self) -> Score:
        """Return the score that is the gain as gradient-boosted trees predict it."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        model = HistGradientBoostingRegressor(
            learning_rate=0.05,
            max_iter=300,
            max_leaf_nodes=8,
            max_features=0.3,
            max_bins=63,
            early_stopping=len(self.gain) >= 50,
            validation_fraction=0.2,
            random_state=0,
        )
        return _untied(self._applied(model.fit(self._train, self.gain).predict))


def _random(draw: int) -> Score:
    """Return a uniformly random score, seeded by `draw` and different on validation and test."""
    return lambda split: np.random.default_rng([draw, split.name == "test"]).random(len(split))


def _optional_scorer(name: str, pair: Pair, regressions: _Regressions) -> Scorer | None:
    """Return the optional baseline of this name, or None if the pair lacks the columns or rows for it."""
    if name in ("margin", "entropy"):
        return Scorer(name, "baseline", _statistic(name)) if name in pair.columns else None
    if name == "category":
        return _category(pair) if name in pair.derived_branches else None
    if name == "length":
        return Scorer(name, "baseline", _length(pair)) if name in pair.derived_branches else None
    if len(pair.train) < 2:
        return None
    if name == "ridge":
        ridge = regressions.ridge()
        return Scorer(name, "baseline", ridge.scores, branches=regressions.branches, linear=ridge)
    score = regressions.knn() if name == "knn" else regressions.boosting()
    return Scorer(name, "baseline", score, branches=regressions.branches)


def optional_baseline(pair: Pair, name: str) -> Scorer | None:
    """Return one of the `OPTIONAL` baselines, or None if the pair lacks the columns or rows for it."""
    return _optional_scorer(name, pair, _Regressions(pair))


def require_baselines(names: Collection[str]) -> None:
    """Refuse any name that is not a baseline of a pair."""
    unknown_names = set(names) - {*OPTIONAL, *ALWAYS_SHOWN}
    if unknown_names:
        raise unknown("baseline of a pair,", min(unknown_names), OPTIONAL)


def baseline_scorers(pair: Pair, wanted: Collection[str]) -> list[Scorer]:
    """Return the baselines: confidence if the pair has it, those `wanted` that it supports, and the random draws."""
    require_baselines(wanted)
    regressions = _Regressions(pair)
    scorers = [confidence_scorer(pair)]
    scorers += [_optional_scorer(name, pair, regressions) for name in OPTIONAL if name in wanted]
    scorers += [Scorer("random", "baseline", _random(draw)) for draw in range(RANDOM_DRAWS)]
    return [scorer for scorer in scorers if scorer is not None]
