"""Export ships the router that the last report described."""

import shutil

import pytest

from router_heads import InputError, LoggerSettings, OperatingRule, export_router, recommended_fits, train
from router_heads.export.pair_choice import WantedRouter, choose
from router_heads.training.runs.study import Study
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table


@pytest.fixture(autouse=True)
def weaker(in_empty_folder):
    """`error` is not trained at all, so `gain` is the better objective."""
    planted_pair("pairs/p")
    fit_all("p", ["gain"], [0, 1])
    return fit_all("p", ["error"], [0, 1], lr=0.0)


def _shipped(pair=None, run=None, average=False, rule=None):
    return choose(Study(), pair, WantedRouter(run, average=average), rule).result


def _cells(result):
    return [checkpoint.run.cell[:3] for checkpoint in result.scorer.checkpoints]


def test_the_objective_the_rule_and_the_costs_are_those_of_the_report():
    assert _shipped().scorer.name == "gain"
    evaluate_quietly(objectives=["error"], seeds=[1], rule=OperatingRule("max_cost", 3.0), costs={"large": 10})
    (row,) = results_table("runs").to_dict("records")
    card = export_router("router")
    assert [(run["objective"], run["seed"]) for run in card["about"]["runs"]] == [("error", 1)]
    assert (card["policy"]["budget"], card["measured"]["test"]["metric"]) == (row["nominal_budget"], row["test_metric"])
    assert card["policy"]["cost"] == pytest.approx(1.5 + 10 * row["validation_call"])
    rules = [entry.rule for entry in Study().test_openings()]
    assert rules[0] == rules[1]
    assert _shipped(rule=OperatingRule("max_calls", 0.0)).thresholds.budget == 0


def test_the_average_is_of_the_reports_seeds_and_any_run_can_be_named(weaker):
    evaluate_quietly(objectives=["gain"], split="validation")
    fit_all("p", ["gain"], [2])
    assert _cells(_shipped(average=True)) == [("p", "gain", 0), ("p", "gain", 1)]
    assert _cells(_shipped(run=weaker[1].run_id)) == [("p", "error", 1)]


def test_later_fits_are_not_shipped_until_they_are_evaluated(caplog):
    evaluate_quietly(split="validation")
    described = _cells(_shipped())
    assert not caplog.text
    train(recommended_fits("p", [0]), logger=LoggerSettings("none"))
    assert _cells(_shipped()) == described
    assert "fits have changed since the last report" in caplog.text
    evaluate_quietly(split="validation")
    assert (_shipped().scorer.name, _shipped().rule.rule) == ("recommended", "best")


def test_the_reports_only_pair_is_the_default_and_another_is_selected_anew(caplog):
    planted_pair("pairs/q", seed=1)
    fit_all("q", ["route"])
    with pytest.raises(InputError, match="several pairs"):
        _shipped()
    evaluate_quietly(pairs=["p"], split="validation")
    assert (_cells(_shipped())[0][0], _cells(_shipped("q"))) == ("p", [("q", "route", 0)])
    assert "covers none of the current runs of q" in caplog.text


def test_a_lost_run_is_named_and_a_renewed_pair_is_selected_anew(weaker, caplog):
    evaluate_quietly(objectives=["error"], seeds=[0], split="validation")
    shutil.move(weaker[0].folder, "aside")
    with pytest.raises(InputError, match=f"{weaker[0].run_id}.* damaged or gone"):
        _shipped()
    shutil.move("aside", weaker[0].folder)
    planted_pair("pairs/p", seed=1)
    fit_all("p", ["route"])
    assert _cells(_shipped()) == [("p", "route", 0)]
    assert "makes a new selection" in caplog.text


def test_any_objective_can_be_exported_by_its_name(cli):
    planted_pair("pairs/mine")
    planted_pair("pairs/other", seed=1)
    fit_all("other", study="both")
    runs = fit_all("mine", ["four_difference", "error"], [0, 1, 2], study="both")
    seeds = [run for run in runs if run.cell.objective == "error"]
    best = max(seeds, key=lambda run: run.record.validation_score25)

    def exported(*flags):
        card = cli("export", "--study", "both", "--out", "named", *flags, "--json").json
        return [run["run_id"] for run in card["about"]["runs"]]

    assert exported("--pair", "mine", "--objective", "error") == [best.run_id]
    assert exported("--pair", "mine", "--objective", "error", "--average") == [run.run_id for run in seeds]
    assert exported("--run", best.run_id) == [best.run_id]  # which tells its pair
    cli("export", "--study", "both", "--out", "x", "--pair", "mine", "--objective", "eror").refused("mean 'error'?")
    cli("export", "--out", "x", "--objective", "error", "--run", best.run_id).refused(
        "Choose only one of a run, an objective's"
    )
    cli("export", "--out", "x", "--objectives", "error").refused("usage: router-heads export", "--objectives")
