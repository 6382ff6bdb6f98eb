"""The first things that a reader is told of a plan: what it is, the money, the most that it can lose, and what next."""

from typing import NamedTuple

from router_heads.plans.plan import DO_NOT_ROUTE
from router_heads.plans.sentences import gap_words, is_refuted, uncapitalised
from router_heads.plans.summary import PlanSummary, monthly_words
from router_heads.plans.timing import Seconds
from router_heads.storage.text import amount, counted, in_prose, percent, points, points_lost


class Tile(NamedTuple):
    title: str
    figure: str
    detail: str


def seconds_words(seconds: Seconds) -> str:
    return f"{seconds.median:.3g} s / {seconds.p95:.3g} s"


def _money(summary: PlanSummary) -> Tile:
    plan = summary.own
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
    plan = summary.own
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
    plan = summary.own
    shares = [f"{model} answers {percent(share)}" for model, share in plan.shares.items()]
    figure = counted(len(shares), "model")
    shown = [Tile("The plan", figure, f"{in_prose(shares)} of the inputs."), _money(summary), _most_lost(summary)]
    if plan.seconds:
        alone = summary.models[summary.reference].seconds
        beside = f" {summary.reference} takes {seconds_words(alone)}." if alone else ""
        shown.append(Tile("The time", seconds_words(plan.seconds), f"The median and the 95th percentile.{beside}"))
    return shown


def _other_plan(summary: PlanSummary) -> list[str]:
    """Return a line about the proven plan where it is not in force."""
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
        f"The proven plan, which --proven puts in force, saves {percent(proven.saving)}: {uncapitalised(proven.plan)}. "
        f"With 95% confidence it loses at most {tolerance}."
    ]


def _next_step(summary: PlanSummary) -> list[str]:
    step = summary.next_step
    if step is None:
        return []
    cost = "" if step.cost is None else f", for about {amount(step.cost)} {summary.cost_unit}"
    grades = ""
    if step.inputs_to_grade:
        grades = (
            f" If a judge grades them and only the stated result matters, `--only-differing result` pays it for just "
            f"the {step.inputs_to_grade:,} or so on which the answers differ."
        )
    flag = " --no-proven" if summary.in_force == "proven" else ""
    return [
        f"The cheapest way to settle it is to `collect` about {step.inputs:,} new inputs from {in_prose(step.models)} "
        f"alone{cost}, `grade` them, and run `router-heads audit LOG --router DIR --within {step.within:g}{flag}`. "
        f"That would tell whether the promising plan loses more than {points_lost(step.within)}.{grades}"
    ]


def _against_the_plan(summary: PlanSummary) -> list[str]:
    alone = summary.models[summary.reference].seconds
    if summary.max_seconds and alone and alone.p95 > summary.max_seconds and summary.verdict == DO_NOT_ROUTE:
        return [
            f"{summary.reference} itself is too slow, with a 95th percentile of {alone.p95:.3g} s, and no plan that is "
            "fast enough was shown to keep its quality. Allow more time, or a wider tolerance."
        ]
    if summary.verdict == DO_NOT_ROUTE and not summary.keeps_reference and summary.in_force != "budget":
        return [f"The evidence says to keep {summary.reference}. The plan is here for you to look into."]
    return []


def _meaning_of_a_point(summary: PlanSummary) -> list[str]:
    if summary.against != summary.reference:
        return []
    return [
        f"A judge compared each answer with that of {summary.against}, which scores 50. So within "
        f"{points_lost(summary.within)} means that worse answers outnumber better ones by at most "
        f"{2 * summary.within:g} in 100. Those outcomes are model-labelled."
    ]


def _by_own_grades(summary: PlanSummary) -> list[str]:
    own = summary.own_grades
    if own is None:
        return []
    if own.shift is None:
        return ["Too few of the answers that the plan depends on have your own grade to correct its difference."]
    corrected = points(summary.own.difference.value + own.shift.value)
    return [
        f"The judge agrees with {own.agreed:,} of your {own.graded:,} grades of answers that the plan depends on. By "
        f"yours, its difference moves by {gap_words(own.shift)}, to {corrected}."
    ]


def advice(summary: PlanSummary) -> list[str]:
    """Return what follows from the verdict."""
    of_the_judge = [*_meaning_of_a_point(summary), *_by_own_grades(summary)]
    return [*of_the_judge, *_against_the_plan(summary), *_other_plan(summary), *_next_step(summary)]
