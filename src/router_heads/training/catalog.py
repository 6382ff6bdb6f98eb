"""Turns an objective's settings into its module, and tells what sets it apart."""

import importlib
import inspect
import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

from router_heads.errors import InputError, unknown
from router_heads.runs.settings import ObjectiveSettings
from router_heads.storage.digests import digest
from router_heads.training.more_objectives import MORE
from router_heads.training.objectives import PUBLISHED, Objective

BUILT_IN = PUBLISHED | MORE
# Other routers stand under these names in the same tables.
RESERVED = (
    "confidence",
    "margin",
    "entropy",
    "category",
    "length",
    "ridge",
    "knn",
    "boosting",
    "random",
    "recommended",
    "never",
    "always",
)


def is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("router_heads.")


def _import_class(path: str) -> type[Objective]:
    module, _, name = path.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"The objective's class {path!r} cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, Objective)):
        raise InputError(f"{path!r} is not a subclass of router_heads.Objective.")
    for method in ("target", "loss", "score"):
        if getattr(found, method) is getattr(Objective, method):
            raise InputError(f"The objective {path!r} does not define {method}().")
    return found


@cache
def _source_digest(kind: Any) -> str:
    """Of the whole modules that define a user's class, since it may call their other functions."""
    own = [base for base in kind.__mro__ if issubclass(base, Objective) and not is_ours(base)]
    try:
        return digest([kind.__qualname__, *(inspect.getsource(inspect.getmodule(base) or base) for base in own)])[:8]
    except (OSError, TypeError):
        raise InputError(f"The objective {kind.__name__} must be defined in a file, to identify its runs.") from None


@dataclass(frozen=True)
class Definition:
    name: str
    kind: type[Objective]
    parameters: dict[str, Any]  # every argument, defaults included
    changes: dict[str, Any]  # for the run's identity

    def build(self, **chosen: Any) -> Objective:
        try:
            return self.kind(**self.parameters | chosen)
        except (TypeError, ValueError) as error:
            raise InputError(f"The objective {self.name!r} refuses its settings: {error}") from None

    def settings(self) -> dict[str, Any]:
        target = f"{self.kind.__module__}.{self.kind.__qualname__}"
        return {
            "name": self.name,
            "target": target,
            "parameters": self.parameters,
            "source": self.changes.get("source"),
        }

    @property
    def training_key(self) -> Hashable:
        """Equal for objectives that train identically. A user's class may override helpers, so it stands alone."""
        trained = {key: value for key, value in self.parameters.items() if key not in self.kind.score_parameters}
        methods: Any = (self.kind.target, self.kind.loss, self.kind.outputs) if is_ours(self.kind) else self.kind
        return methods, json.dumps(trained, sort_keys=True)


def define(settings: ObjectiveSettings) -> Definition:
    if settings.name in RESERVED and settings.target:
        raise InputError(f"The name {settings.name!r} belongs to a built-in router. Give the objective another.")
    if settings.target is None and settings.name not in BUILT_IN:
        raise unknown("objective", settings.name, BUILT_IN)
    kind: Any = _import_class(settings.target) if settings.target else BUILT_IN[settings.name]
    arguments = inspect.signature(kind).parameters.values()
    defaults = {a.name: a.default for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)}
    for key in settings.parameters.keys() - defaults.keys():
        raise unknown("key", f"objective.{key}", [f"objective.{name}" for name in defaults])
    parameters = {key: value for key, value in defaults.items() if value is not inspect.Parameter.empty}
    for key, value in settings.parameters.items():
        parameters[key] = (
            float(value) if type(value) is int and type(defaults[key]) is not int and is_ours(kind) else value
        )
    changes = {key: value for key, value in parameters.items() if value != defaults[key]}
    if not is_ours(kind):
        changes["source"] = _source_digest(kind)
    elif kind is not BUILT_IN.get(settings.name):
        changes["class"] = kind.__name__
    return Definition(settings.name, kind, parameters, changes)


def stored_definition(stored: dict[str, Any]) -> Definition:
    """The objective of a stored run, if its code is still what it was."""
    definition = define(ObjectiveSettings(stored["name"], stored["target"], stored["parameters"]))
    if definition.changes.get("source") != stored["source"]:
        raise InputError(f"The source of {stored['target']} has changed since they were fitted.")
    return definition
