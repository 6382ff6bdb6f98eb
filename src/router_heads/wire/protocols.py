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
        """Return what the client gets of an event. The last one is kept for `ending`."""

    def ending(self, request: Mapping[str, Any], total_usage: Document | None) -> bytes:
        """Return the last bytes. `total_usage` is that of all calls, if there were several."""

    def breaking(self, error: Document) -> bytes:
        """Return the last bytes of a stream that broke off, from our `error_document`."""


class WireProtocol(Protocol):
    """A module of this package."""

    NAME: str
    PATH: str  # below a base URL
    COUNT_PATH: str | None  # that counts a request's tokens
    KEY_HEADER: str  # as a message to a user shows it
    HAS_LOGPROBS: bool
    CONVERSATION_FIELD: str

    @property
    def FORWARDED_HEADERS(self) -> tuple[str, ...]:
        """Those of a client that go upstream."""

    @property
    def FIELDS_WE_SET(self) -> tuple[str, ...]:
        """Those of a request that no setting may change."""

    @property
    def LIMIT_FIELDS(self) -> tuple[str, ...]:
        """Those that limit the answer's tokens, with the usual one first."""

    @property
    def FIELDS_THAT_DEMAND(self) -> tuple[str, ...]:
        """Those that `demands` reads."""

    @property
    def Stream(self) -> Callable[[], Stream]: ...

    def request_headers(self, key: str | None, host: str) -> dict[str, str]: ...

    def request_problem(self, request: Document) -> RequestProblem | None:
        """Return what is wrong with the fields that we read. The upstream checks the others."""

    def as_logged(self, request: Mapping[str, Any]) -> tuple[list[Any], list[Any], Document]:
        """Return any message that stands for a field such as `system`, the conversation, and the other fields."""

    def from_logged(self, conversation: list[Any], fields: Mapping[str, Any]) -> Document:
        """Return the request again. `conversation` is the two lists of `as_logged`, joined."""

    def from_plain_chat(self, request: Mapping[str, Any]) -> Document:
        """Return a request of our own making, which has only texts, images and sampling, in this protocol."""

    def effort(self, request: Mapping[str, Any]) -> Any:
        """Return the reasoning effort that a request names, or None."""

    def provider_tools(self, request: Mapping[str, Any]) -> list[str]:
        """Return the tools that the provider would run itself, such as search, code or MCP."""

    def demands(self, request: Mapping[str, Any]) -> Demands: ...

    def held_history(self, request: Mapping[str, Any]) -> str | None:
        """Return the id of what the request goes on from, if only a provider has that."""

    def unroutable_field(self, request: Mapping[str, Any]) -> str | None:
        """Return a field that works only with one provider's other endpoints, and so not with a router."""

    def for_stream(self, request: Mapping[str, Any], *, with_usage: bool) -> Document: ...

    def wants_logprobs(self, request: Mapping[str, Any]) -> bool: ...

    def with_logprobs(self, request: Mapping[str, Any]) -> Document: ...

    def clear_logprobs(self, reply: Document) -> None: ...

    def view(self, reply: Any) -> Document | None:
        """Return a whole reply as a completion, or None if it is no reply of this protocol."""

    def embedded_errors(self, document: Any) -> Iterator[EmbeddedError]:
        """Yield the errors in a reply or an event that came with the status 200."""

    def with_total_usage(self, reply: Document, total_usage: Document) -> Document:
        """Return the reply that the client gets after several calls."""

    def as_events(self, reply: Document) -> Iterator[Document]:
        """Yield a whole reply as a stream gives it."""

    def error_document(self, status: int, code: str, message: str, parameter: str | None = None) -> Document:
        """Return the body of an error of our own."""


PROTOCOLS: dict[str, WireProtocol] = {chat.NAME: chat, responses.NAME: responses, messages.NAME: messages}
