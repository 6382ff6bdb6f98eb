"""RouterDC: each `question` with an object `scores`, which has a graded outcome for each model."""

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "RouterDC"
_PREFIX = "scores."


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read RouterDC's table of all models, or return None for another format."""
    table = file.table
    columns = [name for name in table.columns if name.startswith(_PREFIX)]
    if len(columns) < 2 or not table.find("question"):
        return None
    log = usual_log(file, settings, FORMAT)
    if log.id or log.model_column or log.outcomes:  # one model's scores by several metrics
        return None
    log.models = {column.removeprefix(_PREFIX): column for column in columns}
    return log
