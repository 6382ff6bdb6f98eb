"""The text of a file, in whichever encoding it was saved."""

import codecs
from pathlib import Path

from router_heads.errors import InputError
from router_heads.storage.documents import require_file

MAX_FILE_BYTES = 4 << 30
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _declared_encoding(raw: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    even, odd = raw[0:400:2].count(0), raw[1:400:2].count(0)
    if abs(even - odd) > len(raw[:400]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending turned into `\\n`."""
    require_file(path, most_bytes)
    raw = path.read_bytes()
    declared = _declared_encoding(raw)
    try:
        text = raw.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        broken = InputError(f"{path}, line {line}: the text is cut short or mixes encodings. Save the file as UTF-8.")
        if declared or not raw[: error.start].isascii():
            raise broken from None
        try:
            text = raw.decode("cp1252")
        except UnicodeDecodeError:
            raise broken from None
    if text.count("\0", 0, 4096) > len(text[:4096]) / 50:
        raise InputError(f"{path} is not a text file. Readable tables are CSV, TSV, xlsx, Parquet and JSON Lines.")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")
