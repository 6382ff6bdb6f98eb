"""A study's evaluation, in two steps: everything that validation decides, and then test."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace

from router_heads.errors import unknown
from router_heads.protocol.selection import Cell, Selection
from router_heads.protocol.thresholds import OperatingRule
from router_heads.studies.baselines import OPTIONAL, baseline_scorers
from router_heads.studies.inventory import Inventory, Scope, take_inventory
from router_heads.studies.pair_results import CostSettings, PairPricing, PairResults, RouterSeeds, ScorerResult
from router_heads.studies.scorers import (
    RECOMMENDED,
    RECOMMENDED_RULE,
    Checkpoint,
    average_scorer,
    control_scorers,
    head_scorer,
    recommended_scorer,
)
from router_heads.studies.selection import (
    ActiveSelection,
    ComparedOn,
    Rules,
    SelectedRouter,
    StoredSelection,
    fits_digest,
)
from router_heads.training.runs.recipe import MEMBERS
from router_heads.training.runs.study import AccessHistory, Study, access_history


@dataclass(frozen=True)
class EvaluationSettings:
    """All that is fixed before test is opened."""

    scope: Scope = field(default_factory=Scope)
    rule: OperatingRule | None = None  # None means the published rule, and `RECOMMENDED_RULE` for that router
    cost: CostSettings = field(default_factory=CostSettings)
    baselines: Collection[str] = OPTIONAL


@dataclass
class StudyResults:
    """The evaluation of a study of pairs. `split` is the latest one that has been opened."""

    study: Study
    settings: EvaluationSettings
    inventory: Inventory
    selection: Selection
    pairs: dict[str, PairResults] = field(default_factory=dict)
    heads: dict[Cell, ScorerResult] = field(default_factory=dict)
    split: str = "validation"

    @property
    def rule(self) -> OperatingRule:
        return self.settings.rule or OperatingRule()

    def active_choice(self) -> ActiveSelection:
        """Return the active selection, which is logged with each opening of test."""
        runs = self.inventory.runs.values()
        scope = Scope(**{name: sorted(values) for name, values in asdict(self.settings.scope).items()})
        rules = Rules(scope, self.rule)
        if any(cell.objective in MEMBERS for cell in self.inventory.runs):
            rules = replace(rules, recommended_operating_point=self.settings.rule or RECOMMENDED_RULE)
        if self.rule.rule == "max_cost" and self.settings.cost != CostSettings():
            rules = replace(rules, cost=self.settings.cost)
        return ActiveSelection(self.selection.selected, len(runs), fits_digest(runs), rules)

    def _run_ids(self, pair: str, objectives: Iterable[str]) -> list[str]:
        """Return the ids of the runs that represent these objectives on a pair, for every seed."""
        cells = (cell for objective in objectives for cell in self.selection.cells(pair, objective))
        return [self.inventory.runs[cell].run_id for cell in cells]

    def stored_selection(self) -> StoredSelection:
        """Return the contents of `selection.json`, which name the runs of each pair's router."""
        pairs = {}
        for name, pair_results in self.pairs.items():
            if pair_results.featured == RECOMMENDED:
                router_runs = self._run_ids(name, MEMBERS)
            else:
                router_runs = [pair_results.router.results[0].scorer.checkpoints[0].run.run_id]
            pairs[name] = SelectedRouter(
                pair_results.objective,
                pair_results.featured,
                router_runs,
                self._run_ids(name, [pair_results.objective]),
            )
        grid = self.selection.grid
        compared = ComparedOn(list(grid.pairs), list(grid.objectives), list(grid.seeds))
        return StoredSelection(**vars(self.active_choice()), compared_on=compared, pairs=pairs, cost=self.settings.cost)

    def write_selection(self) -> None:
        self.stored_selection().write(self.study)

    def access(self) -> AccessHistory:
        """Return the history of the openings of these pairs' test rows."""
        pairs = [pair_results.pair for pair_results in self.pairs.values()]
        watched = {"fits_digest": "the fits", "rule": "the rule or the filters", "selected": "the selected objective"}
        return access_history(self.study, pairs, self.active_choice(), watched, "neither the fits nor the rule changed")

    def open_test(self) -> None:
        """Open each pair's test split, log the opening, and apply the validation thresholds to it."""
        for pair_results in self.pairs.values():
            pair_results.carry_to(
                pair_results.pair.open_test(
                    lambda pair: self.study.log_test_opening(pair, "evaluate", self.active_choice())
                )
            )
        self.split = "test"


def average_name(objective: str) -> str:
    """Return the name of the router that averages an objective's seeds."""
    return f"{objective} (average)"


def _add_heads(results: StudyResults, pair_results: PairResults) -> None:
    """Score each of the pair's runs and its controls, and add a router for each objective."""
    pair = pair_results.pair
    cells = [cell for cell in results.inventory.runs if cell.pair == pair.name]
    for cell in cells:
        checkpoint = Checkpoint(results.inventory.runs[cell], pair)
        results.heads[cell] = pair_results.add(head_scorer(checkpoint))
        for control in control_scorers(checkpoint):
            pair_results.add(control)
    for objective in sorted({cell.objective for cell in cells}):
        seeds = [results.heads[cell] for cell in results.selection.cells(pair.name, objective)]
        pair_results.routers[objective] = RouterSeeds.of(objective, seeds)


def _checkpoints(results: StudyResults, pair: str, objectives: Iterable[str]) -> list[Checkpoint]:
    """Return the checkpoints that represent these objectives on a pair, for every seed."""
    cells = [cell for objective in objectives for cell in results.selection.cells(pair, objective)]
    return [results.heads[cell].scorer.checkpoints[0] for cell in cells]


def _add_average_and_baselines(results: StudyResults, pair_results: PairResults) -> None:
    """Add the baselines and, if the pair's objective has several seeds, the average of those seeds."""
    checkpoints = _checkpoints(results, pair_results.pair.name, [pair_results.objective])
    scorers = baseline_scorers(pair_results.pair, results.settings.baselines)
    if len(checkpoints) > 1:
        scorers.insert(0, average_scorer(average_name(pair_results.objective), checkpoints))
    by_name: dict[str, list[ScorerResult]] = {}
    for scorer in scorers:
        by_name.setdefault(scorer.name, []).append(pair_results.add(scorer))
    for name, members in by_name.items():
        pair_results.routers[name] = RouterSeeds.of(name, members)


def _add_recommended(results: StudyResults, pair_results: PairResults) -> None:
    """Add the recommended router, if every head of the recipe has finished. The verdict is then about this router."""
    pair = pair_results.pair
    unfinished = results.inventory.expected - results.inventory.runs.keys()
    if any(cell.pair == pair.name and cell.objective in MEMBERS for cell in unfinished):
        return
    if not MEMBERS.keys() <= pair_results.routers.keys():
        return
    scorer = recommended_scorer(pair, _checkpoints(results, pair.name, MEMBERS))
    result = pair_results.add(scorer, results.settings.rule or RECOMMENDED_RULE)
    pair_results.routers[RECOMMENDED] = RouterSeeds(RECOMMENDED, [result])
    pair_results.featured = RECOMMENDED


def _add_pair(results: StudyResults, name: str) -> None:
    """Score all routers of one pair on validation, and add them to the results."""
    pair = results.inventory.pairs[name]
    objective = results.selection.objective_for(name)
    pricing = PairPricing.for_pair(pair, results.settings.cost)
    pair_results = PairResults(pair, pricing, results.rule, objective=objective, featured=objective)
    results.pairs[name] = pair_results
    _add_heads(results, pair_results)
    _add_average_and_baselines(results, pair_results)
    _add_recommended(results, pair_results)


def on_validation(study: Study, settings: EvaluationSettings, only: str | None = None) -> StudyResults:
    """Select an objective and score every router on validation, without opening test.

    Selection always reads the whole scope. `only` limits the scoring to one pair.
    """
    inventory = take_inventory(study, settings.scope)
    results = StudyResults(study, settings, inventory, inventory.select())
    if only is not None and only not in inventory.pairs:
        raise unknown("pair with usable runs", only, inventory.pairs)
    for name in inventory.pairs if only is None else [only]:
        _add_pair(results, name)
    return results
