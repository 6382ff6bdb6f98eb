"""Whether the code of a stored run is still what it was. For built-in classes this imports nothing."""

from collections.abc import Mapping
from typing import Any

from router_heads.errors import InputError
from router_heads.runs.classes import import_class, source_digest


def require_current(settings: Mapping[str, Any]) -> None:
    """`settings` is a run's `settings.json`. Only its objective and its head are needed to evaluate it."""
    for part in ("objective", "head"):
        stored = settings[part]
        if not stored.get("source"):
            continue
        root: type = object
        if part == "objective":
            from router_heads.training.module import Objective

            root = Objective
        if source_digest(import_class(part, stored["target"]), root) != stored["source"]:
            raise InputError(f"The source of {stored['target']} has changed since they were fitted.")
