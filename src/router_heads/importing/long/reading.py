"""From a user's files to the long table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from router_heads.errors import InputError
from router_heads.importing.logs.log import Log
from router_heads.importing.logs.recognising import read_logs
from router_heads.importing.logs.repeats import first_samples
from router_heads.importing.long.fair_marks import fair_rows
from router_heads.importing.long.joining import join
from router_heads.importing.long.models import stacked
from router_heads.importing.long.pair_models import pair_models
from router_heads.importing.long.pool_models import pool_models
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.reading import Source


def read_long_table(sources: Sequence[Source], settings: ImportSettings) -> LongTable:
    logs = read_logs(sources, settings)
    inputs: Log | None = None
    if settings.inputs is not None:
        inputs = stacked(read_logs([settings.inputs], replace(settings, sheet=None)))
        if len(logs) > 2 and isinstance(settings.inputs, str | Path):  # it may lie among the models' files
            logs = [log for log in logs if log.path.resolve() != inputs.path.resolve()]
    if isinstance(settings.prices, str | Path):
        logs = [log for log in logs if log.path.resolve() != Path(settings.prices).resolve()]
    requests = [log for log in logs if log.is_inputs_only]
    results = [log for log in logs if not log.is_inputs_only]
    if not results:
        raise InputError("The files hold inputs, and no model's results.")
    if settings.model_column:
        for log in results:
            log.table.require(settings.model_column)
    results = [first_samples(log) for log in results]
    if not settings.pool:
        results = [fair_rows(log, settings) for log in results]
    models = pool_models(results, settings) if settings.pool else pair_models(results, settings)
    return join(models, inputs, requests, settings)
