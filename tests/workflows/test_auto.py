"""From a log to a verdict, a report and a router in one command."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from router_heads import Router, SearchSettings, auto
from tests.conftest import files_under
from tests.plans.pools import HASHING, pool_log
from tests.support.processes import Command

AUTO = ("auto", "log.csv", "--name", "p", "--encoder", "hashing")
RESULTS = Path("outputs/p/pools/p/results")


def test_the_json_has_the_verdict_and_a_saving_for_each_tolerance(cli):
    pool_log().to_csv("log.csv", index=False)
    result = cli(*AUTO, "--within", 4, "--volume", 2e6, "--out", "out", "--json").json
    assert (result["verdict"], result["reference"]) == ("route", "big")
    assert [own["within"] for own in result["savings"]] == [0, 0.5, 1, 2, 4, 5]
    own = result["savings"][4]
    assert own["difference"]["low"] < own["test_quality"] - own["reference_quality"] < own["difference"]["high"]
    assert result["monthly"]["saving"] == pytest.approx(2e6 * (own["reference_cost"] - own["test_cost"]))
    assert (Router.load("out").card["plan"], Router.load("out").card["option"]["within"]) == (own["plan"], 4)
    assert sum(row["rows"] for row in result["categories"]) == result["test_rows"]
    assert json.loads((RESULTS / "summary.json").read_text())["savings"] == result["savings"]


def test_the_terminal_starts_with_the_verdict_fits_80_columns_and_gives_a_command_that_runs(cli):
    log = pool_log()
    log.assign(model="some-maker/Model-3.1-Instruct-" + log["model"]).to_csv("my log.csv", index=False)
    shown = cli("auto", "my log.csv", *AUTO[2:], "--within", 4).ok().out
    assert re.match(
        r"Route: ask .* \d+% cheaper than \S+big, at \S+ points \(\S+ to \S+\); test rules out.* "
        r"The question was: What is the cheapest plan within 4 .*big\? ",
        " ".join(shown.split()),
    )
    (serve,) = re.finditer("Next: (.*)", shown)
    upstreams = [f"{model}=URL" for model in Router.load("routers/p").card["option"]["plan"]["models"]]
    assert shlex.split(serve[1])[4::2] == upstreams
    assert "`serve` will need --logprob-kind" in " ".join(shown.split())
    assert max(map(cell_len, shown.replace(serve[0], "").splitlines())) <= 80
    assert shown.index("Saving") < shown.index("Next:")
    assert "answered by" in cli(*shlex.split(re.search("\n  router-heads (route .*)", shown)[1])).ok().out


def test_where_nothing_beats_the_reference_it_is_exported_all_the_same(cli):
    log = pool_log("two stages", rows=200)
    log.assign(cost=101 - log["cost"].clip(upper=100)).to_csv("log.csv", index=False)
    shown = cli(*AUTO).ok().out
    assert shown.startswith("Do not route: keep big")
    assert "\nThe question was: What is the cheapest plan within 1 of 100 points of big?\n" in shown
    assert re.findall("Next: (nothing to do|.*)", shown) == ["nothing to do"]
    assert "--reference" in shown
    np.save("features.npy", np.zeros((3, 2)))
    cli("route", "routers/p", "features.npy").refused("this router reads none")
    assert Router.load("routers/p").decide(text="anything") == ("big", True, True)


def test_a_promising_plan_says_how_many_rows_would_settle_it():
    result = auto(pool_log("single", rows=200), "p", HASHING, SearchSettings(reference="big"))
    assert result["verdict"] == "promising"
    assert re.search(r"about [\d,]+ test rows would settle it", result["sentence"])


def test_the_next_step_for_a_promising_plan_is_to_collect_more(cli):
    pool_log("single", rows=200).to_csv("log.csv", index=False)
    shown = cli(*AUTO, "--reference", "big").ok().out
    step = json.loads((RESULTS / "summary.json").read_text())["next_step"]
    upstreams = " ".join(f"--upstream {model}=URL" for model in step["models"])
    assert shown.startswith("Promising: ")
    assert re.findall("Next: (.*)", shown) == [
        f"router-heads collect NEW_PROMPTS {upstreams} --limit {step['inputs']} --out new.jsonl"
    ]


def test_each_step_prints_its_answer_first_and_one_next_step(cli):
    pool_log(rows=300).to_csv("log.csv", index=False)
    verdict = "(Route|Switch|Promising|Do not route): "
    for command, answer in [
        ("import log.csv --pool --name a --encoder hashing", "Pool a: "),
        ("import log.csv --pool --name b --encoder hashing", "Pool b: "),
        ("inspect a", "Pool a: "),
        ("ceiling --analyze a", "Verdict: "),
        ("search a", "Chosen among "),
        ("evaluate pairs=[a] split=validation", "Chosen among "),
        ("evaluate pairs=[a,b] split=validation", "Chose the plans of a and b"),
        ("evaluate pairs=[a]", verdict),
        ("evaluate pairs=[a,b]", "The verdicts are: "),
        ("evaluate pairs=[a] baselines=[ridge] plans=false logger=none", "The study has no trained objective"),
        ("export --pair a --out router", "Written to router"),
        ("route router log.csv", "Of 300 inputs, answered by"),
    ]:
        shown = cli(*command.split()).ok().out
        assert re.match(answer, shown), command
        assert len(re.findall("^Next: ", shown, re.MULTILINE)) == 1, command


def test_a_log_of_answers_without_inputs_is_enough(cli):
    pool_log().drop(columns=["prompt", "category"]).to_csv("log.csv", index=False)
    result = cli(*AUTO[:4], "--json").json
    assert (result["savings"][2]["saving"] > 0.7, result["needs"]["inputs"]) == (True, [])
    assert len(cli("route", "routers/p", "log.csv", "--json").json["decisions"]) == 600
    cli("train", "pair=p", "small=tiny", "large=big", "logger=none").refused("no input for a head")
    pool_log("mix").drop(columns=["prompt", "category"]).to_csv("log.csv", index=False)
    cli(*AUTO[:4], "--force").refused("nothing to go on")


def test_the_steps_alone_give_what_auto_gives(cli):
    pool_log("direct", rows=300).to_csv("log.csv", index=False)
    whole = cli(*AUTO, "--without", "category", "--json").json
    cli("import", "log.csv", "--pool", "--name", "q", "--encoder", "hashing").ok()
    assert "Next: router-heads evaluate" in cli("search", "q", "--without", "category").ok().out
    cli("evaluate").ok()
    assert json.loads(Path("outputs/default/pools/q/results/summary.json").read_text())["savings"] == whole["savings"]
    assert cli("export", "--out", "router", "--json").json["options"] == Router.load("routers/p").card["options"]


@pytest.mark.slow
def test_after_a_kill_it_goes_on_and_ends_as_if_there_had_been_none(cli):
    pool_log("direct", rows=300).to_csv("log.csv", index=False)
    runs = Path("outputs/p/runs")
    command = (*AUTO, "--predictor", "direct")
    assert Command(*command).stop_when(lambda: len(list(runs.glob("*/*/[0-9]*/record.json"))) >= 2) == -9
    finished = {path: path.stat().st_mtime_ns for path in runs.glob("*/*/[0-9]*/record.json")}
    resumed = cli(*command, "--json").json
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert cli(*command, "--output-dir", "other", "--json").json["savings"] == resumed["savings"]
    choice = files_under("outputs/p/pools/p/choice")
    assert not cli(*command, "--json").json["test_access"]["changed_after_first"]
    assert files_under("outputs/p/pools/p/choice") == choice


def test_users_text_stays_text(cli):
    log = pool_log("two stages", rows=300)
    log["model"] = log["model"].replace({"tiny": "=<b>$x^$</b>|[red]", "big": "@big\x1b[31m"})
    log["category"] = "<script>" + log["category"]
    log.to_csv("log.csv", index=False)
    shown = cli(*AUTO).ok()
    assert "[red]" in shown.out
    assert "\x1b" not in shown.out + shown.err
    page = (RESULTS / "report.html").read_text()
    assert "&lt;script&gt;sums" in page
    assert not re.search("<script>|<b>", page)
    assert not pd.read_csv(RESULTS / "savings.csv")["plan"].str.startswith(("=", "@")).any()
    assert "<b>" not in Path("routers/p/card.md").read_text().replace(r"\<", "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--within", "-1"], "--within"),
        (["--within", "nan"], "--within"),
        (["--without", "catgory"], "category"),
        (["--reference", "huge"], "huge"),
        (["--volume", "0"], "volume"),
        (["--out", "."], "holds"),
    ],
)
def test_a_mistake_is_refused_before_any_training(cli, flags, cause):
    pool_log(rows=60).to_csv("log.csv", index=False)
    cli(*AUTO, *flags).refused(cause)
    assert not Path("outputs/p/runs").exists()


def test_a_plan_that_failed_its_test_says_so_wherever_it_goes(cli):
    log = pool_log("single").assign(split=lambda log: np.where(log.index % 600 < 400, "train", "test"))
    log.loc[(log["split"] == "test") & (log["model"] == "mid"), "correct"] = False
    log.to_csv("log.csv", index=False)
    shown = cli(*AUTO, "--split", "split", "--reference", "big", "--volume", 1000).ok().out
    assert shown.startswith("Do not route: the best plan was to always use mid")
    assert "a month" not in shown
    assert re.search(
        r"\(-\d+\.\d to -\d+\.\d, over 200 rows\)", Path("routers/p/card.md").read_text().replace("\\", "")
    )
    for command in (("export", "--study", "p", "--out", "again"), ("route", "routers/p", "log.csv")):
        assert 'the verdict on this plan was "do not route"' in " ".join(cli(*command).ok().out.split())


def test_the_card_tells_if_the_choice_changed_after_test_was_opened():
    log = pool_log("two stages", rows=300)
    auto(log, "p", HASHING)
    auto(log, "p", replace(HASHING, pool=True, cost_unit="EUR", logprob_kind="first"))  # which changes no decision
    assert "untouched" not in Path("routers/p/card.md").read_text()
    auto(log, "p", HASHING, SearchSettings(within=3))
    assert "not from an untouched test set" in Path("routers/p/card.md").read_text()


def test_the_page_warns_if_another_study_has_opened_the_test_rows():
    log = pool_log("two stages", rows=300)
    auto(log, "p", HASHING, study="first")
    page = Path(auto(log, "p", HASHING)["report"]).read_text()
    assert re.search('class="warning">[^<]*also opened by the studies first', page)


def test_a_log_without_costs_says_so_before_the_search_and_in_the_verdict(cli):
    pool_log(rows=300).drop(columns="cost").to_csv("log.csv", index=False)
    done = cli(*AUTO, "--json")
    assert done.err.index("no saving in money") < done.err.index("2 of 4")
    assert "without costs, no saving was looked for" in done.json["sentence"]
    cli("export", "--study", "p", "--out", "safe", "--guarantee-accuracy", 0.1).refused("The pool 'p' has no calibr")
