"""One form for a text or a name, however it was typed and saved."""

import unicodedata


def clean_text(text: str) -> str:
    """So that import and deployment encode the same characters."""
    text = text.replace("\0", "").strip().replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip("\ufeff\u200b").strip()


def spelling_key(name: str) -> str:
    """Equal for names that differ only as typing does: in case, spacing, letter width or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
