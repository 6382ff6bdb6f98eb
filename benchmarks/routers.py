"""Every router on the bundled pairs and six public logs, over five data splits. An interrupted run resumes."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.evidence_pairs import base_pair, public_logs, resplit
from benchmarks.markdown import print_table
from router_heads.data.catalog import bundled_pairs
from router_heads.data.pair import Pair
from router_heads.storage.atomic import write_file
from router_heads.storage.documents import to_json
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.studies.verdict import PairJudge
from router_heads.training.objectives import BUILT_IN
from router_heads.training.runs.recipe import recommended_fits
from router_heads.training.runs.settings import Fit, LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.workflows.training import train

SPLITS = 5
SINGLE_HEAD_SEEDS = (2026, 2027)  # in each split; a single head's figure is a mean over seeds and splits


def _measure(pair: Pair) -> list[dict[str, Any]]:
    objectives = [name for name in BUILT_IN if name != "gain_per_cost" or "large_cost" in pair.columns]
    singles = [Fit(pair.name, objective, seed) for objective in objectives for seed in SINGLE_HEAD_SEEDS]
    rows = []
    for study, fits in ((f"{pair.name}-heads", singles), (f"{pair.name}-recipe", recommended_fits(pair.name))):
        failures = train(fits, study=study, logger=LoggerSettings("none"), progress=False).failures
        if failures:
            raise SystemExit(str(failures))
        results = on_validation(
            Study(study), EvaluationSettings() if fits is singles else EvaluationSettings(baselines=())
        )
        results.write_selection()
        results.open_test()
        part = results.pairs[pair.name]
        answer = PairJudge(part)
        for name, router in part.routers.items():
            if router.kind != "average" if fits is singles else name == "recommended":
                row = {"router": name, "baseline": fits is singles and router.kind == "baseline"}
                over = router.mean("test_metric") - max(part.alone("small"), part.alone("large"))
                figures = {"score25": router.mean("test_fixed_score25"), "over_better": over}
                rows.append(row | figures | {"apgr": answer.recovery(router)["apgr"]})
    return rows


def _collect(names: list[str], data: Path, develop: bool) -> pd.DataFrame:
    rows = []
    for name in names:
        for split in range(SPLITS):
            path = Path("figures", f"{name}-{split}-develop.json" if develop else f"{name}-{split}.json")
            if not path.exists():
                base = base_pair(name, data)
                write_file(path, to_json(_measure(resplit(base, split, develop=develop) if split or develop else base)))
                print(path.stem, file=sys.stderr, flush=True)
            rows += [row | {"pair": name, "split": split} for row in json.loads(path.read_text())]
    return pd.DataFrame(rows).astype({"apgr": float})


def _interval(differences: pd.Series) -> str:
    """In points. Splits share rows, so the variance has Nadeau and Bengio's correction for a 60/20 resampling."""
    half = stats.t.ppf(0.975, SPLITS - 1) * differences.std() * (1 / SPLITS + 20 / 60) ** 0.5
    return f"{100 * differences.mean():+.2f} ± {100 * half:.2f}"


def _report(frame: pd.DataFrame) -> None:
    rows = []
    gapped = []
    for pair, own in frame.groupby("pair", sort=False):
        score25, apgr, over = (
            own.pivot(index="split", columns="router", values=v) for v in ("score25", "apgr", "over_better")
        )
        best = score25[own["router"][own["baseline"]].unique()].mean().idxmax()
        ours = score25["recommended"]
        if apgr.notna().all(axis=None):
            gapped.append(pair)
        confidence = _interval(ours - score25["confidence"]) if "confidence" in score25 else "n/a"
        recovered = f"{apgr['recommended'].mean():.3f}" if pair in gapped else "n/a"
        versus = [best, _interval(ours - score25[best]), confidence]
        rows.append([str(pair), f"{100 * ours.mean():.2f}", *versus, _interval(over["recommended"]), recovered])
    print_table(
        ["Pair", "Score25", "Best baseline", "Over it", "Over confidence", "Over the better model", "APGR"], rows
    )

    score25, apgr = (frame.pivot_table(value, "pair", "router") for value in ("score25", "apgr"))
    rows = []
    for router in score25.sub(score25["recommended"], axis=0).mean().sort_values(ascending=False).index:
        cells = [router, str(score25[router].count())]
        for table, scale, form in ((score25, 100, ".2f"), (apgr.loc[gapped], 1, ".3f")):
            both = scale * table[[router, "recommended"]].dropna().to_numpy()
            cells += (
                [f"{both[:, 0].mean():{form}}", f"{both[:, 0].mean() - both[:, 1].mean():+{form}}"]
                if len(both)
                else ["n/a"] * 2
            )
        rows.append(cells)
    print_table(["Router", "Pairs", "Mean Score25", "Against recommended", "Mean APGR", "Against recommended"], rows)
    print("APGR is defined in every split of:", ", ".join(map(str, gapped)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder of public logs; see docs/evidence/routers.md"
    )
    parser.add_argument("--work", type=Path, default=Path("outputs/routers-benchmark"))
    parser.add_argument("--pairs", nargs="+", help="only these")
    parser.add_argument(
        "--develop", action="store_true", help="resplit the train and validation rows, and leave test out"
    )
    args = parser.parse_args()
    data = args.data.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(args.work):
        _report(_collect(args.pairs or [*bundled_pairs(), *public_logs(data)], data, args.develop))


if __name__ == "__main__":
    main()
