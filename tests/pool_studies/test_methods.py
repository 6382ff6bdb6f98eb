"""The built-in methods of a pool against independent references, and any method as the predictor of the search."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor

import router_heads as rh
from router_heads.plans.predictor import StoredPredictor
from router_heads.plans.predictors.boosting import Trees
from router_heads.plans.predictors.clusters import Clusters
from router_heads.plans.predictors.knn import NearestNeighbours
from router_heads.storage.typed import as_json, from_json
from tests.conftest import run_python
from tests.plans.pools import HASHING, pool_log
from tests.pool_studies.users_methods import Brier, Exportable, LeastSquares, Mistraced
from tests.support.logs import PROMPTS, imported

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("without_learning_curve")]
NAN = float("nan")
WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "pandas", "scipy", "tests"]))
from router_heads import Router
texts, categories = json.loads(sys.argv[1])
routers = [Router.load(folder) for folder in sys.argv[2:]]
print(json.dumps([router.decide(text=texts, category=categories).model.tolist() for router in routers]))
"""


def test_knn_equals_scikit_learn_and_survives_being_stored():
    rng = np.random.default_rng(0)
    points, new = rng.normal(size=(60, 5)), rng.normal(size=(20, 5))
    outcomes = rng.integers(0, 2, (60, 3)).astype(float)
    fitted = NearestNeighbours(7).fit({"text": points, "length": rng.normal(size=(60, 1))}, outcomes)
    stored = from_json(StoredPredictor, json.loads(json.dumps(as_json(fitted))))
    assert stored.predict({"text": new}) == pytest.approx(KNeighborsRegressor(7).fit(points, outcomes).predict(new))


@pytest.mark.parametrize("predictor", [NearestNeighbours(1), Clusters(2)])
def test_equal_inputs_all_count_and_a_missing_outcome_is_no_zero(predictor):
    features = {"category": np.array([[1.0, 0], [1, 0], [1, 0], [0, 1]])}
    outcomes = np.array([[1, 1], [0, NAN], [1, 0.5], [0, NAN]])
    predicted = predictor.fit(features, outcomes).predict({"category": np.eye(2)})
    assert predicted == pytest.approx(np.array([[2 / 3, 0.75], [0, 0.75]]))


def test_trees_predict_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, 6)).round(1).astype(np.float32)
    regressor = HistGradientBoostingRegressor(max_iter=20).fit(points[:300], points[:300, 0] * points[:300, 1])
    assert Trees.of(regressor).predict(points) == pytest.approx(regressor.predict(points))


def test_the_losses_worked_by_hand_leave_out_what_is_missing():
    outcomes = torch.tensor([[1, 0, NAN], [1, 1, 0.5], [1, 0, 0]])
    logits = torch.tensor([[2.0, 1, 9], [0, 0, 0], [0, 0, 0]])
    expected = [np.log1p(np.exp(-1)) / 9, np.log(2) / 9, 2 * np.log(2) / 9]
    assert rh.Ranking().loss(logits, outcomes).tolist() == pytest.approx(expected)
    gain = rh.GainOverBest()
    targets = gain.target(rh.TrainingRows(torch.empty(3, 0), outcomes=outcomes))
    assert gain.loss(logits, targets).tolist() == pytest.approx([(4 + 4) / 3, 0.25 / 3, 2 / 3])


def test_the_factorisation_has_its_rank_and_an_able_model_leads_on_every_item():
    features = {"text": torch.randn(50, 6, generator=torch.Generator().manual_seed(0))}
    logits = rh.MatrixFactorisationHead({"text": 6}, 5, rank=2)(features)
    assert torch.linalg.matrix_rank(logits - logits.mean(dim=0), atol=1e-4) == 2
    head = rh.ItemResponseHead({"text": 6}, 2, skills=3)
    head.abilities.weight.data = torch.tensor([[0.0, 1, 2], [0.1, 1.1, 2.1]])
    assert (head(features).diff() > 0).all()


def test_every_method_drives_the_search_and_decides_without_torch_as_it_was_tested():
    log = pool_log("direct", rows=200)
    predictors = ["knn", "clusters", "boosting", "ranking", Brier, Exportable]
    for number, predictor in enumerate(predictors):
        search = rh.SearchSettings(within=5, predictor=predictor)
        result = rh.auto(log, "p", HASHING, search, out=f"router{number}", study=f"study{number}")
        tested = result["savings"][-1]
        assert (tested["kind"], tested["test_quality"], tested["saving"] > 0.5) == ("direct", 1, True), predictor
        assert ("heads" in result["predictor"]) == (predictor in ("ranking", Brier))
    inputs = json.dumps([[prompt.format(900) for prompt in PROMPTS.values()], list(PROMPTS)])
    folders = [f"router{number}" for number in range(len(predictors))]
    assert run_python("-c", WITHOUT_TORCH, inputs, *folders).json == [["tiny", "big", "mid"]] * len(predictors)


@pytest.mark.parametrize(
    ("predictor", "lack"), [(LeastSquares, "lacks predict_in_torch"), (Mistraced, "different predictions")]
)
def test_a_predictor_that_cannot_be_exported_is_still_tested_and_is_told_what_it_lacks(predictor, lack):
    result = rh.auto(pool_log("direct", rows=200), "p", HASHING, rh.SearchSettings(within=5, predictor=predictor))
    assert (result["router"], result["verdict"]) == (None, "route")
    assert any(lack in warning for warning in result["warnings"])
    again = rh.evaluate("p")
    assert (again["savings"], again["test_access"]["changed_after_first"]) == (result["savings"], False)
    with pytest.raises(rh.InputError, match=lack):
        rh.export_router("router", study="p")


def test_auto_trains_no_heads_unasked_and_refuses_an_unknown_predictor_before_it_imports(cli):
    pool_log("direct", rows=100).to_csv("log.csv", index=False)
    command = ("auto", "log.csv", "--name", "p", "--encoder", "hashing")
    cli(*command, "--predictor", "rigde").refused("'rigde'", "'ridge'")
    assert not Path("pairs").exists()
    cli(*command).ok()
    assert not Path("outputs/p/runs").exists()


def test_a_studys_own_objective_and_head_drive_the_search_by_name_without_what_production_lacks():
    imported(pool_log("direct", rows=200), pool=True)
    objective = rh.ObjectiveSettings("mine", Brier)
    head = rh.HeadSettings(target=rh.MatrixFactorisationHead, parameters={"rank": 4})
    fit = rh.Fit("p", objective, 7, head, {"lr": 0.05}, {"max_epochs": 4, "batch_size": 32})
    rh.train([fit, rh.Fit("p", "direct", trainer={"max_epochs": 1})], logger=rh.LoggerSettings("none"), progress=False)
    rh.search("p", rh.SearchSettings(predictor="mine", without=["category"]))
    (path,) = Path("outputs/default/runs/p+all").glob("*/*/settings.json")
    settings = json.loads(path.read_text())
    assert (settings["seed"], settings["head"]["parameters"], settings["head"]["without"]) == (
        7,
        {"rank": 4},
        ["category"],
    )
    assert rh.export_router("router")["heads"]["inputs"].keys() == {"text", "length"}


def test_an_edit_to_a_users_method_is_named_by_the_commands_that_meet_it(caplog):
    imported(pool_log("direct", rows=100), pool=True)
    module = Path("edited.py")
    parents = "from tests.pool_studies.users_methods import Brier, Exportable\n"
    module.write_text(parents + "class Loss(Brier): pass\nclass Line(Exportable): pass\n")
    fit = rh.Fit("p", rh.ObjectiveSettings("mine", "edited.Loss"), trainer={"max_epochs": 1})
    rh.train([fit], logger=rh.LoggerSettings("none"), progress=False)
    settings = rh.SearchSettings(predictor="edited.Line")
    rh.search("p", settings)
    module.write_text(module.read_text() + "# an edit\n")
    del sys.modules["edited"]
    rh.export_router("router")
    assert "The router holds its earlier fit" in caplog.text
    rh.search("p", settings)
    assert "Searching again: the file that defines edited.Line has changed" in caplog.text
    with pytest.raises(rh.InputError, match=r"Stale runs: .*edited\.Loss has changed"):
        rh.search("p", rh.SearchSettings(predictor="mine"))
