"""Finds the verdict in a judge's reply, which may give its reasons before it or after it."""

import re
from collections.abc import Mapping

from router_heads.features.answers.spelling import without_thinking

Outcomes = Mapping[str, float]  # for each verdict that a judge may give, in lower case, its outcome

RIGHT_OR_WRONG: Outcomes = {"correct": 1.0, "incorrect": 0.0}
FIRST_OR_SECOND: Outcomes = {"a": 1.0, "tie": 0.5, "b": 0.0}  # as the outcome of the first answer

_DECORATION = re.compile(r"[*_`\"'\[\](){}#]")
_LABEL = r"(?:final )?(?:verdict|score|rating|grade|winner|decision|result)(?: is)?[ \t]*:?\s*"
_LONGEST_END = 2_000  # characters at each end of a reply in which its verdict is looked for


def scale_outcomes(low: int, high: int) -> Outcomes:
    """Return the outcomes of the scores on a scale, which run evenly from 0 to 1."""
    return {str(score): (score - low) / (high - low) for score in range(low, high + 1)}


def _bare(text: str) -> str:
    """Return a text in lower case, without markup, brackets, quotes and remarks in parentheses."""
    text = re.sub(r"<(verdict|score)>|\\boxed(?:\{\\text)?", " verdict: ", text.casefold())
    text = re.sub(r"```\w*|</(verdict|score)>|\$| \([^() ]+ [^()]*\)", "", text)
    return _DECORATION.sub("", text).strip()


def _pattern(outcomes: Outcomes) -> str:
    """Return a pattern whose one group is the verdict, in a phrase such as `answer a is better` or `4/5`."""
    best = max(outcomes, key=outcomes.__getitem__)
    ending = rf" ?(?:/|out of) ?{re.escape(best)}| is better(?: than (?:answer ?)?[ab])?"
    return rf"(?:answer ?)?({'|'.join(map(re.escape, outcomes))})(?:{ending})?"


def _stated(text: str, outcomes: Outcomes) -> str | None:
    """Return the verdict that a text ends or opens with, or None if it has none or several.

    One with a label, as in `Verdict: B`, goes first.
    """
    verdict_pattern = _pattern(outcomes)
    start, end = text[:_LONGEST_END] + "\n", text[-_LONGEST_END:]
    pause = r"(?:[.,;:!]|[ \t]+[-–—]|[ \t]*(?=\n))\s"
    labelled = re.search(rf"(?<!\w){_LABEL}{verdict_pattern}[\s.!]*\Z", end) or re.match(
        rf"{_LABEL}{verdict_pattern}{pause}", start
    )
    if labelled:
        return labelled[1]
    if (
        len(set(re.findall(rf"^[ \t]*{verdict_pattern}[.:!]?[ \t]*$", text, re.MULTILINE))) > 1
    ):  # the headings of a review
        return None
    # A letter or a number may also open a sentence or a list, so only a word counts before more text on its line.
    matches = [
        re.search(rf"\n[ \t]*{verdict_pattern}[\s.!]*\Z", end),
        re.match(rf"{verdict_pattern}[.!]?[ \t]*\n", start),
        re.match(rf"{verdict_pattern}(?<=better),? because ", start),
        re.match(rf"(?=[a-z]{{3}})(?!answer){verdict_pattern}{pause}", start),
    ]
    verdicts = {match[1] for match in matches if match}
    return verdicts.pop() if len(verdicts) == 1 else None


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
