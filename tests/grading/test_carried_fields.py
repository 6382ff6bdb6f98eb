"""`grade` keeps what the logs of `collect` and `serve` say of a request, and `collect` can ask it again."""

import json
from pathlib import Path

import pytest

from tests.support.logs import write_lines
from tests.support.servers import chat, lines_of

SCHEMA = {"type": "object", "properties": {"b": {"default": None}, "x.y": {}, "a": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
SETTINGS = {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}}
SETTINGS |= {"prompt_cache_key": "k", "thinking": {"type": "enabled"}, "tools": TOOLS}
CALL = {"response": "4", "input_tokens": 9, "output_tokens": 5, "cached_tokens": 4, "cache_write_tokens": 3}
CALL |= {"cache_write_hour_tokens": 0, "reasoning_tokens": 2, "cost": 0.5, "cost_is_billed": True, "cache_saving": 0.1}
CALL |= {"unusable": "not JSON", "option": json.dumps({"drop": [], "model": "m", "set": {"seed": 1}})}
MARKED = [{"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}]}]


def _served():
    request = SETTINGS | {"model": "auto", "stream": True, "user": "someone"}
    first = {"router_log": 1, "id": "a", "fair": True, "session": "007", "trace_id": "t", "answer": 4}
    first |= {"messages": MARKED, "request": request}
    second = first | {"id": "b", "messages": chat("bye"), "session": "008", "request": {"model": "auto"}}
    lines = [first | {"calls": [CALL | {"model": model}]} for model in ("tiny", "big")]
    lines.append(second | {"calls": [CALL | {"model": "tiny"}]})
    write_lines(Path("served.jsonl"), lines)
    return lines


def test_a_servers_fields_come_through_two_gradings_as_they_were(cli):
    lines = _served()
    for source, out in (("served.jsonl", "once.jsonl"), ("once.jsonl", "twice.jsonl")):
        cli("grade", source, "--reference", "answer", "--out", out).ok()
        for graded, line in zip(lines_of(out), lines, strict=True):
            assert graded.items() >= (CALL | {name: line[name] for name in ("session", "trace_id", "messages")}).items()
            assert json.dumps(graded["request"]) == json.dumps(line["request"])
            assert not any("." in name for name in graded)


def test_the_fields_of_collect_come_through(cli):
    line = {"answer_log": 1, "id": "a", "model": "m", "prompt": "hi", "input_digest": "d", "answer": 4} | CALL
    line |= {"session": "007", "tools": TOOLS, "row_settings": json.dumps({"top_p": 0.5})}
    write_lines(Path("log.jsonl"), [line])
    cli("grade", "log.jsonl", "--reference", "answer", "--out", "graded.jsonl").ok()
    (graded,) = lines_of("graded.jsonl")
    assert json.dumps({name: graded[name] for name in line}) == json.dumps(line)


@pytest.mark.parametrize("source", ["served.jsonl", "graded.jsonl", "graded.csv"])
def test_collect_sends_each_request_of_a_servers_log_once_as_the_client_wrote_it(cli, upstream, source):
    _served()
    if source != "served.jsonl":
        cli("grade", "served.jsonl", "--reference", "answer", "--out", source).ok()
    cli("collect", source, *upstream.flags("new"), "--out", "log.jsonl").ok()
    ours = {"model": "new", "logprobs": True, "top_logprobs": 1}
    bodies = sorted((seen.body for seen in upstream.seen), key=len)
    assert bodies == [ours | {"messages": chat("bye")}, ours | SETTINGS | {"messages": MARKED}]
    assert json.dumps(bodies[1]["response_format"]) == json.dumps(SETTINGS["response_format"])
    lines = [line for line in lines_of("log.jsonl") if line["model"] == "new"]
    logged = [line for line in lines_of("log.jsonl") if line["model"] != "new"]
    assert [(line["answer_from_log"], line["cost"]) for line in logged] == [(True, CALL["cost"])] * 2
    assert [(line["session"], line["trace_id"]) for line in lines] == [("007", "t"), ("008", "t")]
    assert not lines[0].keys() & {"cached_tokens", "cost_is_billed", "request"}
    assert lines[0]["unusable"] == "invalid-json"  # of the new answer
