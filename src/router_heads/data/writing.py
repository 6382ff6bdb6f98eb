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
_ROUND_OFF = 1e-5  # the largest difference in a value of a unit vector that counts as round-off


class OtherDataError(InputError):
    """The folder holds a pair or pool with other rows or features."""


@dataclass(frozen=True)
class SplitData:
    """One split that is ready to be written: its table of rows, its features and its raw inputs.

    `rows` has `id` and `outcome_columns`. Its index gives each row's position in the `features` and `inputs`.
    """

    rows: pd.DataFrame
    features: Mapping[str, Rows]
    inputs: pd.DataFrame | None = None  # the raw texts and images, which no fit depends on


def outcome_columns(outcomes: Outcomes) -> dict[str, np.ndarray]:
    """Return a pair's outcomes as the columns `small_N`, `large_N` and, if it has them, `truth_N` for each event N."""
    parts = {"small": outcomes.small, "large": outcomes.large, "truth": outcomes.truth}
    return {
        f"{name}_{event}": values
        for name, array in parts.items()
        if array is not None
        for event, values in enumerate(array.T)
    }


def outcomes_of(rows: pd.DataFrame) -> Outcomes:
    """Return a pair's outcomes from a table with the columns that `outcome_columns` made."""
    small, large, truth = (rows.filter(regex=rf"^{name}_\d+$").to_numpy() for name in ("small", "large", "truth"))
    return Outcomes(small, large, truth if truth.size else None)


def _write_features(path: Path, branch: str, source: Rows, rows: pd.DataFrame) -> None:
    """Write a branch's features for these rows to a .npy file, a chunk at a time. NaN and infinity are refused."""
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


def _stored_vectors(folder: Path, stored: Manifest, split: str, about: Description) -> dict[str, Path]:
    """Return the undamaged files in which a stored split holds the vectors of pretrained encoders, by branch."""
    files = stored.splits[split].files if split in stored.splits else {}
    paths = {}
    for branch, encoder in about.encoders.items():
        if encoder.kind == "huggingface" and branch in files:
            path = folder / files[branch].path
            if path.is_file() and file_digest(path) == files[branch].digest:
                paths[branch] = path
    return paths


def _differ_only_by_round_off(first: Path, second: Path) -> bool:
    """Return whether two .npy files have the same shape and, but for round-off, the same values."""
    first_vectors, second_vectors = np.load(first, mmap_mode="r"), np.load(second, mmap_mode="r")
    chunks = (slice(start, start + _INPUT_ROWS) for start in range(0, len(first_vectors), _INPUT_ROWS))
    return first_vectors.shape == second_vectors.shape and all(
        np.abs(first_vectors[rows] - second_vectors[rows]).max() <= _ROUND_OFF for rows in chunks
    )


def _write_split(
    root: Path, name: str, data: SplitData, shared: Path | None, model_count: int, stored_vectors: Mapping[str, Path]
) -> SplitEntry:
    """Write one split's files under `root`, and return its entry for the manifest. `model_count` is 0 for a pair.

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
        if branch in stored_vectors and _differ_only_by_round_off(path, stored_vectors[branch]):
            shutil.copyfile(stored_vectors[branch], path)
        files[branch] = FileEntry(f"{name}/{path.name}", file_digest(path))
        if shared:
            target = shared / f"{name}-{files[branch].digest[:12]}.npy"
            os.replace(path, target)
            files[branch] = FileEntry(f"../{shared.name}/{target.name}", files[branch].digest)
    digests = {column: _content_digest(rows[column]) for column in rows}
    fingerprint = split_fingerprint(digests, files)
    if not model_count:
        return SplitEntry(len(rows), fingerprint, files)
    ran = rows[[f"outcome_{index}" for index in range(model_count)]].notna().to_numpy(np.float64)
    if FAIR in rows and name != "train":
        ran = ran[rows[FAIR].to_numpy()]
    shared_rows = (ran.T @ ran).astype(int).tolist()
    return SplitEntry(len(rows), fingerprint, files, digests, shared_rows)


def _checked_widths(splits: Mapping[str, SplitData], *, is_pool: bool) -> dict[str, int]:
    """Return each branch's width, after checking that the splits can make a pair or a pool.

    A pair needs features. A pool may have none, since plans can read its models' answers.
    """
    for name in ("train", "validation", "test"):
        if name not in splits or splits[name].rows.empty:
            raise InputError(f"The {name} split is empty. A pair or pool needs train, validation and test rows.")
    widths = {branch: source.shape[1] for branch, source in splits["train"].features.items()}
    if not (widths or is_pool) or not all(widths.values()):
        raise InputError("The pair has no features: give text, images, confidences or feature arrays.")
    unknown_branches = widths.keys() - set(STORED)
    if unknown_branches:
        raise unknown("branch", min(unknown_branches), STORED)
    for name, data in splits.items():
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        split_widths = {branch: source.shape[1] for branch, source in data.features.items()}
        if split_widths != widths:
            raise InputError(f"The {name} split has the features {split_widths}, and the train split {widths}.")
        repeated = data.rows["id"][data.rows["id"].duplicated()]
        if len(repeated):
            raise InputError(f"The {name} split repeats the ids {listing(repeated)}.")
    return {branch: widths[branch] for branch in STORED if branch in widths}


def _holds_pair_or_pool(folder: Path) -> bool:
    """Return whether the folder holds a pair or pool. Its rows can show that too, so a damaged one can be replaced."""
    manifest = folder / MANIFEST
    return (
        PAIR_FORMAT.names(manifest)
        or is_pool(folder)
        or (manifest.is_file() and (folder / "train" / "rows.parquet").is_file())
    )


def require_replaceable(folder: Path) -> None:
    """Refuse a folder whose name is not allowed, or that holds something other than a pair or pool."""
    checked_name("pair", folder.name)
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _holds_pair_or_pool(folder)):
        raise InputError(f"{folder} exists and is not a pair or pool. Choose another name.")


def _written_files(folder: Path, splits: Collection[str], branches: Collection[str]) -> list[str]:
    """Return the files of the pair or pool in `folder`, as paths from there.

    If its manifest cannot be read, return the files that these splits and branches would have.
    """
    try:
        entries = read_manifest(folder).splits.values()
    except InputError:
        names = ["rows.parquet", f"{INPUTS}.parquet", *(f"{branch}.npy" for branch in branches)]
        return [MANIFEST, *(f"{split}/{name}" for split in splits for name in names)]
    return [MANIFEST, *(file.path for entry in entries for file in entry.files.values())]


def _state_totals(splits: Mapping[str, SplitData]) -> list[float]:
    """Return a pair's totals of both right, rescue, harm and both wrong over all splits, as integers if whole."""
    states = np.round(sum(outcomes_of(data.rows).states.sum(axis=0) for data in splits.values()), 6)
    return list((states.astype(int) if (states % 1 == 0).all() else states).tolist())


def _require_same_data(folder: Path, old: Manifest, entries: Mapping[str, SplitEntry]) -> None:
    """Raise `OtherDataError` unless the splits stored in `folder` have the same fingerprints as the new `entries`."""
    old_fingerprints = {name: entry.fingerprint for name, entry in old.splits.items()}
    new_fingerprints = {name: entry.fingerprint for name, entry in entries.items()}
    if old_fingerprints != new_fingerprints:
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
    """Write the splits to `folder`, as a pool of these `models` or, without any, as a pair.

    What the folder holds is kept unless `replace` is set, or it has the same rows and features. With `shared`, a
    sibling folder, equal arrays of several pairs are kept there once.
    """
    require_replaceable(folder)
    branches = _checked_widths(splits, is_pool=bool(models))
    splits = {name: splits[name] for name in SPLITS if name in splits and len(splits[name].rows)}
    train = splits["train"].rows
    with building(folder, replacing=_written_files(folder, splits, branches)) as staging:
        stored = read_manifest(folder) if not replace and (folder / MANIFEST).exists() else None
        entries = {}
        for name, data in splits.items():
            stored_vectors = _stored_vectors(folder, stored, name, about) if stored else {}
            entries[name] = _write_split(staging, name, data, shared, len(models or ()), stored_vectors)
        if stored:
            _require_same_data(folder, stored, entries)
        manifest = Manifest(
            about=about,
            metric="accuracy" if models else outcomes_of(train).metric_name,
            branches=branches,
            columns=list(train.columns),
            categories=list(Category().fit(train).known) if "category" in train else [],
            states=None if models else _state_totals(splits),
            splits=entries,
            models=models,
        )
        manifest.format.write(staging / MANIFEST, manifest)


def write_pair(
    folder: Path,
    about: Description,
    splits: Mapping[str, SplitData],
    *,
    replace: bool = False,
    shared: Path | None = None,
) -> Pair:
    """Write a pair as `write_rows` does, and return it opened."""
    write_rows(folder, about, splits, replace=replace, shared=shared)
    return Pair(Pool(folder))
