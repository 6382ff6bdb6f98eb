"""The rules that tell whether an answer matches a reference, which is the right answer."""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

from router_heads.features.answers.calls import canonical_literal
from router_heads.features.answers.numbers import Quantity, lone_number
from router_heads.features.answers.reader import Answer, is_formula
from router_heads.features.answers.spelling import LONGEST_PASSAGE, plain_characters, without_layout, words
from router_heads.features.answers.statements import Form, statements
from router_heads.features.answers.units import PERCENT, is_measure
from router_heads.traffic.grading.maths import TOLERANCE, MathsChecker

EXACT = "exact"
CHOICE = "choice"
NUMERIC = "numeric"
CONTAINS = "contains"

_MOST_EXACT_DECIMALS = 6  # a number with more may be a rounded fraction, or carry the noise of a float
_LETTER = re.compile(r"[\s(\[*]*([A-Za-z])[\s)\].*]*")
_WITHOUT_SPACES = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]")  # Thai, Japanese and Chinese
SHORT_COMMA = re.compile(r"(?<![\d.,])\d+,(?:\d\d?|\d{4,})(?![\d,])|(?<![\d.,])0,\d")  # separates no thousands

read = lru_cache(maxsize=8)(Answer)  # an answer meets several references in a row


@lru_cache(maxsize=1024)
def result_of(reference: str) -> str:
    """Return a reference's result: what a whole solution marks as such, or else all of the reference.

    GSM8K marks its results as `#### 18`, and MATH as `\\boxed{18}`.
    """
    reference = plain_characters(reference)
    marked = statements(reference) if "####" in reference or "\\boxed" in reference else []
    return next((statement.text for statement in marked if statement.form is Form.ENCLOSED), reference).strip()


def letter_of(reference: str) -> str | None:
    """Return the capital of a reference that is one letter, such as `(b)`, or None."""
    letter = _LETTER.fullmatch(result_of(reference))
    return letter[1].upper() if letter else None


@lru_cache(maxsize=1024)
def number_of(reference: str) -> Quantity | None:
    """Return the quantity of a reference that is one number in digits, perhaps with a known unit, or None."""
    result = result_of(reference)
    is_bare = len(result) <= LONGEST_PASSAGE and re.search(r"\d", result) and not re.search("[=≈~]", result)
    quantity = lone_number(result) if is_bare else None
    return quantity if quantity and (not quantity.unit or is_measure(quantity.unit)) else None


def rule_for(reference: str) -> str:
    """Return the rule that a reference's form suggests: choice for a letter up to J, numeric for a number, else exact.

    `2,5` is taken for a list here. Only its column can show that it is a number.
    """
    letter = letter_of(reference)
    if letter and letter <= "J":
        return CHOICE
    return NUMERIC if number_of(reference) and not SHORT_COMMA.search(result_of(reference)) else EXACT


def _are_close(answer: Fraction, reference: Fraction) -> bool:
    """Tell whether two numbers are equal within the tolerance.

    Whole numbers and short decimals must be exactly equal, however large.
    """
    if all((number * 10**_MOST_EXACT_DECIMALS).denominator == 1 for number in (answer, reference)):
        return answer == reference
    return abs(answer - reference) <= Fraction(TOLERANCE) * abs(reference)


def same_quantity(answer: Quantity | None, reference: Quantity) -> bool:
    """Tell whether an answer's quantity equals the reference's.

    Either may leave out its unit. So 25% is 25 and also 0.25, while 0.25% is not 0.25, which may be a share.
    """
    if answer is None:
        return False
    if answer.unit and answer.unit != reference.unit and is_measure(reference.unit):
        return False
    shares = [quantity.value / 100 if quantity.unit == PERCENT else quantity.value for quantity in (answer, reference)]
    may_be_a_share = answer.unit == PERCENT and abs(reference.value) < 1
    return _are_close(*shares) or (_are_close(answer.value, reference.value) and not may_be_a_share)


def _same_formula(answer: Answer, reference: str, maths: MathsChecker | None) -> bool:
    """Tell whether the answer's formula is written like the reference, or `maths` shows that they are equal."""
    formula = answer.formula
    if formula is None or not is_formula(without_layout(reference)):
        return False
    return words(formula) == words(reference) or (maths is not None and maths.are_equal(reference, formula))


def _same_number(answer: Answer, reference: str, maths: MathsChecker | None, has_decimal_comma: bool) -> bool | None:
    """Tell whether the answer gives the reference's number, or return None if the reference is not a number."""
    reference_number = number_of(reference)
    if reference_number is None:
        return None
    if has_decimal_comma and reference_number.value_by_decimal_comma:
        reference_number = reference_number._replace(value=reference_number.value_by_decimal_comma)
    answer_number = answer.number
    if answer_number is None:
        if result_of(reference) in answer.phrases:
            return True
        is_an_expression = answer.formula is not None and lone_number(answer.formula) is None
        return is_an_expression and _same_formula(answer, str(reference_number.value), maths)
    if has_decimal_comma and answer_number.value_by_decimal_comma:  # models do not always write as the references do
        return same_quantity(answer_number, reference_number) or same_quantity(
            answer_number._replace(value=answer_number.value_by_decimal_comma), reference_number
        )
    return same_quantity(answer_number, reference_number)


def _without_accents(text: str) -> str:
    return re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


def _same_name(answer: str, reference: str) -> bool:
    """Tell whether two names are the same, where one of them is written without any accents.

    This holds only for a capitalised reference: in other words than names, accents tell meanings apart.
    """
    may_lack_accents = (
        reference[:1].isupper() and answer.isascii() != reference.isascii() and len(answer) <= LONGEST_PASSAGE
    )
    return may_lack_accents and words(_without_accents(answer)) == words(_without_accents(reference))


def _matches_exactly(answer: Answer, reference: str, maths: MathsChecker | None) -> bool:
    """Tell whether the answer is the reference, as a literal, in its words, as a spelt-out number or as a formula."""
    result = result_of(reference)
    if result.startswith(("[", "(", "{")) and canonical_literal(result):  # in which case and punctuation are data
        return any(canonical_literal(phrase) == canonical_literal(result) for phrase in answer.phrases)
    reference_wordings = (words(result), words(plain_characters(reference)))
    if any(words(phrase) in reference_wordings or _same_name(phrase, result) for phrase in answer.phrases):
        return True
    if result.isalpha() and (spelt_number := lone_number(result)):
        return same_quantity(lone_number(answer.phrases[-1][:LONGEST_PASSAGE]), spelt_number)
    return _same_formula(answer, result, maths)


def _contains(answer: Answer, reference: str) -> bool:
    """Tell whether the reference appears in the answer: as whole words, unless its script has no spaces."""
    answer_words = " ".join(words(answer.whole_text))
    reference_words = " ".join(words(plain_characters(reference)))
    return (
        reference_words in answer_words
        if _WITHOUT_SPACES.search(reference_words)
        else f" {reference_words} " in f" {answer_words} "
    )


def matches(
    answer: str, reference: str, rule: str, maths: MathsChecker | None = None, has_decimal_comma: bool = False
) -> bool | None:
    """Return whether an answer is right, or None if the reference is not of the rule's kind.

    An answer with no single choice or number is wrong. Without `maths`, formulas must be written alike.
    """
    if rule == CHOICE:
        letter = letter_of(reference)
        return read(answer).choice == letter if letter else None
    if rule == NUMERIC:
        return _same_number(read(answer), reference, maths, has_decimal_comma)
    return _contains(read(answer), reference) if rule == CONTAINS else _matches_exactly(read(answer), reference, maths)


def gives_no_result(answer: str, rule: str) -> bool:
    """Tell whether an answer lacks the single number, formula or choice that the rule looks for."""
    if rule == NUMERIC:
        return read(answer).number is None and read(answer).formula is None
    return rule == CHOICE and read(answer).choice is None
