"""Evaluates a study."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from router_heads.errors import InputError, unknown
from router_heads.evaluation.pairs.baselines import OPTIONAL, require_baselines
from router_heads.evaluation.pairs.findings import findings_of
from router_heads.evaluation.pairs.inventory import Scope
from router_heads.evaluation.pairs.pricing import CostSettings
from router_heads.evaluation.pairs.study_results import EvaluationSettings, on_validation
from router_heads.protocol.cost import require_volume
from router_heads.protocol.operating_point import OperatingRule
from router_heads.reports import text_table
from router_heads.reports.pairs.files import write_results
from router_heads.reports.pairs.verdict_text import WIDTH, terminal_parts
from router_heads.reports.pairs.wandb_panels import log_evaluation
from router_heads.runs.settings import LoggerSettings
from router_heads.runs.study import Study
from router_heads.runs.tracking import Tracker
from router_heads.storage.documents import python_value
from router_heads.workflows.plan_evaluation import evaluate_plans
from router_heads.workflows.searching import pool_meant

log = logging.getLogger(__name__)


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
        return evaluate_plans(store, pool, split, volume, show=show)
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
        text_table.show(terminal_parts(results, findings), width=WIDTH)
    return summary
