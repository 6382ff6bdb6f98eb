"""Finds a pair or a pool by name or path."""

import shlex
from pathlib import Path

from router_heads.errors import InputError, listing, unknown
from router_heads.pairs.folds import FOLD_NAME, PoolFold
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


def _pool_at(reference: str) -> Pool | None:
    folder = stored_folder(reference)
    return Pool(folder) if folder and is_pool(folder) else None


def pair_of_pool(reference: str | Path) -> Pair | None:
    """For `POOL+SMALL+LARGE` or `POOL+FOLD`, where POOL is a name or a path."""
    name, *models = str(reference).rsplit(JOINER, 2)
    pool = _pool_at(name) if len(models) == 2 else None
    if pool:
        return pool.pair(*models)
    name, _, fold = str(reference).rpartition(JOINER)
    pool = _pool_at(name) if FOLD_NAME.fullmatch(fold) else None
    return PoolFold(pool, fold) if pool else None


def find_stored(reference: str | Path) -> Pair | Pool:
    folder = stored_folder(reference)
    if folder:
        return Pool(folder) if is_pool(folder) else Pair(folder)
    pair = pair_of_pool(reference)
    if pair is None:
        raise unknown("pair", str(reference), pair_names(IMPORTED) + pair_names(BUNDLED))
    return pair


def find_pool(reference: str | Path) -> Pool:
    found = find_stored(reference)
    if not isinstance(found, Pool):
        raise InputError(f"{found.name!r} is a pair, and plans need a pool. Import the logs with --pool.")
    return found


def name_two_models(pool: Pool, reference: str | Path) -> InputError:
    first, *_, last = short_names(pool.model_names)
    return InputError(
        f"{pool.name!r} is a pool of {listing(pool.model_names, 30)}. Name two of its models: in train as "
        f"small={first} large={last}, and elsewhere as {shlex.quote(JOINER.join([str(reference), first, last]))}. "
        "For all of them, train objective=direct, or use `router-heads search`."
    )


def find_pair(reference: str | Path, small: str | None = None, large: str | None = None) -> Pair:
    """`small` and `large` are two models of a pool."""
    found = find_stored(reference)
    if isinstance(found, Pair):
        if small is not None or large is not None:
            raise InputError(f"small and large choose from a pool, and {found.name!r} is a pair. Import with --pool.")
        return found
    if small is None or large is None:
        raise name_two_models(found, reference)
    return found.pair(small, large)
