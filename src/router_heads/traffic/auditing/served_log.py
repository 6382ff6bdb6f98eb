"""Reads a server's logs for an audit, as they were written or as `grade` has rewritten them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.importing.adapters import read_as_table
from router_heads.data.importing.formats import answer_log, decision_log
from router_heads.data.importing.formats.answer_log import (
    AGAINST,
    AGREED,
    BY_A_JUDGE,
    JUDGE_CAVEAT,
    JUDGE_COST,
    LEFT_UNGRADED,
)
from router_heads.data.importing.formats.decision_log import (
    DECISION,
    EXPORT,
    FEEDBACK,
    REQUEST_COST,
    ROLE,
    SENT,
    SHADOW,
)
from router_heads.data.importing.inputs.input_cells import chat_cell
from router_heads.data.importing.judged import comparison_words, judges_among
from router_heads.data.importing.outcomes import checked_outcomes
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.records import records_table
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing, unknown
from router_heads.features.messages import last_user_text
from router_heads.storage.lines import CONTROL_ARM
from router_heads.storage.text import counted
from router_heads.traffic.auditing.requests import PlanTraffic, requests_frame

_TEXTS = ("session", "response", "error", "arm", "would_keep", "compared_with", "cost_unit", "graded_by")
_TEXTS_OF_OURS = (EXPORT, DECISION, ROLE, LEFT_UNGRADED, AGAINST, JUDGE_CAVEAT)
_NUMBERS = ("cost", "reference_alone", "tolerance", "within", "budget", REQUEST_COST, JUDGE_COST)
_NAMED = "named"  # the decision for a request that asked for one model, and so followed no plan


def _call_table(table: Table, path: Path) -> Table | None:
    """Return a row for each call in a log, or None if it has no calls, as when it holds only feedback."""
    if decision_log.is_decision_log(table):
        calls = list(decision_log.call_rows(table, "correct", with_failed=True))
        return records_table(calls, table.source) if calls else None
    if table.has(answer_log.MARKER, "id", "model", "time") and not table.find("input_digest"):
        return table
    raise InputError(
        f"{path} is not a log of `serve`, nor a graded copy of one. To audit a plan on another graded log, such as "
        "one of `collect`, name the plan's folder with --router."
    )


def _times(table: Table) -> pd.Series:
    """Return each row's time in UTC, and refuse a cell that holds none."""
    times = pd.to_datetime(pd.Series(table.texts("time")), utc=True, format="ISO8601", errors="coerce")
    table.refuse(times.isna().to_numpy(), "time", "is not a time as the server writes it")
    return times


def _call_frame(table: Table) -> pd.DataFrame:
    """Return a row for each call, with NaN for all that is blank."""
    columns: dict[str, object] = {"id": table.texts("id"), "model": table.texts("model"), "time": _times(table)}
    columns |= {name: table.texts_or_blank(name) for name in (*_TEXTS, *_TEXTS_OF_OURS)}
    columns |= {name: table.numbers(name, blank=True) if table.find(name) else np.nan for name in _NUMBERS}
    columns |= {name: checked_outcomes(table, name) if table.find(name) else np.nan for name in ("correct", FEEDBACK)}
    marks = [table.parse(name, words=True)[0] == 1 for name in table.present("fair", "drawn")]
    columns["drawn"] = np.any(marks, axis=0) if marks else False
    columns["would_call"] = table.mapped("would_call", structure) if table.find("would_call") else None
    has_prompts = table.find("messages")
    columns["prompt"] = table.mapped("messages", lambda cell: chat_cell(cell, last_user_text)) if has_prompts else ""
    frame = pd.DataFrame(columns)
    return frame.mask(frame.eq(""))


def _latest_feedback(logs: Sequence[Table]) -> pd.Series:
    """Return by id the latest feedback in any of the logs. Another server may have taken it, or a later file."""
    frames = []
    for log in logs:
        if decision_log.is_decision_log(log) and log.has("feedback", "correct"):
            lines = {"id": log.texts("id"), "time": _times(log), FEEDBACK: checked_outcomes(log, "correct")}
            frames.append(pd.DataFrame(lines)[log.parse("feedback", words=True)[0] == 1])
    if not frames:
        return pd.Series(dtype=float)
    return pd.concat(frames).sort_values("time", kind="stable").groupby("id")[FEEDBACK].last()


def _total(costs: pd.Series) -> float | None:
    """Return the sum of the costs, or None if any is unknown."""
    return None if costs.isna().any() else float(costs.sum())


def _reference_of(calls: pd.DataFrame, named: str | None) -> str:
    """Return the reference that the user `named`, or else the latest one in the log."""
    logged = calls["compared_with"].dropna()
    if named is None and logged.empty:
        raise InputError("The log does not say which model is the plan's reference. Name it with --reference MODEL.")
    return named or str(logged.iloc[-1])


def _requests(calls: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Return a row for each request that was answered, with the plan's side, the reference's and what was sent."""
    facts_by_id = calls.groupby("id", sort=False)[["drawn", "would_keep", "reference_alone"]].first()
    answered = calls[calls["error"].isna()].set_index(["id", "model"], drop=False).rename_axis([None, None])
    sent = answered[answered[ROLE] == SENT].sort_values("time", kind="stable").drop_duplicates("id")
    sent = sent.reset_index(drop=True)
    facts = facts_by_id.loc[sent["id"]].reset_index(drop=True)
    is_control = sent["arm"] == CONTROL_ARM

    def calls_of(models: pd.Series | str) -> pd.DataFrame:
        """Return for each request the call that this model answered, or a row of NaN if there is none."""
        keys = pd.MultiIndex.from_frame(pd.DataFrame({"id": sent["id"], "model": models}).fillna(""))
        return answered.reindex(keys).reset_index(drop=True)

    models = sent["model"].mask(is_control, facts["would_keep"])
    plan_calls = calls_of(models)
    reference_calls = calls_of(reference)
    is_same_text = plan_calls["response"].notna() & (plan_calls["response"] == reference_calls["response"])
    have_agreed = (plan_calls[LEFT_UNGRADED] == AGREED) & (reference_calls[LEFT_UNGRADED] == AGREED)
    # In the control arm, the plan would have paid for its calls and for all that the request cost beside the sent call.
    deciding_cost = sent[REQUEST_COST] - sent["cost"]
    tried_cost = _tried_costs(calls).reindex(sent["id"]).to_numpy() + deciding_cost
    # Under either flag of `grade`, whether an answer has an outcome depends on the other answers to its request.
    is_graded_alike = calls[[LEFT_UNGRADED, AGAINST]].isna().all(axis=None)
    if (calls["compared_with"].dropna() != reference).any():  # what the server noted is of another model
        facts["reference_alone"] = np.nan
        sent["arm"] = sent["arm"].where(is_control)
    return requests_frame(
        id=sent["id"],
        time=sent["time"],
        conversation=sent["session"].fillna(sent["id"]),
        prompt=sent["prompt"].fillna(""),
        is_drawn=facts["drawn"].astype(bool),
        model=models.fillna(""),
        answer=plan_calls["response"].fillna(""),
        outcome=plan_calls["correct"],
        cost=sent[REQUEST_COST].mask(is_control, tried_cost),
        reference_answer=reference_calls["response"].fillna(""),
        reference_outcome=reference_calls["correct"],
        reference_cost=facts["reference_alone"].fillna(reference_calls["cost"]),
        has_answers=plan_calls["id"].notna() & reference_calls["id"].notna(),
        is_reference=models == reference,
        agrees=is_same_text | have_agreed,
        arm=sent["arm"].fillna(""),
        sent_answer=sent["response"].fillna(""),
        sent_outcome=sent["correct"] if is_graded_alike else np.nan,
        sent_cost=sent[REQUEST_COST],
        feedback=sent[FEEDBACK],
    )


def _tried_costs(calls: pd.DataFrame) -> pd.Series:
    """Return by id what the calls cost that the plan would have made in a canary's control arm."""
    decided = calls[calls["would_keep"].notna()].drop_duplicates("id", keep="last")
    wanted = decided[["id", "would_call"]].explode("would_call").rename(columns={"would_call": "model"})
    costs = wanted.astype(object).merge(calls.loc[calls["error"].isna(), ["id", "model", "cost"]], how="left")
    return costs.groupby("id")["cost"].sum(skipna=False)


def _notes(calls: pd.DataFrame, answered: int) -> list[str]:
    """Return the notes on unanswered requests and on how the answers were judged."""
    notes = []
    unanswered = calls["id"].nunique() - answered
    if unanswered:
        notes.append(f"The audit leaves out {counted(unanswered, 'request')} that got no complete answer.")
    judges = judges_among(calls["graded_by"].dropna())
    if judges:
        notes.append(f"The outcomes are model-labelled, by {listing(judges)}.")
    notes += map(comparison_words, calls[AGAINST].dropna().unique())
    notes += calls[JUDGE_CAVEAT].dropna().unique().tolist()
    return notes


def _traffic(export: str, calls: pd.DataFrame, named_reference: str | None) -> PlanTraffic:
    """Return the requests of one export, and what was spent on checking them, from its calls."""
    reference = _reference_of(calls, named_reference)
    requests = _requests(calls, reference)
    tolerances = calls["tolerance"].dropna()
    is_judged = calls["graded_by"].fillna("").str.startswith(BY_A_JUDGE) | calls[JUDGE_COST].notna()
    return PlanTraffic(
        export=export,
        plan=None,
        reference=reference,
        tolerance=None if tolerances.empty else float(tolerances.iloc[-1]),
        requests=requests,
        is_served=True,
        cost_unit=next(iter(calls["cost_unit"].dropna()), None),
        shadow_cost=_total(calls.loc[calls[ROLE] == SHADOW, "cost"]),
        judge_cost=_total(calls.loc[is_judged, JUDGE_COST]),
        notes=_notes(calls, len(requests)),
    )


def _plan_names(calls: pd.DataFrame) -> pd.Series:
    """Return each call's export. Where a client asked for another of its plans, the name says which."""
    names = calls[EXPORT].where(calls[DECISION] != _NAMED)
    for level in ("within", "budget"):
        names = names.mask(calls[level].notna(), names + calls[level].map(f" ({level} {{:g}})".format))
    return names.groupby(calls["id"]).transform("first")


def read_served(
    paths: Sequence[Path], reference: str | None, since: pd.Timestamp | None, encoding: str | None = None
) -> list[PlanTraffic]:
    """Return the traffic of each export, with that of the latest request last. A call in several files counts once."""
    logs = [read_as_table(path, ImportSettings(pool=True, encoding=encoding)).table for path in paths]
    tables = [table for table in map(_call_table, logs, paths) if table is not None]
    if not tables:
        raise InputError(f"{listing(map(str, paths))} holds no requests yet.")
    calls = pd.concat(map(_call_frame, tables), ignore_index=True)
    calls["has_failed"] = calls["error"].notna()
    calls = calls.groupby(["id", "model", "has_failed"], sort=False, as_index=False).last()
    calls[FEEDBACK] = calls["id"].map(_latest_feedback(logs)).fillna(calls[FEEDBACK])
    if calls[ROLE].isna().all():
        raise InputError(
            "An earlier release graded this log, and did not keep which answers were sent. Pass the server's original "
            "log too."
        )
    logged_models = {*calls["model"], *calls["compared_with"].dropna()}
    if reference is not None and reference not in logged_models:
        raise unknown("model of the log", reference, sorted(logged_models))
    calls["plan"] = _plan_names(calls)
    if since is not None:
        calls = calls[calls["time"] >= since]
    plans = calls.loc[calls[ROLE] == SENT].sort_values("time", kind="stable")["plan"].dropna()
    if plans.empty:
        raise InputError(f"The log has no answered request for the router{' since then' if since else ''}.")
    # Plans that a client asked for, whose names end in a bracket, go first. So the last is an export's active plan.
    latest_last = sorted(plans.drop_duplicates(keep="last"), key=lambda name: not name.endswith(")"))
    return [_traffic(plan, calls[calls["plan"] == plan], reference) for plan in latest_last]
