"""Optimising sweepers, Hydra's interpolations, and the comparison of what a search has made."""

import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
import yaml

from router_heads import compare
from router_heads.training.runs.study import Study
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = ("pair=p", "logger=none", "trainer.max_epochs=2")


@pytest.fixture(autouse=True)
def pair(in_empty_folder):
    optuna.logging.disable_default_handler()  # it would keep the first test's stream
    return planted_pair("pairs/p")


def _search_result():
    return yaml.safe_load(max(Path("outputs/.hydra").glob("*/optimization_results.yaml")).read_text())


def test_the_example_search_finds_the_best_trial_and_fits_nothing_twice(cli):
    command = ("train", "sweep=optuna", *QUICK, "hydra.sweeper.n_trials=4")
    assert "Trial 3: validation Score25" in cli(*command).ok().out
    runs = Study().runs()[0]
    best = max(runs, key=lambda run: run.record.validation_score25)
    assert (len(runs), _search_result()["best_value"]) == (4, best.record.validation_score25)
    written = [run.folder.stat().st_mtime_ns for run in runs]
    cli(*command).ok()
    assert [run.folder.stat().st_mtime_ns for run in Study().runs()[0]] == written


@pytest.mark.parametrize("launcher", ["grouping", "basic"])
def test_the_bare_optuna_sweeper_maximises(cli, launcher):
    search = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "optimizer.lr=choice(0.0,0.01)")
    cli("train", "-m", *QUICK, *search, f"hydra/launcher={launcher}").ok()
    assert _search_result()["best_params"] == {"optimizer.lr": 0.01}


def test_a_trial_that_fails_is_named_or_passed_over(cli):
    search = ("train", "-m", *QUICK, "hydra/sweeper=optuna", "optimizer.lr=1e30,0.01")
    search += ("hydra.sweeper.sampler.seed=0", "hydra.sweeper.n_trials=6")
    cli(*search).refused("diverged")
    cli(*search, "hydra.sweeper.max_failure_rate=1.0").ok()
    assert _search_result()["best_params"] == {"optimizer.lr": 0.01}
    cli("train", "sweep=optuna", *QUICK, "hydra.sweeper.n_trials=1", "pair=nope").refused("Every trial")
    cli("train", "-m", *QUICK, "optimizer.lr=interval(0,1)").refused("sweep=optuna")


def test_hydras_own_values_resolve_for_each_job_of_a_sweep(cli):
    names = ("study=${hydra:runtime.choices.objective}_${hydra:job.num}", "output_dir=${hydra:runtime.cwd}/there")
    cli("train", "-m", *QUICK, *names, "objective=gain,error", "seed=5,6").ok()
    found = {path.name: Study(path.name, "there").runs()[0][0].cell.seed for path in Path("there").iterdir()}
    assert found == {"gain_0": 5, "gain_1": 6, "error_2": 5, "error_3": 6}


def test_compare_shows_what_differs_and_test_only_where_it_is_open(cli, pair):
    slow = fit_all("p", ["gain", "weighted_harm"], [0, 1], lr=0.0)[:2]
    fit_all("p", ["gain"], [0, 1], study="deep", head={"_target_": "router_heads.DeepHead", "dropout": 0.2})
    evaluate_quietly("deep")
    shutil.rmtree(pair.folder / "test")
    found = cli("compare", "default", "deep", "--json").json
    assert found["differing"] == ["head", "head.branch_width", "head.dropout", "head.hidden_width", "optimizer.lr"]
    best = found["rows"][0]
    untested = next(row for row in found["rows"][1:] if row["objective"] == "gain")
    assert (best["study"], best["settings"]) == (
        "deep",
        {"head": "DeepHead", "head.dropout": 0.2, "optimizer.lr": 0.003},
    )
    values = [run.record.validation_score25 for run in slow]
    assert untested["validation_score25"] == pytest.approx({"mean": np.mean(values), "sd": np.std(values, ddof=1)})
    assert untested["test_metric"] is None
    assert best["test_metric"]["mean"] == pytest.approx(results_table("runs", "deep")["test_metric"].mean())
    assert (Study().test_openings(), len(Study("deep").test_openings())) == ([], 1)
    assert "head.dropout=0.2" in cli("compare", "default", "deep").ok().out
    fit_all("p", ["gain"], [2], study="deep", head={"_target_": "router_heads.DeepHead", "dropout": 0.2})
    assert compare("deep")["rows"][0]["test_metric"] is None  # one of its seeds has no test figure
    cli("compare", "nope").refused("no finished runs")
