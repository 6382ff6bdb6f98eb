"""A pair: the view of a pool that has one small and one large model."""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np

from router_heads.data.fair_sample import FairSample
from router_heads.data.manifest import FAIR, Description, PoolModel, split_fingerprint
from router_heads.data.pool import JOINER, Address, Dataset, Pool, Split, flags, short_names
from router_heads.errors import InputError
from router_heads.features.kinds.answer import logprob_cautions
from router_heads.protocol.cost import Costs
from router_heads.protocol.outcomes import scarcity_warnings

_MODEL_COLUMN = re.compile(r".+_\d+")


class Pair(Dataset):
    """The rows of a pool on which two of its models have an outcome. Outside train, it has only fair rows.

    Their outcomes are the columns `small_0` and `large_0`. A pool that was imported as a pair stores just that, so its
    pair has all its rows and keeps its name.
    """

    def __init__(self, pool: Pool, small: int = 0, large: int = 1) -> None:
        """Make the pair of the models at the positions `small` and `large` of the pool."""
        super().__init__(pool.folder, pool.manifest)
        self.pool = pool
        self.positions = small, large
        if small == large:
            raise InputError(f"small and large both name {pool.model_names[small]!r}.")
        if pool.is_pair:
            assert self.positions == (0, 1), "A pool that was imported as a pair has the small model first."
            self.name = pool.name
            self.about = pool.about
            self.pool_columns = {name: name for name in pool.columns}
            self.sizes = pool.sizes
        else:
            folder_names = short_names(pool.model_names)
            self.name = JOINER.join([pool.name, folder_names[small], folder_names[large]])
            self.about = _description(pool, pool.models[small], pool.models[large])
            self.pool_columns = _pool_columns(pool, small, large)
            self.sizes = _shared_rows(pool, small, large)
        self.columns = list(self.pool_columns)

    def _open(self, split: str, *, sealed: bool = False) -> Split:
        return _PairSplit(self, self.pool._open(split, sealed=sealed))

    def split_fingerprint(self, split: str) -> str:
        """Return a split's digest. Where no row is missing, it is that of the same two models imported as a pair."""
        entry = self.manifest.splits[split]
        if self.pool.is_pair:
            return entry.fingerprint
        assert entry.column_digests
        digests = {name: entry.column_digests[stored] for name, stored in self.pool_columns.items()}
        return split_fingerprint(digests, entry.files)

    @property
    def address(self) -> Address:
        if self.pool.is_pair:
            return self.pool.address
        return replace(self.pool.address, models=(self.about.small, self.about.large))

    @cached_property
    def fair_sample(self) -> FairSample:
        return self.pool.fair_sample_of(self.positions)

    @cached_property
    def costs(self) -> dict[str, Costs]:
        """The mean costs of the pair's models, encoder and head, in each unit that is stored."""
        return {unit: Costs(**parts) for unit, parts in self.about.costs.items()}

    @property
    def warnings(self) -> list[str]:
        warnings = super().warnings + logprob_cautions(self.about.recipes, self.about.small)
        if not self.pool.is_pair:  # the import of a pair stored these among its warnings
            warnings += self.fair_sample.warnings
            for split in (self.train, self.validation):
                warnings += scarcity_warnings(split.name, split.outcomes, [])
        return warnings


def _description(pool: Pool, small: PoolModel, large: PoolModel) -> Description:
    """Return what an import of these two models as a pair would have said about it."""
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


def _pool_columns(pool: Pool, small: int, large: int) -> dict[str, str]:
    """Return the pool's name for each column of the pair."""
    columns = {name: name for name in pool.columns if not _MODEL_COLUMN.fullmatch(name)}
    for role, position in (("small", small), ("large", large)):
        columns[f"{role}_0"] = f"outcome_{position}"
        if pool.models[position].row_costs:
            columns[f"{role}_cost"] = f"cost_{position}"
    return columns


def _shared_rows(pool: Pool, small: int, large: int) -> dict[str, int]:
    """Return how many rows the pair has in each split, or refuse it if a split that it needs has none."""
    sizes = {}
    for split, entry in pool.manifest.splits.items():
        assert entry.shared_rows
        sizes[split] = entry.shared_rows[small][large]
        if not sizes[split] and split != "calibration":
            names = pool.model_names
            raise InputError(f"{names[small]!r} and {names[large]!r} have no {split} row of {pool.name!r} in common.")
    return sizes


class _PairSplit(Split):
    """The pair's rows of a stored split, under the pair's names for the columns."""

    def __init__(self, pair: Pair, stored: Split) -> None:
        super().__init__(pair, stored.name)
        self._pair = pair
        self._stored = stored

    def __len__(self) -> int:
        return self._pair.sizes[self.name]

    @cached_property
    def _kept(self) -> slice | np.ndarray:
        """The pair's rows among the stored ones. A slice of all of them leaves a memory map as it is."""
        required = [f"ran_{position}" for position in self._pair.positions]
        if self.name != "train":
            required.append(FAIR)
        conditions = [flags(self._stored, name) for name in required if name in self._pair.pool.columns]
        return np.flatnonzero(np.all(conditions, axis=0)) if conditions else slice(None)

    def _picked(self, values: np.ndarray | None) -> np.ndarray | None:
        """Return the pair's rows of a stored column, or None for a column that is None."""
        return None if values is None else values[self._kept]

    def column(self, name: str) -> np.ndarray | None:
        pool_name = self._pair.pool_columns.get(name)
        return None if pool_name is None else self._picked(self._stored.column(pool_name))

    def raw_column(self, name: str) -> np.ndarray | None:
        return self._picked(self._stored.raw_column(name))

    def read_features(self, branch: str) -> np.ndarray:
        return self._stored.read_features(branch)[self._kept]
