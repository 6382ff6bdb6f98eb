"""Routers that need no head. Those with parameters are refitted from the training rows in each evaluation."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.errors import unknown
from router_heads.evaluation.scorers import Scorer, confidence_scorer
from router_heads.features.branches import STANDARDISED
from router_heads.pairs.pair import Pair
from router_heads.pairs.stored import Split
from router_heads.protocol.confidence import confidence_scores
from router_heads.protocol.curves import area, exact_curve
from router_heads.storage.digests import mixed_hashes, seeded_hashes
from router_heads.training.networks.scaling import mean_and_sd

OPTIONAL = ("margin", "entropy", "category", "length", "ridge", "knn", "boosting")
RANDOM_DRAWS = 20
MOST_ROWS = 20_000  # to fit on; rows are stored in hash order, so the first are a random sample
NEIGHBOURS = (10, 30, 100, 300)

Score = Callable[[Split], np.ndarray]


def _lots(split: Split) -> np.ndarray:
    """A number in 0-1 from a seeded hash of each row's input."""
    keys = split.column("input_key")
    return mixed_hashes(seeded_hashes(np.asarray(split.column("id")), 0) if keys is None else keys, 0) / 2.0**64


def _untied(score: Score) -> Score:
    """A discrete score would leave most budgets underfilled."""
    return lambda split: np.round(score(split), 6) + 1e-7 * _lots(split)


def _statistic(name: str) -> Score:
    def score(split: Split) -> np.ndarray:
        values = np.asarray(split.column(name), dtype=np.float64)
        return values if name == "entropy" else confidence_scores(values)

    return score


def _category(pair: Pair) -> Score:
    gain = pair.train.outcomes.gain
    rates = pd.Series(gain).groupby(pair.train.column("category")).mean()
    return _untied(lambda split: rates.reindex(split.column("category"), fill_value=gain.mean()).to_numpy())


def _length(pair: Pair) -> Score:
    """Longer first, or shorter if the training rows gain more there."""
    gain = pair.train.outcomes.gain
    direction = 1.0 if pair.train.features("length")[:, 0] @ (gain - gain.mean()) >= 0 else -1.0
    return _untied(lambda split: direction * np.asarray(split.column("length")))


class _Regressions:
    """Regressions of rescue minus harm on every branch, length and category, each scaled to a total variance of 1."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.branches = pair, (*pair.branches, *pair.derived_branches)
        self.gain = pair.train.outcomes.gain[:MOST_ROWS]

    @cached_property
    def _scaling(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        scaling = {}
        for name in self.branches:
            mean, sd = mean_and_sd(self.pair.train.features(name)[:MOST_ROWS])
            scaling[name] = (
                mean,
                sd * len(sd) ** 0.5 if name in STANDARDISED else np.linalg.norm(sd, axis=0, keepdims=True),
            )
        return scaling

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

    def ridge(self) -> Score:
        from sklearn.linear_model import RidgeCV

        model = RidgeCV(alphas=np.logspace(-2, 4, 13)).fit(self._train, self.gain)
        predict = self._applied(model.predict)
        return lambda split: np.round(predict(split), 12)  # equal inputs tie exactly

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


def baseline_scorers(pair: Pair, wanted: Collection[str]) -> list[Scorer]:
    """Confidence and a random router always; of the `wanted` others, those that the pair has the columns for."""
    for name in set(wanted) - {*OPTIONAL, "confidence", "random"}:
        raise unknown("baseline", name, OPTIONAL)
    scorers, regressions = list(filter(None, [confidence_scorer(pair)])), _Regressions(pair)
    for name in (name for name in OPTIONAL if name in wanted):
        if name in ("margin", "entropy"):
            scorers += [Scorer(name, "baseline", _statistic(name))] * (name in pair.columns)
        elif name in pair.derived_branches:
            scorers.append(Scorer(name, "baseline", (_category if name == "category" else _length)(pair)))
        elif hasattr(regressions, name) and len(pair.train) > 1:
            scorers.append(Scorer(name, "baseline", getattr(regressions, name)(), branches=regressions.branches))
    return scorers + [Scorer("random", "baseline", _random(draw)) for draw in range(RANDOM_DRAWS)]
