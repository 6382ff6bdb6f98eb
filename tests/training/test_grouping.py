from pathlib import Path

import numpy as np
import pytest

from router_heads import Fit, LoggerSettings, ObjectiveSettings, TrainerSettings, train
from router_heads.training.data import WINDOW_ROWS, batch_order
from router_heads.training.grouped.grouping import group_jobs, trajectory
from router_heads.training.jobs import Job
from router_heads.training.objectives import PUBLISHED, GainMSE
from router_heads.training.runs.run import Run
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table


class Explodes(GainMSE):
    def loss(self, logits, target):
        return super().loss(logits, target) * float("nan")


class Raises(GainMSE):
    def loss(self, logits, target):
        if len(logits) > 3:
            raise RuntimeError("a fault in the user's loss")
        return super().loss(logits, target)


def test_in_float64_a_grouped_fit_equals_the_same_fit_alone():
    planted_pair("pairs/p", wide=100)
    settings = {"precision": "64", "max_epochs": 12, "patience": 2}
    grouped = fit_all("p", PUBLISHED, [0, 1, 2], study="grouped", **settings)
    assert len({run.record.epochs for run in grouped}) > 2  # so heads were dropped on the way
    for run in grouped:
        (alone,) = fit_all("p", [run.cell.objective], [run.cell.seed], study="alone", **settings)
        assert (alone.run_id, alone.record.epochs) == (run.run_id, run.record.epochs)
        for name, weights in alone.weights().items():
            np.testing.assert_allclose(run.weights()[name], weights, atol=1e-9, rtol=0)
    for study in ("grouped", "alone"):
        evaluate_quietly(study, split="validation")
    assert results_table("runs", "grouped").equals(results_table("runs", "alone"))


@pytest.mark.parametrize(("kind", "words"), [(Explodes, "diverged in epoch 1"), (Raises, "a fault in the user's loss")])
def test_a_failing_fit_does_not_touch_its_neighbours(kind, words):
    planted_pair("pairs/p", wide=100)
    bad = ObjectiveSettings("bad", f"{__name__}.{kind.__name__}")
    settings = TrainerSettings(precision="64", max_epochs=4)
    result = train([Fit("p", o, 0, trainer=settings) for o in (bad, "gain")], logger=LoggerSettings("none"))
    (failure,) = result.failures
    (folder,) = result.fitted
    assert "p / bad / seed 0" in failure.fit
    assert words in failure.message
    assert not Path("outputs/default/runs/p/bad").exists()
    (alone,) = fit_all("p", ["gain"], study="alone", precision="64")
    np.testing.assert_allclose(Run(folder).weights()["mix.weight"], alone.weights()["mix.weight"], atol=1e-9)


def test_groups_share_the_four_state_trajectory_and_respect_memory():
    pair = planted_pair("pairs/p")

    def groups(at_least=1, **trainer):
        fits = (Fit("p", o, seed, trainer=TrainerSettings(**trainer)) for o in PUBLISHED for seed in range(5))
        found = group_jobs([Job.of(fit, pair) for fit in fits], at_least)
        assert sum(map(len, found)) == 25
        return [len({trajectory(job) for job in group}) for group in found]

    assert groups() == [20]
    assert groups(at_least=2) == [10, 10]
    assert groups(group_memory_mb=1) == [1] * 20


def test_a_long_epoch_visits_each_row_once_and_reads_locally():
    rows = 2 * WINDOW_ROWS + 77
    order = batch_order(rows, 0, 0)
    assert np.array_equal(np.sort(order), np.arange(rows))
    assert len(np.unique(order[:WINDOW_ROWS] // 512)) <= WINDOW_ROWS // 512 + 1
    assert not np.array_equal(order, batch_order(rows, 0, 1))


def test_lower_precision_is_a_variant_of_its_own():
    planted_pair("pairs/p", wide=100)
    (full,) = fit_all("p")
    (low,) = fit_all("p", precision="bf16")
    assert "precision=bf16" in low.cell.variant
    assert not np.array_equal(low.validation_logits(), full.validation_logits())
    assert low.record.validation_score25 == pytest.approx(full.record.validation_score25, abs=0.01)
