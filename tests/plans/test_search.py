"""Choosing plans out of fold."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.plan_simulations import VERDICT_WORLDS
from benchmarks.plan_simulations import tested as simulated
from benchmarks.true_losses import WORLDS, truths, world_population
from router_heads import InputError, Router, SearchSettings, evaluate, export_router, search
from router_heads.data.catalog import find_pool
from router_heads.data.folds import TrainAndValidationRows, folds_of
from router_heads.plans.choice import StoredChoice
from router_heads.plans.settings import TOLERANCES
from router_heads.training.runs.study import Study
from tests.plans.pools import pool_log, searched
from tests.support.logs import all_rows

CHOICE = Path("outputs/default/pools/p/choice")


def test_test_outcomes_answers_and_costs_change_nothing_in_the_choice():
    log = pool_log()
    searched(log)
    before = json.loads((CHOICE / "choice.json").read_text())
    assert not Study().test_openings()
    in_test = log["id"].isin(all_rows().query("split == 'test'").index)
    log.loc[in_test, ["correct", "logprob", "cost"]] = [False, -9.0, 1e6]
    searched(log)
    after = json.loads((CHOICE / "choice.json").read_text())
    assert (after["chosen"], after["predictor"]) == (before["chosen"], before["predictor"])
    assert evaluate()["savings"][0]["reference_quality"] == 0


def test_a_choice_that_changes_after_test_was_opened_is_reported():
    searched(pool_log())
    assert not evaluate()["test_access"]["changed_after_first"]
    search("p", SearchSettings(direct=True))
    assert evaluate()["test_access"]["changed_after_first"]


def test_the_out_of_fold_figures_of_a_single_model_are_those_of_the_log():
    log = pool_log("mix")
    chosen = searched(log, within=20)
    tiny = log[(log["model"] == "tiny") & log["id"].isin(all_rows().query("split != 'test'").index)]
    assert chosen["models"] == ["tiny"]
    assert chosen["difference"] == pytest.approx(tiny["correct"].mean() - 1)
    assert chosen["error"] == pytest.approx(tiny["correct"].astype(float).sem(ddof=0))
    assert chosen["cost"] == pytest.approx(tiny["cost"].mean())


def test_direct_allows_one_call_only_and_a_named_reference_is_used():
    assert searched(pool_log(), direct=True)["kind"] in ("single", "mix", "direct")
    assert search("p", SearchSettings(reference="mi"))["reference"] == "mid"
    with pytest.raises(InputError, match="huge"):
        search("p", SearchSettings(reference="huge"))


@pytest.mark.parametrize(
    ("scene", "without", "needs"),
    [
        ("direct", ["text"], {"inputs": ["category"], "answers": {}}),
        ("direct", ["category"], {"inputs": ["text"], "answers": {}}),
        ("two stages", ["logprob"], {"inputs": [], "answers": {}}),
    ],
)
def test_an_input_that_is_left_out_is_not_needed(scene, without, needs):
    searched(pool_log(scene), without=without, within=0)
    assert export_router("router")["needs"] == needs


def test_a_plan_pays_for_its_encoder_and_head():
    log = pool_log("direct")
    charges = {"encoder_cost": 5.0, "head_cost": 0.5}
    free = searched(log, without=["category"])["cost"]
    assert searched(log, charges, without=["category"])["cost"] == pytest.approx(free + 5.5, abs=0.8)
    assert searched(log, charges, without=["text"])["cost"] == pytest.approx(free + 0.5, abs=0.8)
    assert searched(log, {"head_cost": 500.0})["kind"] in ("single", "mix")


def test_tasks_that_no_line_tells_apart_are_found_as_topics():
    rng = np.random.default_rng(0)
    corners = rng.choice([-1, 1], (800, 2))
    is_alike = corners[:, 0] == corners[:, 1]
    log = pd.DataFrame({"id": range(800), "a": is_alike, "b": ~is_alike, "c": False})
    searched(log, {"features": corners + rng.normal(0, 0.2, (800, 2)), "encoder": None})
    assert evaluate()["savings"][0]["test_quality"] > 0.97


def test_without_costs_two_models_are_compared_by_calls():
    searched(pool_log("two stages").drop(columns="cost"))
    summary = evaluate()
    own = summary["savings"][3]
    assert (summary["cost_unit"], own["saving"]) == ("calls", pytest.approx(own["shares"]["tiny"]))
    assert "fewer calls to big" in summary["sentence"]
    assert "--prices" in summary["notes"][0]


def test_without_costs_more_models_are_compared_by_quality_with_no_saving():
    log = pool_log("direct").drop(columns="cost")
    log.loc[log["model"] == "big", "correct"] = log["category"] == "riddles"
    searched(log)
    summary = evaluate()
    assert {(own["saving"], own["test_quality"]) for own in summary["savings"]} == {(None, 1)}
    assert summary["verdict"] == "route"
    assert summary["ceiling"]["router_gap_closed"] == 1
    assert "--prices" in summary["notes"][0]


def test_a_few_holes_are_failed_calls_and_many_are_refused_a_saving():
    log = pool_log("two stages")
    searched(log.iloc[:-12])
    assert "12 of 600 inputs lack" in " ".join(evaluate()["warnings"])
    escalated = log.loc[~log["correct"], "id"]
    with pytest.raises(InputError, match="any saving would be biased"):
        searched(log[(log["model"] == "tiny") | log["id"].isin(escalated)])


def test_too_few_rows_are_refused_with_their_number():
    with pytest.raises(InputError, match="at least 30 .* has 24"):
        searched(pool_log(rows=30))


def test_folds_keep_groups_whole_and_hold_out_each_row_once():
    log = pool_log()
    searched(log.assign(user=log["id"].astype(int) // 7), {"group": "user"})
    pool = find_pool("p")
    groups = TrainAndValidationRows(pool, "open").column("group")
    folds = folds_of(pool)
    assert (sum(fold.held_out for fold in folds) == 1).all()
    for fold in folds:
        assert not set(groups[fold.fitted]) & set(groups[fold.held_out])


def test_with_a_time_the_folds_that_count_go_forward():
    log = pool_log()
    assert searched(log.assign(day=log["id"].astype(int) // 4), {"time": "day"})["kind"] == "cascade"
    pool = find_pool("p")
    days = TrainAndValidationRows(pool, "open").column("id").astype(int) // 4
    counted = [fold for fold in folds_of(pool) if fold.is_scored]
    assert len(counted) == 5
    for fold in counted:
        assert days[fold.fitted].max() < days[fold.held_out].min()


def test_groups_that_share_their_outcomes_teach_nothing():
    """With rows of one group on both sides of a fold, the features would seem to tell who is right."""
    rng = np.random.default_rng(0)
    groups = np.arange(900) // 6
    log = pd.DataFrame(rng.random((150, 3))[groups] < 0.6, columns=list("abc")).assign(id=range(900), user=groups)
    features = rng.normal(size=(150, 200))[groups] + rng.normal(0, 0.05, (900, 200))
    assert searched(log, {"features": features, "group": "user", "encoder": None})["difference"] < 0.1


def test_a_damaged_choice_is_refused_by_export_and_made_again_by_search():
    before = searched(pool_log())
    path = CHOICE / "choice.json"
    path.write_text(path.read_text().replace('"big"', '"mid"', 1))
    with pytest.raises(InputError, match="damaged"):
        export_router("router")
    assert search("p", SearchSettings(within=2))["chosen"][3] == before
    assert StoredChoice.read(CHOICE).choice.reference == "big"


@pytest.mark.slow
def test_noise_at_equal_costs_is_seldom_routed():
    """If 2.5% of draws are, then 4 or more of 30 has a chance of 0.6%."""
    world = VERDICT_WORLDS["Noise: four equal models at equal costs"]
    assert sum(simulated(world, 200, 200, draw)[2].verdict != "do_not_route" for draw in range(30)) <= 3


def test_the_chosen_plans_keep_their_tolerance_on_average_and_the_proven_ones_nearly_always():
    """If 5% of proven plans lose too much, then 5 or more of 20 has a chance of 0.3%."""
    pool, population = world_population(WORLDS["Three cheap ones 1–5 points below the best"], 4000)
    chosen, proven = np.stack([truths(pool, population, 400, draw) for draw in range(20)], axis=1)
    assert (chosen[:, 1:, 0].mean(axis=0) <= TOLERANCES[1:]).all()
    assert ((proven[..., 0] > TOLERANCES).sum(axis=0) <= 4).all()
    assert chosen[:, 3, 1].mean() > 0.4
    assert proven[:, 4, 1].mean() > 0.5


def test_the_least_sure_answers_go_on_although_hard_inputs_are_hard_for_all():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame({"id": range(3000)})
    hardness = rng.random(3000)
    right = hardness < 0.7
    tiny = inputs.assign(model="tiny", cost=1, correct=right, logprob=-rng.gamma(2, np.where(right, 0.1, 0.6)))
    searched(pd.concat([tiny, inputs.assign(model="big", cost=100, correct=hardness < 0.85)]), within=5)
    export_router("router")
    steps = Router.load("router").decide(answers={"tiny": {"logprob": [-0.01, -2, -5, -50]}})
    assert steps.model.tolist() == ["tiny", "big", "big", "big"]
