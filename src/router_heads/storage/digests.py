"""Content hashes. They detect accidents and name content; they are no defence against a forger."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from router_heads.errors import DamagedError


def digest(value: Any) -> str:
    """The hash of bytes, or of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()


def verified(path: Path, expected: str, remedy: str) -> Path:
    if not path.is_file():
        raise DamagedError(f"{path} is missing. {remedy}")
    if file_digest(path) != expected:
        raise DamagedError(f"{path} is damaged: it was cut short or edited after it was written. {remedy}")
    return path


def seeded_hashes(texts: Iterable[str], seed: int) -> np.ndarray:
    """One uint64 per text, the same on every machine."""
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode(), seed % 2**64) for text in texts), np.uint64)
