"""The interface of a featuriser, which turns raw inputs into branches, and the form in which fitted ones are stored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, get_args

import numpy as np

from router_heads.errors import InputError, unknown
from router_heads.features.encoders.base import EncoderIdentity
from router_heads.features.encoders.preprocessing import Boilerplate
from router_heads.features.rows import Rows
from router_heads.wire.conversation import RULE_KEY, Rule

SMALL = "small"
Recipes = dict[str, Any]  # JSON, in which each featuriser has keys of its own
Batch = Mapping[str, Any]  # for each argument, a sequence with a value for each input


@dataclass(frozen=True)
class FeatureForm:
    """The JSON form of fitted featurisers, as a pair's manifest and a router's document hold it."""

    encoders: dict[str, EncoderIdentity] = field(default_factory=dict)  # by branch
    recipes: Recipes = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)

    @property
    def image_slots(self) -> int:
        """The most images that one input may have."""
        identity = self.encoders.get("image")
        return identity.slots if identity and identity.slots else 1

    @property
    def boilerplate(self) -> Boilerplate:
        """The shared start and end that are removed from each text before it is encoded."""
        identity = self.encoders.get("text")
        return identity.boilerplate if identity and identity.boilerplate else Boilerplate()

    @property
    def conversation_rule(self) -> Rule | None:
        """The rule for when a pool's plans decide in a conversation, or None for a pair and for release 0.2's files."""
        rule: Rule | None = self.recipes.get(RULE_KEY)
        if rule not in (None, *get_args(Rule)):
            raise unknown("rule for conversations", rule, get_args(Rule))
        return rule

    @property
    def raw_encoders(self) -> dict[str, EncoderIdentity]:
        """The encoders that take raw inputs, by branch. Features that came ready-made have none."""
        return {branch: identity for branch, identity in self.encoders.items() if not identity.is_ready_made}


class Encoders(Protocol):
    """The frozen encoders that featurisers call. Import supplies them with a cache, and a deployment without."""

    def identity(self, modality: str) -> EncoderIdentity: ...

    def encode(self, modality: str, items: Sequence[Any]) -> Rows: ...

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's length as a share of the most that the encoder reads."""


class Featuriser(ABC):
    """Turns one kind of raw input into branches, in the same way at import and in a deployment."""

    name: ClassVar[str]
    arguments: ClassVar[tuple[str, ...]]  # its keywords of `Router.decide`, which are also the roles of its columns
    after: ClassVar[str | None] = None  # the model whose call gives this input; None if it exists before any
    # Whether `import --features NAME=COLUMN` and `route` simply hand it a column for each argument. If so, its
    # constructor takes no argument, and it is fitted on the train split.
    reads_columns: ClassVar[bool] = False
    numeric: ClassVar[tuple[str, ...]] = ()  # the arguments whose columns are numbers; the others are text

    @classmethod
    def branches(cls) -> tuple[str, ...]:
        """Return the names of the branches that it can make."""
        return (cls.name,)

    def fit(self, batch: Batch) -> Self:
        """Return a featuriser that is fitted to the batch. By default there is nothing to fit."""
        return self

    @abstractmethod
    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        """Return the batch's features: an `(inputs, width)` array for each branch."""

    @abstractmethod
    def store(self, form: FeatureForm) -> None:
        """Write what `fit` found into the form."""

    @classmethod
    @abstractmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        """Return the featuriser that was stored in the form, if there is one."""

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        """Return a caller's arguments as a batch, and whether the caller passed a single input."""
        is_single_by_name = {name: is_single(name, value) for name, value in given.items()}
        batch = {name: [value] if is_single_by_name[name] else list(value) for name, value in given.items()}
        if len({len(values) for values in batch.values()}) > 1:
            raise InputError(f"{' and '.join(f'{name}=' for name in batch)} differ in their number of inputs.")
        return batch, all(is_single_by_name.values())


def is_single(name: str, value: Any) -> bool:
    """Return whether a raw argument is one input. A batch is a sequence, and not whatever else can be iterated over."""
    is_table = hasattr(value, "columns") or getattr(value, "ndim", 1) > 1
    if is_table or isinstance(value, Mapping | set | frozenset | bytes | bytearray):
        raise InputError(f"{name}= takes one value or a list with one for each input; got a {type(value).__name__}.")
    return isinstance(value, str) or not np.iterable(value)


def as_numbers(name: str, value: Any, dtype: type = np.float32) -> np.ndarray:
    """Return a value, which may be a torch tensor, as an array of `dtype`. `name` is for the error message."""
    if type(value) is np.ndarray and value.dtype == dtype:
        return value
    try:
        with np.errstate(over="ignore"):
            return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value, dtype=dtype)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, the same count for every input.") from None
