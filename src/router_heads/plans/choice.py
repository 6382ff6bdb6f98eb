"""The plans that the search chose, as they are written down before test is opened, and replayed on stored rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.manifest import SECONDS
from router_heads.data.pool import Pool, Split
from router_heads.errors import InputError
from router_heads.plans.graph import Graph, Heads, branches_behind
from router_heads.plans.known import HEADS, LOT, Columns, LotSource
from router_heads.plans.plan import Needs, Paths, Plan, replay
from router_heads.plans.predictor import FittedPredictor
from router_heads.plans.rows import PlanPricing, PoolRows, model_columns, read_rows
from router_heads.plans.settings import SearchSettings
from router_heads.plans.version_1 import migrated_choice, plan_as_version_1, predictor_as_version_1
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json, optional
from router_heads.training.runs.study import Study

DOCUMENT = "choice.json"
GRAPH = "heads.onnx"
CHOICE_FORMAT = Format("router-heads choice of plans", 2, "Repeat the auto or search command.", {1: migrated_choice})


@dataclass(frozen=True)
class ChosenPlan:
    """The plan of one tolerance, with its figures out of fold."""

    within: float
    plan: Plan
    difference: float  # its quality minus the reference's
    error: float  # the standard error of that
    cost: float
    last_share: float  # the share of the inputs that its last model answers


@dataclass(frozen=True)
class SingleModel:
    """A model's mean quality and cost alone, on the training and validation rows."""

    quality: float
    cost: float


@dataclass(frozen=True)
class PlanChoice:
    """The stored result of a search: the plan of each tolerance, and the fitted predictor that the plans consult."""

    pool: str
    pool_digest: str  # of all that the search read of it
    runs: list[str]  # the ids of the direct router's runs that it read
    settings: SearchSettings
    reference: str
    pricing: PlanPricing
    singles: dict[str, SingleModel]
    chosen: list[ChosenPlan]  # from the strictest tolerance
    best_direct: Plan | None  # by predicted quality alone, for `router_gap_closed`
    candidates: int
    rows: int
    units: int  # sets of duplicate inputs, or groups
    notes: list[str]
    warnings: list[str]
    lot: LotSource | None
    heads: Heads | None
    predictor: FittedPredictor
    objective: str | None = optional()  # whose trained heads the search was offered; release 0.2 did not record it
    proven: list[ChosenPlan] | None = optional()  # for the same tolerances; release 0.2 found none
    for_budget: ChosenPlan | None = optional()  # the best for `settings.budget`, if there is one
    predictor_source: str | None = optional()  # a digest, if the predictor is a user's class

    def at(self, within: float, *, proven: bool = False) -> ChosenPlan:
        """Return the plan that was chosen for this tolerance in points, or with `proven` the proven one."""
        plans = (self.proven or []) if proven else self.chosen
        return next(chosen for chosen in plans if chosen.within == within)

    @property
    def active(self) -> ChosenPlan:
        """The plan that the settings make active: the one for the budget, or else for the user's tolerance."""
        return self.for_budget or self.at(self.settings.within, proven=self.settings.proven)

    @property
    def all_plans(self) -> list[Plan]:
        """Every plan that an export holds."""
        return [chosen.plan for chosen in (*self.chosen, *(self.proven or []), self.active)]

    def branches(self, plan: Plan) -> set[str]:
        """Return the branches that the plan reads."""
        return branches_behind(plan.sources(self.predictor), self.heads)

    def needs(self, plan: Plan) -> Needs:
        """Return the inputs and the parts of answers that a caller must give the plan."""
        return plan.needs(self.predictor, self.heads, self.lot)

    def predicted_by(self, plan: Plan) -> str | None:
        """Return in words what makes the plan's predictions, or None if it makes none."""
        if not plan.stages:
            return None
        sources = plan.sources(self.predictor)
        read = sorted(sources - {HEADS})
        if plan.answers_read:
            read.append("answers")
        method = self.predictor.words(read)
        objective = f" with the objective {self.objective}" if self.objective else ""
        if HEADS in sources:
            return f"neural heads that were trained{objective}, weighed by {method}"
        if self.runs:
            return f"{method}, and not from the neural heads that were trained{objective}, which added nothing"
        return method

    def overhead(self, plan: Plan) -> float:
        """Return what the plan's encoder and predictor cost for one decision."""
        return self.pricing.overhead(self.branches(plan), predicts=bool(plan.stages))


@dataclass(frozen=True)
class ActivePlan:
    """The active plan in words and a digest of the choice, which are logged with each opening of test."""

    selected: str
    choice_digest: str


@dataclass(frozen=True)
class StoredChoice:
    """A choice together with the graph of its trained heads, as its folder holds them."""

    choice: PlanChoice
    graph: Graph | None  # None if the choice has no heads

    @property
    def active_choice(self) -> ActivePlan:
        """The record of this choice that is logged when test is opened."""
        choice = self.choice
        # The digest covers only what decides, so that a unit's name or a note may change without spoiling the test.
        # It is in the layout of version 1, whose digests appear in stored logs of openings.
        plans = [(chosen.within, plan_as_version_1(chosen.plan)) for chosen in choice.chosen]
        predictor = predictor_as_version_1(choice.predictor)
        deciding = [choice.reference, choice.settings.within, plans, choice.lot, choice.heads, predictor]
        if choice.settings.escalate_unusable:
            deciding.append("escalates unusable answers")
        if choice.proven:  # test shows both kinds of plan, so it does not matter which of them is active
            deciding.append([plan_as_version_1(chosen.plan) for chosen in choice.proven])
        if choice.for_budget:
            deciding.append(plan_as_version_1(choice.for_budget.plan))
        return ActivePlan(choice.active.plan.words, digest(as_json(deciding)))

    def write(self, folder: Path) -> None:
        """Write the choice and its graph to the folder, in place of any earlier one."""
        with building(folder, replacing=(DOCUMENT, GRAPH)) as private:
            if self.graph:
                (private / GRAPH).write_bytes(self.graph.content)
            CHOICE_FORMAT.write(private / DOCUMENT, self.choice)

    @classmethod
    def read(cls, folder: Path) -> "StoredChoice":
        """Load the choice in a folder, and check its graph against the stored digest."""
        choice = CHOICE_FORMAT.load(folder / DOCUMENT, PlanChoice)
        if choice.heads is None:
            return cls(choice, None)
        return cls(choice, Graph(verified(folder / GRAPH, choice.heads.digest, CHOICE_FORMAT.remedy).read_bytes()))


def pool_digest(pool: Pool, settings: SearchSettings) -> str:
    """Return a digest of all that a search with these settings reads of the pool."""
    contents = [pool.fingerprint, [(model.name, model.cost) for model in pool.models], pool.about.costs]
    if settings.max_seconds is not None:
        contents.append(digest(model_columns(pool, TrainAndValidationRows(pool, "open"), SECONDS, np.nan).tobytes()))
    return digest(contents)


def pool_folder(study: Study, pool: str) -> Path:
    return study.folder / "pools" / pool


def choice_folder(study: Study, pool: str) -> Path:
    return pool_folder(study, pool) / "choice"


def searched_pools(study: Study) -> list[str]:
    """Return the names of the study's pools that have a stored choice."""
    return sorted(path.parents[1].name for path in study.folder.glob(f"pools/*/choice/{DOCUMENT}"))


@dataclass(frozen=True)
class Replayed:
    """What a plan did on each row: its calls, and their quality, cost and time."""

    paths: Paths
    qualities: np.ndarray  # (rows,)
    costs: np.ndarray  # (rows,), with the plan's overhead
    model_costs: np.ndarray  # (rows, the plan's models), of the calls as the log has them
    lost_caches: np.ndarray  # (rows,): the part of `costs` that changes of model add to those
    seconds: np.ndarray  # (rows,), of the calls; NaN where that is unknown


class Replayer:
    """Replays the plans of a stored choice on the fair rows of one split. Call it with a plan."""

    def __init__(self, stored: StoredChoice, rows: PoolRows) -> None:
        choice = stored.choice
        self.choice = choice
        if choice.heads and stored.graph:
            rows = replace(rows, inputs={**rows.inputs, HEADS: choice.heads.outputs_for(stored.graph, rows.inputs)})
        self.rows = rows
        self._replayed: dict[str, Replayed] = {}  # several tolerances may share a plan

    @classmethod
    def of_split(cls, stored: StoredChoice, pool: Pool, split: Split) -> "Replayer":
        """Return a replayer of the split's fair rows, priced and escalated as they were in the search."""
        choice = stored.choice
        rows = read_rows(pool, split, choice.settings.without)
        if not rows.fair.any():
            raise InputError(f"No {split.name} row of {pool.name!r} is fair and has every model's outcome.")
        rows = choice.pricing.applied(rows.take(np.flatnonzero(rows.fair)), choice.reference)
        return cls(stored, rows.escalated_to(choice.reference) if choice.settings.escalate_unusable else rows)

    def __call__(self, plan: Plan) -> Replayed:
        """Return what the plan does on each row. Each plan is replayed only once."""
        key = repr(plan)
        if key not in self._replayed:
            self._replayed[key] = self._replay(plan)
        return self._replayed[key]

    def _replay(self, plan: Plan) -> Replayed:
        """Replay the plan. As in a deployment, it is given only the inputs and the parts of answers that it names."""
        rows = self.rows
        predictor = self.choice.predictor
        inputs = {name: rows.inputs[name] for name in (LOT, *plan.sources(predictor))}

        def ask(model: str, positions: np.ndarray) -> Columns:
            return {part: rows.answers[model][part][positions] for part in plan.answer_parts(predictor, model)}

        paths = replay(plan, predictor, inputs, ask)
        plan_rows = rows.of_models(plan.models)
        decides = rows.turns.decides
        paths = paths.kept_on(~decides)
        is_kept = paths.answered_by[:, None] == np.arange(len(plan.models))
        model_costs = np.where(is_kept, plan_rows.costs, plan_rows.passed_over_costs) * paths.called
        lost_caches = rows.turns.lost_caches(paths.called, plan_rows.cache_savings)
        costs = model_costs.sum(axis=1) + lost_caches + decides * self.choice.overhead(plan)
        seconds = np.where(paths.called, plan_rows.seconds, 0).sum(axis=1)
        return Replayed(paths, plan_rows.outcomes[is_kept], costs, model_costs, lost_caches, seconds)
