"""The batched logistic regressions, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from router_heads.plans.logistic import PENALTY, logistic_weights


@pytest.mark.parametrize("rows", [3, 40, 2000])
def test_each_fit_is_scikit_learns(rows):
    rng = np.random.default_rng(rows)
    columns = rng.standard_t(1.5, (rows, 4)) * [1, 100, 0.01, 0]
    signs = columns[:, 0] > 0
    outcomes = np.array([rng.random(rows) < expit(columns[:, 0]), rng.random(rows), signs, np.ones(rows), signs])
    counts = np.array([np.ones(rows), rng.random(rows), np.ones(rows), np.ones(rows), np.zeros(rows)])
    fitted = logistic_weights(columns, outcomes, counts)
    standard = np.vstack([(columns[:, :3] - columns[:, :3].mean(axis=0)) / columns[:, :3].std(axis=0), np.zeros(3)])
    for weights, right, count in zip(fitted, outcomes, counts, strict=True):
        right, count = np.append(right, 0.5), np.append(count, 1)
        model = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky", tol=1e-10)
        model.fit(np.vstack([standard] * 2), np.repeat([1, 0], rows + 1), np.append(count * right, count * (1 - right)))
        assert columns @ weights[:-1] + weights[-1] == pytest.approx(model.decision_function(standard[:-1]), abs=1e-4)
