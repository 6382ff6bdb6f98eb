"""Turns an objective's settings into its module, and tells what sets it apart."""

import inspect
import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from router_heads.errors import InputError, unknown
from router_heads.runs.classes import import_class, is_users, keyword_defaults, source_digest
from router_heads.runs.component import Arguments, class_path
from router_heads.runs.identity import Changes
from router_heads.runs.settings import ObjectiveSettings
from router_heads.runs.stored_settings import StoredObjective
from router_heads.training.direct import Direct
from router_heads.training.module import Objective
from router_heads.training.objectives import BUILT_IN

NAMED = BUILT_IN | {"direct": Direct}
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


def _objective_class(path: str) -> type[Objective]:
    found = import_class("objective", path)
    if not (isinstance(found, type) and issubclass(found, Objective)):
        raise InputError(f"{path!r} is not a subclass of router_heads.Objective.")
    for method in ("target", "loss", "score"):
        if getattr(found, method) is getattr(Objective, method):
            raise InputError(f"The objective {path!r} does not define {method}().")
    return found


@dataclass(frozen=True)
class ObjectiveDefinition:
    name: str
    kind: type[Objective]
    parameters: Arguments  # every argument, defaults included
    changes: Changes
    source: str | None  # a digest, if the class is a user's

    def build(self, **chosen: Any) -> Objective:
        try:
            return self.kind(**self.parameters | chosen)
        except (TypeError, ValueError) as error:
            raise InputError(f"The objective {self.name!r} refuses its settings: {error}") from None

    def stored(self) -> StoredObjective:
        return StoredObjective(self.name, class_path(self.kind), self.parameters, self.source)

    @property
    def training_key(self) -> Hashable:
        """Equal for objectives that train identically. A user's class may override helpers, so it stands alone."""
        trained = {key: value for key, value in self.parameters.items() if key not in self.kind.score_parameters}
        methods: Any = self.kind if is_users(self.kind) else (self.kind.target, self.kind.loss, self.kind.outputs)
        return methods, json.dumps(trained, sort_keys=True)


def define(settings: ObjectiveSettings) -> ObjectiveDefinition:
    if settings.name in RESERVED and settings.target:
        raise InputError(f"The name {settings.name!r} belongs to a built-in router. Give the objective another.")
    if settings.target is None and settings.name not in NAMED:
        raise InputError(f"{unknown('objective', settings.name, NAMED)} Name your own by its class, or with a target.")
    kind: Any = _objective_class(settings.target) if settings.target else NAMED[settings.name]
    defaults = keyword_defaults(kind.__init__, skip=1)
    refused = [key for key in settings.parameters if key not in defaults]
    if refused:
        raise unknown("key", f"objective.{refused[0]}", [f"objective.{name}" for name in defaults])
    parameters = {key: value for key, value in defaults.items() if value is not inspect.Parameter.empty}
    for key, value in settings.parameters.items():
        means_float = type(value) is int and type(defaults[key]) is not int and not is_users(kind)
        parameters[key] = float(value) if means_float else value
    changes = {key: value for key, value in parameters.items() if value != defaults[key]}
    source = source_digest(kind, Objective) if is_users(kind) else None
    if source:
        changes["source"] = source
    elif kind is not NAMED.get(settings.name):
        changes["class"] = kind.__name__
    return ObjectiveDefinition(settings.name, kind, parameters, changes, source)
