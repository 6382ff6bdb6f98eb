"""What is booked for one call, and how a request is fitted to a reasoning model."""

import asyncio
from contextlib import suppress

import pytest

from router_heads.protocol.prices import Price
from router_heads.traffic.upstreams.calls import Call, ask, call_fields
from router_heads.traffic.upstreams.client import Client, Request
from router_heads.traffic.upstreams.config import SelfCheck, Upstream
from router_heads.traffic.upstreams.failures import CallFailedError
from router_heads.wire.chat import Stream
from router_heads.wire.options import Settings
from tests.support.servers import chat
from tests.support.upstreams import Events, chunk, whole
from tests.upstreams.provider_replies import error

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
PRICE = Price(input=1e6, output=2e6)
SELF_CHECK = SelfCheck("Right?", "Y")


@pytest.fixture
def asked(upstream):
    """Makes a call for each set of parameters, with one client, and returns the last."""

    def run(fault, *parameter_sets, kind=None, **upstream_fields):
        upstream.faults["tiny"] = fault

        async def calls():
            async with Client() as client:
                for parameters in parameter_sets or [{}]:
                    call = Call(Upstream("tiny", upstream.url, 30, **upstream_fields))
                    with suppress(CallFailedError):
                        await ask(client, call, Request({"messages": chat("x"), **parameters}), kind)
            return call

        return asyncio.run(calls())

    return run


def _reasoning(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


@pytest.mark.parametrize(
    ("usage", "output_tokens"),
    [
        (USAGE | {"total_tokens": 1015}, 1005),  # Gemini
        (USAGE | {"total_tokens": 1015} | _reasoning(1000), 1005),  # xAI
        (USAGE | {"completion_tokens": 1005, "total_tokens": 1015} | _reasoning(1000), 1005),  # OpenAI
        ({"prompt_tokens": 10, "completion_tokens": 5} | _reasoning(1000), 1005),
        ({"prompt_tokens": 10, "total_tokens": 1015}, 1005),
        (USAGE | {"total_tokens": 0}, 5),
    ],
)
def test_reasoning_tokens_are_billed_once_wherever_they_stand(asked, usage, output_tokens):
    call = asked(whole({"content": "4"}, usage=usage))
    assert call_fields(call, None, with_text=False)["output_tokens"] == output_tokens
    assert PRICE.of(call.tokens) == 10 + 2 * output_tokens


@pytest.mark.parametrize(
    "usage",
    [
        None,
        dict.fromkeys(USAGE, 0),
        {"prompt_tokens": 10, "completion_tokens": 0, "total_tokens": 10},
        {"prompt_tokens": 0, "completion_tokens": 5, "total_tokens": 5},
        {"prompt_tokens": 10, "completion_tokens": -1},
        {"prompt_tokens": {}, "completion_tokens": True},
        {"prompt_tokens": 10**400, "completion_tokens": 5},
        {"total_tokens": 15},
    ],
)
def test_usage_that_makes_no_sense_has_no_cost(asked, usage):
    call = asked(whole({"content": "4"}, usage=usage))
    assert (call.answer, PRICE.of(call.tokens)) == ("4", None)


@pytest.mark.parametrize(
    ("message", "finish_reason", "more", "reason"),
    [
        ({"content": "The ans"}, "error", {}, "provider-error"),
        ({"content": "The ans"}, "insufficient_system_resource", {}, "provider-error"),
        ({"content": "The ans"}, None, {"error": {"code": 502}}, "provider-error"),
        ({"content": None}, "stop", {}, "empty"),
        ({"content": " \n", "tool_calls": [], "reasoning_content": "Hm"}, "stop", {}, "empty"),
        ({"content": None}, "content_filter", {}, "moderated"),
        ({"content": None, "reasoning_content": "Hm"}, "length", {}, None),
        ({"content": None, "refusal": "No."}, "stop", {}, None),
        ({"content": None, "audio": {"data": "AAAA"}}, "stop", {}, None),
        ({"content": "", "images": [{"type": "image_url"}]}, "stop", {}, None),
        ({"content": None, "function_call": {"name": "add"}}, "function_call", {}, None),
    ],
)
def test_a_200_without_an_answer_fails_and_is_still_billed(asked, message, finish_reason, more, reason):
    call = asked(whole(message, finish_reason, USAGE, **more))
    assert (call.error, call.answer is None) == (reason, reason is not None)
    assert (call.is_charged, PRICE.of(call.tokens)) == (True, 20)


def test_togethers_logprobs_are_read(asked):
    logprobs = {"tokens": ["N", "o"], "token_logprobs": [-1.0, -2.0], "top_logprobs": [{"N": -1.0, "Y": -3.0}, {}]}
    reply = whole({"content": "No"}, logprobs=logprobs)
    assert asked(reply, kind="mean").logprob == -1.5
    assert asked(reply, kind="self-check", self_check=SELF_CHECK).logprob == -3


def _reasoning_model(body):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return error(400, message, param="max_tokens", code="unsupported_parameter")
    return error(400, "`temperature` is deprecated for this model.") if "temperature" in body else None


def test_a_rejected_limit_is_renamed_and_that_is_remembered(asked, upstream):
    assert asked(_reasoning_model, {"max_tokens": 7}, {"max_tokens": 9}).error is None
    limits = [(seen.body.get("max_tokens"), seen.body.get("max_completion_tokens")) for seen in upstream.seen]
    assert limits == [(7, None), (None, 7), (None, 9)]


def test_the_users_own_temperature_is_never_dropped(asked, upstream):
    assert asked(_reasoning_model, {"temperature": 0}).error == "400"
    assert len(upstream.seen) == 1


def test_a_self_check_works_on_a_model_that_rejects_its_parameters(asked, upstream):
    call = asked(_reasoning_model, kind="self-check", self_check=SelfCheck("Right?", "tiny says hello"))
    assert (call.logprob, call.usage["total_tokens"]) == (-0.05, 30)
    assert upstream.seen[-1].body["max_completion_tokens"] == 1


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_a_self_check_asks_for_one_token_whatever_limit_the_option_sets(asked, upstream, limit):
    settings = {"chat": Settings({limit: 4000, "top_k": 7})}
    asked(None, kind="self-check", self_check=SELF_CHECK, settings=settings)
    assert [(seen.body[limit], seen.body["top_k"]) for seen in upstream.seen] == [(4000, 7), (1, 7)]


def test_a_self_check_that_begins_with_reasoning_gives_no_logprob_and_says_why(asked, caplog):
    first = {"token": "Okay", "logprob": -0.1, "top_logprobs": [{"token": "Hm", "logprob": -9.0}]}
    thinking = whole({"content": None, "reasoning": "Okay"}, "length", logprobs={"content": [first]})
    call = asked(lambda body: thinking if len(body["messages"]) > 1 else None, kind="self-check", self_check=SELF_CHECK)
    assert call.logprob is None
    assert "reasons first" in caplog.text
    assert PRICE.of(call.tokens) is None  # the check had no usage, so the answer's is not the whole bill


def _streamed(upstream, events, timeout):
    upstream.faults["tiny"] = Events(events)

    async def chunks():
        async with Client() as client:
            stream = client.stream(Upstream("tiny", upstream.url, timeout), Request({"messages": []}), Stream())
            return [event async for event, _ in stream]

    return asyncio.run(chunks())


def test_keep_alive_comments_renew_the_timeout(upstream):
    answer = chunk({"content": "At last"}, "stop")
    assert _streamed(upstream, [*[b": working\n\n", 0.1] * 12, answer], timeout=1) == [answer]


def test_keep_alive_comments_cannot_hold_a_call_for_ever(upstream, monkeypatch):
    monkeypatch.setattr("router_heads.traffic.upstreams.client.KEPT_ALIVE_SECONDS", 0)
    monkeypatch.setattr("router_heads.traffic.upstreams.client.KEPT_ALIVE_TIMEOUTS", 2)
    with pytest.raises(CallFailedError, match="timeout"):
        _streamed(upstream, [b": working\n\n", 0.02] * 1000, timeout=0.2)
