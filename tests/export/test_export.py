import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from router_heads import Cascade, Guarantee, HeadSettings, InputError, OperatingRule, Router, export_router, route
from router_heads.training.runs.study import Study
from tests.conftest import files_under, run_python
from tests.features.test_encoders import Counting
from tests.features.tiny_models import save_images, save_model
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import SIZES, evaluate_quietly, fit_all, planted_pair, results_table

WITHOUT_TRAINING_CODE = """
import json, sys
sys.modules.update(dict.fromkeys("torch hydra omegaconf pytorch_lightning pandas scipy PIL rich".split()))
from router_heads import Router
print(json.dumps(Router.load("router").decide(text=json.load(open("texts.json"))).call.tolist()))
"""


def _test_features(pair):
    test = pair.open_test(lambda pair: None)
    return test, {name: np.array(test.features(name)) for name in pair.branches}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("exported")
        patch.chdir(folder)
        pair = planted_pair(folder / "pairs/p", wide=100)
        fit_all("p", ["four_difference"], [0, 1])
        evaluate_quietly()
        export_router("router")
    return folder, pair


@pytest.fixture
def router(exported):
    shutil.copytree(exported[0], ".", dirs_exist_ok=True)
    return Router.load("router")


def test_a_csv_goes_through_every_command_to_decisions_where_torch_cannot_be_imported(cli):
    log = make_log(400)
    log.to_csv("log.csv", index=False)
    cli("import", "log.csv", "--name", "p", "--encoder", "hashing").ok()
    cli("train", "-m", "pair=p", "objective=gain,four_ratio", "seed=0,1", "logger=none").ok()
    cli("evaluate", "logger=none").ok()
    assert "calls per 1,000 inputs" in cli("export", "--study", "default", "--pair", "p", "--out", "router").ok().out
    rows = all_rows().query("split == 'test'")
    log = log.set_index("id").loc[rows.index]
    Path("texts.json").write_text(json.dumps(log["prompt"].tolist()))
    calls = np.array(run_python("-c", WITHOUT_TRAINING_CODE).json)
    (run,) = Router.load("router").card["about"]["runs"]
    row = results_table("runs").set_index("run_id").loc[run["run_id"]]
    assert (calls.mean(), np.where(calls, log["large"], log["small"]).mean()) == pytest.approx(
        row[["test_call", "test_metric"]].tolist()
    )
    log[["prompt"]].to_csv("new.csv")
    decisions = cli("route", "router", "new.csv", "--json").json["decisions"]
    assert [(d["id"], d["call"]) for d in decisions] == list(zip(log.index, calls, strict=True))
    assert cli("route", "router", "new.csv", "--budget", "0", "--json").json["calls"] == 0


def test_decisions_equal_evaluations_at_every_budget_singly_and_in_batches(router, exported):
    test, features = _test_features(exported[1])
    runs = results_table("runs")
    assert router.card["about"]["runs"][0]["seed"] == runs["seed"][runs["validation_score25"].idxmax()]
    assert router.card["agreement"]["test"] == {"rows": 300, "differing": 0}
    assert [entry.by for entry in Study().test_openings()] == ["evaluate", "export"]
    evaluate_quietly(seeds=[router.card["about"]["runs"][0]["seed"]])
    curve = results_table("curves").query("router == 'four_difference'")
    found = [test.outcomes.metric(router.with_budget(budget).decide(features).call) for budget in range(101)]
    assert found == pytest.approx(curve["metric"].tolist())
    singles = [router.decide({name: values[row] for name, values in features.items()}) for row in range(300)]
    assert [decision.call for decision in singles] == router.decide(features).call.tolist()


@pytest.mark.parametrize("objective", ["four_ratio", "error", "normalised_difference", "gain_per_cost"])
def test_inputs_that_tie_with_a_threshold_keep_their_side(objective):
    log = make_log(600).assign(prompt=lambda log: log.category, image_id=np.arange(600), price=1.0)
    imported(log, large_cost="price")
    fit_all("p", [objective], [0, 1])
    evaluate_quietly()
    card = export_router("router", average=True)
    assert [check["differing"] for check in card["agreement"].values()] == [0, 0]
    router = Router.load("router")
    assert [router.decide(text=topic).call for topic in ("sums", "riddles")] == [True, False]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hidden": np.zeros(5)}, r"hidden branch must have shape \(6,\)"),
        ({"text": None}, "needs the text branch"),
        ({"confidence": [np.nan]}, "confidence branch of input 0 .* NaN"),
        ({"hidden": np.full(6, 1e300)}, "hidden branch of input 0 .* infinite"),
        ({"hidden": np.zeros((2, 6))}, "have different numbers of inputs"),
        ({"hiden": np.zeros(6)}, "Did you mean 'hidden'"),
        ({"hidden": "six"}, "hidden must be numbers"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(router, change, words):
    features = {"hidden": np.zeros(6), "confidence": [0.5], "text": np.zeros(100)} | change
    with pytest.raises(InputError, match=words):
        router.decide({name: value for name, value in features.items() if value is not None})


def test_drift_is_noticed_and_refitting_restores_the_budget(router, exported):
    _, features = _test_features(exported[1])
    router = router.with_budget(20)
    router.decide(features)
    assert not router.drift().drifted
    features["hidden"][:, 0] += 4
    scores = router.decide(features).score
    assert router.drift().drifted
    router.refitted(scores, 20).save("refitted")
    refitted = Router.load("refitted")
    assert (refitted.decide(features).call.sum(), refitted.drift().drifted) == (60, False)


def test_a_cascade_falls_back_and_says_so(router, caplog):
    def inputs(query, small_answer):
        return {"features": {"hidden": [query, 5, 5, 5, 5, 5], "confidence": [0.5], "text": np.zeros(100)}}

    cascade = Cascade(router, lambda query: "small", lambda query: f"large {1 / (query - 12):.0f}", inputs)
    assert [(a.value, a.model, a.error) for a in map(cascade, (-2, 13))] == [
        ("small", "small", None),
        ("large 1", "large", None),
    ]
    failed = cascade(12)
    assert (failed.value, failed.model, type(failed.error)) == ("small", "small", ZeroDivisionError)
    assert "large model failed" in caplog.text


def test_flags_choose_the_run_and_the_policy_and_exports_repeat(router, cli):
    run_id = results_table("runs")["run_id"][1]
    card = cli("export", "--out", "capped", "--run", run_id, "--max-calls", "0.1", "--json").json
    assert (card["about"]["runs"][0]["run_id"], card["policy"]["call"]) == (run_id, pytest.approx(0.1, abs=0.011))
    assert card["policy"]["cost"] == pytest.approx(1 + 2 + 0.5 + 100 * card["policy"]["call"])
    export_router("again")
    assert files_under("again") == files_under("router")
    assert b"router_heads" not in files_under("again")["router.onnx"]  # no paths of this machine
    Path("router/notes.txt").write_text("mine")
    cli("export", "--out", "router").refused("other than a router's")
    with pytest.raises(InputError, match="No policy is the cheapest"):
        export_router("never", rule=OperatingRule("min_quality", 0.999))


def test_a_guarantee_uses_calibration_rows_and_any_new_threshold_voids_it(router, exported, cli):
    calibration = exported[1].calibration
    features = {name: calibration.features(name) for name in exported[1].branches}
    card = cli("export", "--out", "safe", "--guarantee-calls", "0.15", "--json").json
    safe = Router.load("safe")
    assert 0 < safe.decide(features).call.sum() <= 34  # P(Binomial(300, 0.15) <= 35) is above 0.05
    assert safe.guarantee == "with 95% confidence, the call rate is at most 15%"
    assert safe.with_budget(15).guarantee is safe.refitted(np.arange(100.0), 15).guarantee is None
    np.savez("fresh.npz", **features)
    assert (
        export_router("safe", guarantee=Guarantee("calls", 0.15), calibration="fresh.npz")["policy"] == card["policy"]
    )
    assert "voids" in cli("route", "safe", "fresh.npz", "--budget", "50").ok().err
    cli("export", "--out", "safe", "--guarantee-harm", "0.001").refused("at least 2,995 independent rows", "has 300")


def test_a_calibration_file_counts_groups_once_and_may_not_repeat_validation():
    log = make_log(900).assign(user=np.arange(900) // 2)
    imported(log[:300], group="user")
    fit_all("p")
    guarantee = Guarantee("accuracy", 0.05)
    with pytest.raises(InputError, match="no calibration split"):
        export_router("router", guarantee=guarantee)
    log[300:].to_csv("fresh.csv", index=False)
    card = export_router("router", guarantee=guarantee, calibration="fresh.csv")
    assert (card["guarantee"]["rows"], "test" in card["measured"]) == (300, False)
    assert card["policy"]["call"] < 0.5
    log[200:].to_csv("used.csv", index=False)
    with pytest.raises(InputError, match="are in the pair's train or validation split"):
        export_router("router", guarantee=guarantee, calibration="used.csv")


def test_macro_f1_has_no_guarantee():
    planted_pair("pairs/p", sizes=SIZES, events=2)
    fit_all("p")
    with pytest.raises(InputError, match="Macro-F1"):
        export_router("router", guarantee=Guarantee("harm", 0.1))


def test_raw_inputs_give_the_scores_of_the_stored_features_and_another_encoder_is_refused():
    p = np.random.default_rng(0).dirichlet([1] * 3, 60)
    log = make_log(60).assign(
        first=save_images(60), second=["image 0.png", ""] * 30, p0=p[:, 0], p1=p[:, 1], p2=p[:, 2]
    )
    log["prompt"] = "same " * 60 + log["prompt"]
    log.to_csv("log.csv", index=False)
    imported("log.csv", image=["first", "second"], probabilities="p?", encoder=save_model("both", "model"))
    fit_all("p", head=HeadSettings(extra=("length", "category")))
    assert "held_encoders" not in export_router("router", with_encoder=False)
    router = Router.load("router")
    train = Study().pair("p").train
    assert len(router.card["inputs"]) == 6
    stored = router.decide({name: train.features(name) for name in router.card["inputs"]}).score
    rows = train.column("id").astype(int)
    assert [route(router, "log.csv")["decisions"][row]["score"] for row in rows[:3]] == pytest.approx(
        stored[:3], abs=1e-5
    )
    one = log.iloc[rows[0]]
    raw = {"text": one.prompt, "image": (one["first"], one.second or None), "category": one.category}
    assert router.decide(**raw, probabilities=p[rows[0]]).score == pytest.approx(stored[0], abs=1e-5)
    save_model("both", "model", seed=1)
    with pytest.raises(InputError, match="encoder .* is not the one that made the training features"):
        Router.load("router").decide(**raw, probabilities=p[0])


def test_a_users_own_encoder_must_be_passed_and_must_match():
    imported(make_log(), encoder=Counting(), confidence="conf")
    fit_all("p")
    export_router("router")
    assert np.isfinite(Router.load("router", encoder=Counting()).decide(text="a", confidence=0.4).score)
    with pytest.raises(InputError, match="Pass it as the encoder"):
        Router.load("router").decide(text="a", confidence=0.4)
    with pytest.raises(InputError, match="is not the one"):
        Router.load("router", encoder=Counting(weight=2))


def test_route_names_what_a_file_lacks_joins_arrays_and_warns_of_new_categories(cli):
    log = make_log()
    hidden = np.random.default_rng(0).normal(size=(120, 3))
    imported(log, hidden=hidden)
    fit_all("p", head=HeadSettings(extra=("category",)))
    export_router("router")
    log.replace({"category": {"sums": "SUMS", "facts": "fcats"}}).to_csv("new.csv", index=False)
    np.save("hidden.npy", hidden)
    cli("route", "router", "new.csv").refused("lacks the hidden branch", "--hidden")
    done = cli("route", "router", "new.csv", "--hidden", "hidden.npy", "--json")
    assert "no category 'fcats'," in done.err
    rows = np.flatnonzero(log["category"] == "sums")
    expected = Router.load("router").decide({"hidden": hidden[rows]}, text=log["prompt"][rows], category="sums").score
    assert [done.json["decisions"][row]["score"] for row in rows] == pytest.approx(expected, abs=1e-6)
