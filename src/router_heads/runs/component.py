"""A class that a fit uses, named as Hydra names it: an import path and the constructor's arguments."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from router_heads.errors import InputError
from router_heads.storage.documents import python_value

Arguments = dict[str, Any]  # of the constructor of a class that a user may choose, in JSON's types


def class_path(target: Any) -> str:
    """`module.Class`, from a class or from that path itself."""
    if isinstance(target, type):
        return f"{target.__module__}.{target.__qualname__}"
    if not isinstance(target, str) or not target:
        raise InputError(f"A target is a class or its import path, such as 'torch.optim.SGD'; got {target!r}.")
    return target


def stored_value(name: str, value: Any) -> Any:
    """An argument in JSON's types, since it is stored with the run and tells it from others."""
    value = python_value(value)
    if isinstance(value, Mapping):
        return {str(key): stored_value(f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [stored_value(name, item) for item in value]
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"{name} must be a number, a text, or a list or dict of these; got a {type(value).__name__}. "
            "Name an object as {'_target_': 'module.Class', ...}."
        )
    return value


@dataclass(frozen=True)
class Component:
    """A scheduler, a callback or a logger.

    Args:
        target: The class, or its import path.
        parameters: Arguments of its constructor. A dict with a `_target_` among them is built first.
    """

    target: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", class_path(self.target))
        object.__setattr__(self, "parameters", stored_value(self.target, self.parameters))

    def __hash__(self) -> int:
        return hash((self.target, json.dumps(self.parameters, sort_keys=True)))

    @classmethod
    def of(cls, key: str, value: Any) -> "Component":
        """From a component, a class, an import path, or a config with a `_target_`."""
        if isinstance(value, Component):
            return value
        if isinstance(value, type) or (isinstance(value, str) and "." in value):
            return cls(value)
        if isinstance(value, Mapping) and value.get("_target_"):
            return cls(value["_target_"], arguments_in(value))
        if isinstance(value, Mapping | str):
            raise InputError(f"{key} needs a _target_, the import path of its class; got {value!r}.")
        raise InputError(
            f"{key} takes a class with its arguments, as Component(MyClass, {{...}}), since each fit builds its own "
            f"and is stored with them; got a {type(value).__name__}."
        )


def arguments_in(config: Mapping[str, Any]) -> Arguments:
    """A config without Hydra's own keys. We always build a component late, so `_partial_` changes nothing."""
    return {key: value for key, value in config.items() if key not in ("_target_", "_partial_", "_convert_")}


def components_in(key: str, values: Any) -> tuple[Component, ...]:
    """From a list, or from a config group in which each entry has a name. A null entry is switched off."""
    if values is None:
        return ()
    if isinstance(values, Mapping) and "_target_" not in values:
        return tuple(Component.of(f"{key}.{name}", value) for name, value in values.items() if value is not None)
    if isinstance(values, list | tuple):
        return tuple(Component.of(key, value) for value in values)
    return (Component.of(key, values),)
