import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from router_heads.errors import InputError
from router_heads.features.encoders.huggingface import start_transformers
from router_heads.reports.dashboard import build_workspace
from router_heads.workflows.executors import Executor
from tests.conftest import ROOT, Finished, run_python


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(flag):
    done = run_python("-X", "importtime", "-m", "router_heads", flag).ok()
    assert "router-heads" in done.out
    assert not {"numpy", "torch", "hydra", "rich"} & {line.split("|")[-1].strip() for line in done.err.splitlines()}


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("encoders", "transformers", lambda: start_transformers("any")),
        ("slurm", "submitit", lambda: list(Executor("submitit_local").map(abs, [1], Path("jobs")))),
        ("dashboard", "wandb_workspaces.workspaces", lambda: build_workspace("team", "project", "study", [], [])),
    ],
)
def test_a_missing_extra_gets_a_command_that_needs_no_clone(extra, module, use, monkeypatch):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError) as refusal:
        use()
    command = str(refusal.value).splitlines()[0].partition("pip install ")[2]
    assert command.split() == [Requirement(line).name for line in declared]


def test_a_built_wheel_works_in_an_empty_folder_with_the_users_own_configs(tmp_path):
    run_python("-m", "build", "--no-isolation", "--outdir", "dist", ROOT).ok()  # through the sdist
    venv.create("env")
    python = tmp_path / "env/bin/python"
    (wheel,) = Path("dist").glob("*.whl")
    run_python("-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel).ok()
    # The dependencies come from this environment. Its own .pth files, which lead to the checkout, are not read.
    (packages,) = Path("env/lib").glob("*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    folder = tmp_path / "empty"
    folder.joinpath("conf/trainer").mkdir(parents=True)
    (folder / "conf/trainer/brief.yaml").write_text("max_epochs: 2\n")
    np.savez(folder / "new.npz", image=np.zeros((3, 64)), probabilities=np.full((3, 10), 0.1))

    def run(program, *arguments):
        done = subprocess.run([python.with_name(program), *arguments], cwd=folder, capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr).ok()

    assert str(ROOT / "src") not in run("python", "-c", "import sys; print(sys.path)").out
    assert "10 fitted" in run("router-heads", "train", "-m", "sweep=five_seeds", "seed=0,1", "trainer=brief").out
    assert "Selected" in run("router-heads", "evaluate", "baselines=[ridge]").out
    run("router-heads", "examples")
    assert (folder / "examples/answers.csv").read_bytes() == (ROOT / "examples/answers.csv").read_bytes()
    run("router-heads", "export", "--out", "router")
    assert len(run("router-heads", "route", "router", "new.npz", "--json").json["decisions"]) == 3
