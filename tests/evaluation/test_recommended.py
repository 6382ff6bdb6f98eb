import shutil

import numpy as np
import pytest

from router_heads import LoggerSettings, OperatingRule, Router, export_router, recommended_fits, train
from router_heads.data.catalog import find_pair
from router_heads.studies.scorers import Checkpoint
from router_heads.training.runs.study import Study
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, results_table


def test_the_sweep_is_the_recipe_and_its_export_is_the_heads_mean_pulled_towards_confidence(cli):
    log = make_log(400).assign(large=lambda log: log.large | (log.index % 2 == 0))
    log.loc[::7, "conf"] = np.nan
    imported(log, confidence="conf")
    cli("train", "sweep=recommended", "pair=p", "logger=none").ok()
    assert len(train(recommended_fits("p"), logger=LoggerSettings("none")).skipped) == 10
    assert evaluate_quietly()["pairs"]["p"]["router"] == "recommended"
    assert export_router("router")["agreement"]["test"]["differing"] == 0
    pair = find_pair("p")
    runs = Study().runs()[0]
    router = Router.load("router")
    rows = log.set_index("id").loc[pair.validation.column("id")]
    expected = np.mean([Checkpoint(run, pair).scores(pair.validation) for run in runs], axis=0) - 0.2 * rows[
        "conf"
    ].fillna(-1)
    raw = router.decide(text=rows["prompt"], category=rows["category"], confidence=rows["conf"])
    stored = router.decide({name: pair.validation.features(name) for name in (*pair.branches, "length", "category")})
    np.testing.assert_allclose([raw.score, stored.score], [expected] * 2, atol=1e-5)
    assert evaluate_quietly(rule=OperatingRule("published"))["test_access"]["changed_after_first"]
    shutil.rmtree(runs[0].folder)
    assert evaluate_quietly(split="validation")["pairs"]["p"]["router"] != "recommended"  # not from nine heads


@pytest.mark.parametrize(("small", "operator"), [(True, "never"), (False, "always")])
def test_never_and_always_can_be_recommended(small, operator):
    imported(make_log(600).assign(small=small, large=not small))
    train(recommended_fits("p", [0]), logger=LoggerSettings("none"))
    assert export_router("router")["policy"]["operator"] == operator
    assert Router.load("router").decide(text="anything", category="new").call == (operator == "always")


def test_confidence_is_recommended_where_validation_prefers_it(cli):
    log = make_log(600).assign(small=lambda log: log.conf > 0.2, large=lambda log: log.conf < 0.3)
    imported(log, confidence="conf")
    cli(
        "train", "sweep=recommended", "pair=p", "seed=0", "optimizer.lr=0", "head.without=[confidence]", "logger=none"
    ).ok()
    evaluate_quietly()
    metrics = results_table("routers").set_index("router")["validation_metric"]
    assert metrics["recommended"] == metrics["confidence"] == 1
    assert export_router("router")["inputs"] == {"max_probability": 1}
    assert Router.load("router").decide(confidence=[0.1, 0.9]).call.tolist() == [True, False]
