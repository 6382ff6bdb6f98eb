"""Whether an answer matches a reference."""

import math
import re
from collections.abc import Callable
from fractions import Fraction

from router_heads.features.agreement import stated_result, without_articles

EXACT = "exact"
CHOICE = "choice"
NUMERIC = "numeric"
CONTAINS = "contains"
TOLERANCE = 1e-6  # relative

_THINKING = re.compile(r"<think>.*?(?:</think>|$)", re.DOTALL)
_LETTER = re.compile(r"[\s(\[*]*([A-Ja-j])[\s)\].*]*")
# A bare `A` or `I` before a word is English.
_MARKED_LETTER = r"(?:\(([A-Ja-j])\)|\b(?![AI] (?!because|is\b)[a-z]|I')([A-J])\b|\b([a-j])[.*]*$)"
_BEFORE_A_CHOICE = r"(?i:\b(?:answer|option|choice)(?: is| would be|\W{0,2}[:>\n])[\s:]*(?:option |choice )?)|\\boxed\{"
_STATED_CHOICE = re.compile(
    rf"(?:{_BEFORE_A_CHOICE})[\s*$\[\"']*(?:\\(?:boxed|text|textbf)\{{)*{_MARKED_LETTER}"
    r"|\b([A-J])[)*]* is (?:the )?(?:correct|right)(?: answer| one| option| choice)?(?=\W*$|[.,!])"
)
_LISTED_CHOICE = re.compile(r"^[ *]*(?i:option )?\(?([A-Ja-j])(?:[).:*]+(?:\s|$)| *\n)", re.MULTILINE)
_BRACKETED_CHOICE = re.compile(r"\(([A-J])\)")
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,2})?"
_NUMBER = re.compile(rf"(?<![\w.^])(?<!\^\{{)(-?)\$?({_DECIMAL})(?:\s*/\s*(\d+))?")
_BOLD = re.compile(r"\*\*([-$\d][^*:\n]{0,25}(?<!\.))\.?\*\*(?!:)")  # and no heading of a step
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|\w+[+#]*|[+*/^<>=](?=\s?[\w(])")
_MOST_DIGITS = 100  # more would not fit a float


def _choice_in(answer: str) -> str | None:
    """The last that it states, or else the one that it opens with, or else the only one in brackets."""
    stated = _STATED_CHOICE.findall(answer)
    if stated:
        return "".join(stated[-1]).upper()
    goes_through_them = len(set(_LISTED_CHOICE.findall(answer))) > 1
    alone = _LETTER.fullmatch(answer)
    if not alone and not goes_through_them:
        alone = _LISTED_CHOICE.match(answer)
    if alone:
        return alone[1].upper()
    bracketed = set(_BRACKETED_CHOICE.findall(answer))
    return str(bracketed.pop()) if len(bracketed) == 1 else None


def _plain_numbers(text: str) -> str:
    text = _LATEX_FRACTION.sub(r"\1/\2", text)
    return text.replace("−", "-").replace("{,}", ",").replace("\\!", "").replace("\\$", "$")


def _numbers_in(text: str) -> list[Fraction]:
    numbers = []
    for sign, digits, below in _NUMBER.findall(_plain_numbers(text)):
        if len(sign + digits + below) >= _MOST_DIGITS:
            continue
        denominator = int(below or 1)
        if denominator:
            numbers.append(Fraction(sign + digits.replace(",", "")) / denominator)
    return numbers


def _number_in(answer: str) -> Fraction | None:
    """The one that it states as its result, or else its only one in bold, or else its last."""
    stated = _numbers_in((stated_result(answer) or "").rpartition("=")[2])
    if stated:
        return stated[0]
    bold = {number for text in _BOLD.findall(answer) for number in _numbers_in(text)}
    if len(bold) == 1:
        return bold.pop()
    numbers = _numbers_in(answer)
    return numbers[-1] if numbers else None


def _reference_number(reference: str) -> Fraction | None:
    """GSM8K's references end in `#### 18`."""
    result = _plain_numbers(reference.rpartition("####")[2]).strip().rstrip("%.")
    return next(iter(_numbers_in(result)), None) if _NUMBER.fullmatch(result) else None


def _words(text: str) -> list[str]:
    """Without case, articles and punctuation, unless nothing else is there. `C++` and `-5` keep their signs."""
    words = _WORD.findall(text.casefold().replace("**", ""))
    return without_articles(words) or text.split()


def _exact(answer: str, reference: str) -> bool:
    return _words(reference) in (_words(answer), _words(stated_result(answer) or ""))


def _contains(answer: str, reference: str) -> bool:
    """As whole words. Chinese, Japanese and Thai have no spaces to tell those by."""
    said = " ".join(_words(answer))
    wanted = " ".join(_words(reference))
    if re.search(r"[\u0e00-\u0e7f\u3040-\u9fff]", wanted):
        return wanted in said
    return f" {wanted} " in f" {said} "


def _same_choice(answer: str, reference: str) -> bool | None:
    wanted = _LETTER.fullmatch(reference)
    return _choice_in(answer) == wanted[1].upper() if wanted else None


def _same_number(answer: str, reference: str) -> bool | None:
    """Whole numbers must be equal, however large."""
    said = _number_in(answer)
    wanted = _reference_number(reference)
    if wanted is None:
        return None
    if said is None or said.denominator == wanted.denominator == 1:
        return said == wanted
    return math.isclose(said, wanted, rel_tol=TOLERANCE)


_MATCHES: dict[str, Callable[[str, str], bool | None]] = {
    EXACT: _exact,
    CHOICE: _same_choice,
    NUMERIC: _same_number,
    CONTAINS: _contains,
}


def rule_for(reference: str) -> str:
    if _LETTER.fullmatch(reference):
        return CHOICE
    return EXACT if _reference_number(reference) is None else NUMERIC


def without_thinking(answer: str) -> str:
    return _THINKING.sub("", answer).strip()


def matches(answer: str, reference: str, rule: str) -> bool | None:
    """None if the reference is not of the rule's kind. An answer that gives no choice or number is wrong."""
    return _MATCHES[rule](without_thinking(answer), reference)


def gives_no_result(answer: str, rule: str) -> bool:
    find = {CHOICE: _choice_in, NUMERIC: _number_in}.get(rule)
    return find is not None and find(without_thinking(answer)) is None
