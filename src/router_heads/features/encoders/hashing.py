"""A text encoder that needs no download: words and word pairs, hashed into a fixed width."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from router_heads.features.encoders.base import Encoder, EncoderIdentity, unit_rows
from router_heads.features.encoders.preprocessing import HEAD_SHARE
from router_heads.features.spelling import PIECE_CHARACTERS, pieces
from router_heads.storage.digests import seeded_hashes

WIDTH = 512
CHARACTERS_PER_TOKEN = 32  # far more than a token has, since hashing is cheap: 256 tokens allow 8,192 characters
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces: a character is a word
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_TOKEN_BOUNDARY = re.compile(rf"(?!\u0345)[\W{_UNSPACED}]")  # U+0345 is no letter, but becomes one in lower case
_GROUPS = 16  # a long text's features are summed in so many groups, one at a time, to save memory


def _pairs(words: Iterable[str]) -> list[str]:
    """Return each two neighbouring words as one term."""
    return [f"{first} {second}" for first, second in pairwise(words)]


def _counted(terms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash and the count of each distinct term, in the order of their first use."""
    counts = Counter(terms)
    return seeded_hashes(counts, 0), np.fromiter(counts.values(), np.uint32)


def _features(hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the sum of the terms' damped counts, each at the position and with the sign that its hash gives."""
    weights = (1 + np.log(counts, dtype=np.float64)) * np.where(hashes >> np.uint64(63), -1, 1)
    return np.bincount((hashes % WIDTH).astype(int), weights, WIDTH)


def _short_text_features(text: str) -> np.ndarray:
    """Return the features of a text's words and word pairs."""
    words = _TOKEN.findall(text.casefold())
    return _features(*_counted(words + _pairs(words)))


def _long_text_features(text: str) -> np.ndarray:
    """Return what `_short_text_features` would, to the last bit, with only one piece's terms in memory as strings."""
    word_tables = []
    pair_tables = []
    last_word: list[str] = []
    for piece in pieces(text, _TOKEN_BOUNDARY):
        words = _TOKEN.findall(piece.casefold())
        word_tables.append(_counted(words))
        pair_tables.append(_counted(_pairs(last_word + words)))
        last_word = words[-1:] or last_word
    features = np.zeros(WIDTH)
    for group in range(_GROUPS):
        tables = [(hashes, counts, hashes % _GROUPS == group) for hashes, counts in word_tables + pair_tables]
        group_hashes = np.concatenate([hashes[chosen] for hashes, _, chosen in tables])
        group_counts = np.concatenate([counts[chosen] for _, counts, chosen in tables])
        distinct, first_uses, positions = np.unique(group_hashes, return_index=True, return_inverse=True)
        order = np.argsort(first_uses)  # since the order of a sum decides how it is rounded
        features += _features(distinct[order], np.bincount(positions, group_counts)[order])
    return features


class HashingEncoder(Encoder):
    """Encodes a text as the hashed counts of its words and word pairs.

    It reads `CHARACTERS_PER_TOKEN` characters for each of `max_tokens`, or all of a text if that is None. Of a longer
    text it keeps both ends, as other encoders do. Releases 0.1 and 0.2 always read all.
    """

    batch_size = 1024

    def __init__(self, max_tokens: int | None = None) -> None:
        self._most_characters = max_tokens * CHARACTERS_PER_TOKEN if max_tokens else None
        # Stored pairs and routers depend on these exact features; other features need another name.
        fingerprint = f"hashing-1-{WIDTH}-{self._most_characters}" if max_tokens else f"hashing-1-{WIDTH}"
        self.identity = EncoderIdentity("hashing", "hashing", fingerprint, max_tokens)

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([len(text) for text in texts]) / (self._most_characters or np.inf)

    def part_read(self, text: str) -> str:
        if self._most_characters is None or len(text) <= self._most_characters:
            return text
        head = int(HEAD_SHARE * self._most_characters)
        return f"{text[:head]} {text[head - self._most_characters :]}"

    def __call__(self, items: Sequence[str]) -> np.ndarray:
        features = np.zeros((len(items), WIDTH))
        for row, text in enumerate(map(self.part_read, items)):
            features[row] = _long_text_features(text) if len(text) > PIECE_CHARACTERS else _short_text_features(text)
        return unit_rows(features)
