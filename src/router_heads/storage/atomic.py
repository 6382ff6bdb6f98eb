"""Files and folders that appear whole or not at all, and the names that a user may give them."""

import ctypes
import errno
import os
import re
import shutil
import socket
import sys
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from router_heads.errors import InputError

_NAME = re.compile(r"\w[\w.+\- ]*(?<![. ])")
MAX_NAME_BYTES = 120


def checked_name(what: str, name: str) -> str:
    """Return the name if it is one plain path component, so that it cannot lead out of its folder."""
    if not _NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"The {what} name {name[:MAX_NAME_BYTES]!r} cannot be a folder's name. Use up to {MAX_NAME_BYTES} letters, "
            "digits, spaces and _ . + -, starting with a letter or digit."
        )
    return name


def _private_prefix() -> str:
    """Return the start of the names of this host's unfinished files and folders."""
    return f".partial-{socket.gethostname()}-"


def _private_path(beside: Path) -> Path:
    """Return an unused temporary path in the same folder as `beside`.

    This also creates that folder, and clears what killed processes left in it.
    """
    beside.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(beside.parent)
    return beside.parent / f"{_private_prefix()}{os.getpid()}-{uuid.uuid4().hex[:8]}"


def _remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, and ignore any failure."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _remove_abandoned(folder: Path) -> None:
    """Clear what killed processes of this host left half written. Other hosts' workers may be alive."""
    if os.name != "posix":
        return
    prefix = _private_prefix()
    for path in folder.glob(prefix + "*"):
        try:
            pid, _ = path.name.removeprefix(prefix).split("-")
            os.kill(int(pid), 0)  # signal 0 only checks that the process exists
        except ProcessLookupError:
            _remove(path)
        except (ValueError, OverflowError, PermissionError):
            continue


def _flush(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    """Make system errors in the block name `target`.

    A full disk raises with no file name, and a temporary name would tell the user nothing.
    """
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".partial-" in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from error
        raise


def write_file(path: Path, content: bytes | str) -> None:
    """Write a file atomically, so that a reader sees either the old content or all of the new."""
    private = _private_path(path)
    try:
        with _naming(path):
            private.write_bytes(content.encode() if isinstance(content, str) else content)
            _flush(private)
            os.replace(private, path)
    finally:
        _remove(private)


def _swap(new: Path, old: Path) -> None:
    """Exchange two folders; in one step where the system can."""
    if sys.platform == "linux":
        at_cwd = -100  # Linux's AT_FDCWD
        exchange = 2  # RENAME_EXCHANGE
        renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
        if renameat2 and renameat2(at_cwd, os.fsencode(new), at_cwd, os.fsencode(old), exchange) == 0:
            return
    # Not a `.partial-` name: if we are killed between the renames, no clean-up removes the user's folder.
    aside = old.with_name(f".replaced-{uuid.uuid4().hex[:8]}-{old.name}")
    os.rename(old, aside)
    try:
        os.rename(new, old)
    except BaseException:
        os.rename(aside, old)
        raise
    os.rename(aside, new)


def _carry_over(old: Path, new: Path, replaced: Collection[Path]) -> None:
    """Put the user's files in `old`, which are all but the `replaced` ones, into `new` too.

    Hard links keep a large or growing file as it is. A subfolder that held only replaced files is left out.
    """
    for path in old.iterdir():
        target = new / path.name
        if path in replaced and not path.is_dir():
            continue
        if path.is_dir() and not path.is_symlink() and not target.is_file():
            target.mkdir(exist_ok=True)
            _carry_over(path, target, replaced)
            if any(replaced_file.parent == path for replaced_file in replaced) and not any(target.iterdir()):
                target.rmdir()
        elif target.exists():
            raise InputError(f"{path} was not written by router-heads, which needs to write a file there. Move it.")
        else:
            try:
                os.link(path, target, follow_symlinks=False)
            except (OSError, NotImplementedError):
                shutil.copy2(path, target, follow_symlinks=False)


@contextmanager
def building(folder: Path, *, replacing: Collection[str] | None = None) -> Iterator[Path]:
    """Yield a private folder that becomes `folder` when the block ends.

    `replacing` lists the files that we wrote there before, relative to the folder. Any other file stays. Without it,
    FileExistsError tells that another writer was first; its folder is left alone.
    """
    folder = folder.resolve()
    private = _private_path(folder)
    try:
        with _naming(folder):
            private.mkdir()
            yield private
            for path in private.rglob("*"):
                if path.is_file():
                    _flush(path)
            try:
                os.rename(private, folder)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                if replacing is None:
                    raise FileExistsError(errno.EEXIST, "Already exists", str(folder)) from None
                _carry_over(folder, private, {folder / name for name in replacing})
                _swap(private, folder)
    finally:
        _remove(private)
