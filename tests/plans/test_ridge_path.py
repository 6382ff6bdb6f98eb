"""The ridge regressions for many penalties, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from router_heads.plans.ridge_path import RidgePath


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (20, 1), (20, 2), (10, 70), (300, 150)])
def test_each_penalty_gives_scikit_learns_weights(rows, width):
    rng = np.random.default_rng(width)
    features = rng.normal(size=(rows, width))
    features[:, -1] = features[:, 0]
    targets = rng.normal(size=(rows, 3))
    penalties = np.array([0.1, 7, 1000])
    centred = features - features.mean(axis=0)
    expected = [Ridge(penalty).fit(features, targets).coef_.T for penalty in penalties]
    np.testing.assert_allclose(RidgePath.of(centred).weights(centred.T @ targets, penalties), expected, atol=1e-10)
