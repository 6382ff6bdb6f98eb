"""A whole chat, with its system prompt and earlier turns, through the text encoder."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from router_heads.features.featuriser import Batch, Encoders, FeatureForm
from router_heads.features.kinds.text import Text
from router_heads.features.messages import chat_text
from router_heads.features.rows import Rows

log = logging.getLogger(__name__)
_SYSTEM = "system: "


@dataclass(frozen=True)
class Chat(Text):
    name = "chat"

    always_system: bool = False  # whether every chat that it was fitted on has a system prompt
    _warned: list[bool] = field(default_factory=list)

    @staticmethod
    def read_chat(chat: Any) -> str:
        return chat_text(chat)

    def fit(self, batch: Batch) -> Self:
        return replace(super().fit(batch), always_system=all(text.startswith(_SYSTEM) for text in self.texts(batch)))

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        texts = self.texts(batch)
        if self.always_system and not self._warned and not all(text.startswith(_SYSTEM) for text in texts):
            self._warned.append(True)
            log.warning("This router was trained on chats with a system prompt. Without it, decisions will differ.")
        return super().transform({"text": texts})

    def store(self, form: FeatureForm) -> None:
        super().store(form)
        form.recipes[self.name] = {"always_system": self.always_system}

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        found = super().restore(form, encoders)
        return found and replace(found, **form.recipes[cls.name])


FEATURISER = Chat
