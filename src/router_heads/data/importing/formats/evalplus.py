"""EvalPlus: one JSON object, whose `eval` holds each task's attempts. It names neither the model nor the prompt."""

import math
import re
from collections.abc import Iterator
from typing import Any

from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import table_of
from router_heads.features.spelling import spelling_key

FORMAT = "EvalPlus"
_STATUSES = {"pass": 1.0, "success": 1.0, "fail": 0.0, "failed": 0.0, "timeout": 0.0, "timed out": 0.0}
_TEXT = "problem in the solution"
_BOTH = "base and plus pass"
_BASE = "base passes"
_SIGNATURE = re.compile(r"^def .{0,500}?:[ \t]*$", re.MULTILINE | re.DOTALL)
_DOCSTRING = re.compile(r"\s*r?(\"\"\"|''').*?\1", re.DOTALL)


def _problem(solution: str) -> str:
    """Return the first function's signature and docstring, without the model's code, or "" if it has no function."""
    signature = _SIGNATURE.search(solution)
    if not signature:
        return ""
    docstring = _DOCSTRING.match(solution, signature.end())
    return solution[signature.start() : (docstring or signature).end()]


def _attempts(results: Any) -> list[dict[str, Any]]:
    """Return a task's attempts as objects with a `base_status` and a `plus_status`.

    Up to EvalPlus 0.2.0, a task instead has a list of `[status, details]` under each of `base` and `plus`.
    """
    if isinstance(results, list):
        return results
    plus_attempts = results.get("plus") or [[None]] * len(results["base"])
    return [
        {"base_status": base[0], "plus_status": plus[0]}
        for base, plus in zip(results["base"], plus_attempts, strict=False)
    ]


def _passed(status: Any) -> float:
    """Return 1 for a status that means a pass, 0 for a failure, and NaN for one that EvalPlus does not write."""
    return _STATUSES.get(spelling_key(str(status)), math.nan)


def _records(tasks: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row for each attempt at each task, with its outcomes and, if it is there, its solution."""
    for task, results in tasks.items():
        for attempt in _attempts(results):
            base = _passed(attempt["base_status"])
            record = {"task_id": task, _BASE: base}
            if attempt.get("plus_status") is not None:
                # A failure of the base tests is 0 even if the other status is unknown.
                record[_BOTH] = base and base * _passed(attempt["plus_status"])
            if "solution" in attempt:
                record |= {"solution": attempt["solution"], _TEXT: _problem(attempt["solution"] or "") or task}
            yield record


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read EvalPlus's results, averaged over each task's attempts, or return None for another format."""
    document = file.document or {}
    if not (isinstance(document.get("eval"), dict) and "hash" in document):
        return None
    table = table_of(_records(document["eval"]), file.name)
    log = Log(file.path, table, FORMAT, "task_id", table.present(_TEXT), compared=[])
    log.outcomes = table.present(_BOTH, _BASE)
    if table.find("solution"):
        log.details["answer"] = "solution"
    if settings.inputs is None:
        log.notes.append(
            "EvalPlus keeps no prompts, so the text is the signature and docstring in the first model's solution. "
            "--inputs with the benchmark's own file gives the real ones."
        )
    return average_repeats(log, ["task_id"])
