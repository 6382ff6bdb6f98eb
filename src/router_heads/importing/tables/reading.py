"""From what a user names to files: a folder, an archive or a saved dataset stands for the tables in it."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.tables.archives import GZIP, ZIP, Scratch, member_names, reading_as
from router_heads.importing.tables.file import Reading, UserFile
from router_heads.importing.tables.table import Table, stack_tables
from router_heads.importing.tables.text import MAX_FILE_BYTES
from router_heads.storage.documents import require_file

Source: TypeAlias = str | Path | pd.DataFrame
TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson")
# Tools leave summaries and copies with these endings beside their tables, so a table goes before them.
OTHERS = (".json", ".arrow", ".feather", ".gz", ".zip")
MAX_FOLDER_DEPTH = 3


def _visible(name: str) -> bool:
    return name[0] not in ".~" and name != "__MACOSX"


def _by_kind(names: list[str], reading: Reading) -> tuple[list[str], list[str]]:
    """The names to read, and those of other kinds of logs."""
    kinds = [
        [name for name in names if PurePosixPath(name).suffix.lower() in suffixes]
        for suffixes in (TABLES, reading.whole, OTHERS)
    ]
    known = sorted(name for kind in kinds for name in kind)
    chosen = known if reading.every_kind else next(filter(None, kinds), [])
    return chosen, [name for name in known if name not in chosen]


def _is_summary(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".json" and UserFile(path, Reading()).starts_an_object
    except InputError:
        return False


def _saved_dataset(folder: Path, reading: Reading) -> Table | None:
    """What Hugging Face's `save_to_disk` wrote. The name of each part of a `DatasetDict` goes in a column `split`."""
    if (folder / "dataset_dict.json").is_file():
        parts = {path.name: _saved_dataset(path, reading) for path in sorted(folder.iterdir()) if path.is_dir()}
        tables = [
            table if table.find("split") else table.with_column("split", [name] * len(table))
            for name, table in parts.items()
            if table
        ]
    elif (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        shards = [path for path in sorted(folder.glob("*.arrow")) if not path.name.startswith("cache-")]
        tables = [UserFile(path, reading).table for path in shards]
    else:
        return None
    return stack_tables(tables) if tables else None


def _in_folder(folder: Path, reading: Reading, depth: int) -> list[UserFile]:
    dataset = _saved_dataset(folder, reading)
    if dataset:
        return [UserFile.of_table(folder, dataset)]
    inside = [path for path in sorted(folder.iterdir()) if _visible(path.name)]
    names, others = _by_kind([path.name for path in inside if path.is_file()], reading)
    files = [file for name in names for file in _in_file(folder / name, reading)]
    if files:
        files[0].passed_over = [str(folder / name) for name in others if not _is_summary(folder / name)]
    if files or depth == MAX_FOLDER_DEPTH:
        return files
    return [file for path in inside if path.is_dir() for file in _in_folder(path, reading, depth + 1)]


def _in_zip(path: Path, reading: Reading) -> list[UserFile]:
    names = member_names(path)
    if any(name.startswith("xl/") for name in names):
        return [UserFile(path, reading)]
    if names and all(name.endswith(".npy") for name in names):
        raise InputError(
            f"{path} holds the arrays {listing(name[:-4] for name in names)}, and no table. Give the outcomes as a "
            "table with a named column for each model, and an array with --features."
        )
    visible = [name for name in names if not name.endswith("/") and all(map(_visible, PurePosixPath(name).parts))]
    members = sorted(_by_kind(visible, reading)[0]) or (visible if len(visible) == 1 else [])
    if not members:
        raise InputError(f"The archive {path} holds no table; it has {listing(names)}.")
    scratch = Scratch()
    files = []
    for member, stored in zip(members, scratch.unzip(path, str(path), members, MAX_FILE_BYTES), strict=True):
        files.append(UserFile(Path(f"{path}/{member}"), reading, stored, scratch))
        files[-1].is_named = len(members) == 1
    return files


def _in_file(path: Path, reading: Reading) -> list[UserFile]:
    require_file(path, MAX_FILE_BYTES)
    file = UserFile(path, reading)
    if file.start.startswith(GZIP):
        scratch = Scratch()
        with reading_as("gzip file", str(path)):
            stored = scratch.gunzip(path, str(path), MAX_FILE_BYTES)
        file = UserFile(path, reading, stored, scratch)
        file.path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    elif file.start == ZIP and path.suffix.lower() not in reading.whole:
        with reading_as("xlsx workbook or zip archive", str(path)):
            return _in_zip(path, reading)
    return [file]


def open_files(source: Source, reading: Reading, position: int = 0) -> list[UserFile]:
    """`position`, among the sources, tells DataFrames apart."""
    if isinstance(source, pd.DataFrame):
        return [UserFile.of_frame(source, position)]
    if not Path(source).is_dir():
        return _in_file(Path(source), reading)
    files = _in_folder(Path(source), reading, 0)
    if not files:
        raise InputError(f"The folder {source} holds no table ({', '.join((*TABLES, *reading.whole, *OTHERS))}).")
    for file in files:
        file.is_named = False
    return files


def read_table(source: Source, hints: Collection[str] = ()) -> Table:
    if not isinstance(source, pd.DataFrame):
        require_file(Path(source), MAX_FILE_BYTES)
    return stack_tables([file.table for file in open_files(source, Reading(hints, lone=hints))])
