"""A prompt, through a frozen encoder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

from router_heads.errors import InputError
from router_heads.features.encoders.preprocessing import Boilerplate
from router_heads.features.featuriser import Batch, Encoders, FeatureForm, Featuriser
from router_heads.features.messages import last_user_text
from router_heads.features.rows import Rows
from router_heads.features.spelling import clean_text
from router_heads.wire.chat import is_request, messages_of, tools_of
from router_heads.wire.conversation import History, Rule, tool_names
from router_heads.wire.logged import is_chat

QUESTION_PARTS = ("hint", "question", *"ABCDEFGH")  # columns that are one multiple-choice prompt; any may be absent
_PROMPT_WORDS = re.compile("prompt|question|query|input|choice|option")
_ANSWER_WORDS = re.compile("answer|response|completion|output|prediction|reply")


def is_one_prompt(columns: Sequence[str]) -> bool:
    """Return whether a text that was joined from these columns is what the models were asked, and nothing more."""
    if len(columns) == 1:
        name = columns[0].casefold()
        return bool(_PROMPT_WORDS.search(name)) or not _ANSWER_WORDS.search(name)
    return {name.casefold() for name in columns} <= {name.casefold() for name in QUESTION_PARTS}


def is_one_chat(value: Any) -> bool:
    """Tell whether `text=` was given a list of messages, or a whole request with its `messages` and `tools`."""
    return is_chat(value) or is_request(value)


@dataclass(frozen=True)
class ReadChat:
    """The text of a chat, which is passed in the chat's place so that each featuriser need not read it again."""

    text: str


@dataclass(frozen=True)
class Text(Featuriser):
    """Makes the branch `text` from plain prompts. Of a chat, it reads only the last user turn."""

    name = "text"
    arguments = ("text",)

    encoders: Encoders
    boilerplate: Boilerplate = field(default_factory=Boilerplate)
    rule: Rule | None = None  # which request of a conversation it reads; None for the one that it is given

    @classmethod
    def branches(cls) -> tuple[str, ...]:
        return ("text",)

    def read_chat(self, chat: Any, tools: list[str]) -> str:
        """Return the part of a chat that this featuriser reads, as a text."""
        return last_user_text(chat)

    def _text_of_chat(self, row: int, item: Any) -> str:
        """Return the text of an input that is a chat or a whole request. `row` is its position, for error messages."""
        if isinstance(item, ReadChat):
            return item.text
        chat, tools = (messages_of(item), tool_names(tools_of(item))) if is_request(item) else (item, [])
        if not is_chat(chat):
            raise InputError(
                f"text= takes a string for each input, and input {row} (counted from 0) is a {type(item).__name__}. "
                "A chat is a list of messages, each with a role and content."
            )
        if self.rule:
            chat = History.of(chat).deciding_request(self.rule, has_tools=bool(tools))
        try:
            text = self.read_chat(chat, tools)
        except InputError as error:
            raise InputError(f"text=, input {row} (counted from 0): {error}.") from None
        if not text:
            raise InputError(f"text=, input {row} (counted from 0): the chat asks nothing.")
        return text

    def texts(self, batch: Batch) -> list[str]:
        """Return the cleaned text of each input. A text that appears many times is cleaned and held only once."""
        clean = cache(clean_text) if len(batch["text"]) > 1 else clean_text
        return [
            clean(item) if isinstance(item, str) else self._text_of_chat(row, item)
            for row, item in enumerate(batch["text"])
        ]

    def fit(self, batch: Batch) -> Self:
        return replace(self, boilerplate=Boilerplate.find(self.texts(batch)))

    def prepared(self, texts: list[str]) -> list[str]:
        """Return what the encoder is given for each text, which is the text without its boilerplate."""
        return [self.boilerplate.strip(text) for text in texts]

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        texts = self.texts(batch)
        distinct = list(dict.fromkeys(texts))
        prepared = dict(zip(distinct, self.prepared(distinct), strict=True))
        return {"text": self.encoders.encode("text", [prepared[text] for text in texts])}

    def store(self, form: FeatureForm) -> None:
        """Write its encoder and its name into the form in which a pool or router stores its featurisers."""
        form.encoders["text"] = replace(self.encoders.identity("text"), boilerplate=self.boilerplate)
        form.recipes["text"] = self.name

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        """Return the featuriser that a form describes, or None if it names another class for the text.

        The form's rule for conversations is set by import, and not by `store`.
        """
        if form.recipes.get("text", Text.name) != cls.name:
            return None
        return cls(encoders, form.boilerplate, form.conversation_rule)

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        """Return a caller's `text=` as a batch, and whether it was a single input. A list of messages is one input."""
        if is_one_chat(given["text"]):
            return {"text": [given["text"]]}, True
        return super().as_batch(given)


FEATURISER = Text
