"""Which router an export ships: the one that the last report described, unless the user names another."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from router_heads.data.pair import Pair
from router_heads.errors import InputError, listing, unknown
from router_heads.features.kinds.text_hash import TEXT_HASH, text_lots
from router_heads.protocol.thresholds import OperatingRule
from router_heads.studies.baselines import optional_baseline
from router_heads.studies.inventory import Inventory, Scope, take_inventory
from router_heads.studies.linear import row_lots
from router_heads.studies.pair_results import PairPricing, PairResults, ScorerResult
from router_heads.studies.scorers import (
    RECOMMENDED,
    Checkpoint,
    Scorer,
    average_scorer,
    head_scorer,
    recommended_scorer,
)
from router_heads.studies.selection import ActiveSelection, SelectedRouter, StoredSelection, fits_digest
from router_heads.studies.study_results import EvaluationSettings, average_name, on_validation
from router_heads.training.runs.recipe import MEMBERS
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study

log = logging.getLogger(__name__)
EXPORTABLE = ("ridge", "category")
_WHOLE_CATEGORIES = (
    "Evaluation broke ties within a category by a hash of each row's stored input. A deployed router can repeat that "
    "only if the input is a single text, and this pair's is not. So this router escalates whole categories and may "
    "call less than its budget allows. The figures on its card are measured for it, and differ from the report's."
)


def _text_gives_the_lots(pair: Pair) -> bool:
    """Return whether a deployment can repeat each row's lot, the hash that breaks ties, from its text alone.

    It cannot where images or ready-made features were part of each row's hash, or the texts were not stored.
    """
    texts = pair.validation.raw_column("text")
    return texts is not None and np.array_equal(text_lots(list(texts)), row_lots(pair.validation))


def _served_baseline(pair: Pair, name: str) -> tuple[Scorer, list[str]]:
    """Return a baseline's scorer as it can be served, and a warning if that differs from evaluation's."""
    if name not in EXPORTABLE:
        raise InputError(f"The baseline {name!r} cannot be exported; choose {' or '.join(EXPORTABLE)}.")
    scorer = optional_baseline(pair, name)
    if scorer is None or scorer.linear is None:
        needs = "categories" if name == "category" else "training rows"
        raise InputError(f"The pair {pair.name!r} has no {name} baseline, which needs two {needs} or more.")
    if TEXT_HASH not in scorer.linear.weights or _text_gives_the_lots(pair):
        return scorer, []
    table = scorer.linear.without(TEXT_HASH)
    return replace(scorer, score=table.scores, linear=table), [_WHOLE_CATEGORIES]


@dataclass(frozen=True)
class WantedRouter:
    """What a user names in place of the last report's router."""

    run: str | None = None  # an id, or a run's folder
    objective: str | None = None
    average: bool = False
    baseline: str | None = None

    def __post_init__(self) -> None:
        if self.run and (self.average or self.objective):
            raise InputError("Choose only one of a run, an objective's best seed, and the average of its seeds.")
        if self.baseline is not None and (self.run or self.average or self.objective):
            raise InputError(
                "A baseline has no runs. Choose only one of a run, an objective, the average and a baseline."
            )

    @property
    def run_id(self) -> str | None:
        return None if self.run is None else Path(self.run).name.rpartition("-")[2]


@dataclass(frozen=True)
class ChosenRouter:
    """The scorer to export, with its results on validation and the selection that it came from."""

    pair_results: PairResults
    result: ScorerResult
    active_choice: ActiveSelection  # the active selection, which is logged if export opens test
    warnings: list[str]


def _find_pair(inventory: Inventory, reported: StoredSelection | None, name: str | None, run_id: str | None) -> Pair:
    """Return the pair to export: the one named, or else that of the run, or else the only one.

    The pairs of the last report go before the study's others.
    """
    owners = [cell.pair for cell, run in inventory.runs.items() if run.run_id == run_id]
    if name is None and len(owners) == 1:
        name = owners[0]
    if name is None:
        described = [pair for pair in inventory.pairs if reported and pair in reported.pairs]
        names = described or list(inventory.pairs)
        if len(names) > 1:
            raise InputError(f"The study has several pairs; choose one of {listing(names, 30)} with --pair.")
        name = names[0]
    if name not in inventory.pairs:
        raise InputError("\n".join([str(unknown("pair with usable runs", name, inventory.pairs)), *inventory.left_out]))
    return inventory.pairs[name]


def _selected_now(study: Study, pair: Pair, scope: Scope | None = None) -> StoredSelection:
    """Return a new selection for the pair, made on validation among the runs in `scope`."""
    return on_validation(study, EvaluationSettings(scope or Scope(), baselines=()), only=pair.name).stored_selection()


def _with_runs_named(study: Study, pair: Pair, reported: StoredSelection, *, same_fits: bool) -> StoredSelection:
    """Return a selection of release 0.1, which names no runs, by selecting again among those it can have meant."""
    scope = reported.rule.scope
    chosen = reported.pairs[pair.name]
    if not same_fits:
        objectives = list(MEMBERS) if chosen.router == RECOMMENDED else [chosen.objective]
        seeds = reported.compared_on.seeds if pair.name in reported.compared_on.pairs else scope.seeds
        scope = Scope([pair.name], objectives, seeds)
    try:
        return replace(reported, pairs=_selected_now(study, pair, scope).pairs)
    except InputError:
        return _selected_anew(study, pair)


def _selected_anew(study: Study, pair: Pair) -> StoredSelection:
    """Warn that the last report no longer applies, and return a new selection for the pair."""
    log.warning(
        "The last report covers none of the current runs of %s, so export makes a new selection. Run evaluate again.",
        pair.name,
    )
    return _selected_now(study, pair)


def _active_selection(
    study: Study, inventory: Inventory, pair: Pair, reported: StoredSelection | None
) -> StoredSelection:
    """Return the last report's selection if it still holds for the pair, and otherwise a new one."""
    if reported is None:
        return _selected_now(study, pair)
    if pair.name not in reported.pairs:
        return _selected_anew(study, pair)
    reported_runs = set(reported.pairs[pair.name].router_runs)
    if reported_runs & {run.run_id for run in inventory.stale}:
        return _selected_anew(study, pair)
    in_scope = [run for cell, run in inventory.runs.items() if reported.rule.scope.holds(cell)]
    same_fits = fits_digest(in_scope) == reported.fits_digest
    if not same_fits:
        log.warning(
            "The study's fits have changed since the last report. Run evaluate again to choose among all of them."
        )
    if not reported_runs:
        return _with_runs_named(study, pair, reported, same_fits=same_fits)
    return reported


def _checkpoints(runs: dict[str, Run], run_ids: list[str], pair: Pair, left_out: list[str]) -> list[Checkpoint]:
    """Return the checkpoints of these runs, and refuse if any is damaged or gone."""
    lost = [run_id for run_id in run_ids if run_id not in runs]
    if lost:
        advice = "Repeat the train command, or evaluate again to choose among the remaining runs."
        message = f"The last report chose the runs {listing(lost)}, which are damaged or gone. {advice}"
        raise InputError("\n".join([message, *left_out]))
    return [Checkpoint(runs[run_id], pair) for run_id in run_ids]


def _best_of_objective(inventory: Inventory, pair: Pair, objective: str) -> SelectedRouter:
    """Return an objective's best seed on validation, from its best variant."""
    seeds = [inventory.runs[cell] for cell in inventory.select().cells(pair.name, objective)]
    if not seeds:
        present = sorted({cell.objective for cell in inventory.runs if cell.pair == pair.name})
        raise unknown(f"objective of {pair.name}", objective, present)
    best = max(seeds, key=lambda run: run.record.validation_score25)
    return SelectedRouter(objective, objective, [best.run_id], [run.run_id for run in seeds])


def _scorer(inventory: Inventory, pair: Pair, chosen: SelectedRouter, wanted: WantedRouter) -> Scorer:
    """Return the scorer that the user asked for: a run, an objective's best seed or average, or else the `chosen`."""
    runs = {run.run_id: run for cell, run in inventory.runs.items() if cell.pair == pair.name}
    if wanted.run_id is not None:
        if wanted.run_id not in runs:
            advice = "runs.csv lists each run's id. To choose by an objective's name, use --objective."
            raise InputError(f"{unknown(f'run of {pair.name}', wanted.run, runs)} {advice}")
        return head_scorer(Checkpoint(runs[wanted.run_id], pair))
    if wanted.objective is not None:
        chosen = _best_of_objective(inventory, pair, wanted.objective)
    if wanted.average:
        if len(chosen.objective_runs) < 2:
            raise InputError(f"An average needs two seeds or more of {chosen.objective} on {pair.name}.")
        seeds = _checkpoints(runs, chosen.objective_runs, pair, inventory.left_out)
        return average_scorer(average_name(chosen.objective), seeds)
    heads = _checkpoints(runs, chosen.router_runs, pair, inventory.left_out)
    if chosen.router == RECOMMENDED:
        return recommended_scorer(pair, heads)
    return head_scorer(heads[0])


def choose(study: Study, pair_name: str | None, wanted: WantedRouter, rule: OperatingRule | None) -> ChosenRouter:
    """Return the scorer to export, at its operating point. `rule` replaces that of the last report."""
    inventory = take_inventory(study, Scope())
    reported = StoredSelection.read(study)
    pair = _find_pair(inventory, reported, pair_name, wanted.run_id)
    choice = _active_selection(study, inventory, pair, reported)
    warnings: list[str] = []
    if wanted.baseline is None:
        scorer = _scorer(inventory, pair, choice.pairs[pair.name], wanted)
    else:
        scorer, warnings = _served_baseline(pair, wanted.baseline)
    active_selection = choice.active_choice
    selected_rule = choice.rule.of(scorer.name)
    if rule is not None and rule != selected_rule:
        active_selection = replace(active_selection, rule=replace(active_selection.rule, exported_operating_point=rule))
    pair_results = PairResults(pair, PairPricing.for_pair(pair, choice.cost), rule or selected_rule)
    return ChosenRouter(pair_results, pair_results.add(scorer), active_selection, warnings)
