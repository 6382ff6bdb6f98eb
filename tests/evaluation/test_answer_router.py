"""The recommended router of a pair that reads the small model's answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge

from router_heads import LoggerSettings, Router, export_router, recommended_fits, route, train
from router_heads.data.catalog import find_pair
from router_heads.studies.linear import block_ridge, independent_shares, ridge_by_block
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.studies.verdict import PairJudge
from router_heads.training.runs.study import Study
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, planted_pair

WORDS = ["so", "we", "add", "12", "take", "half", "of", "7", "apples", "then", "=", "left", "and", "more"]


def _answered(rows, seed=0, *, telling=True):
    """Most wrong answers break off, unless the answers are noise."""
    rng = np.random.default_rng(seed)
    log = make_log(rows, seed).assign(small=rng.random(rows) < 0.7, large=rng.random(rows) < (0.9 if telling else 0.7))
    whole = (log["small"] ^ (rng.random(rows) < 0.1)) if telling else rng.random(rows) < 0.7
    answers = [" ".join(rng.choice(WORDS, 12)) + ("\n#### 18" if ends else " and") for ends in whole]
    return log.assign(small_response=answers)


def _recommended():
    train(recommended_fits("p", [0]), logger=LoggerSettings("none"), progress=False)
    results = on_validation(Study(), EvaluationSettings(baselines=()))
    results.open_test()
    return results.pairs["p"]


@pytest.mark.parametrize("confidence", [None, "conf"])
def test_the_exported_router_makes_evaluations_decisions_from_raw_answers(confidence):
    log = _answered(600).assign(small_finish_reason=lambda log: np.where(log["conf"] < 0.1, "length", "stop"))
    imported(log, answer="response", confidence=confidence)
    part = _recommended()
    (result,) = part.router.results
    assert result.scorer.linear is not None
    assert evaluate_quietly()["pairs"]["p"]["apgr"] > 0.75
    assert export_router("router")["agreement"]["test"]["differing"] == 0
    rows = log.set_index("id").loc[part.test.column("id")]
    inputs = {"text": rows["prompt"], "category": rows["category"], "finish_reason": rows["small_finish_reason"]}
    if confidence:
        inputs["confidence"] = rows["conf"]
    decided = Router.load("router").decide(answer=rows["small_response"], **inputs)
    assert 0 < decided.call.mean() < 1
    np.testing.assert_array_equal(decided.call, result.thresholds.test_calls)
    np.testing.assert_allclose(decided.score, result.scorer.score(part.test), atol=1e-5)


@pytest.mark.parametrize("without", ["category", "answer"])
def test_the_blend_needs_no_branch_that_the_heads_leave_out(cli, without):
    imported(_answered(300), answer="response")
    cli("train", "sweep=recommended", "pair=p", "seed=0", f"head.without=[{without}]", "logger=none").ok()
    assert set(export_router("router")["inputs"]) == {"text", "answer", "length", "category"} - {without}


def test_a_pair_without_answers_has_no_ridge_in_its_router():
    imported(_answered(300))
    scorer = _recommended().router.results[0].scorer
    assert (scorer.linear, scorer.heads_weight) == (None, 1)


@pytest.mark.slow
def test_answers_of_pure_noise_are_seldom_worth_routing(tmp_path, monkeypatch):
    """A 95% interval lies above zero in 2.5% of draws, and then 3 or more of 20 has a chance of 1.3%."""
    routed = 0
    for draw in range(20):
        (tmp_path / str(draw)).mkdir()
        monkeypatch.chdir(tmp_path / str(draw))
        imported(_answered(400, draw, telling=False), answer="response", seed=draw)
        routed += PairJudge(_recommended()).verdict().route
    assert routed <= 2


@pytest.mark.parametrize("change", [{"small_response": "A"}, {"small": True, "large": True}])
def test_constant_answers_or_outcomes_give_finite_small_weights(change):
    imported(_answered(120).assign(**change), answer="response")
    ridge = block_ridge(find_pair("p"), ["text", "answer"])
    assert np.abs(ridge.weights["answer"]).max() < 1e-6
    assert np.isfinite(ridge.scores(find_pair("p").validation)).all()


def test_one_block_is_bayesian_ridge():
    rng = np.random.default_rng(0)
    matrix = rng.normal(3, 1, size=(300, 40))
    target = matrix @ rng.normal(size=40) / 10 + rng.normal(size=300)
    expected = BayesianRidge(tol=1e-9).fit(matrix, target).coef_
    np.testing.assert_allclose(ridge_by_block(matrix, target, [40], np.ones(300)), expected, atol=1e-4)


def test_a_block_of_noise_does_not_drown_a_telling_one():
    rng = np.random.default_rng(0)
    matrix = np.hstack([rng.normal(size=(300, 2)), rng.normal(size=(300, 400)) / 20])
    target = matrix[:, 0] - matrix[:, 1] + rng.normal(size=300)
    weights = ridge_by_block(matrix, target, [2, 400], np.ones(300))
    assert weights[:2] == pytest.approx([1, -1], abs=0.15)
    assert (matrix[:, 2:] @ weights[2:]).std() < 0.1


def test_repeating_every_row_changes_nothing():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(50, 80))
    target = rng.normal(size=50)
    rows = np.arange(150) // 3
    shares = independent_shares(target[rows], pd.Series(rows).astype(str).to_numpy())
    assert shares == pytest.approx(1 / 3)
    once = ridge_by_block(matrix, target, [30, 50], np.ones(50))
    np.testing.assert_allclose(ridge_by_block(matrix[rows], target[rows], [30, 50], shares), once, atol=1e-9)


def test_a_very_wide_branch_is_fitted_through_its_components():
    pair = planted_pair("pairs/p", wide=1100)
    ridge = block_ridge(pair, ["text", "hidden"])
    assert ridge.widths == {"text": 1100, "hidden": 6}
    assert ridge.scores(pair.train).mean() == pytest.approx(pair.train.outcomes.gain.mean())
    assert np.corrcoef(ridge.scores(pair.validation), pair.validation.outcomes.gain)[0, 1] > 0.6


def test_route_reads_only_the_small_models_rows_of_a_long_log():
    wide = _answered(300)
    shared = wide[["id", "prompt"]]
    small = shared.assign(model="cheap", correct=wide["small"], response=wide["small_response"])
    log = pd.concat([shared.assign(model="dear", correct=wide["large"], response="#### 18"), small])
    imported(log, small="cheap", large="dear", answer="response")
    _recommended()
    export_router("router")
    log.to_csv("long.csv", index=False)
    small.to_csv("small.csv", index=False)
    assert route("router", "long.csv")["decisions"] == route("router", "small.csv")["decisions"]
