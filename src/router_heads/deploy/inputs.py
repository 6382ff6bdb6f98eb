"""From what a caller passes to the arrays that the graph takes. What does not fit is refused by name."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing, unknown
from router_heads.protocol import branches
from router_heads.protocol.confidence import confidence_statistics

log = logging.getLogger(__name__)
MOST_WARNINGS = 100
TOP_PROBABILITY = "max_probability"  # the input of a score that uses confidence itself; NaN where there is none
RAW = ("text", "image", "probabilities", "confidence", "category", "length")
_KNOWN = frozenset((*branches.STORED, *branches.DERIVED, TOP_PROBABILITY))
_ARGUMENTS = {"text": "text=", "image": "image=", "category": "category=", "length": "text= or length="}


class MissingBranchError(InputError):
    def __init__(self, branch: str, how: str) -> None:
        super().__init__(f"This router needs the {branch} branch: pass {how}.")
        self.branch, self.how = branch, how


def input_type(name: str) -> type:
    return np.float64 if name == TOP_PROBABILITY else np.float32


def _numbers(name: str, value: Any, dtype: type = np.float32) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype == dtype:
        return value
    try:
        with np.errstate(over="ignore"):
            return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value, dtype=dtype)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, the same count for every input.") from None


def _is_single(name: str, value: Any) -> bool:
    """Whether a raw argument is one input. A batch is a sequence, and not whatever else can be iterated over."""
    is_table = hasattr(value, "columns") or getattr(value, "ndim", 1) > 1
    if is_table or isinstance(value, Mapping | set | frozenset | bytes | bytearray):
        raise InputError(f"{name}= takes one value or a list with one for each input; got a {type(value).__name__}.")
    return isinstance(value, str) or not np.iterable(value)


def _items(value: Any, single: bool) -> list[Any]:
    return [value] if single else list(value)


def _category_name(value: Any) -> str:
    """A missing category is a blank one, as at import."""
    if value is None or str(value) == "<NA>" or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    if not isinstance(value, str) and np.iterable(value):
        raise InputError(f"category= takes a name for each input; one is a {type(value).__name__}.")
    return branches.clean_text(str(value))


def text_columns(document: Mapping[str, Any]) -> list[str]:
    """The columns that the router's text was joined from; none if it reads no text."""
    if not document["inputs"].keys() & {"text", "length"}:
        return []
    return list(document["about"]["columns"].get("text", []))


class Inputs:
    """A router's `inputs` (branch widths), `recipes`, `categories` and `encoders`, as its document holds them."""

    def __init__(self, document: Mapping[str, Any], encoder: Any = None, image_encoder: Any = None) -> None:
        self.widths: dict[str, int] = document["inputs"]
        self.recipes, self.categories = document["recipes"], document["categories"]
        self.identities = {name: found for name, found in document["encoders"].items() if found["kind"] != "arrays"}
        self._slots = self.recipes.get("image_slots") or self.identities.get("image", {}).get("slots", 1)
        self._encoders: dict[str, Any] = {}
        self._loader: Any = None
        self._new_categories: set[str] = set()
        self._choices: dict[str, Any] = {}
        for modality, choice in (("text" if "text" in self.identities else "image", encoder), ("image", image_encoder)):
            if choice is not None:
                self._choices[modality] = choice
                self._encoder(modality)

    def __getstate__(self) -> dict[str, Any]:
        """Loaded encoders stay behind. A copy loads its own when it first needs them."""
        return vars(self) | {"_encoders": {}, "_loader": None}

    def _encoder(self, modality: str) -> Any:
        if modality not in self.identities:
            raise InputError(
                f"This router has no {modality} encoder. Pass {{branch: array}} for {listing(self.widths)}."
            )
        if modality not in self._encoders:
            from router_heads.encoders.loading import EncoderLoader

            self._loader = self._loader or EncoderLoader()
            choice = self._choices.get(modality)
            self._encoders[modality] = self._loader.recorded(self.identities[modality], modality, choice)
        return self._encoders[modality]

    def _encoded(self, modality: str, items: list[Any], prepare: Any) -> np.ndarray:
        encoder = self._encoder(modality)
        batches = (items[start : start + encoder.batch_size] for start in range(0, len(items), encoder.batch_size))
        return np.concatenate([encoder([prepare(item) for item in batch]) for batch in batches])

    def _from_text(self, text: Any, wanted: set[str]) -> dict[str, np.ndarray]:
        single = _is_single("text", text)
        texts = _items(text, single)
        wrong = next((row for row, item in enumerate(texts) if not isinstance(item, str)), None)
        if wrong is not None:
            kind = type(texts[wrong]).__name__
            raise InputError(f"text= takes a string for each input, and input {wrong} (counted from 0) is a {kind}.")
        texts, made = [branches.clean_text(item) for item in texts], {}
        if "length" in wanted:
            made["length"] = branches.length_feature(np.array([len(item) for item in texts]))
        if "text" in wanted:
            from router_heads.encoders.boilerplate import Boilerplate

            shared = Boilerplate(**self.identities.get("text", {}).get("boilerplate", {}))
            made["text"] = self._encoded("text", texts, shared.strip) if texts else np.empty((0, self.widths["text"]))
        return {name: rows[0] if single else rows for name, rows in made.items()}

    def _from_images(self, image: Any) -> np.ndarray:
        from router_heads.encoders.images import open_image

        self._encoder("image")
        slots, single = self.identities["image"]["slots"], not isinstance(image, list)
        rows = [row if isinstance(row, tuple) else (row,) for row in _items(image, single)]
        if not rows or any(not 0 < len(row) <= slots or row[0] is None for row in rows):
            raise InputError(f"image= takes an image, or a tuple of up to {slots}, or a list with one for each input.")
        valid = np.array([[slot < len(row) and row[slot] is not None for slot in range(slots)] for row in rows])
        features = self._encoded("image", [item for row in rows for item in row if item is not None], open_image)
        if slots > 1:
            features = branches.join_slots(features[valid.cumsum().reshape(valid.shape) - 1], valid)
        return features[0] if single else features

    def _from_confidence(self, probabilities: Any, confidence: Any) -> dict[str, np.ndarray]:
        made, recipe = {}, self.recipes.get("confidence")
        if probabilities is not None:
            p = np.atleast_1d(_numbers("probabilities", probabilities, np.float64))
            statistics = confidence_statistics(p)
            made = {"output": p, "confidence": statistics} if recipe == "probabilities" else {}
            confidence = statistics[..., 0] if confidence is None else confidence
        if confidence is not None:
            top = made[TOP_PROBABILITY] = _numbers("confidence", confidence, np.float64)[..., None]
            if ((top < 0) | (top > 1)).any():
                raise InputError("confidence= must be in 0-1.")
            if recipe in ("value", "flagged"):
                rows = branches.confidence_feature(top.reshape(-1, 1), flagged=recipe == "flagged")
                made["confidence"] = rows if top.ndim > 1 else rows[0]
        return made

    def _from_category(self, category: Any) -> np.ndarray:
        single = _is_single("category", category)
        names = [_category_name(name) for name in _items(category, single)]
        rows = branches.category_feature(names, self.categories)
        new = {name for name, row in zip(names, rows, strict=True) if not row.any()} - self._new_categories
        if new and len(self._new_categories) < MOST_WARNINGS:
            self._new_categories |= new
            log.warning("Training had no category %s, so such inputs are scored as having none.", listing(sorted(new)))
        return rows[0] if single else rows

    def _derived(self, wanted: set[str], raw: Mapping[str, Any]) -> dict[str, np.ndarray]:
        made = self._from_confidence(raw["probabilities"], raw["confidence"])
        if raw["length"] is not None:
            lengths = _numbers("length", raw["length"])
            if (lengths < 0).any():
                raise InputError("length= counts a text's characters, and cannot be negative.")
            rows = branches.length_feature(lengths)
            made["length"] = rows if lengths.ndim else rows[0]
        if raw["category"] is not None and "category" in wanted:
            made["category"] = self._from_category(raw["category"])
        if raw["text"] is not None:
            made = self._from_text(raw["text"], wanted) | made
        if raw["image"] is not None and "image" in wanted:
            made["image"] = self._from_images(raw["image"])
        return made

    def how_to_pass(self, name: str) -> str:
        if name == TOP_PROBABILITY or (name == "confidence" and self.recipes.get(name) in ("value", "flagged")):
            return "confidence= or probabilities="
        if name in self.identities or name in branches.DERIVED:
            return _ARGUMENTS[name]
        return "probabilities=" if self.recipes.get(name) == "probabilities" else f"features={{{name!r}: array}}"

    def _checked(self, name: str, value: Any) -> np.ndarray:
        array, width = _numbers(name, value, input_type(name)), self.widths[name]
        if name == "image" and array.shape[-2:] == (self._slots, width / self._slots - 1):
            slotted = array.reshape(-1, *array.shape[-2:])  # an empty slot is all zeros
            array = branches.join_slots(slotted, (slotted != 0).any(axis=2)).reshape(*array.shape[:-2], width)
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
        for name in given.keys() - _KNOWN:
            raise unknown("branch", name, self.widths)
        if wanted := self.widths.keys() - given.keys():
            given = {**self._derived(wanted, raw), **given}
            if TOP_PROBABILITY in wanted - given.keys() and "confidence" in given.keys() & self.recipes.keys():
                branch = np.atleast_1d(_numbers("confidence", given["confidence"]))  # its first column is that
                absent = (branch[..., -1:] == 0) & (self.recipes["confidence"] == "flagged")
                given[TOP_PROBABILITY] = np.where(absent, np.nan, branch[..., :1])
            for name in (name for name in self.widths if name not in given):
                raise MissingBranchError(name, self.how_to_pass(name))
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
