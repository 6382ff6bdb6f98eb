"""Support for a fit in several processes, under DDP in the user's Trainer.

Each process trains on its share of every batch, and all validate on every row. They then record rank 0's figures, so
they keep the same epoch and stop together. In a single process, each function here changes nothing.
"""

from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher

from router_heads.errors import InputError
from router_heads.training.state import FitModule, add_fit, restore_fit

HANDED_BACK = "router_heads_fit"  # a key in the state dict that a spawned process sends to its parent


def require_whole_model(trainer: Trainer) -> None:
    """Refuse any strategy for several processes but plain DDP, since others may shard the weights.

    DeepSpeed's and XLA's strategies are subclasses of DDP's, so they are recognised by name.
    """
    strategy = type(trainer.strategy)
    is_ddp = issubclass(strategy, DDPStrategy) and not any(
        name in base.__name__ for base in strategy.__mro__ for name in ("DeepSpeed", "XLA")
    )
    if trainer.world_size > 1 and not is_ddp:
        raise InputError(
            f"{strategy.__name__} is not supported: each process must hold the whole head to keep its best epoch. "
            "Use strategy='ddp', or one device."
        )


def summed(trainer: Trainer, *values: float) -> list[float]:
    """Return each value's sum over all processes."""
    if trainer.world_size == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64, device=trainer.strategy.root_device)
    return list(trainer.strategy.reduce(tensor, reduce_op="sum").tolist())


def hand_back(trainer: Trainer, module: FitModule) -> None:
    """Send the fit's record along with the weights, which are all that `ddp_spawn` and `ddp_fork` give their parent."""
    if not isinstance(trainer.strategy.launcher, _MultiProcessingLauncher):
        return

    def add_to_state(_: object, state: dict[str, Any], *__: object) -> None:
        state[HANDED_BACK] = {"outputs": module.outputs}
        add_fit(module, state[HANDED_BACK])

    module.register_state_dict_post_hook(add_to_state)


def take_back(module: FitModule, fit: dict[str, Any]) -> None:
    """Give the parent's module the head and the record of the fit that its processes ran."""
    module.outputs = fit["outputs"]
    restore_fit(module, fit)
