"""An audit's findings in sentences, for the terminal and the page."""

from router_heads.plans.sentences import gap_words
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable
from router_heads.storage.text import amount, counted, percent, points, points_lost
from router_heads.traffic.auditing.findings import (
    ARMS,
    BROKEN,
    COSTS_MORE,
    FEEDBACK,
    FELL,
    HOLDS,
    LOSES,
    PAIRED,
    Findings,
)

# For each basis of the comparison, the words that follow "over 100 requests".
_BASES = {
    PAIRED: "on which the plan's answer is compared with the reference's",
    ARMS: "that were graded, between the two arms of the canary",
    FEEDBACK: "with feedback, between the two arms of the canary",
}
_NO_GRADES = (
    "the sampled requests have no grades yet. Run `grade` on the log, which needs --log-text, and audit its output"
)
_NO_SAMPLE = (
    "nothing compares the plan with {} yet. That takes feedback or grades on both arms of a --canary, or a --shadow "
    "with --log-text"
)


def _moment(time: str) -> str:
    """Return an ISO time in UTC as its date, hours and minutes."""
    return f"{time[:10]} {time[11:16]} UTC"


def status_sentence(findings: Findings) -> str:
    """Return the status, with the reason for it."""
    reference = findings.reference
    tolerance = points_lost(findings.within)
    fall = findings.fall
    if findings.cause == LOSES:
        reason = f"the plan loses more than {tolerance} against {reference}"
    elif findings.cause == FELL and fall:
        reason = f"from about {_moment(fall.since)}, the plan lost more than {tolerance} against {reference}"
    elif findings.cause == COSTS_MORE:
        reason = f"the plan costs more than {reference}"
    elif findings.status == HOLDS:
        reason = f"the plan loses less than {tolerance} against {reference}"
    elif findings.basis is None:
        reason = _NO_GRADES if findings.drawn else _NO_SAMPLE.format(reference)
    else:
        reason = f"it is not yet known whether the plan loses more than {tolerance} against {reference}"
    return f"{findings.status.capitalize()}: {reason}."


def quality_lines(findings: Findings) -> list[str]:
    """Return the sentences on the plan's quality against the reference, or none if nothing compares the two yet."""
    if findings.difference is None or findings.basis is None:
        return []
    lines = [f"The plan: {findings.plan}."] if findings.plan else []
    lines += [
        f"Quality: {gap_words(findings.difference)}, over {counted(findings.compared, 'request')} "
        f"{_BASES[findings.basis]}. The 95% interval stays valid however often you audit."
    ]
    if findings.unchecked:
        lines.append(
            f"That says nothing about {counted(findings.unchecked, 'request')} that came while none was compared. The "
            "shadow may have reached its hourly --shadow-cap, or those requests are not graded yet."
        )
    fall = findings.fall
    if fall:
        lines.append(
            f"From about {_moment(fall.since)} until the drop was clear, at {_moment(fall.noticed)}, the difference "
            f"was {points(fall.difference)} points. Once the cause is fixed, use --since to audit only later requests."
        )
    if findings.more_requests:
        lines.append(f"About {counted(findings.more_requests, 'more request')} like these would settle it.")
    return lines


def money_lines(findings: Findings) -> list[str]:
    """Return the sentences on the saving, the total cost, and what the shadow and the judge cost."""
    money = findings.money
    unit = f" {findings.cost_unit}" if findings.cost_unit else ""

    def cost(value: float | None) -> str:
        return "an unknown amount" if value is None else f"{amount(value)}{unit}"

    lines = []
    if findings.saving is not None:
        interval = findings.saving_interval
        brackets = f" ({percent(interval[0])} to {percent(interval[1])})" if interval else ""
        lines.append(
            f"Saving: {percent(findings.saving)}{brackets} against {findings.reference}, on the requests that follow "
            "the plan."
        )
    if money.cost is not None:
        reference_clause = f", and {findings.reference} alone would have cost {cost(money.reference_cost)}"
        requests = counted(findings.requests, "request")
        lines.append(
            f"In all, the {requests} cost {cost(money.cost)}{reference_clause if money.reference_cost else ''}."
        )
    checking_costs = {"The shadow": money.shadow_cost, "The judge": money.judge_cost}
    checking_sentences = [f"{payee} cost {cost(value)}." for payee, value in checking_costs.items() if value != 0]
    if checking_sentences and money.net_saving is not None:
        checking_sentences.append(f"With that, the net saving on all traffic is {percent(money.net_saving)}.")
    return [*lines, " ".join(checking_sentences)] if checking_sentences else lines


def exports_table(plans: list[Findings]) -> TextTable:
    """Return a table with the status, quality and saving of each export in the log."""
    rows = [
        [
            plan.export,
            plan.status,
            f"{plan.requests:,}",
            gap_words(plan.difference).replace(" points", "") if plan.difference else NOT_AVAILABLE,
            percent(plan.saving),
        ]
        for plan in plans
    ]
    header = ["Export", "Status", "Requests", "Points (95%)", "Saving"]
    return TextTable("Each export in the log", header, rows, "The status above is for the latest export.", labels=2)


def _next_step(findings: Findings, deploy: str | None) -> str:
    """Return what to do after an audit. `deploy` is the step for a replayed plan that holds."""
    if findings.status == HOLDS and not findings.unchecked:
        return deploy or "keep serving the plan, raise any --canary, and audit again when there are new requests."
    if findings.status == BROKEN:
        return (
            f"use {findings.reference} instead of this plan, as a server does with --canary 0, and run `auto` on "
            "recent logs to find a new one."
        )
    if findings.unchecked:
        return (
            "grade the whole log. If the shadow reached its cap, lower --shadow or raise --shadow-cap, and audit "
            "--since then."
        )
    if findings.basis is not None:
        return "gather and grade more requests, and audit again."
    if findings.drawn:
        return "grade the log with `router-heads grade`, and audit its output."
    return "serve with --shadow SHARE and --log-text, within --shadow-cap; then grade the log and audit again."


def audit_parts(plans: list[Findings], report: str, deploy: str | None = None) -> list[TextTable | str]:
    """Return what `audit` prints. The latest plan is last in `plans`.

    `deploy` says how to put the plan to use, if it was replayed and is not served yet.
    """
    latest = plans[-1]
    parts: list[TextTable | str] = [status_sentence(latest), ""]
    parts += [f"- {line}" for line in (*quality_lines(latest), *money_lines(latest), *latest.notes)]
    if len(plans) > 1:
        parts.append(exports_table(plans))
    return [*parts, f"Next: {_next_step(latest, deploy)}", f"Report: {report}"]
