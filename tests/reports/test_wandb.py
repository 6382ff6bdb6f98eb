"""W&B's own client, against a stand-in server."""

import json
import os
import shutil
from pathlib import Path

import pytest
import wandb

import router_heads as rh
from router_heads.reports.dashboard import build_workspace
from router_heads.training.runs.study import Study
from router_heads.training.runs.tracking import local_runs, records
from router_heads.training.state import FitRecord
from tests.support.planted import fit_all, planted_pair, results_table
from tests.support.processes import Command
from tests.support.wandb_files import offline_runs
from tests.support.wandb_server import KEY, StandIn

BOTH_PATHS = pytest.mark.parametrize("grouped", [True, False])


@pytest.fixture(autouse=True)
def pair(in_empty_folder):
    return planted_pair("pairs/p")


@pytest.fixture
def server():
    with StandIn() as server:
        yield server
        server.shutdown()


def _command(server, *arguments, key=KEY):
    """In a process of its own, with a home of its own, since W&B keeps its login for the whole process."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    own = {"HOME": str(Path.cwd()), "WANDB_BASE_URL": server.url, "WANDB_ERROR_REPORTING": "false"}
    login = {"WANDB_API_KEY": key} if key else {}
    return Command(*arguments, environment=inherited | own | login).finished()


def _train(seeds=(0, 1), grouped=True, **options):
    fits = [rh.Fit("p", "gain", seed, trainer={"max_epochs": 3, "grouped": grouped}) for seed in seeds]
    result = rh.train(fits, progress=False, **options)
    assert not result.failures
    return result


@BOTH_PATHS
def test_each_epoch_is_in_wandb_before_the_next_one_is_recorded(grouped, monkeypatch):
    events = []
    log = wandb.Run.log
    add = FitRecord.add
    monkeypatch.setattr(wandb.Run, "log", lambda run, row, **o: events.append(row["epoch"]) or log(run, row, **o))
    monkeypatch.setattr(FitRecord, "add", lambda *given: events.append("validated") or add(*given))
    _train([0], grouped)
    assert events == ["validated", 1, "validated", 2, "validated", 3]


@BOTH_PATHS
def test_a_failure_in_the_middle_of_a_fit_loses_nothing_and_is_caught_up(grouped, monkeypatch, caplog):
    log = wandb.Run.log
    with monkeypatch.context() as patch:
        patch.setattr(wandb.Run, "log", lambda run, row, **o: log(run, row, **o) if row["epoch"] < 2 else 1 / 0)
        assert len(_train(grouped=grouped).fitted) == 2
    assert "no fit is lost" in caplog.text
    assert len(_train(grouped=grouped).skipped) == 2
    assert [len(run["history"]) for run in offline_runs()] == [3, 3]


def test_a_forced_fit_replaces_its_wandb_run():
    _train()
    before = {run["id"] for run in offline_runs()}
    assert len(_train(force=True).fitted) == 2
    assert sorted(run["id"] for run in offline_runs()) == sorted(before)


@pytest.mark.slow
def test_online_curves_reach_the_server(server):
    _command(server, "train", "-m", "pair=p", "seed=0,1", "trainer.max_epochs=3", "logger=wandb_online").ok()
    assert [[row["epoch"] for row in rows] for rows in server.history.values()] == [[1, 2, 3]] * 2
    assert not offline_runs()


@pytest.mark.slow
def test_a_copied_study_is_uploaded_with_its_tables_to_where_it_was_trained(server):
    _train(study="a+b", logger=rh.LoggerSettings(project="mine", entity="team"))
    rh.evaluate("a+b", baselines=[])
    staged = [run for run in local_runs(Study("a+b")) if run.job_type == "evaluation"]
    for record in records(next(staged[0].folder.glob("*.wandb"))):
        for entry in record.artifact.manifest.contents:
            os.remove(entry.local_path)  # as on another machine
    shutil.move("outputs", "copied")
    command = ("dashboard", "--study", "a+b", "--output-dir", "copied", "--json")
    assert _command(server, *command).json["runs"] == 3
    assert {(run["entity"], run["project"]) for run in server.runs.values()} == {("team", "mine")}
    assert [(view["entityName"], view["projectName"]) for view in server.views] == [("team", "mine")]
    table = json.loads(server.files["artifact/tables/runs.table.json"])
    assert [row[table["columns"].index("seed")] for row in table["data"]] == [0, 1]
    assert _command(server, *command).json["runs"] == 0


def test_a_refused_upload_or_a_missing_login_is_an_error_and_a_repeat_sends_the_rest(server):
    _train()
    _command(server, "dashboard", key=None).refused("wandb login")
    assert not server.runs
    server.refuses = lambda run: "gain-1" in (run["displayName"] or "")
    _command(server, "dashboard").refused("1 of 2 runs were not uploaded to me/router-heads")
    assert not server.views
    server.refuses = lambda run: False
    assert _command(server, "dashboard", "--json").json["runs"] == 1
    assert [len(rows) for rows in server.history.values()] == [3, 3]


def test_a_damaged_or_missing_log_is_made_again_from_its_run():
    _train()
    fit_all("p", ["error"])
    damaged = next(Path("outputs/default/wandb").glob("offline-run-*/*.wandb"))
    os.truncate(damaged, damaged.stat().st_size - 60)
    assert rh.dashboard(dry_run=True, project="other")["project"] == "other"
    assert [run.is_whole for run in local_runs(Study())] == [True] * 3
    with pytest.raises(rh.InputError, match="more than one project, 'other', 'router-heads'"):
        rh.dashboard(dry_run=True)


def test_the_dashboard_reads_what_evaluation_logs():
    fit_all("p", seeds=[0, 1])
    rh.evaluate(baselines=[])
    (run,) = offline_runs()
    table = json.loads((run["files"] / run["history"][0]["curves/p_call_table.path"]).read_text())
    drawn = [metric for _, router, metric in table["data"] if router == "four_difference"]
    assert drawn == pytest.approx(results_table("curves").query("router == 'four_difference'")["metric"].tolist())
    panels = [
        panel for section in build_workspace("e", "p", ["default"], ["p"], []).sections[:3] for panel in section.panels
    ]
    keys = [getattr(panel, "table_name", None) or panel.query["summaryTable"]["tableKey"] for panel in panels]
    assert all(f"{key}.path" in run["history"][0] for key in keys)


@pytest.mark.parametrize("study", ["a+b", "007", "x and y", "café 1.5"])
def test_the_dashboard_shows_the_runs_of_a_study_whatever_its_name(study):
    for studies, value in (([study], study), ([study, f"{study}+split1"], [study, f"{study}+split1"])):
        spec = build_workspace("e", "p", studies, ["p"], [])._to_model().spec.model_dump_json()
        assert f'"value":{json.dumps(value, ensure_ascii=False, separators=",:")}' in spec
