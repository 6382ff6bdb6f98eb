"""Gives each input its id and its split."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from router_heads.errors import InputError
from router_heads.features.rows import Rows
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.importing.splits import splitting
from router_heads.importing.splits.dates import read_times
from router_heads.importing.splits.row_identity import RowIdentity
from router_heads.pairs.manifest import SPLITS
from router_heads.pairs.provenance import CARVED_NOTE
from router_heads.storage.digests import seeded_hashes


@dataclass(frozen=True)
class Placed:
    ids: np.ndarray
    groups: np.ndarray | None  # the id that stands for each row's duplicates or group, if any row has some
    input_keys: np.ndarray
    splits: np.ndarray  # positions in `SPLITS`
    times: np.ndarray | None


def drop_unplaceable(long: LongTable, settings: ImportSettings) -> None:
    for column in filter(None, (settings.group, settings.split, settings.time)):
        long.drop(long.holder(column), long.texts(column) == "", column, "cannot place its row in a split")


def _splits(
    long: LongTable,
    units: splitting.Units,
    strata: list[np.ndarray],
    times: np.ndarray | None,
    settings: ImportSettings,
) -> np.ndarray:
    shares = settings.fractions, settings.calibration
    if times is not None:
        splits = splitting.time_splits(units, times, *shares)
        in_test = splits == splitting.TEST
        late = int((times[~in_test] > times[in_test].min(initial=np.inf)).sum())
        if late:
            long.warnings.append(
                f"{late} rows from the test period are in earlier splits, with their duplicates or group."
            )
        return splits
    if settings.split:
        own = splitting.own_splits(long.holder(settings.split), settings.split)
        splits = splitting.completed_splits(own, units, strata, *shares, settings.seed)
        if (splits != own).any():
            long.notes.append(CARVED_NOTE)
        spanning = units.spanning(own)
        if spanning:
            long.warnings.append(
                f"Your split separates {spanning} sets of duplicate inputs or groups, so results may be flattered."
            )
        return splits
    if long.own.find("split") and len(set(long.own.texts("split"))) > 1:
        long.notes.append("The column 'split' is not used; --split split would keep your own splits.")
    return splitting.random_splits(units, strata, *shares, settings.seed)


def _require_every_split(splits: np.ndarray, units: splitting.Units, settings: ImportSettings) -> None:
    for index, name in enumerate(SPLITS):
        if index not in splits and (name != "calibration" or settings.calibration):
            raise InputError(
                f"The {name} split would be empty: there are {len(splits):,} rows in {len(units.sizes):,} sets of "
                "duplicate inputs or groups. Bring more rows, or check --split, --time and --group."
            )


def place(
    long: LongTable,
    inputs: np.ndarray | None,
    given: Mapping[str, Rows],
    categories: np.ndarray | None,
    outcomes: np.ndarray,
    settings: ImportSettings,
    former_states: np.ndarray | None = None,
) -> Placed:
    """`inputs` are hashes, and `outcomes` only number rows that share a split anyway.

    `former_states` stratify as release 0.1 did, which serves only to recognise a stored pair of that release.
    """
    labels = [] if categories is None else [categories]
    strata = [seeded_hashes(column, 0) for column in labels]
    groups = [long.holder(settings.group).ids(settings.group)] if settings.group else []
    placements = [long.texts(column) for column in (settings.split, settings.time) if column]
    identity = RowIdentity(len(long), long.ids, inputs, given, labels + groups, placements)
    if former_states is None:
        ids = identity.unique_ids(outcomes)
    else:
        ids = identity.former_ids(outcomes)
        strata = [former_states, *strata]
    id_hashes = seeded_hashes(ids, 0)
    units = splitting.Units.of(id_hashes, [link for link in (inputs, long.ids, *groups) if link is not None])
    times = read_times(long.holder(settings.time), settings.time) if settings.time else None
    splits = _splits(long, units, strata, times, settings)
    _require_every_split(splits, units, settings)
    leaders = ids[units.leaders][units.of_row] if units.sizes.max() > 1 else None
    return Placed(ids, leaders, id_hashes if inputs is None else inputs, splits, times)
