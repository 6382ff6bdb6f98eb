"""What `collect` returns. Each field is a key of its JSON."""

from dataclasses import dataclass

from router_heads.storage.typed import optional
from router_heads.traffic.collecting.spending import Bill, Estimate


@dataclass(frozen=True)
class ModelAnswers:
    """The totals of one model's calls in the log, from this run and earlier ones."""

    answers: int
    failed: dict[str, int]  # by cause
    with_logprob: int
    cut_off: int
    cost: float | None  # of all its calls, failed ones too; None if any is unknown
    bill: Bill
    input_tokens: int | None  # of the calls that counted them; None if none did
    cached_tokens: int | None  # the part of those that was read from the cache; None if no reply stated it
    unusable: int | None = optional()  # the answers that are plainly unusable, if there are any
    from_log: int | None = optional()  # the answers that a log of traffic held, which are no part of `cost`


@dataclass(frozen=True)
class _LogTotals:
    """The figures of the whole log, which both a real run and a dry run report."""

    log: str
    prompts: int
    fair_sample: int
    spent: float  # what counts towards the cap
    bill: Bill


@dataclass(frozen=True)
class Collected(_LogTotals):
    """The result of a run of `collect`."""

    calls: int
    calls_left: int
    models: dict[str, ModelAnswers]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class CollectDryRun(_LogTotals):
    """The result of `collect --dry-run`: the log so far, and what the remaining calls would cost."""

    dry_run: bool = True
    estimates: dict[str, Estimate]  # by model
