"""Agreement rule 1, as release 0.2 applied it. Plans that were chosen with it are served with it.

It is frozen, faults included, and so it shares no code with the reader in `features/answers/`.
"""

import re

SHORT_CHARACTERS = 100  # a longer answer is taken for reasoning that ends in its result
_RESULTS = (
    re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}"),
    re.compile(r"^####(?!#) *(?=[-$\d])(?!\d+[.):] )(.+)", re.MULTILINE),
    re.compile(r"\banswer(?: is\b[: ]*|\W{0,2}:)\s*(.+?)(?:\.\s|\n|$)", re.IGNORECASE),
)
_CHOICE = re.compile(r"\W*([A-J])(?:[).:]\W|[).:]?\W*$)")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_WORD = re.compile(rf"{_NUMBER.pattern}|\w+|[+/^<>=]")
_ARTICLES = {"a", "an", "the"}
_LISTED = re.compile(r"""\[(['"])(.*)\1\]""", re.DOTALL)  # as Python prints a list of one answer


def _stated_result(text: str) -> str | None:
    """Return the last result that a text marks in `\\boxed{}`, after `####` or after "the answer is", or None."""
    for pattern in _RESULTS:
        results = pattern.findall(text)
        if results:
            return str(results[-1])
    return None


def _result(text: str) -> str:
    """Return the part of an answer that is compared: its stated result, or else the whole text.

    Of a long answer that states none and is no choice, it is the last number on the last line, if there is one.
    """
    stated = _stated_result(text)
    if stated is not None:
        return stated
    if len(text) <= SHORT_CHARACTERS or _CHOICE.match(text):
        return text
    last_line = text.rpartition("\n")[2]
    numbers = _NUMBER.findall(last_line)
    return str(numbers[-1]) if numbers else text


def _plain(word: str) -> str:
    """Return a number without its commas and trailing decimal zeros, and any other word as it is."""
    if not _NUMBER.fullmatch(word):
        return word
    digits = word.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _without_articles(words: list[str]) -> list[str]:
    """Return the words without "a", "an" and "the", unless that would leave none."""
    return [word for word in words if word not in _ARTICLES] or words


def final_answer(text: str) -> str:
    """Return an answer's result without case, punctuation and articles; for a multiple-choice one, its letter."""
    text = text.strip()
    listed = _LISTED.fullmatch(text)
    if listed:
        text = listed[2].replace("\\n", "\n").strip()
    result = _result(text)
    choice = _CHOICE.match(result)
    if choice:
        return choice[1].casefold()
    words = [_plain(word) for word in _WORD.findall(result.casefold())]
    return " ".join(_without_articles(words))
