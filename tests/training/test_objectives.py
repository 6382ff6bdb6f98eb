import numpy as np
import pytest
import torch
import yaml

from router_heads import Fit, HeadSettings, LoggerSettings, ObjectiveSettings, TrainingRows, train
from router_heads.data.catalog import find_pair
from router_heads.protocol.policies import area, exact_curve, score25
from router_heads.training.jobs import define
from router_heads.training.networks.inference import scores_of
from router_heads.training.objectives import BUILT_IN, PUBLISHED
from tests.conftest import ROOT
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all, planted_pair


def test_losses_and_scores_by_hand():
    logits = torch.tensor([[0.1, 0.2, 0.3, 0.4]]).double().log()
    rows = TrainingRows(torch.tensor([[0, 0.5, 0.25, 0.25]]).double(), torch.tensor([3.0]).double())
    four = -(0.5 * np.log(0.2) + 0.25 * np.log(0.3) + 0.25 * np.log(0.4))
    for objective, loss, score in (
        (BUILT_IN["three_state"](), -(0.25 * np.log(1 / 6) + 0.5 * np.log(2 / 6) + 0.25 * np.log(3 / 6)), -1 / 6),
        (BUILT_IN["normalised_difference"](0.5), four, -0.1 / 1.3**0.5),
        (BUILT_IN["weighted_harm"](3), four, -0.7),
        (BUILT_IN["deferral"](0.1), 0.75 * np.log(11) + 0.6 * np.log(1.1), np.log(0.1)),
        (BUILT_IN["gain_per_cost"](), (np.log(0.1) - 0.25) ** 2 + 0.2 - np.log(0.2), np.log(0.1) / 0.2),
    ):
        own = logits[:, : objective.outputs]
        found = objective.loss(own, objective.target(rows)).item(), objective(own).item()
        assert found == pytest.approx((loss, score), abs=1e-6)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_objectives_yaml_is_its_default(name):
    settings = yaml.safe_load((ROOT / "conf/objective" / f"{name}.yaml").read_text())
    assert define(ObjectiveSettings(settings.pop("name"), settings.pop("_target_"), settings)) == define(
        ObjectiveSettings(name)
    )


def test_they_learn_a_planted_signal_and_alpha_is_the_best_on_validation():
    validation = planted_pair("pairs/p").validation
    ideal = score25(validation.features("hidden")[:, 0], validation.outcomes)
    runs = {
        run.cell.objective: run
        for run in fit_all("p", BUILT_IN.keys() - PUBLISHED.keys() - {"gain_per_cost"}, max_epochs=8)
    }
    assert all(run.record.validation_score25 > ideal - 0.015 for run in runs.values())
    run = runs["normalised_difference"]
    kind = BUILT_IN["normalised_difference"]
    values = [score25(scores_of(kind(alpha / 4), run.validation_logits()), validation.outcomes) for alpha in range(5)]
    assert run.record.chosen == {"alpha": np.argmax(np.round(values, 12)) / 4}


def test_alpha_is_that_of_the_kept_epoch_and_not_of_the_last():
    validation = planted_pair("pairs/p", wide=100).validation
    kind = BUILT_IN["normalised_difference"]
    for run in fit_all("p", ["normalised_difference"], range(6), lr=0.03, max_epochs=12):
        values = [score25(scores_of(kind(a / 4), run.validation_logits()), validation.outcomes) for a in range(5)]
        assert run.record.chosen == {"alpha": np.argmax(np.round(values, 12)) / 4}


def test_gain_per_cost_prefers_the_cheaper_rescue_and_needs_costs():
    log = make_log(600).assign(small=False, large=True, price=lambda log: np.where(log.category == "sums", 1.0, 5.0))
    imported(log, large_cost="price")
    (run,) = fit_all("p", ["gain_per_cost"], max_epochs=1, batch_size=8)

    scores = scores_of(BUILT_IN["gain_per_cost"](), run.validation_logits())
    cheap = find_pair("p").validation.column("large_cost") == 1
    assert scores[cheap].min() > scores[~cheap].max()
    planted_pair("pairs/q")
    (failure,) = train([Fit("q", "gain_per_cost")], logger=LoggerSettings("none")).failures
    assert "needs per-row costs" in failure.message


def test_the_criterion_may_be_the_area_to_another_budget_and_a_branch_may_be_left_out():
    validation = planted_pair("pairs/p").validation
    (run,) = fit_all("p", ["gain"], criterion_budget=100, max_epochs=6)
    whole = area(exact_curve(run.validation_logits()[:, 0], validation.outcomes), 100)
    assert whole == pytest.approx(run.history()["criterion"].max())
    (blind,) = fit_all("p", ["gain"], head=HeadSettings(without=["hidden"]))
    assert blind.record.validation_score25 < run.record.validation_score25 - 0.05
