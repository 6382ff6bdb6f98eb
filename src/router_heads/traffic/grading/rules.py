"""Whether an answer matches a reference."""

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
    """Return the result of a reference that is a whole solution, as GSM8K's `#### 18` and MATH's `\\boxed{18}` are."""
    reference = plain_characters(reference)
    marked = statements(reference) if "####" in reference or "\\boxed" in reference else []
    return next((statement.text for statement in marked if statement.form is Form.ENCLOSED), reference).strip()


def letter_of(reference: str) -> str | None:
    letter = _LETTER.fullmatch(result_of(reference))
    return letter[1].upper() if letter else None


@lru_cache(maxsize=1024)
def number_of(reference: str) -> Quantity | None:
    """Return the quantity of a reference that is one number in digits, perhaps with a known unit."""
    result = result_of(reference)
    is_bare = len(result) <= LONGEST_PASSAGE and re.search(r"\d", result) and not re.search("[=≈~]", result)
    quantity = lone_number(result) if is_bare else None
    return quantity if quantity and (not quantity.unit or is_measure(quantity.unit)) else None


def rule_for(reference: str) -> str:
    """`2,5` is taken for a list here. Only its column can show that it is a number."""
    if (letter_of(reference) or "Z") <= "J":
        return CHOICE
    return NUMERIC if number_of(reference) and not SHORT_COMMA.search(result_of(reference)) else EXACT


def _are_close(said: Fraction, wanted: Fraction) -> bool:
    """Whole numbers and short decimals must be equal, however large."""
    if all((number * 10**_MOST_EXACT_DECIMALS).denominator == 1 for number in (said, wanted)):
        return said == wanted
    return abs(said - wanted) <= Fraction(TOLERANCE) * abs(wanted)


def same_quantity(said: Quantity | None, wanted: Quantity) -> bool:
    """Either may leave out its unit. So 25% is 25 and also 0.25, while 0.25% is not 0.25, which may be a share."""
    if said is None:
        return False
    if said.unit and said.unit != wanted.unit and is_measure(wanted.unit):
        return False
    shares = [quantity.value / 100 if quantity.unit == PERCENT else quantity.value for quantity in (said, wanted)]
    may_be_a_share = said.unit == PERCENT and abs(wanted.value) < 1
    return _are_close(*shares) or (_are_close(said.value, wanted.value) and not may_be_a_share)


def _same_formula(answer: Answer, reference: str, maths: MathsChecker | None) -> bool:
    formula = answer.formula
    if formula is None or not is_formula(without_layout(reference)):
        return False
    return words(formula) == words(reference) or (maths is not None and maths.are_equal(reference, formula))


def _same_number(answer: Answer, reference: str, maths: MathsChecker | None, has_decimal_comma: bool) -> bool | None:
    wanted = number_of(reference)
    if wanted is None:
        return None
    if has_decimal_comma and wanted.value_by_decimal_comma:
        wanted = wanted._replace(value=wanted.value_by_decimal_comma)
    said = answer.number
    if said is None:
        if result_of(reference) in answer.phrases:
            return True
        is_an_expression = answer.formula is not None and lone_number(answer.formula) is None
        return is_an_expression and _same_formula(answer, str(wanted.value), maths)
    if has_decimal_comma and said.value_by_decimal_comma:  # models do not always write as the references do
        return same_quantity(said, wanted) or same_quantity(said._replace(value=said.value_by_decimal_comma), wanted)
    return same_quantity(said, wanted)


def _without_accents(text: str) -> str:
    return re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


def _same_name(said: str, wanted: str) -> bool:
    """Either may be written without any accents. In other words than names, accents tell meanings apart."""
    may_lack_accents = wanted[:1].isupper() and said.isascii() != wanted.isascii() and len(said) <= LONGEST_PASSAGE
    return may_lack_accents and words(_without_accents(said)) == words(_without_accents(wanted))


def _exact(answer: Answer, reference: str, maths: MathsChecker | None) -> bool:
    result = result_of(reference)
    if result.startswith(("[", "(", "{")) and canonical_literal(result):  # in which case and punctuation are data
        return any(canonical_literal(phrase) == canonical_literal(result) for phrase in answer.phrases)
    wanted = (words(result), words(plain_characters(reference)))
    if any(words(phrase) in wanted or _same_name(phrase, result) for phrase in answer.phrases):
        return True
    if result.isalpha() and (in_words := lone_number(result)):
        return same_quantity(lone_number(answer.phrases[-1][:LONGEST_PASSAGE]), in_words)
    return _same_formula(answer, result, maths)


def _contains(answer: Answer, reference: str) -> bool:
    """As whole words, in a script that has spaces to tell those by."""
    said = " ".join(words(answer.whole_text))
    wanted = " ".join(words(plain_characters(reference)))
    return wanted in said if _WITHOUT_SPACES.search(wanted) else f" {wanted} " in f" {said} "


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
    return _contains(read(answer), reference) if rule == CONTAINS else _exact(read(answer), reference, maths)


def gives_no_result(answer: str, rule: str) -> bool:
    if rule == NUMERIC:
        return read(answer).number is None and read(answer).formula is None
    return rule == CHOICE and read(answer).choice is None
