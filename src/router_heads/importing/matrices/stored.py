"""The ceiling's input from the train and validation rows of a pair or a pool."""

from collections.abc import Sequence

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.matrices.matrix import Matrix
from router_heads.pairs.manifest import FAIR
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Pool, flags
from router_heads.protocol.outcomes import BOTH_CORRECT, HARM, RESCUE


def _ids(found: Pair | Pool) -> np.ndarray:
    return np.concatenate([np.asarray(split.column("id")) for split in (found.train, found.validation)])


def _notes(found: Pair | Pool) -> list[str]:
    notes = ["Test and calibration rows are left out.", *found.warnings]
    if "group" in found.columns:
        notes.append("The intervals resample single rows, so they are too narrow where turns or duplicates are alike.")
    return notes


def pair_matrix(pair: Pair) -> Matrix:
    q = np.vstack([split.outcomes.states for split in (pair.train, pair.validation)])
    outcomes = q[:, [BOTH_CORRECT], None] + q[:, [HARM, RESCUE], None]
    small = pair.about.small
    large = pair.about.large
    models = [small, f"{large} (large)" if large == small else large]
    costs = [dict(zip(models, (c.small, c.large), strict=True)) for c in pair.costs.values()]
    notes = _notes(pair)
    if len(pair.about.events) > 1:
        notes.append("A row's outcome is the share of its events that are right.")
    return Matrix(_ids(pair).tolist(), models, outcomes, pair.name, costs=next(iter(costs), {}), notes=notes)


def pool_matrix(pool: Pool, wanted: Sequence[str]) -> Matrix:
    """Of the fair inputs on which all the chosen models have an outcome."""
    positions = list(dict.fromkeys(map(pool.position, wanted))) or list(range(len(pool.models)))
    models = [pool.models[at] for at in positions]
    names = [model.name for model in models]
    outcomes = np.vstack([pool.outcomes(split) for split in (pool.train, pool.validation)])[:, positions]
    drawn = np.concatenate([flags(split, FAIR) for split in (pool.train, pool.validation)])
    complete = drawn & ~np.isnan(outcomes).any(axis=1)
    if not complete.any():
        raise InputError(f"No input of {pool.name!r} has an outcome of all of {listing(names)}. Choose with --models.")
    notes = _notes(pool)
    if not complete.all():
        notes.append(f"{(~complete).sum():,} inputs lack some model's outcome or the mark of fair, and are left out.")
    costs = {model.name: model.cost for model in models if model.cost is not None}
    return Matrix(
        _ids(pool)[complete].tolist(), names, outcomes[complete, :, None], pool.name, costs=costs, notes=notes
    )
