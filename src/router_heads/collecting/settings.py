"""How calls are made, for `collect` and for a judge. Each field is a flag."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.errors import InputError, listing

_OURS = ("model", "messages", "stream", "stream_options", "n", "logprobs", "top_logprobs")


@dataclass(frozen=True)
class CallSettings:
    parameters: Mapping[str, Any]  # of each request, such as its temperature
    max_cost: float | None
    concurrency: int
    rates: Mapping[str, float]  # by model, requests a minute
    retries: int
    dry_run: bool

    def __post_init__(self) -> None:
        taken = [name for name in self.parameters if name in _OURS]
        if taken:
            raise InputError(f"--set cannot change {listing(taken)}, which the command sets itself.")
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise InputError(f"--max-cost takes an amount, 0 or more; got {self.max_cost}.")
        if not 0 < self.concurrency <= 512:
            raise InputError(f"--concurrency takes a number from 1 to 512; got {self.concurrency}.")
        if not all(rate > 0 for rate in self.rates.values()):
            raise InputError("--rate takes requests a minute, above 0.")
        if self.retries < 0:
            raise InputError(f"--retries takes 0 or more; got {self.retries}.")
