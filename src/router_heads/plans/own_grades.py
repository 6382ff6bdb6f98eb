"""How far a plan's difference from the reference would move if the user's grades replaced the judge's."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.manifest import JUDGED, OWN_OUTCOME
from router_heads.data.pool import Pool, Split
from router_heads.plans.results import Gap, PlanResults
from router_heads.plans.rows import model_columns
from router_heads.protocol.outcomes import TIE


@dataclass(frozen=True)
class OwnGradesShift:
    """How often the user's grades agree with the judge's, and how they would move the plan's difference."""

    graded: int  # the answers that both have graded, and on which the plan's difference depends
    agreed: int
    shift: Gap | None  # to add to the plan's difference; None if too few of those answers have the user's grade


def _mean_error(errors: np.ndarray, is_judged: np.ndarray, rows: int) -> tuple[float, float] | None:
    """Return how the judge's errors on some answers move the mean over all `rows`, and the variance of that.

    It is None if answers were judged but fewer than two of them have the user's grade. `errors` has the user's grade
    minus the judge's, or NaN. As in `paired_gap`, a made-up error in each direction keeps a few grades that all agree
    from looking certain.
    """
    if not is_judged.any():
        return 0.0, 0.0
    known = errors[is_judged & ~np.isnan(errors)]
    if len(known) < 2:
        return None
    share = is_judged.sum() / rows
    variance = np.append(known, [0.5, -0.5]).var(ddof=1) / len(known)
    return float(share * known.mean()), float(share**2 * variance)


def _judge_errors(pool: Pool, split: Split) -> np.ndarray:
    """Return the user's grade minus the stored outcome as `(rows, models)`, with NaN where either is missing."""
    return np.asarray(model_columns(pool, split, OWN_OUTCOME, np.nan) - pool.outcomes(split))


def own_grades_shift(pool: Pool, results: PlanResults) -> OwnGradesShift | None:
    """Estimate the shift on all fair rows, or return None if the user graded nothing or the plan is the reference.

    The user's grades are taken for a random sample of the answers that the judge graded.
    """
    plan = results.choice.active.plan
    if f"{OWN_OUTCOME}_0" not in pool.columns or plan.models == [results.choice.reference]:
        return None
    outside_test = results.replayer_outside_test
    parts = [
        (TrainAndValidationRows(pool, "open"), outside_test.rows, outside_test(plan)),
        (results.split, results.rows, results.active_replay),
    ]
    plan_columns = np.array([pool.model_names.index(model) for model in plan.models])
    answering = np.concatenate([plan_columns[replayed.paths.answered_by] for _, _, replayed in parts])
    errors = np.vstack([_judge_errors(pool, split)[rows.positions] for split, rows, _ in parts])
    is_judged = np.vstack([model_columns(pool, split, JUDGED, False)[rows.positions] for split, rows, _ in parts])

    reference = pool.model_names.index(results.choice.reference)
    differing = np.flatnonzero(answering != reference)  # elsewhere an error would cancel
    # The errors and the flags of the judged answers: first for the plan's answers, and then for the reference's.
    sides = [(errors[differing, models], is_judged[differing, models]) for models in (answering[differing], reference)]
    known_errors = np.concatenate([side_errors[judged & ~np.isnan(side_errors)] for side_errors, judged in sides])
    graded = len(known_errors)
    agreed = int((np.abs(known_errors) <= TIE).sum())
    plan_error, reference_error = (_mean_error(side_errors, judged, len(answering)) for side_errors, judged in sides)
    if plan_error is None or reference_error is None:
        return OwnGradesShift(graded, agreed, None)
    plan_shift, plan_variance = plan_error
    reference_shift, reference_variance = reference_error
    value = plan_shift - reference_shift
    half_width = float(stdtrit(max(graded - 1, 1), 0.975) * np.sqrt(plan_variance + reference_variance))
    return OwnGradesShift(graded, agreed, Gap(value, value - half_width, value + half_width))
