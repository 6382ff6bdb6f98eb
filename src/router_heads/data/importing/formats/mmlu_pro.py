"""MMLU-Pro's published outputs: a JSON array for each model, often zipped. A `pred` of null is wrong."""

import re
from string import ascii_uppercase
from typing import Any

import numpy as np

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.table import same_answers

FORMAT = "MMLU-Pro"
_TEXT = "question with options"
_OUTCOME = "pred equals answer"


def with_options(question: str, options: Any) -> str:
    """Return the question followed by its options, one to a line, lettered from A."""
    lettered = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options or (), strict=False)]
    return "\n".join([question, *lettered])


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read MMLU-Pro's outputs and grade `pred` against `answer`, or return None for another format."""
    table = file.table
    if not table.has("question_id", "question", "options", "answer", "pred"):
        return None
    log = usual_log(file, settings, FORMAT)
    if log.outcomes or settings.label:  # already graded, or to be graded as the user says
        return None
    truth = table.texts("answer")
    right = np.where(truth == "", np.nan, same_answers(table.texts("pred"), truth))
    texts = list(map(with_options, table.texts("question"), table.mapped("options", structure)))
    log.table = table.with_column(_OUTCOME, right).with_column(_TEXT, texts)
    log.text = [_TEXT]
    log.outcomes = [_OUTCOME]
    log.compared = table.present("question")  # the options differ between revisions of the data set
    log.references = table.present("answer", "answer_index", "cot_content")
    log.model = (
        re.sub(r"^model_outputs_|_\d+-?shots?$", "", file.path.stem) if "model_outputs_" in file.path.stem else None
    )
    return log
