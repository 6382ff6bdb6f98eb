"""What pairs and pools share. Splits open one at a time, and each file is checked when it is first read."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from router_heads.errors import DamagedError, InputError
from router_heads.features.kinds.category import Category
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.length import Length
from router_heads.pairs.conversations import continuations
from router_heads.pairs.manifest import INPUTS, MANIFEST, Manifest, read_manifest
from router_heads.pairs.provenance import SPLIT_CONVERSATIONS
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.digests import digest, verified

CHUNK_ROWS = 4096
_OUTCOME = re.compile(r"(small|large|truth|outcome)_\d+")


class Split:
    """A sealed split gives its inputs alone, for checks that must not see its outcomes."""

    def __init__(self, owner: "StoredRows", name: str, *, sealed: bool = False) -> None:
        self.owner = owner
        self.name = name
        self._sealed = sealed
        self._entry = owner.manifest.splits[name]
        self._stored_name = name
        self._features: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self._entry.rows

    def _file(self, part: str) -> Path:
        entry = self._entry.files[part]
        folder = self.owner.folder
        # Sibling pairs may share arrays, so a file may lie beside the pair's folder, but no further out.
        if Path(entry.path).is_absolute() or ".." in Path(entry.path).parts[1:]:
            raise DamagedError(f"{folder / MANIFEST} points outside the pair: {entry.path}.")
        return verified(folder / entry.path, entry.digest, self.owner.manifest.format.remedy)

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[slice]:
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def damage(self) -> list[str]:
        """A message for each file that is not what was written. It reads bytes, and no outcome."""
        messages = []
        for part in self._entry.files:
            try:
                self._file(part)
            except DamagedError as error:
                messages.append(str(error))
        return messages

    @cached_property
    def _table(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._file("rows"))

    def _stored_column(self, name: str) -> np.ndarray:
        return self._table.read([name])[name].to_numpy()

    @cached_property
    def _kept(self) -> slice | np.ndarray:
        flags = [self._stored_column(name) for name in self.owner.required_flags(self._stored_name)]
        return np.flatnonzero(np.all(flags, axis=0)) if flags else slice(None)

    def column(self, name: str) -> np.ndarray | None:
        """One column of the table of rows, or None if there is no such column."""
        if self._sealed and _OUTCOME.fullmatch(name):
            raise RuntimeError(f"The outcomes of {self.name} are sealed.")
        if name not in self.owner.columns:
            return None
        return self._stored_column(self.owner.stored_names.get(name, name))[self._kept]

    def raw_column(self, name: str) -> np.ndarray | None:
        """One column of the raw inputs, or None if they were not stored."""
        if INPUTS not in self._entry.files:
            return None
        with pq.ParquetFile(self._file(INPUTS)) as file:
            return file.read([name])[name].to_numpy()[self._kept] if name in file.schema_arrow.names else None

    def rows(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(name) for name in self.owner.columns})

    @cached_property
    def outcomes(self) -> Outcomes:
        """Of a pair."""

        def events(prefix: str) -> np.ndarray | None:
            columns = [self.column(f"{prefix}_{index}") for index in range(max(1, len(self.owner.about.events)))]
            return None if columns[0] is None else np.column_stack(columns)  # type: ignore[arg-type]

        return Outcomes(events("small"), events("large"), events("truth"))  # type: ignore[arg-type]

    def features(self, branch: str) -> np.ndarray:
        """`(rows, width)`. A stored branch is a read-only memory map, unless some of its rows are left out."""
        if branch not in self._features:
            if branch == "length":
                array = Length().transform({branch: self.column(branch)})[branch]
            elif branch == "category":
                array = Category(self.owner.categories).transform({branch: self.column(branch)})[branch]
            else:
                array = np.load(self._file(branch), mmap_mode="r", allow_pickle=False)[self._kept]
            self._features[branch] = array
        return self._features[branch]


def unit_names(split: Split) -> np.ndarray:
    """Return a name for each row that is equal for duplicate inputs, and within a conversation or group."""
    groups = split.column("group")
    return np.asarray(split.column("id") if groups is None else groups)


class StoredRows:
    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.name = folder.resolve().name
        manifest = manifest or read_manifest(folder)
        self.manifest = manifest
        self.about = manifest.about
        self.metric = manifest.metric
        self.branches = manifest.branches
        self.columns = manifest.columns
        self.categories = manifest.categories
        self.sizes = {name: entry.rows for name, entry in manifest.splits.items()}
        self.stored_names: dict[str, str] = {}  # of the columns that the files call otherwise

    def required_flags(self, split: str) -> list[str]:
        """Stored columns. A row where one is false is left out."""
        return []

    @property
    def unfairness(self) -> str | None:
        """Why its rows can carry no saving and no guarantee."""
        return None

    @property
    def location(self) -> Path:
        """What `find_pair` takes to open it again."""
        return self.folder.resolve()

    def split_fingerprint(self, split: str) -> str:
        return self.manifest.splits[split].fingerprint

    @property
    def fingerprint(self) -> str:
        """All that a fit can depend on. Test and calibration rows are no part of it."""
        return digest([self.split_fingerprint("train"), self.split_fingerprint("validation")])

    @cached_property
    def _has_split_conversations(self) -> bool:
        """Whether an earlier release stored chats that continue one another as separate units. It reads no outcome."""
        if not self.about.source.before_whole_conversations or self.about.recipes.get("text") != Chat.name:
            return False
        splits = self.sealed_splits()
        try:
            texts = [split.raw_column("text") for split in splits]
            units = np.concatenate([unit_names(split) for split in splits])
        except DamagedError:  # whatever needs the file reports that
            return False
        if any(column is None for column in texts):
            return False
        labels = continuations(np.concatenate([np.asarray(column) for column in texts])).labels
        return bool((pd.Series(units).groupby(labels).nunique() > 1).any())

    @property
    def warnings(self) -> list[str]:
        warnings = self.about.warnings + self.about.source.split_warnings()
        if SPLIT_CONVERSATIONS not in warnings and self._has_split_conversations:
            warnings.append(SPLIT_CONVERSATIONS)
        return warnings

    @property
    def derived_branches(self) -> dict[str, int]:
        widths = {"length": int("length" in self.columns), "category": len(self.categories)}
        return {name: width for name, width in widths.items() if width}

    def _split(self, name: str) -> Split:
        if not self.sizes.get(name):
            raise InputError(f"The pair {self.name!r} has no {name} rows.")
        return Split(self, name)

    @cached_property
    def train(self) -> Split:
        return self._split("train")

    @cached_property
    def validation(self) -> Split:
        return self._split("validation")

    @cached_property
    def calibration(self) -> Split:
        return self._split("calibration")

    def sealed_splits(self) -> list[Split]:
        """Every split that is there. A user may keep the folders of test and calibration elsewhere."""
        present = [name for name in self.sizes if name in ("train", "validation") or (self.folder / name).exists()]
        return [Split(self, name, sealed=True) for name in present]

    def open_test(self, log: Callable[[Self], object]) -> Split:
        """The test split, after `log` has recorded the opening."""
        split = self._split("test")
        log(self)
        return split
