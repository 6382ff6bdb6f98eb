"""Upstreams that are slow, failing or cut off, and clients that leave."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.serving.test_api import RIDDLE, SUM
from tests.support.upstreams import until

REASONS = {500: "500", "hangs": "timeout", 429: "429", 503: "503", 401: "401", 307: "307", "garbage": None}
REASONS |= {404: "404", "too long": "400"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_call_goes_to_another_model_and_the_reply_says_so(direct, upstream, stream):
    server = direct("--timeout", 2)
    for fault, reason in REASONS.items():
        upstream.faults["tiny"] = fault
        upstream.seen.clear()
        headers, reply = server.ask(SUM, stream=stream)
        assert {part.model for part in (reply if stream else [reply])} == {"big"}
        assert (headers["x-router-decision"], headers["x-router-model"]) == ("failover", "big")
        assert headers["x-router-failed"].startswith(f"tiny={reason or ''}")
        assert upstream.called == ["tiny", "big"]  # and no redirect was followed
        upstream.faults.clear()
        server.text(SUM, "tiny")  # which ends any rest


def test_an_upstream_that_is_down_fails_over(exported, serve, upstream):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"big=http://127.0.0.1:{closed.getsockname()[1]}/v1"
        headers, reply = serve(exported("direct"), *upstream.flags("tiny", "mid"), "--upstream", down).ask(RIDDLE)
    assert (reply.model, headers["x-router-failed"]) == ("mid", "big=unreachable")


@pytest.mark.parametrize("stream", [False, True])
def test_if_the_last_stage_fails_the_first_answer_is_used_without_a_second_call(cascade, upstream, stream):
    upstream.faults["big"] = 500
    assert cascade().text("hard", stream=stream) == "tiny says hello"
    assert upstream.called == ["tiny", "big"]


@pytest.mark.parametrize(("fault", "status"), [(429, 429), (500, 502), ("hangs", 504)])
def test_if_all_fail_the_error_names_each(direct, upstream, fault, status):
    upstream.faults = dict.fromkeys(["tiny", "mid", "big"], fault)
    with pytest.raises(openai.APIStatusError, match=r"tiny \(.*big \(.*mid \(") as raised:
        direct("--timeout", 0.2 if fault == "hangs" else 30).text(SUM)
    assert raised.value.status_code == status


def test_a_prompt_that_is_too_long_for_every_model_gets_their_error(direct, upstream):
    upstream.faults = dict.fromkeys(["tiny", "mid", "big"], "too long")
    with pytest.raises(openai.BadRequestError, match="context size"):
        direct().text(SUM)


def test_a_second_interrupt_stops_it_at_once_and_quietly(direct, upstream):
    server = direct()
    upstream.faults["tiny"] = "pauses"
    with server.ask(SUM, stream=True)[1]:
        server.process.send_signal(signal.SIGINT)
        until(lambda: "Ctrl-C again" in server.output)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 130


def test_no_other_model_answers_for_a_named_one(direct, upstream):
    upstream.faults["mid"] = 429
    with pytest.raises(openai.RateLimitError) as raised:
        direct().text(SUM, "mid")
    assert (raised.value.response.headers["retry-after"], upstream.called) == ("0.2", ["mid"])


def test_a_stream_that_breaks_ends_in_an_error_and_never_in_another_models_text(direct, upstream):
    server = direct("--timeout", 2)
    for fault in ("cut off", "ends early", "error midway", "error event", "pauses"):
        upstream.faults["tiny"] = fault
        stream = server.ask(SUM, stream=True)[1]
        assert next(stream).choices[0].delta.content == "tiny"
        with pytest.raises(openai.APIError, match="tiny broke off"):
            next(stream)
    assert set(upstream.called) == {"tiny"}
    for fault in ("empty stream", "role alone"):
        upstream.faults["tiny"] = fault
        assert server.text(SUM, stream=True) == "big says hello"


def test_a_client_that_leaves_cancels_its_call(direct, upstream):
    server = direct()
    upstream.faults = {"tiny": "pauses", "big": "hangs"}
    server.ask(SUM, stream=True)[1].close()
    with pytest.raises(openai.APITimeoutError):
        server.text(RIDDLE, timeout=2)
    until(lambda: sorted(upstream.left) == ["big", "tiny"])
    assert upstream.called == ["tiny", "big"]


def _refuses_connections(server):
    try:
        socket.create_connection(("127.0.0.1", server.http.base_url.port)).close()
    except ConnectionError:
        return True
    return False


def test_open_requests_are_answered_before_the_server_stops(direct, upstream):
    server = direct()
    upstream.faults["tiny"] = "hangs"
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(server.text, SUM)
        until(lambda: upstream.seen)
        server.process.terminate()
        until(lambda: _refuses_connections(server))  # so it has begun to stop, with the request still open
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        upstream.release()
        assert reply.result() == "tiny says hello"
    server.process.wait(30)
