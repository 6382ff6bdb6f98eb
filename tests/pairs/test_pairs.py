from pathlib import Path

import numpy as np
import pytest

from router_heads.data.catalog import BUNDLED, bundled_pairs, find_pair
from router_heads.data.manifest import Description
from router_heads.data.writing import SplitData, write_pair
from router_heads.errors import InputError
from tests.conftest import files_under
from tests.support.planted import planted_pair, planted_split


def _splits():
    return {name: planted_split(name, 50, 0) for name in ("train", "validation", "test")}


def test_rows_are_stored_in_an_order_that_ignores_the_logs_and_keep_their_features():
    splits = _splits()
    backwards = {name: SplitData(data.rows.iloc[::-1], data.features) for name, data in splits.items()}
    pair = write_pair(Path("a"), Description("t"), splits)
    write_pair(Path("b"), Description("t"), backwards)
    assert files_under("a") == files_under("b")
    positions = [int(name.split("-")[1]) for name in pair.train.column("id")]
    assert positions != sorted(positions)
    assert np.array_equal(pair.train.features("hidden"), splits["train"].features["hidden"][positions].astype("f4"))


def test_nan_features_and_empty_splits_are_refused_by_name_and_harm_nothing():
    planted_pair("pairs/p")
    before = files_under("pairs")
    splits = _splits()
    splits["test"].features["hidden"][7, 2] = np.nan
    with pytest.raises(InputError, match="hidden features of the row with id 'test-7' hold NaN"):
        write_pair(Path("pairs/p"), Description("t"), splits, replace=True)
    with pytest.raises(InputError, match="validation split is empty"):
        write_pair(Path("pairs/p"), Description("t"), splits | _empty(splits))
    assert files_under("pairs") == before


def _empty(splits):
    return {"validation": SplitData(splits["validation"].rows[:0], splits["validation"].features)}


def test_the_bundled_pairs_are_whole_disjoint_and_small():
    names = bundled_pairs()
    assert len(names) == 8
    assert sum(map(len, files_under(BUNDLED).values())) <= 8_000_000
    for pair in map(find_pair, names):
        splits = [pair.train, pair.validation, pair.calibration, pair.open_test(lambda pair: None)]
        assert [len(split.outcomes) for split in splits] == [4000, 2000, 1000, 2000]
        assert len({name for split in splits for name in split.column("id")}) == 9000
        assert all(np.isfinite(split.features(branch)).all() for split in splits for branch in pair.branches)
        assert all(20 * costs.encoder < costs.large for costs in pair.costs.values())


def test_the_bundled_pool_has_the_rows_and_outcomes_of_the_bundled_pairs():
    for small, large in (("linear", "probe"), ("cnn", "zeroshot")):
        pairs = find_pair("items", small, f"siglip-{large}"), find_pair(f"items_{small}_{large}")
        for of_pool, alone in ([pair.train for pair in pairs], [pair.open_test(lambda _: None) for pair in pairs]):
            assert np.array_equal(of_pool.outcomes.states, alone.outcomes.states)
            assert np.array_equal(of_pool.features("image"), alone.features("image"))
