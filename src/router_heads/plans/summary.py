"""A pool's results as one document, which starts with the verdict in a sentence."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.pool import Pool
from router_heads.features.logprobs import UNKNOWN
from router_heads.plans.choice import PlanChoice, StoredChoice
from router_heads.plans.examples import Examples, examples
from router_heads.plans.learning_curve import LearningCurve, learning_curve
from router_heads.plans.next_step import NextStep, next_step
from router_heads.plans.own_grades import OwnGradesShift, own_grades_shift
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, Needs
from router_heads.plans.results import Aim, CategoryRow, Ceiling, ModelOnTest, PlanResults, TestedPlan, at_tolerance
from router_heads.plans.sentences import question, unseen_rows, verdict_sentence
from router_heads.plans.traffic_notes import traffic_notes, traffic_warnings
from router_heads.plans.verdict import rounded_up
from router_heads.protocol.cost import Monthly
from router_heads.storage.text import amount
from router_heads.storage.typed import optional
from router_heads.training.runs.study import AccessHistory, Study, access_history

_MANY_UNSEEN = 0.1  # the share of the test rows whose category was not seen, from which there is a warning


@dataclass(frozen=True)
class PlanSummary:
    """All that is reported of a pool's plans on test, as its `summary.json` holds it."""

    pool: str
    study: str
    question: str  # that the verdict answers
    verdict: str
    sentence: str
    reference: str
    within: float
    max_seconds: float | None
    cost_unit: str | None  # "calls" for two models without costs
    in_force: Aim  # the key that holds the plan which the verdict is about
    savings: list[TestedPlan]  # for each tolerance, the plan that aims at it on average
    proven: TestedPlan | None  # at the user's tolerance; None for a choice of release 0.2
    proven_savings: list[TestedPlan]  # for each tolerance
    is_proven: bool  # whether the active plan is the proven one, whether or not that was asked for
    budget: TestedPlan | None
    next_step: NextStep | None  # for a promising plan
    examples: Examples
    monthly: Monthly | None
    labels_to_settle: int | None  # of a promising plan: how many more inputs the fair sample needs
    learning_curve: LearningCurve | None
    needs: Needs
    predictor: str | None  # what makes the plan's predictions, in words
    unseen_category_share: float | None  # of the test rows, those whose category no training or validation row has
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
    against: str | None = optional()  # the model with whose answers a judge compared the others
    own_grades: OwnGradesShift | None = optional()  # where the user graded some answers beside a judge

    @property
    def keeps_reference(self) -> bool:
        """Whether the active plan is the reference alone."""
        return list(self.active.shares) == [self.reference]

    @property
    def active(self) -> TestedPlan:
        """The test figures of the active plan."""
        return self.budget or at_tolerance(
            self.proven_savings if self.in_force == "proven" else self.savings, self.within
        )


def _unseen_category_share(pool: Pool, results: PlanResults) -> float | None:
    """Return the share of the test rows whose category the search never saw, or None if the log has no categories.

    A column with another value for nearly every row names no kinds of input, and counts as none.
    """
    seen = TrainAndValidationRows(pool, "open").column("category")
    tested = results.split.column("category")
    if seen is None or tested is None:
        return None
    tested = tested[results.rows.positions]
    if len(set(tested)) > len(tested) / 2:
        return None
    return float(np.mean(~pd.Series(tested).isin(set(seen))))


def _unseen_warnings(unseen: float | None) -> list[str]:
    """Return a warning if much of test is of categories that the search never saw."""
    if unseen is None or unseen < _MANY_UNSEEN:
        return []
    return [
        f"The plans and the reference were chosen and tested on different kinds of input: {unseen_rows(unseen)} is of "
        "a category that no other split has. A gain there may only mean that the reference is poor at those."
    ]


def _own_grades_warnings(own_grades: OwnGradesShift | None, tested: TestedPlan) -> list[str]:
    """Return a warning if the user's grades clearly favour the plan less, and put it beyond its tolerance."""
    shift = own_grades.shift if own_grades else None
    if shift is None or shift.high >= 0 or tested.difference.value + shift.value >= -tested.within / 100:
        return []
    return [
        "The judge clearly rates the plan higher than your own grades do, and by your grades the plan loses more than "
        "its tolerance. Any proof holds only for the judge's grades. Try another judge, or a --criterion."
    ]


def choice_warnings(pool: Pool, choice: PlanChoice) -> list[str]:
    """Return the warnings that were stored with the choice, and those that its pool has been given since."""
    return list(dict.fromkeys([*choice.warnings, *pool.warnings]))


def monthly_words(monthly: Monthly, unit: str | None) -> str:
    """Return a sentence on what the plan saves, or adds, in a month."""
    change = f"saves {amount(monthly.saving)} of" if monthly.saving >= 0 else f"adds {amount(-monthly.saving)} to"
    return f"At {monthly.volume:,.0f} inputs a month, the plan {change} {amount(monthly.reference_cost)} {unit}."


def _notes(pool: Pool, choice: PlanChoice, tested: TestedPlan) -> list[str]:
    """Return the search's notes, with any on a choice without proofs and on the reference."""
    notes = list(choice.notes)
    if choice.proven is None:
        notes.append("An earlier release chose these plans, so none is proven. Pass --proven to search again.")
    reference = choice.singles[choice.reference]
    if tested.reference_cost == 0:
        notes.append(f"{choice.reference} costs nothing in this log, so there is no saving to state.")
    has_more_expensive = any(single.cost > reference.cost for single in choice.singles.values())
    was_picked_as_best = choice.settings.reference is None and choice.reference != pool.about.against
    if was_picked_as_best and has_more_expensive and tested.verdict == DO_NOT_ROUTE:
        notes.append(
            f"The reference is the best model, {choice.reference}. If you use a more expensive one today, name it "
            "with --reference to see the saving against it."
        )
    return notes


def _logprob_notes(pool: Pool, needs: Needs) -> list[str]:
    """Return a note if the plan reads log-probabilities whose kind the log does not tell."""
    models_read = [model for model in pool.models if "logprob" in needs.answers.get(model.name, [])]
    if all(model.logprob != UNKNOWN for model in models_read):
        return []
    return ["The log does not say which kind its log-probabilities are, so `serve` will need --logprob-kind."]


def _labels_to_settle(tested: TestedPlan, test_rows: int, sample_rows: int) -> int | None:
    """Return how many more inputs the fair sample needs to settle a promising plan, or None for any other plan.

    New inputs are split as the others were, so only a share of them tests.
    """
    if tested.rows_to_settle is None:
        return None
    return rounded_up((tested.rows_to_settle - test_rows) * sample_rows / test_rows)


def plan_summary(
    study: Study, pool: Pool, stored: StoredChoice, by: str, volume: float | None, *, with_curve: bool = False
) -> PlanSummary:
    """Open test, logging that the command `by` did, and return the summary of the stored choice on it.

    `volume` is the number of inputs a month, if known. `with_curve` adds the learning curve, which searches again.
    """
    results = PlanResults(study, pool, stored, by)
    choice = stored.choice
    within = choice.settings.within
    active = results.active
    default_plan = at_tolerance(results.tested, within)
    plan = choice.active.plan
    unseen = _unseen_category_share(pool, results)
    watched = {"choice_digest": "the choice of plans"}
    needs = choice.needs(plan)
    own_grades = own_grades_shift(pool, results)
    return PlanSummary(
        pool=pool.name,
        study=study.name,
        question=question(choice),
        verdict=active.verdict,
        sentence=verdict_sentence(results, unseen),
        reference=choice.reference,
        within=within,
        max_seconds=choice.settings.max_seconds,
        cost_unit=choice.pricing.unit,
        in_force="budget" if choice.for_budget else "proven" if choice.settings.proven else "savings",
        savings=results.tested,
        proven=at_tolerance(results.proven, within) if results.proven else None,
        proven_savings=results.proven,
        is_proven=bool(choice.proven) and plan == choice.at(within, proven=True).plan,
        budget=results.for_budget,
        next_step=next_step(results) if active.verdict == PROMISING and not choice.for_budget else None,
        examples=examples(results),
        monthly=Monthly.of(active.test_cost, active.reference_cost, volume),
        labels_to_settle=_labels_to_settle(default_plan, len(results.rows), pool.fair_sample.rows),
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
        categories=results.categories(),
        notes=[
            *_notes(pool, choice, active),
            *_logprob_notes(pool, needs),
            *traffic_notes(pool, results),
            pool.fair_sample.note,
        ],
        warnings=[
            *choice_warnings(pool, choice),
            *choice.predictor.cautions(plan.stages),
            *_unseen_warnings(unseen),
            *traffic_warnings(pool, results),
            *_own_grades_warnings(own_grades, active),
        ],
        test_access=access_history(study, [pool], stored.active_choice, watched, "the choice of plans has not changed"),
        against=pool.about.against,
        own_grades=own_grades,
    )
