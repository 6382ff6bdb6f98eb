"""Fits the requests that we write ourselves to reasoning models, which reject `max_tokens` or a set temperature."""

from collections.abc import Collection, Mapping
from typing import Any

from router_heads.upstreams.completions import Document
from router_heads.upstreams.failures import ErrorReply


class _OurDefault(int):
    """A number that no user asked for. In JSON it is a plain number."""


# Write this for `temperature: 0` where the user set none. It is left out for a model that rejects it, while a
# temperature of the user's own never is.
DEFAULT_TEMPERATURE = _OurDefault(0)


def rejected_parameter(request: Mapping[str, Any], reply: ErrorReply | None) -> str | None:
    """The parameter of the request that the error is about, if `adapted` can do without it."""
    if reply is None or not reply.is_about_the_request or reply.is_moderation:
        return None
    named = reply.error.get("param")
    is_unsupported = named == "max_tokens" and reply.error.get("code") == "unsupported_parameter"
    if "max_tokens" in request and (is_unsupported or "max_completion_tokens" in reply.message):
        return "max_tokens"
    if request.get("temperature") is DEFAULT_TEMPERATURE and (named == "temperature" or "temperature" in reply.message):
        return "temperature"
    return None


def adapted(request: Mapping[str, Any], rejected: Collection[str]) -> Document:
    """The request without the rejected parameters. The limit is only renamed, since the spending cap needs it."""
    sent = dict(request)
    if "max_tokens" in rejected and "max_tokens" in sent:
        limit = sent.pop("max_tokens")
        sent["max_completion_tokens"] = sent.get("max_completion_tokens") or limit
    if "temperature" in rejected and sent.get("temperature") is DEFAULT_TEMPERATURE:
        del sent["temperature"]
    return sent
