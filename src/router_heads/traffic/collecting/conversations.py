"""The conversations in a file of prompts, which `collect` draws whole and sends turn by turn."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from router_heads.data.importing.row_identity import Conversations, input_hashes
from router_heads.data.importing.tables.cells import BLANKS
from router_heads.data.importing.tables.table import Table
from router_heads.features.messages import chat_text
from router_heads.storage.digests import digest, mixed_hashes, seeded_hashes
from router_heads.storage.text import counted
from router_heads.traffic.collecting.prompt_columns import is_ignored
from router_heads.wire.chat import Messages

SESSION = "session"  # the field of a line that names its conversation
_DRAW_SEED = 0xD4A3  # keeps the order of drawing apart from the hashes that deal the splits and folds


@dataclass(frozen=True)
class Conversation:
    """Prompts that are drawn together. A prompt that belongs with no other is a conversation of one turn."""

    key: str  # its hash gives the conversation's place in the order of drawing
    turns: Sequence[str]  # the prompts' ids, in the order in which they are sent
    is_left_out: bool = False  # since the provider would run tools for it


def drawing_order(keys: Sequence[str], seed: int) -> list[str]:
    """Return the keys in the seeded order in which all models take the conversations.

    Any prefix of it is a random sample. It depends on neither the file's order nor anything in a conversation but its
    key. A lone prompt's key is its id.
    """
    hashes = mixed_hashes(seeded_hashes(keys, _DRAW_SEED), seed)
    return [keys[row] for row in np.argsort(hashes, kind="stable")]


def _names_in(table: Table, column: str | None) -> list[str]:
    """Return each row's conversation name from a column, with "" for a blank cell or if there is no column."""
    if column is None:
        return [""] * len(table)
    return ["" if name.casefold() in BLANKS else name for name in table.ids(column)]


def _session_column_if_unique(table: Table) -> str | None:
    """Return the column `session` if no name in it repeats, as in a server's log of lone requests, or else None."""
    column = table.find(SESSION)
    names = [name for name in _names_in(table, column) if name]
    return column if len(set(names)) == len(names) else None


class RowConversations:
    """Which rows of a table are turns of one conversation, and in which order."""

    def __init__(
        self,
        table: Table,
        chats: Sequence[Messages],
        images: Sequence[str],
        session_column: str | None,
        ignored: Collection[str],
    ) -> None:
        """Group the rows by `session_column`, or else detect their conversations as import does.

        `chats` has each row's messages, and `images` names the columns of images.
        """
        without_ignored = replace(table, named=[entry for entry in table.named if not is_ignored(entry[0], ignored)])
        detected = Conversations.read(
            [without_ignored],
            np.array([chat_text(chat) for chat in chats], dtype=object),
            input_hashes(None, [table.texts(column) for column in images], {}),
            is_text_a_chat=any(len(chat) > 1 for chat in chats),
        )
        self._column = session_column or detected.column
        self._is_guessed = session_column is None
        self._names = _names_in(table, self._column or _session_column_if_unique(without_ignored))
        self._lengths = [len(chat) for chat in chats]
        labels = detected.labels
        if session_column:
            # The chats then join only the rows that the column leaves blank. Negative labels keep those apart.
            names = np.array(self._names, dtype=object)
            labels = np.where(names == "", -1 - detected.by_chats_alone, pd.factorize(names)[0])
        rows_by_label: dict[int, list[int]] = {}
        for row in sorted(range(len(chats)), key=self._lengths.__getitem__):
            rows_by_label.setdefault(labels[row], []).append(row)
        self.rows = list(rows_by_label.values())  # each conversation's rows, from its shortest chat

    def _name(self, rows: Sequence[int]) -> str | None:
        """Return the alphabetically first name that the file gives any of these rows, or None if it gives none."""
        return min((self._names[row] for row in rows if self._names[row]), default=None)

    def key(self, rows: Sequence[int], ids: Sequence[str]) -> str:
        """Return the key by which the conversation of these rows is drawn: its name, or the id of its first turn.

        Further turns leave the key as it is, so a conversation's length does not change its chance of being drawn.
        """
        _, opening_id = min((self._lengths[row], ids[row]) for row in rows)
        return opening_id if len(rows) == 1 else self._name(rows) or opening_id

    def sessions(self, ids: Sequence[str]) -> list[str | None]:
        """Return each row's `session`: the file's name for it, or else that of its conversation of several turns."""
        sessions = [name or None for name in self._names]
        for rows in self.rows:
            if len(rows) > 1:
                shared_name = self._name(rows) or f"c{digest(self.key(rows, ids))[:12]}"
                for row in rows:
                    sessions[row] = sessions[row] or shared_name
        return sessions

    @property
    def note(self) -> str | None:
        """A sentence on the conversations of several turns, or None if there are none."""
        sizes = [len(rows) for rows in self.rows if len(rows) > 1]
        if not sizes:
            return None
        source = f"the column {self._column!r} shows" if self._column else "one chat continues another"
        note = (
            f"{sum(sizes):,} prompts are turns of {counted(len(sizes), 'conversation')}, as {source}; the longest has "
            f"{max(sizes):,}. Each conversation is sampled as a whole, and sent turn by turn."
        )
        if self._column and self._is_guessed:
            note += f" If that column means something else, pass --ignore {self._column!r}."
        return note
