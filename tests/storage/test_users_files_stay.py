"""No command removes or overwrites a file that it did not write."""

import os
from pathlib import Path

import numpy as np
import pytest

from router_heads import InputError, Router, export_router, inspect_pair
from tests.conftest import files_under
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair


def _put(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"my {name}")
    return {name: f"my {name}".encode() for name in names}


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("links", [True, False])
def test_a_log_in_its_pairs_folder_outlives_the_next_import(force, links, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError("This file system has no hard links")

    imported(make_log(), calibration=0.1)
    make_log().to_csv("pairs/p/log.csv", index=False)
    mine = _put("pairs/p", "train/notes.txt", "raw/a/b.txt", ".hidden") | {"log.csv": files_under("pairs/p")["log.csv"]}
    Path("pairs/p/empty").mkdir()
    Path("pairs/p/dangling").symlink_to("nowhere")
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    imported("pairs/p/log.csv", force=force, calibration=0 if force else 0.1)
    assert mine.items() <= files_under("pairs/p").items()
    assert (Path("pairs/p/empty").is_dir(), os.readlink("pairs/p/dangling")) == (True, "nowhere")
    assert Path("pairs/p/calibration").exists() != force  # what the old pair wrote does go


def test_a_users_array_is_not_overwritten_by_a_branch_of_its_name():
    imported(make_log())
    np.save("pairs/p/train/hidden.npy", np.ones((120, 3)))
    before = files_under("pairs")
    with pytest.raises(InputError, match="train/hidden.npy was not written by router-heads"):
        imported(make_log(), hidden="pairs/p/train/hidden.npy")
    assert files_under("pairs") == before


def test_another_tools_manifest_is_no_pair_and_a_damaged_one_can_be_replaced():
    mine = _put("pairs/q", "manifest.json", "data.bin")
    with pytest.raises(InputError, match="is not a pair"):
        imported(make_log(), "q")
    assert files_under("pairs/q") == mine
    imported(make_log())
    before = files_under("pairs/p")
    Path("pairs/p/manifest.json").write_bytes(b"")
    imported(make_log())
    assert files_under("pairs/p") == before


def test_results_and_refitted_runs_keep_users_files_and_drop_only_our_outdated_plots(cli):
    for name in "pq":
        planted_pair(f"pairs/{name}")
        (run,) = fit_all(name)
    evaluate_quietly()
    mine = _put("outputs/default/results", "plots/figure 1.png", "plots/mine-calls.png", "paper/main.tex")
    evaluate_quietly(pairs=["p"])
    after = files_under("outputs/default/results")
    assert mine.items() <= after.items()
    assert ("plots/p-calls.png" in after, "plots/q-calls.png" in after) == (True, False)
    mine = _put(run.folder, "notes.txt")
    assert "1 fitted" in cli("train", "pair=q", "seed=0", "trainer.max_epochs=4", "logger=none", "force=true").out
    assert mine.items() <= files_under(run.folder).items()


def test_a_users_own_results_folder_is_not_overwritten():
    planted_pair("pairs/p")
    fit_all("p")
    mine = _put("outputs/default/results", "runs.csv", "summary.json")
    with pytest.raises(InputError, match="was not written by router-heads"):
        evaluate_quietly()
    assert files_under("outputs/default/results") == mine


def test_only_a_router_is_replaced_by_a_router():
    planted_pair("pairs/p")
    fit_all("p")
    export_router("router")
    for number, name in enumerate(["card.md", "router.json", "router.onnx", "card.md/inside.txt"]):
        mine = _put(f"out {number}", name)
        for write in (export_router, Router.load("router").save):
            with pytest.raises(InputError, match="other than a router's"):
                write(f"out {number}")
        assert files_under(f"out {number}") == mine
    whole = files_under("router")
    Path("router/router.json").write_bytes(b"")
    export_router("router")
    assert files_under("router") == whole


def test_inspect_names_every_damaged_file_and_a_split_that_is_kept_elsewhere(cli):
    planted_pair("pairs/p")
    Path("pairs/p/calibration").rename("elsewhere")
    assert "calibration is missing" in inspect_pair("p")["warnings"][-1]
    for name in ("train/hidden.npy", "test/confidence.npy"):
        os.truncate(f"pairs/p/{name}", 200)
    cli("inspect", "p").refused("train/hidden.npy is damaged", "test/confidence.npy is damaged")


def test_the_examples_overwrite_nothing(cli):
    cli("examples", "samples").ok()
    cli("examples", "samples").ok()
    Path("samples/answers.csv").write_text("mine")
    cli("examples", "samples").refused("answers.csv", "nothing was written")
    assert Path("samples/answers.csv").read_text() == "mine"
