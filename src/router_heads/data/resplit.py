"""A stored pool with its rows split again, for `split_seed=` and `hold_out=`. Nothing is copied or encoded again.

The train, validation and test rows are assigned anew, in the stored proportions and without regard to their outcomes.
Calibration rows stay out of it.
"""

from dataclasses import replace

import numpy as np

from router_heads.data.importing.row_identity import Units
from router_heads.data.importing.splitting import random_splits, splits_of_whole_units
from router_heads.data.manifest import FAIR, SPLITS, SplitEntry
from router_heads.data.pool import Address, JoinedRows, Pool, Resplit, Split, StoredSplit, flags, unit_names
from router_heads.errors import InputError
from router_heads.features.kinds.category import Category
from router_heads.storage.digests import digest, seeded_hashes

_REASSIGNED = ("train", "validation", "test")
_ID_SEED = 0x5B117  # it differs from the import's, so that no seed gives the stored split again


def _new_splits(stored: Pool, rows: Split, resplit: Resplit) -> np.ndarray:
    """Return each row's new split, as a position in `SPLITS`. The `rows` are sealed, so no outcome can have a say."""
    if "time" in (stored.about.source.columns or {}):
        raise InputError(
            f"{stored.name!r} is split by time, and a random split would train on later rows than it tests. Leave out "
            "split_seed and hold_out, or import the log again without --time."
        )
    hashes = seeded_hashes(np.asarray(rows.column("id")), _ID_SEED)
    categories = rows.column("category")
    fractions = [stored.sizes[name] / len(rows) for name in _REASSIGNED]
    if resplit.hold_out is None:
        strata = [] if categories is None else [seeded_hashes(categories, 0)]
        return random_splits(Units.of(hashes, [unit_names(rows)]), strata, fractions, 0, resplit.seed)
    if categories is None:
        raise InputError(f"hold_out=category needs categories, and {stored.name!r} has none. Import with --category.")
    units = Units.of(hashes, [unit_names(rows), categories])
    if len(units.sizes) < len(_REASSIGNED):
        raise InputError(
            f"hold_out=category needs three categories or more, and {stored.name!r} has {len(units.sizes)}. Categories "
            "that share a duplicate input, a conversation or a group count as one."
        )
    return splits_of_whole_units(units, fractions, resplit.seed)


class ResplitPool(Pool):
    """A stored pool's rows under another split. It keeps the name and folder; its manifest describes the new splits."""

    def __init__(self, stored: Pool, resplit: Resplit) -> None:
        self.stored = stored
        self.resplit = resplit
        every_row = JoinedRows(stored, "all", self._stored_splits(sealed=True))
        splits = _new_splits(stored, every_row, resplit)
        self._rows = {name: np.flatnonzero(splits == SPLITS.index(name)) for name in _REASSIGNED}
        categories = every_row.column("category")
        train_categories = (
            [] if categories is None else Category().fit({"category": categories[self._rows["train"]]}).known
        )
        entries = {name: self._entry(name, every_row) for name in _REASSIGNED}
        super().__init__(stored.folder, replace(stored.manifest, splits=entries, categories=list(train_categories)))

    def _stored_splits(self, *, sealed: bool) -> list[Split]:
        return [StoredSplit(self.stored, name, sealed=sealed) for name in _REASSIGNED]

    def _entry(self, name: str, every_row: Split) -> SplitEntry:
        """Return the manifest's entry for one of the new splits, which has no files of its own."""
        stored = self.stored
        rows = self._rows[name]
        fingerprint = digest([*map(stored.split_fingerprint, _REASSIGNED), rows.tolist()])
        if stored.is_pair:
            return SplitEntry(len(rows), fingerprint, {})
        ran = np.column_stack([flags(every_row, f"ran_{index}") for index in range(len(stored.models))])
        usable = rows if name == "train" else rows[flags(every_row, FAIR)[rows]]
        usable_ran = ran[usable].astype(int)
        column_digests = {column: digest([fingerprint, column]) for column in stored.columns}
        return SplitEntry(len(rows), fingerprint, {}, column_digests, (usable_ran.T @ usable_ran).tolist())

    def _open(self, split: str, *, sealed: bool = False) -> Split:
        return JoinedRows(self, split, self._stored_splits(sealed=sealed), self._rows[split])

    @property
    def address(self) -> Address:
        return replace(self.stored.address, resplit=self.resplit)
