"""The pool, which is the one stored thing: two or more models' outcomes on the same inputs, in splits.

Only `Pool` and its `StoredSplit` read the files, and each file is checked when it is first read. A pair (`pair.py`) and
a fold (`folds.py`) are views of a pool, which pick rows and columns from it.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from router_heads.data.conversations import continuations
from router_heads.data.fair_sample import FairSample
from router_heads.data.manifest import (
    FAIR,
    INPUTS,
    MANIFEST,
    SPLIT_CONVERSATIONS,
    Description,
    Manifest,
    PoolModel,
    read_manifest,
)
from router_heads.errors import DamagedError, InputError, listing, unknown
from router_heads.features.branches import DERIVED
from router_heads.features.kinds.category import Category
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.length import Length
from router_heads.protocol.outcomes import BOTH_CORRECT, HARM, RESCUE, Outcomes
from router_heads.storage.digests import digest, verified
from router_heads.storage.typed import optional

JOINER = "+"  # a pool's pair is called POOL+SMALL+LARGE, and its fold POOL+FOLD
MOMENT = "moment"  # the column that orders the rows of a pool that was split by time
MAX_POOL_NAME_BYTES = 44  # which leaves room for two short names in a pair's
CHUNK_ROWS = 4096
_MAX_SHORT_NAME_LENGTH = 36
_OUTCOME = re.compile(r"(small|large|truth|outcome|own_outcome)_\d+")


class Split(ABC):
    """The rows of one split, as a pool or a view of it has them."""

    def __init__(self, owner: "Dataset", name: str) -> None:
        self.owner = owner
        self.name = name
        self._features: dict[str, np.ndarray] = {}

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> np.ndarray | None:
        """Return one column of the table of rows, or None if there is no such column."""

    @abstractmethod
    def raw_column(self, name: str) -> np.ndarray | None:
        """Return one column of the raw inputs, or None if they were not stored."""

    def read_features(self, branch: str) -> np.ndarray:
        """Return a branch's features without caching them.

        This base method computes the branches that are not stored, `length` and `category`.
        """
        featuriser = Length() if branch == "length" else Category(self.owner.categories)
        return featuriser.transform({branch: self.column(branch)})[branch]

    def features(self, branch: str) -> np.ndarray:
        """Return a branch's features as `(rows, width)`, and cache them.

        A stored branch is a read-only memory map, unless some of its rows are left out.
        """
        if branch not in self._features:
            self._features[branch] = self.read_features(branch)
        return self._features[branch]

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[slice]:
        """Return slices that cover the split, each of at most `rows` rows."""
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def rows(self) -> pd.DataFrame:
        """Return the whole table of rows, without features."""
        return pd.DataFrame({name: self.column(name) for name in self.owner.columns})

    @cached_property
    def outcomes(self) -> Outcomes:
        """The small and the large model's results, which only a pair has. For a pool, see `Pool.outcomes`."""

        def events(prefix: str) -> np.ndarray | None:
            columns = [self.column(f"{prefix}_{index}") for index in range(max(1, len(self.owner.about.events)))]
            return None if columns[0] is None else np.column_stack(columns)  # type: ignore[arg-type]

        return Outcomes(events("small"), events("large"), events("truth"))  # type: ignore[arg-type]


def flags(split: Split, column: str) -> np.ndarray:
    """Return a boolean column of the split, or all true if it is not stored."""
    stored = split.column(column)
    return np.ones(len(split), dtype=bool) if stored is None else stored


def unit_names(split: Split) -> np.ndarray:
    """Return a name for each row that is equal for duplicate inputs, and within a conversation or group."""
    groups = split.column("group")
    return np.asarray(split.column("id") if groups is None else groups)


class StoredSplit(Split):
    """Every row of a split, read from its files. A sealed one refuses outcomes, for checks that must see none."""

    def __init__(self, pool: "Pool", name: str, *, sealed: bool = False) -> None:
        super().__init__(pool, name)
        self._sealed = sealed
        self._entry = pool.manifest.splits[name]

    def __len__(self) -> int:
        return self._entry.rows

    def _file(self, part: str) -> Path:
        """Return the path of one of the split's files, after checking its place and its digest."""
        entry = self._entry.files[part]
        folder = self.owner.folder
        # Sibling pairs may share arrays, so a file may lie beside the pair's folder, but no further out.
        if Path(entry.path).is_absolute() or ".." in Path(entry.path).parts[1:]:
            raise DamagedError(f"{folder / MANIFEST} points outside its folder: {entry.path}.")
        return verified(folder / entry.path, entry.digest, self.owner.manifest.format.remedy)

    def damage(self) -> list[str]:
        """Return a message for each file that is not what was written. It reads bytes, and no outcome."""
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

    def column(self, name: str) -> np.ndarray | None:
        if self._sealed and _OUTCOME.fullmatch(name):
            raise RuntimeError(f"The outcomes of {self.name} are sealed.")
        return self._table.read([name])[name].to_numpy() if name in self.owner.columns else None

    def raw_column(self, name: str) -> np.ndarray | None:
        if INPUTS not in self._entry.files:
            return None
        with pq.ParquetFile(self._file(INPUTS)) as file:
            return file.read([name])[name].to_numpy() if name in file.schema_arrow.names else None

    def read_features(self, branch: str) -> np.ndarray:
        if branch in DERIVED:
            return super().read_features(branch)
        return np.load(self._file(branch), mmap_mode="r", allow_pickle=False)


class JoinedRows(Split):
    """Some rows of several splits, which are numbered as if each split followed the one before."""

    def __init__(self, owner: "Dataset", name: str, parts: Sequence[Split], rows: np.ndarray | None = None) -> None:
        """Select `rows`, which are ascending positions in the `parts` put end to end. By default, select all."""
        super().__init__(owner, name)
        self._parts = parts
        self._ends = np.cumsum([len(part) for part in parts])
        self._rows = np.arange(self._ends[-1]) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def _pick_rows(self, arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
        """Return the selected rows from `arrays`, of which each part has one, or None if any array is None."""
        picked = []
        for array, end in zip(arrays, self._ends, strict=True):
            if array is None:
                return None
            start = end - len(array)
            picked.append(array[self._rows[(start <= self._rows) & (self._rows < end)] - start])
        return np.concatenate(picked)

    def column(self, name: str) -> np.ndarray | None:
        return self._pick_rows([part.column(name) for part in self._parts])

    def raw_column(self, name: str) -> np.ndarray | None:
        return self._pick_rows([part.raw_column(name) for part in self._parts])

    def read_features(self, branch: str) -> np.ndarray:
        if branch == "category":  # the owner may know other categories than the parts do
            return super().read_features(branch)
        return np.asarray(self._pick_rows([part.features(branch) for part in self._parts]))


@dataclass(frozen=True)
class Resplit:
    """Names another way to split the stored rows into train, validation and test."""

    seed: int
    hold_out: str | None = None  # "category", if no category lies in two splits

    @property
    def name(self) -> str:
        return f"{self.hold_out or 'split'}{self.seed}"


@dataclass(frozen=True)
class Address:
    """All that is needed to open a pool or a view of it again, in another process or on another day."""

    location: str  # the pool's folder, or its name
    models: tuple[str, str] | None = optional()  # the small and the large one, where a pair is chosen from a pool
    fold: str | None = optional()
    resplit: Resplit | None = optional()


class Dataset(ABC):
    """What a pool and a pair have in common: rows in splits that open one at a time, with their features."""

    name: str
    about: Description
    columns: list[str]  # the names in the table of rows
    sizes: dict[str, int]  # the number of rows in each split

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        """Take the folder and the manifest of the pool, which a pair shares with the pool that it is a view of."""
        self.folder = folder
        self.manifest = manifest
        self.metric = manifest.metric
        self.branches = manifest.branches
        self.categories = manifest.categories

    @abstractmethod
    def _open(self, split: str, *, sealed: bool = False) -> Split:
        """Return a split by its name. A `sealed` one refuses to give outcomes."""

    @abstractmethod
    def split_fingerprint(self, split: str) -> str:
        """Return a digest of everything in a split that a fit or a figure can depend on."""

    @property
    @abstractmethod
    def address(self) -> Address:
        """What is needed to open this pool or pair again."""

    @property
    @abstractmethod
    def fair_sample(self) -> FairSample:
        """The counts that tell whether these models have a fair sample."""

    @property
    def unfairness(self) -> str | None:
        """The reason why the rows cannot support a saving or a guarantee, or None if they can."""
        return self.fair_sample.fault

    @property
    def fingerprint(self) -> str:
        """A digest of all that a fit can depend on. Test and calibration rows are no part of it."""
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
        """The warnings that import stored, and those about how an earlier release split the rows."""
        warnings = self.about.warnings + self.about.source.split_warnings()
        if SPLIT_CONVERSATIONS not in warnings and self._has_split_conversations:
            warnings.append(SPLIT_CONVERSATIONS)
        return warnings

    @property
    def derived_branches(self) -> dict[str, int]:
        """The width of each branch that can be made from the table of rows."""
        widths = {"length": int("length" in self.columns), "category": len(self.categories)}
        return {name: width for name, width in widths.items() if width}

    def _split(self, name: str) -> Split:
        """Open a split, or refuse it if it has no rows."""
        if not self.sizes.get(name):
            raise InputError(f"{self.name!r} has no {name} rows.")
        return self._open(name)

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
        """Return every split that is on disk, sealed so that it gives no outcome.

        A user may keep the folders of test and calibration elsewhere.
        """
        present = [name for name in self.sizes if name in ("train", "validation") or (self.folder / name).exists()]
        return [self._open(name, sealed=True) for name in present]

    def open_test(self, log: Callable[[Self], object]) -> Split:
        """Return the test split, after `log` has recorded the opening."""
        split = self._split("test")
        log(self)
        return split


def is_without_prefix(short: str, name: str) -> bool:
    """Return whether `short` is `name` without its maker, as `gpt-4o` is `openai/gpt-4o` or `openai:gpt-4o`."""
    return bool(short) and name.endswith((f"/{short}", f":{short}"))


def short_names(names: Sequence[str]) -> list[str]:
    """Return models' names for folders: without the maker, and with a hash where that is too long or ambiguous."""
    plain = [re.sub(r"[^\w.\-]+", "_", name.rpartition("/")[2], flags=re.ASCII).strip("._") for name in names]
    counts = Counter(name.casefold() for name in plain)
    return [
        short
        if 0 < len(short) <= _MAX_SHORT_NAME_LENGTH and counts[short.casefold()] == 1
        else f"{short[:29]}-{digest(name)[:6]}"
        for name, short in zip(names, plain, strict=True)
    ]


def _models_of_pair(manifest: Manifest) -> list[PoolModel]:
    """Return the small and the large model of a manifest in a pair's format, which does not list its models."""
    about = manifest.about
    states = manifest.states or [0.0] * 4
    costs = next(iter(about.costs.values()), {})
    sources = about.source.columns or {}
    return [
        PoolModel(
            name=name,
            rows=sum(entry.rows for entry in manifest.splits.values()),
            right=float(states[BOTH_CORRECT] + states[alone_right]),
            cost=costs.get(role),
            row_costs=f"{role}_cost" in manifest.columns,
            logprob=None,
            read_from={"outcome": sources[role][0]} if sources.get(role) else {},
        )
        for role, name, alone_right in (("small", about.small, HARM), ("large", about.large, RESCUE))
    ]


class Pool(Dataset):
    """The rows that one folder holds. What was imported as a pair opens as a pool of two, the small model first."""

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        manifest = manifest or read_manifest(folder)
        super().__init__(folder, manifest)
        self.location = folder.resolve()
        self.name = self.location.name
        self.about = manifest.about
        self.columns = manifest.columns
        self.sizes = {name: entry.rows for name, entry in manifest.splits.items()}
        self.is_pair = not manifest.models  # whether it was imported as one
        self.models = manifest.models or _models_of_pair(manifest)
        self.model_names = [model.name for model in self.models]

    def _open(self, split: str, *, sealed: bool = False) -> Split:
        return StoredSplit(self, split, sealed=sealed)

    def split_fingerprint(self, split: str) -> str:
        return self.manifest.splits[split].fingerprint

    @property
    def address(self) -> Address:
        return Address(str(self.location))

    def damage(self) -> list[str]:
        """Return a message for each file that is not what was written, in the splits that are there."""
        return [message for split in self.sealed_splits() for message in StoredSplit(self, split.name).damage()]

    def position(self, wanted: str) -> int:
        """Return the position of the model with this name or short name, or of the only one whose name contains it."""
        for names in (self.model_names, short_names(self.model_names)):
            if wanted in names:
                return names.index(wanted)
        folded = [name.casefold() for name in self.model_names]
        matches = [index for index, name in enumerate(folded) if wanted.casefold() == name]
        matches = matches or [index for index, name in enumerate(folded) if is_without_prefix(wanted.casefold(), name)]
        matches = matches or [index for index, name in enumerate(folded) if wanted.casefold() in name]
        if not matches:
            raise unknown(f"model of the pool {self.name}", wanted, self.model_names)
        if len(matches) > 1:
            candidates = listing(self.model_names[index] for index in matches)
            raise InputError(f"{wanted!r} could be {candidates}. Name one in full.")
        return matches[0]

    def outcomes(self, split: Split) -> np.ndarray:
        """Return a split's outcomes as `(rows, models)`, with NaN where a model has none.

        Where a row has several events, its outcome is the share of them that are right.
        """
        if self.is_pair:
            states = split.outcomes.states
            return states[:, [BOTH_CORRECT]] + states[:, [HARM, RESCUE]]
        return np.column_stack([np.asarray(split.column(f"outcome_{index}")) for index in range(len(self.models))])

    def fair_sample_of(self, positions: Sequence[int]) -> FairSample:
        """Return the fair sample of the models at these positions. It reads only which outcomes exist."""
        inputs = sum(self.sizes.values())
        names = [self.model_names[index] for index in positions]
        ran_columns = [f"ran_{index}" for index in positions]
        is_marked = FAIR in self.columns
        if not is_marked and not any(column in self.columns for column in ran_columns):
            return FairSample(inputs, inputs, False, 0, dict.fromkeys(names, 0))
        # Flags the missing outcomes, as (models, rows of the sample).
        absent = np.hstack(
            [[~flags(split, column)[flags(split, FAIR)] for column in ran_columns] for split in self.sealed_splits()]
        )
        lacking = dict(zip(names, absent.sum(axis=1).tolist(), strict=True))
        return FairSample(inputs, absent.shape[1], is_marked, int(absent.any(axis=0).sum()), lacking)

    @cached_property
    def fair_sample(self) -> FairSample:
        return self.fair_sample_of(range(len(self.models)))
