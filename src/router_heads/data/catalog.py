"""Opens a pool or a view of it (a pair or a fold), from what a user typed or from a stored `Address`.

`pair_of_pool` is the only code that reads `POOL+SMALL+LARGE` and `POOL+FOLD`. Other code asks the view object.
"""

import shlex
from dataclasses import replace
from pathlib import Path

from router_heads.data.folds import FOLD_NAME, PoolFold
from router_heads.data.manifest import MANIFEST, is_pool
from router_heads.data.pair import Pair
from router_heads.data.pool import JOINER, Address, Pool, Resplit, short_names
from router_heads.errors import InputError, listing, unknown

BUNDLED = Path(__file__).parent / "bundled"
IMPORTED = Path("pairs")
DEFAULT_PAIR = "items_linear_probe"

View = Pair | PoolFold  # what one head is fitted on


def pair_names(folder: Path) -> list[str]:
    """Return the sorted names of the pairs and pools that are stored in `folder`, without hidden ones."""
    return sorted(path.parent.name for path in folder.glob(f"*/{MANIFEST}") if not path.parent.name.startswith("."))


def bundled_pairs() -> list[str]:
    """Return the names of the bundled pairs, without the bundled pool."""
    return [name for name in pair_names(BUNDLED) if not is_pool(BUNDLED / name)]


def stored_folder(reference: str | Path) -> Path | None:
    """Return the folder of a pool or pair, or None. A name is looked up in `pairs/`, then among the bundled pairs."""
    text = str(reference)
    folders = [Path(text).expanduser()]
    if text not in ("", "..") and Path(text).name == text:
        folders = [IMPORTED / text, BUNDLED / text, *folders]
    for folder in folders:
        if (folder / MANIFEST).exists() or (folder / "train" / "rows.parquet").exists():
            return folder
    return None


def _open_pool(reference: str) -> Pool | None:
    """Open the pool with this name or path, or return None if there is none or it was imported as a pair."""
    folder = stored_folder(reference)
    return Pool(folder) if folder and is_pool(folder) else None


def _pair_of(pool: Pool, small: str, large: str) -> Pair:
    """Return the pair of the two models that `small` and `large` name."""
    return Pair(pool, pool.position(small), pool.position(large))


def pair_of_pool(reference: str | Path) -> View | None:
    """Return the view that `POOL+SMALL+LARGE` or `POOL+FOLD` names, or None. POOL is a name or a path."""
    name, *models = str(reference).rsplit(JOINER, 2)
    pool = _open_pool(name) if len(models) == 2 else None
    if pool:
        return _pair_of(pool, *models)
    name, _, fold = str(reference).rpartition(JOINER)
    pool = _open_pool(name) if FOLD_NAME.fullmatch(fold) else None
    return PoolFold(pool, fold) if pool else None


def find(reference: str | Path) -> Pool | View:
    """Return the pool, pair or fold that a name or a path means. What was imported as a pair is returned as a pair."""
    folder = stored_folder(reference)
    if folder:
        pool = Pool(folder)
        return Pair(pool) if pool.is_pair else pool
    view = pair_of_pool(reference)
    if view is None:
        raise unknown("pair", str(reference), pair_names(IMPORTED) + pair_names(BUNDLED))
    return view


def find_stored(reference: str | Path) -> Pair | Pool:
    """Return the pair or pool that a name or a path means. A fold is refused."""
    dataset = find(reference)
    if isinstance(dataset, PoolFold):
        raise InputError(
            f"{dataset.name!r} is a fold of a pool, and is only used for training. Name the pool "
            f"{dataset.pool.name!r} instead."
        )
    return dataset


def find_pool(reference: str | Path) -> Pool:
    """Return the pool that a name or a path means. A pair or a fold is refused."""
    dataset = find_stored(reference)
    if not isinstance(dataset, Pool):
        advice = "Import the logs with --pool." if dataset.pool.is_pair else f"Name {dataset.pool.name!r} itself."
        raise InputError(f"{dataset.name!r} is a pair, and plans need a pool. {advice}")
    return dataset


def name_two_models(pool: Pool, reference: str | Path) -> InputError:
    """Return the error for a pool that was given where a pair is needed. It shows how to name two of the models."""
    first, *_, last = short_names(pool.model_names)
    return InputError(
        f"{pool.name!r} is a pool of {listing(pool.model_names, 30)}. Name two of its models: in train as "
        f"small={first} large={last}, and elsewhere as {shlex.quote(JOINER.join([str(reference), first, last]))}. "
        "For all of them, train a pool's objective such as objective=direct, or use `router-heads search`."
    )


def find_pair(reference: str | Path, small: str | None = None, large: str | None = None) -> Pair:
    """Return the pair that a name or a path means. If it means a pool, `small` and `large` name two of its models."""
    dataset = find_stored(reference)
    if isinstance(dataset, Pair):
        if small is not None or large is not None:
            raise InputError(
                f"small and large choose two models of a pool, but {dataset.name!r} is a pair. Leave them out, or "
                "import with --pool."
            )
        return dataset
    if small is None or large is None:
        raise name_two_models(dataset, reference)
    return _pair_of(dataset, small, large)


def relocated(address: Address) -> Address:
    """Return the address as it is or, if its folder is gone, with only the folder's name, to be looked up again.

    A bundled pair's folder may move in an upgrade.
    """
    # An earlier release's location of a view ends in the view's name, and is no folder.
    is_there = Path(address.location).exists() or pair_of_pool(address.location) is not None
    return address if is_there else replace(address, location=Path(address.location).name)


def pool_on_split(pool: Pool, resplit: Resplit | None) -> Pool:
    """Return the pool with its rows split as `resplit` says, or the pool itself if that is None."""
    if resplit is None:
        return pool
    from router_heads.data.resplit import ResplitPool  # it loads the readers of logs

    return ResplitPool(pool, resplit)


def on_split(view: View, resplit: Resplit | None) -> View:
    """Return the same pair or fold with its pool's rows split as `resplit` says, or the view itself if that is None."""
    if resplit is None:
        return view
    pool = pool_on_split(view.pool, resplit)
    return Pair(pool, *view.positions) if isinstance(view, Pair) else PoolFold(pool, view.fold)


def open_view(address: Address) -> View:
    """Return the pair or the fold at an address.

    Earlier releases stored only a location, which for a view ends in its name. That is read as if a user had typed it.
    """
    if address.resplit:
        return on_split(open_view(replace(address, resplit=None)), address.resplit)
    if address.fold:
        return PoolFold(find_pool(address.location), address.fold)
    if address.models:
        return find_pair(address.location, *address.models)
    dataset = find(address.location)
    if isinstance(dataset, Pool):
        raise name_two_models(dataset, address.location)
    return dataset
