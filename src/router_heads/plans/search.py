"""Chooses a pool's plan for each tolerance: predict out of fold, try every kind's candidates, and pick among them."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from router_heads.data.folds import Fold, TrainAndValidationRows, folds_of
from router_heads.data.pool import Pool
from router_heads.errors import InputError, listing
from router_heads.plans.choice import ChosenPlan, PlanChoice, SingleModel, StoredChoice, pool_digest
from router_heads.plans.direct_fits import DirectFits
from router_heads.plans.graph import branches_behind
from router_heads.plans.kinds.direct import Direct
from router_heads.plans.kinds.single import Single
from router_heads.plans.known import HEADS, LOT
from router_heads.plans.methods import Method, source_of
from router_heads.plans.out_of_fold import OutOfFold, cross_fitted
from router_heads.plans.plan import Plan, Refitted
from router_heads.plans.rows import (
    HOW_TO_PRICE,
    MOST_MISSING_LOGPROBS,
    UNPRICED,
    PlanPricing,
    PoolRows,
    lot_source,
    read_rows,
)
from router_heads.plans.settings import DEFAULT_PREDICTOR, SearchSettings
from router_heads.plans.stacking import WIDEST, stacked
from router_heads.plans.timing import HOW_TO_TIME, Seconds, are_fast_enough
from router_heads.protocol.choosing import Estimates, Gaps, Units
from router_heads.storage.progress import with_progress
from router_heads.storage.text import amount, percent

log = logging.getLogger(__name__)
MOST_MODELS = 12
MOST_ROWS = 30_000
FEWEST_UNITS = 30


@dataclass(frozen=True)
class Candidates:
    """The plans that were compared out of fold."""

    estimates: Estimates
    refits: list[Callable[[], Refitted]]  # in the same order

    def chosen(self, position: int, within: float) -> ChosenPlan:
        """Return the candidate at this position as it is deployed, with its out-of-fold figures."""
        gaps = self.estimates.gaps
        plan, last_share = self.refits[position]()
        cost = float(self.estimates.costs[position])
        return ChosenPlan(
            within, plan, float(gaps.differences[position]), float(gaps.errors[position]), cost, last_share
        )


def _compare_candidates(
    out_of_fold: OutOfFold, reference: str, counted: np.ndarray, overhead: Callable[[Plan], float]
) -> Candidates:
    """Estimate each candidate's quality against the reference, and its cost, on the `counted` rows.

    `overhead` gives what a plan's encoder and heads cost an input.
    """
    reference_outcomes = out_of_fold.rows.outcome(reference)
    units = Units(out_of_fold.rows.units, counted)
    refits: list[Callable[[], Refitted]] = []
    complexities: list[tuple[int, int]] = []
    gaps = []
    costs = []
    allowed = []
    reference_position = 0
    for kind in sorted(Plan.members().values(), key=lambda kind: kind.rank):
        for trials in kind.candidates(out_of_fold):
            if kind is Single:
                reference_position = len(refits) + out_of_fold.rows.models.index(reference)
            refits += trials.refits
            complexities += [(kind.rank, len(trials.example.models))] * len(trials.refits)
            gaps.append(Gaps.of(trials.qualities - reference_outcomes, units))
            costs.append(trials.costs @ counted / units.rows + overhead(trials.example))
            if trials.too_slow is None:
                allowed.append(np.full(len(trials.refits), out_of_fold.max_seconds is None))
            else:
                allowed.append(are_fast_enough(trials.too_slow[:, counted], with_margin=kind is not Single))
    complexity_ranks = np.unique(complexities, axis=0, return_inverse=True)[1].ravel()
    estimates = Estimates(
        Gaps.joined(gaps), np.concatenate(costs), complexity_ranks, np.concatenate(allowed), reference_position
    )
    return Candidates(estimates, refits)


def _singles(rows: PoolRows) -> dict[str, SingleModel]:
    """Return each model's mean quality and cost on these rows."""
    return {
        model: SingleModel(float(rows.outcome(model).mean()), float(rows.cost(model).mean())) for model in rows.models
    }


def best_model(rows: PoolRows) -> str:
    """Return the model with the highest mean quality, and of equals the cheapest."""
    order = np.lexsort((np.nan_to_num(rows.costs.mean(axis=0)), -rows.outcomes.mean(axis=0).round(12)))
    return rows.models[order[0]]


def _slow_models(rows: PoolRows, max_seconds: float | None) -> set[str]:
    """Return the models that are not known to keep a limit on time, and refuse a limit that none keeps."""
    if max_seconds is None:
        return set()
    timed = {model: seconds.p95 for model in rows.models if (seconds := Seconds.of(rows.time(model)))}
    if not timed:
        raise InputError(f"--max-seconds needs the time of each call, which the pool lacks. {HOW_TO_TIME}")
    fastest = min(timed, key=lambda model: timed[model])
    if timed[fastest] > max_seconds:
        raise InputError(
            f"No model answers 95% of the inputs within {max_seconds:g} s. The fastest, {fastest}, takes "
            f"{timed[fastest]:.3g}."
        )
    return {model for model in rows.models if timed.get(model, np.inf) > max_seconds}


def _shortlist(singles: dict[str, SingleModel], reference: str, slow: Collection[str]) -> list[str]:
    """Return up to `MOST_MODELS` models to search, from the cheapest to the most expensive.

    The reference is kept, and then the models that lie least below one that costs no more. Those that are too `slow`
    are kept last, since they could answer only a few inputs.
    """

    def shortfall(model: str) -> tuple[bool, bool, float, float]:
        """Return a model's sort key: the reference first, slow models last, and else by the quality it gives up."""
        single = singles[model]
        rivals = [rival for name, rival in singles.items() if name == model or name not in slow]
        best = max(rival.quality for rival in rivals if rival.cost <= single.cost)
        return model != reference, model in slow, best - single.quality, -single.quality

    kept = sorted(singles, key=shortfall)[:MOST_MODELS]
    return sorted(kept, key=lambda model: (float(f"{singles[model].cost:.9g}"), singles[model].quality, model))


def _predicted(name: str, rows: PoolRows, folds: Sequence[Fold], pool: Pool) -> OutOfFold:
    """Fit the predictor of this name, and return the fair rows with its out-of-fold predictions.

    The default one shares work between its stages and folds, so it has a fitting function to itself.
    """
    if name == DEFAULT_PREDICTOR:
        return stacked(rows, folds, pool.model_names)
    if HEADS in rows.inputs:  # an objective was named, so its heads alone read the input
        return stacked(rows, folds, pool.model_names, branches=[HEADS])
    return cross_fitted(Method.named(name), rows, folds)


def _for_budget(candidates: Candidates, settings: SearchSettings, unit: str | None) -> ChosenPlan | None:
    """Return the best plan for the user's budget, or None without a budget. Refuse a budget that no plan fits."""
    if settings.budget is None:
        return None
    estimates = candidates.estimates
    cheapest = float(estimates.costs[estimates.allowed].min())
    if cheapest > settings.budget:
        raise InputError(
            f"No plan fits --budget {settings.budget:g}, which is the mean cost of one input. The cheapest costs "
            f"{amount(cheapest)} {unit}."
        )
    return candidates.chosen(estimates.best_for(settings.budget), settings.within)


def _time_notes(rows: PoolRows, max_seconds: float | None) -> list[str]:
    """Return a note on the models whose times are unknown, if there is a limit on time."""
    untimed = [model for model in rows.models if Seconds.of(rows.time(model)) is None]
    if max_seconds is None or not untimed:
        return []
    return [
        f"The log lacks the duration of too many calls to {listing(untimed)}, so under --max-seconds no plan relies "
        "on those models."
    ]


def _best_direct(out_of_fold: OutOfFold) -> Plan | None:
    """Return the plan that picks by predicted quality alone, or None if the input predicts nothing."""
    if () not in out_of_fold.refitted:
        return None
    return Direct(out_of_fold.rows.models, price=0.0).refitted(out_of_fold).plan


def require_searchable(pool: Pool, settings: SearchSettings) -> None:
    """Refuse a question that the pool cannot answer, before anything is fitted."""
    if pool.unfairness:
        raise InputError(f"No saving can be stated for {pool.name!r}. {pool.unfairness}")
    if settings.reference is not None:
        pool.position(settings.reference)
    if settings.budget is not None and PlanPricing.of(pool, "").kind == UNPRICED:
        raise InputError(f"--budget needs every model's cost. {HOW_TO_PRICE}")
    if settings.max_seconds is not None:
        rows = read_rows(pool, TrainAndValidationRows(pool, "open"), settings.without)
        _slow_models(rows.take(np.flatnonzero(rows.fair)), settings.max_seconds)


def _sampled(rows: PoolRows, among: np.ndarray, most: int) -> np.ndarray:
    """Return the positions of the flagged rows, or of about `most` of them in whole groups if there are more."""
    kept = np.flatnonzero(among)
    if len(kept) <= most:
        return kept
    unit_ranks = np.random.default_rng(0).permutation(rows.units.max() + 1)[rows.units[kept]]
    return np.asarray(kept[unit_ranks <= np.sort(unit_ranks)[most]])


def _usable(pool: Pool, rows: PoolRows, folds: Sequence[Fold]) -> tuple[PoolRows, list[Fold]]:
    """Return the fair rows and as many others as there is room for, and their folds. Refuse too few fair units."""
    fair = _sampled(rows, rows.fair, MOST_ROWS)
    units = len(set(rows.units[fair]))
    if units < FEWEST_UNITS:
        raise InputError(
            f"Comparing plans takes a fair sample of at least {FEWEST_UNITS} separate inputs, conversations or groups "
            f"in the training and validation rows, and {pool.name!r} has {units}. A clear verdict usually takes a "
            "thousand or more."
        )
    others = ~rows.fair & ~np.isnan(rows.outcomes).all(axis=1)
    kept = np.union1d(fair, _sampled(rows, others, max(MOST_ROWS - len(fair), 0)))
    folds = [fold.take(kept) for fold in folds]
    return rows.take(kept), [fold for fold in folds if fold.held_out.any()]


def _notes(rows: PoolRows, fair_count: int, pool: Pool, pricing: PlanPricing) -> list[str]:
    """Return the notes on missing costs, and on rows and models that the search left out."""
    notes = [pricing.note] if pricing.note else []
    if len(rows) >= MOST_ROWS:
        notes.append(
            f"Plans were compared on a sample of {len(rows):,} of the {fair_count:,} training and validation rows."
        )
    unsearched = [model for model in pool.model_names if model not in rows.models]
    if unsearched:
        notes.append(
            f"Only the {MOST_MODELS} models that are best for their cost were searched. These were not: "
            f"{listing(unsearched)}."
        )
    return notes


def _width_notes(rows: PoolRows, settings: SearchSettings) -> list[str]:
    """Return a note on the branches that are too wide for the default predictor, if there are any."""
    too_wide = [branch for branch in rows.inputs if branch != LOT and rows.inputs[branch].shape[1] > WIDEST]
    if not too_wide or HEADS in rows.inputs or settings.predictor != DEFAULT_PREDICTOR:
        return []
    return [
        f"No plan reads {listing(too_wide)}, which has more than {WIDEST:,} features. --predictor direct trains heads "
        "on it."
    ]


def _logprob_notes(rows: PoolRows) -> list[str]:
    """Return notes on what was done about missing log-probabilities. The most expensive model's are never read."""
    notes = []
    for model in rows.models[:-1]:
        missing = rows.missing_share(model, "logprob") if "logprob" in rows.answers.get(model, {}) else 0
        if missing > MOST_MISSING_LOGPROBS:
            notes.append(
                f"{percent(missing)} of the answers of {model} have no log-probability, so no plan reads that model's "
                "log-probability."
            )
        elif missing:
            notes.append(
                f"{missing:.1%} of the answers of {model} have no log-probability. A cascade sends those inputs to "
                "its last model, and the figures count that."
            )
    return notes


def search_plans(pool: Pool, settings: SearchSettings, fits: DirectFits | None) -> StoredChoice:
    """Choose the pool's plans on its training and validation rows, with the trained heads of `fits` if given.

    Of test, it reads only which outcomes are missing.
    """
    rows = read_rows(pool, TrainAndValidationRows(pool, "open"), settings.without)
    if fits:
        rows = replace(rows, inputs={**rows.inputs, HEADS: fits.out_of_fold()})
    log.info("Comparing plans out of fold, on %s rows.", f"{min(rows.fair.sum(), MOST_ROWS):,}")
    return search_rows(pool, rows, settings, fits)


def search_rows(
    pool: Pool,
    train_and_validation: PoolRows,
    settings: SearchSettings,
    fits: DirectFits | None,
    folds: Sequence[Fold] | None = None,
) -> StoredChoice:
    """Choose the default and the proven plan of each tolerance on these training and validation rows.

    Every outcome trains the predictor, and only the fair rows choose. The `folds` are by default the pool's.
    """
    trained_on, folds = _usable(pool, train_and_validation, folds or folds_of(pool))
    fair = np.flatnonzero(trained_on.fair)
    if settings.reference is not None:
        reference = pool.model_names[pool.position(settings.reference)]
    elif pool.about.against in pool.model_names:
        reference = str(pool.about.against)
    else:
        reference = best_model(trained_on.take(fair))
    pricing = PlanPricing.of(pool, reference)
    trained_on = pricing.applied(trained_on, reference)
    if settings.escalate_unusable:
        trained_on = trained_on.escalated_to(reference)
    singles = _singles(trained_on.take(fair))
    slow = _slow_models(trained_on.take(fair), settings.max_seconds)
    time_notes = _time_notes(trained_on.take(fair), settings.max_seconds)
    trained_on = trained_on.of_models(_shortlist(singles, reference, slow))
    if settings.direct:
        trained_on = replace(trained_on, answers={})
    logprob_notes = _logprob_notes(trained_on)
    trained_on = trained_on.with_logged_parts()

    out_of_fold = _predicted(settings.predictor, trained_on, folds, pool)
    rows = out_of_fold.rows
    predictor = out_of_fold.predictor
    reads_heads = HEADS in predictor.quality_sources([list(called) for called in out_of_fold.predicted])
    heads, graph = fits.refitted() if fits and reads_heads else (None, None)

    deciding_share = float(rows.turns.decides.mean())

    def overhead(plan: Plan) -> float:
        """Return what the plan's decisions cost, as a mean over all rows, of which only some may decide."""
        per_decision = pricing.overhead(branches_behind(plan.sources(predictor), heads), predicts=bool(plan.stages))
        return per_decision * deciding_share

    # Candidates are compared on the fair rows of the folds that count. With folds in time, the first period's do not.
    counted = np.any([fold.held_out for fold in folds if fold.is_scored], axis=0)[fair]
    if not counted.any():
        raise InputError(
            f"{pool.name!r} is split by time, and all of its fair rows are in the earliest period, so none can be "
            "predicted from earlier rows. Add later fair rows, or import without --time."
        )
    candidates = _compare_candidates(
        replace(out_of_fold, max_seconds=settings.max_seconds), reference, counted, overhead
    )
    estimates = candidates.estimates
    if not estimates.allowed.any():
        raise InputError(
            f"No plan answers 95% of the inputs after the earliest period within {settings.max_seconds:g} seconds. "
            "Raise --max-seconds."
        )
    by_quality = pricing.kind == UNPRICED
    chosen = []
    proven = []
    for within in with_progress(settings.tolerances, "Choosing a plan for each tolerance"):
        chosen.append(candidates.chosen(estimates.best() if by_quality else estimates.choose(within / 100), within))
        proven.append(candidates.chosen(estimates.prove(within / 100, by_quality=by_quality), within))
    for_budget = _for_budget(candidates, settings, pricing.unit)
    best_direct = _best_direct(out_of_fold)
    kept_plans = [
        *(entry.plan for entry in (*chosen, *proven, for_budget) if entry),
        *([best_direct] if best_direct else []),
    ]
    choice = PlanChoice(
        pool=pool.name,
        pool_digest=pool_digest(pool, settings),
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
        notes=_notes(rows, int(train_and_validation.fair.sum()), pool, pricing)
        + logprob_notes
        + time_notes
        + _width_notes(rows, settings),
        warnings=pool.warnings + pool.fair_sample.warnings,
        lot=lot_source(pool, settings.without),
        heads=heads,
        predictor=predictor.only([called for plan in kept_plans for called in plan.stages]),
        objective=fits.name if fits else None,
        proven=proven,
        for_budget=for_budget,
        predictor_source=None if fits else source_of(settings.predictor),
    )
    return StoredChoice(choice, graph)
