"""Has a judge grade a log's answers: which of them, in which order, and after which checks of the judge."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from router_heads.errors import InputError, unknown
from router_heads.storage.text import amount
from router_heads.traffic.collecting.caller import CallSettings, announce
from router_heads.traffic.collecting.conversations import drawing_order
from router_heads.traffic.collecting.spending import Estimate, total_cost
from router_heads.traffic.grading.answers import Answered, Answers, Grade
from router_heads.traffic.grading.differing import are_equal
from router_heads.traffic.grading.journal import GradeJournal
from router_heads.traffic.grading.judge import CAP_REACHED, Judge
from router_heads.traffic.grading.judge_checks import AnswerAndReference, JudgeChecks
from router_heads.traffic.grading.questions import AS_GOOD, Comparing, Judgement, Scoring
from router_heads.traffic.grading.results import JudgeCheck
from router_heads.traffic.upstreams.config import Upstream

log = logging.getLogger(__name__)
USUAL_SCALE = (1, 5)
_LONGEST_SCALE = 100
# The assumed tokens of a reply, without and with reasons, until the judge has given some replies.
_VERDICT_TOKENS = 4
_REASONS_TOKENS = 120
_MOST_OVER_THE_ESTIMATE = 2  # times, before a run without a cap stops
BEYOND_THE_LIMIT = "it lies beyond --limit"
_NO_HISTORY = "the request goes on from turns that only its provider has, so a judge cannot see the task"


@dataclass(frozen=True)
class JudgeSettings:
    """Which model judges, and what it is asked. Each field is a flag of `grade`."""

    judge: Upstream
    criterion: str | None = None
    against: str | None = None
    both_orders: bool = False
    rubric: str | None = None
    scale: tuple[int, int] | None = None
    reasons: bool = False
    check: bool = False
    limit: int | Literal["all"] | None = None  # None keeps that of an earlier run
    own_grades: str | None = None

    def __post_init__(self) -> None:
        if self.rubric is not None and (self.against or self.criterion):
            raise InputError(
                "--rubric scores each answer by itself, so it cannot be combined with --against or --criterion."
            )
        if self.rubric is not None and not self.rubric.strip():
            raise InputError("--rubric is empty. Give what each score means, as a text or a file.")
        if self.scale and not self.rubric:
            raise InputError("--scale only applies to a --rubric.")
        if self.scale and not 0 <= self.scale[0] < self.scale[1] <= _LONGEST_SCALE:
            raise InputError(f"--scale takes the worst score and then the best, from 0 to {_LONGEST_SCALE}.")
        if self.both_orders and not self.against:
            raise InputError("--both-orders only applies to a comparison with --against.")
        if isinstance(self.limit, int) and self.limit < 1:
            raise InputError(f"--limit takes a number of inputs, 1 or more; got {self.limit}.")

    @property
    def rubric_scale(self) -> tuple[int, int] | None:
        """The worst and the best score of the rubric, or None without a rubric."""
        return (self.scale or USUAL_SCALE) if self.rubric else None

    @property
    def is_checked(self) -> bool:
        """Whether the judge is checked before it grades, as it always is for a comparison or a rubric."""
        return bool(self.check or self.against or self.rubric)


class Judged(NamedTuple):
    """The result of a judge's run. Grades and costs are keyed by an answer's position in the log."""

    grades: dict[int, Grade]
    costs: dict[int, float | None]
    unreached: set[int]  # the answers that --limit or --max-cost keeps out of the random sample
    check: JudgeCheck | None


def _conversations(rows: Sequence[Answered]) -> list[list[int]]:
    """Return the positions of each conversation's answers. The order is random, with those of the sample first."""
    positions = defaultdict[str, list[int]](list)
    for position, answered in enumerate(rows):
        positions[answered.conversation].append(position)
    in_order = [positions[key] for key in drawing_order(list(positions), seed=0)]
    return sorted(in_order, key=lambda turns: not any(rows[position].is_drawn for position in turns))


def _limit(settings: JudgeSettings, earlier: int | None) -> int | None:
    """Return the most inputs to judge: `--limit`, or else an earlier run's limit. None means all.

    The limit is remembered, since a forgotten flag must not have every input judged.
    """
    if settings.limit is None and earlier:
        log.info("The judge keeps its limit of %d inputs from an earlier run; --limit all lifts it.", earlier)
    return None if settings.limit == "all" else settings.limit or earlier


class Judging:
    """One run of a judge over a log."""

    def __init__(
        self,
        answers: Answers,
        wanted: Sequence[int],
        settings: JudgeSettings,
        calls: CallSettings,
        journal: GradeJournal,
    ) -> None:
        """Draw the conversations and prepare the questions. `wanted` has the positions of the answers to grade."""
        rows = answers.rows
        if wanted and not any(rows[position].prompt or rows[position].references for position in wanted):
            raise InputError("A judge needs the prompts or a reference. Name them with --text or --reference.")
        self._rows = rows
        self._settings = settings
        self.judge = Judge(settings.judge, calls, journal, rows)
        self._conversations = _conversations(rows)
        journal.limit = _limit(settings, journal.limit)
        self._drawn = self._conversations_within(journal.limit)
        needs_a_grade = set(wanted)
        in_order = [
            position for turns in self._conversations[: self._drawn] for position in turns if position in needs_a_grade
        ]
        # By position: the grades that need no call, and the questions to ask the judge about the other answers.
        self._settled = dict.fromkeys(needs_a_grade - {*in_order}, Grade(None, "", BEYOND_THE_LIMIT))
        self._judgements: dict[int, Judgement] = {}
        self._checks = self._plan_comparing(in_order) if settings.against else self._plan_scoring(in_order)
        if settings.against and answers.is_served and not any(answered.is_drawn for answered in rows):
            raise InputError(
                "--against needs two answers to random requests, which only `serve --shadow` logs. Grade the arms of a "
                "canary without it."
            )

    def _conversations_within(self, limit: int | None) -> int:
        """Return how many conversations are judged. The draw ends at the first that does not fit."""
        if limit is None:
            return len(self._conversations)
        sizes = [len({self._rows[position].input for position in turns}) for turns in self._conversations]
        if sizes[0] > limit:
            raise InputError(
                f"--limit never splits a conversation, and the first one that is drawn has {sizes[0]:,} turns. Raise "
                "the limit."
            )
        return sum(end <= limit for end in accumulate(sizes))

    def _lacks_its_task(self, answered: Answered) -> bool:
        """Tell whether the judge cannot know the task: the log has neither the earlier turns nor a reference."""
        return answered.lacks_history and not answered.references

    def _plan_scoring(self, positions: Sequence[int]) -> JudgeChecks | None:
        """Give each answer a grade that needs no call, or a question for the judge. Return the checks, if any."""
        settings = self._settings
        scoring = Scoring(settings.criterion, settings.rubric, settings.scale or USUAL_SCALE, settings.reasons)
        originals: dict[str, Answered] = {}
        for position in positions:
            answered = self._rows[position]
            if self._lacks_its_task(answered):
                self._settled[position] = Grade(None, self.judge.name, _NO_HISTORY)
            else:
                self._judgements[position] = scoring.judgement(answered)
                originals[answered.input] = answered  # `collect` writes the most expensive model's last
        if not (settings.is_checked and self._judgements):
            return None
        return JudgeChecks(scoring, list(originals.values()), [], len(self._judgements))

    def _reference_answers(self) -> dict[str, Answered]:
        """Return by input the first answer of the model that the others are compared with."""
        against = str(self._settings.against)
        models = dict.fromkeys(answered.model for answered in self._rows)
        if not any(models):
            raise InputError("--against needs a row for each input and model, with the model in a column `model`.")
        if against not in models:
            raise unknown("model of the log", against, models)
        if len(models) == 1:
            raise InputError(f"The log has only answers of {against!r}. `collect` asks other models the same requests.")
        answers = [answered for answered in self._rows if answered.model == against and answered.answer is not None]
        return {answered.input: answered for answered in reversed(answers)}

    def _plan_comparing(self, positions: Sequence[int]) -> JudgeChecks | None:
        """Give each answer a grade that needs no call, or a comparison with the reference for the judge to make.

        Return the checks of the judge, or None if there is nothing for it to compare.
        """
        settings = self._settings
        comparing = Comparing(settings.criterion, settings.reasons, settings.both_orders)
        references = self._reference_answers()
        originals: dict[str, Answered] = {}
        pairs = []
        for position in positions:
            answered = self._rows[position]
            reference = references.get(answered.input)
            if answered.model == settings.against:
                self._settled[position] = Grade(AS_GOOD, "being the reference")
            elif reference is None:
                self._settled[position] = Grade(None, "", f"{settings.against} has no answer to compare it with")
            elif are_equal(answered, reference):
                self._settled[position] = Grade(AS_GOOD, "equalling the reference")
            elif self._lacks_its_task(answered):
                self._settled[position] = Grade(None, self.judge.name, _NO_HISTORY)
            else:
                self._judgements[position] = comparing.judgement(answered, reference)
                pairs.append(AnswerAndReference(answered, reference))
            if reference and not self._lacks_its_task(reference):
                originals[reference.input] = reference
        return JudgeChecks(comparing, list(originals.values()), pairs, len(pairs)) if pairs else None

    def estimate(self) -> dict[str, Estimate]:
        """Estimate the calls that are left, those of the checks included."""
        judgements = [*(self._checks.judgements if self._checks else ()), *self._judgements.values()]
        return self.judge.estimate(judgements, _REASONS_TOKENS if self._settings.reasons else _VERDICT_TOKENS)

    def _unreached(self, grades: dict[int, Grade]) -> set[int]:
        """Return the positions of all answers in or after the first conversation that the limit or cap cut short."""
        capped = {position for position, grade in grades.items() if grade.why_not == CAP_REACHED}
        is_whole = [capped.isdisjoint(turns) for turns in self._conversations[: self._drawn]]
        reached = [*is_whole, False].index(False)  # the number of whole conversations at the start
        return {position for turns in self._conversations[reached:] for position in turns}

    def _require_cost_near_estimate(self, expected: dict[str, Estimate]) -> None:
        """Stop a run without `--max-cost` if the judge's first replies show that it costs far more than announced.

        A judge that reasons before its verdict may do so.
        """
        for name, revised in self.estimate().items():
            announced = expected[name].cost
            is_far_over = announced and revised.cost and revised.cost > _MOST_OVER_THE_ESTIMATE * announced
            if is_far_over and self.judge.calls.max_cost is None:
                raise InputError(
                    f"The judge passed its checks, but its replies are longer than was assumed. The rest will cost "
                    f"about {amount(revised.cost or 0)}, and not {amount(announced or 0)}. Repeat the command to go on."
                )

    def run(self) -> Judged:
        """Check the judge, then have it grade the answers, and return the grades and their costs."""
        judge, checks = self.judge, self._checks
        expected = self.estimate()
        announce(expected)
        judge.journal.open()
        if checks:
            judge.ask(checks.judgements)
            checks.require_passed(judge)
            self._require_cost_near_estimate(expected)
        judge.ask(self._judgements.values())
        if checks:
            checks.require_passed(judge)  # with --both-orders, every pair is now evidence of a bias for one position
        grades = self._settled | {position: judge.grade(judgement) for position, judgement in self._judgements.items()}
        all_costs = judge.costs([*self._judgements.values(), *(checks.judgements if checks else ())])
        settled_costs = {position: 0.0 for position, grade in self._settled.items() if grade.by == judge.name}
        judged_costs = dict(zip(self._judgements, all_costs, strict=False))
        if checks:  # their cost is booked on the first answer, so that the column adds up to the bill
            first = next(iter(self._judgements))
            judged_costs[first] = total_cost([judged_costs[first], *all_costs[len(judged_costs) :]])
        return Judged(
            grades, judged_costs | settled_costs, self._unreached(grades), checks.result(judge) if checks else None
        )
