import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from router_heads import EventMacroF1, RoutedAccuracy, Score25, TrainingRows
from router_heads.protocol.policies import score25
from router_heads.training.grouped import fitting, stack
from router_heads.training.networks.building import mean_and_sd
from router_heads.training.networks.heads import PaperHead
from router_heads.training.objectives import PUBLISHED
from tests.conftest import files_under
from tests.protocol.test_thresholds import SCORES, WORKED
from tests.support.planted import fit_all, planted_pair


@pytest.mark.parametrize("events", [0, 3])
def test_every_objective_learns_a_planted_signal(events):
    pair = planted_pair("pairs/p", events=events)
    outcomes = pair.validation.outcomes
    ideal = score25(pair.validation.features("hidden")[:, 0], outcomes)
    assert ideal > outcomes.metric(False) + 0.08
    for run in fit_all("p", PUBLISHED, max_epochs=8):
        assert run.record.validation_score25 > ideal - 0.015, run.cell


def test_losses_and_scores_are_the_protocols():
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).double().log()
    q = torch.tensor([[0, 0.5, 0.25, 0.25]]).double()
    cross_entropy = -(0.5 * np.log(0.2) + 0.25 * np.log(0.3) + 0.25 * np.log(0.4))
    z = np.log(0.1)
    expected = {
        "four_difference": (cross_entropy, -0.1),
        "four_ratio": (cross_entropy, np.log(2 / 3)),
        "gain": ((z - 0.25) ** 2, z),
        "error": (-0.75 * np.log(1 / 11) - 0.25 * np.log(10 / 11), 1 / 11),
        "route": (-0.5 * np.log(1 / 11) - 0.5 * np.log(10 / 11), 1 / 11),
    }
    for name, kind in PUBLISHED.items():
        objective = kind()
        own = logits[:, : kind().outputs]
        found = objective.loss(own, objective.target(TrainingRows(q))).item(), objective(own).item()
        assert found == pytest.approx(expected[name], abs=1e-6)
    assert PUBLISHED["error"]()(torch.tensor([[20.0], [21.0]])).unique().numel() == 2  # float32 would tie them


@pytest.mark.parametrize("grouped", [True, False])
def test_a_fit_equals_a_plain_pytorch_loop(grouped):
    pair = planted_pair("pairs/p", wide=100)
    (run,) = fit_all("p", seeds=[3], weight_decay=0.5, precision="64", max_epochs=3, grouped=grouped)
    torch.manual_seed(3)
    head = PaperHead(pair.branches, 4).double()
    x = {name: torch.tensor(pair.train.features(name)).double() for name in pair.branches}
    for name in ("hidden", "confidence"):
        x[name] = (x[name] - x[name].mean(0)) / x[name].std(0, correction=0)
    optimizer = torch.optim.AdamW(head.parameters(), 0.003, weight_decay=0.5)
    q = torch.tensor(pair.train.outcomes.states)
    for epoch in range(run.record.epoch):
        total = 0.0
        for rows in torch.tensor(np.random.default_rng([3, epoch]).permutation(len(q))).split(256):
            optimizer.zero_grad()
            loss = F.cross_entropy(head({name: values[rows] for name, values in x.items()}), q[rows])
            loss.backward()
            optimizer.step()
            total += loss.item() * len(rows)
        assert run.history()["train_loss"][epoch] == pytest.approx(total / len(q), abs=1e-9)
    for name, weights in head.state_dict().items():
        np.testing.assert_allclose(run.weights()[name], weights, atol=1e-9, rtol=0)


@pytest.mark.parametrize("grouped", [True, False])
def test_the_earliest_best_epoch_is_kept_and_patience_stops_the_fit(grouped):
    planted_pair("pairs/p")
    for run in fit_all("p", ["gain", "four_ratio"], [0, 1], max_epochs=50, patience=3, grouped=grouped):
        history = run.history()["validation_score25"].round(11)
        assert run.record.epoch == history.argmax() + 1 == len(history) - 3
        assert run.record.validation_score25 == pytest.approx(history.max())
    (frozen,) = fit_all("p", lr=0.0, max_epochs=50, patience=2, grouped=grouped)
    assert (frozen.record.epoch, frozen.record.epochs) == (1, 3)


def test_runs_repeat_bit_for_bit_without_test_files_and_when_streamed(monkeypatch):
    pair = planted_pair("pairs/p", wide=100)
    fit_all("p", PUBLISHED, [0, 1], study="first")
    for split in ("test", "calibration"):
        shutil.rmtree(pair.folder / split)
    monkeypatch.setattr(fitting, "RESIDENT_BYTES", 0)
    torch.manual_seed(123)
    fit_all("p", PUBLISHED, [0, 1], study="second")
    assert files_under("outputs/first/runs") == files_under("outputs/second/runs")


def test_standardisation_uses_the_population_sd_with_a_floor():
    array = np.column_stack([1e6 + np.arange(4.0), np.full(4, 7.0)])
    assert np.concatenate(mean_and_sd(array)) == pytest.approx([1e6 + 1.5, 7, 1.25**0.5, 1e-6], rel=1e-12)


def test_torchmetrics_gather_batches_and_keep_float64():
    scores, small, large = (torch.tensor(np.array(x)) for x in (SCORES, WORKED.small, WORKED.large))
    area = Score25()
    accuracy = RoutedAccuracy()
    f1 = EventMacroF1()
    for rows in torch.arange(20).split(7):
        area.update(scores[rows], small[rows], large[rows])
        accuracy.update(scores[rows] >= 0.5, small[rows], large[rows])
    assert (area.compute().item(), accuracy.compute().item()) == pytest.approx((0.76, 0.8), abs=1e-15)
    said = torch.tensor([[1], [1], [0]])
    assert f1(torch.tensor([0, 0, 1]), said, 1 - said, torch.tensor([[1], [0], [1]])).item() == pytest.approx(0.8)


@pytest.mark.parametrize("onednn", sorted({False, stack.has_onednn()}))
def test_a_float32_fit_with_a_wide_branch_moves_every_weight_as_the_float64_fit_does(onednn, monkeypatch):
    """In float32 a wide branch may take another matrix product, with a gradient of its own."""
    monkeypatch.setattr(stack, "ONEDNN", onednn)
    pair = planted_pair("pairs/p", wide=100)
    (single,), (double,) = (fit_all("p", precision=precision, max_epochs=1) for precision in ("32", "64"))
    torch.manual_seed(0)
    for name, start in PaperHead(pair.branches, 4).state_dict().items():
        weights = double.weights()[name]
        moved = np.linalg.norm(weights - start.numpy())
        assert np.linalg.norm(single.weights()[name] - weights) < 0.01 * moved, name
