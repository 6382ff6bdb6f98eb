"""What columns are usually called, and which look like outcomes."""

import re
from collections.abc import Sequence

import numpy as np

from router_heads.errors import InputError
from router_heads.features import logprobs
from router_heads.features.messages import is_chat
from router_heads.importing.logs.log import Log
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.file import UserFile
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.table import Table

IDS = ("id", "sample_id", "question_id", "query_id", "doc_id", "uid", "index")
TEXTS = ("prompt", "question", "text", "input", "query", "messages")
CATEGORIES = ("category", "subject", "eval_name")
IMAGES = ("image", "image_path", "image_id")
OUTCOMES = ("correct", "is_correct", "hit", "acc", "accuracy", "exact_match", "score", "outcome")
LABELS = ("label", "target", "answer", "truth")
PREDICTIONS = ("prediction", "pred", "model_answer")
# A pair does not look for these, so that a table gives the pair that it always gave.
_POOL_IDS = ("prompt_id", "task_id", "example_id", "input_id", "custom_id")
_POOL_TEXTS = ("instruction", "problem", "conversation", "conversations", "chat")
_POOL_CATEGORIES = ("benchmark", "dataset", "topic", "task")
_POOL_MODELS = ("model_name", "model_id", "llm")
POOL_OUTCOMES = ("passed", "pass", "right", "solved")

DETAILS = {
    "answer": (
        *("response", "model_response", "completion", "generated_text", "generated_answer", "model_output"),
        *("model_outputs", "output", "reply", *PREDICTIONS),
    ),
    "logprob": tuple(logprobs.COLUMNS),
    "finish_reason": ("finish_reason", "stop_reason"),
    "cost": ("cost", "total_cost", "cost_usd", "inference_cost"),
    "input_tokens": ("input_tokens", "prompt_tokens", "usage.input_tokens", "usage.prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens", "usage.output_tokens", "usage.completion_tokens"),
}
HINTS = (*IDS, *TEXTS, *CATEGORIES, *OUTCOMES, "model", "small", "large")
_NEVER_OUTCOMES = {name_key(name) for name in (*IDS, *TEXTS, *CATEGORIES, *LABELS, "confidence", "group", "sample")}
_SAMPLED_ROWS = 500


def _usual_text(table: Table) -> list[str]:
    """`messages` may also be a count."""
    column = table.find(*TEXTS)
    if column is None:
        return []
    if name_key(column) == "messages" and not any(is_chat(structure(cell)) for cell in table.first_cells(column)):
        return []
    return [column]


def _nested(table: Table, *names: str) -> list[str]:
    """The column with one of these names inside an object, as `request.model`, if there is just one."""
    found = [column for column in table.columns if "." in column and name_key(column.rpartition(".")[2]) in names]
    return found if len(found) == 1 else []


def usual_log(file: UserFile, settings: ImportSettings, format: str) -> Log:
    """A table read by its columns' names. Adapters start from this."""
    table = file.table
    log = Log(file.path, table, format, table.find(*IDS), _usual_text(table), table.find(*CATEGORIES))
    log.model_column = table.find("model")
    log.outcomes = table.present(*OUTCOMES)
    if settings.pool:
        log.fair = next(iter(outcome_like(table, table.present("fair"))), None)
        log.id = log.id or table.find(*_POOL_IDS)
        log.text = log.text or table.present(*_POOL_TEXTS)[:1]
        log.category = log.category or table.find(*_POOL_CATEGORIES)
        log.model_column = log.model_column or table.find(*_POOL_MODELS)
        log.outcomes += table.present(*POOL_OUTCOMES)
        log.text = log.text or _nested(table, "prompt", "question", "messages")
        log.model_column = log.model_column or next(iter(_nested(table, "model")), None)
        log.outcomes = log.outcomes or _nested(table, *OUTCOMES, *POOL_OUTCOMES)
    return log


def sampled_outcomes(table: Table, name: str, scale: Sequence[float] | None = None) -> np.ndarray:
    """The filled cells of a sample of a column as outcomes, with NaN for each that is none."""
    if table.column(name).bulky:
        return np.full(1, np.nan)
    sample = table.sample(name, np.unique(np.linspace(0, len(table) - 1, _SAMPLED_ROWS).astype(int)))
    if any(isinstance(cell, str | bytes) and len(cell) > 10_000 for cell in sample.column(name).cells.values.raw):
        return np.full(1, np.nan)
    values, unreadable = sample.parse(name, words=True)
    return sample.outcomes(name, scale)[unreadable | ~np.isnan(values)]


def outcome_like(
    table: Table,
    among: Sequence[str] | None = None,
    *,
    graded: bool = False,
    scale: Sequence[float] | None = None,
    share: float = 0.9,
) -> list[str]:
    """Columns with outcomes in this `share` of their filled cells. A stray cell is refused later, with its row."""
    found = []
    for name in table.columns if among is None else among:
        if name_key(name) in _NEVER_OUTCOMES or re.search(r"\||cost|confidence", name, re.IGNORECASE):
            continue
        try:
            values = sampled_outcomes(table, name, scale)
        except InputError:
            continue
        fits = ~np.isnan(values) if graded or scale else np.isin(values, (0, 1))
        if fits.any() and fits.mean() >= share:
            found.append(name)
    return found
