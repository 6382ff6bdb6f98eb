"""An exported baseline makes the decisions that evaluation measured."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from router_heads import Guarantee, InputError, Router, export_router, route
from router_heads.studies.findings import findings_of
from router_heads.studies.study_results import EvaluationSettings, on_validation
from router_heads.training.runs.study import Study
from tests.conftest import run_python
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import fit_all, planted_pair

LOG = make_log(900).assign(price=lambda log: 1 + log.conf)
WITHOUT_TRAINING_CODE = """
import json, sys
sys.modules.update(dict.fromkeys("torch hydra omegaconf pytorch_lightning pandas scipy sklearn PIL rich".split()))
from router_heads import Router
rows = json.load(open("rows.json"))
print(json.dumps({name: Router.load(name).decide(**rows).call.tolist() for name in ("ridge", "category")}))
"""


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("baselines")
        patch.chdir(folder)
        patch.setenv("ROUTER_HEADS_CACHE", str(folder / "cache"))
        imported(LOG[:600], large_cost="price", calibration=0.2)
        fit_all("p", max_epochs=1)
        results = on_validation(Study(), EvaluationSettings(baselines=("ridge", "category")))
        results.write_selection()
        results.open_test()
        for name in ("ridge", "category"):
            export_router(name, baseline=name)
        return folder, findings_of(results).tables


@pytest.fixture
def tables(evaluated):
    shutil.copytree(evaluated[0], ".", dirs_exist_ok=True)
    return evaluated[1]


def _rows(split):
    return LOG.set_index("id").loc[all_rows().query("split == @split").index]


def _figures(rows, calls):
    return [calls.mean(), np.where(calls, rows["large"], rows["small"]).mean(), (calls * rows["price"]).mean()]


@pytest.mark.parametrize("name", ["ridge", "category"])
def test_route_replays_the_calls_quality_and_cost_of_every_budget(tables, name):
    rows = _rows("test")
    router = Router.load(name)
    rows[["prompt", "category"]].to_csv("new.csv")
    scores = np.array([decision["score"] for decision in route(name, "new.csv")["decisions"]])
    replayed = [_figures(rows, budget.plan.policy.calls(scores)) for budget in router.document.plans]
    curve = tables["curves"].query("router == @name")
    np.testing.assert_allclose(replayed, curve[["call", "metric", "cost"]])
    assert curve["call"].nunique() > 30  # three categories alone would give four
    assert [check["differing"] for check in router.card["agreement"].values()] == [0, 0]
    one = router.decide(text=rows["prompt"].iloc[0].upper(), category=rows["category"].iloc[0])
    assert one.score == pytest.approx(scores[0], abs=1e-12)


def test_both_decide_in_the_small_install(tables):
    rows = _rows("test")
    Path("rows.json").write_text(json.dumps({"text": list(rows["prompt"]), "category": list(rows["category"])}))
    reported = tables["routers"].set_index("router")[["test_call", "test_metric", "test_cost"]]
    for name, calls in run_python("-c", WITHOUT_TRAINING_CODE).json.items():
        assert _figures(rows, np.array(calls)) == pytest.approx(reported.loc[name].tolist())


def test_a_category_table_asks_for_the_text_keeps_a_guarantee_and_notices_drift(tables, cli):
    assert "pass the text too" in Path("category/card.md").read_text()
    with pytest.raises(InputError, match="pass text="):
        Router.load("category").decide(category="sums")
    cli("export", "--out", "safe", "--baseline", "category", "--guarantee-calls", "0.25").ok()
    rows = _rows("calibration")
    safe = Router.load("safe")
    assert 0.1 < safe.decide(text=rows["prompt"], category=rows["category"]).call.mean() < 0.25
    LOG[600:].to_csv("fresh.csv", index=False)
    card = export_router("safe", baseline="category", guarantee=Guarantee("harm", 0.05), calibration="fresh.csv")
    assert card["guarantee"]["rows"] == 300
    assert not safe.drift().drifted
    safe.decide(text=LOG["prompt"], category="sums")
    assert safe.drift().drifted


def test_other_baselines_are_refused_by_name(tables, cli):
    cli("export", "--out", "other", "--baseline", "knn").refused("'knn'", "ridge or category")
    with pytest.raises(InputError, match="A baseline has no runs"):
        export_router("other", baseline="ridge", average=True)


def test_without_a_text_whole_categories_are_called_and_measured_and_ridge_is_scikit_learns():
    pair = planted_pair("pairs/p")
    fit_all("p", max_epochs=1)
    card = export_router("category", baseline="category")
    validation = pair.validation
    assert card["inputs"] == {"category": 3}
    assert "escalates whole categories" in Path("category/card.md").read_text()
    assert len({budget["call"] for budget in card["budgets"]}) == 4
    calls = Router.load("category").decide(category=validation.column("category")).call
    assert card["measured"]["validation"]["metric"] == pytest.approx(validation.outcomes.metric(calls))

    def scaled(split):
        parts = []
        for name in ("hidden", "confidence", "category"):
            train = np.asarray(pair.train.features(name), dtype=float)
            scale = train.var(0).sum() if name == "category" else train.var(0) * train.shape[1]
            parts.append(split.features(name) / scale**0.5)
        return np.hstack(parts)

    reference = RidgeCV(np.logspace(-2, 4, 13)).fit(scaled(pair.train), pair.train.outcomes.gain)
    features = {name: validation.features(name) for name in export_router("ridge", baseline="ridge")["inputs"]}
    assert Router.load("ridge").decide(features).score == pytest.approx(reference.predict(scaled(validation)))
