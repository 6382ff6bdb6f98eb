import numpy as np
import pytest

from router_heads.data.catalog import find_pair
from router_heads.protocol.policies import score25
from router_heads.protocol.thresholds import Thresholds
from router_heads.studies.baselines import OPTIONAL, baseline_scorers
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table


def _scores(pair, wanted=OPTIONAL):
    return {scorer.name: scorer.score(pair.validation) for scorer in baseline_scorers(pair, wanted)}


def test_regressions_find_a_planted_signal_and_absent_columns_give_no_baseline():
    pair = planted_pair("pairs/p")
    scores = _scores(pair)
    outcomes = pair.validation.outcomes
    assert list(scores) == ["confidence", "category", "ridge", "knn", "boosting", "random"]
    ideal = score25(pair.validation.features("hidden")[:, 0], outcomes)
    assert all(score25(scores[name], outcomes) > ideal - 0.035 for name in ("ridge", "knn", "boosting"))


def test_simple_baselines_by_hand_and_discrete_ones_fill_their_budgets():
    p = np.random.default_rng(0).dirichlet([1] * 3, 500)
    imported(make_log(500), probabilities=p)
    pair = find_pair("p")
    scores = _scores(pair, ["category", "length", "margin", "entropy"])
    train = pair.train.rows()
    validation = pair.validation.rows()
    rates = (train["large_0"] - train["small_0"]).groupby(train["category"]).mean()
    assert scores["category"] == pytest.approx(validation["category"].map(rates).to_numpy(), abs=1e-6)
    own = np.sort(p[validation["id"].astype(int)], axis=1)
    assert scores["margin"] == pytest.approx(own[:, 1] - own[:, 2])
    assert scores["entropy"] == pytest.approx(-(own * np.log(own)).sum(axis=1))
    for name in ("category", "length"):
        assert Thresholds.fit(scores[name], pair.validation.outcomes).validation.call == pytest.approx(
            np.arange(101) / 100
        )


@pytest.mark.parametrize(("rescued", "direction"), [("long", 1), ("short", -1)])
def test_length_calls_first_the_side_that_training_rows_gain_on(rescued, direction):
    log = make_log(300)
    is_long = log.index % 2 == 0
    log["prompt"] += np.where(is_long, " and then some more words" * 3, "")
    imported(log.assign(small=is_long != (rescued == "long"), large=True))
    pair = find_pair("p")
    lengths = pair.validation.column("length")
    assert _scores(pair, ["length"])["length"] == pytest.approx(direction * lengths, abs=1e-6)


def test_baselines_are_reported_but_never_selected_and_ignore_test_rows():
    tables = []
    for test_seed in (1, 2):
        planted_pair("pairs/p", test_seed=test_seed)
        fit_all("p", lr=0.0)
        assert evaluate_quietly(baselines=OPTIONAL)["selected"] == "four_difference"
        tables.append(results_table("routers").set_index("router").filter(like="validation"))
    assert tables[0].equals(tables[1])
    assert tables[0]["validation_score25"].idxmax() in ("ridge", "knn", "boosting")
