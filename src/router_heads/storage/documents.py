"""Reads JSON within limits and writes it strictly. Our own documents also carry a format version and a checksum."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from router_heads.errors import DamagedError, InputError
from router_heads.storage.atomic import write_file
from router_heads.storage.digests import digest
from router_heads.storage.typed import MismatchError, as_json, from_json

Document = TypeVar("Document")
Migration = Callable[[dict[str, Any]], dict[str, Any]]

MAX_DEPTH = 64
MAX_DOCUMENT_BYTES = 64 << 20
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


def require_file(path: Path, most_bytes: int) -> None:
    """Refuse a path that is not a file, or a file of more than `most_bytes`."""
    if not path.is_file():
        raise InputError(f"{path}: {'this is not a file' if path.exists() else 'no such file'}.")
    size = path.stat().st_size
    if size > most_bytes:
        raise InputError(f"{path} has {size:,} bytes; the limit for such a file is {most_bytes:,}.")


def _depth(text: str) -> int:
    """Return how deeply a JSON text nests, without parsing it. Brackets inside strings do not count."""
    codes = np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8) | 0x20  # folds [] onto {}
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    return int(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0))


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict, or raise a `ValueError` if a key is repeated."""
    by_key = dict(items)
    if len(by_key) < len(items):
        seen: set[str] = set()
        for key, _ in items:
            if key in seen:
                raise ValueError(f"the key {key[:60]!r} appears twice in one object")
            seen.add(key)
    return by_key


_SKIPPER = json.JSONDecoder()
_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def parse_json(text: str, where: str) -> Any:
    """Parse JSON, and refuse deep nesting and repeated keys. `where` names the text's place in the message."""
    if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
        raise InputError(f"{where}: JSON nested more than {MAX_DEPTH} levels deep.")
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from None


def end_of_json(text: str, start: int) -> int | None:
    """Return where the value that begins at `start` ends, or None if no whole value begins there."""
    try:
        return _SKIPPER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def python_value(value: Any) -> Any:
    """Return a NumPy scalar as the int, float or str that it holds. Anything else stays as it is."""
    return value.item() if isinstance(value, np.generic) else value


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types. NaN and infinities, which JSON lacks, become null."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def json_object(value: Any) -> dict[str, Any]:
    """Return a dataclass, a named tuple or a dict of any of these, as the plain dict that a public function returns."""
    return dict(plain(as_json(value)))


def to_json(value: Any) -> str:
    """Return a value, which may hold dataclasses and arrays, as indented JSON text."""
    return json.dumps(plain(as_json(value)), indent=1, allow_nan=False) + "\n"


@dataclass(frozen=True)
class Format:
    """A kind of document that we store. `remedy` is the advice that ends a message about a damaged one."""

    name: str
    version: int
    remedy: str
    migrations: Mapping[int, Migration] = field(default_factory=dict)  # from a version's body to the next one's

    def write(self, path: Path, body: Any) -> None:
        """Write `body`, a dataclass or a dict, atomically and with the format's name, its version and a checksum."""
        document = plain({"format": self.name, "format_version": self.version, **as_json(body)})
        text = to_json({**document, "checksum": digest(document)})
        if len(text) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"The {self.name} would take {len(text):,} bytes, but at most {MAX_DOCUMENT_BYTES:,} can be read back."
            )
        write_file(path, text)

    def names(self, path: Path) -> bool:
        """Return whether a file says that it is of this kind, whatever its version and however damaged the rest is."""
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return json.dumps(self.name).encode() in file.read(200)

    def read(self, path: Path) -> dict[str, Any]:
        """Return the body as the current version would have written it. Only `load` checks its values."""
        try:
            require_file(path, MAX_DOCUMENT_BYTES)
            document = parse_json(path.read_bytes().decode("utf-8-sig", errors="replace"), str(path))
        except InputError as error:
            raise DamagedError(f"{error} {self.remedy}") from None
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise DamagedError(f"{path} is not a {self.name} file. {self.remedy}")
        version = document.get("format_version")
        if isinstance(version, int) and version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {self.version}. "
                "Upgrade router-heads."
            )
        if document.pop("checksum", None) != digest(document):
            raise DamagedError(f"{path} is damaged: it was edited after it was written. {self.remedy}")
        del document["format"], document["format_version"]
        if type(version) is not int or not all(step in self.migrations for step in range(version, self.version)):
            raise DamagedError(f"{path} has the format version {version!r}, which no release wrote. {self.remedy}")
        with self.checking(path):
            try:
                for step in range(version, self.version):
                    document = self.migrations[step](document)
            except (LookupError, TypeError, AttributeError) as error:  # a migration reads a body that is unchecked
                raise MismatchError((), f"does not match format version {version} ({error!r})") from None
        return document

    def load(self, path: Path, kind: type[Document]) -> Document:
        """Return the body as the dataclass `kind`, with every value checked against its field's annotation."""
        body = self.read(path)
        with self.checking(path):
            return from_json(kind, body)

    @contextmanager
    def checking(self, path: Path) -> Iterator[None]:
        """Turn a `MismatchError` in the block into a `DamagedError` that names the file and the remedy."""
        try:
            yield
        except MismatchError as error:
            raise DamagedError(
                f"{path} does not hold what this release expects of a {self.name}: {error}. Upgrade router-heads if a "
                f"later release wrote it. {self.remedy}"
            ) from None
