import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from router_heads import InputError, score, summarize
from router_heads.training.networks.heads import PaperHead
from router_heads.training.objectives import PUBLISHED
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table

COLUMNS = (
    "task pair objective seed epoch validation_score25 test_fixed_score25 test_ranked_score25 validation_metric "
    "test_metric validation_call test_call threshold operator nominal_budget variant run_id"
)


def test_other_test_rows_change_no_epoch_threshold_or_selection():
    selected = []
    for study, test_seed in (("a", 1), ("b", 2)):
        planted_pair("pairs/p", test_seed=test_seed)
        fit_all("p", PUBLISHED, [0, 1], study=study)
        selected.append(evaluate_quietly(study)["selected"])
    a = results_table("runs", "a")
    b = results_table("runs", "b")
    assert list(a) == COLUMNS.split()
    decided = [name for name in a if not name.startswith("test")]
    assert a[decided].equals(b[decided])
    assert selected[0] == selected[1]
    assert not a["test_metric"].equals(b["test_metric"])


def test_results_agree_with_score_and_summarize():
    pair = planted_pair("pairs/p")
    runs = fit_all("p", ["four_difference", "gain"], [0, 1])
    summary = evaluate_quietly()
    head = PaperHead(pair.branches, 4)
    weights = runs[0].weights()
    head.load_state_dict({name: torch.tensor(weights[name]) for name in head.state_dict()})

    def standardised(split, name):
        return torch.tensor((split.features(name) - weights[f"branches.{name}.mean"]) / weights[f"branches.{name}.sd"])

    def table(split):
        logits = head({name: standardised(split, name) for name in pair.branches}).detach()
        columns = {"small_correct": split.column("small_0"), "large_correct": split.column("large_0")}
        return pd.DataFrame(columns | {"score": logits[:, 1] - logits[:, 2]})

    expected = score(table(pair.validation), table(pair.open_test(lambda pair: None)))
    control = results_table("controls").iloc[0]
    assert (control["scored_as"], len(results_table("controls"))) == ("four_ratio", 2)
    for name in ("test_fixed_score25", "test_metric", "test_call", "threshold"):
        assert control[name] == pytest.approx(expected[name], abs=1e-5)
    again = summarize("outputs/default/results/runs.csv", "outputs/default/results/pairs.csv")
    assert all(again[key] == summary[key] for key in ("selected", "counts", "objectives"))


def test_the_selection_is_written_before_test_is_opened_and_validation_never_opens_it():
    pair = planted_pair("pairs/p")
    fit_all("p")
    shutil.rmtree(pair.folder / "test")
    summary = evaluate_quietly(split="validation")
    assert summary["test_access"]["openings"] == []
    assert results_table("runs")["test_metric"].isna().all()
    Path("outputs/default/selection.json").unlink()
    with pytest.raises(InputError, match="test.* is missing"):
        evaluate_quietly()
    assert json.loads(Path("outputs/default/selection.json").read_text())["selected"] == "four_difference"


def test_the_log_tells_when_fits_came_after_the_first_opening():
    planted_pair("pairs/p")
    fit_all("p")
    evaluate_quietly()
    Path("outputs/default/results/my notes.txt").write_text("mine")
    assert not evaluate_quietly()["test_access"]["changed_after_first"]
    fit_all("p", seeds=[1])
    access = evaluate_quietly()["test_access"]
    assert (len(access["openings"]), access["changed_after_first"]) == (3, True)
    assert Path("outputs/default/results/my notes.txt").read_text() == "mine"
    fit_all("p", study="other")
    assert evaluate_quietly("other")["test_access"]["other_studies"] == ["default"]


def test_learning_rates_are_variants_and_never_seeds():
    planted_pair("pairs/p")
    fit_all("p", seeds=[0, 1], lr=0.0)
    good = fit_all("p", seeds=[0, 1])
    summary = evaluate_quietly(split="validation")
    assert ["lr" not in row["variant"] for row in summary["variants"]] == [row["stands"] for row in summary["variants"]]
    mean = summary["objectives"]["four_difference"]["validation_score25"]["mean"]
    assert mean == pytest.approx(sum(run.record.validation_score25 for run in good) / 2)
    assert len(results_table("runs")) == 4


def test_unfinished_stale_and_damaged_runs_are_named_and_left_out():
    for name in "pqr":
        planted_pair(f"pairs/{name}", seed=ord(name))
    runs = fit_all("p", seeds=[0, 1, 2, 3])
    fit_all("q")
    fit_all("r", ["gain"])
    shutil.rmtree(runs[3].folder)
    (runs[2].folder / "weights.safetensors").write_bytes(b"cut")
    planted_pair("pairs/q", seed=1)
    summary = evaluate_quietly()
    assert summary["compared_on"] == {"pairs": ["p"], "objectives": ["four_difference"], "seeds": [0, 1]}
    assert {("p", 2), ("p", 3)} <= {(cell["pair"], cell["seed"]) for cell in summary["missing"]}
    assert "weights.safetensors is damaged" in summary["left_out"][0]
    assert "Stale runs: q / four_difference / seed 0" in summary["left_out"][1]
    assert {name: pair["router"] for name, pair in summary["pairs"].items()} == {"p": "four_difference", "r": "gain"}


def test_objectives_are_set_against_each_other_as_selection_weighs_them(capsys):
    for name, task, events in (("p", "one", 0), ("q", "one", 0), ("r", "two", 2)):
        planted_pair(f"pairs/{name}", seed=ord(name), task=task, events=events)
        fit_all(name, ["four_difference", "error", "gain"], [0, 1], max_epochs=2)
    assert evaluate_quietly(split="validation")["differences"] == []
    summary = evaluate_quietly(show=True)
    means = {name: own["test_fixed_score25"]["mean"] for name, own in summary["objectives"].items()}
    expected = {name: mean - means[summary["selected"]] for name, mean in means.items() if name != summary["selected"]}
    assert {row["objective"]: row["difference"] for row in summary["differences"]} == pytest.approx(expected)
    assert f"Test Score25 against {summary['selected']}" in capsys.readouterr().out
    by_pair = results_table("runs").groupby(["pair", "objective"])["test_fixed_score25"].mean()
    table = results_table("differences")
    assert len(table) == 3 * 2 * 4
    for row in table.dropna().itertuples():
        assert row.difference == pytest.approx(by_pair[row.pair, row.objective] - by_pair[row.pair, row.against])
        assert row.low < row.difference < row.high


def test_a_copy_of_a_pair_is_no_further_evidence():
    for name in "pq":
        planted_pair(f"pairs/{name}")
        fit_all(name, ["four_difference", "error"], max_epochs=2)
    evaluate_quietly()
    rows = results_table("differences").query("objective == 'error'")
    assert rows["high"].tolist() == pytest.approx([rows["high"].iloc[-1]] * 3)
