"""From a component to its class: imported, checked against its arguments, and told apart from others."""

import inspect
import json
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import router_heads
from router_heads.errors import InputError, unknown
from router_heads.runs.component import Arguments, Component
from router_heads.runs.identity import Changes
from router_heads.runs.stored_settings import StoredClass
from router_heads.storage.digests import digest
from router_heads.storage.process import importing_from_working_directory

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


def is_ours(path: str) -> bool:
    return path.startswith("router_heads.")


def is_users(kind: Any) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def import_class(what: str, path: str) -> Any:
    try:
        with importing_from_working_directory():
            found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"The {what}'s class {path!r} cannot be imported: {error}.") from None
    if not callable(found):
        raise InputError(f"The {what}'s target {path!r} is not a class.")
    return found


@cache
def source_digest(kind: Any, root: type = object) -> str:
    """Of the whole modules that define a user's class and its bases under `root`, since it may call their functions."""
    bases = [base for base in getattr(kind, "__mro__", ()) if issubclass(base, root) and is_users(base)] or [kind]
    try:
        return digest([kind.__qualname__, *(inspect.getsource(inspect.getmodule(base) or base) for base in bases)])[:8]
    except (OSError, TypeError):
        raise InputError(f"{kind.__name__} must be defined in a file, to identify its runs.") from None


def keyword_defaults(kind: Any, skip: int = 0) -> Arguments:
    """Each named argument after the first `skip`, with its default or `inspect.Parameter.empty`."""
    arguments = list(inspect.signature(kind).parameters.values())[skip:]
    return {a.name: a.default for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)}


def built(arguments: Mapping[str, Any]) -> Arguments:
    """The arguments, with an object in place of each config that has a `_target_`."""
    if '"_target_"' not in json.dumps(arguments):
        return dict(json.loads(json.dumps(arguments)))
    from hydra.utils import instantiate

    return dict(instantiate(dict(arguments), _convert_="all"))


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
        ours: Collection[str] = (),
        identified: bool = True,
    ) -> "ComponentBuilder":
        """`supplied` counts the leading arguments that a fit passes, and `ours` names keys that the class never gets.

        An `optional` argument is dropped if the class does not take it; any other is refused. A class that is not
        `identified` has no say in a run's identity.
        """
        kind = import_class(key, component.target)
        if isinstance(kind, type) and not issubclass(kind, base):
            raise InputError(f"The {key} {component.target} is not a subclass of Lightning's {base.__name__}.")
        defaults = keyword_defaults(kind, supplied)
        takes_any = any(a.kind == a.VAR_KEYWORD for a in inspect.signature(kind).parameters.values())
        arguments = {name: v for name, v in component.parameters.items() if name in defaults or name not in optional}
        refused = [] if takes_any else [name for name in arguments if name not in {*defaults, *ours}]
        if refused:
            raise unknown(f"key of {kind.__name__},", f"{key}.{refused[0]}", [f"{key}.{name}" for name in defaults])
        changed = {name: value for name, value in arguments.items() if not _is_default(value, defaults, name)}
        source = source_digest(kind) if identified and is_users(kind) else None
        return cls(key, _public_path(kind, component.target), arguments, changed, source)

    @property
    def name(self) -> str:
        """A library's class by its own name, so that every path to it gives the same run."""
        return f"{self.target}#{self.source}" if self.source else self.target.rpartition(".")[2]

    def build(self, *supplied: Any, **more: Any) -> Any:
        try:
            return import_class(self.key, self.target)(*supplied, **built(self.arguments) | more)
        except (TypeError, ValueError, ImportError) as error:
            raise InputError(f"The {self.key} {self.target} cannot be built: {error}") from None

    def changes(self) -> Changes:
        """For a run's identity."""
        return {self.key: self.name, **{f"{self.key}.{name}": value for name, value in self.changed.items()}}

    def stored(self) -> StoredClass:
        return StoredClass(self.target, self.arguments, self.source)


def _public_path(kind: Any, path: str) -> str:
    """A class of ours is stored under its public name, which stays wherever the class moves."""
    return f"router_heads.{kind.__name__}" if is_ours(kind.__module__) and kind.__name__ in dir(router_heads) else path


def _is_default(value: Any, defaults: Mapping[str, Any], name: str) -> bool:
    default = defaults.get(name, inspect.Parameter.empty)
    return bool(value == (list(default) if isinstance(default, tuple) else default))
