"""Real processes that run a command. They are forked from a server that has imported torch, so each starts at once."""

import ctypes
import multiprocessing
import os
import resource
import signal
import time
from pathlib import Path

from tests.conftest import Finished

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = "cli.main cli.sweeps workflows.training workflows.importing workflows.exporting workflows.evaluation"
_CONTEXT.set_forkserver_preload([f"router_heads.{name}" for name in _PRELOADED.split()] + ["torch._dynamo"])


def _obey_permissions():
    """Give up root's right to write anywhere, for this process alone."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    nothing = (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0


def _command(folder, arguments, environment, ready, most_bytes, read_only):
    from router_heads.cli.main import main

    os.chdir(folder)
    os.environ.clear()  # the server's is that of the test which happened to start it
    os.environ.update(environment)
    os.environ["ROUTER_HEADS_CACHE"] = "cache"
    for stream in (1, 2):
        os.dup2(
            ready.fileno() if most_bytes else os.open(f"stream {stream}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream
        )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if most_bytes:  # a write past it fails as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    if read_only and os.geteuid() == 0:
        _obey_permissions()
    os.write(ready.fileno(), b" ")
    main(arguments)


class Command:
    def __init__(self, *arguments, folder=".", environment=None, most_bytes=None, read_only=False):
        self.folder = Path(folder).resolve()
        self._locked = [self.folder, *filter(Path.is_dir, self.folder.rglob("*"))] if read_only else []
        for path in self._locked:
            path.chmod(0o555)
        self._pipe, ready = _CONTEXT.Pipe(duplex=False)
        options = (
            self.folder,
            list(map(str, arguments)),
            dict(environment or os.environ),
            ready,
            most_bytes,
            read_only,
        )
        self.process = _CONTEXT.Process(target=_command, args=options)
        self.process.start()
        ready.close()
        os.read(self._pipe.fileno(), 1)
        self.started = time.monotonic()

    def wait(self):
        self.process.join(300)
        for path in self._locked:
            path.chmod(0o755)
        self.seconds = time.monotonic() - self.started
        return self.process.exitcode

    def finished(self):
        status = self.wait()
        return Finished(status, (self.folder / "stream 1").read_text(), (self.folder / "stream 2").read_text())

    def stop_when(self, condition, number=signal.SIGKILL):
        """Send a signal as soon as `condition()` holds, and return the exit status."""
        while self.process.is_alive() and not condition():
            time.sleep(0.0005)
        if self.process.is_alive():
            os.kill(self.process.pid, number)
        return self.wait()

    def errors(self):
        path = self.folder / "stream 2"
        return os.read(self._pipe.fileno(), 1 << 16).decode() or path.read_text()
