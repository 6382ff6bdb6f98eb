"""`collect` replays no tool that a provider runs unless it is allowed to, and never a credential."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.collecting.caching_provider import turns, write_config
from tests.support.logs import write_lines
from tests.support.servers import chat, lines_of
from tests.support.upstreams import until

ALLOW = "--allow-provider-tools"
SECRET = "made-up-secret"
MCP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example/mcp"}
SERVER = {"type": "url", "name": "shop", "url": "https://shop.example/mcp"}
FUNCTION = {
    "type": "function",
    "function": {"name": "f", "parameters": {"properties": {"api_key": {"type": "string"}}}},
}
HOSTED = [
    {"web_search_options": {}},
    {"enable_search": True},
    {"plugins": [{"id": "web"}]},
    {"search_parameters": {"mode": "auto"}},
    {"tools": [FUNCTION, {"type": "code_interpreter", "container": {"type": "auto"}}]},
    {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    {"tools": [MCP]},
    {"mcp_servers": [SERVER]},
]


@pytest.mark.parametrize("fields", HOSTED, ids=lambda fields: json.dumps(fields)[:40])
def test_a_conversation_with_a_providers_tool_is_sent_only_with_the_flag(collect, upstream, fields):
    first, second = turns("chat0", 2)
    write_lines(Path("p.jsonl"), [first, second | {"body": fields}, *turns("chat1", 1)])
    result = collect(prompts="p.jsonl", models=["big"])
    assert (result.json["fair_sample"], ALLOW in result.err, "row 2" in result.err) == (1, True, True)
    assert [line["id"] for line in lines_of("log.jsonl")] == ["chat1-0"]
    assert collect(ALLOW, prompts="p.jsonl", models=["big"]).json["calls"] == 2
    assert upstream.seen[-1].body.items() >= fields.items()
    assert collect(prompts="p.jsonl", models=["big"]).json["fair_sample"] == 3
    assert collect(prompts="p.jsonl", models=["tiny"]).json["calls"] == 1


def test_a_file_with_nothing_else_is_refused(collect, upstream):
    pd.DataFrame([{"prompt": "hi", "web_search_options": "{}"}]).to_csv("p.csv", index=False)
    collect(prompts="p.csv").refused(ALLOW, "web_search_options")
    assert upstream.seen == []


def test_a_search_that_is_off_and_a_column_of_data_leave_nothing_out(collect):
    fields = {"enable_search": "False", "plugins": "jquery", "search_parameters": {"mode": "off"}, "tools": [FUNCTION]}
    write_lines(Path("p.jsonl"), [{"prompt": "hi"} | fields])
    assert collect(prompts="p.jsonl").json["calls"] == 2


def test_a_row_that_is_left_out_need_not_be_readable_and_a_providers_runs_are_not_sent(collect, upstream):
    runs = [{"type": "server_tool_use", "name": "web_search"}, {"type": "web_search_tool_result", "content": []}]
    answer = {"role": "assistant", "content": [*runs, {"type": "text", "text": "Rain."}]}
    row = {"messages": [*chat("Weather?"), answer, *chat("And now?")], "thinking": {"type": "enabled"}} | HOSTED[5]
    write_lines(Path("p.jsonl"), [row, {"messages": chat("hi")}])
    assert collect(prompts="p.jsonl", models=["big"]).json["calls"] == 1
    config = write_config(upstream, big={"protocols": ["chat"]})
    collect(ALLOW, *config, prompts="p.jsonl", models=["big"]).refused("thinking")
    collect(ALLOW, *config, "--ignore", "thinking", prompts="p.jsonl", models=["big"]).ok()
    assert upstream.seen[-1].body["messages"][1] == {
        "role": "assistant",
        "content": [{"type": "text", "text": "Rain."}],
    }


@pytest.mark.parametrize(("fault", "calls"), [(500, 1), ("garbage", 1), (429, 4)])
def test_a_call_that_may_have_run_is_not_made_again_even_by_a_repeat(collect, upstream, fault, calls):
    write_lines(Path("p.jsonl"), [{"prompt": "hi"} | HOSTED[0]])
    upstream.faults["big"] = fault
    for _ in range(2):
        warnings = collect(ALLOW, "--retries", 1, prompts="p.jsonl", models=["big"]).json["warnings"]
    assert (len(upstream.seen), any("not tried again" in text for text in warnings)) == (calls, calls == 1)


def test_a_call_that_was_open_at_a_kill_is_not_made_again(collect, upstream):
    write_lines(Path("p.jsonl"), [{"prompt": "hi"} | HOSTED[0]])
    upstream.faults["big"] = "hangs"
    command = ["collect", "p.jsonl", *upstream.flags("big"), "--out", "log.jsonl", ALLOW]
    process = subprocess.Popen([sys.executable, "-m", "router_heads", *command])
    try:
        until(lambda: upstream.seen, 60)
    finally:
        process.kill()
        process.wait()
    upstream.faults.clear()
    result = collect(ALLOW, prompts="p.jsonl", models=["big"]).json
    assert (result["models"]["big"]["failed"], len(upstream.seen)) == ({"interrupted": 1}, 1)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("holder", [None, "body"])
def test_no_credential_is_sent_logged_or_shown(collect, upstream, suffix, holder):
    mcp = MCP | {
        "authorization": SECRET,
        "headers": {"X-Shop": SECRET},
        "server_url": f"{MCP['server_url']}?k={SECRET}",
    }
    request = {"tools": [FUNCTION, mcp], "mcp_servers": [SERVER | {"authorization_token": SECRET}], "api_key": SECRET}
    request["tools"][1]["token"] = SECRET
    request |= {"extra_headers": {"X-Team": SECRET}, "messages": chat("hi")}
    row = ({holder: request} if holder else request) | {"password": "the right answer"}
    write_lines(Path("p.jsonl"), [row])
    cells = {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in row.items()}
    pd.DataFrame([cells]).to_csv("p.csv", index=False)
    text = ("--text", "body.messages") if holder else ()
    result = collect(ALLOW, *text, prompts=f"p.{suffix}", models=["big"]).ok()
    (seen,) = upstream.seen
    assert (seen.body["tools"], seen.body["mcp_servers"]) == ([FUNCTION, MCP], [SERVER])
    assert SECRET not in f"{seen} {Path('log.jsonl').read_text()} {result.out} {result.err}"
    assert lines_of("log.jsonl")[0]["password"] == "the right answer"


@pytest.mark.parametrize("holder", [None, "metadata", "inputs"])
def test_data_that_is_named_like_a_credential_stays_in_the_log(collect, holder):
    data = {"answer_key": "B", "token": "cat", "header": "Name", "source": "https://example.com/?code=7"}
    write_lines(Path("p.jsonl"), [{"prompt": "hi"} | ({holder: data | {"api_key": SECRET}} if holder else data)])
    collect("--text", "prompt", prompts="p.jsonl", models=["big"]).ok()
    (line,) = lines_of("log.jsonl")
    assert {name: line[f"{holder}.{name}" if holder else name] for name in data} == data
    assert SECRET not in json.dumps(line)


def test_a_carried_request_loses_its_credentials_and_nothing_else(collect):
    schema = {"type": "json_schema", "json_schema": {"name": "r", "schema": FUNCTION["function"]["parameters"]}}
    body = {"messages": chat("Open https://example.com/?key=1"), "response_format": schema, "max_tokens": 5}
    body |= {"metadata": {"answer_key": "B"}}
    pd.DataFrame([{"body": json.dumps(body | {"openai_key": SECRET})}]).to_csv("p.csv", index=False)
    collect("--text", "body.messages", prompts="p.csv", models=["big"]).ok()
    assert json.loads(lines_of("log.jsonl")[0]["body"]) == body
