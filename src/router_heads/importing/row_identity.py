"""Which rows have the same input, and an id for each row that does not depend on the file's order."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from router_heads.importing.arrays import row_hashes
from router_heads.pairs.writing import Rows
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.digests import mixed_hashes, seeded_hashes

IDENTIFYING_WIDTH = 8  # narrower features may be equal for different inputs


def _combined(parts: Sequence[np.ndarray], rows: int) -> np.ndarray:
    hashes = np.zeros(rows, np.uint64)
    for part in parts:
        hashes = mixed_hashes(hashes, 0) ^ part
    return hashes


def input_hashes(
    texts: np.ndarray | None, images: Sequence[np.ndarray], given: Mapping[str, Rows]
) -> np.ndarray | None:
    """Equal for duplicate inputs; None if nothing tells. `images` are columns that name each image or its content."""
    parts = [] if texts is None else [seeded_hashes((" ".join(text.casefold().split()) for text in texts), 0)]
    parts += [seeded_hashes(column, 0) for column in images]
    wide = {name: rows for name, rows in given.items() if rows.shape[1] >= IDENTIFYING_WIDTH}
    parts += [row_hashes(wide[name]) for name in ("text", "image", "features") if name in wide]
    if not parts and "hidden" in wide:
        parts.append(row_hashes(wide["hidden"]))
    return _combined(parts, len(parts[0])) if parts else None


def unique_ids(
    ids: np.ndarray | None,
    inputs: np.ndarray | None,
    outcomes: Outcomes,
    given: Mapping[str, Rows],
    others: Sequence[np.ndarray],
) -> np.ndarray:
    """The user's ids, or ids made from the inputs. Repeats are numbered in the order of a hash of all their content."""
    if ids is not None and not pd.Series(ids).duplicated().any():
        return ids
    features = _combined([row_hashes(rows) for rows in given.values()], len(outcomes))
    if ids is None:
        ids = np.array([f"{value:016x}" for value in (features if inputs is None else inputs).tolist()], dtype=object)
    content = [features, row_hashes(np.hstack([outcomes.small, outcomes.large]))]
    content += [seeded_hashes(column, 0) for column in others] + ([] if inputs is None else [inputs])
    order = np.argsort(_combined(content, len(ids)), kind="stable")
    repeats = pd.Series(ids[order], index=order).groupby(ids[order]).cumcount().sort_index().tolist()
    return np.array([f"{name}#{n + 1}" if n else name for name, n in zip(ids, repeats, strict=True)], dtype=object)
