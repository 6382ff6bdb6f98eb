"""What an upstream's error says about its cause."""

import json
import time
from email.utils import formatdate

import pytest

from router_heads.traffic.upstreams.failures import ErrorReply
from tests.upstreams.provider_replies import ABOUT_THE_REQUEST, KEY_OR_CREDIT, MODERATION


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (MODERATION, (False, True, True)),
        (KEY_OR_CREDIT, (True, False, False)),
        (ABOUT_THE_REQUEST, (False, True, False)),
    ],
)
def test_moderation_and_the_key_are_told_from_other_errors(replies, expected):
    for name, sent in replies.items():
        reply = ErrorReply(sent.status, json.dumps(sent.body).encode(), None)
        assert (reply.is_about_the_key, reply.is_about_the_request, reply.is_moderation) == expected, name


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b"[" * 5000, b'{"error": {"code": [], "details": [1]}}'])
def test_an_odd_body_is_an_ordinary_error(body):
    reply = ErrorReply(400, body, None)
    assert (reply.is_about_the_key, reply.is_about_the_request, reply.is_moderation) == (False, True, False)


def test_a_wait_comes_in_seconds_milliseconds_or_as_a_date():
    def wait(seconds, milliseconds=None):
        return ErrorReply(429, b"", seconds, milliseconds).wait

    assert [wait("2"), wait("2", "1500"), wait(None, "250"), wait("2", "soon"), wait("-1")] == [2, 1.5, 0.25, 2, 0]
    assert wait(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=10)
    assert [wait(None), wait("soon"), wait("inf"), wait("nan")] == [None] * 4


@pytest.mark.parametrize(
    "message", ["Output blocked by content filtering policy", "litellm.ContentPolicyViolationError: AzureException"]
)
def test_moderation_that_has_no_code_is_known_by_the_start_of_its_message(message):
    def reply(text):
        return ErrorReply(400, json.dumps({"error": {"message": text}}).encode(), None)

    assert reply(message).is_moderation
    assert not reply(f"Invalid value: {message}").is_moderation
