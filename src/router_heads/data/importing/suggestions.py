"""What a refusal offers for a log without a known outcome: the columns that could be one, or the way to grade it.

These rules only narrow what is offered, and what is guessed for a log that would otherwise be refused.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import DETAILS, says_no_outcome, says_wrong
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.table import Table
from router_heads.errors import DoubtError, InputError, listing

GRADED = Path("graded")  # the folder that a suggested `grade` writes to
MOST_COMMANDS = 12  # the most `grade` commands that a refusal spells out
# The share of the inputs whose references may differ. A prompt may recur with another image, and so another reference.
MOST_DIFFERING = 0.02
LONGEST_REFERENCE = 40  # in characters, at the median; a longer one takes a judge
AS_A_LONG_LOG = """Any layout can be handed over as a long log, with five columns and a row for each input and model:
  import pandas as pd, router_heads
  rows = [("q1", "tiny", "What is 2 + 2?", 1, 0.001), ("q1", "grand", "What is 2 + 2?", 1, 0.02)]  # and so on
  log = pd.DataFrame(rows, columns=["id", "model", "prompt", "correct", "cost"])
  router_heads.auto(log, "mine", show=True)"""
# `answer` comes last, since beside any of the others it is more likely the model's.
_REFERENCES = ["reference", "gold", "gold_answer", "ground_truth", "correct_answer", "reference_answer"]
_REFERENCES += ["expected", "expected_answer", "expected_output", "target", "truth", "label", "answer"]


def is_constant(table: Table, column: str) -> bool:
    """Return whether all the numbers or truth values in a column are equal. Other cells do not count."""
    values, _ = table.parse(column, words=True)
    values = values[~np.isnan(values)]
    return bool((values == values[:1]).all())


def could_be_outcome(column: str, tables: Sequence[Table]) -> bool:
    """Tell whether a column could hold outcomes: its name allows that, and it varies in one of the `tables`."""
    holders = [table for table in tables if table.find(column)]
    return not says_no_outcome(column) and not all(is_constant(table, column) for table in holders)


def most_ids_repeat(log: Log, column: str, settings: ImportSettings) -> bool:
    """Tell whether most ids have several values in this column. Where bad rows may be dropped, all must."""
    id_column = log.table.find(settings.id) if settings.id else log.id
    if id_column is None:
        return False
    has_value = ~np.isnan(log.table.outcomes(column, settings.scale))
    repeated = pd.Series(log.table.ids(id_column)[has_value], dtype=object).duplicated(keep=False).sum()
    return bool(repeated == len(has_value) if settings.drop_bad_rows else repeated > has_value.sum() / 2)


def _answers_and_reference(log: Log, settings: ImportSettings) -> tuple[str | None, str | None]:
    """Return the columns of the model's answer and of the right answer, or None for one that the log lacks."""
    table = log.table
    reference = table.find(*log.references, *_REFERENCES)
    answers = table.find(settings.answer) if settings.answer else log.details.get("answer")
    answers = answers or table.find(*DETAILS["answer"], "answer")
    if answers == reference:
        return answers, None
    if answers and all(isinstance(cell, list) and len(cell) == 1 for cell in table.first_cells(answers)):
        answers = table.find(f"{answers}.0") or answers
    return answers, reference


def _grade_command(log: Log, out: Path, settings: ImportSettings) -> str | None:
    """Return the command that grades a file by its own references, or None if it has none that a rule can match."""
    answers, reference = _answers_and_reference(log, settings)
    if not (answers and reference and (log.is_plain or log.awaits_grading) and log.path.is_file()):
        return None
    if not 0 < np.median([len(text) for text in log.table.texts(reference)]) <= LONGEST_REFERENCE:
        return None
    words = ["router-heads", "grade", str(log.path), "--reference", reference, "--out", str(out)]
    if answers != log.table.find(*DETAILS["answer"]):
        words += ["--answer", answers]
    for flag, value in (("--sheet", settings.sheet), ("--encoding", settings.encoding)):
        words += [flag, str(value)] if value else []
    return shlex.join(words)


def _references_agree(logs: Sequence[Log], settings: ImportSettings) -> bool:
    """Tell whether the models have the same reference for an input. If not, the column holds their own answers."""
    inputs = []
    references = []
    for log in logs:
        key = next(iter(log.text), log.id)
        if key:
            inputs += log.table.texts(key).tolist()
            references += log.table.texts(str(_answers_and_reference(log, settings)[1])).tolist()
    differ = pd.Series(references, dtype=object).groupby(pd.Series(inputs, dtype=object)).nunique() > 1
    return bool(differ.sum() <= MOST_DIFFERING * len(differ))


def _how_to_grade(logs: Sequence[Log], settings: ImportSettings) -> str:
    """Return advice on grading the logs: a ready command for each file where possible, or else the general
    form.
    """
    files = list({log.path: log for log in logs}.values())
    names_repeat = len({log.path.stem for log in files}) < len(files)
    folders = [GRADED / log.path.resolve().parent.name if names_repeat else GRADED for log in files]
    out_paths = [folder / f"{log.path.stem}.jsonl" for log, folder in zip(files, folders, strict=True)]
    commands = [_grade_command(log, out, settings) for log, out in zip(files, out_paths, strict=True)]
    if all(commands) and len(set(out_paths)) == len(out_paths) <= MOST_COMMANDS and _references_agree(logs, settings):
        steps = f"Grade the answers, and then repeat this command with {shlex.join(map(str, out_paths))} as its logs:"
        return "\n".join([steps, *(f"  {command}" for command in commands)])
    return (
        "`router-heads grade LOG --out GRADED.jsonl` adds outcomes: by --reference COLUMN, which may be in --inputs "
        "FILE, by --function module:name, or by --judge MODEL=BASE_URL."
    )


def no_outcome_error(
    log: Log, candidates: Sequence[str], models: Sequence[Log], settings: ImportSettings
) -> InputError:
    """Return the refusal of a `log` without a known outcome.

    The `candidates` are its columns with values in 0-1, and `models` holds the rows of every model that is imported.
    """
    table = log.table
    if log.awaits_grading:
        cause = (
            f"{table.source} has no outcomes yet: its answers are not graded. If a column does hold outcomes, name it "
            "with --outcome."
        )
        return InputError(f"{cause} {_how_to_grade(models, settings)}")
    tables = [model.table for model in models]
    if log.is_plain:
        plausible = [name for name in candidates if could_be_outcome(name, tables)]
    else:  # a tool's metric is an outcome even where it never varies
        plausible = [name for name in candidates if not says_no_outcome(name)]
    has_answers = _answers_and_reference(log, settings)[0] is not None
    cause = f"{table.source}: {log.doubt}. Name its outcome column with --outcome"
    if not plausible:
        message = f"{cause}. It has {listing(table.columns, 30)}."
        if has_answers:
            message += f" Its answers seem not to be graded. {_how_to_grade(models, settings)}"
        else:
            message += f" {AS_A_LONG_LOG}"
        return DoubtError(message) if candidates else InputError(message)
    cause += "; where lower is right, add --scale 1 0."
    if has_answers:
        cause += " If its answers are not graded yet, `router-heads grade` does that."
    if log.is_plain and settings.pool and most_ids_repeat(log, plausible[0], settings):
        return DoubtError(
            f"{cause} It may be {listing(plausible)}, but some inputs have several rows. Keep one row for each input "
            "and model, with the mean of its outcomes."
        )
    choices = []
    for name in plausible:
        if settings.scale or not says_wrong(name):
            choices.append(["--outcome", name])
        elif table.parse(name)[1].any():  # --scale takes only numbers
            cause += f" If {name!r} marks the wrong answers, write it as 0 and 1 first."
        else:
            choices.append(["--outcome", name, "--scale", "1", "0"])
    return DoubtError(cause, choices)
