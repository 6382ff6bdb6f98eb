"""The settings of a fit.

A run's identity holds only the settings that differ from these defaults, so a default here may never change.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

from router_heads.errors import InputError, unknown
from router_heads.protocol.branches import DERIVED, STORED
from router_heads.protocol.curves import AREA_ENDS
from router_heads.storage.documents import python_value


def _setting(default: Any, *, least: float = 0, among: tuple[Any, ...] = (), result: bool = True) -> Any:
    """`result` tells whether the setting can change what a fit gives by more than round-off."""
    return field(default=default, metadata={"least": least, "among": among, "result": result})


@dataclass(frozen=True)
class Section:
    """One config group. Values take the type of their default, so that `1` and `1.0` are the same run."""

    key: ClassVar[str]

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, name = python_value(getattr(self, spec.name)), f"{self.key}.{spec.name}"
            among, least = spec.metadata["among"], spec.metadata["least"]
            kind: type[Any] = type(spec.default)
            if kind is tuple:
                items = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
                value = tuple(item for item in among if item in items)
            elif kind is str:
                if isinstance(value, bool) or not isinstance(value, str | int | None):
                    raise InputError(f"{name} must be a name; got {value!r}.")
                if value is None and not among:
                    value = spec.default
                items = [value := str(value)]
            else:
                number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
                if not number or value < least or kind(value) != value:
                    noun = "a whole number" if kind is int else "a number"
                    raise InputError(f"{name} must be {noun}, {least} or more; got {value!r}.")
                items = [value := kind(value)]
            for item in items:
                if among and item not in among:
                    raise unknown(name, item, among)
            object.__setattr__(self, spec.name, value)

    @classmethod
    def of(cls, values: Any) -> Self:
        if not isinstance(values, Mapping):
            raise InputError(f"{cls.key} must be a group of settings; got {values!r}.")
        names = [spec.name for spec in fields(cls)]
        for name in values.keys() - set(names):
            raise unknown("key", f"{cls.key}.{name}", [f"{cls.key}.{known}" for known in names])
        return cls(**values)

    def results(self) -> dict[str, Any]:
        """The result-changing settings."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.metadata["result"]}

    def changes(self) -> dict[str, Any]:
        """The result-changing settings that differ from their defaults."""
        defaults = type(self)().results()
        return {f"{self.key}.{name}": value for name, value in self.results().items() if value != defaults[name]}


@dataclass(frozen=True)
class HeadSettings(Section):
    key = "head"
    branch_width: int = _setting(128, least=2)
    hidden_width: int = _setting(128, least=1)
    branches: tuple[str, ...] = _setting((), among=STORED + DERIVED)  # empty: all that the pair stores
    without: tuple[str, ...] = _setting((), among=STORED + DERIVED)
    extra: tuple[str, ...] = _setting((), among=DERIVED)  # added where the pair has them


@dataclass(frozen=True)
class OptimizerSettings(Section):
    key = "optimizer"
    lr: float = _setting(0.003)
    weight_decay: float = _setting(0.01)


@dataclass(frozen=True)
class TrainerSettings(Section):
    key = "trainer"
    batch_size: int = _setting(256, least=1)
    max_epochs: int = _setting(50, least=1)
    patience: int = _setting(8, least=1)
    criterion_budget: int = _setting(25, among=AREA_ENDS)
    precision: str = _setting("32", among=("32", "64", "bf16"))
    accelerator: str = _setting("auto", among=("auto", "cpu", "cuda", "gpu"), result=False)
    threads: int = _setting(0, result=False)  # 0: torch's choice
    group_memory_mb: int = _setting(1024, least=1, result=False)
    max_group_size: int = _setting(32, least=1, result=False)


@dataclass(frozen=True)
class LoggerSettings(Section):
    key = "logger"
    mode: str = _setting("offline", among=("offline", "online", "none"))
    project: str = _setting("router-heads")
    entity: str = _setting("")


@dataclass(frozen=True)
class ObjectiveSettings:
    """`target` is the class's import path; a built-in objective needs only its name."""

    name: str
    target: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", {key: python_value(value) for key, value in self.parameters.items()})


@dataclass(frozen=True)
class Fit:
    """One head to train."""

    pair: str | Path
    objective: str | ObjectiveSettings = "four_difference"
    seed: int = 2026
    head: HeadSettings = field(default_factory=HeadSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", python_value(self.seed))

    @property
    def objective_settings(self) -> ObjectiveSettings:
        return ObjectiveSettings(self.objective) if isinstance(self.objective, str) else self.objective

    @property
    def sections(self) -> tuple[Section, ...]:
        return self.head, self.optimizer, self.trainer
