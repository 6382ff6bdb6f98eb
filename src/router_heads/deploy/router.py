"""An exported router. It decides each input alone, and never by ranking a batch."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from router_heads.deploy.exported import ExportedRouter
from router_heads.deploy.folder import holds_plans, read_encoders, read_router, write_router
from router_heads.deploy.graph import Graph
from router_heads.deploy.inputs import GraphInputs
from router_heads.deploy.pairs.document import BudgetPolicy, RouterDocument
from router_heads.deploy.plans.router import PlanRouter
from router_heads.errors import InputError
from router_heads.features.catalog import ARGUMENTS
from router_heads.features.encoders.identity import EncoderChoice, GivenEncoders
from router_heads.protocol.curves import checked_scores
from router_heads.protocol.policies import count_calls, fit_policies, with_slack
from router_heads.storage.typed import as_json

FEWEST_RECENT = 100


class Decision(NamedTuple):
    """A float and a bool for one input; two arrays for a batch."""

    score: Any
    call: Any


def checked_budget(percent: float) -> int:
    if percent not in range(101):
        shown = f"{percent:g}" if isinstance(percent, float) else repr(percent)
        raise InputError(f"A budget is a whole percentage from 0 to 100, such as 20; got {shown}.")
    return int(percent)


class Router(ExportedRouter[RouterDocument]):
    """An exported router between a small and a large model. `Router.load` gives one."""

    def __init__(self, document: RouterDocument, graph: Graph, inputs: GraphInputs) -> None:
        super().__init__(document, document.policy.call)
        self._graph = graph
        self._inputs = inputs
        self._policy = document.policy.policy

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        encoder: EncoderChoice | None = None,
        image_encoder: EncoderChoice | None = None,
        threads: int = 1,
    ) -> "Router":
        """Open an exported folder. Encoders start when raw inputs first need them.

        Args:
            folder: What `export` or `auto` wrote.
            encoder, image_encoder: One that the router does not hold, if it has moved or is your own.
            threads: Cores for one decision.

        Returns:
            A pair's router. A folder of plans gives a `PlanRouter`; `PlanRouter.load` tells a type checker so.
        """
        if holds_plans(Path(folder)):
            plans = PlanRouter.load(folder, encoder=encoder, image_encoder=image_encoder, threads=threads)
            return cast("Router", plans)
        document, graph = read_router(Path(folder))
        encoders = read_encoders(Path(folder), document, GivenEncoders(encoder, image_encoder), threads)
        return cls(document, Graph(graph, threads), GraphInputs(document.layout, encoders))

    @cached_property
    def card(self) -> dict[str, Any]:
        """What `router.json` holds: the router's inputs, policies and measured figures."""
        return dict(as_json(self.document))

    def __reduce__(self) -> tuple[type, tuple[RouterDocument, Graph, GraphInputs]]:
        return type(self), (self._with_drift(), self._graph, self._inputs)

    def save(self, folder: str | Path) -> None:
        """Write the router to `folder` with what `drift` has seen, so that a loaded one goes on from there."""
        write_router(Path(folder), self._with_drift(), self._graph.content, self._inputs.encoders.held.values())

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
        arrays, single = self._inputs.arrays(features, raw | {"category": category, "length": length, **more})
        scores = self._graph(arrays)
        if math.isnan(scores[0]) if single else np.isnan(scores).any():
            raise InputError(f"The features of input {int(np.isnan(scores).argmax())} are too large to give a score.")
        calls = self._policy.calls(scores)
        self._watch.observe(calls)
        return Decision(float(scores[0]), bool(calls[0])) if single else Decision(scores, calls)

    def _changed(self, percent: float, chosen_as: str, **parts: Any) -> "Router":
        document = replace(self.document, **parts, guarantee=None, measured={})
        policy = replace(document.budgets[checked_budget(percent)], chosen_as=chosen_as)
        return Router(replace(document, policy=policy), self._graph, self._inputs)

    def with_budget(self, percent: int) -> "Router":
        """The same router, calling about `percent` of the inputs. It has no guarantee."""
        return self._changed(percent, f"the policy of the {percent}% budget")

    def refitted(self, scores: ArrayLike, percent: int) -> "Router":
        """The same router with thresholds from recent inputs, which need no labels. It has no guarantee.

        Args:
            scores: Those of 100 or more recent inputs.
            percent: The share of such inputs to call.
        """
        ascending = np.sort(checked_scores(scores))
        if len(ascending) < FEWEST_RECENT:
            raise InputError(f"Refitting needs the scores of {FEWEST_RECENT} inputs or more; got {len(ascending)}.")
        policies = [with_slack(policy, ascending, self.document.round_off) for policy in fit_policies(ascending)]
        rates = count_calls(ascending, policies) / len(ascending)
        budgets = [
            BudgetPolicy(budget, **vars(policy), call=float(rate), metric=None, cost=None)
            for budget, (policy, rate) in enumerate(zip(policies, rates, strict=True))
        ]
        words = f"refitted to {percent}% of {len(ascending):,} recent inputs"
        return self._changed(
            percent, words, budgets=budgets, reference_rows=len(ascending), agreement={}, encoder_checks=None
        )


def loaded(router: "Router | PlanRouter | str | Path") -> Router | PlanRouter:
    """A router of either kind, from itself or its folder."""
    return router if isinstance(router, Router | PlanRouter) else Router.load(router)
