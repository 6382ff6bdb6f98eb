"""Evaluates a study: its pairs by the paper's protocol, or the plans that it chose for a pool."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from router_heads.data.pool import Pool
from router_heads.errors import InputError, unknown
from router_heads.plans.choice import StoredChoice, pool_folder
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.protocol.cost import require_volume
from router_heads.protocol.thresholds import OperatingRule
from router_heads.reports import text_table
from router_heads.reports.commands import export_command
from router_heads.reports.dashboard import log_evaluation
from router_heads.reports.plan_files import REPORT, write_plan_results
from router_heads.reports.plan_tables import choice_parts, plan_parts
from router_heads.reports.study_files import write_results
from router_heads.reports.study_text import study_parts
from router_heads.reports.text_table import WIDTH
from router_heads.storage.documents import plain, python_value
from router_heads.storage.typed import as_json
from router_heads.studies.baselines import OPTIONAL, require_baselines
from router_heads.studies.findings import findings_of
from router_heads.studies.inventory import Scope
from router_heads.studies.pair_results import CostSettings
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.workflows.searching import choice_summary, current_choice, pool_meant, settings_in_force

log = logging.getLogger(__name__)


def report_path(study: Study, pool: Pool) -> Path:
    return pool_folder(study, pool.name) / "results" / REPORT


def report_on_test(study: Study, pool: Pool, stored: StoredChoice, by: str, volume: float | None) -> PlanSummary:
    summary = plan_summary(study, pool, stored, by, volume, with_curve=True)
    write_plan_results(summary, report_path(study, pool).parent)
    return summary


def _evaluate_plans(study: Study, pool: Pool, split: str, volume: float | None, *, show: bool) -> dict[str, Any]:
    stored = current_choice(study, pool, settings_in_force(study, pool))
    if split == "validation":
        parts = choice_parts(stored.choice)
        result = choice_summary(stored.choice)
    else:
        summary = report_on_test(study, pool, stored, "evaluate", volume)
        parts = plan_parts(summary, export_command(study, pool.name), str(report_path(study, pool)))
        result = plain(as_json(summary))
    if show:
        text_table.show(parts, width=WIDTH)
    return result


def evaluate(
    study: str = "default",
    *,
    output_dir: str | Path = "outputs",
    split: Literal["validation", "test"] = "test",
    pairs: Collection[str] = (),
    objectives: Collection[str] = (),
    seeds: Collection[int] = (),
    rule: OperatingRule | None = None,
    cost_unit: str | None = None,
    costs: Mapping[str, float] | None = None,
    volume: float | None = None,
    baselines: Collection[str] = OPTIONAL,
    logger: LoggerSettings | None = None,
    show: bool = False,
) -> dict[str, Any]:
    """Select on validation and write that down, then open test and write the study's `results/`.

    Where `pairs` names a pool, or the study holds nothing else, it tests that pool's plans.

    Args:
        study, output_dir: Where the study is.
        split: `validation` leaves test sealed.
        pairs, objectives, seeds: Only these; by default all.
        rule: How the operating point is chosen.
        cost_unit, costs: Which of a pair's units to use, and costs by part that replace the stored ones.
        volume: Inputs a month, for the monthly saving.
        baselines: The names of those to compare with.
        logger: Whether and where in W&B the tables go.
        show: Print the verdict and the tables.

    Returns:
        What `summary.json` holds.
    """
    if split not in ("validation", "test"):
        raise unknown("split", split, ("validation", "test"))
    volume = python_value(volume)
    require_volume(volume)
    require_baselines(baselines)
    store = Study(study, output_dir)
    logger = LoggerSettings.of(logger or LoggerSettings())
    if logger.others:
        log.warning("Evaluation logs only to W&B. For other loggers, its tables are the CSV files beside the report.")
    pool = pool_meant(store, [Path(pair).name for pair in pairs])
    if pool:
        if objectives or seeds or rule or cost_unit or costs:
            raise InputError(
                f"{pool.name!r} is a pool, and objectives, seeds, operating_point and cost are for pairs. "
                "`router-heads search` sets how its plans are chosen."
            )
        return _evaluate_plans(store, pool, split, volume, show=show)
    scope = Scope([Path(pair).name for pair in pairs], list(objectives), [python_value(seed) for seed in seeds])
    cost = CostSettings(cost_unit, {name: python_value(value) for name, value in (costs or {}).items()})
    results = on_validation(store, EvaluationSettings(scope, rule, cost, baselines))
    results.write_selection()
    if split == "test":
        results.open_test()
    findings = findings_of(results, volume)
    write_results(findings, store.results)
    summary = findings.summary.to_json()
    log_evaluation(summary, findings.tables, Tracker(store, logger))
    if show:
        text_table.show(study_parts(results, findings), width=WIDTH)
    return summary
