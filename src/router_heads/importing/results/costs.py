"""Each model's cost: a number, a column, or its tokens at a price list's prices."""

from dataclasses import asdict, dataclass, replace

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


def logged_costs(model: ModelLog, table: Table, column: str, *, blank: bool) -> np.ndarray:
    """Read a column of costs, with NaN for a 0 that stands for a call whose usage was not known.

    Such a call counts 0 tokens, or it has no counts while the model's other calls cost something.
    """
    costs = read_amounts(table, column, blank=blank)
    is_unknown = costs == 0
    for role in ("input_tokens", "output_tokens"):
        tokens = detail_column(model, role)
        if tokens is None:
            return costs
        counts = table.parse(tokens)[0]
        is_unknown &= (counts == 0) | (np.isnan(counts) & (costs > 0).any())
    return np.where(is_unknown, np.nan, costs)


def _logged_cost(model: ModelLog, table: Table, prices: PriceList | None, settings: ImportSettings) -> ModelCost | None:
    """A pair takes a column of costs only if it is named, or if the format defines it."""
    may_be_blank = settings.pool or bool(model.log.cost_unit)
    priced = prices.costs(model, table, blank=may_be_blank) if prices else None
    if priced is not None:
        return ModelCost(priced, PRICED, "USD")
    column = detail_column(model, "cost", settings.cost)
    if column and (settings.pool or settings.cost or model.log.cost_unit):
        unit = model.log.cost_unit or ("USD" if "usd" in column.casefold() else None)
        return ModelCost(logged_costs(model, table, column, blank=may_be_blank), column, unit)
    if prices:
        raise prices.unlisted(model.name)
    if settings.cost:
        raise InputError(
            f"{table.source} has no {settings.cost!r} for {model.name!r}. It has {listing(table.columns, 30)}."
        )
    return None


def _without_holes(model: ModelLog, cost: ModelCost | None, long: LongTable) -> ModelCost | None:
    """A pair stores a cost for every row, so the model's mean stands in for those that are unknown."""
    if cost is None or not isinstance(cost.values, np.ndarray):
        return cost
    is_known = ~np.isnan(cost.values)
    if is_known.all():
        return cost
    mean = cost.mean(is_known)
    if mean is None:
        return None
    long.warnings.append(
        f"{model.name!r} has a cost on {is_known.sum():,} of its {len(is_known):,} rows; their mean is used."
    )
    return replace(cost, values=np.where(is_known, cost.values, mean))


def _pair_costs(long: LongTable, costs: list[ModelCost | None], settings: ImportSettings) -> list[ModelCost | None]:
    """The small model is free only if the user gives the large one's cost alone, and never because a log lacks its."""
    small, large = (_without_holes(model, cost, long) for model, cost in zip(long.models, costs, strict=True))
    is_small_unknown = small is None and (costs[0] is not None or (large is not None and settings.large_cost is None))
    is_large_unknown = large is None and costs[1] is not None
    if not (is_small_unknown or is_large_unknown):
        return [small, large]
    model, flag = (long.models[0], "--small-cost") if is_small_unknown else (long.models[1], "--large-cost")
    long.warnings.append(
        f"{model.name!r} has no cost on any of its rows, so the pair has no costs. {flag} gives one, which may be 0."
    )
    return [None, None]


def read_costs(long: LongTable, settings: ImportSettings) -> list[ModelCost | None]:
    prices = None if settings.prices is None else PriceList(settings.prices)
    given = [None] * len(long.models) if settings.pool else [settings.small_cost, settings.large_cost]
    costs = [
        _logged_cost(model, table, prices, settings) if value is None else _given_cost(table, value)
        for model, table, value in zip(long.models, long.tables, given, strict=True)
    ]
    if prices:
        logged = [model for model, value in zip(long.models, given, strict=True) if value is None]
        unlisted = [model.name for model in logged if not prices.has(model_spellings(model))]
        if unlisted:
            long.warnings.append(f"The price list has no price for {listing(unlisted)}, so their own costs are used.")
        long.notes += filter(None, (prices.assumed_vendor_note(model_spellings(model)) for model in logged))
    return costs if settings.pool else _pair_costs(long, costs, settings)


def cost_unit(costs: list[ModelCost | None], settings: ImportSettings) -> str:
    """That of the last model with a cost, which of a pair is the large one."""
    units = [cost.unit for cost in costs if cost]
    return settings.cost_unit or (units[-1] if units else None) or "units"


def components(settings: ImportSettings, small: float = 0.0, large: float = 0.0) -> dict[str, float]:
    return asdict(Costs(small=small, large=large, encoder=settings.encoder_cost, head=settings.head_cost))
