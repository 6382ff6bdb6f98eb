"""A whole chat, with its system prompt and earlier turns, through the text encoder."""

from typing import Any

from router_heads.features.kinds.text import Text
from router_heads.features.messages import chat_text


class Chat(Text):
    name = "chat"

    @staticmethod
    def read_chat(chat: Any) -> str:
        return chat_text(chat)


FEATURISER = Chat
