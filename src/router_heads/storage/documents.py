"""JSON: read within limits, written strictly, and sealed with a version and a checksum where it is ours."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import DamagedError, InputError
from router_heads.storage.atomic import write_file
from router_heads.storage.digests import digest

MAX_DEPTH = 64
MAX_DOCUMENT_BYTES = 64 << 20
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


def require_file(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'this is not a file' if path.exists() else 'no such file'}.")
    if (size := path.stat().st_size) > most_bytes:
        raise InputError(f"{path} has {size:,} bytes; the limit for such a file is {most_bytes:,}.")


def _depth(text: str) -> int:
    codes = np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8) | 0x20  # folds [] onto {}
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    return int(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0))


def _unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(items)
    if len(found) < len(items):
        seen: set[str] = set()
        for key, _ in items:
            if key in seen:
                raise ValueError(f"the key {key[:60]!r} stands twice in one object")
            seen.add(key)
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def parse_json(text: str, where: str) -> Any:
    if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
        raise InputError(f"{where}: JSON nested more than {MAX_DEPTH} levels deep.")
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from None


def python_value(value: Any) -> Any:
    """A NumPy scalar as the int, float or str that it holds. Anything else stays as it is."""
    return value.item() if isinstance(value, np.generic) else value


def plain(value: Any) -> Any:
    """`value` in JSON's own types. NaN and infinities, which JSON lacks, become null."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=1, allow_nan=False) + "\n"


@dataclass(frozen=True)
class Format:
    """A kind of document that we store."""

    name: str
    version: int
    remedy: str

    def write(self, path: Path, body: dict[str, Any]) -> None:
        document = plain({"format": self.name, "format_version": self.version, **body})
        write_file(path, to_json({**document, "checksum": digest(document)}))

    def names(self, path: Path) -> bool:
        """Whether a file says that it is of this kind, whatever its version and however damaged the rest is."""
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return json.dumps(self.name).encode() in file.read(200)

    def read(self, path: Path) -> dict[str, Any]:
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
        return document
