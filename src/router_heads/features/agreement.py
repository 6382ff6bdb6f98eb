"""Whether two models gave the same answer, however each of them worded it.

A plan is served with the rule that it was chosen with, so a rule never changes once it is released.
"""

from collections.abc import Callable, Sequence

import numpy as np

from router_heads.errors import InputError
from router_heads.features import agreement_rule_1
from router_heads.features.answers.reader import Answer
from router_heads.storage.memo import Memoised

RELEASED_RULE = 1
CURRENT_RULE = 2
_BEFORE_DETAIL = "\t"  # separates a key's result from its detail; no key holds a tab otherwise


def _rule_2(text: str) -> str:
    """Return the result that the reader of answers finds, followed by its detail, such as a number's unit.

    Changing what this returns for any text needs a new rule number, and so does such a change to the reader.
    """
    result, detail = Answer(text).meaning
    return f"{result}{_BEFORE_DETAIL}{detail}" if detail else result


stated_result = Memoised(_rule_2, most=1_000_000)
_RULES: dict[int, Callable[[str], str]] = {RELEASED_RULE: agreement_rule_1.final_answer, CURRENT_RULE: stated_result}


def final_answers(texts: Sequence[str], rule: int = RELEASED_RULE) -> np.ndarray:
    """Return a key for each answer, which `agree` compares with other keys of the same rule."""
    if rule not in _RULES:
        raise InputError(f"Agreement rule {rule!r} comes from a later release of router-heads. Upgrade to use it.")
    keys = {text: _RULES[rule](text) for text in set(texts)}
    return np.array([keys[text] for text in texts], dtype=object)


def _one_adds_a_detail(first: str, second: str) -> bool:
    """Return whether two keys have the same result, and at most one of them adds a detail to it."""
    return first.partition(_BEFORE_DETAIL)[0] == second or second.partition(_BEFORE_DETAIL)[0] == first


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether each of two models' final answers agree.

    An empty answer agrees with none. "5 km" agrees with "5", which leaves the unit open, and not with "5 miles".
    """
    same = np.asarray(first == second, dtype=bool)
    same[~same] = list(map(_one_adds_a_detail, first[~same], second[~same]))
    return np.asarray(same & (first != ""), dtype=bool)
