"""Charges each option of one model for its own cache, where the log's calls shared one.

`collect` and the shadow send the same request to every option. If the provider has one cache for the model whatever
its effort, all calls but the first find the whole request there, which they never would in service.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from router_heads.data.importing.costs import ModelCost
from router_heads.data.importing.usage import CACHED, INPUT, Counts

_OF_THE_CACHE = (CACHED, "cache_write_tokens", "cache_write_hour_tokens")


def with_own_caches(counts: Sequence[Counts], costs: Sequence[ModelCost]) -> tuple[list[Counts], list[ModelCost]]:
    """Return the options' counts and costs, with each row's input cached only as far as its first call found it.

    Each option must have counts of cached tokens, and the `cache_savings` of its cost.
    """
    rows = np.arange(len(counts[0][INPUT]))
    cached = np.array([of_option[CACHED] for of_option in counts])
    savings = np.array([np.asarray(cost.cache_savings) for cost in costs])
    first = np.nan_to_num(cached, nan=np.inf).argmin(axis=0)
    first_cached = cached[first, rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        token_savings = savings / cached
    # A call that found everything wrote nothing, so only the first call shows what writing adds.
    first_token_saving = token_savings[first, rows]
    new_counts = []
    new_costs = []
    for index, (of_option, cost) in enumerate(zip(counts, costs, strict=True)):
        token_saving = np.where(np.isfinite(first_token_saving), first_token_saving, token_savings[index])
        unearned = (cached[index] - first_cached) * token_saving
        is_warmed = unearned > 0
        as_first = {
            name: np.array([other.get(name, np.full(len(rows), np.nan)) for other in counts])[first, rows]
            for name in _OF_THE_CACHE
            if name in of_option
        }
        new_counts.append(of_option | {name: np.where(is_warmed, as_first[name], of_option[name]) for name in as_first})
        values = np.where(is_warmed, cost.values + unearned, cost.values)
        new_costs.append(
            replace(cost, values=values, cache_savings=np.where(is_warmed, savings[first, rows], savings[index]))
        )
    return new_counts, new_costs
