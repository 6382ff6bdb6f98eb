"""A new kind of plan and a new predictor are one file each, and any predictor drives the search."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import router_heads
from router_heads import InputError, Router, evaluate, export_router, route
from router_heads.plans.predictors.ridge import Ridge
from tests.conftest import run_python
from tests.plans.pools import pool_log, searched
from tests.support.logs import PROMPTS, all_rows

ADDED = Path(__file__).parent / "added"
BEST_FOR = {"sums": "tiny", "facts": "mid", "riddles": "big"}  # in the scene "direct"


def test_one_file_of_each_goes_through_search_export_route_and_the_server(monkeypatch, serve, upstream):
    package = shutil.copytree(Path(router_heads.__file__).parent, Path("copy/router_heads"))
    shutil.copy(ADDED / "floor.py", package / "plans/kinds")
    shutil.copy(ADDED / "nearest.py", package / "plans/predictors")
    monkeypatch.setenv("PYTHONPATH", str(package.parent.resolve()))
    log = pool_log("direct", rows=200).drop(columns="category")
    log.to_csv("log.csv", index=False)

    flags = ["--name", "p", "--encoder", "hashing", "--within", 2, "--predictor", "nearest", "--out", "router"]
    shown = " ".join(run_python("-m", "router_heads", "auto", "log.csv", *flags).ok().out.split())
    assert "use the cheapest model that is likely to score" in shown
    assert "A ^ B: B where A would be too weak." in shown
    assert "the predictor nearest" in shown

    topics = pool_log("direct", rows=200).drop_duplicates("id")["category"]
    decisions = run_python("-m", "router_heads", "route", "router", "log.csv", "--json").json["decisions"]
    assert [decision["called"] for decision in decisions] == [[BEST_FOR[topic]] for topic in topics]

    server = serve("router", *upstream.flags("tiny", "mid", "big"))
    for topic, model in BEST_FOR.items():
        assert server.ask(PROMPTS[topic].format(900))[0]["x-router-model"] == model

    with pytest.raises(InputError, match='active.plan.kind must be one of "agreement", .* got "floor"'):
        Router.load("router")  # this process has the package without the two files


@pytest.mark.usefixtures("without_learning_curve")
@pytest.mark.parametrize(("scene", "kind"), [("direct", "direct"), ("two stages", "cascade")])
def test_the_ridge_predictor_finds_the_planted_plan_and_route_repeats_its_figures(scene, kind):
    log = pool_log(scene, rows=300)
    assert searched(log, predictor="ridge", within=5)["kind"] == kind
    tested = evaluate()["savings"][4]
    export_router("router")
    rows = log[log["id"].isin(all_rows().query("split == 'test'").index)]
    rows.to_csv("test.csv", index=False)
    replayed = route("router", "test.csv")
    outcomes = rows.set_index(["id", "model"])["correct"]
    quality = np.mean([outcomes[decision["id"], decision["model"]] for decision in replayed["decisions"]])
    assert (quality, replayed["cost"]) == pytest.approx((tested["test_quality"], tested["test_cost"]))
    assert tested["saving"] > 0.5


def test_a_predictor_gets_no_credit_for_rows_that_it_has_learnt_by_heart():
    rng = np.random.default_rng(0)
    log = pool_log("mix", rows=200).assign(correct=lambda log: rng.random(len(log)) < 0.5)
    features = rng.normal(size=(200, 400))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Ridge, "choices", lambda: [{"penalty": 1e-6}])
        chosen = searched(log, {"features": features, "encoder": None}, predictor="ridge", within=0)
    assert chosen["difference"] < 0.1  # on the rows that it was fitted on, it would gain about 0.25


def test_ridge_fits_each_model_on_the_rows_where_it_ran():
    rng = np.random.default_rng(0)
    features = {"features": rng.normal(size=(300, 2))}
    truth = features["features"] @ [[0.1, 0.0], [0.0, -0.1]] + [0.5, 0.4]
    outcomes = truth.copy()
    outcomes[features["features"][:, 1] > 0, 1] = np.nan
    np.testing.assert_allclose(Ridge().fit(features, outcomes).predict(features), truth, atol=0.005)


def test_a_predictor_that_gives_no_numbers_is_refused(monkeypatch):
    monkeypatch.setattr(Ridge, "predict", lambda self, features: np.full((len(features["text"]), 2), np.nan))
    with pytest.raises(InputError, match="predictor ridge gave NaN or infinity"):
        searched(pool_log("mix", rows=100), predictor="ridge")


def test_a_predictor_is_given_the_branches_that_it_names_and_refuses_a_pool_without_them(monkeypatch):
    monkeypatch.setattr(Ridge, "reads", ("category",))
    searched(pool_log("direct", rows=300), predictor="ridge")
    assert evaluate()["needs"]["inputs"] == ["category"]
    with pytest.raises(InputError, match="ridge reads 'category', which the pool lacks or --without"):
        searched(pool_log("direct", rows=300), predictor="ridge", without=["category"])


@pytest.mark.slow
def test_a_plan_that_skips_a_model_and_meets_no_log_probability_goes_one_way_everywhere():
    log = pool_log(rows=200)
    log.loc[(log["model"] == "mid") & (log["id"] < "010"), "logprob"] = np.nan
    log.to_csv("log.csv", index=False)
    found = run_python(ADDED / "skipping.py").json
    logprobs = log.query("model == 'mid'")["logprob"]
    expected = [["mid"] if logprob >= -0.3 else ["mid", "big"] for logprob in logprobs]
    assert found == {"route": expected, "run": expected, "decide": [called[-1] for called in expected]}


def test_a_kind_that_is_taken_is_refused():
    code = "from router_heads.plans.kinds.mix import Mix, Plan\nclass Mine(Mix): kind = 'mix'\nPlan.members()"
    assert "Mine must set a `kind` that no other class has" in run_python("-c", code).err
