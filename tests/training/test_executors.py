import numpy as np
import pytest

from router_heads.training.runs.study import Study
from tests.conftest import ROOT, run_python
from tests.support.planted import fit_all, planted_pair

SWEEP = (
    "-m",
    "pair=p",
    "objective=gain,error",
    "seed=0,1",
    "logger=none",
    "trainer.precision=64",
    "trainer.max_epochs=4",
)


@pytest.mark.parametrize(
    "how",
    [
        ["sweep=joblib"],
        ["sweep=slurm", "executor.kind=submitit_local", "executor.workers=2"],
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_every_way_to_launch_gives_the_same_runs(how):
    planted_pair("pairs/p")
    expected = fit_all("p", ["gain", "error"], [0, 1], study="local", precision="64")
    run_python(ROOT / "train.py", *SWEEP, *how).ok()
    for run, reference in zip(Study().runs()[0], expected, strict=True):
        np.testing.assert_allclose(run.weights()["mix.weight"], reference.weights()["mix.weight"], atol=1e-9)
