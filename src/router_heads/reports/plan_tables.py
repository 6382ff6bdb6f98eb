"""A pool's results as tables and lines of text."""

from collections.abc import Sequence

from router_heads.plans.choice import PlanChoice
from router_heads.plans.learning_curve import DRAWS
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, Plan
from router_heads.plans.results import Figures, TestedPlan, at_tolerance
from router_heads.plans.rows import UNPRICED
from router_heads.plans.sentences import gap_words
from router_heads.plans.summary import PlanSummary, monthly_words
from router_heads.plans.timing import Seconds
from router_heads.protocol.cost import saving
from router_heads.reports.commands import NOTHING_TO_DEPLOY, collect_command
from router_heads.reports.plan_headline import advice, seconds_words
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.text import amount, percent, points

_USUAL_NOTE = (
    "These plans are not proven: each aims to keep its row's tolerance on average. The verdict is route or switch if "
    "test shows that the plan loses no more than twice its tolerance, and promising if more inputs could show that. "
    "At a tolerance of 0, test must show a gain."
)
_PROVEN_NOTE = (
    "With 95% confidence, each plan loses at most its row's tolerance, in points. Its verdict is route or switch if it "
    "saves a tenth or more, and promising if only an unproven plan does."
)


def _legend(kinds: set[str]) -> str:
    """Return the legend that explains the notation of these kinds of plan, simplest kind first."""
    shown = sorted((Plan.members()[kind] for kind in kinds), key=lambda kind: kind.rank)
    return " ".join(kind.legend for kind in shown if kind.legend)


def _per_1000(cost: float | None) -> str:
    """Return a mean cost per input as the cost of 1,000 inputs."""
    return NOT_AVAILABLE if cost is None else amount(1000 * cost)


def _cost_heading(unit: str | None) -> str:
    return f"{unit or 'Cost'} per\n1,000\ninputs"


def _quality(tested: TestedPlan | Figures) -> str:
    """Return a cell with the test quality, and below it the difference from the reference with its interval."""
    gap = tested.difference
    return f"{tested.test_quality:.1%}\n{points(gap.value)} ({points(gap.low)} to {points(gap.high)})"


def _plan_cell(tested: TestedPlan, *, narrow: bool) -> str:
    """Return a cell with the plan and, if it has several models, the share of inputs that each answers."""
    plan = tested.short_plan if narrow else tested.plan
    if len(tested.shares) == 1:
        return plan
    return f"{plan}\n(answering {', '.join(map(percent, tested.shares.values()))})"


def _saving_cell(tested: TestedPlan | Figures) -> str:
    return f"{percent(tested.saving)}\n{tested.verdict.replace('_', ' ')}"


def _figure_cells(tested: TestedPlan | Figures) -> list[str]:
    """Return a plan's cells of quality, cost, and saving with its verdict."""
    return [_quality(tested), _per_1000(tested.test_cost), _saving_cell(tested)]


def _time_cell(seconds: Seconds | None) -> str:
    return seconds_words(seconds).replace(" / ", "\n") if seconds else NOT_AVAILABLE


def tolerance_table(summary: PlanSummary, *, proven: bool, narrow: bool) -> TextTable:
    """Return the table of the proven plans or of the default ones, with a row for each tolerance.

    Without costs all tolerances have much the same plan, so only one is shown. `narrow` is for the terminal.
    """
    active = summary.active
    shown = summary.proven_savings if proven else summary.savings
    if active.test_cost is None:
        shown = [at_tolerance(shown, summary.within)]
    if summary.budget and not proven:
        shown = [summary.budget, *shown]
    is_timed = any(tested.seconds for tested in shown)
    rows = [
        [
            "",
            f"{summary.reference} (reference)",
            f"{active.reference_quality:.1%}",
            _per_1000(active.reference_cost),
            "",
        ]
    ]
    times = [_time_cell(summary.models[summary.reference].seconds)]
    for tested in shown:
        label = "Budget" if tested is summary.budget else f"{tested.within:g}"
        rows.append(
            [f"{label} *" if tested is active else label, _plan_cell(tested, narrow=narrow), *_figure_cells(tested)]
        )
        times.append(_time_cell(tested.seconds))
        if tested.without_category:
            rows.append(["", "The same without\nthe category", *_figure_cells(tested.without_category)])
            times.append("")
    header = ["Within", "Plan", "Quality, and\npoints (95%)", _cost_heading(summary.cost_unit), "Saving,\nverdict"]
    if is_timed:
        header.append("Time:\nmedian,\n95th")
        rows = [[*row, time] for row, time in zip(rows, times, strict=True)]
    notes = ["* The active plan."] if any(tested is active for tested in shown) else []
    if summary.budget and not proven:
        notes.append("The plan for the budget is judged by whether it stays within that budget.")
    notes.append(_PROVEN_NOTE if proven else _USUAL_NOTE)
    if narrow:
        notes.append(_legend({tested.kind for tested in shown}))
    title = f"{'The proven plans' if proven else 'The default plans'}, on {summary.test_rows:,} test rows"
    return TextTable(title, header, rows, " ".join(notes).strip(), labels=2)


def model_table(summary: PlanSummary) -> TextTable:
    """Return a table of each model's quality, cost and time when it answers alone, cheapest first."""
    ordered = sorted(summary.models.items(), key=lambda item: (item[1].cost or 0, item[1].quality))
    header = ["Model", "Quality", _cost_heading(summary.cost_unit)]
    rows = [[model, f"{alone.quality:.1%}", _per_1000(alone.cost)] for model, alone in ordered]
    if any(alone.seconds for _, alone in ordered):
        header.append("Time: median / 95th")
        for row, (_, alone) in zip(rows, ordered, strict=True):
            row.append(seconds_words(alone.seconds) if alone.seconds else NOT_AVAILABLE)
    return TextTable("Each model alone", header, rows)


def category_table(summary: PlanSummary) -> TextTable:
    """Return a table of which models answer each category under the active plan, and with what quality."""
    active = summary.active

    def cells(name: str, rows: int, quality: float, reference: float, shares: dict[str, float]) -> list[str]:
        return [name, f"{rows:,}", *(f"{share:.0%}" for share in shares.values()), f"{quality:.1%}", f"{reference:.1%}"]

    rows = [cells("All inputs", summary.test_rows, active.test_quality, active.reference_quality, active.shares)]
    for row in summary.categories:
        rows.append(cells(row.category or "(blank)", row.rows, row.quality, row.reference_quality, row.shares))
    header = ["Category", "Rows", *active.shares, "Plan's quality", "Reference's"]
    return TextTable("Who answers what", header, rows, "The share of the test rows whose answer each model gives.")


def curve_table(summary: PlanSummary) -> TextTable | None:
    """Return the learning curve as a table, or None if there is none."""
    curve = summary.learning_curve
    if curve is None:
        return None
    rows = [[f"{point.labels:,}", points(point.difference), percent(point.saving)] for point in curve.points]
    note = (
        f"The test figures of the plan within {summary.within:g}, if {curve.model} had run on fewer of the training "
        f"and validation rows. Each row but the last is a mean of {DRAWS} searches over the chosen plan's models and "
        "inputs. If the saving still grows in the last rows, more graded answers are likely to pay off."
    )
    return TextTable(
        "What more graded answers buy", [f"Outcomes of {curve.model}", "Points", "Saving"], rows, note, labels=0
    )


def oracle_lines(summary: PlanSummary) -> list[str]:
    """Return the paragraphs on the oracle's quality, and on how much of its lead a direct router closes."""
    oracle = summary.ceiling
    lines = [
        f"An oracle that knew every outcome, and took the best answer to each input, would have {oracle.quality:.1%}. "
        f"The best single model on test has {oracle.best_single:.1%}. The gap between them is not room for a router: "
        "with one answer from each model the oracle also collects lucky guesses, and it would find a gap between two "
        "copies of one model. Run router-heads ceiling to measure the room, given several answers to each input."
    ]
    if oracle.direct_quality is None:
        lines.append("The input alone predicted nothing about which model is right.")
    else:
        closed = number(oracle.router_gap_closed, "z.0%")
        lines.append(
            "Picking the model with the highest predicted quality from the input, whatever it costs, has "
            f"{oracle.direct_quality:.1%} on test. The picks come from {oracle.direct_predictor}. The share of the "
            f"gap to the oracle that they close (router_gap_closed) is {closed}; since that gap includes luck, a low "
            "share does not show that a better router exists. If you change plans because of a test figure, that "
            "figure is no longer a fair estimate."
        )
    return lines


def remarks(summary: PlanSummary) -> list[str]:
    """Return the lines that follow the table: what the active plan needs, how it compares, and how it was chosen."""
    lines = [f"The plan needs {summary.needs.words}."]
    if summary.active.without_category:
        lines.append(
            "The server's clients must name each request's category in the header x-router-category. If your clients "
            "will change only the base URL, find a plan for them with --without category."
        )
    if summary.predictor:
        lines.append(f"Its predictions come from {summary.predictor}.")
    if summary.monthly and (summary.verdict != DO_NOT_ROUTE or summary.keeps_reference):
        lines.insert(0, monthly_words(summary.monthly, summary.cost_unit))
    first, *later = summary.active.shares
    if later and not summary.active.shares[first] and first in summary.needs.answers:
        lines.append(f"{first} gives no final answers. Its answer only helps to judge the answer of {later[0]}.")
    if summary.active.saving_interval and not summary.keeps_reference:
        low, high = summary.active.saving_interval
        lines.append(f"The saving's 95% interval is {percent(low)} to {percent(high)}.")
    if summary.active.over_best_mix and summary.active.test_cost is not None:
        lines.append(
            f"Against the best random mix of the same cost, the plan is at {gap_words(summary.active.over_best_mix)}."
        )
    lines.append(
        f"The plan was chosen among {summary.candidates:,} plans, by cross-validation on {summary.open_rows:,} "
        "training and validation rows."
    )
    return lines + summary.notes


def choice_parts(choice: PlanChoice) -> list[TextTable | str]:
    """Return what `search` prints: its out-of-fold figures, from before test is opened."""
    active = choice.active
    reference = choice.singles[choice.reference]
    is_priced = choice.pricing.kind != UNPRICED
    shown = (choice.proven if choice.settings.proven else None) or choice.chosen
    if not is_priced or choice.for_budget:
        shown = [active]
    rows = []
    for chosen in shown:
        gap = f"{points(chosen.difference)} ± {100 * chosen.error:.1f}"
        costs = [_per_1000(chosen.cost if is_priced else None), percent(saving(chosen.cost, reference.cost))]
        label = "Budget" if choice.for_budget else f"{chosen.within:g}"
        rows.append([f"{label} *" if chosen is active else label, chosen.plan.short, gap, *costs])
    header = ["Within", "Plan", "Points ± SE", _cost_heading(choice.pricing.unit), "Saving"]
    note = (
        "The plans were chosen on these rows, so the figures are optimistic. "
        f"{_legend({row.plan.kind for row in shown})}"
    )
    title = f"Against {choice.reference}, out of fold on {choice.rows:,} rows"
    needs = choice.needs(active.plan)
    predictor = choice.predicted_by(active.plan)
    predictions = f"Its predictions come from {predictor}." if predictor else "It uses no predictor."
    return [
        f"Chosen among {choice.candidates:,} plans: {active.plan.words}. It needs {needs.words}. {predictions}",
        TextTable(title, header, rows, note.strip(), labels=2),
        *choice.notes,
        *(f"Warning: {warning}" for warning in (*choice.warnings, choice.predictor.export_fault) if warning),
    ]


def step_for_verdict(summary: PlanSummary, deploy: str) -> str:
    """Return what to do next. `deploy` is the step for a plan that is worth using; a promising one needs more data."""
    if summary.verdict == DO_NOT_ROUTE:
        return NOTHING_TO_DEPLOY
    if summary.verdict != PROMISING:
        return deploy
    if summary.next_step is None:
        return "collect and grade more inputs, and search again on the larger log."
    return collect_command(summary.next_step.models, summary.next_step.inputs)


def plan_parts(
    summary: PlanSummary, next_step: str | None, report: str, command_notes: Sequence[str] = ()
) -> list[TextTable | str]:
    """Return a pool's results for the terminal: the verdict, the question, the table of plans, the next step and notes.

    `next_step` is None if the output gives the next step elsewhere. `command_notes` offer other commands.
    """
    parts: list[TextTable | str] = [summary.sentence, f"The question was: {summary.question}", *advice(summary)]
    parts.append(tolerance_table(summary, proven=summary.in_force == "proven", narrow=True))
    if next_step:
        parts.append(f"Next: {next_step}")
    parts += [f"Report: {report}", "", *command_notes]
    parts += [f"- {line}" for line in remarks(summary)]
    parts += [f"- Warning: {warning}" for warning in summary.warnings]
    if summary.test_access.warning:
        parts.append(f"- Warning: {summary.test_access.warning}")
    return parts
