"""Encodes each distinct input once, and keeps its features by content and by encoder identity."""

import errno
import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder
from router_heads.features.rows import Picked
from router_heads.storage.digests import digest
from router_heads.storage.progress import with_progress

log = logging.getLogger(__name__)


def _checksum(key: str, vector: bytes) -> str:
    return digest(key.encode() + vector)[:16]


def _encode(
    path: Path, encoder: Encoder, keys: Sequence[str], load_item: Callable[[int], Any]
) -> tuple[np.ndarray, int]:
    """Return the features for the keys, and how many had to be encoded and were added to the cache at `path`."""
    with closing(sqlite3.connect(path, timeout=60)) as store:
        store.execute("PRAGMA synchronous = OFF")  # what a power cut damages is detected, and encoded again
        store.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, vector BLOB, checksum TEXT)")
        vectors: dict[int, bytes] = {}
        for row, key in enumerate(keys):
            entry = store.execute("SELECT vector, checksum FROM features WHERE key = ?", (key,)).fetchone()
            cached, checksum = entry or (None, None)
            if isinstance(cached, bytes) and checksum == _checksum(key, cached):
                vectors[row] = cached
        # Whole batches are committed in order, so a resumed import forms the same batches and gets the same bits.
        missing = [row for row in range(len(keys)) if row not in vectors]
        starts = range(0, len(missing), encoder.batch_size)
        if missing:
            log.info("Encoding %d inputs with %s; %d are cached.", len(missing), encoder.identity.name, len(vectors))
        for start in with_progress(starts, "Encoding"):
            rows = missing[start : start + encoder.batch_size]
            features = encoder([load_item(row) for row in rows]).astype("<f4")
            if not np.isfinite(features).all():
                raise InputError(f"The encoder {encoder.identity.name} gave NaN or an infinite value.")
            vectors |= {row: vector.tobytes() for row, vector in zip(rows, features, strict=True)}
            entries = [(keys[row], vectors[row], _checksum(keys[row], vectors[row])) for row in rows]
            with store:
                store.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", entries)
    if len({len(vector) for vector in vectors.values()}) > 1:
        raise InputError(f"The encoder {encoder.identity.name} gives features of more than one width.")
    joined = b"".join(vectors.pop(row) for row in range(len(keys)))
    return np.frombuffer(joined, "<f4").reshape(len(keys), -1), len(missing)


def encode_cached(encoder: Encoder, keys: Sequence[str], item: Callable[[int], Any]) -> tuple[np.ndarray, int]:
    """Return features for distinct content `keys`, and how many had to be encoded. `item(row)` loads one input."""
    folder = Path(os.environ.get("ROUTER_HEADS_CACHE") or ".router-heads-cache")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{digest(encoder.identity.fingerprint)}.sqlite"
    try:
        try:
            return _encode(path, encoder, keys, item)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            log.warning("The cache %s is damaged (%s); encoding again.", path, error)
            path.unlink()
            return _encode(path, encoder, keys, item)
    except sqlite3.Error as error:
        raise OSError(errno.EIO, f"The encoder's cache cannot be used: {error}", str(path)) from None


def encode_texts(encoder: Encoder, texts: Sequence[str]) -> tuple[Picked, int]:
    """Return a row of features for each text, and how many distinct texts were not cached and had to be encoded."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))  # so that batches need little padding
    vectors, encoded = encode_cached(encoder, [digest(text.encode()) for text in distinct], distinct.__getitem__)
    row_of = {text: row for row, text in enumerate(distinct)}
    return Picked(vectors, np.array([row_of[text] for text in texts])), encoded
