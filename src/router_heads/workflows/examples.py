"""Writes out the example logs that the manual uses."""

from pathlib import Path

from router_heads.errors import InputError, listing
from router_heads.storage.atomic import write_file


def write_examples(source: Path, folder: Path) -> list[Path]:
    """Copy the files of `source` into `folder`, and return their paths there.

    An identical file that is there already is left alone. If one differs, nothing is written.
    """
    files = {folder / path.name: path.read_bytes() for path in sorted(source.iterdir()) if path.is_file()}
    conflicts = [path for path, content in files.items() if path.exists() and path.read_bytes() != content]
    if conflicts:
        raise InputError(f"{listing(conflicts)} would be overwritten, so nothing was written. Name another folder.")
    for path, content in files.items():
        if not path.exists():
            write_file(path, content)
    return list(files)
