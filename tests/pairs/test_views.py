"""A pool is what is stored, and a pair and a fold are views of it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from router_heads.data.catalog import find, find_pair, find_pool, open_view
from router_heads.data.folds import PoolFold
from router_heads.data.pair import Pair
from router_heads.data.pool import Address, Pool
from router_heads.errors import InputError
from tests.conftest import ROOT


@pytest.fixture
def pool():
    shutil.copytree(ROOT / "tests/formats/a50002a/pairs", "pairs")
    return find_pool("chats")


def test_a_stored_pair_opens_as_a_pool_of_two():
    pool = Pool(ROOT / "tests/formats/0158f8b/pairs/text")
    pair = Pair(pool)
    assert pool.model_names == [pair.about.small, pair.about.large]
    assert (pair.name, pair.fingerprint, pair.sizes) == (pool.name, pool.fingerprint, pool.sizes)
    assert isinstance(pair.train.features("text"), np.memmap)
    outcomes = pair.train.outcomes
    assert np.array_equal(pool.outcomes(pool.train), np.hstack([outcomes.small, outcomes.large]))
    splits = [pool.train, pool.validation, pool.calibration, pool.open_test(lambda pool: None)]
    right = np.vstack([pool.outcomes(split) for split in splits]).sum(axis=0)
    assert [model.right for model in pool.models] == right.tolist()


def test_a_view_opens_again_from_its_address_and_from_its_name(pool):
    for view in (Pair(pool, 1, 0), PoolFold(pool, "fold2"), find_pair("steps")):
        for again in (open_view(view.address), find(view.name), open_view(Address(f"pairs/{view.name}"))):
            assert type(again) is type(view)
            assert (again.name, again.fingerprint, again.address) == (view.name, view.fingerprint, view.address)
        assert Path(view.address.location).is_dir()


def test_a_fold_is_no_pair_and_has_no_test_rows(pool):
    fold = find("chats+all")
    assert not isinstance(fold, Pair)
    assert not hasattr(fold, "open_test")
    assert len(fold.train) + len(fold.validation) == len(pool.train) + len(pool.validation)
    with pytest.raises(InputError, match="'chats\\+all' is a fold.*Name the pool 'chats'"):
        find_pair("chats+all")


def test_a_pairs_sealed_splits_give_no_outcome(pool):
    for split in Pair(pool, 0, 1).sealed_splits():
        assert len(split.column("id")) == len(split)
        with pytest.raises(RuntimeError, match="sealed"):
            split.column("small_0")
