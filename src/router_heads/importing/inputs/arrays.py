"""Ready-made features. They are read where they lie, and only a chunk is ever copied."""

import zipfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from router_heads.errors import InputError, listing
from router_heads.features.kinds.image import MAX_IMAGE_SLOTS
from router_heads.features.rows import Rows
from router_heads.importing.tables.archives import require_modest_archive
from router_heads.importing.tables.table import Table
from router_heads.pairs.writing import CHUNK_BYTES

MAX_ARCHIVE_BYTES = 16 << 30
MAX_WIDTH = 1 << 17


def is_array_file(value: Any) -> bool:
    return isinstance(value, str | Path) and Path(value).suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """A .npz file's arrays by name, or a .npy file's memory map under the name ''."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        if not zipfile.is_zipfile(path):
            return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
        require_modest_archive(path, str(path), MAX_ARCHIVE_BYTES)
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(array) for name, array in archive.items()}
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a whole NumPy file of numbers ({str(error)[:100]}).") from None


def checked_array(value: Any, branch: str, rows: int) -> np.ndarray:
    """`(rows, width)`, or for images `(rows, slots, width)`, from an array or its file."""
    what = f"The {branch} array"
    if is_array_file(value):
        what = str(value)
        arrays = read_arrays(Path(value))
        if branch not in arrays and len(arrays) != 1:
            raise InputError(
                f"{what} holds the arrays {listing(arrays)}; it needs one alone, or one called {branch!r}."
            )
        value = arrays[branch] if branch in arrays else next(iter(arrays.values()))
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    array = array[:, None] if array.ndim == 1 else array
    slotted = branch == "image" and array.ndim == 3 and array.shape[1] <= MAX_IMAGE_SLOTS
    if array.dtype.kind not in "fiub" or not (array.ndim == 2 or slotted) or not 0 < array.shape[-1] <= MAX_WIDTH:
        raise InputError(
            f"{what} must be numbers of shape (rows, width up to {MAX_WIDTH}); got {array.dtype} {array.shape}."
        )
    if len(array) != rows:
        raise InputError(f"{what} has {len(array):,} rows and the log has {rows:,}. They are matched by position.")
    return array


def names_columns(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str) and not is_array_file(item) for item in items)


def matching_columns(table: Table, value: Any) -> list[str]:
    """Names, `a,b` lists and patterns such as `p_*`, in the table's order."""
    found = []
    for name in [value] if isinstance(value, str) else value:
        for part in [name] if table.find(name) else name.split(","):
            alike = [] if table.find(part) else [c for c in table.columns if fnmatchcase(c.casefold(), part.casefold())]
            found += alike or [table.require(part)]
    return found


def row_hashes(source: Rows) -> np.ndarray:
    """One uint64 for each row's values."""
    rows = source.shape[0]
    step = max(1, CHUNK_BYTES // (4 * source.shape[1]))
    chunks = (np.ascontiguousarray(source[np.arange(at, min(at + step, rows))], "<f4") for at in range(0, rows, step))
    return np.fromiter((xxhash.xxh3_64_intdigest(row.data) for chunk in chunks for row in chunk), np.uint64, rows)
