"""The five-seed study for a pool: each method is scored as itself, selected on validation, and only then tested."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import router_heads as rh
from router_heads.data.catalog import find_pool
from router_heads.protocol.frontiers import frontier
from tests.plans.pools import pool_log
from tests.pool_studies.users_methods import (
    Backwards,
    Brier,
    Broken,
    Cheapest,
    Guessing,
    LeastSquares,
    Tuned,
    Unfinished,
    Unmasked,
)
from tests.protocol.test_aiq import brute_force
from tests.support.logs import all_rows, imported
from tests.support.wandb_files import offline_runs

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("without_learning_curve")]
RESULTS = Path("outputs/default/results")
QUICK = {"trainer": {"max_epochs": 3, "batch_size": 32}, "head": {"branch_width": 8, "hidden_width": 8}}
QUIET = {"logger": rh.LoggerSettings("none")}
HERE = "tests.pool_studies.users_methods"


def noisy_log(rows=240, seed=0):
    log = pool_log("direct", rows, seed)
    return log.assign(correct=log["correct"].astype(bool) ^ (np.random.default_rng(seed).random(len(log)) < 0.1))


def train(objectives, seeds=(0, 1), pools=("p",), **settings):
    fits = [rh.Fit(pool, name, seed, **QUICK, **settings) for pool in pools for name in objectives for seed in seeds]
    result = rh.train(fits, progress=False, **QUIET)
    assert not result.failures
    return result


def compared(**settings):
    return rh.evaluate(**{"baselines": [], "plans": False} | QUIET | settings)


def test_a_sweep_with_a_users_objective_and_predictor_is_compared_logged_and_keeps_the_plans_keys(cli):
    imported(noisy_log(), pool=True)
    Path("conf/objective").mkdir(parents=True)
    Path("conf/objective/mine.yaml").write_text(f"name: mine\n_target_: {HERE}.Brier\n")
    sweep = ["pair=p", "objective=mine,ranking", "head=item_response", "seed=0,1", "trainer.max_epochs=3"]
    assert "4 fitted" in cli("train", "-m", *sweep).ok().out
    shown = cli("evaluate", f"baselines=[knn,{HERE}.LeastSquares]", "curves=[mine,knn]").ok().out
    assert "Selected: " in shown
    assert f"{HERE}.LeastSquares does not read 'length', 'text'" in " ".join(shown.split())

    summary = json.loads(Path("outputs/default/pools/p/results/summary.json").read_text())
    assert list(summary["routers"]) == ["mine", "ranking", "knn", f"{HERE}.LeastSquares"]
    assert {"verdict", "savings", "reference", "ceiling"} <= summary.keys()
    assert summary["routers"]["mine"]["test_aiq"]["sd"] > 0
    assert set(pd.read_csv(RESULTS / "plots/p-methods.csv")["router"]) == {"mine", "knn", "best mixes"}
    assert (RESULTS / "plots/p-methods.pdf").read_bytes().startswith(b"%PDF")
    on_folds = [path.name for path in Path("outputs/default/runs/p+fold1").iterdir()]
    assert on_folds == [summary["selected"]]

    *fits, evaluation = offline_runs()
    assert len(fits) == 4
    assert all("validation_aiq" in row and "validation_score25" not in row for run in fits for row in run["history"])
    assert all(run["summary"]["validation_aiq"] > 0 for run in fits)
    assert evaluation["summary"]["selected"] == summary["selected"]
    assert "Quality against cost" in cli("dashboard", "--dry-run", "--json").json["sections"]
    rows = cli("compare", "--json").json["rows"]
    assert {row["objective"]: row["test_fixed_aiq"]["mean"] for row in rows} == pytest.approx(
        {name: summary["routers"][name]["test_fixed_aiq"]["mean"] for name in ("mine", "ranking")}
    )


def test_the_figures_equal_brute_force_from_the_log_itself():
    log = noisy_log(150)
    imported(log, pool=True)
    figures = compared(pairs=["p"], baselines=[LeastSquares])["routers"][f"{HERE}.LeastSquares"]

    splits = all_rows()["split"]
    outcomes, costs = (
        log.pivot(index="id", columns="model", values=name).astype(float) for name in ("correct", "cost")
    )
    categories = log.groupby("id")["category"].first()
    scores = outcomes[splits == "train"].groupby(categories).mean().loc[categories].set_index(categories.index)
    mean_costs = costs[splits == "train"].mean().to_numpy()
    for split in ("validation", "test"):
        arrays = [table[splits == split].to_numpy() for table in (scores, outcomes, costs)]
        assert figures[f"{split}_aiq"]["mean"] == pytest.approx(brute_force(*arrays, mean_costs), abs=1e-4)

    def at(price, split):
        picked = (scores[splits == split] - price * mean_costs).idxmax(axis=1).items()
        cost, quality = np.mean([(costs.loc[row], outcomes.loc[row]) for row in picked], axis=0)
        return cost, quality - outcomes["big"][splits == split].mean()

    prices = np.geomspace(1e-6, 10, 100)
    price = min((price for price in prices if at(price, "validation")[1] >= -0.05), key=lambda p: at(p, "validation"))
    on_validation = {str(price): at(price, "validation") for price in prices}
    on_test = np.array(sorted(at(float(corner), "test") for corner in frontier(on_validation)))
    grid = np.linspace(*np.quantile(costs[splits == "test"].mean(), [0, 1]), 100_001)
    fixed = np.interp(grid, *on_test.T).mean() + outcomes["big"][splits == "test"].mean()
    assert figures["test_fixed_aiq"]["mean"] == pytest.approx(fixed, abs=1e-4)
    drawn = pd.read_csv(RESULTS / "plots/p-methods.csv").query("router != 'best mixes'")
    lead = drawn["metric"] - outcomes["big"][splits == "test"].mean()
    assert lead.tolist() == pytest.approx(np.interp(drawn["cost"], *on_test.T))
    assert (drawn["hull"] >= drawn["metric"] - 1e-9).all()
    cost, difference = at(price, "test")
    point = figures["points"][-1]
    assert (point["within"], point["difference"]["mean"]) == (5, pytest.approx(difference))
    assert point["saving"]["mean"] == pytest.approx(1 - cost / costs["big"][splits == "test"].mean())


def test_a_tolerance_that_no_price_keeps_saves_nothing():
    imported(pool_log("direct", 150), pool=True)
    points = compared(pairs=["p"], baselines=[Cheapest])["routers"][f"{HERE}.Cheapest"]["points"]
    assert [(point["difference"]["mean"], point["saving"]["mean"]) for point in points] == [(0, 0)] * 5


def test_the_kept_epoch_has_the_best_aiq_which_a_search_of_settings_is_given():
    imported(noisy_log(), pool=True)
    result = train(["direct", "gain_over_best", "ranking", Backwards], seeds=[0])
    for folder, score in zip(result.fitted, result.scores, strict=True):
        history = pd.read_csv(folder / "history.csv")
        record = json.loads((folder / "record.json").read_text())
        assert record["epoch"] == history["epoch"][history["validation_aiq"].round(10).idxmax()]
        assert score == record["validation_aiq"] == pytest.approx(history["validation_aiq"].max())
    assert min(result.scores[:3]) > result.scores[3]


def test_pools_count_within_their_task_and_the_highest_mean_minus_sd_is_selected():
    for seed, (name, task) in enumerate([("a", "one"), ("b", "one"), ("c", "two")]):
        imported(noisy_log(100, seed).assign(prompt=lambda log, n=name: log["prompt"] + n), name, pool=True, task=task)
    train([Brier, Backwards], pools="abc")
    summary = compared(split="validation")
    runs = pd.read_csv(RESULTS / "runs.csv")
    by_seed = runs.groupby(["objective", "seed", "task"])["validation_aiq"].mean().groupby(["objective", "seed"]).mean()
    for name in ("brier", "backwards"):
        expected = {"mean": by_seed[name].mean(), "sd": by_seed[name].std()}
        assert summary["methods"][name]["validation_aiq"] == pytest.approx(expected)
    assert (summary["selected"], summary["methods"]["brier"]["test_aiq"]["mean"]) == ("brier", None)
    assert not Path("outputs/default/test_access").exists()

    part = compared(pairs=["a", "c"], objectives=["backwards"], seeds=[1])
    assert (part["selected"], list(part["pools"]), part["methods"]["backwards"]["seeds"]) == (
        "backwards",
        ["a", "c"],
        1,
    )
    assert not (RESULTS / "plots/b-methods.svg").exists()
    assert compared()["test_access"]["changed_after_first"]
    with pytest.raises(rh.InputError, match="Only one pool can be exported"):
        rh.export_router("router")


def test_nothing_that_is_chosen_depends_on_a_test_outcome():
    log = noisy_log(120)
    chosen = []
    for _ in range(2):
        imported(log, pool=True)
        shutil.rmtree("outputs", ignore_errors=True)
        train([Brier], seeds=[0])
        routers = compared(baselines=["knn", "stacked", Tuned])["routers"]
        validated = {name: (own["validation_aiq"], own["chosen"]) for name, own in routers.items()}
        chosen.append((Path("outputs/default/pool_selection.json").read_text(), validated, routers["knn"]["test_aiq"]))
        log["correct"] ^= log["id"].isin(all_rows().query("split == 'test'").index)
    assert chosen[0][:2] == chosen[1][:2]
    assert chosen[0][2] != chosen[1][2]
    assert validated[f"{HERE}.Tuned"][1] == {"sign": 1}


def test_every_baseline_finds_the_planted_routes_and_a_guess_has_an_sd_over_seeds():
    imported(noisy_log(300), pool=True)
    before = np.random.get_state()[1].copy()
    summary = compared(
        pairs=["p"], baselines=[Guessing, "stacked", "ridge", "knn", "clusters", "boosting"], seeds=[0, 1]
    )
    assert (np.random.get_state()[1] == before).all()
    guessing = summary["routers"].pop(f"{HERE}.Guessing")
    assert guessing["test_aiq"]["sd"] > 0
    assert summary["routers"]["knn"]["test_aiq"]["sd"] == 0
    over_mixes = {row["method"]: row["low"] for row in summary["differences"] if row["pool"] is None}
    assert all(over_mixes[name] > 0 for name in summary["routers"])


def test_a_pool_without_costs_is_compared_by_quality_and_one_with_holes_on_its_fair_rows():
    log = noisy_log().assign(fair=lambda log: log["id"].astype(int) % 2 == 0).drop(columns="cost")
    imported(log[log["fair"] | (log["model"] != "big")], pool=True, fair="fair")
    train(["gain_over_best", "ranking"], seeds=[0])
    pool = compared(baselines=["knn", "ridge", "stacked"])["pools"]["p"]
    assert pool["rows"] == find_pool("p").manifest.splits["test"].shared_rows[0][2] < 40
    assert pool["floor"]["test_aiq"]["mean"] == max(quality for _, quality in pool["models"].values())
    assert pool["routers"]["knn"]["points"][0]["saving"]["mean"] is None


def test_a_users_predictor_that_is_edited_after_test_was_seen_is_warned_of(cli):
    imported(noisy_log(100), pool=True)
    source = f"from {HERE} import LeastSquares\nclass Mine(LeastSquares): pass\n"
    Path("first.py").write_text(source)
    Path("second.py").write_text(source + "# edited\n")
    assert not compared(baselines=["first.Mine"], pairs=["p"])["test_access"]["changed_after_first"]
    assert not compared(baselines=["first.Mine", "knn"], pairs=["p"])["test_access"]["changed_after_first"]
    assert compared(baselines=["second.Mine"], pairs=["p"])["test_access"]["changed_after_first"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baselines": ["knm"]}, "'knm'.*'knn'"),
        ({"baselines": [Broken]}, r"Broken failed in fit\(\): KeyError: 'image' \(.*users_methods.py, line \d+\)"),
        ({"baselines": [Unfinished]}, "does not define 'predict'"),
        ({"baselines": [Brier]}, "not a subclass of router_heads.Predictor"),
        ({"baselines": ["knn"], "curves": ["ridge"]}, "method in curves"),
        ({"baselines": []}, "no method to compare"),
        ({"rule": rh.OperatingRule("best")}, "are for pairs"),
    ],
)
def test_mistakes_are_named_before_test_is_opened(settings, message):
    imported(noisy_log(60), pool=True)
    with pytest.raises(rh.InputError, match=message):
        compared(pairs=["p"], **settings)
    assert not Path("outputs/default/test_access").exists()


def test_a_study_of_pairs_and_a_pool_keeps_the_results_of_both():
    imported(noisy_log(100), pool=True)
    train(["direct"], seeds=[0])
    train(["gain"], seeds=[0], small="tiny", large="big")
    assert list(compared()["pairs"]) == ["p+tiny+big"]
    assert compared(pairs=["p"])["selected"] == "direct"
    assert json.loads((RESULTS / "summary.json").read_text())["selected"] == "gain"
    with pytest.raises(rh.InputError, match="evaluated separately"):
        compared(pairs=["p", "p+tiny+big"])


def test_a_pool_and_its_pairs_know_that_they_share_their_test_rows():
    imported(noisy_log(100), pool=True)
    for study, small in [("first", "tiny"), ("second", "mid")]:
        rh.train([rh.Fit("p", "gain", small=small, large="big", **QUICK)], study=study, progress=False, **QUIET)
        access = compared(study=study)["test_access"]
    assert access["other_studies"] == ["first"]
    assert compared(pairs=["p"], baselines=["ridge"])["test_access"]["other_studies"] == ["first", "second"]


def test_a_pool_without_a_fair_sample_is_warned_of_when_it_is_trained_and_can_be_left_out(caplog):
    log = noisy_log(100)
    imported(log, pool=True)
    imported(log[(log["id"].astype(int) % 2 == 0) | (log["model"] != "big")], "holes", pool=True)
    train(["direct"], seeds=[0], pools=["p", "holes"])
    assert "holes can be trained on, but not evaluated" in caplog.text
    with pytest.raises(rh.InputError, match=r"add pairs=\[p\]"):
        compared()
    assert compared(pairs=["p"])["selected"] == "direct"
    (failure,) = rh.train([rh.Fit("holes", Unmasked, **QUICK)], progress=False, **QUIET).failures
    assert "A missing outcome is NaN" in failure.message
