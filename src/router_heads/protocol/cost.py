"""What a routed input costs and saves, in any one unit. Time is serial time at batch one."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from router_heads.errors import InputError

CALLS = "calls"  # the unit where a log has no costs: calls to the large model, or the reference
_ENCODED = {"image", "text", "features"}  # the branches that an encoder makes


@dataclass(frozen=True)
class Costs:
    """Each component's cost for one input."""

    small: float = 0.0
    large: float = 0.0
    encoder: float = 0.0
    head: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (math.isfinite(value) and value >= 0):
                raise InputError(f"The {name} cost must be a finite number, 0 or more; got {value}.")

    def of_router(self, branches: Collection[str], heads: int) -> "Costs":
        """Return a router's costs: the encoder only if it makes one of the `branches`, and `heads` times one head.

        A regression counts as a head.
        """
        return replace(self, encoder=0.0 if _ENCODED.isdisjoint(branches) else self.encoder, head=self.head * heads)

    @property
    def overhead(self) -> float:
        """What deciding itself costs an input."""
        return self.encoder + self.head

    def per_input(self, call: Any, spend: Any = None) -> Any:
        """Return the mean cost of an input when the share `call` of the inputs goes to the large model.

        `spend` is what those calls cost per input by the rows' logged prices. If given, it replaces `call * large`.
        """
        return self.small + self.encoder + self.head + (call * self.large if spend is None else spend)


def saving(cost: float, reference: float) -> float:
    """Return the share of the reference's cost that is saved, or NaN if the reference costs nothing."""
    return 1 - cost / reference if reference > 0 else np.nan


def require_volume(volume: object) -> None:
    """Refuse a monthly number of inputs that is not a finite number above 0. None is accepted."""
    if volume is None:
        return
    if isinstance(volume, bool) or not isinstance(volume, int | float) or not 0 < volume < math.inf:
        raise InputError(f"volume is the number of inputs a month, above 0, such as 1000000; got {volume!r}.")


@dataclass(frozen=True)
class Monthly:
    """A month's bill with the reference alone, and what a router saves of it."""

    volume: float  # inputs a month
    reference_cost: float
    saving: float  # negative where the router costs more

    @classmethod
    def of(cls, cost: float | None, reference_cost: float | None, volume: float | None) -> "Monthly | None":
        """Return the month's figures from the two costs per input, or None if any argument is unknown."""
        if volume is None or cost is None or reference_cost is None:
            return None
        return cls(volume, volume * reference_cost, volume * (reference_cost - cost))


def break_even_large_cost(overhead: float, call: float, reference_call: float) -> float:
    """Return the large model's cost below which `overhead` outweighs the calls avoided, or NaN if none are avoided."""
    return overhead / (reference_call - call) if reference_call > call else np.nan
