"""Each model's cost: a number, a column, or its tokens at a price list's prices."""

from dataclasses import asdict, dataclass

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.long.models import ModelLog
from router_heads.importing.long.table import LongTable
from router_heads.importing.results.details import detail_column, model_spellings, read_amounts
from router_heads.importing.results.prices import PriceList
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import bare_number, parse_number
from router_heads.importing.tables.table import Table
from router_heads.protocol.cost import Costs

PRICED = "the price list"


@dataclass(frozen=True)
class ModelCost:
    values: np.ndarray | float
    read_from: str | None = None  # None for a number
    unit: str | None = None

    def mean(self, rows: np.ndarray) -> float | None:
        """Of the chosen rows that have a cost."""
        if not isinstance(self.values, np.ndarray):
            return float(self.values)
        known = self.values[rows & ~np.isnan(self.values)]
        return float(np.sort(known).mean()) if len(known) else None


def _given_cost(table: Table, value: str | float) -> ModelCost:
    if not isinstance(value, str):
        return ModelCost(value)
    number = parse_number(bare_number(value), ".")
    if number is not None and not table.find(value):
        return ModelCost(number)
    return ModelCost(read_amounts(table, value, blank=False), table.require(value))


def _logged_cost(model: ModelLog, table: Table, prices: PriceList | None, settings: ImportSettings) -> ModelCost | None:
    """A pair takes a column of costs only if it is named, or if the format defines it."""
    priced = prices.costs(model, table, blank=settings.pool) if prices else None
    if priced is not None:
        return ModelCost(priced, PRICED, "USD")
    column = detail_column(model, "cost", settings.cost)
    if column and (settings.pool or settings.cost or model.log.cost_unit):
        unit = model.log.cost_unit or ("USD" if "usd" in column.casefold() else None)
        return ModelCost(read_amounts(table, column, blank=settings.pool), column, unit)
    if prices:
        raise prices.unlisted(model.name)
    if settings.cost:
        raise InputError(
            f"{table.source} has no {settings.cost!r} for {model.name!r}. It has {listing(table.columns, 30)}."
        )
    return None


def read_costs(long: LongTable, settings: ImportSettings) -> list[ModelCost | None]:
    prices = None if settings.prices is None else PriceList(settings.prices)
    given = [None] * len(long.models) if settings.pool else [settings.small_cost, settings.large_cost]
    costs = [
        _logged_cost(model, table, prices, settings) if value is None else _given_cost(table, value)
        for model, table, value in zip(long.models, long.tables, given, strict=True)
    ]
    unlisted = [model.name for model in long.models if prices and prices.row_of(model_spellings(model)) is None]
    if unlisted:
        long.warnings.append(f"The price list has no price for {listing(unlisted)}, so their own costs are used.")
    return costs


def cost_unit(costs: list[ModelCost | None], settings: ImportSettings) -> str:
    """That of the last model with a cost, which of a pair is the large one."""
    units = [cost.unit for cost in costs if cost]
    return settings.cost_unit or (units[-1] if units else None) or "units"


def components(settings: ImportSettings, small: float = 0.0, large: float = 0.0) -> dict[str, float]:
    return asdict(Costs(small=small, large=large, encoder=settings.encoder_cost, head=settings.head_cost))
