"""Finds the chats that continue one another, and so are turns of one conversation.

A chat is read from its text, in which each turn starts a line with its role, as `features.messages.chat_text` writes
it. A transcript that a user has flattened in the same way is therefore understood too.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

GREETING_BYTES = 60  # a user's words that are shorter than this may be the same in unrelated chats
MOST_BRANCHES = 10  # a start that more chats share is a template, and not one conversation with retries
_OVERLAP_TURNS = 3  # a chat whose oldest turns were dropped must share this many with the end of the chat before it
_QUESTION_CHARACTERS = 20  # a shorter question is not looked for inside another chat's turn
_MOST_CANDIDATES = 100  # the most chats that are searched for such a question, which bounds the time
_ROLES = "system|user|human|assistant|ai|tool|function_call|observation|ipython"
_TURN = re.compile(rf"^({_ROLES}):[ \t]*", re.MULTILINE | re.IGNORECASE)
_LATER_TURN = re.compile(rf"\n(?:{_ROLES}):", re.IGNORECASE)
_SPEAKERS = {"human": "user", "ai": "assistant"}


class _Point(NamedTuple):
    """A chat as it was after one of its turns."""

    keys: tuple[
        int, ...
    ]  # hashes: of all turns so far, of all but the system's, and of the last few if they say enough
    is_greeting: bool  # whether the user has said fewer than `GREETING_BYTES` so far


def _turns(text: str) -> list[tuple[str, str]]:
    """Return each turn's role and words. A text without roles is one turn of the user."""
    opening, *rest = _TURN.split(text)
    roles = ["user", *(_SPEAKERS.get(role.lower(), role.lower()) for role in rest[::2])]
    spoken = zip(roles, [opening, *rest[1::2]], strict=True)
    return [(role, words.strip()) for role, words in spoken if words.strip()]


def _hash(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(parts).encode())


def _points(text: str, attachment: int) -> list[_Point]:
    """Return a `_Point` for each turn that is not the system's. `attachment` is a hash of the chat's images.

    Clients often change the system prompt between turns, or drop the oldest turns, so a point has a key that ignores
    each of those beside the exact one.
    """
    whole_hash = hash_without_system = attachment
    turn_hashes: list[int] = []
    sizes: list[int] = []  # each turn's bytes, with 0 for a turn that the model wrote itself
    bytes_said = 0
    points = []
    for role, words in _turns(text):
        content = words.encode(errors="replace")
        turn_hash = _hash(role, xxhash.xxh3_64_intdigest(content))
        whole_hash = _hash(whole_hash, turn_hash)
        if role == "system":
            continue
        hash_without_system = _hash(hash_without_system, turn_hash, "without system")
        turn_hashes.append(turn_hash)
        sizes.append(0 if role == "assistant" else len(content))
        bytes_said += sizes[-1]
        keys: tuple[int, ...] = (whole_hash, hash_without_system)
        if len(sizes) >= _OVERLAP_TURNS and sum(sizes[-_OVERLAP_TURNS:]) >= GREETING_BYTES:
            keys += (_hash(attachment, turn_hashes[-_OVERLAP_TURNS:]),)
        points.append(_Point(keys, bytes_said < GREETING_BYTES))
    return points


def is_greeting(text: str) -> bool:
    """Return whether the user has said so little in this chat or prompt that unrelated ones may equal it."""
    user_words = "".join(words for role, words in _turns(text) if role not in ("system", "assistant"))
    return len(user_words.encode(errors="replace")) < GREETING_BYTES


def joined(count: int, links: Sequence[np.ndarray]) -> np.ndarray:
    """Return a label for each of `count` rows, which is equal for rows that are linked, directly or through others.

    Each of the `links` has a value for each row, and links the rows whose values are equal.
    """
    rows = np.arange(count)
    # In a graph that connects each row to itself and to the first row with its value, the components are the labels.
    first_rows = [np.unique(codes, return_index=True)[1][codes] for codes in (pd.factorize(link)[0] for link in links)]
    edges = np.tile(rows, len(first_rows) + 1), np.concatenate([rows, *first_rows])
    return np.asarray(connected_components(coo_array((np.ones(len(edges[0])), edges)), directed=False)[1])


@dataclass(frozen=True)
class Continuations:
    """The conversations that were found by comparing the rows' chats."""

    labels: np.ndarray  # for each row, equal within a conversation
    templates: int  # how many starts are longer than a greeting, yet shared by too many chats to be one conversation


class _ChatEnds:
    """An index of the points at which the log's chats end. A chat that passes through one continues that chat.

    A chat is given as its text and the hash of its images.
    """

    def __init__(self, chats: Sequence[tuple[str, int]]) -> None:
        self._whole = defaultdict[int, list[int]](list)
        # Retrieved context is often added to the newest turn alone, so the next chat repeats only the turns before it.
        self._history = defaultdict[int, list[int]](list)
        # The chats of one turn, by the pieces of it that may be the start or the end of a bare question.
        self._first_turns = defaultdict[str, list[int]](list)
        self._chats = chats
        for position, chat in enumerate(chats):
            points = _points(*chat)
            for key in points[-1].keys if points else ():
                self._whole[key].append(position)
            if len(points) > 2:
                self._history[points[-2].keys[1]].append(position)
            if len(points) == 1:
                turn = _turns(chat[0])[-1][1]
                line_ends = {line[-_QUESTION_CHARACTERS:] for line in turn.splitlines()}
                for piece in line_ends | {turn[:_QUESTION_CHARACTERS]}:
                    self._first_turns[piece].append(position)

    def _single_turns_containing(self, chat: tuple[str, int]) -> list[int]:
        """Return the positions of the one-turn chats that contain this chat's first question.

        The question must come at the start of their turn, or at the end of one of its lines.
        """
        text, attachment = chat
        question = next(words for role, words in _turns(text) if role != "system")
        if len(question) < _QUESTION_CHARACTERS:
            return []
        pieces = question[:_QUESTION_CHARACTERS], question[-_QUESTION_CHARACTERS:]
        matches = [self._first_turns.get(piece, []) for piece in pieces]
        candidates = {position for positions in matches if len(positions) <= _MOST_CANDIDATES for position in positions}
        return sorted(
            candidate
            for candidate in candidates
            if self._chats[candidate][1] == attachment and question in self._chats[candidate][0]
        )

    def continued_by(self, chat: tuple[str, int]) -> tuple[tuple[int, ...], bool]:
        """Return the positions of the chats that this one continues, and whether they share no more than a greeting.

        Those are the chats that end at the latest possible point of this one.
        """
        points = _points(*chat)
        for turns_after, point in enumerate(reversed(points[:-1]), start=1):
            earlier = next((self._whole[key] for key in point.keys if key in self._whole), None)
            if earlier is None and turns_after > 1:  # chats with the very same history may share few-shot examples
                earlier = self._history.get(point.keys[1])
            if earlier:
                return tuple(earlier[: MOST_BRANCHES + 1]), point.is_greeting
        if len(points) > 2:  # its first question may have been logged with retrieved context around it
            return tuple(self._single_turns_containing(chat)), points[0].is_greeting
        return (), False


def continuations(texts: np.ndarray, attachments: np.ndarray | None = None) -> Continuations:
    """Group the rows into conversations, by joining each chat to the longest other one that it continues.

    A chat that several others continue joins them only if it is more than a greeting and they are few, as the retries
    of one conversation are. Equal chats are not joined for being equal: that is the rule for duplicates.

    Args:
        texts: Each row's chat or prompt.
        attachments: A hash of each row's images, if those are not part of its text.
    """
    rows = np.arange(len(texts))
    if not any(map(_LATER_TURN.search, texts)):
        return Continuations(rows, 0)
    image_hashes = [0] * len(texts) if attachments is None else attachments.tolist()
    positions: dict[tuple[str, int], int] = {}
    chat_of_row = np.array(
        [positions.setdefault(chat, len(positions)) for chat in zip(texts, image_hashes, strict=True)]
    )

    ends = _ChatEnds(list(positions))
    followers = defaultdict[tuple[tuple[int, ...], bool], list[int]](list)
    for position, chat in enumerate(positions):
        followers[ends.continued_by(chat)].append(position)

    pairs: list[tuple[int, int]] = []
    templates = 0
    for (continued, is_only_greeting), continuing in followers.items():
        branches = max(len(continued), len(continuing))
        if branches <= (1 if is_only_greeting else MOST_BRANCHES):
            pairs += product(continuing, continued)
        elif continued and not is_only_greeting:
            templates += 1
    later, before = np.array(pairs, dtype=int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), (later, before)), (len(positions),) * 2)
    conversation_of_chat = connected_components(graph, directed=False)[1]
    is_joined = np.bincount(conversation_of_chat)[conversation_of_chat] > 1
    # A lone row is labelled with its position, and the labels of conversations come after all of those.
    labels = np.where(is_joined[chat_of_row], len(rows) + conversation_of_chat[chat_of_row], rows)
    return Continuations(labels, templates)
