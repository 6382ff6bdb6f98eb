"""Only `wire/` knows the keys of the chat protocol, so that another protocol is one more module there."""

import ast
from pathlib import Path

import router_heads

SOURCE = Path(router_heads.__file__).parent
WITHOUT_PROTOCOL = ("upstreams", "serving", "collecting", "grading")  # packages, and the workflows of those names
# `model`, `messages`, `tools`, `error`, `logprob` and `finish_reason` are not here, since our own logs have them too.
KEYS = {
    *("choices", "delta", "message", "role", "content", "reasoning_content", "tool_calls", "image_url"),
    *("usage", "prompt_tokens", "completion_tokens", "total_tokens", "logprobs", "top_logprobs", "param"),
    *("stream", "stream_options", "include_usage", "max_tokens", "max_completion_tokens", "temperature"),
    *("tool_choice", "response_format", "authorization"),
}
FRAGMENTS = ("chat/completions", "chat.completion", "[done]")
# These modules find columns of a user's file by name, and a column may be called like a key.
COLUMN_NAMES = {
    "prompt_columns.py": {"choices"},
    "row_requests.py": {
        *("stream", "stream_options", "logprobs", "top_logprobs", "image_url", "tool_choice", "response_format"),
        *("temperature", "max_tokens", "max_completion_tokens"),
    },
}


def protocol_literals(source):
    constants = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    texts = [value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in constants]
    return {text for text in map(str.lower, texts) if text in KEYS or any(part in text for part in FRAGMENTS)}


def test_the_search_finds_keys_wherever_they_stand():
    source = 'chunk["choices"][0].get("delta"); f"{base}/chat/completions"; data == b"[DONE]"; line["cost"]'
    assert protocol_literals(source) == {"choices", "delta", "/chat/completions", "[done]"}


def test_no_key_of_the_chat_protocol_stands_outside_its_module():
    paths = [path for path in SOURCE.rglob("*.py") if {path.parent.name, path.stem} & {*WITHOUT_PROTOCOL}]
    assert {path.parent.name for path in paths} >= {*WITHOUT_PROTOCOL}
    leaks = {
        str(path.relative_to(SOURCE)): protocol_literals(path.read_text()) - COLUMN_NAMES.get(path.name, set())
        for path in [*paths, *SOURCE.rglob("features/messages.py")]
    }
    assert {path: keys for path, keys in leaks.items() if keys} == {}
