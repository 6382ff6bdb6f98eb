"""Which model has a conversation's later turns, and what the log and the shadow make of them."""

import json
import shutil

import pytest

from router_heads.traffic.serving.conversations import KEYS_KEPT, Memory, Turn
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.conversation import EACH_REQUEST, OPENING, History
from tests.serving.test_api import RIDDLE, SUM
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Reply, Said, until

TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}]
TINY, BIG = (Upstream(name, "http://unused", 1) for name in ("tiny", "big"))


def said(text):
    return {"role": "assistant", "content": text}


def tool_step(name="call_0", result="done"):
    call = {"id": name, "type": "function", "function": {"name": "run", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": name, "content": result}]


def route_of(server, messages, **options):
    headers = server.ask(messages, **options)[0]
    return headers["x-router-called"], headers["x-router-decision"]


def test_a_history_tells_the_opening_and_the_start_of_the_open_tool_loop():
    opening = [{"role": "system", "content": "Be brief."}, said("Hello!"), *chat("context"), *chat("task")]
    second_request = [*opening, *tool_step(), said("Done."), *chat("again")]
    looping = [*second_request, *tool_step("a"), *tool_step("b"), *chat("a reminder")]
    assert (History.of(opening).replies, History.of([*opening, said("the logged answer")]).replies) == ([], [])
    assert not History.of(second_request).is_in_tool_loop
    history = History.of(looping)
    assert (history.opening, history.before_tool_loop, history.is_in_tool_loop) == (opening, second_request, True)
    anthropic = [
        *chat("task"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "run", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "done"}]},
    ]
    assert History.of(anthropic).before_tool_loop == chat("task")


def _answered(memory, messages, writer, reply, rule=OPENING, session=""):
    turn = Turn.of(messages)
    recalled = memory.recall(turn, session, rule, has_tools=False)
    memory.remember(recalled.conversation, turn, writer, reply)
    return recalled


def _stays_with(memory, messages, rule=OPENING, session=""):
    return memory.recall(Turn.of(messages), session, rule, has_tools=False).stays_with


def test_conversations_with_one_opening_are_told_apart_by_their_replies():
    memory = Memory(10)
    _answered(memory, chat("hi"), TINY, said("Hello."))
    assert _answered(memory, chat("hi"), BIG, said("Good day.")).stays_with is None
    assert _stays_with(memory, [*chat("hi"), said("Hello."), *chat("more")]) is TINY
    assert _stays_with(memory, [*chat("hi"), said("Good day."), *chat("more")]) is BIG


def test_a_conversation_is_known_again_when_its_client_changes_the_start():
    memory = Memory(10)
    step = tool_step("call_" + "7" * 20)
    _answered(memory, [{"role": "system", "content": "It is noon."}, *chat("task")], TINY, step[0])
    marked = [{"role": "user", "content": [{"type": "text", "text": "task", "cache_control": {"type": "ephemeral"}}]}]
    assert _stays_with(memory, [{"role": "system", "content": "It is one."}, *marked, *step]) is TINY
    assert _stays_with(memory, [*chat("a summary of the task"), *step]) is TINY
    assert _stays_with(memory, [*chat("another task"), *tool_step()]) is None


def test_two_tool_loops_of_one_session_each_stay_with_their_own_model():
    memory = Memory(10)
    for task, writer in (("first", TINY), ("second", BIG)):
        _answered(memory, chat(task), writer, tool_step()[0], EACH_REQUEST, "shared")
    assert _stays_with(memory, [*chat("first"), *tool_step()], EACH_REQUEST, "shared") is TINY
    assert _stays_with(memory, [*chat("first"), said("Done."), *chat("next")], EACH_REQUEST, "shared") is None


def test_the_memory_is_bounded_and_forgets_the_longest_silent():
    memory = Memory(3)
    long_chat = chat("long")
    for number in range(200):
        _answered(memory, chat(f"task {number}"), BIG, said("ok"), session=f"s{number}" * (number % 2))
        _answered(memory, long_chat, TINY, said(f"reply {number}"))
        long_chat = [*long_chat, said(f"reply {number}"), *chat("go on")]
    assert len(memory) == 3
    assert len(memory._entries) <= 3 * (KEYS_KEPT + 1)
    assert _stays_with(memory, long_chat) is TINY
    assert _stays_with(memory, [*chat("task 0"), said("ok"), *chat("go on")]) is None


def test_a_direct_plan_decides_once_and_keeps_a_conversation_where_it_failed_over(direct, upstream, exported):
    server = direct("--log", "log.jsonl")
    assert route_of(server, chat(SUM)) == ("tiny", "routed")
    assert route_of(server, [*chat(SUM), said("tiny says hello"), *chat(RIDDLE)]) == ("tiny", "continued")
    # Other earlier turns may be examples, unless the request is an agent's, which any server decides from its opening.
    assert route_of(server, [*chat(f"{SUM}."), said("an example"), *chat(RIDDLE)]) == ("big", "routed")
    assert route_of(server, [*chat(f"{SUM}!"), said("unknown"), *chat(RIDDLE)], tools=TOOLS) == ("tiny", "routed")
    named = {"extra_headers": {"x-router-session": "run%201"}}
    assert route_of(server, chat(RIDDLE), **named) == ("big", "routed")
    assert route_of(server, chat(SUM), **named) == ("big", "continued")

    upstream.faults["tiny"] = 500
    assert route_of(server, chat(f"{SUM}?")) == ("tiny,big", "failover")
    del upstream.faults["tiny"]
    before = server.health["router"]
    shutil.rmtree("router")
    exported("mix")
    until(lambda: server.health["router"] != before)
    assert route_of(server, [*chat(f"{SUM}?"), said("big says hello"), *chat(SUM)]) == ("big", "continued")
    sessions = [line["session"] for line in lines_of("log.jsonl")]
    assert (sessions[0], sessions[4:6], sessions[6]) == (sessions[1], ["run 1"] * 2, sessions[7])
    assert len(set(sessions)) == 5


@pytest.mark.parametrize("stream", [False, True])
def test_a_cascade_runs_on_the_first_turn_only(cascade, stream):
    server = cascade()
    for prompt, called, kept in (("easy", "tiny", "tiny"), ("hard", "tiny,big", "big")):
        answer = server.text(prompt, stream=stream)
        assert answer == f"{kept} says hello"
        later = [*chat(prompt), said(answer), *chat("hard" if prompt == "easy" else "easy")]
        assert route_of(server, later) == (kept, "continued")
        assert route_of(server, prompt)[0] == called
    assert route_of(server, [*chat("never seen"), *tool_step()]) == ("big", "forgotten")
    step = server.http.post("/v1/decide", json={"messages": [*chat("nor this"), *tool_step()]}).json()
    assert (step["model"], step["final"]) == ("big", True)


def test_a_router_that_decides_each_request_never_leaves_a_tool_loop(exported, serve, upstream):
    server = serve(exported("pair"), *upstream.flags("small", "large"))
    assert route_of(server, chat(RIDDLE))[0] == "small"
    assert route_of(server, [*chat(RIDDLE), said("small says hello"), *chat(SUM)]) == ("large", "routed")
    assert route_of(server, [*chat(f"{RIDDLE}."), *tool_step(), *chat(SUM)]) == ("small", "routed")
    upstream.faults["small"] = 500
    assert route_of(server, chat(f"{RIDDLE}!"))[0] == "small,large"
    del upstream.faults["small"]
    assert route_of(server, [*chat(f"{RIDDLE}!"), *tool_step()]) == ("large", "continued")

    # The client may try again when the loop's model is back. Another model's 400 would make it give up.
    upstream.faults = {"large": 503, "small": Reply(400, {"error": {"message": "a foreign signature"}})}
    body = {"model": "router", "messages": [*chat(f"{RIDDLE}!"), *tool_step()]}
    assert server.http.post("/v1/chat/completions", json=body).status_code == 502


def test_the_shadow_draws_whole_conversations_and_asks_their_turns_in_order(direct, upstream):
    server = direct("--log", "log.jsonl", "--log-text", "--shadow", 0.5)
    upstream.faults["big"] = "hangs"
    for number in range(30):
        messages = chat(f"{SUM} {number}")
        for _ in range(3):
            messages = [*messages, said(server.text(messages)), *chat("go on")]
    drawn = {}
    for line in lines_of("log.jsonl"):
        drawn.setdefault(line["session"], []).append(line["fair"])
    assert {tuple(marks) for marks in drawn.values()} == {(True,) * 3, (False,) * 3}
    count = sum(marks[0] for marks in drawn.values())
    until(lambda: upstream.called.count("big") == count)
    assert {len(seen.body["messages"]) for seen in upstream.seen if seen.model == "big"} == {1}
    upstream.release()
    until(lambda: len(lines_of("log.jsonl")) == 90 + 3 * count)


def test_the_log_has_the_trace_and_the_whole_request_but_no_credential(direct, upstream):
    server = direct("--log", "log.jsonl", "--log-text")
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    fields = {"tools": TOOLS, "temperature": 0.5, "extra_body": {"api_key": "hunter2"}}
    server.ask(SUM, extra_headers={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}, **fields)
    server.ask(SUM + " " * (1 << 20), extra_headers={"x-request-id": "r-1"}, **fields)
    lines = lines_of("log.jsonl")
    assert [line["trace_id"] for line in lines] == [trace, "r-1"]
    for line in lines:
        assert (line["request"]["tools"], line["request"]["temperature"]) == (TOOLS, 0.5)
        assert "hunter2" not in json.dumps(line)
    assert upstream.seen[0].body["api_key"] == "hunter2"


def test_a_request_whose_tools_the_provider_runs_goes_to_one_model(cascade, upstream):
    server = cascade("--log", "log.jsonl", "--shadow", 1)
    search = {"extra_body": {"web_search_options": {}}}
    assert route_of(server, "easy", **search) == ("big", "provider-tools")
    assert route_of(server, "easy", tools=[{"type": "mcp", "server_label": "mail"}]) == ("big", "provider-tools")
    body = {"model": "router", "messages": chat("easy"), "web_search_options": {}}
    upstream.faults["big"] = Reply(500, {})  # which may have come after the search
    assert server.http.post("/v1/chat/completions", json=body).status_code == 502
    assert upstream.called == ["big"] * 3
    upstream.faults["big"] = 429
    assert route_of(server, "easy", **search) == ("big,tiny", "failover")
    assert not any(line["fair"] for line in lines_of("log.jsonl"))


def test_a_flag_lets_the_providers_tools_run_twice(cascade):
    server = cascade("--allow-provider-tools")
    assert route_of(server, "hard", extra_body={"web_search_options": {}}) == ("tiny,big", "escalated")


def test_a_tool_loop_that_a_named_model_began_stays_with_it(direct, upstream):
    step = tool_step()
    upstream.says = lambda model, body: Said(None, tool_calls=step[0]["tool_calls"])
    server = direct()
    assert route_of(server, chat(SUM), model="big") == ("big", "named")
    assert route_of(server, [*chat(SUM), *step]) == ("big", "continued")
