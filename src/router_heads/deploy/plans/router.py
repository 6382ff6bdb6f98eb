"""An exported plan over a pool's models."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from router_heads.deploy.encoders import RecordedEncoders
from router_heads.deploy.exported import ExportedRouter
from router_heads.deploy.folder import read_encoders, read_plans, write_plans
from router_heads.deploy.graph import Graph
from router_heads.deploy.plans.deciding import DONE, Ask, Paths, next_calls, replay
from router_heads.deploy.plans.document import PlansDocument
from router_heads.deploy.plans.inputs import Features, PlanInputs
from router_heads.deploy.plans.known import Known
from router_heads.errors import InputError, listing
from router_heads.features.encoders.identity import EncoderChoice, GivenEncoders
from router_heads.features.featuriser import is_single
from router_heads.features.kinds.answer import Answer, answer_parts
from router_heads.storage.documents import json_object
from router_heads.storage.typed import as_json


class Step(NamedTuple):
    """What to do next: three values for one input, and three arrays for a batch."""

    model: Any
    call: Any  # true: call the model. False: it has answered, and that answer stands.
    final: Any  # whether this model's answer is the one to use, whatever it is


# One input's steps. After each but the final one, it is sent that model's answer.
Walk = Generator[Step, Any, None]


class Reply(NamedTuple):
    value: Any  # what `ask` returned for the model whose answer is used
    model: str
    called: list[str]


def _first_of(batch: Step) -> Step:
    return Step(batch.model[0], bool(batch.call[0]), bool(batch.final[0]))


def _batch_size(answers: Mapping[str, Any]) -> int | None:
    """None unless the answers are those of a batch."""
    for given in answers.values():
        parts = answer_parts(given)
        roles = [role for role in Answer.arguments if role in parts]
        if roles and not any(is_single(role, parts[role]) for role in roles):
            return len(parts[roles[0]])
    return None


def card_of(document: PlansDocument) -> dict[str, Any]:
    card = as_json(replace(document, drift=None))
    del card["predictor"]
    return json_object(card | {"plan": document.option.plan.words, "needs": as_json(document.needs)})


class PlanRouter(ExportedRouter[PlansDocument]):
    """An exported plan over several models. `PlanRouter.load` gives one."""

    def __init__(self, document: PlansDocument, graph: Graph | None, encoders: RecordedEncoders) -> None:
        super().__init__(document, document.option.last_share)
        self._plan = document.option.plan
        self._predictor = document.predictor
        self._inputs = PlanInputs(self.document, graph, encoders)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        encoder: EncoderChoice | None = None,
        image_encoder: EncoderChoice | None = None,
        threads: int = 1,
    ) -> "PlanRouter":
        """Open the plans in a `folder` that `auto` or `export` wrote. The other arguments are as for `Router.load`."""
        document, graph = read_plans(Path(folder))
        encoders = read_encoders(Path(folder), document, GivenEncoders(encoder, image_encoder), threads)
        return cls(document, None if graph is None else Graph(graph, threads), encoders)

    @cached_property
    def card(self) -> dict[str, Any]:
        """The plan in force in words, what it `needs`, and every tolerance's plan with its measured figures."""
        return card_of(self.document)

    @property
    def branches(self) -> set[str]:
        """Those of the input that the plan in force reads."""
        return self._inputs.branches

    def __reduce__(self) -> tuple[type, tuple[PlansDocument, Graph | None, RecordedEncoders]]:
        return type(self), (self._with_drift(), self._inputs.graph, self._inputs.encoders)

    def save(self, folder: str | Path) -> None:
        """Write the router to `folder` with what `drift` has seen, so that a loaded one goes on from there."""
        graph = self._inputs.graph
        held = self._inputs.encoders.held
        write_plans(Path(folder), self._with_drift(), graph.content if graph else None, held.values())

    def with_tolerance(self, within: float) -> "PlanRouter":
        """The plan of another exported tolerance, `within` so many points. It has no guarantee."""
        return PlanRouter(self.document.at(within), self._inputs.graph, self._inputs.encoders)

    def _observe(self, answered_by: np.ndarray) -> None:
        self._watch.observe(answered_by == len(self._plan.models) - 1)

    def _step(self, known: Known) -> Step:
        calls = next_calls(self._plan, self._predictor, known)
        call = calls != DONE
        positions = np.where(call, calls, len(known.called) - 1)
        models = np.array(self._plan.models, dtype=object)[positions]
        final = ~call | (positions >= len(self._plan.answers_read))
        self._observe(positions[final])
        return Step(models, call, final)

    def decide(self, features: Features = None, *, answers: Mapping[str, Any] | None = None, **inputs: Any) -> Step:
        """The next step for one input or a batch.

        Args:
            features: Ready-made branches, as `{branch: array}`.
            answers: By model, those so far: each a text, or a dict of `answer`, `logprob` and `finish_reason`. In a
                batch each of those is a list, and all inputs have been put to the same models.
            inputs: `text`, `image` and `category`, as for `Router.decide`.

        Returns:
            A `model`, whether to `call` it or let its answer stand, and whether that answer is `final`.
        """
        answers = answers or {}
        read = self._plan.answers_read
        if not isinstance(answers, Mapping):
            raise InputError(f"answers= takes a dict by model; got a {type(answers).__name__}.")
        finals = [model for model in self._plan.models[len(read) :] if model in answers]
        if finals and _batch_size(answers) is None:
            return Step(finals[-1], False, True)
        if answers.keys() != set(read[: len(answers)]):
            raise InputError(f"answers= has {listing(answers)}. This plan reads, in this order: {listing(read)}.")
        columns, single = self._inputs.read(features, inputs, _batch_size(answers))
        known = Known(columns)
        for model in read[: len(answers)]:
            known = known.with_answers(model, self._inputs.answer(model, answers[model], len(known), single=single))
        step = self._step(known)
        return _first_of(step) if single else step

    def walk(self, features: Features, inputs: Mapping[str, Any]) -> Walk:
        """The input is encoded once, where `decide` does so at each step."""
        columns, single = self._inputs.read(features, inputs)
        if not single:
            raise InputError("run takes one input at a time. For a batch, use decide.")
        known = Known(columns)
        while True:
            step = _first_of(self._step(known))
            answer = yield step
            known = known.with_answers(step.model, self._inputs.answer(step.model, answer, 1, single=True))

    def run(self, ask: Callable[[str], Any], features: Features = None, **inputs: Any) -> Reply:
        """Take one input through the plan.

        Args:
            ask: `ask(model)` calls a model, and returns its answer as `decide` takes it.
            features, inputs: As for `decide`.

        Returns:
            The `value` that `ask` gave for the `model` whose answer is used, and all that were `called`.
        """
        walk = self.walk(features, inputs)
        values = {}
        step = next(walk)
        while True:
            if step.call:
                values[step.model] = ask(step.model)
            if step.final:
                return Reply(values[step.model], step.model, list(values))
            step = walk.send(values[step.model])

    def replay(self, ask: Ask, count: int | None, features: Features = None, **inputs: Any) -> Paths:
        """For `route`, which takes the answers from its file. `count` is the number of inputs there, if it is known."""
        columns = self._inputs.read(features, inputs, count)[0]
        paths = replay(self._plan, self._predictor, columns, ask)
        # A file may be sorted by subject, which in its own order would pass for drift.
        self._observe(np.random.default_rng(0).permutation(paths.answered_by))
        return paths
