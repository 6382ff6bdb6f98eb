"""What the small model's answer adds to a pair's router, beside simple methods on the same splits."""

import logging
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.public_logs import SPLITS, in_work_folder
from benchmarks.simple_plans import tfidf_ridge
from router_heads import ImportSettings, LoggerSettings, evaluate, import_pair, recommended_fits, train
from router_heads.data.catalog import find_pair, find_pool
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool
from router_heads.protocol.policies import area, exact_curve

LOGS = {"gsm8k": ("routellm/gsm8k_responses.csv", "response"), "mmlu-pro": ("mmlu-pro", "generated_text")}


def _shapes(answers: np.ndarray) -> np.ndarray:
    return np.array([re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", answer[-40:])) for answer in answers])


def _recommended(pair: str, study: str) -> float:
    quiet = LoggerSettings("none")
    failures = train(recommended_fits(pair), study=study, logger=quiet, progress=False).failures
    if failures:
        raise SystemExit(str(failures))
    return float(evaluate(study, baselines=[], logger=quiet)["pairs"][pair]["apgr"])


def _simple_methods(pair: Pair, pool: Pool) -> dict[str, float]:
    """The pool has the same rows and splits, and keeps the answers as text."""
    if not np.array_equal(np.asarray(pool.train.column("id")), np.asarray(pair.train.column("id"))):
        raise SystemExit("The pool and the pair have different splits.")
    splits = pool.train, pool.open_test(lambda pool: None)
    outcomes = pair.open_test(lambda pair: None).outcomes  # evaluation has logged an opening

    def apgr(seen: np.ndarray, new: np.ndarray, **pieces: object) -> float:
        curve = exact_curve(tfidf_ridge(seen, pair.train.outcomes.gain, new, **pieces), outcomes)
        return float((area(curve, 100) - curve[0]) / (curve[-1] - curve[0]))

    prompts = [np.asarray(split.raw_column("text")) for split in splits]
    answers = [np.asarray(split.column(f"answer_{pool.position(pair.about.small)}")) for split in splits]
    shapes = map(_shapes, answers)
    return {
        "Ridge on TF-IDF of the prompt": apgr(*prompts),
        "Ridge on TF-IDF of the answer": apgr(*answers),
        "Ridge on the shape of its last 40 characters": apgr(*shapes, analyzer="char", ngram_range=(1, 4)),
    }


def _measured(log: str, data: Path, split: int) -> dict[str, float]:
    path, answer = LOGS[log]
    name = f"{log}-{split}"
    files = sorted((data / path).glob("*.zip"), reverse=True) or [data / path]  # the small model's first
    import_pair(files, name, ImportSettings(answer=answer, seed=split))
    import_pair(files, f"{name}-pool", ImportSettings(answer=answer, seed=split, pool=True))
    found = {"`sweep=recommended` after `import --answer`": _recommended(name, name)}
    print(name, *found.values(), file=sys.stderr)
    return found | _simple_methods(find_pair(name), find_pool(f"{name}-pool"))


def main() -> None:
    logging.disable(logging.WARNING)
    columns = []
    with in_work_folder(__doc__, list(LOGS), "outputs/answers-benchmark", "docs/evidence/routers.md") as (data, logs):
        for log in logs:
            splits = pd.DataFrame([_measured(log, data, split) for split in range(SPLITS)])
            columns.append(splits.apply(lambda own: f"{own.mean():.3f} ± {own.std():.3f}"))
    print_table(["APGR", *logs], pd.concat(columns, axis=1).reset_index().to_numpy().tolist())


if __name__ == "__main__":
    main()
