"""Chat Completions, Responses and Messages through the server, as the real clients of the three see them."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from router_heads.data.catalog import find_pool
from tests.serving.test_api import FACT, RIDDLE, SUM
from tests.support.protocols import (
    AFTER_CONTENT,
    BEFORE_CONTENT,
    CLIENTS,
    COUNTING_PATHS,
    LOGPROBS,
    PATHS,
    PROTOCOLS,
    Call,
    Says,
    ThreeProtocols,
    agent,
    error_of,
    tokens_of,
)
from tests.support.servers import Server, lines_of
from tests.support.upstreams import Reply, until

KEY = "sk-of-clients"
PAGE = "https://app.example"
MOST_OPEN = 4
MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM = "Be brief."
ROUTES = ((SUM, "tiny"), (FACT, "mid"), (RIDDLE, "big"))
EFFORTS = {
    "chat": {"reasoning_effort": "low"},
    "responses": {"reasoning": {"effort": "low"}},
    "messages": {"output_config": {"effort": "low"}},
}

# For each server that tests share: its router, its upstreams and its flags.
SETUPS = {
    "direct": (
        "direct",
        {"tiny": {"key_env": "TINY_KEY"}, "mid": {}, "big": {}},
        ["--key-env", "OUR_KEY", "--escalate-unusable", "--max-body-mb", 2, "--max-requests", MOST_OPEN],
    ),
    "shadowed": ("direct", {"tiny": {}, "mid": {}, "big": {}}, ["--shadow", 1]),
    "finish reasons": ("finish reasons", {"tiny": {}, "big": {}}, []),
    "logprobs": ("cascade", {"tiny": {}, "big": {}}, []),
    "options": (
        "finish reasons",
        {
            "tiny": {
                "model": "tiny-2",
                "set": EFFORTS["chat"],
                "drop": ["top_p"],
                "protocols": {
                    "responses": {"set": EFFORTS["responses"]},
                    "messages": {"set": EFFORTS["messages"], "drop": ["temperature"]},
                },
            },
            "big": {},
            "only-chat": {"set": EFFORTS["chat"]},
            "only-responses": {"protocols": {"responses": {"set": EFFORTS["responses"]}}},
            "only-messages": {"protocols": ["messages"]},
        },
        ["--shadow", 1],
    ),
    "chat only": ("direct", {"tiny": {}, "mid": {"set": EFFORTS["chat"]}, "big": {}}, []),
    "narrow stand-in": ("single", {"tiny": {}, "mid": {}, "big": {"protocols": ["chat"]}}, []),
    "pages": (
        "finish reasons",
        {"tiny": {}, "big": {}},
        ["--allow-origin", PAGE, "--allow-origin", "https://two.example"],
    ),
    "pages with a key": ("finish reasons", {"tiny": {}, "big": {}}, ["--allow-origin", PAGE, "--key-env", "OUR_KEY"]),
}

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
each_new_protocol = pytest.mark.parametrize("protocol", PROTOCOLS[1:])
each_path = pytest.mark.parametrize(("protocol", "path"), [*PATHS.items(), *COUNTING_PATHS.items()])
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
_numbers = itertools.count(1000)


def fresh(prompt):
    """A prompt of the same topic that no shared server has seen."""
    return re.sub(r"9\d\d", str(next(_numbers)), prompt)


class Shared(Server):
    def __init__(self, folder, upstreams, flags):
        (folder / "upstreams.yaml").write_text(json.dumps({"upstreams": upstreams}))
        self.log = folder / "log.jsonl"
        files = ["--config", folder / "upstreams.yaml", "--log", self.log, "--log-text"]
        super().__init__(folder / "router", *files, *flags, key=KEY)
        self.clients = {protocol: CLIENTS[protocol](self.url, KEY) for protocol in PROTOCOLS}

    def lines(self, answer):
        written = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in written if answer.headers["x-router-id"] in line]

    def line(self, answer, at=0):
        until(lambda: len(self.lines(answer)) > at)
        return self.lines(answer)[at]

    def post(self, protocol, *arguments, headers=None, **fields):
        body = self.clients[protocol].body(*arguments, **fields)
        return self.http.post(PATHS[protocol], json=body, headers=headers)

    def forgive(self):
        """Ends each upstream's run of failures, so that none comes to rest."""
        for name, state in self.health["upstreams"].items():
            if state["failures_in_a_row"]:
                self.post(name.removeprefix("only-") if name.startswith("only-") else "chat", "Are you back?", name)

    def stop(self):
        for client in self.clients.values():
            client.sdk.close()
        super().stop()


@pytest.fixture(scope="module")
def _running():
    stand_in, servers = ThreeProtocols(), {}
    yield stand_in, servers
    for server in servers.values():
        server.stop()
    stand_in.close()


@pytest.fixture
def upstream(_running):
    _running[0].reset()
    return _running[0]


@pytest.fixture
def shared_server(_running, upstream, exported, tmp_path_factory, monkeypatch):
    """Gives the server of one of the `SETUPS`, which is started once."""
    servers, used = _running[1], []

    def get(name):
        if name not in servers:
            router, upstreams, flags = SETUPS[name]
            folder = tmp_path_factory.mktemp("served")
            exported(router, folder / "router")
            monkeypatch.setenv("OUR_KEY", KEY)
            monkeypatch.setenv("TINY_KEY", "sk-of-tiny")
            servers[name] = Shared(folder, {own: {"url": upstream.url} | upstreams[own] for own in upstreams}, flags)
        used.append(servers[name])
        return servers[name]

    yield get
    upstream.faults = {}
    upstream.release()
    for server in used:
        server.forgive()
        assert "Traceback" not in server.output


@pytest.fixture
def server(shared_server):
    return shared_server("direct")


@pytest.fixture
def client(server, protocol):
    server.clients[protocol].on_text = None
    return server.clients[protocol]


def logged_tokens(call):
    return tuple(call[f"{name}_tokens"] for name in ("input", "cached", "cache_write", "output"))


@each_protocol
@whole_and_streamed
def test_the_stand_in_satisfies_the_real_client_and_refuses_a_broken_tool_loop(upstream, protocol, stream):
    client = CLIENTS[protocol](upstream.url.removesuffix("/v1"))
    upstream.says = agent
    first, _, last = client.loop(SUM, "tiny", stream=stream)
    assert (last.text, last.finish, last.tokens) == ("tiny got 3 7 10", "stop", tokens_of("tiny"))
    going_on = client.after(SUM, first)
    with pytest.raises(client.library.BadRequestError, match="another model's"):
        client.ask(going_on, "big")
    sealed = {"chat": "reasoning_content", "responses": "encrypted_content", "messages": "signature"}[protocol]
    with pytest.raises(client.library.BadRequestError, match="without its thinking"):
        client.ask(json.loads(json.dumps(going_on).replace(f'"{sealed}": "', f'"{sealed}": "x')), "tiny")
    for fault, finish in (("empty", "stop"), ("filtered", "content_filter"), ("out of tokens", "length")):
        upstream.faults["tiny"] = fault
        assert client.ask(SUM, "tiny", stream=stream).finish == finish
    client.sdk.close()


@each_protocol
@whole_and_streamed
def test_a_direct_plan_makes_one_call_in_the_clients_protocol(client, upstream, protocol, stream):
    for prompt, model in ROUTES:
        upstream.seen.clear()
        answer = client.ask(prompt, stream=stream)
        assert (answer.text, answer.finish, answer.tokens) == (f"{model} says hello", "stop", tokens_of(model))
        assert (answer.headers["x-router-model"], answer.route) == (model, (model, "routed"))
        assert stream or answer.document["novel"] == {"a": 1}
        assert [(seen.path, seen.model) for seen in upstream.seen] == [(PATHS[protocol], model)]
    assert client.ask(SUM, "big", stream=stream).route == ("big", "named")


@each_protocol
def test_a_stream_is_relayed_as_it_comes(client, upstream):
    upstream.faults["tiny"] = "pauses"
    client.on_text = upstream.release
    assert client.ask(SUM, stream=True).text == "tiny says hello"


@each_protocol
def test_a_client_that_leaves_cancels_its_call(server, client, upstream):
    upstream.faults["tiny"] = "pauses"
    with server.http.stream("POST", client.path, json=client.body(SUM, stream=True)) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
    until(lambda: upstream.left == ["tiny"])


@each_protocol
@whole_and_streamed
@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["small", "large"])
def test_the_body_reaches_the_upstream_unchanged_but_for_its_model(client, upstream, protocol, stream, padding):
    part = {"type": "input_text" if protocol == "responses" else "text", "text": SUM, **MARKER}
    system = [{"type": "text", "text": SYSTEM, **MARKER}] if protocol == "messages" else SYSTEM
    fields = {
        "tools": [tool | MARKER for tool in client.tools["tools"]],
        "prompt_cache_key": "thread-1",
        "metadata": {"user_id": "é"},
        "not_yet_invented": {"list": [1, 2.5, None, False], "padding": "x" * padding},
    }
    answer = client.ask(client.user([part]), stream=stream, system=system, **fields)
    assert [seen.body for seen in upstream.seen] == [answer.sent | {"model": "tiny"}]


@each_protocol
@whole_and_streamed
def test_a_tool_loop_with_thinking_runs_to_its_end_on_one_model(server, client, upstream, stream):
    upstream.says = agent
    answers = client.loop(fresh(SUM), stream=stream, system=SYSTEM)
    assert [answer.text for answer in answers] == ["tiny will add", "", "tiny got 3 7 10"]
    assert [answer.thinking for answer in answers] == [f"tiny has {count} results to think about" for count in "023"]
    assert [answer.route for answer in answers] == [("tiny", "routed"), *[("tiny", "continued")] * 2]
    lines = list(map(server.line, answers))
    assert [line["calls"][0]["finish_reason"] for line in lines] == ["tool_calls", "tool_calls", "stop"]
    assert len({line["session"] for line in lines}) == 1


@each_protocol
@pytest.mark.parametrize("fault", [500, 529, 429, 400, "empty", *BEFORE_CONTENT])
def test_a_streamed_tool_loop_that_fails_over_before_its_first_byte_ends_there(client, upstream, fault):
    upstream.says = agent
    upstream.faults["tiny"] = fault
    answers = client.loop(fresh(SUM), stream=True)
    assert [answer.route for answer in answers] == [("tiny,big", "failover"), *[("big", "continued")] * 2]
    assert answers[0].headers["x-router-failed"].startswith("tiny=")
    assert (answers[-1].text, answers[0].document["model"]) == ("big got 3 7 10", "big")
    assert upstream.called == ["tiny", "big", "big", "big"]


@each_protocol
@pytest.mark.parametrize("fault", AFTER_CONTENT)
def test_a_break_after_the_first_byte_raises_and_the_tool_loop_can_go_on(client, upstream, fault):
    upstream.says = agent
    conversation = fresh(SUM)
    for _ in range(2):
        conversation = client.after(conversation, client.ask(conversation, stream=True, **client.tools))
    upstream.faults["tiny"] = fault
    with pytest.raises(client.library.APIError, match="tiny broke off"):
        client.ask(conversation, stream=True, **client.tools)
    assert client.heard == "tiny"
    upstream.faults.clear()
    assert client.ask(conversation, stream=True, **client.tools).text == "tiny got 3 7 10"
    assert upstream.called == ["tiny"] * 4


@each_protocol
@pytest.mark.parametrize("says", [Says("tiny says hello"), Says(calls=[Call("add", {"a": 1, "b": 2})])])
def test_no_other_model_takes_over_a_first_turn_that_has_begun(client, upstream, says):
    upstream.says = lambda model, asked: says
    upstream.faults["tiny"] = "ends midway"
    with pytest.raises(client.library.APIError, match="tiny broke off"):
        client.ask(SUM, stream=True, **client.tools)
    assert upstream.called == ["tiny"]


@each_protocol
def test_a_tool_loop_that_another_model_refuses_gets_the_first_failure(server, client, upstream, protocol):
    upstream.says = agent
    prompt = fresh(SUM)
    going_on = client.after(prompt, client.ask(prompt, **client.tools))
    upstream.faults["tiny"] = 503
    assert server.post(protocol, going_on, **client.tools).status_code == 502
    upstream.faults.clear()
    assert client.loop(going_on)[-1].text == "tiny got 3 7 10"


@each_protocol
def test_a_whole_answer_fails_over_with_the_usage_that_its_protocol_promises(client, upstream, protocol):
    failed = {"id": "resp_1", "object": "response", "status": "failed", "output": []} if protocol == "responses" else {}
    for fault in (500, Reply(200, failed | error_of(protocol, "tiny", 500)), Reply(200, []), "empty"):
        upstream.faults["tiny"] = fault
        answer = client.ask(SUM)
        assert (answer.text, answer.route) == ("big says hello", ("tiny,big", "failover"))
    assert answer.headers["x-router-failed"] == "tiny=empty"
    assert answer.tokens.input == tokens_of("big").input + (tokens_of("tiny").input if protocol == "chat" else 0)


@each_protocol
@whole_and_streamed
@pytest.mark.parametrize(("fault", "finish"), [("filtered", "content_filter"), ("out of tokens", "length")])
def test_a_filtered_or_cut_off_answer_is_sent_as_it_is(server, client, upstream, stream, fault, finish):
    upstream.faults["tiny"] = fault
    answer = client.ask(SUM, stream=stream)
    assert (answer.finish, upstream.called) == (finish, ["tiny"])
    assert server.line(answer)["end"] == ("refused" if fault == "filtered" else "answered")


def test_a_conversation_gets_the_same_model_in_each_form(server):
    for prompt, model in ROUTES:
        for protocol, client in server.clients.items():
            parts = [{"type": "input_text" if protocol == "responses" else "text", "text": fresh(prompt)}]
            assert client.ask(client.user(parts), system=RIDDLE).route == (model, "routed")

            # A tool loop that began elsewhere is decided from its opening, and its results are no turn of the user.
            foreign = client.results({"call_0": RIDDLE if model != "big" else SUM})
            called = {
                "chat": {
                    "role": "assistant",
                    "tool_calls": [
                        {"id": "call_0", "type": "function", "function": {"name": "add", "arguments": "{}"}}
                    ],
                },
                "responses": {"type": "function_call", "call_id": "call_0", "name": "add", "arguments": "{}"},
                "messages": {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "call_0", "name": "add", "input": {}}],
                },
            }
            looping = [*client.user(fresh(prompt)), called[protocol], *foreign]
            assert client.ask(looping, system=SYSTEM, **client.tools).route == (model, "routed")
        reply = server.http.post(PATHS["responses"], json={"model": "router", "input": prompt})
        assert reply.headers["x-router-model"] == model


@each_protocol
@whole_and_streamed
def test_a_later_turn_stays_with_the_model_whose_reply_it_repeats(client, stream):
    prompt = fresh(SUM)
    later = [*client.after(prompt, client.ask(prompt, stream=stream)), *client.user(RIDDLE)]
    assert client.ask(later, stream=stream).route == ("tiny", "continued")


@each_protocol
@pytest.mark.parametrize("header", ["x-router-session", "x-claude-code-session-id"])
def test_a_header_names_the_conversation(client, header):
    named = {header: f"run-{next(_numbers)}"}
    assert client.ask(RIDDLE, headers=named).route == ("big", "routed")
    assert client.ask(SUM, headers=named).route == ("big", "continued")
    if header != "x-router-session":
        delegated = named | {"x-claude-code-agent-id": "a1"}
        assert client.ask(SUM, headers=delegated).route == ("tiny", "routed")
        assert client.ask(RIDDLE, headers=delegated).route == ("tiny", "continued")
        assert client.ask(SUM, headers=named).route == ("big", "continued")


@each_protocol
@whole_and_streamed
@pytest.mark.parametrize(("fault", "called", "kept"), [(None, "tiny", "tiny"), ("out of tokens", "tiny,big", "big")])
def test_a_cascade_delivers_the_kept_answer_with_its_thinking_and_calls(
    shared_server, upstream, protocol, stream, fault, called, kept
):
    server = shared_server("finish reasons")
    upstream.says = agent
    upstream.faults["tiny"] = fault
    first, *rest = server.clients[protocol].loop(fresh(SUM), stream=stream)
    assert (first.route, first.finish) == ((called, "escalated" if fault else "routed"), "tool_calls")
    assert (first.text, first.thinking) == (f"{kept} will add", f"{kept} has 0 results to think about")
    assert [call.arguments for call in first.calls] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert [answer.route for answer in rest] == [(kept, "continued")] * 2
    assert rest[-1].text == f"{kept} got 3 7 10"
    billed = list(map(tokens_of, called.split(",")))
    assert first.tokens == (tuple(map(sum, zip(*billed, strict=True))) if protocol == "chat" else billed[-1])
    calls = server.line(first)["calls"]
    assert list(map(logged_tokens, calls)) == billed
    assert [call["finish_reason"] for call in calls] == ["length", "tool_calls"][-len(billed) :]


def _unsure_if_hard(model, asked):
    return Says(f"{model} says hello", "let me see", logprob=-2.5 if "hard" in asked.prompt else -0.01)


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@whole_and_streamed
def test_a_cascade_reads_logprobs_that_the_client_never_sees(shared_server, upstream, protocol, stream):
    server = shared_server("logprobs")
    client = server.clients[protocol]
    upstream.says = _unsure_if_hard
    for prompt, route, logprob in (("easy", ("tiny", "routed"), -0.01), ("hard", ("tiny,big", "escalated"), -2.5)):
        answer = client.ask(prompt, stream=stream)
        assert (answer.route, answer.text) == (route, f"{route[0].split(',')[-1]} says hello")
        assert server.line(answer)["calls"][0]["logprob"] == pytest.approx(logprob)
        assert '"logprob"' not in server.post(protocol, prompt, stream=stream).text


@whole_and_streamed
def test_a_cascade_adds_to_the_clients_include_and_leaves_the_logprobs_it_asked_for(shared_server, upstream, stream):
    client = shared_server("logprobs").clients["responses"]
    client.ask("easy", stream=stream, include=["reasoning.encrypted_content"])
    answer = client.ask("easy", stream=stream, include=[LOGPROBS])
    includes = [sorted(seen.body["include"]) for seen in upstream.seen]
    assert includes == [[LOGPROBS, "reasoning.encrypted_content"], [LOGPROBS]]
    assert [token["logprob"] for token in answer.items[0]["content"][0]["logprobs"]] == [-0.01] * 3


@whole_and_streamed
def test_a_cascade_that_needs_logprobs_sends_messages_straight_to_its_last_option(shared_server, upstream, stream):
    answer = shared_server("logprobs").clients["messages"].ask("easy", stream=stream)
    assert (answer.text, answer.route, upstream.called) == ("big says hello", ("big", "no-logprobs"), ["big"])


@each_protocol
def test_an_unusable_answer_goes_to_the_reference(server, client, upstream, protocol):
    broken = {
        "invalid-json": (client.json_format, Says("They are 1 and 2.")),
        "schema": (client.json_format, Says('{"a": "one", "b": 2}')),
        "unknown-tool": (client.tools, Says(calls=[Call("subtract", {"a": 1, "b": 2})])),
        "invalid-arguments": (client.tools, Says(calls=[Call("add", {"a": 1})])),
    }
    usable = Says('{"a": 1, "b": 2}', thinking="which is no JSON")
    for cause, (fields, says) in broken.items():
        upstream.says = lambda model, asked, says=says: says if model == "tiny" else usable
        answer = client.ask(SUM, **fields)
        assert (answer.route, answer.headers["x-router-failed"]) == (("tiny,big", "unusable"), f"tiny={cause}")
        assert answer.text == usable.text
        assert protocol == "chat" or answer.tokens == tokens_of("big")
        assert server.line(answer)["calls"][0]["unusable"] == cause
    upstream.says = lambda model, asked: usable
    assert client.ask(SUM, **client.json_format).route == ("tiny", "routed")


@each_protocol
def test_a_request_whose_tools_the_provider_runs_goes_to_one_model(shared_server, upstream, protocol):
    server = shared_server("finish reasons")
    client = server.clients[protocol]
    assert client.ask("Search", **client.web_search).route == ("big", "provider-tools")
    upstream.faults["big"] = 500  # which may have come after the search
    assert server.post(protocol, "Search", **client.web_search).status_code == 502
    assert upstream.called == ["big"] * 2
    upstream.faults["big"] = 529
    assert client.ask("Search", **client.web_search).route == ("big,tiny", "failover")


@pytest.mark.parametrize(
    ("protocol", "fields", "decision"),
    [
        ("responses", {"tools": [{"type": "custom", "name": "patch"}]}, "routed"),
        ("responses", {"tools": [{"type": "local_shell"}, {"type": "apply_patch"}]}, "routed"),
        ("responses", {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}, "provider-tools"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "mail"}]}, "provider-tools"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "routed"),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}, "provider-tools"),
        ("messages", {"mcp_servers": [{"type": "url", "name": "m", "url": "https://m.example"}]}, "provider-tools"),
    ],
)
def test_built_in_tools_that_the_client_runs_are_not_the_providers(shared_server, protocol, fields, decision):
    assert shared_server("finish reasons").post(protocol, "Go", **fields).headers["x-router-decision"] == decision


@each_protocol
@whole_and_streamed
def test_a_line_of_the_log_has_the_usual_names_and_the_protocols_own_list(server, client, protocol, stream):
    answer = client.ask(SUM, stream=stream, system=SYSTEM, temperature=0.5, api_key="hunter2", **client.tools)
    line = server.line(answer)
    assert line.get("protocol") == (None if protocol == "chat" else protocol)
    assert (line["model"], line["decision"], line["end"]) == ("tiny", "routed", "answered")
    field = {"chat": {}, "responses": {"field": "instructions"}, "messages": {"field": "system"}}[protocol]
    assert line["messages"] == [{"role": "system", "content": SYSTEM, **field}, *client.user(SUM)]
    assert (line["request"]["tools"], line["request"]["temperature"]) == (client.tools["tools"], 0.5)
    assert not {"messages", "input", "system", "instructions"} & set(line["request"])
    assert "hunter2" not in json.dumps(line)
    (call,) = line["calls"]
    assert (call["response"], call["finish_reason"]) == ("tiny says hello", "stop")
    assert logged_tokens(call) == tokens_of("tiny")


@each_protocol
@whole_and_streamed
def test_the_shadow_asks_the_others_in_the_requests_protocol(shared_server, upstream, protocol, stream):
    server = shared_server("shadowed")
    answer = server.clients[protocol].ask(fresh(SUM), stream=stream, system=SYSTEM)
    first, second = server.line(answer), server.line(answer, 1)
    assert (first["fair"], second["shadow"], second.get("protocol")) == (True, True, first.get("protocol"))
    assert [call["response"] for call in second["calls"]] == ["mid says hello", "big says hello"]
    assert list(map(logged_tokens, second["calls"])) == [tokens_of("mid"), tokens_of("big")]
    assert {seen.path for seen in upstream.seen} == {PATHS[protocol]}
    rest = [
        {key: seen.body[key] for key in seen.body.keys() - {"model", "stream", "stream_options"}}
        for seen in upstream.seen
    ]
    assert rest == [rest[0]] * 3


@pytest.mark.usefixtures("without_learning_curve")
def test_grade_and_auto_read_a_log_that_mixes_the_three(shared_server, cli):
    server = shared_server("shadowed")
    answers = []
    for _, (prompt, _), (protocol, client) in itertools.product(range(12), ROUTES, server.clients.items()):
        part = {"type": "input_text" if protocol == "responses" else "text", "text": fresh(prompt)}
        answers.append(client.ask(client.user([part]), system=SYSTEM))
    lines = [server.line(answer, at) for answer in answers for at in (0, 1)]
    Path("served.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    Path("check.py").write_text("def right(row):\n    return 'big' in row['response'] or 'Add' in row['prompt']\n")
    cli("grade", "served.jsonl", "--function", "check:right", "--out", "graded.jsonl").ok()
    assert sum(line["correct"] for line in lines_of("graded.jsonl")) == 36 + 36 + 108
    cli("auto", "graded.jsonl", "--name", "mixed", "--encoder", "hashing", "--predictor", "ridge").ok()
    assert sorted(model.right for model in find_pool("mixed").models) == [36, 36, 108]


@each_protocol
@whole_and_streamed
def test_an_upstreams_refusal_is_passed_on_unchanged(server, upstream, protocol, stream):
    upstream.faults = {"tiny": 400, "big": 400}
    reply = server.post(protocol, SUM, stream=stream)
    assert (reply.status_code, reply.text) == (400, json.dumps(error_of(protocol, "big", 400)))
    upstream.faults["mid"] = Reply(429, error_of(protocol, "mid", 429), {"Retry-After": "7"})
    reply = server.post(protocol, SUM, "mid", stream=stream)
    assert (reply.status_code, reply.json()) == (429, error_of(protocol, "mid", 429))
    assert (reply.headers["retry-after"], upstream.called) == ("7", ["tiny", "big", "mid"])


@each_protocol
@whole_and_streamed
@pytest.mark.parametrize(("fault", "status", "kind"), [(500, 502, "api_error"), (429, 429, "rate_limit_error")])
def test_the_failure_of_every_model_has_the_protocols_shape(client, upstream, protocol, stream, fault, status, kind):
    upstream.faults = dict.fromkeys(("tiny", "mid", "big"), fault)
    with pytest.raises(client.library.APIStatusError) as raised:
        client.ask(SUM, stream=stream)
    document = raised.value.response.json()
    assert (raised.value.status_code, "tiny" in client.error_message(document)) == (status, True)
    assert protocol != "messages" or document["error"]["type"] == kind


@pytest.mark.parametrize("model", ["router", "tiny"])
def test_a_full_context_is_told_by_the_event_in_which_it_came(server, upstream, model):
    upstream.faults = {"tiny": "context is full", "big": "context is full"}
    reply = server.post("responses", fresh(SUM), model, stream=True)
    created, failed = map(json.loads, re.findall("^data: (.*)", reply.text, re.MULTILINE))
    assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream")
    assert (created["type"], failed["response"]["error"]["code"]) == ("response.created", "context_length_exceeded")


def test_an_overload_keeps_its_name_on_messages(server, upstream):
    client = server.clients["messages"]
    for fault in (529, "error midway"):
        upstream.faults = dict.fromkeys(("tiny", "mid", "big"), fault)
        with pytest.raises(client.library.APIStatusError) as raised:
            client.ask(fresh(SUM), stream=True)
        assert raised.value.body["error"]["type"] == "overloaded_error"


@each_new_protocol
@whole_and_streamed
def test_a_model_may_have_nothing_to_add_to_its_tools_results(server, client, upstream, stream):
    upstream.says = lambda model, asked: Says() if asked.history.results else agent(model, asked)
    _, last = client.loop(fresh(SUM), stream=stream)
    assert (last.text, last.finish, last.route) == ("", "stop", ("tiny", "continued"))
    assert "error" not in server.line(last)["calls"][0]
    upstream.faults = {"tiny": "empty"}
    assert client.ask(fresh(SUM), stream=stream).route == ("tiny,big", "failover")


def test_collect_sends_the_betas_that_the_server_logged(server, upstream, cli):
    answer = server.clients["messages"].ask(fresh(SUM), headers={"anthropic-beta": "one-2026, two-2026"})
    Path("served.jsonl").write_text(json.dumps(server.line(answer)) + "\n")
    cli("collect", "served.jsonl", "--upstream", f"mid={upstream.url}", "--out", "log.jsonl").ok()
    asked = upstream.seen[-1]
    assert (asked.model, asked.headers["anthropic-beta"], "betas" in asked.body) == ("mid", "one-2026,two-2026", False)


def test_a_clients_effort_does_not_reach_an_option_under_its_other_name(shared_server, upstream):
    shared_server("options").post("chat", "Go", "only-chat", reasoning={"effort": "high", "exclude": True})
    (seen,) = upstream.seen
    assert (seen.body["reasoning_effort"], seen.body["reasoning"]) == ("low", {"exclude": True})


@each_protocol
def test_a_bad_request_gets_the_protocols_error_and_reaches_no_model(server, client, upstream, protocol):
    good = client.body(SUM)
    changes = [{client.list_field: 7}, {"model": None}, {"stream": "yes"}]
    bodies = [b"", b"{", b"[]", b"\xff", b"[" * 100_000, *(json.dumps(good | change) for change in changes)]
    bodies.append(json.dumps(good)[:-1] + ', "deep": ' + "[" * 500 + "]" * 500 + "}")
    large = json.dumps(good | {"padding": "x" * 2_200_000}).encode()
    refused = [(body, 400, "invalid_request_error") for body in bodies]
    refused += [(large, 413, "request_too_large"), (iter([large]), 413, "request_too_large")]
    refused.append((json.dumps(good | {"model": "unheard-of"}), 404, "not_found_error"))
    for body, status, kind in refused:
        reply = server.http.post(client.path, content=body)
        assert (reply.status_code, bool(client.error_message(reply.json()))) == (status, True), str(body)[:50]
        assert protocol != "messages" or reply.json()["error"]["type"] == kind
    assert upstream.seen == []


@each_protocol
def test_odd_conversations_are_left_for_the_model_to_judge(server, client, upstream):
    odd = ["", "\ud800", [{"type": "not_yet_invented"}]]
    for content in odd:
        assert server.http.post(client.path, content=json.dumps(client.body(client.user(content)))).status_code == 200
    assert len(upstream.seen) == len(odd)


@each_path
def test_each_path_needs_the_key_in_either_header(server, client, upstream, protocol, path):
    def post(headers):
        return httpx.post(server.url + path, json=client.body(SUM), headers=headers, trust_env=False)

    for headers in ({}, {"Authorization": f"Bearer {KEY[:-1]}"}, {"x-api-key": KEY[:-1]}, {"x-api-key": ""}):
        reply = post(headers)
        assert (reply.status_code, "key" in client.error_message(reply.json())) == (401, True)
        assert protocol != "messages" or reply.json()["error"]["type"] == "authentication_error"
    assert upstream.seen == []
    assert post({"Authorization": f"Bearer {KEY}"}).status_code == 200
    assert post({"x-api-key": KEY}).status_code == 200
    assert KEY not in str(upstream.seen)


@each_path
def test_each_path_has_the_limits_of_size_and_open_requests(server, client, upstream, path):
    assert server.http.post(path, json=client.body(SUM, padding="x" * 2_200_000)).status_code == 413
    upstream.faults["tiny"] = "hangs"
    with ThreadPoolExecutor(MOST_OPEN) as threads:
        replies = [threads.submit(server.post, client.name, SUM) for _ in range(MOST_OPEN)]
        try:
            until(lambda: len(upstream.seen) == MOST_OPEN or any(reply.done() for reply in replies))
            refusals = [server.http.post(path, json=client.body(RIDDLE)), server.post("chat", RIDDLE)]
        finally:
            upstream.release()
    assert [reply.status_code for reply in refusals] == [429, 429]
    assert "limit" in client.error_message(refusals[0].json())
    assert [reply.result().status_code for reply in replies] == [200] * MOST_OPEN


@each_path
def test_a_web_page_cannot_spend_through_a_server_without_a_key(shared_server, upstream, protocol, path):
    server = shared_server("finish reasons")
    client = server.clients[protocol]
    reply = server.http.post(path, json=client.body(SUM), headers={"Origin": PAGE})
    assert (reply.status_code, upstream.seen) == (403, [])
    assert "web page" in client.error_message(reply.json())
    assert "access-control-allow-origin" not in reply.headers


@each_protocol
@whole_and_streamed
def test_of_a_clients_headers_only_anthropics_two_go_upstream(server, client, upstream, protocol, stream):
    anthropics = {"anthropic-version": "2031-01-01", "anthropic-beta": "one-2025-05-14,two"}
    private = ["cookie", "openai-organization", "anthropic-workspace-id", "x-claude-code-session-id", "x-custom"]
    client.ask(SUM, "tiny", stream=stream, headers=anthropics | dict.fromkeys(private, "private"))
    client.ask(SUM, "mid", stream=stream)
    keyed, keyless = (seen.headers for seen in upstream.seen)
    expected = {"authorization": "Bearer sk-of-tiny"}
    if protocol == "messages":
        expected |= anthropics | {"x-api-key": "sk-of-tiny"}
    of_transport = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
    assert {name: keyed[name] for name in keyed.keys() - of_transport} == expected
    assert keyless.keys() - of_transport == ({"anthropic-version"} if protocol == "messages" else set())
    assert "sk-of" not in server.output + server.log.read_text()


def test_messages_get_a_version_where_the_client_gave_none_and_take_claude_codes_query(server, upstream):
    body = server.clients["messages"].body(SUM)
    for path in (PATHS["messages"], COUNTING_PATHS["messages"]):
        assert server.http.post(f"{path}?beta=true", json=body).status_code == 200
    assert [seen.headers["anthropic-version"] for seen in upstream.seen] == ["2023-06-01"] * 2


def test_the_shadow_and_a_failover_send_the_clients_beta_header_too(shared_server, upstream):
    server = shared_server("shadowed")
    upstream.faults["tiny"] = 500
    server.line(server.clients["messages"].ask(fresh(SUM), headers={"anthropic-beta": "one"}), 1)
    assert {(seen.model, seen.headers.get("anthropic-beta")) for seen in upstream.seen} == {
        (model, "one") for _, model in ROUTES
    }


@each_protocol
def test_an_upstreams_key_is_taken_out_of_its_error(server, upstream, protocol):
    upstream.faults["tiny"] = Reply(400, error_of(protocol, "sk-of-tiny", 400))
    assert server.post(protocol, SUM, "tiny").json() == error_of(protocol, "[key]", 400)


@each_new_protocol
def test_tokens_are_counted_by_the_conversations_option_or_else_the_last(server, client, upstream, protocol):
    prompt = fresh(SUM)
    answer = client.ask(prompt)
    server.line(answer)
    logged, requests = server.log.read_text(), server.health["requests"]
    later = [*client.after(prompt, answer), *client.user(RIDDLE)]
    upstream.seen.clear()
    counts = [client.count(later), client.count(fresh(SUM), **client.tools), client.count(SUM, "mid")]
    assert counts == [tokens_of(model).input for model in ("tiny", "big", "mid")]
    assert [seen.path for seen in upstream.seen] == [COUNTING_PATHS[protocol]] * 3
    assert upstream.seen[0].body == {"model": "tiny", client.list_field: later}
    assert (server.log.read_text(), server.health["requests"]) == (logged, requests)

    # Counting decides nothing.
    named = {"x-router-session": f"counted-{protocol}"}
    client.count(SUM, headers=named)
    assert client.ask(SUM, headers=named).route == ("tiny", "routed")
    assert client.count(RIDDLE, headers=named) == tokens_of("tiny").input

    upstream.faults["big"] = 400
    reply = server.http.post(COUNTING_PATHS[protocol], json=client.body(fresh(SUM)))
    assert (reply.status_code, reply.json()) == (400, error_of(protocol, "big", 400))


@whole_and_streamed
@pytest.mark.parametrize(("setup", "fault", "holder"), [("direct", 500, "big"), ("finish reasons", None, "tiny")])
def test_a_previous_response_id_leads_to_the_upstream_that_holds_it(
    shared_server, upstream, stream, setup, fault, holder
):
    server = shared_server(setup)
    client = server.clients["responses"]
    upstream.says = agent
    upstream.faults["tiny"] = fault
    answers = [client.ask(fresh(SUM), stream=stream, **client.tools)]
    upstream.faults.clear()
    while answers[-1].calls:
        results = client.after([], answers[-1])[len(answers[-1].items) :]
        previous = answers[-1].document["id"]
        answers.append(client.ask(results, stream=stream, previous_response_id=previous, **client.tools))
    assert [answer.route for answer in answers[1:]] == [(holder, "continued")] * 2
    assert answers[-1].text == f"{holder} got 3 7 10"
    assert len({server.line(answer)["session"] for answer in answers}) == 1

    # A client may go back to an earlier response of the chain.
    results = client.after([], answers[0])[len(answers[0].items) :]
    again = client.ask(results, previous_response_id=answers[0].document["id"], **client.tools)
    assert again.route == (holder, "continued")


def test_a_previous_response_id_neither_fails_over_nor_is_shadowed(shared_server, upstream):
    server = shared_server("shadowed")
    client = server.clients["responses"]
    first = client.ask(fresh(SUM))
    server.line(first, 1)
    upstream.seen.clear()
    going_on = {"previous_response_id": first.document["id"]}
    second = client.ask(RIDDLE, **going_on)
    assert (second.route, server.line(second)["fair"]) == (("tiny", "continued"), False)
    upstream.faults["tiny"] = 500
    assert server.post("responses", RIDDLE, **going_on).status_code in (500, 502)
    assert upstream.called == ["tiny"] * 2


def test_an_unknown_previous_response_id_is_refused_unless_the_client_names_its_upstream(server, upstream):
    client = server.clients["responses"]
    elsewhere = httpx.post(f"{upstream.url}/responses", json={"model": "mid", "input": SUM}, trust_env=False).json()
    upstream.seen.clear()
    with pytest.raises(client.library.BadRequestError) as raised:
        client.ask(SUM, previous_response_id=elsewhere["id"])
    assert (raised.value.code, upstream.seen) == ("previous_response_not_found", [])
    assert client.ask(SUM, "mid", previous_response_id=elsewhere["id"]).route == ("mid", "named")


@pytest.mark.parametrize("fields", [{"background": True}, {"conversation": "conv_1"}], ids=min)
def test_state_that_the_router_cannot_follow_needs_a_named_upstream(server, upstream, fields):
    client = server.clients["responses"]
    with pytest.raises(client.library.BadRequestError, match=min(fields)):
        client.ask(SUM, **fields)
    assert upstream.seen == []
    assert client.ask(SUM, "mid", **fields).route == ("mid", "named")
    assert client.ask(SUM, background=False, previous_response_id=None).route == ("tiny", "routed")


@each_protocol
def test_an_option_sends_the_settings_of_the_requests_protocol_alone(shared_server, upstream, protocol):
    server = shared_server("options")
    own, merged = {
        "chat": ({"reasoning_effort": "high"}, {"reasoning_effort": "low"}),
        "responses": (
            {"reasoning": {"effort": "high", "summary": "auto"}},
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        "messages": (
            {"output_config": {"effort": "high", "novel": 1}},
            {"output_config": {"effort": "low", "novel": 1}},
        ),
    }[protocol]
    answer = server.clients[protocol].ask(fresh(SUM), temperature=0.5, top_p=0.9, **own)
    server.line(answer, 1)
    sent = {seen.model: seen.body for seen in upstream.seen}
    expected = answer.sent | {"model": "tiny-2"} | merged
    expected.pop({"chat": "top_p", "messages": "temperature"}.get(protocol), None)
    assert (answer.route, sent["tiny-2"]) == (("tiny", "routed"), expected)
    assert sent["big"] == answer.sent | {"model": "big"}


@each_protocol
def test_the_shadow_skips_upstreams_that_do_not_serve_the_protocol(shared_server, upstream, protocol):
    server = shared_server("options")
    client = server.clients[protocol]
    shadow = server.line(client.ask(fresh(SUM)), 1)
    assert {call["model"] for call in shadow["calls"]} == {"big", f"only-{protocol}"}
    assert set(upstream.called) == {"tiny-2", "big", f"only-{protocol}"}


@each_protocol
def test_a_failover_skips_upstreams_that_do_not_serve_the_protocol(shared_server, upstream, protocol):
    upstream.faults["mid"] = 500
    answer = shared_server("narrow stand-in").clients[protocol].ask(SUM)
    assert upstream.called == ["mid", "big" if protocol == "chat" else "tiny"]
    assert (answer.text, answer.route[1]) == (f"{upstream.called[1]} says hello", "failover")


@each_protocol
def test_a_named_upstream_that_does_not_serve_the_protocol_is_not_called(shared_server, upstream, protocol):
    server = shared_server("options")
    for other in set(PROTOCOLS) - {protocol}:
        reply = server.post(protocol, SUM, f"only-{other}")
        assert (reply.status_code, "gateway" in server.clients[protocol].error_message(reply.json())) == (400, True)
    assert upstream.seen == []
    assert server.post(protocol, SUM, f"only-{protocol}").status_code == 200


@each_new_protocol
def test_a_plan_with_an_option_that_does_not_serve_the_protocol_calls_nothing(shared_server, upstream, protocol):
    server = shared_server("chat only")
    client = server.clients[protocol]
    for prompt, _ in ROUTES:
        with pytest.raises(client.library.BadRequestError, match="gateway") as raised:
            client.ask(prompt)
        assert "mid" in client.error_message(raised.value.response.json())
    assert upstream.seen == []
    assert client.ask(SUM, "tiny").text == server.clients["chat"].ask(SUM).text == "tiny says hello"


@pytest.mark.parametrize("protocols", [["chat", "gemini"], {"gemini": {"set": {"a": 1}}}])
def test_an_unknown_protocol_in_the_config_is_refused(cli, exported, upstream, protocols):
    Path("c.yaml").write_text(json.dumps({"upstreams": {"tiny": {"protocols": protocols}}}))
    flags = [*upstream.flags("tiny", "big"), "--config", "c.yaml", "--port", 0]
    cli("serve", exported("finish reasons"), *flags).refused("gemini")


def _listed(header):
    return {name.strip().lower() for name in header.split(",")}


@each_protocol
@pytest.mark.parametrize("setup", ["pages", "pages with a key"])
def test_a_page_of_an_allowed_origin_may_call_and_read_the_routers_headers(shared_server, upstream, protocol, setup):
    server = shared_server(setup)
    wanted = "authorization,content-type,x-api-key,anthropic-version,x-router-session,x-stainless-lang"

    def preflight(origin):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
        return httpx.options(server.url + PATHS[protocol], headers=asking, trust_env=False)  # a browser sends no key

    allowed = preflight(PAGE)
    assert (allowed.is_success, allowed.headers["access-control-allow-origin"]) == (True, PAGE)
    assert "post" in _listed(allowed.headers["access-control-allow-methods"])
    assert _listed(allowed.headers["access-control-allow-headers"]) >= _listed(wanted)
    for other in ("https://other.example", f"{PAGE}.other.example", f"{PAGE}:8443", "null"):
        assert "access-control-allow-origin" not in preflight(other).headers
    assert upstream.seen == []

    upstream.faults["tiny"] = 500
    for stream in (False, True):
        reply = server.post(protocol, SUM, stream=stream, headers={"Origin": PAGE})
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, PAGE)
        assert "origin" in _listed(reply.headers["vary"])
        ours = {name for name in reply.headers if name.startswith("x-router-")}
        assert "x-router-failed" in ours
        assert _listed(reply.headers["access-control-expose-headers"]) >= ours
    refused = server.post(protocol, SUM, "unheard-of", headers={"Origin": PAGE})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (404, PAGE)


@each_protocol
def test_an_allowed_origin_opens_the_server_to_no_other_and_replaces_no_key(shared_server, upstream, protocol):
    keyless, keyed = shared_server("pages"), shared_server("pages with a key")
    reply = keyless.post(protocol, SUM, headers={"Origin": "https://other.example"})
    assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (403, False)
    assert keyed.post(protocol, SUM, headers={"Origin": PAGE, "Authorization": "Bearer no"}).status_code == 401
    assert upstream.seen == []
    reply = keyless.post(protocol, SUM, headers={"Origin": "https://two.example"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "https://two.example")


def test_allowing_every_origin_is_refused(cli, exported, upstream):
    finished = cli(
        "serve", exported("finish reasons"), *upstream.flags("tiny", "big"), "--port", 0, "--allow-origin", "*"
    )
    finished.refused("--allow-origin")
    assert "unrecognized" not in finished.err


def test_a_response_that_used_up_its_limit_is_cut_off_although_it_is_called_complete(shared_server):
    client = shared_server("finish reasons").clients["responses"]
    limit = tokens_of("tiny").output
    assert client.ask(SUM, max_output_tokens=limit).route == ("tiny,big", "escalated")
    assert client.ask(SUM, max_output_tokens=limit + 1).route == ("tiny", "routed")
