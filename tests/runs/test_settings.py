"""A value of a setting means what it says, or is refused."""

import numpy as np
import pytest
import torch

import router_heads as rh
from router_heads.errors import InputError
from router_heads.training.jobs import NAMED
from router_heads.training.runs.components import Component
from router_heads.training.runs.settings import Fit, ObjectiveSettings, checked_seed
from tests.conftest import ROOT
from tests.protocol.test_thresholds import SCORES, WORKED
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair
from tests.training.users_parts import Weighted


def test_numpy_numbers_are_the_numbers_that_they_hold():
    assert imported(make_log(), seed=np.int64(3))["splits"] == imported(make_log(), seed=3)["splits"]
    runs = fit_all("p", seeds=np.arange(2), max_epochs=np.int32(2), lr=np.float32(0.25))
    assert [run.folder for run in runs] == [run.folder for run in fit_all("p", seeds=[0, 1], max_epochs=2, lr=0.25)]
    summary = evaluate_quietly(seeds=np.arange(1), rule=rh.OperatingRule("max_calls", np.float32(0.5)))
    assert summary["compared_on"]["seeds"] == [0]
    matrix = ROOT / "examples/simulated_matrix.json"
    assert rh.ceiling(matrix, seed=np.int64(1)) == rh.ceiling(matrix, seed=1)


def test_a_seed_that_is_too_large_is_refused_with_the_limit():
    with pytest.raises(rh.InputError, match=r"below 2\*\*63"):
        checked_seed(2**63)


def test_none_is_never_the_name_none(cli):
    assert rh.LoggerSettings(entity=None, project=None) == rh.LoggerSettings()
    assert rh.LoggerSettings().entity == ""
    with pytest.raises(rh.InputError, match="logger.entity must be a name"):
        rh.LoggerSettings(entity=["team"])
    with pytest.raises(rh.InputError, match="study needs a name"):
        rh.evaluate(None)
    planted_pair("pairs/p")
    for command in ("train", "evaluate"):
        for key in ("study", "output_dir"):
            cli(command, f"{key}=null").refused(f"{key} must be a name or a path")


@pytest.mark.parametrize("up_to", [0, 3, 12, 105, 12.5, "25"])
def test_score25_refuses_an_end_that_is_none_of_its_budgets(up_to):
    with pytest.raises(rh.InputError, match="one of 5, 10, ..., 100"):
        rh.Score25(up_to)


def test_score25_up_to_another_budget():
    arrays = (torch.tensor(np.array(values)) for values in (SCORES, WORKED.small, WORKED.large))
    assert rh.Score25(15)(*arrays).item() == pytest.approx((0.70 / 2 + 0.75 + 0.80 + 0.75 / 2) / 3)


def test_an_objective_may_be_a_class_a_component_or_a_config():
    expected = ObjectiveSettings("weighted", "tests.training.users_parts.Weighted")
    for form in (Weighted, Component(Weighted), {"_target_": expected.target}):
        assert Fit("p", form).objective == expected
    named = Fit("p", {"name": "mine", "_target_": "my.Loss", "gamma": 2})
    assert named.objective == ObjectiveSettings("mine", "my.Loss", {"gamma": 2})
    assert {Fit("p", kind).objective.name: kind for kind in NAMED.values()} == NAMED
    with pytest.raises(InputError, match="objective takes a class"):
        Fit("p", NAMED["gain"]())
