"""Fits many penalised logistic regressions on the same columns at once, by Newton's method.

A search makes thousands of small fits. Through scikit-learn, one at a time, the overhead of the calls took most of it.
"""

import numpy as np
from scipy.special import expit

PENALTY = 10.0  # on the weights of standardised columns
_MOST_STEPS = 100
_SETTLED = 1e-6  # the largest change of a weight, at which a fit is done


def _newton(design: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return weights `(fits, width)`. The last column of `design` is the bias's, and the others are `(fits, rows)`."""
    penalties = np.append(np.full(design.shape[1] - 1, PENALTY), 0)

    def losses(weights: np.ndarray) -> np.ndarray:
        logits = weights @ design.T
        of_rows = counts * (np.logaddexp(0, logits) - targets * logits)
        return np.asarray(of_rows.sum(axis=1) + np.square(weights) @ penalties / 2)

    weights = np.zeros((len(targets), design.shape[1]))
    loss = losses(weights)
    step_sizes = np.ones((len(targets), 1))
    for _ in range(_MOST_STEPS):
        predicted = expit(weights @ design.T)
        gradients = (counts * (predicted - targets)) @ design + penalties * weights
        curvatures = counts * predicted * (1 - predicted)
        hessians = np.array([(design.T * of_rows) @ design for of_rows in curvatures]) + np.diag(penalties)
        steps = step_sizes * np.linalg.solve(hessians, gradients[..., None])[..., 0]
        if np.abs(steps).max() < _SETTLED:
            break
        new_loss = losses(weights - steps)
        # A step that overshoots is not taken, and the next is half as long.
        is_taken = new_loss <= loss * (1 + 1e-12)
        weights -= steps * is_taken[:, None]
        loss = np.where(is_taken, new_loss, loss)
        step_sizes = np.where(is_taken[:, None], 1.0, step_sizes / 2)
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
