"""The simple methods that plans are set beside. They are fitted on the open rows, and measured on test."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV

from router_heads.data.folds import TrainAndValidationRows, folds_of
from router_heads.data.pool import Pool, Split
from router_heads.plans.known import Known
from router_heads.plans.methods import Method
from router_heads.plans.out_of_fold import cross_fitted
from router_heads.plans.rows import PoolRows, read_rows
from router_heads.protocol.frontiers import CostCurve, choices_at, routing_curve

_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Settings:
    """A simple method's settings, with the mean cost and quality of each as `(settings, 2)`."""

    on_open_rows: np.ndarray
    on_test: np.ndarray

    def quality_at(self, cost: float) -> float:
        """Return the quality on test at this cost there. It mixes the two nearest settings of the open rows' hull."""
        costs, qualities = self.on_test[CostCurve.hull_of(*self.on_open_rows.T).corners].T
        order = costs.argsort()
        return float(np.interp(cost, costs[order], qualities[order]))


def complete_rows(pool: Pool, split: Split) -> PoolRows:
    rows = read_rows(pool, split, without=())
    return rows.take(np.flatnonzero(rows.fair))


def _alone(rows: PoolRows) -> np.ndarray:
    return np.column_stack([rows.costs.mean(axis=0), rows.outcomes.mean(axis=0)])


def _cascade(rows: PoolRows, first: str, last: str, threshold: float) -> tuple[float, float]:
    goes_on = rows.answers[first]["logprob"] < threshold
    qualities = np.where(goes_on, rows.outcome(last), rows.outcome(first))
    return (rows.cost(first) + goes_on * rows.cost(last)).mean(), qualities.mean()


def _threshold_cascades(seen: PoolRows, test: PoolRows) -> Settings | None:
    """Return every cascade of two models by a threshold on the first one's log-probability, if the log has those."""
    cascades = [
        (first, last, threshold)
        for first, last in permutations(seen.models, 2)
        if "logprob" in seen.answers.get(first, {})
        for threshold in np.unique(np.quantile(seen.answers[first]["logprob"], _SHARES, method="lower"))
    ]
    if not cascades:
        return None
    return Settings(*(np.array([_cascade(rows, *cascade) for cascade in cascades]) for rows in (seen, test)))


def _knn_router(pool: Pool, test: PoolRows) -> Settings:
    """Return the k-NN router at every price. The folds choose its settings, and give its figures on the open rows."""
    rows = replace(read_rows(pool, TrainAndValidationRows(pool, "open"), without=()), answers={})
    fitted = cross_fitted(Method.named("knn"), rows, folds_of(pool))
    seen = fitted.rows
    mean_costs = seen.costs.mean(axis=0)
    curve = routing_curve(np.column_stack(list(fitted.predicted[()].values())), seen.outcomes, seen.costs, mean_costs)
    scores = np.column_stack(list(fitted.predictor.qualities(Known(test.inputs)).values()))
    picks = [(np.arange(len(test)), choices_at(scores, mean_costs, price)) for price in curve.prices]
    on_test = [(test.costs[picked].mean(), test.outcomes[picked].mean()) for picked in picks]
    return Settings(np.column_stack([curve.costs, curve.qualities]), np.array(on_test))


def simple_methods(pool: Pool, test: PoolRows) -> dict[str, Settings | None]:
    seen = complete_rows(pool, TrainAndValidationRows(pool, "open"))
    return {
        "Best mix": Settings(_alone(seen), _alone(test)),
        "k-NN router": _knn_router(pool, test),
        "Cascade of two": _threshold_cascades(seen, test),
    }


def tfidf_ridge(texts: np.ndarray, targets: np.ndarray, new_texts: np.ndarray, **pieces: object) -> np.ndarray:
    """Its predictions for the new texts. The penalty is chosen by cross-validation."""
    vectoriser = TfidfVectorizer(**{"min_df": 2, "sublinear_tf": True, "ngram_range": (1, 2)} | pieces)
    ridge = RidgeCV(alphas=np.logspace(-0.5, 2.5, 7), cv=5).fit(vectoriser.fit_transform(texts), targets)
    return np.asarray(ridge.predict(vectoriser.transform(new_texts)))


def direct_choices(pool: Pool, test: Split) -> dict[str, np.ndarray]:
    """For each method, the position of the model that answers each test row."""
    seen = TrainAndValidationRows(pool, "open")
    outcomes = pool.outcomes(seen)
    categories = np.asarray(seen.column("category"))
    predicted = tfidf_ridge(np.asarray(seen.raw_column("text")), outcomes, np.asarray(test.raw_column("text")))
    best = {category: outcomes[categories == category].mean(axis=0).argmax() for category in set(categories)}
    on_test = pd.DataFrame(pool.outcomes(test)).groupby(test.column("category")).mean().mean()
    return {
        "The best single model, picked on test": np.full(len(test), on_test.argmax()),
        "Ridge on TF-IDF": predicted.argmax(axis=1),
        "The best model for each benchmark, which needs its label": np.array(
            [best[category] for category in np.asarray(test.column("category"))]
        ),
    }
