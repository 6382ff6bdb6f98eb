"""What a user tells the importer. Each field is a flag of `router-heads import`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from router_heads.encoders.loading import MAX_TOKENS, EncoderChoice
from router_heads.errors import InputError, unknown
from router_heads.storage.documents import python_value

Names = str | Sequence[str]


def names(value: Names) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


@dataclass(frozen=True, kw_only=True)
class ImportSettings:
    # Outcomes: columns (one per event) or models. With `label`, the columns hold predictions.
    small: Names = ()
    large: Names = ()
    label: Names = ()
    outcome: str | None = None  # the column in each model's own file
    metric: str | None = None
    filter: str | None = None
    sheet: str | None = None
    # Inputs
    id: str | None = None
    text: Names = ()
    image: Names = ()
    image_root: str | Path | None = None
    category: str | None = None
    inputs: Any = None  # a table or a DataFrame, joined on the id
    # Features: each an array, a .npy or .npz file, or columns
    confidence: str | None = None
    probabilities: Any = None
    hidden: Any = None
    features: Any = field(default_factory=dict)  # by branch, or one source for the branch `features`
    encoder: EncoderChoice | None = None
    image_encoder: EncoderChoice | None = None
    max_tokens: int = MAX_TOKENS
    # Splits
    group: str | None = None
    split: str | None = None
    time: str | None = None
    fractions: Sequence[float] = (0.6, 0.2, 0.2)
    calibration: float = 0.0
    seed: int = 0
    # Costs: a number, or for the two models a column
    small_cost: str | float | None = None
    large_cost: str | float | None = None
    encoder_cost: float = 0.0
    head_cost: float = 0.0
    cost_unit: str | None = None

    task: str | None = None
    drop_bad_rows: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        for name in ("seed", "max_tokens", "calibration", "small_cost", "large_cost", "encoder_cost", "head_cost"):
            object.__setattr__(self, name, python_value(getattr(self, name)))
        if isinstance(self.seed, bool) or not isinstance(self.seed, int):
            raise InputError(f"The seed must be a whole number; got {self.seed!r}.")
        if not isinstance(self.features, Mapping):
            object.__setattr__(self, "features", {"features": self.features})
        if len(self.fractions) != 3 or not min(self.fractions) > 0 or not abs(sum(self.fractions) - 1) < 1e-6:
            raise InputError(f"--fractions takes three positive shares that sum to 1; got {list(self.fractions)}.")
        if not 0 <= self.calibration < 1:
            raise InputError(f"--calibration is a share of the rows, at least 0 and below 1; got {self.calibration}.")
        if self.split and self.time:
            raise InputError("--split and --time both decide the splits. Give one of them.")
        if self.metric not in (None, "accuracy", "macro_f1"):
            raise unknown("metric", self.metric, ("accuracy", "macro_f1"))
        if self.max_tokens < 8:
            raise InputError(f"--max-tokens must be 8 or more; got {self.max_tokens}.")
        if len(names(self.image)) > 2:
            raise InputError("A row can have at most two images.")

    @property
    def hints(self) -> list[str]:
        single = [self.outcome, self.id, self.category, self.confidence, self.group, self.split, self.time]
        several = (self.small, self.large, self.label, self.text, self.image)
        return [name for name in single if name] + [name for value in several for name in names(value)]
