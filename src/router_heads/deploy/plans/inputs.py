"""From what a caller passes to what the deciding step knows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from router_heads.deploy.encoders import RecordedEncoders
from router_heads.deploy.graph import Graph
from router_heads.deploy.inputs import GraphInputs, MissingBranchError
from router_heads.deploy.plans.document import PlansDocument
from router_heads.deploy.plans.heads import branches_behind
from router_heads.deploy.plans.known import HEADS, LOT, Columns, lots_of
from router_heads.errors import InputError
from router_heads.features.catalog import ARGUMENTS
from router_heads.features.featuriser import as_numbers, is_single
from router_heads.features.kinds.answer import Answer, answer_parts
from router_heads.features.kinds.chat import text_reader
from router_heads.features.kinds.image import Image
from router_heads.features.logprobs import FROM_TOKENS
from router_heads.features.messages import is_chat

Features = Mapping[str, Any] | None


def _count(features: Features, raw: Mapping[str, Any]) -> tuple[int, bool]:
    """How many inputs a caller means where the plan reads none of them, and whether that is one and no batch."""
    for name, value in raw.items():
        is_one = not isinstance(value, list) if name == "image" else is_chat(value) or is_single(name, value)
        if not is_one:
            return len(value), False
    shapes = [np.shape(array) for array in (features or {}).values() if np.ndim(array) > 1]
    return (shapes[0][0], False) if shapes else (1, True)


class PlanInputs:
    """For the plan in force."""

    def __init__(self, document: PlansDocument, graph: Graph | None, encoders: RecordedEncoders) -> None:
        self.document = document
        self.graph = graph
        self.encoders = encoders
        plan = document.option.plan
        self._lot = document.lot
        sources = document.predictor.sources(plan)
        self._reads_heads = HEADS in sources
        self._branches = branches_behind(sources, document.heads)
        if not plan.draws_lots:
            self._lot = None
        self._needs = document.needs
        self._makers: dict[frozenset[str], GraphInputs] = {}

    @property
    def branches(self) -> set[str]:
        return self._branches | {self._lot.branch} if self._lot else self._branches

    def _arrays(self, branches: set[str], features: Features, raw: Mapping[str, Any]) -> tuple[Columns, bool]:
        key = frozenset(branches)
        document = self.document
        if key not in self._makers:
            widths = {name: width for name, width in document.inputs.items() if name in branches}
            self._makers[key] = GraphInputs(replace(document.layout, widths=widths), self.encoders)
        return self._makers[key].arrays(features, raw)

    def _raw_lots(self, branch: str, raw: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
        form = self.document.form
        if branch not in raw:
            raise MissingBranchError(branch, (branch,))
        if branch == "text":
            reader = text_reader(form, self.encoders)
            assert reader
            batch, single = reader.as_batch(raw)
            return lots_of(reader.texts(batch)), single
        from router_heads.features.encoders.images import image_key, open_image

        batch, single = Image.restore(form, self.encoders).as_batch(raw)
        return lots_of([image_key(open_image(images[0])) for images in batch["image"]]), single

    def read(self, features: Features, raw: Mapping[str, Any], batch: int | None = None) -> tuple[Columns, bool]:
        """What is known before any call, and whether the caller passed one input and not a batch.

        `batch` is the number of inputs where something else tells it, for a plan that reads nothing of them.
        """
        strange = raw.keys() - (ARGUMENTS - set(Answer.arguments))
        if strange:
            raise TypeError(f"A plan takes no argument {min(strange)!r}. Answers go in answers={{model: ...}}.")
        raw = {name: value for name, value in raw.items() if value is not None}
        lot = self._lot
        branches = set(self._branches)
        if lot and not lot.is_raw:
            branches.add(lot.branch)
        inputs: dict[str, np.ndarray] = {}
        if branches:
            arrays, single = self._arrays(branches, features, raw)
            inputs |= arrays
            count = len(next(iter(arrays.values())))
        else:
            count, single = _count(features, raw) if batch is None else (batch, False)
        if self._reads_heads and self.document.heads and self.graph:
            inputs[HEADS] = self.document.heads.outputs_for(self.graph, inputs)
        if lot is None:
            return inputs | {LOT: np.zeros(count)}, single
        lots = self._raw_lots(lot.branch, raw)[0] if lot.is_raw else lots_of(inputs[lot.branch])
        if len(lots) != count:
            raise InputError(f"{lot.branch}= has {len(lots)} inputs, and the other arguments have {count}.")
        return inputs | {LOT: lots}, single

    def _part(self, model: str, role: str, value: Any) -> Any:
        """One input's. Its tokens' log-probabilities become the one number of the kind that the log had."""
        if role != "logprob" or is_single(role, value):
            return value
        kind = self.document.about.models[model].logprob
        if kind not in FROM_TOKENS:
            raise InputError(
                f"The logprob of {model} is a list, and the log did not say how to make one number of that. Pass the "
                "number that the log had, or import it with --logprob-kind first, sum or mean."
            )
        return FROM_TOKENS[kind](as_numbers(role, value, np.float64).tolist()) if len(value) else None

    def answer(self, model: str, given: Any, count: int, *, single: bool) -> Columns:
        """`given` is the answer's text, or a dict with its parts and anything else. In a batch, each is a list."""
        if isinstance(given, list | tuple) and any(isinstance(one, Mapping) for one in given):
            raise InputError(f"The answers of {model} are a list of dicts. A batch is one dict of lists.")
        parts = answer_parts(given)
        columns = {}
        for role in self._needs.answers[model]:
            if role not in parts:
                raise InputError(
                    f"This plan reads the {role} of {model}. Give its answer as a dict with that key; "
                    f"`auto --without {role}` finds a plan that does without."
                )
            values = [self._part(model, role, parts[role])] if single else parts[role]
            if is_single(role, values) or len(values) != count:
                raise InputError(f"The {role} of {model} must be a list with a value for each of the {count} inputs.")
            if role == "answer" and isinstance(given, Mapping):
                values = ["" if text is None else text for text in values]  # as for a reply that only calls a tool
            columns[role] = np.fromiter(values, dtype=object, count=count)
        return columns
