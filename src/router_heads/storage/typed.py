"""Converts our dataclasses to JSON's own types and back, checking each value against its field's annotation.

The small install has no validation library, so this module knows only the annotations that stored documents use:
`str`, `int`, `float`, `bool`, None, `Literal`, unions, lists, tuples, dicts, dataclasses and named tuples. `Any` and
`object` take any value. A member of a `Family` is stored with its `kind`.
"""

import inspect
import json
import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from router_heads.errors import DamagedError, InputError, listing
from router_heads.storage.families import Family
from router_heads.storage.text import printable

KeyPath = tuple[str | int, ...]  # the keys and positions that lead from a document's top to one of its values

_OMITTED = "omitted when None"
_SHOWN_CHARACTERS = 60
_UNIONS = (Union, UnionType)
_LISTS = (list, tuple, Sequence, Collection)
_DICTS = (dict, Mapping)
_SCALARS = {str: "a text", int: "a whole number", float: "a finite number", bool: "true or false", NoneType: "null"}


def optional() -> Any:
    """Return a dataclass field that defaults to None, and whose key is left out of the document while it is None."""
    return field(default=None, metadata={_OMITTED: True})


def _is_omitted(value: Any, spec: Field[Any]) -> bool:
    """Tell whether a dataclass's field is `optional()` and has no value."""
    return _OMITTED in spec.metadata and getattr(value, spec.name) is None


def as_json(value: Any) -> Any:
    """Return a value with its dataclasses and named tuples as dicts, however deep they lie."""
    if is_dataclass(value):
        present = [spec.name for spec in fields(value) if not _is_omitted(value, spec)]
        if isinstance(value, Family):
            present.insert(0, "kind")
        return {name: as_json(getattr(value, name)) for name in present}
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return value


class MismatchError(DamagedError):
    """A document holds a value that its dataclass does not allow. The message names the key, but not the file."""

    def __init__(self, path: KeyPath, fault: str) -> None:
        super().__init__(path, fault)
        self.path = path
        self.fault = fault

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:_SHOWN_CHARACTERS]}" for step in self.path)
        return f"{printable(''.join(steps)).removeprefix('.') or 'the document'} {self.fault}"


def from_json(kind: Any, value: Any) -> Any:
    """Return a JSON value as the type `kind`, or raise a `MismatchError` for the first part of it that does not fit.

    A whole number in a `float` field stays as it was stored, so that a digest of the document does not change.
    """
    return _read(kind, value, ())


def _read(kind: Any, value: Any, path: KeyPath) -> Any:
    """Return a JSON value as the type `kind`. `path` says where in the document it is, for errors."""
    if not _has_shape(kind, value):
        raise MismatchError(path, f"must be {_in_words(kind)}; got {_shown(value)}")
    origin = get_origin(kind) or kind
    type_arguments = get_args(kind)
    if origin in _UNIONS:
        return _read_one_of(type_arguments, value, path)
    if origin in _LISTS:
        items = _read_items(kind, value, path)
        return tuple(items) if origin is tuple else items
    if origin in _DICTS:
        key_kind, item_kind = type_arguments or (str, Any)
        return {_read(key_kind, key, (*path, key)): _read(item_kind, item, (*path, key)) for key, item in value.items()}
    if _is_record(kind):
        return _read_record(kind, value, path)
    return int(value) if kind is int else value


def _has_shape(kind: Any, value: Any) -> bool:
    """Return whether a value is of the right JSON type, without looking into a list or an object."""
    if kind is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max
    if kind is int:
        return _has_shape(float, value) and value == int(value)
    if kind in (str, bool, NoneType):
        return isinstance(value, kind)
    origin = get_origin(kind) or kind
    if origin is Literal:
        return any(type(value) is type(allowed) and value == allowed for allowed in get_args(kind))
    if origin in _UNIONS:
        return any(_has_shape(part, value) for part in get_args(kind))
    if origin in _LISTS:
        return isinstance(value, list | tuple) and _fixed_length(kind) in (None, len(value))
    if origin in _DICTS or _is_record(kind):
        return isinstance(value, dict)
    if kind in (Any, object):
        return True
    raise TypeError(f"A stored document cannot have a field of the type {kind!r}.")


def _fixed_length(kind: Any) -> int | None:
    """Return the length of a type such as `tuple[str, int]`, or None if the type allows any length."""
    parts = get_args(kind)
    return len(parts) if get_origin(kind) is tuple and ... not in parts else None


def _is_record(kind: Any) -> bool:
    """Tell whether a type is a dataclass or a named tuple."""
    return isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))


def _read_items(kind: Any, items: Sequence[Any], path: KeyPath) -> list[Any]:
    """Return a list's items, each as the type that the list or tuple annotation `kind` gives it."""
    type_arguments = get_args(kind) or (Any,)
    if type_arguments == (float,) and all(type(item) is float and math.isfinite(item) for item in items):
        return list(items)  # a shortcut for a predictor's weights, of which there may be a hundred thousand
    item_kinds = type_arguments if _fixed_length(kind) else [type_arguments[0]] * len(items)
    return [_read(item_kinds[index], item, (*path, index)) for index, item in enumerate(items)]


def _read_one_of(kinds: Sequence[Any], value: Any, path: KeyPath) -> Any:
    """Return the value as the first of a union's types that it fits.

    If it fits none, the fault that lies deepest is reported, since it comes from the type that came closest.
    """
    errors = []
    for kind in kinds:
        if _has_shape(kind, value):
            try:
                return _read(kind, value, path)
            except MismatchError as error:
                errors.append(error)
    raise max(errors, key=lambda error: len(error.path))


@cache
def _keys_of(kind: type) -> tuple[dict[str, Any], list[str]]:
    """Return the type of each key of a dataclass or a named tuple, and the keys that have no default."""
    hints = get_type_hints(kind)
    arguments = inspect.signature(kind).parameters
    required = [name for name, argument in arguments.items() if argument.default is argument.empty]
    return {name: hints[name] for name in arguments}, required


def _read_record(kind: Any, value: dict[str, Any], path: KeyPath) -> Any:
    """Build a dataclass or named tuple from a JSON object, and refuse unknown or missing keys.

    For a `Family`, the object's key `kind` selects the class.
    """
    if issubclass(kind, Family):
        members = kind.members()
        name = value.get("kind")
        if not (isinstance(name, str) and name in members):
            allowed = f"one of {', '.join(map(_shown, members))}, or a kind whose file is added to {kind.package}"
            raise MismatchError((*path, "kind"), f"must be {allowed}; got {_shown(name)}")
        kind = members[name]
        value = {key: item for key, item in value.items() if key != "kind"}
    kinds, required = _keys_of(kind)
    for key in value:
        if key not in kinds:
            raise MismatchError(path, f"has the unknown key {listing([key])}; its keys are {listing(kinds, 30)}")
    for key in required:
        if key not in value:
            raise MismatchError(path, f"lacks the key {key!r}, which must be {_in_words(kinds[key])}")
    arguments = {key: _read(kinds[key], item, (*path, key)) for key, item in value.items()}
    try:
        return kind(**arguments)
    except InputError as error:  # raised by the class's own checks
        raise MismatchError(path, f"is refused: {str(error).rstrip('.')}") from None


def _in_words(kind: Any) -> str:
    """Describe a type for an error message, as in "a whole number or null"."""
    origin = get_origin(kind) or kind
    if origin is Literal:
        return f"one of {', '.join(map(_shown, get_args(kind)))}"
    if origin in _UNIONS:
        return " or ".join(dict.fromkeys(map(_in_words, get_args(kind))))
    if origin in _LISTS:
        return f"a list of {_fixed_length(kind)} values" if _fixed_length(kind) else "a list"
    if kind in (Any, object):
        return "any value"
    return _SCALARS.get(kind, "an object")


def _shown(value: Any) -> str:
    """Return the start of a value as JSON writes it, which escapes control characters."""
    text = json.dumps(value, default=repr)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
