"""Each encoder beside its torch form on the same inputs: routing quality, time for one decision, and size.

An interrupted run resumes. Run it in an empty folder.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.evidence_pairs import public_logs
from router_heads import ImportSettings, LoggerSettings, distil, export_router, import_pair, recommended_fits, train
from router_heads.data.catalog import find_pair
from router_heads.data.raw_inputs import raw_inputs
from router_heads.features.encoders.loading import DEFAULTS
from router_heads.storage.atomic import write_file
from router_heads.storage.documents import to_json
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.studies.verdict import PairJudge
from router_heads.training.runs.study import Study

SPLITS = 5
TIMED_INPUTS = {"text": 200, "image": 30}
# In a process of its own, with one thread. `ready` counts from before the first import to the first decision.
TIMING = """
import time
start = time.perf_counter()
import json, os, statistics, sys
os.environ["OMP_NUM_THREADS"] = "1"
from router_heads import Router
router, calls = Router.load(sys.argv[1]), json.load(open("calls.json"))
router.decide(**calls[0])
ready, times = time.perf_counter() - start, []
for call in calls:
    start = time.perf_counter()
    router.decide(**call)
    times.append(time.perf_counter() - start)
print(json.dumps({"ready_s": ready, "mean_ms": 1000 * statistics.mean(times)}))
"""


def _kept(name: str, measure: Callable[[], Any]) -> Any:
    path = Path("figures", f"{name}.json")
    if not path.exists():
        write_file(path, to_json(measure()))
    return json.loads(path.read_text())


def _import(data: Path, log: str, encoder: str, split: int) -> dict[str, Any]:
    """MATH-V's questions go through the hashing encoder, so that only the image encoder differs."""
    files, settings = public_logs(data)[log]
    name = f"{log}-{encoder}-{split}"
    figures: dict[str, Any] = {}
    choice = {"teacher": DEFAULTS["image" if "image" in settings else "text"], "hashing": "hashing"}.get(encoder)
    if choice is None:
        choice = f"students/{name}"
        figures = distil(f"{log}-teacher-{split}", choice, image="image" in settings, force=True)
    encoders = {"encoder": "hashing", "image_encoder": choice} if "image" in settings else {"encoder": choice}
    flags: dict[str, Any] = settings | encoders
    import_pair(files, name, ImportSettings(**flags, seed=split, force=True))
    return figures


def _quality(data: Path, log: str, encoder: str, split: int) -> dict[str, Any]:
    """The recommended router's figures on test."""
    figures = _import(data, log, encoder, split)
    name = f"{log}-{encoder}-{split}"
    failures = train(recommended_fits(name), study=name, logger=LoggerSettings("none"), progress=False).failures
    if failures:
        raise SystemExit(str(failures))
    results = on_validation(Study(name), EvaluationSettings(baselines=()))
    results.write_selection()
    results.open_test()
    part = results.pairs[name]
    return figures | {"apgr": PairJudge(part).recovery(part.routers["recommended"])["apgr"]}


def quality(data: Path, logs: list[str], encoders: list[str]) -> None:
    for log in logs:
        teachers = None
        for encoder in encoders:
            found = [_kept(f"{log}-{encoder}-{n}", partial(_quality, data, log, encoder, n)) for n in range(SPLITS)]
            apgr = np.array([figures["apgr"] for figures in found], dtype=float)
            teachers = apgr if teachers is None else teachers
            line = f"{log}, {encoder}: APGR {apgr.mean():.3f}, {np.mean(apgr - teachers):+.3f} beside the teacher"
            line += f" (SD over splits {np.std(apgr - teachers, ddof=1):.3f})"
            if encoder == "student":
                cosines = [statistics.mean(own[key] for own in found) for key in ("similarity", "mean_similarity")]
                line += "; held-out cosine {:.3f}, and {:.3f} for a constant".format(*cosines)
            print(line, flush=True)


def _calls(log: str, modality: str) -> list[dict[str, Any]]:
    split = find_pair(f"{log}-teacher-0").validation
    rows = np.arange(TIMED_INPUTS[modality])
    calls = [{"text": text} for text in raw_inputs(split, "text", rows)]
    categories = split.column("category")
    if categories is not None:
        for call, category in zip(calls, categories, strict=False):
            call["category"] = category
    if modality == "image":
        for call, (image,) in zip(calls, raw_inputs(split, "image", rows), strict=True):
            call["image"] = str(image)
    return calls


def speed(log: str) -> None:
    """Of the first split's recommended routers, each with its ten heads."""
    modality = "image" if log == "math_v" else "text"
    Path("calls.json").write_text(json.dumps(_calls(log, modality)))
    forms: dict[str, tuple[str, dict[str, Any]]] = {
        "torch": ("teacher", {"with_encoder": False}),
        "ONNX": ("teacher", {}),
        "ONNX, int8": ("teacher", {"int8": True}),
        "distilled": ("student", {}),
    }
    if modality == "text":
        forms["hashing"] = ("hashing", {})
    torch_ms = None
    for form, (encoder, options) in forms.items():
        folder = f"routers/{log}, {form}"
        card = _kept(f"{log}, {form}", partial(export_router, folder, study=f"{log}-{encoder}-0", **options))
        times = json.loads(
            subprocess.run([sys.executable, "-c", TIMING, folder], capture_output=True, check=True).stdout
        )
        torch_ms = torch_ms or times["mean_ms"]
        size = sum(held["bytes"] for held in card.get("held_encoders", {}).values()) / 2**20
        print(
            f"{log}, {form}: {times['mean_ms']:.2f} ms, {torch_ms / times['mean_ms']:.1f} times as fast as torch; "
            f"ready in {times['ready_s']:.1f} s; {size:.1f} MB; checks {card.get('encoder_checks')}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the public logs, as docs/evidence/routers.md lists them"
    )
    parser.add_argument("--logs", nargs="+", default=["gsm8k", "mmlu", "math_v"])
    parser.add_argument("--only", choices=["quality", "speed"])
    args = parser.parse_args()
    for log in args.logs:
        if args.only != "speed":
            quality(args.data, [log], ["teacher", "student"] if log == "math_v" else ["teacher", "student", "hashing"])
        if args.only != "quality":
            speed(log)


if __name__ == "__main__":
    main()
