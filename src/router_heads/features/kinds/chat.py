"""A whole chat, with its system prompt and earlier turns, through the text encoder."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import filterfalse, pairwise
from typing import Any, Self

import numpy as np

from router_heads.features.encoders.preprocessing import HEAD_SHARE
from router_heads.features.featuriser import Batch, Encoders, FeatureForm
from router_heads.features.kinds.text import Text
from router_heads.features.messages import chat_text, request_text, with_tools
from router_heads.features.rows import Rows

log = logging.getLogger(__name__)
_HAS_SYSTEM = re.compile(r"(tools: .*\n)?system: ")
_USER = "user: "
_SYSTEM = "system: "
_BEFORE_A_TURN = re.compile("\n(?=(?:system|user|assistant|tool): )")  # far quicker to find than the start of a line


@dataclass(frozen=True)
class Chat(Text):
    """Makes the branch `text` from all the turns of a chat."""

    name = "chat"

    always_system: bool = False  # whether every chat that it was fitted on has a system prompt
    # Whether tool calls and results are read in any provider's form, and survive a cut. What release 0.2 stored lacks
    # this, and keeps its features.
    reads_steps: bool = False
    reads_tools: bool = False  # whether the names of the request's tools are a part of its text
    _warned: list[bool] = field(default_factory=list)  # a list, so that a frozen instance can note its one warning

    def read_chat(self, chat: Any, tools: list[str]) -> str:
        """Return the whole chat as a text, after the names of its `tools` if this featuriser reads those."""
        text = request_text(chat) if self.reads_steps else chat_text(chat)
        return with_tools(tools, text) if self.reads_tools else text

    def fit(self, batch: Batch) -> Self:
        return replace(super().fit(batch), always_system=all(map(_HAS_SYSTEM.match, self.texts(batch))))

    def _is_a_step(self, turn: str) -> bool:
        """Return whether a turn after the user's last one is read together with that one.

        A system message is not, since some agents put a long one there.
        """
        return self.reads_steps and not turn.startswith(_SYSTEM)

    def _ending_in_the_question(self, text: str) -> str:
        """Return a chat that is too long for the encoder, rearranged so that what matters most survives the cut.

        An encoder keeps a long text's start and end. What matters most is the last user turn with the tool calls and
        results that follow it, which tell an agent's steps apart. That goes at the end, or alone if it needs more room.
        """
        starts = [match.start() for match in _BEFORE_A_TURN.finditer(f"\n{text}")]
        user_starts = [start for start in starts if text.startswith(_USER, start)]
        if not user_starts:
            return self.boilerplate.strip(text)
        bounds = [start for start in starts if start >= user_starts[-1]] + [len(text)]
        question, *later_turns = (text[start:end] for start, end in pairwise(bounds))
        last_exchange = "".join([question, *filter(self._is_a_step, later_turns)]).strip()
        earlier_text = text[: user_starts[-1]] + "".join(filterfalse(self._is_a_step, later_turns))
        if self.encoders.share_of_limit([last_exchange])[0] > 1 - HEAD_SHARE:
            return last_exchange
        return self.boilerplate.strip(f"{earlier_text.rstrip()}\n{last_exchange}")

    def prepared(self, texts: list[str]) -> list[str]:
        """Return each chat without its boilerplate, and rearranged if it is too long for the encoder."""
        stripped = super().prepared(texts)
        if not texts:
            return stripped
        for row in np.flatnonzero(self.encoders.share_of_limit(stripped) > 1):
            stripped[row] = self._ending_in_the_question(texts[row])
        return stripped

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        texts = self.texts(batch)
        if self.always_system and not self._warned and not all(map(_HAS_SYSTEM.match, texts)):
            self._warned.append(True)
            log.warning("This router was trained on chats with a system prompt. Without it, decisions will differ.")
        return super().transform({"text": texts})

    def store(self, form: FeatureForm) -> None:
        super().store(form)
        form.recipes[self.name] = {"always_system": self.always_system}
        if self.reads_steps:
            form.recipes[self.name]["reads_steps"] = True
        if self.reads_tools:
            form.recipes[self.name]["reads_tools"] = True

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        featuriser = super().restore(form, encoders)
        return featuriser and replace(featuriser, **form.recipes[cls.name])


def text_reader(form: FeatureForm, encoders: Encoders) -> Text | None:
    """Return the featuriser of the text branch, which is for either chats or plain prompts."""
    return Chat.restore(form, encoders) or Text.restore(form, encoders)


FEATURISER = Chat
