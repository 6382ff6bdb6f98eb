"""The results of agent and tool benchmarks: objects keyed by id, ids of two columns, trials, and the last resort."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import router_heads as rh
from tests.support.logs import all_rows, imported

CASES = Path(__file__).parent / "cases"
WIDE = pd.DataFrame(
    {"prompt": [f"Count to {row}." for row in range(40)], "small": [1, 0, 0, 0] * 10, "large": [1, 1, 1, 0] * 10},
    index=[f"q{row}" for row in range(40)],
)


def saved(document, name="log.json"):
    Path(name).write_text(json.dumps(document))
    return name


def results(row, model):
    return {"prompt": WIDE["prompt"][row], "correct": int(WIDE[model][row])}


@pytest.mark.parametrize(
    "document",
    [
        WIDE.to_dict("index"),
        WIDE.to_dict(),
        {model: {row: results(row, model) for row in WIDE.index} for model in ("small", "large")},
        {row: {model: results(row, model) for model in ("small", "large")} for row in WIDE.index},
    ],
)
def test_an_object_gives_the_same_pool_whichever_level_has_the_ids(document):
    pool = imported(saved(document), pool=True)
    assert {model: own["right"] for model, own in pool["results"].items()} == {"small": 10, "large": 30}
    assert set(all_rows().index) == set(WIDE.index)


def test_an_id_of_two_columns_joins_files_in_any_order_and_inputs_that_have_only_the_first():
    log = WIDE.assign(book=np.arange(40) // 2, page=np.arange(40) % 2)
    for model, order in (("small", 1), ("large", -1)):
        log[["book", "page", model]].rename(columns={model: "correct"})[::order].to_csv(f"{model}.csv", index=False)
    books = pd.DataFrame({"book": range(20), "prompt": [f"Read book {number}." for number in range(20)]})
    pair = imported(["small.csv", "large.csv"], id="book,page", inputs=books)
    assert pair["states"] == [10, 20, 0, 10]
    assert set(all_rows().index) == {f"{book}/{page}" for book in range(20) for page in range(2)}


def test_trials_give_the_mean_outcome_and_cost_and_a_failed_one_is_no_zero():
    trials = [(0, 1, 1.0), (1, 0, 3.0), (2, None, None)]
    rows = [
        (row, prompt, model, trial, 1 if model == "large" else outcome, cost)
        for row, prompt in WIDE["prompt"].items()
        for model in ("small", "large")
        for trial, outcome, cost in trials[: 3 if model == "small" else 1]
    ]
    pool = imported(pd.DataFrame(rows, columns=["id", "prompt", "model", "trial", "correct", "cost"]), pool=True)
    assert (pool["rows"], pool["results"]["small"]["right"], pool["results"]["small"]["cost"]) == (40, 20, 2)


def test_the_turns_of_a_question_have_their_own_prompts_and_lie_in_one_split():
    case = CASES / "mtbench_two_turns"
    imported(case / "judgements.jsonl", inputs=case / "question.jsonl", scale=(1, 10), small="tiny", large="grand")
    rows = all_rows()
    assert (rows["split"].groupby(rows.index.str.split("/").str[0]).nunique() == 1).all()
    first, second = json.loads((case / "question.jsonl").read_text().splitlines()[0])["turns"]
    assert rows.loc[["81/1", "81/2"], "length"].tolist() == [len(first), len(second)]


def test_bfcl_takes_the_right_ones_from_the_questions_and_refuses_where_the_counts_do_not_fit():
    shutil.copytree(CASES / "bfcl_failures_only/score", "score")
    questions = CASES / "bfcl_failures_only/BFCL_v4_simple_python.json"
    assert imported(["score/tiny", "score/grand"], inputs=questions)["states"] == [20, 14, 6, 8]
    Path("fewer.jsonl").write_text("\n".join(questions.read_text().splitlines()[:40]))
    with pytest.raises(rh.InputError, match="only the failures among 48 questions, and 40 were found"):
        imported(["score/tiny", "score/grand"], inputs="fewer.jsonl")


@pytest.mark.usefixtures("without_learning_curve")
@pytest.mark.parametrize("name", ["bfcl_failures_only", "livebench", "taubench_trials", "swebench_report"])
def test_a_plan_is_replayed_on_the_layout_that_it_came_from(name, cli):
    case = CASES / name
    words = json.loads((case / "expected.json").read_text())["command"]
    words = [case / word if (case / word).exists() else word for word in words]
    words = words[: words.index("--small")] if "--small" in words else words
    cli("auto", *words, "--name", "p", "--encoder", "hashing", "--out", "router").ok()
    assert len(cli("route", "router", *words, "--json").json["decisions"]) == 48


def test_the_last_resort_is_a_few_lines_that_run(monkeypatch):
    with pytest.raises(rh.InputError, match="five columns") as refusal:
        imported(saved({"passed": ["a", "b"], "tried": 5}), pool=True)
    calls = []
    monkeypatch.setattr(rh, "auto", lambda log, name, show: calls.append(log))
    exec("\n".join(line.strip() for line in str(refusal.value).splitlines()[1:]))
    (log,) = calls
    longer = pd.concat(log.assign(id=f"q{row}", prompt=f"What is {row} + 2?") for row in range(40))
    assert imported(longer, pool=True)["results"]["grand"]["cost"] == pytest.approx(0.02)
