"""What calls have cost, with the known part kept apart from what the others may have cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bill:
    """Each field is a key of `bill` in the JSON of `collect` and `grade`."""

    known: float = 0.0  # the cost of the calls that have a price and a count of tokens
    failed: float = 0.0  # the part of `known` that bought no answer
    unknown_calls: int = 0  # those that may have been billed, and lack a price or a count
    allowance: float = 0.0  # what the cap counts for those
    interrupted: float = 0.0  # what it counts for the calls that a kill left open

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def towards_cap(self) -> float:
        return self.known + self.allowance + self.interrupted
