"""Grades answers by the column of references, or right answers.

What a reference means is decided from the column as a whole.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import NamedTuple

from router_heads.errors import InputError
from router_heads.features.answers.spelling import without_layout
from router_heads.storage.text import counted
from router_heads.traffic.grading.answers import Answered, Grade
from router_heads.traffic.grading.choices import (
    USE_LETTERS,
    appear_in_columns,
    by_text,
    choices_of,
    numbered_lines,
    reading_of,
    repeated_line,
    split_choices,
)
from router_heads.traffic.grading.maths import MathsChecker
from router_heads.traffic.grading.rules import (
    CHOICE,
    CONTAINS,
    EXACT,
    NUMERIC,
    SHORT_COMMA,
    gives_no_result,
    letter_of,
    matches,
    number_of,
    read,
    result_of,
    rule_for,
    same_quantity,
)

SHORT_ANSWER = 200  # characters; a longer one that states no result may mention a choice in passing
_SURE_DECIMAL_COMMA = re.compile(r"(?<![\d.,])0,\d|\d\.\d{3},\d|\d,0\d?(?!\d)|\d,\d\d? ?(?:[%€]|[a-z]{1,3}$)")
_DECIMAL_POINT = re.compile(r"\d\.(?:\d\d?|\d{4,})(?!\d)|(?<![\d.])0\.\d|\d,\d{3}[,.]\d")
_LIST = re.compile(r"\d, \d|\d,\d\d?,\d")
_COMMA_OR_LIST = (
    "its reference, such as 2,5, may be a decimal number or a list; say which with --rule numeric or --rule exact"
)
_THOUSANDS_OR_DECIMALS = (
    "its reference, such as 1,250 or 1.250, may have thousands or decimals; write it as 1250 or as 1.25"
)


class _Question(NamedTuple):
    """A multiple-choice question."""

    choices: list[str]
    right: list[int]  # the positions of the choices that its references name
    is_numbered: bool  # in its prompt, and not lettered


def _repeated_choice(answer: str, choices: Sequence[str]) -> int | None:
    """Return the position of the numbered choice that an answer opens with or states, as `2. Paris`, or None.

    An answer that goes on to list more choices, or that has second thoughts, states none.
    """
    parsed = read(answer)
    passage = re.split(r"(?i)\banswer(?: is:?|:)", parsed.text)[-1].lstrip(" *\n")
    line, _, rest = passage.partition("\n")
    lists_more_choices = re.search(r"(?m)^\W{0,3}\d\d?[.):] ", rest)
    return None if lists_more_choices or parsed.has_second_thoughts else repeated_line(without_layout(line), choices)


def _numbered_choices(rows: Sequence[Answered]) -> list[list[str]]:
    """Return each row's numbered choices, or an empty list where its prompt has none.

    Numbered lines may also be steps. They are choices in every row if some answer is one of them, and else only in the
    rows whose columns hold them.
    """
    all_lines = [
        numbered_lines(row.prompt) if row.references and not split_choices(row.prompt)[1] else [] for row in rows
    ]
    pairs = list(zip(rows, all_lines, strict=True))
    if any(_repeated_choice(row.answer, lines) is not None for row, lines in pairs if row.answer and lines):
        return all_lines
    return [lines if lines and appear_in_columns(lines, row.known) else [] for row, lines in pairs]


def _questions(rows: Sequence[Answered]) -> list[_Question | None]:
    """Return each row's choices and which of them are right, or None for a row without choices.

    A prompt may also letter its steps or statements. So every row gets None if the answers give no letters, and some
    match their references as those are written.
    """
    numbered = _numbered_choices(rows)
    all_choices = [
        lines or (choices_of(row.prompt, row.known) if row.references else [])
        for row, lines in zip(rows, numbered, strict=True)
    ]
    with_choices = [(row, choices) for row, choices in zip(rows, all_choices, strict=True) if choices]
    answers = [(row.answer, row.references[0]) for row, _ in with_choices if row.answer]
    are_choices = any(numbered) or any(read(answer).choice for answer, _ in answers)
    if not are_choices and any(matches(answer, reference, rule_for(reference)) for answer, reference in answers):
        return [None] * len(rows)
    distinct = {(row.prompt, text, tuple(choices)): None for row, choices in with_choices for text in row.references}
    reading = reading_of([(reference, choices) for _, reference, choices in distinct], are_numbered=any(numbered))
    questions: list[_Question | None] = []
    for row, choices, lines in zip(rows, all_choices, numbered, strict=True):
        positions = [reading(reference, choices) for reference in row.references] if choices else []
        right = [position for position in positions if position is not None]
        if right and choices[right[0]] in row.references:  # a text may appear among the choices twice
            right = [position for position, choice in enumerate(choices) if choice in row.references]
        questions.append(_Question(choices, right, bool(lines)) if choices else None)
    return questions


def with_lettered_references(rows: Sequence[Answered]) -> list[Answered]:
    """Return the rows with each index into the choices written out, as `C. Paris`, so that a judge can read it."""
    lettered = []
    for row, question in zip(rows, _questions(rows), strict=True):
        if question and question.right and all(text[0].isdigit() for text in row.references):
            are_texts = [by_text(text, question.choices) for text in row.references] == question.right
            labels = range(1, len(question.choices) + 1) if question.is_numbered else ascii_uppercase
            references = [f"{labels[position]}. {question.choices[position]}" for position in question.right]
            row = row if are_texts else replace(row, references=references)
        lettered.append(row)
    return lettered


def _refuse_indexes_without_choices(rows: Sequence[Answered]) -> None:
    """Refuse rows without choices if most of the answers to one-digit references are letters."""
    answers_to_digits = [
        row.answer for row in rows if row.answer and row.references and re.fullmatch(r"\d", row.references[0])
    ]
    letter_answers = sum(
        read(answer).choice is not None and read(answer).number is None for answer in answers_to_digits
    )
    if letter_answers > max(1, len(answers_to_digits) / 2):
        raise InputError(
            "The references are digits and the answers are letters, and no `choices` column or lettered prompt shows "
            f"which letter a digit means. Name a file with the choices with --inputs. {USE_LETTERS}"
        )


class _Separators:
    """What commas and points mean in a column's numbers, and the references for which that stays in doubt."""

    def __init__(self, rows: Sequence[Answered], rule: str | None) -> None:
        """Decide from all references whether commas are decimal marks. `rule` is that of `--rule`, if given."""
        results = {result_of(text) for row in rows for text in row.references}
        numbers = [result for result in results if number_of(result)]
        has_points = any(map(_DECIMAL_POINT.search, numbers))
        has_lists = any(map(_LIST.search, results))
        decimal_comma_pattern = SHORT_COMMA if rule == NUMERIC else _SURE_DECIMAL_COMMA
        is_in_doubt = has_points or (has_lists and rule != NUMERIC)
        self.has_decimal_comma = any(map(decimal_comma_pattern.search, numbers)) and not is_in_doubt
        self.doubts: dict[str, str] = {}
        if self.has_decimal_comma or rule not in (None, NUMERIC):
            return
        # The usual reading holds unless an answer shows that the other one matters. Then every answer to that
        # reference goes ungraded, since leaving out only the right ones would lower the accuracy.
        for row in rows:
            for reference in row.references if row.answer else ():
                reference_number = number_of(reference)
                if reference_number and rule is None and SHORT_COMMA.search(result_of(reference)):
                    answer_number = read(row.answer or "").number
                    if same_quantity(answer_number, reference_number) and not matches(
                        row.answer or "", reference, EXACT
                    ):
                        self.doubts |= dict.fromkeys(filter(SHORT_COMMA.search, numbers), _COMMA_OR_LIST)
                elif reference_number and reference_number.value_by_decimal_comma and not has_points:
                    other_reading = reference_number._replace(value=reference_number.value_by_decimal_comma)
                    if same_quantity(read(row.answer or "").number, other_reading):
                        self.doubts[result_of(reference)] = _THOUSANDS_OR_DECIMALS

    def rule_for(self, reference: str) -> str:
        """Return the rule for a reference, which is the numeric one for any number in a column with decimal commas."""
        return NUMERIC if self.has_decimal_comma and number_of(reference) else rule_for(reference)


def _numbered_choice(answer: str, choices: Sequence[str]) -> int | None:
    """Return the position of the numbered choice that an answer gives, or None.

    A bare number names a line, unless it is also the text of a choice.
    """
    repeated = _repeated_choice(answer, choices)
    parsed = read(answer)
    label = re.fullmatch(r"(?i)(?:option )?\(?(\d\d?)\)?\.?", parsed.stated or without_layout(parsed.text))
    if repeated is None and label and label[1] not in choices and 1 <= int(label[1]) <= len(choices):
        return int(label[1]) - 1
    return repeated


def _by_choice(answer: str, question: _Question, maths: MathsChecker) -> Grade:
    """Grade the answer to a multiple-choice question, by the number, letter or text of the choice that it gives.

    An answer that gives no letter may give the text of the right choice, and of no other.
    """
    parsed = read(answer)
    if question.is_numbered and (numbered := _numbered_choice(answer, question.choices)) is not None:
        return Grade(float(numbered in question.right), CHOICE)
    is_a_text = len(parsed.text) > 3 and parsed.text in question.choices  # even "C. Darwin"
    if parsed.choice and not is_a_text and ascii_uppercase.index(parsed.choice) < len(question.choices):
        lettered = re.fullmatch(r"\(?[A-Z][.):] (.+)", without_layout(parsed.text))
        position_by_text = (
            by_text(lettered[1], question.choices) if lettered else None
        )  # "B. Saturn" may name two choices
        named_positions = {ascii_uppercase.index(parsed.choice), position_by_text} - {None}
        return Grade(float(named_positions <= set(question.right)), CHOICE)
    if parsed.stated is None and len(parsed.text) > SHORT_ANSWER:
        return Grade(0.0, CHOICE)

    def is_given(position: int) -> bool:
        choice = question.choices[position]
        return bool(choice and matches(answer, choice, EXACT if letter_of(choice) else rule_for(choice), maths))

    wrong_positions = (position for position in range(len(question.choices)) if position not in question.right)
    return Grade(float(any(map(is_given, question.right)) and not any(map(is_given, wrong_positions))), CHOICE)


def _by_rule(row: Answered, rule: str | None, separators: _Separators, maths: MathsChecker) -> Grade:
    """Grade an answer as right if it matches any of its references.

    Without a `rule`, each reference's form picks one. There is no outcome if the references are missing, in doubt or
    unfit for the rule.
    """
    if not row.references:
        return Grade(None, rule or EXACT, "it has no reference")
    for reference in row.references:
        if result_of(reference) in separators.doubts:
            return Grade(None, rule or NUMERIC, separators.doubts[result_of(reference)])
    answer = row.answer or ""
    rules = [rule or separators.rule_for(reference) for reference in row.references]
    verdicts = [
        matches(answer, reference, reference_rule, maths, separators.has_decimal_comma)
        for reference, reference_rule in zip(row.references, rules, strict=True)
    ]
    if all(verdict is None for verdict in verdicts):
        return Grade(None, rules[0], f"its reference does not fit the rule {rules[0]}")
    if any(verdicts):
        return Grade(1.0, rules[verdicts.index(True)])
    if row.listed_reference and rule in (None, EXACT) and matches(answer, row.listed_reference, EXACT):
        return Grade(1.0, EXACT)
    return Grade(0.0, rules[0])


def _notes(answers: Sequence[Answered], grades: Sequence[Grade]) -> list[str]:
    """Return notes on any signs that the rule, and not the model, is why answers count as wrong."""
    wrong = [(row, grade.by) for row, grade in zip(answers, grades, strict=True) if grade.outcome == 0]
    without_result = sum(gives_no_result(row.answer or "", rule) for row, rule in wrong)
    contained = sum(
        any(matches(row.answer or "", reference, CONTAINS) for reference in row.references)
        for row, rule in wrong
        if rule == EXACT
    )
    notes = []
    if without_result:
        notes.append(
            f"No single choice or number was found in {counted(without_result, 'answer')}, which count as wrong."
        )
    if contained:
        notes.append(
            f"In {counted(contained, 'wrong answer')}, the reference appears among other words; --rule contains "
            "accepts that."
        )
    return notes


def by_reference(rows: Sequence[Answered], rule: str | None) -> tuple[list[Grade], list[str]]:
    """Return a grade for each row that has an answer, and notes for the user."""
    questions = _questions(rows) if rule in (None, CHOICE) else [None] * len(rows)
    other_rows = [row for row, question in zip(rows, questions, strict=True) if not (question and question.right)]
    if rule is None:
        _refuse_indexes_without_choices([row for row, question in zip(rows, questions, strict=True) if not question])
    separators = _Separators(other_rows, rule)
    grades = []
    with MathsChecker() as maths:
        for row, question in zip(rows, questions, strict=True):
            if row.answer is None:
                continue
            if question and question.right:
                grades.append(_by_choice(row.answer, question, maths))
                continue
            grade = _by_rule(row, rule, separators, maths)
            if question and grade.outcome == 0 and grade.by != CHOICE and read(row.answer).choice:
                grade = Grade(None, CHOICE, "the answer is a letter, and the reference names none of the choices")
            grades.append(grade)
    notes = _notes([row for row in rows if row.answer is not None], grades)
    if separators.has_decimal_comma:
        notes.append("The references' commas are read as decimal marks; --rule exact reads them as lists.")
    if maths.given_up:
        notes.append(f"Comparing took too long for {counted(maths.given_up, 'formula')}, which count as wrong.")
    return grades, notes
