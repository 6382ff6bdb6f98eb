"""Evaluates a study on each of its splits: its pairs by the paper's protocol, or its pools."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from router_heads.data.catalog import find_pool, stored_folder
from router_heads.data.manifest import is_pool
from router_heads.errors import InputError, unknown
from router_heads.protocol.cost import require_volume
from router_heads.protocol.thresholds import OperatingRule
from router_heads.reports import text_table
from router_heads.reports.dashboard import log_evaluation
from router_heads.reports.method_curves import require_methods
from router_heads.reports.results_folder import REPORT
from router_heads.reports.splits import split_answer, split_tables, write_split_results
from router_heads.reports.study_files import write_results
from router_heads.reports.study_text import study_parts
from router_heads.reports.text_table import WIDTH
from router_heads.storage.documents import json_object, python_value
from router_heads.studies.baselines import OPTIONAL, require_baselines
from router_heads.studies.findings import findings_of
from router_heads.studies.inventory import Scope, scopes_by_split
from router_heads.studies.pair_results import CostSettings
from router_heads.studies.splits import SplitFigures, joined_splits
from router_heads.studies.study_results import EvaluationSettings, average_name, on_validation
from router_heads.training.runs.components import class_path
from router_heads.training.runs.settings import LoggerSettings
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import Tracker
from router_heads.workflows.evaluating_pools import Asked, Evaluated, evaluate_pools
from router_heads.workflows.searching import pools_meant

log = logging.getLogger(__name__)


def _evaluate_pairs(study: Study, asked: Asked, rule: OperatingRule | None, cost: CostSettings) -> Evaluated:
    """Select on validation and store that, open test if it is asked for, and write and log the pairs' results."""
    baselines = OPTIONAL if asked.baselines is None else asked.baselines
    require_baselines(baselines)
    results = on_validation(study, EvaluationSettings(asked.scope, rule, cost, baselines))
    require_methods(asked.curves, [name for pair in results.pairs.values() for name in pair.routers])
    results.write_selection()
    if asked.split == "test":
        results.open_test()
    findings = findings_of(results, asked.volume)
    write_results(findings, study.results, asked.curves)
    summary = findings.summary.to_json()
    log_evaluation(summary, findings.tables, Tracker(study, asked.logger))
    figure = "test_fixed_score25" if asked.split == "test" else "validation_score25"
    values = {
        (name, router): seeds.mean(figure)
        for name, pair in results.pairs.items()
        for router, seeds in pair.routers.items()
        if router != average_name(pair.objective)  # which only the splits that select this objective have
    }
    figures = SplitFigures(figure, results.selection.selected, list(results.inventory.pairs.values()), values)
    return Evaluated(summary, study_parts(results, findings), figures)


def _over_splits(study: Study, evaluated: Mapping[Study, Evaluated]) -> Evaluated:
    """Write the report over all splits, and return the stored split's evaluation, if any, with those figures added."""
    figures = [result.figures for result in evaluated.values() if result.figures]
    if len({result.figure for result in figures}) > 1:
        raise InputError(
            "Some splits of this study have pairs, and others have pools. Name those of one kind as `pairs`."
        )
    joined = joined_splits(figures)
    folder = study.results / "splits"
    write_split_results(joined, study.name, folder)
    stored = evaluated.get(study, Evaluated({"study": study.name}, [], None))
    warnings = [
        f"- Warning about {split_study.name}: {result.summary['test_access']['statement']}"
        for split_study, result in evaluated.items()
        if split_study is not study and result.summary["split"] == "test"
        if result.summary["test_access"]["changed_after_first"]
    ]
    parts = [*stored.parts, *split_tables(joined), *joined.notes, *warnings, f"Report: {folder / REPORT}"]
    if study not in evaluated:  # the stored split's text would have had the answer and the next step
        parts = [split_answer(joined), *parts, "Next: to get a router, train without split_seed and hold_out."]
    return Evaluated(stored.summary | {"splits": json_object(joined)}, parts, None)


def _record_pools_elsewhere(study: Study, references: Collection[str]) -> None:
    """Record in the study where each pool is that was named by its path, since it may have no runs that say so."""
    for reference in references:
        folder = stored_folder(reference)
        if Path(reference).name != reference and folder and is_pool(folder):
            study.record_location(find_pool(reference))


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
    baselines: Collection[str | type] = OPTIONAL,
    curves: Sequence[str] = (),
    plans: bool = True,
    logger: LoggerSettings | None = None,
    show: bool = False,
) -> dict[str, Any]:
    """Select on validation and write that down, then open test and write the study's `results/`.

    Where `pairs` names pools, or the study holds nothing else, it compares those pools' methods and tests their plans.
    Each other split that the study has runs on is selected and tested apart.

    Args:
        study, output_dir: Where the study is.
        split: `test`, or `validation` to leave the test split unopened.
        pairs, objectives, seeds: Those to evaluate; by default all.
        rule: How a pair's operating point is chosen.
        cost_unit, costs: Which of a pair's units to use, and costs by part that replace the stored ones.
        volume: The number of inputs a month, from which the monthly saving is computed.
        baselines: The names of those to compare with; by default all that are built in. For a pool, one may be a
            subclass of `Predictor` or its import path.
        curves: The methods whose curves are drawn together; by default a pair's objectives, and all of a pool's.
        plans: For a pool, whether its plans are chosen and tested too.
        logger: Whether and where in W&B the tables go.
        show: Whether to print the verdict and the tables.

    Returns:
        What the study's `summary.json` holds. For a single pool, the keys of that pool's `summary.json` are added.
        If the study has other splits, `splits` has the figures over all of them.
    """
    if split not in ("validation", "test"):
        raise unknown("split", split, ("validation", "test"))
    volume = python_value(volume)
    require_volume(volume)
    store = Study(study, output_dir)
    logger = LoggerSettings.of(logger or LoggerSettings())
    if logger.others:
        log.warning("Evaluation logs only to W&B. For other loggers, its tables are the CSV files beside the report.")
    scope = Scope([Path(pair).name for pair in pairs], list(objectives), [python_value(seed) for seed in seeds])
    baseline_names = None if baselines is OPTIONAL else list(map(class_path, baselines))
    cost = CostSettings(cost_unit, {name: python_value(value) for name, value in (costs or {}).items()})
    _record_pools_elsewhere(store, list(map(str, pairs)))

    evaluated = {}
    for split_study, split_scope in scopes_by_split(store, scope).items():
        asked = Asked(split, split_scope, baseline_names, list(curves), volume, logger)
        if split_study is not store:
            log.info("Evaluating %s.", split_study.name)
        pools = pools_meant(split_study, split_scope.pairs)
        if pools and (rule or cost != CostSettings()):
            raise InputError(
                f"{pools[0].name!r} is a pool, and operating_point and cost are for pairs. `router-heads search` sets "
                "how its plans are chosen."
            )
        if pools:
            evaluated[split_study] = evaluate_pools(
                split_study, pools, asked, with_plans=plans and split_study is store
            )
        else:
            evaluated[split_study] = _evaluate_pairs(split_study, asked, rule, cost)
    result = evaluated[store] if list(evaluated) == [store] else _over_splits(store, evaluated)
    if show:
        text_table.show(result.parts, width=WIDTH)
    return result.summary
