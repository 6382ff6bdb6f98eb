"""Exports a router from a study: a pair's, or the plans that it chose for a pool."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.data.pool import Pool
from router_heads.deploy.card import card_json
from router_heads.deploy.document import RouterDocument
from router_heads.deploy.folder import holds_router, require_replaceable, write_router
from router_heads.errors import InputError
from router_heads.export.calibration import sample_from_file, sample_from_split
from router_heads.export.encoders import encoders_for
from router_heads.export.pair_choice import WantedRouter, choose
from router_heads.export.pair_router import RouterExport
from router_heads.export.plans import checked_from_raw, guaranteed, plans_document, read_branches
from router_heads.export.usage import with_usage
from router_heads.features.encoders.base import EncoderChoice, GivenEncoders
from router_heads.plans.choice import StoredChoice, choice_folder, pool_digest, searched_pools
from router_heads.plans.plan import DO_NOT_ROUTE
from router_heads.plans.settings import SearchSettings, checked_within
from router_heads.plans.stacking import reading_answers_once
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.thresholds import OperatingRule
from router_heads.training.runs.study import Study
from router_heads.workflows.searching import current_choice, pool_meant, predictor_has_changed

log = logging.getLogger(__name__)
_CALIBRATED_ON_TEST = "The calibration file holds rows of the pair's test split, so this router has no test figures."


def _choice_to_export(study: Study, pool: Pool) -> StoredChoice:
    """Return the pool's stored choice of plans, or search with the default settings if it has none.

    A choice that was made before the pool changed is refused.
    """
    if pool.name not in searched_pools(study):
        return current_choice(study, pool, SearchSettings())
    stored = StoredChoice.read(choice_folder(study, pool.name))
    if stored.choice.pool_digest != pool_digest(pool, stored.choice.settings):
        raise InputError(f"The pool {pool.name!r} has changed since its plans were chosen. Repeat auto or search.")
    with suppress(InputError):  # the choice holds the fitted predictor, so its module may be gone
        if predictor_has_changed(stored.choice):
            log.warning(
                "The file that defines %s has changed. The router holds its earlier fit, unless you search again.",
                stored.choice.settings.predictor,
            )
    return stored


def _test_figures(study: Study, pool: Pool, stored: StoredChoice) -> PlanSummary | None:
    """Return the plans' test results, or None unless the study has already opened these test rows for this choice."""
    if study.has_opened(pool, stored.active_choice.choice_digest):
        return plan_summary(study, pool, stored, "export", None)
    return None


def takeover_warnings(out: Path, document: RouterDocument, *, is_replacing: bool) -> list[str]:
    """Return a warning if a server of this folder would serve a plan whose verdict on test is "do not route".

    A plan with a guarantee needs none. Nor does the reference alone, unless it replaces another router.
    """
    active = document.active
    is_reference = active.plan.models == [document.about.reference]
    if active.verdict != DO_NOT_ROUTE or document.guarantee or (is_reference and not is_replacing):
        return []
    warning = f'The verdict is "do not route", and the plan was exported to {out} all the same.'
    if is_replacing:
        return [
            f"{warning} It replaced the router that was there, and a server that is running on that folder starts "
            "serving it at once. To go back, export the earlier study there again."
        ]
    return [f"{warning} `serve` would route requests by this plan."]


@reading_answers_once()
def export_plans(
    out: Path,
    study: Study,
    pool: Pool,
    to_hold: GivenEncoders | None,
    *,
    within: float | None = None,
    proven: bool | None = None,
    guarantee: Guarantee | None = None,
    tested: PlanSummary | None = None,
) -> RouterDocument:
    """Write a pool's chosen plans to `out` as a router, and return its document.

    `to_hold` has the user's choice of encoders; if it is None, the router holds no encoder. `within` and `proven`, or
    else a `guarantee`, pick the active plan. `tested` has the plans' test results, if the caller has them already.
    """
    stored = _choice_to_export(study, pool)
    if stored.choice.predictor.export_fault:
        raise InputError(f"{stored.choice.predictor.export_fault} Fix that, and repeat auto or search.")
    encoders = encoders_for(out, pool, read_branches(stored.choice), to_hold)
    document = plans_document(pool, stored.choice, tested or _test_figures(study, pool, stored), encoders)
    document = with_usage(document, pool, stored)
    if within is not None or proven is not None:
        within = stored.choice.settings.within if within is None else checked_within(within)
        document = document.at_tolerance(within, proven=proven)
    if guarantee:
        document = guaranteed(document, pool, stored, guarantee)
    document = checked_from_raw(document, pool, stored, encoders)
    graph = stored.graph.content if stored.graph and document.heads else None
    write_router(out, document, graph, encoders.encoders.values())
    return document


def _calibrate(export: RouterExport, guarantee: Guarantee, file: str | Path | None, encoders: GivenEncoders) -> bool:
    """Set the guaranteed policy from `file` or else the calibration split, and tell whether that used test rows."""
    needs_outcomes = guarantee.kind != "calls"
    if file:
        sample = sample_from_file(export, Path(file), encoders, outcomes=needs_outcomes)
    else:
        sample = sample_from_split(export, outcomes=needs_outcomes)
    export.set_guarantee(guarantee, sample.scores, sample.outcomes)
    return sample.has_test_rows


def export_router(
    out: str | Path,
    *,
    study: str = "default",
    pair: str | None = None,
    output_dir: str | Path = "outputs",
    run: str | None = None,
    average: bool = False,
    baseline: str | None = None,
    rule: OperatingRule | None = None,
    guarantee: Guarantee | None = None,
    calibration: str | Path | None = None,
    encoder: EncoderChoice | None = None,
    image_encoder: EncoderChoice | None = None,
    with_encoder: bool = True,
    int8: bool = False,
    within: float | None = None,
    objective: str | None = None,
    proven: bool | None = None,
) -> dict[str, Any]:
    """Write the router that the last report described, or a pool's chosen plans.

    The card has test figures only if the study has already opened this test split; that opening is logged too.

    Args:
        out: The router's folder.
        study, output_dir: Where the study is.
        pair: A pair or pool, if the study has several.
        run, average, baseline: What to export in place of the selected head: a run by its id, the average of the
            seeds, or the baseline "ridge" or "category".
        objective: Another objective than the selected one. Its best seed on validation is exported, or with `average`
            the average of its seeds.
        rule: How the router's threshold is chosen.
        guarantee: A claim that the router must meet.
        calibration: A file of fresh rows for the guarantee, in place of the calibration split.
        encoder, image_encoder: Where the pair's encoders are, if they have moved or are your own.
        with_encoder: Whether the router holds its encoder, as ONNX.
        int8: Whether that encoder is quantised, to a quarter of the size.
        within: For a pool, another of the chosen tolerances, whose plan becomes the active one.
        proven: For a pool, whether that tolerance's proven plan is the active one; by default as the search was asked.

    Returns:
        The router's card.
    """
    wanted = WantedRouter(run, objective, average, baseline)
    if (rule and guarantee) or (calibration and not guarantee):
        raise InputError("Choose a rule or a guarantee; a calibration file needs a guarantee.")
    if int8 and not with_encoder:
        raise InputError("--int8 changes the exported encoder, and --no-encoder leaves it out. Give only one of them.")
    require_replaceable(Path(out))
    store = Study(study, output_dir)
    given_encoders = GivenEncoders(encoder, image_encoder)
    to_hold = given_encoders if with_encoder else None
    pool = pool_meant(store, [Path(pair).name] if pair else [])
    if pool:
        if wanted != WantedRouter() or rule or calibration or int8 or (guarantee and (within, proven) != (None, None)):
            raise InputError(
                f"{pool.name!r} is a pool. Its plan is set by --within and --proven, or by a guarantee from the "
                "calibration split. Runs, objectives, baselines, rules, calibration files and --int8 are for pairs."
            )
        is_replacing = holds_router(Path(out))
        plans = export_plans(Path(out), store, pool, to_hold, within=within, proven=proven, guarantee=guarantee)
        for warning in takeover_warnings(Path(out), plans, is_replacing=is_replacing):
            log.warning("%s", warning)
        return card_json(plans)
    if within is not None or proven is not None:
        flag = "--proven" if within is None else "--within"
        raise InputError(f"{flag} is for a pool's plans. For a pair, use --min-quality or --guarantee-accuracy.")
    chosen = choose(store, Path(pair).name if pair else None, wanted, rule)
    stored_pair = chosen.pair_results.pair
    active_choice = chosen.active_choice
    calibrated_on_test = False
    if guarantee and stored_pair.metric != "accuracy":
        raise InputError(
            "Guarantees are only for pairs that are measured by accuracy. Macro-F1 is not a mean over rows, so the "
            "bounds do not apply."
        )
    held_encoders = encoders_for(Path(out), stored_pair, chosen.result.scorer.branches, to_hold, int8=int8)
    export = RouterExport(chosen.pair_results, chosen.result, held_encoders)
    export.warnings += chosen.warnings
    if guarantee:
        calibrated_on_test = _calibrate(export, guarantee, calibration, given_encoders)
        active_choice = replace(active_choice, rule=replace(active_choice.rule, guarantee=guarantee))
    elif not export.result.thresholds.rule_met:
        raise InputError(f"No policy is {chosen.result.rule} on validation. `evaluate` shows what the budgets reach.")
    export.check_on(stored_pair.validation)
    if calibrated_on_test:
        store.log_test_opening(stored_pair, "export", active_choice)
        export.warnings.append(_CALIBRATED_ON_TEST)
    elif store.has_opened(stored_pair):
        export.check_on(stored_pair.open_test(lambda pair: store.log_test_opening(pair, "export", active_choice)))
    document = export.document()
    write_router(Path(out), document, export.graph.content, export.held.encoders.values())
    return card_json(document)
