"""What a user tells the importer. Each field is a flag of `router-heads import`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from router_heads.data.importing.tables.text import checked_encoding
from router_heads.errors import InputError, unknown
from router_heads.features import logprobs
from router_heads.features.branches import known_after
from router_heads.features.encoders.base import EncoderChoice
from router_heads.features.encoders.loading import MAX_TOKENS
from router_heads.storage.documents import python_value

Names = str | Sequence[str]


def names(value: Names) -> list[str]:
    """Return a flag's value, which is one name or several, as a list."""
    return [value] if isinstance(value, str) else list(value)


@dataclass(frozen=True, kw_only=True)
class ImportSettings:
    """How logs are read. Each field is the flag of `router-heads import` with that name, and all are optional.

    Args:
        pool: Whether to make a pool of two or more models, and not a pair.
        models: The models that a pool keeps. By default it keeps all.
        small, large: A pair's two models, or their columns of outcomes.
        label: The column of true answers, where the models' columns hold predictions.
        outcome, model_column, answer, logprob, cost, seconds: The columns of each call's outcome, model, answer,
            log-probability, cost and duration, where their names are not the usual ones.
        metric: `accuracy` or, for a pair, `macro_f1`.
        filter: The filter whose results are read from a log of lm-evaluation-harness.
        scale: The worst and the best rating, where the outcomes are ratings.
        logprob_kind: The kind of a pool's log-probabilities: `first`, `sum`, `mean` or `self-check`.
        sheet: The sheet to read from a workbook.
        encoding: The encoding of text files.
        trust_ids: Whether to join rows with the same id even where their inputs are worded differently.
        id, text, image, category: The columns of each input's id, text, images and category.
        image_root: The folder that image paths start from.
        inputs: A table or DataFrame of inputs, joined on the id.
        confidence, probabilities, hidden, features: Ready-made features, as columns, arrays or their files.
        encoder, image_encoder: The encoders of texts and of images, each as a name, a folder or a function.
        max_tokens: The most tokens of a text that the encoder reads.
        group: A column whose rows with equal values stay in one split.
        split: A column that gives each row's split.
        time: A column of times, to split the rows in time order.
        fair: A column that marks the rows of the fair sample.
        session: The column that names each row's conversation.
        per_request: Whether a pool's plans decide each turn of a conversation anew.
        fractions: The shares of train, validation and test.
        calibration: The share of the rows that is set aside as a fourth split, for calibration.
        seed: The seed of the random split.
        small_cost, large_cost: The cost of a call to each model of a pair, as a number or a column.
        encoder_cost, head_cost: The costs of the router's encoder and head for one input.
        cost_unit: The unit of the costs, such as `USD`.
        prices: A price list, as a file, a DataFrame or a dict.
        reprice: Whether the price list replaces the costs that the log has.
        task: The name of the pair's task. Pairs of one task are averaged together.
        drop_bad_rows: Whether to drop and list the rows that would otherwise be refused.
        force: Whether to replace a stored pair or pool that holds other data.
    """

    # A pool keeps all models, or those named. A pair has a small and a large one.
    pool: bool = False
    models: Names = ()
    # Outcomes: columns (one per event) or models. With `label`, the columns hold predictions.
    small: Names = ()
    large: Names = ()
    label: Names = ()
    outcome: str | None = None  # the column in each model's own file
    model_column: str | None = None  # the one that names each row's model
    metric: str | None = None
    filter: str | None = None
    scale: Sequence[float] | None = None  # the worst and the best rating
    answer: str | None = None
    logprob: str | None = None
    logprob_kind: str | None = None
    seconds: str | None = None  # the column with the time of each call
    # Files
    sheet: str | None = None
    encoding: str | None = None
    trust_ids: bool = False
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
    fair: str | None = None  # the column that marks the rows of a fair sample
    session: str | None = None  # the column that names each row's conversation
    per_request: bool = False  # whether a pool's plans decide each request of a conversation anew
    fractions: Sequence[float] = (0.6, 0.2, 0.2)
    calibration: float = 0.0
    seed: int = 0
    # Costs: a number, or for the two models a column
    small_cost: str | float | None = None
    large_cost: str | float | None = None
    cost: str | None = None  # the column with each model's
    prices: Any = None  # a file, a DataFrame or a dict
    reprice: bool = False  # whether the price list replaces the logged costs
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
        if self.scale is not None:
            self._check_scale(self.scale)
        if self.encoding is not None:
            checked_encoding(self.encoding)
        if self.logprob_kind not in (None, *logprobs.KINDS):
            raise unknown("kind of log-probability", self.logprob_kind, logprobs.KINDS)
        if self.pool:
            self._check_pool()
        elif self.models or self.logprob_kind or self.seconds:
            raise InputError(
                "--models, --logprob-kind and --seconds are for a pool. Add --pool, or use --small and --large."
            )

    def _check_scale(self, scale: Sequence[float]) -> None:
        if len(scale) != 2 or not all(map(math.isfinite, scale)) or scale[0] == scale[1]:
            raise InputError(f"--scale takes the worst rating and the best, such as 1 5; got {list(scale)}.")
        if self.label:
            raise InputError("--scale is for ratings and --label for predictions. Give one of them.")

    def _check_pool(self) -> None:
        """Refuse the settings that only a pair can have."""
        if self.small or self.large:
            raise InputError("A pool has no small or large model. Choose its models with --models.")
        if self.small_cost is not None or self.large_cost is not None:
            raise InputError("A pool has no small or large model. Give its costs with --cost or --prices.")
        if self.metric == "macro_f1":
            raise InputError("A pool's metric is accuracy. For macro-F1, import a pair.")
        sources = {"confidence": self.confidence, "output": self.probabilities, "hidden": self.hidden, **self.features}
        late = [branch for branch, source in sources.items() if source is not None and known_after(branch)]
        if late:
            raise InputError(
                f"The {late[0]} branch comes from one model's call, but a pool's inputs must be known before any "
                "call. Import a pair, or name the columns of each model's answer with --answer and --logprob."
            )

    @property
    def hints(self) -> list[str]:
        """The names of all columns and models that the settings mention, for the readers of files to look for."""
        single = [self.outcome, self.id, self.category, self.confidence, self.group, self.split, self.time]
        single += [self.answer, self.logprob, self.cost, self.model_column, self.fair, self.session, self.seconds]
        several = (self.small, self.large, self.label, self.text, self.image, self.models)
        return [name for name in single if name] + [name for value in several for name in names(value)]
