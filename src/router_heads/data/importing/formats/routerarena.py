"""RouterArena's cached results: a file for each model. `success` says only that the call worked."""

import numpy as np

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "RouterArena"
_DETAILS = {
    "answer": "generated_answer",
    "cost": "evaluation_result.inference_cost",
    "input_tokens": "token_usage.input_tokens",
    "output_tokens": "token_usage.output_tokens",
}


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read one model's RouterArena results, averaged over repeated runs, or return None for another format."""
    table = file.table
    if not table.has("global_index", "llm_selected", "evaluation_result.score"):
        return None
    log = usual_log(file, settings, FORMAT)
    log.id = table.require("global_index")
    log.model_column = table.require("llm_selected")
    log.outcomes = table.present("evaluation_result.score")
    log.references = table.present("evaluation_result.ground_truth")
    log.details = {role: name for role, name in _DETAILS.items() if table.find(name)}
    log.cost_unit = "USD"
    if "cost" in log.details:  # RouterArena writes 0 where it has no price or no usage, and where its grader failed
        costs = table.numbers(log.details["cost"], blank=True)
        log.table = table.with_column(log.details["cost"], np.where(costs == 0, np.nan, costs))
    return average_repeats(log, [log.id, log.model_column]) if table.find("run_number") else log
