"""Finds a pair or a pool by name or path."""

import shlex
from pathlib import Path

from router_heads.errors import InputError, listing, unknown
from router_heads.pairs.manifest import MANIFEST, is_pool
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import JOINER, Pool, short_names

BUNDLED = Path(__file__).parent / "bundled"
IMPORTED = Path("pairs")
DEFAULT_PAIR = "items_linear_probe"


def pair_names(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{MANIFEST}") if not path.parent.name.startswith("."))


def stored_folder(reference: str | Path) -> Path | None:
    """A name is looked up in `pairs/`, then among the bundled pairs, then as a folder."""
    text = str(reference)
    folders = [Path(text).expanduser()]
    if text not in ("", "..") and Path(text).name == text:
        folders = [IMPORTED / text, BUNDLED / text, *folders]
    for folder in folders:
        if (folder / MANIFEST).exists() or (folder / "train" / "rows.parquet").exists():
            return folder
    return None


def pair_of_pool(reference: str | Path) -> Pair | None:
    """For `POOL+SMALL+LARGE`, where POOL is a name or a path."""
    pool, *models = str(reference).rsplit(JOINER, 2)
    folder = stored_folder(pool) if len(models) == 2 else None
    return Pool(folder).pair(*models) if folder and is_pool(folder) else None


def find_stored(reference: str | Path) -> Pair | Pool:
    folder = stored_folder(reference)
    if folder:
        return Pool(folder) if is_pool(folder) else Pair(folder)
    pair = pair_of_pool(reference)
    if pair is None:
        raise unknown("pair", str(reference), pair_names(IMPORTED) + pair_names(BUNDLED))
    return pair


def find_pair(reference: str | Path, small: str | None = None, large: str | None = None) -> Pair:
    """`small` and `large` are two models of a pool."""
    found = find_stored(reference)
    if isinstance(found, Pair):
        if small is not None or large is not None:
            raise InputError(f"small and large choose from a pool, and {found.name!r} is a pair. Import with --pool.")
        return found
    if small is None or large is None:
        first, *_, last = short_names(found.model_names)
        raise InputError(
            f"{found.name!r} is a pool of {listing(found.model_names, 30)}. Name two of its models: in train as "
            f"small={first} large={last}, and elsewhere as {shlex.quote(JOINER.join([str(reference), first, last]))}."
        )
    return found.pair(small, large)
