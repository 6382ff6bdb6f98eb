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

Row = dict[str, object]  # of a table, by column
HINDSIGHT = "ceiling (exact budgets)"


def _estimate(results: StudyResults, pair: str, objective: str, units: np.ndarray, count: int) -> SeedEstimate:
    test = results.pairs[pair].split
    heads = [results.heads[cell] for cell in results.selection.cells(pair, objective)]
    seeds = [(head.scorer.score(test), head.thresholds.policies) for head in heads]
    return SeedEstimate.of_score25(test.outcomes, seeds, units, count)


def _differences(estimates: dict[str, SeedEstimate], pair: str | None, units: int) -> Iterator[ObjectiveDifference]:
    for ours, theirs in permutations(estimates, 2):
        gap = objective_gap(estimates[ours], estimates[theirs], units)
        yield ObjectiveDifference(ours, theirs, pair, gap.value, gap.low, gap.high)


def _objective_differences(results: StudyResults) -> list[ObjectiveDifference]:
    """Over all pairs of the grid, and then on each. Rows of several pairs are one unit if they share an id or group."""
    grid = results.selection.grid
    if results.split != "test" or len(grid.objectives) < 2:
        return []
    names = {pair: unit_names(results.pairs[pair].split) for pair in grid.pairs}
    index = pd.Index(np.concatenate(list(names.values()))).unique()
    units = {pair: index.get_indexer(own) for pair, own in names.items()}
    estimates = {
        objective: {pair: _estimate(results, pair, objective, units[pair], len(index)) for pair in grid.pairs}
        for objective in grid.objectives
    }
    tasks = results.selection.tasks
    overall = {objective: SeedEstimate.over_tasks(by_pair, tasks) for objective, by_pair in estimates.items()}
    found = list(_differences(overall, None, len(index)))
    for pair in grid.pairs:
        on_pair = {objective: own[pair] for objective, own in estimates.items()}
        found += _differences(on_pair, pair, len(np.unique(units[pair])))
    return found


@dataclass(frozen=True)
class Findings:
    summary: StudySummary
    tables: dict[str, pd.DataFrame]

    @property
    def tested(self) -> bool:
        return self.summary.split == "test"

    def of_pair(self, table: str, pair: str) -> pd.DataFrame:
        return rows_of_pair(self.tables[table], pair)


def rows_of_pair(frame: pd.DataFrame, pair: str) -> pd.DataFrame:
    return frame[frame["pair"] == pair] if len(frame) else frame


def _fit_row(pair_results: PairResults, result: ScorerResult) -> Row:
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
    ours = pair_results.routers[pair_results.objective]
    theirs = pair_results.routers.get("confidence")
    confidence = [theirs.mean(name) if theirs else np.nan for name in ("test_metric", "test_call")]
    alone = [pair_results.alone(model) if pair_results.test else np.nan for model in ("small", "large")]
    return PairFigures(ours.mean("test_metric"), ours.mean("test_call"), *alone, *confidence)


def _pair_row(pair_results: PairResults) -> Row:
    router = pair_results.routers[pair_results.objective]
    pair = pair_results.pair
    names = ("small_test_metric", "large_test_metric", "confidence_test_metric", "confidence_test_call")
    row: Row = {
        "task": pair.about.task,
        "pair": pair.name,
        "objective": pair_results.objective,
        "seeds": len(router.results),
    }
    row |= spread_columns({name: router.spread(name) for name in FIGURES})
    return row | dict(zip(names, _pair_figures(pair_results)[2:], strict=True))


def _router_rows(pair_results: PairResults, judge: PairJudge | None) -> Iterator[Row]:
    for name, router in pair_results.routers.items():
        row: Row = {"pair": pair_results.pair.name, "router": name, "kind": router.kind, "seeds": len(router.results)}
        row |= spread_columns({figure: router.spread(figure) for figure in (*FIGURES, "validation_cost", "test_cost")})
        if judge:
            row |= judge.recovery(router)
        yield row


def _curve_rows(pair_results: PairResults) -> pd.DataFrame:
    """Each router's policies on the latest split. A point is the mean of each seed's own calls and metric."""
    split = pair_results.split
    frames = []
    for name, router in pair_results.routers.items():
        call, metric, cost = (router.curves(split.name, what) for what in ("call", "metric", "cost"))
        sd = metric.std(axis=0, ddof=1) if len(metric) > 1 else np.nan
        frames.append(
            {"router": name, "call": call.mean(0), "metric": metric.mean(0), "metric_sd": sd, "cost": cost.mean(0)}
        )
    hindsight = exact_curve(split.outcomes.gain, split.outcomes)
    frames.append({"router": HINDSIGHT, "call": BUDGETS / 100, "metric": hindsight})
    return pd.concat(
        pd.DataFrame({"pair": pair_results.pair.name, "split": split.name, "budget": BUDGETS} | f) for f in frames
    )


def _category_rows(pair_results: PairResults) -> pd.DataFrame:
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
    heads = [result for router in pair_results.routers.values() if router.kind == "head" for result in router.results]
    frames = []
    for result in heads:
        run = result.scorer.checkpoints[0].run
        history = run.history()
        frames.append(history.assign(**run.cell._asdict(), kept=history["epoch"] == run.record.epoch))
    return pd.concat(frames)


def _warnings(pair_results: PairResults) -> list[str]:
    if pair_results.test is None:
        return pair_results.pair.warnings
    return pair_results.pair.warnings + scarcity_warnings(
        "test", pair_results.test.outcomes, pair_results.pair.about.events
    )


def _pair_summary(pair_results: PairResults, judge: PairJudge | None, study_warnings: list[str]) -> PairSummary:
    pair = pair_results.pair
    results = pair_results.router.results
    counted = Counter(note for result in results for note in result.thresholds.notes())
    notes = list(counted)
    if len(results) > 1:
        notes = [f"{note} ({count} of {len(results)} seeds)" for note, count in counted.items()]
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
    pairs = list(results.pairs.values())
    selection = results.selection
    judged = [(pair_results, PairJudge(pair_results, volume) if pair_results.test else None) for pair_results in pairs]
    by_fit = {cell: result.thresholds.figures() for cell, result in results.heads.items()}
    figures = {name: {cell: values[name] for cell, values in by_fit.items()} for name in FIGURES}
    by_pair = {name: _pair_figures(results.pairs[name]) for name in selection.grid.pairs if results.split == "test"}
    differences = _objective_differences(results)
    shared = shared_input_warnings(results.inventory.pairs.values())
    summary = StudySummary(
        study=results.study.name,
        split=results.split,
        aggregates=aggregate(selection, figures, by_pair),
        differences=[row for row in differences if row.pair is None and row.against == selection.selected],
        operating_point=" or ".join(sorted({str(pair_results.router.results[0].rule) for pair_results in pairs})),
        left_out=results.inventory.left_out,
        pairs={
            pair_results.pair.name: _pair_summary(pair_results, judge, shared[pair_results.pair.name])
            for pair_results, judge in judged
        },
        test_access=results.access(),
    )

    def fits(kind: str) -> list[Row]:
        return [
            _fit_row(pair_results, result)
            for pair_results in pairs
            for result in pair_results.results
            if result.scorer.kind == kind
        ]

    runs = pd.DataFrame(fits("head"))
    objectives = [
        {"objective": name, "selected": name == selection.selected, **spread_columns(spreads)}
        for name, spreads in summary.aggregates.objectives.items()
    ]
    tables = {
        "runs": runs,
        "controls": pd.DataFrame(fits("control"), columns=runs.columns.insert(4, "scored_as")),
        "pairs": pd.DataFrame(map(_pair_row, pairs)),
        "objectives": pd.DataFrame(objectives),
        "differences": pd.DataFrame(map(asdict, differences), columns=[f.name for f in fields(ObjectiveDifference)]),
        "routers": pd.DataFrame([row for pair_results, judge in judged for row in _router_rows(pair_results, judge)]),
        "curves": pd.concat(map(_curve_rows, pairs)),
        "categories": pd.concat(map(_category_rows, pairs)),
        "histories": pd.concat(map(_history_rows, pairs)),
    }
    return Findings(summary, {name: frame.reset_index(drop=True) for name, frame in tables.items()})
