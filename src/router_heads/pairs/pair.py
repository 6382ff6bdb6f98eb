"""A stored pair. Splits open one at a time, and each file is checked against the manifest when it is first read."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from router_heads.errors import DamagedError, InputError
from router_heads.pairs.provenance import split_warnings
from router_heads.protocol.branches import category_feature, length_feature
from router_heads.protocol.cost import Costs
from router_heads.protocol.outcomes import Outcomes
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format

MANIFEST = "manifest.json"
PAIR_FORMAT = Format("router-heads pair", 1, "Import the pair again with --force, or restore it from a copy.")
SPLITS = ("train", "validation", "calibration", "test")
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Description:
    """What a pair's maker says about it."""

    task: str
    small: str = "small"
    large: str = "large"
    events: list[str] = field(default_factory=list)
    encoders: dict[str, dict[str, Any]] = field(default_factory=dict)  # branch -> identity
    costs: dict[str, dict[str, float]] = field(default_factory=dict)  # unit -> components
    row_cost_unit: str | None = None
    recipes: dict[str, Any] = field(default_factory=dict)  # how deployment derives a branch from what users pass
    source: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Split:
    def __init__(self, pair: "Pair", name: str) -> None:
        self.pair, self.name = pair, name
        self._entry = pair.manifest["splits"][name]
        self._features: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return int(self._entry["rows"])

    def _file(self, part: str) -> Path:
        entry = self._entry["files"][part]
        path = self.pair.folder / entry["path"]
        # Sibling pairs may share arrays, so a file may lie beside the pair's folder, but no further out.
        if Path(entry["path"]).is_absolute() or ".." in Path(entry["path"]).parts[1:]:
            raise DamagedError(f"{self.pair.folder / MANIFEST} points outside the pair: {entry['path']}.")
        return verified(path, entry["digest"], PAIR_FORMAT.remedy)

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[slice]:
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def damage(self) -> list[str]:
        """A message for each file that is not what was written. It reads bytes, and no outcome."""
        messages = []
        for part in self._entry["files"]:
            try:
                self._file(part)
            except DamagedError as error:
                messages.append(str(error))
        return messages

    @cached_property
    def _table(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._file("rows"))

    def column(self, name: str) -> np.ndarray | None:
        """One column of the table of rows, or None if the pair does not have it."""
        return self._table.read([name])[name].to_numpy() if name in self.pair.columns else None

    def rows(self) -> pd.DataFrame:
        return self._table.read().to_pandas()

    @cached_property
    def outcomes(self) -> Outcomes:
        def events(prefix: str) -> np.ndarray | None:
            columns = [self.column(f"{prefix}_{index}") for index in range(max(1, len(self.pair.about.events)))]
            return None if columns[0] is None else np.column_stack(columns)  # type: ignore[arg-type]

        return Outcomes(events("small"), events("large"), events("truth"))  # type: ignore[arg-type]

    def features(self, branch: str) -> np.ndarray:
        """`(rows, width)`; a stored branch is a read-only memory map."""
        if branch not in self._features:
            if branch == "length":
                array = length_feature(np.asarray(self.column("length")))
            elif branch == "category":
                array = category_feature(list(np.asarray(self.column("category"))), self.pair.categories)
            else:
                array = np.load(self._file(branch), mmap_mode="r", allow_pickle=False)
            self._features[branch] = array
        return self._features[branch]


class SealedSplit(Split):
    """A split's inputs, for checks that must not see its outcomes."""

    def column(self, name: str) -> np.ndarray | None:
        if re.fullmatch(r"(small|large|truth)_\d+", name):
            raise RuntimeError(f"The outcomes of {self.name} are sealed.")
        return super().column(name)

    def rows(self) -> pd.DataFrame:
        raise RuntimeError(f"The outcomes of {self.name} are sealed.")


class Pair:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.resolve().name
        self.manifest = PAIR_FORMAT.read(folder / MANIFEST)
        self.about = Description(**self.manifest["about"])
        self.metric: str = self.manifest["metric"]
        self.branches: dict[str, int] = self.manifest["branches"]
        self.columns: list[str] = self.manifest["columns"]
        self.categories: list[str] = self.manifest["categories"]
        self.costs = {unit: Costs(**parts) for unit, parts in self.about.costs.items()}
        self.sizes: dict[str, int] = {name: entry["rows"] for name, entry in self.manifest["splits"].items()}

    def split_fingerprint(self, split: str) -> str:
        return str(self.manifest["splits"][split]["fingerprint"])

    @property
    def fingerprint(self) -> str:
        """All that a fit can depend on. Test and calibration rows are no part of it."""
        return digest([self.split_fingerprint("train"), self.split_fingerprint("validation")])

    @property
    def warnings(self) -> list[str]:
        return self.about.warnings + split_warnings(self.about.source)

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

    def sealed_splits(self) -> list[SealedSplit]:
        """Every split that is there. A user may keep the folders of test and calibration elsewhere."""
        present = [name for name in self.sizes if name in ("train", "validation") or (self.folder / name).exists()]
        return [SealedSplit(self, name) for name in present]

    def open_test(self, log: Callable[["Pair"], object]) -> Split:
        """The test split, after `log` has recorded the opening."""
        split = self._split("test")
        log(self)
        return split
