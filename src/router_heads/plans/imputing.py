"""Fills in missing outcomes for the ridge regressions, which predict all models at once."""

import numpy as np

_PENALTY = 1.0  # keeps a model that is always right, or two that are alike, from making the regression singular


def filled(outcomes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Each hole becomes what the row's other outcomes predict of it. `sample` flags complete rows to learn that on."""
    missing = np.isnan(outcomes)
    mean = outcomes[sample].mean(axis=0)
    centred = outcomes[sample] - mean
    products = centred.T @ centred + _PENALTY * np.eye(len(mean))
    result = outcomes.copy()
    for holes in np.unique(missing[missing.any(axis=1)], axis=0):
        rows = (missing == holes).all(axis=1)
        seen = ~holes
        weights = np.linalg.solve(products[np.ix_(seen, seen)], products[np.ix_(seen, holes)])
        result[np.ix_(rows, holes)] = mean[holes] + (outcomes[np.ix_(rows, seen)] - mean[seen]) @ weights
    return result
