"""A pair's costs, from numbers or from columns."""

from dataclasses import asdict

import numpy as np

from router_heads.importing.joining import Joined
from router_heads.importing.settings import ImportSettings
from router_heads.importing.sides import Side
from router_heads.importing.tables.cells import bare_number, parse_number
from router_heads.importing.tables.table import Table
from router_heads.protocol.cost import Costs


def _cost(table: Table, value: str | float | None) -> np.ndarray | float | None:
    if not isinstance(value, str):
        return value
    if not table.find(value) and (number := parse_number(bare_number(value), ".")) is not None:
        return number
    values = table.numbers(value)
    table.refuse(values < 0, value, "is a negative cost")
    return values


class CostReader:
    def __init__(self, joined: Joined, small: Side, large: Side, settings: ImportSettings) -> None:
        self.settings = settings
        self.unit = settings.cost_unit or ("USD" if large.cost and settings.large_cost is None else "units")
        self.models = {
            "small": _cost(joined.small, small.cost if settings.small_cost is None else settings.small_cost),
            "large": _cost(joined.large, large.cost if settings.large_cost is None else settings.large_cost),
        }

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {f"{model}_cost": cost for model, cost in self.models.items() if isinstance(cost, np.ndarray)}

    def components(self, rows: np.ndarray) -> dict[str, dict[str, float]]:
        """By unit. A per-row cost counts as its mean over `rows`."""
        if self.models["large"] is None:
            return {}
        means = {
            model: float(np.sort(cost[rows]).mean() if isinstance(cost, np.ndarray) else cost or 0)
            for model, cost in self.models.items()
        }
        return {self.unit: asdict(Costs(**means, encoder=self.settings.encoder_cost, head=self.settings.head_cost))}
