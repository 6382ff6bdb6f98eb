"""Content hashes. They detect accidents and name content; they are no defence against a forger."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from router_heads.errors import DamagedError


def digest(value: Any) -> str:
    """Return the hash of bytes, or of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    """Return the hash of a file's bytes."""
    state = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            state.update(chunk)
    return state.hexdigest()


def verified(path: Path, expected: str, remedy: str) -> Path:
    """Return the path if the file has the expected hash. Otherwise raise a `DamagedError` that ends with `remedy`."""
    if not path.is_file():
        raise DamagedError(f"{path} is missing. {remedy}")
    if file_digest(path) != expected:
        raise DamagedError(f"{path} is damaged: it was cut short or edited after it was written. {remedy}")
    return path


def seeded_hashes(texts: Iterable[str], seed: int) -> np.ndarray:
    """Return one uint64 per text, the same on every machine."""
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode(), seed % 2**64) for text in texts), np.uint64)


def mixed_hashes(values: np.ndarray, seed: int) -> np.ndarray:
    """Return the integers scattered over uint64 by SplitMix64's finaliser, differently for each seed."""
    state = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))
