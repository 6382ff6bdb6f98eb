"""Each model's cost: a number, a column of the log, or its tokens at the prices of a user's price list."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import name_words
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import ModelLog, detail_column, model_spellings, read_amounts, read_tokens
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import bare_number, name_key, parse_number
from router_heads.data.importing.tables.files import Reading, open_files
from router_heads.data.importing.tables.records import table_of
from router_heads.data.importing.tables.table import Table
from router_heads.data.pool import is_without_prefix
from router_heads.errors import InputError, listing
from router_heads.protocol.cost import Costs

log = logging.getLogger(__name__)
# For each count, the columns that may price it, and how many of it a price is for.
_PRICE_COLUMNS: dict[str, dict[str, float]] = {
    "input_tokens": {"input": 1e6, "input_cost_per_token": 1},
    "output_tokens": {"output": 1e6, "output_cost_per_token": 1},
    "calls": {"call": 1, "input_cost_per_request": 1},
}
_PRICE_NAMES = [name for columns in _PRICE_COLUMNS.values() for name in columns]
_TOKEN_ROLES = ("input_tokens", "output_tokens")
_WORDS_OF_TOKEN_PRICES = {"input", "output", "prompt", "completion", "in", "out", "token", "tokens"}
_WORDS_OF_LIMITS = {"max", "limit", "context", "supports"}
# Prices that a call may meet without asking for them: those of reasoning, of citations and of long contexts.
_SURCHARGE = re.compile(r"reasoning|thinking|citation|^(input|output).*_above_\d+k(_tokens)?$")
_TIERS = "tiered_pricing"
_PROVIDER = "litellm_provider"
# What other tools call a vendor, and what LiteLLM's file calls it.
_VENDORS = {"google": "gemini", "vertex": "vertex_ai", "grok": "xai", "fireworks": "fireworks_ai"}
_VENDORS |= {"together": "together_ai", "togetherai": "together_ai", "ollama_chat": "ollama"}
_VENDORS |= {"bedrock_converse": "bedrock", "cohere_chat": "cohere"}
_DATE = r"_(\d{4}_?\d\d_?\d\d|latest)$"
_PRICE_LIST_LAYOUT = "A price list has `model`, and `input` and `output` for a million tokens, or `call` for one call."

_PRICED = "the price list"


def _vendor_and_model(key: str) -> tuple[str, str]:
    """Split `openai/gpt-4o` or `openai:gpt-4o`. A name without a prefix has an empty vendor."""
    parts = re.split("[/:]", key, maxsplit=1)
    return (_VENDORS.get(parts[0], parts[0]), parts[1]) if len(parts) == 2 else ("", key)


@dataclass(frozen=True)
class _Entry:
    """One model of the list. Its methods compare it with the `name_key` of a model's name in a log."""

    row: int
    name: str
    key: str
    provider: str  # empty unless the list states it beside the name, as LiteLLM's file does

    def is_called(self, logged: str) -> bool:
        return self.key == logged

    def is_from_the_same_vendor(self, logged: str) -> bool:
        if self.provider and "/" not in self.key:
            vendor, model = _VENDORS.get(self.provider, self.provider), self.key
        else:
            vendor, model = _vendor_and_model(self.key)
        return bool(vendor) and vendor == _vendor_and_model(logged)[0] and is_without_prefix(model, logged)

    def holds_for_any_vendor(self, logged: str) -> bool:
        return not self.provider and is_without_prefix(self.key, logged)

    def adds_a_vendor(self, logged: str) -> bool:
        return is_without_prefix(logged, self.key)

    @property
    def model(self) -> str:
        return self.key.rpartition("/")[2]


def _price_table(source: Any) -> tuple[Table, Mapping[Any, Mapping[str, Any]] | None]:
    """Read a table, or an object that maps each model to its prices. Such an object is returned beside its table."""
    name = "the price list"
    document = source
    if isinstance(source, str | Path | pd.DataFrame):
        file = open_files(source, Reading(["model", *_PRICE_NAMES]))[0]
        name = file.name
        document = file.document
        if document is None or "model" in document:
            return file.table, None
    if not isinstance(document, Mapping) or not all(isinstance(fields, Mapping) for fields in document.values()):
        raise InputError(f"{name} cannot be read. {_PRICE_LIST_LAYOUT}")
    kept = (*_PRICE_NAMES, _PROVIDER)  # LiteLLM's file has hundreds of other keys
    records = (
        {"model": model} | {key: fields[key] for key in kept if key in fields} for model, fields in document.items()
    )
    return table_of(records, name), document


def _keys(spellings: Sequence[str]) -> list[str]:
    """Return the `name_key` of each spelling. Of `azure/gpt-4o` and `gpt-4o`, only the one with the vendor counts."""
    keys = [name_key(name) for name in spellings]
    return [key for key in keys if not any(is_without_prefix(key, other) for other in keys)]


def _undated(keys: Sequence[str]) -> list[str]:
    return [re.sub(_DATE, "", key) for key in keys]


def _looks_like_a_token_price(column: str) -> bool:
    words = name_words(column)
    return bool(words & _WORDS_OF_TOKEN_PRICES) and not words & _WORDS_OF_LIMITS


def billed_output(inputs: np.ndarray, outputs: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the output tokens with any reasoning tokens, which Gemini and xAI count only in the total."""
    return np.asarray(np.fmax(outputs, totals - inputs))


class PriceList:
    """A user's price list: what each model charges for a million tokens in and out, and for a call."""

    def __init__(self, source: Any) -> None:
        self.table, self._document = _price_table(source)
        if not self.table.find("model") or not self.table.find(*_PRICE_NAMES):
            raise InputError(
                f"{self.table.source} has the columns {listing(self._columns_of(0))}. {_PRICE_LIST_LAYOUT}"
            )
        providers = [name_key(provider.partition("-")[0]) for provider in self.table.texts_or_blank(_PROVIDER)]
        self._entries = [
            _Entry(row, name, name_key(name), providers[row]) for row, name in enumerate(self.table.texts("model"))
        ]
        self._is_from_litellm = bool(self.table.find(_PROVIDER, "input_cost_per_token"))
        has_rival_vendors = len({entry.model for entry in self._entries}) < len(self._entries)
        self._is_a_catalogue = self._is_from_litellm and has_rival_vendors
        self._rows_in_use: set[int] = set()

    def _columns_of(self, row: int) -> list[str]:
        return self.table.columns if self._document is None else list(map(str, list(self._document.values())[row]))

    def _stated_rates(self, entry: _Entry) -> dict[str, float]:
        row = self.table.take(np.array([entry.row]))
        rates = {}
        for role, columns in _PRICE_COLUMNS.items():
            prices = [read_amounts(row, name, blank=True)[0] / per for name, per in columns.items() if row.find(name)]
            price = next((price for price in prices if not np.isnan(price)), None)
            if price is not None:
                rates[role] = float(price)
        return rates

    def _higher_prices(self, entry: _Entry, rates: Mapping[str, float]) -> list[str]:
        """Return the names of the entry's prices that are not applied, and are above the `rates` that are."""
        if self._document is None:
            fields: Mapping[str, Any] = {name: self.table.texts(name)[entry.row] for name in self.table.columns}
        else:
            fields = list(self._document.values())[entry.row]

        def is_higher(key: str, cell: Any) -> bool:
            price = parse_number(bare_number(str(cell)), "," if "," in str(cell) else ".") or 0.0
            tokens = 1 if key.endswith("_token") or "per_token" in key else 1e6
            return price / tokens > rates.get("input_tokens" if key.startswith("input") else "output_tokens", 0.0)

        keys = {name: name_key(name) for name in fields}
        surcharges = [name for name, key in keys.items() if _SURCHARGE.search(key)]
        higher = [name for name in surcharges if is_higher(keys[name], fields[name])]
        tiers = fields.get(_TIERS)
        if isinstance(tiers, list):
            prices = [price for tier in tiers if isinstance(tier, Mapping) for price in tier.items()]
            if any(is_higher(key, cell) for key, cell in prices if str(key).endswith("_cost_per_token")):
                higher.append(_TIERS)
        return higher

    def _warn_of_higher_prices(self, entry: _Entry, rates: Mapping[str, float]) -> None:
        higher = [] if entry.row in self._rows_in_use else self._higher_prices(entry, rates)
        self._rows_in_use.add(entry.row)
        if higher:
            log.warning(
                "%r also has higher prices that are not applied: %s. Calls that meet them cost more than is booked, "
                "or counted towards a cap. If yours do, list those as its `input` and `output`.",
                entry.name,
                listing(higher),
            )

    def _matching(self, matches: Callable[[_Entry, str], bool], keys: Sequence[str]) -> list[_Entry]:
        return [entry for entry in self._entries if any(matches(entry, key) for key in keys)]

    def _ambiguous(self, model: str, entries: Sequence[_Entry]) -> InputError:
        return InputError(
            f"{self.table.source} has the prices {listing((entry.name for entry in entries), 12)} for {model!r}. Call "
            f"the model by the right one of those names, or keep only that one and list it as {model!r}."
        )

    def _entry(self, spellings: Sequence[str]) -> _Entry | None:
        """Find a model by its name; failing that with or without a vendor's prefix, and then without its date too.

        A name without a vendor takes a vendor's price only from a list of the user's own models. That a catalogue has
        a model under one vendor does not show that the user buys it there.
        """
        exact = _keys(spellings)
        ways = [_Entry.is_called, _Entry.is_from_the_same_vendor, _Entry.holds_for_any_vendor]
        if not self._is_a_catalogue:
            ways.append(_Entry.adds_a_vendor)
        for keys in (exact, _undated(exact)):
            for way in ways:
                entries = self._matching(way, keys)
                entries = [entry for entry in entries if entry.name in spellings] or entries
                if not entries:
                    continue
                rates = [self._stated_rates(entry) for entry in entries]
                if any(other != rates[0] for other in rates):
                    raise self._ambiguous(spellings[0], entries)
                is_free_elsewhere = way is _Entry.adds_a_vendor and not any(rates[0].values())
                return None if is_free_elsewhere and self._is_from_litellm else entries[0]
        offers = self._matching(_Entry.adds_a_vendor, exact)
        if len(offers) > 1:
            raise self._ambiguous(spellings[0], offers)
        return None

    def has(self, spellings: Sequence[str]) -> bool:
        return self._entry(spellings) is not None

    def assumed_vendor_note(self, spellings: Sequence[str]) -> str | None:
        """Say which entry prices the model, if that names a vendor and the model's name does not."""
        entry = self._entry(spellings)
        keys = _keys(spellings)
        if entry is None or not any(map(entry.adds_a_vendor, [*keys, *_undated(keys)])):
            return None
        return f"{spellings[0]!r} takes the price of {entry.name!r}."

    def rates(self, spellings: Sequence[str]) -> dict[str, float] | None:
        """Return the price of one input token, output token and call, or None if the model is not listed.

        A model needs both prices of tokens, unless it is plainly priced by the call alone.
        """
        entry = self._entry(spellings)
        if entry is None:
            return None
        rates = self._stated_rates(entry)
        columns = self._columns_of(entry.row)
        unread = [name for name in columns if name_key(name) not in _PRICE_NAMES and _looks_like_a_token_price(name)]
        missing = [role.removesuffix("_tokens") for role in _TOKEN_ROLES if role not in rates]
        if missing and (rates.keys() != {"calls"} or unread):
            raise InputError(
                f"{self.table.place(entry.row)}: {entry.name!r} has no {' and no '.join(missing)} price. Its columns "
                f"are {listing(columns, 20)}. {_PRICE_LIST_LAYOUT} Write 0 for what is free."
            )
        self._warn_of_higher_prices(entry, rates)
        return rates

    def costs(self, model: ModelLog, table: Table, *, blank: bool) -> np.ndarray | None:
        """Return each row's cost, with NaN where its tokens were not counted, or None if the model is not listed."""
        rates = self.rates(model_spellings(model))
        if rates is None:
            return None
        costs = np.full(len(table), rates.get("calls", 0.0))
        priced_roles = [role for role in _TOKEN_ROLES if rates.get(role)]
        if priced_roles:
            tokens = self._tokens(model, table, priced_roles, blank=blank)
            for role in priced_roles:
                costs += rates[role] * tokens[role]
        return costs

    def _tokens(
        self, model: ModelLog, table: Table, priced_roles: Sequence[str], *, blank: bool
    ) -> dict[str, np.ndarray]:
        columns = {role: column for role in _TOKEN_ROLES if (column := detail_column(model, role))}
        for role in priced_roles:
            if role not in columns:
                raise InputError(
                    f"{self.table.source} prices the tokens of {model.name!r}, and {table.source} has no column "
                    f"{role!r} for it. Add one, or give a price for each call in a column `call`."
                )
        tokens = {
            role: read_tokens(table, column, blank=blank or role not in priced_roles)
            for role, column in columns.items()
        }
        if len(tokens) < len(_TOKEN_ROLES):
            return tokens
        inputs, outputs = tokens.values()
        is_uncounted = (inputs == 0) & (outputs == 0)  # no call has no tokens: tools write this when they know none
        total_column, is_named = re.subn("(?i)(output|completion)(?=.tokens)", "total", columns["output_tokens"])
        if is_named and table.find(total_column):
            outputs = billed_output(inputs, outputs, read_amounts(table, total_column, blank=True))
        answers = detail_column(model, "answer")
        if answers and (outputs == 0).any():  # nor has an answer with any text
            outputs = np.where((outputs == 0) & (table.texts(answers) != ""), np.nan, outputs)
        return {
            "input_tokens": np.where(is_uncounted, np.nan, inputs),
            "output_tokens": np.where(is_uncounted, np.nan, outputs),
        }

    def unlisted(self, model: str) -> InputError:
        endings = {re.split("[/:]", key)[-1] for key in (name_key(model), *_undated([name_key(model)]))}
        others = [entry.name for entry in self._entries if re.split("[/:]", entry.key)[-1] in endings]
        if others:
            return InputError(
                f"{self.table.source} has no price for {model!r}, only for {listing(others, 12)}, which may be sold "
                f"by another vendor. If one of those is yours, call the model so, or list its price as {model!r}."
            )
        names = [entry.name for entry in self._entries]
        return InputError(f"{self.table.source} has no price for {model!r}. It lists {listing(names, 20)}.")


@dataclass(frozen=True)
class ModelCost:
    """One model's cost, as a single number or one for each row."""

    values: np.ndarray | float
    read_from: str | None = None  # None for a number
    unit: str | None = None

    def mean(self, rows: np.ndarray) -> float | None:
        """Return the mean over the flagged rows that have a cost, or None if none has."""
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
    """Return a model's cost from the price list or the log, or None if it has none.

    A pair takes a column of costs only if it is named, or if the format defines it.
    """
    may_be_blank = settings.pool or bool(model.log.cost_unit)
    priced = prices.costs(model, table, blank=may_be_blank) if prices else None
    if priced is not None:
        return ModelCost(priced, _PRICED, "USD")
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
    """Put the model's mean in place of its unknown costs, since a pair stores a cost for every row."""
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
    """Return each model's cost, with None for a model that has none."""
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
    """Return the unit that the user names, or else that of the last model with a cost."""
    units = [cost.unit for cost in costs if cost]
    return settings.cost_unit or (units[-1] if units else None) or "units"


def components(settings: ImportSettings, small: float = 0.0, large: float = 0.0) -> dict[str, float]:
    return asdict(Costs(small=small, large=large, encoder=settings.encoder_cost, head=settings.head_cost))
