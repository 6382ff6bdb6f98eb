"""VLMEvalKit: a workbook for each model, with `hit` or `score`, or for VQA the list `eval_match`."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.features.kinds.text import QUESTION_PARTS

FORMAT = "VLMEvalKit"


def _anls(distances: list[float]) -> float:
    """Return the normalised Levenshtein similarity to the closest true answer, or 0 if that is below 0.5."""
    similarity = 1 - min(distances)
    return similarity if similarity >= 0.5 else 0.0


# For each outcome column: the rule that makes it from `eval_match`, and the data sets that are scored that way.
# `eval_score` is the mean of `eval_match` whatever that holds, and only the file's name says which data set it is.
_RULES: dict[str, tuple[Callable[[list[float]], float], tuple[str, ...]]] = {
    "ANLS of eval_match": (_anls, ("docvqa", "infovqa")),
    "best of eval_match": (max, ("chartqa", "plotqa", "ocrvqa")),
    "mean of eval_match": (fmean, ("textvqa", "gqa", "vizwiz", "okvqa", "vqav2")),
}


def _matches(cell: Any) -> list[float] | None:
    """Return the numbers in a cell of `eval_match`, or None if it holds anything else."""
    if isinstance(cell, str):
        # NumPy 2 writes `np.float64(0.5)` into a workbook's cell.
        cell = cell.replace("np.float64", "").replace("np.True_", "True").replace("np.False_", "False")
    items = structure(cell)
    items = [items] if isinstance(items, int | float) else items
    if isinstance(items, list) and items and all(isinstance(item, int | float) for item in items):
        return [float(item) for item in items]
    return None


def _add_vqa_outcomes(log: Log) -> None:
    """Add a column for each scoring rule, and take as the outcome the one whose data set is in the file's name."""
    matches = log.table.mapped("eval_match", _matches)
    for name, (rule, data_sets) in _RULES.items():
        log.table = log.table.with_column(name, np.array([rule(row) if row else np.nan for row in matches]))
        if any(data_set in log.path.stem.casefold() for data_set in data_sets):
            log.outcomes.append(name)
    if len(log.outcomes) != 1:
        log.outcomes = []
        log.doubtful = list(_RULES)
        log.doubt = (
            "eval_match holds distances for DocVQA and InfoVQA and matches for other data sets, and the file's name "
            "does not say which data set this is"
        )


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read one model's VLMEvalKit workbook, or return None for another format."""
    table = file.table
    if not (
        table.has("index", "prediction", "question") and table.find("hit", "score", "verifier_match", "eval_match")
    ):
        return None
    log = usual_log(file, settings, FORMAT)
    log.id = table.find("index")
    log.text = table.present(*QUESTION_PARTS)
    log.compared = table.present("question")
    log.references = table.present("answer", "eval_gt")
    log.outcomes = table.present("hit", "score", "verifier_match")
    if not log.outcomes:
        _add_vqa_outcomes(log)
    return log
