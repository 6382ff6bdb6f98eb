"""A pair's router and a pool's plans are one class, one document and one `route`, and old folders become that."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import Cascade, InputError, PlanRouter, Router, export_router, route
from router_heads.deploy.version_1 import as_version_1
from router_heads.plans.choice import StoredChoice
from router_heads.plans.version_1 import plan_as_version_1, predictor_as_version_1
from router_heads.storage.documents import plain
from tests.conftest import ROOT
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all

FIXTURES = ROOT / "tests/formats"
POOLS_PLANS = FIXTURES / "a50002a/routers/cascade"


def _of_version_1(name):
    paths = [path for path in sorted(FIXTURES.rglob(name)) if json.loads(path.read_text())["format_version"] == 1]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.parent.relative_to(FIXTURES)))


def _body(path):
    stored = json.loads(path.read_text())
    return {key: value for key, value in stored.items() if key not in ("format", "format_version", "checksum")}


@_of_version_1("router.json")
def test_an_old_router_migrates_without_losing_a_value_and_is_saved_in_the_one_format(path):
    router = Router.load(path.parent)
    assert plain(as_version_1(router.document)) == _body(path)
    router.save("saved")
    saved = json.loads(Path("saved/router.json").read_text())
    assert (saved["format"], saved["format_version"]) == ("router-heads router", 2)
    assert Router.load("saved").document == router.document


@_of_version_1("choice.json")
def test_an_old_choice_migrates_without_losing_a_plan_or_a_weight(path):
    choice = StoredChoice.read(path.parent).choice
    stored = _body(path)
    assert [plan_as_version_1(chosen.plan) for chosen in choice.chosen] == [old["plan"] for old in stored["chosen"]]
    assert (choice.best_direct and plan_as_version_1(choice.best_direct)) == stored["best_direct"]
    assert predictor_as_version_1(choice.predictor) == stored["predictor"]


@pytest.fixture
def log():
    """The log of a pair whose router, in `router`, reads the text and the small model's confidence."""
    log = make_log(300)
    imported(log, confidence="conf", small_cost=1, large_cost=10)
    fit_all("p")
    export_router("router")
    return log


def test_a_pairs_router_takes_the_same_way_through_decide_run_and_route(log):
    router = Router.load("router")
    calls = router.decide(text=log["prompt"].tolist(), confidence=log["conf"]).call
    assert 0 < calls.mean() < 1
    expected = [["small", "large"] if call else ["small"] for call in calls]
    for row, called in zip(log[:40].itertuples(), expected, strict=False):
        assert router.run(lambda model, row=row: {"confidence": row.conf}, text=row.prompt).called == called
    log.to_csv("log.csv", index=False)
    replayed = route("router", "log.csv")
    assert [decision["called"] for decision in replayed["decisions"]] == expected
    assert replayed["cost"] == pytest.approx(1 + 10 * calls.mean())
    assert replayed["shares"]["large"] == pytest.approx(calls.mean())

    for budget, model in ((0, "small"), (100, "large")):
        assert router.with_budget(budget).run(lambda model: model).called == [model]
    with pytest.raises(InputError, match="pass confidence="):
        router.run(lambda model: "an answer without a confidence", text="Add 1 and 17")


def test_a_sorted_file_is_no_drift_for_a_pair_either(log):
    rows = pd.concat([log] * 3)
    scores = Router.load("router").decide(text=rows["prompt"].tolist(), confidence=rows["conf"]).score
    rows.iloc[np.argsort(scores)].drop(columns="id").to_csv("sorted.csv", index=False)
    assert not route("router", "sorted.csv")["drift"]["drifted"]
    rows[scores > np.median(scores)].drop(columns="id").to_csv("hard.csv", index=False)
    assert route("router", "hard.csv")["drift"]["drifted"]


def test_either_folder_loads_as_a_router_and_each_refuses_what_is_for_the_other():
    pair = Router.load(shutil.copytree(FIXTURES / "0158f8b/routers/gain", "pair"))
    plans = Router.load(POOLS_PLANS)
    assert (type(pair), type(plans), isinstance(plans, Router)) == (Router, PlanRouter, True)
    refused = {
        "use with_tolerance": lambda: plans.with_budget(20),
        "is only for a pair's router": lambda: plans.refitted(np.arange(200), 20),
        "use with_budget": lambda: pair.with_tolerance(1),
        "Open it with Router.load": lambda: PlanRouter.load("pair"),
        "takes a pair's router": lambda: Cascade(plans, str, str),
    }
    for words, call in refused.items():
        with pytest.raises(InputError, match=words):
            call()


def test_run_takes_a_pairs_answer_in_the_forms_that_a_pools_plan_takes():
    log = make_log(200)
    imported(log.assign(mean_logprob=np.where(log["small"], -0.1, -2.0)), logprob="mean_logprob")
    fit_all("p")
    export_router("router")
    router = Router.load("router")

    def called(logprob):
        return router.run(lambda model: {"logprob": logprob}, text="Add 1 and 17").called

    for given, number in (([-1.0, -3.0], -2.0), ([-0.05, -0.15], -0.1), (None, np.nan)):
        is_call = router.decide(text="Add 1 and 17", logprob=number).call
        assert called(given) == (["small", "large"] if is_call else ["small"])
    with pytest.raises(InputError, match="reads the logprob of small"):
        router.run(lambda model: "18", text="Add 1 and 17")
