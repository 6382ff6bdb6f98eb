"""A study's direct routers for a pool: their predictions out of fold, and the refitted heads as a graph."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.data.folds import REFIT, STUDIED, PoolFold, TrainAndValidationRows, folds_of
from router_heads.data.pool import Pool
from router_heads.data.priced_rows import PricedRows
from router_heads.errors import InputError
from router_heads.features.encoders import tracing
from router_heads.plans.graph import Graph, Heads
from router_heads.storage.digests import digest
from router_heads.training.networks.inference import StoredFit, exact_inputs, logits_of, model_scores
from router_heads.training.runs.components import is_ours
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study
from router_heads.training.staleness import require_current

log = logging.getLogger(__name__)
Folded = dict[str, Run]  # the runs of one fit, by fold


@dataclass(frozen=True)
class DirectFits:
    """The seeds of one variant of a pool's objective. Their scores are averaged."""

    pool: Pool
    seeds: list[Folded]
    has_other_variants: bool = False  # of the same objective, in its study

    @property
    def first_run(self) -> Run:
        """The first seed's fit on all open rows. The other runs have the same settings."""
        return self.seeds[0][REFIT]

    @property
    def name(self) -> str:
        """The objective's name, with its variant where the study has several."""
        cell = self.first_run.cell
        return f"{cell.objective} ({cell.variant})" if self.has_other_variants else cell.objective

    @property
    def run_ids(self) -> list[str]:
        return sorted(run.run_id for runs in self.seeds for run in runs.values())

    @property
    def has_built_in_objective(self) -> bool:
        return is_ours(self.first_run.settings.objective.target)

    @property
    def validation_loss(self) -> float:
        """The mean of the objective's own loss, which says nothing about another objective."""
        return -float(np.mean([run.record.validation_score25 for runs in self.seeds for run in runs.values()]))

    def _stored(self, run: Run) -> StoredFit:
        return StoredFit(run.settings, run.record.chosen, PoolFold(self.pool, REFIT))

    @property
    def inputs(self) -> dict[str, int]:
        return self._stored(self.first_run).inputs

    def _network(self, run: Run) -> nn.Sequential:
        network: nn.Sequential = self._stored(run).network(_weights(run), run.validation_logits().shape[1])
        return network

    def _objective(self, run: Run) -> nn.Module:
        """Return the run's objective, as a module from logits to scores."""
        objective: nn.Module = self._stored(run).objective(_weights(run))
        return objective

    def _predicted(self, fold: str, rows: TrainAndValidationRows) -> np.ndarray:
        """Return the scores `(rows, models)` of one fold's fits, as the mean over seeds."""
        by_seed = []
        for run in (runs[fold] for runs in self.seeds):
            scaling, head = self._network(run)
            logits = logits_of(head, exact_inputs(scaling, rows))  # type: ignore[arg-type]
            by_seed.append(model_scores(self._objective(run), torch.from_numpy(logits), len(self.pool.models)))
        return np.asarray(torch.stack(by_seed).double().mean(dim=0))

    @cached_property
    def _held_out_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each open row's scores from the fits that did not see it, and those fits' mean scores over all open rows."""
        rows = TrainAndValidationRows(self.pool, "open")
        scores, means = np.zeros((2, len(rows), len(self.pool.models)))
        for fold in folds_of(self.pool):
            predicted = self._predicted(fold.name, rows)
            scores[fold.held_out] = predicted[fold.held_out]
            means[fold.held_out] = predicted.mean(axis=0)
        return scores, means

    def out_of_fold(self) -> np.ndarray:
        """Each fit's own mean is taken off: it would tell a fold's outcomes by their absence."""
        scores, means = self._held_out_scores
        return np.asarray(scores - means)

    def validation_aiq(self) -> float | None:
        """Return the AIQ of the out-of-fold scores on the fair open rows, or None if the pool has no such rows."""
        rows = PricedRows.of(self.pool, TrainAndValidationRows(self.pool, "open"))
        counted = np.flatnonzero(np.any([fold.held_out for fold in folds_of(self.pool) if fold.counts], axis=0))
        if rows is None or not np.isin(rows.positions, counted).any():
            return None
        scores, _ = self._held_out_scores
        return rows.among(counted).aiq(scores[counted])

    def refitted(self) -> tuple[Heads, Graph]:
        mean = self._predicted(REFIT, TrainAndValidationRows(self.pool, "open")).mean(axis=0)
        runs = [runs[REFIT] for runs in self.seeds]
        inputs = self.inputs
        networks = [self._network(run).float() for run in runs]
        objectives = [self._objective(run) for run in runs]
        module = _Refitted(list(inputs), networks, objectives, mean).eval()
        example = {name: torch.zeros(2, width) for name, width in inputs.items()}
        is_built_in = self._stored(runs[0]).is_built_in
        what = f"The head and the score of {self.name!r}"
        graph = Graph(tracing.score_graph(module, example, what, is_built_in=is_built_in))
        return Heads(inputs, len(mean), [run.run_id for run in runs], digest(graph.content)), graph


def _weights(run: Run) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in run.weights().items()}


class _Refitted(nn.Module):
    """The seeds' mean score, less its mean over the open rows."""

    def __init__(
        self, names: Sequence[str], networks: Sequence[nn.Module], objectives: Sequence[nn.Module], mean: np.ndarray
    ) -> None:
        super().__init__()
        self.names = names
        self.networks = nn.ModuleList(networks)
        self.objectives = nn.ModuleList(objectives)
        self.mean = nn.Parameter(torch.from_numpy(mean))

    def forward(self, *arrays: Tensor) -> Tensor:
        features = dict(zip(self.names, arrays, strict=True))
        seeds = zip(self.networks, self.objectives, strict=True)
        scores = [objective(network(features)).double() for network, objective in seeds]
        return torch.stack(scores).mean(0) - self.mean


def direct_variants(study: Study, pool: Pool) -> tuple[list[DirectFits], list[str]]:
    """Return each variant's seeds that have a current run for every fold, and a message for each that is left out."""
    fingerprints = {fold.name: fold.fingerprint for fold in PoolFold.for_search(pool)}
    fits: dict[tuple[str, str], dict[int, Folded]] = {}
    left_out = []
    for run in study.runs()[0]:
        if run.settings.pool != pool.name or run.settings.fold == STUDIED:
            continue
        try:
            if fingerprints.get(run.cell.pair) != run.fingerprint:
                raise InputError(f"The pool {pool.name} has changed since they were fitted.")
            require_current(run.settings)
        except InputError as error:
            left_out.append(f"Stale runs of {run.cell.objective} on {pool.name}. {error}")
            continue
        seeds = fits.setdefault((run.cell.objective, run.cell.variant), {})
        seeds.setdefault(run.cell.seed, {})[str(run.settings.fold)] = run
    whole: dict[tuple[str, str], list[Folded]] = {}
    for (objective, variant), seeds in fits.items():
        for seed, runs in seeds.items():
            if len(runs) == len(fingerprints):
                whole.setdefault((objective, variant), []).append(runs)
            else:
                left_out.append(
                    f"{objective} ({variant}) on {pool.name}, seed {seed}, has {len(runs)} of its {len(fingerprints)} "
                    "runs on folds. Repeat the search."
                )
    counts = Counter(objective for objective, _ in whole)
    variants = [DirectFits(pool, seeds, counts[objective] > 1) for (objective, _), seeds in whole.items()]
    return variants, list(dict.fromkeys(left_out))


def usable_variants(study: Study, pool: Pool, branches: Collection[str]) -> list[DirectFits]:
    """Return the whole variants that read only these `branches`."""
    return [fits for fits in direct_variants(study, pool)[0] if fits.inputs.keys() <= set(branches)]


def best_variant(variants: Sequence[DirectFits]) -> DirectFits | None:
    """Return the variant with the highest out-of-fold AIQ. Losses cannot choose, since each objective has its own."""
    measured = []
    for fits in variants:
        try:
            measure = fits.validation_aiq()
        except InputError as error:
            log.warning("The search leaves out the trained method %s. %s", fits.name, error)
            continue
        if measure is not None:
            measured.append((measure, fits))
    measured.sort(key=lambda entry: -entry[0])
    for place, (measure, fits) in enumerate(measured):
        role = "is left out" if place else "goes to the search"
        log.info("The trained method %s has an out-of-fold AIQ of %.4f, and %s.", fits.name, measure, role)
    return measured[0][1] if measured else None
