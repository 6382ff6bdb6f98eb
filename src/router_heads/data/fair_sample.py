"""Tells whether a pool has a fair sample: rows that were drawn whatever their input, and on which every model ran.

Choosing, testing and guarantees need one. A hole is a row of the sample that lacks some model's outcome.
"""

import shlex
from collections import Counter
from dataclasses import dataclass

from router_heads.errors import listing

MOST_HOLES = 0.02  # the share of the sample up to which holes are taken for failed calls


@dataclass(frozen=True)
class FairSample:
    """The counts that tell whether a pool has a fair sample for some of its models."""

    inputs: int  # how many the log has
    rows: int  # how many of them are in the sample: the marked ones, or all if the log has no mark
    is_marked: bool  # whether a column of the log marks the sample
    holes: int  # how many rows of the sample lack some model's outcome
    lacking: dict[str, int]  # for each model, how many rows of the sample lack its outcome

    @property
    def fault(self) -> str | None:
        """A message that says why no saving can be stated and how to fix that, or None if the sample is sound."""
        if self.is_marked and not self.rows:
            return "No input is marked as fair. `collect --limit` and `serve --shadow` draw such a sample."
        if self.holes <= MOST_HOLES * self.rows:
            return None
        lacking = listing(model for model, count in Counter(self.lacking).most_common() if count)
        complete = [model for model, count in self.lacking.items() if not count]
        alternative = (
            f" Or import only the complete models: --models {shlex.join(complete)}." if len(complete) > 1 else ""
        )
        if self.is_marked:
            return (
                f"{self.holes:,} of the {self.rows:,} inputs of the fair sample lack an outcome of {lacking}. Calls "
                "seldom fail at random, so any saving would be biased. Repeat collect and grade for those inputs, or "
                f"give the outcome 0 where a model can never answer.{alternative}"
            )
        return (
            f"{self.holes:,} of the {self.rows:,} inputs lack an outcome of {lacking}. If a model ran only on some "
            "inputs, such as escalated ones, any saving would be biased. Run every model on a random sample, as "
            f"`collect --limit` and `serve --shadow` do. If the log has one, import it with --fair COLUMN.{alternative}"
        )

    @property
    def warnings(self) -> list[str]:
        """The warnings for the user: the fault if there is one, or else that a few rows with holes are left out."""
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
        """A sentence for the report on which rows were taken as the fair sample."""
        if self.is_marked and self.rows < self.inputs:
            return (
                f"Choosing and testing used only the fair sample, {self.rows:,} of the {self.inputs:,} inputs. The "
                "others served for training."
            )
        return "The log is taken for a fair sample of the inputs to come."
