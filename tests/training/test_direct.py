"""The direct router is an objective like any other, with an output for each model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from sklearn.metrics import log_loss

import router_heads as rh
from router_heads.data.catalog import find_pool
from router_heads.plans.direct_fits import best_variant, usable_variants
from router_heads.training.direct import Direct
from router_heads.training.runs.study import Study
from tests.plans.pools import pool_log
from tests.support.logs import imported

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_loss_is_cross_entropy_over_the_outcomes_that_were_observed():
    logits = torch.tensor([[0.3, -1.0, 2.0]], requires_grad=True)
    loss = Direct().loss(logits, torch.tensor([[1.0, np.nan, 0.0]]))
    assert 3 * loss.item() == pytest.approx(log_loss([1, 0], logits.sigmoid()[0, ::2].tolist(), normalize=False))
    loss.backward()
    assert logits.grad[0, 1] == 0


def test_a_stock_trainer_fits_it_and_its_checkpoint_loads():
    imported(pool_log("direct", rows=300), pool=True)
    trainer = Trainer(max_epochs=2, enable_progress_bar=False, accelerator="cpu")
    module = Direct()
    data = rh.PairDataModule("p")
    trainer.fit(module, datamodule=data)
    loaded = Direct.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    features = {name: torch.tensor(data.pair.validation.features(name)) for name in data.branches}
    ours, theirs = (own.eval()(own.head_logits(features)) for own in (module, loaded))
    assert ours.shape == (len(data.pair.validation), 3)
    assert torch.equal(ours, theirs)
    assert torch.allclose(torch.cat(trainer.predict(loaded, datamodule=data)), ours)


def test_a_sweep_fits_no_fold_and_the_search_fits_those_of_the_variant_that_routes_best(cli):
    imported(pool_log("direct", rows=200), pool=True)
    sweep = (
        "train",
        "-m",
        "pair=p",
        "objective=direct",
        "optimizer.lr=1e-6,0.02",
        "trainer.max_epochs=6",
        "logger=csv",
    )
    assert "2 fitted" in cli(*sweep).ok().out
    assert "0 fitted, 2 skipped" in cli(*sweep).ok().out
    assert len(list(Path("outputs").rglob("metrics.csv"))) == 2
    cli("search", "p").ok()
    assert len(Study().runs()[0]) == 2 + 6
    fits = best_variant(usable_variants(Study(), find_pool("p"), ["text", "length", "category"]))
    assert fits.seeds[0]["all"].settings.optimizer["lr"] == 0.02
    assert best_variant(usable_variants(Study(), find_pool("p"), ["text", "length"])) is None


def test_heads_find_what_no_line_or_topic_does_and_are_exported():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2500, 12))
    is_alike = features[:, 0] * features[:, 1] > 0
    log = pd.DataFrame({"id": range(2500), "a": is_alike, "b": ~is_alike, "c": False})
    imported(log, pool=True, features=features, encoder=None)
    rh.search("p")
    without = rh.evaluate()["savings"][0]["test_quality"]
    rh.train([rh.Fit("p", "direct", trainer=rh.TrainerSettings(max_epochs=12))], logger=rh.LoggerSettings("none"))
    quality = rh.evaluate(baselines=[])["savings"][0]["test_quality"]
    assert quality > max(0.9, without + 0.05)
    assert rh.export_router("router")["heads"]
    rows = pd.read_parquet("pairs/p/test/rows.parquet")["id"].astype(int)
    models = rh.Router.load("router").decide({"features": features[rows]}).model
    assert np.mean([log.loc[row, model] for row, model in zip(rows, models, strict=True)]) == quality


def test_it_needs_a_pool_and_other_objectives_need_a_pair(cli):
    imported(pool_log(rows=60), pool=True)
    cli("train", "objective=direct", "logger=none").refused("pool")
    cli("train", "pair=p", "objective=direct", "small=tiny", "large=big", "logger=none").refused("Leave out small")
    cli("train", "pair=p", "logger=none").refused("small=")
