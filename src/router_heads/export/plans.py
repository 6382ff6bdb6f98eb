"""Makes the router's document for a pool's chosen plans, checks its encoders, and adds any guarantee."""

import logging
from dataclasses import asdict, replace
from itertools import zip_longest

import numpy as np

from router_heads.data.pool import Pool
from router_heads.data.raw_inputs import NoRawInputsError
from router_heads.deploy.document import (
    OUT_OF_FOLD,
    TEST,
    VALIDATION,
    WITHOUT_CATEGORY,
    About,
    Claim,
    EncoderCheck,
    ExportedPlan,
    Figures,
    ModelFacts,
    RouterDocument,
)
from router_heads.errors import InputError
from router_heads.export.calibration import independent_rows
from router_heads.export.encoders import UNCHECKED, HeldEncoders
from router_heads.plans.choice import ChosenPlan, PlanChoice, Replayer, StoredChoice
from router_heads.plans.kinds.single import Single
from router_heads.plans.known import HEADS, lots_of
from router_heads.plans.results import TestedPlan
from router_heads.plans.rows import PRICED, UNPRICED
from router_heads.plans.summary import PlanSummary, choice_warnings
from router_heads.protocol.cost import saving
from router_heads.protocol.guarantees import PLAN_CLAIMS, Effects, Guarantee
from router_heads.storage.text import amount

log = logging.getLogger(__name__)
CHECKED_ROWS = 100
MOST_CHANGED = 0.05  # of the checked rows; more is no round-off


def read_branches(choice: PlanChoice) -> set[str]:
    """Return the branches that any of the chosen plans reads as features."""
    branches = {branch for plan in choice.all_plans for branch in choice.branches(plan)}
    if choice.lot and not choice.lot.is_raw:
        branches.add(choice.lot.branch)
    return branches


def _exported(choice: PlanChoice, chosen: ChosenPlan, tested: TestedPlan | None, test_rows: int) -> ExportedPlan:
    """Return a chosen plan with its figures out of fold and, if it was `tested`, those on test."""
    reference_cost = choice.singles[choice.reference].cost
    out_of_fold = Figures(
        difference=chosen.difference,
        cost=None if choice.pricing.kind == UNPRICED else chosen.cost,
        saving=saving(chosen.cost, reference_cost) if reference_cost else None,
    )
    measured = {OUT_OF_FOLD: out_of_fold}
    for where, on_test in ((TEST, tested), (WITHOUT_CATEGORY, tested and tested.without_category)):
        if on_test:
            gap = on_test.difference
            measured[where] = Figures(
                difference=gap.value,
                cost=on_test.test_cost,
                saving=on_test.saving,
                interval=(gap.low, gap.high),
                rows=test_rows,
            )
    return ExportedPlan(
        level=chosen.within,
        plan=chosen.plan,
        overhead=choice.overhead(chosen.plan),
        last_share=chosen.last_share,
        measured=measured,
        verdict=tested.verdict if tested else None,
    )


def _seen_lots(pool: Pool) -> list[float] | None:
    """Return the lots (hashes in 0-1) of a few validation texts, by which an audit can recognise them.

    Return None if the pool stores no texts.
    """
    texts = pool.validation.raw_column("text")
    return None if texts is None else np.unique(lots_of(texts[:CHECKED_ROWS])).tolist()  # rows are stored in hash order


def plans_document(pool: Pool, choice: PlanChoice, summary: PlanSummary | None, held: HeldEncoders) -> RouterDocument:
    """Return the document of a pool's chosen plans. `summary` has their test results; None while test is sealed."""
    settings = choice.settings
    test_rows = summary.test_rows if summary else 0

    def exported(plans: list[ChosenPlan], on_test: list[TestedPlan]) -> list[ExportedPlan]:
        return [_exported(choice, chosen, tested, test_rows) for chosen, tested in zip_longest(plans, on_test)]

    plans = exported(choice.chosen, summary.savings if summary else [])
    proven_plans = exported(choice.proven or [], summary.proven_savings if summary else [])
    proven_plans = [replace(plan, proven=True) for plan in proven_plans]
    if choice.for_budget and settings.budget:
        words = f"the best for {amount(settings.budget)} {choice.pricing.unit} an input"
        active = _exported(choice, choice.for_budget, summary.budget if summary else None, test_rows)
        active = replace(active, level=None, chosen_as=words)
    else:
        active = next(plan for plan in (proven_plans if settings.proven else plans) if plan.level == settings.within)
    stages = [called for plan in choice.all_plans for called in plan.stages]
    branches = read_branches(choice)
    about = About(
        name=pool.name,
        reference=choice.reference,
        models={
            model.name: ModelFacts(model.cost, model.logprob, model.read_from, model.option, model.asked_with)
            for model in pool.models
        },
        cost_unit=choice.pricing.unit if choice.pricing.kind == PRICED else None,
        columns=pool.about.source.columns or {},
        warnings=(summary.warnings if summary else choice_warnings(pool, choice)) + held.warnings,
        escalates_unusable=choice.settings.escalate_unusable or None,
        test_warning=summary.test_access.warning if summary else None,
    )
    return RouterDocument(
        about=about,
        active=active,
        plans=plans,
        proven_plans=proven_plans or None,
        reference_rows=choice.units,
        seen_lots=_seen_lots(pool),
        inputs={name: width for name, width in (pool.branches | pool.derived_branches).items() if name in branches},
        encoders=pool.about.encoders,
        recipes=pool.about.recipes,
        categories=pool.categories if "category" in branches else [],
        lot=choice.lot,
        heads=choice.heads if HEADS in choice.predictor.quality_sources(stages) else None,
        predictor=choice.predictor.only(stages),
        held_encoders={modality: encoder.form for modality, encoder in held.encoders.items()} or None,
    )


def checked_from_raw(document: RouterDocument, pool: Pool, stored: StoredChoice, held: HeldEncoders) -> RouterDocument:
    """Return the document with a count of the validation rows whose calls the held encoders change.

    Refuse if that is more than round-off explains. If the pool has no raw inputs, add a warning in place of the count.
    """
    if not held.encoders:
        return document
    rows = Replayer.of_split(stored, pool, pool.validation).rows
    rows = rows.take(np.arange(min(len(rows), CHECKED_ROWS)))  # they are stored in hash order
    log.info("Checking the exported encoder on %d inputs.", len(rows))
    try:
        served = replace(rows, inputs={**rows.inputs, **held.features(pool.validation, rows.positions)})
    except NoRawInputsError as error:
        warnings = [*document.about.warnings, f"{UNCHECKED} {error}"]
        return replace(document, about=replace(document.about, warnings=warnings))
    from_raw = Replayer(stored, served)
    from_stored = Replayer(stored, rows)
    changed = np.zeros(len(rows), dtype=bool)
    for exported in document.all_plans:
        changed |= (from_raw(exported.plan).paths.called != from_stored(exported.plan).paths.called).any(axis=1)
    if changed.mean() > MOST_CHANGED:
        raise InputError(
            f"From raw inputs, the exported encoder changes the calls of {changed.sum()} of {len(rows)} validation "
            "rows, so it does not do what the pool's encoder did. Export with --no-encoder."
        )
    return replace(document, encoder_checks={VALIDATION: EncoderCheck(len(rows), int(changed.sum()))})


def guaranteed(document: RouterDocument, pool: Pool, stored: StoredChoice, guarantee: Guarantee) -> RouterDocument:
    """Return the document with a guarantee, and with the last plan that keeps it as the active one.

    This is Learn-then-Test over the tolerances, from the safe end up to the first that fails.
    """
    if guarantee.kind == "calls" and document.about.escalates_unusable:
        raise InputError(
            "A guarantee on calls cannot count the unusable answers that are escalated. Search again without "
            "--escalate-unusable."
        )
    independent = independent_rows(pool)
    reference = document.about.reference
    replayer = Replayer.of_split(stored, pool, pool.calibration)
    is_independent = np.isin(replayer.rows.positions, independent)
    guarantee.require_rows(int(is_independent.sum()))
    ladder = document.plans[::-1]
    if guarantee.kind != "calls":  # the last resort is the reference alone
        reference_alone = ExportedPlan(level=None, plan=Single([reference]), overhead=0.0, last_share=1.0, measured={})
        ladder = [reference_alone, *document.plans]

    def effects(exported: ExportedPlan) -> Effects | None:
        """Return a plan's calls to the reference and its changes in quality; None if it cannot differ in quality."""
        models = exported.plan.models
        if models == [reference] and guarantee.kind != "calls":
            return None
        replayed = replayer(exported.plan)
        calls = replayed.paths.called @ np.equal(models, reference)
        differences = replayed.qualities - replayer.rows.outcome(reference)
        return Effects(calls[is_independent], differences[is_independent], -differences[is_independent])

    passed = guarantee.passed(map(effects, ladder))
    statement = guarantee.worded(PLAN_CLAIMS)
    if not passed:
        raise InputError(f"Even for the cheapest plan, the calibration split cannot show that {statement}.")
    claim = Claim(**asdict(guarantee), statement=statement, rows=int(is_independent.sum()))
    return replace(document, active=ladder[passed - 1], guarantee=claim)
