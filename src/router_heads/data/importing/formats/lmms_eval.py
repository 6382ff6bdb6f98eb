"""lmms-eval: lm-evaluation-harness's layout, with the prompt in `input`. A metric may be an object."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from router_heads.data.importing.formats.lm_eval import add_metrics, harness_log, keep_one_filter, number_metric
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import cell_text, structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.table import same_answers

FORMAT = "lmms-eval"
# The keys under which a metric's object may hold the prediction and the true answer.
_PREDICTIONS = (("pred", "answer"), ("prediction", "ground_truth"), ("pred_answer", "answer"))
# The scores of MME (once misspelt), MMStar and MM-Vet. Their names do not say so, but higher is right.
_SCORES = {"mme_perception_score", "mme_percetion_score", "mme_cognition_score", "average", "gpt_eval_score"}


def _flat(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists, or a lone value, and skip None."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value


def _open_answer(value: Any) -> float | str:
    """Normalise an open-ended answer to a number with two decimals, or else to lower-case text."""
    text = str(value).strip()
    try:
        return round(float(text.replace(",", "")), 2)
    except ValueError:
        return text.lower()


def _matches_truth(prediction: float | str, truth: float | str) -> bool:
    """Tell whether a normalised prediction matches a true answer.

    A number must be equal. A text may appear inside the prediction, but a lone letter only beside a space.
    """
    if not (isinstance(prediction, str) and isinstance(truth, str)):
        return prediction == truth
    if len(truth) == 1:
        return prediction == truth or f" {truth}" in prediction or f"{truth} " in prediction
    return truth in prediction


def _mmmu_verdict(prediction: Any, answer: Any, question_type: str) -> float:
    """Grade as MMMU does: 1 if any candidate fits any true answer, else 0, and NaN if there is no true answer."""
    candidates = list(_flat(prediction))
    truths = [truth for truth in _flat(answer) if truth != ""]
    if not truths:
        return np.nan
    if question_type in ("", "multiple-choice"):
        chosen = {cell_text(candidate).casefold() for candidate in candidates}
        right = {cell_text(truth).casefold() for truth in truths}
        return float(bool(chosen & right))
    return float(
        any(_matches_truth(_open_answer(guess), _open_answer(truth)) for guess in candidates for truth in truths)
    )


def _metric(log: Log, key: str) -> tuple[str, bool] | None:
    """Return a metric's column and whether higher is known to be right, or None if the key is no metric.

    An object with a prediction and a true answer is graded here, and the grades are added to the log's table.
    """
    table = log.table
    columns = set(log.table.columns)
    if f"{key}.true_false" in columns:
        return f"{key}.true_false", True
    number = number_metric(log, key)
    if number:
        column, is_higher_right = number
        return column, is_higher_right or key in _SCORES
    if {f"{key}.parsed_pred", f"{key}.answer"} <= columns:
        types = table.texts(f"{key}.question_type") if f"{key}.question_type" in columns else [""] * len(table)
        predicted, truth = (table.mapped(f"{key}.{part}", structure) for part in ("parsed_pred", "answer"))
        log.is_corrected = True
        log.table = table.with_column(key, np.array(list(map(_mmmu_verdict, predicted, truth, types))))
        return key, True
    for parts in _PREDICTIONS:
        if {f"{key}.{part}" for part in parts} <= columns:
            predicted, truth = (table.texts(f"{key}.{part}") for part in parts)
            log.table = table.with_column(key, np.where(truth == "", np.nan, same_answers(predicted, truth)))
            return key, True
    return None


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a file of lmms-eval's samples, or return None for another format."""
    table = file.table
    if not table.has("doc_id", "filtered_resps"):
        return None
    verdict_suffixes = tuple(
        f".{part}" for part in ("parsed_pred", "true_false", *(prediction for prediction, _ in _PREDICTIONS))
    )
    has_object_metrics = any(name.endswith(verdict_suffixes) and not name.startswith("doc.") for name in table.columns)
    if not (table.find("input") or has_object_metrics):
        return None
    log = harness_log(file, FORMAT)
    if table.find("filter"):
        keep_one_filter(log, settings.filter)
    log.text = table.present("input", "arguments.gen_args_0.arg_0", "doc.question")[:1]
    add_metrics(log, _metric, settings)
    return log
