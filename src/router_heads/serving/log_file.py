"""Appends lines to a file, in a thread. Several processes may share the file, and it may be rotated."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from router_heads.errors import InputError
from router_heads.serving import notices
from router_heads.upstreams.packed import json_parts

MOST_WAITING = 1000  # lines
PATIENCE = 0.1  # the seconds for which a reply waits for its line


def _append(path: Path, content: bytes) -> None:
    """All of it or nothing. A line that a crash left open is closed first."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    with open(descriptor, "ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            content = b"\n" + content
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            if os.fstat(descriptor).st_size > size:
                file.truncate(size)
            raise


class LogFile:
    def __init__(self, path: Path, count_loss: Callable[[], None]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _append(path, b"")
        except OSError as error:
            raise InputError(f"The log {path} cannot be written: {error.strerror}.") from None
        self.path = path
        self._count_loss = count_loss
        self._thread = ThreadPoolExecutor(1, "log")
        self._waiting: set[asyncio.Future[None]] = set()

    def _lose(self, cause: str) -> None:
        self._count_loss()
        notices.warn("Lines of the log are being lost: %s. Requests are answered all the same.", cause)

    def _write(self, line: dict[str, Any]) -> None:
        try:
            _append(self.path, b"".join([*json_parts(line), b"\n"]))
        except OSError as error:
            self._lose(str(error.strerror))

    async def append(self, line: dict[str, Any]) -> None:
        """Unless the disk is slow, the line has reached the system when this returns, and so outlives a kill."""
        if len(self._waiting) >= MOST_WAITING:
            self._lose("the disk is too slow")
            return
        written = asyncio.get_running_loop().run_in_executor(self._thread, self._write, line)
        self._waiting.add(written)
        written.add_done_callback(self._waiting.discard)
        await asyncio.wait([written], timeout=PATIENCE)

    def close(self) -> None:
        self._thread.shutdown()
