"""Exports the plans that a study chose for a pool."""

from pathlib import Path

from router_heads.deploy.document import RouterDocument
from router_heads.deploy.folder import write_router
from router_heads.errors import InputError
from router_heads.export.holding import encoders_for
from router_heads.export.plans import checked_from_raw, guaranteed, plans_document, read_branches
from router_heads.features.encoders.base import GivenEncoders
from router_heads.pairs.pool import Pool
from router_heads.plans.choice import StoredChoice, choice_folder, pool_digest, searched_pools
from router_heads.plans.settings import SearchSettings, checked_within
from router_heads.plans.summary import PlanSummary, plan_summary
from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.verdicts import DO_NOT_ROUTE
from router_heads.runs.study import Study
from router_heads.workflows.searching import current_choice


def _written_choice(study: Study, pool: Pool) -> StoredChoice:
    if pool.name not in searched_pools(study):
        return current_choice(study, pool, SearchSettings())
    stored = StoredChoice.read(choice_folder(study, pool.name))
    if stored.choice.pool_digest != pool_digest(pool):
        raise InputError(f"The pool {pool.name!r} has changed since its plans were chosen. Repeat auto or search.")
    return stored


def _test_figures(study: Study, pool: Pool, stored: StoredChoice) -> PlanSummary | None:
    """Only if the study has already opened these test rows for this choice."""
    if study.has_opened(pool, stored.in_force.choice_digest):
        return plan_summary(study, pool, stored, "export", None)
    return None


def takeover_warnings(out: Path, document: RouterDocument, *, is_replacing: bool) -> list[str]:
    """Return a warning if a server of this folder would serve a plan that test spoke against.

    A plan that is the reference alone needs none, unless it takes the place of another.
    """
    active = document.active
    is_reference = active.plan.models == [document.about.reference]
    if active.verdict != DO_NOT_ROUTE or document.guarantee or (is_reference and not is_replacing):
        return []
    warning = f'The verdict is "do not route", and the plan was exported to {out} all the same.'
    if is_replacing:
        return [
            f"{warning} It replaced the router that was there, and a server that is running on that folder takes it "
            "over at once. To go back, export the earlier study there again."
        ]
    return [f"{warning} `serve` would send requests by it."]


def export_plans(
    out: Path,
    study: Study,
    pool: Pool,
    to_hold: GivenEncoders | None,
    *,
    within: float | None = None,
    guarantee: Guarantee | None = None,
    tested: PlanSummary | None = None,
) -> RouterDocument:
    """Without `to_hold`, the router holds no encoder."""
    stored = _written_choice(study, pool)
    held = encoders_for(out, pool, read_branches(stored.choice), to_hold)
    document = plans_document(pool, stored.choice, tested or _test_figures(study, pool, stored), held)
    if within is not None:
        document = document.at_tolerance(checked_within(within))
    if guarantee:
        document = guaranteed(document, pool, stored, guarantee)
    document = checked_from_raw(document, pool, stored, held)
    graph = stored.graph.content if stored.graph and document.heads else None
    write_router(out, document, graph, held.encoders.values())
    return document
