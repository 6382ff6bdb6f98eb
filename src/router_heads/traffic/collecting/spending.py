"""What calls cost: their bills, an estimate for a dry run, and the cap of `--max-cost`.

The cap holds although a bill comes only with its answer, since the most that a call can cost is set aside before it.
"""

import asyncio
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from router_heads.errors import InputError
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.storage.atomic import write_file
from router_heads.traffic.upstreams.client import Request
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.protocols import WireProtocol
from router_heads.wire.replay import flags_in, images_within, output_bound

log = logging.getLogger(__name__)
BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1000
MOST_IMAGE_TOKENS = 4000
TEMPLATE_TOKENS = 50  # the most that a chat template is assumed to add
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
        """The amount that counts towards `--max-cost`: what is known, and what may have been billed."""
        return self.known + self.allowance + self.interrupted


# What a call may cost, before it is made


def _json_bytes(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def charges_for_output(price: Price | None) -> bool:
    """Tell whether a price, or any of its tiers, bills output or reasoning tokens."""
    if price is None:
        return False
    return bool(price.output or price.reasoning) or any(charges_for_output(tier) for _, tier in price.tiers)


def _most_cost_of_tokens(price: Price, input_tokens: int, output_tokens: int) -> float:
    """Return the most that so many tokens can cost: all of the most expensive kind, in the most expensive tier."""
    if price == Price(price.input, price.output, price.call):  # all tokens of a side then cost the same
        return price.of(TokenCounts(input_tokens, output_tokens)) or 0.0
    sizes = [input_tokens, *(above for above, _ in price.tiers if above < input_tokens)]
    costs = []
    # Try the upper end of each tier, with the input all plain, all cached or all written to either kind of cache.
    for size, reasoning in product(sizes, (0, output_tokens)):
        for cached, written, for_an_hour in ((0, 0, 0), (size, 0, 0), (0, size, 0), (0, size, size)):
            costs.append(price.of(TokenCounts(size, output_tokens, cached, written, for_an_hour, reasoning)) or 0.0)
    return max(costs)


@dataclass(frozen=True)
class _RequestSize:
    """The size of a request, from which its input tokens are estimated without a tokeniser."""

    text_bytes: int
    images: int

    @classmethod
    def of(cls, request: Request) -> "_RequestSize":
        """Measure a request. Its images are counted apart, and add nothing to its bytes."""
        images = images_within(request.body[request.protocol.CONVERSATION_FIELD])
        return cls(_json_bytes(request.body) - sum(map(_json_bytes, images)), len(images))

    @property
    def likely_tokens(self) -> float:
        return self.text_bytes / BYTES_PER_TOKEN + self.images * IMAGE_TOKENS

    @property
    def most_tokens(self) -> int:
        """An upper bound on the input tokens, since no token is shorter than a byte."""
        return self.text_bytes + TEMPLATE_TOKENS + self.images * MOST_IMAGE_TOKENS


def most_cost(price: Price | None, sent: Request) -> float:
    """Return the most that a request can cost if it has a token limit, and else the most that its input can.

    The request must be as it is sent, with its upstream's option applied.
    """
    limit = output_bound(sent.protocol, sent.body)
    return _most_cost_of_tokens(price, _RequestSize.of(sent).most_tokens, limit or 0) if price else 0.0


@dataclass(frozen=True)
class Estimate:
    """What a dry run expects of one model's calls that are still to be made. Costs are None without a price."""

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    most_cost: float | None  # None too if an answer's length has no limit


def total_cost(costs: Sequence[float | None]) -> float | None:
    """Return the sum of some costs, or None if any is unknown."""
    return None if None in costs else sum(cost or 0 for cost in costs)


def estimate(price: Price | None, requests: Iterable[Request], answer_lengths: Sequence[int]) -> Estimate:
    """Estimate the tokens and cost of one model's requests, which must be as they are sent.

    `answer_lengths` has the output tokens of its answers so far. No input is taken to be cached, since a provider may
    not cache it.
    """
    sizes = []
    limits = []
    for request in requests:
        sizes.append(_RequestSize.of(request))
        limits.append(output_bound(request.protocol, request.body))
    mean_length = fmean(
        answer_lengths or [min(limit or ASSUMED_OUTPUT_TOKENS, ASSUMED_OUTPUT_TOKENS) for limit in limits]
    )
    cost = None
    upper_bound = None
    if price:
        cost = sum(price.of(TokenCounts(size.likely_tokens, mean_length)) or 0.0 for size in sizes)
    if price and not (charges_for_output(price) and None in limits):
        upper_bound = sum(
            _most_cost_of_tokens(price, size.most_tokens, limit or 0) for size, limit in zip(sizes, limits, strict=True)
        )
    return Estimate(
        calls=len(sizes),
        input_tokens=round(sum(size.likely_tokens for size in sizes)),
        output_tokens=round(len(sizes) * mean_length),
        cost=cost,
        most_cost=upper_bound,
    )


# The cap


def require_bounded(upstream: Upstream, protocol: WireProtocol, parameters: Mapping[str, Any]) -> None:
    """Refuse `--max-cost` unless the flags or the upstream's option set a token limit in this protocol.

    An upstream whose output is free needs no limit.
    """
    flags = flags_in(protocol, parameters)
    settings = upstream.option.on(protocol.NAME)
    if not charges_for_output(upstream.price) or output_bound(protocol, settings.applied(flags)):
        return
    if output_bound(protocol, flags):
        raise InputError(
            f"--max-cost needs a token limit, but the settings of {upstream.name!r} remove the one from --max-tokens "
            f"({settings.words}). Give that upstream a limit in its `set`."
        )
    raise InputError("--max-cost needs --max-tokens, since one long answer could otherwise exceed the cap.")


class OpenCalls:
    """The amount that is set aside for calls in flight, kept on disk in case the process is killed.

    Calls that a kill left open may have been billed, so the cap counts their amount, `lost`. It is stored in a hidden
    file beside the `journal`, and is discarded once the journal is gone.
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
        """Multiply the lost amount by `factor`, after a correction of the prices. Only `save_scaled` stores that."""
        self.lost *= factor
        self._is_saved = factor == 1

    def save_scaled(self) -> None:
        """Store the lost amount, if `scale` has changed it."""
        if not self._is_saved:
            self.note(0)
            self._is_saved = True

    def note(self, set_aside: float) -> None:
        """Store the lost amount plus what is now `set_aside`, or delete the file if that makes 0."""
        total = self.lost + set_aside
        if total:
            write_file(self._path, repr(total))
        else:
            self._path.unlink(missing_ok=True)


class SpendingCap:
    """Keeps spending within a cap, by setting aside the most that each call can cost before it is made."""

    def __init__(self, cap: float | None, spent: float, open_calls: OpenCalls) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = spent
        self._open_calls = open_calls
        self._set_aside: list[float] = []
        self._settled = asyncio.Event()

    def has_room(self, amount: float) -> bool:
        """Tell whether an amount fits under the cap, on top of what is spent and set aside."""
        return self.spent + sum(self._set_aside) + amount <= self.cap * (1 + 1e-9)

    async def set_aside(self, reserved: float) -> bool:
        """Set an amount aside and return True, or return False if the cap has no room for it.

        While other calls are open it waits, since they may cost less than was set aside for them.
        """
        while not self.has_room(reserved):
            if not self._set_aside:
                return False
            self._settled.clear()
            await self._settled.wait()
        self._set_aside.append(reserved)
        self.note_open_calls()
        return True

    def settle(self, reserved: float, cost: float) -> None:
        """Replace the amount that was `reserved` for a call with its cost, and wake those who wait for room."""
        self._set_aside.remove(reserved)
        self.spent += cost
        self._settled.set()

    def note_open_calls(self) -> None:
        """Store what is set aside now, so that it still counts after a kill."""
        self._open_calls.note(sum(self._set_aside))
