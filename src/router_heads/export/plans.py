"""A pool's chosen plans as all that a deployment knows."""

from dataclasses import asdict, replace

import numpy as np

from router_heads.deploy.document import Claim
from router_heads.deploy.plans.document import (
    OUT_OF_FOLD,
    TEST,
    WITHOUT_CATEGORY,
    AboutPool,
    ExportedPlan,
    ModelFacts,
    PlanFigures,
    PlansDocument,
    RawCheck,
)
from router_heads.deploy.plans.known import HEADS
from router_heads.errors import InputError
from router_heads.evaluation.plans.results import TestedPlan
from router_heads.evaluation.plans.summary import PlanSummary, choice_warnings
from router_heads.export.guarantee_rows import independent_rows
from router_heads.export.holding import UNCHECKED, HeldEncoders
from router_heads.pairs.pool import Pool
from router_heads.pairs.raw_inputs import NoRawInputsError
from router_heads.plans.choice import ChosenPlan, PlanChoice, StoredChoice
from router_heads.plans.pricing import PRICED, UNPRICED
from router_heads.plans.replaying import Replayer
from router_heads.protocol.cost import saving
from router_heads.protocol.guarantees import PLAN_CLAIMS, Guarantee
from router_heads.protocol.plan import SINGLE, Plan

CHECKED_ROWS = 100
MOST_CHANGED = 0.05  # of the checked rows; more is no round-off


def read_branches(choice: PlanChoice) -> set[str]:
    """Those that any of the chosen plans reads as features."""
    branches = {branch for chosen in choice.chosen for branch in choice.branches(chosen.plan)}
    if choice.lot and not choice.lot.is_raw:
        branches.add(choice.lot.branch)
    return branches


def _option(choice: PlanChoice, chosen: ChosenPlan, tested: TestedPlan | None, test_rows: int) -> ExportedPlan:
    cost = None if choice.pricing.kind == UNPRICED else chosen.cost
    reference = choice.singles[choice.reference].cost
    measured = {
        OUT_OF_FOLD: PlanFigures(chosen.difference, cost, saving(chosen.cost, reference) if reference else None)
    }
    verdict = None
    if tested:
        for name, figures in ((TEST, tested), (WITHOUT_CATEGORY, tested.without_category)):
            if figures:
                gap = figures.difference
                measured[name] = PlanFigures(
                    gap.value, figures.test_cost, figures.saving, [gap.low, gap.high], test_rows
                )
        verdict = tested.verdict
    return ExportedPlan(chosen.within, chosen.plan, choice.overhead(chosen.plan), chosen.last_share, measured, verdict)


def plans_document(pool: Pool, choice: PlanChoice, summary: PlanSummary | None, held: HeldEncoders) -> PlansDocument:
    """There is no `summary` while test is sealed."""
    on_test = {own.within: own for own in summary.savings} if summary else {}
    test_rows = summary.test_rows if summary else 0
    options = [_option(choice, chosen, on_test.get(chosen.within), test_rows) for chosen in choice.chosen]
    predictor = choice.predictor.for_plans(option.plan for option in options)
    branches = read_branches(choice)
    about = AboutPool(
        pool=pool.name,
        reference=choice.reference,
        models={model.name: ModelFacts(model.cost, model.logprob, model.read_from) for model in pool.models},
        cost_unit=choice.pricing.unit if choice.pricing.kind == PRICED else None,
        columns=pool.about.source.columns or {},
        warnings=(summary.warnings if summary else choice_warnings(pool, choice)) + held.warnings,
        test_warning=summary.test_access.warning if summary else None,
    )
    return PlansDocument(
        about=about,
        option=next(option for option in options if option.within == choice.settings.within),
        options=options,
        guarantee=None,
        reference_rows=choice.units,
        inputs={name: width for name, width in (pool.branches | pool.derived_branches).items() if name in branches},
        encoders=pool.about.encoders,
        recipes=pool.about.recipes,
        categories=pool.categories if "category" in branches else [],
        lot=choice.lot,
        heads=choice.heads if any(signal.source == HEADS for signal in predictor.signals.values()) else None,
        predictor=predictor,
        held_encoders={modality: encoder.form for modality, encoder in held.encoders.items()} or None,
    )


def checked_from_raw(document: PlansDocument, pool: Pool, stored: StoredChoice, held: HeldEncoders) -> PlansDocument:
    """Counts the validation rows that the held encoders send another way than the stored features do."""
    if not held.encoders:
        return document
    rows = Replayer.of_split(stored, pool, pool.validation).rows
    rows = rows.take(np.arange(min(len(rows), CHECKED_ROWS)))  # they are stored in hash order
    try:
        served = replace(rows, inputs={**rows.inputs, **held.features(pool.validation, rows.positions)})
    except NoRawInputsError as error:
        warnings = [*document.about.warnings, f"{UNCHECKED} {error}"]
        return replace(document, about=replace(document.about, warnings=warnings))
    ours = Replayer(stored, served)
    theirs = Replayer(stored, rows)
    changed = np.zeros(len(rows), dtype=bool)
    for option in document.options:
        changed |= (ours(option.plan).paths.called != theirs(option.plan).paths.called).any(axis=1)
    if changed.mean() > MOST_CHANGED:
        raise InputError(
            f"From raw inputs, the exported encoder changes the calls of {changed.sum()} of {len(rows)} validation "
            "rows, so it does not do what the pool's encoder did. Export with --no-encoder."
        )
    return replace(document, raw_check=RawCheck(len(rows), int(changed.sum())))


def guaranteed(document: PlansDocument, pool: Pool, stored: StoredChoice, guarantee: Guarantee) -> PlansDocument:
    """Learn-then-Test over the tolerances, from the safe end up to the first that fails."""
    independent = independent_rows(pool)
    reference = document.about.reference
    replayer = Replayer.of_split(stored, pool, pool.calibration)
    rows = np.isin(replayer.rows.positions, independent)
    guarantee.require_rows(int(rows.sum()))
    passed = None
    ladder = document.options[::-1]
    if guarantee.kind != "calls":
        passed = ExportedPlan(None, Plan(SINGLE, [reference]), 0.0, 1.0, {})
        ladder = document.options
    for option in ladder:
        replayed = replayer(option.plan)
        models = option.plan.models
        calls = replayed.paths.called @ np.equal(models, reference)
        differences = replayed.qualities - replayer.rows.outcome(reference)
        is_safe = models == [reference] and guarantee.kind != "calls"
        if not (is_safe or guarantee.holds_for(differences[rows], calls[rows])):
            break
        passed = option
    statement = guarantee.worded(PLAN_CLAIMS)
    if passed is None:
        raise InputError(f"Even for the cheapest plan, calibration cannot show that {statement}.")
    return replace(
        document, option=passed, guarantee=Claim(**asdict(guarantee), statement=statement, rows=int(rows.sum()))
    )
