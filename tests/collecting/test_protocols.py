"""`collect` and the judge ask in Chat Completions, Responses and Messages."""

import json
from pathlib import Path

import pandas as pd
import pytest

from router_heads.data.catalog import find_pool
from tests.collecting.caching_provider import write_config
from tests.support.logged_requests import LIMITS, SYSTEM, agent_request, as_row
from tests.support.logs import write_lines
from tests.support.protocols import PROTOCOLS, Call, Says, tokens_of
from tests.support.servers import chat, lines_of

NEW = PROTOCOLS[1:]
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
each_new_protocol = pytest.mark.parametrize("protocol", NEW)
PRICE = {"input": 1000, "output": 2000, "cached_input": 100, "cache_write": 1250}


@pytest.fixture
def upstream(three_protocols):
    return three_protocols


@pytest.fixture
def run(cli, upstream):
    """Collect these rows from the model `m`, whose entry in the config has the other keywords."""

    def collect(rows, *flags, out="log.jsonl", **entry):
        if not isinstance(rows, str):
            write_lines(Path("p.jsonl"), rows)
        source = rows if isinstance(rows, str) else "p.jsonl"
        return cli("collect", source, *write_config(upstream, m=entry), "--out", out, "--json", *flags)

    return collect


def _sent(upstream):
    ours = ("model", "logprobs", "top_logprobs", "include")
    return [
        (seen.protocol, {key: value for key, value in seen.body.items() if key not in ours}) for seen in upstream.seen
    ]


@each_new_protocol
@pytest.mark.parametrize("layout", ["flat", "request", "batch", "served"])
def test_a_request_is_passed_on_in_its_own_protocol(run, upstream, protocol, layout):
    request = agent_request(protocol) | (
        {} if layout == "flat" else {"novel": {"a": [1, None]}, "metadata": {"b": "c"}}
    )
    field = "input" if protocol == "responses" else "messages"
    answered = {field: [*request[field], *request[field][1:-1]], "stream": True, "api_key": "made-up-secret"}
    rows = [as_row(layout, protocol, request | answered) | {"answer": 3}]
    run(rows).ok()
    assert _sent(upstream) == [(protocol, request)]
    assert lines_of("log.jsonl")[0]["protocol"] == protocol
    assert "made-up-secret" not in Path("log.jsonl").read_text()
    assert run(rows).json["calls"] == 0
    run("log.jsonl", out="again.jsonl").ok()
    assert _sent(upstream)[1:] == [(protocol, request)]


@each_new_protocol
def test_a_request_is_read_from_the_cells_of_a_csv_file(run, upstream, protocol):
    request = agent_request(protocol) | {"temperature": 0.5}
    cells = {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in request.items()}
    for name, row in {"flat": cells | {"reasoning": "data"}, "held": {"body": json.dumps(request)}}.items():
        pd.DataFrame([row]).to_csv("p.csv", index=False)
        run("p.csv", out=f"{name}.jsonl").ok()
    assert _sent(upstream) == [(protocol, request)] * 2


@each_protocol
def test_a_plain_prompt_goes_in_the_first_protocol_and_is_booked_with_its_cache(run, upstream, protocol):
    flags = ("--system", SYSTEM, "--max-tokens", 50, "--temperature", 0.5, "--max-cost", 10)
    run([{"prompt": "hi"}], *flags, protocols=[protocol, "chat"], price=PRICE).ok()
    ((asked, body),) = _sent(upstream)
    system = {"chat": lambda: body["messages"][0]["content"], "responses": lambda: body["instructions"]}
    assert (asked, body[LIMITS[protocol]], body["temperature"]) == (protocol, 50, 0.5)
    assert system.get(protocol, lambda: body["system"])() == SYSTEM
    (line,) = lines_of("log.jsonl")
    read, cached, written, output = tokens_of("m")
    cost = 1000 * (read - cached - written) + 100 * cached + 1250 * written + 2000 * output
    assert (line.get("protocol", "chat"), "logprob" in line) == (protocol, protocol != "messages")
    assert line["cost"] == pytest.approx(cost / 1e6)


@each_new_protocol
def test_the_flag_names_the_protocol_where_the_shape_does_not(run, upstream, protocol):
    rows = [{"messages": chat("hi")}, {"messages": agent_request("chat")["messages"]}]
    run(rows, "--protocol", protocol, "--concurrency", 1).ok()
    assert {seen.prompt: seen.protocol for seen in upstream.seen} == {"hi": protocol, "Add 1 and 2": "chat"}
    run(rows).refused("--out")


@each_new_protocol
def test_flags_take_each_protocols_own_field(run, upstream, protocol):
    flags = ("--system", "Be brief.", "--max-tokens", 50, "--temperature", 0, "--anthropic-beta", "one")
    run([agent_request(protocol)], *flags).ok()
    (seen,) = upstream.seen
    system = json.dumps(seen.body["instructions" if protocol == "responses" else "system"])
    assert system.index("Be brief.") < system.index(SYSTEM)
    assert ([name for name in seen.body if "tokens" in name], seen.body[LIMITS[protocol]]) == ([LIMITS[protocol]], 50)
    assert seen.headers.get("anthropic-beta") == ("one" if protocol == "messages" else None)


def test_a_row_of_messages_gets_a_limit_above_its_thinking_and_its_betas_as_a_header(run, upstream):
    rows = [{"messages": chat("hi"), "thinking": {"type": "enabled", "budget_tokens": 10_000}, "betas": ["one"]}]
    assert "budget for thinking" in run(rows, "--max-tokens", 50, "--dry-run").ok().err
    run(rows).ok()
    (seen,) = upstream.seen
    assert (seen.body["max_tokens"], seen.headers["anthropic-beta"], "betas" in seen.body) == (18_192, "one", False)


@each_new_protocol
@pytest.mark.parametrize("entry", [{"protocols": ["chat"]}, {"set": {"seed": 1}}])
@pytest.mark.parametrize("layout", ["body", "served"])
def test_an_upstream_that_serves_only_chat_gets_the_request_rewritten(run, upstream, protocol, entry, layout):
    result = run([as_row(layout, protocol, agent_request(protocol))], **entry).ok()
    ((asked, body),) = _sent(upstream)
    assert (asked, body["tools"], body["max_tokens"]) == ("chat", agent_request("chat")["tools"], 2000)
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert ("rewritten" in result.err, "protocol" in lines_of("log.jsonl")[0]) == (True, False)


@each_new_protocol
def test_an_upstream_that_turns_out_to_lack_the_path_gets_chats(run, upstream, protocol):
    upstream.faults["m"] = lambda asked: None if asked.protocol == "chat" else 404
    rows = [agent_request(protocol, f"Add {number}") for number in range(3)]
    result = run(rows, "--concurrency", 1)
    assert (result.json["models"]["m"]["answers"], result.err.count("`protocols: [chat]`")) == (3, 1)
    assert [seen.protocol for seen in upstream.seen] == [protocol, "chat", "chat", "chat"]
    run(rows, out="named.jsonl", protocols=[protocol, "chat"]).refused("is not at that URL")


def test_a_404_after_an_answer_or_for_a_row_that_is_no_chat_stops_the_run(run, upstream):
    rows = [agent_request("messages", f"Add {number}") for number in range(2)]
    run(rows[:1]).ok()
    upstream.faults["m"] = 404
    run(rows).refused("is not at that URL")
    run([rows[0] | {"thinking": {"type": "adaptive"}}], out="other.jsonl").refused("translating gateway")
    assert {seen.protocol for seen in upstream.seen} == {"messages"}


@pytest.mark.parametrize(
    ("row", "served", "words"),
    [
        (agent_request("responses"), "messages", "translating gateway"),
        (agent_request("chat"), "responses", "translating gateway"),
        ({"messages": chat("hi"), "seed": 1}, "messages", "`seed`"),
        (agent_request("messages") | {"thinking": {"type": "adaptive"}}, "chat", "--ignore 'thinking'"),
        (agent_request("messages") | {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "chat", "bash_20250124"),
        (agent_request("responses") | {"previous_response_id": "resp_1"}, "responses", "only its provider has"),
    ],
)
def test_a_request_that_an_upstream_cannot_take_is_refused_before_any_call(run, upstream, row, served, words):
    run([row], protocols=[served]).refused("row 1", words)
    assert upstream.seen == []


def test_an_option_answers_only_with_its_settings_and_may_gain_a_protocol(run, upstream):
    rows = [agent_request("responses", f"Add {number}") for number in range(2)]
    low = {"responses": {"set": {"reasoning": {"effort": "low"}}}}
    run(rows[:1], protocols=low).ok()
    assert run(rows, protocols=low | {"chat": {"set": {"reasoning_effort": "low"}}}).json["calls"] == 1
    assert [seen.body["reasoning"] for seen in upstream.seen] == [{"effort": "low"}] * 2
    run(rows, protocols={"responses": {"set": {"reasoning": {"effort": "high"}}}}).refused("count as a different model")


@each_protocol
def test_the_cap_and_the_dry_run_go_by_the_request_as_it_is_sent(run, upstream, protocol):
    rows = [agent_request(protocol)]
    entry = {"price": {"input": 0, "output": 1000}, "protocols": {protocol: {"set": {LIMITS[protocol]: 3000}}}}
    assert run(rows, "--dry-run", **entry).json["estimates"]["m"]["most_cost"] == pytest.approx(3)
    assert [run(rows, "--max-cost", cap, **entry).json["calls"] for cap in (2.9, 3)] == [0, 1]
    entry["protocols"] = {protocol: {"drop": [LIMITS[protocol]]}}
    run(rows, "--max-cost", 9, "--max-tokens", 5, out="other.jsonl", **entry).refused(
        "remove the one from --max-tokens"
    )


@each_new_protocol
def test_a_providers_tool_is_sent_only_with_the_flag(run, upstream, protocol):
    hosted = {"responses": {"type": "web_search"}, "messages": {"type": "web_search_20250305", "name": "web_search"}}
    of_the_client = {"responses": {"type": "local_shell"}, "messages": {"type": "bash_20250124", "name": "bash"}}
    rows = [
        agent_request(protocol, name) | {"tools": [tools[protocol]]}
        for name, tools in (("a", hosted), ("b", of_the_client))
    ]
    run(rows).ok()
    run(rows, "--allow-provider-tools").ok()
    assert [seen.prompt for seen in upstream.seen] == ["b", "a"]


@each_protocol
def test_a_conversation_goes_in_order_and_its_unusable_answers_are_marked(run, upstream, protocol):
    upstream.says = lambda model, asked: Says(calls=[Call("add", {"a": 1, "b": "x" if asked.history.calls else 2})])
    question = "Please add one and two for me, and tell me what comes out"
    run([agent_request(protocol, question), agent_request(protocol, question, is_opening=True)]).ok()
    assert [seen.history.calls for seen in upstream.seen] == [[], ["c1"]]
    later, first = lines_of("log.jsonl")
    assert (later["session"], "unusable" in later, "unusable" in first) == (first["session"], True, False)


def test_a_servers_log_that_mixes_protocols_is_graded_and_asked_again(run, cli, upstream):
    lines = [as_row("served", name, agent_request(name, name), name) | {"answer": 3} for name in PROTOCOLS]
    write_lines(Path("served.jsonl"), lines)
    cli("grade", "served.jsonl", "--reference", "answer", "--out", "graded.csv").ok()
    for source in ("served.jsonl", "graded.csv"):
        upstream.reset()
        run(source, out=f"of-{source}.jsonl").ok()
        assert dict(_sent(upstream)) == {name: agent_request(name, name) for name in PROTOCOLS}


def test_a_log_with_passed_and_rewritten_requests_is_graded_and_imported(cli, upstream):
    requests = [(name, agent_request(name, f"Add {number} in {name}")) for name in PROTOCOLS for number in range(8)]
    write_lines(Path("p.jsonl"), [as_row("served", *pair, f"r{row}") for row, pair in enumerate(requests)])
    config = write_config(upstream, tiny={"protocols": ["chat"]}, big={})
    cli("collect", "p.jsonl", *config, "--out", "log.jsonl").ok()
    Path("is_big.py").write_text("def right(row):\n    return 'big' in row['response']\n")
    cli("grade", "log.jsonl", "--function", "is_big:right", "--out", "graded.jsonl").ok()
    cli("import", "graded.jsonl", "--pool", "--name", "p", "--encoder", "hashing").ok()
    assert sorted(model.right for model in find_pool("p").models) == [0, 0, 24]  # with the model that was logged


@each_protocol
@pytest.mark.parametrize("layout", ["flat", "served"])
def test_a_judge_asks_in_its_protocol_and_sees_the_whole_request(cli, upstream, protocol, layout):
    upstream.says = lambda model, asked: Says("CORRECT")
    write_lines(Path("log.jsonl"), [as_row(layout, protocol, agent_request(protocol)) | {"response": "Trois"}])
    config = write_config(upstream, j={"protocols": [protocol]})
    for _ in range(2):
        cli("grade", "log.jsonl", "--judge", "j", *config, "--max-tokens", 900, "--out", "graded.jsonl").ok()
    (seen,) = upstream.seen
    assert (seen.protocol, seen.body[LIMITS[protocol]], lines_of("graded.jsonl")[0]["correct"]) == (protocol, 900, 1)
    shown = json.loads(seen.prompt)["request"].replace(" ", "")
    assert shown == 'system:AnsweronlyinFrench.\nuser:Add1and2\nassistant:Adding.\nadd({"a":1,"b":2})\ntool:3'


@pytest.mark.parametrize(("protocols", "expected"), [(list(NEW), "messages"), (None, "chat")])
def test_a_judge_that_is_said_to_speak_the_logs_protocol_asks_in_it(cli, upstream, protocols, expected):
    upstream.says = lambda model, asked: Says("CORRECT")
    write_lines(Path("log.jsonl"), [as_row("served", "messages", agent_request("messages")) | {"response": "Trois"}])
    config = write_config(upstream, j={"protocols": protocols})
    cli("grade", "log.jsonl", "--judge", "j", *config, "--out", "graded.jsonl").ok()
    assert [seen.protocol for seen in upstream.seen] == [expected]


def test_a_judge_is_not_paid_to_grade_a_turn_whose_history_it_cannot_see(cli, upstream):
    upstream.says = lambda model, asked: Says("CORRECT")
    requests = [
        {"input": [{"role": "user", "content": "Add 1 and 2"}]},
        {"input": [{"role": "user", "content": "And 3?"}], "previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}, {"role": "user", "content": "And 4?"}]},
    ]
    lines = [as_row("served", "responses", request, f"r{row}") for row, request in enumerate(requests)]
    write_lines(Path("log.jsonl"), lines)
    cli("grade", "log.jsonl", "--judge", "j", *write_config(upstream, j={}), "--out", "graded.jsonl").ok()
    assert ([line["correct"] for line in lines_of("graded.jsonl")], len(upstream.seen)) == ([1, None, None], 1)


@each_new_protocol
def test_an_empty_end_of_a_tool_loop_is_an_answer(run, upstream, protocol):
    upstream.says = lambda model, asked: Says()
    run([agent_request(protocol)]).ok()
    (line,) = lines_of("log.jsonl")
    assert (line.get("error"), line["finish_reason"], len(upstream.seen)) == (None, "stop", 1)


def test_a_setting_that_the_protocol_does_not_know_stops_the_run(run):
    result = run([agent_request("responses")], protocols={"responses": {"set": {"logprobs": True}}})
    result.refused("refuses the setting `logprobs`")
