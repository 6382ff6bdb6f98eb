"""Where a model is served, and how it is asked."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from yarl import URL

from router_heads.errors import InputError

_OPENAI_HOST = "api.openai.com"
_OPENAI_KEY = "OPENAI_API_KEY"


def key_in(variable: str, owner: str) -> str:
    """No message shows what may be a key."""
    key = os.environ.get(variable, "").strip()
    if not key:
        named = f" {variable}" if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) else ""
        raise InputError(f"The environment variable{named}, which is to hold the key of {owner}, is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key of {owner} holds characters that no header can carry.")
    return key


@dataclass(frozen=True)
class Price:
    input: float = 0.0  # of a million tokens
    output: float = 0.0
    call: float = 0.0

    def of(self, usage: Mapping[str, Any]) -> float | None:
        """The cost of a call's usage, or None if it depends on tokens that were not counted."""
        total = self.call
        for price, name in ((self.input, "prompt_tokens"), (self.output, "completion_tokens")):
            if price and name not in usage:
                return None
            total += price * usage.get(name, 0) / 1e6
        return total


@dataclass(frozen=True)
class SelfCheck:
    """A question that follows a model's answer, and the first token of the reply that says it is right."""

    prompt: str
    token: str


@dataclass(frozen=True)
class Upstream:
    name: str
    url: str
    timeout: float  # seconds
    model: str | None = None  # its own name for the model, if that is not `name`
    key_env: str | None = None
    price: Price | None = None
    logprob_kind: str | None = None
    self_check: SelfCheck | None = None
    stream_usage: bool = True  # whether it takes `stream_options`
    proxy: str | None = None

    @property
    def served_name(self) -> str:
        """What a request to it calls the model."""
        return self.model or self.name

    @cached_property
    def endpoint(self) -> URL:
        try:
            base = URL(self.url)
        except ValueError:
            base = URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError(f"The upstream {self.name!r} needs a base URL, such as http://localhost:8080/v1.")
        if base.user or base.password:
            raise InputError(f"The URL of the upstream {self.name!r} holds a login. Name its key's variable, key_env.")
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        return base.with_path(f"{path}/chat/completions").with_query(base.query)

    @cached_property
    def key(self) -> str | None:
        variable = self.key_env
        if not variable and self.endpoint.host == _OPENAI_HOST:
            variable = _OPENAI_KEY
        return key_in(variable, f"the upstream {self.name!r}") if variable else None

    @cached_property
    def headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        return headers
