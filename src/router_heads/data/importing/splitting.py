"""Gives each input its id and its split: at random, in time order, or as the user's column says.

Rows that belong together form a unit, and nothing here depends on the rows' order. Strata must be inputs, such as the
category. Strata of outcomes would copy each category's chance surplus of rescues into every split, and a router that
reads the category would then find it on test.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from router_heads.data.conversations import MOST_BRANCHES
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.row_identity import Conversations, RowIdentity, Units
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.table import Table
from router_heads.data.manifest import CARVED_NOTE, SPLIT_CONVERSATIONS, SPLITS
from router_heads.errors import InputError
from router_heads.features.rows import Rows
from router_heads.storage.digests import mixed_hashes, seeded_hashes

TRAIN, VALIDATION, CALIBRATION, TEST = range(4)
_SPLIT_NAMES = dict.fromkeys(("train", "training"), TRAIN) | dict.fromkeys(("test", "testing"), TEST)
_SPLIT_NAMES |= dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION)
_SPLIT_NAMES |= dict.fromkeys(("calibration", "calib", "cal"), CALIBRATION)

_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.\-])(\d{1,2})\2\d{2,4}\b")


def _assign_by_shares(sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Return a position in `shares` for each unit, by giving each in turn to the split that is furthest behind."""
    behind = [0.0] * len(shares)
    choices = []
    for size in sizes.tolist():
        behind = [gap + share * size for gap, share in zip(behind, shares, strict=True)]
        choice = behind.index(max(behind))
        choices.append(choice)
        behind[choice] -= size
    split_of_unit = np.array(choices, dtype=int)
    for empty in set(range(len(shares))) - set(choices):  # with few large units, take one from a split that has more
        spare = np.flatnonzero(np.bincount(split_of_unit, minlength=1)[split_of_unit] > 1)
        if len(spare):
            split_of_unit[spare[-1]] = empty
    return split_of_unit


def _stratified_splits(
    units: Units,
    candidates: np.ndarray,
    strata: Sequence[np.ndarray],
    shares: dict[int, float],
    calibration: float,
    seed: int,
) -> np.ndarray:
    """Return a split for each unit whose index is in `candidates`, and -1 for the others.

    Calibration is drawn first. The rest go to the splits of `shares`, with each stratum spread evenly.
    """
    draws = mixed_hashes(units.hashes, seed)  # a repeatable random draw for each unit
    splits = np.full(len(units.sizes), -1)
    candidates = candidates[np.argsort(draws[candidates], kind="stable")]
    # Calibration is a plain random draw: its guarantees assume that.
    reserved = np.cumsum(units.sizes[candidates]) - units.sizes[candidates] / 2 < calibration * len(units.of_row)
    splits[candidates[reserved]] = CALIBRATION
    candidates = candidates[~reserved]
    keys = [mixed_hashes(stratum[units.leaders[candidates]], seed) for stratum in reversed(strata)]
    # Large units go first, so that small ones can even out the shares. Within a size class, the order is by stratum.
    size_classes = np.log2(units.sizes[candidates]).astype(int)
    candidates = candidates[np.lexsort((*keys, -size_classes))]
    total = sum(shares.values())
    splits[candidates] = np.array(list(shares))[
        _assign_by_shares(units.sizes[candidates], [share / total for share in shares.values()])
    ]
    return splits


def random_splits(
    units: Units, strata: Sequence[np.ndarray], fractions: Sequence[float], calibration: float, seed: int
) -> np.ndarray:
    """Return each row's split, drawn at random with each stratum spread evenly."""
    shares = dict(zip((TRAIN, VALIDATION, TEST), fractions, strict=True))
    return _stratified_splits(units, np.arange(len(units.sizes)), strata, shares, calibration, seed)[units.of_row]


def splits_of_whole_units(units: Units, fractions: Sequence[float], seed: int) -> np.ndarray:
    """Return each row's split, where a few large units such as categories are assigned in a random order."""
    order = np.argsort(mixed_hashes(units.hashes, seed), kind="stable")
    splits = np.empty(len(order), dtype=int)
    splits[order] = np.array([TRAIN, VALIDATION, TEST])[_assign_by_shares(units.sizes[order], fractions)]
    return splits[units.of_row]


def _time_splits(units: Units, times: np.ndarray, fractions: Sequence[float], calibration: float) -> np.ndarray:
    """Return each row's split in time order. A unit goes by its earliest row, and a moment is never cut."""
    earliest = pd.Series(times).groupby(units.of_row).transform("min").to_numpy()
    _, moment, counts = np.unique(earliest, return_inverse=True, return_counts=True)
    train, validation, _ = (share * (1 - calibration) for share in fractions)
    middles = (np.cumsum(counts) - counts / 2) / len(times)
    return np.searchsorted(np.cumsum([train, validation, calibration]), middles)[moment]


def own_splits(table: Table, column: str) -> np.ndarray:
    """Read the user's column of splits as positions in `SPLITS`."""
    splits = np.array([_SPLIT_NAMES.get(text.casefold(), -1) for text in table.texts(column)])
    table.refuse(splits < 0, column, f"is none of {', '.join(SPLITS)}")
    return splits


def _completed_splits(
    splits: np.ndarray,
    units: Units,
    strata: Sequence[np.ndarray],
    fractions: Sequence[float],
    calibration: float,
    seed: int,
) -> np.ndarray:
    """Return the user's splits, with validation and calibration taken from train where they are wanted and absent."""
    shares = {TRAIN: fractions[0]} | ({} if VALIDATION in splits else {VALIDATION: fractions[1]})
    train_units = np.unique(units.of_row[splits == TRAIN])
    carved = _stratified_splits(units, train_units, strata, shares, 0 if CALIBRATION in splits else calibration, seed)
    return np.where(splits == TRAIN, carved[units.of_row], splits)


def _day_first(table: Table, column: str, texts: np.ndarray) -> bool:
    """Return whether numeric dates such as `03/04/2026` have the day first. Dates that leave it open are refused."""
    matches = {row: match for row, text in enumerate(texts) if (match := _NUMERIC_DATE.match(text))}
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches.values())
    month_first = any(int(match[3]) > 12 for match in matches.values())
    if day_first == month_first:  # the dates show neither order, or both
        row = next((row for row, match in matches.items() if int(match[1]) != int(match[3])), None)
        if row is not None:
            raise InputError(
                f"{table.place(row, column)}: it is unclear whether the day or the month comes first in "
                f"{texts[row]!r}. Write dates as 2026-01-31."
            )
    return day_first


def read_times(table: Table, column: str) -> np.ndarray:
    """Read a column as numbers in time order. Numbers stay as they are, and dates without a zone count as UTC."""
    texts = table.labels(column)
    values, unreadable = table.parse(column)
    if not unreadable.any() and np.isfinite(values).all():
        return values
    times = pd.to_datetime(pd.Series(texts), format="ISO8601", utc=True, errors="coerce")
    rest = times.isna().to_numpy()  # the dates that are not in ISO 8601
    if rest.any():
        day_first = _day_first(table, column, texts)
        times = times.astype("datetime64[us, UTC]")
        dated = np.array([bool(re.search(r"\d{4}|\d[/.\-]\d+[/.\-]\d", text)) for text in texts])
        year_first = np.array([bool(re.match(r"\d{4}", text)) for text in texts])
        for rows, is_day_first in ((rest & dated & year_first, False), (rest & dated & ~year_first, day_first)):
            parsed = pd.to_datetime(
                pd.Series(texts[rows]), format="mixed", dayfirst=is_day_first, utc=True, errors="coerce"
            )
            times[rows] = parsed.astype(times.dtype).array
    table.refuse(times.isna().to_numpy(), column, "is not a date")
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


@dataclass(frozen=True)
class Placed:
    """Each input's id and split."""

    ids: np.ndarray
    # The id that represents each row's duplicates, conversation or group, if any row has some.
    groups: np.ndarray | None
    input_keys: np.ndarray  # a hash of each row's input or, without one, of its id
    splits: np.ndarray  # positions in `SPLITS`
    times: np.ndarray | None
    conversation_column: str | None  # the column that names conversations, if the split kept those whole


def drop_unplaceable(long: LongTable, settings: ImportSettings) -> None:
    """Drop the rows that are blank in the column of --group, --split or --time."""
    for column in filter(None, (settings.group, settings.split, settings.time)):
        long.drop(long.holder(column), long.texts(column) == "", column, "cannot place its row in a split")


@dataclass(frozen=True)
class _Assignment:
    """The splits that one way of forming units gives, with what to tell the user of them."""

    units: Units
    splits: np.ndarray
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def empty_split(self, settings: ImportSettings) -> str | None:
        """Return the name of a split that is wanted and has no row, if there is one."""
        wanted = [name for name in SPLITS if name != "calibration" or settings.calibration]
        return next((name for name in wanted if SPLITS.index(name) not in self.splits), None)


def _split_units(
    long: LongTable,
    units: Units,
    strata: list[np.ndarray],
    times: np.ndarray | None,
    settings: ImportSettings,
) -> _Assignment:
    """Assign the units to splits: in time order if there are `times`, else by the user's column, else at random."""
    shares = settings.fractions, settings.calibration
    if times is not None:
        assignment = _Assignment(units, _time_splits(units, times, *shares))
        in_test = assignment.splits == TEST
        late = int((times[~in_test] > times[in_test].min(initial=np.inf)).sum())
        if late:
            assignment.warnings.append(
                f"{late} rows from the test period were put in earlier splits, to stay with their duplicates, "
                "conversation or group."
            )
    elif settings.split:
        user_splits = own_splits(long.holder(settings.split), settings.split)
        assignment = _Assignment(units, _completed_splits(user_splits, units, strata, *shares, settings.seed))
        if (assignment.splits != user_splits).any():
            assignment.notes.append(CARVED_NOTE)
        spanning = units.spanning(user_splits)
        if spanning:
            assignment.warnings.append(
                f"Your split separates {spanning} sets of duplicate inputs, conversations or groups, so the results "
                "may look better than they are."
            )
    else:
        assignment = _Assignment(units, random_splits(units, strata, *shares, settings.seed))
        if long.first_rows.find("split") and len(set(long.first_rows.texts("split"))) > 1:
            assignment.notes.append("The column 'split' is not used; --split split would keep your own splits.")
    return assignment


def _ways_to_keep_whole(conversations: Conversations) -> list[Conversations]:
    """Return the groupings into conversations to try, the best first: with the column that names them, then without.

    A column with a few values may name something larger than a conversation, such as a run.
    """
    ways = [conversations, conversations.without_column()] if conversations.column else [conversations]
    return [way for way in ways if way.exist]


def _too_few_warning(conversations: Conversations) -> str:
    named = f"The conversations that {conversations.column!r} names" if conversations.column else "The conversations"
    return (
        f"{named} are too few to fill every split, so the turns of one conversation end up in several splits. Test "
        "figures then tell little about new conversations. Add more conversations."
    )


def place(
    long: LongTable,
    inputs: np.ndarray | None,
    ready_made: Mapping[str, Rows],
    categories: np.ndarray | None,
    conversations: Conversations,
    outcomes: np.ndarray,
    settings: ImportSettings,
    *,
    keeps_conversations: bool = True,
    former_states: np.ndarray | None = None,
) -> Placed:
    """Return each input's id and split, and add the notes and warnings about the split to `long`.

    `inputs` are hashes, and `ready_made` are the user's features. `outcomes` only number rows that share a split
    anyway.

    The last two arguments serve only to recognise what an earlier release stored: 0.1 and 0.2 did not keep
    conversations whole, and 0.1 stratified by the `former_states`.
    """
    labels = [] if categories is None else [categories]
    strata = [seeded_hashes(values, 0) for values in labels]
    groups = [long.holder(settings.group).ids(settings.group)] if settings.group else []
    placements = [long.texts(name) for name in (settings.split, settings.time) if name]
    identity = RowIdentity(len(long), long.ids, inputs, ready_made, labels + groups, placements)
    if former_states is None:
        ids = identity.unique_ids(outcomes)
    else:
        ids = identity.former_ids(outcomes)
        strata = [former_states, *strata]
    id_hashes = seeded_hashes(ids, 0)
    links = groups if long.ids is None else [long.ids, *groups]
    times = read_times(long.holder(settings.time), settings.time) if settings.time else None

    conversation_column = None
    for grouping in _ways_to_keep_whole(conversations) if keeps_conversations else []:
        assignment = _split_units(long, grouping.units(id_hashes, inputs, links), strata, times, settings)
        if not assignment.empty_split(settings):
            assignment.notes.append(grouping.note)
            conversation_column = grouping.column
            break
    else:  # there is no conversation to keep whole, or doing so leaves a split empty
        units = Units.of(id_hashes, links if inputs is None else [inputs, *links])
        assignment = _split_units(long, units, strata, times, settings)
    units = assignment.units
    empty = assignment.empty_split(settings)
    if empty:
        raise InputError(
            f"The {empty} split would be empty: there are {len(long):,} rows in {len(units.sizes):,} sets of "
            "duplicate inputs or groups. Add more rows, or check --split, --time and --group."
        )

    long.notes += assignment.notes
    long.warnings += assignment.warnings
    if conversations.lie_across(units):
        long.warnings.append(_too_few_warning(conversations) if keeps_conversations else SPLIT_CONVERSATIONS)
    if conversations.templates and not settings.group:
        long.notes.append(
            f"{conversations.templates:,} chats are each continued by more than {MOST_BRANCHES} others, which are "
            "treated as separate conversations. If they are runs of one task, name it in a column and pass --group."
        )
    leaders = ids[units.leaders][units.of_row] if units.sizes.max() > 1 else None
    return Placed(ids, leaders, id_hashes if inputs is None else inputs, assignment.splits, times, conversation_column)
