"""Files of JSON Lines that grow a line at a time."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from router_heads.errors import InputError
from router_heads.storage.atomic import write_file
from router_heads.storage.documents import parse_json

# The key that marks each line of the server's log of decisions, and its value. Import reads what the server writes.
DECISION_MARKER = "router_log"
DECISION_VERSION = 1
# The values of a line's `arm` under a canary.
PLAN_ARM = "plan"
CONTROL_ARM = "reference"

Line = dict[str, Any]  # JSON


def encoded(line: Mapping[str, Any]) -> bytes:
    """Return a line's bytes. Half of a surrogate pair, which UTF-8 cannot hold, stays escaped as in JSON."""
    return json.dumps(line, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n"


def write_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    """Write a whole JSON Lines file atomically."""
    write_file(path, b"".join(map(encoded, lines)))


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """Lock a file for the block, since two commands on one file would pay for each call twice."""
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another command is writing {path}. Wait for it to end.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


class Journal:
    """A growing file of results that were paid for or took long, so that a stopped command can resume.

    Each of its lines starts with the key `marker`, whose value is a version.
    """

    def __init__(self, path: Path, marker: str, version: int) -> None:
        self.path = path
        self._marker = marker
        self._version = version
        self.lines = list(self._read()) if path.exists() else []

    def _read(self) -> Iterator[Line]:
        """Yield the file's lines, but skip a last one that a full disk or a crash left unfinished."""
        opening = f'{{"{self._marker}"'.encode()
        with open(self.path, "rb") as file:
            for number, content in enumerate(file, 1):
                is_torn = not content.endswith((b"\n", b"}")) and opening.startswith(content[: len(opening)])
                if content.strip() and not is_torn:
                    yield self._parsed(content, f"{self.path}, line {number}")

    def _parsed(self, content: bytes, place: str) -> Line:
        """Parse one line, and refuse one that lacks this journal's marker or has another version."""
        if f'"{self._marker}"'.encode() not in content:
            raise InputError(f"{place} was not written by this command, so the file is left alone. Name another.")
        line = parse_json(content.decode("utf-8-sig", errors="replace"), place)
        if not isinstance(line, dict) or line.get(self._marker) != self._version:
            raise InputError(f"{place} was edited, or written by a later release of router-heads.")
        return line

    def rewrite(self, lines: Iterable[Line]) -> None:
        """Replace all lines. Call it before the first `append`, which could otherwise follow an unfinished line."""
        self.lines = list(lines)
        write_lines(self.path, self.lines)

    def append(self, fields: Mapping[str, Any]) -> None:
        """Add a line with these fields, and return once it is on the disk."""
        self.lines.append({self._marker: self._version, **fields})
        with open(self.path, "ab") as file:
            file.write(encoded(self.lines[-1]))
            file.flush()
            os.fsync(file.fileno())
