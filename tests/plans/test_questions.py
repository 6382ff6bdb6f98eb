"""The proven plan, the best plan for a budget, and a limit on time."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import (
    ImportSettings,
    InputError,
    PlanRouter,
    SearchSettings,
    evaluate,
    export_router,
    import_pair,
    search,
)
from router_heads.data.catalog import find_pool
from tests.plans.pools import pool_log, searched
from tests.support.logs import all_rows

pytestmark = pytest.mark.usefixtures("without_learning_curve")


def _timed(scene="two stages"):
    log = pool_log(scene)
    return log.assign(seconds=log["model"].map({"tiny": 1.0, "mid": 2.0, "big": 10.0}))


def test_every_search_finds_a_proven_plan_and_the_flag_puts_it_in_force(cli):
    searched(pool_log("mix", 1500), within=5)
    usual = evaluate()
    aimed, proven = usual["savings"][-1], usual["proven"]
    assert proven.keys() == aimed.keys()
    assert 0.1 < proven["saving"] < aimed["saving"]
    assert 0.08 * proven["shares"]["tiny"] < 0.05  # tiny is 8 points worse
    assert (usual["in_force"], usual["verdict"]) == ("savings", aimed["verdict"])
    assert f"test rules out a loss of more than {-100 * aimed['difference']['low']:.1f} points" in usual["sentence"]
    assert not usual["is_proven"]
    export_router("usual")

    search("p", SearchSettings(within=5, proven=True))
    result = evaluate()
    assert (result["savings"], result["proven"]) == (usual["savings"], proven)
    assert (result["in_force"], result["verdict"]) == ("proven", "route")
    assert result["is_proven"]
    assert f"{proven['saving']:.0%} cheaper than big, and with 95% confidence it loses at most 5" in result["sentence"]
    assert not result["test_access"]["changed_after_first"]
    assert export_router("proven")["plan"] == proven["plan"]
    assert "proven to lose at most 5" in Path("proven/card.md").read_text()

    assert PlanRouter.load("usual").with_tolerance(proven=True).card["plan"] == proven["plan"]
    assert PlanRouter.load("proven").with_tolerance(proven=False).card["plan"] == aimed["plan"]
    assert PlanRouter.load("proven").with_tolerance(2).card["plan"] == result["proven_savings"][3]["plan"]
    assert cli("export", "--out", "again", "--no-proven", "--json").json["plan"] == aimed["plan"]


def test_where_nothing_is_proven_the_reference_is_in_force_and_the_next_step_is_priced():
    log = pool_log("agreement", 300)
    log["response"] = log["response"].fillna("0")
    searched(log, within=1, proven=True)
    result = evaluate()
    assert result["sentence"].startswith("Promising: keep big, since no plan was both cheaper and proven")
    step = result["next_step"]
    assert (step["plan"], step["models"], step["within"]) == (result["savings"][2]["plan"], ["tiny", "mid", "big"], 1)
    assert step["cost"] == pytest.approx(105 * step["inputs"], rel=0.05)
    assert 300 < step["inputs"] < 50_000


def test_a_proof_that_test_refutes_is_not_advised():
    log = pool_log("single")
    searched(log)
    log.loc[log["id"].isin(all_rows().query("split == 'test'").index) & (log["model"] == "mid"), "correct"] = False
    searched(log, proven=True, reference="big")
    result = evaluate()
    assert result["verdict"] == "do_not_route"
    assert "test refutes that" in result["sentence"]
    export_router("router")
    assert "Do not rely on the proof" in Path("router/card.md").read_text()


def test_a_budget_buys_the_best_quality_that_it_can(cli):
    searched(pool_log("two stages"), budget=20)
    result = evaluate()
    plan = result["budget"]
    assert (result["in_force"], result["verdict"], plan["kind"]) == ("budget", "route", "cascade")
    assert 12 < plan["test_cost"] < 28
    assert plan["test_quality"] == pytest.approx(result["models"]["tiny"]["quality"] + plan["shares"]["big"])
    assert search("p", SearchSettings(within=2, budget=20))["budget"]["cost"] <= 20
    export_router("router")
    decided = PlanRouter.load("router")
    assert decided.card["option"]["chosen_as"].startswith("the best for 20")
    assert decided.with_tolerance(0).card["option"]["last_share"] > 0.25
    cli("search", "p", "--budget", 0.5).refused("No plan fits --budget 0.5", "The cheapest costs 1.00")
    cli("search", "p", "--budget", 5, "--proven").refused("Give one of them")
    cli("search", "p", "--budget", "nan").refused("--budget takes the mean cost of one input")


def test_a_plan_takes_the_time_of_all_its_calls_and_a_limit_rules_out_the_slow_ones():
    searched(_timed())
    result = evaluate()
    assert result["savings"][3]["seconds"] == {"median": 1, "p95": 11}
    assert result["models"]["big"]["seconds"] == {"median": 10, "p95": 10}
    assert search("p", SearchSettings(within=2, max_seconds=10.5))["chosen"][3]["kind"] != "cascade"
    fast = search("p", SearchSettings(within=2, max_seconds=5))
    assert all(chosen["last_share"] < 0.04 for chosen in fast["chosen"])
    assert evaluate()["verdict"] == "do_not_route"
    with pytest.raises(InputError, match=r"The fastest, tiny, takes 1\."):
        search("p", SearchSettings(max_seconds=0.5))


def test_an_unknown_time_is_not_taken_for_zero():
    log = _timed("single")
    log.loc[log["model"] == "mid", "seconds"] = np.nan
    assert searched(log)["models"] == ["mid"]
    assert evaluate()["savings"][3]["seconds"] is None
    limited = search("p", SearchSettings(max_seconds=20))
    assert "mid" not in limited["chosen"][2]["models"]
    assert "lacks the duration of too many calls to 'mid'" in " ".join(limited["notes"])
    with pytest.raises(InputError, match="needs the time of each call"):
        searched(log.drop(columns="seconds"), max_seconds=20)


@pytest.mark.parametrize(
    ("columns", "named", "expected"),
    [
        ({"a_latency_ms": 250, "b_latency_ms": "n/a"}, None, [0.25, None]),
        ({"a_seconds": 2, "b_seconds": -1}, None, [2, None]),
        ({"a_latency": 2, "b_latency": 3}, None, [None, None]),
        ({"a_latency": 2, "b_latency": 3}, "latency", [2, 3]),
    ],
)
def test_import_keeps_times_whose_unit_it_knows_and_they_make_no_run_stale(columns, named, expected):
    log = pd.DataFrame(
        {"prompt": [f"q{row}" for row in range(40)], "a_correct": [0, 1] * 20, "b_correct": [1, 1, 1, 0] * 10}
    )
    import_pair(log, "p", ImportSettings(pool=True, encoder="hashing"))
    before = find_pool("p").fingerprint
    import_pair(log.assign(**columns), "p", ImportSettings(pool=True, encoder="hashing", seconds=named))
    pool = find_pool("p")
    stored = [pool.train.column(f"seconds_{index}") for index in range(2)]
    assert [None if column is None else column[0] for column in stored] == expected
    assert pool.fingerprint == before


def test_the_report_shows_real_inputs_on_which_the_plan_is_worse_as_text():
    log = pool_log("mix")
    log["prompt"] = "<script>" + log["prompt"]
    searched(log, within=10)
    found = evaluate()["examples"]
    tiny = log[log["model"] == "tiny"].set_index("id")
    in_test = tiny.loc[all_rows().query("split == 'test'").index]
    assert (found["worse"], found["better"]) == ((~in_test["correct"]).sum(), 0)
    assert [(shown["text"], shown["outcome"]) for shown in found["shown"]] == [
        (" ".join(in_test.loc[shown["id"], "prompt"].split()), in_test.loc[shown["id"], "correct"])
        for shown in found["shown"]
    ]
    page = Path("outputs/default/pools/p/results/report.html").read_text()
    assert (page.count("&lt;script&gt;"), page.count("<script")) == (3, 0)
    assert json.loads(Path("outputs/default/pools/p/results/summary.json").read_text())["examples"] == found
