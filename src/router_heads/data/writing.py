"""Writes a pair or pool: rows in a seeded hash order, features in chunks, and the folder whole or not at all."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from router_heads.data.manifest import (
    FAIR,
    INPUTS,
    MANIFEST,
    PAIR_FORMAT,
    SPLITS,
    Description,
    FileEntry,
    Manifest,
    PoolModel,
    SplitEntry,
    is_pool,
    read_manifest,
    split_fingerprint,
)
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool
from router_heads.errors import InputError, listing, unknown
from router_heads.features.branches import STORED
from router_heads.features.kinds.category import Category
from router_heads.features.rows import Rows
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.atomic import building, checked_name
from router_heads.storage.digests import digest, file_digest, seeded_hashes

_ORDER_SEED = 0x0DDE5
CHUNK_BYTES = 8 << 20
_INPUT_ROWS = 1024
_ROUND_OFF = 1e-5  # of a value in a vector of unit length


class OtherDataError(InputError):
    """The folder holds a pair or pool with other rows or features."""


@dataclass(frozen=True)
class SplitData:
    """`rows` has `id` and `outcome_columns`; its index gives each row's position in the `features` and `inputs`."""

    rows: pd.DataFrame
    features: Mapping[str, Rows]
    inputs: pd.DataFrame | None = None  # the raw ones, which no fit depends on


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
    positions = rows.index.to_numpy()
    width = source.shape[1]
    dtype = np.dtype("<f2" if source[positions[:1]].dtype == np.float16 else "<f4")
    step = max(1, CHUNK_BYTES // (4 * width))
    with open(path, "wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": (len(positions), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(positions), step):
            with np.errstate(over="ignore"):
                chunk = np.ascontiguousarray(source[positions[start : start + step]], dtype=dtype)
            finite = np.isfinite(chunk).all(axis=1)
            if not finite.all():
                row = rows["id"].iloc[start + int(finite.argmin())]
                raise InputError(f"The {branch} features of the row with id {row!r} hold NaN or an infinite value.")
            file.write(chunk.data)


def _content_digest(column: pd.Series) -> str:
    """Return a digest of a column's values. Parquet's bytes would change with the library's version."""
    numeric = pd.api.types.is_numeric_dtype(column)
    return digest((column.to_numpy(np.float64) if numeric else seeded_hashes(column.tolist(), 0)).tobytes())


def _write_table(path: Path, frame: pd.DataFrame, step: int = 1 << 20) -> None:
    """Write a table a part at a time, since a text that many rows share is copied for each."""
    with ExitStack() as stack:
        writer = None
        for start in range(0, len(frame), step):
            part = pa.Table.from_pandas(frame[start : start + step], preserve_index=False).replace_schema_metadata()
            writer = writer or stack.enter_context(pq.ParquetWriter(path, part.schema, compression="zstd"))
            writer.write_table(part)


def _stored_vectors(folder: Path, split: str, about: Description) -> dict[str, Path]:
    """Return by branch the sound files in which a stored split holds the vectors of pretrained encoders."""
    stored = read_manifest(folder)
    files = stored.splits[split].files if split in stored.splits else {}
    paths = {}
    for branch, encoder in about.encoders.items():
        if encoder.kind == "huggingface" and branch in files:
            path = folder / files[branch].path
            if path.is_file() and file_digest(path) == files[branch].digest:
                paths[branch] = path
    return paths


def _differ_by_round_off(first: Path, second: Path) -> bool:
    ours, theirs = np.load(first, mmap_mode="r"), np.load(second, mmap_mode="r")
    chunks = (slice(start, start + _INPUT_ROWS) for start in range(0, len(ours), _INPUT_ROWS))
    return ours.shape == theirs.shape and all(np.abs(ours[rows] - theirs[rows]).max() <= _ROUND_OFF for rows in chunks)


def _write_split(
    root: Path, name: str, data: SplitData, shared: Path | None, models: int, stored_vectors: Mapping[str, Path]
) -> SplitEntry:
    """Write one split. `models` is 0 for a pair.

    An encoder's last digits depend on the machine and on its batches. Where that is all the difference, the
    `stored_vectors` are kept, so that a repeated import succeeds and leaves its runs current.
    """
    rows = data.rows.iloc[np.argsort(seeded_hashes(data.rows["id"].tolist(), _ORDER_SEED), kind="stable")]
    (root / name).mkdir()
    path = root / name / "rows.parquet"
    _write_table(path, rows)
    files = {"rows": FileEntry(f"{name}/{path.name}", file_digest(path))}
    if data.inputs is not None:
        path = root / name / f"{INPUTS}.parquet"
        _write_table(path, data.inputs.iloc[rows.index], _INPUT_ROWS)
        files[INPUTS] = FileEntry(f"{name}/{path.name}", file_digest(path))
    for branch, source in data.features.items():
        path = root / name / f"{branch}.npy"
        _write_features(path, branch, source, rows)
        if branch in stored_vectors and _differ_by_round_off(path, stored_vectors[branch]):
            shutil.copyfile(stored_vectors[branch], path)
        files[branch] = FileEntry(f"{name}/{path.name}", file_digest(path))
        if shared:
            target = shared / f"{name}-{files[branch].digest[:12]}.npy"
            os.replace(path, target)
            files[branch] = FileEntry(f"../{shared.name}/{target.name}", files[branch].digest)
    digests = {column: _content_digest(rows[column]) for column in rows}
    fingerprint = split_fingerprint(digests, files)
    if not models:
        return SplitEntry(len(rows), fingerprint, files)
    ran = rows[[f"outcome_{at}" for at in range(models)]].notna().to_numpy(np.float64)
    if FAIR in rows and name != "train":
        ran = ran[rows[FAIR].to_numpy()]
    return SplitEntry(len(rows), fingerprint, files, digests, (ran.T @ ran).astype(int).tolist())


def _check(splits: Mapping[str, SplitData], *, is_pool: bool) -> dict[str, int]:
    """Return the branches' widths, if the splits make a pair. A pool may have only its models' answers."""
    for name in ("train", "validation", "test"):
        if name not in splits or splits[name].rows.empty:
            raise InputError(f"The {name} split is empty. A pair needs train, validation and test rows.")
    widths = {branch: source.shape[1] for branch, source in splits["train"].features.items()}
    if not (widths or is_pool) or not all(widths.values()):
        raise InputError("The pair has no features: give text, images, confidences or feature arrays.")
    strange = widths.keys() - set(STORED)
    if strange:
        raise unknown("branch", min(strange), STORED)
    for name, data in splits.items():
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        found = {branch: source.shape[1] for branch, source in data.features.items()}
        if found != widths:
            raise InputError(f"The {name} split has the features {found}, and the train split {widths}.")
        repeated = data.rows["id"][data.rows["id"].duplicated()]
        if len(repeated):
            raise InputError(f"The {name} split repeats the ids {listing(repeated)}.")
    return {branch: widths[branch] for branch in STORED if branch in widths}


def _is_pair(folder: Path) -> bool:
    """Return whether the manifest or the rows show that the folder is ours, so that a damaged one can be replaced."""
    manifest = folder / MANIFEST
    return (
        PAIR_FORMAT.names(manifest)
        or is_pool(folder)
        or (manifest.is_file() and (folder / "train" / "rows.parquet").is_file())
    )


def require_replaceable(folder: Path) -> None:
    checked_name("pair", folder.name)
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _is_pair(folder)):
        raise InputError(f"{folder} exists and is not a pair. Choose another name.")


def _written_files(folder: Path, splits: Collection[str], branches: Collection[str]) -> list[str]:
    """Return the files of the pair in `folder`. If its manifest cannot tell, those of these splits and branches."""
    try:
        entries = read_manifest(folder).splits.values()
    except InputError:
        names = ["rows.parquet", f"{INPUTS}.parquet", *(f"{branch}.npy" for branch in branches)]
        return [MANIFEST, *(f"{split}/{name}" for split in splits for name in names)]
    return [MANIFEST, *(file.path for entry in entries for file in entry.files.values())]


def _states(splits: Mapping[str, SplitData]) -> list[float]:
    states = np.round(sum(outcomes_of(data.rows).states.sum(axis=0) for data in splits.values()), 6)
    return list((states.astype(int) if (states % 1 == 0).all() else states).tolist())


def _require_same_data(folder: Path, entries: Mapping[str, SplitEntry]) -> None:
    old = read_manifest(folder)
    if {name: e.fingerprint for name, e in old.splits.items()} != {name: e.fingerprint for name, e in entries.items()}:
        raise OtherDataError(
            f"The {'pool' if old.models else 'pair'} {folder} exists and holds other data. Choose another name, or "
            "replace it with --force; its runs then become stale."
        )


def write_rows(
    folder: Path,
    about: Description,
    splits: Mapping[str, SplitData],
    models: list[PoolModel] | None = None,
    *,
    replace: bool = False,
    shared: Path | None = None,
) -> None:
    """Write a pool of these `models`, or else a pair.

    What the folder holds is kept unless `replace` is set, or it has the same rows and features. With `shared`, a
    sibling folder, equal arrays of several pairs are kept there once.
    """
    require_replaceable(folder)
    branches = _check(splits, is_pool=bool(models))
    splits = {name: splits[name] for name in SPLITS if name in splits and len(splits[name].rows)}
    train = splits["train"].rows
    with building(folder, replacing=_written_files(folder, splits, branches)) as private:
        is_repeat = not replace and (folder / MANIFEST).exists()
        entries = {}
        for name, data in splits.items():
            stored_vectors = _stored_vectors(folder, name, about) if is_repeat else {}
            entries[name] = _write_split(private, name, data, shared, len(models or ()), stored_vectors)
        if is_repeat:
            _require_same_data(folder, entries)
        manifest = Manifest(
            about=about,
            metric="accuracy" if models else outcomes_of(train).metric_name,
            branches=branches,
            columns=list(train.columns),
            categories=list(Category().fit(train).known) if "category" in train else [],
            states=None if models else _states(splits),
            splits=entries,
            models=models,
        )
        manifest.format.write(private / MANIFEST, manifest)


def write_pair(
    folder: Path,
    about: Description,
    splits: Mapping[str, SplitData],
    *,
    replace: bool = False,
    shared: Path | None = None,
) -> Pair:
    write_rows(folder, about, splits, replace=replace, shared=shared)
    return Pair(Pool(folder))
