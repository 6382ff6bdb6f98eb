"""From what a caller passes to what the deciding step knows. What does not fit is refused by name."""

import copy
import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from router_heads.deploy.document import InputLayout, RouterDocument
from router_heads.errors import InputError, listing, unknown
from router_heads.features.branches import ARGUMENTS, DERIVED, KINDS, STORED, known_after
from router_heads.features.encoders.base import Encoder, EncoderIdentity, GivenEncoders, encode_all
from router_heads.features.encoders.portable import PortableEncoder
from router_heads.features.featuriser import as_numbers, is_single
from router_heads.features.kinds.answer import Answer, answer_parts
from router_heads.features.kinds.chat import text_reader
from router_heads.features.kinds.confidence import FLAGGED, PROBABILITIES, TOP_PROBABILITY, VALUE
from router_heads.features.kinds.image import Image, join_slots
from router_heads.features.kinds.text import ReadChat, is_one_chat
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.features.logprobs import FROM_TOKENS
from router_heads.features.rows import whole
from router_heads.plans.graph import Graph, branches_behind, input_type
from router_heads.plans.known import HEADS, LOT, Columns, Known, lots_of

log = logging.getLogger(__name__)
DecideArguments = dict[str, Any]  # keywords of `decide`: raw inputs, and ready-made `features`
Features = Mapping[str, Any] | None  # ready-made branches
_KNOWN = frozenset((*STORED, *DERIVED, TOP_PROBABILITY, TEXT_HASH))


class MissingBranchError(InputError):
    def __init__(self, branch: str, arguments: tuple[str, ...], joiner: str = " or ") -> None:
        """`arguments` are those of `decide` that would give the branch; none if it must come ready-made."""
        how = joiner.join(f"{name}=" for name in arguments) or f"features={{{branch!r}: array}}"
        super().__init__(f"This router needs the {branch} branch: pass {how}.")
        self.branch = branch
        self.arguments = arguments


class RecordedEncoders:
    """The encoders that a router holds or recorded. Each is loaded when a raw input first needs it."""

    def __init__(self, layout: InputLayout, held: Mapping[str, PortableEncoder], given: GivenEncoders) -> None:
        """An encoder that the caller gives goes before a held one."""
        self.held = dict(held)
        self.identities = layout.form.raw_encoders
        self._widths = layout.widths
        self._loaded: dict[str, Encoder] = {}
        self._loader: Any = None
        self._choices = given.by_modality(self.identities)
        for modality in self._choices:
            self._encoder(modality)
            if modality in held and held[modality].form.precision == "int8":
                log.warning("The thresholds were set for the router's own int8 encoder, not for the one passed.")

    def __getstate__(self) -> dict[str, Any]:
        """Loaded encoders stay behind. A copy loads its own."""
        return vars(self) | {"_loaded": {}, "_loader": None}

    def identity(self, modality: str) -> EncoderIdentity:
        if modality not in self.identities:
            raise InputError(
                f"This router has no {modality} encoder. Pass {{branch: array}} for {listing(self._widths)}."
            )
        return self.identities[modality]

    def _encoder(self, modality: str) -> Encoder:
        if modality in self.held and modality not in self._choices:
            return self.held[modality]
        if modality not in self._loaded:
            identity = self.identity(modality)
            from router_heads.features.encoders.loading import EncoderLoader

            self._loader = self._loader or EncoderLoader()
            self._loaded[modality] = self._loader.recorded(identity, modality, self._choices.get(modality))
        return self._loaded[modality]

    def encode(self, modality: str, items: Sequence[Any]) -> np.ndarray:
        if not items:
            return np.empty((0, self._widths[modality]))
        return encode_all(self._encoder(modality), modality, items)

    def fill(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoder("text").fill(texts)


class GraphInputs:
    """Makes the branches, from raw inputs or from ready-made features."""

    def __init__(self, layout: InputLayout, encoders: RecordedEncoders) -> None:
        self.widths = layout.widths
        self.recipes = layout.form.recipes
        self._roles = layout.roles
        self.encoders = encoders
        self._int8 = frozenset(name for name, held in encoders.held.items() if held.form.precision == "int8")
        restored = (kind.restore(layout.form, self.encoders) for kind in KINDS)
        self._featurisers = [featuriser for featuriser in restored if featuriser]
        self._slots = self.recipes.get("image_slots") or layout.form.image_slots

    def only(self, branches: Collection[str]) -> Self:
        """Return a copy that makes only these branches."""
        narrowed = copy.copy(self)
        narrowed.widths = {branch: width for branch, width in self.widths.items() if branch in branches}
        return narrowed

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


def _count(features: Features, raw: Mapping[str, Any]) -> tuple[int, bool]:
    """Return how many inputs a caller means where the plan reads none of them, and whether that is one, no batch."""
    for name, value in raw.items():
        is_one = not isinstance(value, list) if name == "image" else is_one_chat(value) or is_single(name, value)
        if not is_one:
            return len(value), False
    shapes = [np.shape(array) for array in (features or {}).values() if np.ndim(array) > 1]
    return (shapes[0][0], False) if shapes else (1, True)


class PlanInputs:
    """Gathers what the active plan knows: the branches that it reads, the graph's scores, the lots and the answers."""

    def __init__(self, document: RouterDocument, graph: Graph | None, inputs: GraphInputs) -> None:
        self._document = document
        self._graph = graph
        self._all_inputs = inputs
        plan = document.active.plan
        sources = plan.sources(document.predictor)
        self._reads_graph = HEADS in sources
        self._lot = document.lot if plan.reads_lot else None
        self._needs = document.needs
        self.branches = branches_behind(sources, document.heads)
        made = self.branches | {self._lot.branch} if self._lot and not self._lot.is_raw else self.branches
        self._early_inputs = inputs.only([branch for branch in made if not known_after(branch)])
        self._late_inputs = inputs.only([branch for branch in made if known_after(branch)])  # only a pair has any
        if self._lot:
            self.branches = self.branches | {self._lot.branch}
        self._text_reader = text_reader(document.form, inputs.encoders) if "text" in self.branches else None

    def _with_scores(self, inputs: Columns) -> Columns:
        assert self._document.heads
        assert self._graph
        scores = self._document.heads.outputs_for(self._graph, inputs)
        if math.isnan(scores.sum()) and np.isnan(scores).any():  # the sum is the quicker test
            row = int(np.isnan(scores).any(axis=1).argmax())
            raise InputError(f"The features of input {row} are too large to give a score.")
        return {**inputs, HEADS: scores}

    def _raw_lots(self, branch: str, raw: Mapping[str, Any]) -> np.ndarray:
        form = self._document.form
        if branch not in raw:
            raise MissingBranchError(branch, (branch,))
        if branch == "text":
            assert self._text_reader
            batch, _ = self._text_reader.as_batch(raw)
            return lots_of(self._text_reader.texts(batch))
        from router_heads.features.encoders.images import image_key, open_image

        batch, _ = Image.restore(form, self._all_inputs.encoders).as_batch(raw)
        return lots_of([image_key(open_image(images[0])) for images in batch["image"]])

    def before_any_call(
        self, features: Features, raw: Mapping[str, Any], batch: int | None = None
    ) -> tuple[Known, bool]:
        """Return what is known at first, and whether the caller passed one input and not a batch.

        `batch` is the number of inputs where something else tells it, for a plan that reads nothing of them.
        """
        strange = raw.keys() - (ARGUMENTS - set(Answer.arguments))
        if strange:
            advice = "" if strange.isdisjoint(Answer.arguments) else " It belongs in a model's answer."
            raise TypeError(f"A plan takes no argument {min(strange)!r}.{advice}")
        raw = {name: value for name, value in raw.items() if value is not None}
        if self._text_reader and not features and is_one_chat(raw.get("text")):
            raw["text"] = ReadChat(*self._text_reader.texts({"text": [raw["text"]]}))
        inputs: Columns = {}
        if self._early_inputs.widths:
            inputs, is_one = self._early_inputs.arrays(features, raw)
            count = len(next(iter(inputs.values())))
        else:
            count, is_one = _count(features, raw) if batch is None else (batch, False)
        if self._reads_graph and not self._late_inputs.widths:
            inputs = self._with_scores(inputs)
        lot = self._lot
        if lot is None:
            return Known({**inputs, LOT: np.zeros(count)}), is_one
        lots = self._raw_lots(lot.branch, raw) if lot.is_raw else lots_of(inputs[lot.branch])
        if len(lots) != count:
            raise InputError(f"{lot.branch}= has {len(lots)} inputs, and the other arguments have {count}.")
        return Known({**inputs, LOT: lots}), is_one

    def after_call(
        self, known: Known, model: str, answer: Any, features: Features, raw: Mapping[str, Any], *, is_one: bool
    ) -> Known:
        """Return what is known once the model has given this answer. A graph that waited for it runs now."""
        columns = self._answer(model, answer, len(known), is_one=is_one)
        if not self._late_inputs.widths:
            return known.with_answers(model, columns)
        parts = {**answer_parts(answer), **{part: values[0] for part, values in columns.items()}}
        late, is_one_answer = self._late_inputs.arrays(features, {**raw, **parts})
        if not is_one_answer:
            raise InputError(f"The answer of {model} has one value for each of its parts, and not a list.")
        return Known(self._with_scores({**known.inputs, **late})).with_answers(model, columns)

    def scored(self, features: Features, raw: Mapping[str, Any]) -> tuple[Known, bool]:
        """Return what is known where the caller has all that the graph reads, and whether that is one input."""
        inputs, is_one = self._all_inputs.arrays(features, raw)
        count = len(next(iter(inputs.values())))
        return Known(self._with_scores({**inputs, LOT: np.zeros(count)})), is_one

    def _part(self, model: str, role: str, value: Any) -> Any:
        """Return a part of one answer. Tokens' log-probabilities become one number, of the kind that the log had."""
        if role != "logprob" or is_single(role, value):
            return value
        kind = self._document.about.models[model].logprob
        if kind not in FROM_TOKENS:
            raise InputError(
                f"The logprob of {model} is a list, and the log did not say how to make one number of that. Pass the "
                "number that the log had, or import it with --logprob-kind first, sum or mean."
            )
        return FROM_TOKENS[kind](as_numbers(role, value, np.float64).tolist()) if len(value) else None

    def _answer(self, model: str, given: Any, count: int, *, is_one: bool) -> Columns:
        """`given` is the answer's text, or a dict with its parts and anything else. In a batch, each is a list."""
        if isinstance(given, list | tuple) and any(isinstance(one, Mapping) for one in given):
            raise InputError(f"The answers of {model} are a list of dicts. A batch is one dict of lists.")
        parts = answer_parts(given)
        columns = {}
        for role in self._needs.answers[model]:
            if role not in parts:
                raise InputError(
                    f"This plan reads the {role} of {model}. Give its answer as a dict with that key. For a pool, "
                    f"`auto --without {role}` finds a plan that does without."
                )
            values = [self._part(model, role, parts[role])] if is_one else parts[role]
            if is_single(role, values) or len(values) != count:
                raise InputError(f"The {role} of {model} must be a list with a value for each of the {count} inputs.")
            if role == "answer" and isinstance(given, Mapping):
                values = ["" if text is None else text for text in values]  # as for a reply that only calls a tool
            column = np.fromiter(values, dtype=object, count=count)
            columns[role] = as_numbers(role, column, np.float64) if role == "logprob" else column  # as in a pool
        return columns
