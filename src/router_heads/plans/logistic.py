"""Fits many penalised logistic regressions on the same columns at once, by Newton's method.

A search makes thousands of small fits. Through scikit-learn, one at a time, the overhead of the calls took most of it.
"""

import numpy as np
from scipy.special import logit

PENALTY = 10.0  # on the weights of standardised columns
_MOST_STEPS = 100
_SETTLED = 1e-4  # a step this small is the last; what it leaves is about its square


def _newton(design: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fit by Newton's method, and return the weights as `(fits, width)`.

    `design` is `(rows, width)`, and its last column is the bias's. `targets` and `counts` are `(fits, rows)`.
    """
    width = design.shape[1]
    penalties = np.append(np.full(width - 1, PENALTY), 0)
    # With the products of every two columns at hand, one matrix product gives all the fits' Hessians.
    first, second = np.triu_indices(width)
    columns = np.ascontiguousarray(design.T)
    column_products = columns[first] * columns[second]
    hessians = np.empty((len(targets), width, width))

    def evaluated(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's loss, and its predicted probabilities."""
        logits = weights @ columns
        odds = np.exp(-np.abs(logits))  # of the less likely outcome, so they cannot overflow
        row_losses = np.log1p(odds) + np.maximum(logits, 0) - targets * logits
        losses = (counts * row_losses).sum(axis=1) + np.square(weights) @ penalties / 2
        return losses, np.where(logits > 0, 1, odds) / (1 + odds)

    weights = np.zeros((len(targets), width))
    weights[:, -1] = logit((counts * targets).sum(axis=1) / counts.sum(axis=1))
    loss, predicted = evaluated(weights)
    step_sizes = np.ones((len(targets), 1))
    for _ in range(_MOST_STEPS):
        gradients = (counts * (predicted - targets)) @ design + penalties * weights
        curvatures = counts * predicted * (1 - predicted)
        hessians[:, first, second] = hessians[:, second, first] = curvatures @ column_products.T
        steps = step_sizes * np.linalg.solve(hessians + np.diag(penalties), gradients[..., None])[..., 0]
        if np.abs(steps).max() < _SETTLED:
            return np.asarray(weights - steps)
        new_loss, new_predicted = evaluated(weights - steps)
        # A step that overshoots is not taken, and the next is half as long.
        is_taken = (new_loss <= loss * (1 + 1e-12))[:, None]
        weights -= steps * is_taken
        loss = np.where(is_taken[:, 0], new_loss, loss)
        predicted = np.where(is_taken, new_predicted, predicted)
        step_sizes = np.where(is_taken, 1.0, step_sizes / 2)
    return weights


def logistic_weights(columns: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each fit's weights for the `columns`, with the bias last.

    `outcomes`, in 0-1, and the `counts` that weigh the rows are `(fits, rows)`. One made-up row, which is average and
    half right, keeps the bias finite.
    """
    fits = len(outcomes)
    if not len(columns):
        return np.zeros((fits, columns.shape[1] + 1))
    mean = columns.mean(axis=0)
    deviation = columns.std(axis=0)
    deviation[deviation < 1e-9] = np.inf
    standard = np.vstack([(columns - mean) / deviation, np.zeros_like(mean)])
    fitted = _newton(
        design=np.column_stack([standard, np.ones(len(standard))]),
        targets=np.column_stack([outcomes, np.full(fits, 0.5)]),
        counts=np.column_stack([counts, np.ones(fits)]),
    )
    weights = fitted[:, :-1] / deviation
    return np.column_stack([weights, fitted[:, -1] - weights @ mean])
