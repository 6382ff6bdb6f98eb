"""Answers that break the request's schema or call a tool wrongly."""

import json

from tests.serving.test_api import SUM
from tests.serving.test_conversations import route_of, said
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Said

SCHEMA = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}}
TOOLS = {"tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]}


def _call(name, arguments):
    return Said(None, tool_calls=[{"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}])


BROKEN = {
    "invalid-json": (FORMAT, Said("The sum is 3.")),
    "schema": (FORMAT, Said('{"sum": "three"}')),
    "unknown-tool": (TOOLS, _call("subtract", '{"sum": 3}')),
    "invalid-arguments": (TOOLS, _call("add", "{}")),
}


def _tiny_says(upstream, answer):
    upstream.says = lambda model, body: answer if model == "tiny" else Said('{"sum": 3}')


def test_an_unusable_answer_goes_to_the_reference_which_keeps_the_conversation(direct, upstream):
    server = direct("--escalate-unusable", "--log", "log.jsonl")
    for cause, (fields, answer) in BROKEN.items():
        _tiny_says(upstream, answer)
        headers, completion = server.ask(SUM, **fields)
        assert json.loads(completion.choices[0].message.content) == {"sum": 3}
        assert (headers["x-router-decision"], headers["x-router-failed"]) == ("unusable", f"tiny={cause}")
        assert completion.usage.prompt_tokens == 20
    assert [line["calls"][0]["unusable"] for line in lines_of("log.jsonl")] == list(BROKEN)
    assert route_of(server, [*chat(SUM), said('{"sum": 3}'), *chat(SUM)]) == ("big", "continued")
    _tiny_says(upstream, _call("add", '{"sum": 3}'))
    assert route_of(server, SUM, **TOOLS) == ("tiny", "routed")

    # It stands where a stream has begun, where the client named the model, and where the reference fails.
    _tiny_says(upstream, Said("The sum is 3."))
    assert server.text(SUM, stream=True, **FORMAT) == server.text(SUM, "tiny", **FORMAT) == "The sum is 3."
    upstream.faults["big"] = 500
    assert server.text(SUM, **FORMAT) == "The sum is 3."
    assert server.health["unusable"] == {"escalated": 4, "sent": 2}


def test_without_the_rule_a_direct_plan_makes_one_call(direct, upstream):
    _tiny_says(upstream, Said("The sum is 3."))
    assert route_of(direct(), SUM, **FORMAT) == ("tiny", "routed")


def test_a_cascade_escalates_an_unusable_answer_before_its_stream_begins(cascade, upstream):
    server = cascade("--escalate-unusable")
    _tiny_says(upstream, Said("Sure, but no JSON.", [-0.01]))
    assert server.text("easy", stream=True, **FORMAT) == '{"sum": 3}'
