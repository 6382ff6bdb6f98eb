"""Reads the grades that the user gave some answers, and compares them with a judge's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from router_heads.data.importing.tables.cells import BLANKS, TRUTHS, bare_number, parse_number
from router_heads.errors import InputError
from router_heads.traffic.grading.answers import Answered, Grade
from router_heads.traffic.grading.questions import AS_GOOD, BETTER, WORSE, compared
from router_heads.traffic.grading.results import OwnGrades, Tally

_COMPARISONS = {"worse": WORSE, "better": BETTER} | dict.fromkeys(("as good", "same", "tie", "equal"), AS_GOOD)
_SAME = 1e-6  # outcomes that differ by less agree


def _user_outcome(answered: Answered, scale: tuple[int, int] | None) -> float | None:
    """Return the user's grade of an answer as an outcome from 0 to 1, or None if it is blank. Refuse any other."""
    text = answered.own_grade.strip().casefold()
    if text in BLANKS:
        return None
    low, high = scale or (0, 1)
    value = parse_number(bare_number(text), "," if "," in text else ".")
    if value is None and not scale:
        value = (TRUTHS | _COMPARISONS).get(text)
    if value is None or not low <= value <= high:
        allowed = f"a number from {low} to {high}" + ("" if scale else ", true or false, or worse, as good or better")
        raise InputError(f"--own-grades has {answered.own_grade[:60]!r} for {answered.input[:60]!r}. Give {allowed}.")
    return (value - low) / (high - low)


def own_outcomes(rows: Sequence[Answered], scale: tuple[int, int] | None, against: str | None) -> list[float | None]:
    """Return the user's grade of each answer as an outcome, or None where there is none. `scale` is a rubric's.

    In a comparison `against` a model, a grade says how the answer compares. If that model's answer has a grade too,
    the two grades are compared.
    """
    outcomes = [_user_outcome(answered, scale) for answered in rows]
    if all(outcome is None for outcome in outcomes):
        raise InputError("The column of --own-grades has no grade of any answer.")
    if against is None:
        return outcomes
    graded = list(zip(rows, outcomes, strict=True))
    reference_outcomes = {row.input: outcome for row, outcome in graded if row.model == against and outcome is not None}
    has_ties = AS_GOOD in outcomes  # so that 1 means better, and not just right

    def comparison(row: Answered, outcome: float) -> float:
        """Return how the user's grade says that an answer compares with the reference model's."""
        text = row.own_grade.strip().casefold()
        if text in _COMPARISONS:
            return outcome
        if row.input not in reference_outcomes and (text in TRUTHS or not has_ties):
            raise InputError(
                f"--own-grades has {row.own_grade!r} for {row.input[:60]!r}, which does not say how that answer "
                f"compares with the answer of {against}. Write worse, as good or better, or grade that answer too."
            )
        return compared(outcome, reference_outcomes.get(row.input, AS_GOOD))

    return [None if outcome is None or row.model == against else comparison(row, outcome) for row, outcome in graded]


def compare_with_judge(
    rows: Sequence[Answered], grades: Mapping[int, Grade], user_outcomes: Sequence[float | None], judge: str
) -> OwnGrades:
    """Compare the grades that the `judge` gave with the user's, which are taken for a random sample of them.

    `grades` are by position among the `rows`. An answer that equals the reference's needed no judge, and has no error.
    """
    differences = defaultdict[str, list[float]](list)
    is_judged = defaultdict[str, list[bool]](list)
    for position, grade in sorted(grades.items()):
        row, user_outcome = rows[position], user_outcomes[position]
        if grade.outcome is not None:
            is_judged[row.model].append(grade.by == judge)
            if grade.by == judge and user_outcome is not None:
                differences[row.model].append(user_outcome - grade.outcome)
    agreed = Tally.of(
        [abs(difference) < _SAME for model_differences in differences.values() for difference in model_differences]
    )
    # A model's mean outcome would shift by the mean difference, on the share of its answers that the judge graded.
    shifts = {
        model or "all": fmean(is_judged[model]) * fmean(model_differences)
        for model, model_differences in differences.items()
    }
    return OwnGrades(agreed, shifts)
