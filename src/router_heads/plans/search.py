"""From a pool's open rows to the plan of each tolerance: predict out of fold, try every kind's candidates, choose."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from router_heads.data.folds import Fold, OpenRows, folds_of
from router_heads.data.pool import Pool
from router_heads.errors import InputError, listing
from router_heads.plans.choice import ChosenPlan, PlanChoice, SingleModel, StoredChoice, pool_digest
from router_heads.plans.direct_fits import DirectFits
from router_heads.plans.graph import branches_behind
from router_heads.plans.kinds.direct import Direct
from router_heads.plans.known import HEADS
from router_heads.plans.out_of_fold import OutOfFold, cross_fitted
from router_heads.plans.plan import Plan, Refitted
from router_heads.plans.predictor import Predictor
from router_heads.plans.rows import MOST_MISSING_LOGPROBS, UNPRICED, PlanPricing, PoolRows, lot_source, read_rows
from router_heads.plans.settings import DEFAULT_PREDICTOR, SearchSettings
from router_heads.plans.stacking import Memo, stacked
from router_heads.protocol.choosing import Estimates
from router_heads.storage.text import percent

log = logging.getLogger(__name__)
MOST_MODELS = 12
MOST_ROWS = 30_000
FEWEST_UNITS = 30


@dataclass(frozen=True)
class Candidates:
    """The plans that were compared out of fold."""

    estimates: Estimates
    refits: list[Callable[[], Refitted]]  # in the same order


def _summing(units: np.ndarray, counted: np.ndarray) -> csr_array:
    """Return a matrix `(units, rows)`, with a 1 where a counted row lies in a unit."""
    rows = np.flatnonzero(counted)
    distinct, codes = np.unique(units[rows], return_inverse=True)
    return csr_array((np.ones(len(rows)), (codes, rows)), (len(distinct), len(units)))


def _compare_candidates(
    open_rows: OutOfFold, reference: str, counted: np.ndarray, overhead: Callable[[Plan], float]
) -> Candidates:
    """Estimate each candidate's quality against the reference, and its cost, on the `counted` rows.

    `overhead` gives what a plan's own encoder and heads cost an input.
    """
    reference_outcomes = open_rows.rows.outcome(reference)
    by_unit = _summing(open_rows.rows.units, counted)
    sizes = by_unit.sum(axis=1)
    rows = counted.sum()
    refits: list[Callable[[], Refitted]] = []
    complexities: list[tuple[int, int]] = []
    differences = []
    errors = []
    costs = []
    for kind in sorted(Plan.members().values(), key=lambda kind: kind.rank):
        for trials in kind.candidates(open_rows):
            refits += trials.refits
            complexities += [(kind.rank, len(trials.example.models))] * len(trials.refits)
            sums = by_unit @ (trials.qualities - reference_outcomes).T
            means = sums.sum(axis=0) / rows
            differences.append(means)
            errors.append(np.linalg.norm(sums - sizes[:, None] * means, axis=0) / rows)
            costs.append(trials.costs @ counted / rows + overhead(trials.example))
    ranks = np.unique(complexities, axis=0, return_inverse=True)[1].ravel()
    estimates = Estimates(np.concatenate(differences), np.concatenate(errors), np.concatenate(costs), ranks)
    return Candidates(estimates, refits)


def _singles(rows: PoolRows) -> dict[str, SingleModel]:
    return {
        model: SingleModel(float(rows.outcome(model).mean()), float(rows.cost(model).mean())) for model in rows.models
    }


def best_model(rows: PoolRows) -> str:
    """Of equals, the cheapest."""
    order = np.lexsort((np.nan_to_num(rows.costs.mean(axis=0)), -rows.outcomes.mean(axis=0).round(12)))
    return rows.models[order[0]]


def _shortlist(singles: dict[str, SingleModel], reference: str) -> list[str]:
    """The models that lie least below one that costs no more, from the cheapest to the dearest."""

    def shortfall(model: str) -> tuple[bool, float, float]:
        own = singles[model]
        best = max(other.quality for other in singles.values() if other.cost <= own.cost)
        return model != reference, best - own.quality, -own.quality

    kept = sorted(singles, key=shortfall)[:MOST_MODELS]
    return sorted(kept, key=lambda model: (float(f"{singles[model].cost:.9g}"), singles[model].quality, model))


def _predicted(name: str, rows: PoolRows, folds: Sequence[Fold], pool: Pool, memo: Memo | None) -> OutOfFold:
    """Fit the predictor of this name. The default one shares work between its stages and folds, so it fits itself."""
    if name == DEFAULT_PREDICTOR:
        return stacked(rows, folds, pool.model_names, memo)
    return cross_fitted(Predictor.members()[name](), rows, folds)


def _chosen(candidates: Candidates, within: float, *, by_quality: bool) -> ChosenPlan:
    estimates = candidates.estimates
    best = estimates.best() if by_quality else estimates.choose(within / 100)
    plan, last_share = candidates.refits[best]()
    figures = float(estimates.differences[best]), float(estimates.errors[best]), float(estimates.costs[best])
    return ChosenPlan(within, plan, *figures, last_share)


def _best_direct(out_of_fold: OutOfFold) -> Plan | None:
    """Return the plan that picks by predicted quality alone, or None if the input predicts nothing."""
    if () not in out_of_fold.refitted:
        return None
    return Direct(out_of_fold.rows.models, price=0.0).refitted(out_of_fold).plan


def require_fair(pool: Pool) -> None:
    if pool.unfairness:
        raise InputError(f"No saving can be stated for {pool.name!r}. {pool.unfairness}")


def _sampled(rows: PoolRows, among: np.ndarray, most: int) -> np.ndarray:
    """The positions of the flagged rows, or of a sample of whole groups if they are many."""
    kept = np.flatnonzero(among)
    if len(kept) <= most:
        return kept
    lots = np.random.default_rng(0).permutation(rows.units.max() + 1)[rows.units[kept]]
    return np.asarray(kept[lots <= np.sort(lots)[most]])


def _usable(pool: Pool, rows: PoolRows) -> tuple[PoolRows, list[Fold]]:
    """The fair rows, and as many others as there is room for, with their folds."""
    fair = _sampled(rows, rows.fair, MOST_ROWS)
    units = len(set(rows.units[fair]))
    if units < FEWEST_UNITS:
        raise InputError(
            f"Comparing plans takes a fair sample of at least {FEWEST_UNITS} separate inputs, conversations or "
            f"groups outside test, and {pool.name!r} has {units}. A clear verdict usually takes a thousand or more."
        )
    others = ~rows.fair & ~np.isnan(rows.outcomes).all(axis=1)
    kept = np.union1d(fair, _sampled(rows, others, max(MOST_ROWS - len(fair), 0)))
    folds = [fold.take(kept) for fold in folds_of(pool)]
    return rows.take(kept), [fold for fold in folds if fold.held_out.any()]


def _notes(rows: PoolRows, open_rows: int, pool: Pool, pricing: PlanPricing) -> list[str]:
    notes = [pricing.note] if pricing.note else []
    if len(rows) >= MOST_ROWS:
        notes.append(f"Plans were compared on a sample of {len(rows):,} of the {open_rows:,} open rows.")
    others = [model for model in pool.model_names if model not in rows.models]
    if others:
        notes.append(f"The {MOST_MODELS} models that are best for their cost were searched, and not {listing(others)}.")
    return notes


def _logprob_notes(rows: PoolRows) -> list[str]:
    """Say what was done about missing log-probabilities. Those of the dearest model are never read."""
    notes = []
    for model in rows.models[:-1]:
        missing = rows.missing_share(model, "logprob") if "logprob" in rows.answers.get(model, {}) else 0
        if missing > MOST_MISSING_LOGPROBS:
            notes.append(f"{percent(missing)} of the answers of {model} have no log-probability, so no plan reads it.")
        elif missing:
            notes.append(
                f"{missing:.1%} of the answers of {model} have no log-probability. A cascade sends those inputs to "
                "its last model, and the figures count that."
            )
    return notes


def search_plans(pool: Pool, settings: SearchSettings, fits: DirectFits | None) -> StoredChoice:
    """It reads train and validation, and of test only which outcomes are missing."""
    require_fair(pool)
    open_rows = read_rows(pool, OpenRows(pool, "open"), settings.without)
    if fits:
        open_rows = replace(open_rows, inputs={**open_rows.inputs, HEADS: fits.out_of_fold()})
    log.info("Comparing plans out of fold, on %s rows.", f"{min(open_rows.fair.sum(), MOST_ROWS):,}")
    return search_rows(pool, open_rows, settings, fits)


def search_rows(
    pool: Pool, open_rows: PoolRows, settings: SearchSettings, fits: DirectFits | None, memo: Memo | None = None
) -> StoredChoice:
    """Every outcome trains the predictor, and the fair rows choose."""
    trained_on, folds = _usable(pool, open_rows)
    fair = np.flatnonzero(trained_on.fair)
    if settings.reference is None:
        reference = best_model(trained_on.take(fair))
    else:
        reference = pool.model_names[pool.position(settings.reference)]
    pricing = PlanPricing.of(pool, reference)
    trained_on = pricing.applied(trained_on, reference)
    if settings.escalate_unusable:
        trained_on = trained_on.escalated_to(reference)
    singles = _singles(trained_on.take(fair))
    trained_on = trained_on.of_models(_shortlist(singles, reference))
    if settings.direct:
        trained_on = replace(trained_on, answers={})
    logprob_notes = _logprob_notes(trained_on)
    trained_on = trained_on.with_logged_parts()

    out_of_fold = _predicted(settings.predictor, trained_on, folds, pool, memo)
    rows = out_of_fold.rows
    predictor = out_of_fold.predictor
    reads_heads = HEADS in predictor.quality_sources([list(called) for called in out_of_fold.predicted])
    heads, graph = fits.refitted() if fits and reads_heads else (None, None)

    deciding_share = float(rows.turns.decides.mean())

    def overhead(plan: Plan) -> float:
        of_a_decision = pricing.overhead(branches_behind(plan.sources(predictor), heads), predicts=bool(plan.stages))
        return of_a_decision * deciding_share

    counted = np.any([fold.held_out for fold in folds if fold.counts], axis=0)[fair]
    if not counted.any():
        raise InputError(
            f"The fair rows of {pool.name!r} all lie at its start, so none can be predicted from the past."
        )
    candidates = _compare_candidates(out_of_fold, reference, counted, overhead)
    chosen = [_chosen(candidates, within, by_quality=pricing.kind == UNPRICED) for within in settings.tolerances]
    best_direct = _best_direct(out_of_fold)
    kept_plans = [*(entry.plan for entry in chosen), *([best_direct] if best_direct else [])]
    choice = PlanChoice(
        pool=pool.name,
        pool_digest=pool_digest(pool),
        runs=fits.run_ids if fits else [],
        settings=settings,
        reference=reference,
        pricing=pricing,
        singles=singles,
        chosen=chosen,
        best_direct=best_direct,
        candidates=len(candidates.refits),
        rows=len(rows),
        units=int(rows.units.max() + 1),
        notes=_notes(rows, int(open_rows.fair.sum()), pool, pricing) + logprob_notes,
        warnings=pool.warnings + pool.fair_sample.warnings,
        lot=lot_source(pool, settings.without),
        heads=heads,
        predictor=predictor.only([called for plan in kept_plans for called in plan.stages]),
        objective=fits.name if fits else None,
    )
    return StoredChoice(choice, graph)
