"""Reads each model's cost: a number, a bill in the log, or its tokens at the prices of a user's list or the catalogue.

A bill is a logged cost that is trusted over a price list. The catalogue has the public prices that genai-prices
bundles.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from router_heads.data.importing.formats import answer_log, decision_log
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import ModelLog, detail_column, model_spellings, read_amounts
from router_heads.data.importing.price_list import PriceList
from router_heads.data.importing.providers import LITELLM_PROVIDERS, provider_and_name
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import bare_number, name_key, parse_number
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.usage import INPUT, OUTPUT, Counts, costs_at, count_arrays, read_usage
from router_heads.errors import InputError, listing
from router_heads.protocol.cost import Costs
from router_heads.protocol.price_catalogue import CATALOGUE, CATALOGUE_UNIT, catalogue_price
from router_heads.protocol.prices import Price, TokenCounts

_USD = "USD"
_NO_UNIT = "units"
_PRICE_LIST = "the price list"
_TOLERATED_GAP = 0.1  # between a bill and the price list, as a share of the bill
_OWN_FORMATS = (answer_log.FORMAT, decision_log.FORMAT)
_IS_BILLED = "cost_is_billed"
_OPENROUTER_BILLS = ("usage.cost", "response.usage.cost")


@dataclass(frozen=True)
class ModelCost:
    """One model's cost, as a single number or one for each row."""

    values: np.ndarray | float
    read_from: str | None = None  # the column, the price list or the catalogue; None for a number that the user gave
    unit: str | None = None
    # How much more each call would have cost with an empty cache, or None if the log shows no caching. It is NaN for a
    # call that read from the cache at an unknown price.
    cache_savings: np.ndarray | None = None

    def mean(self, rows: np.ndarray) -> float | None:
        """Return the mean over the flagged rows that have a cost, or None if none has."""
        if not isinstance(self.values, np.ndarray):
            return float(self.values)
        known = self.values[rows & ~np.isnan(self.values)]
        return float(np.sort(known).mean()) if len(known) else None


def _cost_from_flag(table: Table, value: str | float) -> ModelCost:
    """Return the cost that `--small-cost` or `--large-cost` gives, which is a number or the name of a column."""
    if not isinstance(value, str):
        return ModelCost(value)
    number = parse_number(bare_number(value), ".")
    if number is not None and not table.find(value):
        return ModelCost(number)
    return ModelCost(read_amounts(table, value, blank=False), table.require(value))


def _is_usd(unit: str | None) -> bool:
    return unit is not None and unit.casefold() in ("usd", "$", "us$", "dollar", "dollars")


def _is_same_unit(first: str, second: str) -> bool:
    return first.casefold() == second.casefold() or (_is_usd(first) and _is_usd(second))


# What the log says


def _gateway_bills(table: Table) -> list[str]:
    """Return the columns in which OpenRouter or LiteLLM state what a call cost, in USD."""
    is_from_litellm = table.find(*LITELLM_PROVIDERS, "call_type")
    return table.present(*_OPENROUTER_BILLS, "response_cost", *(["spend"] if is_from_litellm else []))


def cost_column(model: ModelLog, table: Table, named: str | None = None) -> str | None:
    """Return the column of a model's costs, or None if it has none. With `named`, look only for that name."""
    column = detail_column(model, "cost", named)
    if column or named or model.is_wide:
        return column
    return next(iter(_gateway_bills(table)), None)


def _column_unit(model: ModelLog, column: str) -> str | None:
    """Return the unit of a column of costs, as the log's format or the column's name tells it, or else None."""
    is_usd = "usd" in column.casefold() or column in _gateway_bills(model.log.table)
    return model.log.cost_unit or (_USD if is_usd else None)


def logged_costs(model: ModelLog, table: Table, column: str, *, blank: bool) -> np.ndarray:
    """Read a column of costs, with NaN in place of the 0 of a call whose usage was not known.

    Such a call counts 0 tokens, or it has no counts while the model's other calls cost something.
    """
    costs = read_amounts(table, column, blank=blank)
    if name_key(column) in _OPENROUTER_BILLS:  # with the user's key for the provider (BYOK), this is only a fee
        is_byok = table.texts_or_blank(column[: -len("cost")] + "is_byok") == "True"
        costs = np.where(is_byok, np.nan, costs)
    is_unknown = costs == 0
    for role in (INPUT, OUTPUT):
        tokens = detail_column(model, role)
        if tokens is None:
            return costs
        counts = table.parse(tokens)[0]
        is_unknown &= (counts == 0) | (np.isnan(counts) & (costs > 0).any())
    return np.where(is_unknown, np.nan, costs)


def _read_bills(model: ModelLog, table: Table, column: str) -> np.ndarray:
    """Return the logged costs that take priority over a price list, with NaN for the other rows.

    Tools write 0 for a model whose price they lack, and our own logs mark the few costs that a provider stated.
    """
    costs = logged_costs(model, table, column, blank=True)
    is_bill = costs > 0
    if name_key(column) == "cost" and table.find(_IS_BILLED):
        is_bill &= table.outcomes(_IS_BILLED) == 1
    elif name_key(column) == "cost" and model.log.format in _OWN_FORMATS:
        is_bill[:] = False
    return np.where(is_bill, costs, np.nan)


# Tokens at a price


def _priced_savings(price: Price, counts: Counts, rows: np.ndarray) -> list[float | None]:
    """Return what the cache saved on each of the flagged rows."""
    calls = np.column_stack(count_arrays(counts, len(rows)))[rows]
    return [price.cache_saving(TokenCounts(*call)) for call in calls.tolist()]


@dataclass
class _CostReader:
    """Reads one model's costs, and gathers what the user should be told of them."""

    model: ModelLog
    table: Table
    settings: ImportSettings
    column: str | None  # the column of logged costs, if there is one that may be used
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def logged(self) -> ModelCost | None:
        """Return the costs that the log states, or None if it has no column of them."""
        if self.column is None:
            return None
        may_be_blank = self.settings.pool or bool(self.model.log.cost_unit)
        costs = logged_costs(self.model, self.table, self.column, blank=may_be_blank)
        counts = read_usage(self.model, self.table).counts if self.settings.pool else {}
        savings = self._cache_savings(None, counts, is_logged=np.ones(len(self.table), dtype=bool))
        return ModelCost(costs, self.column, _column_unit(self.model, self.column), savings)

    def listed(self, price: Price, source: str) -> ModelCost:
        """Return the log's bills, and for the rows without one the cost at `price`. `source` names the price list."""
        unit = self.settings.cost_unit or _USD
        counts = self._counts()
        costs = costs_at(price, counts, len(self.table))
        bills = self._usable_bills(unit)
        is_billed = ~np.isnan(bills)
        if not is_billed.any():
            self._require_counts(price, counts, source)
        self._warn_of_doubtful_prices(price, counts, ~is_billed & ~np.isnan(costs))
        savings = self._cache_savings(price, counts, is_logged=is_billed)
        if self.column is None or not is_billed.any():
            return ModelCost(costs, _PRICE_LIST, unit, savings)

        agrees = self._agrees(bills, costs, unit)
        unbilled_rows = int((self._has_outcome() & ~is_billed & ~np.isnan(costs)).sum())
        if unbilled_rows:
            self.notes.append(
                f"The cost of {unbilled_rows:,} rows of {self.model.name!r} comes from the price list, since the log "
                "has no bill for them."
            )
        # Where the list confirms the bills, they are in its unit. Elsewhere that is only assumed.
        bill_unit = unit if agrees else _column_unit(self.model, self.column)
        if unbilled_rows and bill_unit is None and not self.settings.cost_unit:
            self.warnings.append(_assumed_unit_warning([self.model.name], unit))
        return ModelCost(np.where(is_billed, bills, costs), self.column, unit if unbilled_rows else bill_unit, savings)

    def from_catalogue(self) -> ModelCost | None:
        """Return the costs at the catalogue's price, or None unless the log names the provider and counts tokens."""
        provider, name = provider_and_name(self.model, self.table)
        price = catalogue_price(provider, name) if provider else None
        if price is None:
            return None
        counts = self._counts()
        costs = costs_at(price, counts, len(self.table))
        if not counts or np.isnan(costs).all():
            return None
        self.notes.append(f"{self.model.name!r} takes the price of {price.source}.")
        self._warn_of_doubtful_prices(price, counts, ~np.isnan(costs))
        savings = self._cache_savings(price, counts, is_logged=np.zeros(len(self.table), dtype=bool))
        return ModelCost(costs, CATALOGUE, CATALOGUE_UNIT, savings)

    def _has_outcome(self) -> np.ndarray:
        """Flag the rows on which the model has an outcome, or all rows if it has no column of outcomes."""
        if not self.model.outcomes:
            return np.ones(len(self.table), dtype=bool)
        return np.asarray(self.table.texts(self.model.outcomes[0]) != "")

    def _counts(self) -> Counts:
        """Return the model's counts of tokens, and warn if its cached tokens had to be added to its input tokens."""
        usage = read_usage(self.model, self.table)
        if usage.has_cache_beside_input:
            self.warnings.append(
                f"{self.model.name!r} has rows with more cached tokens than {usage.columns[INPUT]!r}, so on all its "
                "rows the cached tokens are added to the input."
            )
        return usage.counts

    def _require_counts(self, price: Price, counts: Counts, source: str) -> None:
        """Refuse a price for input or output tokens if the log does not count them."""
        for name, amount in ((INPUT, price.input), (OUTPUT, price.output)):
            if amount and name not in counts:
                raise InputError(
                    f"{source} prices the tokens of {self.model.name!r}, and {self.table.source} has no column "
                    f"{name!r} for it. Add one, or give a price for each call in a column `call`."
                )

    def _usable_bills(self, unit: str) -> np.ndarray:
        """Return the bills that take priority over a price list in this unit, with NaN for the rows that have none.

        No bill is used with `--reprice`, nor, after a warning, if the bills are in another unit.
        """
        no_bills = np.full(len(self.table), np.nan)
        if self.column is None or self.settings.reprice:
            return no_bills
        bills = _read_bills(self.model, self.table, self.column)
        bill_unit = _USD if self.model.log.format in _OWN_FORMATS else _column_unit(self.model, self.column)
        if bill_unit is None or _is_same_unit(bill_unit, unit) or np.isnan(bills).all():
            return bills
        self.warnings.append(
            f"The logged costs of {self.model.name!r} are in {bill_unit} and the price list is in {unit}, so only the "
            "list is used."
        )
        return no_bills

    def _agrees(self, bills: np.ndarray, costs: np.ndarray, unit: str) -> bool:
        """Tell whether the list confirms the bills on the rows that have both, and warn if it is far from them."""
        has_both = ~np.isnan(bills) & ~np.isnan(costs)
        billed = bills[has_both].sum()
        listed = costs[has_both].sum()
        if abs(listed - billed) <= _TOLERATED_GAP * billed * (1 + 1e-9):
            return bool(has_both.any())
        self.warnings.append(
            f"The logged bill of {self.model.name!r} and the price list differ by {abs(listed / billed - 1):.0%}: "
            f"{has_both.sum():,} rows cost {billed:.4g} by {self.column!r} and {listed:.4g} by the list. The bill is "
            f"used, in {unit}; --reprice uses the list."
        )
        return False

    def _warn_of_doubtful_prices(self, price: Price, counts: Counts, is_priced: np.ndarray) -> None:
        """Warn where the price may misstate the cost: it has no rate for the cache, or rows reach its higher tier."""
        name = self.model.name
        inputs, _, cached, written, *_ = (values[is_priced] for values in count_arrays(counts, len(is_priced)))
        if price.input and price.cached_input is None and cached.any():
            self.warnings.append(
                f"{cached.sum() / np.nansum(inputs):.0%} of the input tokens of {name!r} were read from a cache, and "
                "its price has no `cached_input`. They are charged at the full input price, so its cost is overstated."
            )
        if price.input and price.cache_write is None and written.any():
            self.warnings.append(
                f"{name!r} wrote to a cache, and its price has no `cache_write`. Those tokens are charged at the "
                "input price, though some providers charge more."
            )
        if price.tiers and self.model.log.format not in _OWN_FORMATS:  # in our logs, each row is one call
            above = price.tiers[0][0]
            long_rows = int((inputs > above).sum())
            if long_rows:
                self.warnings.append(
                    f"{long_rows:,} rows of {name!r} have more than {above:,.0f} input tokens, and are charged at the "
                    "price for long inputs. If a row sums several calls, as an agent's run does, that overstates its "
                    "cost: log the bill, or list a price without tiers."
                )

    def _cache_savings(self, price: Price | None, counts: Counts, *, is_logged: np.ndarray) -> np.ndarray | None:
        """Return what the cache saved on each row, with NaN where that is unknown, or None if no row used a cache.

        A saving in the log belongs to the logged cost, so it counts only on the rows that `is_logged` flags. On the
        others, it is worked out from `price`.
        """
        column = detail_column(self.model, "cache_saving", "cache_saving")
        logged = self.table.numbers(column, blank=True) if column else np.full(len(self.table), np.nan)
        cached_tokens = count_arrays(counts, len(self.table))[2]
        has_cached = cached_tokens > 0
        if not (has_cached | (logged > 0)).any():
            return None
        savings = np.where(is_logged, logged, np.nan)
        is_lacking = np.isnan(savings)
        savings[is_lacking & ~has_cached & ~(logged > 0)] = 0.0
        if price:
            savings[is_lacking & has_cached] = np.array(
                _priced_savings(price, counts, is_lacking & has_cached), dtype=float
            )
        return savings


def _assumed_unit_warning(models: Sequence[str], unit: str) -> str:
    return (
        f"The costs of {listing(models)} name no unit, and are assumed to be in {unit} like the others. If that is "
        f"right, confirm it with --cost-unit {unit}."
    )


def _has_values(cost: ModelCost | None) -> bool:
    """Return whether the cost is known for at least one row."""
    return cost is not None and not np.isnan(cost.values).all()


def row_costs(model: ModelLog, table: Table, settings: ImportSettings, column: str | None) -> np.ndarray:
    """Return the cost of each of a model's rows as import would read it for a pool, with NaN where it is unknown.

    `column` holds the logged costs; by default it is the usual one. The catalogue's prices are used only if
    `settings.cost_unit` is None or USD.
    """
    pool_settings = ImportSettings(pool=True, cost_unit=settings.cost_unit, reprice=settings.reprice)
    reader = _CostReader(model, table, pool_settings, column or cost_column(model, table))
    prices = None if settings.prices is None else PriceList(settings.prices)
    price = prices.price(model_spellings(model)) if prices else None
    cost = reader.listed(price, prices.table.source) if prices and price else reader.logged()
    if price is None and not _has_values(cost) and _is_usd(settings.cost_unit or _USD):
        cost = reader.from_catalogue()
    return np.asarray(cost.values) if cost else np.full(len(table), np.nan)


# All the models of an import


def _with_gaps_filled(model: ModelLog, cost: ModelCost | None, long: LongTable) -> ModelCost | None:
    """Return the cost with the model's mean in place of its unknown values, or None if all are unknown.

    A pair stores a cost for every row.
    """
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
    """Return a pair's two costs, or two Nones if one model's is unknown.

    The small model is free only if the user gives the large one's cost alone, and never because a log lacks its cost.
    """
    small, large = (_with_gaps_filled(model, cost, long) for model, cost in zip(long.models, costs, strict=True))
    is_small_unknown = small is None and (costs[0] is not None or (large is not None and settings.large_cost is None))
    is_large_unknown = large is None and costs[1] is not None
    if not (is_small_unknown or is_large_unknown):
        return [small, large]
    model, flag = (long.models[0], "--small-cost") if is_small_unknown else (long.models[1], "--large-cost")
    long.warnings.append(
        f"{model.name!r} has no cost on any of its rows, so the pair has no costs. Give one with {flag}; it may be 0."
    )
    return [None, None]


def _cost_reader(model: ModelLog, table: Table, settings: ImportSettings) -> _CostReader:
    """Return the reader of one model's costs.

    For a pair, it takes a column of costs only if the user asks for costs, or if the format defines the column.
    """
    takes_column = settings.pool or settings.cost or settings.prices is not None or model.log.cost_unit
    return _CostReader(model, table, settings, cost_column(model, table, settings.cost) if takes_column else None)


def _catalogue_cost(reader: _CostReader, long: LongTable, *, is_in_usd: bool) -> ModelCost | None:
    """Return a model's cost at the catalogue's price, or None if it has none or the other costs may not be in USD."""
    if reader.column is None and cost_column(reader.model, reader.table):
        return None  # a pair's log has costs, which the user has not asked for
    if is_in_usd:
        return reader.from_catalogue()
    if not reader.settings.cost_unit and replace(reader, notes=[], warnings=[]).from_catalogue():
        long.notes.append(
            f"{CATALOGUE} has a price for {reader.model.name!r}, which is not used. If the other costs are in USD, "
            "pass --cost-unit USD to use it."
        )
    return None


def _unit_warnings(long: LongTable, costs: Sequence[ModelCost | None], settings: ImportSettings) -> list[str]:
    """Warn where the models' costs are, or may be, in different units."""
    units = {
        model.name: cost.unit or settings.cost_unit
        for model, cost in zip(long.models, costs, strict=True)
        if cost and cost.read_from and np.nan_to_num(cost.values).any()  # 0 is the same in every unit
    }
    stated_units = {name: unit for name, unit in units.items() if unit}
    if not stated_units:
        return []
    last_unit = [*stated_units.values()][-1]
    if not all(_is_same_unit(unit, last_unit) for unit in stated_units.values()):
        units_in_words = ", ".join(f"{name!r} in {unit}" for name, unit in stated_units.items())
        return [
            f"The costs are in different units, so no saving can be trusted: {units_in_words}. Give all the models' "
            "prices in one list, with --prices."
        ]
    unnamed = [name for name in units if name not in stated_units]
    return [_assumed_unit_warning(unnamed, last_unit)] if unnamed else []


def read_costs(long: LongTable, settings: ImportSettings) -> list[ModelCost | None]:
    """Return each model's cost, with None for a model that has none.

    The sources are, in order of priority: a cost that the user gives, a bill in the log, the user's price list, any
    other cost in the log, and the catalogue.
    """
    if settings.reprice and settings.prices is None:
        raise InputError("--reprice lets a price list replace the log's costs. Give one with --prices.")
    prices = None if settings.prices is None else PriceList(settings.prices)
    flag_values = [None] * len(long.models) if settings.pool else [settings.small_cost, settings.large_cost]
    readers = [_cost_reader(model, table, settings) for model, table in zip(long.models, long.tables, strict=True)]
    costs: list[ModelCost | None] = []
    unlisted = []
    for index, (reader, flag_value) in enumerate(zip(readers, flag_values, strict=True)):
        spellings = model_spellings(reader.model)
        if flag_value is not None:
            costs.append(_cost_from_flag(reader.table, flag_value))
        elif prices and (price := prices.price(spellings)):
            costs.append(reader.listed(price, prices.table.source))
            reader.notes += filter(None, [prices.assumed_vendor_note(spellings)])
        else:
            costs.append(reader.logged())
            unlisted.append(index)

    units = [settings.cost_unit or cost.unit for cost in costs if cost and _has_values(cost)]
    is_in_usd = all(map(_is_usd, [settings.cost_unit or _USD, *units]))
    may_use_catalogue = not settings.cost and all(flag_value is None for flag_value in flag_values)
    for index in unlisted:
        reader = readers[index]
        if may_use_catalogue and not _has_values(costs[index]):
            costs[index] = _catalogue_cost(reader, long, is_in_usd=is_in_usd) or costs[index]
        if costs[index] is None and prices:
            raise prices.unlisted(reader.model.name)
        if costs[index] is None and settings.cost:
            raise InputError(
                f"{reader.table.source} has no {settings.cost!r} for {reader.model.name!r}. It has "
                f"{listing(reader.table.columns, 30)}."
            )
    with_logged_costs = [
        long.models[index].name for index in unlisted if (cost := costs[index]) and cost.read_from != CATALOGUE
    ]
    if prices and with_logged_costs:
        long.warnings.append(
            f"The price list has no price for {listing(with_logged_costs)}, so their logged costs are used."
        )
    for reader in readers:
        long.notes += reader.notes
        long.warnings += reader.warnings
    long.warnings += _unit_warnings(long, costs, settings)
    return costs if settings.pool else _pair_costs(long, costs, settings)


def cost_unit(costs: list[ModelCost | None], settings: ImportSettings) -> str:
    """Return the unit that the user names, or else that of the last model that has one, or else the price list's.

    A pair whose large model's cost is a bare number has no unit.
    """
    known = [cost for cost in costs if cost]
    if settings.cost_unit or not known or known[-1].read_from is None:
        return settings.cost_unit or _NO_UNIT
    units = [cost.unit for cost in known if cost.unit]
    if units:
        return units[-1]
    return _NO_UNIT if settings.prices is None else _USD


def components(settings: ImportSettings, small: float = 0.0, large: float = 0.0) -> dict[str, float]:
    """Return the parts of the cost as they are stored. The encoder's and the head's come from `settings`."""
    return asdict(Costs(small=small, large=large, encoder=settings.encoder_cost, head=settings.head_cost))
