"""What the product is compared with: one fit at a time, in ordinary Lightning and in plain PyTorch.

Both get the product's head, losses and validation figure, features that are standardised once for all fits,
and fused AdamW. They keep the best weights in memory and write nothing.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from router_heads.data.catalog import View
from router_heads.data.folds import PoolFold
from router_heads.features.branches import STANDARDISED
from router_heads.protocol.policies import score25
from router_heads.training.data import TrainingRows
from router_heads.training.module import Objective
from router_heads.training.networks.building import build_head
from router_heads.training.runs.settings import HeadSettings

BATCH = 256


class Data:
    def __init__(self, pair: View) -> None:
        self.inputs = pair.branches
        self.rows = TrainingRows.of(pair, pair.train)
        self.validation_figure: Callable[[np.ndarray], float]
        if isinstance(pair, PoolFold):
            assert pair.priced_validation
            self.validation_figure = pair.priced_validation.aiq
        else:
            self.validation_figure = partial(score25, outcomes=pair.validation.outcomes)
        self.train, self.validation = (
            {name: torch.from_numpy(np.array(split.features(name), dtype=np.float32)) for name in pair.branches}
            for split in (pair.train, pair.validation)
        )
        for name in self.train.keys() & set(STANDARDISED):
            mean = self.train[name].mean(0)
            sd = self.train[name].std(0, correction=0).clamp_min(1e-6)
            for split in (self.train, self.validation):
                split[name].sub_(mean).div_(sd)


class OneFit(LightningModule):
    def __init__(self, data: Data, objective: Objective, seed: int) -> None:
        super().__init__()
        self.data = data
        self.objective = objective
        self.best = -1.0
        if data.rows.outcomes is not None:
            objective.outputs = data.rows.outcomes.shape[1]
        self.head = build_head(HeadSettings(), data.inputs, objective.outputs, seed)
        self.logits: list[Tensor] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.head.parameters(), 0.003, weight_decay=0.01, fused=True)

    def training_step(self, batch: Any, index: int) -> Tensor:
        return self.objective.loss(self.head(dict(zip(self.data.train, batch, strict=False))), batch[-1]).mean()

    def validation_step(self, batch: Any, index: int) -> None:
        self.logits.append(self.head(dict(zip(self.data.train, batch, strict=True))))

    def on_validation_epoch_end(self) -> None:
        value = self.data.validation_figure(self.objective(torch.cat(self.logits)).numpy())
        self.logits = []
        if value > self.best:
            self.best = value
            self.kept = copy.deepcopy(self.head.state_dict())


def lightning_fit(data: Data, objective: Objective, seed: int, epochs: int) -> float:
    module = OneFit(data, objective, seed)
    rows = TensorDataset(*data.train.values(), objective.target(data.rows).float())
    train = DataLoader(rows, BATCH, shuffle=True, generator=torch.Generator().manual_seed(seed))
    validation = DataLoader(TensorDataset(*data.validation.values()), 4 * BATCH)
    Trainer(accelerator="cpu", max_epochs=epochs, barebones=True).fit(module, train, validation)
    return module.best


def torch_fit(data: Data, objective: Objective, seed: int, epochs: int) -> float:
    module = OneFit(data, objective, seed)
    target = objective.target(data.rows).float()
    head = module.head
    optimizer = module.configure_optimizers()
    generator = torch.Generator().manual_seed(seed)
    for _ in range(epochs):
        for rows in torch.randperm(len(target), generator=generator).split(BATCH):
            optimizer.zero_grad()
            logits = head({name: x.index_select(0, rows) for name, x in data.train.items()})
            objective.loss(logits, target[rows]).mean().backward()
            optimizer.step()
        with torch.inference_mode():
            module.logits = [head(data.validation)]
            module.on_validation_epoch_end()
    return module.best
