import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from router_heads import ceiling
from tests.conftest import ROOT, run_python
from tests.support.planted import planted_pair

EXAMPLE = ROOT / "examples" / "simulated_matrix.json"


def _long():
    tasks = json.loads(EXAMPLE.read_text())["tasks"]
    rows = [
        (t["id"], model, n, right)
        for t in tasks
        for model, own in t["per_model"].items()
        for n, right in enumerate(own)
    ]
    return pd.DataFrame(rows, columns=["query", "model", "sample", "correct"])


def _keys(tree, path=""):
    return {
        key
        for name, value in tree.items()
        for key in (_keys(value, f"{path}{name}/") if isinstance(value, dict) else [path + name])
    }


def test_math500_gives_the_protocols_figures_and_the_published_keys(cli, shared):
    matrix = shared / "oracle/oracle_matrix_math500.json"
    router = shared / "oracle/fugu_baseline_perquery_math500.json"
    report = cli("ceiling", "--analyze", matrix, "--trinity-per-query", router, "--json").json
    expected = {
        "best_single": 0.808333,
        "routing_oracle_naive": 0.9,
        "clairvoyant_any": 0.909933,
        "routing_oracle": 0.858056,
    }
    assert {name: report["point_estimates"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert report["point_estimates"]["best_single_crossfit"] == pytest.approx(0.8054, abs=0.001)
    published = json.loads((shared / "oracle/oracle_report_math500.json").read_text())
    assert _keys(published) <= _keys(report)
    assert report["trinity"]["mcnemar_vs_best_single"] == pytest.approx(published["trinity"]["mcnemar_vs_best_single"])
    assert report["threshold_sensitivity_p>=0.5"] == pytest.approx(published["threshold_sensitivity_p>=0.5"])
    assert report["verdict"]["label"] == "NEAR_CEILING"


def test_the_script_needs_no_torch_and_says_that_the_example_is_simulated():
    done = run_python("-X", "importtime", ROOT / "scripts/oracle_ceiling.py", "--analyze", EXAMPLE).ok()
    assert "outcomes are simulated" in done.out
    assert not {"torch", "pandas"} & {line.split("|")[-1].strip() for line in done.err.splitlines()}


def test_a_shuffled_long_table_gives_the_matrixs_figures():
    _long().sample(frac=1, random_state=0).sort_values("model", kind="stable").to_csv("long.csv", index=False)
    assert ceiling("long.csv")["bootstrap_ci_95"] == ceiling(EXAMPLE)["bootstrap_ci_95"]


def test_a_pool_ranks_its_pairs_by_headroom_and_cost():
    wide = pd.DataFrame({"a": [1, 1, 0, 0] * 10, "b": [0, 0, 1, 1] * 10, "c": [1, 1, 1, 0] * 10})
    report = ceiling(wide, deterministic=True, costs={"a": 1, "b": 10, "c": 100})
    found = [(p["small"], p["large"], p["routing_headroom"], p["oracle_cost"], p["efficient"]) for p in report["pairs"]]
    assert found == [
        pytest.approx(row) for row in (("a", "b", 0.5, 6, True), ("b", "c", 0.25, 60, False), ("a", "c", 0, 26, False))
    ]
    assert report["verdict"]["label"] == "ROUTER_BOUND"


def test_a_pair_is_read_without_its_test_rows():
    pair = planted_pair("pairs/p")
    shutil.rmtree(pair.folder / "test")
    report = ceiling("p")
    right = (2 * pair.train.outcomes.metric(False) + pair.validation.outcomes.metric(False)) / 3
    assert (report["n_queries"], report["per_model_accuracy"]["small"]) == pytest.approx((900, right))


def test_nothing_missing_is_scored_zero(cli):
    for edit, words in (
        (lambda own: own["model-2"].pop(), "5 samples, but K, the number of samples for each query and model, is 6"),
        (lambda own: own.pop("model-2"), "no list of samples"),
        (lambda own: own["model-2"].__setitem__(0, None), "is not 0 or 1"),
    ):
        matrix = json.loads(EXAMPLE.read_text())
        edit(matrix["tasks"][7]["per_model"])
        Path("m.json").write_text(json.dumps(matrix))
        cli("ceiling", "--analyze", "m.json").refused("query 'q7', model 'model-2'", words)
    _long().drop(index=7 * 18).to_csv("long.csv", index=False)
    cli("ceiling", "--analyze", "long.csv").refused("'q7' has 5 samples of 'model-1'")
    assert cli("ceiling", "--analyze", "long.csv", "--drop-bad-rows", "--json").json["n_queries"] == 79
    Path("router.json").write_text(json.dumps({f"q{n}": 1 for n in range(79)}))
    cli("ceiling", "--analyze", EXAMPLE, "--trinity-per-query", "router.json").refused("no outcome", "'q79'")


def test_guessed_model_columns_are_said_and_probabilities_are_never_models(cli):
    pd.DataFrame({"a": [0, 1], "b": [1, 0], "p0": [0.2, 0.9], "p1": [0.8, 0.1]}).to_csv("wide.csv", index=False)
    assert "These columns are not: 'p0', 'p1'" in cli("ceiling", "--analyze", "wide.csv").out
    assert cli("ceiling", "--analyze", "wide.csv", "--models", "a,p0", "--json").json["models"] == ["a", "p0"]
    pd.read_csv("wide.csv")[["p0", "p1"]].to_csv("graded.csv", index=False)
    cli("ceiling", "--analyze", "graded.csv").refused("no 0/1 columns")
