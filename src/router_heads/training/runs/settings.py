"""The settings of a fit.

A run's identity holds only the settings that differ from these defaults, so a default here may never change.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from router_heads.data.pool import Resplit
from router_heads.errors import InputError, unknown
from router_heads.features.branches import DERIVED, STORED
from router_heads.protocol.policies import AREA_ENDS
from router_heads.storage.documents import python_value
from router_heads.training.runs.components import (
    Arguments,
    Changes,
    Component,
    arguments_in,
    class_path,
    components_in,
    stored_value,
)

Part = type | Component | Mapping[str, Any]  # a class, one with its arguments, or its config


def _setting(default: Any, *, least: float = 0, among: tuple[Any, ...] = (), result: bool = True) -> Any:
    """Return a dataclass field for a setting, with its least value or the values that it must be `among`.

    `result` tells whether the setting can change what a fit gives by more than round-off.
    """
    return field(default=default, metadata={"least": least, "among": among, "result": result})


def as_list(value: Any) -> list[Any]:
    """Return a config's value as a list. The config may also give a single item, or null for none."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def checked_seed(seed: Any, name: str = "seed") -> int:
    """Return the seed as a Python int, and refuse anything but a whole number from 0 to 2**63 - 1."""
    seed = python_value(seed)
    if not isinstance(seed, int) or isinstance(seed, bool) or not 0 <= seed < 2**63:
        raise InputError(f"The {name} must be a whole number, 0 or more and below 2**63; got {seed!r}.")
    return seed


def _checked(name: str, value: Any, spec: Field[Any]) -> Any:
    """Check a setting and return it in the type of its default, so that `1` and `1.0` are the same run."""
    among = spec.metadata["among"]
    least = spec.metadata["least"]
    kind: type[Any] = type(spec.default)
    if kind is tuple:
        items = as_list(value)
        value = tuple(item for item in among if item in items)
    elif kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false; got {value!r}.")
        items = []
    elif kind is str:
        if isinstance(value, bool) or not isinstance(value, str | int | None):
            raise InputError(f"{name} must be a name; got {value!r}.")
        value = spec.default if value is None and not among else str(value)
        items = [value]
    else:
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or value < least or kind(value) != value:
            noun = "a whole number" if kind is int else "a number"
            raise InputError(f"{name} must be {noun}, {least} or more; got {value!r}.")
        value = kind(value)
        items = [value]
    for item in items:
        if among and item not in among:
            raise unknown(name, item, among)
    return value


@dataclass(frozen=True)
class Section:
    """The base of the settings of one config group. It checks each setting when it is created."""

    key: ClassVar[str]

    @classmethod
    def _settings(cls) -> dict[str, Field[Any]]:
        """Return the fields that were declared with `_setting`, by name."""
        return {spec.name: spec for spec in fields(cls) if spec.metadata}

    @classmethod
    def _split(cls, values: Any) -> tuple[Arguments, Arguments]:
        """Return two dicts from a config: this section's settings, and the remaining keys."""
        if not isinstance(values, Mapping):
            raise InputError(f"{cls.key} must be a group of settings; got {values!r}.")
        settings = {name: value for name, value in values.items() if name in cls._settings()}
        return settings, {name: value for name, value in arguments_in(values).items() if name not in settings}

    def _absorb_settings(self, parameters: Mapping[str, Any], names: Iterable[str]) -> Arguments:
        """Move the `parameters` that have one of these `names` into their fields, and return the remaining ones."""
        remaining: Arguments = stored_value(self.key, parameters)
        for name in remaining.keys() & set(names):
            object.__setattr__(self, name, remaining.pop(name))
        return remaining

    def _may_be_unset(self, name: str) -> bool:
        """Return whether this setting may be None."""
        return False

    def __post_init__(self) -> None:
        for name, spec in self._settings().items():
            value = python_value(getattr(self, name))
            if value is not None or not self._may_be_unset(name):
                object.__setattr__(self, name, _checked(f"{self.key}.{name}", value, spec))

    def results(self) -> Arguments:
        """Return the result-changing settings."""
        return {name: getattr(self, name) for name, spec in self._settings().items() if spec.metadata["result"]}

    def changes(self) -> Changes:
        """Return the result-changing settings that differ from their defaults."""
        defaults = type(self)().results()
        return {f"{self.key}.{name}": value for name, value in self.results().items() if value != defaults.get(name)}


@dataclass(frozen=True)
class ClassSection(Section):
    """A config group that builds a class. Its `ARGUMENTS` go to any class that takes them; None leaves one out."""

    _default_target: ClassVar[str]
    _other_paths: ClassVar[tuple[str, ...]]  # other import paths of the default class
    ARGUMENTS: ClassVar[tuple[str, ...]]
    target: Any = field(default=None, kw_only=True)
    parameters: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)

    def _may_be_unset(self, name: str) -> bool:
        return self.target is not None and name in self.ARGUMENTS

    def __post_init__(self) -> None:
        target = None if self.target is None else class_path(self.target)
        object.__setattr__(self, "target", None if target in self._default_paths() else target)
        object.__setattr__(self, "parameters", self._absorb_settings(self.parameters, self.ARGUMENTS))
        super().__post_init__()

    @classmethod
    def _default_paths(cls) -> set[str | None]:
        """Return every value of `target` that means the default class."""
        return {None, cls._default_target, *cls._other_paths}

    @classmethod
    def of(cls, values: Any) -> Self:
        """Return the settings for a class, a component, a config, or settings that are ready.

        A class other than the default one keeps its constructor's defaults, and does not get ours.
        """
        if isinstance(values, cls):
            return values
        if isinstance(values, Component | type):
            component = Component.of(cls.key, values)
            values = {"_target_": component.target, **component.parameters}
        if callable(values):
            raise InputError(
                f"{cls.key} takes a class, a Component or a dict with a _target_, since each fit builds a new "
                f"instance; got a {type(values).__name__}."
            )
        settings, parameters = cls._split(values)
        target = values.get("_target_")
        if target is not None and class_path(target) not in cls._default_paths():
            settings = dict.fromkeys(cls.ARGUMENTS) | settings
        return cls(**settings, target=target, parameters=parameters)

    def component(self) -> tuple[Component, Arguments]:
        """Return the class with its arguments, and those arguments that are optional.

        An argument is optional if it still has our default: nobody asked for it, so the class need not take it.
        """
        arguments = {name: getattr(self, name) for name in self.ARGUMENTS if getattr(self, name) is not None}
        optional = {name: value for name, value in arguments.items() if value == self._settings()[name].default}
        return Component(self.target or self._default_target, {**arguments, **self.parameters}), optional


@dataclass(frozen=True)
class HeadSettings(ClassSection):
    """The settings of the head and of its inputs.

    Args:
        branch_width: The width of each branch's first layer in the paper's head.
        hidden_width: The width of its hidden layer.
        branches: Use only these branches; by default, all that the pair stores.
        without: Leave these branches out.
        extra: Add `length` or `category` where the pair has them.
        target: Another `nn.Module`, as a class or its import path. It is built as `Head(inputs, outputs, ...)`.
        parameters: Its further arguments.
    """

    key = "head"
    _default_target = "router_heads.PaperHead"
    _other_paths = ("router_heads.training.networks.heads.PaperHead",)
    ARGUMENTS = ("branch_width", "hidden_width")
    branch_width: int = _setting(128, least=2)
    hidden_width: int = _setting(128, least=1)
    branches: tuple[str, ...] = _setting((), among=STORED + DERIVED)
    without: tuple[str, ...] = _setting((), among=STORED + DERIVED)
    extra: tuple[str, ...] = _setting((), among=DERIVED)


@dataclass(frozen=True)
class OptimizerSettings(ClassSection):
    """The settings of a fit's optimiser.

    Args:
        lr: The learning rate.
        weight_decay: The weight decay.
        target: Another class than AdamW, or its import path.
        parameters: Its further arguments.
    """

    key = "optimizer"
    _default_target = "torch.optim.AdamW"
    _other_paths = ("torch.optim.adamw.AdamW",)
    ARGUMENTS = ("lr", "weight_decay")
    lr: float = _setting(0.003)
    weight_decay: float = _setting(0.01)


# Keys of Lightning's Trainer that change what it shows or writes, and never a fit.
_DISPLAY_KEYS = {"enable_progress_bar", "enable_model_summary", "enable_checkpointing", "log_every_n_steps"}
_DISPLAY_KEYS |= {"profiler", "default_root_dir", "detect_anomaly", "devices"}


@dataclass(frozen=True)
class TrainerSettings(Section):
    """The settings of a fit's training loop.

    Args:
        batch_size: The rows in a training batch.
        max_epochs: The most epochs that a fit runs.
        patience: A fit stops this many epochs after its best one.
        criterion_budget: The best epoch has the highest mean validation metric over the budgets up to this one; 25
            gives Score25.
        precision: `32`, `64` or `bf16`.
        accelerator: `auto`, `cpu` or `cuda`.
        threads: The number of CPU threads; 0 leaves it to torch.
        group_memory_mb: The memory that a group's heads may take, by an estimate from their sizes.
        max_group_size: The most heads in a group.
        grouped: Whether fits may train together, in groups.
        parameters: Further arguments of Lightning's Trainer, such as `gradient_clip_val`.
    """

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
    grouped: bool = _setting(True, result=False)
    parameters: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        parameters = self._absorb_settings(self.parameters, self._settings())
        object.__setattr__(self, "parameters", {name: value for name, value in parameters.items() if value is not None})
        precision_aliases = {"32-true": "32", "64-true": "64", "bf16-mixed": "bf16"}
        object.__setattr__(self, "precision", precision_aliases.get(str(self.precision), self.precision))
        super().__post_init__()

    @classmethod
    def of(cls, values: Any) -> Self:
        """Return the settings for a config, whose other keys become arguments of Lightning's Trainer."""
        if isinstance(values, cls):
            return values
        settings, parameters = cls._split(values)
        return cls(**settings, parameters=parameters)

    def results(self) -> Arguments:
        """Return the result-changing settings, with the Trainer's arguments except those that only affect display."""
        trainer_arguments = {name: value for name, value in self.parameters.items() if name not in _DISPLAY_KEYS}
        return super().results() | trainer_arguments


@dataclass(frozen=True)
class LoggerSettings(Section):
    """The settings of where training curves are logged.

    Args:
        mode: The mode of W&B: `offline`, `online` or `none`.
        project: The W&B project.
        entity: The W&B user or team; empty for the default one.
        others: Further Lightning loggers, each a class or a `Component`.
    """

    key = "logger"
    mode: str = _setting("offline", among=("offline", "online", "none"))
    project: str = _setting("router-heads")
    entity: str = _setting("")
    others: Any = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "others", components_in(self.key, self.others))
        super().__post_init__()

    @classmethod
    def of(cls, values: Any) -> Self:
        """Return the settings for a config, or the settings themselves if they are ready.

        A config holds W&B's keys, named entries with a `_target_` each, or both; or it is itself one such entry. W&B is
        off if the config has entries and none of W&B's keys.
        """
        if isinstance(values, cls):
            return values
        wandb_settings, entries = cls._split(values)
        if values.get("_target_"):
            named = {
                name: entry for name, entry in entries.items() if isinstance(entry, Mapping) and "_target_" in entry
            }
            top_level = {name: value for name, value in values.items() if name not in named}
            return cls("none", others=[top_level, *named.values()])
        for name, entry in entries.items():
            if not isinstance(entry, Mapping | None):
                raise unknown("key", f"logger.{name}", [f"logger.{known}" for known in cls._settings()])
        if entries and not wandb_settings:
            wandb_settings = {"mode": "none"}
        return cls(**wandb_settings, others=entries)


@dataclass(frozen=True)
class ObjectiveSettings:
    """An objective with arguments, or a class of your own.

    Args:
        name: The name of a built-in objective, or the name that the tables give yours.
        target: The class or its import path. A built-in objective needs none.
        parameters: Its constructor's arguments.
    """

    name: str
    target: Any = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.target is not None:
            object.__setattr__(self, "target", class_path(self.target))
        object.__setattr__(self, "parameters", {key: python_value(value) for key, value in self.parameters.items()})

    @classmethod
    def of(cls, value: Any) -> "ObjectiveSettings":
        """Return the settings for a built-in objective's name, a class, a component, a config, or ready settings."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str):
            return cls(value)
        if isinstance(value, Mapping) and value.get("name") is not None:
            parameters = {key: item for key, item in arguments_in(value).items() if key != "name"}
            return cls(str(value["name"]), value.get("_target_"), parameters)
        component = Component.of("objective", value)
        return cls(objective_name(component.target), component.target, component.parameters)


def objective_name(target: str) -> str:
    """Return a class's name in tables: `my.AbsoluteGain` is `absolute_gain`, and our `GainMSE` is `gain`."""
    name = re.split("[.:]", target)[-1]
    if target.startswith("router_heads."):
        name = name.removesuffix("MSE").removesuffix("BCE")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def scheduler_in(value: Any) -> Component | None:
    """Return the scheduler that a config names, or None if the group is empty or its `_target_` is null."""
    if value is None or (isinstance(value, Mapping) and all(item is None for item in value.values())):
        return None
    return Component.of("scheduler", value)


@dataclass(frozen=True)
class Fit:
    """One head to train. Each group of settings may also be a dict, written as its Hydra config is.

    Args:
        pair: The name or folder of a pair, or of a pool.
        objective: A built-in objective's name, a subclass of `Objective`, or `ObjectiveSettings`.
        seed: The seed of the initial weights, the order of batches and whatever else is random in the fit.
        head: The head's `HeadSettings`.
        optimizer: The optimiser's `OptimizerSettings`.
        trainer: The training loop's `TrainerSettings`.
        scheduler: A learning-rate scheduler, as a `Component`. Its parameters may include Lightning's `interval`,
            `frequency` and `monitor`.
        callbacks: Lightning callbacks, each a class or a `Component`.
        small, large: The two models, if `pair` is a pool.
        split_seed: Fit on another blind split of the same rows, drawn with this seed.
        hold_out: With "category", that split keeps each category whole, so that test has only unseen ones.
    """

    pair: str | Path
    objective: str | ObjectiveSettings = "four_difference"
    seed: int = 2026
    head: HeadSettings = field(default_factory=HeadSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    scheduler: Component | None = None
    callbacks: tuple[Component, ...] = ()
    small: str | None = None
    large: str | None = None
    split_seed: int | None = None
    hold_out: str | None = None

    if TYPE_CHECKING:  # the constructor takes more forms than the fields then hold

        def __init__(
            self,
            pair: str | Path,
            objective: str | ObjectiveSettings | Part = ...,
            seed: int = ...,
            head: HeadSettings | Part = ...,
            optimizer: OptimizerSettings | Part = ...,
            trainer: TrainerSettings | Mapping[str, Any] = ...,
            scheduler: Part | None = ...,
            callbacks: Sequence[Part] | Part = ...,
            small: str | None = ...,
            large: str | None = ...,
            split_seed: int | None = ...,
            hold_out: str | None = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        normalised = {
            "seed": python_value(self.seed),
            "split_seed": None if self.split_seed is None else checked_seed(self.split_seed, "split_seed"),
            "objective": self.objective if isinstance(self.objective, str) else ObjectiveSettings.of(self.objective),
            "head": HeadSettings.of(self.head),
            "optimizer": OptimizerSettings.of(self.optimizer),
            "trainer": TrainerSettings.of(self.trainer),
            "scheduler": scheduler_in(self.scheduler),
            "callbacks": components_in("callbacks", self.callbacks),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)
        if self.hold_out not in (None, "category"):
            raise InputError(f"hold_out must be category or null; got {self.hold_out!r}.")

    @property
    def resplit(self) -> Resplit | None:
        """The split that `split_seed` and `hold_out` ask for, or None for the stored one."""
        if self.split_seed is None and self.hold_out is None:
            return None
        return Resplit(self.split_seed or 0, self.hold_out)

    @property
    def objective_settings(self) -> ObjectiveSettings:
        return ObjectiveSettings.of(self.objective)
