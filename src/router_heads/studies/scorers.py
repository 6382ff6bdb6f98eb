"""Scorers: anything with a name that gives each row a score, from one head to the recommended blend of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from router_heads.data.catalog import View
from router_heads.data.pair import Pair
from router_heads.data.pool import Split
from router_heads.features.kinds.answer import Answer
from router_heads.protocol.confidence import confidence_scores
from router_heads.protocol.policies import area, exact_curve
from router_heads.protocol.thresholds import OperatingRule
from router_heads.studies.linear import LinearScore, block_ridge
from router_heads.training.networks.inference import StoredFit, exact_inputs, logits_of, scores_of
from router_heads.training.runs.run import Run

RECOMMENDED = "recommended"
RECOMMENDED_RULE = OperatingRule("best")
CONFIDENCE_WEIGHT = 0.2
# Low confidence is a reason to call only if the large model is about as good as the small one, or better.
LEAST_GAIN = -0.02
RIDGE_WEIGHT = 2 / 3  # where the heads read the answer, whose few telling columns they find less well


class Checkpoint:
    """A run's kept weights, with the objective that scores them."""

    def __init__(self, run: Run, pair: View) -> None:
        self.run = run
        self.stored = StoredFit(run.settings, run.record.chosen, pair)
        self.objective = self.stored.objective(self._weights() if self.stored.has_own_weights else {})
        self._logits = {"validation": run.validation_logits()}

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self.run.weights().items()}

    def network(self) -> Any:
        """The scaling and the head, as one `nn.Sequential`."""
        return self.stored.network(self._weights(), outputs=self._logits["validation"].shape[1])

    def scores(self, split: Split, objective: nn.Module | None = None) -> np.ndarray:
        if split.name not in self._logits:
            scaling, head = self.network()
            self._logits[split.name] = logits_of(head, exact_inputs(scaling, split))
        return scores_of(objective or self.objective, self._logits[split.name])


@dataclass(frozen=True)
class Scorer:
    name: str
    kind: str  # head, control, baseline or average
    score: Callable[[Split], np.ndarray]
    checkpoints: tuple[Checkpoint, ...] = ()
    branches: tuple[str, ...] = ()  # the features that it reads, which decide what it costs
    confidence_weight: float = 0.0  # the share of the confidence score that is added to the heads' mean
    linear: LinearScore | None = None  # added likewise; the whole score where there are no heads
    heads_weight: float = 1.0  # of the heads' mean


def _branches(checkpoints: Sequence[Checkpoint]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for checkpoint in checkpoints for name in checkpoint.stored.inputs))


def head_scorer(checkpoint: Checkpoint) -> Scorer:
    return Scorer(checkpoint.run.cell.objective, "head", checkpoint.scores, (checkpoint,), _branches([checkpoint]))


def control_scorers(checkpoint: Checkpoint) -> list[Scorer]:
    return [
        Scorer(name, "control", partial(checkpoint.scores, objective=other), (checkpoint,), _branches([checkpoint]))
        for name, other in checkpoint.objective.controls().items()
    ]


def _confidence(split: Split) -> np.ndarray:
    return confidence_scores(np.asarray(split.column("confidence")))


def confidence_scorer(pair: Pair) -> Scorer | None:
    return (
        Scorer("confidence", "baseline", _confidence, confidence_weight=1.0) if "confidence" in pair.columns else None
    )


def average_scorer(
    name: str,
    checkpoints: Sequence[Checkpoint],
    confidence_weight: float = 0.0,
    linear: LinearScore | None = None,
    heads_weight: float = 1.0,
) -> Scorer:
    def score(split: Split) -> np.ndarray:
        total = heads_weight * np.mean([checkpoint.scores(split) for checkpoint in checkpoints], axis=0)
        if linear is not None:
            total = total + linear.scores(split)
        if confidence_weight:
            total = total + confidence_weight * _confidence(split)
        return total

    branches = _branches(checkpoints)
    return Scorer(name, "average", score, tuple(checkpoints), branches, confidence_weight, linear, heads_weight)


def _blend(pair: Pair, heads: Sequence[Checkpoint], confidence_weight: float) -> Scorer:
    average = average_scorer(RECOMMENDED, heads, confidence_weight)
    if Answer.name not in average.branches:
        return average
    # On the heads' own branches, so that what `head.without` leaves out is not needed after all.
    ridge = block_ridge(pair, average.branches, RIDGE_WEIGHT)
    return average_scorer(RECOMMENDED, heads, confidence_weight, ridge, 1 - RIDGE_WEIGHT)


def recommended_scorer(pair: Pair, heads: Sequence[Checkpoint]) -> Scorer:
    """The heads' mean, pulled towards confidence; or confidence itself, if validation prefers it on both counts.

    Heads that read the small model's answer are blended with a ridge regression.
    """
    confidence = confidence_scorer(pair)
    validation = pair.validation
    pulled = confidence is not None and pair.train.outcomes.gain.mean() > LEAST_GAIN
    average = _blend(pair, heads, CONFIDENCE_WEIGHT if pulled else 0.0)
    if confidence is None:
        return average
    ours, theirs = (exact_curve(scorer.score(validation), validation.outcomes) for scorer in (average, confidence))
    return replace(confidence, name=RECOMMENDED) if all(area(theirs, b) > area(ours, b) for b in (25, 100)) else average
