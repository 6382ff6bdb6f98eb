"""What calls cost: their bills, an estimate for a dry run, and the cap of `--max-cost`.

The cap holds although a bill comes only with its answer, since the most that a call can cost is set aside before it.
"""

import asyncio
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from router_heads.errors import InputError
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.storage.atomic import write_file
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat
from router_heads.wire.chat import Document

log = logging.getLogger(__name__)
BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1000
MOST_IMAGE_TOKENS = 4000
TEMPLATE_TOKENS = 50  # that a chat's template may add
ASSUMED_OUTPUT_TOKENS = 300


@dataclass(frozen=True)
class Bill:
    """What calls have cost, with the known part kept apart from what the others may have cost.

    Each field is a key of `bill` in the JSON of `collect` and `grade`.
    """

    known: float = 0.0  # the cost of the calls that have a price and a count of tokens
    failed: float = 0.0  # the part of `known` that bought no answer
    unknown_calls: int = 0  # those that may have been billed, and lack a price or a count
    allowance: float = 0.0  # what the cap counts for those
    interrupted: float = 0.0  # what it counts for the calls that a kill left open

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def towards_cap(self) -> float:
        return self.known + self.allowance + self.interrupted


# What a call may cost, before it is made


def _json_bytes(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _priced(price: Price | None, input_tokens: float, output_tokens: float) -> float | None:
    return price.of(TokenCounts(input_tokens, output_tokens)) if price else None


@dataclass(frozen=True)
class _RequestSize:
    text_bytes: int
    images: int

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> "_RequestSize":
        images = [image for message in chat.messages_of(request) for image in chat.images_in(message)]
        return cls(_json_bytes(request) - sum(map(_json_bytes, images)), len(images))

    @property
    def likely_tokens(self) -> float:
        return self.text_bytes / BYTES_PER_TOKEN + self.images * IMAGE_TOKENS

    @property
    def most_tokens(self) -> int:
        """No token is shorter than a byte."""
        return self.text_bytes + TEMPLATE_TOKENS + self.images * MOST_IMAGE_TOKENS


def most_cost(price: Price | None, request: Mapping[str, Any]) -> float:
    """Return the most that a request can cost if it has a token limit, and else the most that its input can."""
    return _priced(price, _RequestSize.of(request).most_tokens, chat.output_limit(request) or 0) or 0.0


@dataclass(frozen=True)
class Estimate:
    """What a dry run expects of one model's calls that are still to be made. Costs are None without a price."""

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    most_cost: float | None  # None too if an answer's length has no limit


def estimate(price: Price | None, requests: Iterable[Document], lengths: Sequence[int]) -> Estimate:
    """Estimate one model's requests. `lengths` has the output tokens of its answers so far."""
    sizes = []
    limits = []
    for request in requests:
        sizes.append(_RequestSize.of(request))
        limits.append(chat.output_limit(request))
    length = fmean(lengths or [min(limit or ASSUMED_OUTPUT_TOKENS, ASSUMED_OUTPUT_TOKENS) for limit in limits])
    likely = fmean(size.likely_tokens for size in sizes)
    most = fmean(size.most_tokens for size in sizes)
    cost = _priced(price, likely, length)
    bound = _priced(price, most, fmean(limit or 0 for limit in limits))
    if price and price.output and None in limits:
        bound = None
    calls = len(sizes)
    return Estimate(
        calls=calls,
        input_tokens=round(calls * likely),
        output_tokens=round(calls * length),
        cost=None if cost is None else calls * cost,
        most_cost=None if bound is None else calls * bound,
    )


# The cap


def require_bounded(upstream: Upstream, parameters: Mapping[str, Any]) -> None:
    if upstream.price is None:
        raise InputError(f"--max-cost needs a price for {upstream.name!r}, from --prices or --config.")
    if upstream.price.output and chat.output_limit(parameters) is None:
        raise InputError("--max-cost needs --max-tokens, since one long answer could otherwise pass the cap.")


class OpenCalls:
    """What was set aside for the calls that a kill left open. They may have been billed, so the cap counts them.

    The amount lies in a hidden file beside the `journal`, and goes with it.
    """

    def __init__(self, journal: Path) -> None:
        self._path = journal.with_name(f".{journal.name}.unbilled")
        if not journal.exists():
            self._path.unlink(missing_ok=True)
        try:
            self.lost = float(self._path.read_text()) if self._path.exists() else 0.0
        except ValueError:
            raise InputError(f"{self._path} should hold an amount. Delete it.") from None
        self._is_saved = True

    def scale(self, factor: float) -> None:
        """Follow a correction of the prices. The file changes only with `save_scaled`."""
        self.lost *= factor
        self._is_saved = factor == 1

    def save_scaled(self) -> None:
        if not self._is_saved:
            self.note(0)
            self._is_saved = True

    def note(self, set_aside: float) -> None:
        total = self.lost + set_aside
        if total:
            write_file(self._path, repr(total))
        else:
            self._path.unlink(missing_ok=True)


class SpendingCap:
    """Before a call is made, the most that it can cost is set aside."""

    def __init__(self, cap: float | None, spent: float, open_calls: OpenCalls) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = spent
        self._open_calls = open_calls
        self._set_aside: list[float] = []
        self._settled = asyncio.Event()

    async def set_aside(self, most: float) -> bool:
        """Set an amount aside, or return False if there is no room. It waits while open calls may yet leave some."""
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
