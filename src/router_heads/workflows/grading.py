"""Adds outcomes to a log of answers."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

from router_heads.collecting.calling import Caller
from router_heads.collecting.estimate import estimates
from router_heads.collecting.models import require_callable
from router_heads.collecting.settings import CallSettings
from router_heads.errors import InputError
from router_heads.grading.answers import Answered, Grade, read_answers
from router_heads.grading.function import by_function
from router_heads.grading.judge import Judge
from router_heads.grading.reference import by_reference, reference_notes
from router_heads.grading.remembered import Remembered
from router_heads.grading.results import Graded, GradeDryRun, ModelGrades
from router_heads.importing.settings import ImportSettings
from router_heads.reports.csv_text import csv_text
from router_heads.storage.atomic import write_file
from router_heads.storage.lines import Line, only_writer, write_lines
from router_heads.upstreams.upstream import Upstream

VERDICT_TOKENS = 4
_FAILED_CALL = Grade(None, "", "the model gave no answer")


@dataclass(frozen=True)
class GradeSettings:
    """Each field is a flag of `grade`."""

    reference: str | None
    rule: str | None
    function: str | None
    judge: Upstream | None
    criterion: str | None

    def __post_init__(self) -> None:
        if not (self.reference or self.function or self.judge):
            raise InputError("Say how to grade: --reference COLUMN, --function module:name or --judge MODEL=BASE_URL.")
        if self.function and (self.judge or self.reference):
            raise InputError("--function grades alone. It gets every column, so it needs no --reference.")
        if self.rule and (self.judge or not self.reference):
            raise InputError("--rule is for grading by --reference alone.")
        if self.criterion and not self.judge:
            raise InputError("--criterion is for a --judge.")


def _check_out(source: Path, out: Path) -> None:
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out must end in .jsonl or .csv; got {out.name}.")
    if not out.exists():
        return
    with open(out, "rb") as file:
        first = file.readline()
    is_collected_log = out.resolve() == source.resolve() and b'"input_digest"' in first
    if b"graded_by" not in first and not is_collected_log:
        raise InputError(f"{out} exists and was not written by grade, so it is left alone. Name another.")


def _graded_row(row: Line, grade: Grade) -> Line:
    """The user's own outcomes are kept under another name."""
    own = [name for name in row if name.casefold() == "correct"]
    kept = {name: cell for name, cell in row.items() if name not in own and cell is not None}
    if own and "graded_by" not in row and row[own[0]] is not None:
        kept["earlier_correct"] = row[own[0]]
    outcome = grade.outcome
    if outcome in (0, 1):
        outcome = int(outcome)
    return kept | {"correct": outcome, "graded_by": grade.by or None}


def _write(out: Path, rows: Sequence[Line]) -> None:
    if out.suffix.lower() == ".jsonl":
        write_lines(out, rows)
        return
    frame = pd.DataFrame(rows, dtype=object)
    write_file(out, csv_text(frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)))


def _by_model(answers: Sequence[Answered], grades: Sequence[Grade]) -> dict[str, ModelGrades]:
    outcomes: dict[str, list[float | None]] = {}
    for answered, grade in zip(answers, grades, strict=True):
        model = str(answered.row.get("model") or "all")
        outcomes.setdefault(model, []).append(grade.outcome)
    models = {}
    for model, own in outcomes.items():
        known = [outcome for outcome in own if outcome is not None]
        accuracy = fmean(known) if known else None
        models[model] = ModelGrades(graded=len(known), missing=len(own) - len(known), accuracy=accuracy)
    return models


def grade(
    source: Path, out: Path, reading: ImportSettings, how: GradeSettings, calls: CallSettings
) -> Graded | GradeDryRun:
    """`reading` may name the `answer` and `text` columns, and a file of `inputs` with further ones."""
    _check_out(source, out)
    if how.judge:
        require_callable({how.judge.name: how.judge}, calls)
    elif calls.dry_run:
        raise InputError("--dry-run is for a --judge; other grading costs nothing.")
    with only_writer(out):
        rows = read_answers(source, reading, how.reference)
        remembered = Remembered(out)
        answers = [row for row in rows if row.answer is not None]
        notes = []
        if how.judge:
            judge = Judge(how.judge, how.criterion, calls, remembered, answers)
            jobs = judge.jobs()
            if calls.dry_run:
                expected = estimates(jobs, {how.judge.name: [VERDICT_TOKENS]})
                return GradeDryRun(spent=remembered.spent, estimates=expected)
            remembered.open()
            Caller(jobs, calls, remembered.spent, remembered.open_calls).run()
            given = judge.grades()
            notes = [f"The outcomes are model-labelled, by {how.judge.name}."]
        elif how.function:
            given = by_function(answers, how.function, remembered)
        else:
            given = [by_reference(answered, how.rule) for answered in answers]
            notes = reference_notes(answers, given)
        cut_off = sum(answered.row.get("finish_reason") == "length" for answered in answers)
        if cut_off:
            notes.append(f"{cut_off:,} answers were cut off at the limit of tokens, and are graded as they stand.")
        in_turn = iter(given)
        grades = [_FAILED_CALL if row.answer is None else next(in_turn) for row in rows]
        _write(out, [_graded_row(answered.row, own) for answered, own in zip(rows, grades, strict=True)])
    ways = Counter(own.by for own in grades if own.outcome is not None)
    causes = Counter(str(own.why_not) for own in grades if own.outcome is None)
    return Graded(
        log=str(out),
        rows=len(grades),
        graded_by=dict(ways),
        missing=dict(causes.most_common()),
        models=_by_model(rows, grades),
        spent=remembered.spent,
        notes=notes,
    )
