"""What predicts each model's quality and cost for the plans: the method, and the fitted whole that a plan consults."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from router_heads.features.agreement import RELEASED_RULE, agree, final_answers
from router_heads.features.kinds.answer import Answer, answer_texts, lacks_logprob
from router_heads.plans.known import Columns, Known
from router_heads.storage.families import Family
from router_heads.storage.text import in_prose
from router_heads.storage.typed import optional

Features = Mapping[str, np.ndarray]  # each branch as (rows, width)
Qualities = dict[str, np.ndarray]  # each model's predicted quality for each row
Stages = Sequence[Sequence[str]]  # for each point at which a plan needs predictions, the models that have answered
_LEAST_RELATIVE_COST = 0.1
_PACKAGE = "router_heads.plans.predictors"


class Predictor(ABC):
    """A method without gradients that predicts each model's quality from features.

    A subclass defines `fit` and `predict`, and its constructor needs no argument. Each fit gets a new instance.

    To be exported, it also defines `predict_in_torch(features)`, which does with tensors what `predict` does with
    arrays. That is traced into an ONNX graph, so a deployment needs neither torch nor the class.
    """

    reads: ClassVar[tuple[str, ...] | None] = None  # the branches that it needs; by default it takes all there are
    reads_answers: ClassVar[bool] = True  # whether the search also fits it after each model's answer, for cascades
    is_random: ClassVar[bool] = True  # whether a study fits it with each seed, which seeds NumPy's and Python's draws

    @classmethod
    def choices(cls) -> list[dict[str, Any]]:
        """Return the constructor's arguments among which validation chooses."""
        return [{}]

    @abstractmethod
    def fit(self, features: Features, outcomes: np.ndarray) -> Self | None:
        """Learn from the training rows, in place or by returning a fitted copy.

        Args:
            features: Each branch as `(rows, width)`. After a model's call, the branch `answer` has its measures.
            outcomes: `(rows, models)` in 0-1, with NaN for a missing outcome.
        """

    @abstractmethod
    def predict(self, features: Features) -> np.ndarray:
        """Return each model's predicted quality as `(rows, models)`."""


@dataclass(frozen=True)
class StoredPredictor(Family, ABC):
    """A fitted predictor as choices and routers hold it: a frozen dataclass whose fields have JSON's types.

    One that is also a `Predictor` is built in, and its `kind` is its name. `predict` runs in a deployment, which has
    only NumPy and ONNX Runtime.
    """

    package = _PACKAGE

    @abstractmethod
    def predict(self, features: Features) -> np.ndarray:
        """Return each model's predicted quality as `(rows, models)`."""

    @property
    def label(self) -> str:
        """What reports call it."""
        return self.kind

    @property
    def export_fault(self) -> str | None:
        """What it lacks to be exported, or None if it lacks nothing."""
        return None


@dataclass(frozen=True)
class CostLine:
    """A call's cost as a line in the input's characters. Without a slope, the length is not needed."""

    mean: float
    slope: float = 0.0
    mean_characters: float = 0.0

    def relative(self, known: Known) -> np.ndarray:
        """Return each input's predicted cost as a multiple of the mean."""
        if not self.slope:
            return np.ones(len(known))
        characters = np.expm1(known.inputs["length"][:, 0].astype(np.float64))
        return np.maximum(1 + self.slope * (characters - self.mean_characters), _LEAST_RELATIVE_COST)


@dataclass(frozen=True, kw_only=True)
class FittedPredictor(Family, ABC):
    """All that the search fitted, as plans consult it at each of their stages."""

    package = _PACKAGE

    answers: dict[str, Answer] = field(default_factory=dict)  # each model's featuriser
    costs: dict[str, CostLine] = field(default_factory=dict)
    # These two are None in what release 0.2 stored, which then decides as it did in that release.
    escalates_without_logprob: bool | None = optional()
    agreement_rule: int | None = optional()

    @abstractmethod
    def qualities(self, known: Known) -> Qualities:
        """Return the predicted quality of the model that was called last, if any, and of those after it."""

    @abstractmethod
    def quality_sources(self, stages: Stages) -> set[str]:
        """Return the names in `Known.inputs` that `qualities` reads at these stages."""

    @abstractmethod
    def only(self, stages: Stages) -> Self:
        """Return a copy that holds only what these stages need."""

    @abstractmethod
    def words(self, read: Sequence[str]) -> str:
        """Return what makes the predictions from the inputs that are `read`, such as "regressions on the text"."""

    @property
    def export_fault(self) -> str | None:
        """What it lacks to be exported, or None if it lacks nothing."""
        return None

    def sources(self, stages: Stages, models: Collection[str]) -> set[str]:
        """Return the names in `Known.inputs` that the qualities and these models' costs are predicted from."""
        sources = self.quality_sources(stages)
        if stages and any(self.costs[model].slope for model in models):
            sources.add("length")
        return sources

    def answers_agree(self, known: Known) -> np.ndarray:
        """Flag the inputs on which the two models that were called agree, by the rule that the plan was chosen with."""
        rule = self.agreement_rule or RELEASED_RULE
        texts = [answer_texts(list(answers["answer"])) for answers in known.answers.values()]
        return agree(final_answers(texts[0], rule), final_answers(texts[1], rule))

    def must_escalate(self, parts_read: Collection[str], answers: Columns) -> np.ndarray | bool:
        """Flag the answers that lack a log-probability, if the plan reads it and escalates such answers; else False."""
        if self.escalates_without_logprob and "logprob" in parts_read:
            return lacks_logprob(answers)
        return False

    def cautions(self, stages: Stages) -> list[str]:
        """Return a warning for each model whose answers these stages treat differently from the server."""
        if self.escalates_without_logprob:
            return []
        cautions = [self.answers[called[-1]].logprob_caution(called[-1]) for called in stages if called]
        return [f"{caution} Choose the plans again in another --study." for caution in cautions if caution]


def stage_features(known: Known, branches: Sequence[str], answers: Mapping[str, Answer]) -> dict[str, np.ndarray]:
    """Return what a `Predictor` is given: the input's branches, and the measures of the one answer, if there is one."""
    features = {branch: np.asarray(known.inputs[branch], dtype=np.float32) for branch in branches}
    for model, columns in known.answers.items():
        features[Answer.name] = answers[model].measures(columns)
    return features


@dataclass(frozen=True)
class FittedStage:
    """A `Predictor` that was fitted for the moment at which the `called` models have answered."""

    called: list[str]
    models: list[str]  # those that its columns predict
    branches: list[str]  # the branches of the input that it reads
    predictor: StoredPredictor

    def qualities(self, known: Known, answers: Mapping[str, Answer]) -> Qualities:
        """Return the predicted quality of each of `models`. `answers` has each model's featuriser."""
        predicted = self.predictor.predict(stage_features(known, self.branches, answers))
        return dict(zip(self.models, np.asarray(predicted, dtype=np.float64).T, strict=True))


@dataclass(frozen=True, kw_only=True)
class PerStage(FittedPredictor):
    """One `Predictor` for each stage. With no stage, it serves the plans that consult no predictions."""

    kind = "per stage"

    stages: list[FittedStage] = field(default_factory=list)

    @property
    def export_fault(self) -> str | None:
        return next((stage.predictor.export_fault for stage in self.stages if stage.predictor.export_fault), None)

    def qualities(self, known: Known) -> Qualities:
        return next(stage for stage in self.stages if stage.called == known.called).qualities(known, self.answers)

    def quality_sources(self, stages: Stages) -> set[str]:
        return {branch for stage in self.stages if stage.called in stages for branch in stage.branches}

    def only(self, stages: Stages) -> Self:
        kept = [stage for stage in self.stages if stage.called in stages]
        answers = {model: self.answers[model] for stage in kept for model in stage.called}
        return replace(self, answers=answers, stages=kept)

    def words(self, read: Sequence[str]) -> str:
        return f"the predictor {self.stages[0].predictor.label}, on the {in_prose(read)}"
