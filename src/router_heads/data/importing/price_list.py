"""A user's price list, in our own layout or in LiteLLM's, and which of its entries prices a model."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import name_words
from router_heads.data.importing.models import read_amounts
from router_heads.data.importing.tables.cells import at_path, bare_number, name_key, parse_number, structure
from router_heads.data.importing.tables.files import Reading, open_files
from router_heads.data.importing.tables.records import table_of
from router_heads.data.importing.tables.table import Table
from router_heads.data.pool import is_without_prefix
from router_heads.errors import InputError, listing
from router_heads.protocol.prices import MILLION, PRICE_KEYS, Price, key_and_tier

log = logging.getLogger(__name__)
_Amounts = dict[tuple[str, int], float]  # by key and tier, as `Price.from_amounts` takes them

# For each column, the key of the price that it gives, and the factor that turns its number into that amount.
# Where several columns give one price, the one that is listed first counts.
_COLUMNS: dict[str, tuple[str, float]] = {
    **{key: (key, 1) for key in PRICE_KEYS},
    "cache_read": ("cached_input", 1),
    "input_cost_per_token": ("input", MILLION),
    "output_cost_per_token": ("output", MILLION),
    "input_cost_per_request": ("call", 1),
    "cache_read_input_token_cost": ("cached_input", MILLION),
    "input_cost_per_token_cache_hit": ("cached_input", MILLION),
    "cache_creation_input_token_cost": ("cache_write", MILLION),
    "cache_creation_input_token_cost_above_1hr": ("cache_write_hour", MILLION),
    "output_cost_per_reasoning_token": ("reasoning", MILLION),
}
_MAIN_KEYS = ("input", "output", "call")
_MAIN_COLUMNS = [name for name, (key, _) in _COLUMNS.items() if key in _MAIN_KEYS]
_WORDS_OF_TOKEN_PRICES = {"input", "output", "prompt", "completion", "in", "out", "token", "tokens"}
_WORDS_OF_LIMITS = {"max", "limit", "context", "supports"}
# Prices that a call may meet without asking for them, under names that are not read.
_SURCHARGE = re.compile(r"reasoning|thinking|citation|(above|over)_?\d+k?(_tokens)?$")
_TIERS = "tiered_pricing"
_PROVIDER = "litellm_provider"
# What other tools call a vendor, and what LiteLLM's file calls it.
_VENDORS = {"google": "gemini", "vertex": "vertex_ai", "grok": "xai", "fireworks": "fireworks_ai"}
_VENDORS |= {"together": "together_ai", "togetherai": "together_ai", "ollama_chat": "ollama"}
_VENDORS |= {"bedrock_converse": "bedrock", "cohere_chat": "cohere"}
_DATE = r"_(\d{4}_?\d\d_?\d\d|latest)$"
_PRICE_LIST_LAYOUT = (
    "A price list needs the column `model`, and either `input` and `output` (per million tokens) or `call` (per call)."
)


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
        """Return whether the logged name has this entry's vendor as its prefix, and ends in this entry's model."""
        if self.provider and "/" not in self.key:
            vendor, model = _VENDORS.get(self.provider, self.provider), self.key
        else:
            vendor, model = _vendor_and_model(self.key)
        return bool(vendor) and vendor == _vendor_and_model(logged)[0] and is_without_prefix(model, logged)

    def holds_for_any_vendor(self, logged: str) -> bool:
        """Return whether the entry states no provider, and the logged name is its name with a vendor's prefix."""
        return not self.provider and is_without_prefix(self.key, logged)

    def adds_a_vendor(self, logged: str) -> bool:
        """Return whether the entry's name is the logged name with a vendor's prefix."""
        return is_without_prefix(logged, self.key)

    @property
    def model(self) -> str:
        """The entry's name without its vendor."""
        return self.key.rpartition("/")[2]


@cache
def _column_and_tier(name: str) -> tuple[str, int] | None:
    """Return the one of `_COLUMNS` that a name spells and the tier that it is for, or None if it is no price.

    A tier is the number of input tokens above which the price applies, and 0 for the usual price.
    """
    column, above = key_and_tier(name_key(name))
    return (column, above) if column in _COLUMNS else None


def _row_amounts(row: Table) -> _Amounts:
    """Return the amounts in the cells of a table of one row."""
    order = list(_COLUMNS)
    prices = [(*column_and_tier, name) for name in row.columns if (column_and_tier := _column_and_tier(name))]
    amounts: _Amounts = {}
    for column, above, name in sorted(prices, key=lambda price: order.index(price[0])):
        if column == "reasoning" and not re.search(r"\d", row.texts(name)[0]):
            continue  # lists of models also say there whether a model reasons
        key, factor = _COLUMNS[column]
        amount = float(read_amounts(row, name, blank=True)[0])
        if not np.isnan(amount):
            amounts.setdefault((key, above), amount * factor)
    return amounts


def _ranged_tiers(row: Table) -> list[tuple[int | None, _Amounts]]:
    """Return each tier of LiteLLM's `tiered_pricing`, as the start of its `range` of input tokens and its amounts.

    The start is None for a tier without a usable range.
    """
    listed = structure(row.raw_cells(_TIERS)[0]) if row.find(_TIERS) else None
    tiers = []
    for tier in listed if isinstance(listed, list) else []:
        amounts = _row_amounts(table_of([tier], row.place(0, _TIERS))) if tier else {}
        if amounts:
            start = parse_number(str(at_path(tier, ["range", "0"])), ".")
            tiers.append((int(start) if start is not None and 0 <= start < np.inf else None, amounts))
    return tiers


def _price_fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return only the provider and the prices from a model's object. LiteLLM's file has hundreds of other fields."""
    return {name: cell for name, cell in fields.items() if name in (_PROVIDER, _TIERS) or _column_and_tier(str(name))}


def _price_table(source: Any) -> tuple[Table, Mapping[Any, Mapping[str, Any]] | None]:
    """Return a price list as a table, and also the object that maps each model to its prices if it was given as one."""
    name = "the price list"
    document = source
    if isinstance(source, str | Path | pd.DataFrame):
        file = open_files(source, Reading(["model", *_MAIN_COLUMNS]))[0]
        name = file.name
        document = file.document
        if document is None or "model" in document:
            return file.table, None
    if not isinstance(document, Mapping) or not all(isinstance(fields, Mapping) for fields in document.values()):
        raise InputError(f"{name} cannot be read. {_PRICE_LIST_LAYOUT}")
    records = ({"model": model} | _price_fields(fields) for model, fields in document.items())
    return table_of(records, name), document


def _lookup_keys(spellings: Sequence[str]) -> list[str]:
    """Return the `name_key` of each spelling. Of `azure/gpt-4o` and `gpt-4o`, only the one with the vendor counts."""
    keys = [name_key(name) for name in spellings]
    return [key for key in keys if not any(is_without_prefix(key, other_key) for other_key in keys)]


def _undated(keys: Sequence[str]) -> list[str]:
    """Return the keys without a date or `latest` at their end."""
    return [re.sub(_DATE, "", key) for key in keys]


def _looks_like_a_token_price(column: str) -> bool:
    words = name_words(column)
    return bool(words & _WORDS_OF_TOKEN_PRICES) and not words & _WORDS_OF_LIMITS


class PriceList:
    """A user's price list: what each model charges for a million tokens of each kind, and for a call."""

    def __init__(self, source: Any) -> None:
        self.table, self._document = _price_table(source)
        if not self.table.find("model") or not self.table.find(*_MAIN_COLUMNS, _TIERS):
            raise InputError(
                f"{self.table.source} has the columns {listing(self._columns_of(0))}. {_PRICE_LIST_LAYOUT}"
            )
        providers = [name_key(provider.partition("-")[0]) for provider in self.table.texts_or_blank(_PROVIDER)]
        self._entries = [
            _Entry(row, name, name_key(name), providers[row]) for row, name in enumerate(self.table.texts("model"))
        ]
        self._is_from_litellm = bool(self.table.find(_PROVIDER, "input_cost_per_token"))
        # A list that has one model from several vendors is a general catalogue, and not one of the user's models.
        has_rival_vendors = len({entry.model for entry in self._entries}) < len(self._entries)
        self._is_a_catalogue = self._is_from_litellm and has_rival_vendors
        self._rows_in_use: set[int] = set()  # the entries that have priced a model, so that each is warned of once

    def _columns_of(self, row: int) -> list[str]:
        """Return the names of all fields that the list has for this row, whether or not they are read."""
        return self.table.columns if self._document is None else list(map(str, list(self._document.values())[row]))

    def _row(self, entry: _Entry) -> Table:
        return self.table.take(np.array([entry.row]))

    def _amounts(self, entry: _Entry) -> _Amounts:
        """Return an entry's amounts by key and tier. Its plain columns override those in `tiered_pricing`."""
        row = self._row(entry)
        ranged: _Amounts = {}
        for start, amounts in _ranged_tiers(row):
            if start is not None:
                ranged |= {(key, start): amount for (key, _), amount in amounts.items()}
        return ranged | _row_amounts(row)

    def _compared_amounts(self, entry: _Entry) -> _Amounts:
        """Return the amounts on which two entries for one model must agree.

        In a catalogue those are only the main prices, since LiteLLM's duplicate entries often state no others.
        """
        amounts = self._amounts(entry)
        if not self._is_a_catalogue:
            return amounts
        return {(key, above): amount for (key, above), amount in amounts.items() if key in _MAIN_KEYS and not above}

    def _unread_higher_prices(self, entry: _Entry, price: Price) -> list[str]:
        """Return the names of the entry's prices that are not read, and are above the usual one."""
        if self._document is None:
            fields: Mapping[str, Any] = {name: self.table.texts(name)[entry.row] for name in self.table.columns}
        else:
            fields = list(self._document.values())[entry.row]
        has_tier_without_range = any(start is None for start, _ in _ranged_tiers(self._row(entry)))
        higher = [_TIERS] if has_tier_without_range else []
        for name, cell in fields.items():
            key = name_key(name)
            if _column_and_tier(key) or not _SURCHARGE.search(key):
                continue
            amount = parse_number(bare_number(str(cell)), "," if "," in str(cell) else ".") or 0.0
            if key.endswith("_token") or "per_token" in key:
                amount *= MILLION
            if amount > (price.input if key.startswith("input") else price.output):
                higher.append(name)
        return higher

    def _warn_of_unread_prices(self, entry: _Entry, price: Price) -> None:
        """Log a warning if the entry has higher prices that are not applied, the first time that it is used."""
        higher = [] if entry.row in self._rows_in_use else self._unread_higher_prices(entry, price)
        self._rows_in_use.add(entry.row)
        if higher:
            log.warning(
                "%r also has higher prices that router-heads does not apply: %s. A call that is billed at one of them "
                "costs more than is logged or counted towards --max-cost. The prices that are applied are %s, and "
                "their forms for long inputs, such as `input_above_200k`.",
                entry.name,
                listing(higher),
                listing(PRICE_KEYS, len(PRICE_KEYS)),
            )

    def _matching(self, matches: Callable[[_Entry, str], bool], keys: Sequence[str]) -> list[_Entry]:
        """Return the entries that match any of the `keys`, by one of the comparisons of `_Entry`."""
        return [entry for entry in self._entries if any(matches(entry, key) for key in keys)]

    def _ambiguous(self, model: str, entries: Sequence[_Entry]) -> InputError:
        """Return the error for a model that several entries could price."""
        return InputError(
            f"{self.table.source} has several entries that could price {model!r}: "
            f"{listing((entry.name for entry in entries), 12)}. Rename the model to the right one, or keep only that "
            f"entry and list it as {model!r}."
        )

    def _find_entry(self, spellings: Sequence[str]) -> _Entry | None:
        """Return the entry that prices the model with these names, or None. Matches with differing prices are refused.

        It looks for the exact name; failing that with or without a vendor's prefix, and then without the date too.

        A name without a vendor takes a vendor's price only from a list of the user's own models. That a catalogue has
        a model under one vendor does not show that the user buys it there.
        """
        exact = _lookup_keys(spellings)
        comparisons = [_Entry.is_called, _Entry.is_from_the_same_vendor, _Entry.holds_for_any_vendor]
        if not self._is_a_catalogue:
            comparisons.append(_Entry.adds_a_vendor)
        for keys in (exact, _undated(exact)):
            for comparison in comparisons:
                entries = self._matching(comparison, keys)
                entries = [entry for entry in entries if entry.name in spellings] or entries
                if not entries:
                    continue
                amounts = [self._compared_amounts(entry) for entry in entries]
                if any(entry_amounts != amounts[0] for entry_amounts in amounts):
                    raise self._ambiguous(spellings[0], entries)
                # That LiteLLM lists a model as free from some vendor does not make the user's calls free.
                is_free_elsewhere = comparison is _Entry.adds_a_vendor and not any(amounts[0].values())
                return None if is_free_elsewhere and self._is_from_litellm else entries[0]
        offers = self._matching(_Entry.adds_a_vendor, exact)
        if len(offers) > 1:
            raise self._ambiguous(spellings[0], offers)
        return None

    def assumed_vendor_note(self, spellings: Sequence[str]) -> str | None:
        """Return a note that names the model's entry, if only the entry's name has a vendor, or else None."""
        entry = self._find_entry(spellings)
        keys = _lookup_keys(spellings)
        if entry is None or not any(map(entry.adds_a_vendor, [*keys, *_undated(keys)])):
            return None
        return f"{spellings[0]!r} takes the price of {entry.name!r}."

    def price(self, spellings: Sequence[str]) -> Price | None:
        """Return the price of the model that has these names, or None if it is not listed.

        A model needs the prices of both input and output, unless it is plainly priced by the call alone.
        """
        entry = self._find_entry(spellings)
        if entry is None:
            return None
        amounts = self._amounts(entry)
        columns = self._columns_of(entry.row)
        unread = [name for name in columns if not _column_and_tier(name) and _looks_like_a_token_price(name)]
        missing = [key for key in ("input", "output") if (key, 0) not in amounts]
        if missing and (amounts.keys() != {("call", 0)} or unread):
            raise InputError(
                f"{self.table.place(entry.row)}: {entry.name!r} has no {' and no '.join(missing)} price. Its columns "
                f"are {listing(columns, 20)}. {_PRICE_LIST_LAYOUT} Write 0 for what is free."
            )
        price = Price.from_amounts(amounts)
        self._warn_of_unread_prices(entry, price)
        return price

    def unlisted(self, model: str) -> InputError:
        """Return the error for a model that has no price, which names any entries for it under another vendor."""
        endings = {re.split("[/:]", key)[-1] for key in (name_key(model), *_undated([name_key(model)]))}
        similar = [entry.name for entry in self._entries if re.split("[/:]", entry.key)[-1] in endings]
        if similar:
            return InputError(
                f"{self.table.source} has no price for {model!r}, only for {listing(similar, 12)}, which may be sold "
                "by another vendor. If one of those is yours, give the model that name, or list its price as "
                f"{model!r}."
            )
        names = [entry.name for entry in self._entries]
        return InputError(f"{self.table.source} has no price for {model!r}. It lists {listing(names, 20)}.")
