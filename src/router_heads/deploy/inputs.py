"""From what a caller passes to the arrays that the graph takes. What does not fit is refused by name."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from router_heads.deploy.document import InputLayout
from router_heads.deploy.encoders import RecordedEncoders
from router_heads.errors import InputError, listing, unknown
from router_heads.features.branches import DERIVED, STORED
from router_heads.features.catalog import KINDS
from router_heads.features.featuriser import as_numbers
from router_heads.features.kinds.confidence import FLAGGED, PROBABILITIES, TOP_PROBABILITY, VALUE
from router_heads.features.kinds.image import join_slots
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.features.rows import whole

log = logging.getLogger(__name__)
DecideArguments = dict[str, Any]  # keywords of `decide`: raw inputs, and ready-made `features`
_KNOWN = frozenset((*STORED, *DERIVED, TOP_PROBABILITY, TEXT_HASH))


class MissingBranchError(InputError):
    def __init__(self, branch: str, arguments: tuple[str, ...], joiner: str = " or ") -> None:
        """`arguments` are those of `decide` that would give the branch; none if it must come ready-made."""
        how = joiner.join(f"{name}=" for name in arguments) or f"features={{{branch!r}: array}}"
        super().__init__(f"This router needs the {branch} branch: pass {how}.")
        self.branch = branch
        self.arguments = arguments


def input_type(name: str) -> type:
    return np.float64 if name in (TOP_PROBABILITY, TEXT_HASH) else np.float32


class GraphInputs:
    def __init__(self, layout: InputLayout, encoders: RecordedEncoders) -> None:
        self.widths = layout.widths
        self.recipes = layout.form.recipes
        self._roles = layout.roles
        self.encoders = encoders
        self._int8 = frozenset(name for name, held in encoders.held.items() if held.form.precision == "int8")
        restored = (kind.restore(layout.form, self.encoders) for kind in KINDS)
        self._featurisers = [featuriser for featuriser in restored if featuriser]
        self._slots = self.recipes.get("image_slots") or layout.form.image_slots

    def _derived(self, wanted: set[str], raw: Mapping[str, Any]) -> dict[str, np.ndarray]:
        made = {}
        raw = {name: list(value) if isinstance(value, Iterator) else value for name, value in raw.items()}
        for featuriser in self._featurisers:
            if wanted.isdisjoint(featuriser.branches()):
                continue
            given = {name: raw[name] for name in featuriser.arguments if raw.get(name) is not None}
            if given:
                batch, single = featuriser.as_batch(given)
                for branch, rows in featuriser.transform(batch).items():
                    made[branch] = whole(rows)[0] if single else whole(rows)
        return made

    def _arguments_for(self, branch: str) -> tuple[str, ...]:
        recipe = self.recipes.get(branch)
        if recipe == PROBABILITIES:
            return ("probabilities",)
        if branch in ("confidence", "output") and recipe not in (VALUE, FLAGGED):
            return ()
        if branch in ("text", "image") and branch not in self.encoders.identities:
            return ()
        return next((found.arguments for found in self._featurisers if branch in found.branches()), ())

    def _missing(self, branch: str) -> MissingBranchError:
        arguments = self._arguments_for(branch)
        if any(kind.reads_columns and kind.name == branch for kind in KINDS):
            return MissingBranchError(branch, tuple(name for name in arguments if name in self._roles), " and ")
        return MissingBranchError(branch, arguments)

    def _checked(self, name: str, value: Any) -> np.ndarray:
        array = as_numbers(name, value, input_type(name))
        width = self.widths[name]
        if name == "image" and array.shape[-2:] == (self._slots, width / self._slots - 1):
            slotted = array.reshape(-1, *array.shape[-2:])  # an empty slot is all zeros
            array = join_slots(slotted, (slotted != 0).any(axis=2)).reshape(*array.shape[:-2], width)
        if array.ndim not in (1, 2) or array.shape[-1] != width:
            raise InputError(f"The {name} branch must have shape ({width},) or (inputs, {width}); got {array.shape}.")
        # The dot product is the quickest test; it can also overflow, so the exact one has the last word.
        if name != TOP_PROBABILITY and not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            row = int(np.isfinite(array).reshape(-1, width).all(axis=1).argmin())
            raise InputError(f"The {name} branch of input {row} (counted from 0) holds NaN or an infinite value.")
        return array

    def arrays(self, features: Mapping[str, Any] | None, raw: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], bool]:
        """Each branch as `(inputs, width)`, and whether the caller passed one input and not a batch."""
        given = {} if features is None else features
        if not isinstance(given, Mapping):
            raise InputError(
                f"Pass raw inputs by name, as in text=..., or features as a dict of {listing(self.widths)}."
            )
        others = given.keys() - _KNOWN
        if others:
            raise unknown("branch", min(others, key=str), self.widths)
        if not self._int8.isdisjoint(given):
            log.warning("This router's thresholds are for its own int8 encoder. Pass raw inputs, and not features.")
            self._int8 = frozenset()
        wanted = self.widths.keys() - given.keys()
        if wanted:
            given = {**self._derived(wanted, raw), **given}
            if TOP_PROBABILITY in wanted - given.keys() and "confidence" in given.keys() & self.recipes.keys():
                branch = np.atleast_1d(as_numbers("confidence", given["confidence"]))  # its first column is that
                absent = (branch[..., -1:] == 0) & (self.recipes["confidence"] == FLAGGED)
                given[TOP_PROBABILITY] = np.where(absent, np.nan, branch[..., :1])
            absent_branches = [name for name in self.widths if name not in given]
            if absent_branches:
                raise self._missing(absent_branches[0])
        arrays = {name: self._checked(name, given[name]) for name in self.widths}
        single = all(array.ndim == 1 for array in arrays.values())
        if not single and "category" in arrays and arrays["category"].ndim == 1:  # one category for a whole batch
            arrays["category"] = np.tile(arrays["category"], (max(len(a) for a in arrays.values() if a.ndim > 1), 1))
        arrays = {name: array[None] if array.ndim == 1 else array for name, array in arrays.items()}
        if len({len(array) for array in arrays.values()}) > 1:
            raise InputError(
                f"The branches differ in their number of inputs: { {n: len(a) for n, a in arrays.items()} }."
            )
        return arrays, single
