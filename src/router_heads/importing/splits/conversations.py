"""The conversations of a log, and the units of rows that a split keeps whole because of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.features.messages import is_chat
from router_heads.importing.inputs.cells import input_texts
from router_heads.importing.splits.splitting import Units
from router_heads.importing.tables.cells import BLANKS, name_key
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.table import Table
from router_heads.pairs.conversations import MOST_BRANCHES, continuations, is_greeting, joined

# The first of these that a log has names each row's conversation. Case, underscores and an outer object do not matter.
_NAMING_COLUMNS = (
    *("conversationid", "convid", "convoid", "chatid", "threadid", "dialogueid", "dialogid", "sessionid"),
    *("trajectoryid", "episodeid", "traceid", "conversation", "thread", "session"),
)
_CHAT_COLUMNS = ("messages", "conversation", "conversations", "chat")


def _columns_called(tables: Sequence[Table], names: Sequence[str]) -> Iterator[tuple[Table, str]]:
    """Yield the columns with one of these names, in the order of the names. One that stands twice is passed over."""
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
    return any(is_chat(structure(cell)) for cell in table.first_cells(column))


def _named(tables: Sequence[Table]) -> tuple[str, np.ndarray] | None:
    """Return the column that names conversations and a label for each row. A blank cell joins no rows."""
    for table, column in _columns_called(tables, _NAMING_COLUMNS):
        if table.column(column).bulky or _starts_with_chats(table, column):
            continue
        names = table.ids(column)
        is_blank = np.array([name.casefold() in BLANKS for name in names])
        codes, distinct = pd.factorize(names)
        if len(distinct) > 1:  # a single name is that of the export, or a placeholder
            return column, np.where(is_blank, len(distinct) + np.arange(len(names)), codes)
    return None


def _transcripts(tables: Sequence[Table], texts: np.ndarray | None, *, is_text_a_chat: bool) -> np.ndarray | None:
    """Return each row's whole chat. A log may hold it beside the last prompt, which is then the router's text."""
    if not is_text_a_chat:
        for table, column in _columns_called(tables, _CHAT_COLUMNS):
            if _starts_with_chats(table, column):
                return input_texts(table, column)
    return texts


def _has_repeats(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels).max() > 1)


@dataclass(frozen=True)
class Conversations:
    """Which rows are turns of one conversation, as a column or the chats themselves tell."""

    labels: np.ndarray  # for each row, equal within a conversation
    by_chats_alone: np.ndarray  # the same without the column
    column: str | None  # the one that names them, if it joins any rows
    templates: int  # starts of chats that too many share to be one conversation
    texts: np.ndarray | None  # each row's input

    @classmethod
    def read(
        cls, tables: Sequence[Table], texts: np.ndarray | None, images: np.ndarray | None, *, is_text_a_chat: bool
    ) -> "Conversations":
        """Find them in tables whose rows match one another. `images` has a hash of each row's images."""
        rows = len(tables[0])
        transcripts = _transcripts(tables, texts, is_text_a_chat=is_text_a_chat)
        chats = None if transcripts is None else continuations(transcripts, images)
        by_chats = chats.labels if chats else np.arange(rows)
        named = _named(tables)
        if named is None or not _has_repeats(named[1]):
            return cls(by_chats, by_chats, None, chats.templates if chats else 0, texts)
        column, by_name = named
        return cls(joined(rows, [by_name, by_chats]), by_chats, column, 0, texts)

    @property
    def exist(self) -> bool:
        """Whether any conversation has more than one row."""
        return _has_repeats(self.labels)

    def lie_across(self, units: Units) -> bool:
        """Return whether any conversation has rows in more than one of these units."""
        return self.exist and bool((pd.Series(units.of_row).groupby(self.labels).nunique() > 1).any())

    def without_column(self) -> "Conversations":
        return Conversations(self.by_chats_alone, self.by_chats_alone, None, 0, self.texts)

    @property
    def note(self) -> str:
        sizes = np.bincount(self.labels)
        sizes = sizes[sizes > 1]
        source = f"the column {self.column!r} tells" if self.column else "one chat continues another"
        return (
            f"{sizes.sum():,} rows are turns of {len(sizes):,} conversations, as {source}; the longest has "
            f"{sizes.max():,}. Each lies in one split, and counts once in an interval."
        )

    def _telling_duplicates(self, inputs: np.ndarray) -> np.ndarray:
        """Flag the rows whose input is rare and long enough to show that two conversations are about one thing."""
        holders = pd.Series(self.labels).groupby(inputs).transform("nunique").to_numpy()
        is_telling = holders <= MOST_BRANCHES
        if self.texts is not None:
            repeated = np.flatnonzero(is_telling & (holders > 1))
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
            codes = np.where(flags, pd.factorize(inputs)[0], -1 - np.arange(len(inputs)))
            return Units.of(row_hashes, [self.labels, codes, *links])

        apart = with_duplicates_among(stands_alone)
        together = with_duplicates_among(stands_alone | self._telling_duplicates(inputs))
        is_chained = together.sizes.max() > min(MOST_BRANCHES * apart.sizes.max(), len(inputs) / 2)
        return apart if is_chained else together
