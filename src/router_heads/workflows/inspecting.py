"""Tells what a pair or a pool holds."""

from pathlib import Path
from typing import Any

from router_heads.data.catalog import find_stored
from router_heads.data.pool import Pool
from router_heads.errors import DamagedError
from router_heads.reports.contents import Contents


def checked_contents(pair: str | Path) -> Contents:
    found = find_stored(pair)
    pool = found if isinstance(found, Pool) else found.pool
    damage = pool.damage()
    if damage:
        raise DamagedError("\n".join(damage))
    absent = sorted(found.sizes.keys() - {split.name for split in found.sealed_splits()})
    warnings = [f"The folder {found.folder / name} is missing, so its rows cannot be used." for name in absent]
    return Contents(found, more_warnings=warnings)


def inspect_pair(pair: str | Path) -> dict[str, Any]:
    """Check every file of a pair or pool, and tell what it holds.

    Args:
        pair: Its name or folder.

    Returns:
        Its models, splits, branches and warnings. `rows`, `states` and a pool's `results` count all splits; every
        other figure is of train and validation.
    """
    return checked_contents(pair).to_json()
