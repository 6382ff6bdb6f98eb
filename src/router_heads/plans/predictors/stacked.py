"""The default predictor, as a deployment runs it. `plans/stacking.py` fits it.

Wide inputs, such as a text's vector or an answer's words, are first reduced to a few signals. A logistic regression
for each stage then weighs those with the answers' measures and their agreement.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from router_heads.features.rows import whole
from router_heads.plans.known import Known
from router_heads.plans.predictor import FittedPredictor, Qualities, Stages
from router_heads.storage.text import in_prose


@dataclass(frozen=True)
class Topics:
    """Clusters of a branch's vectors. A log that mixes tasks has a best model for each, which a line finds poorly."""

    centres: list[list[float]]
    sharpness: float

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.array(self.centres)

    @cached_property
    def _squared_lengths(self) -> np.ndarray:
        return np.asarray(np.square(self._centres).sum(axis=1))

    def of(self, features: np.ndarray) -> np.ndarray:
        """Return each row's share in each topic, as `(rows, topics)`, by a softmax of minus the squared distance."""
        closeness = self.sharpness * (2 * features @ self._centres.T - self._squared_lengths)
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
        """Return the signal's value on each row of its source's features."""
        return np.asarray(features @ self._weights + self.offset)


@dataclass(frozen=True)
class Stage:
    """The logistic regressions that predict the models' qualities once the `called` models have answered."""

    called: list[str]
    signals: list[str]
    weights: dict[str, list[float]]  # for each model that it predicts, those of `stage_columns` and then the bias
    if_wrong: dict[str, list[float]]  # a later model's where the last answer is wrong; `weights` hold where it is right

    def qualities(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Return each model's predicted quality, from the stage's `columns`.

        A later model's quality mixes two regressions, by the chance that the last answer is right. A single regression
        on that answer's doubt would take every model for hopeless where the doubt is great.
        """
        qualities = {model: logistic(columns, np.array(weights)) for model, weights in self.weights.items()}
        for model, weights in self.if_wrong.items():
            right = qualities[self.called[-1]]
            qualities[model] = right * qualities[model] + (1 - right) * logistic(columns, np.array(weights))
        return qualities


def stage_columns(measures: Sequence[np.ndarray], same: np.ndarray | None, signals: Sequence[np.ndarray]) -> np.ndarray:
    """Return a stage's columns side by side: the answers' measures, their agreement and the signals.

    `same` flags where two answers agree. Their measures mean something else there, so they appear a second time,
    multiplied by it.
    """
    columns = list(measures)
    if same is not None:
        columns += [same, *(answer_measures * same[:, None] for answer_measures in measures)]
    return np.column_stack([*columns, *signals]).astype(np.float64)


def logistic(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a logistic regression's probability for each row. The last of the `weights` is the bias."""
    return np.asarray(0.5 + 0.5 * np.tanh((columns @ weights[:-1] + weights[-1]) / 2))


@dataclass(frozen=True, kw_only=True)
class StackedRegressions(FittedPredictor):
    """Ridge regressions that give signals, under a logistic regression for each stage."""

    kind = "stacked"

    topics: dict[str, Topics]  # by branch
    signals: dict[str, Signal]
    stages: list[Stage]

    def stage(self, called: Sequence[str]) -> Stage:
        """Return the stage at which exactly these models have answered."""
        return next(stage for stage in self.stages if stage.called == list(called))

    def _signals(self, stage: Stage, known: Known) -> list[np.ndarray]:
        """Return the value of each of the stage's signals on each row."""
        signals = [self.signals[name] for name in stage.signals]
        # The blocks of each model's answer, and under None the branches of the input.
        sources: dict[str | None, Mapping[str, np.ndarray]] = {None: known.inputs}
        for model in {signal.model for signal in signals if signal.model is not None}:
            branch = whole(self.answers[model].transform(known.answers[model])["answer"])
            sources[model] = {name: branch[:, columns] for name, columns in self.answers[model].blocks.items()}
        clustered = {signal.source for signal in signals if signal.by_topics}
        topics = {branch: self.topics[branch].of(known.inputs[branch]) for branch in clustered}
        return [signal.of((topics if signal.by_topics else sources[signal.model])[signal.source]) for signal in signals]

    def qualities(self, known: Known) -> Qualities:
        stage = self.stage(known.called)
        measures = [self.answers[model].measures(parts) for model, parts in known.answers.items()]
        same = None
        if len(measures) == 2 and all("answer" in self.answers[model].reads for model in known.called):
            same = self.answers_agree(known)
        return stage.qualities(stage_columns(measures, same, self._signals(stage, known)))

    def quality_sources(self, stages: Stages) -> set[str]:
        signals = [self.signals[name] for called in stages for name in self.stage(called).signals]
        return {signal.source for signal in signals if signal.model is None}

    def only(self, stages: Stages) -> Self:
        kept = [stage for stage in self.stages if stage.called in stages]
        signals = {name: self.signals[name] for stage in kept for name in stage.signals}
        return replace(
            self,
            answers={model: self.answers[model] for stage in kept for model in stage.called},
            topics={signal.source: self.topics[signal.source] for signal in signals.values() if signal.by_topics},
            signals=signals,
            stages=kept,
        )

    def words(self, read: Sequence[str]) -> str:
        return f"regressions on the {in_prose(read)}" if read else "regressions"
