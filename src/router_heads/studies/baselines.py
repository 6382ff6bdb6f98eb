"""Routers that need no head. Those with parameters are refitted from the training rows in each evaluation."""

from collections.abc import Callable, Collection
from functools import cached_property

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
    """A discrete score would leave most budgets underfilled."""
    return lambda split: np.round(score(split), 6) + TIE_BREAK * row_lots(split)


def _statistic(name: str) -> Score:
    def score(split: Split) -> np.ndarray:
        values = np.asarray(split.column(name), dtype=np.float64)
        return values if name == "entropy" else confidence_scores(values)

    return score


def _category(pair: Pair) -> Scorer:
    """Each category's mean gain. One that the pair's `category` branch does not tell apart has the mean of all rows."""
    gain = pair.train.outcomes.gain
    members = pair.train.features("category")
    rows, columns = members.nonzero()
    counts = np.bincount(columns, minlength=members.shape[1])
    sums = np.bincount(columns, gain[rows], minlength=members.shape[1])
    rates = np.where(counts > 0, sums / counts.clip(1), gain.mean())
    overall = round(float(gain.mean()), 6)
    table = LinearScore({"category": rates.round(6) - overall, TEXT_HASH: np.array([TIE_BREAK])}, overall)
    return Scorer("category", "baseline", table.scores, linear=table)


def _length(pair: Pair) -> Score:
    """Longer first, or shorter if the training rows gain more there."""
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
        return np.hstack([(split.features(name)[rows] - mean) / sd for name, (mean, sd) in self._scaling.items()])

    @cached_property
    def _train(self) -> np.ndarray:
        return self._matrix(self.pair.train, slice(MOST_ROWS))

    def _applied(self, predict: Callable[[np.ndarray], np.ndarray]) -> Score:
        done: dict[str, np.ndarray] = {}

        def score(split: Split) -> np.ndarray:
            if split.name not in done:
                done[split.name] = np.concatenate([predict(self._matrix(split, rows)) for rows in split.chunks()])
            return done[split.name]

        return score

    def ridge(self) -> LinearScore:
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
        from sklearn.neighbors import NearestNeighbors

        sizes = np.minimum(NEIGHBOURS, len(self.gain))
        index = NearestNeighbors(n_neighbors=sizes[-1], algorithm="brute").fit(self._train.astype(np.float32))
        means = self._applied(
            lambda x: self.gain[index.kneighbors(x.astype(np.float32))[1]].cumsum(1)[:, sizes - 1] / sizes
        )
        validation = self.pair.validation
        best = np.argmax([area(exact_curve(scores, validation.outcomes), 100) for scores in means(validation).T])
        return _untied(lambda split: means(split)[:, best])

    def boosting(self) -> Score:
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
    return lambda split: np.random.default_rng([draw, split.name == "test"]).random(len(split))


def _optional_scorer(name: str, pair: Pair, regressions: _Regressions) -> Scorer | None:
    """None if the pair lacks what it reads."""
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
    return _optional_scorer(name, pair, _Regressions(pair))


def require_baselines(names: Collection[str]) -> None:
    others = set(names) - {*OPTIONAL, *ALWAYS_SHOWN}
    if others:
        raise unknown("baseline of a pair,", min(others), OPTIONAL)


def baseline_scorers(pair: Pair, wanted: Collection[str]) -> list[Scorer]:
    """Confidence and a random router always; of the `wanted` others, those that the pair has the columns for."""
    require_baselines(wanted)
    regressions = _Regressions(pair)
    scorers = [confidence_scorer(pair)]
    scorers += [_optional_scorer(name, pair, regressions) for name in OPTIONAL if name in wanted]
    scorers += [Scorer("random", "baseline", _random(draw)) for draw in range(RANDOM_DRAWS)]
    return [scorer for scorer in scorers if scorer is not None]
