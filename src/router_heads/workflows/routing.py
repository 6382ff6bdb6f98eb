"""Decisions for a file of new inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.plans.router import PlanRouter
from router_heads.deploy.router import Router, loaded
from router_heads.errors import InputError
from router_heads.importing.inputs.new_inputs import Wanted, missing_branch, read_new_inputs
from router_heads.importing.settings import ImportSettings
from router_heads.storage.documents import plain
from router_heads.storage.typed import as_json
from router_heads.workflows.plan_routing import route_plan


def route(
    router: Router | PlanRouter | str | Path,
    inputs: str | Path | Sequence[str | Path],
    columns: Mapping[str, list[str]] | None = None,
    *,
    encoding: str | None = None,
    settings: ImportSettings | None = None,
) -> dict[str, Any]:
    """Decide for each input of a file.

    Args:
        router: A loaded one, or its folder.
        inputs: A file. For a plan also a folder or several files, with the answers that the plan reads.
        columns: Maps `text`, `image`, `category` and so on to a table's columns, where they differ from the import's.
        encoding: Of a text file.
        settings: For a plan, how its logs are read: `id`, `model_column`, `inputs`, `prices` and the like.

    Returns:
        `decisions`, with `score` and `call` from a pair's router, and `id`, `model` and `called` from a plan.
    """
    router = loaded(router)
    sources = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(source) for source in inputs]
    if isinstance(router, PlanRouter):
        settings = settings or ImportSettings()
        settings = replace(settings, pool=True, encoding=encoding or settings.encoding)
        return route_plan(router, sources, columns or {}, settings)
    if len(sources) != 1 or settings not in (None, ImportSettings()):
        raise InputError("A pair's router takes one file, and none of the flags for a pool's plans.")
    return _route_pair(router, sources[0], columns or {}, encoding)


def _route_pair(router: Router, inputs: Path, columns: Mapping[str, list[str]], encoding: str | None) -> dict[str, Any]:
    document = router.document
    wanted = Wanted(document.branches_to_read, document.about.columns, document.form, document.about.small)
    arguments, log = read_new_inputs(inputs, wanted, columns, encoding)
    try:
        scores, calls = map(np.atleast_1d, router.decide(**arguments))
    except MissingBranchError as error:
        present = log.table.columns if log else []
        raise missing_branch(error.branch, error.arguments, inputs, document.inputs, present) from None
    except InputError as error:
        raise InputError(f"{inputs}: {error}") from None
    decisions = [{"score": score, "call": call} for score, call in zip(scores.tolist(), calls.tolist(), strict=True)]
    column = (log.table.find(*wanted.recorded.get("id", [])) or log.id) if log else None
    if log and column:
        decisions = [{"id": name, **row} for name, row in zip(log.table.texts(column), decisions, strict=True)]
    summary = {"calls": int(calls.sum()), "policy": as_json(document.policy), "guarantee": router.guarantee}
    warnings = document.about.warnings + (log.guesses if log else [])
    return {"decisions": decisions, **plain(summary | {"drift": router.drift()._asdict(), "warnings": warnings})}
