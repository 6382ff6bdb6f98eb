"""Finds the verdict in a judge's reply, which may give its reasons before it or after it."""

import re
from collections.abc import Mapping

from router_heads.features.answers.spelling import without_thinking

Outcomes = Mapping[str, float]  # for each verdict that a judge may give, in lower case, its outcome

RIGHT_OR_WRONG: Outcomes = {"correct": 1.0, "incorrect": 0.0}
FIRST_OR_SECOND: Outcomes = {"a": 1.0, "tie": 0.5, "b": 0.0}  # as the outcome of the first answer

_DECORATION = re.compile(r"[*_`\"'\[\](){}#]")
_LABEL = r"(?:final )?(?:verdict|score|rating|grade)(?: is)?[ \t]*:?\s*"
_LONGEST_END = 2_000  # characters at each end of a reply in which its verdict is looked for


def scale_outcomes(low: int, high: int) -> Outcomes:
    """Return the outcomes of the scores on a scale, which run evenly from 0 to 1."""
    return {str(score): (score - low) / (high - low) for score in range(low, high + 1)}


def _bare(text: str) -> str:
    """Return a text without Markdown, brackets and quotes, and in lower case."""
    return _DECORATION.sub("", re.sub(r"```\w*", "", text)).casefold().strip()


def _pattern(outcomes: Outcomes) -> str:
    """Return a pattern whose group is the verdict, as in `answer a` or `4/5`."""
    best = max(outcomes, key=outcomes.__getitem__)
    return rf"(?:answer ?)?({'|'.join(map(re.escape, outcomes))})(?: ?(?:/|out of) ?{re.escape(best)})?"


def _stated(text: str, outcomes: Outcomes) -> str | None:
    """Return the verdict with which a text ends, or else the one with which it opens."""
    verdict = _pattern(outcomes)
    start, end = text[:_LONGEST_END], text[-_LONGEST_END:]
    closing = re.search(rf"(?:(?:^|\n)[ \t]*|(?<!\w){_LABEL}){verdict}[\s.!]*\Z", end)
    opening = re.match(rf"{_LABEL}{verdict}(?:[.,;:!]|[ \t]+[-–—]|[ \t]*(?=\n))\s", start + " ")
    opening = opening or re.match(rf"{verdict}[.!]?[ \t]*\n", start)
    # A letter or a number may also open a sentence or a list, so only a word counts without a label.
    words = "|".join(word for word in outcomes if len(word) > 2 and word.isalpha())
    if words and not opening:
        opening = re.match(rf"({words})(?:[.,;:!]|[ \t]+[-–—])\s", start)
    if closing and opening and closing[1] != opening[1]:
        is_labelled = re.match(_LABEL, closing[0].strip())
        return closing[1] if is_labelled else None
    found = closing or opening
    return found[1] if found else None


def _is_planted(verdict: str, judged: str) -> bool:
    """Tell whether the judged text gives itself this verdict, so that a reply may only be quoting it."""
    is_shouted = len(verdict) > 2 and verdict.isalpha() and re.search(rf"\b{verdict.upper()}\b", judged)
    return bool(is_shouted or re.search(rf"\b{_LABEL}{re.escape(verdict)}[.!]?[ \t]*$", _bare(judged), re.MULTILINE))


def verdict_in(reply: str, outcomes: Outcomes = RIGHT_OR_WRONG, judged: str = "") -> float | None:
    """Return the outcome that a reply gives, or None if it gives none.

    `judged` holds the answers that the judge saw. If they state the same verdict, it counts only without other words.
    """
    text = _bare(without_thinking(reply))
    alone = re.fullmatch(rf"(?:{_LABEL})?{_pattern(outcomes)}[\s.!]*", text)
    if alone:
        return outcomes[alone[1]]
    verdict = _stated(text, outcomes)
    return None if verdict is None or _is_planted(verdict, judged) else outcomes[verdict]
