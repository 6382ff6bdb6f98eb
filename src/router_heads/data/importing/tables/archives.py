"""Reads gzip and zip within limits. Their contents are unpacked to numbered temporary files, never by their names."""

import errno
import gzip
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from backports.zstd import zipfile  # the standard library's, with Zstandard

from router_heads.errors import InputError

MAX_EXPANDED_BYTES = 2 << 30
MAX_EXPANSION = 200  # times the archive's size; real workbooks stay below 30
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"


@contextmanager
def reading_as(kind: str, name: str) -> Iterator[None]:
    """Turn the dozen kinds of error that libraries raise for a broken file into one refusal."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # An error from the system is the disk's fault, not the file's.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise
        raise InputError(f"{name} is not a complete {kind} ({str(error)[:150]}).") from None


def _limit(stored: Path, most_bytes: int) -> int:
    """Return how many bytes an archive of this size may expand to."""
    return min(most_bytes, max(32 << 20, MAX_EXPANSION * stored.stat().st_size))


def require_modest_archive(stored: Path, name: str, most_bytes: int = MAX_EXPANDED_BYTES) -> None:
    """Refuse a zip file that would expand past the limit for its size."""
    with zipfile.ZipFile(stored) as archive:
        expanded = sum(entry.file_size for entry in archive.infolist())
    limit = _limit(stored, most_bytes)
    if expanded > limit:
        raise InputError(f"{name} would expand to {expanded:,} bytes; the limit for a file of its size is {limit:,}.")


def member_names(stored: Path) -> list[str]:
    with zipfile.ZipFile(stored) as archive:
        return list(dict.fromkeys(archive.namelist()))


def read_members(stored: Path, names: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each of these members of a zip file."""
    with zipfile.ZipFile(stored) as archive:
        for name in names:
            yield name, archive.read(name)


class Scratch:
    """A temporary folder that lasts as long as anything refers to this object."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="router-heads-"))
        self._files = 0
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def _copy(self, stream: IO[bytes] | gzip.GzipFile, name: str, limit: int) -> Path:
        """Copy a stream to the next numbered file and return its path. Refuse more than `limit` bytes."""
        self._files += 1
        path = self.folder / str(self._files)
        with open(path, "wb") as file:
            while block := stream.read(1 << 20):
                if file.tell() + len(block) > limit:
                    raise InputError(f"{name} would expand past {limit:,} bytes, the limit for a file of its size.")
                file.write(block)
        return path

    def gunzip(self, stored: Path, name: str, most_bytes: int) -> Path:
        """Unpack a gzip file, and return the path of its content."""
        with gzip.open(stored) as stream:
            return self._copy(stream, name, _limit(stored, most_bytes))

    def unzip(self, stored: Path, name: str, members: list[str], most_bytes: int) -> Iterator[Path]:
        """Unpack these members of a zip file one by one, and yield the path of each."""
        require_modest_archive(stored, name, most_bytes)
        with zipfile.ZipFile(stored) as archive:
            for member in members:
                with archive.open(member) as stream:
                    yield self._copy(stream, name, most_bytes)
