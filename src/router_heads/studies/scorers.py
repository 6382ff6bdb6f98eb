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
RIDGE_WEIGHT = 2 / 3  # ridge's share where the heads read the answer; it finds the few useful columns better


class Checkpoint:
    """A run's stored weights, with the objective that turns their logits into scores."""

    def __init__(self, run: Run, pair: View) -> None:
        self.run = run
        self.stored = StoredFit(run.settings, run.record.chosen, pair)
        self.objective = self.stored.objective(self._weights() if self.stored.has_own_weights else {})
        self._logits = {"validation": run.validation_logits()}

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self.run.weights().items()}

    def network(self) -> Any:
        """Return the scaling and the head, as one `nn.Sequential`."""
        return self.stored.network(self._weights(), outputs=self._logits["validation"].shape[1])

    def scores(self, split: Split, objective: nn.Module | None = None) -> np.ndarray:
        """Return a split's scores, by the run's objective or by the one given. Each split's logits are cached."""
        if split.name not in self._logits:
            scaling, head = self.network()
            self._logits[split.name] = logits_of(head, exact_inputs(scaling, split))
        return scores_of(objective or self.objective, self._logits[split.name])


@dataclass(frozen=True)
class Scorer:
    """A named function from a split to its rows' scores, with the parts from which it can be priced and exported."""

    name: str
    kind: str  # head, control, baseline or average
    score: Callable[[Split], np.ndarray]
    checkpoints: tuple[Checkpoint, ...] = ()
    branches: tuple[str, ...] = ()  # the features that it reads, which decide what it costs
    confidence_weight: float = 0.0  # the share of the confidence score that is added to the heads' mean
    linear: LinearScore | None = None  # added likewise; the whole score where there are no heads
    heads_weight: float = 1.0  # of the heads' mean


def _branches(checkpoints: Sequence[Checkpoint]) -> tuple[str, ...]:
    """Return every branch that any of the checkpoints reads, once each."""
    return tuple(dict.fromkeys(name for checkpoint in checkpoints for name in checkpoint.stored.inputs))


def head_scorer(checkpoint: Checkpoint) -> Scorer:
    """Return the scorer of one trained head, named after its objective."""
    return Scorer(checkpoint.run.cell.objective, "head", checkpoint.scores, (checkpoint,), _branches([checkpoint]))


def control_scorers(checkpoint: Checkpoint) -> list[Scorer]:
    """Return the scorers that read other objectives' scores off this checkpoint."""
    return [
        Scorer(name, "control", partial(checkpoint.scores, objective=objective), (checkpoint,), _branches([checkpoint]))
        for name, objective in checkpoint.objective.controls().items()
    ]


def _confidence(split: Split) -> np.ndarray:
    return confidence_scores(np.asarray(split.column("confidence")))


def confidence_scorer(pair: Pair) -> Scorer | None:
    """Return the confidence baseline, or None if the pair has no confidences."""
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
    """Return the scorer that adds up the heads' weighted mean score, any linear score and the weighted confidence."""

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
    """Return the heads' mean plus weighted confidence, blended with a ridge regression if they read the answer."""
    average = average_scorer(RECOMMENDED, heads, confidence_weight)
    if Answer.name not in average.branches:
        return average
    # The regression reads only the heads' branches, so that it needs nothing that `head.without` leaves out.
    ridge = block_ridge(pair, average.branches, RIDGE_WEIGHT)
    return average_scorer(RECOMMENDED, heads, confidence_weight, ridge, 1 - RIDGE_WEIGHT)


def recommended_scorer(pair: Pair, heads: Sequence[Checkpoint]) -> Scorer:
    """Return the recommended router: the heads' mean score, pulled towards confidence.

    It is confidence alone if that has the higher validation area both up to a budget of 25 and up to 100.

    Heads that read the small model's answer are blended with a ridge regression.
    """
    confidence = confidence_scorer(pair)
    validation = pair.validation
    adds_confidence = confidence is not None and pair.train.outcomes.gain.mean() > LEAST_GAIN
    average = _blend(pair, heads, CONFIDENCE_WEIGHT if adds_confidence else 0.0)
    if confidence is None:
        return average
    average_curve = exact_curve(average.score(validation), validation.outcomes)
    confidence_curve = exact_curve(confidence.score(validation), validation.outcomes)
    confidence_wins = all(area(confidence_curve, budget) > area(average_curve, budget) for budget in (25, 100))
    return replace(confidence, name=RECOMMENDED) if confidence_wins else average
