"""A study's direct routers for a pool: their predictions out of fold, and the refitted heads as a graph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.deploy.graph import Graph
from router_heads.deploy.plans.heads import Heads
from router_heads.errors import InputError
from router_heads.features.encoders import tracing
from router_heads.pairs.folds import REFIT, OpenRows, PoolFold, folds_of
from router_heads.pairs.pool import Pool
from router_heads.runs.run import Run
from router_heads.runs.study import Study
from router_heads.storage.digests import digest
from router_heads.training.networks.scoring import exact_inputs, logits_of
from router_heads.training.networks.stored import StoredFit
from router_heads.training.staleness import require_current

Folded = dict[str, Run]  # the runs of one fit, by fold


@dataclass(frozen=True)
class DirectFits:
    """The seeds of one variant."""

    pool: Pool
    seeds: list[Folded]

    @property
    def run_ids(self) -> list[str]:
        return sorted(run.run_id for runs in self.seeds for run in runs.values())

    @property
    def criterion(self) -> float:
        return float(np.mean([run.record.validation_score25 for runs in self.seeds for run in runs.values()]))

    def _stored(self, run: Run) -> StoredFit:
        return StoredFit(run.settings, {}, PoolFold(self.pool, REFIT))

    @property
    def inputs(self) -> dict[str, int]:
        return self._stored(self.seeds[0][REFIT]).inputs

    def _network(self, run: Run) -> nn.Sequential:
        weights = {name: torch.from_numpy(array) for name, array in run.weights().items()}
        network: nn.Sequential = self._stored(run).network(weights, len(self.pool.models))
        return network

    def _predicted(self, fold: str, rows: OpenRows) -> np.ndarray:
        """`(rows, models)`, as the mean over seeds."""
        networks = [self._network(runs[fold]) for runs in self.seeds]
        logits = [logits_of(head, exact_inputs(scaling, rows)) for scaling, head in networks]  # type: ignore[arg-type]
        return np.asarray(torch.from_numpy(np.array(logits)).double().sigmoid().mean(dim=0))

    def out_of_fold(self) -> np.ndarray:
        """Each fit's own mean is taken off: it would tell a fold's outcomes by their absence."""
        rows = OpenRows(self.pool, "open")
        predicted = np.zeros((len(rows), len(self.pool.models)))
        for fold in folds_of(self.pool):
            own = self._predicted(fold.name, rows)
            predicted[fold.held_out] = own[fold.held_out] - own.mean(axis=0)
        return predicted

    def refitted(self) -> tuple[Heads, Graph]:
        mean = self._predicted(REFIT, OpenRows(self.pool, "open")).mean(axis=0)
        runs = [runs[REFIT] for runs in self.seeds]
        inputs = self.inputs
        module = _Refitted(list(inputs), [self._network(run).float() for run in runs], mean).eval()
        example = {name: torch.zeros(2, width) for name, width in inputs.items()}
        is_built_in = self._stored(runs[0]).is_built_in
        graph = Graph(tracing.score_graph(module, example, "The direct router's head", is_built_in=is_built_in))
        return Heads(inputs, len(mean), [run.run_id for run in runs], digest(graph.content)), graph


class _Refitted(nn.Module):
    def __init__(self, names: Sequence[str], networks: Sequence[nn.Module], mean: np.ndarray) -> None:
        super().__init__()
        self.names = names
        self.networks = nn.ModuleList(networks)
        self.mean = nn.Parameter(torch.from_numpy(mean).float())

    def forward(self, *arrays: Tensor) -> Tensor:
        features = dict(zip(self.names, arrays, strict=True))
        return torch.stack([network(features).sigmoid() for network in self.networks]).mean(0) - self.mean


def _is_current(run: Run, fingerprints: dict[str, str]) -> bool:
    if fingerprints.get(run.cell.pair) != run.fingerprint:
        return False
    try:
        require_current(run.settings)
    except InputError:
        return False
    return True


def direct_fits(study: Study, pool: Pool, branches: Collection[str]) -> DirectFits | None:
    """Of the variants that have every fold and read only these `branches`, the one with the least validation loss."""
    fingerprints = {fold.name: fold.fingerprint for fold in PoolFold.every(pool)}
    found: dict[tuple[str, str], dict[int, Folded]] = {}
    for run in study.runs()[0]:
        if _is_current(run, fingerprints):
            seeds = found.setdefault((run.cell.objective, run.cell.variant), {})
            seeds.setdefault(run.cell.seed, {})[str(run.settings.fold)] = run
    whole = [[runs for runs in seeds.values() if len(runs) == len(fingerprints)] for seeds in found.values()]
    variants = [DirectFits(pool, seeds) for seeds in whole if seeds]
    usable = [fits for fits in variants if fits.inputs.keys() <= set(branches)]
    return max(usable, key=lambda fits: fits.criterion, default=None)
