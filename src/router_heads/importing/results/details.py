"""Finds the columns with a model's answer, log-probability, cost and tokens, and reads them."""

import re
from statistics import fmean
from typing import Any

import numpy as np

from router_heads.features.kinds.answer import ROUND_OFF
from router_heads.features.logprobs import KINDS, kind_named_by
from router_heads.importing.logs.usual import DETAILS, OUTCOMES, POOL_OUTCOMES
from router_heads.importing.long.models import ModelLog
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.nested import at_path, structure
from router_heads.importing.tables.table import Table

_JOINED = "|_./:"
_OUTCOME_WORDS = "|".join(sorted((*OUTCOMES, *POOL_OUTCOMES), key=len, reverse=True))


def model_in_column(column: str, word: str | None = None) -> str | None:
    """`NAME` from `NAME_correct`, `NAME.score`, `scores.NAME` and the like. `word` replaces the usual ones."""
    words = re.escape(word) if word else _OUTCOME_WORDS
    found = re.fullmatch(rf"(.+?)[{_JOINED} ](?:{words})|(?:{words})s?[{_JOINED} ](.+)", column, re.IGNORECASE)
    return (found[1] or found[2]) if found else None


def model_spellings(model: ModelLog) -> list[str]:
    spellings = [model.name, *map(model_in_column, model.outcomes[:1])]  # a log that is replayed has no outcomes
    return list(dict.fromkeys(filter(None, spellings)))


def detail_column(model: ModelLog, role: str, named: str | None = None) -> str | None:
    """In a wide table, a column's name joins the model's to the usual one or to `named`, in either order."""
    table = model.log.table
    if not model.is_wide:
        return table.find(named) if named else model.log.details.get(role) or table.find(*DETAILS[role])
    words = [named] if named else [*DETAILS[role], *(["answer"] if role == "answer" else [])]
    spelt = {name_key(column): column for column in table.columns}
    for word in words:
        for name in model_spellings(model):
            for mark in _JOINED:
                for column in (f"{name}{mark}{word}", f"{word}{mark}{name}", f"{word}s{mark}{name}"):
                    if name_key(column) in spelt:
                        return table.require(column)
    return None


def read_amounts(table: Table, column: str, *, blank: bool) -> np.ndarray:
    """Costs or counts of tokens."""
    values = table.numbers(column, blank=blank)
    table.refuse(values < 0, column, "is a negative cost")
    return values


def read_tokens(table: Table, column: str, *, blank: bool) -> np.ndarray:
    """Anthropic's API counts the cached tokens of an input beside `input_tokens`, not in it."""
    counts = read_amounts(table, column, blank=blank)
    if column.endswith("input_tokens"):
        prefix = column.removesuffix("input_tokens")
        for cached in table.present(f"{prefix}cache_read_input_tokens", f"{prefix}cache_creation_input_tokens"):
            counts = counts + np.nan_to_num(read_amounts(table, cached, blank=True))
    return counts


def _holds_tokens(table: Table, column: str) -> bool:
    return bool(table.mapped(column, lambda cell: isinstance(structure(cell), list)).any())


def _mean_logprob(cell: Any) -> float:
    """Of a list of numbers, or of tokens as OpenAI's API gives them. Infinite where it is neither."""
    tokens = structure(cell)
    if tokens is None or tokens == "" or tokens == []:
        return np.nan
    try:
        values = [at_path(token, ["logprob"]) if isinstance(token, dict) else token for token in tokens]
        known = [float(value) for value in values if value is not None]
        return fmean(known) if known else np.nan
    except (TypeError, ValueError, OverflowError):
        return np.inf


def stated_logprob_kind(table: Table) -> str | None:
    """That of one model's rows, in a column `logprob_kind`."""
    if not table.find("logprob_kind"):
        return None
    stated = table.texts("logprob_kind")
    kinds = stated[np.isin(stated, KINDS)]
    if not len(kinds):
        return None
    table.refuse(np.isin(stated, KINDS) & (stated != kinds[0]), "logprob_kind", f"is not {kinds[0]!r}, as others are")
    return str(kinds[0])


def read_logprobs(table: Table, column: str) -> tuple[np.ndarray, str]:
    """The values, which may be minus infinity or NaN, and which kind they are. A list counts as its mean."""
    if not table.column(column).cells.values.is_numeric and _holds_tokens(table, column):
        values = table.mapped(column, _mean_logprob).astype(np.float64)
        kind = "mean"
        unreadable = np.zeros(len(table), dtype=bool)
    else:
        values, unreadable = table.parse(column)
        kind = kind_named_by(name_key(column))
    table.refuse(unreadable | (values > ROUND_OFF), column, "is not a log-probability, which is 0 or less")
    return np.minimum(values, 0), kind
