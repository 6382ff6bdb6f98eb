"""A pair's router or a pool's plan, as one thing that takes chats step by step."""

from abc import ABC, abstractmethod
from typing import Any, Self

from router_heads.deploy.chats import ChatReader, Messages
from router_heads.deploy.inputs import DecideArguments
from router_heads.deploy.plans.card import figures_in_words
from router_heads.deploy.plans.document import WITHOUT_CATEGORY
from router_heads.deploy.plans.router import PlanRouter, Step, Walk
from router_heads.deploy.router import Router, checked_budget
from router_heads.errors import InputError
from router_heads.features import logprobs
from router_heads.features.branches import known_after
from router_heads.features.featuriser import is_single
from router_heads.features.kinds.answer import Answer, answer_parts, logprob_cautions

BUDGET = "budget"
WITHIN = "within"


class ChatRouter(ABC):
    router: Router | PlanRouter
    reader: ChatReader
    words: str
    models: list[str]  # those that it calls, from the cheapest
    models_at_any_level: list[str]
    reads: dict[str, list[str]]  # for each model whose answer may be followed by another call, which parts
    logprob_kinds: dict[str, str | None]
    reference: str
    mean_costs: dict[str, float | None]  # of a call, for every model of the log
    overhead: float
    roles: dict[str, str]  # other names for its models
    cautions: list[str]  # about the evidence for it
    verdict: str | None  # of a plan on test; None if it was not tested, and for a pair's router
    without_category: str | None  # its test figures in words for requests that name no category, if those are known
    level: str  # what its other policies are chosen by

    @staticmethod
    def of(router: Router | PlanRouter) -> "ChatRouter":
        return _OfPlan(router) if isinstance(router, PlanRouter) else _OfPair(router)

    @property
    def category_caution(self) -> str:
        """What happens to requests that name no category, for a router that reads it."""
        if self.without_category:
            return f"Without it, the plan had on test {self.without_category}."
        return "Without it, decisions differ from those that were tested."

    @abstractmethod
    def at(self, value: float) -> Self:
        """At another budget or tolerance."""

    @abstractmethod
    def walk_with(self, arguments: DecideArguments) -> Walk:
        """One input's steps."""

    def walk(self, messages: Messages, category: str = "") -> Walk:
        yield from self.walk_with(self.reader.arguments(messages, category))


class _OfPlan(ChatRouter):
    router: PlanRouter
    level = WITHIN

    def __init__(self, router: PlanRouter) -> None:
        document = router.document
        about = router.document.about
        self.router = router
        self.roles = {}
        self.cautions = list(dict.fromkeys(document.cautions + about.warnings))
        self.verdict = document.option.verdict
        figures = document.option.measured.get(WITHOUT_CATEGORY)
        self.without_category = figures_in_words(figures, about.cost_unit) if figures else None
        self.reader = ChatReader(router.branches, document.form, about.columns.get("text", []))
        self.words = document.option.plan.words
        self.models = document.option.plan.models
        called = [model for option in document.options for model in option.plan.models]
        self.models_at_any_level = list(dict.fromkeys(called))
        self.reads = document.needs.answers
        self.reference = about.reference
        self.logprob_kinds = {model: own.logprob for model, own in about.models.items()}
        self.mean_costs = {model: own.cost for model, own in about.models.items()}
        self.overhead = document.option.overhead

    def at(self, value: float) -> Self:
        return type(self)(self.router.with_tolerance(value))

    def walk_with(self, arguments: DecideArguments) -> Walk:
        return self.router.walk(None, arguments)


def _one(role: str, value: Any) -> Any:
    if not is_single(role, value):
        raise InputError(f"An answer has one {role}, and not a list.")
    return value


class _OfPair(ChatRouter):
    router: Router
    level = BUDGET

    def __init__(self, router: Router) -> None:
        document = router.document
        about = router.document.about
        self.router = router
        self.roles = {"small": about.small, "large": about.large}
        self.cautions = about.warnings
        self.verdict = None
        self.without_category = None
        before = [name for name in document.inputs if name != Answer.name]
        self.reader = ChatReader(before, document.form, about.columns.get("text", []))
        self.models = [about.small, about.large]
        self.models_at_any_level = self.models
        self.reference = about.large
        self._constant = {"never": about.small, "always": about.large}.get(document.policy.operator)
        self.reads = {}
        if self._constant is None and any(map(known_after, document.inputs)):
            self.reads[about.small] = document.recipes[Answer.name]["reads"]
            self.cautions = list(dict.fromkeys(about.warnings + logprob_cautions(document.recipes, about.small)))
        self.words = f"Send about {document.policy.call:.0%} to {about.large} and the rest to {about.small}"
        self.logprob_kinds = {about.small: logprobs.kind_named_by("".join(about.columns.get("logprob", [])))}
        costs = about.costs
        self.mean_costs = {about.small: costs.small if costs else None, about.large: costs.large if costs else None}
        self.overhead = costs.encoder + costs.head if costs else 0.0

    def at(self, value: float) -> Self:
        return type(self)(self.router.with_budget(checked_budget(value)))

    def walk_with(self, arguments: DecideArguments) -> Walk:
        small, large = self.models
        if self._constant:
            yield Step(self._constant, True, True)
            return
        if self.reads:
            answer = yield Step(small, True, False)
            parts = answer_parts(answer)
            arguments = arguments | {role: _one(role, parts.get(role)) for role in self.reads[small]}
        if self.router.decide(**arguments).call:
            yield Step(large, True, True)
        else:
            yield Step(small, not self.reads, True)
