"""Inspect AI: one task and model, as a JSON object or as a zip of a header and a file for each sample and epoch."""

from collections.abc import Iterable, Iterator
from typing import Any

from router_heads.data.importing.column_names import says_right, says_wrong
from router_heads.data.importing.formats.mmlu_pro import with_options
from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.archives import (
    ZIP,
    member_names,
    read_members,
    reading_as,
    require_modest_archive,
)
from router_heads.data.importing.tables.cells import at_path
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import table_of
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.tables.text import MAX_FILE_BYTES
from router_heads.errors import InputError, listing
from router_heads.protocol.prices import TOKEN_COLUMNS
from router_heads.storage.documents import parse_json
from router_heads.wire.chat import content_text

FORMAT = "Inspect AI"
ARCHIVE = ".eval"
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_SCORERS = ("choice", "answer", "pattern", "model_graded_qa", "model_graded_fact")  # besides those that say "match"
_CACHE_READ = "input_tokens_cache_read"
_CACHE_WRITE = "input_tokens_cache_write"


def _scores(sample: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the column name and value of each of a sample's scores. A score that is an object gives one per key."""
    for scorer, score in (sample.get("scores") or {}).items():
        if isinstance(score["value"], dict):
            yield from ((f"scores.{scorer}.{key}", value) for key, value in score["value"].items())
        else:
            yield f"scores.{scorer}", score["value"]


def _tokens(usage: dict[str, Any]) -> dict[str, int | None]:
    """Return the token counts of one of Inspect's usage objects, with cached tokens counted as part of the input.

    Inspect's counts default to 0, so a usage without input tokens is unknown. Reasoning may be only in the total.
    """
    inputs = usage.get("input_tokens") or 0
    outputs = usage.get("output_tokens")
    cache_tokens = (usage.get(_CACHE_READ) or 0) + (usage.get(_CACHE_WRITE) or 0)
    # Inspect counts the cache beside the input. Its earlier releases included it for OpenAI, which the total shows.
    rest_of_total = (usage.get("total_tokens") or 0) - inputs - (outputs or 0)
    input_includes_cache = cache_tokens <= inputs and rest_of_total in (0, usage.get("reasoning_tokens"))
    if not input_includes_cache:
        inputs += cache_tokens
    if not inputs:
        return {"output_tokens": outputs or None}
    if usage.get("total_tokens"):
        outputs = max(outputs or 0, usage["total_tokens"] - inputs)
    return {
        "input_tokens": inputs,
        "output_tokens": outputs,
        "cached_tokens": usage.get(_CACHE_READ),
        "cache_write_tokens": usage.get(_CACHE_WRITE),
        "reasoning_tokens": usage.get("reasoning_tokens"),
    }


def _results(sample: dict[str, Any], model: str) -> dict[str, Any]:
    """Return whichever a sample has of the answer, finish reason, log-probabilities, cost and token counts.

    The usage covers all calls of the task's model, and none of a grader's.
    """
    choice = at_path(sample, ["output", "choices", "0"]) or {}
    usage = at_path(sample, ["model_usage", model]) or at_path(sample, ["output", "usage"]) or {}
    tokens = at_path(choice, ["logprobs", "content"])
    fields = {
        "response": content_text(at_path(choice, ["message", "content"])) if choice else None,
        "finish_reason": choice.get("stop_reason"),
        "logprobs": [token["logprob"] for token in tokens] if tokens else None,
        "cost": usage.get("total_cost"),
        **_tokens(usage),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _records(samples: Iterable[dict[str, Any]], model: str, lettered: set[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each sample, and add to `lettered` the name of each score that is a letter grade, such as C."""
    for sample in samples:
        prompt = sample["input"]
        choices = sample.get("choices")
        if choices and isinstance(prompt, str):
            prompt = with_options(prompt, choices)
        elif choices:
            prompt = [*prompt, {"role": "user", "content": with_options("", choices)}]
        record = {"id": sample["id"], "input": prompt, "target": sample.get("target"), **_results(sample, model)}
        for name, value in _scores(sample):
            if isinstance(value, str) and value in _GRADES:
                lettered.add(name)
                value = _GRADES[value]
            record[name] = value
        yield record | {"metadata": sample.get("metadata") or None}


def _choose_outcome(log: Log, lettered: set[str]) -> None:
    """Set the log's outcomes to the scores that are known to be higher for a right answer, if they all agree.

    Otherwise record the candidates and the reason for the doubt, so that the user can choose.
    """
    scores = [name for name in log.table.columns if name.startswith("scores.")]
    recognised = [
        name
        for name in scores
        if not says_wrong(name) and (name in lettered or says_right(name) or name.removeprefix("scores.") in _SCORERS)
    ]
    distinct_outcomes = {log.table.outcomes(name).tobytes() for name in recognised}
    if len(distinct_outcomes) == 1:
        log.outcomes = recognised
        log.doubtful = [name for name in scores if name not in recognised]
        return
    log.doubtful = recognised or scores
    log.doubt = "none of its scores is known to be higher for a right answer" if scores else "it has not been scored"
    if recognised:
        log.doubt = f"its scorers, {listing(recognised)}, disagree"


def _log(file: UserFile, header: dict[str, Any], samples: Iterable[dict[str, Any]]) -> Log:
    """Return the log of one run, from its header and samples, averaged over each sample's epochs."""
    model = str(header["eval"]["model"])
    lettered: set[str] = set()
    table: Table = table_of(_records(samples, model, lettered), file.name)
    log = Log(file.path, table, FORMAT, "id", ["input"], table.find("metadata.category", "metadata.subject"))
    log.model = model
    log.task = str(header["eval"]["task"])
    log.run = str(header["eval"].get("created", ""))
    log.ids_restart = True
    log.task_is_category = True
    log.references = ["target"]
    log.cost_unit = "USD"
    if header.get("status") != "success":
        log.notes.append(f"{file.name} comes from a run that did not finish.")
    _choose_outcome(log, lettered)
    log.details = {role: role for role in ("cost", *TOKEN_COLUMNS) if table.find(role)}
    return average_repeats(log, ["id"])


def _from_archive(file: UserFile) -> Log:
    """Read a `.eval` zip. Its header is `header.json`, or else the start of its journal."""

    def parsed_members(names: list[str]) -> Iterator[Any]:
        for name, content in read_members(file.stored, names):
            yield parse_json(content.decode(), f"{file.name}/{name}")

    require_modest_archive(file.stored, file.name, MAX_FILE_BYTES)
    names = member_names(file.stored)
    headers: list[str] = [name for name in ("header.json", "_journal/start.json") if name in names]
    if not headers:
        raise InputError(f"{file.name} has no header.json, so it is not an Inspect log.")
    samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    return _log(file, next(parsed_members(headers)), parsed_members(samples))


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read an Inspect log, zipped or as one JSON object, or return None for another format."""
    if file.start == ZIP and file.path.suffix.lower() == ARCHIVE:
        with reading_as("Inspect log", file.name):
            return _from_archive(file)
    document = file.document or {}
    if not (isinstance(document.get("eval"), dict) and {"task", "model"} <= document["eval"].keys()):
        return None
    return _log(file, document, document.get("samples") or ())
