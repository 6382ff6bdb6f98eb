import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import InputError, Router, ceiling, inspect_pair
from router_heads.data.catalog import find_pair
from router_heads.data.pool import short_names
from router_heads.training.runs.study import Study
from tests.support.logs import all_rows, imported, make_log, write_lines

MODELS = ["acme/tiny-1b", "mid", "grand"]
IN_ONLY = {"input": 1, "output": 0}
ABOUT_INPUT = ["id", "prompt", "category"]


def long_log(rows=120):
    log = make_log(rows)
    rng = np.random.default_rng(1)
    outcomes = (log.small, rng.random(rows) < 0.6, log.large)
    parts = [
        log[ABOUT_INPUT].assign(
            model=model,
            correct=np.asarray(right, int),
            response=[f"{model} says {row}" for row in range(rows)],
            logprob=np.where(np.arange(rows) == 3, -np.inf, -(np.arange(rows) + at) / 8),
            cost=(at + 1) * (1 + np.arange(rows) % 2) / 4,
            input_tokens=100 + np.arange(rows),
            output_tokens=10 * (at + 1),
        )
        for at, (model, right) in enumerate(zip(MODELS, outcomes, strict=True))
    ]
    return pd.concat(parts, ignore_index=True)


def _wide(log, name):
    wide = log.pivot(index=ABOUT_INPUT, columns="model").reindex(columns=MODELS, level=1)
    return wide.set_axis([name(model, role) for role, model in wide.columns], axis=1).reset_index()


def _files(log):
    Path("logs/acme").mkdir(parents=True)
    for model, own in log.groupby("model"):
        write_lines(Path(f"logs/{model}.jsonl"), own[::-1].to_dict("records"))
    return [f"logs/{model}.jsonl" for model in MODELS]


LAYOUTS = {
    "by input": lambda log: log.sort_values("id", kind="stable"),
    "a file a model": _files,
    "two files": lambda log: [log[:200], log[200:]],
    "suffixes": lambda log: _wide(log, lambda model, role: f"{model}_{role}"),
    "prefixes": lambda log: _wide(log, lambda model, role: f"{role}.{model}"),
    "bare outcomes": lambda log: _wide(log, lambda model, role: model if role == "correct" else f"{model}|{role}"),
}


def test_a_pool_keeps_each_models_results():
    log = long_log()
    pool = imported(log, pool=True)
    assert (pool["rows"], pool["models"]) == (120, MODELS)
    rows = all_rows()
    stored = {"correct": "outcome", "response": "answer"}
    for at, (model, own) in enumerate(log.groupby("model", sort=False)):
        assert pool["results"][model]["accuracy"] == pytest.approx(own.correct.mean())
        for role in ("correct", "response", "logprob", "cost", "input_tokens", "output_tokens"):
            assert rows[f"{stored.get(role, role)}_{at}"].tolist() == own[role].tolist()
    assert pool["encoding"]["text"]["encoded"] == 120
    assert inspect_pair("p").items() <= pool.items()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pool_also_with_holes(layout):
    log = long_log().drop(index=[0, 5, 125, 130, 359])
    expected = imported(log, "long", pool=True)
    assert [own["rows"] for own in expected["results"].values()] == [118, 118, 119]
    imported(LAYOUTS[layout](log), pool=True, models=MODELS if layout == "by input" else ())
    pd.testing.assert_frame_equal(all_rows(), all_rows("long"))
    assert np.isnan(all_rows().loc["005", ["outcome_0", "outcome_1", "cost_0"]].to_numpy(float)).all()


def test_two_models_of_a_pool_are_the_pair_that_importing_them_gives():
    log = long_log()
    imported(log, "pool", pool=True, calibration=0.1)
    direct = imported(log, "pair", small="tiny", large="grand", cost="cost", calibration=0.1)
    view = inspect_pair("pool+tiny+grand")
    assert (view["name"], view["splits"], view["costs"]) == ("pool+tiny-1b+grand", direct["splits"], direct["costs"])
    ours = find_pair("pool", "acme/tiny-1b", "grand").train
    theirs = find_pair("pair").train
    pd.testing.assert_frame_equal(ours.rows(), theirs.rows(), check_like=True)


def test_a_pair_of_a_pool_leaves_out_the_rows_that_either_model_lacks():
    log = long_log()
    imported(log, "whole", pool=True)
    imported(log.drop(index=range(240, 270)), pool=True)
    assert all_rows()["split"].equals(all_rows("whole")["split"])
    part = find_pair("p", "tiny", "grand")
    whole = find_pair("whole", "tiny", "grand")
    assert sum(part.sizes.values()) == 90
    kept = whole.train.column("id").astype(int) >= 30
    assert np.array_equal(part.train.features("text"), whole.train.features("text")[kept])
    assert np.array_equal(part.train.outcomes.large, whole.train.outcomes.large[kept])
    assert "30 of the 120 inputs lack an outcome" in part.warnings[0]
    assert find_pair("p", "tiny", "mid").fingerprint == find_pair("whole", "tiny", "mid").fingerprint
    assert ceiling("p")["n_queries"] == len(part.train) + len(part.validation)
    assert ceiling("p", models=["tiny", "mid"])["n_queries"] == 96


def test_a_pools_splits_never_depend_on_an_outcome():
    log = long_log().drop(columns="id")
    splits = []
    for seed in (1, 2):
        imported(log.assign(correct=np.random.default_rng(seed).random(360) < 0.5), pool=True)
        splits.append(all_rows()["split"])
    assert splits[0].equals(splits[1])


def test_costs_come_from_tokens_and_a_price_list():
    Path("prices.csv").write_text("Model;Input;Output;Call\ntiny-1b;$0,5;$2;\nopenai/grand;;;0,25\n")
    pool = imported(long_log(), pool=True, prices="prices.csv", reprice=True)
    assert all_rows().loc["020", ["cost_0", "cost_1", "cost_2"]].tolist() == pytest.approx([80e-6, 0.5, 0.25])
    assert (pool["cost_unit"], pool["results"]["mid"]["columns"]["cost"]) == ("USD", "cost")
    per_token = {
        model: {"input_cost_per_token": 0.01, "output_cost_per_token": 0.1, "mode": "chat"} for model in MODELS
    }
    imported(long_log(), small="tiny", large="grand", prices=per_token, reprice=True)
    assert all_rows().loc["020", ["small_cost", "large_cost"]].tolist() == pytest.approx([2.2, 4.2])


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda log: log.drop(columns="cost"), {"prices": {"mid": {"call": 1}}}, "no price for 'acme/tiny-1b'"),
        (
            lambda log: log.drop(columns=["input_tokens", "cost"]),
            {"prices": {"mid": IN_ONLY}},
            "no column 'input_tokens'",
        ),
        (lambda log: log.assign(logprob=0.9), {}, "'0.9' is not a log-probability"),
        (lambda log: log.assign(correct=log.correct.mask(log.index == 7, 2)), {}, "row 7, column 'correct': '2'"),
        (lambda log: log.assign(correct=log.correct * 4 + 1), {}, "(?s)--scale LOW HIGH.*--scale 1 5"),
        (lambda log: log.rename(columns={"correct": "flagged"}), {}, "--outcome flagged"),
        (lambda log: pd.concat([log, log[:1]]), {}, "'000' is a repeated id"),
        (lambda log: log.assign(id=log.id + log.model), {}, "has no 'id' in common"),
        (lambda log: log[:120], {}, "two models or more"),
        (lambda log: log, {"models": ["mid", "huge"]}, "Unknown column or model 'huge'"),
        (lambda log: log, {"answer": "said"}, "No model has a column 'said'"),
        (lambda log: log, {"small": "mid", "large": "grand"}, "Choose its models with --models"),
        (
            lambda log: make_log().assign(hardness=np.linspace(0, 1, 120)),
            {},
            "(?s)'hardness' may be.*--models small large",
        ),
    ],
)
def test_a_pool_that_cannot_be_read_names_the_cause(change, settings, words):
    with pytest.raises(InputError, match=words):
        imported(change(long_log()), pool=True, **settings)
    assert not Path("pairs/p").exists()


def test_short_names_are_safe_and_distinct():
    names = short_names(["a/gpt", "b/GPT", "../x+y z", "模型", "m" * 90, "m" * 91])
    assert (len({name.casefold() for name in names}), names[2], max(map(len, names))) == (6, "x_y_z", 36)


def test_pairs_of_a_pool_are_swept_evaluated_and_exported(cli):
    long_log().to_csv("log.csv", index=False)
    printed = cli("import", "log.csv", "--pool", "--name", "p", "--encoder", "hashing").ok().out
    assert all(line in printed for line in ("id: 'id'", "text: 'prompt'", "outcome: 'correct'", "cost: 'cost'"))
    assert f"{long_log()[:120].correct.mean():.4f}" in printed
    quick = ["trainer.max_epochs=2", "head.branch_width=4", "head.hidden_width=4", "logger=none"]
    cli("train", "pair=p", *quick).refused("is a pool", "small=tiny-1b large=grand")
    cli("train", "pair=p", "small=i", "large=grand", *quick).refused("could be 'acme/tiny-1b', 'mid'")
    assert "3 fitted" in cli("train", "-m", "pair=p", "small=acme/tiny-1b,mid", "large=mid,grand", *quick).ok().out
    assert {run.cell.pair for run in Study().runs()[0]} == {"p+tiny-1b+mid", "p+tiny-1b+grand", "p+mid+grand"}
    cli("evaluate", "logger=none", "baselines=[]", "split=validation").ok()
    card = cli("export", "--pair", "p+mid+grand", "--out", "router", "--json").json
    assert (card["about"]["small"], card["about"]["large"]) == ("mid", "grand")
    assert isinstance(Router.load("router").decide(text="Add 1 and 2").call, bool)
    shutil.rmtree("pairs/p/test")
    assert "is missing" in cli("inspect", "p").ok().out


@pytest.mark.parametrize(
    ("path", "rows", "models", "right"),
    [
        ("cascades/mmlu.parquet", 1816, 9, {"llama3.1-405b": 1536}),
        ("cascades/triviaqa.parquet", 1300, 9, {"gpt-4o": 1248}),
        ("routerdc", 5935 + 9408, 7, {}),
        ("routerbench", 1039 + 445, 11, {}),
        ("mmlu-pro", 12032, 2, {"Meta-Llama-3_1-8B-Instruct": 5317, "Meta-Llama-3_1-70B-Instruct": 7559}),
    ],
)
def test_public_logs_are_pools_with_no_other_flag(shared, path, rows, models, right):
    pool = imported(shared / path, pool=True, encoder=lambda texts: np.array([[len(text)] for text in texts]))
    assert (pool["rows"], len(pool["models"])) == (rows, models)
    assert {name: pool["results"][name]["right"] for name in right} == right


def test_a_folder_gives_a_pool_every_kind_of_log_and_tells_a_pair_what_it_passed_over():
    log = long_log()
    Path("logs").mkdir()
    log[:240].to_csv("logs/day1.csv", index=False)
    log[240:].to_csv("logs/day2.csv.gz", index=False)
    Path("logs/results.json").write_text('{"accuracy": 0.5}')
    assert imported("logs", pool=True)["models"] == MODELS
    assert (
        "'logs/day2.csv.gz' in the same folder are not read" in imported("logs", small="tiny", large="mid")["notes"][0]
    )


def test_the_models_column_may_be_named_or_nested():
    log = long_log()[[*ABOUT_INPUT, "model", "correct"]]
    expected = imported(log, pool=True)["splits"]
    assert imported(log.rename(columns={"model": "engine"}), pool=True, model_column="engine")["splits"] == expected
    nested = {"model": "request.model", "prompt": "request.prompt", "correct": "eval.passed"}
    assert imported(log.rename(columns=nested), pool=True)["splits"] == expected


def test_a_wide_pool_never_picks_among_a_models_outcomes_or_loses_a_model():
    log = make_log().assign(small_score=0.5, large_score=0.25)
    with pytest.raises(InputError, match="(?s)could be a model's outcome.*--outcome score.*--models small large"):
        imported(log, pool=True)
    assert imported(log, pool=True, models=["small", "large"])["results"]["large"]["right"] == log.large.sum()
    assert imported(log, pool=True, outcome="score")["results"]["large"]["right"] == 30
    log = make_log().assign(third=["error"] * 30 + ["1"] * 90, percent=100, any_correct=1)
    with pytest.raises(InputError, match="column 'third': 'error' is not an outcome.*--drop-bad-rows"):
        imported(log, pool=True)
    pool = imported(log, pool=True, drop_bad_rows=True)
    assert {name: own["rows"] for name, own in pool["results"].items()} == {"small": 120, "large": 120, "third": 90}
    assert "'percent', 'any_correct' are not" in pool["notes"][0]


def test_arrays_follow_the_first_of_several_frames():
    log = long_log()
    frames = [log[:120], log[120:240][::-1], log[240:].sample(frac=1, random_state=0)]
    imported(frames, pool=True, features=np.arange(120.0))
    train = find_pair("p", "tiny", "mid").train
    assert train.features("features").ravel().tolist() == train.column("id").astype(int).tolist()


def test_prices_find_prefixed_and_dated_names_and_count_cached_tokens():
    names = dict(zip(MODELS, ["openai:gpt-4o", "gpt-4o-mini-2024-07-18", "other"], strict=True))
    log = long_log().replace({"model": names}).assign(cache_read_input_tokens=900)
    log.loc[300:, "cost"] = np.nan
    prices = {"gpt-4o": {"input": 2e6, "output": 0}, "openai/gpt-4o-mini": {"input": 1e6, "output": 0}}
    pool = imported(log, pool=True, prices=prices, reprice=True)
    assert all_rows().loc["000", ["cost_0", "cost_1", "cost_2"]].tolist() == [2000, 1000, 0.75]
    assert "no price for 'other'" in pool["warnings"][0]
    assert "'other' has a cost on 60 of its 120 rows" in pool["warnings"][-1]
    assert find_pair("p", "gpt-4o", "other").about.small == "openai:gpt-4o"
