"""An objective is a whole LightningModule."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import router_heads as rh
from router_heads.training.runs.run import Run
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table
from tests.training.users_parts import Normed, Weighted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def _fitted(module, epochs=3, seed=0, resume=None, **options):
    trainer = Trainer(max_epochs=epochs, **QUIET | options)
    trainer.fit(module, datamodule=rh.PairDataModule("p", seed=seed), ckpt_path=resume)
    return trainer


def test_a_stock_trainer_fits_the_bundled_pair_with_its_progress_bar_and_checkpoints(capsys):
    trainer = Trainer(max_epochs=2)
    module = rh.FourRatio()
    trainer.fit(module, datamodule=rh.PairDataModule("items_linear_probe"))
    assert "16/16" in capsys.readouterr().out
    assert "validation_score25" in trainer.progress_bar_metrics
    (run,) = fit_all("items_linear_probe", ["four_ratio"], [2026], max_epochs=2, grouped=False)
    assert trainer.callback_metrics["validation_score25"].item() == module.fit_record.history[-1]["validation_score25"]
    pd.testing.assert_frame_equal(pd.DataFrame(module.fit_record.history), run.history(), atol=1e-6)
    assert torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)["epoch"] == 1


def test_such_a_module_is_evaluated_and_exported_like_any_run():
    pair = planted_pair("pairs/p")
    modules = [Weighted(3.0).using(head=Normed, optimizer={"lr": 0.03}) for _ in range(2)]
    for seed, module in enumerate(modules):
        _fitted(module, epochs=5, seed=seed)
        rh.save_run(module)
    summary = evaluate_quietly()
    assert (summary["selected"], summary["compared_on"]["seeds"]) == ("weighted", [0, 1])
    best = [max(row["validation_score25"] for row in module.fit_record.history) for module in modules]
    assert results_table("runs")["validation_score25"].tolist() == pytest.approx(best)
    card = rh.export_router("router")
    module = modules[card["about"]["runs"][0]["seed"]].eval()
    module.head.load_state_dict(module.fit_record.best_weights, strict=False)
    features = {name: torch.tensor(pair.validation.features(name)) for name in pair.branches}
    expected = 3 * module.head_logits(features)[:, 0].detach().numpy()
    assert rh.Router.load("router").decide(features).score == pytest.approx(expected, abs=1e-5)


def test_a_saved_run_never_stands_for_one_of_train_or_replaces_another():
    planted_pair("pairs/p")
    with pytest.raises(rh.InputError, match="has been fitted"):
        rh.save_run(rh.GainMSE())
    first = rh.GainMSE()
    second = rh.GainMSE()
    _fitted(first)
    _fitted(second, gradient_clip_val=1e-9)
    folder = rh.save_run(first)
    assert rh.save_run(first) == folder
    with pytest.raises(rh.InputError, match="holds another fit.* variant="):
        rh.save_run(second)
    assert Run(rh.save_run(second, variant="clipped")).cell.variant == "trainer=clipped"
    assert fit_all("p", ["gain"], max_epochs=50)[0].folder != folder


def test_a_checkpoint_loads_with_its_parts_and_a_resumed_fit_equals_an_unbroken_one():
    planted_pair("pairs/p")

    def new():
        schedule = rh.Component(torch.optim.lr_scheduler.StepLR, {"step_size": 1, "gamma": 0.5})
        return rh.WeightedHarm(3.0).using(head=rh.LinearHead, scheduler=schedule)

    whole = new()
    resumed = rh.WeightedHarm(3.0).using(head=rh.LinearHead, optimizer={"lr": 0.5})
    _fitted(whole, epochs=4)
    path = _fitted(new(), epochs=2).checkpoint_callback.best_model_path
    trainer = _fitted(resumed, epochs=4, resume=path)
    assert resumed.fit_record.history == whole.fit_record.history
    loaded = rh.WeightedHarm.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert (loaded.harm_weight, type(loaded.head)) == (3.0, rh.LinearHead)
    assert torch.equal(loaded.head.out.weight, whole.head.out.weight)
    (metrics,) = Trainer(**QUIET).validate(loaded, datamodule=rh.PairDataModule("p"), verbose=False)
    assert metrics["validation_score25"] == pytest.approx(whole.fit_record.history[-1]["validation_score25"])
    assert rh.save_run(loaded) == rh.save_run(whole) == rh.save_run(resumed)
    with pytest.raises(rh.InputError, match="already has a head"):
        loaded.using(head=rh.DeepHead)


def test_lightnings_own_callbacks_and_loggers_see_the_score():
    planted_pair("pairs/p")
    best = ModelCheckpoint(monitor="validation_score25", mode="max")
    stop = EarlyStopping("validation_score25", mode="max", patience=2)
    module = rh.FourDifference()
    trainer = _fitted(module, epochs=50, callbacks=[best, stop], logger=CSVLogger("logs"))
    scores = [row["validation_score25"] for row in module.fit_record.history]
    assert len(scores) == module.fit_record.best_epoch + 2
    assert best.best_model_score.item() == pytest.approx(max(scores))
    assert pd.read_csv(Path(trainer.log_dir, "metrics.csv"))["validation_score25"].tolist() == pytest.approx(scores)


def test_predict_gives_the_validation_scores_that_evaluation_uses_and_reads_no_test_row():
    pair = planted_pair("pairs/p")
    shutil.rmtree(pair.folder / "test")
    module = rh.NormalisedDifference()
    module.choices = lambda: [{"alpha": 1.0}]
    trainer = _fitted(module, epochs=1)
    scores = torch.cat(trainer.predict(module, datamodule=rh.PairDataModule("p")))
    logits = torch.from_numpy(Run(rh.save_run(module)).validation_logits())
    assert scores.numpy() == pytest.approx(rh.NormalisedDifference(1.0)(logits).numpy(), abs=1e-5)
    loader = rh.PairDataModule("p").predict_dataloader()
    assert torch.equal(torch.cat(Trainer(**QUIET).predict(module, loader)), scores)
    with pytest.raises(rh.InputError, match="Did you mean 'hidden'"):
        rh.PairDataModule("p", branches=["hiden"])


def test_seed_everything_chooses_the_seed(monkeypatch):
    planted_pair("pairs/p")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that it is undone
    seed_everything(5, verbose=False)
    module = rh.GainMSE()
    Trainer(max_epochs=1, **QUIET).fit(module, datamodule=rh.PairDataModule("p"))
    saved = Run(rh.save_run(module))
    (run,) = fit_all("p", ["gain"], [5], max_epochs=1, grouped=False)
    assert json.loads((saved.folder / "settings.json").read_text())["seed"] == 5
    assert np.array_equal(saved.validation_logits(), run.validation_logits())


def test_a_module_needs_a_pair_that_fits_its_head():
    planted_pair("pairs/p")
    planted_pair("pairs/q", wide=4)
    module = rh.GainMSE()
    with pytest.raises(rh.InputError, match="datamodule=PairDataModule"):
        Trainer(**QUIET).fit(module, [0])
    _fitted(module, epochs=1)
    with pytest.raises(rh.InputError, match="head was built for the branches"):
        Trainer(**QUIET).fit(module, datamodule=rh.PairDataModule("q"))
