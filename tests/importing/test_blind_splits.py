"""A split is a function of the seed and the inputs."""

import numpy as np
import pandas as pd
import pytest

from router_heads.data.catalog import bundled_pairs, find_pair
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import evaluate_quietly, fit_all

ROWS = 300


def _log():
    """`small_cost` numbers the rows, so that each can be found again. No id or split is made from a cost."""
    log = make_log(ROWS).assign(number=np.arange(ROWS), user=np.arange(ROWS) // 4)
    log.loc[200:, "prompt"] = log["prompt"][:100].to_numpy()
    log["part"] = np.resize(["train", "train", "train", "test", "train", "test", "train"], ROWS)
    log["day"] = pd.date_range("2026-01-01", periods=ROWS).strftime("%Y-%m-%d")
    return log


def _with_outcomes(log, seed):
    small, large = np.random.default_rng(seed).random((2, ROWS)) < 0.6
    return log.assign(small=small, large=large)


@pytest.mark.parametrize("dropped", [[], ["id"], ["id", "prompt"], ["id", "prompt", "category"]], ids=str)
@pytest.mark.parametrize("settings", [{}, {"calibration": 0.2}, {"group": "user"}, {"split": "part"}], ids=str)
def test_other_outcomes_give_the_same_split(dropped, settings):
    splits = []
    for seed in (1, 2):
        log = _with_outcomes(_log(), seed).drop(columns=dropped)
        imported(log, confidence="conf", small_cost="number", **settings)
        splits.append(all_rows().set_index("small_cost")["split"].sort_index())
    assert splits[0].equals(splits[1])


@pytest.mark.parametrize("dropped", [[], ["id"], ["id", "prompt"]], ids=str)
@pytest.mark.parametrize("settings", [{}, {"split": "part"}, {"time": "day"}], ids=str)
def test_other_test_outcomes_change_nothing_that_a_fit_or_a_user_sees_of_the_other_splits(dropped, settings):
    log = _log().drop(columns=dropped).assign(conf=lambda log: np.round(log["conf"], 1))
    first = imported(log, confidence="conf", small_cost="number", **settings)
    in_test = all_rows().query("split == 'test'")["small_cost"].astype(int).to_numpy()
    log.loc[in_test, ["small", "large"]] = ~log.loc[in_test, ["small", "large"]]
    second = imported(log, confidence="conf", small_cost="number", **settings)
    assert first["splits"].pop("test") != second["splits"].pop("test")
    assert (first["splits"], first["warnings"]) == (second["splits"], second["warnings"])


def test_a_categorys_chance_gain_in_train_says_nothing_about_test():
    generator = np.random.default_rng(0)
    small, large = generator.random((2, 5000)) < 0.6
    log = pd.DataFrame({"id": range(5000), "category": generator.integers(250, size=5000), "small": small})
    imported(log.assign(large=large, conf=0.5), confidence="conf")
    rows = all_rows()
    gains = (rows["large_0"] - rows["small_0"]).groupby([rows["category"], rows["split"]]).mean().unstack()
    assert abs(gains["train"].corr(gains["test"])) < 0.15  # its SD is 0.06; stratifying by outcome gives over 0.5


def test_the_bundled_pairs_are_split_by_position_alone():
    for pair in map(find_pair, bundled_pairs()):
        ids = [np.sort(split.column("id").astype(int)) for split in pair.sealed_splits()]
        assert np.array_equal(np.concatenate(ids), np.arange(9000))


def test_a_rare_event_is_warned_of_at_import_and_on_test():
    log = make_log(600).assign(common=np.arange(600) % 2, rare=np.arange(600) < 12)
    summary = imported(log, label="common,rare", small="small,small", large="large,large")
    scarce = [warning for warning in summary["warnings"] if "'rare'" in warning]
    assert [warning.split()[1] for warning in scarce] == ["train", "validation"]
    assert "'common'" not in " ".join(summary["warnings"])
    fit_all("p")
    in_test = int(all_rows().query("split == 'test'")["truth_1"].sum())
    assert f"test split has as few as {in_test} row(s)" in evaluate_quietly()["pairs"]["p"]["warnings"][-1]


def test_a_small_test_split_is_warned_of_from_the_rates_of_the_others():
    assert imported(make_log(1000))["warnings"] == []
    (warning,) = imported(make_log(1000), fractions=(0.6, 0.37, 0.03))["warnings"]
    assert "the test split has only about 8 row(s)" in warning
