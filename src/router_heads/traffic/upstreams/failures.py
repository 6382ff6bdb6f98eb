"""The ways in which a call fails, and what an upstream's error says about the cause."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import NamedTuple

from router_heads.wire import chat
from router_heads.wire.chat import Document

# The reasons of a failure that has no status of its own.
TIMED_OUT = "timeout"
UNREACHABLE = "unreachable"
BROKE_OFF = "cut-off"
BAD_REPLY = "bad-reply"
PROVIDER_ERROR = "provider-error"  # a 200 in which the provider says that it failed
EMPTY = "empty"  # a 200 with neither text, refusal nor tool call
MODERATED = "moderated"  # a 200 that the provider's moderation stopped
NO_LOGPROBS = "no-logprobs"  # the model does not give the log-probabilities that we need

OVERLOADED = 529  # Anthropic's status, which its clients tell from other failures
KEY_STATUSES = (401, 402, 403, 407)  # the operator's key or bill, since no client's key is forwarded
_TRY_ELSEWHERE = (404, 405, 408, 429)  # the URL and the model's name are the operator's too
_MODERATION_CODES = {
    *("content_filter", "responsibleaipolicyviolation"),  # Azure
    *("content_policy_violation", "image_content_policy_violation", "moderation_blocked"),  # OpenAI
    *("bio_policy", "cyber_policy", "misalignment_policy_violation"),  # OpenAI
    "refusal",  # OpenRouter
    "data_inspection_failed",  # Alibaba
}
_KEY_CODES = {
    *("invalid_api_key", "insufficient_quota", "billing_hard_limit_reached", "billing_not_active"),  # OpenAI
    *("authentication_error", "billing_error"),  # Anthropic
    *("api_key_invalid", "api_key_expired"),  # Gemini
    "arrearage",  # Alibaba
}
# Gemini, xAI and Anthropic give these 400s no code. Only a message's start counts, since the rest may quote a client.
_KEY_MESSAGE = re.compile(
    r"api key (not valid|expired)|please pass a valid api key|(incorrect|invalid) api key"
    r"|your credit balance is too low|you have reached your specified (\w+ )?api usage limits",
    re.IGNORECASE,
)
# Anthropic and LiteLLM's proxy give their moderation no code either.
_FILTERED_MESSAGE = re.compile(
    r"output blocked by content filtering|litellm\.ContentPolicyViolationError", re.IGNORECASE
)
# A 403 without a code would otherwise be taken for a bad key.
_MODERATION_MESSAGE = re.compile(r"moderation|(input|prompt) was flagged|violates usage guidelines", re.IGNORECASE)


def _seconds(text: str | None) -> float | None:
    """Return a header's number, raised to 0 if it is negative, or None if it is no finite number."""
    try:
        seconds = float(text or "")
    except ValueError:
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


@dataclass(frozen=True)
class ErrorReply:
    """An upstream's reply with another status than 200."""

    status: int
    body: bytes
    retry_after: str | None  # the header Retry-After
    retry_after_ms: str | None = None
    # If the error came within a stream of Responses or Messages: that stream's first event, and the error's event.
    events: bytes = b""

    @cached_property
    def error(self) -> chat.ErrorDetails:
        """The message and codes in its body."""
        return chat.read_error(self.body)

    @property
    def is_moderation(self) -> bool:
        """Whether the provider plainly refused what the request says."""
        if not 400 <= self.status < 500:
            return False
        # OpenAI's code for a flagged prompt. As OpenRouter's `error_type`, the same word means a malformed one.
        if self.error.all_codes & _MODERATION_CODES or self.error.code == "invalid_prompt":
            return True
        if _FILTERED_MESSAGE.match(self.error.message):
            return True
        is_flagged = self.error.lists_flagged_input or bool(_MODERATION_MESSAGE.search(self.error.message))
        return self.status == 403 and is_flagged

    @property
    def is_about_the_key(self) -> bool:
        """Whether the operator's key or credit is at fault, so that every other request would fail too."""
        if self.is_moderation or not 400 <= self.status < 500:
            return False
        names_the_key = bool(self.error.all_codes & _KEY_CODES or _KEY_MESSAGE.match(self.error.message))
        return self.status in KEY_STATUSES or names_the_key

    @property
    def is_about_the_request(self) -> bool:
        """Whether this model would refuse the same request again, though it may answer others."""
        if self.is_moderation:
            return True
        return 400 <= self.status < 500 and self.status not in _TRY_ELSEWHERE and not self.is_about_the_key

    @property
    def may_blame_a_parameter(self) -> bool:
        """Whether the request is at fault for another reason than its content, so that a parameter may be."""
        return self.is_about_the_request and not self.is_moderation

    @property
    def wait(self) -> float | None:
        """The seconds for which the upstream asks to be left alone, or None if it names none."""
        milliseconds = _seconds(self.retry_after_ms)
        if milliseconds is not None:
            return milliseconds / 1000
        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(self.retry_after or "")
            return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0.0)
        return _seconds(self.retry_after)


class WholeReply(NamedTuple):
    """An upstream's reply with the status 200."""

    body: Document  # as it came
    view: Document  # as a completion


class CallFailedError(Exception):
    """A call to an upstream that gave no answer."""

    def __init__(self, reason: str, reply: ErrorReply | None = None, whole: WholeReply | None = None) -> None:
        """Keep why a call failed, and what the upstream replied.

        `reason` is a status or one of this module's words, and so never an upstream's text. `reply` is the upstream's
        error. `whole` is the reply, or the last chunk, of a call that failed with the status 200, which may be billed.
        """
        super().__init__(reason)
        self.reason = reason
        self.error_reply = reply
        self.whole = whole

    @property
    def is_moderation(self) -> bool:
        """Whether the provider's moderation refused the request or stopped the answer."""
        return self.reason == MODERATED or (self.error_reply is not None and self.error_reply.is_moderation)

    @property
    def is_about_the_request(self) -> bool:
        """Whether this model would refuse the same request again, though it may answer others."""
        return self.reason == MODERATED or (self.error_reply is not None and self.error_reply.is_about_the_request)
