"""Which names of metrics say that higher is right. No other metric is taken as an outcome unasked."""

import re

_RIGHT_WORDS = {"acc", "accuracy", "correct", "match", "em", "exact", "pass", "passed", "hit", "f1", "anls"}
_RIGHT_WORDS |= {"relaxed", "contains", "includes", "verify", "right", "solved"}
_WRONG_WORDS = {"error", "errors", "err", "wrong", "incorrect", "fail", "failed", "failure", "mistake", "loss"}
_WRONG_WORDS |= {"distance", "wer", "cer", "brier", "toxic", "toxicity", "hallucinated", "hallucination"}
_WRONG_WORDS |= {"refused", "refusal", "timeout", "not"}


def name_words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.casefold()))


def says_wrong(name: str) -> bool:
    return bool(name_words(name) & _WRONG_WORDS)


def says_right(name: str) -> bool:
    return bool(name_words(name) & _RIGHT_WORDS) and not says_wrong(name)
