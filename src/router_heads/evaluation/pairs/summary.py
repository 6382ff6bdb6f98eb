"""What an evaluation of pairs found, as `summary.json` holds it."""

from dataclasses import dataclass
from typing import Any

from router_heads.evaluation.access import AccessHistory
from router_heads.evaluation.pairs.aggregates import Aggregates
from router_heads.evaluation.pairs.saving import Saving
from router_heads.protocol.uncertainty import Difference
from router_heads.storage.documents import json_object
from router_heads.storage.typed import as_json

RESULTS_VERSION = 1
# The search asks another question of the same models: which plan is the cheapest within a tolerance.
QUESTION = "Does a router at its operating point beat each of its two models alone?"


@dataclass(frozen=True)
class CostComparison:
    """For one input on test. The figures about confidence are NaN where the pair has none."""

    unit: str | None
    small_alone: float
    large_alone: float
    router: float
    confidence: float
    saving_over_confidence: float
    saving_over_large: float
    break_even_over_confidence: float
    break_even_over_large: float


@dataclass(frozen=True)
class PairVerdict:
    route: bool
    answer: str  # the verdict in a sentence
    saving: Saving
    reasons: list[str]
    better_model: str  # small or large
    resampled: str  # rows or groups
    over_better_model: Difference
    over_confidence: Difference | None
    cost: CostComparison | None
    apgr: float
    cpt50: float
    cpt80: float


@dataclass(frozen=True)
class PairSummary:
    task: str
    metric: str
    small: str
    large: str
    small_alone: float
    large_alone: float
    rows: int
    objective: str
    router: str  # the one that the verdict is about
    cost_unit: str | None
    notes: list[str]
    warnings: list[str]
    verdict: PairVerdict | None  # None until test is opened

    def to_json(self) -> dict[str, Any]:
        """The verdict's keys stand among the others."""
        document: dict[str, Any] = as_json(self)
        verdict = document.pop("verdict")
        return document | (verdict or {})


@dataclass(frozen=True)
class ObjectiveDifference:
    """In test Score25, with its 95% interval."""

    objective: str
    against: str
    pair: str | None  # None for the mean over all pairs
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class StudySummary:
    study: str
    split: str
    aggregates: Aggregates
    differences: list[ObjectiveDifference]  # against the selected objective, over all pairs
    operating_point: str
    left_out: list[str]
    pairs: dict[str, PairSummary]
    test_access: AccessHistory
    question: str = QUESTION

    @property
    def verdicts(self) -> dict[str, PairVerdict]:
        return {name: pair.verdict for name, pair in self.pairs.items() if pair.verdict}

    def to_json(self) -> dict[str, Any]:
        return json_object(
            {
                "format_version": RESULTS_VERSION,
                "study": self.study,
                "split": self.split,
                "question": self.question,
                **as_json(self.aggregates),
                "differences": self.differences,
                "operating_point": self.operating_point,
                "left_out": self.left_out,
                "pairs": {name: pair.to_json() for name, pair in self.pairs.items()},
                "test_access": self.test_access,
            }
        )
