"""Grades by the reference column."""

from collections.abc import Sequence

from router_heads.grading.answers import Answered, Grade
from router_heads.grading.rules import CONTAINS, EXACT, gives_no_result, matches, rule_for


def by_reference(answered: Answered, rule: str | None) -> Grade:
    """Without a `rule`, each reference's own form picks one."""
    if not answered.references:
        return Grade(None, rule or EXACT, "it has no reference")
    rules = [rule or rule_for(reference) for reference in answered.references]
    found = [matches(answered.answer or "", *own) for own in zip(answered.references, rules, strict=True)]
    if all(match is None for match in found):
        return Grade(None, rules[0], f"its reference does not fit the rule {rules[0]}")
    if any(found):
        return Grade(1.0, rules[found.index(True)])
    return Grade(0.0, rules[0])


def reference_notes(answers: Sequence[Answered], grades: Sequence[Grade]) -> list[str]:
    """Signs that the rule, and not the model, is why answers count as wrong."""
    wrong = [(own, grade.by) for own, grade in zip(answers, grades, strict=True) if grade.outcome == 0]
    without_result = sum(gives_no_result(own.answer or "", rule) for own, rule in wrong)
    contained = sum(by_reference(own, CONTAINS).outcome == 1 for own, rule in wrong if rule == EXACT)
    notes = []
    if without_result:
        notes.append(f"{without_result:,} answers give no choice or number, and count as wrong.")
    if contained:
        notes.append(
            f"{contained:,} wrong answers hold the reference among other words; --rule contains accepts those."
        )
    return notes
