"""Other blind splits of the same rows, for pairs and pools."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import router_heads as rh
from router_heads.data.catalog import find_pair, find_pool, on_split, pool_on_split
from router_heads.data.pool import Resplit
from tests.plans.pools import pool_log
from tests.support.logs import all_rows, imported, make_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODELS = {"small": "small", "large": "large"}


def splits_of(dataset):
    return {"train": dataset.train, "validation": dataset.validation, "test": dataset.open_test(lambda _: None)}


def ids_of(dataset):
    return {name: set(split.column("id")) for name, split in splits_of(dataset).items()}


def test_a_new_split_deals_whole_groups_keeps_each_rows_data_and_leaves_calibration_out():
    log = pool_log(rows=200).assign(user=lambda log: log["id"].astype(int) // 4)
    imported(log, pool=True, group="user", calibration=0.1)
    stored = find_pool("p")
    pool = pool_on_split(stored, Resplit(1))
    ids = ids_of(pool)
    assert sorted(row for rows in ids.values() for row in rows) == list(
        all_rows().query("split != 'calibration'").index
    )
    assert all(abs(len(ids[name]) - stored.sizes[name]) <= 4 for name in ids)
    assert sum(len({int(row) // 4 for row in rows}) for rows in ids.values()) == sum(map(len, ids.values())) / 4
    assert ids == ids_of(pool_on_split(stored, Resplit(1))) != ids_of(pool_on_split(stored, Resplit(2)))

    def by_id(dataset):
        return {
            row: np.concatenate(parts).tolist()
            for split in splits_of(dataset).values()
            for row, *parts in zip(split.column("id"), dataset.outcomes(split), split.features("text"), strict=True)
        }

    assert by_id(pool) == by_id(stored)
    assert ids_of(on_split(find_pair("p", "tiny", "big"), Resplit(1))) == ids


@pytest.mark.parametrize("resplit", [Resplit(3), Resplit(3, "category")])
def test_a_new_split_sees_no_outcome(resplit):
    log = make_log(150).assign(category=lambda log: "topic " + (log["id"].astype(int) % 10).astype(str))
    imported(log, **MODELS)
    imported(log.assign(small=log["small"].to_numpy()[::-1], large=~log["large"]), "q", **MODELS)
    assert ids_of(on_split(find_pair("p"), resplit)) == ids_of(on_split(find_pair("q"), resplit))


def test_held_out_categories_lie_in_one_split_and_are_unknown_to_the_router():
    imported(make_log(150).assign(category=lambda log: "topic " + (log["id"].astype(int) % 10).astype(str)), **MODELS)
    splits = splits_of(on_split(find_pair("p"), Resplit(0, "category")))
    assert [len(set(split.column("category"))) for split in splits.values()] == [6, 2, 2]
    assert splits["train"].features("category").shape[1] == 6
    assert not splits["test"].features("category").any()


def test_each_split_of_a_pair_is_selected_and_tested_apart_and_the_interval_is_corrected(cli):
    imported(make_log(200), **MODELS)
    quick = ["pair=p", "objective=gain,error", "trainer.max_epochs=2", "logger=none"]
    assert "6 fitted" in cli("train", "-m", *quick, "split_seed=0,1,2").ok().out
    assert "over random splits" in cli("evaluate", "baselines=[]", "logger=none").ok().out
    by_split = []
    for seed in range(3):
        folder = Path(f"outputs/default/splits/default+split{seed}")
        summary = json.loads((folder / "results/summary.json").read_text())
        assert len(summary["test_access"]["openings"]) == 1
        by_split.append({name: own["test_fixed_score25"]["mean"] for name, own in summary["objectives"].items()})
    gaps = np.array([figures["gain"] - figures["error"] for figures in by_split])
    reach = stats.t.ppf(0.975, 2) * gaps.std(ddof=1) * (1 / 3 + 40 / 120) ** 0.5
    table = pd.read_csv("outputs/default/results/splits/differences.csv")
    row = table.query("pair != pair and method == 'gain' and against == 'error'").iloc[0]
    assert reach > 0
    assert (row["low"], row["high"]) == pytest.approx((gaps.mean() - reach, gaps.mean() + reach))
    assert len(cli("compare", "--json").json["rows"]) == 6
    cli("export", "--out", "router").refused("only for comparing methods")


def test_unseen_categories_are_reported_beside_a_pools_ordinary_split():
    log = pool_log("direct", 240)
    imported(log.assign(category=log["category"] + (log["id"].astype(int) % 2).astype(str)), pool=True)
    ways = [{}, {"hold_out": "category"}, {"hold_out": "category", "split_seed": 1}]
    rh.train([rh.Fit("p", "direct", trainer={"max_epochs": 1}, **way) for way in ways], progress=False)
    summary = rh.evaluate(baselines=["knn"], plans=False)
    means = [row for row in summary["splits"]["means"] if (row["pair"], row["method"]) == (None, "knn")]
    assert [(row["splits"], row["count"]) for row in means] == [("stored split", 1), ("unseen categories", 2)]
    assert means[0]["mean"] == summary["routers"]["knn"]["test_fixed_aiq"]["mean"]
    assert "other splits train and validate on some of these test rows" in summary["test_access"]["statement"]
    assert rh.dashboard(dry_run=True)["runs"] == 6


def test_what_cannot_be_split_anew_is_refused(cli):
    imported(make_log().assign(day=range(120)), time="day", **MODELS)
    imported(make_log().drop(columns="category"), "q", **MODELS)
    cli("train", "pair=p", "split_seed=1").refused("split by time")
    cli("train", "pair=q", "hold_out=category").refused("has none")
    cli("train", "pair=q", "hold_out=topic").refused("hold_out must be category")
    cli("train", "pair=q", "split_seed=-1").refused("split_seed must be")


def test_a_filter_passes_over_the_splits_that_have_nothing_of_it():
    for name in "pq":
        imported(pool_log("direct", 100), name, pool=True)
    quick = {"trainer": {"max_epochs": 1}}
    fits = [rh.Fit("p", "direct", **quick), rh.Fit("q", "ranking", split_seed=0, **quick)]
    rh.train(fits, progress=False, logger=rh.LoggerSettings("none"))
    settings = {"baselines": ["knn"], "plans": False, "logger": rh.LoggerSettings("none")}
    assert "splits" not in rh.evaluate(pairs=["p"], **settings)
    assert not list(Path("outputs/default/splits").glob("*/test_access"))
    assert {row["pair"] for row in rh.evaluate(objectives=["ranking"], **settings)["splits"]["means"]} == {None, "q"}
    with pytest.raises(rh.InputError, match="'rankin'"):
        rh.evaluate(objectives=["direct", "rankin"], **settings)
