"""The grades that took a call or a user's function, kept as they come so that a repeat goes on from there."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from router_heads.storage.lines import Journal, Line
from router_heads.traffic.collecting.caller import CallResult
from router_heads.traffic.collecting.spending import Bill, OpenCalls
from router_heads.traffic.grading.answers import Grade


def _bill(line: Line) -> Bill:
    """A function's line, and one of release 0.2, has only the amount that counts towards the cap."""
    return Bill(**line["bill"]) if "bill" in line else Bill(known=line["cost"])


def _journal_of(graded: Path) -> Journal:
    return Journal(graded.with_name(f"{graded.name}.journal"), "grade_journal", 1)


class GradeJournal:
    def __init__(self, out: Path, source: Path) -> None:
        """If the `source` was itself graded, the grades in its journal count too, and its bill does not."""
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
        return replace(sum(map(_bill, self._journal.lines), Bill()), interrupted=self.open_calls.lost)

    def costs(self) -> dict[str, float | None]:
        """Return what all calls for each key have cost, or None where that of one is unknown."""
        bills = defaultdict[str, Bill](Bill)
        for line in self._journal.lines:
            bills[line["key"]] += _bill(line)
        return {key: None if bill.unknown_calls else bill.known for key, bill in bills.items()}

    def highest_cost(self, judge: str) -> float:
        """Return the cost of the most expensive call to the judge that its grades name so, or 0 before any."""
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
        """`result` is that of the call to the judge, if one gave the grade."""
        line: Line = {"key": key, **vars(grade), "cost": 0.0}
        if result:
            line |= {"cost": result.bill.towards_cap, "last_cost": result.cost, "bill": vars(result.bill)}
            line["tokens"] = result.call.tokens.output
            line |= {"limit": self.limit} if self.limit else {}
        self._journal.append(line)
        self.grades[key] = grade
