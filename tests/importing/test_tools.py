"""Ways in which the tools' real files vary, taken from their source."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import InputError
from tests.support.logs import all_rows, imported, write_lines

CASES = Path(__file__).parent / "cases"
ROWS = range(20)


def _models(row, name="{}.jsonl", write=write_lines):
    """The small model is right on 5 rows and the large one on 15."""
    paths = [Path(name.format(model)) for model in ("small", "large")]
    for path, right in zip(paths, (5, 15), strict=True):
        path.parent.mkdir(exist_ok=True)
        write(path, [row(n, n < right) for n in ROWS])
    return paths


def _harness(n, **more):
    return {"doc_id": n, "target": "B", "arguments": {"gen_args_0": {"arg_0": f"Q{n}"}}, "filtered_resps": ["B"]} | more


@pytest.mark.parametrize("metric", ["brier_score", "wer", "toxicity", "exact_match_error"])
def test_an_unknown_metric_is_not_taken_for_higher_is_right(metric):
    files = _models(lambda n, ok: _harness(n, **{metric: float(not ok)}))
    with pytest.raises(InputError, match=f"(?s)none of its metrics is known.*--scale 1 0.*--outcome {metric}"):
        imported(files)
    assert imported(files, outcome=metric, scale=(1, 0))["states"] == [5, 10, 0, 5]


def test_a_known_metric_wins_over_an_unknown_one():
    files = _models(lambda n, ok: _harness(n, **{"brier_score": float(not ok), "pass@1": ok}))
    assert imported(files)["states"] == [5, 10, 0, 5]


def test_filters_that_the_harness_did_not_name_are_not_taken_for_more_rows():
    files = _models(lambda n, ok: _harness(n, exact_match=0))
    for path, right in zip(files, (5, 15), strict=True):
        path.write_text(path.read_text() + "\n".join(json.dumps(_harness(n, exact_match=n < right)) for n in ROWS))
    with pytest.raises(InputError, match="(?s)each document 2 times.*--filter 1.*--filter 2"):
        imported(files)
    assert [imported(files, filter=name)["states"] for name in "12"] == [[0, 0, 0, 20], [5, 10, 0, 5]]


def test_the_harness_prompt_for_an_api_is_a_chat():
    def row(n, ok):
        chat = json.dumps([{"role": "user", "content": f"Q{n:02}"}])
        return _harness(n, acc=ok, arguments={"gen_args_0": {"arg_0": [chat]}})

    assert imported(_models(row))["input"] == "chat"
    assert set(all_rows()["length"]) == {3}


def test_an_old_harness_task_is_the_one_that_its_results_name():
    files = _models(lambda n, ok: _harness(n, acc=ok), "{0}/pretrained__acme__{0}_v1_quiz_a.jsonl")
    for path in files:
        shutil.copy(path, str(path).replace("quiz_a", "quiz_b"))
        path.with_name("results.json").write_text(json.dumps({"results": {"quiz_a": {}, "quiz_b": {}}}))
    summary = imported(["small", "large"])
    assert (summary["small"], summary["states"]) == ("acme__small_v1", [10, 20, 0, 10])
    assert set(all_rows()["category"]) == {"quiz_a", "quiz_b"}


@pytest.mark.parametrize(
    ("prediction", "answer", "kind", "right"),
    [
        (["A", "B"], "B", "multiple-choice", 1),
        (["AB"], "B", "multiple-choice", 0),
        ([[1200.0, "about 1,200"]], "1,200.001", "open", 1),
        ([12000.0], "1200", "open", 0),
        (["it is the mitral valve"], "['Mitral valve', 'bicuspid']", "open", 1),
        (["abc"], "b", "open", 0),
        (["point b "], "B", "open", 1),
    ],
)
def test_mmmu_is_judged_as_mmmu_judges(prediction, answer, kind, right):
    judged = {"parsed_pred": prediction, "answer": answer, "question_type": kind}
    files = _models(lambda n, ok: {"doc_id": n, "input": f"Q{n}", "filtered_resps": ["B"], "mmmu_acc": judged})
    assert imported(files)["states"][0] == 20 * right


@pytest.mark.parametrize(
    ("data_set", "matches", "outcome"),
    [
        ("InfoVQA_VAL", "[0.25, 0.75]", 0.75),
        ("DocVQA_VAL", "[np.float64(0.6)]", 0),
        ("ChartQA_TEST", "[False, True]", 1),
        ("TextVQA_VAL", "[1, 0.5]", 0.75),
    ],
)
def test_vlmevalkit_scores_each_vqa_data_set_by_its_own_rule(data_set, matches, outcome):
    def row(n, ok):
        return {"index": n, "question": f"Q{n}", "prediction": "x", "eval_match": matches, "eval_score": 0.5}

    def write(path, rows):
        pd.DataFrame(rows).to_csv(path, sep="\t", index=False)

    imported(_models(row, f"{{}}_{data_set}_results.tsv", write))
    assert set(all_rows()["small_0"]) == {outcome}
    with pytest.raises(InputError, match="(?s)does not say which data set this is.*'ANLS of eval_match'"):
        imported(_models(row, "{}.tsv", write))


def test_alpacaeval_draws_and_failed_annotations():
    for model, preferences in (("a", [0, None, 2, 1] * 5), ("b", [1.25] * 20)):
        rows = [{"instruction": f"Q{n}", "generator_2": model, "preference": p} for n, p in enumerate(preferences)]
        Path(f"{model}.json").write_text(json.dumps(rows))
    results = imported(["a.json", "b.json"], pool=True)["results"]
    assert [(own["rows"], own["right"]) for own in results.values()] == [(15, 7.5), (20, 5)]


def test_evalplus_old_layout_several_samples_and_real_prompts():
    def old(path, rows):
        tasks = {
            f"T/{n}": {"base": [["success", []]] * 2, "plus": [["success" if ok else "failed", []], ["timed out", []]]}
            for n, ok in rows
        }
        path.write_text(json.dumps({"hash": "0", "eval": tasks}))

    files = _models(lambda n, ok: (n, ok), "{}_eval_results.json", old)
    write_lines(Path("problems.jsonl"), [{"task_id": f"T/{n}", "prompt": f"def f{n}():"} for n in ROWS])
    imported(files, inputs="problems.jsonl")
    assert all_rows()[["small_0", "large_0"]].sum().tolist() == [2.5, 7.5]
    assert imported(files, inputs="problems.jsonl", outcome="base passes")["states"] == [20, 0, 0, 0]


def test_evalplus_text_holds_nothing_of_the_solution():
    imported(sorted(CASES.glob("evalplus/*/*.json")))
    problem = 'def left_24():\n    """A shed holds 83 jugs and 5 are taken away. How many remain?"""'
    assert all_rows().loc["Shed/24", "length"] == len(problem)


def _inspect(path, rows):
    path.write_text(json.dumps({"status": "success", "eval": {"task": "t", "model": path.stem}, "samples": rows}))


def test_inspect_scorers_that_disagree_or_are_unknown_are_not_chosen_among():
    def files(**scores):
        def row(n, ok):
            return {"id": n, "input": f"Q{n}", "scores": {name: {"value": own(ok)} for name, own in scores.items()}}

        return _models(row, "{}.json", _inspect)

    with pytest.raises(InputError, match="(?s)disagree.*--outcome scores.match.*--outcome scores.judge"):
        imported(files(match=lambda ok: "C" if ok else "I", judge=lambda ok: "P"))
    assert imported(["small.json", "large.json"], outcome="scores.judge")["states"] == [5, 5, 5, 5]
    with pytest.raises(InputError, match="none of its scores is known"):
        imported(files(harm=float))
    assert imported(files(match=lambda ok: "C" if ok else "I", harm=float))["states"] == [5, 10, 0, 5]


def test_a_real_inspect_log_gives_answers_log_probabilities_and_tokens():
    pool = imported(
        CASES / "inspect_written", pool=True, prices={"tiny": {"input": 1, "output": 2}, "grand": {"call": 1}}
    )
    assert pool["models"] == ["mockllm/grand", "mockllm/tiny"]
    row = all_rows().loc["3"]
    assert (row["answer_1"], row["logprob_1"], row["finish_reason_1"]) == ("It is 6", -0.5, "stop")
    assert (row["cost_0"], row["cost_1"]) == (1, pytest.approx(20e-6))
    assert (pool["input"], pool["results"]["mockllm/tiny"]["logprob"]) == ("chat", "mean")


def test_a_file_that_only_looks_like_a_tools_is_refused_by_name():
    files = _models(lambda n, ok: {"id": n}, "{}.json", _inspect)
    with pytest.raises(InputError, match="small.json looks like a log of Inspect AI.*'input'"):
        imported(files)


def test_promptfoo_lines_with_repeats_and_an_error():
    rows = json.loads((CASES / "promptfoo_written/results.json").read_text())["results"]["results"]
    again = [row | {"testIdx": row["testIdx"] + 8, "success": False} for row in rows]
    write_lines(Path("results.jsonl"), rows + again)
    results = imported("results.jsonl", pool=True)["results"]
    figures = {name: (own["rows"], own["right"], own["cost"]) for name, own in results.items()}
    assert figures == {"tiny": (8, 2, pytest.approx(0.001)), "grand": (7, 3.5, pytest.approx(0.01))}


def test_a_batch_without_outcomes_says_where_they_can_come_from():
    files = [CASES / "openai_batch" / f"{name}.jsonl" for name in ("tiny", "grand", "requests")]
    with pytest.raises(InputError, match="has answers, and no outcomes.*--label"):
        imported(files)
    second = Path("requests to grand.jsonl")
    second.write_text(files[2].read_text().replace('"tiny"', '"grand"'))
    pool = imported([*files, second], pool=True, inputs=CASES / "openai_batch/answers.csv", label="answer")
    assert (pool["rows"], pool["input"]) == (12, "chat")
    row = all_rows().loc["request-2"]
    assert row[["answer_0", "answer_1", "logprob_0", "output_tokens_1"]].tolist() == ["4", "4", -0.5, 30]


def test_class_probabilities_need_labels_that_show_where_classes_start():
    def row(n, ok, first):
        return {"id": n, "prompt": f"Q{n}", "label": first + n % 2, "pred": np.eye(3)[n % 2 if ok else 2].tolist()}

    assert imported(_models(lambda n, ok: row(n, ok, 0)), label="label")["states"] == [5, 10, 0, 5]
    with pytest.raises(InputError, match="do not show which class"):
        imported(_models(lambda n, ok: row(n, ok, 1)), label="label")
