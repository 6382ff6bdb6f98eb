"""The report's statement covers every opening of test."""

import shutil
from pathlib import Path

import pytest

from router_heads import OperatingRule, export_router
from tests.support.planted import evaluate_quietly, fit_all, planted_pair


def _another_rule():
    evaluate_quietly(rule=OperatingRule("best"))


def _an_export_at_another_rule():
    export_router("router", rule=OperatingRule("max_calls", 0.1))


def _a_fit_that_is_removed_again():
    (run,) = fit_all("p", seeds=[1])
    evaluate_quietly()
    shutil.rmtree(run.folder)


def _other_test_rows():
    planted_pair("pairs/p", test_seed=5)
    evaluate_quietly()
    planted_pair("pairs/p")


@pytest.fixture(autouse=True)
def opened_once(in_empty_folder):
    planted_pair("pairs/p")
    fit_all("p")
    evaluate_quietly()


@pytest.mark.parametrize(
    ("detour", "words"),
    [
        (_another_rule, "the rule or the filters"),
        (_an_export_at_another_rule, "the rule or the filters"),
        (_a_fit_that_is_removed_again, "the fits"),
        (_other_test_rows, "the test data"),
    ],
)
def test_going_back_to_the_first_state_does_not_hide_a_detour(detour, words):
    detour()
    access = evaluate_quietly()["test_access"]
    assert access["changed_after_first"]
    assert f"and {words} changed after that" in access["statement"]


def test_a_damaged_log_claims_nothing():
    (entry,) = Path("outputs/default/test_access").iterdir()
    entry.write_text("")
    assert "it is unknown what changed" in evaluate_quietly()["test_access"]["statement"]
