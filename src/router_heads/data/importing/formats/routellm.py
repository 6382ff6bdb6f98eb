"""RouteLLM: `prompt`, then a true-or-false column for each model. A file for each subject, and no id."""

from router_heads.data.importing.column_names import outcome_like, usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "RouteLLM"
TURN = 1


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a table of prompts with an outcome column for each model, or return None for another format."""
    log = usual_log(file, settings, FORMAT)
    if not log.table.find("prompt") or log.id or log.outcomes:
        return None
    columns = outcome_like(log.table)
    if len(columns) < 2:
        return None
    if not settings.pool:  # a pool's import finds the models itself, including those with graded outcomes
        log.models = {column: column for column in columns}
    log.is_plain = True
    log.task_is_category = True
    return log
