"""Replays an exported plan on a graded log of new inputs, such as one of `collect`, for an audit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from router_heads.data.importing.formats.answer_log import AGREED, JUDGE_COST, LEFT_UNGRADED
from router_heads.data.importing.inputs.input_cells import chat_cell
from router_heads.data.importing.inputs.new_inputs import ReplayLog, Wanted, missing_branch
from router_heads.data.importing.judged import judge_warnings, judged_rows
from router_heads.data.importing.long_table import fair_inputs
from router_heads.data.importing.settings import ImportSettings
from router_heads.deploy.document import RouterDocument
from router_heads.deploy.folder import export_name
from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.router import Router
from router_heads.errors import InputError, listing
from router_heads.features.messages import last_user_text
from router_heads.plans.known import lots_of
from router_heads.plans.plan import Paths
from router_heads.traffic.auditing.requests import PlanTraffic, requests_frame

# An export holds hashes (lots) of a sample of the inputs that it was chosen on. This share of them may be in the log,
# since a few common prompts recur in any traffic.
_MOST_SEEN = 0.1


def _paths(router: Router, log: ReplayLog, has_answered: dict[str, np.ndarray], source: Path) -> Paths:
    """Return the plan's calls for each input. A missing answer is given as blank, and its row is dropped later."""
    document = router.document

    def ask(model: str, decisions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the parts that the plan reads of a model's logged answers at these decisions."""
        has_answer = has_answered[model][log.deciding_rows[decisions]]
        parts = {}
        for role, values in log.answers(model, document.needs.answers[model], decisions[has_answer]).items():
            parts[role] = np.full(len(decisions), np.nan if role == "logprob" else "", dtype=values.dtype)
            parts[role][has_answer] = values
        return parts

    try:
        paths = router.replay(ask, len(log.deciding_rows), **log.arguments())[0]
    except MissingBranchError as error:
        raise missing_branch(error.branch, error.arguments, source, document.inputs, log.input_columns) from None
    return paths.at_each_turn(log.turns.deciding) if log.turns else paths


def _require_new_inputs(document: RouterDocument, texts: np.ndarray, source: Path) -> None:
    """Refuse a log that holds too many of the inputs that the plan was chosen on."""
    seen = document.seen_lots or []
    if seen and np.isin(seen, lots_of(texts)).mean() > _MOST_SEEN:
        raise InputError(
            f"{source} holds inputs that the plan was chosen on, which would flatter it. Audit it on new inputs."
        )


def _judge_cost(log: ReplayLog) -> float | None:
    """Return what the judge cost over the whole log, or None if a judged row has no cost."""
    total = 0.0
    for table in {id(table): table for table in log.long.tables}.values():  # a shared table counts once
        costs = table.numbers(JUDGE_COST, blank=True) if table.find(JUDGE_COST) else np.full(len(table), np.nan)
        total += costs[judged_rows(table) | ~np.isnan(costs)].sum()
    return None if np.isnan(total) else float(total)


def read_replayed(
    router: Router, paths: Sequence[Path], reference: str | None, settings: ImportSettings
) -> PlanTraffic:
    """Return what the router's active plan would have done on the log's inputs, beside the reference."""
    document = router.document
    about = document.about
    if about.pair_study:
        raise InputError("--router takes a pool's plans. A pair's router is audited on the log of its server.")
    reference = reference or about.reference
    models = document.active.plan.models
    if models == [reference]:
        hint = " To audit the unproven plan, add --no-proven." if document.active.proven else ""
        raise InputError(f"The active plan is {reference} alone, so there is nothing to compare.{hint}")
    wanted = Wanted(document.needs.inputs, about.columns, document.form)
    log = ReplayLog(
        paths, wanted, {}, {model: facts.columns for model, facts in about.models.items()}, replace(settings, pool=True)
    )
    needed = list(dict.fromkeys([*models, reference]))
    tables = {model: table for model in needed if model in about.models and (table := log.table_of(model))}
    if len(tables) < len(needed):
        lacking = [model for model in needed if model not in tables]
        raise InputError(
            f"The audit needs answers of {listing(needed)}, and {paths[0]} has no answers of {listing(lacking)}."
        )
    _require_new_inputs(document, log.input_texts(), paths[0])

    outcomes = {model: log.outcomes(model) for model in needed}
    answers = {model: log.texts(model, "answer") for model in needed}
    have_agreed = {model: table.texts_or_blank(LEFT_UNGRADED) == AGREED for model, table in tables.items()}
    costs = {
        model: log.costs(model, about.cost_unit) if about.cost_unit else np.full(len(log), np.nan) for model in needed
    }
    has_answered = {model: ~np.isnan(outcomes[model]) | (answers[model] != "") | have_agreed[model] for model in needed}
    plan_paths = _paths(router, log, has_answered, paths[0])

    def plan_columns(by_model: dict[str, np.ndarray]) -> np.ndarray:
        """Return the values of the plan's models as `(rows, models)`."""
        return np.column_stack([by_model[model] for model in models])

    answering_cells = np.arange(len(log)), plan_paths.answered_by
    decides = log.turns.decides if log.turns else np.ones(len(log), dtype=bool)
    # A row is complete if the log answers each of the plan's calls, there and at the turn that decides for it.
    is_complete = (plan_columns(has_answered) | ~plan_paths.called).all(axis=1)
    is_complete &= is_complete[log.turns.deciding] if log.turns else True
    plan_costs = np.where(plan_paths.called, plan_columns(costs), 0).sum(axis=1) + decides * document.active.overhead
    plan_answers = plan_columns(answers)[answering_cells]
    is_same_text = (plan_answers != "") & (plan_answers == answers[reference])
    prompt_column = next(iter(log.log.text), None)
    requests = requests_frame(
        id=list(map(str, log.ids)),
        conversation=log.turns.firsts if log.turns else np.arange(len(log)),
        prompt=log.log.table.mapped(prompt_column, lambda cell: chat_cell(cell, last_user_text))
        if prompt_column
        else "",
        model=np.array(models)[plan_paths.answered_by],
        answer=plan_answers,
        outcome=plan_columns(outcomes)[answering_cells],
        cost=plan_costs,
        reference_answer=answers[reference],
        reference_outcome=outcomes[reference],
        reference_cost=costs[reference],
        is_reference=np.array(models)[plan_paths.answered_by] == reference,
        agrees=is_same_text | (plan_columns(have_agreed)[answering_cells] & have_agreed[reference]),
    )
    is_fair = fair_inputs(log.long, settings)[1]
    is_counted = is_fair & is_complete & has_answered[reference]
    if not is_counted.any():
        raise InputError(
            f"{paths[0]} has no fair input with the answers of {listing(needed)}. A server's log is audited without "
            "--router."
        )
    notes = judge_warnings(log.long)
    if (is_fair & ~is_counted).any():
        notes.append(
            f"{(is_fair & ~is_counted).sum():,} inputs are left out, since a call is missing or failed for them."
        )
    if about.escalates_unusable:
        notes.append("The figures leave out the unusable answers that the server escalates.")
    return PlanTraffic(
        export=export_name(document),
        plan=document.active.plan.words,
        reference=reference,
        tolerance=document.active.level,
        requests=requests[is_counted].reset_index(drop=True),
        is_served=False,
        cost_unit=about.cost_unit,
        shadow_cost=0.0,
        judge_cost=_judge_cost(log),
        notes=notes,
    )
