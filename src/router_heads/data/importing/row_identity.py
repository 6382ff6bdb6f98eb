"""Which rows have the same input or are turns of one conversation, and an id for each row.

Nothing here depends on the order of the file, unless that is all that tells two rows apart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xxhash

from router_heads.data.conversations import MOST_BRANCHES, continuations, is_greeting, joined
from router_heads.data.importing.inputs.input_cells import input_texts
from router_heads.data.importing.tables.cells import BLANKS, name_key, structure
from router_heads.data.importing.tables.table import Table
from router_heads.data.writing import CHUNK_BYTES
from router_heads.features.rows import Rows
from router_heads.features.spelling import without_case_and_spacing
from router_heads.storage.digests import mixed_hashes, seeded_hashes
from router_heads.wire.logged import is_chat

IDENTIFYING_WIDTH = 8  # narrower features may be equal for different inputs

# The first of these that a log has names each row's conversation. Case, underscores and an outer object do not matter.
_NAMING_COLUMNS = (
    *("conversationid", "convid", "convoid", "chatid", "threadid", "dialogueid", "dialogid", "sessionid"),
    *("trajectoryid", "episodeid", "conversation", "thread", "session", "traceid"),
)
_CHAT_COLUMNS = ("messages", "conversation", "conversations", "chat")


def _combined_hashes(parts: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Return one hash for each row, from several arrays that each have a hash for it."""
    hashes = np.zeros(rows, np.uint64)
    for part in parts:
        hashes = mixed_hashes(hashes, 0) ^ part
    return hashes


def row_hashes(source: Rows) -> np.ndarray:
    """Return one uint64 for each row's values."""
    rows = source.shape[0]
    step = max(1, CHUNK_BYTES // (4 * source.shape[1]))
    chunks = (
        np.ascontiguousarray(source[np.arange(start, min(start + step, rows))], "<f4") for start in range(0, rows, step)
    )
    return np.fromiter((xxhash.xxh3_64_intdigest(row.data) for chunk in chunks for row in chunk), np.uint64, rows)


def text_hashes(texts: np.ndarray) -> np.ndarray:
    """Return a hash of each text that does not depend on its case or spacing."""
    distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    hashes = seeded_hashes(map(without_case_and_spacing, distinct), 0)
    return hashes[[distinct[text] for text in texts]]


def input_hashes(
    texts: np.ndarray | None, images: Sequence[np.ndarray], ready_made: Mapping[str, Rows]
) -> np.ndarray | None:
    """Return hashes that are equal for duplicate inputs, or None if nothing tells inputs apart.

    `images` are columns that name each image or its content, and `ready_made` are the user's features by branch.
    """
    parts = [] if texts is None else [text_hashes(texts)]
    parts += [seeded_hashes(column, 0) for column in images]
    wide = {name: rows for name, rows in ready_made.items() if rows.shape[1] >= IDENTIFYING_WIDTH}
    parts += [row_hashes(wide[name]) for name in ("text", "image", "features") if name in wide]
    if not parts and "hidden" in wide:
        parts.append(row_hashes(wide["hidden"]))
    return _combined_hashes(parts, len(parts[0])) if parts else None


def _numbered(ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `name`, `name#2` and so on for the repeats of each id, counted in `order`."""
    repeats = pd.Series(ids[order], index=order).groupby(ids[order]).cumcount().sort_index().tolist()
    return np.array([f"{name}#{n + 1}" if n else name for name, n in zip(ids, repeats, strict=True)], dtype=object)


@dataclass(frozen=True)
class RowIdentity:
    """All that tells rows apart before any outcome is known."""

    rows: int
    ids: np.ndarray | None
    inputs: np.ndarray | None  # as `input_hashes` gives them
    features: Mapping[str, Rows]
    labels: Sequence[np.ndarray]  # categories and groups
    placements: Sequence[np.ndarray]  # the user's columns of splits or times

    @cached_property
    def _feature_hashes(self) -> np.ndarray:
        return _combined_hashes([row_hashes(rows) for rows in self.features.values()], self.rows)

    @cached_property
    def _names(self) -> np.ndarray:
        """Each row's id before repeats are numbered: the user's, or else a hash of its input or features."""
        if self.ids is not None:
            return self.ids
        hashes = self._feature_hashes if self.inputs is None else self.inputs
        return np.array([f"{value:016x}" for value in hashes.tolist()], dtype=object)

    def _content_hashes(self, *extra_hashes: np.ndarray) -> np.ndarray:
        """Return a hash of each row's features, labels and input, and of the `extra_hashes`."""
        parts = [self._feature_hashes, *extra_hashes]
        parts += [seeded_hashes(column, 0) for column in self.labels]
        if self.inputs is not None:
            parts.append(self.inputs)
        return _combined_hashes(parts, self.rows)

    def unique_ids(self, outcomes: np.ndarray) -> np.ndarray:
        """Return a unique id for each row: the user's, or one made from its input.

        Repeats are numbered in the order of a hash of their inputs.

        Outcomes only order rows that are equal in all else and share a split whatever their numbers. Rows with neither
        an id nor a telling input do not share one, so the file's order numbers them.
        """
        if pd.Index(self._names).is_unique:
            return self._names
        content = self._content_hashes(*(seeded_hashes(column, 0) for column in self.placements))
        if self.ids is None and self.inputs is None:
            return _numbered(self._names, np.argsort(content, kind="stable"))
        return _numbered(self._names, np.lexsort((row_hashes(outcomes), content)))

    def former_ids(self, outcomes: np.ndarray) -> np.ndarray:
        """Return the ids of a pair that was split by outcome, which numbered repeats by their outcomes too."""
        return _numbered(self._names, np.argsort(self._content_hashes(row_hashes(outcomes)), kind="stable"))


@dataclass(frozen=True)
class Units:
    """The sets of rows that a split keeps together: duplicates, conversations and groups."""

    of_row: np.ndarray  # each row's unit
    sizes: np.ndarray  # each unit's number of rows
    leaders: np.ndarray  # each unit's row with the lowest hash, which represents it
    hashes: np.ndarray  # the hash of each unit's leader

    @classmethod
    def of(cls, row_hashes: np.ndarray, links: Sequence[np.ndarray]) -> "Units":
        """Return units in which rows that agree in any of the `links` are together, also through other rows."""
        of_row = joined(len(row_hashes), links)
        order = np.lexsort((row_hashes, of_row))
        leaders = order[np.unique(of_row[order], return_index=True)[1]]
        return cls(of_row, np.bincount(of_row), leaders, row_hashes[leaders])

    def spanning(self, splits: np.ndarray) -> int:
        """Return how many units have rows in more than one split."""
        return len(np.unique(self.of_row[splits != splits[self.leaders][self.of_row]]))


def _columns_called(tables: Sequence[Table], names: Sequence[str]) -> Iterator[tuple[Table, str]]:
    """Yield each column with one of these names, after its table, in the order of the names.

    A column that appears twice in a table is passed over.
    """
    by_name = defaultdict[str, list[tuple[Table, str]]](list)
    for table in {id(table): table for table in tables}.values():
        for column, count in Counter(table.columns).items():
            path = name_key(column).replace("_", "").split(".")
            if count == 1:
                for name in {path[-1], "".join(path[-2:])}:  # as in `metadata.session_id` and `session.id`
                    by_name[name].append((table, column))
    for name in names:
        yield from by_name[name]


def _starts_with_chats(table: Table, column: str) -> bool:
    """Return whether any of a column's first few cells holds a chat."""
    return any(is_chat(structure(cell)) for cell in table.first_cells(column))


def _labels_of_names(names: np.ndarray) -> np.ndarray:
    """Return a label for each row that is equal where the names are. A blank name joins no rows."""
    is_blank = np.array([name.casefold() in BLANKS for name in names])
    codes, distinct = pd.factorize(names)
    return np.where(is_blank, len(distinct) + np.arange(len(names)), codes)


def _named_conversations(tables: Sequence[Table], user_column: str | None) -> tuple[str, np.ndarray] | None:
    """Return the column that names conversations and a label for each row, or None if there is no such column.

    It is the `user_column` if there is one, and else the first with a usual name.
    """
    if user_column:
        table = next((table for table in tables if table.find(user_column)), tables[0])
        return table.require(user_column), _labels_of_names(table.ids(user_column))
    for table, column in _columns_called(tables, _NAMING_COLUMNS):
        if table.column(column).bulky or _starts_with_chats(table, column):
            continue
        names = table.ids(column)
        if len(set(names)) > 1:  # a single name is that of the export, or a placeholder
            return column, _labels_of_names(names)
    return None


def chat_column(tables: Sequence[Table]) -> tuple[Table, str] | None:
    """Return the table and the column that holds each row's whole chat under a usual name, or None."""
    return next(
        (candidate for candidate in _columns_called(tables, _CHAT_COLUMNS) if _starts_with_chats(*candidate)), None
    )


def _transcripts(tables: Sequence[Table], texts: np.ndarray | None, *, is_text_a_chat: bool) -> np.ndarray | None:
    """Return each row's whole chat. A log may hold it beside the last prompt, which is then the router's text."""
    chats = None if is_text_a_chat else chat_column(tables)
    return input_texts(*chats) if chats else texts


def _has_repeats(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels).max() > 1)


@dataclass(frozen=True)
class Conversations:
    """Which rows are turns of one conversation, as a column or the chats themselves tell."""

    labels: np.ndarray  # for each row, equal within a conversation
    by_chats_alone: np.ndarray  # the same without the column
    column: str | None  # the one that names them, if it joins any rows
    templates: int  # how many starts of chats are shared by too many to be one conversation
    texts: np.ndarray | None  # each row's input
    by_name_alone: np.ndarray | None = None  # the labels of the column

    @classmethod
    def read(
        cls,
        tables: Sequence[Table],
        texts: np.ndarray | None,
        images: np.ndarray | None,
        *,
        is_text_a_chat: bool,
        column: str | None = None,
    ) -> "Conversations":
        """Return the conversations in tables whose rows are lined up with one another.

        `images` has a hash of each row's images, and `column` is the one that the user says names conversations.
        """
        rows = len(tables[0])
        transcripts = _transcripts(tables, texts, is_text_a_chat=is_text_a_chat)
        chats = None if transcripts is None else continuations(transcripts, images)
        by_chats = chats.labels if chats else np.arange(rows)
        named = _named_conversations(tables, column)
        if named is None or not _has_repeats(named[1]):
            return cls(by_chats, by_chats, None, chats.templates if chats else 0, texts)
        column, by_name = named
        return cls(joined(rows, [by_name, by_chats]), by_chats, column, 0, texts, by_name)

    @property
    def exist(self) -> bool:
        """Whether any conversation has more than one row."""
        return _has_repeats(self.labels)

    def lie_across(self, units: Units) -> bool:
        """Return whether any conversation has rows in more than one of these units."""
        return self.exist and bool((pd.Series(units.of_row).groupby(self.labels).nunique() > 1).any())

    def without_column(self) -> "Conversations":
        """Return the conversations as the chats alone tell them."""
        return Conversations(self.by_chats_alone, self.by_chats_alone, None, 0, self.texts)

    @property
    def note(self) -> str:
        """The note for the user on how many conversations there are, and how they were found."""
        sizes = np.bincount(self.labels)
        sizes = sizes[sizes > 1]
        source = f"the column {self.column!r} shows" if self.column else "one chat continues another"
        return (
            f"{sizes.sum():,} rows are turns of {len(sizes):,} conversations, as {source}; the longest has "
            f"{sizes.max():,}. Each conversation stays in one split, and counts as one observation in the intervals."
        )

    def _telling_duplicates(self, inputs: np.ndarray) -> np.ndarray:
        """Flag the rows whose input is rare and long enough to show that two conversations are about one thing."""
        conversation_counts = pd.Series(self.labels).groupby(inputs).transform("nunique").to_numpy()
        is_telling = conversation_counts <= MOST_BRANCHES
        if self.texts is not None:
            repeated = np.flatnonzero(is_telling & (conversation_counts > 1))
            is_telling[repeated] = [not is_greeting(self.texts[row]) for row in repeated]
        return is_telling

    def units(self, row_hashes: np.ndarray, inputs: np.ndarray | None, links: Sequence[np.ndarray]) -> Units:
        """Return the units that keep conversations, duplicate `inputs` and the other `links` together.

        An input that recurs in many conversations, such as "thanks", would chain them all into one unit. So a turn
        follows its conversation, and is joined to its duplicates elsewhere only while that makes no such chain.
        """
        if inputs is None:
            return Units.of(row_hashes, [self.labels, *links])
        stands_alone = np.bincount(self.labels)[self.labels] == 1

        def with_duplicates_among(flags: np.ndarray) -> Units:
            # A row that is not flagged gets a negative code of its own, which links it to no other row.
            codes = np.where(flags, pd.factorize(inputs)[0], -1 - np.arange(len(inputs)))
            return Units.of(row_hashes, [self.labels, codes, *links])

        apart = with_duplicates_among(stands_alone)
        together = with_duplicates_among(stands_alone | self._telling_duplicates(inputs))
        is_chained = together.sizes.max() > min(MOST_BRANCHES * apart.sizes.max(), len(inputs) / 2)
        return apart if is_chained else together
