"""The state that a fit keeps on its module, and how it is saved and restored.

The record holds the history and the best epoch. The plain path and groups fill it by the same rules. An objective is
rebuilt from its constructor's arguments and its weights. A Lightning checkpoint holds all of these, so that
`load_from_checkpoint` and `ckpt_path` work.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.protocol.outcomes import TIE
from router_heads.storage.typed import as_json, from_json
from router_heads.training.data import FittedOn, SetsTargets
from router_heads.training.networks.building import Scaling, new_head
from router_heads.training.networks.inference import OBJECTIVE_PREFIX, restore_objective_weights
from router_heads.training.parts import FitParts
from router_heads.training.runs.components import Arguments, is_users

# Values of an objective's `score_parameters`, and the objective with those values.
ScoreChoice = tuple[Arguments, nn.Module]

_CHECKPOINT_KEY = "router_heads"


class DivergedError(InputError):
    """Raised when a fit's loss or scores stop being finite."""

    def __init__(self, epoch: int, advice: str = "Lower optimizer.lr.") -> None:
        super().__init__(f"The fit diverged in epoch {epoch}: its loss or scores are not finite. {advice}")


@dataclass
class FitRecord:
    """The history of one fit so far, and its best epoch."""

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
        """Record an epoch of a pair's objective from its validation logits, and return the new row of the history.

        `area(scores, up_to)` is the mean metric up to a budget. The first scorer with the highest area up to `budget`
        is chosen, and that area is the epoch's criterion.
        """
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
        """Add a row to the history and return it. Its loss is NaN where there was no training step."""
        self.history.append({"epoch": epoch, "train_loss": math.nan if loss is None else loss, **figures})
        return self.history[-1]

    def add_for_pool(
        self, epoch: int, loss: float | None, validation_loss: float, chosen: Arguments, aiq: float | None
    ) -> dict[str, float]:
        """Record an epoch of a `PoolObjective`, and return the new row of the history.

        The criterion is the AIQ or, where there is none, minus the validation loss.
        """
        if not math.isfinite((loss or 0) + validation_loss):
            advice = "A missing outcome is NaN in the target, and a loss must leave it out. Or lower optimizer.lr."
            raise DivergedError(epoch, advice)
        figures = {"criterion": -validation_loss} if aiq is None else {"validation_aiq": aiq, "criterion": aiq}
        self.chosen = chosen
        return self._append(epoch, loss, validation_loss=validation_loss, **figures)

    @property
    def has_improved(self) -> bool:
        """Whether the latest epoch's criterion beats the best so far by more than a tie."""
        return bool(self.history[-1]["criterion"] > self.best_value + TIE)

    def keep(self, weights: dict[str, Tensor]) -> None:
        """Make the latest epoch the best."""
        latest = self.history[-1]
        self.best_value = latest["criterion"]
        self.best_epoch = int(latest["epoch"])
        self.best_chosen = self.chosen
        self.best_weights = weights

    def has_stalled(self, patience: int) -> bool:
        """Return whether `patience` epochs have passed since the best one."""
        return bool(self.history) and self.history[-1]["epoch"] - self.best_epoch >= patience


class FitModule(SetsTargets, Protocol):
    """The part of an `Objective` that callbacks and checkpoints use.

    It is a protocol because `Objective` imports them. That class documents each member.
    """

    outputs: int
    head: nn.Module
    head_scaling: Scaling
    constructor_call: tuple[tuple[Any, ...], Arguments]
    fit_parts: FitParts
    fit_record: FitRecord
    optimizer_is_from_parts: bool

    def loss(self, logits: Tensor, target: Tensor) -> Tensor: ...

    def choices(self) -> list[Arguments]: ...

    def head_logits(self, features: Mapping[str, Tensor]) -> Tensor: ...

    # These come from Lightning and torch.

    @property
    def device(self) -> torch.device: ...

    def __call__(self, logits: Tensor) -> Tensor: ...

    def state_dict(self) -> dict[str, Any]: ...

    def register_state_dict_post_hook(self, hook: Callable[..., None]) -> object: ...

    def log(self, name: str, value: Tensor, *, prog_bar: bool, sync_dist: bool) -> None: ...


def arguments_of(module: FitModule) -> Arguments:
    """Return the arguments that the module's constructor was called with, by name."""
    positional, keywords = module.constructor_call
    names = list(inspect.signature(type(module).__init__).parameters)[1:]
    return dict(zip(names, positional, strict=False)) | keywords


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def objective_weights(module: FitModule) -> dict[str, Tensor]:
    """Return the parameters and buffers that a subclass has beside its head."""
    state = module.state_dict()
    return {
        OBJECTIVE_PREFIX + name: _copy(value)
        for name, value in state.items()
        if not name.startswith(("head.", "head_scaling."))
    }


def weights_of(module: FitModule) -> dict[str, Tensor]:
    """Return a copy of all the weights that a run stores: the scaling's, the head's and the objective's."""
    network = {**module.head_scaling.state_dict(), **module.head.state_dict()}
    return {name: _copy(value) for name, value in network.items()} | objective_weights(module)


def rebuilt(module: FitModule, chosen: Arguments) -> nn.Module:
    """Return a new copy of the objective without its head, on the CPU, with the `chosen` score parameters."""
    kind: Any = type(module)
    with torch.random.fork_rng(devices=[]):
        copy = kind(**arguments_of(module) | chosen)
    copy.outputs = module.outputs  # a pool's objective is given this only when a fit begins
    restore_objective_weights(copy, objective_weights(module))
    return copy.eval()


@torch.no_grad()
def _require_same_scores(module: FitModule, copy: nn.Module) -> None:
    """Refuse an objective whose rebuilt copy gives other scores on some made-up logits."""
    logits = torch.arange(4.0 * module.outputs).sin().reshape(4, -1)
    module_scores = module(logits.to(module.device)).cpu()
    copy_scores = copy(logits)
    if module_scores.isfinite().all() and not torch.allclose(
        module_scores.double(), copy_scores.double(), rtol=1e-4, atol=1e-6
    ):
        raise InputError(
            f"The score of {type(module).__name__} depends on something that changed during the fit and that a run "
            "cannot store. Keep such a value in a buffer, with register_buffer."
        )


def score_choices(module: FitModule) -> list[ScoreChoice]:
    """Return each choice of score parameters, with the objective as evaluation will rebuild it for that choice."""
    scorers: list[ScoreChoice] = [(chosen, rebuilt(module, chosen)) for chosen in module.choices()]
    if is_users(type(module)) and module.device.type != "mps":  # MPS has no float64
        _require_same_scores(module, rebuilt(module, {}))
    return scorers


def add_fit(module: FitModule, checkpoint: dict[str, Any]) -> None:
    """Add the fit to a checkpoint, as plain values and tensors, so that it loads with `weights_only`."""
    checkpoint["hyper_parameters"] = arguments_of(module) | dict(checkpoint.get("hyper_parameters", {}))
    checkpoint[_CHECKPOINT_KEY] = {
        "parts": asdict(module.fit_parts),
        "inputs": module.head_scaling.inputs,
        "record": vars(module.fit_record) | {"data": as_json(module.fit_record.data)},
    }


def restore_fit(module: FitModule, checkpoint: dict[str, Any]) -> None:
    """Give a module the record, the parts and, if it has none yet, the head that a checkpoint describes."""
    saved = checkpoint[_CHECKPOINT_KEY]
    data = saved["record"]["data"]
    module.fit_record = FitRecord(**saved["record"] | {"data": from_json(FittedOn | None, data)})
    parts = FitParts.from_dict(saved["parts"])
    if hasattr(module, "head_scaling"):  # a resumed fit, whose optimiser Lightning restores too
        module.fit_parts = replace(parts, head=module.fit_parts.head)
    else:
        module.fit_parts = parts
        module.head_scaling = Scaling(saved["inputs"])
        module.head = new_head(module, module.fit_parts.head, saved["inputs"], seed=0)
