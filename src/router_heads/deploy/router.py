"""The one runtime of an exported router. It decides each input alone, and never by ranking a batch."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from router_heads.deploy.card import card_json
from router_heads.deploy.document import WITHIN, RouterDocument
from router_heads.deploy.folder import read_encoders, read_router, write_router
from router_heads.deploy.inputs import Features, GraphInputs, PlanInputs, RecordedEncoders
from router_heads.errors import InputError, listing
from router_heads.features.branches import ARGUMENTS
from router_heads.features.encoders.base import EncoderChoice, GivenEncoders
from router_heads.features.featuriser import is_single
from router_heads.features.kinds.answer import Answer, answer_parts
from router_heads.plans.graph import Graph
from router_heads.plans.kinds.threshold import Threshold
from router_heads.plans.known import HEADS, Known
from router_heads.plans.plan import DONE, Ask, Paths, replay
from router_heads.protocol.drift import Drift, DriftWatch
from router_heads.protocol.policies import checked_scores, count_calls, fit_policies, with_slack

FEWEST_RECENT = 100


class Decision(NamedTuple):
    """What a pair's router decides: a float and a bool for one input, and two arrays for a batch."""

    score: Any
    call: Any


class Step(NamedTuple):
    """What to do next: three values for one input, and three arrays for a batch."""

    model: Any
    call: Any  # true: call the model. False: it has answered, and that answer is used.
    final: Any  # whether this model's answer is the one to use, whatever it is


# One input's steps. After each but the final one, it is sent that model's answer.
Walk = Generator[Step, Any, None]


class Reply(NamedTuple):
    """The result of `Router.run` for one input: the answer, the model that gave it, and all that were called."""

    value: Any  # what `ask` returned for the model whose answer is used
    model: str
    called: list[str]


def _first_of(batch: Step) -> Step:
    """Return the step of a batch's first input, as plain values."""
    return Step(batch.model[0], bool(batch.call[0]), bool(batch.final[0]))


def _checked_budget(percent: float) -> int:
    """Return a budget as an integer, and refuse any but a whole percentage."""
    if percent not in range(101):
        shown = f"{percent:g}" if isinstance(percent, float) else repr(percent)
        raise InputError(f"A budget is a whole percentage from 0 to 100, such as 20; got {shown}.")
    return int(percent)


class Router:
    """An exported router, which runs a pair's threshold or one of a pool's plans. `Router.load` gives one."""

    def __init__(self, document: RouterDocument, graph: Graph | None, inputs: GraphInputs) -> None:
        self.document = replace(document, drift=None)
        self._graph = graph
        self._inputs = inputs
        self._plan = document.active.plan
        self._plan_inputs = PlanInputs(self.document, graph, inputs)
        self._watch = DriftWatch(document.active.last_share, document.reference_rows, document.drift)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        encoder: EncoderChoice | None = None,
        image_encoder: EncoderChoice | None = None,
        threads: int = 1,
    ) -> Self:
        """Open an exported folder. Encoders start when raw inputs first need them.

        Args:
            folder: What `export` or `auto` wrote.
            encoder, image_encoder: An encoder that the router does not hold, if it has moved or is your function.
            threads: The number of CPU threads for one decision.

        Returns:
            The router. For a pool's plans it is of the subclass `PlanRouter`, whose `decide` gives a step.
        """
        document, content = read_router(Path(folder))
        encoders = read_encoders(Path(folder), document, GivenEncoders(encoder, image_encoder), threads)
        router = _router_of(document, None if content is None else Graph(content, threads), encoders)
        if not isinstance(router, cls):
            raise InputError(f"{folder} holds a pair's router, and no plans. Open it with Router.load.")
        return router

    def save(self, folder: str | Path) -> None:
        """Write the router to `folder` with what `drift` has seen, so that a loaded one goes on from there."""
        content = self._graph.content if self._graph else None
        write_router(Path(folder), self._with_drift(), content, self._inputs.encoders.held.values())

    def __reduce__(self) -> tuple[Callable[..., "Router"], tuple[RouterDocument, Graph | None, RecordedEncoders]]:
        return _router_of, (self._with_drift(), self._graph, self._inputs.encoders)

    def _with_drift(self) -> RouterDocument:
        """Return the document with the record of the decisions that `drift` has seen."""
        return replace(self.document, drift=self._watch.state())

    @cached_property
    def card(self) -> dict[str, Any]:
        """The active `plan` in words, what it `needs`, and every budget's or tolerance's plan with its figures."""
        return card_json(self.document)

    @property
    def guarantee(self) -> str | None:
        """The guarantee in words, or None if the router was exported without one."""
        return self.document.guarantee.statement if self.document.guarantee else None

    @property
    def branches(self) -> set[str]:
        """The branches of the input that the active plan reads."""
        return self._plan_inputs.branches

    def drift(self) -> Drift:
        """Tell whether this object's decisions have drifted from those that it was fitted to give.

        It watches the share of inputs that the plan's last model answers, which for a pair is the large one.

        Returns:
            `drifted`, the number of `decisions`, their `call_rate`, and its `expected` range.
        """
        return self._watch.status()

    def _observe(self, answered_by: np.ndarray) -> None:
        """Record for `drift` which model answered each input, given as its position among the plan's models."""
        self._watch.observe(answered_by == len(self._plan.models) - 1)

    def _step(self, known: Known) -> Step:
        """Return the next step of each input, as arrays, and record the final ones for `drift`."""
        plan = self._plan
        calls = plan.next_calls(self.document.predictor, known)
        is_call = calls != DONE
        # Where the plan is done, the step names the model that was called last.
        positions = np.where(is_call, calls, plan.models.index(known.called[-1])) if known.called else calls
        is_final = ~is_call | (positions >= len(plan.answers_read))
        self._observe(positions[is_final])
        return Step(np.array(plan.models, dtype=object)[positions], is_call, is_final)

    def walk(self, features: Features, inputs: Mapping[str, Any]) -> Walk:
        """Yield one input's steps. After each but the final one, send the generator that model's answer.

        It encodes the input once, and keeps no copy of `inputs` between steps.
        """
        known, is_one = self._plan_inputs.before_any_call(features, inputs)
        if not is_one:
            raise InputError("run takes one input at a time. For a batch, use decide.")
        while True:
            step = _first_of(self._step(known))
            answer = yield step
            known = self._plan_inputs.after_call(known, step.model, answer, features, inputs, is_one=True)

    def run(self, ask: Callable[[str], Any], features: Features = None, **inputs: Any) -> Reply:
        """Take one input through the plan.

        Args:
            ask: `ask(model)` calls a model. It returns the answer's text, or a dict with the parts that the plan
                needs, such as `answer`, `logprob`, `finish_reason` or a small classifier's `confidence`.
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

    def replay(self, ask: Ask, count: int | None, features: Features = None, **inputs: Any) -> tuple[Paths, Known]:
        """Take a file's inputs through the plan, for `route`. Return their paths, and what was known at first.

        `count` is the number of inputs, if the file tells it.
        """
        if self.document.about.pair_study:
            known = self._plan_inputs.scored(features, inputs)[0]
        else:
            known = self._plan_inputs.before_any_call(features, inputs, count)[0]
        paths = replay(self._plan, self.document.predictor, known.inputs, ask)
        # A file may be sorted by subject, which in its own order would pass for drift.
        self._observe(np.random.default_rng(0).permutation(paths.answered_by))
        return paths, known

    def decide(
        self,
        features: Mapping[str, ArrayLike] | None = None,
        *,
        text: Any = None,
        image: Any = None,
        probabilities: ArrayLike | None = None,
        confidence: ArrayLike | None = None,
        category: Any = None,
        length: ArrayLike | None = None,
        **more: Any,
    ) -> Decision:
        """Decide for one input or a batch. A branch that is not in `features` is made from the raw arguments.

        Args:
            features: Ready-made branches, as `{branch: array}`.
            text: A prompt, or a chat's list of messages.
            image: A path, bytes, an array or a PIL image; a tuple for two.
            probabilities, confidence: The small model's class probabilities, or the highest of them.
            category, length: The input's category, and its length in characters where there is no text.
            more: The small model's `answer`, `logprob` and `finish_reason`.

        Returns:
            The `score`, and whether to `call` the large model.
        """
        if not more.keys() <= ARGUMENTS:
            raise TypeError(f"decide() got an unexpected keyword argument {min(more.keys() - ARGUMENTS)!r}")
        raw = {"text": text, "image": image, "probabilities": probabilities, "confidence": confidence}
        known, is_one = self._plan_inputs.scored(features, raw | {"category": category, "length": length, **more})
        scores = known.inputs[HEADS][:, 0]
        calls = self._threshold().policy.calls(scores)
        self._watch.observe(calls)
        return Decision(float(scores[0]), bool(calls[0])) if is_one else Decision(scores, calls)

    def _threshold(self) -> Threshold:
        """Return the active plan of a pair's router, and refuse for any other."""
        if not isinstance(self._plan, Threshold):
            raise InputError(
                "A budget is only for a pair's router. To pick another plan of a pool, use with_tolerance."
            )
        return self._plan

    def _with(self, document: RouterDocument) -> Self:
        """Return a router of another document, which shares this one's graph and encoders."""
        router = _router_of(document, self._graph, self._inputs.encoders)
        assert isinstance(router, type(self))
        return router

    def with_tolerance(self, within: float | None = None, *, proven: bool | None = None) -> Self:
        """Return another of a pool's exported plans. It has no guarantee.

        Args:
            within: The tolerance in points; by default that of the active plan.
            proven: Whether to take the proven plan of that tolerance; by default, only if the active plan is proven.

        Returns:
            A new router with that plan as the active one.
        """
        if self.document.level_name != WITHIN:
            raise InputError("A tolerance and a proof are for a pool's plans. For a pair's router, use with_budget.")
        return self._with(self.document.at_tolerance(within, proven=proven))

    def with_budget(self, percent: int) -> Self:
        """Return a pair's router that sends about `percent` of the inputs to the large model. It has no guarantee."""
        self._threshold()
        exported = self.document.plans[_checked_budget(percent)]
        words = f"the policy of the {percent:g}% budget"
        return self._with(self.document.activating(replace(exported, chosen_as=words)))

    def refitted(self, scores: ArrayLike, percent: int) -> Self:
        """Return a pair's router with thresholds from recent inputs, which need no labels. It has no guarantee.

        Args:
            scores: The scores that `decide` gave for 100 or more recent inputs.
            percent: The percentage of such inputs to send to the large model.

        Returns:
            A new router with that budget as the active one.
        """
        document = self.document
        threshold = self._threshold()
        assert document.about.pair_study
        ascending = np.sort(checked_scores(scores))
        if len(ascending) < FEWEST_RECENT:
            raise InputError(f"Refitting needs the scores of {FEWEST_RECENT} inputs or more; got {len(ascending)}.")
        round_off = document.about.pair_study.round_off
        policies = [with_slack(policy, ascending, round_off) for policy in fit_policies(ascending)]
        shares = (count_calls(ascending, policies) / len(ascending)).tolist()
        plans = [
            replace(exported, plan=replace(threshold, **vars(policy), share=share), last_share=share, measured={})
            for exported, policy, share in zip(document.plans, policies, shares, strict=True)
        ]
        words = f"refitted to {percent}% of {len(ascending):,} recent inputs"
        document = replace(document, plans=plans, reference_rows=len(ascending), round_off_checks={}, encoder_checks={})
        return self._with(document.activating(replace(plans[_checked_budget(percent)], chosen_as=words)))


def _batch_size(answers: Mapping[str, Any]) -> int | None:
    """Return the number of inputs if the answers are those of a batch, and otherwise None."""
    for answer in answers.values():
        parts = answer_parts(answer)
        roles = [role for role in Answer.arguments if role in parts]
        if roles and not any(is_single(role, parts[role]) for role in roles):
            return len(parts[roles[0]])
    return None


class PlanRouter(Router):
    """A `Router` of a pool's plans. Its `decide` names the next model, since there may be more than two."""

    def __init__(self, document: RouterDocument, graph: Graph | None, encoders: RecordedEncoders) -> None:
        super().__init__(document, graph, GraphInputs(document.layout, encoders))

    def decide(  # type: ignore[override]  # both forms are released
        self, features: Features = None, *, answers: Mapping[str, Any] | None = None, **inputs: Any
    ) -> Step:
        """Return the next step for one input or a batch.

        Args:
            features: Ready-made branches, as `{branch: array}`.
            answers: The answers so far, by model: each a text, or a dict of `answer`, `logprob` and `finish_reason`.
                In a batch each of those is a list, and all inputs have been put to the same models.
            inputs: `text`, `image` and `category`, as for `Router.decide`.

        Returns:
            A `model`, whether to `call` it or use the answer that it gave, and whether that answer is `final`.
        """
        answers = answers or {}
        models_read = self._plan.answers_read
        if not isinstance(answers, Mapping):
            raise InputError(f"answers= takes a dict by model; got a {type(answers).__name__}.")
        final_models = [model for model in self._plan.models[len(models_read) :] if model in answers]
        if final_models and _batch_size(answers) is None:
            return Step(final_models[-1], False, True)
        out_of_order = InputError(
            f"answers= has {listing(answers)}. This plan reads, in this order: {listing(models_read)}."
        )
        if not answers.keys() <= set(models_read):
            raise out_of_order
        known, is_one = self._plan_inputs.before_any_call(features, inputs, _batch_size(answers))
        for position, model in enumerate(models_read):
            if model in answers:
                # An earlier model may be missing from the answers only if the plan itself skips it.
                has_skipped = position > len(known.called)
                if has_skipped and (self._plan.next_calls(self.document.predictor, known) != position).any():
                    raise out_of_order
                known = self._plan_inputs.after_call(known, model, answers[model], features, inputs, is_one=is_one)
        step = self._step(known)
        return _first_of(step) if is_one else step


def _router_of(document: RouterDocument, graph: Graph | None, encoders: RecordedEncoders) -> Router:
    """Return a `Router` for a pair's document, and a `PlanRouter` for a pool's."""
    if document.about.pair_study:
        return Router(document, graph, GraphInputs(document.layout, encoders))
    return PlanRouter(document, graph, encoders)


def loaded(router: Router | str | Path) -> Router:
    """Return the router itself, or load it if a folder is given."""
    return router if isinstance(router, Router) else Router.load(router)
