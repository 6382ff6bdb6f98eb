"""The search takes the direct router that routes best, and reads it through its own score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import router_heads as rh
from router_heads.data.catalog import find_pool
from router_heads.training.runs.study import Study
from router_heads.workflows.training import train_folds
from tests.conftest import files_under
from tests.support.logs import imported
from tests.training.pool_objectives import ErrorRate, Inverted, OneScore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"trainer": {"max_epochs": 4, "batch_size": 128}, "optimizer": {"lr": 0.02}, "head": {"branch_width": 32}}


def crossed_pool(rows=700):
    """Which model is right depends on a product of two features, which only a head can learn."""
    features = np.random.default_rng(0).normal(size=(rows, 12))
    features[:, :2] += np.sign(features[:, :2])
    is_alike = features[:, 0] * features[:, 1] > 0
    log = pd.DataFrame({"id": range(rows), "a": is_alike, "b": ~is_alike, "c": False})
    imported(log, pool=True, features=features, encoder=None)
    return log, features


def train(objective, **settings):
    return rh.train([rh.Fit("p", objective, **QUICK | settings)], logger=rh.LoggerSettings("none"), progress=False)


def searched_runs():
    return set(json.loads(Path("outputs/default/pools/p/choice/choice.json").read_text())["runs"])


def train_on_folds(objective, **settings):
    """Trains as release 0.2 did."""
    assert train_folds(rh.Fit("p", objective, **QUICK | settings), find_pool("p"), Study()) is None


def test_a_small_loss_does_not_win_and_the_winners_score_is_what_is_served(cli, monkeypatch):
    for module in ("stacking", "search"):  # a wider branch is read by the heads alone
        monkeypatch.setattr(f"router_heads.plans.{module}.WIDEST", 10)
    log, features = crossed_pool()
    assert "--predictor direct trains heads on it" in rh.search("p")["notes"][-1]
    assert train(Inverted).scores[0] < 0.1
    assert train(ErrorRate).scores[0] > 0.9
    cli("search", "p").ok()
    assert {run.cell.objective for run in Study().runs()[0] if run.run_id in searched_runs()} == {"error_rate"}

    rows = cli("compare", "--pair", "p", "--json").json["rows"]
    assert [(row["pair"], row["objective"]) for row in rows] == [("p", "error_rate"), ("p", "inverted")]
    assert rows[0]["validation_score25"] is None
    assert not Path("outputs/default/test_access").exists()

    quality = rh.evaluate(baselines=[])["savings"][0]["test_quality"]
    assert quality > 0.95
    assert rh.export_router("router")["heads"]
    rows = pd.read_parquet("pairs/p/test/rows.parquet")["id"].astype(int)
    models = rh.Router.load("router").decide({"features": features[rows]}).model
    assert np.mean([log.loc[row, model] for row, model in zip(rows, models, strict=True)]) == quality


def test_compare_lists_a_variant_that_has_only_folds_and_names_a_seed_that_lacks_one(cli):
    crossed_pool(rows=80)
    train_on_folds("direct", trainer={"max_epochs": 1})
    train_on_folds("direct", seed=7, trainer={"max_epochs": 1})
    shutil.rmtree(next(Path("outputs/default/runs/p+fold1/direct").glob("7-*")))
    shown = " ".join(cli("compare").ok().out.split())
    assert "Validation AIQ" in shown
    assert "Score25" not in shown
    assert "seed 7, has 5 of its 6 runs" in shown


def test_a_score_without_a_column_for_each_model_fails_in_the_first_epoch():
    crossed_pool(rows=80)
    assert "score() must give (rows, models)" in train(OneScore).failures[0].message


def test_a_choice_by_least_loss_stays_until_another_variant_is_trained(monkeypatch):
    crossed_pool(rows=120)
    train_on_folds("direct", trainer={"max_epochs": 1})
    train_on_folds("direct", trainer={"max_epochs": 1}, optimizer={"lr": 1e-6})
    with monkeypatch.context() as release:  # as release 0.2 chose, which left no record of the others
        release.setattr("router_heads.plans.direct_fits.DirectFits.validation_aiq", lambda fits: -fits.validation_loss)
        rh.search("p")
    record = Path("outputs/default/pools/p/direct_routers.json")
    record.unlink()
    before = files_under("outputs")
    rh.search("p")
    assert files_under("outputs") == before
    train(Inverted, trainer={"max_epochs": 1})
    rh.search("p")
    assert len(json.loads(record.read_text())["offered"]) == 18
