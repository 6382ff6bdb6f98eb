"""Finds one pair's test inputs among another's validation rows, as when a log is imported twice with different seeds.

Selection reads the validation figures of all pairs together, so those test rows would help to choose what they test.
Only inputs are read here, and no outcome.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import permutations

import numpy as np

from router_heads.data.importing.row_identity import IDENTIFYING_WIDTH, row_hashes, text_hashes
from router_heads.data.pool import Dataset
from router_heads.errors import DamagedError
from router_heads.storage.digests import mixed_hashes, seeded_hashes

LEAST_SHARE = 0.02  # of a pair's distinct test inputs; unrelated logs may have a few greetings in common
LEAST_AGREEMENT = 0.9  # the share of two pairs' common ids whose features must be equal too
_INPUT_BRANCHES = ("text", "image", "features")
Hashes = dict[str, np.ndarray]  # one for each row, by split


class _Inputs:
    """The hashes of a pair's validation and test inputs. Each part is read when it is first compared."""

    def __init__(self, pair: Dataset) -> None:
        self.pair = pair
        self.splits = {split.name: split for split in pair.sealed_splits() if split.name in ("validation", "test")}
        self._parts: dict[str, Hashes] = {}
        self.raw_columns = self._raw_columns()

    def _raw_columns(self) -> list[str]:
        """Return the stored texts and image digests, or none if they are only a part of the input."""
        images = [f"image_{slot}_key" for slot in range(self.pair.about.form.image_slots)]
        needed = {"text": ["text"], "image": images}
        columns = [column for branch in needed if branch in self.pair.branches for column in needed[branch]]
        is_stored = all(self.splits["validation"].raw_column(column) is not None for column in columns)
        return columns if is_stored else []

    def _hashed(self, split_name: str, part: str) -> np.ndarray:
        """Return a hash of one part for each row of a split."""
        split = self.splits[split_name]
        kind, _, name = part.partition(":")
        if kind == "raw":
            return text_hashes(np.asarray(split.raw_column(name)))
        if kind == "branch":
            return row_hashes(split.features(name))
        return seeded_hashes(map(str, np.asarray(split.column("id"))), 0)

    def hashes(self, parts: Collection[str]) -> Hashes:
        """Return one hash of these parts for each row. A part is `id`, `raw:COLUMN` or `branch:NAME`."""
        combined = {name: np.zeros(len(split), np.uint64) for name, split in self.splits.items()}
        for part in parts:
            if part not in self._parts:
                self._parts[part] = {name: self._hashed(name, part) for name in self.splits}
            combined = {name: mixed_hashes(hashes, 0) ^ self._parts[part][name] for name, hashes in combined.items()}
        return combined


def _ids_name_the_same_rows(first: _Inputs, second: _Inputs, parts: Collection[str]) -> bool:
    """Return whether rows with one id have the same features in both pairs, far more often than any two rows do."""

    def all_hashes(inputs: _Inputs, parts: Collection[str]) -> np.ndarray:
        return np.concatenate(list(inputs.hashes(parts).values()))

    _, in_first, in_second = np.intersect1d(all_hashes(first, ["id"]), all_hashes(second, ["id"]), return_indices=True)
    if not len(in_first):
        return False
    features = all_hashes(first, parts)[in_first]
    agreement = np.mean(features == all_hashes(second, parts)[in_second])
    # How often two rows that are drawn at random have the same features.
    chance = np.square(np.unique(features, return_counts=True)[1] / len(features)).sum()
    return bool(agreement >= LEAST_AGREEMENT and chance <= 0.5)


def _identifying_parts(first: _Inputs, second: _Inputs) -> Iterator[list[str]]:
    """Yield each set of parts that can tell whether a row of one pair is a row of the other, the best first."""
    has_raw_inputs = bool(first.raw_columns) and first.raw_columns == second.raw_columns
    if has_raw_inputs:
        yield [f"raw:{column}" for column in first.raw_columns]
    widths = {name: width for name, width in first.pair.branches.items() if second.pair.branches.get(name) == width}
    wide = [name for name, width in widths.items() if width >= IDENTIFYING_WIDTH]
    identifying = [name for name in wide if name in _INPUT_BRANCHES] or [name for name in wide if name == "hidden"]
    if identifying:
        yield [f"branch:{name}" for name in identifying]
    # Ids alone tell nothing, since unrelated logs number their rows alike.
    if not has_raw_inputs and any(_ids_name_the_same_rows(first, second, [f"branch:{name}"]) for name in widths):
        yield ["id"]


def _test_inputs_in_validation(tested: _Inputs, other: _Inputs) -> tuple[int, int] | None:
    """Return how many of `tested`'s distinct test inputs are validation rows of `other`, and how many it has in all.

    Return None if they share too few to matter.
    """
    for parts in _identifying_parts(tested, other):
        tested_hashes = tested.hashes(parts)
        other_hashes = other.hashes(parts)
        # An input that recurs across one pair's own splits, as it may in a split by time, shows no second split.
        recurring = np.concatenate([tested_hashes["validation"], other_hashes.get("test", tested_hashes["test"][:0])])
        test_inputs = np.unique(tested_hashes["test"])
        shared = len(np.intersect1d(np.setdiff1d(test_inputs, recurring), other_hashes["validation"]))
        if shared > 1 and shared >= LEAST_SHARE * len(test_inputs):
            return shared, len(test_inputs)
    return None


def shared_input_warnings(pairs: Collection[Dataset]) -> dict[str, list[str]]:
    """Return, by pair, a warning for each other pair whose validation rows hold its test inputs."""
    warnings: dict[str, list[str]] = {pair.name: [] for pair in pairs}
    if len(pairs) < 2:
        return warnings
    for tested, other in permutations(map(_Inputs, pairs), 2):
        is_same_pool = tested.pair.folder.resolve() == other.pair.folder.resolve()
        if is_same_pool or "test" not in tested.splits:
            continue
        with suppress(DamagedError):  # a damaged test split is reported when it is opened
            counts = _test_inputs_in_validation(tested, other)
            if counts:
                warnings[tested.pair.name].append(_warning(tested.pair, other.pair, *counts))
    return warnings


def _warning(tested: Dataset, other: Dataset, shared: int, test_inputs: int) -> str:
    return (
        f"{shared:,} of the {test_inputs:,} test inputs of {tested.name!r} are validation rows of {other.name!r}. "
        "Selection reads the validation rows of all pairs together, so these test figures are not from an untouched "
        "test set. Import both with the same seed and splits, or keep them in separate studies."
    )
