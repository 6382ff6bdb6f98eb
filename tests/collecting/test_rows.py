"""`collect` sends all that a row says, or refuses it before any call."""

import json
from pathlib import Path

import pandas as pd
import pytest

from router_heads.storage.digests import digest
from tests.collecting.caching_provider import write_config
from tests.support.logs import write_lines
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Said, prompt_of

HI = chat("hi")
FRENCH = {"role": "system", "content": "Answer only in French."}
SCHEMA = {"type": "object"}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
CHOICE = {"type": "function", "function": {"name": "f"}}
AS_JSON = {"type": "json_object"}
BY_SCHEMA = {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def _tool_loop(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": "42"}]


ANTHROPIC = {
    "system": FRENCH["content"],
    "messages": [
        *HI,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "42"}]},
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
}
RESPONSES = {
    "instructions": FRENCH["content"],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "42"},
    ],
}
CHAT = {"messages": [*HI, *_tool_loop("c")], "tools": TOOLS, "tool_choice": CHOICE, "response_format": BY_SCHEMA}
CHAT |= {"temperature": 0.3, "max_completion_tokens": 9, "seed": 7, "stop": ["\n"]}
BASE64 = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
SENT = {
    "anthropic": (ANTHROPIC, {"messages": [FRENCH, *HI, *_tool_loop("t")], "tools": TOOLS}),
    "responses": (RESPONSES, {"messages": [FRENCH, *HI, *_tool_loop("c")]}),
    "litellm": (
        {"messages": HI, "model_parameters": {"tools": TOOLS, "response_format": AS_JSON}},
        {"messages": HI, "tools": TOOLS, "response_format": AS_JSON},
    ),
    "chat": (CHAT, CHAT),
    "openai batch": ({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": CHAT}, CHAT),
    "responses batch": (
        {
            "url": "/v1/responses",
            "body": {"model": "old", "instructions": FRENCH["content"], "input": "hi", "max_output_tokens": 9}
            | {"tools": [{"type": "function", "name": "f", "parameters": SCHEMA}], "reasoning": {"effort": "low"}}
            | {"text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA}}},
        },
        {"messages": [FRENCH, *HI], "tools": TOOLS, "response_format": BY_SCHEMA}
        | {"max_tokens": 9, "reasoning_effort": "low"},
    ),
    "anthropic batch": (
        {
            "params": {"system": [{"type": "text", "text": FRENCH["content"]}], "stop_sequences": ["."]}
            | {"messages": [{"role": "user", "content": [BASE64]}], "tools": ANTHROPIC["tools"]}
            | {"tool_choice": {"type": "tool", "name": "f"}}
        },
        {"messages": [FRENCH, {"role": "user", "content": [IMAGE]}], "tools": TOOLS, "tool_choice": CHOICE}
        | {"stop": ["."]},
    ),
    "gemini": (
        {"contents": [{"role": "user", "parts": [{"text": "hi"}]}], "generationConfig": {"topP": 0.5}}
        | {"systemInstruction": {"parts": [{"text": FRENCH["content"]}]}},
        {"messages": [FRENCH, *HI], "top_p": 0.5},
    ),
    "a plain prompt": (
        {"prompt": "hi", "System Prompt": FRENCH["content"], "tools": TOOLS, "top_p": 0.5},
        {"messages": [FRENCH, *HI], "tools": TOOLS, "top_p": 0.5},
    ),
    "langchain": ({"messages": [{"type": "human", "content": "hi"}]}, {"messages": HI}),
    "a log of collect": (
        {"prompt": "hi", "settings": json.dumps({"system": FRENCH["content"], "max_tokens": 9, "draw": 0})},
        {"messages": [FRENCH, *HI], "max_tokens": 9},
    ),
    "calls without ids": (
        {
            "messages": [
                *HI,
                {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]},
                {"role": "tool", "content": "42"},
            ]
        },
        {"messages": [*HI, *_tool_loop("call_1_0")]},
    ),
    "option columns": (
        {"question": "Which?", "A": "0", "B": "None", "C": ""},
        {"messages": chat("Which?\nA. 0\nB. None")},
    ),
    "nested options": (
        {"question": "Which?", "options": {"A": "x", "B": "y"}},
        {"messages": chat("Which?\nA. x\nB. y")},
    ),
    "numbered options": ({"question": "Who?", "option1": "x", "option2": "y"}, {"messages": chat("Who?\nA. x\nB. y")}),
    "options from 0": ({"question": "Who?", "ending0": "x", "ending1": "y"}, {"messages": chat("Who?\nA. x\nB. y")}),
    "stated options": ({"question": "1) x 2) y", "option1": "x", "option2": "y"}, {"messages": chat("1) x 2) y")}),
    "a bare schema": (
        {"prompt": "hi", "json_schema": SCHEMA},
        {"messages": HI, "response_format": BY_SCHEMA | {"json_schema": {"name": "response", "schema": SCHEMA}}},
    ),
    "a named schema": (
        {"prompt": "hi", "json_schema": BY_SCHEMA["json_schema"]},
        {"messages": HI, "response_format": BY_SCHEMA},
    ),
}


def _asked(upstream):
    ours = ("model", "logprobs", "top_logprobs")
    return [{name: value for name, value in seen.body.items() if name not in ours} for seen in upstream.seen]


@pytest.mark.parametrize("name", SENT)
def test_a_rows_whole_request_is_sent_and_logged(collect, upstream, name):
    row, request = SENT[name]
    write_lines(Path("p.jsonl"), [row])
    config = write_config(upstream, tiny={"protocols": ["chat"]})
    collect(*config, prompts="p.jsonl", models=[]).ok()
    assert _asked(upstream) == [request]
    assert collect(*config, prompts="p.jsonl", models=[]).json["calls"] == 0
    (line,) = lines_of("log.jsonl")
    if "row_protocol" in line:  # which holds the request in that protocol
        return
    logged = {"messages": line.get("messages") or chat(line["prompt"])} | json.loads(line["row_settings"])
    assert logged | ({"tools": line["tools"]} if "tools" in line else {}) == request


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_a_request_is_read_from_any_kind_of_table(collect, upstream, suffix):
    rows = [{"body": {"messages": HI, "tools": TOOLS}, "system": FRENCH["content"], "temperature": 0.5}]
    rows.append({"body": {"messages": chat("bye")}})
    frame = pd.DataFrame(rows)
    if suffix == "csv":
        frame.assign(body=frame["body"].map(json.dumps)).to_csv("p.csv", index=False)
    elif suffix == "parquet":
        frame.to_parquet("p.parquet")
    else:
        Path("p.json").write_text(json.dumps(rows))
    collect(prompts=f"p.{suffix}", models=["tiny"]).ok()
    expected = [{"messages": chat("bye")}, {"messages": [FRENCH, *HI], "tools": TOOLS, "temperature": 0.5}]
    assert sorted(_asked(upstream), key=len) == expected


def test_a_schema_keeps_its_order_its_nulls_and_its_dots(collect, upstream):
    properties = [{"a": SCHEMA, "b": SCHEMA}, {"b": {"default": None}, "x.y": SCHEMA, "a": SCHEMA}]
    formats = [{"type": "json_schema", "json_schema": {"name": "r", "schema": {"properties": p}}} for p in properties]
    write_lines(Path("p.jsonl"), [{"prompt": "hi", "response_format": wanted} for wanted in formats])
    collect(prompts="p.jsonl", models=["tiny"]).ok()
    assert {json.dumps(seen.body["response_format"]) for seen in upstream.seen} == set(map(json.dumps, formats))


def _said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": HI, "tools": [{"functionDeclarations": [{"name": "f"}]}]}, "functionDeclarations"),
        ({"messages": HI, "tools": "search, calculator"}, "--ignore 'tools'"),
        ({"messages": HI, "metadata": {"tools": TOOLS}}, "'metadata.tools' may be a part of the request"),
        ({"messages": HI, "tools": TOOLS, "kwargs": {"tools": [{"name": "g"}]}}, "differently from 'tools'"),
        ({"messages": HI, "previous_response_id": "resp_1"}, "only its provider has"),
        ({"messages": HI, "thinking": {"type": "enabled", "budget_tokens": 2000}}, "thinking"),
        ({"messages": HI, "prompt": {"id": "pmpt_1"}}, "only its provider has"),
        ({"messages": HI, "temperature": 31}, "--ignore 'temperature'"),
        ({"messages": HI, "images": ["a.png"]}, "--image"),
        (_said({"type": "document", "source": {"type": "url"}}), "'document'"),
        (_said({"type": "input_image", "file_id": "file_1"}), "neither a URL nor its data"),
        ({"messages": [*HI, {"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
    ],
)
def test_what_cannot_be_sent_is_refused_before_any_call(collect, upstream, row, words):
    write_lines(Path("p.jsonl"), [{"messages": HI}, row])
    collect(*write_config(upstream, tiny={"protocols": ["chat"]}), prompts="p.jsonl").refused("row 2", words)
    assert (upstream.seen, Path("log.jsonl").exists()) == ([], False)


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ({"question": "Which?", "hint": "A map.", "A": "x", "B": "y"}, "--text hint --text question"),
        ({"question": "Which?", "choices": {"text": ["x", "y"]}}, "--text question --text choices.text"),
        ({"question": "Which?", "endings": ["x", "y"]}, "--text question --text endings"),
        ({"prompt": "hi", "messages": [FRENCH, *HI]}, "--text messages"),
    ],
)
def test_a_column_that_may_belong_to_the_prompt_is_asked_about(collect, upstream, row, flags):
    write_lines(Path("p.jsonl"), [row])
    collect(prompts="p.jsonl").refused(flags)
    collect(*flags.split(), prompts="p.jsonl", models=["tiny"]).ok()
    (messages,) = (request["messages"] for request in _asked(upstream))
    assert messages == row.get("messages") or messages[0]["content"].endswith("Which?\nA. x\nB. y")


@pytest.mark.parametrize("columns", [("answer_a", "answer_b"), ("answerA", "answerB"), ("sol1", "sol2")])
def test_columns_that_may_be_options_or_references_are_asked_about(collect, upstream, cli, columns):
    write_lines(Path("p.jsonl"), [{"question": "Which?", columns[0]: "x", columns[1]: "y", "gold": "y"}])
    flags = f"--text question --text {columns[0]} --text {columns[1]}"
    collect(prompts="p.jsonl").refused(flags)
    assert "the models do not see that" in collect("--text", "question", "--dry-run", prompts="p.jsonl").ok().err
    upstream.says = lambda model, body: Said("B")
    collect(*flags.split(), prompts="p.jsonl", models=["tiny"]).ok()
    assert prompt_of(upstream.seen[0].body).split() == ["Which?", "A.", "x", "B.", "y"]
    assert _accuracy(cli) == 1


def _accuracy(cli):
    graded = cli("grade", "log.jsonl", "--reference", "gold", "--out", "g.jsonl", "--json").json
    return graded["models"]["tiny"]["accuracy"]


@pytest.mark.parametrize("references", [(1, 2), (0, 1), "AB", ("Paris", "Rome")])
def test_numbered_options_are_graded_by_any_kind_of_reference(collect, upstream, cli, references):
    options = {"option1": "Paris", "option2": "Rome"}
    rows = zip(("France?", "Italy?"), references, strict=True)
    write_lines(Path("p.jsonl"), [{"question": question, "gold": gold} | options for question, gold in rows])
    upstream.says = lambda model, body: Said(prompt_of(body).splitlines()[1 + ("Italy" in prompt_of(body))])
    collect(prompts="p.jsonl", models=["tiny"]).ok()
    assert _accuracy(cli) == 1


def test_the_columns_that_are_not_sent_are_named_before_any_call(collect):
    body = {"messages": HI, "tools": TOOLS, "user": "u"}
    write_lines(Path("p.jsonl"), [{"body": body, "table": "a,b", "meta": {"a": 1, "b": 2}, "system": "Be brief."}])
    assert "do not see 'body.user', 'table', 'meta';" in collect("--dry-run", prompts="p.jsonl").ok().err


def test_columns_of_data_are_not_taken_for_parts_of_the_request(collect, upstream):
    rows = [{"prompt": "Add a and b", "a": 2, "b": 3, "seed": 5, "reasoning": "2 + 3", "function": "def f(): ..."}]
    write_lines(Path("p.jsonl"), [rows[0] | {"system": "billing", "tool_choice": "auto"}])
    result = collect("--ignore", "system", prompts="p.jsonl", models=["tiny"]).ok()
    assert _asked(upstream) == [{"messages": chat("Add a and b")}]
    assert "do not hold 'seed'" in result.err
    assert "'a', 'b' are treated as data" in result.err
    assert lines_of("log.jsonl")[0]["system"] == "billing"
    collect("--ignore", "sistem", prompts="p.jsonl").refused("no column 'sistem'")


def test_what_the_prompt_already_states_is_not_repeated(collect, upstream):
    messages = [FRENCH, *chat("Which?\n(A) x\n(B) y")]
    write_lines(Path("p.jsonl"), [{"messages": messages, "system": FRENCH["content"], "A": "x", "B": "y"}])
    collect(prompts="p.jsonl", models=["tiny"]).ok()
    assert _asked(upstream) == [{"messages": messages}]


def test_the_log_keeps_the_choices_that_it_lettered(collect):
    write_lines(Path("p.jsonl"), [{"question": "Which?", "choices": ["x", "y"], "answer": 1}])
    collect("--text", "question", "--text", "choices", prompts="p.jsonl", models=["tiny"]).ok()
    assert lines_of("log.jsonl")[0].items() >= {"prompt": "Which?\nA. x\nB. y", "choices": ["x", "y"]}.items()


def test_flags_go_before_a_rows_settings_but_the_lower_token_limit_holds(collect, upstream):
    rows = [{"prompt": "hi", "temperature": 1, "max_completion_tokens": limit} for limit in (5, 5000)]
    write_lines(Path("p.jsonl"), rows)
    collect("--temperature", 0, "--max-tokens", 50, prompts="p.jsonl", models=["tiny"]).ok()
    asked = sorted(_asked(upstream), key=lambda request: request["max_tokens"])
    assert asked == [{"messages": HI, "temperature": 0, "max_tokens": limit} for limit in (5, 50)]


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"response_format": AS_JSON}])
def test_a_row_that_now_says_something_else_is_not_mixed_in(collect, change):
    write_lines(Path("p.jsonl"), [{"id": "a", "prompt": "hi"}])
    collect(prompts="p.jsonl").ok()
    write_lines(Path("p.jsonl"), [{"id": "a", "prompt": "hi"} | change])
    collect(prompts="p.jsonl").refused("have changed")


def test_a_log_that_was_begun_without_the_system_prompt_goes_on_alike_and_says_so(collect, upstream):
    write_lines(Path("p.jsonl"), [{"id": name, "prompt": "hi", "system": "Be brief."} for name in "ab"])
    settings = json.dumps({"upstream model": "tiny", "draw": 0, "logprob_kind": "mean"})
    line = {"answer_log": 1, "id": "a", "model": "tiny", "sample": 0, "prompt": "hi", "response": "Hello"}
    write_lines(Path("log.jsonl"), [line | {"input_digest": digest([HI, None]), "settings": settings}])
    for _ in range(2):
        assert "collect into another --out" in collect(prompts="p.jsonl", models=["tiny"]).ok().err
    assert _asked(upstream) == [{"messages": HI}]


def test_unusable_answers_are_logged_and_counted(collect, cli, upstream):
    wrong_call = {"id": "c", "type": "function", "function": {"name": "g", "arguments": "{}"}}

    def says(model, body):
        if model == "big":
            return Said("{}")
        return Said(None, tool_calls=[wrong_call]) if "tools" in body else Said("no JSON")

    upstream.says = says
    rows = [{"prompt": "json", "response_format": AS_JSON}, {"prompt": "tool", "tools": TOOLS}, {"prompt": "free"}]
    write_lines(Path("p.jsonl"), rows)
    models = collect(prompts="p.jsonl").json["models"]
    assert (models["tiny"]["unusable"], "unusable" in models["big"]) == (2, False)
    causes = {(line["model"], line["prompt"]): line["unusable"] for line in lines_of("log.jsonl") if "unusable" in line}
    assert causes == {("tiny", "json"): "invalid-json", ("tiny", "tool"): "unknown-tool"}
    text = cli("collect", "p.jsonl", *upstream.flags("tiny", "big"), "--out", "log.jsonl").ok().out
    assert ("Answers of tiny that are plainly unusable: 2 of 3." in text, text.count("unusable:")) == (True, 1)
