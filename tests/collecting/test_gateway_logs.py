"""`collect` on the logs of gateways: requests go out as they were, and logged answers are not bought again."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from tests.collecting.caching_provider import write_config
from tests.support.gateways import payload
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import prompt_of

WRITTEN = Path(__file__).parent / "gateway_logs"
SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Tells the weather.", "parameters": SCHEMA}}
]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"town": "Oslo"}'}}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}}
RIVER = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a river."}]


@pytest.fixture
def collect(cli, upstream):
    def run(source, *flags, models=("tiny",), **options):
        if isinstance(source, list):
            write_lines(Path("gateway.jsonl"), source)
            source = "gateway.jsonl"
        config = write_config(upstream, **{model: {"protocols": ["chat"]} | options for model in models})
        return cli("collect", source, *config, "--out", "log.jsonl", "--json", *flags)

    return run


def logged(model):
    return [line for line in lines_of("log.jsonl") if line["model"] == model]


def observations(snake_case=False):
    """What Langfuse's library logged, in the columns of an export."""
    document = json.loads((WRITTEN / "langfuse_sdk_spans.json").read_text())
    for span in (span for scope in document["resourceSpans"][0]["scopeSpans"] for span in scope["spans"]):
        given = {pair["key"].removeprefix("langfuse.observation."): pair["value"] for pair in span["attributes"]}
        given = {name: value.get("stringValue") for name, value in given.items()}
        row = {
            "id": span["spanId"],
            "trace_id": span["traceId"],
            "type": given["type"].upper(),
            "level": given.get("level", "DEFAULT"),
            "provided_model_name": given["model.name"],
            "model_parameters": given["model.parameters"],
            "input": given["input"],
            "output": given.get("output"),
            "metadata": {"response_format": given.get("metadata.response_format")},
            "usage_details": {"input": 600, "input_cached_tokens": 400, "output": 100, "total": 1100},
            "cost_details": {"total": 0.003},
        }
        yield row if snake_case else {name[0] + name.title().replace("_", "")[1:]: cell for name, cell in row.items()}


def _saved(name):
    if name == "langfuse.json":
        Path(name).write_text(json.dumps({"data": list(observations()), "meta": {"page": 1}}))
    elif name == "langfuse.jsonl":
        write_lines(Path(name), observations(snake_case=True))
    elif name == "langfuse.csv":
        frame = pd.DataFrame(observations())
        frame.map(lambda cell: json.dumps(cell) if isinstance(cell, dict) else cell).to_csv(name, index=False)
    elif name == "spend.csv":
        frame = pd.DataFrame(lines_of(WRITTEN / "litellm_spend_logs.jsonl")).rename(columns=str.upper)
        frame.to_csv(name, index=False, sep=";", decimal=",")
    elif name == "payloads.json.gz":
        Path(name).write_bytes(gzip.compress(json.dumps(lines_of(WRITTEN / "litellm_payloads.jsonl")).encode()))
    elif name == "bucket":
        Path(name, "2026-01-01").mkdir(parents=True)
        for number, line in enumerate(lines_of(WRITTEN / "litellm_payloads.jsonl")):
            Path(name, "2026-01-01", f"{number}.json").write_text(json.dumps(line))
    else:
        return WRITTEN / name
    return name


@pytest.mark.parametrize(
    "name",
    [
        *("litellm_payloads.jsonl", "litellm_spend_logs.jsonl", "spend.csv", "payloads.json.gz", "bucket"),
        *("openllmetry.json", "langfuse.json", "langfuse.jsonl", "langfuse.csv"),
    ],
)
def test_each_tools_log_gives_the_requests_and_answers_that_went_through_it(collect, upstream, name):
    of_the_logged_model = "gpt-4o,2.5,1.25,10\n" if name == "openllmetry.json" else ""  # spans have no cost
    Path("prices.csv").write_text(f"model,input,cached_input,output\n{of_the_logged_model}tiny,1,1,1\n")
    result = collect(_saved(name), "--prices", "prices.csv").json
    (model,) = result["models"].keys() - {"tiny"}
    assert model.startswith("gpt-4o")
    assert set(upstream.called) == {"tiny"}
    sent = {
        seen.body["messages"][-1]["content"]: {
            field: value for field, value in seen.body.items() if field not in ("model", "logprobs", "top_logprobs")
        }
        for seen in upstream.seen
    }
    assert sent["Name a river."] == {"messages": RIVER, "temperature": 0.2, "max_tokens": 50}
    assert sent["What is the weather in Oslo?"]["tools"] == sent["Rain."]["tools"] == TOOLS
    _, call, told = sent["Rain."]["messages"]
    assert (call["tool_calls"], told["tool_call_id"]) == ([CALL], "call_1")
    assert sent["Add 2 and 3."]["response_format"]["json_schema"]["schema"] == SUM
    assert sent["Name some mountains."]["messages"][0]["content"] == "Be brief."
    assert sent.keys().isdisjoint(["Fail.", "a b"])

    lines = logged(model)
    answers = {"The Nile.", 'weather({"town": "Oslo"})', "It rains.", '{"sum": 5}', "The Alps."}
    assert {line["response"] for line in lines} == answers
    assert {(line["input_tokens"], line["cached_tokens"], line["output_tokens"]) for line in lines} == {
        (1000, 400, 100)
    }
    assert [line["cost"] for line in lines] == pytest.approx([0.003] * len(lines))
    assert all(line["fair"] for line in lines)
    assert len({line["session"] for line in lines if "session" in line}) == 1
    assert result["spent"] == pytest.approx(len(sent) * 15e-6)


def test_requests_whose_tools_were_not_logged_are_left_out_and_the_sample_is_called_unfair(collect, upstream):
    finished = collect(WRITTEN / "opentelemetry_openai_v2.json")
    assert "2 that use tools whose definitions were not logged" in finished.json["warnings"][0]
    assert "lack its schema" in finished.err
    assert not any("Oslo" in json.dumps(seen.body) for seen in upstream.seen)
    assert len(upstream.seen) >= 3


def test_spans_with_numbered_attributes_are_read(collect, upstream):
    attributes = {
        "llm.request.type": "chat",
        "gen_ai.request.model": "grand",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Oslo?",
        "llm.request.functions.0.name": "weather",
        "llm.request.functions.0.description": "Tells the weather.",
        "llm.request.functions.0.parameters": json.dumps(SCHEMA),
        "gen_ai.completion.0.tool_calls.0.name": "weather",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"town": "Oslo"}',
    }
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    pairs.append({"key": "gen_ai.usage.prompt_tokens", "value": {"intValue": "12"}})
    collect([{"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1", "attributes": pairs}]}]}]}]).ok()
    assert upstream.seen[0].body["tools"] == TOOLS
    (line,) = logged("grand")
    assert (line["response"], line["input_tokens"]) == ('weather({"town": "Oslo"})', 12)
    assert line.keys().isdisjoint(["cost", "output_tokens"])


def test_a_request_of_messages_goes_out_in_that_protocol(cli):
    from tests.support.protocols import ThreeProtocols

    provider = ThreeProtocols()
    try:
        for name in ("litellm_payloads.jsonl", "litellm_spend_logs.jsonl"):
            cli("collect", WRITTEN / name, *provider.flags("tiny"), "--logged-model", "claude", "--out", name).ok()
    finally:
        provider.close()
    request = {"model": "tiny", "max_tokens": 99, "system": "Be brief."}
    request |= {"messages": [{"role": "user", "content": "Name a lake."}]}
    assert [seen.body for seen in provider.seen] == [
        request | {"tools": [{"name": "map", "input_schema": {"type": "object"}}]}
    ] * 2


def _conversation(number, turns):
    history = []
    for turn in range(turns):
        call = payload(f"{number}-{turn}", f"Turn {turn} of talk number {number}.", history=history)
        history = [*call["messages"], call["response"]["choices"][0]["message"]]
        yield call


def test_whole_conversations_are_drawn_and_a_higher_limit_extends_the_sample(collect, upstream):
    calls = [call for number in range(20) for call in _conversation(number, 3)]
    dry = collect(calls, "--limit", 16, "--dry-run", models=("tiny", "grand")).json
    assert {model: (each["calls"], each["output_tokens"]) for model, each in dry["estimates"].items()} == {
        "tiny": (15, 15 * 30)
    }
    assert not upstream.seen
    assert not Path("log.jsonl").exists()
    first = collect(calls, "--limit", 16)
    assert "About to make 15 calls to tiny" in first.err
    assert first.json["fair_sample"] == first.json["models"]["grand"]["from_log"] == 15
    assert set(pd.Series([line["session"] for line in logged("tiny")]).value_counts()) == {3}
    assert collect(calls[::-1] * 2, "--limit", 30, models=("tiny", "grand")).json["fair_sample"] == 30
    assert upstream.called == ["tiny"] * 30


def test_no_credential_and_no_field_of_the_gateway_is_sent_or_logged(collect, upstream):
    key = "sk-" + "secret" * 5
    body = {"model": "grand", "messages": RIVER, "api_key": key, "fallbacks": ["other"], "litellm_session_id": "s"}
    body |= {"metadata": {"headers": {"authorization": key}}, "extra_body": {"top_k": 5, "x_api_key": key}}
    searching = payload(1, model_parameters={"tools": [{"type": "web_search_preview"}]})
    collect([payload(0, proxy_server_request=json.dumps(body), api_key=key), searching]).ok()
    (seen,) = upstream.seen
    assert seen.body.keys() - {"logprobs", "top_logprobs"} == {"model", "messages", "top_k"}
    assert "secret" not in Path("log.jsonl").read_text()


SHARED = [payload(number) if number % 4 else payload(number, model="mini", response_cost=0.001) for number in range(40)]


def test_of_shared_traffic_only_the_main_models_part_is_taken_and_auto_says_so(collect, upstream, cli):
    result = collect(SHARED).json
    assert (result["prompts"], set(result["models"])) == (30, {"tiny", "grand"})
    assert "is not a fair sample of it: 25% went to 'mini'" in result["warnings"][0]
    write_lines(Path("graded.jsonl"), [line | {"correct": 1} for line in lines_of("log.jsonl")])
    pool = cli("import", "graded.jsonl", "--pool", "--name", "part", "--encoder", "hashing", "--json").json
    assert result["warnings"][0] in pool["warnings"]


def test_with_upstreams_the_gaps_of_shared_traffic_are_bought(collect, upstream):
    result = collect(SHARED, models=("mini", "grand")).json
    assert "not a fair sample" in result["warnings"][0]
    assert result["fair_sample"] == 40
    asked = {(seen.model, prompt_of(seen.body)) for seen in upstream.seen}
    assert asked == {("mini" if n % 4 else "grand", f"Tell me of island {n}.") for n in range(40)}


def test_an_upstream_is_known_by_the_model_that_it_asks_for(collect, upstream):
    calls = [payload(number, model="gpt-4o-2024-08-06") for number in range(3)]
    assert collect(calls, models=("large",), model="gpt-4o").json["models"]["large"]["from_log"] == 3
    assert not upstream.seen


@pytest.mark.parametrize(("flags", "options"), [(["--system", "Be rude."], {}), ([], {"set": {"top_p": 0.5}})])
def test_a_logged_answer_does_not_stand_for_another_request(collect, upstream, flags, options):
    config = {"protocols": {"chat": options}} if options else {}
    result = collect([payload(0)], *flags, models=("grand",), **config).json
    assert "requested again" in result["warnings"][0]
    assert upstream.called == ["grand"]


def test_a_cost_of_0_is_unknown_and_calls_that_no_model_answered_are_left_out(collect):
    calls = [payload(0, response_cost=0), payload(1, cache_hit=True), payload(2, status="failure", response={})]
    assert "1 that the gateway answered from its own cache and 1 that failed" in collect(calls).ok().err
    (line,) = logged("grand")
    assert "cost" not in line


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (payload(0, "redacted-by-litellm"), "turn_off_message_logging"),
        (payload(0, "A... (litellm_truncated skipped 900 chars) ...Z"), "1 that the logger shortened"),
        (payload(0, messages="{}"), "store_prompts_in_spend_logs"),
        (payload(0, call_type="aembedding"), "no call to a chat model"),
        (payload(0, call_type="aresponses", model_parameters={"previous_response_id": "r"}), "only their provider"),
    ],
)
def test_a_log_without_a_usable_call_is_refused_with_the_cause(collect, upstream, call, words):
    collect([call]).refused(words)
    assert not upstream.seen


def test_a_request_that_is_far_smaller_than_its_bill_gets_a_warning(collect):
    call = payload(0)
    assert "far more input" not in collect([call], "--dry-run").ok().err
    call["response"]["usage"] = {"prompt_tokens": 9000, "completion_tokens": 30}
    assert "far more input" in collect([call], "--dry-run").ok().err


def test_a_field_of_the_log_may_name_the_conversations(collect):
    calls = [payload(number, metadata={"ticket": f"t{number // 2}"}) for number in range(6)]
    collect(calls, "--session", "metadata.order").refused("No call")
    collect(calls, "--session", "metadata.ticket").ok()
    assert [line["session"] for line in logged("tiny")] == ["t0", "t0", "t1", "t1", "t2", "t2"]


def test_a_log_that_was_begun_from_the_file_as_a_table_goes_on_so(collect, upstream):
    calls = [payload(number) for number in range(4)]
    collect(calls, "--id", "id", "--limit", 2).ok()
    assert set(collect(calls, "--limit", 4).json["models"]) == {"tiny"}
    assert len(upstream.seen) == 4
