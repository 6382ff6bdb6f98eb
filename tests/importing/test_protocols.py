"""A conversation is imported and routed alike, in whichever protocol and layout it was logged."""

import json
from pathlib import Path

import pandas as pd
import pytest

from router_heads import ImportSettings, SearchSettings, auto, route
from router_heads.data.catalog import find_pool
from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.inputs.input_cells import request_texts, system_column
from router_heads.data.importing.inputs.requests import offered_tools, row_demands
from router_heads.wire.chat import Demands
from tests.support.logged_requests import SYSTEM, agent_request, as_row
from tests.support.logs import all_rows, imported, write_lines
from tests.support.protocols import PROTOCOLS, TERMS
from tests.support.servers import lines_of

TEXT = f'system: {SYSTEM}\nuser: Add 1 and 2\nassistant: Adding.\nadd({{"a": 1, "b": 2}})\ntool: 3'
FORMATS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": TERMS}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "r", "schema": TERMS}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": TERMS}}},
}
_CALL = {"name": "add", "arguments": '{"a": 1}'}
REPLIES = {
    "chat": {"choices": [{"message": {"content": "Adding.", "tool_calls": [{"function": _CALL}]}}]},
    "responses": {
        "output": [
            {"type": "reasoning", "summary": []},
            {"type": "message", "content": [{"type": "output_text", "text": "Adding."}]},
            {"type": "function_call", "call_id": "c", **_CALL},
        ]
    },
    "messages": {
        "content": [
            {"type": "thinking", "thinking": "Hm."},
            {"type": "text", "text": "Adding."},
            {"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}},
        ]
    },
}


def _read(rows, suffix="jsonl"):
    write_lines(Path("log.jsonl"), rows)
    cells = [{name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in row.items()} for row in rows]
    pd.DataFrame(cells).to_csv("log.csv", index=False)
    (log,) = read_logs([Path(f"log.{suffix}")], ImportSettings(pool=True))
    return log


def _texts(log):
    (column,) = log.text
    return list(request_texts(log.table, column, system_column(log.table, column)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("layout", ["flat", "request", "body", "params", "batch", "served"])
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_request_has_one_text_and_makes_the_same_demands(protocol, layout, suffix):
    log = _read([as_row(layout, protocol, agent_request(protocol) | FORMATS[protocol])], suffix)
    assert _texts(log) == [TEXT]
    assert (list(offered_tools(log.table)), row_demands(log.table)) == ([["add"]], [Demands(TERMS, {"add": TERMS})])


def test_instructions_come_before_a_developers_message():
    turns = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    log = _read([{"instructions": SYSTEM, "input": turns}])
    assert _texts(log) == [f"system: {SYSTEM}\nsystem: Be brief.\nuser: hi"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_whole_reply_is_read_for_its_text_and_calls(cli, suffix):
    rows = [{"prompt": name, "response": reply, "gold": "Adding"} for name, reply in REPLIES.items()]
    log = _read([*rows, {"prompt": "failed", "response": {"status": "failed", "output": []}, "gold": "x"}], suffix)
    assert list(log.table.texts(log.details["answer"])) == [*['Adding.\nadd({"a": 1})'] * 3, ""]
    cli("grade", f"log.{suffix}", "--reference", "gold", "--rule", "contains", "--out", "graded.jsonl").ok()
    assert [line.get("correct") for line in lines_of("graded.jsonl")] == [1, 1, 1, None]


def _write_log(name, protocols, layout, *, is_input_a_text=False):
    """Write 100 conversations of two requests, which take the `protocols` in turn, for each of two models."""
    rows = []
    for task in range(100):
        protocol = protocols[task % len(protocols)]
        question = (
            f"Please add the numbers of order {task} for me, {'it is an easy one, so hurry up' * (task % 2)}".strip()
        )
        for step in range(2):
            request = agent_request(protocol, question, is_opening=step == 0)
            if is_input_a_text and step == 0:
                request["input"] = question
            row = as_row(layout, protocol, request, f"{task}-{step}")
            calls = [{"model": "small", "correct": task % 2, "cost": 1}, {"model": "large", "correct": 1, "cost": 9}]
            rows += [row | {"calls": calls}] if layout == "served" else [row | call for call in calls]
    write_lines(Path(name), rows)
    return name


def test_a_pool_stores_the_same_and_a_router_decides_the_same_in_any_protocol(cli):
    logs = [_write_log(f"{protocol}.jsonl", [protocol], "flat") for protocol in PROTOCOLS]
    logs += [_write_log(f"held-{protocol}.jsonl", [protocol], "request") for protocol in PROTOCOLS]
    logs += [_write_log("text.jsonl", ["responses"], "body", is_input_a_text=True)]
    logs += [_write_log("mixed.jsonl", PROTOCOLS, "served")]
    stored = []
    for number, log in enumerate(logs):
        cli("import", log, "--pool", "--name", f"p{number}", "--encoder", "hashing").ok()
        features = find_pool(f"p{number}").train.features("text")
        rows = all_rows(f"p{number}").drop(columns="fair", errors="ignore")
        stored.append((rows.to_dict(), features.tolist()))
    assert list(stored[0][0]["turn"].values()) == [0, 1] * 100
    assert [log for log, pool in zip(logs, stored, strict=True) if pool != stored[0]] == []
    search = SearchSettings(within=2, predictor="ridge")
    auto("chat.jsonl", "p", ImportSettings(encoder="hashing"), search, out="router")
    models = [{row["id"]: row["model"] for row in route("router", log)["decisions"]} for log in logs]
    assert set(models[0].values()) == {"small", "large"}
    assert models[1:] == [models[0]] * (len(logs) - 1)


def test_instructions_beside_plain_inputs_are_their_system_prompt():
    rows = [{"instructions": SYSTEM, "input": f"Add {task}", "small": task % 2, "large": 1} for task in range(30)]
    write_lines(Path("log.jsonl"), rows)
    assert imported("log.jsonl")["columns"]["system_prompt"] == ["instructions"]
