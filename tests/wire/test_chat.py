"""The parts of the chat protocol that other modules lean on, and that no test of a whole command pins down."""

import pytest

from router_heads.errors import InputError
from router_heads.wire import chat


@pytest.mark.parametrize(
    ("prompt", "total"), [(10, 15), (10, 915), (910, 915)], ids=["beside", "in the total", "inside"]
)
def test_cached_tokens_are_billed_once_and_as_input(prompt, total):
    reported = {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": total, "cache_read_input_tokens": 900}
    usage = chat.billed_usage(reported, has_output=True)
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (910, 5)
    assert chat.token_counts(usage)[:3] == (910, 5, 900)


def test_of_two_token_limits_the_lower_holds_under_the_name_of_the_override():
    row = {"max_completion_tokens": 5, "top_p": 0.5, "seed": 1}
    assert chat.overridden(row, {"max_tokens": 9, "top_p": 0.9}) == {"max_tokens": 5, "top_p": 0.9, "seed": 1}


def test_images_are_read_where_they_are_inline_and_never_fetched():
    message = chat.with_images(chat.new_message("user", "What?"), ["data:image/png;base64,QUJD", "file:///a.png"])
    inline, linked = chat.images_in(message)
    assert chat.inline_image_bytes(inline) == b"ABC"
    with pytest.raises(InputError, match="must come inline"):
        chat.inline_image_bytes(linked)
    assert chat.message_text(message) == "[image]\n[image]\nWhat?"
    assert chat.message_text(chat.without_images(message)) == "What?"


def test_a_whole_answer_says_the_same_as_a_stream():
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    choice = {"message": {"role": "assistant", "content": "Adding.", "tool_calls": [call]}, "finish_reason": "stop"}
    completion = {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    answer, progress = chat.StreamedAnswer(), chat.StreamProgress()
    states = []
    for chunk in chat.as_events(completion):
        answer.add(chunk)
        progress.add(chunk)
        states.append((progress.is_finished, "usage" in chunk))
    assert answer.text == chat.message_text(chat.answer_message(completion)) == 'Adding.\nadd({"a": 1})'
    assert states == [(False, False), (True, False), (True, True)]


def test_a_call_of_a_custom_tool_is_read_with_its_name_and_text():
    call = {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "+ a line"}}
    assert chat.message_text({"content": "Done.", "tool_calls": [call]}) == "Done.\npatch(+ a line)"
    fragments = [call | {"index": 0, "custom": {"name": "patch", "input": "+ a"}}, {"custom": {"input": " line"}}]
    answer = chat.StreamedAnswer()
    for fragment in fragments:
        answer.add({"choices": [{"delta": {"tool_calls": [fragment]}}]})
    assert answer.text == "\npatch(+ a line)"
