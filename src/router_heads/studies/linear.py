"""A score that is linear in a row's branches, as those of ridge and a category table are. It can be exported.

A row's "lot" is a number in 0-1 from a hash of its input, which serves as a repeatable random draw.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from router_heads.data.pair import Pair
from router_heads.data.pool import Split
from router_heads.features.branches import STANDARDISED
from router_heads.features.kinds.answer import Answer
from router_heads.features.kinds.text_hash import TEXT_HASH, lots
from router_heads.storage.digests import seeded_hashes
from router_heads.training.networks.building import mean_and_sd

TIE_BREAK = 1e-7  # the weight of a row's lot, beside a score that is rounded to six decimals
MOST_ROWS = 20_000  # to fit on; rows are stored in hash order, so the first are a random sample
MOST_COLUMNS = 1024  # a wider block is reduced to its principal components, which bounds the time
COMPONENTS = 512
FIRST_PENALTY = 100.0
LEAST_PENALTY = 1e-2
MOST_PENALTY = 1e6
PENALTY_STEPS = 8


def row_lots(split: Split) -> np.ndarray:
    """Return each row's lot, from its input's key or, where the split stores none, from its id."""
    keys = split.column("input_key")
    return lots(seeded_hashes(np.asarray(split.column("id")), 0) if keys is None else keys)


def branch_of(split: Split, name: str) -> np.ndarray:
    """Return one branch's features `(rows, width)`. The branch `TEXT_HASH` is one column of the rows' lots."""
    return row_lots(split)[:, None] if name == TEXT_HASH else split.features(name)


@dataclass(frozen=True)
class LinearScore:
    """An intercept plus a weighted sum of each branch's features."""

    weights: Mapping[str, np.ndarray]  # `(width,)` for each branch, in float64
    intercept: float

    @property
    def widths(self) -> dict[str, int]:
        return {name: len(weights) for name, weights in self.weights.items()}

    def scores(self, split: Split) -> np.ndarray:
        total = np.full(len(split), self.intercept)
        for name, weights in self.weights.items():
            branch = branch_of(split, name)
            for rows in split.chunks():
                # Unlike a BLAS product, this sums every row in one order, so equal inputs tie exactly.
                total[rows] += (branch[rows] * weights).sum(axis=1)
        return total

    def without(self, branch: str) -> "LinearScore":
        return LinearScore({name: weights for name, weights in self.weights.items() if name != branch}, self.intercept)


def unit_scaling(branch: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from a branch's columns, and what to divide them by, for a total variance of 1.

    A standardised branch gives each column an equal share. Any other keeps its columns' relative sizes.
    """
    mean, sd = mean_and_sd(values)
    if branch in STANDARDISED:
        return mean, sd * len(sd) ** 0.5
    return mean, np.linalg.norm(sd, axis=0, keepdims=True)


@dataclass(frozen=True)
class _Block:
    """Columns of a branch that share a penalty."""

    branch: str
    columns: slice
    scaled: np.ndarray  # `(rows, width)`, as the regression sees them
    scale: np.ndarray
    components: np.ndarray | None  # `(width, columns)`, if the block was reduced

    @classmethod
    def of(cls, train: Split, branch: str, columns: slice) -> "_Block":
        """Return these columns of the training rows, scaled and, if they are too many, reduced to components."""
        values = train.features(branch)[:MOST_ROWS, columns]
        mean, scale = unit_scaling(branch, values)
        scaled = (values - mean) / scale
        if scaled.shape[1] <= MOST_COLUMNS:
            return cls(branch, columns, scaled, scale, None)
        from sklearn.utils.extmath import randomized_svd

        components = randomized_svd(scaled, COMPONENTS, n_iter=2, random_state=0)[2]
        return cls(branch, columns, scaled @ components.T, scale, components)

    def unscaled(self, weights: np.ndarray) -> np.ndarray:
        """Convert the regression's weights for this block into weights for the stored columns."""
        if self.components is not None:
            weights = weights @ self.components
        return weights / self.scale


def _blocks(pair: Pair, branches: Sequence[str]) -> list[_Block]:
    """Return a block for each branch, and for the answer one for each of its parts."""
    blocks = []
    for branch in branches:
        parts = [slice(None)]
        if branch == Answer.name:
            parts = list(Answer(**pair.about.recipes[branch]).blocks.values())
        blocks += [_Block.of(pair.train, branch, columns) for columns in parts]
    return blocks


def independent_shares(target: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return how much of an independent row each row is worth: 1 over the design effect of its group.

    Repeated rows would otherwise pass for a target without noise, which needs no penalty.
    """
    if groups is None:
        return np.ones(len(target))
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    centred = target - target.mean()
    # The sum of the products of every two rows of one group, which gives the correlation within groups.
    products = (np.bincount(group_of, centred) ** 2).sum() - centred @ centred
    if products <= 0 or sizes.max() == 1:
        return np.ones(len(target))
    correlation = min(products / (sizes @ (sizes - 1) * centred.var()), 1.0)
    return 1 / (1 + (sizes[group_of] - 1) * correlation)


def ridge_by_block(matrix: np.ndarray, target: np.ndarray, widths: Sequence[int], shares: np.ndarray) -> np.ndarray:
    """Return the weights of a ridge regression whose penalties, one for each block, maximise the marginal likelihood.

    `matrix` is `(rows, sum(widths))`, and `shares` weighs the rows. The penalties follow MacKay's fixed-point rule.
    """
    from scipy.linalg import cholesky, lapack

    root_shares = np.sqrt(shares)
    matrix = matrix - shares @ matrix / shares.sum()
    matrix *= root_shares[:, None]
    target = root_shares * (target - np.average(target, weights=shares))
    gram = matrix.T @ matrix
    moments = matrix.T @ target
    block_of = np.repeat(np.arange(len(widths)), widths)
    penalties = np.full(len(widths), FIRST_PENALTY)
    for _ in range(PENALTY_STEPS):
        factor = cholesky(gram + np.diag(penalties[block_of]), lower=True)
        inverse_factor = lapack.dtrtri(factor, lower=True)[0]
        weights: np.ndarray = inverse_factor.T @ (inverse_factor @ moments)
        degrees_of_freedom = np.bincount(block_of, 1 - penalties[block_of] * (inverse_factor**2).sum(axis=0))
        noise_variance = ((target - matrix @ weights) ** 2).sum() / max(shares.sum() - degrees_of_freedom.sum(), 1.0)
        squared_weights = np.bincount(block_of, weights**2).clip(1e-30)
        penalties = (noise_variance * degrees_of_freedom / squared_weights).clip(LEAST_PENALTY, MOST_PENALTY)
    return weights


def block_ridge(pair: Pair, branches: Sequence[str], weight: float = 1.0) -> LinearScore:
    """Return `weight` times a ridge regression of rescue minus harm on the training rows.

    Each branch, and each block of the answer, has its own penalty, so an informative one is not drowned by the others.
    """
    train = pair.train
    blocks = _blocks(pair, branches)
    gain = train.outcomes.gain[:MOST_ROWS]
    groups = train.column("group")
    shares = independent_shares(gain, None if groups is None else groups[:MOST_ROWS])
    widths = [block.scaled.shape[1] for block in blocks]
    fitted = weight * ridge_by_block(np.hstack([block.scaled for block in blocks]), gain, widths, shares)
    weights = {branch: np.zeros(train.features(branch).shape[1]) for branch in branches}
    for block, block_weights in zip(blocks, np.split(fitted, np.cumsum(widths)[:-1]), strict=True):
        weights[block.branch][block.columns] = block.unscaled(block_weights)
    uncentred = LinearScore(weights, 0.0).scores(train)[:MOST_ROWS]
    return LinearScore(weights, float(np.average(weight * gain - uncentred, weights=shares)))
