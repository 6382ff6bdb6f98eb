"""One form for a text or a name, however it was typed and saved."""

import re
import unicodedata
from collections.abc import Iterator

PIECE_CHARACTERS = 1 << 18
_SPACE = re.compile(r"\s")


def clean_text(text: str) -> str:
    """Return a text with one form of line breaks and Unicode, so that import and deployment encode it alike."""
    text = text.replace("\0", "").strip().replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip("\ufeff\u200b").strip()


def spelling_key(name: str) -> str:
    """Return a key that ignores how a name was typed: its case, spacing, letter width and final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def pieces(text: str, boundary: re.Pattern[str]) -> Iterator[str]:
    """Yield a long text in pieces, each cut before a match of `boundary`. A list of its words would be far larger."""
    start = 0
    while cut := boundary.search(text, start + PIECE_CHARACTERS):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]


def without_case_and_spacing(text: str) -> str:
    """Return the text in lower case, with one space between its words."""
    folded_pieces = (" ".join(piece.casefold().split()) for piece in pieces(text, _SPACE))
    return " ".join(filter(None, folded_pieces))
