"""The search's question and its verdict, each as one sentence that carries the figures."""

from router_heads.plans.choice import PlanChoice
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, ROUTE, SWITCH
from router_heads.plans.results import Figures, Gap, PlanResults, TestedPlan, at_tolerance
from router_heads.plans.rows import UNPRICED
from router_heads.plans.verdict import LEAST_SAVING
from router_heads.protocol.cost import CALLS
from router_heads.protocol.outcomes import TIE
from router_heads.storage.text import amount, percent, points, points_lost

_UNPRICED = "without costs, no saving was looked for"
_NEARLY_ALL = 0.99  # a plan that gives one model this share of the inputs is that model in effect
_MOSTLY_UNSEEN = 0.5  # the share of the test rows of an unseen category, from which the verdict says so


def gap_words(gap: Gap) -> str:
    """Return a difference and its interval in points, as "−0.8 points (−2.1 to +0.5)"."""
    return f"{points(gap.value)} points ({points(gap.low)} to {points(gap.high)})"


def uncapitalised(plan: str) -> str:
    return plan[0].lower() + plan[1:]


def unseen_rows(share: float) -> str:
    """Return a share of the test rows in words, such as "40% of test"."""
    return "all of test" if share == 1 else f"{percent(share)} of test"


def is_refuted(proven: TestedPlan) -> bool:
    """Tell whether test's whole interval lies beyond the tolerance that a plan was proven for."""
    return proven.difference.high < -proven.within / 100


def _saving_words(saving: float, choice: PlanChoice) -> str:
    """Return a clause that states the saving against the reference, in calls or in cost."""
    reference = choice.reference
    if choice.pricing.kind == CALLS:
        return f"it makes {percent(saving)} fewer calls to {reference}"
    if saving < 0:
        return f"it is {-saving:.0%} more expensive than {reference}"
    return f"it is {percent(saving)} cheaper than {reference}"


def _comparison(tested: TestedPlan | Figures, choice: PlanChoice) -> str:
    """Return a clause with the plan's saving, if that is known, and its difference in quality."""
    gap = gap_words(tested.difference)
    if tested.saving is None:
        return f"it is at {gap} against {choice.reference}"
    return f"{_saving_words(tested.saving, choice)}, at {gap}"


def _proof(proven: TestedPlan, choice: PlanChoice) -> list[str]:
    """Return the clauses on a proven plan: its saving, its bound and its figure on test, or that test refutes it."""
    gap = gap_words(proven.difference)
    if is_refuted(proven):
        return [f"the search proved it, but test refutes that, at {gap} against {choice.reference}"]
    bound = f"with 95% confidence it loses at most {points_lost(proven.within)}"
    if proven.saving is None:
        return [f"{bound} against {choice.reference}", f"on test it is at {gap}"]
    return [f"{_saving_words(proven.saving, choice)}, and {bound}", f"on test it is at {gap}"]


def _within_budget(tested: TestedPlan, choice: PlanChoice) -> list[str]:
    """Return the clauses on a plan for a budget: its quality and cost, and how it compares with the reference."""
    assert tested.test_cost is not None
    assert choice.settings.budget is not None
    spent = f"it has {tested.test_quality:.1%} for {amount(tested.test_cost)} {choice.pricing.unit} an input"
    if tested.test_cost > choice.settings.budget + TIE:
        by_chance = "" if tested.verdict == DO_NOT_ROUTE else ", though that may be chance"
        spent += f", which on test is over the budget{by_chance}"
    return [spent, _comparison(tested, choice)]


def _ruled_out(tested: TestedPlan) -> list[str]:
    """Return a clause with the loss that test rules out, for a `route` or `switch` that may lose quality.

    Those verdicts need only twice the tolerance to be ruled out, so the sentence says what was.
    """
    if tested.verdict not in (ROUTE, SWITCH) or tested.difference.low >= 0:
        return []
    return [f"test rules out a loss of more than {points(-tested.difference.low).lstrip('+')} points"]


def _caveats(tested: TestedPlan) -> list[str]:
    """Return the clauses that qualify the verdict, such as how many rows would settle it."""
    caveats = []
    if tested.rows_to_settle:
        caveats.append(f"about {tested.rows_to_settle:,} test rows would settle it")
    if tested.verdict == DO_NOT_ROUTE and tested.saving is None and tested.difference.value > 0:
        caveats.append("that gain may be chance")
    if tested.is_gain and tested.saving is not None and tested.saving < LEAST_SAVING:
        caveats.append("the gain comes with almost no saving")
    if tested.over_best_mix and tested.saving is not None and tested.over_best_mix.value <= TIE:
        caveats.append("it is no better than the best random mix at its cost")
    if tested.test_cost is None:
        caveats.append(_UNPRICED)
    return caveats


def _doubts(results: PlanResults, unseen: float | None) -> list[str]:
    """Return the clauses that keep a good figure from being taken for more than it is."""
    tested = results.active
    limit = results.choice.settings.max_seconds
    doubts = []
    if unseen is not None and unseen > _MOSTLY_UNSEEN:
        doubts.append(f"{unseen_rows(unseen)} is of a category that the search never saw")
    busiest = max(tested.shares, key=lambda model: tested.shares[model])
    if len(tested.shares) > 1 and tested.shares[busiest] >= _NEARLY_ALL:
        doubts.append(f"{busiest} answers {tested.shares[busiest]:.1%} of the test inputs")
    if tested.outdone_by:
        alone = results.singles[tested.outdone_by].quality
        doubts.append(f"{tested.outdone_by} alone did better on test, {alone:.1%} against {tested.test_quality:.1%}")
    if tested.without_category and tested.verdict != DO_NOT_ROUTE:
        unproven = " nothing is proven, and" if results.choice.settings.proven else ""
        without = _comparison(tested.without_category, results.choice)
        doubts.append(f"for requests that name no category,{unproven} {without}")
    if limit and tested.seconds and tested.seconds.p95 > limit:
        doubts.append(
            f"on test its 95th percentile of time is {tested.seconds.p95:.3g} seconds, which is over the limit"
        )
    return doubts


def question(choice: PlanChoice) -> str:
    """Return what the search asks, which is not what the study of a pair asks of the same models."""
    settings = choice.settings
    in_time = f", with 95% of its answers within {settings.max_seconds:g} s" if settings.max_seconds else ""
    if settings.budget:
        return f"What is the best plan for {amount(settings.budget)} {choice.pricing.unit} an input{in_time}?"
    if choice.pricing.kind == UNPRICED:
        return f"Which plan has the highest quality{in_time}, and does it beat {choice.reference} alone?"
    plan = "proven plan" if settings.proven else "plan"
    return f"What is the cheapest {plan} within {settings.within:g} of 100 points of {choice.reference}{in_time}?"


def _why_keep_reference(results: PlanResults) -> str:
    """Return the reason why the search chose the reference alone, as a clause."""
    tested = results.active
    settings = results.choice.settings
    if tested.test_cost is None:
        return f"no plan was better; {_UNPRICED}"
    if settings.budget:
        return "it fits the budget and no plan was better"
    plan = "no plan that is fast enough" if settings.max_seconds else "no plan"
    within = f"{'proven to be ' if settings.proven else ''}within {tested.within:g} of 100 points"
    return f"{plan} was both cheaper and {within}"


def verdict_sentence(results: PlanResults, unseen: float | None) -> str:
    """Return the verdict on the active plan. `unseen` is the share of test whose category the search never saw."""
    tested = results.active
    choice = results.choice
    settings = choice.settings
    label = tested.verdict.replace("_", " ").capitalize()
    plan = uncapitalised(tested.plan)
    if list(tested.shares) == [choice.reference]:
        clauses = [f"keep {choice.reference}, since {_why_keep_reference(results)}"]
    else:
        if settings.proven:
            clauses = [plan, *_proof(tested, choice)]
        elif settings.budget:
            clauses = [plan, *_within_budget(tested, choice)]
        else:
            clauses = [plan, _comparison(tested, choice), *_ruled_out(tested)]
        if tested.verdict == DO_NOT_ROUTE:
            clauses[0] = f"the best {'proven ' if settings.proven else ''}plan was to {plan}"
        clauses += _caveats(tested)
    clauses += _doubts(results, unseen)
    if settings.proven and tested.verdict == PROMISING:
        default_plan = at_tolerance(results.tested, settings.within)
        clauses.append(f"the promising plan, which is not yet proven, is to {uncapitalised(default_plan.plan)}")
        clauses.append(_comparison(default_plan, choice))
    return f"{label}: {'; '.join(clauses)}."
