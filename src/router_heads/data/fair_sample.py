"""Choosing, testing and guarantees need a fair sample: rows drawn whatever their input, on which every model ran."""

import shlex
from collections import Counter
from dataclasses import dataclass

from router_heads.errors import listing

MOST_HOLES = 0.02  # of the sample; so few are taken for failed calls


@dataclass(frozen=True)
class FairSample:
    """The counts that tell whether a pool has a fair sample for some of its models."""

    inputs: int  # in the log
    rows: int  # those that are marked, or all if the log has no mark
    is_marked: bool
    holes: int  # of those rows, how many lack some model's outcome
    lacking: dict[str, int]  # and how many lack each model's

    @property
    def fault(self) -> str | None:
        """Why no saving can be stated, with the way to one."""
        if self.is_marked and not self.rows:
            return "No input is marked as fair. `collect --limit` and `serve --shadow` draw such a sample."
        if self.holes <= MOST_HOLES * self.rows:
            return None
        lacking = listing(model for model, count in Counter(self.lacking).most_common() if count)
        complete = [model for model, count in self.lacking.items() if not count]
        otherwise = (
            f" Or import only the complete models: --models {shlex.join(complete)}." if len(complete) > 1 else ""
        )
        if self.is_marked:
            return (
                f"{self.holes:,} of the {self.rows:,} inputs of the fair sample lack an outcome of {lacking}. Calls "
                "seldom fail at random, so any saving would be biased. Repeat collect and grade for those inputs, or "
                f"give the outcome 0 where a model can never answer.{otherwise}"
            )
        return (
            f"{self.holes:,} of the {self.rows:,} inputs lack an outcome of {lacking}. If a model ran only on some "
            "inputs, such as escalated ones, any saving would be biased. Run every model on a random sample, as "
            f"`collect --limit` and `serve --shadow` do. If the log has one, import it with --fair COLUMN.{otherwise}"
        )

    @property
    def warnings(self) -> list[str]:
        if self.fault:
            return [self.fault]
        if self.holes:
            return [
                f"{self.holes:,} of {self.rows:,} inputs lack some model's outcome. They are taken for failed calls, "
                "and left out of choosing and testing."
            ]
        return []

    @property
    def note(self) -> str:
        if self.is_marked and self.rows < self.inputs:
            return (
                f"Choosing and testing used only the fair sample, {self.rows:,} of the {self.inputs:,} inputs. The "
                "others served for training."
            )
        return "The log is taken for a fair sample of the inputs to come."
