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
    """A question of several turns has a list of amounts for each turn."""
    if not isinstance(amounts, list):
        return amounts if isinstance(amounts, int | float) else None
    parts = list(map(_total, amounts))
    return None if None in parts else sum(filter(None, parts))


def _answers(score: Path, below: Path) -> list[dict[str, Any]]:
    """Return the rows of the file of answers, which lies under `result/` as the score file lies `below` `score/`."""
    root = score.parents[len(below.parts)]
    path = root / "result" / below.with_name(below.name.replace("_score.", "_result."))
    if not path.is_file():
        return []
    table = UserFile(path, Reading()).table
    return [
        {"id": row["id"], "response": row["result"] if isinstance(row["result"], str) else json.dumps(row["result"])}
        | {name: _total(row.get(column)) for name, column in _AMOUNTS.items()}
        for row in table.records(table.columns)
    ]


def _questions(inputs: Any, category: str) -> list[dict[str, Any]]:
    """Return the ids of a category's questions in the file or folder of `--inputs`."""
    tables = [] if inputs is None else [file.table for file in open_files(inputs, Reading())]
    names = [name for table in tables if table.find("id") for name in table.ids("id")]
    return [{"id": name} for name in names if re.fullmatch(rf"{re.escape(category)}_[\d-]+", name)]


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    named = _NAME.fullmatch(file.path.stem)
    if not named or not file.table.has("correct_count", "total_count"):
        return None
    totals, *failures = file.table.records(file.table.present("id", "model_name", "correct_count", "total_count"))
    path = file.path.resolve()
    below = next((path.relative_to(folder) for folder in path.parents if folder.name == "score"), None)
    rows = (below and _answers(path, below)) or _questions(settings.inputs, named[1])
    failed = {row["id"] for row in failures}
    right = sum(row["id"] not in failed for row in rows)
    if (len(rows), right) != (totals["total_count"], totals["correct_count"]):
        raise InputError(
            f"{file.name} lists only the failures among {totals['total_count']:,.0f} questions, and {len(rows):,} "
            "were found. Keep BFCL's folder `result` beside `score`, or give just those questions as --inputs."
        )
    records = (row | {"correct": row["id"] not in failed, "category": named[1]} for row in rows)
    log = Log(file.path, table_of(records, file.name), FORMAT, "id", category="category", outcomes=["correct"])
    log.model = below.parts[0] if below and len(below.parts) > 1 else next(iter(failures), {}).get("model_name")
    log.task = named[1]
    log.where_inputs_are = "BFCL's scores lack the questions that were answered rightly. Give its data as --inputs."
    return log
