"""Scorers: anything with a name that gives each row a score. Evaluation treats them all alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from router_heads.evaluation.pairs.linear import LinearScore
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Split
from router_heads.protocol.confidence import confidence_scores
from router_heads.runs.run import Run
from router_heads.training.networks.inference import StoredFit, exact_inputs, logits_of, scores_of


class Checkpoint:
    """A run's kept weights, with the objective that scores them."""

    def __init__(self, run: Run, pair: Pair) -> None:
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
