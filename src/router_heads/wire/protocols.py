"""The wire protocols, and what each of their modules provides.

A request goes upstream in the protocol in which it came, and the reply goes back as it is. To decide, to bill and to
log, we read a *view* of each in the form of Chat Completions. A view is never sent anywhere.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from router_heads.wire import chat, messages, responses
from router_heads.wire.chat import Demands, Document, EmbeddedError, RequestProblem

GATEWAY_ADVICE = (
    "router-heads does not translate between protocols; a translating gateway, such as LiteLLM's proxy, does."
)


class Stream(Protocol):
    """One streamed reply, on its way from an upstream to a client."""

    @property
    def has_ended(self) -> bool:
        """Whether the protocol's last event has been read."""

    def view(self, event: Any) -> Document | None:
        """Return an event as a chunk of Chat Completions, or None if it is no event of this protocol."""

    def passed_on(self, event: Document) -> bytes:
        """Return the bytes that the client gets for an event. The last event is held back for `ending`."""

    def ending(self, request: Mapping[str, Any], total_usage: Document | None) -> bytes:
        """Return the bytes that end the stream. `total_usage` is the usage of all calls, if there were several."""

    def breaking(self, error: Document) -> bytes:
        """Return the bytes that end a stream which broke off. `error` comes from `error_document`."""


class WireProtocol(Protocol):
    """What each protocol's module provides. The modules `chat`, `responses` and `messages` have this shape."""

    NAME: str
    PATH: str  # below a base URL
    COUNT_PATH: str | None  # the path that counts a request's tokens, if there is one
    KEY_HEADER: str  # how a client sends its key, as an error message shows it
    HAS_LOGPROBS: bool
    CONVERSATION_FIELD: str  # the field of a request that holds its messages or items

    @property
    def FORWARDED_HEADERS(self) -> tuple[str, ...]:
        """The client's headers that are passed on to the upstream."""

    @property
    def FIELDS_WE_SET(self) -> tuple[str, ...]:
        """The fields of a request that each call sets itself, and that no option may change."""

    @property
    def LIMIT_FIELDS(self) -> tuple[str, ...]:
        """The fields that limit the answer's tokens, with the usual one first."""

    @property
    def FIELDS_THAT_DEMAND(self) -> tuple[str, ...]:
        """The fields of a request that `demands` reads."""

    @property
    def Stream(self) -> Callable[[], Stream]:
        """The class that follows one streamed reply in this protocol."""

    def request_headers(self, key: str | None, host: str) -> dict[str, str]:
        """Return the headers of a request to an upstream on this host, with its API key if it has one."""

    def request_problem(self, request: Document) -> RequestProblem | None:
        """Return what is wrong with the fields that we read, or None. The upstream checks the others."""

    def as_logged(self, request: Mapping[str, Any]) -> tuple[list[Any], list[Any], Document]:
        """Split a request for the log into its system message, its conversation and its other fields.

        The first list has one message if the system prompt is in a field such as `system`, and is empty otherwise.
        """

    def from_logged(self, conversation: list[Any], fields: Mapping[str, Any]) -> Document:
        """Rebuild a request from what `as_logged` gave. `conversation` is its two lists, joined."""

    def from_plain_chat(self, request: Mapping[str, Any]) -> Document:
        """Translate a Chat Completions request with only texts, images and sampling fields into this protocol."""

    def effort(self, request: Mapping[str, Any]) -> Any:
        """Return the reasoning effort that a request names, or None."""

    def provider_tools(self, request: Mapping[str, Any]) -> list[str]:
        """Return the tools that the provider would run itself, such as search, code or MCP."""

    def demands(self, request: Mapping[str, Any]) -> Demands:
        """Return the JSON schemas that a request sets for its answer and for its tools' arguments."""

    def held_history(self, request: Mapping[str, Any]) -> str | None:
        """Return the id of the stored reply or item that the request continues, or None if it has its own history."""

    def unroutable_field(self, request: Mapping[str, Any]) -> str | None:
        """Return a field that needs one provider's other endpoints, and so cannot be routed, or None."""

    def for_stream(self, request: Mapping[str, Any], *, with_usage: bool) -> Document:
        """Return a streaming request as it goes upstream. `with_usage` asks for usage where that is optional."""

    def wants_logprobs(self, request: Mapping[str, Any]) -> bool:
        """Tell whether a request asks for log-probabilities."""

    def with_logprobs(self, request: Mapping[str, Any]) -> Document:
        """Return a copy of the request that asks for log-probabilities, if the protocol has them."""

    def clear_logprobs(self, reply: Document) -> None:
        """Remove the log-probabilities from a reply, in place."""

    def view(self, reply: Any) -> Document | None:
        """Return a whole reply as a completion, or None if it is no reply of this protocol."""

    def embedded_errors(self, document: Any) -> Iterator[EmbeddedError]:
        """Yield the errors in a reply or an event that came with the status 200."""

    def with_total_usage(self, reply: Document, total_usage: Document) -> Document:
        """Return the reply that the client gets after several calls, whose usage sums to `total_usage`."""

    def as_events(self, reply: Document) -> Iterator[Document]:
        """Yield the events in which a stream would have delivered a whole reply."""

    def error_document(self, status: int, code: str, message: str, parameter: str | None = None) -> Document:
        """Return the body of an error of our own."""


PROTOCOLS: dict[str, WireProtocol] = {chat.NAME: chat, responses.NAME: responses, messages.NAME: messages}
