"""The fallback adapter, which reads any table by its column names."""

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.inputs.requests import with_reply_texts
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile

FORMAT = "table"
TURN = 2


def from_table(file: UserFile, settings: ImportSettings) -> Log:
    """Read any table. For a pool, also take the answer's text out of a provider's whole reply, if the rows hold one."""
    log = usual_log(file, settings, FORMAT)
    log.is_plain = True
    return with_reply_texts(log) if settings.pool else log
