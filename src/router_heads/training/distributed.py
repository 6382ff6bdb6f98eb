"""A fit in several processes, under DDP in a user's own Trainer.

Each process trains on its share of every batch, and all validate on every row. They then record rank 0's figures, so
they keep the same epoch and stop together. In a single process, each function here changes nothing.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher

from router_heads.errors import InputError
from router_heads.training import checkpoints

if TYPE_CHECKING:
    from router_heads.training.module import Objective

HANDED_BACK = "router_heads_fit"  # a key in the state dict that a spawned process sends to its parent


def require_whole_model(trainer: Trainer) -> None:
    """Refuse a strategy that shards the weights. DeepSpeed's is a subclass of DDP's."""
    strategy = type(trainer.strategy)
    is_ddp = issubclass(strategy, DDPStrategy) and not any(
        name in base.__name__ for base in strategy.__mro__ for name in ("DeepSpeed", "XLA")
    )
    if trainer.world_size > 1 and not is_ddp:
        raise InputError(
            f"{strategy.__name__} is not supported: each process must hold the whole head to keep its best epoch. "
            "Use strategy='ddp', or one device."
        )


def step_starts(rows: int, batch_size: int, processes: int) -> list[int]:
    """Return where each step of an epoch begins in its order of rows. A step has `batch_size` rows for each process.

    A remainder that is too small to give every process a row joins the step before it.
    """
    if rows < processes:
        raise InputError(f"{processes} processes cannot share {rows} training rows. Use fewer devices.")
    return list(range(0, rows - processes + 1, batch_size * processes))


def share_of(rows: np.ndarray, trainer: Trainer | None) -> np.ndarray:
    """Return this process's part of one step's rows."""
    return rows if trainer is None else np.ascontiguousarray(rows[trainer.global_rank :: trainer.world_size])


def summed(trainer: Trainer, *values: float) -> list[float]:
    """Return each value's sum over all processes."""
    if trainer.world_size == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64, device=trainer.strategy.root_device)
    return list(trainer.strategy.reduce(tensor, reduce_op="sum").tolist())


def hand_back(trainer: Trainer, module: "Objective") -> None:
    """Send the fit's record along with the weights, which are all that `ddp_spawn` and `ddp_fork` give their parent."""
    if not isinstance(trainer.strategy.launcher, _MultiProcessingLauncher):
        return

    def add_fit(_: object, state: dict[str, Any], *__: object) -> None:
        state[HANDED_BACK] = {"outputs": module.outputs}
        checkpoints.add_fit(module, state[HANDED_BACK])

    module.register_state_dict_post_hook(add_fit)


def take_back(module: "Objective", fit: dict[str, Any]) -> None:
    """Give the parent's module the head and the record of the fit that its processes ran."""
    module.outputs = fit["outputs"]
    checkpoints.restore_fit(module, fit)
