import contextlib
import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the suite runs one process per core
gc.set_threshold(100_000)  # searching the million lasting objects of torch and the rest for garbage takes long

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb data"))
    monkeypatch.setenv("ROUTER_HEADS_CACHE", str(tmp_path / "cache"))
    imported_before = set(sys.modules)
    yield
    for name in sys.modules.keys() - imported_before:  # another test may write a module of the same name
        module = sys.modules[name]
        if str(vars(module).get("__file__") if isinstance(module, ModuleType) else "").startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def without_learning_curve(monkeypatch):
    """Spares each evaluation of a pool the nine searches of its learning curve."""
    monkeypatch.setattr("router_heads.plans.learning_curve.SHARES", ())


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public model logs are not beside this checkout")
    return SHARED


@pytest.fixture
def upstream():
    from tests.support.upstreams import StandIn

    stand_in = StandIn()
    yield stand_in
    stand_in.close()


@pytest.fixture
def three_protocols():
    """A stand-in that also speaks Responses and Messages, which a module may use as its `upstream`."""
    from tests.support.protocols import ThreeProtocols

    with contextlib.closing(ThreeProtocols()) as stand_in:
        yield stand_in


@pytest.fixture
def serve(upstream):
    from tests.support.servers import Server

    servers = []

    def start(*arguments, **options):
        servers.append(Server(*arguments, **options))
        return servers[-1]

    yield start
    upstream.release()
    for server in servers:
        server.stop()


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, which spares each test the import of torch."""
    import logging

    from router_heads.cli.main import main

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code or 0
        finally:
            log = logging.getLogger("router_heads")
            log.handlers.clear()
            log.propagate = True
        return Finished(status, *capsys.readouterr())

    return run


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    return Finished(done.returncode, done.stdout, done.stderr)


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
