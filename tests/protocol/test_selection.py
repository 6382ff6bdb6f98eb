from itertools import product

import numpy as np
import pytest

from router_heads.protocol.selection import Cell, PairFigures, count_wins, select

TASKS = {"a": "x", "b": "x", "c": "y"}


def test_tasks_weigh_equally_and_the_sd_is_over_seeds():
    values = {"a": (0.2, 0.4), "b": (0.4, 0.2), "c": (0.5, 0.9)}
    scores = {Cell(pair, "gain", seed): values[pair][seed] for pair, seed in product(values, (0, 1))}
    assert select(scores, TASKS).aggregate("gain", scores) == pytest.approx((0.5, 0.02**0.5))  # of 0.4 and 0.6


def test_mean_minus_sd_decides():
    values = {"gain": (0.6, 0.9), "error": (0.7, 0.7)}
    assert select({Cell("a", o, s): values[o][s] for o, s in product(values, (0, 1))}, TASKS).selected == "error"


@pytest.mark.parametrize(("names", "winner"), [(("error", "four_ratio"), "four_ratio"), (("route", "gain"), "gain")])
def test_ties_go_to_four_ratio_and_then_by_alphabet(names, winner):
    assert select({Cell("a", names[0], 0): 0.5 + 1e-13, Cell("a", names[1], 0): 0.5}, TASKS).selected == winner


def test_a_missing_cell_is_named_and_never_averaged_around():
    scores = {Cell("a", o, s): 0.5 + 0.01 * (o == "error") for o, s in product(("gain", "error"), range(3))}
    scores[Cell("a", "error", 2)] = 0.0  # the seed that gain lacks must not count against error
    del scores[Cell("a", "gain", 2)]
    selection = select(scores, TASKS)
    assert (selection.missing, selection.grid.seeds, selection.selected) == ([Cell("a", "gain", 2)], (0, 1), "error")


def test_one_lucky_fit_does_not_compete_with_five_seeds():
    scores = {Cell("a", "gain", seed): 0.5 for seed in range(5)} | {Cell("a", "error", 0): 0.9}
    scores[Cell("a", "gain", 0, "lr=1")] = 0.9
    selection = select(scores, TASKS)
    assert selection.selected == "gain"
    assert {cell.variant for cell in selection.cells("a", "gain")} == {"default"}


@pytest.mark.parametrize("seed", range(30))
def test_any_partial_grid_is_compared_on_a_complete_block(seed):
    rng = np.random.default_rng(seed)
    cells = [Cell(*cell) for cell in product(TASKS, ("gain", "error", "route"), range(3))]
    scores = {cell: rng.random() for cell in cells[:1] + [cell for cell in cells if rng.random() < 0.7]}
    selection = select(scores, TASKS, expected=cells)
    assert all(Cell(*cell) in scores for cell in product(*selection.grid))
    assert set(selection.missing) == set(cells) - set(scores)


def test_round_off_is_a_tie_and_absent_confidence_is_not_counted():
    counts = count_wins([PairFigures(0.1 + 0.2, 0.1, 0.3, 0.2, np.nan, np.nan)])
    assert (counts["above_both_models"], counts["above_confidence"]) == (0, None)
