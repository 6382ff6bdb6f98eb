"""What an answer gives as its result: a choice, a number, a phrase or a formula.

The last statement of a result counts. Where an answer hedges, denies its result or cannot be read, it has none.
"""

import re
from collections import deque
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, TypeVar

from router_heads.features.answers.calls import canonical_calls, canonical_literal, is_code, without_fence
from router_heads.features.answers.choices import opening_choice, unmarked_choice
from router_heads.features.answers.numbers import (
    Quantity,
    calculated_values,
    lone_number,
    number_in,
    opens_with_a_number,
)
from router_heads.features.answers.spelling import (
    LONGEST_PASSAGE,
    plain_characters,
    without_layout,
    without_markup,
    without_thinking,
    words,
)
from router_heads.features.answers.statements import (
    EXPLANATION,
    HEDGING_SEQUEL,
    OR,
    PERHAPS,
    RETRACTION,
    SECOND_THOUGHT,
    UNCLEAR,
    Form,
    Statement,
    Unclear,
    first_sentence,
    json_value,
    last_sentences,
    result_field,
    statements,
)
from router_heads.features.answers.units import is_measure

_Result = TypeVar("_Result")
_SEQUEL = 120  # characters after a statement in which it may be hedged
_LISTED = re.compile(r"""\[(?:'([^']*)'|"([^"]*)")\]""")  # as Python prints a list of one answer
_END_TOKEN = re.compile(r"(?:<\|(?:im_end|eot_id|end|return|endoftext)\|>|</s>|<end_of_turn>)$")
# A full stop in bold ends its sentence before the closing mark.
_BOLD = re.compile(r"\*\*(?! )([^*:\n]{1,40})(?:\*\*(?!:)|$)")
_LIST_MARK = re.compile(r"^[ #*]{0,8}(?:(?i:step )?\d{1,2}[.):][* ]{1,4}(?=\S)|[-*•] (?=.{0,3}[^\W\d]))", re.MULTILINE)
_AFTERTHOUGHT = re.compile(
    r"\W*(?:note\b|check|verif|to (?:check|verify)|(?:double|sanity).check|confidence|source|let me know|(?:i )?hope"
    r"|i(?:'m| am) \d+% )",
    re.IGNORECASE,
)
_BRACKETED_REMARK = re.compile(
    r"(?:(?<=[.*] )|(?<=\n))\*?\([A-Z][a-z]+\b(?:[^()\n]|\([^()\n]{0,80}\)){0,400}\)[.*]{0,2}$"
)
_NO_RESULT = re.compile(r"\W*(?:none|no |unknown|undefined|impossible|infinit|unclear|indetermin|cannot|[\\π∞√])", re.I)
_HEDGE = re.compile(rf"{OR}|{PERHAPS}", re.IGNORECASE)
_LABELLED_VALUE = re.compile(r"[*#\s]*((?:[^\W\d]+ ){0,2}[^\W\d]+)\*{0,2}:\*{0,2} ([^\n]+)")
_AGAINST = re.compile(
    r"\b(?:not?|never|wrong|incorrect|false|except|excluded|eliminated|ruled|rejected|unlikely|example)\b", re.I
)
_OTHER_LABEL = re.compile(r"^(?!\W*(?:reason|expla|rationale|confiden|justif))[^\n:]{1,30}:", re.I | re.MULTILINE)
_LONGEST_LEAD_IN = 40
_LEAD_IN = re.compile(
    r"^[\s,.:;!—]*(?:no[,.:!] ?)?(?:it's|it is|(?:it|that) (?:should|must) be|make that|that's)?[ :]*", re.I
)
_ASIDE_AT_THE_END = re.compile(r" \([^\W\d]{2}[^()]*\)$")
_REMARK_AT_THE_END = re.compile(r", [a-z].*| \(.*\)$")
_POLITE_ENDING = re.compile(r"(?:です|だ|입니다|이다)\.?$")
_YES_OR_NO = re.compile(r"\W{0,3}(yes|no|true|false)\W{0,2}(?:[,.!;:\n]| - | ?—)(?! ?(?:and|or|but|no|yes)\b)", re.I)
_SEVERAL_QUESTIONS = re.compile(
    r"^[*# ]{0,6}(?:(?:question|part|problem|q) ?\w?\w?[:.)]|\(?\w[.)][* ]{1,4}answer)", re.IGNORECASE | re.MULTILINE
)
_CALCULATION = re.compile(r"(?<![<>!=])= ?\*{0,2}\\?\$?-?\d")
_CONCLUDING = re.compile(
    r"\W*(?:so|therefore|thus|hence|finally|in total|altogether|(?:this|that) (?:means|gives))\b", re.I
)
_OPERAND = re.compile(r"(?<![\d.,])\d+(?= ?(?:[a-z]{1,12} )?(?:[-+*/×x÷] |\\times))")
_WORKING = re.compile(
    r"[=≈]|\d\)? ?[-+*/×x÷] ?[$(]?\d|所以|因此|\b(?:so|therefore|thus|hence|then|finally|now|total|altogether"
    r"|in all|left|leav(?:es|ing)|remain\w*|result|output|means|gives|makes"
    r"|plus|minus|times|add\w*|subtract\w*|multipl\w+|divid\w+)\b",
    re.IGNORECASE,
)
_NEXT_STEP = re.compile(r"\W*(?:then|next|now),? (?:we|let|I)\b(?! (?:have|know|are|can see)\b)\D*", re.IGNORECASE)
_BREAKS_OFF = re.compile(r"(?:\b(?:the|an?|of|by|and|or|is|are|with|from|we|so|then|which)|[-+×/=,(])$")
_ONE_UNKNOWN = re.compile(r"[\w\\{} ]*(?:\(\w+\) ?)?(?<!\d[a-z] )(?<!\d[a-z])")  # `x` or `f(2)`, but not `2x + y`
_COURTESY = re.compile(r"(?:sure|certainly|of course|okay|ok|let's|let me|here)\b", re.IGNORECASE)
_NAME_AFTER_A_LETTER = re.compile(r"[A-Z]\. (.+)")
_NOT_A_WORD = re.compile(
    r"\\(?:text|mathrm|begin|end|operatorname)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|(?:arc)?(?:sin|cos|tan)|log|exp"
    r"|\b(?:or|and)\b"
)
_PROSE = re.compile(r"[^\W\d_]{4}|\b(?:is|it|to|of|in|so|we|if|no|not|the|are|for|but|has|get)\b|[^\x00-\u2e7f]", re.I)
_BEFORE_A_FORMULA = re.compile(r"\b(?:is|are|equals|be|get|obtain)\b:? |: |^(?:So|Thus|Therefore|Hence),? ")


class Meaning(NamedTuple):
    """What an answer says, in a form that can be compared with another answer's."""

    result: str  # equal for answers that say the same, and empty for an empty answer
    detail: str = ""  # which another answer may leave out but not contradict, such as a unit


def is_formula(passage: str) -> bool:
    """Return whether a passage is mathematics and not prose."""
    has_maths = re.search(r"[\d\\^+*/=<>π√∞-]", passage)
    return bool(has_maths) and len(passage) <= LONGEST_PASSAGE and not _PROSE.search(_NOT_A_WORD.sub(" ", passage))


def _said(answer: str) -> str:
    """Return an answer without its reasoning and its wrapping."""
    answer = answer.strip()
    listed = _LISTED.fullmatch(answer)
    if listed:
        answer = (listed[1] or listed[2] or "").replace("\\n", "\n")
    return without_fence(_END_TOKEN.sub("", without_thinking(answer)).strip())


def _without_lead_in(correction: str) -> str:
    """Return a correction without the words that introduce it: "13" for ", no, it should be 13"."""
    return _LEAD_IN.sub("", correction, count=1)


def _labelled_value(text: str) -> str | None:
    """Return the value after an opening label, if the later lines only explain it: "Positive" for "Tone: Positive"."""
    labelled = _LABELLED_VALUE.match(text)
    if not labelled or _AGAINST.search(labelled[1]):
        return None
    rest = text[labelled.end() :]
    is_in_doubt = _OTHER_LABEL.search(rest) or HEDGING_SEQUEL.match(rest) or SECOND_THOUGHT.search(rest)
    return None if is_in_doubt else labelled[2]


def _last_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(iter(deque(pattern.finditer(text), 1)), None)


def _closing_sentences(text: str) -> list[str]:
    """Return the sentences near the end, the last one first, without checks, courtesies and bracketed remarks."""
    sentences = [sentence for sentence in last_sentences(_BRACKETED_REMARK.sub("", text)) if re.search(r"\w", sentence)]
    return [sentence for sentence in sentences if not _AFTERTHOUGHT.match(sentence)]


def _bold_number(sentences: list[str]) -> tuple[Quantity, int] | None:
    """Return the only number that is set in bold by itself, and the index of the first sentence that has it so.

    Return None if there are several, or if one is denied or hedged.
    """
    bold: dict[Fraction, tuple[Quantity, int]] = {}
    for position, sentence in enumerate(sentences):
        for span in _BOLD.finditer(sentence):
            if quantity := lone_number(span[1]):
                is_denied = re.search(r"(?:\bnot|n't|\bor|\bto|\band|than) $", sentence[: span.start()])
                if is_denied or not isinstance(number_in(sentence[span.start() :], is_stated=True), Quantity):
                    return None
                bold.setdefault(quantity.value, (quantity, position))
    return next(iter(bold.values())) if len(bold) == 1 else None


def _breaks_off(text: str, last_sentence: str) -> bool:
    """Return whether a text was cut off in the middle of its last sentence.

    A missing full stop is not enough, since a result often has none. The sentence must also come after the text's last
    number, or end in a word such as "the".
    """
    lacks_a_full_stop = text.endswith(last_sentence) and re.search(r"[\w,:=(×/+-]$", last_sentence)
    follows_the_number = re.search(r"\d", text) and not re.search(r"\d", last_sentence)
    return bool(lacks_a_full_stop and (follows_the_number or _BREAKS_OFF.search(last_sentence)))


def _last_number(text: str, sentences: list[str]) -> Quantity | Unclear | None:
    """Return the number of the last sentence that has one, or UNCLEAR if what follows rejects it.

    `sentences` are the text's closing ones, the last one first.
    """
    has_digits = re.search(r"\d", text)
    for position, sentence in enumerate(sentences):
        if has_digits and not re.search(r"\d", sentence):
            if RETRACTION.search(sentence) or re.search(r"(?i)\b(?:not|no|cannot|can't|impossible)\b", sentence):
                return UNCLEAR
            continue
        earlier = sentences[position + 1 : position + 2]
        if earlier and (HEDGING_SEQUEL.match(sentence) or (lone_number(sentence) and lone_number(earlier[0]))):
            sentence = f"{earlier[0]}, {sentence}"
        if number := number_in(sentence, is_stated=False, working=text):
            return number
    return None


def _is_a_step(bold: Quantity, position: int, numbered: list[str], *, opens_with_a_step: bool) -> bool:
    """Return whether the number in bold is only a step on the way to the result.

    `numbered` are the sentences with numbers, the last one first, and the bold number is in the one at `position`.
    """
    later = numbered[:position]
    if not later or _CONCLUDING.match(later[0]):
        return bool(later)
    works_on = any(map(_CALCULATION.search, later))
    if _CONCLUDING.match(numbered[position]) and not works_on:
        return False
    operands = {operand for sentence in later for operand in _OPERAND.findall(sentence)}
    is_worked_out = opens_with_a_step or any(map(_CALCULATION.search, numbered[position:]))
    return is_worked_out or (works_on and str(bold.value) in operands)


def _concluding_number(text: str, *, opens_with_a_step: bool) -> Quantity | Unclear | None:
    """Return the number that an answer sets in bold or ends in.

    A solution works towards its result, while other prose may give its result first and add remarks. So where a text
    has numbers in just two sentences, and nothing shows which of the two it is, those numbers must be the same.
    """
    sentences = _closing_sentences(text)
    last = _last_number(text, sentences)
    if last is None or _NEXT_STEP.fullmatch(sentences[0]):
        return None if last is None else UNCLEAR
    opening = [first_sentence(text)] if len(text) > 2 * LONGEST_PASSAGE else []
    numbered = [sentence for sentence in sentences + opening if re.search(r"\d|\*\*", sentence)]
    numbered = [sentence for sentence in numbered if number_in(sentence, is_stated=False)] if "**" in text else numbered
    bold = _bold_number(numbered)
    if bold and not _is_a_step(*bold, numbered, opens_with_a_step=opens_with_a_step):
        return bold[0]
    if _breaks_off(text, sentences[0]):
        return UNCLEAR
    if isinstance(last, Quantity) and len(numbered) == 2 and not (opens_with_a_step or _WORKING.search(text)):
        first = number_in(numbered[-1], is_stated=False)
        if isinstance(first, Quantity) and first.value != last.value:
            return UNCLEAR
    return last


def _unmarked_number(answer: str, *, guess: bool) -> Quantity | Unclear | None:
    """Return the number that an answer opens with alone, or else the one that it concludes with.

    Without `guess`, which is for answers that are known to be numbers, it must end in a number that it worked out.
    """
    text = _LIST_MARK.sub("", answer) if "\n" in answer or answer.startswith(("1. ", "1) ", "Step")) else answer
    opening = first_sentence(text)
    sequel = text[len(opening) : len(opening) + _SEQUEL]
    if lone_number(opening) and "=" not in opening and not lone_number(first_sentence(sequel.lstrip(". \n"))):
        return number_in(opening, is_stated=True, sequel=sequel)
    if not guess and not _CALCULATION.search(text):
        return None
    number = _concluding_number(text, opens_with_a_step=bool(_LIST_MARK.match(answer)))
    if isinstance(number, Quantity) and not guess:
        ending = _closing_sentences(text)[0]
        is_worked_out = re.search(r"\d", ending) and number.value in calculated_values(text, 3)
        bold = _bold_number([first_sentence(text), ending])
        return number if is_worked_out or (bold and bold[0].value == number.value) else None
    return number


class Answer:
    """A model's answer, which is read when one of its results is asked for."""

    def __init__(self, text: str) -> None:
        self._raw = text
        self._said = _said(text)
        # The result in the answer's JSON, if it has one, and whether that JSON holds no other result.
        self._field, self._field_stands_alone = result_field(self._said)
        self.whole_text = plain_characters(self._said)
        self.text = self.whole_text if self._field is None else self._field
        self._unretracted = self.text  # what follows the last retraction, such as "scratch that"
        retraction = _last_match(RETRACTION, self.text)
        if retraction:
            self._unretracted = self.text[retraction.end() :].lstrip(" \n,.:;!—").removeprefix("- ")

    @property
    def has_second_thoughts(self) -> bool:
        """Whether the answer takes something back, or hesitates with words such as "wait" or "actually"."""
        return self._unretracted != self.text or bool(SECOND_THOUGHT.search(self.text))

    @cached_property
    def _statements(self) -> list[Statement]:
        """The answer's statements of a result, the last one first. A string inside JSON is data, and states nothing."""
        if self._field is None and json_value(self._said) is not None:
            return []
        marked = statements(self._unretracted)
        if not marked and self._field is not None and len(self._unretracted) <= LONGEST_PASSAGE:
            return [Statement(self._unretracted, Form.ENCLOSED, 0, len(self._unretracted))]
        return marked

    def _sequel(self, statement: Statement) -> str:
        """Return the text just after a statement, in which it may be hedged. An enclosed statement has none."""
        if statement.form is Form.ENCLOSED:
            return ""
        return self._unretracted[statement.end : statement.end + _SEQUEL].partition("\n\n")[0]

    def _result(
        self,
        read_statement: Callable[[Statement], _Result | Unclear | None],
        read_unmarked: Callable[[str], _Result | Unclear | None],
    ) -> _Result | Unclear | None:
        """Return the result of the last statement that has one, or else that of the text as a whole.

        `read_statement` and `read_unmarked` each look for one kind of result, such as a number. A later second thought
        may replace the result, and one that the answer denies is UNCLEAR.
        """
        text = self._unretracted
        denied_results = []
        result = None
        read_up_to = 0
        for statement in self._statements:
            if statement.is_denied:
                denied_results.append(read_statement(statement))
            elif result := read_statement(statement):
                read_up_to = statement.end
                break
        second_thought = _last_match(SECOND_THOUGHT, text)
        if second_thought and second_thought.start() >= read_up_to:
            later = text[second_thought.end() :].lstrip(" ,.")
            replacement = first_sentence(_without_lead_in(later))
            is_the_end = len(later) < len(replacement) + _LONGEST_LEAD_IN
            revised = read_unmarked(replacement if is_the_end else later)
            # "Actually, it's 13" replaces a stated result. Another number further on only puts it in doubt.
            replaces = not result or lone_number(replacement) or opening_choice(replacement)
            if revised and revised != result:
                result = revised if replaces else UNCLEAR
            result = result or read_unmarked(text[: second_thought.start()])
        result = result or read_unmarked(text)
        return UNCLEAR if result and result in denied_results else result

    def _stated_choice(self, statement: Statement) -> str | Unclear | None:
        """Return the letter that a statement chooses. An empty statement is UNCLEAR."""
        return opening_choice(statement.text + self._sequel(statement)) if statement.text else UNCLEAR

    def _stated_number(self, statement: Statement) -> Quantity | Unclear | None:
        """Return the number that a statement gives, UNCLEAR if it has no single one, or None to look elsewhere."""
        if statement.form is Form.ENCLOSED:
            is_a_list = re.fullmatch(r"-?\d+,(?:\d\d?|\d{4,})", statement.text) and "\\boxed" in self.text
            return UNCLEAR if is_a_list else number_in(statement.text, is_stated=True) or UNCLEAR
        has_number_first = opens_with_a_number(statement.text)
        if statement.form is Form.LABELLED and re.search(r"\d", self._unretracted[statement.end :]):
            is_explained = EXPLANATION.search(statement.text) or "(" in statement.text
            is_a_step = "=" in statement.text and not (is_explained or lone_number(statement.text))
            if is_a_step or not has_number_first:
                return None  # the label heads a solution
        if _NO_RESULT.match(without_markup(statement.text)) and not has_number_first:
            return UNCLEAR
        if not (has_number_first or re.search(r"\d", statement.text)):
            return None
        working = self._unretracted[: statement.start]
        return number_in(statement.text, is_stated=True, working=working, sequel=self._sequel(statement))

    def _choice(self, *, guess: bool) -> str | Unclear | None:
        """Return the letter that the answer chooses. `guess` says that the question is known to have choices."""
        return self._result(self._stated_choice, lambda text: unmarked_choice(text, guess=guess))

    def _number(self, *, guess: bool) -> Quantity | Unclear | None:
        """Return the number that the answer gives. `guess` says that the question is known to ask for one."""
        return self._result(self._stated_number, lambda text: _unmarked_number(text, guess=guess))

    @cached_property
    def choice(self) -> str | None:
        """The capital letter that the answer chooses, or None. Use it where the question has lettered choices."""
        choice = self._choice(guess=True)
        return None if choice is UNCLEAR else choice

    @cached_property
    def number(self) -> Quantity | None:
        """The number that the answer gives, or None. Use it where the question asks for one."""
        number = self._number(guess=True)
        return None if number is UNCLEAR else number

    @cached_property
    def _last_statement(self) -> Statement | None:
        """The last statement that the answer does not deny, or None.

        A remark in words after a box, as in "this answer is exact", does not replace the box.
        """
        asserted = [statement for statement in self._statements if not statement.is_denied]
        is_enclosed = any(statement.form is Form.ENCLOSED for statement in asserted)
        for statement in asserted:
            is_a_result = statement.form is Form.ENCLOSED or is_formula(without_layout(statement.text))
            if is_a_result or not is_enclosed or opens_with_a_number(statement.text) or opening_choice(statement.text):
                return statement
        return None

    @cached_property
    def stated(self) -> str | None:
        """The words or formula that the answer marks as its result, without its reasons.

        It is None if the answer marks nothing, or hedges or denies what it marks.
        """
        statement = self._last_statement
        if statement is None:
            return None
        phrase = without_layout(statement.text)
        if statement.form is not Form.ENCLOSED:
            has_second_thoughts = SECOND_THOUGHT.search(self._unretracted, statement.end)
            if has_second_thoughts or HEDGING_SEQUEL.match(self._sequel(statement)):
                return None
            phrase = EXPLANATION.split(phrase, maxsplit=1)[0].rstrip(" ,;(")
            phrase = _POLITE_ENDING.sub("", phrase.removesuffix("."))
        denied = [
            words(denial.text) for denial in self._statements if denial.is_denied and denial.start > statement.start
        ]
        return phrase if phrase and words(phrase) not in denied else None

    @property
    def phrases(self) -> list[str]:
        """The passages that may be compared with a reference in words: the whole text, and its stated result."""
        phrases = [self.whole_text, _POLITE_ENDING.sub("", self.text)]
        if self.stated:
            aside = _ASIDE_AT_THE_END.search(self.stated)
            phrases.append(self.stated)
            if aside and not _HEDGE.search(aside[0]):
                phrases.append(self.stated[: aside.start()])
        elif self._unretracted != self.text:
            phrases.append(_without_lead_in(self._unretracted))
        elif not self._statements and (value := _labelled_value(self.text)):
            phrases.append(value)
        verdict = _YES_OR_NO.match(self.stated or self._unretracted)
        if verdict and not SECOND_THOUGHT.search(self._unretracted) and (self.stated or not self._statements):
            phrases.append(verdict[1])
        return phrases

    @cached_property
    def formula(self) -> str | None:
        """The mathematics that the answer states as its result, or else ends in, as LaTeX or plain text; or None."""
        if self._statements:
            passage = self.stated or ""
        else:
            passage = without_layout(next(iter(last_sentences(self._unretracted)), "")).removesuffix(".")
        if not is_formula(passage):
            *lead_in, passage = _BEFORE_A_FORMULA.split(passage)
            if re.search(r"not\b|n't|\bif\b|\bor\b", " ".join(lead_in), re.IGNORECASE):
                return None
        return passage if is_formula(passage) else None

    def _as_choice(self) -> Meaning | None:
        """Return the meaning of an answer that plainly chooses a letter, or None. A name after it is the detail."""
        choice = self._choice(guess=False)
        if not isinstance(choice, str):
            return None
        statement = self._last_statement
        opening = without_markup(statement.text if statement else first_sentence(self._unretracted))
        name = _NAME_AFTER_A_LETTER.match(opening)  # "C. Darwin" may be a choice or a man
        return Meaning(choice.casefold(), " ".join(words(name[1])) if name else "")

    def _as_number(self, *, guess: bool, literal: str = "") -> Meaning | None:
        """Return the meaning of an answer that gives a number, or None. The detail is `literal`, or else the unit."""
        number = self._number(guess=guess)
        if not isinstance(number, Quantity):
            return None
        is_a_unit = guess or is_measure(number.unit)  # in a sentence, any word may follow the number
        return Meaning(str(number.value), literal or (number.unit if is_a_unit else ""))

    def _stated_meaning(self, statement: Statement) -> Meaning | None:
        """Return what the answer's last statement means, as a choice, a number or words, or None if that is unclear."""
        literal = canonical_literal(statement.text) if statement.form is Form.ENCLOSED else ""
        if opening_choice(statement.text) and "," not in literal:
            return self._as_choice()
        may_be_a_variable = statement.form is Form.LABELLED and is_code(self.text)
        if self.stated is None or may_be_a_variable:
            return None
        phrase = self.phrases[-1]
        if lone_number(phrase.rpartition("=")[2]) or lone_number(_REMARK_AT_THE_END.sub("", phrase)):
            if not _ONE_UNKNOWN.fullmatch(phrase.partition("=")[0]) and re.search(r"[a-z].*=", phrase):
                return Meaning(" ".join(words(phrase)))  # an equation
            return self._as_number(guess=True, literal=literal)
        goes_on = bool(self._unretracted[statement.end :].strip(" .*"))
        if statement.form is Form.LABELLED and goes_on and (len(phrase.split()) > 4 or _COURTESY.match(phrase)):
            return self._as_number(guess=False)  # the label heads a solution
        aside = _ASIDE_AT_THE_END.search(self.stated)  # which may tell Paris (France) from Paris (Texas)
        return Meaning(" ".join(words(phrase)), literal or (" ".join(words(aside[0])) if aside else ""))

    def _unmarked_meaning(self) -> Meaning | None:
        """Return the choice or number of an answer that marks no result, or None if it has no plain one."""
        if is_code(self.text):
            return None
        is_short = len(self._unretracted) <= LONGEST_PASSAGE
        if is_short and lone_number(self._unretracted):
            return self._as_number(guess=True)
        is_an_equation = is_short and is_formula(self._unretracted) and re.search(r"[a-z].*=", self._unretracted)
        return self._as_choice() or (None if is_an_equation else self._as_number(guess=False))

    @cached_property
    def meaning(self) -> Meaning:
        """What the answer says, where the kind of question is unknown.

        Unless its result is plain, that is the whole answer, so that only the same words mean the same.
        """
        if not self._said:
            is_only_reasoning = without_thinking(self._raw) != self._raw.strip()
            return Meaning(" ".join(self._raw.split()) if is_only_reasoning else "")
        calls = None if self._field_stands_alone else canonical_calls(self._said)
        if calls:
            return Meaning(calls)
        has_several_results = self._field is not None and not self._field_stands_alone
        if not (has_several_results or len(_SEVERAL_QUESTIONS.findall(self.text)) > 1):
            statement = self._last_statement
            meaning = self._stated_meaning(statement) if statement else self._unmarked_meaning()
            if meaning:
                return meaning
        is_verbatim = has_several_results or (self._field is None and is_code(self._said))
        wording = "" if is_verbatim else " ".join(words(self.text))
        return Meaning(wording or repr(self._said))
