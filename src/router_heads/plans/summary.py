"""A pool's results as one document, which starts with the verdict in a sentence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.data.folds import OpenRows
from router_heads.data.pool import Pool
from router_heads.features.logprobs import UNKNOWN
from router_heads.plans.choice import PlanChoice, StoredChoice
from router_heads.plans.learning_curve import LearningCurve, learning_curve
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, Needs
from router_heads.plans.results import CategoryRow, Ceiling, Figures, Gap, ModelOnTest, PlanResults, TestedPlan
from router_heads.plans.rows import UNPRICED
from router_heads.plans.traffic_notes import traffic_notes, traffic_warnings
from router_heads.plans.verdict import LEAST_SAVING, rounded_up
from router_heads.protocol.cost import CALLS, Monthly
from router_heads.protocol.outcomes import TIE
from router_heads.storage.text import amount, percent
from router_heads.training.runs.study import AccessHistory, Study, access_history

_UNPRICED = "without costs, no saving was looked for"
_NEARLY_ALL = 0.99  # of the inputs; a plan that gives one model so many is that model in effect
# Shares of the test rows whose category was not seen, from which there is a warning and a clause in the verdict.
_MANY_UNSEEN = 0.1
_MOSTLY_UNSEEN = 0.5


@dataclass(frozen=True)
class PlanSummary:
    pool: str
    study: str
    question: str  # that the verdict answers
    verdict: str
    sentence: str
    reference: str
    within: float
    cost_unit: str | None  # "calls" for two models without costs
    savings: list[TestedPlan]
    monthly: Monthly | None
    labels_to_settle: int | None  # of a promising plan: how many more inputs the fair sample needs
    learning_curve: LearningCurve | None
    needs: Needs
    predictor: str | None  # what makes the plan's predictions, in words
    unseen_category_share: float | None  # of the test rows, those whose category no row outside test has
    test_rows: int
    open_rows: int
    candidates: int
    models: dict[str, ModelOnTest]
    mixed_models: list[str]
    ceiling: Ceiling
    categories: list[CategoryRow]
    notes: list[str]
    warnings: list[str]
    test_access: AccessHistory

    @property
    def own(self) -> TestedPlan:
        """At the user's tolerance."""
        return next(tested for tested in self.savings if tested.within == self.within)


def points(value: float) -> str:
    return f"{100 * value:+z.1f}".replace("-", "−").replace("+0.0", "0.0")


def gap_words(gap: Gap) -> str:
    return f"{points(gap.value)} points ({points(gap.low)} to {points(gap.high)})"


def _comparison(tested: TestedPlan | Figures, choice: PlanChoice) -> str:
    reference = choice.reference
    gap = gap_words(tested.difference)
    if tested.saving is None:
        return f"it is at {gap} against {reference}"
    if choice.pricing.kind == CALLS:
        return f"it makes {percent(tested.saving)} fewer calls to {reference}, at {gap}"
    if tested.saving < 0:
        return f"it is {-tested.saving:.0%} dearer than {reference}, at {gap}"
    return f"it is {percent(tested.saving)} cheaper than {reference}, at {gap}"


def _caveats(tested: TestedPlan) -> list[str]:
    caveats = []
    if tested.verdict == PROMISING:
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
    tested = results.own
    doubts = []
    if unseen is not None and unseen > _MOSTLY_UNSEEN:
        doubts.append(f"{_unseen_rows(unseen)} is of a category that the search never saw")
    busiest = max(tested.shares, key=lambda model: tested.shares[model])
    if len(tested.shares) > 1 and tested.shares[busiest] >= _NEARLY_ALL:
        doubts.append(f"{busiest} answers {tested.shares[busiest]:.1%} of the test inputs")
    if tested.outdone_by:
        alone = results.singles[tested.outdone_by].quality
        doubts.append(f"{tested.outdone_by} alone did better on test, {alone:.1%} against {tested.test_quality:.1%}")
    if tested.without_category and tested.verdict != DO_NOT_ROUTE:
        doubts.append(f"for requests that name no category, {_comparison(tested.without_category, results.choice)}")
    return doubts


def _question(choice: PlanChoice) -> str:
    """Return what the search asks, which is not what the study of a pair asks of the same models."""
    if choice.pricing.kind == UNPRICED:
        return f"Which plan has the highest quality, and does it beat {choice.reference} alone?"
    return f"What is the cheapest plan within {choice.settings.within:g} of 100 points of {choice.reference}?"


def verdict_sentence(results: PlanResults, unseen: float | None) -> str:
    tested = results.own
    choice = results.choice
    label = tested.verdict.replace("_", " ").capitalize()
    if list(tested.shares) == [choice.reference]:
        which = f"was both cheaper and within {tested.within:g} of 100 points"
        if tested.test_cost is None:
            which = f"was better; {_UNPRICED}"
        return f"{label}: keep {choice.reference}, since no plan {which}."
    plan = tested.plan[0].lower() + tested.plan[1:]
    if tested.verdict == DO_NOT_ROUTE:
        plan = f"the best plan was to {plan}"
    return (
        "; ".join([f"{label}: {plan}", _comparison(tested, choice), *_caveats(tested), *_doubts(results, unseen)]) + "."
    )


def _unseen_category_share(pool: Pool, results: PlanResults) -> float | None:
    """Return the share of the test rows whose category the search never saw, or None if the log has no categories.

    A column with another value for nearly every row names no kinds of input, and counts as none.
    """
    seen = OpenRows(pool, "open").column("category")
    tested = results.split.column("category")
    if seen is None or tested is None:
        return None
    tested = tested[results.rows.positions]
    if len(set(tested)) > len(tested) / 2:
        return None
    return float(np.mean(~pd.Series(tested).isin(set(seen))))


def _unseen_rows(share: float) -> str:
    return "all of test" if share == 1 else f"{percent(share)} of test"


def _unseen_warnings(unseen: float | None) -> list[str]:
    if unseen is None or unseen < _MANY_UNSEEN:
        return []
    return [
        f"The plans and the reference were chosen on other kinds of input than they were tested on: "
        f"{_unseen_rows(unseen)} is of a category that no other split has. A gain there may only mean that the "
        "reference is poor at those."
    ]


def choice_warnings(pool: Pool, choice: PlanChoice) -> list[str]:
    """Return the warnings that were stored with the choice, and those that its pool has been given since."""
    return list(dict.fromkeys([*choice.warnings, *pool.warnings]))


def monthly_words(monthly: Monthly, unit: str | None) -> str:
    change = f"saves {amount(monthly.saving)} of" if monthly.saving >= 0 else f"adds {amount(-monthly.saving)} to"
    return f"At {monthly.volume:,.0f} inputs a month, the plan {change} {amount(monthly.reference_cost)} {unit}."


def _notes(choice: PlanChoice, own: TestedPlan) -> list[str]:
    notes = list(choice.notes)
    reference = choice.singles[choice.reference]
    if own.reference_cost == 0:
        notes.append(f"{choice.reference} costs nothing in this log, so there is no saving to state.")
    has_dearer = any(single.cost > reference.cost for single in choice.singles.values())
    if choice.settings.reference is None and has_dearer and own.verdict == DO_NOT_ROUTE:
        notes.append(
            f"The reference is the best model, {choice.reference}. If you use a dearer one today, name it with "
            "--reference to see what leaving it would save."
        )
    return notes


def _logprob_notes(pool: Pool, needs: Needs) -> list[str]:
    read = [model for model in pool.models if "logprob" in needs.answers.get(model.name, [])]
    if all(model.logprob != UNKNOWN for model in read):
        return []
    return ["The log does not tell which kind its log-probabilities are, so `serve` will need --logprob-kind."]


def _labels_to_settle(own: TestedPlan, test_rows: int, sample_rows: int) -> int | None:
    """New inputs are split as the others were, so only a share of them tests."""
    if own.rows_to_settle is None:
        return None
    return rounded_up((own.rows_to_settle - test_rows) * sample_rows / test_rows)


def plan_summary(
    study: Study, pool: Pool, stored: StoredChoice, by: str, volume: float | None, *, with_curve: bool = False
) -> PlanSummary:
    """Opens test."""
    results = PlanResults(study, pool, stored, by)
    choice = stored.choice
    within = choice.settings.within
    own = results.own
    plan = choice.at(within).plan
    unseen = _unseen_category_share(pool, results)
    watched = {"choice_digest": "the choice of plans"}
    needs = choice.needs(plan)
    return PlanSummary(
        pool=pool.name,
        study=study.name,
        question=_question(choice),
        verdict=own.verdict,
        sentence=verdict_sentence(results, unseen),
        reference=choice.reference,
        within=within,
        cost_unit=choice.pricing.unit,
        savings=results.tested,
        monthly=Monthly.of(own.test_cost, own.reference_cost, volume),
        labels_to_settle=_labels_to_settle(own, len(results.rows), pool.fair_sample.rows),
        learning_curve=learning_curve(pool, results) if with_curve else None,
        needs=needs,
        predictor=choice.predicted_by(plan),
        unseen_category_share=unseen,
        test_rows=len(results.rows),
        open_rows=choice.rows,
        candidates=choice.candidates,
        models=results.singles,
        mixed_models=results.mixed_models,
        ceiling=results.ceiling,
        categories=results.categories(within),
        notes=[
            *_notes(choice, own),
            *_logprob_notes(pool, needs),
            *traffic_notes(pool, results),
            pool.fair_sample.note,
        ],
        warnings=[
            *choice_warnings(pool, choice),
            *choice.predictor.cautions(plan.stages),
            *_unseen_warnings(unseen),
            *traffic_warnings(pool, results),
        ],
        test_access=access_history(study, [pool], stored.in_force, watched, "the choice of plans has not changed"),
    )
