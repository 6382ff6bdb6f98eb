"""Evaluates a study's pools: it compares their methods, and tests the plans that the search chooses for each."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from router_heads.data.pool import Pool
from router_heads.errors import InputError
from router_heads.plans.choice import StoredChoice, pool_folder
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING
from router_heads.plans.stacking import reading_answers_once
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.reports.commands import TEST_WHEN_CHOSEN, command_note, export_command
from router_heads.reports.dashboard import log_evaluation
from router_heads.reports.method_curves import require_methods
from router_heads.reports.plan_files import write_plan_results
from router_heads.reports.plan_tables import choice_parts, plan_parts, step_for_verdict
from router_heads.reports.pool_study_files import write_pool_results
from router_heads.reports.pool_study_tables import pool_study_parts
from router_heads.reports.results_folder import REPORT
from router_heads.reports.text_table import TextTable
from router_heads.storage.documents import json_object
from router_heads.storage.text import in_prose
from router_heads.studies.inventory import Inventory, Scope, read_inventory
from router_heads.studies.pool_findings import FLOOR, PoolFindings, pool_findings
from router_heads.studies.pool_methods import pool_baselines
from router_heads.studies.pool_results import PoolStudy, pools_on_validation
from router_heads.studies.splits import SplitFigures
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.workflows.searching import active_settings, choice_summary, current_choice

log = logging.getLogger(__name__)
# What a summary of plans says about the study's methods when none were compared.
_NO_STUDY: dict[str, Any] = {"selected": None, "routers": {}, "floor": None}


@dataclass(frozen=True)
class Asked:
    """The settings of an evaluation that apply to pairs and to pools alike."""

    split: str
    scope: Scope
    baselines: Collection[str] | None  # None for all built-in ones
    curves: Sequence[str]
    volume: float | None
    logger: LoggerSettings


@dataclass(frozen=True)
class Evaluated:
    """The evaluation of one split: its summary, the text to print, and the figures to join with other splits'."""

    summary: dict[str, Any]
    parts: list[TextTable | str]  # for the terminal
    figures: SplitFigures | None  # None if no methods were compared


def report_path(study: Study, pool: Pool) -> Path:
    return pool_folder(study, pool.name) / "results" / REPORT


def report_on_test(
    study: Study,
    pool: Pool,
    stored: StoredChoice,
    command: str,
    volume: float | None,
    method_keys: dict[str, Any] = _NO_STUDY,
) -> PlanSummary:
    """Test the chosen plans, write their report, and return their summary.

    `command` is logged as having opened the test split. `method_keys` are further keys for `summary.json`, about the
    methods that the study compared.
    """
    summary = plan_summary(study, pool, stored, command, volume, with_curve=True)
    write_plan_results(summary, report_path(study, pool).parent, method_keys)
    return summary


def _require_fair_samples(pools: Sequence[Pool]) -> None:
    """Refuse a study in which only some pools have a fair sample, and say how to evaluate those."""
    fair = [pool.name for pool in pools if not pool.unfairness]
    for pool in pools:
        if pool.unfairness and fair:
            raise InputError(
                f"No saving can be stated for {pool.name!r}, and no methods can be compared. {pool.unfairness} To "
                f"evaluate the others, add pairs=[{','.join(fair)}]."
            )


def _methods_on_validation(study: Study, pools: Sequence[Pool], asked: Asked) -> PoolStudy | None:
    """Score the study's methods on validation. Return None if it has no trained ones and no baseline was named."""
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
    method_names = [method for results in methods.pools.values() for method in results.methods]
    require_methods(asked.curves, method_names)
    if not method_names:
        raise InputError("No pool has an input for the baselines to read. Import with --text, --image or --features.")
    return methods


def _split_figures(methods: PoolStudy, findings: PoolFindings) -> SplitFigures:
    """Return each method's mean AIQ on each pool, to be joined with the figures of other splits."""
    figure = "test_fixed_aiq" if methods.split == "test" else "validation_aiq"
    values = {
        (name, method): getattr(figures, figure).mean
        for name, pool in findings.summary.pools.items()
        for method, figures in (pool.routers | {FLOOR: pool.floor}).items()
    }
    return SplitFigures(figure, findings.summary.selected, [results.pool for results in methods.pools.values()], values)


def _compare_methods(methods: PoolStudy, asked: Asked) -> tuple[PoolFindings, Evaluated]:
    """Open test if it is asked for, write and log the comparison of methods, and return its findings and summary."""
    if asked.split == "test":
        methods.open_test()
    findings = pool_findings(methods)
    folder = methods.study.results_of_pools
    write_pool_results(findings, folder, asked.curves)
    summary = findings.to_json()
    log_evaluation(summary, findings.tables, Tracker(methods.study, asked.logger))
    parts = pool_study_parts(findings.summary, str(folder / REPORT))
    return findings, Evaluated(summary, parts, _split_figures(methods, findings))


def _pool_heading(pool: Pool) -> str:
    return f"\nThe plans of {pool.name}, which may also read answers:"


def _chosen_parts(choices: Mapping[Pool, StoredChoice], *, follows_methods: bool) -> list[TextTable | str]:
    """Return each pool's chosen plans for the terminal, before test is opened, and the next step."""
    parts: list[TextTable | str] = []
    if len(choices) > 1 and not follows_methods:
        parts.append(f"Chose the plans of {in_prose([pool.name for pool in choices])}. Test has not been opened.")
    for pool, stored in choices.items():
        if follows_methods or len(choices) > 1:
            parts.append(_pool_heading(pool))
        parts += choice_parts(stored.choice)
    return [*parts, f"Next: {TEST_WHEN_CHOSEN}"]


def _tested_parts(study: Study, tested: Mapping[Pool, PlanSummary], *, follows_methods: bool) -> list[TextTable | str]:
    """Return each pool's tested plans for the terminal. Only the first pool with the best verdict gets a next step."""
    parts: list[TextTable | str] = []
    if len(tested) > 1 and not follows_methods:
        verdicts = [f"{summary.verdict.replace('_', ' ')} for {pool.name}" for pool, summary in tested.items()]
        parts.append(f"The verdicts are: {'; '.join(verdicts)}.")
    ranks = {PROMISING: 1, DO_NOT_ROUTE: 2}  # `route` and `switch` come before both
    best_pool = min(tested, key=lambda pool: ranks.get(tested[pool].verdict, 0))
    for pool, summary in tested.items():
        if follows_methods or len(tested) > 1:
            parts.append(_pool_heading(pool))
        export = export_command(study, pool.name)
        next_step = step_for_verdict(summary, export) if pool is best_pool else None
        notes = [] if next_step == export else [command_note("To export the plan", export)]
        parts += plan_parts(summary, next_step, str(report_path(study, pool)), notes)
    return parts


@reading_answers_once()
def evaluate_pools(study: Study, pools: Sequence[Pool], asked: Asked, *, with_plans: bool) -> Evaluated:
    """Compare the pools' methods and, if `with_plans`, evaluate each pool's plans.

    Every choice is stored before test is opened. With one pool, that pool's keys are at the top level of the summary;
    with several, they are under `pools`.
    """
    _require_fair_samples(pools)
    methods = _methods_on_validation(study, pools, asked)
    if methods is None and not with_plans:
        raise InputError(f"{study.folder} has no method to compare. Train a pool's objective, or name some baselines.")
    if methods:
        methods.write_selection()
    choices = {pool: current_choice(study, pool, active_settings(study, pool)) for pool in pools if with_plans}
    findings, evaluated = _compare_methods(methods, asked) if methods else (None, Evaluated({}, [], None))
    summary = evaluated.summary | {"pools": dict(evaluated.summary.get("pools", {}))}
    tested: dict[Pool, PlanSummary] = {}
    for pool in pools:
        pool_summary = findings.keys_for_plans(pool.name) if findings else _NO_STUDY
        if with_plans and asked.split == "validation":
            pool_summary = choice_summary(choices[pool].choice) | pool_summary
        elif with_plans:
            tested[pool] = report_on_test(study, pool, choices[pool], "evaluate", asked.volume, pool_summary)
            pool_summary = json_object(tested[pool]) | pool_summary
        if len(pools) == 1:
            summary |= pool_summary
        else:
            summary["pools"][pool.name] = summary["pools"].get(pool.name, {}) | pool_summary
    parts = list(evaluated.parts)
    if tested:
        parts += _tested_parts(study, tested, follows_methods=methods is not None)
    elif with_plans:
        parts += _chosen_parts(choices, follows_methods=methods is not None)
    else:
        parts.append("Next: to get a plan that you can export, repeat this command with plans=true.")
    # A lone pool without compared methods gets only the summary of its plans.
    return Evaluated(summary if findings or len(pools) > 1 else pool_summary, parts, evaluated.figures)
