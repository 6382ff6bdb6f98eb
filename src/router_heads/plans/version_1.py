"""Plans as format version 1 stored them, with one list `thresholds` for every kind.

Choices of that version migrate as they load. The layout also lives on in cards, whose keys are released, and in the
digests that stored logs hold.
"""

from typing import Any

from router_heads.plans.plan import Plan
from router_heads.plans.predictor import FittedPredictor
from router_heads.plans.predictors.stacked import StackedRegressions
from router_heads.storage.typed import as_json

Body = dict[str, Any]  # a stored document, or a part of one
_ONE_THRESHOLD = {"mix": "share", "direct": "price"}  # by kind, the field that the one value was


def migrated_plan(old: Body) -> Body:
    """Return a plan of version 1 with named fields."""
    plan = {"kind": old["kind"], "models": old["models"]}
    if old["kind"] in _ONE_THRESHOLD:
        (plan[_ONE_THRESHOLD[old["kind"]]],) = old["thresholds"]
    elif old["kind"] == "cascade":
        plan |= {"cut_offs": old["thresholds"], "breaks_ties": old["draws_lots"]}
    return plan


def plan_as_version_1(plan: Plan) -> Body:
    """Return the plan in the layout of version 1. A newer kind keeps its named fields beside those keys."""
    body: Body = as_json(plan)
    thresholds = []
    if plan.kind in _ONE_THRESHOLD:
        thresholds = [body.pop(_ONE_THRESHOLD[plan.kind])]
    elif plan.kind == "cascade":
        thresholds = body.pop("cut_offs")
        del body["breaks_ties"]
    return body | {"thresholds": thresholds, "draws_lots": plan.reads_lot}


def migrated_predictor(old: Body) -> Body:
    """Return a predictor of version 1 with its kind added. That version knew only the stacked regressions."""
    return {"kind": StackedRegressions.kind, **old}


def predictor_as_version_1(predictor: FittedPredictor) -> Body:
    """Return the predictor in the layout of version 1, which has no kind."""
    body: Body = as_json(predictor)
    del body["kind"]
    return body


def migrated_choice(old: Body) -> Body:
    """Return the body of a `choice.json` of version 1 as version 2."""
    settings = old["settings"]
    if settings["direct"] in (0, 1, None):  # a caller's stand-in for a bool was stored as it came
        settings = settings | {"direct": bool(settings["direct"])}
    return old | {
        "settings": settings,
        "chosen": [chosen | {"plan": migrated_plan(chosen["plan"])} for chosen in old["chosen"]],
        "best_direct": old["best_direct"] and migrated_plan(old["best_direct"]),
        "predictor": migrated_predictor(old["predictor"]),
    }
