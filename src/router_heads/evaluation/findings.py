"""An evaluation as plain data: `summary.json` and the tables of `results/`. Reports are drawn from these."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from router_heads.evaluation.access import access_history
from router_heads.evaluation.pair_results import PairResults, Result
from router_heads.evaluation.pair_verdict import PairVerdict
from router_heads.evaluation.study_results import StudyResults
from router_heads.evaluation.summary import FIGURES, summarise
from router_heads.protocol.curves import BUDGETS, exact_curve
from router_heads.protocol.outcomes import HARM, RESCUE
from router_heads.protocol.scarcity import scarcity_warnings
from router_heads.protocol.selection import PairFigures, Spread
from router_heads.storage.documents import plain

RESULTS_VERSION = 1
HINDSIGHT = "ceiling (exact budgets)"


@dataclass(frozen=True)
class Findings:
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]

    @property
    def tested(self) -> bool:
        return bool(self.summary["split"] == "test")

    def of_pair(self, table: str, pair: str) -> pd.DataFrame:
        frame = self.tables[table]
        return frame[frame["pair"] == pair] if len(frame) else frame


def _fit_row(part: PairResults, result: Result) -> dict[str, Any]:
    run = result.scorer.checkpoints[0].run
    row = {"task": part.pair.about.task, "pair": run.cell.pair, "objective": run.cell.objective, "seed": run.cell.seed}
    if result.scorer.kind == "control":
        row["scored_as"] = result.scorer.name
    return row | {
        "epoch": run.record.epoch,
        **result.thresholds.figures(),
        "variant": run.cell.variant,
        "run_id": run.run_id,
    }


def _spreads(spreads: dict[str, Spread]) -> dict[str, float]:
    return {f"{name}{end}": value for name, s in spreads.items() for end, value in (("", s.mean), ("_sd", s.sd))}


def _pair_figures(part: PairResults) -> PairFigures:
    ours, theirs = part.routers[part.objective], part.routers.get("confidence")
    confidence = [theirs.mean(name) if theirs else np.nan for name in ("test_metric", "test_call")]
    alone = [part.alone(model) if part.test else np.nan for model in ("small", "large")]
    return PairFigures(ours.mean("test_metric"), ours.mean("test_call"), *alone, *confidence)


def _pair_row(part: PairResults) -> dict[str, Any]:
    router, pair = part.routers[part.objective], part.pair
    names = ("small_test_metric", "large_test_metric", "confidence_test_metric", "confidence_test_call")
    row = {"task": pair.about.task, "pair": pair.name, "objective": part.objective, "seeds": len(router.results)}
    row |= _spreads({name: router.spread(name) for name in FIGURES})
    return row | dict(zip(names, _pair_figures(part)[2:], strict=True))


def _router_rows(part: PairResults, answer: PairVerdict | None) -> list[dict[str, Any]]:
    return [
        {"pair": part.pair.name, "router": name, "kind": router.kind, "seeds": len(router.results)}
        | _spreads({figure: router.spread(figure) for figure in (*FIGURES, "validation_cost", "test_cost")})
        | (answer.recovery(router) if answer else {})
        for name, router in part.routers.items()
    ]


def _curve_rows(part: PairResults) -> pd.DataFrame:
    """Each router's policies on the latest split. A point is the mean of each seed's own calls and metric."""
    split, frames = part.split, []
    for name, router in part.routers.items():
        call, metric, cost = (router.curves(split.name, what) for what in ("call", "metric", "cost"))
        sd = metric.std(axis=0, ddof=1) if len(metric) > 1 else np.nan
        frames.append(
            {"router": name, "call": call.mean(0), "metric": metric.mean(0), "metric_sd": sd, "cost": cost.mean(0)}
        )
    hindsight = exact_curve(split.outcomes.gain, split.outcomes)
    frames.append({"router": HINDSIGHT, "call": BUDGETS / 100, "metric": hindsight})
    return pd.concat(pd.DataFrame({"pair": part.pair.name, "split": split.name, "budget": BUDGETS} | f) for f in frames)


def _category_rows(part: PairResults) -> pd.DataFrame:
    split = part.split
    if (categories := split.column("category")) is None:
        return pd.DataFrame()
    scores = [(result, result.scorer.score(split)) for result in part.router.results]
    call = np.mean([result.thresholds.policy.calls(values) for result, values in scores], axis=0)
    rescue, harm = split.outcomes.states[:, RESCUE], split.outcomes.states[:, HARM]
    sums = {"rows": 1, "rescues": rescue, "harms": harm, "calls": call}
    sums |= {"rescues_called": rescue * call, "harms_called": harm * call}
    frame = pd.DataFrame({"pair": part.pair.name, "category": categories} | sums)
    return frame.groupby(["pair", "category"], as_index=False).sum().sort_values("rows", ascending=False, kind="stable")


def _history_rows(part: PairResults) -> pd.DataFrame:
    runs = (c.run for f in part.routers.values() if f.kind == "head" for r in f.results for c in r.scorer.checkpoints)
    return pd.concat(
        run.history().assign(**run.cell._asdict(), kept=lambda f, run=run: f["epoch"] == run.record.epoch)
        for run in runs
    )


def _warnings(part: PairResults) -> list[str]:
    if part.test is None:
        return part.pair.warnings
    return part.pair.warnings + scarcity_warnings("test", part.test.outcomes, part.pair.about.events)


def _pair_summary(part: PairResults, answer: PairVerdict | None) -> dict[str, Any]:
    pair, results = part.pair, part.router.results
    counted = Counter(note for result in results for note in result.thresholds.notes())
    notes = list(counted)
    if len(results) > 1:
        notes = [f"{note} ({count} of {len(results)} seeds)" for note, count in counted.items()]
    about: dict[str, Any] = {
        "task": pair.about.task,
        "metric": pair.metric,
        "small": pair.about.small,
        "large": pair.about.large,
    }
    about |= {"small_alone": part.alone("small"), "large_alone": part.alone("large"), "rows": len(part.split)}
    about |= {"objective": part.objective, "router": part.featured, "cost_unit": part.pricing.unit}
    return about | {"notes": notes, "warnings": _warnings(part)} | (answer.summary() if answer else {})


def findings_of(results: StudyResults, volume: float | None = None) -> Findings:
    parts, selection = list(results.pairs.values()), results.selection
    answers = [(part, PairVerdict(part, volume) if part.test else None) for part in parts]
    by_fit = {cell: result.thresholds.figures() for cell, result in results.heads.items()}
    figures = {name: {cell: values[name] for cell, values in by_fit.items()} for name in FIGURES}
    by_pair = {name: _pair_figures(results.pairs[name]) for name in selection.grid.pairs if results.split == "test"}
    summary = {"format_version": RESULTS_VERSION, "study": results.study.name, "split": results.split}
    summary |= summarise(selection, figures, by_pair)
    summary |= {
        "operating_point": " or ".join(sorted({str(part.router.results[0].rule) for part in parts})),
        "left_out": results.inventory.left_out,
        "pairs": {part.pair.name: _pair_summary(part, answer) for part, answer in answers},
        "test_access": access_history(results),
    }

    def fits(kind: str) -> list[dict[str, Any]]:
        return [_fit_row(part, result) for part in parts for result in part.results if result.scorer.kind == kind]

    runs = pd.DataFrame(fits("head"))
    objectives = [
        {"objective": name, "selected": name == selection.selected}
        | _spreads({figure: selection.aggregate(name, values) for figure, values in figures.items()})
        for name in selection.grid.objectives
    ]
    tables = {
        "runs": runs,
        "controls": pd.DataFrame(fits("control"), columns=runs.columns.insert(4, "scored_as")),
        "pairs": pd.DataFrame(map(_pair_row, parts)),
        "objectives": pd.DataFrame(objectives),
        "routers": pd.DataFrame([row for part, answer in answers for row in _router_rows(part, answer)]),
        "curves": pd.concat(map(_curve_rows, parts)),
        "categories": pd.concat(map(_category_rows, parts)),
        "histories": pd.concat(map(_history_rows, parts)),
    }
    return Findings(plain(summary), {name: frame.reset_index(drop=True) for name, frame in tables.items()})
