"""An evaluation in the terminal: the verdicts, one table and the next command, and then the reasons."""

import math

from router_heads.protocol.cost import saving
from router_heads.reports.commands import NOTHING_TO_DEPLOY, TEST_WHEN_CHOSEN, command_note, export_command
from router_heads.reports.selection_tables import SelectionText
from router_heads.reports.study_tables import narrow_router_table
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.text import amount, percent
from router_heads.studies.findings import Findings
from router_heads.studies.study_results import StudyResults
from router_heads.studies.summary import PairSummary

_ELSEWHERE = "The report and the CSV files beside it have the full tables."


def _sentence(name: str, pair: PairSummary) -> str:
    """Return a pair's verdict in one line."""
    if pair.verdict is None:
        return f"{name}: test has not been opened."
    return f"{name}: {pair.verdict.answer}; {pair.verdict.saving.words}."


def _title(findings: Findings) -> str:
    return f"On {findings.summary.split}, at the operating point"


def _options_table(findings: Findings, name: str) -> TextTable:
    """Return a table that compares on test the ways to serve a pair: each model alone, the router and confidence."""
    pair = findings.summary.pairs[name]
    routers = findings.of_pair("routers", name).set_index("router")
    cost = findings.summary.verdicts[name].cost
    options = [
        ("Small model alone", pair.small_alone, 0.0, cost.small_alone if cost else math.nan),
        ("Large model alone", pair.large_alone, 1.0, cost.large_alone if cost else math.nan),
    ]
    for router, label in ((pair.router, f"Router {pair.router}"), ("confidence", "Confidence threshold")):
        if router in routers.index:
            figures = routers.loc[router]
            options.append((label, figures["test_metric"], figures["test_call"], figures["test_cost"]))
    rows = []
    for label, metric, call, spent in options:
        row = [label, number(metric, ".1%"), number(call, ".1%")]
        if cost:
            row += [amount(1000 * spent), percent(saving(spent, cost.large_alone))]
        rows.append(row)
    header = ["", "Accuracy" if pair.metric == "accuracy" else "Macro-F1", "Large calls"]
    if cost:
        header += [f"{cost.unit} per 1,000", "Saving"]
    return TextTable(_title(findings), header, rows)


def _pairs_table(findings: Findings) -> TextTable:
    """Return a table with a row for each pair: its models alone, its router, its calls and, on test, its saving."""
    split = findings.summary.split
    rows = []
    for name, pair in findings.summary.pairs.items():
        router = findings.of_pair("routers", name).set_index("router").loc[pair.router]
        figures = [pair.small_alone, pair.large_alone, router[f"{split}_metric"], router[f"{split}_call"]]
        row = [name, *(number(figure, ".1%") for figure in figures)]
        if pair.verdict:
            saved = pair.verdict.saving
            row.append(percent(saved.share) if saved.priced else NOT_AVAILABLE)
        rows.append(row)
    header = ["Pair", "Small alone", "Large alone", "Routed", "Large calls"]
    if findings.tested:
        header.append("Saving")
    return TextTable(_title(findings), header, rows)


def _export_command(results: StudyResults, findings: Findings) -> str:
    """Return the command that exports the first pair that is worth routing, or else the first pair."""
    pairs = findings.summary.pairs
    name = next((name for name, verdict in findings.summary.verdicts.items() if verdict.route), next(iter(pairs)))
    is_met = results.pairs[name].router.results[0].thresholds.rule_met  # or else export would refuse that rule
    return export_command(results.study, name if len(pairs) > 1 else None, [] if is_met else ["--best"])


def _reasons(name: str, pair: PairSummary) -> list[str]:
    """Return the reasons for a pair's verdict, with its notes and warnings, as a list under a heading."""
    points = list(pair.verdict.reasons) if pair.verdict else []
    points += [f"Note: {note}." for note in pair.notes]
    points += [f"Warning: {warning}" for warning in pair.warnings]
    if not points:
        return []
    return [f"\n{name}, with the router {pair.router!r}", *(f"- {point}" for point in points)]


def study_parts(results: StudyResults, findings: Findings) -> list[TextTable | str]:
    """Return what `evaluate` prints for a study of pairs."""
    summary = findings.summary
    pairs = summary.pairs
    only_pair = next(iter(pairs)) if len(pairs) == 1 else None
    parts: list[TextTable | str] = [_sentence(name, pair) for name, pair in pairs.items()]
    parts.append(f"The question was: {summary.question}")
    parts.append(_options_table(findings, only_pair) if only_pair and findings.tested else _pairs_table(findings))
    export = _export_command(results, findings)
    if not findings.tested:
        next_step = TEST_WHEN_CHOSEN
    elif any(verdict.route for verdict in summary.verdicts.values()):
        next_step = export
    else:
        next_step = NOTHING_TO_DEPLOY
    parts += [f"Next: {next_step}", f"Report: {results.study.results / 'report.html'}"]
    if next_step != export:
        parts.append(command_note("To export the router anyway", export))
    for name, pair in pairs.items():
        parts += _reasons(name, pair)
    parts.append(f"\nThe operating point, or the threshold in use, is {summary.operating_point} on validation.")
    parts.append("For the cheapest plan within a tolerance, which may save more, run `router-heads auto` on the log.")
    parts += [f"Left out: {reason}" for reason in summary.left_out]
    if only_pair:
        parts.append(narrow_router_table(findings, only_pair))
    parts += SelectionText.of(summary).parts(narrow=True)
    return [*parts, "\n" + summary.test_access.statement, _ELSEWHERE]
