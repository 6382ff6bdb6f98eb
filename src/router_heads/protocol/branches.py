"""The inputs of a head, and how the few that are not plain arrays are laid out."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

STORED = ("image", "text", "hidden", "confidence", "output", "features")
DERIVED = ("length", "category")  # made from the table of rows, and used only on request
STANDARDISED = ("hidden", "confidence", "features", "length")
MAX_IMAGE_SLOTS = 2
MAX_CATEGORIES = 256
QUESTION_PARTS = ("hint", "question", *"ABCDEFGH")  # columns that are one multiple-choice prompt; any may be absent
_PROMPT_WORDS = re.compile("prompt|question|query|input|choice|option")
_ANSWER_WORDS = re.compile("answer|response|completion|output|prediction|reply")


def clean_text(text: str) -> str:
    """One form for a text however it was saved, so that import and deployment encode the same characters."""
    text = text.replace("\0", "").strip().replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip("\ufeff\u200b").strip()


def is_one_prompt(columns: Sequence[str]) -> bool:
    """Whether a text that was joined from these columns is what the models were asked, and nothing more."""
    if len(columns) == 1:
        name = columns[0].casefold()
        return bool(_PROMPT_WORDS.search(name)) or not _ANSWER_WORDS.search(name)
    return {name.casefold() for name in columns} <= {name.casefold() for name in QUESTION_PARTS}


def spelling_key(name: str) -> str:
    """Equal for names that differ only as typing does: in case, spacing, letter width or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def join_slots(images: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`(n, slots, width)` features and `(n, slots)` flags as one row each: the slots, zero if empty, then the flags."""
    kept = np.where(valid[..., None] != 0, images, 0)
    return np.hstack([kept.reshape(len(images), -1), (valid != 0).astype(kept.dtype)])


def length_feature(characters: np.ndarray) -> np.ndarray:
    return np.log1p(np.asarray(characters, dtype=np.float64)).astype(np.float32).reshape(-1, 1)


def category_feature(categories: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """One-hot over the training split's categories; all zero for any other."""
    by_key = {spelling_key(name): index for index, name in enumerate(known)}
    column = {name: by_key.get(spelling_key(name), -1) for name in set(categories)}
    columns = np.array([column[name] for name in categories], dtype=int)
    return (columns[:, None] == np.arange(len(known))).view(np.uint8)


def confidence_feature(statistics: np.ndarray, flagged: bool) -> np.ndarray:
    """`(n, k)` statistics as a branch. If `flagged`, a row without them (NaN) is zeros, and a last column tells."""
    if not flagged:
        return statistics.astype(np.float32)
    valid = ~np.isnan(statistics).any(axis=1, keepdims=True)
    return np.hstack([np.where(valid, statistics, 0), valid]).astype(np.float32)
