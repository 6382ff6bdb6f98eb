"""The classes that a fit uses, named as Hydra names them: an import path and the constructor's arguments.

A `Component` is what a user gives. A `ComponentBuilder` has imported its class, checked its arguments and noted what
it adds to a run's identity, and a `StoredClass` is what a run keeps of it.
"""

import inspect
import json
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import router_heads
from router_heads.errors import InputError, unknown
from router_heads.storage.digests import digest
from router_heads.storage.documents import python_value
from router_heads.storage.process import importing_from_working_directory

Arguments = dict[str, Any]  # of the constructor of a class that a user may choose, in JSON's types
Changes = dict[str, object]  # each result-changing setting that differs from its default, under its config key

# A new version of one of these leaves runs as they are. Other code is a user's, and editing it makes new runs.
_LIBRARIES = (
    "router_heads",
    "torch",
    "pytorch_lightning",
    "lightning_fabric",
    "torchmetrics",
    "builtins",
    "abc",
    "typing",
)


def class_path(target: Any) -> str:
    """Return `module.Class` for a class, or for that path itself."""
    if isinstance(target, type):
        return f"{target.__module__}.{target.__qualname__}"
    if not isinstance(target, str) or not target:
        raise InputError(f"A target is a class or its import path, such as 'torch.optim.SGD'; got {target!r}.")
    return target


def stored_value(name: str, value: Any) -> Any:
    """Return an argument in JSON's types, since it is stored with the run and is part of its identity."""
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
    """A class with its constructor's arguments, for a scheduler, a callback or a logger.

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
        """Return the component for a class, an import path, a config with a `_target_`, or a ready component."""
        if isinstance(value, Component):
            return value
        if isinstance(value, type) or (isinstance(value, str) and "." in value):
            return cls(value)
        if isinstance(value, Mapping) and value.get("_target_"):
            return cls(value["_target_"], arguments_in(value))
        if isinstance(value, Mapping | str):
            raise InputError(f"{key} needs a _target_, the import path of its class; got {value!r}.")
        raise InputError(
            f"{key} takes a class with its arguments, as Component(MyClass, {{...}}), since each fit builds a new "
            f"instance and stores the arguments; got a {type(value).__name__}."
        )


def arguments_in(config: Mapping[str, Any]) -> Arguments:
    """Return a config without Hydra's special keys. We always build a component late, so `_partial_` has no effect."""
    return {key: value for key, value in config.items() if key not in ("_target_", "_partial_", "_convert_")}


def components_in(key: str, values: Any) -> tuple[Component, ...]:
    """Return the components of a list, or of a config group whose entries have names. A null entry is left out."""
    if values is None:
        return ()
    if isinstance(values, Mapping) and "_target_" not in values:
        return tuple(Component.of(f"{key}.{name}", value) for name, value in values.items() if value is not None)
    if isinstance(values, list | tuple):
        return tuple(Component.of(key, value) for value in values)
    return (Component.of(key, values),)


def is_ours(path: str) -> bool:
    """Return whether an import path leads into this package."""
    return path.startswith("router_heads.")


def is_users(kind: Any) -> bool:
    """Return whether a class is the user's code, which is anything outside `_LIBRARIES`."""
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def import_class(what: str, path: str) -> Any:
    """Import a class or another callable, also from the working directory. `what` names its role in errors."""
    try:
        with importing_from_working_directory():
            imported = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"The {what}'s class {path!r} cannot be imported: {error}.") from None
    if not callable(imported):
        raise InputError(f"The {what}'s target {path!r} is not a class.")
    return imported


@cache
def source_digest(kind: Any, root: type = object) -> str:
    """Return a digest of the modules that define a user's class and its bases under `root`.

    Each whole module counts, since the class may call their functions.
    """
    bases = [base for base in getattr(kind, "__mro__", ()) if issubclass(base, root) and is_users(base)] or [kind]
    try:
        return digest([kind.__qualname__, *(inspect.getsource(inspect.getmodule(base) or base) for base in bases)])[:8]
    except (OSError, TypeError):
        raise InputError(f"{kind.__name__} must be defined in a file, to identify its runs.") from None


def keyword_defaults(kind: Any, skip: int = 0) -> Arguments:
    """Return each named argument after the first `skip`, with its default or `inspect.Parameter.empty`."""
    arguments = list(inspect.signature(kind).parameters.values())[skip:]
    return {
        argument.name: argument.default
        for argument in arguments
        if argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
    }


def built(arguments: Mapping[str, Any]) -> Arguments:
    """Return the arguments, with an object in place of each config that has a `_target_`."""
    if '"_target_"' not in json.dumps(arguments):
        return dict(json.loads(json.dumps(arguments)))
    from hydra.utils import instantiate

    return dict(instantiate(dict(arguments), _convert_="all"))


@dataclass(frozen=True)
class StoredClass:
    """A component as a run's settings hold it."""

    target: str
    parameters: Arguments
    source: str | None  # a digest, if the class is a user's


@dataclass(frozen=True)
class ComponentBuilder:
    """A checked component. It holds no class, so it can be sent to a worker."""

    key: str  # of its config group
    target: str
    arguments: Arguments
    changed: Arguments  # the arguments that differ from the class's own defaults
    source: str | None  # a digest, if the class is a user's

    @classmethod
    def of(
        cls,
        key: str,
        component: Component,
        *,
        base: type = object,
        supplied: int = 0,
        optional: Collection[str] = (),
        reserved: Collection[str] = (),
        identified: bool = True,
    ) -> "ComponentBuilder":
        """Import a component's class, check its arguments, and return its builder.

        `key` is its config group, and `base` a class that it must derive from. `supplied` counts the leading arguments
        that a fit passes, and `reserved` names keys that are allowed but never reach the class. An `optional` argument
        is dropped if the class does not take it; any other is refused. A class that is not `identified` is no part of a
        run's identity.
        """
        kind = import_class(key, component.target)
        if isinstance(kind, type) and not issubclass(kind, base):
            raise InputError(f"The {key} {component.target} is not a subclass of Lightning's {base.__name__}.")
        defaults = keyword_defaults(kind, supplied)
        takes_kwargs = any(
            parameter.kind == parameter.VAR_KEYWORD for parameter in inspect.signature(kind).parameters.values()
        )
        arguments = {name: v for name, v in component.parameters.items() if name in defaults or name not in optional}
        refused = [] if takes_kwargs else [name for name in arguments if name not in {*defaults, *reserved}]
        if refused:
            raise unknown(f"key of {kind.__name__},", f"{key}.{refused[0]}", [f"{key}.{name}" for name in defaults])
        changed = {name: value for name, value in arguments.items() if not _is_default(value, defaults, name)}
        source = source_digest(kind) if identified and is_users(kind) else None
        return cls(key, _public_path(kind, component.target), arguments, changed, source)

    @property
    def name(self) -> str:
        """The class's name in a run's identity: the path and source digest of a user's class, or else its bare name.

        A library's class goes by its bare name, so that every import path to it gives the same run.
        """
        return f"{self.target}#{self.source}" if self.source else self.target.rpartition(".")[2]

    def build(self, *supplied: Any, **overrides: Any) -> Any:
        """Return a new instance, with `supplied` as its leading arguments and `overrides` on top of the stored ones."""
        try:
            return import_class(self.key, self.target)(*supplied, **built(self.arguments) | overrides)
        except (TypeError, ValueError, ImportError) as error:
            raise InputError(f"The {self.key} {self.target} cannot be built: {error}") from None

    def changes(self) -> Changes:
        """Return what differs from the defaults, for a run's identity."""
        return {self.key: self.name, **{f"{self.key}.{name}": value for name, value in self.changed.items()}}

    def stored(self) -> StoredClass:
        return StoredClass(self.target, self.arguments, self.source)


def _public_path(kind: Any, path: str) -> str:
    """Return the path to store. A class of ours gets its public name, which stays wherever the class moves."""
    return f"router_heads.{kind.__name__}" if is_ours(kind.__module__) and kind.__name__ in dir(router_heads) else path


def _is_default(value: Any, defaults: Mapping[str, Any], name: str) -> bool:
    """Return whether an argument has its default value. A default tuple is compared as the list that JSON makes it."""
    default = defaults.get(name, inspect.Parameter.empty)
    return bool(value == (list(default) if isinstance(default, tuple) else default))
