"""What `grade` returns. Each field is a key of its JSON."""

from dataclasses import dataclass

from router_heads.traffic.collecting.spending import Bill, Estimate


@dataclass(frozen=True)
class ModelGrades:
    graded: int
    missing: int
    accuracy: float | None  # of a server's log, over the fair rows only


@dataclass(frozen=True)
class Graded:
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


@dataclass(frozen=True, kw_only=True)
class GradeDryRun:
    dry_run: bool = True
    spent: float
    bill: Bill
    estimates: dict[str, Estimate]  # under the judge's name
