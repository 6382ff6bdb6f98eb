"""LiteLLM's standard logging payloads, and the rows of its table of spend logs."""

from collections.abc import Iterator

from router_heads.traffic.collecting.gateways.logged_call import (
    Cause,
    LeftOutError,
    LoggedCall,
    count_in,
    first_of,
    in_snake_case,
    number_in,
    texts_of,
)
from router_heads.traffic.collecting.row_requests import fields_in, value_in
from router_heads.wire import chat, messages, replay, responses
from router_heads.wire.chat import Document
from router_heads.wire.protocols import WireProtocol

NAME = "LiteLLM"
HOW_TO_LOG = (
    "Its spend logs hold whole texts only with `store_prompts_in_spend_logs: true` and a high "
    "MAX_STRING_LENGTH_PROMPT_IN_DB. None of its logs hold them with `turn_off_message_logging`."
)
MARKS_OF_CUTS: tuple[str, ...] = (
    "litellm_truncated",
    "redacted-by-litellm",
    "truncated by litellm",
    "[base64_data truncated: ",
)
_PROTOCOLS: dict[str, WireProtocol] = {
    **dict.fromkeys(("completion", "acompletion"), chat),
    **dict.fromkeys(("responses", "aresponses"), responses),
    **dict.fromkeys(("anthropic_messages", "aanthropic_messages"), messages),
}
# These fields of a request steer the gateway, and so do all that start with `litellm_`. No model gets them.
_GATEWAY_FIELDS = (
    *("metadata", "proxy_server_request", "secret_fields", "provider_specific_header", "model_info", "user_config"),
    *("api_base", "base_url", "api_version", "custom_llm_provider", "extra_body", "extra_query", "mock_response"),
    *("fallbacks", "context_window_fallbacks", "content_policy_fallbacks", "disable_fallbacks", "num_retries"),
    *("max_retries", "timeout", "request_timeout", "stream_timeout", "cache", "caching", "no-log", "guardrails"),
    *("tags", "drop_params", "additional_drop_params", "allowed_openai_params"),
)


def recognises(record: Document) -> bool:
    """Tell whether a record is one of LiteLLM's: it has a type of call and a cost."""
    fields = in_snake_case(record).keys()
    return "call_type" in fields and not fields.isdisjoint(("response_cost", "spend"))


def entries(record: Document) -> Iterator[Document]:
    """Yield the record with its names in snake case, if it is a call in a protocol that we speak."""
    entry = in_snake_case(record)
    entry["call_type"] = str(entry.get("call_type")).strip().casefold()
    if entry["call_type"] in _PROTOCOLS:
        yield entry


def _request_of_payload(protocol: WireProtocol, entry: Document) -> Document:
    """Rebuild a request from a logging payload, which keeps the messages apart from the parameters.

    For the Messages protocol, the payload has the system prompt as its first message.
    """
    turns = value_in(entry.get("messages"))
    if isinstance(turns, str) and turns:
        turns = [chat.new_message("user", turns)]
    if not (turns and chat.are_objects(turns)):
        raise LeftOutError(Cause.NO_TEXT)
    fields = fields_in(entry.get("model_parameters"))
    if protocol is messages and turns[0].get("role") == "system":
        fields = {"system": turns[0].get("content")} | fields
        turns = turns[1:]
    return fields | {protocol.CONVERSATION_FIELD: turns}


def _for_the_model(request: Document) -> Document:
    """Return the request with its `extra_body` merged in, and without the fields that only steer the gateway."""
    fields = chat.without_fields(request | chat.object_in(request.get("extra_body")), *_GATEWAY_FIELDS)
    return {name: value for name, value in fields.items() if not name.startswith("litellm_")}


def _completion(entry: Document) -> Document | None:
    """Return the reply as Chat Completions, or None if there was none.

    Where it has no usage, as after some streams, the entry's counts of tokens are used.
    """
    reply = value_in(entry.get("response"))
    completion = replay.reply_view(reply)
    if completion is None and isinstance(reply, str) and reply and not reply.startswith("{"):
        completion = chat.completion_view({"content": reply}, "", None)
    if completion is None and (reply or count_in(entry.get("completion_tokens"))):  # so that the model did answer
        raise LeftOutError(Cause.UNREADABLE if reply else Cause.NO_TEXT)
    if completion is None or chat.reported_usage(completion):
        return completion
    return chat.with_usage(completion, {name: count_in(entry.get(name)) for name in chat.BILLED_COUNTS})


def _seconds(entry: Document) -> float | None:
    """Return how long the call took, or None if the entry does not say."""
    milliseconds = number_in(entry.get("request_duration_ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    start, end = number_in(entry.get("start_time")), number_in(entry.get("end_time"))
    return None if start is None or end is None else end - start


def read_call(entry: Document) -> LoggedCall:
    """Return an entry's call, or raise `LeftOutError` if it failed, was cached or lacks its texts."""
    if entry.get("status") == "failure":
        raise LeftOutError(Cause.FAILED)
    if str(entry.get("cache_hit")).casefold() == "true":
        raise LeftOutError(Cause.CACHED)
    protocol = _PROTOCOLS[entry["call_type"]]
    request = fields_in(entry.get("proxy_server_request"))
    if not request.get(protocol.CONVERSATION_FIELD):
        request = _request_of_payload(protocol, entry)
    deployment = str(entry.get("model") or "")
    return LoggedCall(
        id=str(first_of(entry, "request_id", "id") or ""),
        model_names=[*texts_of(entry, "model_group"), *filter(None, [deployment.split("/", 1)[-1], deployment])],
        protocol=protocol,
        request=_for_the_model(request),
        completion=_completion(entry),
        cost=number_in(first_of(entry, "response_cost", "spend")),
        seconds=_seconds(entry),
        session=first_of(entry, "session_id", "trace_id"),
    )
