"""The server's memory of conversations: which option has each, and which one wrote the reply that a request answers.

A client need not name its conversation. Each reply is remembered under *keys*, which are digests of what the next
request will repeat. A conversation's *opening* is all that comes before its first reply. Its *lot* is a number in 0-1
from a hash of its name or opening, which a canary uses as a repeatable random draw.
"""

import json
import random
import secrets
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.conversation import EACH_REQUEST, OPENING, History, Rule, call_ids
from router_heads.wire.logged import speaker_and_text

KEYS_KEPT = 24  # of a conversation, which covers its last few replies
UNIQUE_ID_CHARACTERS = 16  # a shorter id of a tool call, such as `call_0`, may appear in any conversation
_SEED = secrets.randbits(64)
_LOT_SEED = 0xCA7A


def _key(*parts: object) -> int:
    """Return a 128-bit digest of these JSON values. It holds only within this process, whose seed is random."""
    return xxhash.xxh3_128_intdigest(json.dumps(parts).encode(), _SEED)


def _lot(content: str) -> float:
    """Return a number in 0-1 that looks random, and is the same on every server."""
    return xxhash.xxh3_64_intdigest(content.encode(errors="replace"), _LOT_SEED) / 2**64


def _held_key(name: str) -> int:
    """Return the key for an id under which a provider has stored a reply."""
    return _key("held", name)


def _speakers_and_texts(messages: Sequence[Any]) -> list[tuple[str, str]]:
    """Return each message's speaker and text, without the cache marks and other fields that clients move around."""
    return [(speaker, text.strip()) for speaker, text in map(speaker_and_text, messages)]


def _digests(speakers_and_texts: Sequence[tuple[str, str]]) -> list[tuple[str, int]]:
    """Return each speaker with a digest in place of its text, since writing a long text as JSON takes far longer."""
    return [
        (speaker, xxhash.xxh3_128_intdigest(text.encode(errors="surrogatepass"), _SEED))
        for speaker, text in speakers_and_texts
    ]


def _reply_keys(opening: int, question: int, reply: Sequence[Any]) -> list[int]:
    """Return a reply's keys, the most specific first.

    The later ones hold if the system prompt or the opening changes.
    """
    ids = call_ids(list(reply))
    # A reply is known by the ids of its tool calls, or else by its text. Whitespace is dropped, so that it does not
    # matter how the text is cut into parts.
    reply_identity = ids or "".join(word for _, text in _speakers_and_texts(reply) for word in text.split())
    keys = [_key(opening, reply_identity), _key(question, reply_identity)]
    return [*keys, _key(ids)] if any(len(name) >= UNIQUE_ID_CHARACTERS for name in ids) else keys


@dataclass(frozen=True)
class Turn:
    """A request's place in its conversation. It holds digests, and none of the text."""

    is_first: bool
    is_in_tool_loop: bool
    opening: int
    opening_lot: float
    question: int  # the last message of the opening
    loop_start: int  # the request that began the open tool loop, or else this request
    last_reply: list[int]  # the keys of the latest reply, which a first request lacks
    held_history: int | None  # the key of the reply that it continues, if only a provider has the history

    @classmethod
    def of(cls, messages: Sequence[Any], held_history: str | None = None) -> "Turn":
        """Return the turn of a request with these messages.

        `held_history` is the id of a stored reply that it continues.
        """
        history = History.of(messages)
        opening_texts = _speakers_and_texts(history.opening)
        opening_text = json.dumps(opening_texts)
        opening = xxhash.xxh3_128_intdigest(opening_text.encode(), _SEED)
        before_loop = history.before_tool_loop
        question = _key("question", _digests(opening_texts[-1:]))
        return cls(
            is_first=not (history.replies or held_history),
            is_in_tool_loop=history.is_in_tool_loop,
            opening=opening,
            opening_lot=_lot(opening_text),
            question=question,
            loop_start=_key(opening, len(before_loop), _digests(_speakers_and_texts(before_loop[-1:]))),
            last_reply=_reply_keys(opening, question, history.last_reply) if history.replies else [],
            held_history=_held_key(held_history) if held_history else None,
        )


@dataclass(eq=False, slots=True)
class Conversation:
    """What the server remembers of one conversation."""

    name: str  # the client's, or else a random one
    lot: float  # a canary gives it the plan if this is below its share
    would_keep: Upstream | None = None  # the option that the plan would have kept, where a canary gave it the reference
    is_drawn: bool | None = None  # whether it is in the shadow's sample; None until that has been decided
    upstream: Upstream | None = None  # the one that gave its latest answer
    has_changed_model: bool = False
    input_tokens: float | None = None  # of its latest request, which a warm cache would hold
    shadowed: tuple[float, float] | None = None  # the size of its shadowed turns, and the reference's cost for them
    has_hole: bool = False  # whether the reference's cost is unknown for one of those
    lasting_key: int | None = None  # the key of its name or opening, which newer keys do not push out
    keys: deque[int] = field(default_factory=deque)  # those of its latest turns, the oldest first


class _Entry(NamedTuple):
    """What the memory holds under one key."""

    conversation: Conversation
    writer: Upstream | None  # the upstream that wrote the key's reply; None for a lasting key


class Recalled(NamedTuple):
    """What the memory says of a request."""

    conversation: Conversation
    stays_with: Upstream | None  # the option that must answer it, whatever the plan would say
    was_decided: bool  # whether the plan has decided for it at an earlier request, known or not


class Memory:
    """The most recently used conversations, by key. It belongs to the server, and so outlives each export."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[int, _Entry] = {}
        self._recent = OrderedDict[Conversation, None]()

    def __len__(self) -> int:
        return len(self._recent)

    def _first_entry(self, keys: Sequence[int]) -> _Entry | None:
        """Return the entry of the first key that is remembered, or None."""
        return next((self._entries[key] for key in keys if key in self._entries), None)

    def _named(self, session: str) -> Conversation:
        """Return the conversation that the client gave this name, which is created if it is not remembered."""
        key = _key("session", session)
        if key not in self._entries:
            self._entries[key] = _Entry(Conversation(session, _lot(session), lasting_key=key), None)
        self._touch(self._entries[key].conversation)
        return self._entries[key].conversation

    def _new(self, turn: Turn) -> Conversation:
        """Return a new conversation for a client that gave no name.

        Its lot comes from its opening, so that all servers agree on it. An opening that recurs, such as "Hello", is
        drawn anew each time. It would otherwise always be in one arm of a canary, and the two arms would not get the
        same kind of traffic.
        """
        lot = random.random() if turn.is_first and turn.opening in self._entries else turn.opening_lot
        return Conversation(secrets.token_hex(12), lot, lasting_key=turn.opening if turn.is_first else None)

    def recall(self, turn: Turn, session: str, rule: Rule, *, has_tools: bool) -> Recalled:
        """Return the request's conversation, the upstream that must answer it, and whether the plan has decided before.

        The conversation is a new one if the request continues none that is remembered. Under a rule that learnt from
        lone requests, a chat without tools or a name continues a conversation only if it repeats a reply of ours. Its
        earlier turns may otherwise be examples.
        """
        if turn.held_history is not None:
            held_entry = self._entries.get(turn.held_history)
            conversation = held_entry.conversation if held_entry else self._new(turn)
            return Recalled(self._named(session) if session else conversation, held_entry and held_entry.writer, True)
        reply_keys = [*turn.last_reply, turn.loop_start] if turn.is_in_tool_loop else turn.last_reply
        reply_entry = self._first_entry(reply_keys)
        is_conversation = rule == OPENING or (rule != EACH_REQUEST and bool(has_tools or session))
        entry = reply_entry
        if is_conversation and not turn.is_first:
            entry = reply_entry or self._entries.get(turn.opening)
        if session:
            conversation = self._named(session)
        elif entry:
            conversation = entry.conversation
        else:
            conversation = self._new(turn)
        if reply_entry and (turn.is_in_tool_loop or (rule != EACH_REQUEST and not session)):
            stays_with = reply_entry.writer
        else:
            stays_with = None if rule == EACH_REQUEST else conversation.upstream
        was_decided = turn.is_in_tool_loop or (is_conversation and not turn.is_first)
        return Recalled(conversation, stays_with, was_decided)

    def remember(self, conversation: Conversation, turn: Turn, writer: Upstream, reply: Any) -> None:
        """Remember that an upstream has answered the turn. `reply` is its message, or None if that is not known."""
        if conversation.upstream is None and conversation.lasting_key is not None:
            self._entries[conversation.lasting_key] = _Entry(conversation, None)
        conversation.has_changed_model |= conversation.upstream not in (None, writer)
        conversation.upstream = writer
        keys = [turn.loop_start, *(_reply_keys(turn.opening, turn.question, [reply]) if reply else ())]
        self._add(conversation, keys if turn.held_history is None else [], writer)

    def remember_tool_calls(self, conversation: Conversation, turn: Turn, writer: Upstream, reply: Any) -> None:
        """Remember which upstream wrote a reply that calls tools, for a request in which the plan had no part."""
        if reply and call_ids([reply]):
            self._add(conversation, _reply_keys(turn.opening, turn.question, [reply]), writer)

    def remember_holder(self, conversation: Conversation, held_ids: Sequence[str], holder: Upstream) -> None:
        """Remember the ids under which an upstream has stored its reply."""
        if held_ids:
            self._add(conversation, list(map(_held_key, held_ids)), holder)

    def _add(self, conversation: Conversation, keys: list[int], writer: Upstream) -> None:
        """Remember a conversation and its writer under these keys, and forget its oldest keys beyond the limit."""
        self._entries.update(dict.fromkeys(keys, _Entry(conversation, writer)))
        conversation.keys.extend(keys)
        while len(conversation.keys) > KEYS_KEPT:
            oldest = conversation.keys.popleft()
            if oldest not in conversation.keys:
                self._forget(oldest, conversation)
        self._touch(conversation)

    def _forget(self, key: int | None, conversation: Conversation) -> None:
        """Drop a key, unless another conversation has taken it over."""
        if key in self._entries and self._entries[key].conversation is conversation:
            del self._entries[key]

    def _touch(self, conversation: Conversation) -> None:
        """Mark a conversation as the most recently used, and forget the least recent one if there are too many."""
        self._recent[conversation] = None
        self._recent.move_to_end(conversation)
        if len(self._recent) > self._most:
            oldest = self._recent.popitem(last=False)[0]
            for key in (oldest.lasting_key, *oldest.keys):
                self._forget(key, oldest)
