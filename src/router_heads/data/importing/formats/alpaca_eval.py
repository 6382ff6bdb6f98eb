"""AlpacaEval's annotations: how much a judge prefers the model's output, number 2, to the reference's."""

import numpy as np

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "AlpacaEval"
_OUTCOME = "preference - 1"


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read AlpacaEval's annotations, with the judge's preference scaled to 0-1. Return None for another format."""
    table = file.table
    if not table.has("instruction", "generator_2", "preference"):
        return None
    log = usual_log(file, settings, FORMAT)
    preference = table.numbers("preference", blank=True)
    preference = np.where(preference == 0, 1.5, preference)  # a draw, in early releases
    wins = np.where((preference >= 1) & (preference <= 2), preference - 1, np.nan)
    log.table = table.with_column(_OUTCOME, wins)
    log.id = None
    log.text = table.present("instruction")
    log.category = table.find("dataset")
    log.model_column = table.require("generator_2")
    log.outcomes = [_OUTCOME]
    if table.find("output_2"):  # the prices beside it are the judge's
        log.details["answer"] = "output_2"
    log.notes.append("An outcome is the chance that AlpacaEval's judge prefers the answer to the reference's.")
    return average_repeats(log, [*log.text, log.model_column])
