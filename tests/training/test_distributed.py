"""A user's own Trainer may fit one head in several processes."""

import os
import socket
from pathlib import Path

import pandas as pd
import pytest
import torch

from router_heads.training.runs.study import Study
from tests.conftest import run_python
from tests.support.planted import SIZES, fit_all, planted_pair


@pytest.mark.slow
def test_two_processes_share_each_epoch_and_store_the_run_that_one_would():
    planted_pair("pairs/p")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
    done = run_python(Path(__file__).with_name("ddp_script.py"), "ddp_fork", env=environment, timeout=300)
    assert Path("rank1.pt").exists(), done.err
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    for epoch in range(3):
        assert sorted(first["rows"][epoch] + second["rows"][epoch]) == list(range(SIZES["train"]))
    assert first["rows"][0] != first["rows"][1]
    assert first["history"] == second["history"]
    assert all(torch.equal(weight, second["weights"][name]) for name, weight in first["weights"].items())

    done.ok()
    (alone,) = fit_all("p", ["gain"], max_epochs=3, batch_size=128, grouped=False)
    for study in ("ranks", "script"):
        (run,), damaged = Study(study).runs()
        assert not damaged
        assert run.settings.trainer["batch_size"] == 128
        pd.testing.assert_frame_equal(run.history(), alone.history(), atol=1e-4)
        assert run.validation_logits() == pytest.approx(alone.validation_logits(), abs=1e-3)


@pytest.mark.parametrize(("rows", "starts"), [(8, [0]), (9, [0]), (10, [0, 8]), (17, [0, 8])])
def test_every_process_has_a_row_in_every_step(rows, starts):
    from router_heads.training.data import step_starts

    assert step_starts(rows, batch_size=4, processes=2) == starts


@pytest.mark.parametrize("override", ["+trainer.devices=2", "+trainer.strategy=ddp"])
def test_train_keeps_a_fit_on_one_device(cli, override):
    cli("train", override, "logger=none").refused("one device", "Trainer of your own")
