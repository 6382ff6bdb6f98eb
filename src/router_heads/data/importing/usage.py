"""A model's counts of tokens in a log, under whichever names its provider has for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from router_heads.data.importing.models import ModelLog, detail_column, read_amounts, wide_columns
from router_heads.data.importing.tables.cells import name_key, structure
from router_heads.data.importing.tables.records import table_of
from router_heads.data.importing.tables.table import Table
from router_heads.protocol.prices import TOKEN_COLUMNS, Price, TokenCounts

INPUT, OUTPUT, CACHED, CACHE_WRITE, CACHE_WRITE_HOUR, REASONING = TOKEN_COLUMNS
Counts = dict[str, np.ndarray]  # by name in `TOKEN_COLUMNS`

# The objects in which logs keep a call's usage. Its counts may also be columns of their own.
_HOLDERS = (
    *("usage", "response.usage", "response.body.usage", "message.usage", "token_usage"),
    *("usageMetadata", "usage_metadata", "response.usageMetadata", "response.usage_metadata"),  # Gemini and LangChain
    "metadata.usage_object",  # LiteLLM
)
_ANTHROPIC_READ = "cache_read_input_tokens"
_ANTHROPIC_WRITE = "cache_creation_input_tokens"
_HOUR = "ephemeral_1h_input_tokens"
_TOTAL = "total_tokens"
# Gemini counts these two apart from the input and the output.
_TOOL_RESULTS = "tool_use_prompt_token_count"
_THOUGHTS = "thoughts_token_count"
_NAMES = {
    INPUT: (INPUT, "prompt_tokens", "promptTokenCount", "prompt_token_count"),
    OUTPUT: (OUTPUT, "completion_tokens", "candidatesTokenCount", "candidates_token_count"),
    CACHED: (
        *(CACHED, "cached_input_tokens", "cache_read_tokens", _ANTHROPIC_READ),
        "prompt_tokens_details.cached_tokens",  # OpenAI's chats, OpenRouter and LiteLLM
        "input_tokens_details.cached_tokens",  # OpenAI's Responses
        "prompt_cache_hit_tokens",  # DeepSeek
        "num_cached_tokens",  # Mistral
        *("cachedContentTokenCount", "cached_content_token_count"),  # Gemini
        "input_token_details.cache_read",  # LangChain
    ),
    CACHE_WRITE: (
        *(CACHE_WRITE, "cache_creation_tokens", _ANTHROPIC_WRITE),
        "prompt_tokens_details.cache_write_tokens",  # OpenAI's chats and OpenRouter
        "input_tokens_details.cache_write_tokens",  # OpenAI's Responses
        "prompt_tokens_details.cache_creation_tokens",  # LiteLLM
        "prompt_tokens_details.cache_creation_input_tokens",  # Alibaba
        "input_token_details.cache_creation",  # LangChain
    ),
    CACHE_WRITE_HOUR: (
        CACHE_WRITE_HOUR,
        f"cache_creation.{_HOUR}",  # Anthropic
        f"prompt_tokens_details.cache_creation_token_details.{_HOUR}",  # LiteLLM
    ),
    REASONING: (
        REASONING,
        "completion_tokens_details.reasoning_tokens",  # OpenAI's chats
        "output_tokens_details.reasoning_tokens",  # OpenAI's Responses
        "output_token_details.reasoning",  # LangChain
    ),
    _TOTAL: (_TOTAL, "totalTokenCount", "total_token_count"),
    _TOOL_RESULTS: ("toolUsePromptTokenCount", _TOOL_RESULTS),
    _THOUGHTS: ("thoughtsTokenCount", _THOUGHTS),
}
_ALL_NAMES = [name for names in _NAMES.values() for name in names]
_DETAIL_OBJECTS = tuple(dict.fromkeys(name.partition(".")[0] for name in _ALL_NAMES if "." in name))
_PREFIXES = ("", *(f"{holder}." for holder in _HOLDERS))
_USAGE_KEYS = {name_key(name) for name in (*_ALL_NAMES, *_DETAIL_OBJECTS, *_HOLDERS)}


@dataclass
class Usage:
    """What a log says of one model's tokens."""

    counts: Counts = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # for each count, the first column that gave it
    # Whether the numbers show that the input count leaves out the cached tokens, though the columns' names do not.
    has_cache_beside_input: bool = False


def is_usage_column(name: str) -> bool:
    """Tell whether a column, or an object in it, would be read as a call's usage."""
    key = name_key(name)
    return key in _USAGE_KEYS or key.startswith(tuple(map(name_key, _PREFIXES[1:])))


def billed_output(inputs: np.ndarray, outputs: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the output tokens with any reasoning tokens, which Gemini and xAI count only in the total."""
    return np.asarray(np.fmax(outputs, totals - inputs))


def _with_objects_opened(table: Table) -> Table:
    """Return the table with a column for each field of its usage objects.

    `Table.find` would miss a field that the first rows lack.
    """
    holders = [*_HOLDERS, *(prefix + name for prefix in _PREFIXES for name in _DETAIL_OBJECTS)]
    existing_keys = set(map(name_key, table.columns))
    for holder in holders:
        column = table.find(holder) if holder in _HOLDERS or name_key(holder) in existing_keys else None
        objects = table.mapped(column, structure) if column else ()
        if not any(isinstance(cell, dict) and cell for cell in objects):
            continue
        fields = table_of(({holder: cell if isinstance(cell, dict) else None} for cell in objects), table.source)
        for name in fields.columns:
            if name_key(name) not in existing_keys:
                table = table.with_column(name, fields.column(name))
    return table


def _column_sets(table: Table) -> list[dict[str, str]]:
    """Return a dict for each place where a table may keep usage, which maps the names of counts to their columns."""
    column_by_key = {name_key(column): column for column in table.columns}
    return [
        {
            name: column_by_key[name_key(prefix + name)]
            for name in _ALL_NAMES
            if name_key(prefix + name) in column_by_key
        }
        for prefix in _PREFIXES
    ]


def _wide_column_sets(model: ModelLog) -> list[dict[str, str]]:
    """Return the same dicts as `_column_sets` for one model of a wide table, whose columns also carry its name."""
    if not any("token" in column.casefold() for column in model.log.table.columns):
        return []
    columns = wide_columns(model, [prefix + name for prefix in ("", "usage.") for name in _ALL_NAMES])
    return [
        {name: columns[prefix + name] for name in _ALL_NAMES if prefix + name in columns} for prefix in ("", "usage.")
    ]


def _read_counts(table: Table, column_sets: list[dict[str, str]]) -> Usage:
    """Read the counts as they are billed. Each row takes a count from the first of its columns that is filled."""
    stated = {count: np.full(len(table), np.nan) for count in _NAMES}
    usage = Usage()
    is_anthropic_input = np.zeros(len(table), dtype=bool)
    has_anthropic_cache = np.zeros(len(table), dtype=bool)
    for columns in column_sets:
        for count, names in _NAMES.items():
            for name in (name for name in names if name in columns):
                values = read_amounts(table, columns[name], blank=True, what="count of tokens")
                is_filled = ~np.isnan(values)
                is_part = count in (CACHED, CACHE_WRITE, CACHE_WRITE_HOUR, REASONING)
                # Gateways add another provider's name for a part, with a count of 0.
                is_taken = is_filled & (np.isnan(stated[count]) | (is_part & (stated[count] == 0)))
                stated[count] = np.where(is_taken, values, stated[count])
                if is_taken.any():
                    usage.columns.setdefault(count, columns[name])
                if name == INPUT:
                    is_anthropic_input |= is_taken
                if name in (_ANTHROPIC_READ, _ANTHROPIC_WRITE):
                    has_anthropic_cache |= is_taken & (values > 0)

    # The billed input includes the cached tokens, which Anthropic counts apart from it.
    cache = np.nan_to_num(stated[CACHED]) + np.nan_to_num(stated[CACHE_WRITE])
    rest_of_total = stated[_TOTAL] - stated[INPUT] - stated[OUTPUT]
    is_cache_apart = has_anthropic_cache & (is_anthropic_input | (rest_of_total == cache))
    # No part is larger than its whole, so one such row shows how the log counts.
    usage.has_cache_beside_input = bool((~is_cache_apart & (cache > stated[INPUT]) & (stated[INPUT] > 0)).any())
    inputs = stated[INPUT] + np.where(is_cache_apart | usage.has_cache_beside_input, cache, 0)
    inputs += np.nan_to_num(stated[_TOOL_RESULTS])

    # The billed output includes the reasoning tokens, which some providers count apart from it or only in the total.
    listed_output = np.where(np.isnan(stated[OUTPUT]) & (stated[_THOUGHTS] > 0), 0, stated[OUTPUT])
    outputs = listed_output + np.nan_to_num(stated[_THOUGHTS])
    is_reasoning_apart = np.isnan(stated[_TOTAL]) & (stated[REASONING] > outputs)
    outputs = billed_output(inputs, outputs + np.where(is_reasoning_apart, stated[REASONING], 0), stated[_TOTAL])
    unlisted_output = np.where(outputs > listed_output, outputs - listed_output, np.nan)

    # Each part is capped at the count that it is a part of.
    cached = np.minimum(stated[CACHED], inputs)
    cache_write = np.minimum(stated[CACHE_WRITE], inputs - np.nan_to_num(cached))
    counts = {
        INPUT: inputs,
        OUTPUT: outputs,
        CACHED: cached,
        CACHE_WRITE: cache_write,
        CACHE_WRITE_HOUR: np.minimum(stated[CACHE_WRITE_HOUR], cache_write),
        REASONING: np.minimum(np.fmax(stated[REASONING], unlisted_output), outputs),
    }
    has_column = {count for count in (INPUT, OUTPUT) for columns in column_sets if columns.keys() & {*_NAMES[count]}}
    usage.counts = {name: values for name, values in counts.items() if name in has_column or not np.isnan(values).all()}
    usage.columns = {name: column for name, column in usage.columns.items() if name in usage.counts}
    return usage


def table_usage(table: Table) -> Usage:
    """Return the counts in a table whose rows are each one model's."""
    table = _with_objects_opened(table)
    return _read_counts(table, _column_sets(table))


def _unknown_for_zeros(counts: Mapping[str, np.ndarray], model: ModelLog, table: Table) -> Counts:
    """Return the counts with NaN for each 0 that means "unknown".

    Tools write 0 where they know no count. But no call has 0 tokens in all, and no answer with any text has 0 output
    tokens.
    """
    if not counts.keys() >= {INPUT, OUTPUT}:
        return dict(counts)
    has_no_output = counts[OUTPUT] == 0
    is_uncounted = (counts[INPUT] == 0) & has_no_output
    known = {name: np.where(is_uncounted, np.nan, values) for name, values in counts.items()}
    answers = detail_column(model, "answer") if has_no_output.any() else None
    if answers:
        known[OUTPUT][has_no_output & (table.texts(answers) != "")] = np.nan
    return known


def read_usage(model: ModelLog, table: Table) -> Usage:
    """Return a model's counts in the rows of `table`. Where its format says which columns hold them, only those do."""
    defined = {name: column for name, column in model.log.details.items() if name in TOKEN_COLUMNS}
    if model.is_wide:
        usage = _read_counts(table, _wide_column_sets(model))
    elif defined:
        usage = _read_counts(table, [defined])
    else:
        usage = table_usage(table)
    usage.counts = _unknown_for_zeros(usage.counts, model, table)
    return usage


def count_arrays(counts: Counts, rows: int) -> list[np.ndarray]:
    """Return an array for every count, in the order of `TokenCounts`.

    An unknown input or output is NaN. An unstated part, such as the cached tokens, is 0, so that all tokens take the
    price of the whole.
    """
    wholes = [counts.get(name, np.full(rows, np.nan)) for name in (INPUT, OUTPUT)]
    parts = [np.nan_to_num(counts.get(name, np.zeros(rows))) for name in TOKEN_COLUMNS[2:]]
    return [*wholes, *parts]


def costs_at(price: Price, counts: Counts, rows: int) -> np.ndarray:
    """Return each row's cost at a price, with NaN where that depends on tokens that were not counted."""
    costs = price.of_counts(TokenCounts._make(count_arrays(counts, rows)))
    return np.maximum(costs, np.zeros(rows))
