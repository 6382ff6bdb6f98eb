"""Turns what a caller passes into the `Known` that a plan decides from. An argument that does not fit is refused.

A lot is a number in 0-1 from a hash of the input, used as a repeatable random draw.
"""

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
_ALL_BRANCHES = frozenset((*STORED, *DERIVED, TOP_PROBABILITY, TEXT_HASH))


class MissingBranchError(InputError):
    """The caller passed nothing from which a branch that the router needs can be made."""

    def __init__(self, branch: str, arguments: tuple[str, ...], joiner: str = " or ") -> None:
        """Word the advice. `arguments` are those of `decide` that give the branch; none if it must come ready-made."""
        how = joiner.join(f"{name}=" for name in arguments) or f"features={{{branch!r}: array}}"
        super().__init__(f"This router needs the {branch} branch: pass {how}.")
        self.branch = branch
        self.arguments = arguments


class RecordedEncoders:
    """The encoders that a router holds or recorded. Each is loaded when a raw input first needs it."""

    def __init__(self, layout: InputLayout, held: Mapping[str, PortableEncoder], given: GivenEncoders) -> None:
        """Load the encoders that the caller gives, which take precedence over the held ones."""
        self.held = dict(held)
        self.identities = layout.form.raw_encoders
        self._widths = layout.widths
        self._loaded: dict[str, Encoder] = {}
        self._loader: Any = None
        self._choices = given.by_modality(self.identities)
        for modality in self._choices:
            self._encoder(modality)
            if modality in held and held[modality].form.precision == "int8":
                log.warning(
                    "The thresholds were set for the router's int8 encoder, so they may not suit the encoder that was "
                    "passed."
                )

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded encoders out of a pickle. A copy loads them again."""
        return vars(self) | {"_loaded": {}, "_loader": None}

    def identity(self, modality: str) -> EncoderIdentity:
        if modality not in self.identities:
            raise InputError(
                f"This router has no {modality} encoder. Pass {{branch: array}} for {listing(self._widths)}."
            )
        return self.identities[modality]

    def _encoder(self, modality: str) -> Encoder:
        """Return the encoder of a modality: the given one, or else the held one, or else the recorded one."""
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

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoder("text").share_of_limit(texts)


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

    def _from_raw(self, wanted: set[str], raw: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return the branches that featurisers make from raw arguments. Only those with a `wanted` branch run."""
        branches = {}
        # Several featurisers may read one argument, and an iterator can be read only once.
        raw = {name: list(value) if isinstance(value, Iterator) else value for name, value in raw.items()}
        for featuriser in self._featurisers:
            if wanted.isdisjoint(featuriser.branches()):
                continue
            arguments = {name: raw[name] for name in featuriser.arguments if raw.get(name) is not None}
            if arguments:
                batch, single = featuriser.as_batch(arguments)
                for branch, rows in featuriser.transform(batch).items():
                    branches[branch] = whole(rows)[0] if single else whole(rows)
        return branches

    def _arguments_for(self, branch: str) -> tuple[str, ...]:
        """Return the arguments of `decide` from which a branch can be made; none if it must come ready-made."""
        recipe = self.recipes.get(branch)
        if recipe == PROBABILITIES:
            return ("probabilities",)
        if branch in ("confidence", "output") and recipe not in (VALUE, FLAGGED):
            return ()
        if branch in ("text", "image") and branch not in self.encoders.identities:
            return ()
        return next((featuriser.arguments for featuriser in self._featurisers if branch in featuriser.branches()), ())

    def _missing_error(self, branch: str) -> MissingBranchError:
        """Return the error for a missing branch, which names the arguments that would give it."""
        arguments = self._arguments_for(branch)
        if any(kind.reads_columns and kind.name == branch for kind in KINDS):
            return MissingBranchError(branch, tuple(name for name in arguments if name in self._roles), " and ")
        return MissingBranchError(branch, arguments)

    def _checked(self, name: str, value: Any) -> np.ndarray:
        """Return a branch as an array, and refuse it if its shape is wrong or a value is not finite.

        Images may come as `(slots, width)` for each input, and are then joined into one row.
        """
        array = as_numbers(name, value, input_type(name))
        width = self.widths[name]
        if name == "image" and array.shape[-2:] == (self._slots, width / self._slots - 1):
            slotted = array.reshape(-1, *array.shape[-2:])  # an empty slot is all zeros
            array = join_slots(slotted, (slotted != 0).any(axis=2)).reshape(*array.shape[:-2], width)
        if array.ndim not in (1, 2) or array.shape[-1] != width:
            raise InputError(f"The {name} branch must have shape ({width},) or (inputs, {width}); got {array.shape}.")
        # The dot product is the quickest test, but it can overflow, so a failure is confirmed by the exact test.
        if name != TOP_PROBABILITY and not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            row = int(np.isfinite(array).reshape(-1, width).all(axis=1).argmin())
            raise InputError(f"The {name} branch of input {row} (counted from 0) holds NaN or an infinite value.")
        return array

    def arrays(self, features: Mapping[str, Any] | None, raw: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], bool]:
        """Return each branch as `(inputs, width)`, and whether the caller passed one input and not a batch.

        A branch that is not among the ready-made `features` is made from the `raw` arguments.
        """
        branches = {} if features is None else features
        if not isinstance(branches, Mapping):
            raise InputError(
                f"Pass raw inputs by name, as in text=..., or features as a dict of {listing(self.widths)}."
            )
        unknown_branches = branches.keys() - _ALL_BRANCHES
        if unknown_branches:
            raise unknown("branch", min(unknown_branches, key=str), self.widths)
        if not self._int8.isdisjoint(branches):
            log.warning(
                "This router's thresholds were set for its int8 encoder, so it must compute the features itself. Pass "
                "raw inputs instead of features."
            )
            self._int8 = frozenset()
        wanted = self.widths.keys() - branches.keys()
        if wanted:
            branches = {**self._from_raw(wanted, raw), **branches}
            if TOP_PROBABILITY in wanted - branches.keys() and "confidence" in branches.keys() & self.recipes.keys():
                # The top probability is the first column of `confidence`, whose last column may flag it as absent.
                confidence = np.atleast_1d(as_numbers("confidence", branches["confidence"]))
                is_absent = (confidence[..., -1:] == 0) & (self.recipes["confidence"] == FLAGGED)
                branches[TOP_PROBABILITY] = np.where(is_absent, np.nan, confidence[..., :1])
            absent_branches = [name for name in self.widths if name not in branches]
            if absent_branches:
                raise self._missing_error(absent_branches[0])
        arrays = {name: self._checked(name, branches[name]) for name in self.widths}
        single = all(array.ndim == 1 for array in arrays.values())
        if not single and "category" in arrays and arrays["category"].ndim == 1:  # one category for a whole batch
            batch_size = max(len(array) for array in arrays.values() if array.ndim > 1)
            arrays["category"] = np.tile(arrays["category"], (batch_size, 1))
        arrays = {name: array[None] if array.ndim == 1 else array for name, array in arrays.items()}
        if len({len(array) for array in arrays.values()}) > 1:
            counts = {name: len(array) for name, array in arrays.items()}
            raise InputError(f"The branches have different numbers of inputs: {counts}.")
        return arrays, single


def _input_count(features: Features, raw: Mapping[str, Any]) -> tuple[int, bool]:
    """Return the number of inputs, and whether it is one input and not a batch, for a plan that reads no branch."""
    for name, value in raw.items():
        is_one = (not isinstance(value, list)) if name == "image" else (is_one_chat(value) or is_single(name, value))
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
        to_make = self.branches | {self._lot.branch} if self._lot and not self._lot.is_raw else self.branches
        # The early branches exist before any call, and the late ones only once the small model has answered.
        self._early_inputs = inputs.only([branch for branch in to_make if not known_after(branch)])
        self._late_inputs = inputs.only([branch for branch in to_make if known_after(branch)])  # only a pair has any
        if self._lot:
            self.branches = self.branches | {self._lot.branch}
        self._text_reader = text_reader(document.form, inputs.encoders) if "text" in self.branches else None

    def _with_scores(self, inputs: Columns) -> Columns:
        """Return the inputs with the graph's scores added, under `HEADS`."""
        assert self._document.heads
        assert self._graph
        scores = self._document.heads.outputs_for(self._graph, inputs)
        if math.isnan(scores.sum()) and np.isnan(scores).any():  # the sum is the quicker test
            row = int(np.isnan(scores).any(axis=1).argmax())
            raise InputError(f"The features of input {row} are too large to give a score.")
        return {**inputs, HEADS: scores}

    def _raw_lots(self, branch: str, raw: Mapping[str, Any]) -> np.ndarray:
        """Return each input's lot, from its text or from the pixels of its first image."""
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
        unexpected = raw.keys() - (ARGUMENTS - set(Answer.arguments))
        if unexpected:
            advice = "" if unexpected.isdisjoint(Answer.arguments) else " Pass it as a key of a model's answer."
            raise TypeError(f"A plan takes no argument {min(unexpected)!r}.{advice}")
        raw = {name: value for name, value in raw.items() if value is not None}
        if self._text_reader and not features and is_one_chat(raw.get("text")):
            raw["text"] = ReadChat(*self._text_reader.texts({"text": [raw["text"]]}))
        inputs: Columns = {}
        if self._early_inputs.widths:
            inputs, is_one = self._early_inputs.arrays(features, raw)
            count = len(next(iter(inputs.values())))
        else:
            count, is_one = _input_count(features, raw) if batch is None else (batch, False)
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
        columns = self._answer_columns(model, answer, len(known), is_one=is_one)
        if not self._late_inputs.widths:
            return known.with_answers(model, columns)
        parts = {**answer_parts(answer), **{part: values[0] for part, values in columns.items()}}
        late_branches, is_one_answer = self._late_inputs.arrays(features, {**raw, **parts})
        if not is_one_answer:
            raise InputError(f"The answer of {model} must have one value for each of its parts, not a list of values.")
        return Known(self._with_scores({**known.inputs, **late_branches})).with_answers(model, columns)

    def scored(self, features: Features, raw: Mapping[str, Any]) -> tuple[Known, bool]:
        """Return what is known where the caller passes all that the graph reads, and whether that is one input."""
        inputs, is_one = self._all_inputs.arrays(features, raw)
        count = len(next(iter(inputs.values())))
        return Known(self._with_scores({**inputs, LOT: np.zeros(count)})), is_one

    def _answer_part(self, model: str, role: str, value: Any) -> Any:
        """Return a part of one answer. Tokens' log-probabilities become one number, of the kind that the log had."""
        if role != "logprob" or is_single(role, value):
            return value
        kind = self._document.about.models[model].logprob
        if kind not in FROM_TOKENS:
            raise InputError(
                f"The logprob of {model} is a list, but the router does not know how the log reduced such lists to "
                "one number. Pass one number of the kind that the log had, or import the log with --logprob-kind "
                "first, sum or mean."
            )
        return FROM_TOKENS[kind](as_numbers(role, value, np.float64).tolist()) if len(value) else None

    def _answer_columns(self, model: str, answer: Any, count: int, *, is_one: bool) -> Columns:
        """Return the parts of a model's answers that the plan reads, each as an array of `count` values.

        `answer` is a text, or a dict with its parts and anything else. In a batch, each text or part is a list.
        """
        if isinstance(answer, list | tuple) and any(isinstance(item, Mapping) for item in answer):
            raise InputError(
                f"The answers of {model} are a list of dicts. For a batch, pass one dict of lists instead."
            )
        parts = answer_parts(answer)
        columns = {}
        for role in self._needs.answers[model]:
            if role not in parts:
                raise InputError(
                    f"This plan reads the {role} of {model}. Give its answer as a dict with that key. For a pool, "
                    f"`auto --without {role}` finds a plan that does not need it."
                )
            values = [self._answer_part(model, role, parts[role])] if is_one else parts[role]
            if is_single(role, values) or len(values) != count:
                raise InputError(f"The {role} of {model} must be a list with a value for each of the {count} inputs.")
            if role == "answer" and isinstance(answer, Mapping):
                values = ["" if text is None else text for text in values]  # as for a reply that only calls a tool
            column = np.fromiter(values, dtype=object, count=count)
            columns[role] = as_numbers(role, column, np.float64) if role == "logprob" else column  # as in a pool
        return columns
