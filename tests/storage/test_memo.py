import numpy as np

from router_heads.storage.memo import Memoised


def test_results_are_kept_only_inside_the_outermost_block_and_up_to_the_limit():
    asked = []
    upper = Memoised(lambda text: asked.append(text) or text.upper(), most=2)
    with upper.remembering():
        with upper.remembering():
            assert "".join(map(upper, "abc")) == "ABC"
        assert "".join(map(upper, "abc")) == "ABC"
    assert "".join(map(upper, "aa")) == "AA"
    assert "".join(asked) == "abc" + "c" + "aa"


def test_arrays_are_told_apart_by_their_values_and_their_shape():
    sums = Memoised(lambda array: array.sum(axis=0).tolist(), most=10)
    values = np.arange(6.0)
    with sums.remembering():
        assert [sums(array) for array in (values.reshape(2, 3), values.reshape(3, 2), values.reshape(3, 2) + 1)] == [
            [3, 5, 7],
            [6, 9],
            [9, 12],
        ]
