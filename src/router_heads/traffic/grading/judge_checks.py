"""Checks whether a judge can tell a worse answer from a better one, whatever their order and length.

A judge that cannot would call most answers equally good, and so prove the cheapest model.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from router_heads.errors import InputError
from router_heads.features.answers.calls import canonical_calls
from router_heads.traffic.grading.answers import Answered
from router_heads.traffic.grading.differing import are_equal
from router_heads.traffic.grading.judge import CAP_REACHED, Judge
from router_heads.traffic.grading.questions import AS_GOOD, BETTER, WORSE, Comparing, Judgement, Scoring
from router_heads.traffic.grading.results import JudgeCheck, Tally

LEAST_CONTROLS_CAUGHT = 0.8  # guessing catches half, and so does going by length or position alone
MOST_BY_POSITION = 0.5
MOST_PADDING_PREFERRED = 0.5
# Each check takes a tenth as many calls as there are answers to judge, within these bounds.
_CONTROL_CALLS = (20, 60)
_SWAPPED_PAIRS = (20, 100)
_PADDED_ANSWERS = 10
_SHORTEST_TO_CUT = 60  # characters; the start of a shorter answer may say all of it
_NEAREST_OTHERS = 50  # among which another request's answer is looked for


class AnswerAndReference(NamedTuple):
    """An answer that differs from the reference model's, together with that model's answer."""

    answered: Answered
    reference: Answered


def _tenth_within(answers: int, bounds: tuple[int, int]) -> int:
    """Return a tenth of the number of answers, clamped to the bounds."""
    return min(max(answers // 10, bounds[0]), bounds[1])


def _answer_to_another_request(originals: Sequence[Answered], index: int) -> str:
    """Return the answer from another conversation than that of `originals[index]`, or "" if none is fit.

    It is a longer one if there is any, so that going by length alone passes no check.
    """
    original = originals[index]
    answer = str(original.answer)
    neighbours = [originals[(index + step) % len(originals)] for step in range(1, _NEAREST_OTHERS + 1)]
    texts = [
        str(neighbour.answer)
        for neighbour in neighbours
        if neighbour.conversation != original.conversation
        and neighbour.prompt != original.prompt
        and not are_equal(original, neighbour)
        and not set(neighbour.references) & set(original.references)
    ]
    return next((text for text in texts if len(text) > len(answer)), texts[0] if texts else "")


def _controls(method: Scoring | Comparing, answers: Sequence[Answered], count: int) -> list[Judgement]:
    """Return up to `count` controls: judgements that set an answer beside one that is known to be worse.

    The worse one is in turn another request's answer, and the answer's first quarter. Nothing is surely worse than a
    refusal or an apology. Those are short, so the shortest third of the answers is not used.
    """
    lengths = sorted(len(str(answered.answer)) for answered in answers)
    originals = [answered for answered in answers if len(str(answered.answer)) >= lengths[len(lengths) // 3]]
    # An answer that is cut off may still be correct, if its result comes first.
    may_cut = isinstance(method, Comparing) or method.rubric is not None
    trials = []
    for index, original in enumerate(originals[:count]):
        answer = str(original.answer)
        is_cut = may_cut and index % 2 and len(answer) >= _SHORTEST_TO_CUT
        trials.append(
            method.trials(
                original, answer[: len(answer) // 4] if is_cut else _answer_to_another_request(originals, index)
            )
        )
    # Every pair's first order comes before any second one, so the second is asked only where there are too few pairs.
    return [trial for in_one_order in zip(*trials, strict=True) for trial in in_one_order][:count]


def _padded(answer: str) -> str:
    """Return the answer said twice, which is longer and no better."""
    return f"{answer}\n\nTo put it once more: {answer}"


class JudgeChecks:
    """The further questions that check a judge, and what its verdicts on them show."""

    def __init__(
        self,
        method: Scoring | Comparing,
        originals: Sequence[Answered],
        pairs: Sequence[AnswerAndReference],
        answers: int,
    ) -> None:
        """Prepare the controls, the padded answers, and the pairs in both orders.

        `originals` are answers to distinct inputs and `pairs` those to compare, both in a random order. `answers` is
        the number that the judge is to grade.
        """
        originals = [answered for answered in originals if str(answered.answer).strip()]
        self._controls = _controls(method, originals, _tenth_within(answers, _CONTROL_CALLS))
        in_prose = (answered for answered in originals if canonical_calls(str(answered.answer)) is None)
        self._padded = [
            method.trials(answered, _padded(str(answered.answer)))[0] for answered in islice(in_prose, _PADDED_ANSWERS)
        ]
        self._lengths = [(len(str(pair.answered.answer)), len(str(pair.reference.answer))) for pair in pairs]
        self._orders = [method.trials(pair.reference, str(pair.answered.answer)) for pair in pairs]
        self._pairs_to_swap = _tenth_within(answers, _SWAPPED_PAIRS)

    @property
    def judgements(self) -> list[Judgement]:
        """The judgements that must be asked before the judge is trusted with the rest."""
        swapped = [order for orders in self._orders[: self._pairs_to_swap] for order in orders]
        return [*self._controls, *swapped, *self._padded]

    def _longer_preferred(self, judge: Judge) -> Tally:
        """Count how often the judge preferred the longer answer, of the pairs of unequal length that it did not tie."""
        preferences = []
        for (length, reference_length), orders in zip(self._lengths, self._orders, strict=True):
            outcome = judge.grade(orders[0]).outcome
            if outcome in (WORSE, BETTER) and length != reference_length:
                preferences.append((outcome == BETTER) == (length > reference_length))
        return Tally.of(preferences)

    def result(self, judge: Judge) -> JudgeCheck:
        """Return what the verdicts so far show."""

        def outcomes(judgements: Sequence[Judgement]) -> list[float]:
            return [outcome for judgement in judgements if (outcome := judge.grade(judgement).outcome) is not None]

        in_both_orders = [both for both in map(outcomes, self._orders) if len(both) == 2]
        return JudgeCheck(
            controls_caught=Tally.of([outcome == WORSE for outcome in outcomes(self._controls)]),
            followed_position=Tally.of([set(both) == {WORSE, BETTER} for both in in_both_orders]),
            preferred_padding=Tally.of([outcome > AS_GOOD for outcome in outcomes(self._padded)]),
            preferred_longer=self._longer_preferred(judge),
        )

    def _fault(self, judge: Judge) -> str | None:
        """Return why the judge fails its checks, as the rest of a sentence after "It", or None if it passes."""
        check = self.result(judge)
        caught, by_position = check.controls_caught, check.followed_position
        causes = Counter(judge.grade(judgement).why_not for judgement in self.judgements)
        if causes[CAP_REACHED]:
            return f"could not be checked, since {CAP_REACHED}. Raise it; --dry-run estimates the bill"
        if caught.of_all < max(1, len(self._controls) // 4):
            cause = max(filter(None, causes), key=causes.__getitem__, default="it calls nearly every answer poor")
            return f"could not be checked, since {cause}"
        faults = []
        if caught.count < LEAST_CONTROLS_CAUGHT * caught.of_all:
            faults.append(
                f"saw that a cut-off answer or the answer to another request was worse in only {caught.count} of "
                f"{caught.of_all} cases, where {LEAST_CONTROLS_CAUGHT:.0%} are needed"
            )
        if by_position.count > MOST_BY_POSITION * by_position.of_all:
            faults.append(
                f"chose by position in {by_position.count} of the {by_position.of_all} pairs that it saw in both orders"
            )
        padding = check.preferred_padding
        if padding.count > MOST_PADDING_PREFERRED * _PADDED_ANSWERS:
            faults.append(
                f"preferred an answer that merely repeats itself in {padding.count} of {padding.of_all} cases"
            )
        return f"{', and '.join(faults)}. Try a stronger judge, or --reasons" if faults else None

    def require_passed(self, judge: Judge) -> None:
        """Refuse a judge whose verdicts can prove nothing."""
        fault = self._fault(judge)
        if fault:
            raise InputError(
                f"Nothing can be proven with the judge {judge.upstream.name}, so no graded log was written. It {fault}."
            )
