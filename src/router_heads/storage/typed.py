"""Between our dataclasses and JSON's own types. A deployment has no library for this, so it stays small."""

from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

_OMITTED = "omitted when None"
_hints = cache(get_type_hints)


def optional() -> Any:
    """A field whose key a document has only when there is a value."""
    return field(default=None, metadata={_OMITTED: True})


def _is_omitted(value: Any, spec: Field[Any]) -> bool:
    return _OMITTED in spec.metadata and getattr(value, spec.name) is None


def as_json(value: Any) -> Any:
    """Dataclasses and named tuples as dicts, however deep they lie."""
    if is_dataclass(value):
        present = [spec.name for spec in fields(value) if not _is_omitted(value, spec)]
        return {name: as_json(getattr(value, name)) for name in present}
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return value


def from_json(kind: Any, value: Any) -> Any:
    """`value` as the type `kind`. Raises KeyError, TypeError or AttributeError if it has another shape."""
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin is UnionType:
        first = next(part for part in parts if part is not NoneType)
        return None if value is None else from_json(first, value)
    if origin is list:
        return [from_json(parts[0], item) for item in value]
    if origin is dict:
        return {key: from_json(parts[1], item) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{name: from_json(hints[name], item) for name, item in value.items()})
    return value
