"""Adds outcomes to a log of answers."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import pandas as pd

from router_heads.data.importing.formats.answer_log import AGAINST, JUDGE_CAVEAT, JUDGE_COST, LEFT_UNGRADED, OWN_OUTCOME
from router_heads.data.importing.settings import ImportSettings
from router_heads.errors import InputError
from router_heads.reports.csv_text import csv_text
from router_heads.reports.traffic_text import MOST_CAUSES
from router_heads.storage.atomic import write_file
from router_heads.storage.lines import Line, only_writer, write_lines
from router_heads.storage.text import counted
from router_heads.traffic.collecting.caller import CallSettings, require_callable
from router_heads.traffic.grading.answers import Answered, Answers, Grade, outside_the_sample, read_answers
from router_heads.traffic.grading.differing import RESULT, left_ungraded
from router_heads.traffic.grading.function import by_function
from router_heads.traffic.grading.journal import GradeJournal
from router_heads.traffic.grading.own_grades import compare_with_judge, own_outcomes
from router_heads.traffic.grading.questions import AS_GOOD, BETTER, WORSE
from router_heads.traffic.grading.reference import by_reference, with_lettered_references
from router_heads.traffic.grading.results import Graded, GradeDryRun, ModelGrades
from router_heads.wire import chat
from router_heads.workflows.judging import BEYOND_THE_LIMIT, Judged, JudgeSettings, Judging

_COMPARISONS = {"worse": WORSE, "as_good": AS_GOOD, "better": BETTER}
_FEWEST_FOR_A_PATTERN = 30  # answers, from which it is odd that a judge gives all the same grade
_FAILED_CALL = Grade(None, "", "the model gave no answer")
_SPARED = Grade(None, "", "it needs no grade")  # for an answer that --only-differing leaves ungraded


@dataclass(frozen=True)
class GradeSettings:
    """How answers are graded: by a reference, a function or a judge. Each field is a flag of `grade`."""

    reference: str | None
    rule: str | None
    function: str | None
    judge: JudgeSettings | None
    only_differing: str | None = None  # what answers must share to need no grade

    def __post_init__(self) -> None:
        if not (self.reference or self.function or self.judge):
            raise InputError("Say how to grade: --reference COLUMN, --function module:name or --judge MODEL=BASE_URL.")
        if self.function and (self.judge or self.reference):
            raise InputError(
                "--function cannot be combined with another way of grading. It gets every column, so it needs no "
                "--reference."
            )
        if self.rule and (self.judge or not self.reference):
            raise InputError("--rule only applies when --reference alone does the grading.")
        if self.only_differing and not (self.judge or self.function):
            raise InputError(
                "--only-differing saves calls to a --judge or a --function. With --reference alone, leave it out."
            )
        has_custom_measure = self.function or (self.judge and (self.judge.criterion or self.judge.rubric))
        if self.only_differing == RESULT and has_custom_measure:
            raise InputError(
                "With a --criterion, a --rubric or a --function, two answers with the same result may get different "
                "grades. Use --only-differing text."
            )


def _check_out(source: Path, out: Path) -> None:
    """Refuse an `out` of the wrong type, or one that would overwrite a file that `grade` did not write.

    A log of `collect` may be graded in place.
    """
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out must end in .jsonl or .csv; got {out.name}.")
    if not out.exists():
        return
    with open(out, "rb") as file:
        first_line = file.readline()
    is_collected_log = out.resolve() == source.resolve() and b'"input_digest"' in first_line
    if b"graded_by" not in first_line and not is_collected_log:
        raise InputError(f"{out} exists and was not written by grade, so it is left alone. Name another file.")


def _graded_row(row: Line, grade: Grade, facts: Line) -> Line:
    """Return a row with its grade and further `facts` of the grading, and without its empty cells.

    An outcome that the user had put in `correct` is kept as `earlier_correct`.
    """
    row = row | facts
    outcome_columns = [name for name in row if name.casefold() == "correct"]
    kept = {name: cell for name, cell in row.items() if name not in outcome_columns and cell is not None}
    if outcome_columns and "graded_by" not in row and row[outcome_columns[0]] is not None:
        kept["earlier_correct"] = row[outcome_columns[0]]
    outcome = grade.outcome
    if outcome in (0, 1):
        outcome = int(outcome)
    return kept | {"correct": outcome, "graded_by": grade.by or None}


def _write_graded_log(out: Path, rows: Sequence[Line]) -> None:
    """Write the rows as JSON lines or as CSV, by the suffix of `out`. In a CSV file, lists and dicts become JSON."""
    if out.suffix.lower() == ".jsonl":
        write_lines(out, rows)
        return
    frame = pd.DataFrame(rows, dtype=object)
    write_file(out, csv_text(frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)))


def _compared_requests(log: Answers, grades: Sequence[Grade]) -> set[object]:
    """Return the ids of the fair requests that have an outcome from every model that has one on any fair request."""
    by_model: dict[object, set[object]] = {}
    for answered, grade in zip(log.rows, grades, strict=True):
        if grade.outcome is not None and answered.is_fair:
            by_model.setdefault(answered.row.get("model"), set()).add(answered.row.get("id"))
    return set.intersection(*by_model.values()) if by_model else set()


def _grades_by_model(log: Answers, grades: Sequence[Grade], against: str | None) -> dict[str, ModelGrades]:
    """Return each model's accuracy and counts of grades. In a server's log, the accuracy is over fair requests only.

    A router sends the hard requests to one model and the easy ones to another, so only fair rows compare them.
    """
    by_model: dict[str, list[tuple[Answered, float | None]]] = {}
    for answered, grade in zip(log.rows, grades, strict=True):
        if grade.why_not != BEYOND_THE_LIMIT:
            by_model.setdefault(answered.model or "all", []).append((answered, grade.outcome))
    requests = _compared_requests(log, grades)
    models = {}
    for model, model_rows in by_model.items():
        graded = [(answered, outcome) for answered, outcome in model_rows if outcome is not None]
        compared = [outcome for answered, outcome in graded if not log.is_served or answered.row.get("id") in requests]
        accuracy = fmean(compared) if compared else None
        outcomes = [outcome for _, outcome in graded]
        counts = {name: outcomes.count(outcome) for name, outcome in _COMPARISONS.items()} if against else None
        models[model] = ModelGrades(len(graded), len(model_rows) - len(graded), accuracy, counts)
    return models


def _notes(log: Answers, grades: Sequence[Grade], *, compares_models: bool) -> list[str]:
    """Return notes on answers that were cut off, on changes to an earlier grading, and on what the accuracies cover."""
    notes = []
    graded = [(row, grade) for row, grade in zip(log.rows, grades, strict=True) if grade.outcome is not None]
    cut_off = sum(chat.means_token_limit(str(answered.row.get("finish_reason"))) for answered, _ in graded)
    if cut_off:
        notes.append(f"Answers that were cut off at the token limit, and are graded as they are: {cut_off:,}.")
    # The outcomes that an earlier run of `grade` gave the other way: 0 for 1, or 1 for 0.
    changed = sum(
        str(answered.row.get("correct")) == str(int(not grade.outcome))
        for answered, grade in graded
        if answered.row.get("graded_by") and grade.outcome in (0, 1)
    )
    if changed:
        notes.append(f"This replaces the earlier grading, and changes {changed:,} of its outcomes.")
    if log.is_served and compares_models:
        fair_count = len(_compared_requests(log, grades))
        shown = f"Accuracies are over the {counted(fair_count, 'fair request')} only, which every model answered"
        if not fair_count:
            shown = "No accuracy is given without fair requests, which `serve --shadow` draws for all models"
        notes.append(f"{shown}. For the other requests, the router chose which model answered.")
    return notes


def _require_a_grade(causes: Counter[str], row_count: int, out: Path) -> None:
    """Raise `InputError` if no row has a grade. `causes` counts the rows without one, by the reason."""
    if causes.total() == row_count:
        lines = [f"  {count:,}: {cause}." for cause, count in causes.most_common(MOST_CAUSES)]
        raise InputError("\n".join([f"No answer could be graded, so {out} was not written.", *lines]))


def _judge_caveats(judge: str, judged: Judged, *, is_checked: bool) -> list[str]:
    """Return the doubts about a judge that every report on its outcomes must repeat."""
    caveats = []
    outcomes = [grade.outcome for grade in judged.grades.values() if grade.by == judge]
    if not is_checked and outcomes:
        caveats.append("The judge was not checked. Pass --check to `grade` to test it.")
    if len(outcomes) >= _FEWEST_FOR_A_PATTERN and len(set(outcomes) - {None}) == 1:
        caveats.append(
            "The judge gave every answer the same grade, so it may miss the differences that matter to you. Read some "
            "answers, and compare your grades with --own-grades."
        )
    padding = judged.check.preferred_padding if judged.check else None
    if padding and padding.count > 1:
        caveats.append(
            f"The judge preferred an answer that merely repeats itself in {padding.count} of {padding.of_all} cases, "
            "so it flatters a wordy model."
        )
    return caveats


def _judge_notes(judging: Judging, name: str, models: set[str]) -> list[str]:
    """Return notes on who judged and on its prices, and say so if the judge is itself one of the log's `models`."""
    notes = [f"The outcomes are model-labelled, by {name}.", *judging.judge.price_warnings()]
    if name in models:
        notes.append(f"{name} judged its own answers too, and may favour them.")
    return notes


def _with_sample_marked(rows: Sequence[Line], unreached: set[int]) -> list[Line]:
    """Take the rows that the judge did not reach out of the fair sample, where they would be holes."""
    if unreached and not any("fair" in row for row in rows):
        rows = [row | {"fair": True} for row in rows]
    return [outside_the_sample(row) if position in unreached else row for position, row in enumerate(rows)]


def grade(
    source: Path, out: Path, reading: ImportSettings, how: GradeSettings, calls: CallSettings
) -> Graded | GradeDryRun:
    """Grade the answers in `source`, write them with their outcomes to `out`, and return the totals.

    A dry run returns an estimate of the judge's calls instead. `reading` may name the `answer` and `text` columns, and
    a file of `inputs` with further columns.
    """
    _check_out(source, out)
    judge_settings = how.judge
    if judge_settings:
        require_callable({judge_settings.judge.name: judge_settings.judge}, calls)
    elif calls.dry_run:
        raise InputError("--dry-run is only for a --judge; other grading costs nothing.")
    against = judge_settings.against if judge_settings else None
    with only_writer(out):
        log = read_answers(
            source, reading, how.reference, judge_settings.own_grades if judge_settings else None, against
        )
        user_outcomes = (
            own_outcomes(log.rows, judge_settings.rubric_scale, against)
            if judge_settings and judge_settings.own_grades
            else None
        )
        journal = GradeJournal(out, source)
        spare_reasons = left_ungraded(log, how.only_differing) if how.only_differing else [None] * len(log.rows)
        to_grade = [index for index, row in enumerate(log.rows) if row.answer is not None and not spare_reasons[index]]
        notes: list[str] = []
        caveats: list[str] = []
        agreement = None
        judged = Judged(grades={}, costs={}, unreached=set(), check=None)
        if not to_grade and any(spare_reasons) and not calls.dry_run:
            grade_by_index: dict[int, Grade] = {}  # by position in the log; --only-differing left nothing to grade
        elif judge_settings:
            judging = Judging(
                replace(log, rows=with_lettered_references(log.rows)), to_grade, judge_settings, calls, journal
            )
            if calls.dry_run:
                return GradeDryRun(spent=journal.bill.towards_cap, bill=journal.bill, estimates=judging.estimate())
            judged = judging.run()
            grade_by_index = judged.grades
            notes = _judge_notes(judging, judge_settings.judge.name, {answered.model for answered in log.rows})
            caveats = _judge_caveats(judging.judge.name, judged, is_checked=judge_settings.is_checked)
            agreement = (
                compare_with_judge(log.rows, grade_by_index, user_outcomes, judging.judge.name)
                if user_outcomes
                else None
            )
        elif how.function:
            rows_to_grade = [log.rows[index] for index in to_grade]
            grade_by_index = dict(zip(to_grade, by_function(rows_to_grade, how.function, journal), strict=True))
        else:
            by_rule, notes = by_reference(log.rows, how.rule)
            grade_by_index = dict(zip(to_grade, by_rule, strict=True))
        grades = [
            grade_by_index.get(index, _SPARED if cause else _FAILED_CALL) for index, cause in enumerate(spare_reasons)
        ]
        causes = Counter(str(grade.why_not) for grade in grades if grade.outcome is None and grade is not _SPARED)
        _require_a_grade(causes, len(grades), out)
        facts = [
            {
                LEFT_UNGRADED: cause,
                JUDGE_COST: judged.costs.get(index),
                AGAINST: against,
                OWN_OUTCOME: user_outcomes[index] if user_outcomes else None,
                JUDGE_CAVEAT: " ".join(caveats) or None,
            }
            for index, cause in enumerate(spare_reasons)
        ]
        rows = _with_sample_marked([answered.row for answered in log.rows], judged.unreached)
        _write_graded_log(out, list(map(_graded_row, rows, grades, facts)))
    return Graded(
        log=str(out),
        rows=len(grades),
        graded_by=dict(Counter(grade.by for grade in grades if grade.outcome is not None)),
        missing=dict(causes.most_common()),
        models={} if how.only_differing else _grades_by_model(log, grades, against),
        spent=journal.bill.towards_cap,
        bill=journal.bill,
        notes=[*notes, *log.notes, *_notes(log, grades, compares_models=not how.only_differing)],
        left_ungraded=dict(Counter(filter(None, spare_reasons))),
        is_served=log.is_served,
        warnings=caveats,
        against=against,
        judge_check=judged.check,
        own_grades=agreement,
    )
