"""A guarantee needs fresh rows. Inputs that merely recur are fresh."""

import numpy as np
import pandas as pd
import pytest

from router_heads import Guarantee, InputError, export_router
from router_heads.data.catalog import find_pair
from router_heads.export.calibration import ComparedRows
from router_heads.training.runs.study import Study
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import evaluate_quietly, fit_all

USED = ("train", "validation")


def _export(rows):
    rows.to_csv("file.csv", index=False)
    return export_router("router", guarantee=Guarantee("harm", 0.2), calibration="file.csv")


def _in_splits(log, *splits):
    rows = all_rows()
    return log[log["id"].isin(rows.index[rows["split"].isin(splits)])]


def test_training_rows_are_refused_under_new_ids_and_among_fresh_ones():
    log = make_log(900)
    imported(log[:500])
    fit_all("p")
    used = _in_splits(log, *USED)
    with pytest.raises(InputError, match="400 rows of file.csv are in the pair's train or validation .* about 0"):
        _export(used.assign(id="new " + used["id"]))
    with pytest.raises(InputError, match="50 rows"):
        _export(pd.concat([log[500:], used[:50]]).drop(columns="id"))
    with pytest.raises(InputError, match="2 rows"):
        _export(pd.concat([log[500:], used[:2]]))


def test_copies_of_a_few_fresh_rows_count_once_or_are_refused():
    log = make_log(550)
    imported(log[:500])
    fit_all("p")
    copies = pd.concat([log[500:]] * 10).assign(first_id=lambda rows: rows["id"], id=range(1000, 1500))
    with pytest.raises(InputError, match="An input appears 10 times in file.csv"):
        _export(copies)
    assert _export(copies.rename(columns={"first_id": "group"}))["guarantee"]["rows"] == 50


def test_fresh_rows_of_a_confidence_only_pair_are_accepted_though_ids_and_confidences_recur():
    imported(make_log(600).drop(columns=["prompt", "category"]), confidence="conf")
    fit_all("p")
    assert _export(make_log(500, seed=1))["guarantee"]["rows"] == 500
    with pytest.raises(InputError, match="480 rows"):
        _export(make_log(600))


def test_test_rows_in_the_file_are_logged_and_leave_the_card_without_test_figures():
    log = make_log(600)
    imported(log)
    fit_all("p")
    evaluate_quietly()
    card = _export(_in_splits(log, "test"))
    assert list(card["measured"]) == ["validation"]
    assert "rows of the pair's test split" in card["about"]["warnings"][-1]
    assert [entry.by for entry in Study().test_openings()] == ["evaluate", "export"]


@pytest.mark.parametrize("kind", ["exact confidences", "rounded confidences", "popular prompts", "few prompts"])
def test_fresh_draws_pass_and_copies_are_caught_where_the_inputs_can_show_it(kind):
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(2000, 8))
    draw = {
        "exact confidences": lambda rows: generator.beta(5, 1, (rows, 1)),
        "rounded confidences": lambda rows: generator.beta(5, 1, (rows, 1)).round(2),
        "popular prompts": lambda rows: vectors[generator.zipf(1.2, rows) % 2000],
        "few prompts": lambda rows: vectors[generator.integers(100, size=rows)],
    }[kind]
    imported(make_log(3000)[["id", "small", "large"]], features=draw(3000))
    pair = find_pair("p")
    ids = np.array([f"{row:03d}" for row in range(400)], dtype=object)
    fresh = [ComparedRows(pair, {"features": draw(400).astype(np.float32)}, ids) for _ in range(10)]
    assert [(rows.overlap(USED), rows.copies()) for rows in fresh] == [(None, None)] * 10
    copied = ComparedRows(pair, {"features": np.array(pair.train.features("features")[:1000])}, None).overlap(USED)
    assert (copied is None) == (kind == "rounded confidences")
