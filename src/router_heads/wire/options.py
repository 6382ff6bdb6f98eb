"""An option is a model with its request settings. One model at a low and at a high effort is two options."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OPTION_COLUMN = "option"  # the field of a call in our logs that holds its option, as JSON text


@dataclass(frozen=True)
class Option:
    """What an upstream's `model`, `set` and `drop` say. Logs record it, and exports carry it."""

    model: str  # what requests call the model
    set: dict[str, Any] = field(default_factory=dict, hash=False)
    drop: tuple[str, ...] = ()  # sorted; a dot leads into an object, as in `reasoning.summary`

    @property
    def has_settings(self) -> bool:
        return bool(self.set or self.drop)

    @property
    def text(self) -> str:
        """The option as a log holds it. Equal options have equal texts."""
        return json.dumps({"model": self.model, "set": self.set, "drop": self.drop}, sort_keys=True)

    @property
    def words(self) -> str:
        """The settings as a message shows them."""
        parts = [f"set {json.dumps(self.set, sort_keys=True)}"] if self.set else []
        parts += [f"drop {json.dumps(self.drop)}"] if self.drop else []
        return " and ".join(parts) or "no `set` or `drop`"

    @property
    def touched_fields(self) -> list[str]:
        """The top-level fields of a request that it changes."""
        return list(dict.fromkeys([*self.set, *(path.partition(".")[0] for path in self.drop)]))

    def applied(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of the request without the dropped fields, and with the set ones. Objects are merged."""
        sent = dict(request)
        for path in self.drop:
            sent = _without(sent, path.split("."))
        return _merged(sent, self.set)


def _without(fields: dict[str, Any], path: list[str]) -> dict[str, Any]:
    name, *inner = path
    if not inner:
        return {key: value for key, value in fields.items() if key != name}
    return fields | {name: _without(fields[name], inner)} if isinstance(fields.get(name), dict) else fields


def _merged(fields: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(fields)
    for name, value in settings.items():
        are_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
        merged[name] = _merged(fields[name], value) if are_objects else value
    return merged
