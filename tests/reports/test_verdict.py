"""The terminal starts with the answer in money, one table and a command that works."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from router_heads import Fit, LoggerSettings, Router, TrainerSettings, recommended_fits, train
from router_heads.protocol.thresholds import OperatingRule
from router_heads.reports.study_text import study_parts
from router_heads.reports.text_table import show
from router_heads.studies.findings import findings_of
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.studies.summary import Saving
from router_heads.training.runs.study import Study
from tests.support.logs import imported, make_log
from tests.support.planted import evaluate_quietly, fit_all, planted_pair

FOLDER = "my 'results' $HOME"
SECOND = "a_second_pair_with_a_rather_long_name"
WHOLE = ("Next:", "Report:")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("verdict")
        patch.chdir(folder)
        planted_pair("pairs/p", costs={"USD": {"small": 0.001, "large": 0.01}})
        planted_pair(f"pairs/{SECOND}", seed=1, costs={})
        quiet = {"logger": LoggerSettings("none"), "progress": False}
        train(recommended_fits("p", [0]), study="recipe", output_dir=FOLDER, **quiet)
        short = TrainerSettings(max_epochs=2)
        objectives = ("gain", "normalised_difference")
        fits = [
            Fit(pair, name, seed, trainer=short) for pair in ("p", SECOND) for name in objectives for seed in (0, 1)
        ]
        train(fits, **quiet)
    return folder


@pytest.fixture
def studies(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def _next_command(lines):
    (line,) = (line for line in lines if line.startswith("Next: router-heads "))
    return shlex.split(line)[2:]


def test_the_answer_and_its_saving_come_first_and_the_next_command_exports_that_router(studies, cli):
    Path("router").mkdir()
    Path("router/notes.txt").write_text("mine")
    out = cli("evaluate", "study=recipe", f"output_dir={FOLDER}", "volume=2e6", "baselines=[]", "logger=none").ok().out
    results = Path(FOLDER, "recipe/results")
    lines = out.splitlines()
    pair = json.loads((results / "summary.json").read_text())["pairs"]["p"]
    sentence, table, commands, *_ = out.split("\n\n")
    cli(*_next_command(commands.splitlines())).ok()
    card = Router.load("router-2").card
    saved = 0.01 - 0.001 - 0.01 * card["measured"]["test"]["call"]
    figures = [pair["saving"][key] for key in ("share", "per_1000", "per_month")]
    assert figures == pytest.approx([saved / 0.01, 1000 * saved, 2e6 * saved])
    sentence, question = sentence.split("\nThe question was: ")
    assert " ".join(question.split()) == "Does a router at its operating point beat each of its two models alone?"
    assert " ".join(sentence.split()).startswith(f"p: {pair['answer']}; it saves {1000 * saved:.2f} USD per 1,000")
    assert f"{10 - 1000 * saved:.2f}" in table
    monthly = f"{2e6 * saved:,.0f} USD a month"
    page = (results / "report.html").read_text()
    assert monthly in " ".join(sentence.split())
    assert monthly in page
    assert max(len(line) for line in lines if not line.startswith(WHOLE)) <= 80
    assert f"Report: {results / 'report.html'}" in lines
    assert card["about"]["router"] == "recommended"
    assert "Selected: recommended" in out
    assert "recipe_" not in out + page


def test_several_pairs_get_a_sentence_each_and_researchers_still_see_the_selection(studies, cli, capsys):
    results = on_validation(Study(), EvaluationSettings(rule=OperatingRule("min_quality", 1.0), baselines=()))
    results.write_selection()
    results.open_test()
    findings = findings_of(results)
    show(study_parts(results, findings), width=80)
    out = capsys.readouterr().out
    call = findings.tables["pairs"].set_index("pair").loc[SECOND, "test_call"]
    sentences = " ".join(out.split("\n\n")[0].split())
    assert f"{1 - call:.0%} of the large model's calls. p: " in sentences
    assert max(len(line) for line in out.splitlines() if not line.startswith(WHOLE)) <= 80
    for objective in findings.summary.to_json()["objectives"].values():
        assert "{mean:.4f} ± {sd:.4f}".format(**objective["validation_score25"]) in out
    assert f"Selected: {findings.summary.aggregates.selected}" in out
    cli(*_next_command(out.splitlines())).ok()  # although no policy meets the rule


def test_too_few_groups_are_counted_as_groups():
    imported(make_log(300).assign(user=lambda log: log.index % 20), group="user")
    fit_all("p")
    assert "test has only 4 independent groups of rows" in evaluate_quietly()["pairs"]["p"]["answer"]


@pytest.mark.parametrize("volume", ["0", "-5", "many", "true", "inf"])
def test_a_volume_that_is_no_count_is_refused_before_test_is_opened(studies, cli, volume):
    cli("evaluate", f"volume={volume}", "logger=none").refused("inputs a month")
    assert not Study().test_openings()


@pytest.mark.parametrize(
    ("saving", "words"),
    [
        (
            Saving.of(0.25, 1, None, 1000),
            "it would avoid 75% of the large model's calls, or 750 calls a month at 1,000",
        ),
        (Saving.of(3e-8, 4e-8, "USD", None), "it would save 0.00001 USD per 1,000 inputs (25%)"),
        (Saving.of(5, 2, "ms", None), "it would cost 3,000 ms more per 1,000 inputs than the large model alone"),
        (Saving.of(0, 0, "USD", None), "it would save 0.00 USD per 1,000 inputs against"),
    ],
)
def test_savings_in_words(saving, words):
    assert saving.clause(routed=False).startswith(words)
