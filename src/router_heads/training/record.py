"""What one fit has seen so far: its history and its best epoch. Both ways to train fill it by the same rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.pairs.pool import Address
from router_heads.protocol.outcomes import TIE
from router_heads.runs.component import Arguments

# Values of an objective's `score_parameters`, and the objective with those values.
ScoreChoice = tuple[Arguments, nn.Module]


class DivergedError(InputError):
    def __init__(self, epoch: int) -> None:
        super().__init__(f"It diverged in epoch {epoch}: its loss or scores are not finite. Lower optimizer.lr.")


@dataclass(frozen=True)
class FittedOn:
    """What a fitted module remembers of its data."""

    pair: str  # the location of the pool
    fingerprint: str
    seed: int
    batch_size: int
    # An earlier release's checkpoint lacks these, and its location ends in the name of the view.
    models: tuple[str, str] | None = None
    fold: str | None = None

    @property
    def address(self) -> Address:
        return Address(self.pair, self.models, self.fold)


@dataclass
class FitRecord:
    data: FittedOn | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    chosen: Arguments = field(default_factory=dict)  # the best score parameters in the latest epoch
    best_value: float = -math.inf
    best_epoch: int = 0  # counted from 1
    best_chosen: Arguments = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def add(
        self,
        epoch: int,
        loss: float | None,
        logits: Tensor,
        scorers: Sequence[ScoreChoice],
        area: Callable[[Tensor, int], float],
        budget: int,
    ) -> dict[str, float]:
        """Record an epoch from its validation logits. `area(scores, up_to)` is the mean metric up to a budget."""
        scores = [objective(logits).detach() for _, objective in scorers]
        if any(values.shape != (len(logits),) for values in scores):
            raise InputError(f"{type(scorers[0][1]).__name__}: score() must give one entry for each row.")
        if not math.isfinite(loss or 0) or not all(values.isfinite().all() for values in (logits, *scores)):
            raise DivergedError(epoch)
        areas = [area(values, budget) for values in scores]
        best = next(index for index, value in enumerate(areas) if value >= max(areas) - TIE)
        score25 = areas[best] if budget == 25 else area(scores[best], 25)
        self.chosen = scorers[best][0]
        return self._append(epoch, loss, validation_score25=score25, criterion=areas[best])

    def _append(self, epoch: int, loss: float | None, **figures: float) -> dict[str, float]:
        """The loss is NaN where there was no training step."""
        self.history.append({"epoch": epoch, "train_loss": math.nan if loss is None else loss, **figures})
        return self.history[-1]

    def add_losses(self, epoch: int, loss: float | None, validation_loss: float) -> None:
        """Record an epoch of a direct router."""
        if not math.isfinite((loss or 0) + validation_loss):
            raise DivergedError(epoch)
        self._append(epoch, loss, validation_loss=validation_loss, criterion=-validation_loss)

    @property
    def has_improved(self) -> bool:
        return bool(self.history[-1]["criterion"] > self.best_value + TIE)

    def keep(self, weights: dict[str, Tensor]) -> None:
        """Make the latest epoch the best."""
        latest = self.history[-1]
        self.best_value = latest["criterion"]
        self.best_epoch = int(latest["epoch"])
        self.best_chosen = self.chosen
        self.best_weights = weights

    def has_stalled(self, patience: int) -> bool:
        return bool(self.history) and self.history[-1]["epoch"] - self.best_epoch >= patience
