"""One pair's test rows must not stand in another's validation without a word."""

import json
from pathlib import Path

import numpy as np
import pytest

from router_heads.data.catalog import bundled_pairs, find_pair
from tests.plans.pools import pool_log
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import evaluate_quietly, fit_all

MODELS = {"small": "small", "large": "large"}
FEATURES = np.random.default_rng(0).normal(size=(300, 12))


def warned_of(*names):
    from router_heads.studies.shared_inputs import shared_input_warnings

    warnings = shared_input_warnings([find_pair(name) for name in names])
    return [name for name in warnings if warnings[name]]


def test_two_imports_of_one_log_with_different_seeds_are_named_everywhere(cli):
    for name, seed in {"a": 0, "b": 1}.items():
        imported(make_log(200), name, seed=seed, **MODELS)
        fit_all(name, max_epochs=1)
    in_test = all_rows("a")["split"] == "test"
    shared = (in_test & (all_rows("b")["split"] == "validation")).sum()
    words = f"{shared} of the {in_test.sum()} test inputs of 'a' are validation rows of 'b'"
    shown = cli("evaluate", "split=validation", "baselines=[]", "logger=none").ok().out
    assert words in " ".join(shown.split())
    results = Path("outputs/default/results")
    assert words in json.loads((results / "summary.json").read_text())["pairs"]["a"]["warnings"][0]
    assert f"{shared} of the {in_test.sum()} test inputs of" in (results / "report.html").read_text()
    assert not Path("outputs/default/test_access").exists()
    alone = evaluate_quietly(pairs=["a"], split="validation")
    assert "validation rows of" not in str(alone["pairs"]["a"]["warnings"])


@pytest.mark.parametrize("width", [2, 12])
def test_without_texts_rows_are_known_by_their_features_and_never_by_ids_alone(width):
    log = make_log(300)[["id", "small", "large"]]
    for name, seed, features in [("a", 0, FEATURES), ("again", 1, FEATURES), ("unrelated", 1, -FEATURES)]:
        imported(log, name, seed=seed, features=features[:, :width], encoder=None, **MODELS)
    assert warned_of("a", "again", "unrelated") == ["a", "again"]


def test_other_ids_do_not_hide_the_same_texts_and_the_same_ids_do_not_make_them():
    log = make_log(200)
    imported(log, "a", **MODELS)
    imported(log.assign(id="x" + log["id"]), "renumbered", seed=1, **MODELS)
    imported(log.assign(prompt="Other " + log["prompt"]), "unrelated", seed=1, **MODELS)
    assert warned_of("a", "renumbered", "unrelated") == ["a", "renumbered"]


def test_pairs_that_share_one_split_are_not_flagged():
    imported(pool_log(rows=100), pool=True)
    assert warned_of("p+tiny+big", "p+mid+big") == []
    log = make_log(200).assign(day=range(200))
    log["prompt"] = log["prompt"].iloc[np.arange(200) % 70].to_numpy()  # inputs that recur over time
    for name in ("a", "b"):
        imported(log, name, time="day", **MODELS)
    assert warned_of("a", "b") == []
    assert warned_of(*bundled_pairs()) == []
