"""Finds the order of each conversation's rows, and the row at which a plan decides for each of them.

A server decides once for a conversation, or at least for a tool loop. So each row is given the input of the request
at which its decision is made, and what is tested is then what is served.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from router_heads.data.importing.formats import answer_log, decision_log
from router_heads.data.importing.inputs.input_cells import after_system_prompts, chat_cell
from router_heads.data.importing.inputs.requests import offered_tools
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.row_identity import Conversations, chat_column
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.columns import object_array
from router_heads.data.importing.tables.table import Table
from router_heads.data.manifest import CONVERSATION, DECIDED_AT, TURN
from router_heads.features.messages import last_user_text, request_text, with_tools
from router_heads.wire.conversation import EACH_REQUEST, FIRST_REQUEST, OPENING, History, Rule
from router_heads.wire.logged import is_chat

MOST_WITH_HISTORY = 0.1  # up to this share of its rows may have earlier turns in a log of first requests
_OUR_COLUMN = "session"  # names the conversation in the logs of `collect` and `serve`


def session_column(long: LongTable, named: str | None) -> str | None:
    """Return the column that surely names conversations: the one that the user `named`, or that of our own logs."""
    is_ours = any(model.log.format in (answer_log.FORMAT, decision_log.FORMAT) for model in long.models)
    return named or (long.first_rows.find(_OUR_COLUMN) if is_ours else None)


class _Depth(NamedTuple):
    """How far a chat has got."""

    replies: int = 0  # how many replies of the model the chat holds
    loop_steps: int = 0  # how many of the latest ones called tools


def _depth(cell: Any) -> _Depth:
    """Return how many replies and tool steps a cell's chat has, or zeros if the cell holds no chat."""
    chat = structure(cell)
    if not is_chat(chat):
        return _Depth()
    history = History.of(chat)
    before_loop = len(history.before_tool_loop)
    return _Depth(len(history.replies), sum(reply.start >= before_loop for reply in history.replies))


def _opening_text(chat: Any, read: Callable[[Any], str]) -> str:
    return read(History.of(chat).opening)


def _text_before_tool_loop(chat: Any, read: Callable[[Any], str]) -> str:
    return read(History.of(chat).before_tool_loop)


@dataclass(frozen=True)
class LoggedChats:
    """The column that holds each row's chat."""

    table: Table
    column: str
    is_the_text: bool  # whether the router reads it, or a column of prompts beside it
    system: str | None = None  # the column of system prompts

    @classmethod
    def beside_prompts(cls, tables: Sequence[Table]) -> "LoggedChats | None":
        """Return the column of chats of a log whose router reads a separate column of prompts, or None without one."""
        table_and_column = chat_column(tables)
        return cls(*table_and_column, is_the_text=False) if table_and_column else None

    @cached_property
    def depths(self) -> np.ndarray:
        """Each row's number of replies, and of those in its open tool loop, as `(rows, 2)`."""
        return np.array(self.table.mapped(self.column, _depth).tolist())

    @cached_property
    def tools(self) -> np.ndarray | None:
        """The tools that each row's request offers, or None if the log does not have them."""
        return offered_tools(self.table)

    def _texts(self, part: Callable[..., str]) -> np.ndarray:
        """Return for each row the text that the router reads of one `part` of its chat, after any system prompt."""
        read = partial(part, read=request_text if self.is_the_text else last_user_text)
        return after_system_prompts(
            self.table, self.system, self.table.mapped(self.column, partial(chat_cell, read=read))
        )

    @cached_property
    def openings(self) -> np.ndarray:
        """The router's text for each chat's opening, which is the chat before the model's first reply."""
        return self._texts(_opening_text)

    @cached_property
    def first_questions(self) -> np.ndarray:
        """The user's first turn in each chat, which stays the same where a client renews its system prompt."""
        return self.table.mapped(self.column, partial(chat_cell, read=partial(_opening_text, read=last_user_text)))

    @cached_property
    def before_tool_loops(self) -> np.ndarray:
        """The router's text for each chat as it was before its open tool loop."""
        return self._texts(_text_before_tool_loop)


def _group_codes(*keys: np.ndarray) -> np.ndarray:
    """Return a code for each row that is equal where all the keys are."""
    frame = pd.DataFrame({position: pd.factorize(key)[0] for position, key in enumerate(keys)})
    return np.asarray(frame.groupby(list(frame.columns), sort=False).ngroup())


def _first_rows(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return for each row the row of its group that comes first in `order`."""
    codes, places = np.unique(groups[order], return_index=True)
    return np.asarray(order[places][np.searchsorted(codes, groups)])


@dataclass(frozen=True)
class Turns:
    """Each row's place in its conversation, and the row at which a plan decides for it.

    Each array has a value for each row, and those that name rows hold their positions.
    """

    rule: Rule  # when a plan decides: once for a conversation, or at each request
    firsts: np.ndarray  # the first row of its conversation
    numbers: np.ndarray  # its place in the conversation, from 0
    deciding: np.ndarray  # the row whose decision it follows, which may be itself
    lacks_start: np.ndarray  # flags the rows that were decided at a request which the log does not have
    texts: np.ndarray | None  # what the router reads of that request
    reads_tools: bool  # whether the texts name the tools

    @property
    def exist(self) -> bool:
        """Whether any conversation has more than one row."""
        return bool(self.numbers.any())

    @property
    def decides(self) -> np.ndarray:
        """Flags for the rows at which a decision is made."""
        return np.asarray(self.deciding == np.arange(len(self.deciding)))

    @property
    def has_starts(self) -> bool:
        """Whether the log has nearly every request at which a cascade would run, and so the answers that it reads."""
        return bool(self.lacks_start.mean() <= MOST_WITH_HISTORY)

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns in which a pool keeps the turns, or none if it has only lone requests."""
        if not self.exist:
            return {}
        return {CONVERSATION: ids[self.firsts], TURN: self.numbers, DECIDED_AT: self.numbers[self.deciding]}


@dataclass(frozen=True)
class TurnReader:
    """Tells conversations apart as a server would: by their name, and else by the user's first turn."""

    conversations: Conversations
    chats: LoggedChats | None
    is_named: bool  # whether the user says that a column names them
    follows_names: bool  # whether the column is that one, or one of our own logs
    times: np.ndarray | None = None

    @cached_property
    def _replies(self) -> np.ndarray:
        """The number of earlier replies in each row's chat."""
        return self.chats.depths[:, 0] if self.chats else np.zeros(len(self.conversations.labels), dtype=int)

    @property
    def has_histories(self) -> bool:
        """Whether any row's chat holds an earlier reply."""
        return bool(self._replies.any())

    @cached_property
    def _labels(self) -> np.ndarray:
        """A label for each row, which is equal within a conversation."""
        conversations = self.conversations
        if self.follows_names and conversations.by_name_alone is not None:
            return conversations.by_name_alone
        if self.chats is None:
            return conversations.labels
        if not self.has_histories:
            return np.arange(len(self._replies))
        return _group_codes(conversations.labels, self.chats.first_questions)

    @cached_property
    def _order(self) -> np.ndarray:
        """The rows by time where a column gives it, by the length of their chats, and else as the file has them."""
        return np.lexsort([self._replies] if self.times is None else [self._replies, self.times])

    def usual_rule(self) -> Rule:
        """Return the rule that fits the log.

        It is `OPENING` if the log has conversations. A log of lone requests gets `FIRST_REQUEST` if few of its chats
        have earlier turns, and else `EACH_REQUEST`.
        """
        has_other_rows = np.bincount(self._labels)[self._labels] > 1
        has_history = self._replies > 0
        if self.is_named or (has_other_rows.any() and has_other_rows[has_history].sum() >= has_history.sum() / 2):
            return OPENING
        return FIRST_REQUEST if has_history.mean() <= MOST_WITH_HISTORY else EACH_REQUEST

    def _deciding_texts(self, rule: Rule) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the text of the request that decides for each row, and how many replies came after that request."""
        texts = self.conversations.texts
        chats = self.chats
        if chats is None:
            return texts, self._replies
        replies, loop_steps = chats.depths.T
        from_opening = np.full(len(replies), rule == OPENING)
        if rule == FIRST_REQUEST and replies.any() and chats.tools is not None:
            from_opening = np.array(list(map(bool, chats.tools)))
        # The replies since the deciding request: all of them after an opening, and else those of the tool loop.
        steps: np.ndarray = np.asarray(replies * from_opening + loop_steps * ~from_opening)
        if texts is not None and (steps > 0)[from_opening].any():
            texts = np.where(from_opening & (steps > 0), chats.openings, texts)
        if texts is not None and (steps > 0)[~from_opening].any():
            texts = np.where(~from_opening & (steps > 0), chats.before_tool_loops, texts)
        return texts, steps

    def turns(self, rule: Rule, *, may_read_tools: bool = True) -> Turns:
        """Return each row's place and deciding row under this rule.

        With `may_read_tools`, the text of an opening also names the tools that its request offers.
        """
        labels = self._labels
        order = self._order
        texts, steps = self._deciding_texts(rule)
        # Rows with the same code in `decisions` follow one decision.
        if rule != EACH_REQUEST:
            decisions = labels
        elif self.chats:  # the steps of one tool loop stay together
            decisions = _group_codes(labels, self._replies - steps, labels if texts is None else texts)
        else:
            decisions = np.arange(len(labels))
        deciding = _first_rows(decisions, order)
        numbers = np.empty(len(labels), dtype=int)
        numbers[order] = pd.Series(labels[order]).groupby(labels[order]).cumcount()
        chats = self.chats
        tools = chats.tools if chats and chats.is_the_text and rule == OPENING and may_read_tools else None
        if texts is not None and tools is not None:
            texts = object_array(list(map(with_tools, tools, texts)))
        return Turns(
            rule=rule,
            firsts=_first_rows(labels, order),
            numbers=numbers,
            deciding=deciding,
            lacks_start=steps[deciding] > 0,
            texts=None if texts is None else texts[deciding],
            reads_tools=tools is not None,
        )


def _is_sampled_by_request(turns: Turns, fair: np.ndarray) -> bool:
    """Tell whether most conversations that have a row in the fair sample are only partly in it."""
    sizes = np.bincount(turns.firsts)
    drawn = np.bincount(turns.firsts, fair)
    is_sampled = (sizes > 1) & (drawn > 0)
    return bool((drawn < sizes)[is_sampled].sum() > is_sampled.sum() / 2)


def _opens_with_examples(turns: Turns) -> bool:
    """Tell whether the conversations' first rows have a history, and nearly all the same few openings."""
    if turns.has_starts or turns.texts is None:
        return False
    return bool(len(set(turns.texts)) <= MOST_WITH_HISTORY * turns.decides.sum())


def pool_turns(reader: TurnReader, fair: np.ndarray, long: LongTable, *, per_request: bool) -> Turns:
    """Return the turns under the rule that fits the log, and add notes and warnings on what that means to `long`."""
    turns = reader.turns(EACH_REQUEST if per_request else reader.usual_rule())
    if turns.rule == OPENING and _is_sampled_by_request(turns, fair):
        turns = reader.turns(EACH_REQUEST)
        long.warnings.append(
            "The fair sample holds single turns of conversations, so plans decide for each request, and their costs "
            "leave out the prompt cache that is lost when the model changes. `collect` and `serve --shadow` draw "
            "whole conversations."
        )
    elif turns.rule == OPENING and not reader.is_named and _opens_with_examples(turns):
        turns = reader.turns(EACH_REQUEST)
        long.warnings.append(
            "The conversations all begin with the same earlier turns, such as examples, so their first requests look "
            "alike and plans decide for each request. Move the examples to the system prompt, and plans can decide "
            "once for each conversation."
        )
    elif turns.rule == EACH_REQUEST and not per_request:
        long.notes.append(
            "The chats have earlier turns that are not rows of the log, so plans decide for each request. If those "
            "are conversations and your provider caches them, log them whole: a change of model loses the cache."
        )
    if turns.rule == OPENING:
        long.notes.append(
            "Plans decide once for a conversation, from its first request. With --per-request they decide at each turn."
        )
    if turns.rule == OPENING and turns.exist and not reader.has_histories:
        long.warnings.append(
            "The rows of a conversation do not hold its earlier turns. If the live requests do not hold them either, "
            "the server's clients must name the conversation in the header x-router-session, or they will not get the "
            "plan that was tested."
        )
    return turns
