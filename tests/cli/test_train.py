from pathlib import Path

import pytest
import yaml

from router_heads import HeadSettings, OptimizerSettings, TrainerSettings
from router_heads.training.runs.study import Study
from tests.conftest import ROOT, files_under, run_python
from tests.plans.pools import pool_log
from tests.support.logs import imported
from tests.support.planted import planted_pair, results_table
from tests.support.processes import Command
from tests.support.wandb_files import offline_runs

QUICK = ("pair=p", "logger=none", "trainer.max_epochs=2")
OWN_OBJECTIVE = """
from router_heads import Objective

class Mine(Objective):
    def target(self, rows):
        return rows.states[:, 1]
    def loss(self, logits, target):
        return (logits[:, 0] - target).abs()
    def score(self, logits):
        return logits[:, 0]
"""


@pytest.fixture(autouse=True)
def pair(in_empty_folder):
    return planted_pair("pairs/p")


def runs():
    return Study().runs()[0]


def test_the_headline_commands_work_on_the_bundled_pair():
    run_python(ROOT / "train.py", "-m", "objective=four_ratio", "seed=2026,2027,2028,2029,2030").ok()
    assert "Selected: four_ratio" in run_python(ROOT / "evaluate.py").ok().out
    assert results_table("runs")["seed"].tolist() == [2026, 2027, 2028, 2029, 2030]
    logged = offline_runs()
    fits = {run["config"]["run_id"]: run for run in logged if run["job_type"] == "fit"}
    for run in runs():
        assert fits[run.run_id]["group"] == "default/items_linear_probe/four_ratio"
        assert fits[run.run_id]["config"]["optimizer"]["lr"] == 0.003
        curve = [row["validation_score25"] for row in fits[run.run_id]["history"]]
        assert curve == pytest.approx(run.history()["validation_score25"].tolist(), abs=1e-15)
    (evaluation,) = (run for run in logged if run["job_type"] == "evaluation")
    assert (len(logged), evaluation["summary"]["selected"]) == (6, "four_ratio")
    assert evaluation["history"][0]["tables/runs.nrows"] == 5


def test_the_yaml_defaults_are_the_published_ones_and_those_of_identity():
    for path, section in (
        ("head/default", HeadSettings),
        ("optimizer/adamw", OptimizerSettings),
        ("trainer/default", TrainerSettings),
    ):
        assert section.of(yaml.safe_load((ROOT / "conf" / f"{path}.yaml").read_text())) == section()
    trainer = TrainerSettings()
    assert (trainer.batch_size, trainer.max_epochs, trainer.patience, OptimizerSettings().weight_decay) == (
        256,
        50,
        8,
        0.01,
    )


def test_a_finished_run_is_skipped_whatever_the_path_or_grouping_and_force_refits(cli):
    assert "2 fitted" in cli("train", "-m", "seed=0,1", *QUICK).out
    before = files_under("outputs/default/runs")
    again = cli("train", "-m", "seed=0,1", *QUICK, "pair=pairs/p", "trainer.max_group_size=1", "optimizer.lr=3e-3")
    assert "0 fitted, 2 skipped" in again.out
    assert "2 fitted" in cli("train", "-m", "seed=0,1", "force=true", *QUICK).out
    assert files_under("outputs/default/runs") == before
    assert [run.cell.seed for run in runs()] == [0, 1]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("pair=nope", "Unknown pair 'nope'"),
        ("objective=gian", "Did you mean 'gain'"),
        ("optimiser.lr=1", "Unknown key 'optimiser.lr'. Did you mean 'optimizer.lr'?"),
        ("trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'?"),
        ("+optimizer.momentum=1", "optimizer.momentum"),
        ("+objective.beta=1", "objective.beta"),
        ("+colour=red", "colour"),
        ("trainer.batch_size=0", "trainer.batch_size must be a whole number"),
        ("optimizer.lr=fast", "optimizer.lr must be a number"),
        ("seed=1,2", "add -m"),
        ("seed=-1", "seed"),
        ("--pair=p", "write pair=VALUE"),
        ("study=../up", "cannot be a folder's name"),
        ("head.branches=[image]", "no branch 'image'"),
        ("optimizer.lr=1e30", "diverged"),
    ],
)
def test_a_mistake_gets_a_short_message(cli, override, words):
    done = cli("train", *QUICK, override)
    done.refused(words)
    assert len(done.err) < 600
    assert done.err.startswith("Error: ")
    assert not runs()


@pytest.mark.parametrize("launcher", ["grouping", "basic"])
def test_failed_jobs_are_all_listed_and_the_others_finish(cli, launcher):
    done = cli("train", "-m", *QUICK, "pair=nope,p", "optimizer.lr=1e30,0.01", f"hydra/launcher={launcher}")
    done.refused("3 of 4 jobs failed", "Unknown pair", "diverged")
    assert len(runs()) == 1


def test_a_pairs_own_settings_apply_unless_overridden(cli):
    own = ("+per_pair.p.optimizer.lr=0.02", "+per_pair.p.trainer.patience=5")
    cli("train", *QUICK, *own, "seed=0").ok()
    cli("train", "-m", *QUICK, *own, "seed=1", "optimizer.lr=0.003").ok()
    assert [(r.settings.optimizer["lr"], r.settings.trainer["patience"]) for r in runs()] == [
        (0.02, 5),
        (0.003, 5),
    ]


@pytest.mark.parametrize("name", ["007", "café au lait"])
def test_names_stay_text(cli, name):
    planted_pair(Path("a, b") / name)
    cli("train", "-m", *QUICK, f"pair=a, b/{name}", f"study={name}").ok()
    cli("evaluate", f"study={name}", f"pairs={name}", "logger=none", "split=validation").ok()
    assert Path("outputs", name, "runs", name).is_dir()


@pytest.mark.slow
def test_a_users_objective_and_configs_work_and_editing_its_source_makes_runs_stale(cli):
    for path, text in {
        "mine.py": OWN_OBJECTIVE,
        "conf/objective/mine.yaml": "name: mine\n_target_: mine.Mine\n",
        "conf/optimizer/adamw.yaml": "lr: 0.02\n",
        "sweeps/two.yaml": "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {objective: 'mine,gain'}}}",
    }.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    cli("train", "sweep=two", *QUICK).ok()
    assert [run.settings.optimizer["lr"] for run in runs()] == [0.02, 0.02]
    Path("mine.py").write_text(OWN_OBJECTIVE.replace("abs", "square"))
    out = Command("evaluate", "logger=none", "split=validation").finished().ok().out
    assert "Stale runs: p / mine" in out


def test_a_wandb_failure_loses_no_fit_and_is_caught_up_later(cli, monkeypatch):
    import wandb

    def fail(**_):
        raise wandb.errors.UsageError("no API key")

    command = ("train", "-m", *QUICK, "seed=0,1")
    with monkeypatch.context() as patch:
        patch.setattr(wandb, "init", fail)
        assert "no API key" in cli(*command, "logger=wandb_online").ok().err
    assert (len(runs()), len(offline_runs())) == (2, 0)
    for _ in range(2):
        cli(*command, "logger=wandb_offline").ok()
        assert len(offline_runs()) == 2


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("study=empty", "no finished runs"),
        ("split=train", "Unknown split"),
        ("objectives=[gain]", "Unknown objective"),
        ("objective=gain", "write objectives=["),
    ],
)
def test_evaluate_names_what_is_wrong(cli, override, words):
    cli("train", *QUICK).ok()
    cli("evaluate", override).refused(words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["+per_pair.items_linear_prob.optimizer.lr=0.02"], "Did you mean 'items_linear_probe'?"),
        (["pair=p", "+per_pair.mine.optimizer.lr=0.02"], "Available: 'p'"),
        (["-m", "pair=p", "seed=0,1", "+per_pair.p.optimizer.lr=1", "+per_pair.P2.optimizer.lr=1"], "'P2'"),
        (["pair=p", "+per_pair.items_cnn_probe.optimiser.lr=0.02"], "per_pair.items_cnn_probe.optimizer"),
    ],
)
def test_a_misspelt_name_in_per_pair_is_refused(cli, arguments, words):
    cli("train", *arguments, "trainer.max_epochs=1", "logger=none").refused(words)
    assert not runs()


def test_per_pair_may_name_pairs_that_this_job_does_not_train(cli):
    planted_pair("one/a")
    planted_pair("two/b")
    entries = [
        f"+per_pair.{name}.optimizer.lr={lr}" for name, lr in {"a": 0.1, "b": 0.2, "items_cnn_probe": 0.3}.items()
    ]
    assert "per_pair" not in cli("train", "-m", *QUICK[1:], "pair=p,one/a,two/b", *entries).ok().err
    assert [run.settings.optimizer["lr"] for run in runs()] == [0.1, 0.2, 0.003]
    assert (
        "per_pair.b does nothing, since this command finds no pair"
        in cli("train", *QUICK[1:], "pair=one/a", *entries).ok().err
    )


def test_per_pair_reaches_two_models_of_a_pool(cli):
    imported(pool_log(rows=60), "pool", pool=True)
    Path("conf/tuned").mkdir(parents=True)
    Path("conf/tuned/mine.yaml").write_text("# @package per_pair\npool+tiny+big: {optimizer: {lr: 0.5}}")
    cli("train", *QUICK[1:], "pair=pool", "small=tiny", "large=big", "+tuned=mine").ok()
    assert [run.settings.optimizer["lr"] for run in runs()] == [0.5]


def test_settings_that_would_do_nothing_are_named(cli):
    planted_pair("pairs/p", costs={})
    assert "executor.workers does nothing" in cli("train", *QUICK, "+executor.workers=3").ok().err
    evaluate = ("evaluate", "logger=none", "split=validation")
    assert "without cost.large" in cli(*evaluate, "baselines=[]", "cost.small=3").ok().err
    imported(pool_log(rows=60), "pool", pool=True)
    cli("search", "pool").ok()
    cli(*evaluate, "pairs=pool", "baselines=[ridg]").refused("Did you mean 'ridge'?")


def test_the_papers_sweep_without_its_pairs_says_so_in_a_line(cli):
    done = cli("train", "sweep=paper")
    done.refused("import --paper", "sweep=bundled")
    assert len(done.err.splitlines()) == 1


def test_evaluation_says_that_it_has_no_use_for_other_loggers(cli):
    cli("train", *QUICK).ok()
    assert "only to W&B" in cli("evaluate", "logger=csv", "split=validation", "baselines=[]").ok().err


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_help_has_examples_and_the_keys(cli, command):
    shown = cli(command, "--help").ok().out
    assert f"$ router-heads {command} " in shown
    assert "output_dir: outputs" in shown
