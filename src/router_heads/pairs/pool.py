"""Two or more models on the same inputs. Any two of them are a pair, which reads the pool's own files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.pairs.fairness import FairSample
from router_heads.pairs.manifest import FAIR, Description, Manifest, PoolModel, SplitEntry
from router_heads.pairs.pair import Pair
from router_heads.pairs.stored import Split, StoredRows
from router_heads.pairs.writing import split_fingerprint
from router_heads.protocol.scarcity import scarcity_warnings
from router_heads.storage.digests import digest

JOINER = "+"  # a pool's pair is called POOL+SMALL+LARGE
MOMENT = "moment"  # the column that orders the rows of a pool that was split by time
MAX_POOL_NAME_BYTES = 44  # which leaves room for two short names in a pair's
_SHORT_NAME = 36
_MODEL_COLUMN = re.compile(r".+_\d+")


def is_without_prefix(short: str, name: str) -> bool:
    """As `gpt-4o` is `openai/gpt-4o` or `openai:gpt-4o`."""
    return bool(short) and name.endswith((f"/{short}", f":{short}"))


def short_names(names: Sequence[str]) -> list[str]:
    """For folders: without the maker's prefix, and with a hash where that is too long or does not tell them apart."""
    plain = [re.sub(r"[^\w.\-]+", "_", name.rpartition("/")[2], flags=re.ASCII).strip("._") for name in names]
    counts = Counter(name.casefold() for name in plain)
    return [
        short if 0 < len(short) <= _SHORT_NAME and counts[short.casefold()] == 1 else f"{short[:29]}-{digest(name)[:6]}"
        for name, short in zip(names, plain, strict=True)
    ]


class Pool(StoredRows):
    @property
    def models(self) -> list[PoolModel]:
        return self.manifest.models or []

    @cached_property
    def model_names(self) -> list[str]:
        return [model.name for model in self.models]

    def position(self, wanted: str) -> int:
        """Of the model with this name or short name, or the only one whose name holds it."""
        for names in (self.model_names, short_names(self.model_names)):
            if wanted in names:
                return names.index(wanted)
        folded = [name.casefold() for name in self.model_names]
        alike = [at for at, name in enumerate(folded) if wanted.casefold() == name]
        alike = alike or [at for at, name in enumerate(folded) if is_without_prefix(wanted.casefold(), name)]
        alike = alike or [at for at, name in enumerate(folded) if wanted.casefold() in name]
        if not alike:
            raise unknown(f"model of the pool {self.name}", wanted, self.model_names)
        if len(alike) > 1:
            raise InputError(f"{wanted!r} could be {listing(self.model_names[at] for at in alike)}. Name one in full.")
        return alike[0]

    @cached_property
    def fair_sample(self) -> FairSample:
        return FairSample.of(self, {model: at for at, model in enumerate(self.model_names)})

    @property
    def unfairness(self) -> str | None:
        return self.fair_sample.fault

    def outcomes(self, split: Split) -> np.ndarray:
        """`(rows, models)`, with NaN where a model has no outcome."""
        return np.column_stack([np.asarray(split.column(f"outcome_{at}")) for at in range(len(self.models))])

    def pair(self, small: str, large: str) -> Pair:
        positions = self.position(small), self.position(large)
        if positions[0] == positions[1]:
            raise InputError(f"small and large both name {self.model_names[positions[0]]!r}.")
        return _PairOfPool(self, *positions)


def _description(pool: Pool, small: PoolModel, large: PoolModel) -> Description:
    about = pool.about
    costs = {}
    if small.cost is not None and large.cost is not None:
        costs = {unit: parts | {"small": small.cost, "large": large.cost} for unit, parts in about.costs.items()}
    outcomes = {"small": [small.read_from["outcome"]], "large": [large.read_from["outcome"]]}
    return replace(
        about,
        small=small.name,
        large=large.name,
        costs=costs,
        row_cost_unit=about.row_cost_unit if costs and large.row_costs else None,
        source=replace(about.source, columns=outcomes | (about.source.columns or {})),
    )


def _split_entry(entry: SplitEntry, names: dict[str, str], small: int, large: int) -> SplitEntry:
    """Where no row is missing, the fingerprint is that of the same two models imported as a pair."""
    assert entry.column_digests
    assert entry.shared_rows
    columns = {name: entry.column_digests[stored] for name, stored in names.items()}
    return SplitEntry(entry.shared_rows[small][large], split_fingerprint(columns, entry.files), entry.files)


class _PairOfPool(Pair):
    """The rows on which both models have an outcome. Outside train, only those of the fair sample."""

    def __init__(self, pool: Pool, small: int, large: int) -> None:
        names = {name: name for name in pool.columns if not _MODEL_COLUMN.fullmatch(name)}
        for role, at in (("small", small), ("large", large)):
            names[f"{role}_0"] = f"outcome_{at}"
            if pool.models[at].row_costs:
                names[f"{role}_cost"] = f"cost_{at}"
        splits = {name: _split_entry(entry, names, small, large) for name, entry in pool.manifest.splits.items()}
        about = _description(pool, pool.models[small], pool.models[large])
        super().__init__(
            pool.folder, Manifest(about, pool.metric, pool.branches, [*names], pool.categories, None, splits)
        )
        short = short_names(pool.model_names)
        self.name = JOINER.join([pool.name, short[small], short[large]])
        self.stored_names = names
        self._pool = pool
        self._positions = {about.small: small, about.large: large}
        empty = [name for name in ("train", "validation", "test") if not self.sizes[name]]
        if empty:
            raise InputError(f"{about.small!r} and {about.large!r} have no {empty[0]} row of {pool.name!r} in common.")

    @property
    def location(self) -> Path:
        return self.folder.resolve().with_name(self.name)

    def required_flags(self, split: str) -> list[str]:
        names = [f"ran_{at}" for at in self._positions.values()]
        if split != "train":
            names.append(FAIR)
        return [name for name in names if name in self._pool.columns]

    @cached_property
    def _fair_sample(self) -> FairSample:
        return FairSample.of(self._pool, self._positions)

    @property
    def unfairness(self) -> str | None:
        return self._fair_sample.fault

    @property
    def warnings(self) -> list[str]:
        warnings = super().warnings + self._fair_sample.warnings
        for split in (self.train, self.validation):
            warnings += scarcity_warnings(split.name, split.outcomes, [])
        return warnings
