"""No request fails only because it was routed."""

import json
from pathlib import Path

import openai
import pytest

from tests.serving.test_api import RIDDLE, SUM, TOOL
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Events, chunk, until, whole
from tests.upstreams.provider_replies import ABOUT_THE_REQUEST, KEY_OR_CREDIT, MODERATION, error

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
THINKING = {"content": None, "reasoning_content": "Hm"}
LOG = ("--log", "log.jsonl", "--log-text")


def _set(upstream, **faults):
    upstream.faults = faults
    upstream.seen.clear()


def _finish_reason(server, stream):
    reply = server.ask(SUM, stream=stream)[1]
    return (list(reply)[-1] if stream else reply).choices[0].finish_reason


def _whole_or_streamed(message, finish_reason, **more):
    streamed = Events([chunk({"role": "assistant"}), chunk(message), chunk({}, finish_reason, USAGE, **more)])
    return lambda body: streamed if body.get("stream") else whole(message, finish_reason, USAGE, **more)


def test_any_4xx_of_a_cheap_model_gets_one_more_try_on_the_reference(direct, upstream):
    server = direct()
    for stream in (False, True):
        for name, refusal in (ABOUT_THE_REQUEST | KEY_OR_CREDIT).items():
            _set(upstream, tiny=refusal)
            assert server.text(SUM, stream=stream) == "big says hello", name
            assert upstream.called == ["tiny", "big"], name
            _set(upstream)
            server.text(SUM, "tiny")  # which ends any rest
        _set(upstream, tiny=400, big=error(422, "The reference's own words"))
        with pytest.raises(openai.UnprocessableEntityError, match="The reference's own words") as raised:
            server.text(SUM, stream=stream)
        assert (upstream.called, raised.value.response.headers["x-router-decision"]) == (["tiny", "big"], "failover")
    _set(upstream, big=error(400, "Use 'max_completion_tokens' instead."))
    with pytest.raises(openai.BadRequestError, match="max_completion_tokens"):
        server.text(RIDDLE, max_tokens=5)
    assert upstream.called == ["big"]  # and the client's request was not rewritten
    _set(upstream, tiny=400)
    with pytest.raises(openai.BadRequestError, match="tiny refuses"):
        server.text(SUM, "tiny")
    assert upstream.called == ["tiny"]
    _set(upstream, tiny=400, big=429)
    with pytest.raises(openai.RateLimitError):  # which tells the client to come back
        server.text(SUM)
    assert upstream.called == ["tiny", "big"]


def test_a_4xx_within_a_cascade_goes_to_the_reference_and_not_to_the_next_stage(exported, serve, upstream):
    server = serve(exported("three stages"), *upstream.flags("tiny", "mid", "big"))
    unsure = whole({"content": "Perhaps"}, logprobs={"content": [{"logprob": -2.5}]})
    _set(upstream, tiny=413)
    assert (server.text("x"), upstream.called) == ("big says hello", ["tiny", "big"])
    _set(upstream, tiny=unsure, mid=400)
    assert (server.text("x", stream=True), upstream.called) == ("big says hello", ["tiny", "mid", "big"])
    _set(upstream, tiny=whole(THINKING, "length", logprobs={"content": [{"logprob": -0.02}]}))
    assert (server.text("x"), upstream.called) == ("big says hello", ["tiny", "big"])  # though the plan kept it


def test_moderation_is_passed_on_and_taken_to_no_other_vendor(direct, upstream):
    server = direct(*LOG, "--shadow", 1)
    for stream in (False, True):
        for name, refusal in MODERATION.items():
            _set(upstream, tiny=refusal)
            with pytest.raises(openai.APIStatusError) as raised:
                server.text(SUM, stream=stream)
            assert (raised.value.status_code, raised.value.response.json()) == (refusal.status, refusal.body), name
            assert upstream.called == ["tiny"], name
        _set(upstream, tiny=_whole_or_streamed({"content": None}, "content_filter"))
        assert _finish_reason(server, stream) == "content_filter"
    _set(upstream, tiny=Events([b": OPENROUTER PROCESSING\n\n", MODERATION["OpenRouter"].body]))
    with pytest.raises(openai.PermissionDeniedError):
        server.text(SUM, stream=True)
    _set(upstream, tiny=Events([chunk({"content": "So"}), MODERATION["OpenRouter"].body]))
    with pytest.raises(openai.APIError, match=r"broke off \(moderated\)"):
        server.text(SUM, stream=True)
    assert {(line["end"], *line["called"]) for line in lines_of("log.jsonl")} == {("refused", "tiny")}
    assert upstream.called == ["tiny"]


def test_a_200_without_an_answer_fails_over(direct, upstream):
    server = direct(*LOG)
    failures = [
        ("provider-error", _whole_or_streamed({"content": ""}, "error")),
        ("provider-error", _whole_or_streamed({"content": ""}, None, error={"code": 502, "message": "Gone"})),
        ("provider-error", _whole_or_streamed(THINKING, "insufficient_system_resource")),
        ("empty", _whole_or_streamed({"content": "\n"}, "stop")),
        ("empty", _whole_or_streamed(THINKING, "length")),
    ]
    for stream in (False, True):
        for reason, fault in failures:
            _set(upstream, tiny=fault)
            headers, reply = server.ask(SUM, stream=stream)
            assert {part.model for part in (reply if stream else [reply])} == {"big"}
            assert (headers["x-router-decision"], headers["x-router-failed"]) == ("failover", f"tiny={reason}")
            assert lines_of("log.jsonl")[-1]["calls"][0]["output_tokens"] == 5  # it is billed all the same
        cut_off = lines_of("log.jsonl")[-1]["calls"][0]
        assert (cut_off["response"], cut_off.get("error")) == ("", None)  # to be graded as that model's answer
        for message in ({"refusal": "No."}, {"audio": {"id": "a", "data": "AA", "transcript": "Hi", "expires_at": 1}}):
            _set(upstream, tiny=_whole_or_streamed(message, "stop"))
            assert (_finish_reason(server, stream), upstream.called) == ("stop", ["tiny"])

        _set(upstream, **dict.fromkeys(["tiny", "mid", "big"], _whole_or_streamed(THINKING, "length")))
        assert (_finish_reason(server, stream), upstream.called) == ("length", ["tiny", "big", "mid"])
        _set(upstream, **dict.fromkeys(["tiny", "mid", "big"], _whole_or_streamed({}, "error")))
        with pytest.raises(openai.InternalServerError, match="provider-error"):
            server.text(SUM, stream=stream)
    _set(upstream, tiny=whole({"content": ""}))
    assert (server.text(SUM, "tiny"), upstream.called) == ("", ["tiny"])


def test_a_stream_shows_long_reasoning_as_it_comes_and_ends_in_an_error_if_the_provider_fails(direct, upstream):
    _set(upstream, tiny=Events([chunk(THINKING), "pauses", chunk({"content": "The"}), chunk({}, "error")]))
    stream = direct().ask(SUM, stream=True)[1]
    assert next(stream).choices[0].delta.reasoning_content == "Hm"
    upstream.release()
    with pytest.raises(openai.APIError, match=r"tiny broke off \(provider-error\)"):
        list(stream)


def _fragment(arguments, name=None, **fields):
    return {**fields, "function": {"arguments": arguments, **({"name": name} if name else {})}}


def test_streamed_tool_calls_reach_the_client_and_the_log_apart_whatever_their_indexes(direct, upstream):
    server = direct(*LOG)
    first, second = '{"a": 1}', '{"a": 2}'
    streams = {
        "in one chunk": [[_fragment(first, "add", id="x"), _fragment(second, "add", id="y")]],
        "a chunk each": [[_fragment(first, "add", id="x")], [_fragment(second, "add", id="y")]],
        "empty ids": [[_fragment(first, "add", id="")], [_fragment(second, "add", id="")]],
        "one id": [[_fragment(first, "add", id="x")], [_fragment(second, "add", id="x")]],
        "all at 0": [[_fragment(first, "add", id="x", index=0)], [_fragment(second, "add", id="y", index=0)]],
        "in parts": [
            [_fragment("", "add", id="x")],
            [_fragment(first)],
            [_fragment(second[:3], "add", id="y")],
            [_fragment(second[3:], "add", id="y")],
        ],
        "interleaved by id": [
            [_fragment("", "add", id="x"), _fragment("", "add", id="y")],
            [_fragment(first, id="x")],
            [_fragment(second, id="y")],
        ],
        "as OpenAI": [
            [_fragment("", "add", id="x", index=0), _fragment("", "add", id="y", index=1)],
            [_fragment(first, index=0)],
            [_fragment(second, index=1)],
        ],
    }
    for name, deltas in streams.items():
        chunks = [chunk({"role": "assistant"}), *(chunk({"tool_calls": calls}) for calls in deltas)]
        _set(upstream, tiny=Events([*chunks, chunk({}, "tool_calls")]))
        with server.openai.chat.completions.stream(model="router", messages=chat(SUM), tools=[TOOL]) as stream:
            calls = stream.get_final_completion().choices[0].message.tool_calls
        assert [(call.function.name, call.function.arguments) for call in calls] == [("add", first), ("add", second)]
        assert {call.id for call in calls} <= {"x", "y", ""}, name
        assert lines_of("log.jsonl")[-1]["calls"][0]["response"] == f"add({first})\nadd({second})", name


def test_a_cost_that_is_unknown_is_never_shown_as_free(direct, upstream):
    prices = {"tiny": {"input": 1e6, "output": 1e6}, "mid": {"call": 0}, "big": {"input": 1e7, "output": 1e7}}
    config = {"upstreams": {model: {"price": price} for model, price in prices.items()}}
    Path("c.yaml").write_text(json.dumps(config))
    server = direct("--config", "c.yaml", *LOG, "--shadow", 1)
    _set(upstream, tiny=whole({"content": "4"}, usage=USAGE | {"total_tokens": 100}))
    assert server.ask(SUM)[1].usage.completion_tokens == 5  # the client is shown the provider's own counts
    until(lambda: len(lines_of("log.jsonl")) == 2)
    health = server.health
    assert (health["cost"], health["reference_cost"], health["shadow_cost"]) == (100, 1000, 150)
    for usage in (None, dict.fromkeys(USAGE, 0)):
        _set(upstream, big=whole({"content": "4"}, usage=usage))
        server.text(RIDDLE)
    server.text(SUM)
    until(lambda: len(lines_of("log.jsonl")) == 8)
    assert [line["cost"] for line in lines_of("log.jsonl") if "decision" in line] == [100, None, None, 15]
    health = server.health
    assert [health[name] for name in ("cost", "reference_cost", "saving", "shadow_cost")] == [None] * 4
    assert health["calls_of_unknown_cost"] == {"big": 3}
    assert health["known"] == {"requests": 2, "cost": 115, "reference_cost": 1150, "saving": pytest.approx(0.9)}
    metrics = server.http.get("/metrics").text
    assert "router_saving NaN" in metrics
    assert 'router_calls_of_unknown_cost_total{model="big",purpose="reply"} 2' in metrics
