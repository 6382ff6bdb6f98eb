"""The headline of a plan's report: what the plan is, what it saves, the most that it can lose, and what to do next."""

from typing import NamedTuple

from router_heads.plans.plan import DO_NOT_ROUTE
from router_heads.plans.sentences import gap_words, is_refuted, uncapitalised
from router_heads.plans.summary import PlanSummary, monthly_words
from router_heads.plans.timing import Seconds
from router_heads.storage.text import amount, counted, in_prose, percent, points, points_lost


class Tile(NamedTuple):
    """One box at the top of the report, with a title, a large figure and the details below it."""

    title: str
    figure: str
    detail: str


def seconds_words(seconds: Seconds) -> str:
    """Return the median and the 95th percentile of a time, as in "1.2 s / 3.4 s"."""
    return f"{seconds.median:.3g} s / {seconds.p95:.3g} s"


def _money(summary: PlanSummary) -> Tile:
    """Return the tile on the active plan's saving and cost."""
    plan = summary.active
    if plan.saving is None or plan.test_cost is None or plan.reference_cost is None:
        return Tile("The money", "Unknown", "The log has no costs to compare.")
    details = []
    if summary.monthly:
        details.append(monthly_words(summary.monthly, summary.cost_unit))
    details.append(
        f"1,000 inputs cost {amount(1000 * plan.test_cost)} {summary.cost_unit}, against "
        f"{amount(1000 * plan.reference_cost)} with {summary.reference}."
    )
    if plan.saving_interval and not summary.keeps_reference:
        details.append("The saving's 95% interval is {} to {}.".format(*map(percent, plan.saving_interval)))
    figure = f"{percent(plan.saving)} cheaper" if plan.saving >= 0 else f"{percent(-plan.saving)} more expensive"
    return Tile("The money", figure, " ".join(details))


def _most_lost(summary: PlanSummary) -> Tile:
    """Return the tile on the most quality that the active plan can lose.

    That is its tolerance if the proven plan is active and test does not refute it, and else the low end of its
    interval.
    """
    plan = summary.active
    title = "The most that it can lose"
    if summary.keeps_reference:
        return Tile(title, "Nothing", "The plan is the reference itself.")
    on_test = (
        f"On test it has {plan.test_quality:.1%}, against {plan.reference_quality:.1%}: {gap_words(plan.difference)}."
    )
    if summary.in_force == "proven" and not is_refuted(plan):
        return Tile(title, f"{points_lost(plan.within)} of 100", f"That is proven with 95% confidence. {on_test}")
    figure = f"{points(-plan.difference.low).lstrip('+')} points of 100" if plan.difference.low < 0 else "Nothing"
    return Tile(title, figure, f"That is the low end of its 95% interval. {on_test}")


def tiles(summary: PlanSummary) -> list[Tile]:
    """Return the report's tiles: the plan, the money, the most that it can lose and, if it was measured, the time."""
    plan = summary.active
    shares = [f"{model} answers {percent(share)}" for model, share in plan.shares.items()]
    figure = counted(len(shares), "model")
    shown = [Tile("The plan", figure, f"{in_prose(shares)} of the inputs."), _money(summary), _most_lost(summary)]
    if plan.seconds:
        reference_seconds = summary.models[summary.reference].seconds
        reference_sentence = (
            f" {summary.reference} takes {seconds_words(reference_seconds)}." if reference_seconds else ""
        )
        shown.append(
            Tile("The time", seconds_words(plan.seconds), f"The median and the 95th percentile.{reference_sentence}")
        )
    return shown


def _proven_plan_lines(summary: PlanSummary) -> list[str]:
    """Return a line about the proven plan if the default plan is the active one, and else none."""
    proven = summary.proven
    if proven is None or summary.in_force != "savings" or proven.saving is None:
        return []
    tolerance = points_lost(proven.within)
    if list(proven.shares) == [summary.reference]:
        return [f"No cheaper plan is proven to lose at most {tolerance}."]
    if is_refuted(proven):
        return [f"Test refutes the plan that the search proved for {tolerance}, at {gap_words(proven.difference)}."]
    if summary.is_proven:
        return [f"This plan is also proven: with 95% confidence it loses at most {tolerance}."]
    return [
        f"The proven plan, which you get with --proven, saves {percent(proven.saving)}: {uncapitalised(proven.plan)}. "
        f"With 95% confidence it loses at most {tolerance}."
    ]


def _next_step(summary: PlanSummary) -> list[str]:
    """Return a line on the cheapest way to settle a promising plan, or none if there is no such step."""
    step = summary.next_step
    if step is None:
        return []
    cost = "" if step.cost is None else f", for about {amount(step.cost)} {summary.cost_unit}"
    grades = ""
    if step.inputs_to_grade:
        grades = (
            " If a judge grades them and only the stated result matters, pass `--only-differing result`. The judge is "
            f"then called only for the {step.inputs_to_grade:,} or so inputs on which the answers differ."
        )
    flag = " --no-proven" if summary.in_force == "proven" else ""
    return [
        f"The cheapest way to settle it is to `collect` about {step.inputs:,} new inputs from {in_prose(step.models)} "
        f"alone{cost}, `grade` them, and run `router-heads audit LOG --router DIR --within {step.within:g}{flag}`. "
        f"That would tell whether the promising plan loses more than {points_lost(step.within)}.{grades}"
    ]


def _do_not_route_lines(summary: PlanSummary) -> list[str]:
    """Return a line that explains a verdict not to route, or none if there is nothing to add."""
    reference_seconds = summary.models[summary.reference].seconds
    if (
        summary.max_seconds
        and reference_seconds
        and reference_seconds.p95 > summary.max_seconds
        and summary.verdict == DO_NOT_ROUTE
    ):
        return [
            f"{summary.reference} itself is too slow, with a 95th percentile of {reference_seconds.p95:.3g} s, and no "
            "plan that is fast enough was shown to keep its quality. Allow more time, or a wider tolerance."
        ]
    if summary.verdict == DO_NOT_ROUTE and not summary.keeps_reference and summary.in_force != "budget":
        return [f"The evidence says to keep {summary.reference}. The plan is shown only so that you can examine it."]
    return []


def _meaning_of_a_point(summary: PlanSummary) -> list[str]:
    """Return a line on what the tolerance means if a judge compared answers with the reference's, and else none."""
    if summary.against != summary.reference:
        return []
    return [
        f"A judge compared each answer with the answer of {summary.against}, which scores 50. So within "
        f"{points_lost(summary.within)} means that worse answers outnumber better ones by at most "
        f"{2 * summary.within:g} in 100. Those outcomes are model-labelled."
    ]


def _user_grades_lines(summary: PlanSummary) -> list[str]:
    """Return a line on how the user's grades correct the judge's result, or none if there are no such grades."""
    grades = summary.own_grades
    if grades is None:
        return []
    if grades.shift is None:
        return [
            "Too few of the answers that the plan depends on have a grade of yours, so the judge's figure cannot be "
            "corrected."
        ]
    corrected = points(summary.active.difference.value + grades.shift.value)
    return [
        f"The judge agrees with {grades.agreed:,} of your {grades.graded:,} grades of answers that the plan depends "
        f"on. By your grades, the plan's difference from the reference moves by {gap_words(grades.shift)}, to "
        f"{corrected}."
    ]


def advice(summary: PlanSummary) -> list[str]:
    """Return the lines that follow the verdict: how to read a judge's grades, the alternatives, and the next step."""
    judge_lines = [*_meaning_of_a_point(summary), *_user_grades_lines(summary)]
    return [*judge_lines, *_do_not_route_lines(summary), *_proven_plan_lines(summary), *_next_step(summary)]
