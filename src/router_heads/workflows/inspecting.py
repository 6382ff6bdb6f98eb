"""Tells what a pair or a pool holds."""

from pathlib import Path
from typing import Any

from router_heads.data.catalog import find_stored
from router_heads.data.pool import Pool
from router_heads.errors import DamagedError
from router_heads.reports.contents import Contents


def checked_contents(pair: str | Path) -> Contents:
    """Check the files of a pair or pool, and return its contents.

    A damaged file raises `DamagedError`; a split whose folder is missing only gives a warning.
    """
    stored = find_stored(pair)
    pool = stored if isinstance(stored, Pool) else stored.pool
    damage = pool.damage()
    if damage:
        raise DamagedError("\n".join(damage))
    missing_splits = sorted(stored.sizes.keys() - {split.name for split in stored.sealed_splits()})
    warnings = [f"The folder {stored.folder / name} is missing, so its rows cannot be used." for name in missing_splits]
    return Contents(stored, more_warnings=warnings)


def inspect_pair(pair: str | Path) -> dict[str, Any]:
    """Check every file of a pair or pool, and tell what it holds.

    Args:
        pair: The name or folder of the pair or pool.

    Returns:
        Its models, splits, branches and warnings. `rows`, `states` and a pool's `results` count all splits; every
        other figure is of train and validation.
    """
    return checked_contents(pair).to_json()
