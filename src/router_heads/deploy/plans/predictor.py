"""Predicts each model's quality and cost from what is known so far.

Wide inputs, such as a text's vector or an answer's words, are first reduced to a few signals. A logistic regression
for each stage then weighs those with the answers' measures and their agreement.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from router_heads.deploy.plans.known import Columns, Known
from router_heads.features.agreement import RELEASED_RULE, agree, final_answers
from router_heads.features.kinds.answer import Answer, answer_texts, lacks_logprob
from router_heads.features.rows import whole
from router_heads.protocol.plan import Plan
from router_heads.storage.typed import optional

_LEAST_RELATIVE_COST = 0.1


@dataclass(frozen=True)
class Topics:
    """Clusters of a branch's vectors. A log that mixes tasks has a best model for each, which a line finds poorly."""

    centres: list[list[float]]
    sharpness: float

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.array(self.centres)

    def of(self, features: np.ndarray) -> np.ndarray:
        """`(rows, topics)`: each row's share in each, by a softmax of minus the squared distance."""
        closeness = self.sharpness * (2 * features @ self._centres.T - np.square(self._centres).sum(axis=1))
        shares = np.exp(closeness - closeness.max(axis=1, keepdims=True))
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Signal:
    """One number, read off a branch of the input, off its topics, or off a block of a model's answer."""

    source: str
    model: str | None
    weights: list[float]
    offset: float
    by_topics: bool = False

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array(self.weights)

    def of(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self._weights + self.offset)


@dataclass(frozen=True)
class Stage:
    called: list[str]
    signals: list[str]
    weights: dict[str, list[float]]  # for each model that it predicts, those of `stage_columns` and then the bias
    if_wrong: dict[str, list[float]]  # a later model's where the last answer is wrong; `weights` hold where it is right

    def qualities(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """One regression on the last answer's doubt would take every model for hopeless where that doubt is great."""
        found = {model: logistic(columns, np.array(weights)) for model, weights in self.weights.items()}
        for model, weights in self.if_wrong.items():
            right = found[self.called[-1]]
            found[model] = right * found[model] + (1 - right) * logistic(columns, np.array(weights))
        return found


@dataclass(frozen=True)
class CostLine:
    """A call's cost as a line in the input's characters. Without a slope, the length is not needed."""

    mean: float
    slope: float = 0.0
    mean_characters: float = 0.0

    def relative(self, known: Known) -> np.ndarray:
        """As a multiple of the mean."""
        if not self.slope:
            return np.ones(len(known))
        characters = np.expm1(known.inputs["length"][:, 0].astype(np.float64))
        return np.maximum(1 + self.slope * (characters - self.mean_characters), _LEAST_RELATIVE_COST)


def stage_columns(measures: Sequence[np.ndarray], same: np.ndarray | None, signals: Sequence[np.ndarray]) -> np.ndarray:
    """`same` tells where two answers agree. Their measures mean something else there, so they stand twice."""
    columns = list(measures)
    if same is not None:
        columns += [same, *(own * same[:, None] for own in measures)]
    return np.column_stack([*columns, *signals]).astype(np.float64)


def logistic(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh((columns @ weights[:-1] + weights[-1]) / 2))


@dataclass(frozen=True)
class Predictor:
    answers: dict[str, Answer]  # each model's featuriser
    topics: dict[str, Topics]  # by branch
    signals: dict[str, Signal]
    stages: list[Stage]
    costs: dict[str, CostLine]
    # What release 0.2 stored lacks these, and keeps its decisions.
    escalates_without_logprob: bool | None = optional()
    agreement_rule: int | None = optional()

    def answers_agree(self, known: Known) -> np.ndarray:
        """Flag the inputs on which the two models that were called agree, by the rule that the plan was chosen with."""
        rule = self.agreement_rule or RELEASED_RULE
        texts = [answer_texts(list(answers["answer"])) for answers in known.answers.values()]
        return agree(final_answers(texts[0], rule), final_answers(texts[1], rule))

    def must_escalate(self, model: str, answers: Columns) -> np.ndarray | bool:
        """Flag the model's answers that lack the log-probability which a cascade needs to judge them."""
        if self.escalates_without_logprob and "logprob" in self.answers[model].reads:
            return lacks_logprob(answers)
        return False

    def stage(self, called: Sequence[str]) -> Stage:
        return next(stage for stage in self.stages if stage.called == list(called))

    def _signals(self, stage: Stage, known: Known) -> list[np.ndarray]:
        signals = [self.signals[name] for name in stage.signals]
        sources: dict[str | None, Mapping[str, np.ndarray]] = {None: known.inputs}
        for model in {signal.model for signal in signals if signal.model is not None}:
            branch = whole(self.answers[model].transform(known.answers[model])["answer"])
            sources[model] = {name: branch[:, columns] for name, columns in self.answers[model].blocks.items()}
        clustered = {signal.source for signal in signals if signal.by_topics}
        topics = {branch: self.topics[branch].of(known.inputs[branch]) for branch in clustered}
        return [signal.of((topics if signal.by_topics else sources[signal.model])[signal.source]) for signal in signals]

    def qualities(self, known: Known) -> dict[str, np.ndarray]:
        stage = self.stage(known.called)
        measures = [self.answers[model].measures(own) for model, own in known.answers.items()]
        same = None
        if len(measures) == 2 and all("answer" in self.answers[model].reads for model in known.called):
            same = self.answers_agree(known)
        return stage.qualities(stage_columns(measures, same, self._signals(stage, known)))

    def sources(self, plan: Plan) -> set[str]:
        """What the plan's predictions read of the input."""
        signals = [self.signals[name] for called in plan.stages for name in self.stage(called).signals]
        found = {signal.source for signal in signals if signal.model is None}
        if plan.stages and any(self.costs[model].slope for model in plan.models):
            found.add("length")
        return found

    def cautions(self, plan: Plan) -> list[str]:
        """Return a warning for each model whose answers the plan treats otherwise than the server does."""
        if self.escalates_without_logprob or not plan.stages:
            return []
        cautions = [self.answers[model].logprob_caution(model) for model in plan.answers_read]
        return [f"{caution} Choose the plans again in another --study." for caution in cautions if caution]

    def for_plans(self, plans: Iterable[Plan]) -> "Predictor":
        """With only what these plans use."""
        wanted = [called for plan in plans for called in plan.stages]
        stages = [stage for stage in self.stages if stage.called in wanted]
        signals = {name: self.signals[name] for stage in stages for name in stage.signals}
        return replace(
            self,
            answers={model: self.answers[model] for stage in stages for model in stage.called},
            topics={signal.source: self.topics[signal.source] for signal in signals.values() if signal.by_topics},
            signals=signals,
            stages=stages,
        )
