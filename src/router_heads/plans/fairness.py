"""Plans are compared only on a fair sample: rows on which every model ran, whatever the input."""

import shlex

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.pairs.pool import Pool

MOST_HOLES = 0.02  # of the rows; so few are taken for failed calls


def _rows_with_holes(pool: Pool) -> int:
    flags = [f"ran_{at}" for at in range(len(pool.models)) if f"ran_{at}" in pool.columns]
    if not flags:
        return 0
    ran = [np.all([np.asarray(split.column(name)) for name in flags], axis=0) for split in pool.sealed_splits()]
    return int((~np.concatenate(ran)).sum())


def require_fair(pool: Pool) -> list[str]:
    """Returns the warnings."""
    holes, rows = _rows_with_holes(pool), sum(pool.sizes.values())
    if holes > MOST_HOLES * rows:
        fewest_first = sorted(pool.models, key=lambda model: model.rows)
        lacking = [model.name for model in fewest_first if model.rows < rows]
        complete = [model.name for model in pool.models if model.rows == rows]
        otherwise = f", or keep the complete models with --models {shlex.join(complete)}" if len(complete) > 1 else ""
        raise InputError(
            f"{holes:,} of the {rows:,} inputs of {pool.name!r} lack an outcome of {listing(lacking)}. If a model ran "
            "only on some inputs, such as escalated ones, any saving would be biased. Run every model on a random "
            f"sample of the inputs and bring those rows{otherwise}."
        )
    if holes:
        return [
            f"{holes:,} of {rows:,} inputs lack some model's outcome. They are taken for failed calls and left out."
        ]
    return []
