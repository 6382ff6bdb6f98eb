"""The Berkeley Function Calling Leaderboard: a score file for each model and category.

It has a line of totals and then only the failures. Every other question is right.
"""

import json
import re
from pathlib import Path
from typing import Any

from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import Reading, UserFile, open_files
from router_heads.data.importing.tables.records import table_of
from router_heads.errors import InputError

FORMAT = "BFCL"
_NAME = re.compile(r"BFCL_v\d+_(.+)_score")
_AMOUNTS = {"input_tokens": "input_token_count", "output_tokens": "output_token_count", "seconds": "latency"}


def _total(amounts: Any) -> float | None:
    """Return the sum of a number or of nested lists of numbers, or None if any part is no number.

    A question of several turns has a list of amounts for each turn.
    """
    if not isinstance(amounts, list):
        return amounts if isinstance(amounts, int | float) else None
    parts = list(map(_total, amounts))
    return None if None in parts else sum(filter(None, parts))


def _answers(score_file: Path, relative_path: Path) -> list[dict[str, Any]]:
    """Return the rows of the answer file that belongs to a score file, or an empty list if there is none.

    `relative_path` leads from the folder `score/` to the score file. The answers have the same place under `result/`.
    """
    root = score_file.parents[len(relative_path.parts)]
    path = root / "result" / relative_path.with_name(relative_path.name.replace("_score.", "_result."))
    if not path.is_file():
        return []
    table = UserFile(path, Reading()).table
    return [
        {"id": row["id"], "response": row["result"] if isinstance(row["result"], str) else json.dumps(row["result"])}
        | {name: _total(row.get(column)) for name, column in _AMOUNTS.items()}
        for row in table.records(table.columns)
    ]


def _questions(inputs: Any, category: str) -> list[dict[str, Any]]:
    """Return a row with the id of each of a category's questions in the file or folder of `--inputs`."""
    tables = [] if inputs is None else [file.table for file in open_files(inputs, Reading())]
    ids = [question_id for table in tables if table.find("id") for question_id in table.ids("id")]
    return [{"id": question_id} for question_id in ids if re.fullmatch(rf"{re.escape(category)}_[\d-]+", question_id)]


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a BFCL score file, or return None for another format.

    The questions come from BFCL's answer file, or else from `--inputs`, and must match the score file's totals.
    """
    name_match = _NAME.fullmatch(file.path.stem)
    if not name_match or not file.table.has("correct_count", "total_count"):
        return None
    totals, *failures = file.table.records(file.table.present("id", "model_name", "correct_count", "total_count"))
    path = file.path.resolve()
    relative_path = next((path.relative_to(folder) for folder in path.parents if folder.name == "score"), None)
    rows = (relative_path and _answers(path, relative_path)) or _questions(settings.inputs, name_match[1])
    failed_ids = {row["id"] for row in failures}
    right_count = sum(row["id"] not in failed_ids for row in rows)
    if (len(rows), right_count) != (totals["total_count"], totals["correct_count"]):
        raise InputError(
            f"{file.name} lists only the failures among {totals['total_count']:,.0f} questions, and {len(rows):,} "
            "were found. Keep BFCL's folder `result` beside `score`, or give just those questions as --inputs."
        )
    records = (row | {"correct": row["id"] not in failed_ids, "category": name_match[1]} for row in rows)
    log = Log(file.path, table_of(records, file.name), FORMAT, "id", category="category", outcomes=["correct"])
    if relative_path and len(relative_path.parts) > 1:  # the file is in `score/MODEL/`
        log.model = relative_path.parts[0]
    else:
        log.model = next(iter(failures), {}).get("model_name")
    log.task = name_match[1]
    log.where_inputs_are = "BFCL's scores lack the questions that were answered correctly. Give its data as --inputs."
    return log
