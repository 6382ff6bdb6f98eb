"""Logs in which some models ran on only some inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from benchmarks.plan_simulations import covers
from router_heads import Guarantee, ImportSettings, InputError, SearchSettings, auto, evaluate, export_router
from router_heads.data.catalog import find_pair
from router_heads.plans.stacking import filled
from tests.plans.pools import HASHING, pool_log, searched
from tests.support.logs import all_rows, imported
from tests.support.planted import evaluate_quietly, fit_all


def _served(rows=1000, share=0.3):
    """The big model ran where the tiny one was unsure, and on a random share."""
    log = pool_log("two stages", rows)
    tiny = log[log["model"] == "tiny"].set_index("id")
    drawn = pd.Series(np.random.default_rng(3).random(rows) < share, tiny.index)
    log["fair"] = log["id"].map(drawn)
    return log[(log["model"] == "tiny") | log["fair"] | log["id"].map(tiny["logprob"] < -0.4)]


def test_a_log_in_which_the_large_model_ran_only_on_escalated_rows_is_refused_a_saving(cli):
    _served(share=0).drop(columns="fair").to_csv("log.csv", index=False)
    flags = ("--name", "p", "--encoder", "hashing", "--calibration", 0.2)
    cli("auto", "log.csv", *flags).refused("any saving would be biased", "collect --limit", "serve --shadow")
    cli("train", "pair=p", "objective=direct", "study=direct", "logger=none", "trainer.max_epochs=1").ok()
    fit_all("p+tiny+big", ["gain"], [0], max_epochs=2)
    pair = evaluate_quietly()["pairs"]["p+tiny+big"]
    assert (pair["route"], pair["saving"]["share"], pair["cost"]) == (False, None, None)
    assert "no saving can be stated" in Path("outputs/default/results/report.html").read_text().lower()
    with pytest.raises(InputError, match="needs a fair sample"):
        export_router("router", guarantee=Guarantee("calls", 0.9))


@pytest.mark.parametrize(("mark", "cause"), [(True, "of the fair sample lack"), (False, "No input is marked")])
def test_a_mark_does_not_make_escalated_rows_fair(mark, cause):
    with pytest.raises(InputError, match=cause):
        searched(_served(share=0).assign(fair=mark))


def test_only_fair_rows_test_and_guarantee_whether_or_not_they_were_escalated():
    log = _served(2000)
    searched(log.rename(columns={"fair": "drawn"}), {"fair": "drawn", "calibration": 0.2})
    splits = all_rows()["split"]
    summary = evaluate()
    fair = log[log["fair"]].assign(split=lambda log: log["id"].map(splits))
    tested = fair[fair["split"] == "test"].groupby("model")["correct"]
    assert {model: own["quality"] for model, own in summary["models"].items()} == pytest.approx(dict(tested.mean()))
    assert summary["test_rows"] == tested.size()["big"]
    counts = fair[fair["model"] == "big"]["split"].value_counts()
    assert export_router("router", guarantee=Guarantee("calls", 0.6))["guarantee"]["rows"] == counts["calibration"]
    pair = find_pair("p", "tiny", "big")
    both = log[log["model"] == "big"]["id"].map(splits).value_counts()
    assert pair.sizes == {**counts, "train": both["train"]}
    assert (len(pair.validation.outcomes), len(pair.train.outcomes)) == (counts["validation"], both["train"])


def test_raising_a_limit_moves_no_row_to_another_split():
    splits = []
    for share in (0.2, 0.5):
        imported(_served(300, share), pool=True)
        splits.append(all_rows()["split"])
    assert splits[0].equals(splits[1])


def test_rows_outside_the_fair_sample_teach_the_router():
    """Each of 100 categories has its own truth, which 120 fair rows cannot teach and 4,000 rows can."""
    rng = np.random.default_rng(0)
    savings = []
    inputs = pd.DataFrame({"id": range(4000), "category": rng.integers(0, 100, 4000), "fair": np.arange(4000) < 120})
    tiny = inputs.assign(model="tiny", cost=1, correct=inputs["category"] >= 30, logprob=-1)
    big = inputs.assign(model="big", cost=100, correct=True)[inputs["fair"]]
    for own in (tiny[tiny["fair"]], tiny):
        searched(pd.concat([own, big]), within=0.5)
        savings.append(evaluate()["savings"][1]["saving"])
    assert savings[1] > 0.55 > savings[0]


def test_a_hole_is_filled_as_a_ridge_regression_on_the_complete_rows_would():
    outcomes = (np.random.default_rng(0).random((50, 1)) < [0.3, 0.6, 0.8]).astype(float)
    holed = outcomes.copy()
    holed[30:, 2] = holed[45:, 0] = np.nan
    result = filled(holed, np.arange(50) < 30)
    np.testing.assert_allclose(
        result[30:45, 2], Ridge().fit(outcomes[:30, :2], outcomes[:30, 2]).predict(holed[30:45, :2])
    )
    np.testing.assert_array_equal(result[~np.isnan(holed)], outcomes[~np.isnan(holed)])


def test_the_report_has_a_learning_curve_and_the_labels_that_would_settle_it():
    result = auto(_served(1500), "p", HASHING, SearchSettings(within=1))
    curve = result["learning_curve"]
    own = result["savings"][2]
    labels = [point["labels"] for point in curve["points"]]
    assert (curve["model"], labels[-1]) == ("big", all_rows().query("split != 'test'")["ran_1"].sum())
    assert labels[:-1] == pytest.approx([labels[-1] * share for share in (1 / 8, 1 / 4, 1 / 2)], rel=0.2)
    assert curve["points"][-1]["saving"] == own["saving"]
    assert result["verdict"] == "promising"
    share_of_test = result["test_rows"] / (result["test_rows"] + result["open_rows"])
    assert result["test_rows"] + share_of_test * result["labels_to_settle"] == pytest.approx(
        own["rows_to_settle"], rel=0.1
    )
    assert "What more graded answers buy" in Path(result["report"]).read_text()


def test_a_pair_keeps_only_the_rows_that_a_named_column_marks():
    log = _served(300)
    assert imported(log, small="tiny", large="big", fair="fair")["rows"] == log[log["fair"]]["id"].nunique()
    with pytest.raises(InputError, match="neither true nor false"):
        auto(log, "q", ImportSettings(encoder="hashing", fair="category"))


@pytest.mark.slow
def test_intervals_from_the_drawn_rows_cover_the_truth_and_those_from_all_complete_rows_mislead():
    drawn, complete = (
        np.mean([covers(2000, draw, drawn_only=own) for draw in range(12)], axis=0) for own in (True, False)
    )
    assert drawn[0] >= 10 / 12
    assert abs(drawn[1]) < 0.03 < abs(complete[1])
