"""The server as the official client sees it."""

import json
import re
from pathlib import Path

import openai
import pytest

from router_heads import ImportSettings, PlanRouter, SearchSettings, auto
from tests.conftest import ROOT
from tests.support.servers import chat
from tests.support.upstreams import Said

SUM = "Add 900 and 17, café style"
FACT = "Name fact 902,\nplease"
RIDDLE = 'A "riddle"; number 901'
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}


def test_a_direct_plan_makes_one_call_and_passes_on_what_it_does_not_know(direct, upstream):
    server = direct()
    more = {"tools": [TOOL], "response_format": {"type": "json_object"}}
    for prompt, model in ((SUM, "tiny"), (FACT, "mid"), (RIDDLE, "big")):
        upstream.seen.clear()
        headers, reply = server.ask(prompt, **more, extra_body={"top_k": 3})
        assert (headers["x-router-model"], headers["x-router-decision"]) == (model, "routed")
        assert (reply.choices[0].message.content, reply.novel) == (f"{model} says hello", {"a": 1})
        assert [seen.body for seen in upstream.seen] == [{"model": model, "messages": chat(prompt), "top_k": 3, **more}]


def test_a_router_of_plain_prompts_reads_the_last_user_turn(direct):
    earlier = [{"role": "system", "content": RIDDLE}, *chat(RIDDLE), {"role": "assistant", "content": RIDDLE}]
    assert direct().text([*earlier, *chat([{"type": "text", "text": SUM}])]) == "tiny says hello"


def test_a_stream_is_relayed_as_it_comes(direct, upstream):
    upstream.faults["tiny"] = "pauses"
    stream = direct().ask(SUM, stream=True, stream_options={"include_usage": True})[1]
    assert next(stream).choices[0].delta.content == "tiny"  # while the upstream has not finished
    upstream.release()
    *chunks, last = stream
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == " says hello"
    assert (last.choices, last.usage.total_tokens, upstream.called) == ([], 15, ["tiny"])


def test_a_client_that_asks_for_no_usage_gets_no_chunk_without_choices(direct, upstream):
    server = direct()
    for fault in (None, "does not stream"):
        upstream.faults["tiny"] = fault
        chunks = list(server.ask(SUM, stream=True)[1])
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "tiny says hello"
        assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_named_model_is_asked_directly_and_an_unknown_one_is_refused(direct, upstream):
    server = direct()
    headers, reply = server.ask(SUM, "big")
    assert (headers["x-router-decision"], reply.model, upstream.called) == ("named", "big", ["big"])
    assert [model.id for model in server.openai.models.list()] == ["router", "tiny", "mid", "big"]
    assert server.openai.models.retrieve("mid").id == "mid"
    with pytest.raises(openai.NotFoundError, match="'router'"):
        server.ask(SUM, "gpt-9")


@pytest.mark.parametrize("stream", [False, True])
def test_a_cascade_gives_only_the_answer_that_it_keeps_with_the_usage_of_all(cascade, upstream, stream):
    server = cascade()
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    for prompt, called, decision in (("easy", ["tiny"], "routed"), ("hard", ["tiny", "big"], "escalated")):
        upstream.seen.clear()
        headers, reply = server.ask(prompt, **options)
        parts = list(reply) if stream else [reply]
        choices = [choice for part in parts for choice in part.choices]
        text = "".join((choice.delta if stream else choice.message).content or "" for choice in choices)
        assert (text, upstream.called) == (f"{called[-1]} says hello", called)
        assert (headers["x-router-called"], headers["x-router-decision"]) == (",".join(called), decision)
        assert parts[-1].usage.total_tokens == 15 * len(called)
        assert [bool(seen.body.get("logprobs")) for seen in upstream.seen] == [True, False][: len(called)]
        assert not any(choice.logprobs for choice in choices)
    assert server.ask("easy", logprobs=True)[1].choices[0].logprobs.content[0].logprob == -0.01


def test_a_kept_tool_call_reaches_the_clients_stream_helper_whole(cascade, upstream):
    upstream.says = lambda model, body: Said(None, finish_reason="tool_calls", tool_calls=[TOOL_CALL])
    with cascade().openai.chat.completions.stream(model="router", messages=chat("easy"), tools=[TOOL]) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("add", {"a": 1})


@pytest.mark.parametrize("fault", ["no logprobs", "refuses logprobs"])
def test_without_logprobs_it_escalates_and_says_so(cascade, upstream, fault):
    upstream.faults["tiny"] = fault
    server = cascade()
    headers, reply = server.ask("easy")
    assert (reply.model, headers["x-router-decision"]) == ("big", "no-logprobs")
    assert "tiny gave no log-probabilities" in server.output


@pytest.mark.parametrize(("kind", "model"), [("first", "tiny"), ("mean", "tiny"), ("sum", "big")])
def test_the_operator_names_a_kind_of_logprob_that_the_log_did_not(exported, serve, upstream, kind, model):
    upstream.says = lambda model, body: Said(model, [-0.05] * 40)
    assert serve(exported("unknown kind"), *upstream.flags("tiny", "big"), "--logprob-kind", kind).text("x") == model


def test_a_self_check_is_a_second_question_whose_tokens_count(exported, serve, upstream):
    def says(model, body):
        if len(body["messages"]) == 1:
            return Said(model)
        return Said("Y", [-2.0 if body["messages"][0]["content"] == "hard" else -0.02])

    upstream.says = says
    Path("c.yaml").write_text("upstreams: {tiny: {logprob_kind: self-check, self_check: {prompt: 'Right?', token: Y}}}")
    server = serve(exported("unknown kind"), *upstream.flags("tiny", "big"), "--config", "c.yaml")
    assert [server.text("easy"), server.text("hard")] == ["tiny", "big"]
    assert upstream.seen[1].body["messages"][1:] == [{"role": "assistant", "content": "tiny"}, *chat("Right?")]
    assert server.ask("easy")[1].usage.total_tokens == 30


def test_the_decision_alone_calls_no_model(cascade, upstream):
    server = cascade()

    def decide(**more):
        return server.http.post("/v1/decide", json={"messages": chat("x"), **more}).json()

    assert decide() == {"model": "tiny", "call": True, "final": False, "needs": ["logprob"]}
    assert decide(answers={"tiny": {"logprob": -0.02}}) == {"model": "tiny", "call": False, "final": True, "needs": []}
    assert [decide(answers={"tiny": {"logprob": value}})["model"] for value in (-2, -100, None)] == ["big"] * 3
    for answers in (
        {"tiny": "text alone"},
        {"tiny": {"logprob": "high"}},
        {"tiny": {"logprob": {}}},
        [1],
        {"Tiny": {}},
    ):
        assert decide(answers=answers)["error"]["type"] == "invalid_request_error"
    assert upstream.seen == []


def test_a_header_picks_another_budget(exported, serve, upstream):
    server = serve(exported("pair"), *upstream.flags("small", "large"))
    assert [server.text(SUM), server.text(RIDDLE)] == ["large says hello", "small says hello"]
    assert server.text(SUM, extra_headers={"x-router-budget": "0"}) == "small says hello"
    assert server.text(RIDDLE, extra_headers={"x-router-budget": "100"}) == "large says hello"
    assert len(upstream.seen) == 4
    for name, value in (("budget", "101"), ("budget", "0.2"), ("budget", "nan"), ("within", "1")):
        with pytest.raises(openai.BadRequestError, match="budget"):
            server.text(SUM, extra_headers={f"x-router-{name}": value})


def test_a_tolerance_whose_plan_lacks_an_upstream_is_told_at_the_start_and_refused(exported, serve, upstream, cli):
    cli("serve", exported("mix"), *upstream.flags("big")).refused("calls 'tiny', 'big'", "no upstream for 'tiny'")
    PlanRouter.load("router").with_tolerance(0).save("strict")
    server = serve("strict", *upstream.flags("big"))
    assert "refused if its plan calls 'tiny'" in server.output
    assert server.text(SUM) == "big says hello"
    with pytest.raises(openai.BadRequestError, match="within 5 calls .*tiny.*, which this server cannot reach"):
        server.text(SUM, extra_headers={"x-router-within": "5"})


def test_a_config_gives_each_upstream_its_name_key_and_price(exported, serve, upstream, monkeypatch):
    monkeypatch.setenv("BIG_KEY", "sk-of-big")
    upstreams = {
        "tiny": {"url": upstream.url, "price": {"call": 0.5}},
        "mid": {"url": f"{upstream.url}/", "price": {"input": 1, "output": 0}},
        "big": {
            "url": upstream.url,
            "model": "acme/big-2",
            "key_env": "BIG_KEY",
            "price": {"input": 1e6, "output": 2e6},
        },
    }
    Path("c.yaml").write_text(json.dumps({"upstreams": upstreams}))
    server = serve(exported("direct"), "--config", "c.yaml")
    assert [server.text(SUM), server.text(RIDDLE)] == ["tiny says hello", "acme/big-2 says hello"]
    assert [seen.headers.get("Authorization") for seen in upstream.seen] == [None, "Bearer sk-of-big"]
    health = server.health
    assert (health["cost"], health["reference_cost"]) == (20.5, 40)
    assert health["saving"] == pytest.approx(1 - 20.5 / 40)


def test_metrics_show_calls_cost_saving_latency_and_drift(direct):
    from prometheus_client.parser import text_string_to_metric_families

    server = direct()
    for _ in range(150):
        server.text(RIDDLE, extra_headers={"x-router-category": "secret-category"})
    text = server.http.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert found["router_calls_total", "big", "reply", "ok"] == found[("router_request_seconds_count",)] == 150
    assert found["router_cost_total", "big", "reply"] == pytest.approx(150 * 100, rel=0.02)
    assert (found[("router_saving",)], found[("router_drifted",)]) == (pytest.approx(0), 1)
    assert "secret" not in text


def test_the_first_screen_of_the_docs_gives_a_served_answer(serve, upstream, capsys):
    settings = ImportSettings(encoder="hashing", prices=ROOT / "examples/simulated_prices.csv")
    auto(ROOT / "examples/simulated_pool.csv", "shop", settings, SearchSettings(within=2), out="router")
    commands, client = re.findall(r"```(?:sh|py)\n(.*?)```", (ROOT / "docs/reference/serve.md").read_text(), re.DOTALL)[
        :2
    ]
    flags = commands.partition("router-heads serve")[2].replace("\\", "")
    server = serve(*re.sub(r"http://\S+", upstream.url, flags).split())
    exec(client.replace("http://127.0.0.1:8000", server.url))
    assert capsys.readouterr().out.endswith("says hello\n")
