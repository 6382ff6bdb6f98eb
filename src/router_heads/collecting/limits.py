"""The limits of a log's models, kept beside it, since a model that has no line yet has nowhere else to keep its own."""

import json
from collections.abc import Mapping
from pathlib import Path

from router_heads.errors import InputError
from router_heads.storage.atomic import write_file


class LimitsFile:
    """A hidden file beside the `journal`. It does not outlive that, and exists only while a limit needs it."""

    def __init__(self, journal: Path) -> None:
        self._path = journal.with_name(f".{journal.name}.limits")
        self._has_journal = journal.exists()

    def read(self) -> dict[str, int]:
        if not (self._has_journal and self._path.exists()):
            return {}
        try:
            return {model: int(limit) for model, limit in json.loads(self._path.read_bytes()).items()}
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{self._path} should hold models' limits. Delete it, and give --limit again.") from None

    def write(self, limits: Mapping[str, int]) -> None:
        if limits:
            write_file(self._path, json.dumps(limits))
        else:
            self._path.unlink(missing_ok=True)
