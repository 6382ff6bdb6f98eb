"""Writes out the example logs that the manual uses."""

from pathlib import Path

from router_heads.errors import InputError, listing
from router_heads.storage.atomic import write_file


def write_examples(source: Path, folder: Path) -> list[Path]:
    """A file that is there already stays as it is, and one that differs stops all."""
    files = {folder / path.name: path.read_bytes() for path in sorted(source.iterdir()) if path.is_file()}
    others = [path for path, content in files.items() if path.exists() and path.read_bytes() != content]
    if others:
        raise InputError(f"{listing(others)} would be overwritten, so nothing was written. Name another folder.")
    for path, content in files.items():
        if not path.exists():
            write_file(path, content)
    return list(files)
