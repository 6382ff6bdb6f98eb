"""Charges each option of one model for its own cache, where the log's calls shared one.

`collect` and the shadow send the same request to every option. If the provider has one cache for the model whatever
its effort, all calls but the first find the whole request there, which they never would in service.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from router_heads.data.importing.costs import ModelCost
from router_heads.data.importing.usage import CACHED, INPUT, Counts

_CACHE_COUNTS = (CACHED, "cache_write_tokens", "cache_write_hour_tokens")


def with_own_caches(counts: Sequence[Counts], costs: Sequence[ModelCost]) -> tuple[list[Counts], list[ModelCost]]:
    """Return the options' counts and costs, with each row's input cached only as far as its first call found it.

    Each option must have counts of cached tokens, and the `cache_savings` of its cost.
    """
    rows = np.arange(len(counts[0][INPUT]))
    cached = np.array([option_counts[CACHED] for option_counts in counts])
    savings = np.array([np.asarray(cost.cache_savings) for cost in costs])
    # For each row, the option with the fewest cached tokens is taken to have been called first.
    first_option = np.nan_to_num(cached, nan=np.inf).argmin(axis=0)
    first_cached = cached[first_option, rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        token_savings = savings / cached
    # A call that found everything wrote nothing, so only the first call shows what writing adds.
    first_token_saving = token_savings[first_option, rows]
    new_counts = []
    new_costs = []
    for index, (option_counts, cost) in enumerate(zip(counts, costs, strict=True)):
        token_saving = np.where(np.isfinite(first_token_saving), first_token_saving, token_savings[index])
        unearned_saving = (cached[index] - first_cached) * token_saving
        is_warmed = unearned_saving > 0
        first_counts = {
            name: np.array([other_counts.get(name, np.full(len(rows), np.nan)) for other_counts in counts])[
                first_option, rows
            ]
            for name in _CACHE_COUNTS
            if name in option_counts
        }
        new_counts.append(
            option_counts
            | {name: np.where(is_warmed, first_counts[name], option_counts[name]) for name in first_counts}
        )
        values = np.where(is_warmed, cost.values + unearned_saving, cost.values)
        new_costs.append(
            replace(cost, values=values, cache_savings=np.where(is_warmed, savings[first_option, rows], savings[index]))
        )
    return new_counts, new_costs
