"""Grades by a user's function."""

import inspect
import logging
import numbers
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.storage.digests import digest, file_digest
from router_heads.storage.lines import Line, encoded
from router_heads.storage.process import import_function
from router_heads.traffic.collecting.caller import PROGRESS_SECONDS
from router_heads.traffic.grading.answers import Answered, Grade
from router_heads.traffic.grading.journal import GradeJournal

log = logging.getLogger(__name__)
MOST_ERRORS_AT_THE_START = 20
_NOT_SHOWN = ("correct", "earlier_correct", "graded_by", "fair")  # they change, and tell nothing about the answer


def _source_digest(function: Callable[..., Any]) -> str | None:
    """Return the digest of the file that defines a function, or None if it has no file."""
    path = getattr(inspect.getmodule(function), "__file__", None)
    return file_digest(Path(path)) if path else None


def _argument(answered: Answered) -> Line:
    """Return the row that the user's function gets: the answer's columns, with `prompt` and `response`."""
    shown = {name: cell for name, cell in answered.known.items() if name not in _NOT_SHOWN}
    return shown | {"prompt": answered.prompt, "response": answered.answer}


def _grade(value: Any, name: str, by: str) -> Grade:
    """Turn what the function `name` returned into a grade, and refuse a value that is no outcome."""
    if value is None:
        return Grade(None, by, "the function returned None")
    if not isinstance(value, numbers.Real | np.bool_) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must return True, False, a number from 0 to 1 or None; it gave {repr(value)[:80]}.")
    return Grade(float(value), by)


def by_function(answers: Sequence[Answered], name: str, journal: GradeJournal) -> list[Grade]:
    """Grade each answer with the user's function, whose `name` is written as `module:function`.

    The journal remembers a grade until the function's file changes.
    """
    function = import_function(name.replace(".py:", ":"), "function")
    version = [name, _source_digest(function)]
    by = f"function {name}"
    grades: list[Grade] = []
    errors = 0
    journal.open()
    last_progress = time.monotonic()
    for answered in answers:
        argument = _argument(answered)
        key = digest([version, digest(encoded(dict(sorted(argument.items()))))])
        if not journal.has(key):
            try:
                value = function(argument)
            except Exception as error:
                errors += 1
                grade = Grade(None, by, f"the function raised {type(error).__name__}: {str(error)[:100]}")
            else:
                grade = _grade(value, name, by)
            journal.add(key, grade)
        grades.append(journal.grades[key])
        if errors == len(grades) == MOST_ERRORS_AT_THE_START:
            raise InputError(
                f"For each of the first answers, {grades[0].why_not}. The function must take one argument, the row."
            )
        if time.monotonic() - last_progress > PROGRESS_SECONDS:
            last_progress = time.monotonic()
            log.info("%s of %s answers graded.", f"{len(grades):,}", f"{len(answers):,}")
    return grades
