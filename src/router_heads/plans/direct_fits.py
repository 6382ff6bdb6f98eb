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
    """The runs of one variant of a pool's objective, for each seed and fold. The seeds' scores are averaged."""

    pool: Pool
    seeds: list[Folded]
    has_other_variants: bool = False  # of the same objective, in its study

    @property
    def first_run(self) -> Run:
        """The first seed's fit on all training and validation rows. The other runs have the same settings."""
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
        """The runs' mean validation loss. It cannot be compared with that of another objective."""
        # For these runs, `validation_score25` holds minus the loss.
        return -float(np.mean([run.record.validation_score25 for runs in self.seeds for run in runs.values()]))

    def _stored(self, run: Run) -> StoredFit:
        return StoredFit(run.settings, run.record.chosen, PoolFold(self.pool, REFIT))

    @property
    def inputs(self) -> dict[str, int]:
        """The width of each branch that the heads read."""
        return self._stored(self.first_run).inputs

    def _network(self, run: Run) -> nn.Sequential:
        """Return the run's fitted network: the scaling of its inputs, and then its head."""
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
        """The training and validation rows' scores from the fits that did not see them, and those fits' mean scores.

        Both are `(rows, models)`. A fit's mean is taken over all training and validation rows.
        """
        rows = TrainAndValidationRows(self.pool, "open")
        scores, means = np.zeros((2, len(rows), len(self.pool.models)))
        for fold in folds_of(self.pool):
            predicted = self._predicted(fold.name, rows)
            scores[fold.held_out] = predicted[fold.held_out]
            means[fold.held_out] = predicted.mean(axis=0)
        return scores, means

    def out_of_fold(self) -> np.ndarray:
        """Return each row's out-of-fold scores `(rows, models)`, less the mean score of the fit that gave them.

        That mean would leak a fold's outcomes, since it is lower for a fit that was denied a fold of good ones.
        """
        scores, means = self._held_out_scores
        return np.asarray(scores - means)

    def validation_aiq(self) -> float | None:
        """Return the AIQ of the out-of-fold scores on the fair training and validation rows, or None without any."""
        rows = PricedRows.of(self.pool, TrainAndValidationRows(self.pool, "open"))
        counted = np.flatnonzero(np.any([fold.held_out for fold in folds_of(self.pool) if fold.is_scored], axis=0))
        if rows is None or not np.isin(rows.positions, counted).any():
            return None
        scores, _ = self._held_out_scores
        return rows.among(counted).aiq(scores[counted])

    def refitted(self) -> tuple[Heads, Graph]:
        """Trace the heads that were fitted on all training and validation rows, and return them with their graph."""
        mean = self._predicted(REFIT, TrainAndValidationRows(self.pool, "open")).mean(axis=0)
        runs = [by_fold[REFIT] for by_fold in self.seeds]
        inputs = self.inputs
        networks = [self._network(run).float() for run in runs]
        objectives = [self._objective(run) for run in runs]
        module = _Refitted(list(inputs), networks, objectives, mean).eval()
        example = {name: torch.zeros(2, width) for name, width in inputs.items()}
        is_built_in = self._stored(runs[0]).is_built_in
        description = f"The head and the score of {self.name!r}"
        graph = Graph(tracing.score_graph(module, example, description, is_built_in=is_built_in))
        return Heads(inputs, len(mean), [run.run_id for run in runs], digest(graph.content)), graph


def _weights(run: Run) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in run.weights().items()}


class _Refitted(nn.Module):
    """A module that gives the seeds' mean score, less its mean over the training and validation rows."""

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
    """Return the variants that the search can use, and messages about the runs that are left out.

    A variant keeps only the seeds that have a current run for every fold.
    """
    fingerprints = {fold.name: fold.fingerprint for fold in PoolFold.for_search(pool)}
    fits: dict[tuple[str, str], dict[int, Folded]] = {}
    left_out = []
    for run in study.runs()[0]:
        if run.settings.pool != pool.name or run.settings.fold == STUDIED:
            continue
        try:
            if fingerprints.get(run.cell.pair) != run.fingerprint:
                raise InputError(f"The pool {pool.name} has changed since these runs were fitted.")
            require_current(run.settings)
        except InputError as error:
            left_out.append(f"Stale runs of {run.cell.objective} on {pool.name}. {error}")
            continue
        seeds = fits.setdefault((run.cell.objective, run.cell.variant), {})
        seeds.setdefault(run.cell.seed, {})[str(run.settings.fold)] = run
    complete: dict[tuple[str, str], list[Folded]] = {}
    for (objective, variant), seeds in fits.items():
        for seed, runs in seeds.items():
            if len(runs) == len(fingerprints):
                complete.setdefault((objective, variant), []).append(runs)
            else:
                left_out.append(
                    f"{objective} ({variant}) on {pool.name}, seed {seed}, has {len(runs)} of its {len(fingerprints)} "
                    "runs on folds. Repeat the search."
                )
    variants_per_objective = Counter(objective for objective, _ in complete)
    variants = [
        DirectFits(pool, seeds, variants_per_objective[objective] > 1) for (objective, _), seeds in complete.items()
    ]
    return variants, list(dict.fromkeys(left_out))


def usable_variants(study: Study, pool: Pool, branches: Collection[str]) -> list[DirectFits]:
    """Return the variants that have runs for every fold and read only these `branches`."""
    return [fits for fits in direct_variants(study, pool)[0] if fits.inputs.keys() <= set(branches)]


def best_variant(variants: Sequence[DirectFits]) -> DirectFits | None:
    """Return the variant with the highest out-of-fold AIQ, or None if none can be measured.

    Losses cannot choose, since each objective has a different one.
    """
    measured = []
    for fits in variants:
        try:
            aiq = fits.validation_aiq()
        except InputError as error:
            log.warning("The search leaves out the trained method %s. %s", fits.name, error)
            continue
        if aiq is not None:
            measured.append((aiq, fits))
    measured.sort(key=lambda entry: -entry[0])
    for place, (aiq, fits) in enumerate(measured):
        role = "is left out" if place else "is used in the search"
        log.info("The trained method %s has an out-of-fold AIQ of %.4f, and %s.", fits.name, aiq, role)
    return measured[0][1] if measured else None
