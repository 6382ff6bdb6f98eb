"""The lenient reader of logged chats, which routers use, agrees with the strict one, which `collect` uses."""

import pytest

from router_heads.errors import InputError
from router_heads.features.messages import request_text
from router_heads.wire.logged import chat_messages

QUESTION = {"role": "user", "content": "Sum?"}
TOOL_LOOPS = {
    "chat": [
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "add", "arguments": '{"a": 1}'}}]},
        {"role": "tool", "tool_call_id": "c1", "content": "2"},
    ],
    "responses": [
        {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "c1", "output": "2"},
    ],
    "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "2"}]},
    ],
}


@pytest.mark.parametrize("protocol", TOOL_LOOPS)
def test_a_tool_loop_has_one_text_as_it_was_logged_and_as_it_is_sent(protocol):
    logged = [QUESTION, *TOOL_LOOPS[protocol]]
    assert (
        request_text(logged) == request_text(chat_messages(logged)) == 'user: Sum?\nassistant: add({"a": 1})\ntool: 2'
    )


def test_a_part_that_cannot_be_sent_is_still_read_for_its_text():
    logged = [{"role": "user", "content": [{"type": "document"}, {"type": "text", "text": "Sum?"}]}]
    assert request_text(logged) == "[document]\nSum?"
    with pytest.raises(InputError, match="cannot be sent to Chat Completions"):
        chat_messages(logged)
