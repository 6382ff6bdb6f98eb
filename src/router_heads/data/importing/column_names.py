"""What a column holds, as its name and a sample of its cells tell: an id, a text, an outcome or something else."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import name_key, structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError
from router_heads.features import logprobs
from router_heads.wire.logged import is_chat, is_text_setting

# The usual names of each kind of column.
IDS = ("id", "sample_id", "question_id", "query_id", "doc_id", "uid", "index")
TEXTS = ("prompt", "question", "text", "input", "query", "messages")
_CATEGORIES = ("category", "subject", "eval_name")
REQUEST_HOLDERS = ("request", "body", "params")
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

# The usual names of a model's other columns, by role.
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
HINTS = (*IDS, *TEXTS, *_CATEGORIES, *OUTCOMES, "model", "small", "large")
_NEVER_OUTCOMES = {name_key(name) for name in (*IDS, *TEXTS, *_CATEGORIES, *LABELS, "confidence", "group", "sample")}
_SAMPLED_ROWS = 500

# The words of a name which say that higher is right, that lower is, or that the column is some kind of grade.
_RIGHT_WORDS = {"acc", "accuracy", "correct", "match", "em", "exact", "pass", "passed", "hit", "f1", "anls"}
_RIGHT_WORDS |= {"relaxed", "contains", "includes", "verify", "right", "solved"}
_WRONG_WORDS = {"error", "errors", "err", "wrong", "incorrect", "fail", "failed", "failure", "mistake", "loss"}
_WRONG_WORDS |= {"distance", "wer", "cer", "brier", "toxic", "toxicity", "hallucinated", "hallucination"}
_WRONG_WORDS |= {"refused", "refusal", "timeout", "not"}
_GRADE_WORDS = {"score", "reward", "grade", "rating", "outcome", "success", "resolved"}

# The words of a name which say that the column is a setting, a row's number, a count or a measurement.
_SAMPLING = {("top", "p"), ("top", "k"), ("min", "p"), ("typical", "p"), ("do", "sample"), ("best", "of")}
_SETTINGS = {"temperature", "penalty", "topp", "topk", "beams", "fewshot", "stream", "config", "configs", "settings"}
_SETTINGS |= {"params", "parameters", "kwargs", "hyperparameters"}
_NUMBERS = {"trial", "trials", "epoch", "epochs", "attempt", "attempts", "repeat", "repetition", "replicate", "fold"}
_NUMBERS |= {"iteration", "shard", "index", "idx", "id", "num", "number"}
_COUNTS = {"count", "counts", "instances", "calls", "retries", "tries", "length", "len", "token", "tokens", "usage"}
_MEASUREMENTS = {"cost", "costs", "price", "usd", "spend", "latency", "duration", "elapsed", "time", "runtime", "ms"}
_MEASUREMENTS |= {"seconds", "secs", "ttft", "timestamp", "tstamp", "cached", "truncated", "timeout", "logprob"}
_MEASUREMENTS |= {"logprobs", "variance", "std", "stddev", "stderr", "squared", "difficulty"}
_NO_OUTCOME_WORDS = _SETTINGS | _NUMBERS | _COUNTS | _MEASUREMENTS
# These count only as a whole name, since they also appear in models' names: `qwen-max`, `step-2`, `llama-5-shot`.
_NO_OUTCOME_NAMES = {"n", "k", "temp", "seed", "random_seed", "sample", "samples", "sample_no", "run", "rep", "try"}
_NO_OUTCOME_NAMES |= {"step", "steps", "turn", "turns", "round", "rollout", "shot", "shots", "batch", "rank", "version"}
_NO_OUTCOME_NAMES |= {"sum", "mean", "min", "max", "total", "weight", "split"}


def name_words(name: str) -> set[str]:
    """Return the words of a column's name in lower case, cut at punctuation and underscores."""
    return set(re.split(r"[\W_]+", name.casefold()))


def says_wrong(name: str) -> bool:
    """Tell whether a column's name says that a high value is a wrong answer."""
    return bool(name_words(name) & _WRONG_WORDS)


def says_right(name: str) -> bool:
    """Tell whether a column's name says that a high value is a right answer.

    Of a tool's metrics, only such a one is taken as an outcome unasked.
    """
    return bool(name_words(name) & _RIGHT_WORDS) and not says_wrong(name)


def says_no_outcome(name: str) -> bool:
    """Tell whether a column is named as a setting, a row's number, a count or a measurement of the call."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    if not words:
        return False
    if words[0] in ("n", "num", "number", "total") and len(words) > 1 and words[-1] not in _GRADE_WORDS:
        return True
    if words[-1] in _RIGHT_WORDS | _GRADE_WORDS:  # as in `token_f1` or `first_trial_score`
        return False
    last_part = name.rpartition(".")[2].casefold()
    is_sampling = any(pair in _SAMPLING for pair in pairwise(words))
    return is_sampling or last_part in _NO_OUTCOME_NAMES or not _NO_OUTCOME_WORDS.isdisjoint(words)


def _usual_text(table: Table) -> list[str]:
    """Return the column of prompts in a list, which is empty if no column has a usual name for it.

    `messages` is passed over where it is a count, and `text` where it is the setting of a request of Responses.
    """
    column = table.find(*TEXTS)
    if column is None:
        return []
    if name_key(column) == "text" and any(is_text_setting(structure(cell)) for cell in table.first_cells(column)):
        return table.present("input") or [column]
    if name_key(column) == "messages" and not any(is_chat(structure(cell)) for cell in table.first_cells(column)):
        return []
    return [column]


def _nested_column(table: Table, *names: str) -> list[str]:
    """Return in a list the only nested column with one of these names, as `request.model`. Of several, return none."""
    matches = [column for column in table.columns if "." in column and name_key(column.rpartition(".")[2]) in names]
    return matches if len(matches) == 1 else []


def held_conversation(table: Table) -> list[str]:
    """Return in a list the column with the conversation inside each row's request object, as `request.messages`.

    The list is empty if there is no such column.
    """
    return table.present(*(f"{holder}.{name}" for holder in REQUEST_HOLDERS for name in ("messages", "input")))[:1]


def usual_log(file: UserFile, settings: ImportSettings, format: str) -> Log:
    """Return a table as a `Log`, with each role given to the column that has a usual name for it.

    Adapters start from this.
    """
    table = file.table
    log = Log(file.path, table, format, table.find(*IDS), _usual_text(table), table.find(*_CATEGORIES))
    log.model_column = table.find("model")
    log.outcomes = table.present(*OUTCOMES)
    if settings.pool:
        log.fair = next(iter(outcome_like(table, table.present("fair"))), None)
        log.id = log.id or table.find(*_POOL_IDS)
        log.text = log.text or table.present(*_POOL_TEXTS)[:1]
        log.category = log.category or table.find(*_POOL_CATEGORIES)
        log.model_column = log.model_column or table.find(*_POOL_MODELS)
        log.outcomes += table.present(*POOL_OUTCOMES)
        log.text = log.text or _nested_column(table, "prompt", "question", "messages") or held_conversation(table)
        log.model_column = log.model_column or next(iter(_nested_column(table, "model")), None)
        log.outcomes = log.outcomes or _nested_column(table, *OUTCOMES, *POOL_OUTCOMES)
    return log


def sampled_outcomes(table: Table, name: str, scale: Sequence[float] | None = None) -> np.ndarray:
    """Return the filled cells of a sample of a column as outcomes, with NaN for each that is no outcome."""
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
    """Return the columns that hold outcomes in at least this `share` of their sampled, filled cells.

    An outcome is 0 or 1 or, with `graded` or a `scale`, also a value between. `among` limits which columns are tried. A
    stray cell is refused later.
    """
    columns = []
    for name in table.columns if among is None else among:
        if name_key(name) in _NEVER_OUTCOMES or re.search(r"\||cost|confidence", name, re.IGNORECASE):
            continue
        try:
            values = sampled_outcomes(table, name, scale)
        except InputError:
            continue
        fits = ~np.isnan(values) if graded or scale else np.isin(values, (0, 1))
        if fits.any() and fits.mean() >= share:
            columns.append(name)
    return columns
