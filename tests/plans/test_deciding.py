"""Evaluation, `route`, `decide` and `run` take every input the same way."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import Guarantee, ImportSettings, InputError, PlanRouter, Router, evaluate, export_router, route
from tests.conftest import run_python
from tests.plans.pools import SCENES, pool_log, searched
from tests.support.logs import all_rows, write_lines

PARTS = {"response": "answer", "logprob": "logprob", "finish_reason": "finish_reason"}
WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys("torch hydra sklearn onnx pandas scipy".split()))
from router_heads import Router
router = Router.load("router")
replies = [router.run(lambda model: {"logprob": logprob}, text="Add 1 and 17") for logprob in (-0.05, -2)]
print(json.dumps([reply.called for reply in replies]))
"""


def _exported(scene="three stages", importing=None, **settings):
    """The log's test rows, which are also in `test.csv`."""
    log = pool_log(scene)
    searched(log, importing, **settings)
    export_router("router")
    rows = log[log["id"].isin(all_rows().query("split == 'test'").index)]
    rows.to_csv("test.csv", index=False)
    return rows


def _answer(row):
    return {role: row[column] for column, role in PARTS.items() if column in row}


@pytest.mark.parametrize("scene", SCENES)
def test_the_planted_plan_is_found_and_replays_with_evaluations_figures(scene):
    rows = _exported(scene).set_index(["id", "model"])
    summary = evaluate()
    tested = summary["savings"]
    reference_cost = rows.xs(summary["reference"], level="model")["cost"].mean()
    assert (tested[3]["kind"], list(tested[3]["shares"])) == SCENES[scene][1:]
    for own in tested:
        router = Router.load("router").with_tolerance(own["within"])
        replayed = route(router, "test.csv")
        decisions = replayed["decisions"]
        assert [row["id"] for row in decisions] == list(rows.index.unique("id"))
        qualities = [rows.loc[(row["id"], row["model"]), "correct"] for row in decisions]
        costs = [sum(rows.loc[(row["id"], model), "cost"] for model in row["called"]) for row in decisions]
        assert (np.mean(qualities), np.mean(costs)) == pytest.approx((own["test_quality"], own["test_cost"]))
        assert replayed["cost"] == pytest.approx(own["test_cost"])
        assert own["saving"] == pytest.approx(1 - np.mean(costs) / reference_cost)


@pytest.mark.parametrize("scene", SCENES)
def test_no_decision_reads_a_model_that_it_has_not_called_nor_an_outcome_or_cost(scene):
    rows = _exported(scene)
    decisions = route("router", "test.csv")["decisions"]
    called = {(row["id"], model) for row in decisions for model in row["called"]}
    is_called = [key in called for key in zip(rows["id"], rows["model"], strict=True)]
    rows[is_called].drop(columns=["correct", "cost"]).to_csv("called.csv", index=False)
    again = route("router", "called.csv")["decisions"]
    assert sorted(again, key=lambda row: row["id"]) == decisions

    router = Router.load("router")
    by_call = rows.set_index(["id", "model"])
    for decision in decisions[:40]:
        own = by_call.loc[decision["id"]]
        asked = []

        def ask(model, own=own, asked=asked):
            asked.append(model)
            return _answer(own.loc[model])

        reply = router.run(ask, text=own["prompt"].iloc[0], category=own["category"].iloc[0])
        assert (reply.model, reply.called, asked) == (decision["model"], decision["called"], decision["called"])


def test_decide_goes_step_by_step_for_one_input_and_for_a_batch():
    _exported()
    router = Router.load("router")
    sure = {"logprob": -0.05}
    unsure = {"logprob": -2.0}
    assert isinstance(router, PlanRouter)
    text = "Add 1 and 17"
    assert router.decide(text=text) == ("tiny", True, False)
    assert router.decide(text=text, answers={"tiny": sure}) == ("tiny", False, True)
    assert router.decide(text=text, answers={"tiny": unsure}) == ("mid", True, False)
    assert router.decide(text=text, answers={"tiny": unsure, "mid": unsure}) == ("big", True, True)
    batch = router.decide(text=[text, text], answers={"tiny": {"logprob": [-0.05, -2.0]}})
    assert (batch.model.tolist(), batch.call.tolist()) == (["tiny", "mid"], [False, True])
    with pytest.raises(InputError, match="in this order"):
        router.decide(text=text, answers={"mid": sure})
    with pytest.raises(InputError, match="reads the logprob of tiny"):
        router.decide(text=text, answers={"tiny": "18"})
    with pytest.raises(InputError, match="0.5"):
        router.with_tolerance(3)


def test_a_mix_sends_the_same_input_the_same_way_at_its_share():
    _exported("mix")
    router = Router.load("router")
    texts = [f"Question {number}" for number in range(4000)]
    models = router.decide(text=texts).model
    assert (models == "big").mean() == pytest.approx(router.card["option"]["plan"]["thresholds"][0], abs=0.03)
    assert [router.decide(text=text).model for text in texts[:30]] == models[:30].tolist()


def test_a_plan_runs_without_torch_or_the_libraries_that_fitted_it():
    _exported()
    assert run_python("-c", WITHOUT_TORCH).json == [["tiny"], ["tiny", "mid", "big"]]


def test_a_log_replays_alike_in_any_layout():
    rows = _exported().drop(columns="correct")
    expected = route("router", "test.csv")["decisions"]
    wide = rows.pivot(index=["id", "prompt", "category"], columns="model", values=["logprob", "cost"])
    wide.columns = [f"{model}_{part}" for part, model in wide.columns]
    wide.reset_index().to_parquet("wide.parquet")
    Path("folder").mkdir()
    for model, own in rows.groupby("model"):
        write_lines(Path("folder", f"{model}.jsonl"), json.loads(own.drop(columns="model").to_json(orient="records")))
    rows.assign(model="acme/" + rows["model"]).to_excel("prefixed.xlsx", index=False)
    for source in ("wide.parquet", "folder", "prefixed.xlsx"):
        assert route("router", source)["decisions"] == expected, source


def test_a_file_without_the_answers_that_a_cascade_reads_is_refused(cli):
    rows = _exported()
    rows.drop(columns="logprob").to_csv("no logprob.csv", index=False)
    cli("route", "router", "no logprob.csv").refused("logprob of 'tiny'")
    rows[rows["model"] != "mid"].to_csv("no mid.csv", index=False)
    cli("route", "router", "no mid.csv").refused("calls 'mid'")
    Path("prompts.txt").write_text("Add 1 and 17\n")
    cli("route", "router", "prompts.txt").refused("holds only inputs")
    cli("route", "router", "test.csv", "--budget", 20).refused("--within")


def test_a_direct_plan_routes_bare_prompts(cli):
    _exported("direct", without=["category"])
    prompts = ["Add 900 and 17, café style", 'A "riddle"; number 901']
    Path("prompts.txt").write_text("\n".join(prompts))
    pd.DataFrame({"prompt": prompts}).to_csv("prompts.csv", index=False)
    for source in ("prompts.txt", "prompts.csv"):
        assert [row["called"] for row in cli("route", "router", source, "--json").json["decisions"]] == [
            ["tiny"],
            ["big"],
        ]


def test_drift_is_noticed_and_survives_saving_but_a_sorted_file_is_none():
    _exported("two stages")
    pool_log("two stages", seed=5).sort_values("logprob").to_csv("sorted.csv", index=False)
    assert not route("router", "sorted.csv")["drift"]["drifted"]
    router = Router.load("router")
    router.decide(text=["Add 1 and 17"] * 200, answers={"tiny": {"logprob": [-2.0] * 200}})
    pickle.loads(pickle.dumps(router)).save("saved")
    assert Router.load("saved").drift()[:3] == (True, 200, 1)


def test_a_guarantee_takes_the_cheapest_plan_that_calibration_certifies():
    log = pool_log("mix", rows=4000)
    searched(log, {"calibration": 0.4})
    card = export_router("router", guarantee=Guarantee("accuracy", 0.04))
    assert card["option"]["within"] == 2  # that of 5 loses about 4.5 points
    assert "4" in Router.load("router").guarantee
    assert Router.load("router").with_tolerance(5).guarantee is None
    assert export_router("router", guarantee=Guarantee("accuracy", 0.003))["plan"] == "Always use big"
    assert export_router("router", guarantee=Guarantee("calls", 0.6))["option"]["within"] == 5
    with pytest.raises(InputError, match="Even for the cheapest plan"):
        export_router("router", guarantee=Guarantee("calls", 0.1))


def test_export_ships_the_written_choice_and_has_test_figures_only_once_test_is_open():
    _exported()
    assert list(Router.load("router").card["option"]["measured"]) == ["out_of_fold"]
    tested = evaluate()["savings"][4]
    assert export_router("router", within=5)["option"]["measured"]["test"]["cost"] == tested["test_cost"]
    with pytest.raises(InputError, match="are for pairs"):
        export_router("router", baseline="ridge")


def test_a_price_list_prices_the_calls_of_a_long_log():
    rows = _exported("two stages")
    rows.drop(columns="cost").assign(input_tokens=1e6, output_tokens=0).to_csv("tokens.csv", index=False)
    Path("prices.csv").write_text("model,input,output\ntiny,2,0\nbig,10,0\n")
    replayed = route("router", "tokens.csv", settings=ImportSettings(prices="prices.csv"))
    assert replayed["cost"] == pytest.approx(2 + 10 * replayed["shares"]["big"])


@pytest.mark.parametrize(("kind", "model"), [("first", "tiny"), ("mean", "tiny"), ("sum", "big")])
def test_tokens_logprobs_become_the_kind_that_the_log_had(kind, model):
    _exported("two stages", {"logprob_kind": kind})
    answer = {"answer": None, "logprob": [-0.05] * 40}
    router = Router.load("router")
    assert router.run(lambda _: answer, text="Add 1 and 17").model == model
    assert router.decide(text="Add 1 and 17", answers={"tiny": answer}).model == model


def test_answers_of_another_shape_are_refused_with_the_right_one():
    _exported("two stages")
    router = Router.load("router")
    with pytest.raises(InputError, match="--logprob-kind"):
        router.run(lambda _: {"logprob": [-0.1, -0.2]}, text="Add 1 and 17")
    with pytest.raises(InputError, match="one dict of lists"):
        router.decide(text=["a", "b"], answers={"tiny": [{"logprob": -0.1}, {"logprob": -0.2}]})


def test_a_reply_without_text_is_an_empty_answer():
    _exported("broken off")
    router = Router.load("router")
    steps = [router.decide(text="Add 1 and 17", answers={"tiny": {"answer": text}}) for text in (None, "")]
    assert steps[0] == steps[1]
