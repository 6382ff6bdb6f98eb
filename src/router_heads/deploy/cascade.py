"""Two models and a pair's router as one callable, which falls back on the other model where one raises."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.router import Decision, PlanRouter, Router
from router_heads.errors import InputError, listing
from router_heads.features.branches import known_after
from router_heads.features.kinds.text import is_one_prompt

log = logging.getLogger(__name__)
Model = Callable[[Any], Any]


@dataclass(frozen=True)
class CascadeReply:
    """A cascade's answer to one query, with the model that gave it and the router's score."""

    value: Any
    model: str  # "small" or "large"
    score: float  # NaN if the small model failed before there was one
    error: Exception | None = None  # what the other model raised, if this answer is a fallback


# The steps of one query. The generator yields a model to call, and is sent that model's value or thrown its exception.
# Last it yields the reply.
_Steps = Generator[Model | CascadeReply, Any, None]


def _as_text(query: Any, small_answer: Any) -> Mapping[str, Any]:
    """Return the default arguments of `Router.decide`: the query as the text, and the small model's answer."""
    return {"text": query, "answer": small_answer}


@dataclass(frozen=True)
class _TwoModels:
    """The logic that `Cascade` and `AsyncCascade` share. It yields the models to call, and they make the calls."""

    router: Router
    small: Model
    large: Model
    inputs: Callable[[Any, Any], Mapping[str, Any]] = _as_text
    _: KW_ONLY
    one_call: bool = False
    fall_through: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.router, Router) or isinstance(self.router, PlanRouter):
            raise InputError(
                "A Cascade takes a pair's router, from Router.load(folder). For a pool's plan, call the router's "
                "`run` instead."
            )
        columns = self.router.document.text_columns
        if self.inputs is _as_text and not is_one_prompt(columns):
            raise InputError(
                f"This router was trained on the text of {listing(columns)}, and a cascade would give it the query "
                "alone. Pass inputs=, which joins those parts by line breaks. For a prompt and its answer: "
                "inputs=lambda query, answer: {'text': query + '\\n' + answer}."
            )
        late_branches = [branch for branch in self.router.document.inputs if known_after(branch)]
        if self.one_call and late_branches:
            raise InputError(
                f"one_call decides before any call, and this router reads the small model's {late_branches[0]}."
            )

    def _decide(self, query: Any, small_answer: Any) -> Decision:
        """Return the router's decision for one query, as a float and a bool."""
        arguments = self.inputs(query, small_answer)
        if not isinstance(arguments, Mapping):
            kind = type(arguments).__name__
            raise InputError(f"A cascade's inputs= must return a dict, such as {{'text': ...}}; it gave a {kind}.")
        try:
            score, call = self.router.decide(**arguments)
        except MissingBranchError as error:
            raise InputError(f"{error} A cascade gets these from its inputs=(query, small_answer).") from None
        if isinstance(call, bool):
            return Decision(score, call)
        if len(call) != 1:
            raise InputError(f"A cascade takes one input at a time, and the router was given {len(call)}.")
        return Decision(float(score[0]), bool(call[0]))

    def _after_small_failed(self, error: Exception, score: float) -> _Steps:
        """Ask the large model if `fall_through` is set, and otherwise raise the small model's error."""
        if not self.fall_through:
            raise error
        log.warning("The small model failed, so the large model is asked instead: %r", error)
        yield CascadeReply((yield self.large), "large", score, error)

    def _small_first(self, query: Any) -> _Steps:
        """Call the small model, then decide whether to call the large one. If that fails, keep the first answer."""
        try:
            small_answer = yield self.small
        except Exception as error:
            yield from self._after_small_failed(error, math.nan)
            return
        score, call = self._decide(query, small_answer)
        reply = CascadeReply(small_answer, "small", score)
        if call:
            try:
                reply = CascadeReply((yield self.large), "large", score)
            except Exception as error:
                log.warning("The large model failed, so the small model's answer is used: %r", error)
                reply = CascadeReply(small_answer, "small", score, error)
        yield reply

    def _one_call(self, query: Any) -> _Steps:
        """Decide first, and call the chosen model. If the large one fails, ask the small one."""
        score, call = self._decide(query, None)
        try:
            value = yield (self.large if call else self.small)
            reply = CascadeReply(value, "large" if call else "small", score)
        except Exception as error:
            if not call:
                yield from self._after_small_failed(error, score)
                return
            log.warning("The large model failed, so the small model is asked: %r", error)
            reply = CascadeReply((yield self.small), "small", score, error)
        yield reply

    def _steps(self, query: Any) -> _Steps:
        return self._one_call(query) if self.one_call else self._small_first(query)


@dataclass(frozen=True)
class Cascade(_TwoModels):
    """Calls the small model, and the large one where the router says so. If that raises, the small answer is used.

    Calling it with a query returns the `value`, its `model` ("small" or "large"), the `score`, and any `error`.

    Args:
        router: A pair's router, from `Router.load`.
        small, large: Each takes the query and returns an answer.
        inputs: `inputs(query, small_answer)` gives the arguments of `Router.decide`; by default text and answer.
        one_call: Decide first, and call the small model only if it is chosen or the large one raises. `inputs`
            then gets None for the answer.
        fall_through: If the small model raises, ask the large one.
    """

    def __call__(self, query: Any) -> CascadeReply:
        steps = self._steps(query)
        step = next(steps)
        while not isinstance(step, CascadeReply):
            try:
                value = step(query)
            except Exception as error:
                step = steps.throw(error)
                continue
            if inspect.isawaitable(value):
                log.warning("One of the models is async, so this Cascade cannot tell when it fails. Use AsyncCascade.")
            step = steps.send(value)
        return step


async def _called(function: Callable[[Any], Any], argument: Any) -> Any:
    """Return a function's result, whether it is async or not. A plain one runs in a thread, so it blocks nothing."""
    if inspect.iscoroutinefunction(function):
        return await function(argument)
    value = await asyncio.to_thread(function, argument)
    return await value if inspect.isawaitable(value) else value


@dataclass(frozen=True)
class AsyncCascade(_TwoModels):
    """A `Cascade` to be awaited. The router decides in a thread.

    Args:
        router, inputs, one_call, fall_through: As for `Cascade`.
        small, large: Each takes the query and returns an answer. They may be async; plain ones run in a thread.
    """

    async def __call__(self, query: Any) -> CascadeReply:
        steps = self._steps(query)
        step = await asyncio.to_thread(next, steps)
        while not isinstance(step, CascadeReply):
            try:
                value = await _called(step, query)
            except Exception as error:
                step = steps.throw(error)
                continue
            step = await asyncio.to_thread(steps.send, value)
        return step
