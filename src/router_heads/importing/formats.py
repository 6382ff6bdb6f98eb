"""Recognises the tool that wrote a table, and says which of its columns mean what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.reading import read_table
from router_heads.importing.tables.table import Table, same_answers
from router_heads.protocol.branches import QUESTION_PARTS

IDS = ("id", "sample_id", "question_id", "query_id", "doc_id", "uid", "index")
TEXTS = ("prompt", "question", "text", "input", "query")
CATEGORIES = ("category", "subject", "eval_name")
IMAGES = ("image", "image_path", "image_id")
OUTCOMES = ("correct", "is_correct", "hit", "acc", "accuracy", "exact_match", "score", "outcome")
LABELS = ("label", "target", "answer", "truth")
SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson")
_HARNESS_FIELDS = {"doc", "doc_id", "target", "arguments", "resps", "filtered_resps", "input", "token_counts"}
_PREDICTION_FIELDS = (
    ("parsed_pred", "answer"),
    ("pred", "answer"),
    ("prediction", "ground_truth"),
    ("pred_answer", "answer"),
)


@dataclass
class Log:
    """One file, with the defaults of its format. A flag overrides each of them."""

    table: Table
    format: str = "table"
    id: str | None = None
    text: list[str] = field(default_factory=list)
    category: str | None = None
    outcomes: list[str] = field(default_factory=list)  # of the one model that the file is about; the best guess first
    models: list[str] = field(default_factory=list)  # a wide table's column for each model
    notes: list[str] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return Path(self.table.sources[0])

    def cost_column(self, model: str) -> str | None:
        return self.table.find(f"{model}|total_cost")


def outcome_like(table: Table, *, graded: bool = False) -> list[str]:
    """Columns whose filled cells are nearly all outcomes. A stray cell is refused later, with its row."""
    taken = {name_key(name) for name in (*IDS, *TEXTS, *CATEGORIES, *LABELS, "confidence", "group", "sample")}
    sample = table.take(np.unique(np.linspace(0, len(table) - 1, 500).astype(int)))
    found = []
    for name in table.columns:
        if name_key(name) not in taken and not re.search(r"\||cost|confidence", name, re.IGNORECASE):
            try:
                values, unreadable = sample.parse(name, words=True)
            except InputError:
                continue
            fits = (values >= 0) & (values <= 1) if graded else np.isin(values, (0, 1))
            if fits.any() and fits.sum() >= 0.9 * (unreadable | ~np.isnan(values)).sum():
                found.append(name)
    return found


def _present(table: Table, *names: str) -> list[str]:
    return [found for name in names if (found := table.find(name))]


def _harness_metrics(log: Log) -> None:
    """Each metric key as a column of outcomes. lmms-eval's may be objects, with a score or a prediction and answer."""
    table = log.table
    keys = [key for key in dict.fromkeys(name.split(".")[0] for name in table.columns) if key not in _HARNESS_FIELDS]
    graded, metrics = set(outcome_like(table, graded=True)), {}
    for key in keys:
        if scored := [name for name in (key, *(f"{key}.{part}" for part in OUTCOMES)) if name in graded]:
            metrics[scored[0]] = table.outcomes(scored[0])
            continue
        for fields in _PREDICTION_FIELDS:
            if len(columns := _present(table, *(f"{key}.{part}" for part in fields))) == 2:
                said, truth = map(table.texts, columns)
                metrics[key] = np.where(truth == "", np.nan, same_answers(said, truth))
                log.table = log.table.with_column(key, metrics[key])
                break
    if len(metrics) > 1 and ((~np.isnan(list(metrics.values()))).sum(axis=0) <= 1).all():
        log.table = log.table.with_column("metrics of all subtasks", np.fmax.reduce(list(metrics.values())))
        metrics = {"metrics of all subtasks": np.empty(0)}
    log.outcomes = sorted(metrics, key=lambda name: (name not in OUTCOMES, "acc" not in name, name))
    if len(metrics) > 1:
        log.notes.append(f"The outcome is {log.outcomes[0]!r}, of {listing(log.outcomes)}; --outcome chooses another.")


def _harness(table: Table, wanted_filter: str | None) -> Log:
    prompt = _present(table, "arguments.gen_args_0.arg_0")
    text = _present(table, "input") or prompt
    log = Log(table, "lm-evaluation-harness" if text == prompt else "lmms-eval", "doc_id", text)
    log.category = table.find("doc.category", "doc.subject")
    if table.find("filter"):
        filters = sorted(set(column := table.texts("filter")))
        if wanted_filter not in (None, *filters):
            raise unknown(f"filter in {table.source}", wanted_filter, filters)
        log.table = table.take(np.flatnonzero(column == (wanted_filter or filters[0])))
        if len(filters) > 1 and not wanted_filter:
            log.notes.append(f"The filter is {filters[0]!r}, of {listing(filters)}; --filter chooses another.")
    _harness_metrics(log)
    return log


def recognise(table: Table, wanted_filter: str | None = None) -> Log:
    if table.find("doc_id") and table.find("filtered_resps"):
        return _harness(table, wanted_filter)
    log = Log(table, "table", table.find(*IDS), _present(table, *TEXTS)[:1], table.find(*CATEGORIES))
    if models := [name for name in table.columns if "|" not in name and log.cost_column(name)]:
        log.format, log.models = "RouterBench", models
    elif table.find("index") and table.find("prediction") and table.find("question") and table.find("hit", "score"):
        log.format, log.id, log.outcomes = "VLMEvalKit", table.find("index"), _present(table, "hit", "score")
        log.text = _present(table, *QUESTION_PARTS)
    else:
        log.outcomes = _present(table, *OUTCOMES)
        if table.find("prompt") and not log.id and not log.outcomes and len(models := outcome_like(table)) > 1:
            log.format, log.models = "RouteLLM", models
    return log


def read_logs(
    sources: Sequence[object], hints: Sequence[str], sheet: str | None, wanted_filter: str | None = None
) -> list[Log]:
    """A folder stands for the tables in it."""
    files: list[object] = []
    for source in sources:
        if isinstance(source, str | Path) and Path(source).is_dir():
            inside = [
                p for p in sorted(Path(source).iterdir()) if p.suffix.lower() in SUFFIXES and p.name[0] not in ".~"
            ]
            if not inside:
                raise InputError(f"The folder {source} holds no table ({', '.join(SUFFIXES)}).")
            files += inside
        else:
            files.append(source)
    paths = [Path(file).resolve() for file in files if isinstance(file, str | Path)]
    if len(set(paths)) < len(paths):
        raise InputError(f"{next(path for path in paths if paths.count(path) > 1)} is given twice.")
    known = [*hints, *IDS, *TEXTS, *CATEGORIES, *OUTCOMES, "model", "small", "large"]
    return [recognise(read_table(file, known, sheet), wanted_filter) for file in files]
