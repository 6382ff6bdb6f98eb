"""A plan needs only what the log had, and its report says where a figure would not hold."""

from pathlib import Path

import numpy as np
import pytest

from router_heads import Fit, ImportSettings, PlanRouter, TrainerSettings, auto, evaluate, export_router, train
from tests.plans.pools import pool_log, searched
from tests.support.logs import all_rows, imported, make_log

pytestmark = pytest.mark.usefixtures("without_learning_curve")
RESULTS = Path("outputs/default/pools/p/results")


def _without_logprobs(log, model, share):
    lacking = (log["model"] == model) & (np.random.default_rng(0).random(len(log)) < share)
    return log.assign(logprob=log["logprob"].mask(lacking))


@pytest.mark.parametrize("share", [1, 0.5])
def test_no_plan_needs_a_log_probability_that_a_model_did_not_log(share):
    log = _without_logprobs(pool_log("three stages"), "mid", share)
    log["response"] = np.where(log["correct"], "so it is 4", "so it is")
    log.loc[log["model"] == "tiny", "response"] = ""
    searched(log)
    export_router("router")
    router = PlanRouter.load("router")
    for within in (0, 0.5, 1, 2, 5):
        assert router.with_tolerance(within).card["needs"]["answers"] == {"tiny": ["logprob"], "mid": ["answer"]}
    assert any("of mid have no log-probability, so no plan reads that model's" in note for note in evaluate()["notes"])


def test_a_few_answers_without_a_log_probability_are_escalated_while_choosing_too():
    """Only right answers lack one here, so a plan that read the gaps would keep them."""
    log = pool_log("two stages").assign(cost=lambda log: (log["model"] == "big") + 0.0)
    log["logprob"] = _without_logprobs(log, "tiny", 0.11)["logprob"].where(log["correct"], log["logprob"])
    chosen = searched(log, within=0.5)
    tiny = log[log["model"] == "tiny"].set_index("id").loc[all_rows().query("split != 'test'").index]
    must_go_on = (~tiny["correct"] | tiny["logprob"].isna()).mean()
    assert chosen["cost"] == pytest.approx(must_go_on, abs=0.03)
    assert chosen["last_share"] == pytest.approx(chosen["cost"], abs=0.01)


def test_a_pair_that_reads_a_log_probability_with_many_gaps_is_warned_of():
    log = make_log(200).assign(logprob=lambda log: np.log(log["conf"]).mask(log.index % 2 == 0))
    assert any("`serve` escalates every one" in warning for warning in imported(log, logprob="logprob")["warnings"])
    assert not any("escalates" in warning for warning in imported(log.dropna(), logprob="logprob")["warnings"])


def test_each_plan_that_reads_the_category_is_also_tested_without_it():
    log = pool_log("direct").assign(prompt=lambda log: "Request " + log["id"])
    searched(log)
    summary = evaluate()
    export_router("router")
    rows = log[log["id"].isin(all_rows().query("split == 'test'").index)].set_index(["prompt", "model"])
    prompts = rows.index.unique("prompt").tolist()
    for tested in summary["savings"]:
        router = PlanRouter.load("router").with_tolerance(tested["within"])
        answered = rows.loc[
            list(zip(prompts, router.decide(text=prompts, category=[""] * len(prompts)).model, strict=True))
        ]
        plain = tested["without_category"]
        assert (plain["test_quality"], plain["test_cost"]) == pytest.approx(tuple(answered[["correct", "cost"]].mean()))
        assert (plain["test_quality"], plain["saving"]) != (tested["test_quality"], tested["saving"])
    assert "for requests that name no category, it is" in summary["sentence"]
    assert "x-router-category" in (RESULTS / "report.html").read_text()
    assert "On test, without the category" in Path("router/card.md").read_text()

    searched(log, without=["category"])
    assert {tested["without_category"] for tested in evaluate()["savings"]} == {None}


def _tested_on_other_categories():
    """`big` is the best on the categories that choose, and the worst on the one that tests."""
    log = pool_log("direct", 900).drop(columns="cost")
    is_tested = log["category"] == "facts"
    log["part"] = np.where(is_tested, "test", "train")
    chance = np.select(
        [is_tested, log["category"] == "sums"],
        [
            log["model"].map({"tiny": 0.6, "mid": 0.9, "big": 0.3}),
            log["model"].map({"tiny": 0.9, "mid": 0.2, "big": 0.7}),
        ],
        log["model"].map({"tiny": 0.2, "mid": 0.2, "big": 0.9}),
    )
    log["prompt"] = np.where(log["category"] == "riddles", "Guess riddle ", "Work out ") + log["id"]
    return log.assign(correct=np.random.default_rng(0).random(len(log)) < chance)


def test_a_gain_on_unseen_categories_comes_with_what_it_is_worth():
    searched(_tested_on_other_categories(), {"split": "part"}, without=["category"])
    summary = evaluate()
    assert (summary["verdict"], summary["reference"]) == ("route", "big")
    assert "all of test is of a category that the search never saw" in summary["sentence"]
    assert "tiny answers 100.0% of the test inputs" in summary["sentence"]
    assert "mid alone did better on test" in summary["sentence"]
    assert (summary["unseen_category_share"], summary["savings"][3]["outdone_by"]) == (1, "mid")
    assert any("different kinds of input" in warning for warning in export_router("router")["about"]["warnings"])


def test_a_plan_that_sends_all_of_test_to_one_model_gains_nothing_over_the_mix_at_its_cost():
    log = pool_log("direct").assign(part=lambda log: np.where(log["category"] == "facts", "test", "train"))
    log["prompt"] = np.where(log["category"] == "sums", "Add up ", "Work out ") + log["id"]
    searched(log[log["model"] != "mid"], {"split": "part"}, without=["category"])
    tested = evaluate()["savings"][3]
    assert (tested["kind"], tested["shares"]["big"], tested["over_best_mix"]["value"]) == (
        "direct",
        1,
        pytest.approx(0),
    )


def test_an_ordinary_verdict_has_none_of_those_clauses():
    searched(pool_log("two stages"))
    summary = evaluate()
    assert summary["sentence"].split("; ")[2].startswith("test rules out a loss of more than")
    assert (summary["sentence"].count(";"), summary["unseen_category_share"]) == (2, 0)
    assert not any("different kinds of input" in warning for warning in summary["warnings"])


def test_the_oracle_of_one_sample_is_not_called_a_ceiling():
    searched(pool_log("direct"))
    oracle = evaluate()["ceiling"]
    page = (RESULTS / "report.html").read_text()
    assert "he ceiling" not in page
    assert "lucky guesses" in page
    assert "includes luck" in oracle["kind"]


def test_the_report_names_what_predicted():
    searched(pool_log("direct").assign(prompt=lambda log: "Request " + log["id"]))
    assert "trained" not in evaluate()["ceiling"]["direct_predictor"]
    assert "direct router" not in (RESULTS / "report.html").read_text()

    train([Fit("p", "direct", head={"branches": ["text"]}, trainer=TrainerSettings(max_epochs=1))], progress=False)
    summary = evaluate(baselines=[])
    assert export_router("router")["heads"] is None
    assert summary["predictor"].endswith("with the objective direct, which added nothing")
    assert summary["ceiling"]["direct_predictor"] in (RESULTS / "report.html").read_text()


def test_the_report_names_the_objective_of_heads_that_are_used(monkeypatch):
    monkeypatch.setattr("router_heads.plans.stacking.WIDEST", 100)  # a wider branch is read by the heads alone
    searched(pool_log("direct"), without=["category", "length"])
    train([Fit("p", "direct", trainer=TrainerSettings(max_epochs=5))], progress=False)
    assert evaluate(baselines=[])["predictor"].startswith("neural heads that were trained with the objective direct")
    assert export_router("router")["heads"]


def test_exporting_a_plan_that_test_spoke_against_is_warned_of(cli):
    log = pool_log("single", 300).drop(columns=["prompt", "category"]).assign(response="yes")
    log["part"] = np.where(log["id"] < "200", "train", "test")
    settings = ImportSettings(split="part", force=True)
    assert auto(log, "good", settings, out="router")["warnings"] == []

    log.loc[(log["part"] == "test") & (log["model"] == "mid"), "correct"] = False
    log.loc[log.query("model == 'mid' and correct").index[0], "correct"] = False  # so that `big` is the reference
    replaced = auto(log, "bad", settings, out="router")
    assert replaced["verdict"] == PlanRouter.load("router").card["option"]["verdict"] == "do_not_route"
    assert "a server that is running on that folder starts serving it" in replaced["warnings"][-1]
    assert "`serve` would route requests by this plan" in cli("export", "--study", "bad", "--out", "other").ok().err


@pytest.mark.parametrize(
    ("first", "second", "called"),
    [("J. K. Rowling", "J. R. R. Tolkien", 3), ("−1/2", "1/2", 3), ("答案是42", "The answer is 42.", 2)],
)
def test_a_new_plan_compares_the_results_that_two_answers_state(first, second, called):
    assert searched(pool_log("agreement", 300).drop(columns=["prompt", "category"]))["kind"] == "agreement"
    export_router("router")
    assert len(PlanRouter.load("router").run({"tiny": first, "mid": second}.get).called) == called
