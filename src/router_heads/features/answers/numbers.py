"""The numbers in a passage, and which of them it gives as its result."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from router_heads.features.answers.spelling import DAY, MONTH, by_spelling, without_markup
from router_heads.features.answers.statements import (
    EXPLANATION,
    HEDGING_SEQUEL,
    NOT_ASSERTED,
    OR,
    PERHAPS,
    UNCLEAR,
    Unclear,
)
from router_heads.features.answers.units import PERCENT, UNITS, is_measure, unit_at

_MOST_DIGITS = 100  # more would not fit a float
_CONTEXT = 40  # characters that are read on each side of a number


class Quantity(NamedTuple):
    """A number that an answer gives, with its unit."""

    value: Fraction  # 25 for 25%
    unit: str = ""  # a symbol of `UNITS`, or else the word that follows the number
    value_by_decimal_comma: Fraction | None = None  # of `1,250` and `1.250`, which other languages read otherwise


class _Mention(NamedTuple):
    """A number in a passage, and where it appears."""

    start: int
    end: int
    quantity: Quantity | None  # None if it is only a part of an expression, a date or a bound


_POWERS_OF_TEN = by_spelling(
    {
        "2": "hundred 百",
        "3": "thousand grand tausend mille mil mila тыс тысяч тысячи тысяча 千 천",
        "4": "万 萬 만",
        "5": "lakh lakhs",
        "6": "million millions millionen mio mn mln millón millones milhão milhões milioni "
        "млн миллион миллиона миллионов",
        "7": "crore crores",
        "8": "亿 億 억",
        "9": "billion billions bn milliard milliards milliarde milliarden mrd млрд миллиард миллиарда миллиардов",
        "12": "trillion trillions 兆",
    }
)
_MAGNITUDES = {word: 10 ** int(power) for word, power in _POWERS_OF_TEN.items()} | {"dozen": 12}
_LETTER_MAGNITUDES = {"k": 10**3, "m": 10**6, "b": 10**9}
_UP_TO_NINETEEN = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(_UP_TO_NINETEEN.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)
}
_NUMBER_WORD = "|".join(_NUMBER_WORDS)
_IN_WORDS = re.compile(
    rf"\b(?:{_NUMBER_WORD})\b(?:(?: hundred| thousand| million)+(?: and)?[ -](?:{_NUMBER_WORD})\b"
    rf"|(?<=ty)[ -](?:{_NUMBER_WORD})\b)*(?: hundred| thousand| million)*",
    re.IGNORECASE | re.ASCII,
)
_CHINESE_DIGITS = "零一二三四五六七八九"
_ONE_TO_NINE = "[一二两三四五六七八九]"
_IN_CHINESE = re.compile(  # only alone, since many words hold these characters
    rf"^(?:(?:(?:{_ONE_TO_NINE}[千百]零?){{0,2}}{_ONE_TO_NINE}?十)?{_ONE_TO_NINE}|(?:{_ONE_TO_NINE}?[千百十]){{1,3}})"
    r"(?=[万亿]?[个元]?\.?$)"
)

_CURRENCY = r"[$€£¥₹]|(?<![a-z])(?:US\$|USD|EUR|GBP|JPY|CNY|INR|Rs\.?)"
_MAGNITUDE = "|".join(
    word if word[0] >= "\u2e80" else rf"{word}\b" for word in sorted(_MAGNITUDES, key=len, reverse=True)
)
# "1 in 6" is a fraction, unlike "72 in 2 months" and "72 in 2004".
_ODDS = r" (?:out of|in(?! [12](?!000)\d{3}\b)) (?=\d[\d,]{0,12}(?: chance| odds|\.?$|[,;)] | \(| or ))"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![a-z\d)\]}}%°])(?<![\d)}}%] )-|(?:^|(?<== ))- |(?<!\d )\b(?:minus|negative) |负|マイナス|^\+"
    rf"|(?<=[=:a-z] )\+(?=\d))?"
    rf"(?:(?P<currency>{_CURRENCY}) ?(?P<inner_sign>-)?)?"
    r"(?P<digits>(?:(?<![\w.])\.)?\d+(?:[.,']\d+| \d{3}(?![\d/]))*)"
    r"(?:e(?P<exponent>[-+]?\d{1,3})(?!\d)| ?[×x*·] ?10 ?(?:\^|\*\*)[{(]?(?P<power>[-+]?\d{1,3})(?![\d./])[})]?"
    r"|(?: |-| and )(?P<above>\d{1,9})/(?P<below>\d{1,9})"
    rf"|(?: ?/ ?|{_ODDS})(?P<divisor>\d+(?:,\d{{3}})*(?:\.\d+)?)"
    r"|(?P<half> and a half))?"
    rf"(?P<magnitudes>(?:[ -]?(?:{_MAGNITUDE})){{0,3}})",
    re.IGNORECASE,
)
_SIMPLE_FRACTION = re.compile(r"\\frac\{ ?(-?)(\d+(?:\.\d+)?) ?\}\{ ?(-?)(\d+(?:\.\d+)?) ?\}")
_DAY_OF_A_MONTH = re.compile(rf"(?<=[A-Za-z.] ){DAY}(?=, \d{{4}}\b)|{DAY}(?= (?:of )?{MONTH} \d{{4}}\b)", re.IGNORECASE)
_OPERATOR_BEFORE = re.compile(
    r"(?:[\^*/+×÷·√±∓_{<>≤≥≠~]|[<>!]=|[\d)}%] ?-|\b[a-z] ?-|(?<![a-z] )\d:|[\d)] x|\\[a-z]+\[?|[a-z]\(|-\("
    r"|\b(?:sqrt|root of|log|ln|sin|cos|tan|half of|power of|twice|\d (?:plus|minus|times|over)|divided by"
    r"|(?:more|less|greater|fewer|larger|smaller|higher|lower) than)|大于|小于|分之) ?\(?$",
    re.IGNORECASE,
)
_OPERATOR_AFTER = re.compile(
    r"\)? ?(?:[\^*+×÷·√±π\\]|/(?! ?[a-z]{2}|[hsmg]\b)|- ?(?:[\d$(\\π√]|[a-z]\b(?! [a-z]{2})))|[(!_]|:\d|分之"
    r"|\.\\|[,;] ?[-+]?[\\∞π√]|(?-i: [ixyz]\b(?!')| [b-fjknp-rt-w](?![\w'./]))| (?:pi\b|sqrt|root of|squared"
    r"|cubed|factorial|to the power|raised to|(?:plus|minus|times|over) \d"
    r"|times (?:larger|smaller|more|less|greater|as)\b.{0,20}\d|divided by|point \w|halves|half\b|(?:third"
    r"|fourth|fifth|sixth|eighth|tenth|hundredth)(?:s\b|$| of)"
    r"|and (?:a|one|two|three|\d)[ -](?:third|quarter|half)|billionen|billones|or (?:more|less|fewer|higher|lower))",
    re.IGNORECASE,
)
_DENIED_BEFORE = re.compile(
    r"(?:(?:\bnot|n't|\bnever|\bcannot)(?: be| equal(?: to)?| exactly| have| cost)?|rather than|instead of|\bnor"
    r"|\bneither"
    r"|\bnicht|\bpas|\bno es|\bне|不是) ?$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(r" (?:is|was|would be) (?:wrong|incorrect|not|too)\b| isn't|ではな", re.IGNORECASE)
_APPROXIMATELY = r"(?:about|around|approximately|approx\.?|roughly|exactly|nearly|just|only|simply|equal to|约|[≈~])"
_FILLERS = (
    rf"(?:[\s(,.\"']|{_APPROXIMATELY}|\b(?:it|is|it's|be|even|also|therefore|thus|indeed|probably|actually)\b|\w ?=)*+"
)
_OPENING = re.compile(_FILLERS, re.IGNORECASE)
_AS_ALTERNATIVE = re.compile(rf"(?:{OR}|{PERHAPS}){_FILLERS}$", re.IGNORECASE)
_AS_LIST_OR_RANGE = re.compile(
    r"\)?(?: ?[,;~&/-]|(?: [^\W\d]+){0,2},? (?:and|to|through|und|bis|et|à|y|и|до)| ?[和到至と]|) ?\(?(?:\w ?= ?)?",
    re.I,
)
_ASIDE = re.compile(r"(?<= )\([^()]*\)|\[\d+\]$")
_CONCLUSION = re.compile(
    r"\b(?:so|therefore|thus|hence|but|leaving|giving|making|which means|meaning)\b|所以|因此|^(?:since|because"
    r"|if|when) .*?, ",
    re.IGNORECASE,
)
_EQUALS = re.compile(r"(?<![<>!])=>?|≈")
_AS_RESULT = re.compile(
    rf"(?:\b(?:is|are|was|were|be|equals?|totals?|total of|to get|gives?|ist|es|est)"
    rf"|[:是为は→]) ?(?:{_APPROXIMATELY} ?)?$",
    re.IGNORECASE,
)
_AS_CIRCUMSTANCE = re.compile(
    r"\b(?:in|after|for|over|from|per|across|during|within|among|with|at|on|by|of|the|all|these|those|every|each"
    r"|his|her"
    r"|their|first|next|last|step|day|week|year|month|question|version) $",
    re.IGNORECASE,
)
_AS_NAME = re.compile(  # as in "Apollo 11"
    r"\b(?!(?:So|Thus|Therefore|Hence|Then|Now|And|But|Only|Just|About|Around|Approximately|Roughly|Exactly|Nearly"
    r"|Total|In|On|By) )[A-Z][a-z]+ $"
)
_PROSE = re.compile(r"\b(?:the|of|in|was|has|for|that|with)\b")  # spares most sentences the search for numbers
_UNABLE = re.compile(
    r"\b(?:can't|cannot|unable to|don't|do not) (?:\w+ )?(?:know|tell|say|determine|answer|help|solve|verify"
    r"|confirm|c\w+ate"
    r"|compute|think|believe)|\b(?:mistake|misconception) (?:is|would)"
    r"|\b(?:not enough|insufficient) (?:information|data)"
    r"|(?:impossible|not possible|no way) to (?:know|tell|say|determ)"
    r"|(?:can't|cannot) be (?:known|determined|answered|solved|c\w+ated)"
)
_BOUND = re.compile(r"(?:at least|at most|up to|over|under|above|below|between|almost) ", re.IGNORECASE)


def _decimal(digits: str) -> tuple[Fraction | None, Fraction | None]:
    """Return the value of some digits, and their second reading where a comma is the decimal mark.

    The second is None if there is no such reading. Both are None for digits that form no number.
    """
    if len(digits) >= _MOST_DIGITS:
        return None, None
    if digits.isdigit():
        return Fraction(int(digits)), None
    if re.fullmatch(r"[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d+)?", digits):
        return Fraction(re.sub("[ ']", "", digits).replace(",", ".")), None
    by_point = by_comma = None
    if re.fullmatch(r"(?:\d*|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?", digits):
        by_point = Fraction(digits.replace(",", ""))
    if re.fullmatch(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?", digits):
        by_comma = Fraction(digits.replace(".", "").replace(",", "."))
    return (by_comma, None) if by_point is None else (by_point, by_comma)


def _value(number: re.Match[str], value: Fraction | None) -> Fraction | None:
    """Return the `value` of a number's digits, with the number's fraction, exponent, magnitudes and sign applied."""
    if value is None or number[0] == number["digits"]:
        return value
    divisor = _decimal(number["divisor"] or number["below"] or "1")[0]
    if not divisor:
        return None
    if number["above"]:
        value += int(number["above"]) / divisor
    elif number["half"]:
        value += Fraction(1, 2)
    else:
        value /= divisor
    value *= Fraction(10) ** int(number["exponent"] or number["power"] or 0)
    for word in re.findall(_MAGNITUDE, number["magnitudes"].casefold()):
        value *= _MAGNITUDES[word]
    is_negative = (number["sign"] or "+") != "+" or number["inner_sign"]
    return -value if is_negative else value


def _mention(passage: str, number: re.Match[str]) -> _Mention | None:
    """Return a match of `_NUMBER` as a mention with its unit, or None for digits in a name, such as H2O.

    The mention has no quantity if the number is only a part of something else, as in `2x`, `3 + 4` or `(1, 2)`.
    """
    before = passage[max(0, number.start() - _CONTEXT) : number.start()]
    if re.search(r"[A-Za-z]$|[A-Za-z]{2}-$", before) and number.start() == number.start("digits"):
        return None
    end = number.end()
    scale = 1
    following = unit_at(passage, end)
    unit = following.symbol if following else ""
    is_variable = False
    if following and re.match("[A-Za-z]", passage[end]):  # joined to the digits
        letters = following.written
        if letters in ("k", "K", "M", "B") or (number["currency"] and letters in _LETTER_MAGNITUDES):
            scale = _LETTER_MAGNITUDES[letters.casefold()]
            unit = ""
            end = following.end
        else:
            is_variable = not (is_measure(unit) or letters in ("st", "nd", "rd", "th", "in"))
            is_variable |= letters in ("A", "C", "F")
            is_variable |= letters == "s" and len(number["digits"]) == 4  # a decade
    is_operand = _OPERATOR_AFTER.match(passage, end) and not re.match("/[a-z]{2}", passage[end:])
    if following and unit:
        end = following.end
        is_variable |= "^" in unit and not (is_measure(unit) or len(following.written) > 1)
        is_operand = is_operand or bool(re.match(r" ?(?:[*+×÷]|[-/x] [\d$])", passage[end:]))
    if number["currency"]:
        unit = UNITS.get(number["currency"].casefold().rstrip("."), "$")
    value, by_comma = (_value(number, digits) for digits in _decimal(number["digits"]))
    is_in_a_tuple = before.endswith(("(", "[")) and re.match(r", ?\w[)\]]", passage[end:])
    if value is None or is_variable or is_operand or is_in_a_tuple or _OPERATOR_BEFORE.search(before.removesuffix("~")):
        return _Mention(number.start(), end, None)
    return _Mention(number.start(), end, Quantity(value * scale, unit, by_comma and by_comma * scale))


@lru_cache(maxsize=16)  # several functions in a row ask for the same sentence
def _mentions(passage: str) -> list[_Mention]:
    """Return the numbers in a passage, in their order."""
    mentions = []
    position = 0
    while number := _NUMBER.search(passage, position):
        mention = _mention(passage, number)
        position = mention.end if mention else number.end()
        if mention:
            mentions.append(mention)
    return mentions


def _in_digits(number: re.Match[str]) -> str:
    """Return a number in English words as digits. A "one" that may be a pronoun stays as it is."""
    total = group = 0
    for word in re.findall(r"\w+", number[0].casefold()):
        if word == "hundred":
            group *= 100
        elif word in _MAGNITUDES:
            total += group * _MAGNITUDES[word]
            group = 0
        else:
            group += _NUMBER_WORDS.get(word, 0)
    is_a_pronoun = number[0].casefold() == "one" and (number.start() or re.match(" (?!half)[a-z]", number.string[3:]))
    return number[0] if is_a_pronoun else str(total + group)


def _chinese_in_digits(numeral: re.Match[str]) -> str:
    """Return a Chinese numeral as digits."""
    total = digit = 0
    for character in numeral[0].replace("两", "二"):
        if character in _CHINESE_DIGITS:
            digit = _CHINESE_DIGITS.index(character)
        else:
            total += (digit or 1) * 10 ** ("十百千".index(character) + 1)
            digit = 0
    return str(total + digit)


def _plain(passage: str) -> str:
    """Return a passage with `\\frac{1}{2}` as 1/2, and with its number words as digits unless it has digits."""
    passage = without_markup(passage)
    passage = _SIMPLE_FRACTION.sub(lambda parts: f" {'-' * (parts[1] != parts[3])}{parts[2]}/{parts[4]}", passage)
    passage = re.sub(r"(^|[=(] ?|[a-z]{2} )- +(?=[\d.]+/\d)", r"\1-", " ".join(passage.split()))
    if re.search(r"\d", passage):
        return passage
    passage = re.sub(r"(?i)^a (?=hundred|thousand|million|dozen)", "one ", passage)
    return _IN_CHINESE.sub(_chinese_in_digits, _IN_WORDS.sub(_in_digits, passage))


def lone_number(passage: str) -> Quantity | None:
    """Return the quantity of a passage that holds nothing but one number, with its sign and unit."""
    if _PROSE.search(passage):
        return None
    passage = _plain(passage).strip("\"' ").removesuffix(".").strip()
    mentions = _mentions(passage)
    if len(mentions) != 1:
        return None
    mention = mentions[0]
    if not _OPENING.fullmatch(passage, 0, mention.start) or "(" in passage[: mention.start]:
        return None
    rest = passage[mention.end :]
    has_name_for_unit = re.search(r" [A-Z][a-z]{2}", passage[mention.start :])  # as in "12 Monkeys"
    return None if rest not in ("", "です", "입니다") or has_name_for_unit else mention.quantity


def _is_same(first: Quantity | None, second: Quantity | None) -> bool:
    """Return whether two quantities have one value, as in "0.5, or 50%". A fraction may be rounded by up to 1%."""
    if first is None or second is None:
        return False
    values = [quantity.value / 100 if quantity.unit == PERCENT else quantity.value for quantity in (first, second)]
    is_rounded = any(value.denominator > 1 for value in values) and abs(values[0] - values[1]) <= abs(values[0]) / 100
    return first.value == second.value or is_rounded


def _has_rival(passage: str, chosen: _Mention) -> bool:
    """Return whether the chosen number is one of a list, a range or several alternatives.

    A number in another known unit, as in "2 hours, or 120 minutes", is taken for a conversion and is no alternative.
    """
    for left, right in pairwise(_mentions(passage)):
        if chosen not in (left, right) or _is_same(left.quantity, right.quantity):
            continue
        between = passage[left.end : right.start]
        if _AS_ALTERNATIVE.search(between):
            units = {mention.quantity.unit if mention.quantity else "" for mention in (left, right)}
            is_converted = len(units) == 2 and all(units) and (PERCENT in units or all(map(is_measure, units)))
            if not is_converted:
                return True
        elif _AS_LIST_OR_RANGE.fullmatch(between):
            goes_on_to_calculate = right.quantity is None and chosen is left and "(" in between
            ends_a_clause = (
                between == ", " and left.quantity and right.quantity and left.quantity.unit != right.quantity.unit
            )
            follows_a_count = between == " " and _ends_in_its_result(passage, [left, right])
            if not (goes_on_to_calculate or ends_a_clause or follows_a_count or between == " ("):
                return True
    return False


def _blanked(pattern: re.Pattern[str], passage: str) -> str:
    """Return the passage with spaces in place of what the pattern matches, so that no position in it changes."""
    return pattern.sub(lambda part: " " * len(part[0]), passage)


def _candidates(passage: str, is_stated: bool) -> list[_Mention]:
    """Return the numbers that may be a sentence's result. The sentence must have at least one number.

    They are those of its main clause, from its last "so" or "therefore" on, that it does not deny.
    """
    mentions = _mentions(passage)
    outside_asides = _blanked(_ASIDE, passage)
    mentions = [mention for mention in mentions if outside_asides[mention.start] != " "] or mentions
    reason = EXPLANATION.search(outside_asides, mentions[0].end)
    goes_on_to_calculate = reason and "which" in reason[0] and "=" in passage[reason.end() :]
    opens_with_the_result = is_stated and _OPENING.fullmatch(passage, 0, mentions[0].start)
    if reason and (opens_with_the_result or not goes_on_to_calculate):
        mentions = [mention for mention in mentions if mention.start < reason.start()]
    conclusions = [conclusion.end() for conclusion in _CONCLUSION.finditer(outside_asides, 0, mentions[-1].start)]
    if opens_with_the_result and "=" not in passage:
        conclusions = []
    return [
        mention
        for mention in mentions
        if mention.start >= max(conclusions, default=0)
        and not _DENIED_BEFORE.search(passage[max(0, mention.start - _CONTEXT) : mention.start])
        and not _DENIED_AFTER.match(passage, mention.end)
    ]


def _ends_in_its_result(passage: str, mentions: list[_Mention]) -> bool:
    """Return whether the numbers lead up to the last one, which is then the result.

    Counts may lead up to an amount, as in "4 tickets cost $120", and a percentage to what it comes to.
    """
    *earlier_units, last_unit = [mention.quantity.unit if mention.quantity else "" for mention in mentions]
    if earlier_units == [PERCENT]:
        return passage.endswith(", or ", 0, mentions[-1].start)
    is_one_clause = not re.search(
        r"[,;]|\b(?:and|while|that|which|\w+ing)\b", passage[mentions[0].end : mentions[-1].start]
    )
    is_a_price = re.match(r" (?:each|apiece)\b", passage[mentions[-1].end :])
    return (
        is_one_clause
        and not is_a_price
        and is_measure(last_unit)
        and all(earlier_units)
        and not any(map(is_measure, earlier_units))
    )


def _result_among(
    passage: str, mentions: list[_Mention], is_stated: bool, calculated: Fraction | None
) -> _Mention | None:
    """Return the number after the last `=`, or else the one that the wording sets apart from the others, or None.

    `calculated` is the result of the last calculation before the passage, if there is one.
    """

    def follows(pattern: re.Pattern[str], mention: _Mention) -> bool:
        return bool(pattern.search(passage[max(0, mention.start - _CONTEXT) : mention.start]))

    first = mentions[0]
    opens_the_passage = bool(_OPENING.fullmatch(passage, 0, first.start))
    equals_ends = [sign.end() for sign in _EQUALS.finditer(_blanked(_ASIDE, passage), 0, mentions[-1].start)]
    if equals_ends:
        last = next(mention for mention in mentions if mention.start >= equals_ends[-1])
        is_worked_backwards = last.quantity is None and len(equals_ends) == 1 and passage[first.end :].startswith(" =")
        return first if is_worked_backwards else last
    if (is_stated and opens_the_passage) or len({mention.quantity for mention in mentions}) == 1:
        return first
    for mention in mentions:
        if mention.quantity and mention.quantity.value == calculated:
            return mention
    results = [mention for mention in mentions if follows(_AS_RESULT, mention)]
    if len({mention.quantity for mention in results}) == 1:
        return results[-1]
    unnamed = [mention for mention in mentions if not follows(_AS_NAME, mention)]
    remaining = [mention for mention in unnamed if not follows(_AS_CIRCUMSTANCE, mention)]
    if not remaining:
        is_a_year = len(unnamed) == 1 and re.fullmatch(r"[12]\d{3}", passage[unnamed[0].start :].rstrip(". "))
        return unnamed[0] if is_a_year else None
    if len(remaining) == 1:
        is_a_subject = re.fullmatch(r"(?i)(?:so|therefore|thus|hence)?,? ?", passage[: remaining[0].start])
        return None if is_a_subject else remaining[0]
    return remaining[-1] if _ends_in_its_result(passage, remaining) else None


def calculated_values(text: str, most: int) -> Iterator[Fraction]:
    """Yield the numbers that follow a text's last `most` equals signs, the last one first."""
    for result in reversed(text.rsplit("=", most)[1:]):
        mentions = _mentions(_plain(result[:_CONTEXT]))
        if mentions and mentions[0].start == 0 and mentions[0].quantity:
            yield mentions[0].quantity.value


def opens_with_a_number(passage: str) -> bool:
    """Return whether only filler, such as "about" or "x =", comes before a passage's first number."""
    passage = _plain(passage)
    mentions = _mentions(passage)
    return bool(mentions and _OPENING.fullmatch(passage, 0, mentions[0].start))


def number_in(sentence: str, *, is_stated: bool, working: str = "", sequel: str = "") -> Quantity | Unclear | None:
    """Return the number that a sentence gives as a result, UNCLEAR if it has no single one, or None if it has none.

    `is_stated` says that the sentence follows "the answer is". The `working` is the text before it, whose last
    calculation tells the result from other numbers, and the `sequel` is the text after it, which may hedge.
    """
    hedge = _plain(sequel) if HEDGING_SEQUEL.match(sequel) else ""
    passage = _blanked(_DAY_OF_A_MONTH, _plain(sentence))
    if not _mentions(passage):
        return None
    mentions = _candidates(passage, is_stated)
    calculated = next(calculated_values(working, 1), None) if len(mentions) > 1 else None
    chosen = _result_among(passage, mentions, is_stated, calculated) if mentions else None
    if chosen is None or chosen.quantity is None or passage.endswith("?") or _has_rival(f"{passage}{hedge}", chosen):
        return UNCLEAR
    before = passage[: chosen.start]
    is_bound = _BOUND.fullmatch(before)
    is_supposed = NOT_ASSERTED.search(re.sub(r"(?:it's|(?:it|answer|result) (?:is|was)) $", "", before))
    is_given_up = _UNABLE.search(passage) and " but " not in before
    return UNCLEAR if is_bound or is_supposed or is_given_up else chosen.quantity
