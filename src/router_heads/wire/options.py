"""An option is a model with its request settings. One model at a low and at a high effort is two options."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from router_heads.storage.typed import MismatchError, as_json, from_json
from router_heads.wire import chat

OPTION_COLUMN = "option"  # the field of a call in our logs that holds its option, as JSON text


@dataclass(frozen=True)
class Settings:
    """The fields that an option sets in each request of one protocol, and those that it removes."""

    set: dict[str, Any] = field(default_factory=dict, hash=False)
    drop: tuple[str, ...] = ()  # sorted; a dot leads into an object, as in `reasoning.summary`

    def __bool__(self) -> bool:
        return bool(self.set or self.drop)

    @property
    def words(self) -> str:
        """The settings as text for a message to the user."""
        parts = [f"set {json.dumps(self.set, sort_keys=True)}"] if self.set else []
        parts += [f"drop {json.dumps(self.drop)}"] if self.drop else []
        return " and ".join(parts) or "no `set` or `drop`"

    @property
    def touched_fields(self) -> list[str]:
        """The top-level fields of a request that the settings change."""
        return list(dict.fromkeys([*self.set, *(path.partition(".")[0] for path in self.drop)]))

    def applied(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of the request without the dropped fields, and with the set ones. Objects are merged."""
        sent = dict(request)
        for path in self.drop:
            sent = _without(sent, path.split("."))
        return _merged(sent, self.set)


@dataclass(frozen=True)
class Option:
    """A model with its settings. Logs record it, and exports carry it."""

    model: str  # what requests call the model
    # By protocol. An option with any settings serves only the protocols that are here, since it would answer the others
    # at an effort that nobody chose.
    settings: dict[str, Settings] = field(default_factory=dict, hash=False)

    @property
    def has_settings(self) -> bool:
        return bool(self.settings)

    def covers(self, protocol: str) -> bool:
        """Tell whether the option may serve a protocol: it has settings for it, or no settings at all."""
        return not self.settings or protocol in self.settings

    def on(self, protocol: str) -> Settings:
        """Return the option's settings for a protocol that it covers."""
        return self.settings[protocol] if self.settings else Settings()

    def agrees_with(self, other: "Option") -> bool:
        """Tell whether two options have the same settings. Either may cover more protocols than the other."""
        shared = self.settings.keys() & other.settings.keys()
        if self.settings and other.settings:
            return bool(shared) and all(self.settings[name] == other.settings[name] for name in shared)
        return self.settings == other.settings

    @property
    def text(self) -> str:
        """The option as the JSON text that a log holds. Equal options have equal texts."""
        return json.dumps(as_json(self), sort_keys=True)

    @classmethod
    def from_text(cls, text: Any) -> "Option | None":
        """Return the option that a log holds, or None if this is no option's text."""
        try:
            option: Option = from_json(cls, json.loads(text))
        except (MismatchError, TypeError, ValueError, RecursionError):
            return None
        return option

    @property
    def words(self) -> str:
        """The option's settings as text for a message to the user."""
        if self.settings.keys() <= {chat.NAME}:
            return self.on(chat.NAME).words
        return "; ".join(f"{settings.words} for {name}" for name, settings in self.settings.items())


def _without(fields: dict[str, Any], path: list[str]) -> dict[str, Any]:
    """Return the fields without the one at this path of nested keys. The input is not changed."""
    name, *inner_path = path
    if not inner_path:
        return {key: value for key, value in fields.items() if key != name}
    return fields | {name: _without(fields[name], inner_path)} if isinstance(fields.get(name), dict) else fields


def _merged(fields: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the fields with the settings written over them. Nested objects are merged."""
    merged = dict(fields)
    for name, value in settings.items():
        are_objects = isinstance(value, dict) and isinstance(fields.get(name), dict)
        merged[name] = _merged(fields[name], value) if are_objects else value
    return merged
