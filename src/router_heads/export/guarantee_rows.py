"""The rows that a guarantee rests on: one from each group, and none that had a say in any choice."""

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.pairs.pool import Dataset, Pool
from router_heads.storage.digests import seeded_hashes


def one_per_group(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """By a hash of the id, so that no outcome and no order has a say."""
    order = np.argsort(seeded_hashes(ids, 1), kind="stable")
    return order[~pd.Series(groups[order]).duplicated().to_numpy()]


def independent_rows(pair: Dataset) -> np.ndarray:
    """Of the calibration split."""
    if pair.unfairness:
        raise InputError(f"A guarantee needs a fair sample. {pair.unfairness}")
    if "calibration" not in pair.sizes:
        lack = f"{pair.name!r} has no calibration split."
        if isinstance(pair, Pool):
            raise InputError(f"The pool {lack} Repeat auto or import with --calibration 0.2 and another --name.")
        raise InputError(
            f"The pair {lack} Import it with --calibration 0.2, or give a file of fresh rows with --calibration FILE."
        )
    split = pair.calibration
    rows = np.arange(len(pair.calibration))
    groups = split.column("group")
    if groups is not None:
        used = {name for part in (pair.train, pair.validation) for name in np.asarray(part.column("group"))}
        rows = one_per_group(groups, np.asarray(split.column("id")))
        rows = rows[[groups[row] not in used for row in rows]]
    return rows
