"""What each format version stored still opens whole. The folders of tests/formats are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from router_heads import HeadSettings, Router, export_router, inspect_pair
from tests.planted import evaluate_quietly, fit_all, results_table


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda folder: folder.name
)
def test_a_stored_pair_study_and_router_open(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())
    assert inspect_pair("p")["states"] == expected["states"]

    (stored,) = Path("outputs/default/runs").glob("*/*/*")
    (run,) = fit_all("p", head=HeadSettings(4, 4, extra=("length", "category")))
    assert run.folder == stored  # its identity has not changed
    summary = evaluate_quietly()
    assert (summary["left_out"], summary["missing"], len(summary["test_access"]["openings"])) == ([], [], 3)
    assert results_table("runs").iloc[0][list(expected["run"])].to_dict() == pytest.approx(expected["run"])

    export_router("again")
    old, new = (Router.load(name).decide(**expected["inputs"]) for name in ("router", "again"))
    assert [*old.score, *new.score] == pytest.approx(expected["scores"] * 2, abs=1e-6)
    assert old.call.tolist() == expected["calls"]
