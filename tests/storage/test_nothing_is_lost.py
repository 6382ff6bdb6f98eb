import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from router_heads import InputError, Router, export_router
from router_heads.data.catalog import find_pair
from router_heads.storage import atomic
from router_heads.training.runs.study import Study
from tests.conftest import files_under
from tests.support.logs import make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair
from tests.support.processes import Command

SWEEP = ("train", "-m", "pair=p", "objective=gain,four_ratio", "seed=0,1,2,3", "logger=none", "trainer.precision=64")
SWEEP += ("trainer.max_epochs=6", "trainer.patience=2", "trainer.max_group_size=3")
IMPORT = ("import", "log.csv", "--name", "p", "--encoder", "hashing", "--force")
EXPORT = ("export", "--out", "router")
BOTH_PATHS = pytest.mark.parametrize("path", ["trainer.grouped=true", "trainer.grouped=false"])
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and resource limits")


def _visible(folder):
    return {name: content for name, content in files_under(folder).items() if ".partial-" not in name}


def _kills(command, prepare, times=10):
    """Kill the command once at random in each of `times` equal parts of its whole time, yielding after each."""
    prepare()
    whole = Command(*command)
    assert whole.wait() == 0, whole.errors()
    killed = 0
    for share in (np.arange(times) + np.random.default_rng(0).random(times)) / times:
        prepare()
        running = Command(*command)
        status = running.stop_when(
            lambda run=running, share=share: time.monotonic() - run.started > share * whole.seconds
        )
        killed += status == -signal.SIGKILL
        yield
    assert killed


def _same_runs(study, reference):
    runs, damaged = Study(study).runs()
    assert not damaged
    for run in runs:
        assert run.record.epoch == reference[run.run_id].record.epoch
        for name, weights in reference[run.run_id].weights().items():
            np.testing.assert_allclose(run.weights()[name], weights, atol=1e-9, rtol=0)
    return len(runs)


@pytest.fixture
def reference(cli):
    planted_pair("pairs/p")
    cli(*SWEEP, "study=whole").ok()
    return {run.run_id: run for run in Study("whole").runs()[0]}


@BOTH_PATHS
@pytest.mark.slow
def test_a_killed_sweep_keeps_its_finished_runs_and_resumes(cli, reference, path):
    for _ in _kills((*SWEEP, path), lambda: shutil.rmtree("outputs/default", ignore_errors=True), times=5):
        finished = _same_runs("default", reference)
        assert f"{finished} skipped" in cli(*SWEEP, path).ok().out
        assert _same_runs("default", reference) == 8
        assert not list(Path("outputs/default/runs").rglob(".partial-*"))


def test_a_killed_import_leaves_the_old_pair_or_the_new_one(cli):
    make_log(3000).to_csv("log.csv", index=False)
    cli(*IMPORT).ok()
    new = files_under("pairs")
    old = files_under(planted_pair("old/p").folder.parent)

    def prepare():
        shutil.rmtree("pairs")
        shutil.rmtree("cache", ignore_errors=True)
        shutil.copytree("old", "pairs")

    for _ in _kills(IMPORT, prepare):
        assert _visible("pairs") in (old, new)
        cli(*IMPORT).ok()
        assert files_under("pairs") == new


def test_a_killed_export_leaves_the_old_router_or_the_new_one(cli):
    planted_pair("pairs/p")
    fit_all("p")
    cli(*EXPORT).ok()
    cli("export", "--out", "old", "--max-calls", "0.05").ok()
    new = files_under("router")
    old = files_under("old")

    def prepare():
        shutil.rmtree("router")
        shutil.copytree("old", "router")

    for _ in _kills(EXPORT, prepare):
        assert files_under("router") in (old, new)
    prepare()
    Command(*EXPORT).stop_when(lambda: any(Path().glob(".partial-*")))  # random moments seldom hit the short write
    assert files_under("router") in (old, new)
    cli(*EXPORT).ok()
    assert (files_under("router"), list(Path().glob(".partial-*"))) == (new, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@BOTH_PATHS
def test_a_signal_stops_a_sweep_with_a_status_that_is_not_zero(cli, number, path):
    planted_pair("pairs/p")
    running = Command("train", "-m", "trainer.max_epochs=2,100000", *SWEEP[2:6], "trainer.patience=100000", path)
    assert (
        running.stop_when(lambda: len(list(Path().glob("outputs/default/runs/p/*/[0-9]*"))) == 8, number)
        == 128 + number
    )
    assert "Traceback" not in running.errors()
    assert [len(found) for found in Study().runs()] == [8, 0]


def test_two_workers_on_one_study_keep_each_run_once(reference):
    workers = [Command(*SWEEP) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert _same_runs("default", reference) == len(list(Path("outputs/default/runs").glob("*/*/*"))) == 8


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_disk_that_refuses_writes_is_named_and_harms_nothing(cli, fault):
    make_log(400).to_csv("log.csv", index=False)
    commands = [IMPORT, (*SWEEP[:4], "logger=none", "force=true"), ("evaluate", "logger=none", "baselines=[]"), EXPORT]
    for command in commands:
        cli(*command).ok()
    folders = ("pairs", "outputs/default/runs", "outputs/default/results", "router")
    before = [files_under(folder) for folder in folders]
    for command in commands:
        running = Command(*command, most_bytes=20_000 if fault == "full" else 1 << 30, read_only=fault == "read-only")
        assert running.wait() == 2
        assert ("File too large" if fault == "full" else "Permission denied") in (message := running.errors())
        assert "Traceback" not in message
    assert [files_under(folder) for folder in folders] == before


def test_every_stored_file_is_checked_when_it_is_read(cli):
    planted_pair("pairs/p")
    (run,) = fit_all("p")
    export_router("router")
    readers = {
        "pairs/p/manifest.json": lambda: find_pair("p"),
        "pairs/p/train/rows.parquet": lambda: find_pair("p").train.outcomes,
        "pairs/p/validation/hidden.npy": lambda: find_pair("p").validation.features("hidden"),
        "router/router.json": lambda: Router.load("router"),
        "router/router.onnx": lambda: Router.load("router"),
    } | dict.fromkeys(map(str, run.folder.iterdir()), evaluate_quietly)
    rng = np.random.default_rng(0)
    for name, read in readers.items():
        path = Path(name)
        whole = path.read_bytes()
        at = rng.choice([index for index, byte in enumerate(whole[:2000]) if byte in b"12345678"])
        for damaged in (b"", whole[: len(whole) // 2], whole[:at] + b"0" + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=path.name):
                read()
        document = json.loads(whole) if path.suffix == ".json" else {}
        if "format_version" in document:
            path.write_text(json.dumps(document | {"format_version": 99}))
            with pytest.raises(InputError, match="format version 99.* Upgrade"):
                read()
        path.write_bytes(whole)
    before = files_under(run.folder)
    (run.folder / "history.csv").write_text("edited")
    assert "history.csv is damaged" in cli("train", "pair=p", "seed=0", "trainer.max_epochs=4", "logger=none").ok().err
    assert files_under(run.folder) == before


def test_a_changed_pair_cannot_be_exported_from_its_old_runs(cli):
    planted_pair("pairs/p")
    fit_all("p")
    planted_pair("pairs/p", seed=1)
    cli(*EXPORT).refused("Stale runs", "has changed")


def test_folders_are_replaced_also_where_they_cannot_be_exchanged(monkeypatch):
    monkeypatch.setattr(atomic.sys, "platform", "other")
    for text in ("old", "new"):
        with atomic.building(Path("folder"), replacing=["old"]) as private:
            (private / text).write_text(text)
    assert (os.listdir(), files_under("folder")) == (["folder"], {"new": b"new"})
