"""Evaluates a study's pools: it compares their methods, and tests the plans that the search chooses for each."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from router_heads.data.pool import Pool
from router_heads.errors import InputError
from router_heads.plans.choice import StoredChoice, pool_folder
from router_heads.plans.stacking import reading_answers_once
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.reports.commands import export_command
from router_heads.reports.dashboard import log_evaluation
from router_heads.reports.method_curves import require_methods
from router_heads.reports.plan_files import write_plan_results
from router_heads.reports.plan_tables import choice_parts, plan_parts
from router_heads.reports.pool_study_files import write_pool_results
from router_heads.reports.pool_study_tables import pool_study_parts
from router_heads.reports.results_folder import REPORT
from router_heads.reports.text_table import TextTable
from router_heads.storage.documents import json_object
from router_heads.studies.inventory import Inventory, Scope, read_inventory
from router_heads.studies.pool_findings import FLOOR, PoolFindings, pool_findings
from router_heads.studies.pool_methods import pool_baselines
from router_heads.studies.pool_results import PoolStudy, pools_on_validation
from router_heads.studies.splits import SplitFigures
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.workflows.searching import choice_summary, current_choice, settings_in_force

log = logging.getLogger(__name__)
_NO_STUDY: dict[str, Any] = {"selected": None, "routers": {}, "floor": None}


@dataclass(frozen=True)
class Asked:
    """What an evaluation is asked, of pairs and of pools alike."""

    split: str
    scope: Scope
    baselines: Collection[str] | None  # None for all built-in ones
    curves: Sequence[str]
    volume: float | None
    logger: LoggerSettings


@dataclass(frozen=True)
class Evaluated:
    """What the evaluation of one split gave."""

    summary: dict[str, Any]
    parts: list[TextTable | str]  # for the terminal
    figures: SplitFigures | None  # None if no methods were compared


def report_path(study: Study, pool: Pool) -> Path:
    return pool_folder(study, pool.name) / "results" / REPORT


def report_on_test(
    study: Study, pool: Pool, stored: StoredChoice, by: str, volume: float | None, of_study: dict[str, Any] = _NO_STUDY
) -> PlanSummary:
    summary = plan_summary(study, pool, stored, by, volume, with_curve=True)
    write_plan_results(summary, report_path(study, pool).parent, of_study)
    return summary


def _require_fair_samples(pools: Sequence[Pool]) -> None:
    """Refuse a study in which only some pools have a fair sample, and say how to evaluate those."""
    fair = [pool.name for pool in pools if not pool.unfairness]
    for pool in pools:
        if pool.unfairness and fair:
            raise InputError(
                f"No saving can be stated for {pool.name!r}, and no method compared. {pool.unfairness} To evaluate the "
                f"others, add pairs=[{','.join(fair)}]."
            )


def _methods_on_validation(study: Study, pools: Sequence[Pool], asked: Asked) -> PoolStudy | None:
    """Return the study's methods, or None if it has no trained ones and no baseline was named."""
    baselines = pool_baselines(asked.baselines)
    scope = replace(asked.scope, pairs=[])  # a pool that is named need have no runs
    has_runs = any(run.record.fold for run in study.runs()[0])
    inventory = read_inventory(study, scope) if has_runs or scope.objectives else Inventory()
    names = {pool.name for pool in pools}
    if not any(cell.pair in names for cell in inventory.pool_runs):
        for reason in inventory.left_out:
            log.warning("Left out: %s", reason)
        if asked.baselines is None or not baselines:
            return None
    methods = pools_on_validation(study, pools, inventory, asked.scope, baselines)
    present = [method for results in methods.pools.values() for method in results.methods]
    require_methods(asked.curves, present)
    if not present:
        raise InputError("No pool has an input for the baselines to read. Import with --text, --image or --features.")
    return methods


def _split_figures(methods: PoolStudy, findings: PoolFindings) -> SplitFigures:
    figure = "test_fixed_aiq" if methods.split == "test" else "validation_aiq"
    values = {
        (name, method): getattr(figures, figure).mean
        for name, pool in findings.summary.pools.items()
        for method, figures in (pool.routers | {FLOOR: pool.floor}).items()
    }
    return SplitFigures(figure, findings.summary.selected, [results.pool for results in methods.pools.values()], values)


def _compared(methods: PoolStudy, asked: Asked) -> tuple[PoolFindings, Evaluated]:
    if asked.split == "test":
        methods.open_test()
    findings = pool_findings(methods)
    folder = methods.study.results_of_pools
    write_pool_results(findings, folder, asked.curves)
    summary = findings.to_json()
    log_evaluation(summary, findings.tables, Tracker(methods.study, asked.logger))
    parts = pool_study_parts(findings.summary, str(folder / REPORT))
    return findings, Evaluated(summary, parts, _split_figures(methods, findings))


def _plans(study: Study, pool: Pool, stored: StoredChoice, asked: Asked, of_study: dict[str, Any]) -> Evaluated:
    if asked.split == "validation":
        return Evaluated(choice_summary(stored.choice) | of_study, choice_parts(stored.choice), None)
    summary = report_on_test(study, pool, stored, "evaluate", asked.volume, of_study)
    parts = plan_parts(summary, export_command(study, pool.name), str(report_path(study, pool)))
    return Evaluated(json_object(summary) | of_study, parts, None)


@reading_answers_once()
def evaluate_pools(study: Study, pools: Sequence[Pool], asked: Asked, *, with_plans: bool) -> Evaluated:
    """Write down every choice, and only then open test. The summary of a lone pool also has that pool's own keys."""
    _require_fair_samples(pools)
    methods = _methods_on_validation(study, pools, asked)
    if methods is None and not with_plans:
        raise InputError(f"{study.folder} has no method to compare. Train a pool's objective, or name some baselines.")
    if methods:
        methods.write_selection()
    choices = {pool: current_choice(study, pool, settings_in_force(study, pool)) for pool in pools if with_plans}
    findings, evaluated = _compared(methods, asked) if methods else (None, Evaluated({}, [], None))
    summary = evaluated.summary | {"pools": dict(evaluated.summary.get("pools", {}))}
    parts = list(evaluated.parts)
    for pool in pools:
        of_pool = findings.keys_for_plans(pool.name) if findings else _NO_STUDY
        if with_plans:
            plans = _plans(study, pool, choices[pool], asked, of_pool)
            of_pool = plans.summary
            parts += [f"\nThe plans of {pool.name}, which may also read answers:"] if parts or len(pools) > 1 else []
            parts += plans.parts
        if len(pools) == 1:
            summary |= of_pool
        else:
            summary["pools"][pool.name] = summary["pools"].get(pool.name, {}) | of_pool
    return Evaluated(summary if findings or len(pools) > 1 else of_pool, parts, evaluated.figures)
