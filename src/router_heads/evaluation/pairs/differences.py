"""Every two objectives of a study against each other, on test."""

from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from router_heads.evaluation.pairs.study_results import StudyResults
from router_heads.evaluation.pairs.summary import ObjectiveDifference
from router_heads.pairs.pool import unit_names
from router_heads.protocol.objective_gaps import Score25Estimate, objective_gap


def _estimate(results: StudyResults, pair: str, objective: str, units: np.ndarray, count: int) -> Score25Estimate:
    test = results.pairs[pair].split
    heads = [results.heads[cell] for cell in results.selection.cells(pair, objective)]
    seeds = [(head.scorer.score(test), head.thresholds.policies) for head in heads]
    return Score25Estimate.of(test.outcomes, seeds, units, count)


def _over_tasks(by_pair: dict[str, Score25Estimate], tasks: Mapping[str, str]) -> Score25Estimate:
    """As selection weighs them: pairs within each task, and then tasks equally."""
    by_task: dict[str, list[Score25Estimate]] = {}
    for pair, estimate in by_pair.items():
        by_task.setdefault(tasks[pair], []).append(estimate)
    return Score25Estimate.mean([Score25Estimate.mean(estimates) for estimates in by_task.values()])


def _differences(estimates: dict[str, Score25Estimate], pair: str | None, units: int) -> Iterator[ObjectiveDifference]:
    for ours, theirs in permutations(estimates, 2):
        gap = objective_gap(estimates[ours], estimates[theirs], units)
        yield ObjectiveDifference(ours, theirs, pair, gap.value, gap.low, gap.high)


def objective_differences(results: StudyResults) -> list[ObjectiveDifference]:
    """Over all pairs of the grid, and then on each. Rows of several pairs are one unit if they share an id or group."""
    grid = results.selection.grid
    if results.split != "test" or len(grid.objectives) < 2:
        return []
    names = {pair: unit_names(results.pairs[pair].split) for pair in grid.pairs}
    index = pd.Index(np.concatenate(list(names.values()))).unique()
    units = {pair: index.get_indexer(own) for pair, own in names.items()}
    estimates = {
        objective: {pair: _estimate(results, pair, objective, units[pair], len(index)) for pair in grid.pairs}
        for objective in grid.objectives
    }
    overall = {objective: _over_tasks(own, results.selection.tasks) for objective, own in estimates.items()}
    found = list(_differences(overall, None, len(index)))
    for pair in grid.pairs:
        on_pair = {objective: own[pair] for objective, own in estimates.items()}
        found += _differences(on_pair, pair, len(np.unique(units[pair])))
    return found
