import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml

from router_heads import OperatingRule, measure
from router_heads.reports.text_table import TextTable
from router_heads.training.runs.study import Study
from tests.conftest import ROOT
from tests.features.tiny_models import save_model
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair, results_table
from tests.support.wandb_files import offline_runs

HOSTILE = "=<script>alert(1)</script> $\\input{x}$ & 100%"


def _answer(log, **settings):
    imported(log, **settings)
    fit_all("p", seeds=[0, 1])
    return evaluate_quietly()["pairs"]["p"]


def test_a_real_gain_is_answered_with_route_and_priced():
    planted_pair("pairs/p")
    fit_all("p", seeds=[0, 1])
    pair = evaluate_quietly(costs={"encoder": 7})["pairs"]["p"]
    assert re.fullmatch(
        r"route: [\d.]+ points above the small model \([\d.]+ to [\d.]+\) with \d+% of calls", pair["answer"]
    )
    row = results_table("pairs").iloc[0]
    assert pair["over_better_model"]["value"] == pytest.approx(row["test_metric"] - row["small_test_metric"])
    # The head reads only the small model's own features here, so no encoder is paid for.
    expected = (1.5 + 100 * row["test_call"], 1 + 100 * row["confidence_test_call"], None)
    assert (pair["cost"]["router"], pair["cost"]["confidence"], pair["apgr"]) == pytest.approx(expected)


@pytest.mark.parametrize("better", ["small", "large"])
def test_without_a_signal_the_answer_is_not_to_route(better):
    chance = np.random.default_rng(0).random((2, 600))
    worse = "large" if better == "small" else "small"
    pair = _answer(make_log(600).assign(**{better: chance[0] < 0.9, worse: chance[1] < 0.5}))
    assert pair["answer"].startswith(f"do not route: the {better} model alone is")
    assert (pair["apgr"] is None) == (better == "small")
    assert pair["over_confidence"] is None


def test_matching_the_large_model_with_few_calls_is_worth_routing_and_rows_pay_their_own_prices():
    log = make_log(2000)
    log = log.assign(small=log.category != "sums", large=True, price=np.where(log.category == "sums", 5.0, 1.0))
    pair = _answer(log, large_cost="price")
    assert pair["answer"].startswith("route to save calls")
    sums = (all_rows().query("split == 'test'")["category"] == "sums").mean()
    assert pair["cost"]["router"] == pytest.approx(5 * sums, abs=0.03)
    by_category = results_table("categories").set_index("category")
    assert by_category["rescues"].to_dict() == {"sums": round(400 * sums), "facts": 0, "riddles": 0}
    evaluate_quietly(rule=OperatingRule("max_cost", 1.0))
    assert (results_table("runs")["validation_call"] <= 0.2).all()


def test_users_text_stays_text_and_the_page_needs_no_network():
    log = make_log(300).rename(columns={"small": HOSTILE})
    _answer(
        log.replace({"category": {"sums": HOSTILE}}),
        small=HOSTILE,
        large="large",
        task=HOSTILE,
        large_cost=1,
        cost_unit=HOSTILE,
    )
    results = Path("outputs/default/results")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page = (results / "report.html").read_text()
    parser.feed(page)
    assert "&lt;script&gt;alert(1)" in page
    assert "script" not in {tag for tag, _ in tags}
    links = [value for _, attributes in tags for name, value in attributes.items() if name in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert results_table("runs")["task"][0] == "'" + HOSTILE
    assert r"\$\textbackslash{}input\{x\}\$ \& 100\%" in (results / "tables.tex").read_text()
    assert "<script>" not in (results / "tables.md").read_text()
    plots = {path.name for path in (results / "plots").iterdir()}
    images = {f"p-{name}.{kind}" for name in ("calls", "cost", "learning", "methods") for kind in ("svg", "png")}
    assert plots == images | {"p-methods.pdf", "p-methods.csv"}


def test_a_cell_cannot_break_out_of_its_table():
    table = TextTable("T", ["a"], [["x|y\n[1]\x1b[0m"]])
    assert table.markdown().splitlines()[-1] == "| x\\|y \\[1\\]\ufffd\\[0m |"


def test_the_wandb_sweep_file_drives_train(cli):
    sweep = yaml.safe_load((ROOT / "sweeps/wandb_sweep.yaml").read_text())
    planted_pair("pairs/p")
    fixed = [part for part in sweep["command"] if not part.startswith("$")]
    swept = [f"{key}={spec['values'][0]}" for key, spec in sweep["parameters"].items()]
    cli("train", *fixed, *swept, "pair=p", "trainer.max_epochs=1", "logger=wandb_offline").ok()
    (run,) = offline_runs("outputs/wandb_sweep")
    (stored,) = Study("wandb_sweep").runs()[0]
    assert run["summary"][sweep["metric"]["name"]] == stored.record.validation_score25


def test_measured_flops_are_the_heads_multiplications():
    imported(make_log(), encoder=save_model("text", "model"))
    measured = measure("p", repeats=2)
    assert measured["head"]["GFLOPs"] == pytest.approx(2 * (16 * 128 + 128 * 128 + 128 * 4) / 1e9)
    assert measured["encoder"]["GFLOPs"] > 2 * 6 * 16 * 16 / 1e9  # at least one token through its six matrices


def test_control_characters_reach_neither_the_report_nor_the_terminal(cli):
    text = "a\x1b]0;title\x07\x9b2J\u202eb"
    log = make_log(300).rename(columns={"small": text}).replace({"category": {"sums": text}})
    log.assign(id=text + log["id"]).to_csv("log.csv", index=False)
    names = [f"--{flag}={text}" for flag in ("small", "task", "cost-unit")]
    commands = [
        ("import", "log.csv", "--name=p", "--large=large", "--large-cost=1", "--encoder=hashing", *names),
        ("ceiling", "--analyze", "p"),
        ("train", "pair=p", "logger=none", "trainer.max_epochs=1", f"output_dir={text}"),
        ("evaluate", "logger=none", "baselines=[category]", f"output_dir={text}"),
        ("export", "--out", "router", "--output-dir", text),
        ("route", "router", "log.csv"),
    ]
    done = [cli(*command).ok() for command in commands]
    next(Path(text).rglob("history.csv")).write_text("damaged")
    done += [cli(*commands[2]).ok(), cli("inspect", text), cli("inspect", "p", text)]
    files = [path for path in Path(text, "default/results").rglob("*.*") if path.suffix not in (".png", ".pdf")]
    written = {path.name: path.read_text() for path in (*files, Path("router/card.md"))}
    assert "]0;title" in written["report.html"]
    for name, output in [*written.items(), *enumerate(one.out + one.err for one in done)]:
        assert not set(output) & set("\x1b\x07\x9b\u202e"), name
