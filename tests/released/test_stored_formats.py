"""What each format version stored still opens whole. The folders of tests/formats are never rewritten."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import HeadSettings, Router, evaluate, export_router, inspect_pair
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.plans.choice import StoredChoice
from router_heads.training.runs.run import Run
from tests.conftest import ROOT, files_under
from tests.support.planted import evaluate_quietly, fit_all, results_table


def _unpacked(name):
    shutil.copytree(ROOT / "tests/formats" / name, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def expected(monkeypatch):
    """The working directory of a user of commit 0158f8b."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "absolute", raising=False)
    return _unpacked("0158f8b")


def test_a_stored_pair_study_and_router_open():
    expected = _unpacked("1")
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


def test_a_stored_study_with_a_users_objective_fits_nothing_again_and_gives_its_figures(expected, cli):
    assert "0 fitted, 4 skipped" in cli(*expected["train"].split()).ok().out
    summary = evaluate_quietly()
    assert (summary["selected"], summary["left_out"], summary["missing"]) == (expected["best"], [], [])
    runs = results_table("runs").astype({"run_id": str}).set_index("run_id")
    for run_id, figures in expected["runs"].items():
        assert runs.loc[run_id, list(figures)].to_dict() == pytest.approx(figures, abs=1e-9)


@pytest.mark.parametrize("objective", ["absolute", "gain"])
def test_stored_routers_and_new_exports_of_their_runs_give_the_stored_scores(expected, objective):
    stored = expected["routers"][objective]
    export_router("again", run=stored["run_id"])
    for folder in (f"routers/{objective}", "again"):
        decision = Router.load(folder).decide(**expected["inputs"])
        assert decision.score == pytest.approx(stored["scores"], abs=1e-6)
        assert decision.call.tolist() == stored["calls"]


@pytest.mark.parametrize("more_fits", [False, True])
def test_export_ships_what_a_stored_selection_chose(expected, more_fits):
    assert expected["last_reported"] != expected["best"]
    if more_fits:
        fit_all("text", ["gain"], [7], lr=0.03)
    (run,) = export_router("routers/gain")["about"]["runs"]
    assert run["run_id"] == expected["routers"][expected["last_reported"]]["run_id"]


@pytest.mark.parametrize("name", ["text", "nameless", "timed", "carved"])
def test_repeating_an_old_import_keeps_its_pair_and_force_splits_anew(expected, name, cli):
    command = expected["imports"][name].split()
    before = files_under(f"pairs/{name}")
    again = cli(*command, "--json").json
    assert (again["states"], files_under(f"pairs/{name}")) == (expected["states"][name], before)
    assert "pass --force to split it again" in again["notes"][-1]
    cli(*command, "--fractions", "0.5", "0.3", "0.2").refused("holds other data")
    renewed = cli(*command, "--force", "--json").json
    assert renewed["states"] == expected["states"][name]
    assert not any("old way" in warning for warning in renewed["warnings"])
    assert name == "timed" or renewed["splits"] != again["splits"]
    assert cli(*command, "--json").json["splits"] == renewed["splits"]


def test_pairs_that_were_split_by_outcome_are_warned_of_everywhere(expected, cli):
    warned = {name: "old way" in cli("inspect", name).ok().out for name in [*expected["imports"], "items_cnn_probe"]}
    assert warned == {"text": True, "nameless": True, "timed": False, "carved": True, "items_cnn_probe": False}
    printed = cli("evaluate", "logger=none", "baselines=[]").ok().out
    page = Path("outputs/default/results/report.html").read_text()
    for text in (printed, page, " ".join(export_router("router")["about"]["warnings"])):
        assert "split the old way" in text
        assert "repeat its import command with --force" in text


@pytest.mark.parametrize("name", ["chat", "cp1251", "mmmu", "ids", "leak"])
def test_repeating_an_import_that_is_now_read_otherwise_keeps_its_pair_and_warns(name, cli):
    stored = _unpacked("0158f8b_misread")[name]
    cases = ROOT / "tests/importing/cases"
    words = [cases / word if (cases / word).exists() else word for word in stored["command"]]
    before = files_under("pairs")
    again = cli("import", *words, "--name", name, "--encoder", "lengths:encode", "--json").json
    assert (again["states"], files_under("pairs")) == (stored["states"], before)
    assert again["warnings"][-1].startswith("This release")
    assert "--force" in again["notes"][-1]
    if name == "cp1251":  # other commands are still refused
        cli("import", *words, "--name", name, "--text", "large").refused("'large' cannot be used")
        cli("import", cases / "ratings/log.csv", "--name", name).refused("--scale 1 5")


def test_a_stored_pool_and_its_pairs_open():
    expected = _unpacked("pool_1")
    assert inspect_pair("pool")["results"] == expected["results"]
    assert expected["tiny+grand"].items() <= inspect_pair("pool+tiny+grand").items()


def test_a_stored_distilled_encoder_and_a_router_that_holds_its_own_open():
    expected = _unpacked("encoders_1")
    assert Router.load("router").decide(text=expected["texts"]).score == pytest.approx(expected["scores"], abs=1e-5)
    encoder = EncoderLoader().load("encoder", "text")
    assert encoder.identity.fingerprint == expected["fingerprint"]
    np.testing.assert_allclose(encoder(expected["texts"]), expected["vectors"], atol=1e-5)


def test_a_stored_choice_of_plans_and_exported_plans_open():
    expected = _unpacked("plans_1")
    assert Router.load("direct").decide(text=expected["texts"]).model.tolist() == expected["models"]
    choice = files_under("outputs/default/pools/p/choice")
    assert [own["saving"] for own in evaluate()["savings"]] == pytest.approx(expected["savings"])
    assert files_under("outputs/default/pools/p/choice") == choice
    export_router("again")
    for router in map(Router.load, ("cascade", "again")):
        for (tiny, mid), called in zip(expected["logprobs"], expected["called"], strict=True):
            answers = {"tiny": {"logprob": tiny}, "mid": {"logprob": mid}}
            assert router.run(answers.get, category="sums").called == called


def test_stored_logs_of_collect_grade_and_serve_go_on_and_open(cli, upstream):
    shutil.copytree(ROOT / "tests/formats/logs_1", ".", dirs_exist_ok=True)
    collected = cli("collect", "prompts.csv", *upstream.flags("tiny", "big"), "--out", "log.jsonl", "--json").json
    judged = cli("grade", "log.jsonl", "--judge", f"judge={upstream.url}", "--out", "judged.jsonl", "--json").json
    assert (collected["fair_sample"], judged["graded_by"], upstream.seen) == (5, {"judge judge": 13}, [])
    Path("brevity.py").write_text("def is_short(row):\n    return len(row['response']) < 14")
    cli("grade", "served.jsonl", "--function", "brevity:is_short", "--out", "served-graded.jsonl").ok()
    for log, rows in (("judged.jsonl", 8), ("served-graded.jsonl", 12)):
        assert (
            cli("import", log, "--pool", "--name", "p", "--force", "--encoder", "hashing", "--json").json["rows"]
            == rows
        )


@pytest.mark.parametrize("pool", ["chats", "names", "cascade"])
def test_a_released_choice_of_plans_gives_its_figures_and_is_not_searched_again(pool):
    expected = _unpacked("a50002a")
    choice = files_under(f"outputs/{pool}/pools/{pool}/choice")
    summary = evaluate(pool)
    figures = [[plan["saving"], plan["difference"]["value"]] for plan in summary["savings"]]
    np.testing.assert_allclose(figures, expected["savings"][pool], atol=1e-9)
    assert files_under(f"outputs/{pool}/pools/{pool}/choice") == choice
    assert not summary["test_access"]["changed_after_first"]


def test_released_routers_and_new_exports_of_their_studies_decide_as_they_did():
    expected = _unpacked("a50002a")
    for study in ("chats", "steps", "names"):
        export_router(f"again/{study}", study=study)
    for folder in ("routers", "again"):
        assert Router.load(f"{folder}/chats").decide(text=expected["chats"]).model.tolist() == expected["chat_models"]
        scores = Router.load(f"{folder}/steps").decide(text=expected["chats"]).score
        assert scores == pytest.approx(expected["chat_scores"], abs=1e-4)
        agreement = Router.load(f"{folder}/names")
        called = [agreement.run({"tiny": first, "mid": second}.get).called for first, second in expected["answers"]]
        assert called == expected["called"]
    vectors = EncoderLoader().load("encoder", "text")(["add 1 and 2"])
    np.testing.assert_allclose(vectors, expected["vectors"], atol=1e-5)


@pytest.mark.parametrize("name", ["chats", "steps", "names", "cascade"])
def test_repeating_a_released_import_keeps_its_rows_and_vectors(name, cli):
    expected = _unpacked("a50002a")
    assert cli(*expected["imports"][name].split(), "--json").json["splits"] == expected["splits"][name]


def test_released_logs_go_on_without_a_call_and_keep_their_costs(cli, upstream):
    expected = _unpacked("a50002a")
    collected = cli(*expected["collect"].split(), *upstream.flags("tiny", "big"), "--json").json
    judged = cli(*expected["judge"].split(), "--judge", f"judge={upstream.url}", "--json").json
    assert upstream.seen == []
    assert (collected["fair_sample"], collected["spent"]) == (5, pytest.approx(expected["collected"]["spent"]))
    assert judged["graded_by"] == expected["judged"]["graded_by"]
    assert judged["spent"] == pytest.approx(expected["judged"]["spent"])
    Path("digits.py").write_text("def is_digit(row):\n    return row['response'].isdigit()")
    cli("grade", "served.jsonl", "--function", "digits:is_digit", "--out", "served-graded.jsonl").ok()
    for log, rows in (("graded.jsonl", 8), ("served-graded.jsonl", 12)):
        imported = cli("import", log, "--pool", "--name", "p", "--force", "--encoder", "hashing", "--json").json
        assert imported["rows"] == rows


def test_a_released_export_is_served_under_the_name_that_its_log_has(serve, upstream):
    expected = _unpacked("a50002a")
    assert serve("routers/cascade", *upstream.flags("tiny", "big")).health["router"] == expected["served_version"]


def test_conversations_that_a_release_split_are_warned_of_until_the_import_is_forced(cli):
    expected = _unpacked("a50002a")
    command = expected["imports"]["chats"].split()

    def is_warned(result):
        return sum("without keeping conversations whole" in warning for warning in result["warnings"]) == 1

    assert is_warned(inspect_pair("chats"))
    assert is_warned(evaluate("chats"))
    assert is_warned(export_router("again", study="chats")["about"])
    assert not is_warned(inspect_pair("cascade"))
    again = cli(*command, "--json").json
    assert is_warned(again)
    assert "pass --force to split it again" in again["notes"][-1]
    cli(*command, "--seed", "1").refused("holds other data")
    renewed = cli(*command, "--force", "--json").json
    assert not is_warned(renewed)
    assert cli(*command, "--json").json["splits"] == renewed["splits"] != again["splits"]


def test_a_released_import_whose_costs_are_read_otherwise_is_kept_with_a_warning_and_other_outcomes_are_refused(cli):
    command = _unpacked("a50002a")["imports"]["cascade"].split()
    before = inspect_pair("cascade")
    log = pd.read_csv("cascade.csv", dtype={"id": str})
    log.assign(cost=log["cost"].mask(log.index < 50)).to_csv("cascade.csv", index=False)
    assert "other costs than the stored ones" in cli(*command, "--json").json["warnings"][-1]
    assert inspect_pair("cascade") == before
    log.assign(correct=~log["correct"]).to_csv("cascade.csv", index=False)
    cli(*command).refused("holds other data")


def test_runs_routers_and_choices_of_version_2_open_and_decide_as_they_did():
    expected = _unpacked("routers_2")
    record = Run(Path("run")).record
    assert (record.pool, record.fold) == ("p", None)
    assert [run["run_id"] for run in Router.load("pair").card["about"]["runs"]] == [record.run_id]
    decision = Router.load("pair").decide(**expected["pair"]["inputs"])
    assert decision.score == pytest.approx(expected["pair"]["scores"], abs=1e-6)
    assert decision.call.tolist() == expected["pair"]["calls"]
    for name in ("cascade", "ridge"):
        router = Router.load(name)
        assert StoredChoice.read(Path(f"{name}_choice")).choice.at(2).plan == router.document.active.plan
        for case in expected[name]:
            answers = {model: {"logprob": logprob} for model, logprob in case["logprobs"].items()}
            assert router.run(answers.get, category=case["category"]).called == case["called"]
