"""RouterBench: for each model a column of scores, `MODEL|total_cost` in dollars and `MODEL|model_response`."""

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "RouterBench"


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read RouterBench's table of all models, or return None for another format."""
    table = file.table
    models = [name for name in table.columns if "|" not in name and table.find(f"{name}|total_cost")]
    if not models:
        return None
    log = usual_log(file, settings, FORMAT)
    log.models = {model: model for model in models}
    log.outcomes = []
    log.cost_unit = "USD"
    return log
