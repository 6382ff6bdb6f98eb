"""The protocol's metrics for torchmetrics. These classes only gather rows; the maths is in `protocol`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from router_heads.errors import InputError
from router_heads.protocol.outcomes import Outcomes
from router_heads.protocol.policies import AREA_ENDS, area, exact_curve


class _Gathering(Metric):
    """A metric that keeps every row's routing (a call or a score) and outcomes until it is computed."""

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    _STATES = ("routing", "small", "large", "truth")

    def __init__(self, **options: Any) -> None:
        """Add an empty list for each state. `options` are those of every torchmetrics `Metric`."""
        super().__init__(**options)
        for name in self._STATES:
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def _gather(self, *values: Tensor | None) -> None:
        """Append one batch's values, which come in the order of `_STATES`."""
        for name, value in zip(self._STATES, values, strict=False):
            if value is not None:
                getattr(self, name).append(value.detach().double())

    def _gathered(self) -> tuple[np.ndarray, Outcomes]:
        """Return the calls or scores of all rows so far, and their outcomes."""
        states = (getattr(self, name) for name in self._STATES)
        routing, *outcomes = (dim_zero_cat(state).cpu().numpy() for state in states if len(state))
        return routing, Outcomes(*outcomes)


class _Routed(_Gathering):
    """A metric of the answers that are used, given whether each row calls the large model."""

    def compute(self) -> Tensor:
        calls, outcomes = self._gathered()
        return torch.tensor(outcomes.metric(calls), dtype=torch.float64)


class RoutedAccuracy(_Routed):
    """The mean correctness of the answer that is used.

    `update` takes each row's call, and the correctness of `small` and `large`. `options` are those of any
    torchmetrics metric.
    """

    def update(self, calls: Tensor, small: Tensor, large: Tensor) -> None:
        self._gather(calls, small, large)


class EventMacroF1(_Routed):
    """The macro-F1 over events of the predictions that are used.

    `update` takes each row's call, and `small`, `large` and `truth` as `(rows, events)` of 1, 0, or -1 for none.
    `options` are those of any torchmetrics metric.
    """

    def update(self, calls: Tensor, small: Tensor, large: Tensor, truth: Tensor) -> None:
        self._gather(calls, small, large, truth)


class Score25(_Gathering):
    """The mean metric over exact budgets of 0, 5, ... percent of calls: accuracy or, given `truth`, event macro-F1.

    `update` takes each row's score, then `small`, `large` and, for events, `truth`.

    Args:
        up_to: The highest budget, a multiple of 5.
        options: The keyword arguments of any torchmetrics metric.
    """

    def __init__(self, up_to: int = 25, **options: Any) -> None:
        super().__init__(**options)
        if up_to not in AREA_ENDS:
            raise InputError(f"Score25's up_to must be one of 5, 10, ..., 100, the budgets of its area; got {up_to!r}.")
        self.up_to = int(up_to)

    def update(self, scores: Tensor, small: Tensor, large: Tensor, truth: Tensor | None = None) -> None:
        self._gather(scores, small, large, truth)

    def compute(self) -> Tensor:
        return torch.tensor(area(exact_curve(*self._gathered(), self.up_to), self.up_to), dtype=torch.float64)
