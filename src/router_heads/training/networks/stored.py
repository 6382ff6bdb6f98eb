"""The network and the score of a fit, made again from what its run stores."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from router_heads.pairs.catalog import View
from router_heads.runs.classes import import_class, is_ours
from router_heads.runs.component import Arguments
from router_heads.runs.stored_settings import RunSettings
from router_heads.training.networks.building import build_head, head_inputs
from router_heads.training.networks.scaling import Scaling
from router_heads.training.networks.scores import BuiltInScore
from router_heads.training.networks.weights import load_network, restore_own


class StoredFit:
    def __init__(self, settings: RunSettings, chosen: Arguments, pair: View) -> None:
        """`chosen` holds the score parameters that validation chose."""
        self.head_settings = settings.head_settings
        self.inputs = head_inputs(pair, self.head_settings)
        self._target = settings.objective.target
        self._parameters = settings.objective.parameters | chosen
        self.has_own_weights = not is_ours(self._target)
        has_users_head = settings.head_class is not None and settings.head_class.source is not None
        self.is_built_in = is_ours(self._target) and not has_users_head

    def _users_objective(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            return import_class("objective", self._target)(**self._parameters)

    def objective(self, weights: Mapping[str, Tensor]) -> Any:
        """A module from logits to scores, with `controls()`. Only a user's objective needs the `weights`."""
        if is_ours(self._target):
            return BuiltInScore(self._target.rpartition(".")[2], self._parameters)
        objective = self._users_objective()
        if hasattr(objective, "head"):  # one that its constructor made is part of the network
            del objective.head
        restore_own(objective, weights)
        return objective.eval().requires_grad_(False)

    def network(self, weights: Mapping[str, Tensor], outputs: int) -> Any:
        head = None if is_ours(self._target) else getattr(self._users_objective(), "head", None)
        if head is None:
            head = build_head(self.head_settings, self.inputs, outputs, seed=0)
        return load_network(Scaling(self.inputs), head, weights)
