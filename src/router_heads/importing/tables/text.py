"""The text of a file, in whichever encoding it was saved."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import charset_normalizer

from router_heads.errors import InputError, listing
from router_heads.storage.documents import require_file

MAX_FILE_BYTES = 4 << 30
_BLOCK = 1 << 20
_SAMPLE_BYTES = 1 << 16
WESTERN = "cp1252"
_LEGACY = [WESTERN, "cp1251", "gb18030", "cp932", "cp949"]
# On the detector's measure of mess.
_CLEAN = 0.05
_GARBLED = 0.2
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def checked_encoding(name: str) -> str:
    try:
        "".encode(name)
        b"a\0\0\0".decode(name, errors="replace")
    except (LookupError, UnicodeError):
        raise InputError(f"Unknown encoding {name!r}. Usual ones are utf-8, utf-16, {', '.join(_LEGACY)}.") from None
    return name


def _is_utf8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


@dataclass(frozen=True)
class TextFile:
    stored: Path
    name: str  # for messages
    given_encoding: str | None = None

    def _broken(self, line: int) -> InputError:
        advice = "Save the file as UTF-8; import, route and ceiling also take --encoding."
        return InputError(f"{self.name}, line {line}: the text is cut short or mixes encodings. {advice}")

    def _lines_outside_utf8(self) -> bytes:
        """A sample for the detector; empty if the file is UTF-8."""
        with suppress(UnicodeDecodeError), open(self.stored, encoding="utf-8", newline="") as text:
            while text.read(_BLOCK):
                pass
            return b""
        sample = bytearray()
        has_utf8 = False
        with open(self.stored, "rb") as file:
            for number, line in enumerate(file, 1):
                if line.isascii():
                    continue
                if not sample and _is_utf8(line):
                    has_utf8 = True
                elif has_utf8:
                    raise self._broken(number)
                else:
                    sample += line
                if len(sample) > _SAMPLE_BYTES:
                    break
        return bytes(sample)

    @cached_property
    def _encodings(self) -> list[str]:
        """The one to use, then others that fit. Windows-1252 is the default, and yields only to a clear case."""
        if self.given_encoding:
            return [self.given_encoding]
        with open(self.stored, "rb") as file:
            start = file.read(4096)
        if start.count(0) > len(start) / 50 or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            matches = charset_normalizer.from_bytes(
                start, cp_isolation=_WIDE, threshold=math.inf, enable_fallback=False
            )
            return [match.encoding for match in matches][:1] or ["utf-8"]
        sample = self._lines_outside_utf8()
        if not sample:
            return ["utf-8"]
        matches = charset_normalizer.from_bytes(
            sample, cp_isolation=_LEGACY, threshold=math.inf, preemptive_behaviour=False
        )
        western = next((match for match in matches if WESTERN in match.could_be_from_charset), None)
        has_words = re.search(rb"[\x80-\xff]{4}", sample)  # and not only lone signs, as in 3×4
        if western is None or (has_words and western.chaos > _GARBLED and matches[0].chaos < _CLEAN):
            return [match.encoding for match in matches][:1] or [WESTERN]
        others = [match.encoding for match in matches if match is not western and match.chaos <= western.chaos]
        return [WESTERN, *others[:1]]

    @property
    def encoding(self) -> str:
        return self._encodings[0]

    def notes(self) -> list[str]:
        """For an encoding that was guessed."""
        if self.given_encoding or self.encoding.startswith("utf"):
            return []
        lines = (line for line in self.lines() if not line.isascii())
        word = next((word for word in re.split(r"[ ,;|\t\n]", next(lines, "")) if not word.isascii()), "")
        other = f"--encoding {self._encodings[1]}, which fits too" if self._encodings[1:] else "--encoding"
        return [
            f"{self.name} is read as {self.encoding}, as in {listing([word[:30]])}. If that is wrong, pass {other}."
        ]

    def blocks(self) -> Iterator[str]:
        """The text in pieces, with every line ending turned into `\\n`."""
        lines = 1
        with open(self.stored, encoding=self.encoding, newline="\n") as file:
            try:
                while block := file.read(_BLOCK):
                    block += file.readline(_BLOCK)
                    while block.endswith("\r") and (more := file.read(1)):
                        block += more
                    if lines == 1 and block.count("\0", 0, 4096) > len(block[:4096]) / 50:
                        raise InputError(
                            f"{self.name} is not a text file. Readable tables are CSV, TSV, xlsx, Parquet, Arrow and "
                            "JSON."
                        )
                    block = block.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
                    lines += block.count("\n")
                    yield block.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
            except UnicodeError as error:
                before = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
                if self.given_encoding:
                    raise InputError(f"{self.name} is not in the encoding {self.encoding} ({error}).") from None
                raise self._broken(lines + before) from None

    def lines(self) -> Iterator[str]:
        """Each with its `\\n`. Not `splitlines()`: a cell may hold U+2028."""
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
    require_file(path, most_bytes)
    return "".join(TextFile(path, str(path), encoding).blocks())
