"""The two documents of format version 1, one for a pair's router and one for a pool's plans.

Both migrate to `RouterDocument` as they load. A router's card still has their keys, so `as_version_1` converts back;
for a migrated document it gives exactly what was stored. Version 1 called a pool's exported plan an "option", and a
pair's a "policy".
"""

from dataclasses import replace

from router_heads.deploy.document import VALIDATION, ExportedPlan, RouterDocument, pair_models
from router_heads.plans.kinds.threshold import Threshold, small_parts
from router_heads.plans.version_1 import (
    Body,
    migrated_plan,
    migrated_predictor,
    plan_as_version_1,
    predictor_as_version_1,
)
from router_heads.protocol.cost import Costs
from router_heads.storage.typed import as_json

_UNCHANGED = ("inputs", "encoders", "recipes", "categories", "guarantee", "reference_rows", "held_encoders", "drift")
_ABOUT_UNCHANGED = ("cost_unit", "columns", "warnings")


def _picked(body: Body, keys: tuple[str, ...]) -> Body:
    """Return the entries of the body that have these keys."""
    return {key: body[key] for key in keys if key in body}


def _without(body: Body, *keys: str) -> Body:
    return {key: value for key, value in body.items() if key not in keys}


def _migrated_option(old: Body) -> Body:
    """Return one of a pool's plans as the JSON of an `ExportedPlan`."""
    return _without(old, "within") | {"level": old["within"], "plan": migrated_plan(old["plan"])}


def migrated_plans(old: Body) -> Body:
    """Return the document of a pool's plans as version 2."""
    return _without(old, "option", "options", "raw_check") | {
        "about": _without(old["about"], "pool") | {"name": old["about"]["pool"]},
        "active": _migrated_option(old["option"]),
        "plans": [_migrated_option(option) for option in old["options"]],
        "predictor": migrated_predictor(old["predictor"]),
        "encoder_checks": {VALIDATION: old["raw_check"]} if "raw_check" in old else {},
    }


def _migrated_policy(policy: Body, old: Body) -> Body:
    """Return one of a pair's policies as the JSON of an `ExportedPlan`. `old` is the whole document."""
    about = old["about"]
    costs = about.get("costs")
    plan = {
        "kind": Threshold.kind,
        "models": [about["small"], about["large"]],
        **_picked(policy, ("operator", "threshold")),
        "share": policy["call"],
        "small_parts": small_parts(old["inputs"], old["recipes"]),
    }
    figures = {"quality": policy["metric"], "cost": policy["cost"], "last_share": policy["call"]}
    return _picked(policy, ("chosen_as",)) | {
        "level": policy["budget"],
        "plan": plan,
        "overhead": costs["encoder"] + costs["head"] if costs else 0.0,
        "last_share": policy["call"],
        "measured": {} if policy["metric"] is None else {VALIDATION: figures},  # a refitted router has no figures
    }


def _migrated_about_pair(old: Body) -> Body:
    """Return the `about` of a pair's router as version 2. `old` is the whole document."""
    about = old["about"]
    costs = about.get("costs")
    models = as_json(pair_models(about["small"], about["large"], costs and Costs(**costs), about["columns"]))
    study = _picked(about, ("router", "runs", "metric")) | {"costs": costs, "round_off": old["round_off"]}
    named = {"name": about["pair"], "reference": about["large"], "models": models, "pair_study": study}
    return _picked(about, _ABOUT_UNCHANGED) | named


def migrated_pair_router(old: Body) -> Body:
    """Return the document of a pair's router as version 2."""
    active = _migrated_policy(old["policy"], old)
    for split, figures in old["measured"].items():
        active["measured"][split] = {
            "quality": figures["metric"],
            "cost": figures["cost"],
            "last_share": figures["call"],
            "alone": [figures["small"], figures["large"]],
        }
    runs = [run["run_id"] for run in old["about"]["runs"]]
    return _picked(old, (*_UNCHANGED, "encoder_checks")) | {
        "about": _migrated_about_pair(old),
        "active": active,
        "plans": [_migrated_policy(policy, old) for policy in old["budgets"]],
        "heads": {"inputs": old["inputs"], "outputs": 1, "runs": runs, "digest": old["graph_digest"]},
        "round_off_checks": old["agreement"],
    }


def _as_option(exported: ExportedPlan) -> Body:
    """Return one of a pool's plans as version 1 stored it."""
    measured = {where: as_json(figures) | {"saving": figures.saving} for where, figures in exported.measured.items()}
    return {
        "within": exported.level,
        "plan": plan_as_version_1(exported.plan),
        "overhead": exported.overhead,
        "last_share": exported.last_share,
        "measured": measured,
        "verdict": exported.verdict,
        **_picked(as_json(replace(exported, spending=None)), ("proven", "chosen_as")),
    }


def _as_plans(document: RouterDocument) -> Body:
    """Return the keys of version 1 that are particular to a pool's plans."""
    about = as_json(document.about)
    body = {
        "about": {"pool": about["name"], **_without(about, "name", "pair_study")},
        "option": _as_option(document.active),
        "options": [_as_option(exported) for exported in document.plans],
        "lot": as_json(document.lot),
        "heads": as_json(document.heads),
        "predictor": predictor_as_version_1(document.predictor),
    }
    if document.encoder_checks:
        body["raw_check"] = as_json(document.encoder_checks[VALIDATION])
    if document.proven_plans:
        body["proven_options"] = [_as_option(exported) for exported in document.proven_plans]
    return body


def as_policy(exported: ExportedPlan) -> Body:
    """Return a plan of a pair's router as its card and `route` show it."""
    figures = exported.measured.get(VALIDATION)
    policy = {
        "budget": exported.level,
        **_picked(as_json(exported.plan), ("operator", "threshold")),
        "call": exported.last_share,
        "metric": figures and figures.quality,
        "cost": figures and figures.cost,
    }
    return policy | ({"chosen_as": exported.chosen_as} if exported.chosen_as else {})


def _as_pair_router(document: RouterDocument) -> Body:
    """Return the keys of version 1 that are particular to a pair's router."""
    assert document.heads
    about = as_json(document.about)
    study = about["pair_study"]
    small, large = document.active.plan.models
    named = {"pair": about["name"], "small": small, "large": large, **_picked(study, ("router", "runs", "metric"))}
    if study["costs"]:
        named["costs"] = study["costs"]
    measured = {
        split: {
            "call": figures.last_share,
            "metric": figures.quality,
            "cost": figures.cost,
            "small": figures.alone[0],
            "large": figures.alone[1],
        }
        for split, figures in document.active.measured.items()
        if figures.alone
    }
    body = {
        "about": _picked(about, _ABOUT_UNCHANGED) | named,
        "policy": as_policy(document.active),
        "budgets": [as_policy(exported) for exported in document.plans],
        "round_off": study["round_off"],
        "measured": measured,
        "agreement": as_json(document.round_off_checks),
        "graph_digest": document.heads.digest,
    }
    if document.encoder_checks:
        body["encoder_checks"] = as_json(document.encoder_checks)
    return body


def as_version_1(document: RouterDocument) -> Body:
    """Return the document in the layout of version 1, without what `drift` has seen."""
    unchanged = _picked(as_json(replace(document, drift=None)), _UNCHANGED)
    return unchanged | (_as_pair_router(document) if document.about.pair_study else _as_plans(document))
