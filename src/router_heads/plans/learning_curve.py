"""What fewer outcomes of the most expensive model would have bought: the search again, with some of them hidden."""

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
    """The test figures of the plan that so many labels lead to, as a mean over the draws."""

    labels: int  # the most expensive model's outcomes in the training and validation rows
    difference: float
    saving: float | None


@dataclass(frozen=True)
class LearningCurve:
    """How the plan's quality and saving grow with the number of outcomes of one model."""

    model: str
    points: list[CurvePoint]  # the last is the plan that was chosen


def with_share_of(rows: PoolRows, model: str, share: float, draw: int) -> PoolRows:
    """Return the rows as if the model had run on only a random share of the inputs or groups.

    `draw` is the seed. With the same seed, a larger share holds all rows of a smaller one.
    """
    unit_ranks = np.random.default_rng(draw).permutation(rows.units.max() + 1)[rows.units]
    kept = unit_ranks < share * (unit_ranks.max() + 1)
    outcomes = rows.outcomes.copy()
    outcomes[~kept, rows.models.index(model)] = np.nan
    return replace(rows, outcomes=outcomes, drawn=rows.drawn & kept)


def _searched_rows(pool: Pool, results: PlanResults) -> PoolRows:
    """Return the training and validation rows with only the active plan's models and inputs, for quick searches.

    The reference is always kept. If the plan is the reference alone, so are the models of the best mixes.
    """
    choice = results.choice
    plan = choice.active.plan
    models = {choice.reference, *plan.models}
    if len(models) == 1:
        models.update(results.mixed_models)
    rows = read_rows(pool, TrainAndValidationRows(pool, "open"), choice.settings.without)
    branches = {LOT, "length", *choice.branches(plan)}
    rows = replace(rows, inputs={branch: values for branch, values in rows.inputs.items() if branch in branches})
    return rows.of_models(sorted(models, key=lambda model: (choice.singles[model].cost, choice.singles[model].quality)))


def _labels(rows: PoolRows) -> int:
    """Count the outcomes of the most expensive model."""
    return int(rows.ran(rows.models[-1:]).sum())


def _on_test(pool: Pool, rows: PoolRows, results: PlanResults) -> tuple[float, float, float]:
    """Search on these rows, and return their number of labels and the chosen plan's quality and cost on test."""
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
    tested = results.active
    settings = results.choice.settings
    if len(rows.models) < 2 or settings.budget or settings.max_seconds or settings.predictor != DEFAULT_PREDICTOR:
        return None
    draws = {share: [with_share_of(rows, rows.models[-1], share, draw) for draw in range(DRAWS)] for share in SHARES}
    large_enough = [
        sample
        for samples in draws.values()
        if min(len(set(sample.units[sample.fair])) for sample in samples) >= FEWEST_UNITS
        for sample in samples
    ]
    with sharing_features():
        figures = [
            _on_test(pool, sample, results) for sample in with_progress(large_enough, "Measuring the learning curve")
        ]
    points = []
    for labels, quality, cost in np.reshape(figures, (-1, DRAWS, 3)).mean(axis=1).tolist():
        saved = saving(cost, tested.reference_cost) if tested.reference_cost else None
        points.append(CurvePoint(round(labels), quality - tested.reference_quality, saved))
    if not points:
        return None
    return LearningCurve(rows.models[-1], [*points, CurvePoint(_labels(rows), tested.difference.value, tested.saving)])
