"""A fit on a GPU is the same fit as on the CPU. These tests skip where there is none."""

import numpy as np
import pytest
import torch

import router_heads as rh
from router_heads.training.runs.run import Run
from tests.support.planted import planted_pair

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


def runs(accelerator, pair, objectives, head=rh.PaperHead, **settings):
    trainer = rh.TrainerSettings(max_epochs=2, accelerator=accelerator, **settings)
    fits = [rh.Fit(pair, objective, seed, head, trainer=trainer) for objective in objectives for seed in (0, 1)]
    result = rh.train(fits, study=accelerator, logger=rh.LoggerSettings("none"), progress=False)
    assert not result.failures
    return [Run(folder) for folder in sorted(result.fitted)]


@pytest.mark.parametrize(
    ("pair", "objectives", "settings"),
    [
        ("items_cnn_probe", ["four_ratio", "gain", "normalised_difference", "deferral"], {}),
        ("shelves_linear_probe", ["four_difference", "error"], {"grouped": False}),
        ("wide", ["four_difference"], {}),
        ("items", ["direct", "gain_over_best", "ranking"], {}),
        ("items", ["direct"], {"head": rh.ItemResponseHead}),
    ],
)
def test_in_float64_it_gives_the_logits_of_the_cpu(pair, objectives, settings):
    planted_pair("pairs/wide", wide=100)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_gpu, on_cpu = (runs(device, pair, objectives, precision="64", **settings) for device in ("cuda", "cpu"))
    assert torch.cuda.max_memory_allocated() > before
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert ours.record.epoch == theirs.record.epoch
        np.testing.assert_allclose(ours.validation_logits(), theirs.validation_logits(), atol=1e-5)
    assert rh.evaluate("cuda", baselines=[], plans=False, logger=rh.LoggerSettings("none"))["selected"] in objectives


@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize(
    ("pair", "objective", "grouped"),
    [("items_cnn_probe", "gain", True), ("items_cnn_probe", "gain", False), ("items", "direct", False)],
)
def test_in_a_lower_precision_it_learns_as_well(precision, pair, objective, grouped):
    on_gpu = runs("cuda", pair, [objective], precision=precision, grouped=grouped)
    on_cpu = runs("cpu", pair, [objective])
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert ours.history()["train_loss"].tolist() == pytest.approx(theirs.history()["train_loss"].tolist(), rel=0.1)
