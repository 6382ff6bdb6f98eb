import json
from pathlib import Path

import numpy as np
import pytest

from router_heads import InputError, import_paper
from router_heads.data.catalog import find_pair
from router_heads.data.importing.paper import TASKS
from router_heads.training.runs.study import Study
from tests.support.logs import all_rows, imported

HARNESS = [Path(__file__).parent / "lm_eval" / name for name in ("distilbert__distilgpt2", "openai-community__gpt2")]


def _accuracies():
    return all_rows()[["small_0", "large_0"]].mean().round(4).tolist()


def test_lm_evaluation_harness_files_give_the_accuracies_that_it_printed():
    choice, free = ([next(folder.glob(f"*{task}*")) for folder in HARNESS] for task in ("choice", "free"))
    for files, settings, expected in (
        (choice, {}, [0.6, 0.6667]),
        (choice, {"outcome": "acc_norm"}, [0.5333, 0.6]),
        (free, {}, [0.2, 0.4]),
        (free, {"filter": "strict"}, [0, 0]),
        (HARNESS, {}, [0.4, 0.5333]),
    ):
        summary = imported(files, **settings)
        assert (summary["format"], summary["large"]) == ("lm-evaluation-harness", "openai-community__gpt2")
        assert _accuracies() == expected


@pytest.mark.parametrize(
    "metrics",
    [
        lambda n, ok: {"exact_match": str(float(ok))},
        lambda n, ok: {key: {"question_id": n, "score": float(ok)} for key in ("pope_f1_score", "pope_accuracy")},
        lambda n, ok: {"mmmu_acc": {"id": n, "answer": "B", "parsed_pred": "B" if ok else "A"}},
        lambda n, ok: {("mme_perception_score" if n % 2 else "mme_cognition_score"): {"score": float(ok)}},
    ],
)
def test_lmms_eval_metrics_may_be_objects(metrics):
    for model, right in (("small", 5), ("large", 15)):
        rows = [
            {"doc_id": n, "input": f"Q{n}", "target": "B", "filtered_resps": ["B"], **metrics(n, n < right)}
            for n in range(20)
        ]
        Path(f"{model}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summary = imported(["small.jsonl", "large.jsonl"])
    assert (summary["format"], summary["states"], summary["columns"]["text"]) == ("lmms-eval", [5, 10, 0, 5], ["input"])


@pytest.mark.parametrize(
    ("pattern", "states"),
    [
        ("routellm/mmlu/*.csv", [8818, 2497, 742, 1985]),
        ("routellm/gsm8k*", [747, 383, 95, 94]),
        ("vlmevalkit/*SEED*", [8672, 1681, 990, 2889]),
        ("vlmevalkit/*ScienceQA*", [1306, 289, 158, 264]),
        ("vlmevalkit/*MMStar*", [434, 230, 191, 645]),
        ("vlmevalkit/*POPE*", [4473, 195, 103, 356]),
    ],
)
def test_public_logs_import_without_flags(shared, pattern, states):
    assert imported(sorted(shared.glob(pattern), reverse=True))["states"] == states


def test_routerbench_has_costs_a_shared_prefix_and_14_blank_rows(shared):
    with pytest.raises(InputError, match="a blank cell .*13 more rows"):
        imported(shared / "routerbench")
    summary = imported(shared / "routerbench", drop_bad_rows=True)
    assert (summary["rows"], summary["small"], summary["large"]) == (
        1039 + 445 - 14,
        "mistralai/mistral-7b-chat",
        "gpt-4-1106-preview",
    )
    assert summary["encoding"]["text"]["shared_characters"] > 1600
    assert summary["costs"]["USD"]["large"] > 40 * summary["costs"]["USD"]["small"]


def test_math_v_models_are_chosen_by_name(shared):
    summary = imported(shared / "math-v", small="llava", large="gemini", inputs=shared / "math-v/test.jsonl")
    both, rescue, harm, _ = summary["states"]
    assert (summary["rows"], both + harm, both + rescue) == (3040, 259, 537)


def _release(root, rows=40):
    rng = np.random.default_rng(0)
    for task, specialist in ((task, name) for task, names in TASKS.items() for name in names):
        folder = root / "training_inputs" / specialist
        folder.mkdir(parents=True)
        baseline = root / "pairs" / f"shared_12_{specialist}_Qwen3.8"
        baseline.mkdir(parents=True)

        def label(right, task=task):
            event = {"target": True, "prediction": True if right else None, "correct": right}
            return {"events": dict.fromkeys("abcd", event)} if task == "construction" else {"correct": right}

        for split in ("train", "val", "test"):
            shapes = {"image": (2, 8), "text": (8,), "hidden": (5,), "confidence": (6,), "output": (2,)}
            arrays = {name: rng.normal(size=(rows, *shape)) for name, shape in shapes.items()}
            np.savez(folder / f"{split}.npz", valid=np.tile([True, task == "nlvr2"], (rows, 1)), **arrays)
            np.savez(baseline / f"{split}.npz", confidence=np.arange(rows) / rows, confidence_valid=np.arange(rows) > 0)
            records = [
                {
                    "sample_id": n,
                    "small_label": label(n < 10),
                    "large_labels": {"MiniCPM": label(n < 5), "Qwen3.8": label(n < 30)},
                }
                for n in range(rows)
            ]
            (folder / f"{split}_records.jsonl").write_text("\n".join(map(json.dumps, records)))


@pytest.mark.slow
def test_the_papers_layout_gives_16_pairs_that_its_sweep_trains(cli):
    _release(Path("release"))
    pairs = {pair["name"]: pair for pair in import_paper("release")["pairs"]}
    assert len(pairs) == 16
    assert (pairs["cub_qwen"]["states"], pairs["yolo26x_minicpm"]["states"]) == ([30, 60, 0, 30], [15, 0, 15, 90])
    assert (pairs["yolo26x_qwen"]["metric"], pairs["vilt_qwen"]["branches"]["image"]) == ("macro_f1", 18)
    assert ("text" in pairs["vilt_qwen"]["branches"], "text" in pairs["cub_qwen"]["branches"]) == (True, False)
    validation = find_pair("cub_qwen").validation
    assert validation.column("id")[np.isnan(validation.column("confidence"))].tolist() == ["0"]
    sweep = ("train", "sweep=paper", "trainer.max_epochs=1", "head.branch_width=4", "head.hidden_width=4")
    cli(*sweep, "logger=none", "seed=2026", "objective=four_ratio").ok()
    assert len(Study("paper").runs()[0]) == 16
    cli(*sweep, "logger=none", "pair=yolo26x_qwen").ok()
    assert len(Study("paper").runs()[0]) == 15 + 25
