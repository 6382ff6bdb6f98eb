"""What `grade` and `collect` note in a log about its judge and its sample, as a pool keeps it."""

from collections.abc import Iterable

import numpy as np

from router_heads.data import manifest
from router_heads.data.importing.formats.answer_log import AGAINST, BY_A_JUDGE, JUDGE_CAVEAT, OWN_OUTCOME, SAMPLE_CAVEAT
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.outcomes import checked_outcomes
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing


def _distinct_texts(long: LongTable, column: str) -> list[str]:
    """Return the sorted, distinct texts that any model has in a column, without the blank one."""
    return sorted({text for table in long.tables if table.find(column) for text in table.texts(column)} - {""})


def judges_among(graded_by: Iterable[str]) -> list[str]:
    """Return the names of the judges in some cells of `graded_by`."""
    return sorted({cell.removeprefix(BY_A_JUDGE) for cell in graded_by if cell.startswith(BY_A_JUDGE)})


def judged_rows(table: Table) -> np.ndarray:
    """Flag the answers that a judge graded."""
    return np.char.startswith(table.texts_or_blank("graded_by").astype(str), BY_A_JUDGE)


def compared_against(long: LongTable) -> str | None:
    """Return the model with whose answers a judge compared the others, or None if each was graded by itself."""
    if not _distinct_texts(long, AGAINST):
        return None
    names = {
        name for table in long.tables for name in table.texts_or_blank(AGAINST)[table.texts_or_blank("graded_by") != ""]
    }
    if len(names) > 1:
        ways = listing(f"against {name}" if name else "by themselves" for name in sorted(names))
        raise InputError(f"The answers were graded in different ways ({ways}). Grade them all in one way.")
    return next(iter(names), None)


def judge_warnings(long: LongTable) -> list[str]:
    """Warn that the outcomes are model-labelled, where `grade` named a judge in `graded_by`."""
    judges = judges_among(_distinct_texts(long, "graded_by"))
    if not judges:
        return []
    warning = f"The outcomes are model-labelled, by {listing(judges)}, so quality here is that judge's opinion."
    if any(model.name in judges for model in long.models):
        warning += " It graded its own answers too, and may favour them."
    against = compared_against(long)
    meaning = [comparison_words(against)] if against else []
    return [" ".join([warning, *meaning, *_distinct_texts(long, JUDGE_CAVEAT)])]


def comparison_words(against: str) -> str:
    """Return a sentence on what quality means in a log that was graded against a model."""
    return (
        f"An answer scores 0 if it is worse than the answer of {against}, 50 if it is as good, and 100 if it is better."
    )


def sample_warnings(long: LongTable) -> list[str]:
    """Return why the requests that `collect` took from a gateway's log are no fair sample of its traffic."""
    return _distinct_texts(long, SAMPLE_CAVEAT)


def own_grade_columns(long: LongTable) -> dict[str, np.ndarray]:
    """Return the pool's columns for the user's grades, or none if the log has no such grades beside a judge's.

    Each model gets two: the user's grade, and whether a judge gave the outcome.
    """
    if not _distinct_texts(long, OWN_OUTCOME):
        return {}
    columns: dict[str, np.ndarray] = {}
    for index, table in enumerate(long.tables):
        user_grades = checked_outcomes(table, OWN_OUTCOME) if table.find(OWN_OUTCOME) else np.full(len(table), np.nan)
        columns |= {f"{manifest.OWN_OUTCOME}_{index}": user_grades, f"{manifest.JUDGED}_{index}": judged_rows(table)}
    return columns
