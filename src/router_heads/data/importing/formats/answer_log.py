"""The answer log, with a line for each call: what `collect` writes, and what `grade` makes of it or a server's log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import DETAILS, usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.usage import is_usage_column
from router_heads.errors import InputError
from router_heads.protocol.prices import TOKEN_COLUMNS

FORMAT = "router-heads answer log"
MARKER = "answer_log"
VERSION = 1
IMAGE_COLUMNS = ("image", "image_2")
# `grade --only-differing` says in this column why it left an answer out: all answers agree, or nothing is compared.
LEFT_UNGRADED = "left_ungraded"
AGREED = "agreed"
NOT_COMPARED = "not compared"
BY_A_JUDGE = "judge "  # opens a cell of `graded_by`, before the judge's name
JUDGE_COST = "judge_cost"  # a column: what the verdict cost, on the first of the answers that share it
AGAINST = "graded_against"  # a column: the model with whose answers a judge compared the others
JUDGE_CAVEAT = "judge_caveat"  # a column: the doubts about the judge, in sentences
OWN_OUTCOME = "own_outcome"  # a column: the user's own grade of an answer, on the scale of `correct`
SAMPLE_CAVEAT = "sample_caveat"  # a column: why the requests of a gateway's log are no fair sample of its traffic
TURN = -1  # its other columns are the user's, and may look like any tool's
# The details of a call that `collect` itself writes, and the names that any log may have for such details.
_COLLECTED_DETAILS = ("response", "logprob", "finish_reason", "cost", *TOKEN_COLUMNS)
_DETAILS = {"response_cost", "spend", *(name for names in DETAILS.values() for name in names)}


def _without_other_calls(table: Table, settings: ImportSettings) -> Table:
    """Drop the columns that came with the prompts and would pass for this call's details, unless a flag names them."""
    flags = (settings.small_cost, settings.large_cost, settings.probabilities, *settings.features.values())
    flagged = {
        name_key(name) for flag in (*settings.hints, *flags) if isinstance(flag, str) for name in flag.split(",")
    }
    details = {key for key in map(name_key, table.columns) if key in _DETAILS or is_usage_column(key)}
    dropped = details - {*_COLLECTED_DETAILS, *flagged}
    return replace(table, named=[(name, column) for name, column in table.named if name_key(name) not in dropped])


def _last_tries(table: Table) -> Table:
    """Drop each failed call that was later repeated. A `collect` that was killed leaves both in the log."""
    keys = pd.DataFrame({name: table.texts(name) for name in table.present("id", "model", "sample")})
    failed = table.texts_or_blank("error") != ""
    return table.take(np.flatnonzero(~(keys.duplicated(keep="last").to_numpy() & failed)))


def require_graded_alike(log: Log) -> None:
    """Refuse to learn from a log in which only the answers that differ were graded, since those are the hard ones."""
    if log.format == FORMAT and any(log.table.texts_or_blank(LEFT_UNGRADED)):
        raise InputError(
            f"{log.table.source} was graded with --only-differing, which is enough for `audit` but would give "
            "misleading figures here. Repeat `grade` without that flag; the verdicts so far are kept."
        )


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read an answer log, or return None for another format."""
    table = file.table
    if not table.has(MARKER, "id", "model"):
        return None
    if (table.numbers(MARKER) > VERSION).any():
        raise InputError(f"{file.name} was written by a later release of router-heads. Upgrade to read it.")
    log = usual_log(file, settings, FORMAT)
    is_collected = table.has("input_digest")
    log.table = _last_tries(_without_other_calls(table, settings) if is_collected else table)
    log.id = "id"
    log.model_column = "model"
    log.text = table.present("messages", "prompt")[:1]
    log.images = table.present(*IMAGE_COLUMNS)
    log.outcomes = table.present("correct")
    log.fair = table.find("fair")
    log.sample = table.find("sample")
    log.is_cheapest_first = is_collected  # `collect` sorts them by cost, or keeps the order given
    log.awaits_grading = True
    if table.find("cost_unit"):
        log.cost_unit = max(table.texts("cost_unit"))
    return log
