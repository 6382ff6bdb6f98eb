"""The simple methods that plans are set beside. They are fitted on the open rows, and measured on test."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV

from router_heads.data.folds import OpenRows
from router_heads.data.pool import Pool, Split
from router_heads.features.agreement import CURRENT_RULE, agree, final_answers
from router_heads.plans.rows import PoolRows, read_rows

_SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Figures:
    points: float  # of quality, against the reference
    cost_share: float  # of the reference's


def complete_rows(pool: Pool, split: Split) -> PoolRows:
    rows = read_rows(pool, split, without=())
    return rows.take(np.flatnonzero(rows.fair))


def _figures(rows: PoolRows, reference: str, qualities: np.ndarray, costs: np.ndarray) -> Figures:
    return Figures(100 * (qualities - rows.outcome(reference)).mean(), costs.mean() / rows.cost(reference).mean())


def _cascade(rows: PoolRows, reference: str, first: str, last: str, threshold: float) -> Figures:
    goes_on = rows.answers[first]["logprob"] < threshold
    qualities = np.where(goes_on, rows.outcome(last), rows.outcome(first))
    return _figures(rows, reference, qualities, rows.cost(first) + goes_on * rows.cost(last))


def _cheapest_cascade(seen: PoolRows, test: PoolRows, reference: str, twos: Iterable[tuple[str, str]]) -> Figures:
    """The cheapest that is within a point on the `seen` rows, with no margin."""
    tried = {}
    for first, last in twos:
        thresholds = np.quantile(seen.answers[first]["logprob"], _SHARES, method="lower")
        for threshold in [*np.unique(thresholds), np.inf]:
            tried[first, last, threshold] = _cascade(seen, reference, first, last, threshold)
    within = [plan for plan, found in tried.items() if found.points >= -1]
    return _cascade(test, reference, *min(within, key=lambda plan: tried[plan].cost_share))


def threshold_cascades(pool: Pool, test: Split, reference: str) -> dict[str, Figures]:
    seen = complete_rows(pool, OpenRows(pool, "open"))
    rows = complete_rows(pool, test)
    cheapest = seen.models[seen.costs.mean(axis=0).argmin()]
    twos = [(first, last) for first, last in permutations(seen.models, 2)]
    return {
        "The cheapest model, then the best, by a log-probability threshold": _cheapest_cascade(
            seen, rows, reference, [(cheapest, reference)]
        ),
        "The same over any two models": _cheapest_cascade(seen, rows, reference, twos),
    }


def agreement_rule(pool: Pool, test: Split, reference: str) -> dict[str, Figures]:
    """The two models were picked for this log by looking at all of it."""
    rows = complete_rows(pool, test)
    first, second = (pool.model_names[pool.position(name)] for name in ("Yi-34B", "mixtral"))
    differ = ~agree(*(final_answers(list(rows.answers[model]["answer"]), CURRENT_RULE) for model in (first, second)))
    qualities = np.where(differ, rows.outcome(reference), rows.outcome(second))
    costs = rows.cost(first) + rows.cost(second) + differ * rows.cost(reference)
    return {"Ask Yi-34B and Mixtral, and GPT-4 when they differ": _figures(rows, reference, qualities, costs)}


def tfidf_ridge(texts: np.ndarray, targets: np.ndarray, new_texts: np.ndarray, **pieces: object) -> np.ndarray:
    """Its predictions for the new texts. The penalty is chosen by cross-validation."""
    vectoriser = TfidfVectorizer(**{"min_df": 2, "sublinear_tf": True, "ngram_range": (1, 2)} | pieces)
    ridge = RidgeCV(alphas=np.logspace(-0.5, 2.5, 7), cv=5).fit(vectoriser.fit_transform(texts), targets)
    return np.asarray(ridge.predict(vectoriser.transform(new_texts)))


def direct_choices(pool: Pool, test: Split) -> dict[str, np.ndarray]:
    """For each method, the position of the model that answers each test row."""
    seen = OpenRows(pool, "open")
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
