"""What calls may cost, and a cap that holds although their bills come only with their answers."""

import asyncio
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.collecting.open_calls import OpenCalls
from router_heads.errors import InputError
from router_heads.features.messages import content_parts, is_image
from router_heads.upstreams.upstream import Price, Upstream

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1000
MOST_IMAGE_TOKENS = 4000
TEMPLATE_TOKENS = 50  # that a chat's template may add
ASSUMED_OUTPUT_TOKENS = 300
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


def output_limit(parameters: Mapping[str, Any]) -> int | None:
    limit = parameters.get("max_completion_tokens", parameters.get("max_tokens"))
    return limit if isinstance(limit, int) and limit > 0 else None


def require_bounded(upstream: Upstream, parameters: Mapping[str, Any]) -> None:
    if upstream.price is None:
        raise InputError(f"--max-cost needs a price for {upstream.name!r}, from --prices or --config.")
    if upstream.price.output and output_limit(parameters) is None:
        raise InputError("--max-cost needs --max-tokens, since one long answer could otherwise pass the cap.")


def priced(price: Price | None, input_tokens: float, output_tokens: float) -> float | None:
    return price.of({"prompt_tokens": input_tokens, "completion_tokens": output_tokens}) if price else None


@dataclass(frozen=True)
class Size:
    """Of a request."""

    text_bytes: int
    images: int

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "Size":
        images = [part for message in request["messages"] for part in content_parts(message) if is_image(part)]
        return cls(_length(request) - sum(map(_length, images)), len(images))

    @property
    def likely_tokens(self) -> float:
        return self.text_bytes / BYTES_PER_TOKEN + self.images * IMAGE_TOKENS

    @property
    def most_tokens(self) -> int:
        """No token is shorter than a byte."""
        return self.text_bytes + TEMPLATE_TOKENS + self.images * MOST_IMAGE_TOKENS


def most_cost(price: Price | None, request: Mapping[str, Any]) -> float:
    """Return the most that a request can cost if it has a token limit, and else the most that its input can."""
    return priced(price, Size.of(request).most_tokens, output_limit(request) or 0) or 0.0


def _length(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class SpendingCap:
    """Before a call is made, the most that it can cost is set aside."""

    def __init__(self, cap: float | None, spent: float, open_calls: OpenCalls) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = spent
        self._open_calls = open_calls
        self._set_aside: list[float] = []
        self._settled = asyncio.Event()

    async def set_aside(self, most: float) -> bool:
        """It waits while open calls may yet leave room. False if there is none."""
        while self.spent + sum(self._set_aside) + most > self.cap * (1 + 1e-9):
            if not self._set_aside:
                return False
            self._settled.clear()
            await self._settled.wait()
        self._set_aside.append(most)
        self.note_open_calls()
        return True

    def settle(self, most: float, cost: float) -> None:
        self._set_aside.remove(most)
        self.spent += cost
        self._settled.set()

    def note_open_calls(self) -> None:
        self._open_calls.note(sum(self._set_aside))
