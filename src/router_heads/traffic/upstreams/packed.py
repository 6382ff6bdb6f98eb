"""JSON that is kept as its bytes, since a long chat takes up to ten times the memory as Python's objects."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Part = bytes | memoryview
_LINE_BREAKS = "\x85\u2028\u2029"  # which JSON allows in a string, and some readers of a log take for a line's end


@dataclass(frozen=True)
class Packed:
    """One member of a request or of a log's line, as pieces of JSON. `json_parts` writes it without a copy."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, value: Any) -> "Packed":
        """Return a value as compact JSON in UTF-8, with every kind of line break escaped."""
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        content = text.encode(errors="backslashreplace")  # half of a surrogate pair becomes its escape in JSON
        for character in _LINE_BREAKS:
            content = content.replace(character.encode(), b"\\u%04x" % ord(character))
        return cls((content,))

    def unpacked(self) -> Any:
        """Parse the JSON, and return the value."""
        return json.loads(b"".join(self.parts))


def with_unpacked(document: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return a copy of an object in which these members are not packed."""
    return {**document} | {name: document[name].unpacked() for name in names if isinstance(document.get(name), Packed)}


def extended(items: Sequence[Any] | Packed, more: list[Any]) -> list[Any] | Packed:
    """Return a list, packed or not, with more items at its end. Neither list may be empty."""
    if not isinstance(items, Packed):
        return [*items, *more]
    *first_parts, last_part = items.parts
    # Join the two lists' JSON with a comma, without the first one's "]" and the second one's "[".
    return Packed((*first_parts, memoryview(last_part)[:-1], b",", json.dumps(more).encode()[1:]))


def preceded(first: list[Any], items: Packed) -> Packed:
    """Return a packed list with more items at its start. `items` may not be empty."""
    if not first:
        return items
    first_part, *last_parts = items.parts
    # Join the two lists' JSON with a comma, without the first one's "]" and the second one's "[".
    return Packed((memoryview(Packed.of(first).parts[0])[:-1], b",", memoryview(first_part)[1:], *last_parts))


def json_parts(document: Mapping[str, Any]) -> list[Part]:
    """Return the JSON of an object in pieces. It must have a member that is not packed."""
    plain = {name: value for name, value in document.items() if not isinstance(value, Packed)}
    content = json.dumps(plain).encode()
    if len(plain) == len(document):
        return [content]
    parts: list[Part] = [content[:-1]]  # without its closing brace
    for name, value in document.items():
        if isinstance(value, Packed):
            parts += [b", %s: " % json.dumps(name).encode(), *value.parts]
    return [*parts, b"}"]
