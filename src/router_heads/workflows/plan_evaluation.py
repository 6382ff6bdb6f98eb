"""Tests and reports the plans that a study chose for a pool."""

from pathlib import Path
from typing import Any

from router_heads.pairs.pool import Pool
from router_heads.plans.choice import StoredChoice, pool_folder
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.reports import text_table
from router_heads.reports.commands import export_command
from router_heads.reports.pairs.verdict_text import WIDTH
from router_heads.reports.plans.files import REPORT, write_plan_results
from router_heads.reports.plans.tables import choice_parts, terminal_parts
from router_heads.runs.study import Study
from router_heads.storage.documents import plain
from router_heads.storage.typed import as_json
from router_heads.workflows.searching import choice_summary, current_choice, settings_in_force


def report_path(study: Study, pool: Pool) -> Path:
    return pool_folder(study, pool.name) / "results" / REPORT


def report_on_test(study: Study, pool: Pool, stored: StoredChoice, by: str, volume: float | None) -> PlanSummary:
    summary = plan_summary(study, pool, stored, by, volume, with_curve=True)
    write_plan_results(summary, report_path(study, pool).parent)
    return summary


def evaluate_plans(study: Study, pool: Pool, split: str, volume: float | None, *, show: bool) -> dict[str, Any]:
    stored = current_choice(study, pool, settings_in_force(study, pool))
    if split == "validation":
        parts = choice_parts(stored.choice)
        result = choice_summary(stored.choice)
    else:
        summary = report_on_test(study, pool, stored, "evaluate", volume)
        parts = terminal_parts(summary, export_command(study, pool.name), str(report_path(study, pool)))
        result = plain(as_json(summary))
    if show:
        text_table.show(parts, width=WIDTH)
    return result
