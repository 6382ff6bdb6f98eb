"""The kinds of log-probability that logs hold for an answer."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from statistics import fmean

SELF_CHECK = "self-check"
UNKNOWN = "unknown"
# For each kind, how the log-probabilities of an answer's tokens become one number.
FROM_TOKENS: dict[str, Callable[[Sequence[float]], float]] = {"first": itemgetter(0), "sum": sum, "mean": fmean}
KINDS = (*FROM_TOKENS, SELF_CHECK)
# The usual names of such a column, and the kind that each implies.
COLUMNS = {
    "logprob": UNKNOWN,
    "log_prob": UNKNOWN,
    "logprobs": UNKNOWN,
    "token_logprobs": UNKNOWN,
    "mean_logprob": "mean",
    "avg_logprob": "mean",
    "sum_logprob": "sum",
    "total_logprob": "sum",
    "cumulative_logprob": "sum",
    "first_token_logprob": "first",
    "self_check_logprob": SELF_CHECK,
}


def kind_named_by(column: str) -> str:
    """Return the kind of log-probability that a column's name tells, or `UNKNOWN`."""
    return next((kind for name, kind in COLUMNS.items() if name in column.casefold() and kind != UNKNOWN), UNKNOWN)
