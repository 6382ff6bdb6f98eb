"""A request's place in its conversation: its opening, the replies so far, and whether a tool loop is open.

The *opening* is all that comes before the first reply. A *tool loop* is open while the latest reply calls a tool.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from router_heads.wire.chat import LISTS
from router_heads.wire.logged import with_chat_tool_calls

# When a pool's plans decide. Its recipes hold one of these under `RULE_KEY`; what release 0.2 stored has none.
Rule = Literal["opening", "first request", "each request"]
RULE_KEY = "conversations"
OPENING: Rule = "opening"  # once, from the opening; the log had conversations
FIRST_REQUEST: Rule = "first request"  # once; the log had lone requests, each of which may represent a whole run
EACH_REQUEST: Rule = "each request"  # anew, except inside a tool loop

_ASSISTANT = ("assistant", "gpt", "ai", "model")
_USER = ("user", "human")


class _Reply(NamedTuple):
    """A run of consecutive assistant messages, as the slice `start:end` of a chat."""

    start: int
    end: int
    calls_tools: bool


def _speaker(message: Any) -> str:
    """Return a message's role in lower case, or "" if the value is no message."""
    return str(message.get("role") or message.get("from")).casefold() if isinstance(message, Mapping) else ""


def _calls_tools(message: Mapping[str, Any]) -> bool:
    calls = message.get("tool_calls")
    return (isinstance(calls, LISTS) and len(calls) > 0) or bool(message.get("function_call"))


@dataclass(frozen=True)
class History:
    """A chat's messages, with the positions of the assistant's replies among them."""

    messages: list[Any]
    replies: list[_Reply]

    @classmethod
    def of(cls, chat: Any) -> "History":
        """Find the replies in a chat of any protocol.

        A greeting before the user's first turn is no reply, and nor is the answer with which a log may end.
        """
        messages = with_chat_tool_calls(chat)
        replies: list[_Reply] = []
        has_user_spoken = False
        for position, message in enumerate(messages):
            speaker = _speaker(message)
            has_user_spoken = has_user_spoken or speaker in _USER
            if speaker not in _ASSISTANT or not (has_user_spoken or replies or _calls_tools(message)):
                continue
            continues_reply = bool(replies) and replies[-1].end == position
            reply_so_far = replies.pop() if continues_reply else _Reply(position, position, calls_tools=False)
            replies.append(_Reply(reply_so_far.start, position + 1, reply_so_far.calls_tools or _calls_tools(message)))
        return cls(messages, [reply for reply in replies if reply.end < len(messages)])

    @property
    def opening(self) -> list[Any]:
        """The messages of the conversation's first request: its system prompt and the user's first turn."""
        return self.messages[: self.replies[0].start] if self.replies else self.messages

    @property
    def last_reply(self) -> list[Any]:
        """The messages of the latest reply. A first request has none."""
        return self.messages[self.replies[-1].start : self.replies[-1].end] if self.replies else []

    @property
    def is_in_tool_loop(self) -> bool:
        """Whether the latest reply called a tool. If so, only the model that wrote it is sure to accept the chat."""
        return bool(self.replies) and self.replies[-1].calls_tools

    @property
    def before_tool_loop(self) -> list[Any]:
        """The messages of the request with which the open tool loop began, or all of them if none is open."""
        end = len(self.messages)
        for reply in reversed(self.replies):
            if not reply.calls_tools:
                break
            end = reply.start
        return self.messages[:end]

    def deciding_request(self, rule: Rule | None, *, has_tools: bool) -> list[Any]:
        """Return the messages of the request at which a plan with this rule decided, as far as the chat tells.

        A plan that learnt from lone requests treats a chat as a conversation only if it has tools. Without tools, the
        earlier turns may be examples, which many unrelated requests share.
        """
        is_decided_once = rule == OPENING or (rule == FIRST_REQUEST and has_tools)
        return self.opening if is_decided_once else self.before_tool_loop


def tool_names(tools: Any) -> list[str]:
    """Return the sorted names of a request's tools, in any provider's form."""
    names = set()
    for tool in tools if isinstance(tools, LISTS) else ():
        if isinstance(tool, Mapping):
            definition = tool.get("function") or tool.get("custom")
            name_holder = definition if isinstance(definition, Mapping) else tool
            names.add(str(name_holder.get("name") or tool.get("type") or "tool"))
    return sorted(names)


def call_ids(messages: list[Any]) -> list[str]:
    """Return the ids of the tool calls in these messages."""
    calls = [
        call for message in messages if isinstance(message.get("tool_calls"), list) for call in message["tool_calls"]
    ]
    return [str(call["id"]) for call in calls if isinstance(call, Mapping) and call.get("id")]
