"""One call in a gateway's log, in the form that the reader of each tool gives it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from router_heads.data.importing.tables.cells import bare_number, parse_number
from router_heads.traffic.collecting.row_requests import field_key
from router_heads.wire.chat import Document
from router_heads.wire.protocols import WireProtocol


class Cause(Enum):
    """Why a logged call is left out. Each value completes a phrase such as "12 that ..."."""

    FAILED = "failed or gave no answer"
    CACHED = "the gateway answered from its own cache"
    NO_TEXT = "were logged without their texts"
    SHORTENED = "the logger shortened or redacted"
    NO_TOOLS = "use tools whose definitions were not logged"
    HELD = "continue from a history or prompt that only their provider has"
    UNREADABLE = "hold something that cannot be read or sent again"

    @property
    def narrows_the_sample(self) -> bool:
        """Whether a router would have to answer such requests, so that a sample without them is biased."""
        return self not in (Cause.FAILED, Cause.CACHED)


class LeftOutError(Exception):
    """Raised for a logged call that cannot be used."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause.value)
        self.cause = cause


@dataclass(frozen=True)
class LoggedCall:
    """A request and its reply, as read from the log of any of the tools."""

    id: str
    model_names: list[str]  # the log's names for the model, of which the first is the one that the client asked for
    protocol: WireProtocol
    request: Document
    completion: Document | None  # the reply as Chat Completions has it, with its usage
    cost: float | None = None  # in USD
    seconds: float | None = None
    session: str | None = None
    doubt: str | None = None  # a sentence on what the request may lack


class GatewayReader(Protocol):
    """What the reader of one tool's logs must provide. Each reader is a module of this package."""

    NAME: str
    HOW_TO_LOG: str  # a sentence on the settings with which the tool logs whole texts
    MARKS_OF_CUTS: tuple[str, ...]  # the marks that the tool writes where it leaves out a part of a text

    def recognises(self, record: Document) -> bool:
        """Tell whether the tool wrote a record of a file."""

    def entries(self, record: Document) -> Iterator[Document]:
        """Yield the calls to language models that a record holds, as the tool logged them."""

    def read_call(self, entry: Document) -> LoggedCall:
        """Return an entry's call, or raise `LeftOutError`."""


def number_in(cell: Any) -> float | None:
    """Return the number that a cell holds, whether as itself or as text, or None."""
    text = bare_number(str(cell))
    has_decimal_comma = text.startswith("0,") or re.fullmatch(r"\d+,(\d\d?|\d{4,})", text)
    number = parse_number(text, "," if has_decimal_comma else ".")
    return number if number is not None and math.isfinite(number) else None


def count_in(cell: Any) -> int | None:
    """Return the count that a cell holds, or None."""
    number = number_in(cell)
    return None if number is None else round(number)


def in_snake_case(record: Document) -> Document:
    """Return a record with one spelling for names such as `startTime`, `Start Time` and `start_time`."""
    return {field_key(name): value for name, value in record.items()}


def first_of(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of these fields that is not blank, or None."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def texts_of(fields: Mapping[str, Any], *names: str) -> list[str]:
    """Return the values of those of these fields that are not blank."""
    return [str(fields[name]).strip() for name in names if fields.get(name)]


def new_usage(
    *,
    input_tokens: int | None,
    output_tokens: int | None,
    cached: int | None,
    cache_write: int | None,
    reasoning: int | None,
) -> Document:
    """Return counts of tokens as the `usage` of a Chat Completions reply."""
    usage: Document = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": cache_write}
    return usage | {"completion_tokens_details": {"reasoning_tokens": reasoning}}
