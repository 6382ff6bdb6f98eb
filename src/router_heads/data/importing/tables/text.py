"""The text of a file, in whichever encoding it was saved."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from router_heads.errors import InputError, listing
from router_heads.storage.documents import require_file

MAX_FILE_BYTES = 4 << 30
_BLOCK = 1 << 20
_SAMPLE_BYTES = 1 << 16
_SAMPLED_LINE_BYTES = 32 << 20
_WESTERN = "cp1252"
_LEGACY = [_WESTERN, "cp1251", "gb18030", "cp932", "cp949"]
# Thresholds on charset_normalizer's `chaos`, its measure of how garbled a decoded text looks.
_CLEAN = 0.05
_GARBLED = 0.2
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def checked_encoding(name: str) -> str:
    """Return the name if it is a text encoding that Python knows, and refuse it otherwise."""
    try:
        "".encode(name)
        b"a\0\0\0".decode(name, errors="replace")
    except (LookupError, UnicodeError):
        raise InputError(f"Unknown encoding {name!r}. Common ones are utf-8, utf-16, {', '.join(_LEGACY)}.") from None
    return name


def _lines_outside_ascii(file: BinaryIO) -> bytes:
    """Return the first lines that can tell one legacy encoding from another, and nothing if they start in UTF-8."""
    sample = b""
    for line in filterfalse(bytes.isascii, iter(partial(file.readline, _SAMPLED_LINE_BYTES), b"")):
        with suppress(UnicodeDecodeError):
            if not sample and codecs.getincrementaldecoder("utf-8")().decode(line):
                break
        sample += line
        if len(sample) > _SAMPLE_BYTES:
            break
    return sample


def _detected_encodings(stored: Path) -> list[str]:
    """Return the encoding to read a file in, and after it any that fit as well.

    The detector alone takes many a Windows-1252 file with a few signs or accents for another script. So that encoding
    gives way only where it garbles whole words that another reads cleanly.
    """
    with open(stored, "rb") as file:
        first_bytes = file.read(4096)
        file.seek(0)
        has_many_zeros = first_bytes.count(0) > len(first_bytes) / 50  # as ASCII has in UTF-16 and UTF-32
        is_wide = has_many_zeros or first_bytes.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        sample = first_bytes if is_wide else _lines_outside_ascii(file)
    if not sample:
        return ["utf-8"]
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_WIDE if is_wide else _LEGACY, threshold=math.inf, preemptive_behaviour=False
    )
    western = next((match for match in matches if _WESTERN in match.could_be_from_charset), None)
    has_words = re.search(rb"[\x80-\xff]{4}", sample)  # and not only lone signs, as in 3×4
    if western is None or (has_words and western.chaos > _GARBLED and matches[0].chaos < _CLEAN):
        return [matches[0].encoding if matches else _WESTERN]
    return [_WESTERN, *(match.encoding for match in matches if match is not western and match.chaos <= western.chaos)]


@dataclass(frozen=True)
class TextFile:
    """A file that is read as text, in the encoding that the user gives or else the one that is detected."""

    stored: Path
    name: str  # for messages
    given_encoding: str | None = None

    def _broken(self, line: int) -> InputError:
        """Return the error for a line that cannot be decoded."""
        advice = "Save the file as UTF-8; import, route and ceiling also take --encoding."
        return InputError(f"{self.name}, line {line}: the text is cut short or mixes encodings. {advice}")

    @cached_property
    def _encodings(self) -> list[str]:
        """The encoding to read the file in, and after it any that fit as well."""
        return [self.given_encoding] if self.given_encoding else _detected_encodings(self.stored)

    @property
    def encoding(self) -> str:
        return self._encodings[0]

    def notes(self) -> list[str]:
        """Return a note on the encoding if it was guessed, and else none."""
        if self.given_encoding or self.encoding.startswith("utf"):
            return []
        lines = (line for line in self.lines() if not line.isascii())
        word = next((word for word in re.split(r"[ ,;|\t\n]", next(lines, "")) if not word.isascii()), "")
        remedy = f"--encoding {self._encodings[1]}, which fits too" if self._encodings[1:] else "--encoding"
        return [
            f"{self.name} is read as {self.encoding}, as in {listing([word[:30]])}. If that is wrong, pass {remedy}."
        ]

    def blocks(self) -> Iterator[str]:
        """Yield the text in pieces, with every line ending turned into `\\n`."""
        line_number = 1
        with open(self.stored, encoding=self.encoding, newline="\n") as file:
            try:
                while block := file.read(_BLOCK):
                    block += file.readline(_BLOCK)
                    while block.endswith("\r") and (following := file.read(1)):
                        block += following
                    if line_number == 1 and block.count("\0", 0, 4096) > len(block[:4096]) / 50:
                        raise InputError(
                            f"{self.name} is not a text file. Readable tables are CSV, TSV, xlsx, Parquet, Arrow and "
                            "JSON."
                        )
                    block = block.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
                    line_number += block.count("\n")
                    # Drop byte-order marks, also of files that were joined, and DOS's end-of-file mark.
                    yield block.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
            except UnicodeError as error:
                lines_before = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
                if self.given_encoding:
                    raise InputError(f"{self.name} is not in the encoding {self.encoding} ({error}).") from None
                raise self._broken(line_number + lines_before) from None

    def lines(self) -> Iterator[str]:
        """Yield each line with its `\\n`. `splitlines()` would also cut at U+2028, which a cell may hold."""
        unfinished: list[str] = []
        for block in self.blocks():
            for line in io.StringIO(block, newline="\n"):
                if not line.endswith("\n"):
                    unfinished.append(line)
                elif unfinished:
                    yield "".join([*unfinished, line])
                    unfinished = []
                else:
                    yield line
        if unfinished:
            yield "".join(unfinished)


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES, encoding: str | None = None) -> str:
    """Return a file's whole text, in the given encoding or else the detected one."""
    require_file(path, most_bytes)
    return "".join(TextFile(path, str(path), encoding).blocks())
