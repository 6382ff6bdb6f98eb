"""Replays an exported plan on a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.plans.deciding import Paths
from router_heads.deploy.plans.document import PlansDocument
from router_heads.deploy.plans.router import PlanRouter
from router_heads.errors import InputError
from router_heads.importing.inputs.arrays import is_array_file
from router_heads.importing.inputs.new_inputs import Columns, Wanted, missing_branch, read_new_inputs
from router_heads.importing.inputs.replay_log import ReplayLog
from router_heads.importing.settings import ImportSettings
from router_heads.storage.documents import plain


def _mean_cost(document: PlansDocument, paths: Paths, log: ReplayLog | None) -> tuple[float | None, list[str]]:
    """With a note if a model's mean had to stand in for a call's own cost."""
    if document.about.cost_unit is None:
        return None, []
    total = 0.0
    guessed = 0
    for model, called in zip(paths.models, paths.called.T, strict=True):
        costs = log.costs(model)[called] if log else np.full(called.sum(), np.nan)
        guessed += int(np.isnan(costs).sum())
        total += float(np.nan_to_num(costs, nan=document.about.models[model].cost or 0).sum())
    notes = [f"{guessed:,} calls have no cost in the file, and count at their model's mean."] if guessed else []
    return total / len(paths.called) + document.option.overhead, notes


def route_plan(router: PlanRouter, sources: Sequence[Path], named: Columns, settings: ImportSettings) -> dict[str, Any]:
    document = router.document
    needs = router.document.needs
    wanted = Wanted(needs.inputs, document.about.columns, document.form)
    source = sources[0]
    log = None
    count = None
    if len(sources) == 1 and (is_array_file(source) or source.suffix.lower() == ".txt"):
        if needs.answers:
            raise InputError(f"This plan needs {needs.words}, and {source} holds only inputs. Give a log of answers.")
        arguments = read_new_inputs(source, wanted, named, settings.encoding)[0]
    else:
        log = ReplayLog(
            sources, wanted, named, {model: own.columns for model, own in document.about.models.items()}, settings
        )
        arguments = log.arguments()
        count = len(log)

    def ask(model: str, rows: np.ndarray) -> dict[str, np.ndarray]:
        assert log
        return log.answers(model, needs.answers[model], rows)

    try:
        paths = router.replay(ask, count, **arguments)
    except MissingBranchError as error:
        present = log.input_columns if log else []
        raise missing_branch(error.branch, error.arguments, source, document.inputs, present) from None
    models = np.array(paths.models)
    ids = log.ids if log else range(1, len(paths.called) + 1)
    decisions = [
        {"id": name, "model": models[called][-1].item(), "called": models[called].tolist()}
        for name, called in zip(ids, paths.called, strict=True)
    ]
    cost, notes = _mean_cost(document, paths, log)
    summary = {
        "plan": document.option.plan.words,
        "shares": paths.shares,
        "cost": cost,
        "cost_unit": document.about.cost_unit,
        "guarantee": router.guarantee,
        "drift": router.drift()._asdict(),
        "verdict": document.option.verdict,
        "warnings": document.cautions + (log.long.notes if log else []) + notes,
    }
    return {"decisions": decisions, **plain(summary)}
