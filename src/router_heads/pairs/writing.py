"""Writes a pair: rows in a seeded hash order, features a chunk at a time, and the folder whole or not at all."""

import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from router_heads.errors import InputError, listing, unknown
from router_heads.pairs.pair import MANIFEST, PAIR_FORMAT, SPLITS, Description, Pair
from router_heads.protocol.branches import MAX_CATEGORIES, STORED
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, file_digest, seeded_hashes
from router_heads.storage.names import checked_name

ORDER_SEED = 0x0DDE5
CHUNK_BYTES = 8 << 20
_NOT_TRAINED_ON = ("small_cost", "input_key")


class Rows(Protocol):
    """A `(rows, width)` array, or something that makes chosen rows of one on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class SplitData:
    """`rows` has `id` and `outcome_columns`; its index gives each row's position in the `features`."""

    rows: pd.DataFrame
    features: Mapping[str, Rows]


def outcome_columns(outcomes: Outcomes) -> dict[str, np.ndarray]:
    parts = {"small": outcomes.small, "large": outcomes.large, "truth": outcomes.truth}
    return {
        f"{name}_{event}": values
        for name, array in parts.items()
        if array is not None
        for event, values in enumerate(array.T)
    }


def outcomes_of(rows: pd.DataFrame) -> Outcomes:
    small, large, truth = (rows.filter(regex=rf"^{name}_\d+$").to_numpy() for name in ("small", "large", "truth"))
    return Outcomes(small, large, truth if truth.size else None)


def _write_features(path: Path, branch: str, source: Rows, rows: pd.DataFrame) -> None:
    positions, width = rows.index.to_numpy(), source.shape[1]
    dtype = np.dtype("<f2" if source[positions[:1]].dtype == np.float16 else "<f4")
    step = max(1, CHUNK_BYTES // (4 * width))
    with open(path, "wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": (len(positions), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(positions), step):
            with np.errstate(over="ignore"):
                chunk = np.ascontiguousarray(source[positions[start : start + step]], dtype=dtype)
            if not (finite := np.isfinite(chunk).all(axis=1)).all():
                row = rows["id"].iloc[start + int(finite.argmin())]
                raise InputError(f"The {branch} features of the row with id {row!r} hold NaN or an infinite value.")
            file.write(chunk.data)


def _content_digest(column: pd.Series) -> str:
    """Of the values, not of Parquet's bytes, which change with the library's version."""
    numeric = pd.api.types.is_numeric_dtype(column)
    return digest((column.to_numpy(np.float64) if numeric else seeded_hashes(column.tolist(), 0)).tobytes())


def _write_split(root: Path, name: str, data: SplitData, shared: Path | None) -> dict[str, Any]:
    rows = data.rows.iloc[np.argsort(seeded_hashes(data.rows["id"].tolist(), ORDER_SEED), kind="stable")]
    (root / name).mkdir()
    paths = {"rows": root / name / "rows.parquet"}
    table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    pq.write_table(table, paths["rows"], compression="zstd")
    for branch, source in data.features.items():
        paths[branch] = root / name / f"{branch}.npy"
        _write_features(paths[branch], branch, source, rows)
    files = {part: {"path": f"{name}/{path.name}", "digest": file_digest(path)} for part, path in paths.items()}
    for branch in data.features if shared else ():
        assert shared is not None
        target = shared / f"{name}-{files[branch]['digest'][:12]}.npy"
        os.replace(paths[branch], target)
        files[branch]["path"] = f"../{shared.name}/{target.name}"
    content = {column: _content_digest(rows[column]) for column in rows if column not in _NOT_TRAINED_ON}
    arrays = {branch: files[branch]["digest"] for branch in data.features}
    return {"rows": len(rows), "fingerprint": digest([content, arrays]), "files": files}


def _check(splits: Mapping[str, SplitData]) -> dict[str, int]:
    """The branches' widths, if the splits make a pair."""
    for name in ("train", "validation", "test"):
        if name not in splits or splits[name].rows.empty:
            raise InputError(f"The {name} split is empty. A pair needs train, validation and test rows.")
    widths = {branch: source.shape[1] for branch, source in splits["train"].features.items()}
    if not widths or not all(widths.values()):
        raise InputError("The pair has no features: give text, images, confidences or feature arrays.")
    for branch in widths.keys() - set(STORED):
        raise unknown("branch", branch, STORED)
    for name, data in splits.items():
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        if (found := {branch: source.shape[1] for branch, source in data.features.items()}) != widths:
            raise InputError(f"The {name} split has the features {found}, and the train split {widths}.")
        if len(repeated := data.rows["id"][data.rows["id"].duplicated()]):
            raise InputError(f"The {name} split repeats the ids {listing(repeated)}.")
    return {branch: widths[branch] for branch in STORED if branch in widths}


def _is_pair(folder: Path) -> bool:
    """Either the manifest or the rows beside it show it, so that a damaged pair can be replaced."""
    manifest = folder / MANIFEST
    return PAIR_FORMAT.names(manifest) or (manifest.is_file() and (folder / "train" / "rows.parquet").is_file())


def require_replaceable(folder: Path) -> None:
    checked_name("pair", folder.name)
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _is_pair(folder)):
        raise InputError(f"{folder} exists and is not a pair. Choose another name.")


def _written_files(folder: Path, splits: Collection[str], branches: Collection[str]) -> list[str]:
    """The files of the pair in `folder`. If its manifest cannot tell, those of these splits and branches."""
    try:
        entries = Pair(folder).manifest["splits"].values()
    except InputError:
        names = ["rows.parquet", *(f"{branch}.npy" for branch in branches)]
        return [MANIFEST, *(f"{split}/{name}" for split in splits for name in names)]
    return [MANIFEST, *(file["path"] for entry in entries for file in entry["files"].values())]


def _categories(rows: pd.DataFrame) -> list[str]:
    if "category" not in rows:
        return []
    common = rows["category"].value_counts().sort_index().nlargest(MAX_CATEGORIES)
    return sorted(common.index) if len(common) > 1 else []


def write_pair(
    folder: Path,
    about: Description,
    splits: Mapping[str, SplitData],
    *,
    replace: bool = False,
    shared: Path | None = None,
) -> Pair:
    """Write a pair. With `shared`, a sibling folder, equal arrays of several pairs are kept there once.

    An existing pair is kept unless `replace` is set, or it has the same rows and features as the new one.
    """
    require_replaceable(folder)
    branches = _check(splits)
    splits = {name: splits[name] for name in SPLITS if name in splits and len(splits[name].rows)}
    outcomes = [outcomes_of(data.rows) for data in splits.values()]
    states = np.round(sum(part.states.sum(axis=0) for part in outcomes), 6)
    with building(folder, replacing=_written_files(folder, splits, branches)) as private:
        entries = {name: _write_split(private, name, data, shared) for name, data in splits.items()}
        if not replace and (folder / MANIFEST).exists():
            old = Pair(folder)
            if {n: old.split_fingerprint(n) for n in old.sizes} != {n: e["fingerprint"] for n, e in entries.items()}:
                raise InputError(
                    f"The pair {folder} exists and holds other data. Choose another name, or replace it with --force; "
                    "its runs then become stale."
                )
        manifest = {
            "about": asdict(about),
            "metric": outcomes[0].metric_name,
            "branches": branches,
            "columns": list(splits["train"].rows.columns),
            "categories": _categories(splits["train"].rows),
            "states": states.astype(int) if (states % 1 == 0).all() else states,
            "splits": entries,
        }
        PAIR_FORMAT.write(private / MANIFEST, manifest)
    return Pair(folder)
