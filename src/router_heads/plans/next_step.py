"""What it takes to settle a promising plan. A fixed plan needs only its own models and the reference on new inputs."""

from dataclasses import dataclass

import numpy as np

from router_heads.features.agreement import CURRENT_RULE, agree, final_answers
from router_heads.features.kinds.answer import answer_texts
from router_heads.plans.results import PlanResults
from router_heads.plans.rows import PRICED, PoolRows
from router_heads.plans.verdict import rounded_up
from router_heads.protocol.sequential import Stream

MOST_INPUTS = 50_000  # beyond which the advice is to rule out twice the tolerance, as the verdict `route` does


@dataclass(frozen=True)
class NextStep:
    """The new inputs with which `audit` would settle a plan, if they went as the rows so far did."""

    plan: str
    within: float  # the loss, in points, that they would rule out
    inputs: int
    models: list[str]  # to ask
    cost: float | None  # of those calls, without any judge's
    inputs_to_grade: int | None  # those whose answers would differ; None if the log has no answers


def _differing_share(rows: PoolRows) -> float | None:
    """Return the share of the rows on which the models' stated results differ, or None if answers were not logged."""
    if not all("answer" in rows.answers.get(model, {}) for model in rows.models):
        return None
    first, *others = (
        final_answers(answer_texts(list(rows.answers[model]["answer"])), CURRENT_RULE) for model in rows.models
    )
    return 1 - float(np.all([agree(first, other) for other in others], axis=0).mean())


def next_step(results: PlanResults) -> NextStep | None:
    """Return what would settle the plan that aims at the user's tolerance, or None if no number of inputs would."""
    choice = results.choice
    tolerance = choice.settings.within
    chosen = choice.at(tolerance)
    rows = results.rows.of_models(list(dict.fromkeys([*chosen.plan.models, choice.reference])))
    differences = results.replayed(chosen).qualities - rows.outcome(choice.reference)
    # The spread is test's. The mean is that of all rows, since test's alone is mostly noise.
    mean = (choice.rows * chosen.difference + differences.sum()) / (choice.rows + len(rows))
    differences = differences + mean - differences.mean()
    totals = Stream(np.bincount(rows.units, differences), np.bincount(rows.units)).totals()
    for within in (tolerance, 2 * tolerance):
        growth = totals.growth_to_settle(-within / 100) if mean > -within / 100 else None
        if growth is None or (within == tolerance > 0 and growth * len(rows) > MOST_INPUTS):
            continue
        inputs = rounded_up(max(growth * len(rows), 1))
        cost = inputs * float(rows.costs.sum(axis=1).mean()) if choice.pricing.kind == PRICED else None
        share = _differing_share(rows)
        to_grade = None if share is None else rounded_up(max(share * inputs, 1))
        return NextStep(chosen.plan.words, within, inputs, rows.models, cost, to_grade)
    return None
