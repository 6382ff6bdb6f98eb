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
_PREDICTIONS = (("pred", "answer"), ("prediction", "ground_truth"), ("pred_answer", "answer"))
# Of MME (once misspelt), MMStar and MM-Vet. Their names do not say so, but higher is right.
_SCORES = {"mme_perception_score", "mme_percetion_score", "mme_cognition_score", "average", "gpt_eval_score"}


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value


def _open_answer(value: Any) -> float | str:
    text = str(value).strip()
    try:
        return round(float(text.replace(",", "")), 2)
    except ValueError:
        return text.lower()


def _holds(said: float | str, truth: float | str) -> bool:
    """A number must be equal, and a text may stand inside the prediction; a lone letter only beside a space."""
    if not (isinstance(said, str) and isinstance(truth, str)):
        return said == truth
    if len(truth) == 1:
        return said == truth or f" {truth}" in said or f"{truth} " in said
    return truth in said


def _mmmu_verdict(prediction: Any, answer: Any, question_type: str) -> float:
    """As MMMU judges: right if any candidate fits any true answer."""
    candidates = list(_flat(prediction))
    truths = [truth for truth in _flat(answer) if truth != ""]
    if not truths:
        return np.nan
    if question_type in ("", "multiple-choice"):
        return float(
            bool({cell_text(said).casefold() for said in candidates} & {cell_text(t).casefold() for t in truths})
        )
    return float(any(_holds(_open_answer(said), _open_answer(truth)) for said in candidates for truth in truths))


def _metric(log: Log, key: str) -> tuple[str, bool] | None:
    table = log.table
    own = set(log.table.columns)
    if f"{key}.true_false" in own:
        return f"{key}.true_false", True
    number = number_metric(log, key)
    if number:
        return number[0], number[1] or key in _SCORES
    if {f"{key}.parsed_pred", f"{key}.answer"} <= own:
        types = table.texts(f"{key}.question_type") if f"{key}.question_type" in own else [""] * len(table)
        said, truth = (table.mapped(f"{key}.{part}", structure) for part in ("parsed_pred", "answer"))
        log.is_corrected = True
        log.table = table.with_column(key, np.array(list(map(_mmmu_verdict, said, truth, types))))
        return key, True
    for parts in _PREDICTIONS:
        if {f"{key}.{part}" for part in parts} <= own:
            said, truth = (table.texts(f"{key}.{part}") for part in parts)
            log.table = table.with_column(key, np.where(truth == "", np.nan, same_answers(said, truth)))
            return key, True
    return None


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    table = file.table
    if not table.has("doc_id", "filtered_resps"):
        return None
    judged = tuple(f".{part}" for part in ("parsed_pred", "true_false", *(said for said, _ in _PREDICTIONS)))
    has_objects = any(name.endswith(judged) and not name.startswith("doc.") for name in table.columns)
    if not (table.find("input") or has_objects):
        return None
    log = harness_log(file, FORMAT)
    if table.find("filter"):
        keep_one_filter(log, settings.filter)
    log.text = table.present("input", "arguments.gen_args_0.arg_0", "doc.question")[:1]
    add_metrics(log, _metric, settings)
    return log
