"""A chat as the text that a featuriser reads. Stored routers were trained on this text, so it must not change."""

from typing import Any, NamedTuple

from router_heads.features.spelling import clean_text, spelling_key
from router_heads.wire.logged import speaker_and_text, with_chat_tool_calls, with_tidy_arguments

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant", "function": "tool"}


class Turn(NamedTuple):
    """A message in the one form that all protocols and logs share."""

    role: str
    text: str


def _turn(message: Any) -> Turn:
    """Return a message of any protocol or log as a turn, with a standard role and cleaned text."""
    speaker, text = speaker_and_text(message)
    role = spelling_key(speaker)
    return Turn(_ROLES.get(role, role), clean_text(text))


def message_text(message: Any) -> str:
    """Return the text of one message, with its tool calls."""
    return _turn(message).text


def asked_turns(chat: Any) -> list[Turn]:
    """Return the turns that the model was asked, without any assistant turns at the end.

    A log may end with the model's answer, which a router must not read as the input.
    """
    turns = [_turn(message) for message in chat]
    while turns and turns[-1].role == "assistant":
        turns.pop()
    return turns


def last_user_text(chat: Any) -> str:
    """Return the text of the user's last turn, or "" if there is none."""
    return next((turn.text for turn in reversed(asked_turns(chat)) if turn.role == "user"), "")


def chat_text(chat: Any) -> str:
    """Return a chat as one "role: text" entry for each turn. A lone turn of the user is returned as a plain prompt."""
    turns = [turn for turn in asked_turns(chat) if turn.text]
    if len(turns) == 1 and turns[0].role == "user":
        return turns[0].text
    return "\n".join(f"{turn.role}: {turn.text}" for turn in turns)


def request_text(chat: Any) -> str:
    """Return the `chat_text`, with tool calls and their results written alike whichever provider's form they have."""
    return chat_text(map(with_tidy_arguments, with_chat_tool_calls(chat)))


def with_tools(names: list[str], text: str) -> str:
    """Return a chat's text after a line that names the tools which the request offers, if it has any."""
    return f"tools: {clean_text(', '.join(names))}\n{text}" if names and text else text


def with_system_prompt(system: str, text: str) -> str:
    """Return a chat's text as it would be if the chat began with this system prompt, unless it has one already."""
    if not (system and text) or text.startswith("system: "):
        return text
    has_roles = text.startswith(("user: ", "assistant: ", "tool: "))
    return f"system: {system}\n{text if has_roles else f'user: {text}'}"
