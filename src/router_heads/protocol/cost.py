"""What a routed input costs, in any one unit. Time is serial time at batch one."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from router_heads.errors import InputError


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

    def per_input(self, call: Any, spend: Any = None) -> Any:
        """`spend`, what the calls cost by the rows' own prices, stands in for `call * large` where it is known."""
        return self.small + self.encoder + self.head + (call * self.large if spend is None else spend)


def saving(cost: float, reference: float) -> float:
    return 1 - cost / reference if reference > 0 else np.nan


def break_even_large_cost(overhead: float, call: float, reference_call: float) -> float:
    """The large model's cost below which `overhead` outweighs the calls avoided. NaN if none are avoided."""
    return overhead / (reference_call - call) if reference_call > call else np.nan
