"""Goes from logs to a verdict, a report and an exported plan, in one process. Each step stores what it finishes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.data.catalog import IMPORTED
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import Source
from router_heads.data.pool import Pool
from router_heads.deploy.folder import holds_router, require_replaceable
from router_heads.features.encoders.base import GivenEncoders
from router_heads.plans.rows import HOW_TO_PRICE
from router_heads.plans.settings import SearchSettings
from router_heads.plans.stacking import reading_answers_once
from router_heads.protocol.cost import require_volume
from router_heads.reports import text_table
from router_heads.reports.commands import command_note, route_command, serve_command
from router_heads.reports.contents import contents_parts
from router_heads.reports.plan_tables import plan_parts, step_for_verdict
from router_heads.reports.text_table import WIDTH
from router_heads.storage.documents import json_object, python_value
from router_heads.storage.typed import as_json
from router_heads.training.runs.study import Study
from router_heads.workflows.evaluating_pools import report_on_test, report_path
from router_heads.workflows.exporting import export_plans, takeover_warnings
from router_heads.workflows.importing import import_logs
from router_heads.workflows.search_heads import require_predictor
from router_heads.workflows.searching import current_choice

log = logging.getLogger(__name__)
ROUTERS = Path("routers")


@reading_answers_once()
def auto(
    logs: Source | Sequence[Source],
    name: str,
    settings: ImportSettings | None = None,
    search: SearchSettings | None = None,
    *,
    out: str | Path | None = None,
    study: str | None = None,
    output_dir: str | Path = "outputs",
    volume: float | None = None,
    with_encoder: bool = True,
    show: bool = False,
) -> dict[str, Any]:
    """Import the logs as a pool, choose plans, test them, and export them.

    Args:
        logs: The models' logs, as files, folders or DataFrames.
        name: The name to give the pool.
        settings: How the logs are read; the fields are the flags of `import`.
        search: The tolerance, the reference, and what a plan may use.
        out: The router's folder; by default `routers/NAME`.
        study, output_dir: Where the runs, the choice and the report go; by default `outputs/NAME`.
        volume: The number of inputs a month, from which the monthly saving is computed.
        with_encoder: Whether the router holds its encoder, where a plan reads one.
        show: Whether to print the progress and the verdict.

    Returns:
        What `summary.json` holds, such as `verdict`, `reference` and `savings`, and the paths `router` and `report`.
        `router` is None, with a warning, if your own predictor cannot be exported.
    """
    settings = replace(settings or ImportSettings(), pool=True)
    search = search or SearchSettings()
    store = Study(study or name, output_dir)
    volume = python_value(volume)
    folder = ROUTERS / name if out is None else Path(out)
    require_volume(volume)
    require_replaceable(folder)
    require_predictor(store, search)

    log.info("1 of 4: importing.")
    imported = import_logs(logs, name, settings)
    if show:
        text_table.show(contents_parts(imported), width=WIDTH, stderr=True)
    pool = Pool(IMPORTED / name)
    if any(model.cost is None for model in pool.models):
        log.warning("Some model has no cost, so the report will show no saving in money or time. %s", HOW_TO_PRICE)
    log.info("2 of 4: choosing plans.")
    stored = current_choice(store, pool, search)
    log.info("3 of 4: testing them.")
    summary = report_on_test(store, pool, stored, "auto", volume)
    export_fault = stored.choice.predictor.export_fault
    if export_fault:
        warnings = [f"No router was exported. {export_fault}", *summary.warnings]
        next_step = "give the predictor a working predict_in_torch(), and repeat this command."
        command_notes = []
    else:
        log.info("4 of 4: exporting them to %s.\n", folder)
        encoders = GivenEncoders(settings.encoder, settings.image_encoder) if with_encoder else None
        is_replacing = holds_router(folder)
        exported = export_plans(folder, store, pool, encoders, tested=summary)
        warnings = exported.about.warnings + takeover_warnings(folder, exported, is_replacing=is_replacing)
        replay = route_command(folder, logs, settings)
        serve = serve_command(folder, exported)
        next_step = step_for_verdict(summary, serve or replay)
        commands = {"To see the plan's decisions on the log": replay, "To serve the plan despite the verdict": serve}
        command_notes = [
            command_note(purpose, command) for purpose, command in commands.items() if command and command != next_step
        ]

    summary = replace(summary, warnings=imported.more_warnings + warnings)
    report = report_path(store, pool)
    if show:
        text_table.show(plan_parts(summary, next_step, str(report), command_notes), width=WIDTH)
    return json_object(as_json(summary) | {"router": None if export_fault else folder, "report": report})
