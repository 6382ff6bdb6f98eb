"""Replays an exported router on a file of inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.inputs.given_features import is_array_file
from router_heads.data.importing.inputs.new_inputs import Columns, ReplayLog, Wanted, missing_branch, read_new_inputs
from router_heads.data.importing.settings import ImportSettings
from router_heads.deploy.document import RouterDocument
from router_heads.deploy.inputs import DecideArguments, MissingBranchError
from router_heads.deploy.router import Router, loaded
from router_heads.deploy.version_1 import as_policy
from router_heads.errors import InputError
from router_heads.plans.known import HEADS
from router_heads.plans.plan import Paths
from router_heads.storage.documents import plain
from router_heads.wire.conversation import EACH_REQUEST


@dataclass(frozen=True)
class _RoutedFile:
    """The router's arguments, the ids and the notes that were read from the user's file."""

    arguments: DecideArguments
    column_names: Sequence[str] = ()
    ids: Sequence[Any] | None = None
    notes: Sequence[str] = ()
    log: ReplayLog | None = None  # a log of a pool's models, with their answers and costs


def _read_for_pair(
    document: RouterDocument, sources: Sequence[Path], columns: Columns, settings: ImportSettings
) -> _RoutedFile:
    """Read the file for a pair's router. It has one row for each input, with the small model's outputs in columns."""
    if len(sources) != 1 or settings != ImportSettings(encoding=settings.encoding):
        raise InputError("A pair's router takes one file, and none of the flags for a pool's plans.")
    recorded = document.about.columns
    wanted = Wanted(document.branches_to_read, recorded, document.form, document.active.plan.models[0])
    arguments, log = read_new_inputs(sources[0], wanted, columns, settings.encoding)
    if log is None:  # the file is an array or plain text, and has no columns
        return _RoutedFile(arguments)
    id_column = log.table.find(*recorded.get("id", [])) or log.id
    ids = list(log.table.texts(id_column)) if id_column else None
    return _RoutedFile(arguments, log.table.columns, ids, notes=log.guesses)


def _read_for_pool(
    document: RouterDocument, sources: Sequence[Path], columns: Columns, settings: ImportSettings
) -> _RoutedFile:
    """Read the files for a pool's plan: logs of the models' answers, or an array or text file of bare inputs."""
    needs = document.needs
    wanted = Wanted(needs.inputs, document.about.columns, document.form)
    source = sources[0]
    if len(sources) == 1 and (is_array_file(source) or source.suffix.lower() == ".txt"):
        if needs.answers:
            raise InputError(f"This plan needs {needs.words}, and {source} holds only inputs. Give a log of answers.")
        return _RoutedFile(read_new_inputs(source, wanted, columns, settings.encoding)[0])
    model_columns = {model: facts.columns for model, facts in document.about.models.items()}
    log = ReplayLog(sources, wanted, columns, model_columns, replace(settings, pool=True))
    return _RoutedFile(log.arguments(), log.input_columns, log.ids, log.long.notes, log)


def _mean_cost(
    document: RouterDocument, paths: Paths, decision_count: int, log: ReplayLog | None
) -> tuple[float | None, list[str]]:
    """Return the mean cost of an input, or None if the router has no costs, and notes on what that figure leaves out.

    A call whose cost the log lacks counts at its model's mean. The plan's overhead counts once for each decision.
    """
    if document.about.cost_unit is None:
        return None, []
    total = 0.0
    unknown_costs = 0
    for model, called in zip(paths.models, paths.called.T, strict=True):
        costs = log.costs(model, document.about.cost_unit)[called] if log else np.full(called.sum(), np.nan)
        unknown_costs += int(np.isnan(costs).sum())
        total += float(np.nan_to_num(costs, nan=document.about.models[model].cost or 0).sum())
    needs_note = unknown_costs and not document.about.pair_study  # a pair's file is never read for costs
    notes = (
        [f"{unknown_costs:,} calls have no cost in the file, so their model's mean cost is used."] if needs_note else []
    )
    if document.about.escalates_unusable:
        notes.append("The decisions and the cost leave out the unusable answers that the server escalates.")
    if log and log.turns and log.turns.exist and log.turns.rule == EACH_REQUEST:
        notes.append("The cost leaves out the caches that are lost where a conversation changes model.")
    return (total + decision_count * document.active.overhead) / len(paths.called), notes


def route(
    router: Router | str | Path,
    inputs: str | Path | Sequence[str | Path],
    columns: Mapping[str, list[str]] | None = None,
    *,
    encoding: str | None = None,
    settings: ImportSettings | None = None,
) -> dict[str, Any]:
    """Decide for each input of a file.

    Args:
        router: A loaded router, or its folder.
        inputs: A file. For a plan also a folder or several files, with the answers that the plan reads.
        columns: Maps `text`, `image`, `category` and so on to a table's columns, where they differ from the import's.
        encoding: The encoding of a text file; by default it is detected.
        settings: For a plan, how its logs are read: `id`, `model_column`, `inputs`, `prices` and the like.

    Returns:
        `decisions`, each with its `id`, the `model` that answers and all that are `called`; the `shares` of the
        models, and the mean `cost`. It also has the `plan` in words, its `verdict`, `guarantee` and `drift`, and
        `warnings`. From a pair's router, each decision also has a `score`, and whether to `call` the large model.
    """
    router = loaded(router)
    document = router.document
    sources = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(source) for source in inputs]
    settings = settings or ImportSettings()
    read = _read_for_pair if document.about.pair_study else _read_for_pool
    file = read(document, sources, columns or {}, replace(settings, encoding=encoding or settings.encoding))
    log = file.log

    def ask(model: str, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return what the plan reads of a model's logged answers to these rows, in place of calling it."""
        return log.answers(model, document.needs.answers[model], rows) if log else {}

    try:
        # The plan decides once for a conversation, so only the rows at which it decides are replayed.
        paths, known = router.replay(ask, len(log.deciding_rows) if log else None, **file.arguments)
    except MissingBranchError as error:
        raise missing_branch(error.branch, error.arguments, sources[0], document.inputs, file.column_names) from None
    except InputError as error:
        if log:  # its errors already name the file
            raise
        raise InputError(f"{sources[0]}: {error}") from None
    decision_count = len(paths.called)
    if log and log.turns:  # each later turn gets the decision of its conversation
        paths = paths.at_each_turn(log.turns.deciding)
    models = np.array(paths.models)
    ids = range(1, len(paths.called) + 1) if file.ids is None else file.ids
    decisions = [
        {"id": input_id, "model": models[called][-1].item(), "called": models[called].tolist()}
        for input_id, called in zip(ids, paths.called, strict=True)
    ]
    cost, cost_notes = _mean_cost(document, paths, decision_count, log)
    summary = {
        "plan": document.active.plan.words,
        "shares": paths.shares,
        "cost": cost,
        "cost_unit": document.about.cost_unit,
        "guarantee": router.guarantee,
        "drift": router.drift()._asdict(),
        "verdict": document.active.verdict,
        "warnings": [*document.cautions, *file.notes, *cost_notes],
    }
    if document.about.pair_study:
        calls = paths.called[:, 1]
        scores = known.inputs[HEADS][:, 0]  # a pair's head has one output
        for decision, score, call in zip(decisions, scores.tolist(), calls.tolist(), strict=True):
            decision |= {"score": score, "call": call}
        summary |= {"calls": int(calls.sum()), "policy": as_policy(document.active)}
    return {"decisions": decisions, **plain(summary)}
