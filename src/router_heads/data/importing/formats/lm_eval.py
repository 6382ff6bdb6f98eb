"""lm-evaluation-harness: a file for each model and task, with a key for each metric.

From 0.4.3 it is `MODEL/samples_TASK_DATE.jsonl`. Before, it is a JSON array called `MODELARGS_TASK.jsonl`.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import OUTCOMES, outcome_like, says_right
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import Reading, UserFile
from router_heads.data.importing.tables.table import Table
from router_heads.errors import DoubtError, InputError, listing, unknown

FORMAT = "lm-evaluation-harness"
TURN = 1  # after lmms-eval, whose files have the same keys and more
_NOT_METRICS = {"doc", "doc_id", "target", "arguments", "resps", "filtered_resps", "input", "token_counts"}
_NOT_METRICS |= {"doc_hash", "prompt_hash", "target_hash", "filter", "metrics", "submission"}
_PROMPT = "arguments.gen_args_0.arg_0"
_QUESTIONS = ("doc.question", "doc.query", "doc.problem", "doc.prompt")
_MERGED = "metrics of all subtasks"

# Takes a log and a key. Returns the metric's column, which it may add to the log's table, and whether higher is known
# to be right; or None if the key is no metric.
MetricReader = Callable[[Log, str], tuple[str, bool] | None]


def harness_log(file: UserFile, format: str) -> Log:
    """Return a log with what lm-evaluation-harness and lmms-eval have in common. It has no text or outcome yet."""
    table = file.table
    log = Log(file.path, table, format, "doc_id", category=table.find("doc.category", "doc.subject"))
    log.model_column = table.find("model")
    log.task = re.sub(r"^(.*_)?samples_|_\d{4}-\d\d-\d\dT.*$", "", file.path.stem)
    started = re.search(r"^\d{8}_\d{6}|\d{4}-\d\d-\d\dT.*$", file.path.stem)
    log.run = started[0] if started else ""
    log.ids_restart = True
    log.task_is_category = True
    log.references = table.present("target")
    log.compared = table.present(*_QUESTIONS)[:1] or None  # the prompt holds each model's own chat template
    if table.find("doc_hash") and len(table.first_cells("doc_hash")) > 1:  # lmms-eval writes one hash for all
        log.input_hash = "doc_hash"
    for name in ("resps.0.0", "filtered_resps.0", "filtered_resps"):
        if table.find(name):
            if all(isinstance(cell, str) for cell in table.first_cells(name)):  # not the choices' likelihoods
                log.details["answer"] = name
            break
    return log


def number_metric(log: Log, key: str) -> tuple[str, bool] | None:
    """Return the column of a metric, and whether higher is known to be right.

    The metric may be a number, or an object with a score. Return None if the key has no column that looks like an
    outcome.
    """
    names = [name for name in (key, *(f"{key}.{part}" for part in OUTCOMES)) if name in log.table.columns]
    scored = outcome_like(log.table, names, graded=True)
    return (scored[0], says_right(scored[0]) or scored[0] in OUTCOMES) if scored else None


def add_metrics(log: Log, read_metric: MetricReader, settings: ImportSettings) -> None:
    """Set the log's outcomes to the metrics that are known to be higher for a right answer, the likeliest first.

    The other metrics become doubtful. If there are several known metrics but no row has two, each belongs to a subtask,
    and they are merged into one column.
    """
    keys = dict.fromkeys(name.split(".")[0] for name in log.table.columns)
    metrics = dict(filter(None, [read_metric(log, key) for key in keys if key not in _NOT_METRICS]))
    log.doubtful = [name for name, is_known in metrics.items() if not is_known]
    log.doubt = "none of its metrics is known to be higher for a right answer"
    values = {name: log.table.outcomes(name) for name, is_known in metrics.items() if is_known}
    is_scored = {name: ~np.isnan(column) for name, column in values.items()}
    if len(values) > 1 and np.sum(list(is_scored.values()), axis=0).max() == 1:
        log.table = log.table.with_column(_MERGED, np.fmax.reduce(list(values.values())))
        log.outcomes = [_MERGED]
        return
    # First come the metrics that at least 90% of rows have, then those with a usual name, then accuracies.
    log.outcomes = sorted(
        values, key=lambda name: (is_scored[name].mean() < 0.9, name not in OUTCOMES, "acc" not in name, name)
    )
    if len(values) > 1 and not settings.outcome:
        log.notes.append(f"The outcome is {log.outcomes[0]!r}, of {listing(log.outcomes)}; --outcome chooses another.")


def _filter_names(table: Table, wanted: str | None) -> np.ndarray | None:
    """Return the name of each row's filter, or None if the rows show no filters.

    Before 0.4.6 the rows of several filters are there, but unnamed. They are then called 1, 2 and so on, and the user
    must choose one.
    """
    if table.find("filter"):
        return table.texts("filter")
    ids = pd.Series(table.texts("doc_id"))
    counts = ids.value_counts()
    if counts.min() < 2 or counts.min() != counts.max():
        return None
    if wanted is None:
        raise DoubtError(
            f"{table.source} has each document {counts.max()} times, once for each of its task's filters, and does "
            "not name them.",
            [["--filter", str(number + 1)] for number in range(counts.max())],
        )
    return (ids.groupby(ids).cumcount() + 1).astype(str).to_numpy(object)


def keep_one_filter(log: Log, wanted: str | None) -> None:
    """Keep only the rows of the wanted filter, by default the first by name. A task with one filter is unchanged."""
    names = _filter_names(log.table, wanted)
    filters = [] if names is None else sorted(set(names))
    if len(filters) < 2:
        return
    if wanted not in (None, *filters):
        raise unknown(f"filter in {log.table.source}", wanted, filters)
    log.table = log.table.take(np.flatnonzero(names == (wanted or filters[0])))
    if not wanted:
        log.notes.append(f"The filter is {filters[0]!r}, out of {listing(filters)}; --filter chooses another.")


def _listed_tasks(results: Path) -> list[str]:
    """Return the tasks that a `results.json` lists, or an empty list if it is missing or unreadable."""
    try:
        document = UserFile(results, Reading()).document if results.is_file() else None
    except InputError:
        return []
    return [str(task) for key in ("configs", "results") for task in (document or {}).get(key) or ()]


def _name_old_file(log: Log) -> None:
    """Set the log's task, run and model from a file name of before 0.4.3, `MODELARGS_TASK.jsonl`.

    The task is one that `results.json` lists, or else what follows the last argument's value.
    """
    stem = log.path.stem
    tasks = [task for task in _listed_tasks(log.path.with_name("results.json")) if stem.endswith(f"_{task}")]
    log.task = max(tasks, key=len, default=stem.rpartition("__")[2].partition("_")[2]) or stem
    log.run = stem.removesuffix(f"_{log.task}")
    model_match = re.search(r"(?:pretrained|model)__([^,]+)", log.run)
    log.model = model_match[1] if model_match else None


def _prompt(table: Table) -> list[str]:
    """Return a list with the column that holds the prompt, or an empty list if there is none."""
    if table.find(_PROMPT) and not all(isinstance(cell, str) for cell in table.first_cells(_PROMPT)):
        return table.present(f"{_PROMPT}.0")  # for an API, a list that holds the chat as JSON
    return table.present(_PROMPT, "arguments.0.0", *_QUESTIONS)[:1]


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a file of lm-evaluation-harness's samples, or return None for another format."""
    if not file.table.has("doc_id", "filtered_resps"):
        return None
    log = harness_log(file, FORMAT)
    if "__" in file.path.stem and "samples_" not in file.path.stem:
        _name_old_file(log)
    keep_one_filter(log, settings.filter)
    log.text = _prompt(log.table)
    add_metrics(log, number_metric, settings)
    return log
