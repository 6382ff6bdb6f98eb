"""What fewer of the dearest model's outcomes would have bought: the search again, with some of them hidden."""

from dataclasses import dataclass, replace

import numpy as np

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.pool import Pool
from router_heads.plans.choice import Replayer
from router_heads.plans.known import LOT
from router_heads.plans.results import PlanResults
from router_heads.plans.rows import PoolRows, read_rows
from router_heads.plans.search import FEWEST_UNITS, search_rows
from router_heads.plans.settings import DEFAULT_PREDICTOR
from router_heads.plans.stacking import sharing_features
from router_heads.protocol.cost import saving
from router_heads.storage.progress import with_progress

SHARES = (1 / 8, 1 / 4, 1 / 2)
DRAWS = 3


@dataclass(frozen=True)
class CurvePoint:
    """On test, as a mean over the draws."""

    labels: int  # of the dearest model, outside test
    difference: float
    saving: float | None


@dataclass(frozen=True)
class LearningCurve:
    model: str
    points: list[CurvePoint]  # the last is the plan that was chosen


def with_share_of(rows: PoolRows, model: str, share: float, draw: int) -> PoolRows:
    """As if the model had run on a random share of its inputs or groups. A draw's larger shares hold its smaller."""
    lots = np.random.default_rng(draw).permutation(rows.units.max() + 1)[rows.units]
    kept = lots < share * (lots.max() + 1)
    outcomes = rows.outcomes.copy()
    outcomes[~kept, rows.models.index(model)] = np.nan
    return replace(rows, outcomes=outcomes, drawn=rows.drawn & kept)


def _searched_rows(pool: Pool, results: PlanResults) -> PoolRows:
    """With only the models and the inputs of the chosen plan, which makes the searches quick."""
    choice = results.choice
    plan = choice.active.plan
    models = {choice.reference, *plan.models}
    if len(models) == 1:
        models.update(results.mixed_models)
    rows = read_rows(pool, TrainAndValidationRows(pool, "open"), choice.settings.without)
    read = {LOT, "length", *choice.branches(plan)}
    rows = replace(rows, inputs={branch: values for branch, values in rows.inputs.items() if branch in read})
    return rows.of_models(sorted(models, key=lambda model: (choice.singles[model].cost, choice.singles[model].quality)))


def _labels(rows: PoolRows) -> int:
    return int(rows.ran(rows.models[-1:]).sum())


def _on_test(pool: Pool, rows: PoolRows, results: PlanResults) -> tuple[float, float, float]:
    """The labels, and the chosen plan's quality and cost."""
    settings = replace(results.choice.settings, reference=results.choice.reference)
    stored = search_rows(pool, rows, settings, None)
    replayed = Replayer(stored, results.rows)(stored.choice.active.plan)
    return _labels(rows), replayed.qualities.mean(), replayed.costs.mean()


def learning_curve(pool: Pool, results: PlanResults) -> LearningCurve | None:
    """Return the curve, or None if only one model is worth having or the rows are too few for a second point.

    There is none under a limit on cost or time either, which fewer rows may give no plan for; nor for another predictor
    than the default, whose nine further searches could take hours.
    """
    rows = _searched_rows(pool, results)
    own = results.own
    settings = results.choice.settings
    if len(rows.models) < 2 or settings.budget or settings.max_seconds or settings.predictor != DEFAULT_PREDICTOR:
        return None
    draws = {share: [with_share_of(rows, rows.models[-1], share, draw) for draw in range(DRAWS)] for share in SHARES}
    large_enough = [
        drawn
        for of_share in draws.values()
        if min(len(set(drawn.units[drawn.fair])) for drawn in of_share) >= FEWEST_UNITS
        for drawn in of_share
    ]
    with sharing_features():
        figures = [_on_test(pool, drawn, results) for drawn in with_progress(large_enough, "Trying fewer labels")]
    points = []
    for labels, quality, cost in np.reshape(figures, (-1, DRAWS, 3)).mean(axis=1).tolist():
        saved = saving(cost, own.reference_cost) if own.reference_cost else None
        points.append(CurvePoint(round(labels), quality - own.reference_quality, saved))
    if not points:
        return None
    return LearningCurve(rows.models[-1], [*points, CurvePoint(_labels(rows), own.difference.value, own.saving)])
