"""Two models and a router as one callable."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.deploy.router import Router

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    value: Any
    model: str  # "small" or "large"
    score: float
    error: Exception | None = None  # what the large model raised, when the small answer stands in for it


def _as_text(query: Any, small_answer: Any) -> Mapping[str, Any]:
    return {"text": query}


@dataclass(frozen=True)
class Cascade:
    """`inputs(query, small_answer)` gives the arguments of `Router.decide`; by default the query is the text."""

    router: Router
    small: Callable[[Any], Any]
    large: Callable[[Any], Any]
    inputs: Callable[[Any, Any], Mapping[str, Any]] = _as_text

    def __call__(self, query: Any) -> Answer:
        first = self.small(query)
        score, call = self.router.decide(**self.inputs(query, first))
        if not call:
            return Answer(first, "small", score)
        try:
            return Answer(self.large(query), "large", score)
        except Exception as error:
            log.warning("The large model failed, so the small model's answer is used: %r", error)
            return Answer(first, "small", score, error)
