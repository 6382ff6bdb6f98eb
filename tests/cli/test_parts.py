"""Every part of a fit can be swapped from the command line and from Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import router_heads as rh
from router_heads.studies.scorers import Checkpoint
from router_heads.training.runs.study import Study
from tests.conftest import ROOT, run_python
from tests.support.planted import evaluate_quietly, fit_all, planted_pair
from tests.support.wandb_files import offline_runs
from tests.training import users_parts

QUICK = ("pair=p", "logger=none", "trainer.max_epochs=4", "seed=0")
MINE = "tests.training.users_parts"
NONE = rh.LoggerSettings("none")


@pytest.fixture(autouse=True)
def pair(in_empty_folder):
    return planted_pair("pairs/p")


def runs():
    return Study().runs()[0]


@pytest.mark.parametrize(
    ("overrides", "shapes"),
    [
        (["head=linear", "optimizer.lr=0.1"], {"out.weight": (4, 7)}),
        (["head=deep", "head.depth=3", "head.hidden_width=9"], {"layers.7.weight": (9, 9), "layers.10.weight": (4, 9)}),
        ([f"head._target_={MINE}.Normed", "head.hidden_width=7", "optimizer.lr=0.1"], {"layers.0.weight": (7, 6)}),
    ],
)
def test_a_head_learns_and_goes_through_evaluation_and_export(cli, pair, overrides, shapes):
    cli("train", *QUICK, "trainer.max_epochs=10", *overrides).ok()
    (run,) = runs()
    assert {name: run.weights()[name].shape for name in shapes} == shapes
    assert run.record.validation_score25 == pytest.approx(run.history()["validation_score25"].max())
    assert evaluate_quietly()["pairs"]["p"]["route"]
    assert rh.export_router("router")["agreement"]["test"]["differing"] == 0
    scores = rh.Router.load("router").decide({name: pair.validation.features(name) for name in pair.branches}).score
    np.testing.assert_allclose(scores, Checkpoint(run, pair).scores(pair.validation), atol=1e-5)


@pytest.mark.parametrize("kind", [users_parts.Tempered, users_parts.WithOwnHead])
def test_an_objectives_own_parameters_are_trained_stored_and_scored_with(pair, kind):
    (run,) = fit_all("p", [rh.ObjectiveSettings("mine", kind)], lr=0.03)
    temperature = run.weights().get("objective.temperature", 1.0)
    assert temperature != 1 or run.weights()["layers.0.weight"].shape == (5, 6)
    checkpoint = Checkpoint(run, pair)
    np.testing.assert_allclose(checkpoint.scores(pair.validation), run.validation_logits()[:, 0] / temperature, 1e-6)
    checkpoint.network()


def test_hooks_that_do_not_call_super_are_obeyed():
    fit = rh.Fit("p", rh.ObjectiveSettings("mine", users_parts.OwnSteps), trainer={"max_epochs": 3})
    assert not rh.train([fit]).failures
    assert runs()[0].history()["validation_score25"].nunique() == 1
    assert [row["mine"] for row in offline_runs()[0]["history"]] == [7, 7, 7]


def test_overrides_reach_the_trainer_and_python_names_the_same_run(cli):
    overrides = ["head=linear", "optimizer=sgd", "scheduler=cosine", "trainer.gradient_clip_val=0.5"]
    done = cli("train", *QUICK, *overrides, f"+callbacks.mine._target_={MINE}.Witness", "+callbacks.mine.file=s").ok()
    assert "head=LinearHead, optimizer=SGD, a scheduler, callbacks, trainer.gradient_clip_val." in done.err
    last = runs()[0].history()["validation_score25"].iloc[-1]
    assert Path("s").read_text() == f"(0.5, 0.0, 'LinearHead') {last:.6f}"
    fit = rh.Fit(
        "p",
        seed=0,
        head=rh.HeadSettings(target=rh.LinearHead),
        optimizer=rh.OptimizerSettings(0.03, 0, target=torch.optim.SGD, parameters={"momentum": 0.9}),
        trainer=rh.TrainerSettings(max_epochs=4, parameters={"gradient_clip_val": 0.5}),
        scheduler=rh.Component(torch.optim.lr_scheduler.CosineAnnealingLR, {"T_max": 4}),
        callbacks=[rh.Component(users_parts.Witness, {"file": "s"})],
    )
    assert rh.train([fit], logger=NONE).skipped == [runs()[0].folder]


@pytest.mark.parametrize(
    "override",
    [
        "+optimizer.betas=[0.5,0.6]",
        "optimizer._target_=torch.optim.RMSprop",
        "scheduler=cosine",
        "+trainer.gradient_clip_val=1e-9",
        "trainer.accumulate_grad_batches=2",
        "+trainer.limit_train_batches=1",
    ],
)
def test_each_override_gives_another_fit_under_another_name(cli, override):
    cli("train", *QUICK, "trainer.precision=64").ok()
    cli("train", *QUICK, "trainer.precision=64", override).ok()
    first, second = (run.history()["train_loss"].iloc[-1] for run in runs())
    assert 1e-4 < abs(first - second) < 1.5


def test_a_class_of_the_users_keeps_its_own_defaults_and_nested_targets_are_built(cli):
    Path("conf/optimizer").mkdir(parents=True)
    Path("conf/optimizer/mine.yaml").write_text("_target_: torch.optim.SGD\n_partial_: true\nlr: 0.1\n")
    profiler = "+trainer.profiler={_target_:pytorch_lightning.profilers.SimpleProfiler,dirpath:.,filename:times}"
    cli("train", *QUICK, "optimizer=mine", "scheduler=plateau", "callbacks=[checkpoint]", profiler).ok()
    assert runs()[0].settings.optimizer["parameters"] == {"lr": 0.1}
    assert Path("fit-times.txt").exists()
    (last,) = Path("outputs/default/logs/p/four_difference").glob("0-*/checkpoints/last.ckpt")
    assert torch.load(last)["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["head=linear", "+head.hidden_width=64"], "'head.hidden_width'"),
        (["head=deep", "head.dropout=2"], "dropout probability"),
        (["head._target_=nowhere.Head"], "'nowhere.Head' cannot be imported"),
        ([f"head._target_={MINE}.WrongShape"], "must return logits (rows, 4); for 3 rows it gave (3,)"),
        ([f"objective._target_={MINE}.Drifting"], "with register_buffer"),
        ([f"objective._target_={MINE}.Broadcasting"], "one value for each row"),
        ([f"objective._target_={MINE}.Broadcasting", "trainer.grouped=false"], "one value for each row"),
        ([f"objective._target_={MINE}.OwnSteps", "optimizer.lr=0.5"], "defines configure_optimizers"),
        (["+trainer.gradient_clip=1"], "Did you mean 'trainer.gradient_clip_val'"),
        (["+trainer.devices=2"], "one device"),
        (["+trainer.limit_val_batches=0"], "never ran a validation pass"),
        (["+scheduler.gamma=0.5"], "scheduler needs a _target_"),
        (["scheduler=cosine", "+scheduler.interval=batch"], "scheduler.interval"),
        (["+callbacks.mine.file=a"], "callbacks.mine needs a _target_"),
        (["+callbacks.mine._target_=torch.nn.ReLU"], "not a subclass of Lightning's Callback"),
        (["+logger.projcet=a"], "Did you mean 'logger.project'"),
        (["trainer.grouped=false", "optimizer.lr=1e30"], "diverged"),
    ],
)
def test_a_mistake_in_a_part_is_named(cli, overrides, words):
    cli("train", *QUICK, *overrides).refused(words)
    assert not runs()


def test_an_instance_in_place_of_a_class_is_refused_with_the_way_out():
    with pytest.raises(rh.InputError, match=r"Component\(MyClass.* got a Witness"):
        rh.Fit("p", callbacks=[users_parts.Witness()])


@pytest.mark.parametrize("path", ["trainer.grouped=true", "trainer.grouped=false"])
def test_several_loggers_get_each_fits_own_curve(cli, path):
    done = cli("train", "-m", *QUICK, "seed=0,1", "logger=[csv,tensorboard,wandb_offline]", path).ok()
    assert ("trained one by one" in done.err) == path.endswith("false")
    tracked = {run["config"]["run_id"]: run["history"] for run in offline_runs()}
    for run in runs():
        folder = Path("outputs/default/logs/p/four_difference", run.folder.name)
        history = run.history()
        written = pd.read_csv(folder / "metrics.csv")
        assert (written["epoch"].tolist(), written["step"].tolist()) == ([0, 1, 2, 3], [2, 5, 8, 11])
        assert [row["epoch"] for row in tracked[run.run_id]] == [1, 2, 3, 4]
        for name in ("train_loss", "validation_score25"):
            events = [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(name)]
            for curve in (written[name].tolist(), events, [row[name] for row in tracked[run.run_id]]):
                assert curve == pytest.approx(history[name].tolist())


def test_csv_alone_means_no_wandb(cli):
    cli("train", *QUICK, "logger=csv").ok()
    assert not Path("outputs/default/wandb").exists()


@pytest.mark.slow
def test_the_installed_command_finds_a_head_beside_it_and_an_edit_makes_its_runs_stale(cli):
    source = "from router_heads import LinearHead\n\nclass Beside(LinearHead):\n    pass\n"
    Path("beside.py").write_text(source)
    cli("train", *QUICK, "head._target_=beside.Beside").ok()
    assert len(run_python("-P", "-m", "router_heads", "compare", "--json").json["rows"]) == 1
    Path("beside.py").write_text(source + "# edited\n")
    run_python("-P", ROOT / "evaluate.py").refused("The file that defines beside.Beside has changed")
