"""What `collect` writes, and what `grade` makes of that or of a server's log: a line for each call."""

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.usual import usual_log
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.file import UserFile
from router_heads.importing.tables.table import Table

FORMAT = "router-heads answer log"
MARKER = "answer_log"
VERSION = 1
IMAGE_COLUMNS = ("image", "image_2")


def _last_tries(table: Table) -> Table:
    """A `collect` that was killed leaves a failed call before the one that repeated it."""
    keys = pd.DataFrame({name: table.texts(name) for name in table.present("id", "model", "sample")})
    failed = table.texts_or_blank("error") != ""
    return table.take(np.flatnonzero(~(keys.duplicated(keep="last").to_numpy() & failed)))


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    table = file.table
    if not table.has(MARKER, "id", "model"):
        return None
    if (table.numbers(MARKER) > VERSION).any():
        raise InputError(f"{file.name} was written by a later release of router-heads. Upgrade to read it.")
    log = usual_log(file, settings, FORMAT)
    log.table = _last_tries(table)
    log.id = "id"
    log.model_column = "model"
    log.text = table.present("messages", "prompt")[:1]
    log.images = table.present(*IMAGE_COLUMNS)
    log.outcomes = table.present("correct")
    log.fair = table.find("fair")
    log.sample = table.find("sample")
    log.is_cheapest_first = table.has("input_digest")  # `collect` sorts them by cost, or keeps the order given
    log.awaits_grading = True
    if table.find("cost_unit"):
        log.cost_unit = max(table.texts("cost_unit"))
    return log
