"""Stores each grade from a judge or a user's function as it arrives, so that a repeated run continues from there."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from router_heads.storage.lines import Journal, Line
from router_heads.traffic.collecting.caller import CallResult
from router_heads.traffic.collecting.spending import Bill, OpenCalls
from router_heads.traffic.grading.answers import Grade


def _bill(line: Line) -> Bill:
    """Return a journal line's bill.

    A function's line, and one of release 0.2, has only the amount that counts towards the cap.
    """
    return Bill(**line["bill"]) if "bill" in line else Bill(known=line["cost"])


def _journal_of(graded: Path) -> Journal:
    """Open the journal that lies beside a graded log."""
    return Journal(graded.with_name(f"{graded.name}.journal"), "grade_journal", 1)


class GradeJournal:
    """The stored grades, each under a key that is a digest of what was graded and how, and what they cost."""

    def __init__(self, out: Path, source: Path) -> None:
        """Open the journal of the graded log `out`.

        If the `source` was itself graded, the grades in its journal count too, and its bill does not.
        """
        self._journal = _journal_of(out)
        self.open_calls = OpenCalls(self._journal.path)
        lines = [*(_journal_of(source).lines if source.is_file() else ()), *self._journal.lines]
        self.grades = {line["key"]: Grade(line["outcome"], line["by"], line["why_not"]) for line in lines}
        self.limit: int | None = lines[-1].get("limit") if lines else None  # of inputs, in the run that last paid

    def has(self, key: str) -> bool:
        """Tell whether there is an outcome for the key. What could not be graded is tried again."""
        return key in self.grades and self.grades[key].outcome is not None

    @property
    def bill(self) -> Bill:
        """The bill of the calls in this journal, and of those that a kill left open."""
        return replace(sum(map(_bill, self._journal.lines), Bill()), interrupted=self.open_calls.lost)

    def costs(self) -> dict[str, float | None]:
        """Return what all the calls for each key have cost, or None where the cost of any is unknown."""
        bills = defaultdict[str, Bill](Bill)
        for line in self._journal.lines:
            bills[line["key"]] += _bill(line)
        return {key: None if bill.unknown_calls else bill.known for key, bill in bills.items()}

    def highest_cost(self, judge: str) -> float:
        """Return the cost of the most expensive call to a judge, named as in `Grade.by`, or 0 before any."""
        costs = [line.get("last_cost", line["cost"]) or 0.0 for line in self._journal.lines if line["by"] == judge]
        return float(max(costs, default=0.0))

    @property
    def verdict_tokens(self) -> list[int]:
        """The output tokens of each of the judge's replies so far, reasoning included."""
        return [line["tokens"] for line in self._journal.lines if line.get("tokens")]

    def open(self) -> None:
        """Make the file ready for appending. This must come before any grade is added."""
        self._journal.rewrite(self._journal.lines)

    def add(self, key: str, grade: Grade, result: CallResult | None = None) -> None:
        """Store a grade under its key. `result` is the call to the judge, if one gave the grade."""
        line: Line = {"key": key, **vars(grade), "cost": 0.0}
        if result:
            line |= {"cost": result.bill.towards_cap, "last_cost": result.cost, "bill": vars(result.bill)}
            line["tokens"] = result.call.tokens.output
            line |= {"limit": self.limit} if self.limit else {}
        self._journal.append(line)
        self.grades[key] = grade
