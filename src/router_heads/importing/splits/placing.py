"""Gives each input its id and its split."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from router_heads.errors import InputError
from router_heads.features.rows import Rows
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.importing.splits import splitting
from router_heads.importing.splits.conversations import Conversations
from router_heads.importing.splits.dates import read_times
from router_heads.importing.splits.row_identity import RowIdentity
from router_heads.pairs.conversations import MOST_BRANCHES
from router_heads.pairs.manifest import CARVED_NOTE, SPLIT_CONVERSATIONS, SPLITS
from router_heads.storage.digests import seeded_hashes


@dataclass(frozen=True)
class Placed:
    ids: np.ndarray
    # The id that stands for each row's duplicates, conversation or group, if any row has some.
    groups: np.ndarray | None
    input_keys: np.ndarray
    splits: np.ndarray  # positions in `SPLITS`
    times: np.ndarray | None
    conversation_column: str | None


def drop_unplaceable(long: LongTable, settings: ImportSettings) -> None:
    for column in filter(None, (settings.group, settings.split, settings.time)):
        long.drop(long.holder(column), long.texts(column) == "", column, "cannot place its row in a split")


@dataclass(frozen=True)
class _Dealt:
    """The splits that one way of forming units gives, with what to tell the user of them."""

    units: splitting.Units
    splits: np.ndarray
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def empty_split(self, settings: ImportSettings) -> str | None:
        """Return the name of a split that is wanted and has no row, if there is one."""
        wanted = [name for name in SPLITS if name != "calibration" or settings.calibration]
        return next((name for name in wanted if SPLITS.index(name) not in self.splits), None)


def _deal(
    long: LongTable,
    units: splitting.Units,
    strata: list[np.ndarray],
    times: np.ndarray | None,
    settings: ImportSettings,
) -> _Dealt:
    shares = settings.fractions, settings.calibration
    if times is not None:
        dealt = _Dealt(units, splitting.time_splits(units, times, *shares))
        in_test = dealt.splits == splitting.TEST
        late = int((times[~in_test] > times[in_test].min(initial=np.inf)).sum())
        if late:
            dealt.warnings.append(
                f"{late} rows from the test period are in earlier splits, with their duplicates, conversation or group."
            )
    elif settings.split:
        given = splitting.own_splits(long.holder(settings.split), settings.split)
        dealt = _Dealt(units, splitting.completed_splits(given, units, strata, *shares, settings.seed))
        if (dealt.splits != given).any():
            dealt.notes.append(CARVED_NOTE)
        spanning = units.spanning(given)
        if spanning:
            dealt.warnings.append(
                f"Your split separates {spanning} sets of duplicate inputs, conversations or groups, so results may be "
                "flattered."
            )
    else:
        dealt = _Dealt(units, splitting.random_splits(units, strata, *shares, settings.seed))
        if long.own.find("split") and len(set(long.own.texts("split"))) > 1:
            dealt.notes.append("The column 'split' is not used; --split split would keep your own splits.")
    return dealt


def _ways_to_keep_whole(conversations: Conversations) -> list[Conversations]:
    """Return the ways to try, the best first. A column with a few values may name something larger, such as a run."""
    ways = [conversations, conversations.without_column()] if conversations.column else [conversations]
    return [way for way in ways if way.exist]


def _too_few_warning(conversations: Conversations) -> str:
    named = f"The conversations that {conversations.column!r} names" if conversations.column else "The conversations"
    return (
        f"{named} are too few to fill every split, so turns of one lie in several. Test figures then tell little "
        "about new conversations. Bring more of them."
    )


def place(
    long: LongTable,
    inputs: np.ndarray | None,
    given: Mapping[str, Rows],
    categories: np.ndarray | None,
    conversations: Conversations,
    outcomes: np.ndarray,
    settings: ImportSettings,
    *,
    keeps_conversations: bool = True,
    former_states: np.ndarray | None = None,
) -> Placed:
    """`inputs` are hashes, and `outcomes` only number rows that share a split anyway.

    The last two arguments serve only to recognise what an earlier release stored: 0.1 and 0.2 did not keep
    conversations whole, and 0.1 stratified by the `former_states`.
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
    links = groups if long.ids is None else [long.ids, *groups]
    times = read_times(long.holder(settings.time), settings.time) if settings.time else None

    column = None
    for way in _ways_to_keep_whole(conversations) if keeps_conversations else []:
        dealt = _deal(long, way.units(id_hashes, inputs, links), strata, times, settings)
        if not dealt.empty_split(settings):
            dealt.notes.append(way.note)
            column = way.column
            break
    else:
        units = splitting.Units.of(id_hashes, links if inputs is None else [inputs, *links])
        dealt = _deal(long, units, strata, times, settings)
    units = dealt.units
    empty = dealt.empty_split(settings)
    if empty:
        raise InputError(
            f"The {empty} split would be empty: there are {len(long):,} rows in {len(units.sizes):,} sets of "
            "duplicate inputs or groups. Bring more rows, or check --split, --time and --group."
        )

    long.notes += dealt.notes
    long.warnings += dealt.warnings
    if conversations.lie_across(units):
        long.warnings.append(_too_few_warning(conversations) if keeps_conversations else SPLIT_CONVERSATIONS)
    if conversations.templates and not settings.group:
        long.notes.append(
            f"{conversations.templates:,} chats are each continued by more than {MOST_BRANCHES} others, which are "
            "taken for separate conversations. If they are runs of one task, name it in a column and pass --group."
        )
    leaders = ids[units.leaders][units.of_row] if units.sizes.max() > 1 else None
    return Placed(ids, leaders, id_hashes if inputs is None else inputs, dealt.splits, times, column)
