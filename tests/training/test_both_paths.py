"""The plain path is the definition. A group gives the same fits, and takes only those for which it can."""

import logging
import os
import random
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import router_heads as rh
from router_heads.data.catalog import find_pool
from router_heads.data.folds import STUDIED, PoolFold
from router_heads.training.direct import FOR_POOLS
from router_heads.training.grouped import stack
from router_heads.training.grouped.grouping import reasons_to_train_alone
from router_heads.training.jobs import Job
from router_heads.training.networks.scores import BuiltInScore
from router_heads.training.objectives import BUILT_IN
from router_heads.training.runs.run import Run
from tests.conftest import files_under, run_python
from tests.plans.pools import pool_log
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair
from tests.training import pool_objectives, users_parts


def _own(kind):
    return rh.ObjectiveSettings(kind.__name__.lower(), kind)


@pytest.mark.parametrize(("precision", "round_off"), [("64", 1e-9), ("32", 1e-4)])
def test_every_objective_has_the_same_losses_epoch_and_scores_on_both_paths(precision, round_off, caplog):
    caplog.set_level(logging.INFO)
    imported(make_log(500), confidence="conf", large_cost="conf")  # a wide branch, and three narrow ones
    settings = {"precision": precision, "max_epochs": 6, "patience": 2, "batch_size": 64, "lr": 0.0003}
    objectives = [*BUILT_IN, _own(users_parts.Weighted)]
    head = rh.HeadSettings(extra=("length", "category"))
    grouped = fit_all("p", objectives, [0, 1], study="grouped", head=head, **settings)
    assert "trained one by one" not in caplog.text
    plain = fit_all("p", objectives, [0, 1], study="plain", head=head, grouped=False, **settings)
    assert "22 of 22 fits" in caplog.text
    _assert_same_runs(grouped, plain, round_off)


@pytest.mark.parametrize(("precision", "round_off"), [("64", 1e-9), ("32", 1e-4)])
def test_a_pools_objectives_have_the_same_losses_epoch_and_scores_on_both_paths(precision, round_off, caplog):
    caplog.set_level(logging.INFO)
    log = pool_log("direct").sample(frac=0.95, random_state=0)  # so that some outcomes are missing
    imported(log, pool=True)
    settings = {"precision": precision, "max_epochs": 12, "patience": 1, "batch_size": 64, "lr": 0.0003}
    objectives = [*FOR_POOLS, _own(pool_objectives.ErrorRate)]
    grouped = fit_all("p", objectives, [0, 1], study="grouped", **settings)
    assert "trained one by one" not in caplog.text
    plain = fit_all("p", objectives, [0, 1], study="plain", grouped=False, **settings)
    assert "8 of 8 fits" in caplog.text
    _assert_same_runs(grouped, plain, round_off)


def test_a_pools_objective_that_draws_random_numbers_takes_the_plain_path():
    job = Job.of(rh.Fit("items", _own(pool_objectives.Noisy)), PoolFold(find_pool("items"), STUDIED))
    assert reasons_to_train_alone(job, []) == ["Noisy draws random numbers"]


def _assert_same_runs(grouped, plain, round_off):
    assert len({run.record.epochs for run in grouped}) > 1  # so heads were dropped on the way
    for ours, reference in zip(grouped, plain, strict=True):
        for key in ("run_id", "epoch", "epochs", "chosen"):
            assert getattr(ours.record, key) == getattr(reference.record, key), (ours.cell, key)
        assert ours.record.validation_figure == pytest.approx(reference.record.validation_figure, abs=round_off)
        pd.testing.assert_frame_equal(ours.history(), reference.history(), atol=round_off, rtol=0)
        assert ours.weights().keys() == reference.weights().keys()
        logits = ours.validation_logits(), reference.validation_logits()
        np.testing.assert_allclose(*logits, atol=max(round_off, 1e-6), rtol=0)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"objective": _own(users_parts.Weighted)}, None),
        ({"optimizer": {"_target_": torch.optim.AdamW, "lr": 0.1}}, None),
        ({"head": {"_target_": "router_heads.PaperHead"}}, None),
        ({"objective": _own(users_parts.Hooked)}, "Hooked defines on_train_epoch_start"),
        ({"objective": _own(users_parts.Annealed)}, "Annealed uses current_epoch"),
        ({"objective": _own(users_parts.HandsItselfOn)}, "HandsItselfOn uses self"),
        ({"objective": _own(users_parts.Noisy)}, "Noisy draws random numbers"),
        ({"objective": _own(users_parts.Tempered)}, "Tempered has parameters of its own"),
        ({"objective": _own(users_parts.WithOwnHead)}, "WithOwnHead uses head"),
        ({"head": rh.LinearHead}, "head=LinearHead"),
        ({"optimizer": {"betas": [0.5, 0.9]}}, "optimizer.betas"),
        ({"optimizer": torch.optim.SGD}, "optimizer=SGD"),
        ({"scheduler": torch.optim.lr_scheduler.ConstantLR}, "a scheduler"),
        ({"callbacks": [users_parts.Witness]}, "callbacks"),
        ({"trainer": {"gradient_clip_val": 1}}, "trainer.gradient_clip_val"),
    ],
)
def test_a_group_leaves_out_each_fit_that_asks_for_more_and_says_why(settings, reason):
    job = Job.of(rh.Fit("p", **settings), planted_pair("pairs/p"))
    assert reasons_to_train_alone(job, []) == ([reason] if reason else [])


def test_one_line_names_the_fits_that_take_the_plain_path_and_their_hooks_run(caplog):
    caplog.set_level(logging.INFO)
    planted_pair("pairs/p")
    fit_all("p", ["gain", _own(users_parts.Hooked)], max_epochs=3)
    (line,) = (record.message for record in caplog.records if record.name.startswith("router_heads"))
    assert (
        line
        == "1 of 2 fits ('hooked') are trained one by one, and not in a group: Hooked defines on_train_epoch_start."
    )
    assert files_under(".")["epochs.txt"] == b"012"


def test_random_parts_depend_on_the_seed_alone():
    planted_pair("pairs/p")
    fits = [rh.Fit("p", _own(users_parts.Noisy), s, rh.DeepHead, trainer={"max_epochs": 2}) for s in (0, 1)]
    rh.train(fits, study="both", logger=rh.LoggerSettings("none"))
    torch.manual_seed(9)
    (alone,) = rh.train(fits[1:], study="alone", logger=rh.LoggerSettings("none")).fitted
    assert files_under(alone) == files_under("outputs/both" / alone.relative_to("outputs/alone"))


def test_without_torchs_private_matrix_product_a_group_gives_the_same_fit(monkeypatch):
    planted_pair("pairs/p", wide=100)
    monkeypatch.setattr(stack, "ONEDNN", stack.has_onednn())
    (usual,) = fit_all("p", max_epochs=2)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(stack, "ONEDNN", stack.has_onednn())
    (public,) = fit_all("p", study="public", max_epochs=2)
    np.testing.assert_allclose(public.validation_logits(), usual.validation_logits(), atol=1e-3)


def test_without_torchs_older_exporter_a_router_gives_the_same_scores(monkeypatch):
    pair = planted_pair("pairs/p")
    real = torch.onnx.export
    fit_all("p")
    rh.export_router("usual")
    monkeypatch.setattr(torch.onnx, "export", lambda *given, dynamo, **more: real(*given, **more) if dynamo else 1 / 0)
    rh.export_router("newer")
    assert files_under("usual")["router.onnx"] != files_under("newer")["router.onnx"]
    features = {name: pair.validation.features(name) for name in pair.branches}
    usual, newer = (rh.Router.load(name).decide(features).score for name in ("usual", "newer"))
    np.testing.assert_allclose(usual, newer, atol=1e-6)


@pytest.mark.parametrize("name", BUILT_IN)
def test_evaluation_scores_a_built_in_run_as_its_objective_does(name):
    arguments = {"normalised_difference": {"alpha": 0.5}, "weighted_harm": {"harm_weight": 3.0}}.get(name, {})
    objective = BUILT_IN[name](**arguments)
    stand_in = BuiltInScore(BUILT_IN[name].__name__, arguments)
    logits = torch.randn(5, objective.outputs)
    assert torch.equal(stand_in(logits), objective(logits))
    controls = [{key: score(logits).tolist() for key, score in one.controls().items()} for one in (stand_in, objective)]
    assert controls[0] == controls[1]


def test_evaluation_and_export_of_built_in_runs_do_not_import_lightning():
    planted_pair("pairs/p")
    fit_all("p", head=rh.HeadSettings(target=rh.DeepHead))
    code = "import sys; sys.modules.update(pytorch_lightning=None, torchmetrics=None, onnxscript=None)\n"
    code += "from router_heads.cli.main import main\n"
    code += "main(['evaluate', 'logger=none', 'baselines=[]']); main(['export', '--out', 'r']); main(['compare'])"
    assert "Written to r" in run_python("-c", code).ok().out


def _process_state():
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    settings = torch.get_num_threads(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
    levels = [logging.getLogger(name).level for name in ("torch.onnx", "pytorch_lightning", "lightning_fabric")]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return generators, settings, levels, handlers, list(sys.argv), list(sys.path), dict(os.environ)


def test_library_calls_leave_the_process_as_they_found_it():
    planted_pair("pairs/p", wide=100)
    fit_all("p", study="first")  # imports may set variables of their own
    evaluate_quietly("first", baselines=["ridge"])
    rh.export_router("router", study="first")
    before = _process_state()
    brief = {"max_epochs": 1, "threads": 2, "precision": 64}
    fits = [rh.Fit("p", trainer=brief), rh.Fit("p", "gain", head=rh.DeepHead, trainer=brief | {"deterministic": True})]
    assert len([Run(folder) for folder in rh.train(fits).fitted]) == 2
    rh.evaluate(baselines=["ridge"])
    rh.export_router("router")
    rh.measure("p", repeats=1)
    after = _process_state()
    after[-1].pop("WANDB_SERVICE", None)  # W&B's own, for the helper process that it keeps until exit
    before[-1].pop("WANDB_SERVICE", None)
    assert after == before


@pytest.mark.parametrize("grouped", [True, False])
def test_a_loss_that_fails_inside_torch_is_named_with_its_own_line_and_its_shapes(grouped):
    planted_pair("pairs/p")
    fit = rh.Fit("p", _own(users_parts.ForgetsOutputs), trainer={"grouped": grouped, "batch_size": 32})
    (failure,) = rh.train([fit], logger=rh.LoggerSettings("none"), progress=False).failures
    assert "users_parts.py, line" in failure.message
    assert "logits (32, 1) and a target (32, 2). The class's `outputs`" in failure.message
