"""A run's record says which pool, models and fold it is of, whichever release wrote it."""

import json
import shutil
from pathlib import Path

import pytest

import router_heads as rh
from router_heads.data.folds import PoolFold
from router_heads.data.pool import Address
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json
from router_heads.training.runs.run import RUN_FORMAT, Run, read_record
from router_heads.training.runs.study import LOCATION_FORMAT, Study
from tests.conftest import ROOT, files_under
from tests.plans.pools import pool_log
from tests.support.logs import imported
from tests.support.planted import fit_all, planted_pair

VERSION_1 = Format(RUN_FORMAT.name, 1, "")
ADDED = ("pool", "models", "fold")


def _of(record):
    return record.pool, record.models, record.fold


def _as_version_1(run):
    body = {key: value for key, value in as_json(run.record).items() if key not in ADDED}
    VERSION_1.write(run.folder / "record.json", body)


def test_released_records_lose_nothing_and_gain_their_pool_and_fold():
    paths = list((ROOT / "tests/formats").rglob("record.json"))
    paths = [path for path in paths if json.loads(path.read_text())["format_version"] == 1]
    records = [read_record(path.parent) for path in paths]
    for path, record in zip(paths, records, strict=True):
        assert {key: value for key, value in as_json(record).items() if key not in ADDED} == VERSION_1.read(path)
    folds = {("chats", None, fold) for fold in ("fold1", "fold2", "fold3", "fold4", "fold5", "all")}
    assert set(map(_of, records)) == folds | {(pair, None, None) for pair in ("p", "text", "steps")}


def test_new_records_name_the_pool_with_its_models_or_its_fold():
    imported(pool_log(rows=120), pool=True)
    (run,) = fit_all("p+tiny+big", max_epochs=1)
    assert _of(run.record) == ("p", ("tiny", "big"), None)
    assert json.loads((run.folder / "record.json").read_text())["format_version"] == 2
    fit_all("p", ["direct"], max_epochs=1)
    rh.search("p")
    views = [_of(run.record) for run in Study().runs()[0] if run.record.fold]
    assert views == [("p", None, fold) for fold in ("all", *(f"fold{n}" for n in "12345"), "study")]
    assert isinstance(Study().pair("p+fold2"), PoolFold)


@pytest.mark.parametrize("moved", [False, True])
def test_an_earlier_releases_run_of_two_models_opens_and_is_not_fitted_again(moved):
    imported(pool_log(rows=120), pool=True)
    (run,) = fit_all("p+tiny+big", max_epochs=1)
    _as_version_1(run)
    location = "gone/p+tiny+big" if moved else "pairs/p+tiny+big"
    LOCATION_FORMAT.write(Path("outputs/default/pairs/p+tiny+big.json"), {"location": location})
    before = files_under("outputs/default/runs")
    assert Run(run.folder).record == run.record
    assert Study().pair("p+tiny+big").address == Address(str(Path("pairs/p").resolve()), ("tiny", "big"))
    fit_all("p+tiny+big", max_epochs=1)
    assert files_under("outputs/default/runs") == before


@pytest.mark.parametrize("name", ["cats+all", "a+b+c"])
def test_an_imported_pair_is_not_taken_for_a_view_because_of_its_name(name):
    planted_pair(f"pairs/{name}", task=name)
    (run,) = fit_all(name, max_epochs=1)
    _as_version_1(run)
    assert _of(run.record) == _of(Run(run.folder).record) == (name, None, None)
    assert Study().pair(name).pool.is_pair


def test_a_study_finds_two_models_of_a_pool_that_has_moved_into_pairs():
    imported(pool_log(rows=120), pool=True)
    shutil.move("pairs", "elsewhere")
    rh.train(
        [rh.Fit("elsewhere/p", "gain", trainer={"max_epochs": 1}, small="tiny", large="big")], logger={"mode": "none"}
    )
    assert Study().pair("p+tiny+big").folder == Path("elsewhere/p")
    shutil.move("elsewhere", "pairs")
    assert Study().pair("p+tiny+big").folder == Path("pairs/p")
