"""How far a plan's difference from the reference would move if the user's own grades stood for the judge's."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.manifest import JUDGED, OWN_OUTCOME
from router_heads.data.pool import Pool
from router_heads.plans.results import Gap, PlanResults
from router_heads.plans.rows import model_columns
from router_heads.protocol.outcomes import TIE


@dataclass(frozen=True)
class OwnGradesShift:
    graded: int  # the answers that both have graded, and on which the plan's difference depends
    agreed: int
    shift: Gap | None  # to add to the plan's difference; None if too few of those answers have the user's grade


def _mean_error(errors: np.ndarray, is_judged: np.ndarray, rows: int) -> tuple[float, float] | None:
    """Return what the judge's errors on some answers add up to over all `rows`, and the variance of that.

    `errors` has the user's grade minus the judge's, or NaN. As in `paired_gap`, a made-up error in each direction keeps
    a few grades that all agree from looking certain.
    """
    if not is_judged.any():
        return 0.0, 0.0
    known = errors[is_judged & ~np.isnan(errors)]
    if len(known) < 2:
        return None
    share = is_judged.sum() / rows
    variance = np.append(known, [0.5, -0.5]).var(ddof=1) / len(known)
    return float(share * known.mean()), float(share**2 * variance)


def own_grades_shift(pool: Pool, results: PlanResults) -> OwnGradesShift | None:
    """Estimate the shift on all fair rows, or return None if the log has no own grades or the plan is the reference.

    The user's grades are taken for a random sample of the answers that the judge graded.
    """
    plan = results.choice.active.plan
    if f"{OWN_OUTCOME}_0" not in pool.columns or plan.models == [results.choice.reference]:
        return None
    outside = results.open_replayer
    parts = [
        (TrainAndValidationRows(pool, "open"), outside.rows, outside(plan)),
        (results.split, results.rows, results.own_replay),
    ]
    of_the_plan = np.array([pool.model_names.index(model) for model in plan.models])
    kept = np.concatenate([of_the_plan[replayed.paths.answered_by] for _, _, replayed in parts])
    errors = np.vstack(
        [
            (model_columns(pool, split, OWN_OUTCOME, np.nan) - pool.outcomes(split))[rows.positions]
            for split, rows, _ in parts
        ]
    )
    is_judged = np.vstack([model_columns(pool, split, JUDGED, False)[rows.positions] for split, rows, _ in parts])

    reference = pool.model_names.index(results.choice.reference)
    differing = np.flatnonzero(kept != reference)  # elsewhere an error would cancel
    sides = [(errors[differing, models], is_judged[differing, models]) for models in (kept[differing], reference)]
    known = np.concatenate([side[judged & ~np.isnan(side)] for side, judged in sides])
    graded, agreed = len(known), int((np.abs(known) <= TIE).sum())
    of_plan, of_reference = (_mean_error(side, judged, len(kept)) for side, judged in sides)
    if of_plan is None or of_reference is None:
        return OwnGradesShift(graded, agreed, None)
    value = of_plan[0] - of_reference[0]
    reach = float(stdtrit(max(graded - 1, 1), 0.975) * np.sqrt(of_plan[1] + of_reference[1]))
    return OwnGradesShift(graded, agreed, Gap(value, value - reach, value + reach))
