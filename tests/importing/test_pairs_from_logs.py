import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import InputError, confidence_statistics
from router_heads.data.catalog import find_pair
from tests.conftest import files_under
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import evaluate_quietly, fit_all


def _model_files(log):
    for model in ("small", "large"):
        log[["id", "prompt", "category"]].assign(correct=log[model]).to_csv(f"{model}.csv", index=False)
    return ["small.csv", "large.csv"]


def test_every_layout_of_one_log_gives_the_same_pair():
    log = make_log()
    expected = imported(log, "wide")
    assert expected["states"] == pd.crosstab(~log.large, ~log.small).to_numpy().ravel().tolist()
    files = _model_files(log)
    pd.read_csv("large.csv", dtype=str)[::-1].to_csv("large.csv", index=False)
    long = log.melt(["id", "prompt", "category"], ["small", "large"], "model", "correct")
    predictions = log.assign(truth="Cat", a=np.where(log.small, "cat", "dog"), b=np.where(log.large, " CAT", "None"))
    for logs, settings in (
        (files, {}),
        (files[::-1], {"small": "small", "large": "large"}),
        ([log[:50], log[50:]], {}),
        (long, {"small": "small", "large": "large"}),
        (log[["id", "small", "large"]], {"inputs": log[::-1][["id", "prompt", "category"]]}),
        (predictions, {"label": "truth", "small": "a", "large": "b"}),
    ):
        assert imported(logs, **settings)["splits"] == expected["splits"]


def test_without_ids_the_pair_still_ignores_row_order():
    log = make_log().drop(columns="id")
    log.loc[:30, "prompt"] = "Asked again and again"
    assert imported(log, confidence="conf")["splits"] == imported(log[::-1], confidence="conf")["splits"]


def test_splits_are_seeded_stratified_by_category_and_of_the_sizes_asked_for():
    log = make_log(1000)
    splits = imported(log)["splits"]
    assert [split["rows"] for split in splits.values()] == [600, 200, 200]
    by_category = pd.crosstab(all_rows()["category"], all_rows()["split"])
    assert (by_category["train"] - 3 * by_category["validation"]).abs().max() <= 4
    first = all_rows()["split"]
    imported(log, seed=1)
    assert 0.4 < (all_rows()["split"] != first).mean() < 0.7
    assert [split["rows"] for split in imported(log, calibration=0.1)["splits"].values()] == [540, 180, 100, 180]


def test_duplicates_and_groups_stay_together_also_through_each_other():
    log = make_log(300).assign(user=np.arange(300) // 3)
    log.loc[3::6, "prompt"] = log.prompt[::6].str.upper().to_numpy()  # ties each user to the next
    imported(log, group="user")
    assert (all_rows()["split"].to_numpy().reshape(-1, 6) == all_rows()["split"].to_numpy()[::6, None]).all()
    assert all_rows()["group"].nunique() == 50
    own = imported(log.assign(part=np.resize(["train", "Train", "train", "dev", "test", "test"], 300)), split="part")
    assert any("separates 50 sets" in warning for warning in own["warnings"])


def test_the_same_question_about_other_images_is_no_duplicate():
    summary = imported(make_log().assign(prompt="Is there a cat?", image_path=[f"{n}.jpg" for n in range(120)]))
    assert "group" not in all_rows()
    assert any("Only 1 of 72 training rows" in warning for warning in summary["warnings"])


def test_time_splits_in_order_and_a_shift_is_warned_of():
    log = make_log(500).assign(day=pd.date_range("2026-01-01", periods=500).strftime("%d.%m.%Y"))
    log.loc[300:, "small"] = True
    warnings = " ".join(imported(log[::-1], time="day")["warnings"])
    assert all_rows()["split"].tolist() == ["train"] * 300 + ["validation"] * 100 + ["test"] * 100
    assert "100.0% of validation" in warnings
    assert "validation split has 0 rescue" in warnings


def test_a_split_column_without_validation_keeps_its_test_rows():
    imported(make_log().assign(split=["train"] * 100 + ["test"] * 20), split="split")
    assert all_rows()["split"].value_counts().to_dict() == {"train": 75, "validation": 25, "test": 20}
    assert set(all_rows()["split"][100:]) == {"test"}


def test_events_grades_and_costs():
    log = make_log().assign(t1=1, t2=0, s1="null", s2=0, l1=1, l2=1, grade=0.25, price=np.arange(120.0))
    summary = imported(log, label="t1,t2", small=["s1", "s2"], large="l1,l2", large_cost="price", small_cost="0.5")
    assert (summary["metric"], summary["states"]) == ("macro_f1", [0, 60, 60, 0])
    assert (summary["splits"]["train"]["small"], summary["splits"]["train"]["large"]) == (0, 0.5)
    assert (all_rows()["large_cost"].tolist(), summary["costs"]["units"]["small"]) == (list(range(120)), 0.5)
    assert imported(log, small="grade", large="l1")["states"] == [30, 90, 0, 0]


def test_arrays_follow_their_rows_through_joins_and_drops():
    log = make_log()
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(120, 9))
    images = rng.normal(size=(120, 2, 4))
    p = rng.dirichlet([1] * 3, 120)
    images[::2, 1] = 0
    np.save("hidden.npy", hidden)
    files = _model_files(log)
    pd.read_csv("large.csv", dtype=str)[:4:-1].to_csv("large.csv", index=False)
    imported(files, hidden="hidden.npy", probabilities=p, features={"image": images}, drop_bad_rows=True)
    train = find_pair("p").train
    rows = train.column("id").astype(int)
    assert rows.min() >= 5
    np.testing.assert_allclose(train.features("hidden"), hidden[rows], rtol=1e-6)
    np.testing.assert_allclose(train.features("confidence"), confidence_statistics(p[rows]), rtol=1e-6)
    assert train.features("image")[:, -1].tolist() == (rows % 2).tolist()


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({"small": ""}, {}, "log.csv, row 7, column 'small': a blank cell is not an outcome"),
        ({"large": "maybe"}, {}, "row 7, column 'large': 'maybe'"),
        ({"large": "2"}, {}, "row 7, column 'large': '2'"),
        ({"id": "000"}, {}, "row 2, column 'id': '000' is a repeated id"),
        ({"prompt": ""}, {}, "row 7, column 'prompt'"),
        ({"conf": "87"}, {"confidence": "conf"}, "row 7, column 'conf': '87' is not a confidence"),
        ({}, {"small": "small", "large": "lrage"}, "no column 'lrage'"),
        ({}, {"features": {"features": "*arge"}}, "'large' cannot be used"),
        ({}, {"text": "large"}, "'large' cannot be used"),
        ({}, {"hidden": np.zeros((3, 2))}, "has 3 rows and the log has 120"),
        ({}, {"hidden": np.full((120, 2), np.nan)}, "hidden features of the row with id"),
        ({}, {"group": "small"}, "split would be empty"),
        ({}, {"image": "category"}, "row 2, column 'category'.* missing or broken image"),
        ({"conf": "0.5"}, {"seed": 1, "force": False}, "exists and holds other data"),
    ],
)
def test_a_refused_import_names_the_cause_and_harms_nothing(change, settings, words):
    log = make_log().astype(str).replace("\n", " ", regex=True)
    imported(log)
    before = files_under("pairs")
    for column, value in change.items():
        log.loc[5, column] = value
    log.to_csv("log.csv", index=False)
    with pytest.raises(InputError, match=words):
        imported("log.csv", **settings)
    assert files_under("pairs") == before


def test_repeated_ids_pass_only_when_both_files_list_the_same_rows():
    log = make_log().assign(id=np.arange(120) // 2)
    files = _model_files(log)
    assert imported(files)["rows"] == 120
    assert all_rows().groupby(lambda name: name.split("#")[0])["split"].nunique().max() == 1
    pd.read_csv("large.csv")[::-1].to_csv("large.csv", index=False)
    with pytest.raises(InputError, match="small.csv, row 2, column 'id'.* repeated id"):
        imported(files)


def test_rows_that_were_never_escalated_are_refused_or_dropped_with_a_lasting_warning():
    files = _model_files(make_log())
    pd.read_csv("large.csv", dtype=str)[20:].to_csv("large.csv", index=False)
    with pytest.raises(InputError, match="'000' is an id that large.csv does not have"):
        imported(files)
    summary = imported(files, drop_bad_rows=True)
    assert (summary["rows"], len(summary["dropped_rows"]), sum(summary["dropped"].values())) == (100, 20, 20)
    fit_all("p")
    assert "escalated" in evaluate_quietly()["pairs"]["p"]["warnings"][0]


def test_the_command_prints_one_json_object_and_inspect_agrees(cli):
    make_log().rename(columns={"small": "7b, chat", "large": "70b"}).to_csv("log.csv", index=False)
    command = ("import", "log.csv", "--name", "mine", "--small", "7b, chat", "--large", "70b", "--encoder", "hashing")
    first = cli(*command, "--json").json
    again = cli(*command, "--json").json
    seen = cli("inspect", "mine", "--json").json
    assert (first["encoding"]["text"]["encoded"], again["encoding"]["text"]["encoded"]) == (120, 0)
    assert seen.items() <= first.items()
    assert set(seen["splits"]["test"]) == {"rows", "fingerprint"}
    assert "Both correct" in cli("inspect", "mine").out
    cli(*command[:3], "../out").refused("cannot be a folder's name")
    assert json.loads(Path("pairs/mine/manifest.json").read_text())["about"]["encoders"]["text"]["kind"] == "hashing"


def test_predictions_are_not_silently_taken_for_outcomes():
    log = make_log().assign(label=np.arange(120) % 2, digit=np.arange(120) % 3, word="cat")
    assert "import again with --label" in imported(log)["warnings"][0]
    assert (
        "No prediction of the large model" in imported(log, label="label", small="digit", large="word")["warnings"][0]
    )
    with pytest.raises(InputError, match="'2' is not an outcome.* --label"):
        imported(log, small="digit", large="large", drop_bad_rows=True)


def test_predictions_that_miss_by_punctuation_are_warned_of():
    log = make_log().assign(truth="B", a=np.resize(["B.", "(B)", "b", "C."], 120), b="B")
    summary = imported(log, label="truth", small="a", large="b")
    assert "60 predictions of 'a' count as wrong" in summary["warnings"][0]


def test_what_only_looks_like_a_chat_is_read_as_it_is():
    log = make_log().drop(columns="prompt").assign(messages=np.arange(120) % 5)
    assert set(imported(log, confidence="conf")["branches"]) == {"confidence"}
    assert imported(log.assign(prompt='[{"from": "port ' + log.id + '", "role": "ship"}]'))["input"] == "text"
