"""The grades that took a call or a user's function, kept as they come so that a repeat goes on from there."""

from pathlib import Path

from router_heads.collecting.open_calls import OpenCalls
from router_heads.grading.answers import Grade
from router_heads.storage.lines import Journal


class Remembered:
    def __init__(self, out: Path) -> None:
        self._journal = Journal(out.with_name(f"{out.name}.journal"), "grade_journal", 1)
        self.open_calls = OpenCalls(self._journal.path)
        self.grades = {line["key"]: Grade(line["outcome"], line["by"], line["why_not"]) for line in self._journal.lines}

    def has(self, key: str) -> bool:
        """What could not be graded is tried again."""
        return key in self.grades and self.grades[key].outcome is not None

    @property
    def spent(self) -> float:
        return float(sum(line["cost"] for line in self._journal.lines)) + self.open_calls.lost

    @property
    def verdict_tokens(self) -> list[int]:
        """The output tokens of each of the judge's replies so far, reasoning included."""
        return [line["tokens"] for line in self._journal.lines if line.get("tokens")]

    def open(self) -> None:
        """Before any grade is added."""
        self._journal.rewrite(self._journal.lines)

    def add(self, key: str, grade: Grade, cost: float = 0.0, tokens: int | None = None) -> None:
        self._journal.append({"key": key, **vars(grade), "cost": cost, "tokens": tokens})
        self.grades[key] = grade
