"""What a column's name says: that higher is right, that lower is, or that it is no outcome at all.

Of a tool's metrics, only one that says that higher is right is taken as an outcome unasked.
"""

import re
from itertools import pairwise

_RIGHT_WORDS = {"acc", "accuracy", "correct", "match", "em", "exact", "pass", "passed", "hit", "f1", "anls"}
_RIGHT_WORDS |= {"relaxed", "contains", "includes", "verify", "right", "solved"}
_WRONG_WORDS = {"error", "errors", "err", "wrong", "incorrect", "fail", "failed", "failure", "mistake", "loss"}
_WRONG_WORDS |= {"distance", "wer", "cer", "brier", "toxic", "toxicity", "hallucinated", "hallucination"}
_WRONG_WORDS |= {"refused", "refusal", "timeout", "not"}
_GRADE_WORDS = {"score", "reward", "grade", "rating", "outcome", "success", "resolved"}

_SAMPLING = {("top", "p"), ("top", "k"), ("min", "p"), ("typical", "p"), ("do", "sample"), ("best", "of")}
_SETTINGS = {"temperature", "penalty", "topp", "topk", "beams", "fewshot", "stream", "config", "configs", "settings"}
_SETTINGS |= {"params", "parameters", "kwargs", "hyperparameters"}
_NUMBERS = {"trial", "trials", "epoch", "epochs", "attempt", "attempts", "repeat", "repetition", "replicate", "fold"}
_NUMBERS |= {"iteration", "shard", "index", "idx", "id", "num", "number"}
_COUNTS = {"count", "counts", "instances", "calls", "retries", "tries", "length", "len", "token", "tokens", "usage"}
_MEASUREMENTS = {"cost", "costs", "price", "usd", "spend", "latency", "duration", "elapsed", "time", "runtime", "ms"}
_MEASUREMENTS |= {"seconds", "secs", "ttft", "timestamp", "tstamp", "cached", "truncated", "timeout", "logprob"}
_MEASUREMENTS |= {"logprobs", "variance", "std", "stddev", "stderr", "squared", "difficulty"}
_NO_OUTCOME_WORDS = _SETTINGS | _NUMBERS | _COUNTS | _MEASUREMENTS
# Only as a whole name, since they also stand in models' names, such as `qwen-max`, `step-2` or `llama-5-shot`.
_NO_OUTCOME_NAMES = {"n", "k", "temp", "seed", "random_seed", "sample", "samples", "sample_no", "run", "rep", "try"}
_NO_OUTCOME_NAMES |= {"step", "steps", "turn", "turns", "round", "rollout", "shot", "shots", "batch", "rank", "version"}
_NO_OUTCOME_NAMES |= {"sum", "mean", "min", "max", "total", "weight", "split"}


def name_words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.casefold()))


def says_wrong(name: str) -> bool:
    return bool(name_words(name) & _WRONG_WORDS)


def says_right(name: str) -> bool:
    return bool(name_words(name) & _RIGHT_WORDS) and not says_wrong(name)


def says_no_outcome(name: str) -> bool:
    """Tell whether a column is named as a setting, a row's number, a count or a measurement of the call."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    if not words:
        return False
    if words[0] in ("n", "num", "number", "total") and len(words) > 1 and words[-1] not in _GRADE_WORDS:
        return True
    if words[-1] in _RIGHT_WORDS | _GRADE_WORDS:  # as in `token_f1` or `first_trial_score`
        return False
    last_part = name.rpartition(".")[2].casefold()
    is_sampling = any(pair in _SAMPLING for pair in pairwise(words))
    return is_sampling or last_part in _NO_OUTCOME_NAMES or not _NO_OUTCOME_WORDS.isdisjoint(words)
