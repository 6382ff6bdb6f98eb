"""Two models and a router as one callable."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.router import Router
from router_heads.errors import InputError, listing
from router_heads.features.kinds.text import is_one_prompt

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    value: Any
    model: str  # "small" or "large"
    score: float
    error: Exception | None = None  # what the large model raised, when the small answer stands in for it


def _as_text(query: Any, small_answer: Any) -> Mapping[str, Any]:
    return {"text": query, "answer": small_answer}


@dataclass(frozen=True)
class Cascade:
    """`inputs(query, small_answer)` gives the arguments of `Router.decide`; by default the text and the answer."""

    router: Router
    small: Callable[[Any], Any]
    large: Callable[[Any], Any]
    inputs: Callable[[Any, Any], Mapping[str, Any]] = _as_text

    def __post_init__(self) -> None:
        if not isinstance(self.router, Router):
            raise InputError("A Cascade takes a pair's router. A pool's plan calls its models through its own `run`.")
        columns = self.router.document.text_columns
        if self.inputs is _as_text and not is_one_prompt(columns):
            raise InputError(
                f"This router was trained on the text of {listing(columns)}, and a cascade would give it the query "
                "alone. Pass inputs=, which joins those parts by line breaks. For a prompt and its answer: "
                "inputs=lambda query, answer: {'text': query + '\\n' + answer}."
            )

    def __call__(self, query: Any) -> Answer:
        first = self.small(query)
        arguments = self.inputs(query, first)
        if not isinstance(arguments, Mapping):
            kind = type(arguments).__name__
            raise InputError(f"A cascade's inputs= must return a dict, such as {{'text': ...}}; it gave a {kind}.")
        try:
            score, call = self.router.decide(**arguments)
        except MissingBranchError as error:
            raise InputError(f"{error} A cascade gets these from its inputs=(query, small_answer).") from None
        if not isinstance(call, bool):
            if len(call) != 1:
                raise InputError(f"A cascade takes one input at a time, and the router was given {len(call)}.")
            score, call = float(score[0]), bool(call[0])
        if not call:
            return Answer(first, "small", score)
        try:
            return Answer(self.large(query), "large", score)
        except Exception as error:
            log.warning("The large model failed, so the small model's answer is used: %r", error)
            return Answer(first, "small", score, error)
