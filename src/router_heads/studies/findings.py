"""An evaluation as plain data: `summary.json` and the tables of `results/`. Reports are drawn from these."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from itertools import permutations

import numpy as np
import pandas as pd

from router_heads.data.pool import unit_names
from router_heads.protocol.outcomes import HARM, RESCUE, scarcity_warnings
from router_heads.protocol.policies import BUDGETS, exact_curve
from router_heads.protocol.selection import PairFigures, Spread
from router_heads.protocol.uncertainty import SeedEstimate, objective_gap
from router_heads.studies.pair_results import PairResults, ScorerResult
from router_heads.studies.shared_inputs import shared_input_warnings
from router_heads.studies.study_results import StudyResults
from router_heads.studies.summary import FIGURES, ObjectiveDifference, PairSummary, StudySummary, aggregate
from router_heads.studies.verdict import PairJudge

Row = dict[str, object]  # one row of a table, by column
HINDSIGHT = "ceiling (exact budgets)"  # the curve that calls the rows in the order of their true gain


def _estimate(results: StudyResults, pair: str, objective: str, units: np.ndarray, unit_count: int) -> SeedEstimate:
    """Return an objective's test Score25 on a pair, with its uncertainty from seeds and rows.

    `units` gives each test row the number of its independent unit, of which there are `unit_count`.
    """
    test = results.pairs[pair].split
    heads = [results.heads[cell] for cell in results.selection.cells(pair, objective)]
    seeds = [(head.scorer.score(test), head.thresholds.policies) for head in heads]
    return SeedEstimate.of_score25(test.outcomes, seeds, units, unit_count)


def _differences(
    estimates: dict[str, SeedEstimate], pair: str | None, unit_count: int
) -> Iterator[ObjectiveDifference]:
    """Yield the difference of every objective from every other, with its interval."""
    for objective, against in permutations(estimates, 2):
        gap = objective_gap(estimates[objective], estimates[against], unit_count)
        yield ObjectiveDifference(objective, against, pair, gap.value, gap.low, gap.high)


def _objective_differences(results: StudyResults) -> list[ObjectiveDifference]:
    """Compare every two objectives on test: over all pairs of the grid, and then on each. Empty until test is opened.

    Rows of several pairs are one independent unit if they share an id or a group.
    """
    grid = results.selection.grid
    if results.split != "test" or len(grid.objectives) < 2:
        return []
    names = {pair: unit_names(results.pairs[pair].split) for pair in grid.pairs}
    all_units = pd.Index(np.concatenate(list(names.values()))).unique()
    units = {pair: all_units.get_indexer(row_names) for pair, row_names in names.items()}
    estimates = {
        objective: {pair: _estimate(results, pair, objective, units[pair], len(all_units)) for pair in grid.pairs}
        for objective in grid.objectives
    }
    tasks = results.selection.tasks
    overall = {objective: SeedEstimate.over_tasks(by_pair, tasks) for objective, by_pair in estimates.items()}
    differences = list(_differences(overall, None, len(all_units)))
    for pair in grid.pairs:
        on_pair = {objective: by_pair[pair] for objective, by_pair in estimates.items()}
        differences += _differences(on_pair, pair, len(np.unique(units[pair])))
    return differences


@dataclass(frozen=True)
class Findings:
    """The summary of an evaluation of pairs, and its tables by name."""

    summary: StudySummary
    tables: dict[str, pd.DataFrame]

    @property
    def tested(self) -> bool:
        return self.summary.split == "test"

    def of_pair(self, table: str, pair: str) -> pd.DataFrame:
        """Return the rows of one table that belong to this pair."""
        return rows_of_pair(self.tables[table], pair)


def rows_of_pair(frame: pd.DataFrame, pair: str) -> pd.DataFrame:
    """Return the rows that belong to this pair. An empty frame, which may have no columns, is returned as it is."""
    return frame[frame["pair"] == pair] if len(frame) else frame


def _fit_row(pair_results: PairResults, result: ScorerResult) -> Row:
    """Return the row of one head in the `runs` table, or of one control in the `controls` table."""
    run = result.scorer.checkpoints[0].run
    row: Row = {"task": pair_results.pair.about.task, "pair": run.cell.pair}
    row |= {"objective": run.cell.objective, "seed": run.cell.seed}
    if result.scorer.kind == "control":
        row["scored_as"] = result.scorer.name
    return row | {
        "epoch": run.record.epoch,
        **result.thresholds.row(),
        "variant": run.cell.variant,
        "run_id": run.run_id,
    }


def spread_columns(spreads: dict[str, Spread]) -> Row:
    """Return each figure's mean under its name, and its SD beside it."""
    row: Row = {}
    for name, spread in spreads.items():
        row[name] = spread.mean
        row[f"{name}_sd"] = spread.sd
    return row


def _pair_figures(pair_results: PairResults) -> PairFigures:
    """Return the test figures of the pair's objective, of each model alone and of confidence. Missing ones are NaN."""
    router = pair_results.routers[pair_results.objective]
    confidence_router = pair_results.routers.get("confidence")
    confidence = [
        confidence_router.mean(name) if confidence_router else np.nan for name in ("test_metric", "test_call")
    ]
    alone = [pair_results.alone(model) if pair_results.test else np.nan for model in ("small", "large")]
    return PairFigures(router.mean("test_metric"), router.mean("test_call"), *alone, *confidence)


def _pair_row(pair_results: PairResults) -> Row:
    """Return the pair's row in the `pairs` table: its objective's figures, beside both models' and confidence's."""
    router = pair_results.routers[pair_results.objective]
    pair = pair_results.pair
    baseline_columns = ("small_test_metric", "large_test_metric", "confidence_test_metric", "confidence_test_call")
    row: Row = {
        "task": pair.about.task,
        "pair": pair.name,
        "objective": pair_results.objective,
        "seeds": len(router.results),
    }
    row |= spread_columns({name: router.spread(name) for name in FIGURES})
    return row | dict(zip(baseline_columns, _pair_figures(pair_results)[2:], strict=True))


def _router_rows(pair_results: PairResults, judge: PairJudge | None) -> Iterator[Row]:
    """Yield the pair's rows of the `routers` table, with APGR and CPT once test is opened."""
    for name, router in pair_results.routers.items():
        row: Row = {"pair": pair_results.pair.name, "router": name, "kind": router.kind, "seeds": len(router.results)}
        row |= spread_columns({figure: router.spread(figure) for figure in (*FIGURES, "validation_cost", "test_cost")})
        if judge:
            row |= judge.recovery(router)
        yield row


def _curve_rows(pair_results: PairResults) -> pd.DataFrame:
    """Return the curve of each router's policies on the latest split, and the curve of hindsight.

    A point is the mean over seeds of each seed's calls and metric.
    """
    split = pair_results.split
    curves = []
    for name, router in pair_results.routers.items():
        call, metric, cost = (router.curves(split.name, part) for part in ("call", "metric", "cost"))
        sd = metric.std(axis=0, ddof=1) if len(metric) > 1 else np.nan
        curves.append(
            {"router": name, "call": call.mean(0), "metric": metric.mean(0), "metric_sd": sd, "cost": cost.mean(0)}
        )
    hindsight = exact_curve(split.outcomes.gain, split.outcomes)
    curves.append({"router": HINDSIGHT, "call": BUDGETS / 100, "metric": hindsight})
    return pd.concat(
        pd.DataFrame({"pair": pair_results.pair.name, "split": split.name, "budget": BUDGETS} | curve)
        for curve in curves
    )


def _category_rows(pair_results: PairResults) -> pd.DataFrame:
    """Return for each category its rescues, harms and calls on the latest split, the largest category first.

    Calls are the featured router's, averaged over its seeds. The frame is empty if the pair has no categories.
    """
    split = pair_results.split
    categories = split.column("category")
    if categories is None:
        return pd.DataFrame()
    scores = [(result, result.scorer.score(split)) for result in pair_results.router.results]
    call = np.mean([result.thresholds.policy.calls(values) for result, values in scores], axis=0)
    rescue = split.outcomes.states[:, RESCUE]
    harm = split.outcomes.states[:, HARM]
    sums = {"rows": 1, "rescues": rescue, "harms": harm, "calls": call}
    sums |= {"rescues_called": rescue * call, "harms_called": harm * call}
    frame = pd.DataFrame({"pair": pair_results.pair.name, "category": categories} | sums)
    return frame.groupby(["pair", "category"], as_index=False).sum().sort_values("rows", ascending=False, kind="stable")


def _history_rows(pair_results: PairResults) -> pd.DataFrame:
    """Return every epoch of the pair's heads, with the best one of each fit marked as `kept`."""
    heads = [result for router in pair_results.routers.values() if router.kind == "head" for result in router.results]
    frames = []
    for result in heads:
        run = result.scorer.checkpoints[0].run
        history = run.history()
        frames.append(history.assign(**run.cell._asdict(), kept=history["epoch"] == run.record.epoch))
    return pd.concat(frames)


def _warnings(pair_results: PairResults) -> list[str]:
    """Return the pair's warnings and, once test is opened, those about outcomes that are scarce there."""
    if pair_results.test is None:
        return pair_results.pair.warnings
    return pair_results.pair.warnings + scarcity_warnings(
        "test", pair_results.test.outcomes, pair_results.pair.about.events
    )


def _pair_summary(pair_results: PairResults, judge: PairJudge | None, study_warnings: list[str]) -> PairSummary:
    """Return the pair's entry in the summary. `judge` is None until test is opened, and then there is no verdict."""
    pair = pair_results.pair
    results = pair_results.router.results
    note_counts = Counter(note for result in results for note in result.thresholds.notes())
    notes = list(note_counts)
    if len(results) > 1:
        notes = [f"{note} ({count} of {len(results)} seeds)" for note, count in note_counts.items()]
    return PairSummary(
        task=str(pair.about.task),
        metric=pair.metric,
        small=pair.about.small,
        large=pair.about.large,
        small_alone=pair_results.alone("small"),
        large_alone=pair_results.alone("large"),
        rows=len(pair_results.split),
        objective=pair_results.objective,
        router=pair_results.featured,
        cost_unit=pair_results.pricing.unit,
        notes=notes,
        warnings=study_warnings + _warnings(pair_results),
        verdict=judge.verdict() if judge else None,
    )


def findings_of(results: StudyResults, volume: float | None = None) -> Findings:
    """Return the summary and the tables of an evaluation. `volume` is the inputs a month, for a monthly saving."""
    pairs = list(results.pairs.values())
    selection = results.selection
    judged = [(pair_results, PairJudge(pair_results, volume) if pair_results.test else None) for pair_results in pairs]
    by_fit = {cell: result.thresholds.figures() for cell, result in results.heads.items()}
    figures = {name: {cell: values[name] for cell, values in by_fit.items()} for name in FIGURES}
    by_pair = {name: _pair_figures(results.pairs[name]) for name in selection.grid.pairs if results.split == "test"}
    differences = _objective_differences(results)
    overlap_warnings = shared_input_warnings(results.inventory.pairs.values())
    summary = StudySummary(
        study=results.study.name,
        split=results.split,
        aggregates=aggregate(selection, figures, by_pair),
        differences=[row for row in differences if row.pair is None and row.against == selection.selected],
        operating_point=" or ".join(sorted({str(pair_results.router.results[0].rule) for pair_results in pairs})),
        left_out=results.inventory.left_out,
        pairs={
            pair_results.pair.name: _pair_summary(pair_results, judge, overlap_warnings[pair_results.pair.name])
            for pair_results, judge in judged
        },
        test_access=results.access(),
    )

    def fit_rows(kind: str) -> list[Row]:
        return [
            _fit_row(pair_results, result)
            for pair_results in pairs
            for result in pair_results.results
            if result.scorer.kind == kind
        ]

    runs = pd.DataFrame(fit_rows("head"))
    objectives = [
        {"objective": name, "selected": name == selection.selected, **spread_columns(spreads)}
        for name, spreads in summary.aggregates.objectives.items()
    ]
    tables = {
        "runs": runs,
        "controls": pd.DataFrame(fit_rows("control"), columns=runs.columns.insert(4, "scored_as")),
        "pairs": pd.DataFrame(map(_pair_row, pairs)),
        "objectives": pd.DataFrame(objectives),
        "differences": pd.DataFrame(map(asdict, differences), columns=[f.name for f in fields(ObjectiveDifference)]),
        "routers": pd.DataFrame([row for pair_results, judge in judged for row in _router_rows(pair_results, judge)]),
        "curves": pd.concat(map(_curve_rows, pairs)),
        "categories": pd.concat(map(_category_rows, pairs)),
        "histories": pd.concat(map(_history_rows, pairs)),
    }
    return Findings(summary, {name: frame.reset_index(drop=True) for name, frame in tables.items()})
