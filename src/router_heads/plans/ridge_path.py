"""Solves a ridge regression for many penalties at about the cost of one."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

_BLOCK = 64  # columns that LAPACK may work on at once, which sets the size of its workspace
_thread_pools = cache(ThreadpoolController)


def _one_thread() -> AbstractContextManager[object]:
    """Return a context in which BLAS uses one thread.

    SciPy brings a BLAS of its own, whose threads would fight NumPy's for the cores.
    """
    return _thread_pools().limit(limits=1, user_api="blas")


@dataclass(frozen=True)
class RidgePath:
    """The features' Gram matrix as `Q T Qᵀ`, where `Q` is a rotation and `T` is tridiagonal.

    A penalty only adds to the diagonal of `T`, and a tridiagonal system is solved at once. An eigendecomposition would
    serve too, and takes four times as long.
    """

    diagonal: np.ndarray
    off_diagonal: np.ndarray
    # `Q` as LAPACK's Householder reflections, which leave the first coordinate alone.
    reflectors: np.ndarray
    reflector_scales: np.ndarray

    @classmethod
    def of(cls, centred: np.ndarray) -> Self:
        """Prepare the regressions on these `(rows, width)` features, whose columns have a mean of 0."""
        gram = centred.T @ centred
        with _one_thread():
            packed, diagonal, off_diagonal, scales, _ = lapack.dsytrd(gram, lower=True, lwork=_BLOCK * len(gram))
        return cls(diagonal, off_diagonal, np.asfortranarray(packed[1:, :-1]), scales)

    def _rotated(self, columns: np.ndarray, *, inverse: bool) -> np.ndarray:
        """Return `Q @ columns`, or `Qᵀ @ columns` if `inverse`."""
        operation = "T" if inverse else "N"
        workspace = _BLOCK * columns.shape[1]
        with _one_thread():
            rest = lapack.dormqr("L", operation, self.reflectors, self.reflector_scales, columns[1:], workspace)[0]
        return np.vstack([columns[:1], rest])

    def weights(self, products: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return the regressions' weights as `(penalties, width, targets)`.

        `products` has the features' products with the targets, `(width, targets)`.
        """
        if len(self.diagonal) == 1:  # LAPACK's wrappers refuse empty arrays
            return np.asarray(products / (self.diagonal + penalties[:, None, None]))
        rotated = self._rotated(products, inverse=True)
        solutions = [lapack.dptsv(self.diagonal + penalty, self.off_diagonal, rotated)[2] for penalty in penalties]
        return np.array(np.hsplit(self._rotated(np.hstack(solutions), inverse=False), len(penalties)))
