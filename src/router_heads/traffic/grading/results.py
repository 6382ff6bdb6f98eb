"""What `grade` returns. Each field is a key of its JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

from router_heads.storage.typed import optional
from router_heads.traffic.collecting.spending import Bill, Estimate


@dataclass(frozen=True)
class Tally:
    """A `count` of the cases in which something was true, out `of_all` cases."""

    count: int
    of_all: int

    @classmethod
    def of(cls, cases: Sequence[bool]) -> "Tally":
        return cls(sum(cases), len(cases))


@dataclass(frozen=True)
class JudgeCheck:
    """How a judge did on the questions that check it."""

    controls_caught: Tally  # the answers that are known to be worse, and that it called worse
    followed_position: Tally  # the pairs asked in both orders, in which it chose the same position each time
    preferred_padding: Tally  # the answers that only say themselves twice, and that it called better for that
    preferred_longer: Tally  # the pairs in which it saw a difference, and chose the longer answer


@dataclass(frozen=True)
class OwnGrades:
    """How the user's grades compare with the judge's, on the answers that have both."""

    agreed: Tally
    shifts: dict[str, float]  # by model, how much higher its mean outcome would be if the user had graded all


@dataclass(frozen=True)
class ModelGrades:
    """The totals of one model's grades."""

    graded: int
    missing: int
    accuracy: float | None  # of a server's log, over the fair rows only
    compared: dict[str, int] | None = optional()  # under --against, its `worse`, `as_good` and `better` answers


@dataclass(frozen=True)
class Graded:
    """The result of a run of `grade`."""

    log: str
    rows: int
    graded_by: dict[str, int]
    missing: dict[str, int]  # by cause, the commonest first
    models: dict[str, ModelGrades]
    spent: float  # what counts towards the cap
    bill: Bill
    notes: list[str]
    left_ungraded: dict[str, int]  # under --only-differing, by cause
    is_served: bool  # whether the log is a server's
    warnings: list[str]  # about the judge
    against: str | None = optional()
    judge_check: JudgeCheck | None = optional()
    own_grades: OwnGrades | None = optional()


@dataclass(frozen=True, kw_only=True)
class GradeDryRun:
    """The result of `grade --dry-run`: what the judge has cost so far, and what its remaining calls would cost."""

    dry_run: bool = True
    spent: float
    bill: Bill
    estimates: dict[str, Estimate]  # under the judge's name
