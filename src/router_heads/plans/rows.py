"""A split of a pool as arrays, with only the inputs that production will have, and what its calls are charged."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from router_heads.data.manifest import CACHE_SAVING, FAIR, SECONDS, UNUSABLE
from router_heads.data.pool import Pool, Split, flags, unit_names
from router_heads.data.priced_rows import model_costs
from router_heads.errors import listing, unknown
from router_heads.features.branches import DERIVED, STORED, known_after
from router_heads.features.kinds.answer import Answer, lacks_logprob
from router_heads.plans.known import LOT, Columns, LotSource, lots_of, take
from router_heads.plans.turns import RowTurns
from router_heads.protocol.cost import CALLS, Costs

INPUTS = (*(branch for branch in (*STORED, *DERIVED) if not known_after(branch)), *Answer.arguments)
MOST_MISSING_LOGPROBS = 0.1  # the share of a model's answers that may lack one; a cascade escalates those
_SIMPLEST_FIRST = ("length", "category")
_RAW_COLUMNS = {"text": "text", "image": "image_0_key"}
_BY_ROW_AND_MODEL = ("outcomes", "costs", "passed_over_costs", "cache_savings", "unusable", "seconds")
PRICED = "priced"
UNPRICED = "unpriced"
HOW_TO_PRICE = "Give costs with a column `cost`, --cost COLUMN or --prices FILE."


@dataclass(frozen=True)
class PoolRows:
    """Some rows of a pool as arrays: their inputs, and each model's outcome, cost, time and answer."""

    models: list[str]
    outcomes: np.ndarray  # (rows, models)
    costs: np.ndarray  # (rows, models)
    inputs: Columns  # by branch, with `LOT`, which is a repeatable random draw from a hash of the input
    answers: dict[str, Columns]  # of the models that have any
    units: np.ndarray  # equal for duplicate inputs and within a group
    positions: np.ndarray  # in the split
    drawn: np.ndarray  # flags the rows that were drawn for the fair sample
    turns: RowTurns
    # These are (rows, models) too.
    passed_over_costs: np.ndarray  # of a call whose answer is not kept; a cascade makes none on a later turn
    cache_savings: np.ndarray  # how much more a call costs with an empty cache; 0 where that is unknown
    unusable: np.ndarray  # flags the answers that are plainly unusable
    seconds: np.ndarray  # that each call took; NaN where that is unknown

    @classmethod
    def of_arrays(cls, inputs: Columns, outcomes: np.ndarray, units: np.ndarray) -> "PoolRows":
        """Return rows of which only the inputs and the outcomes are known. The models are named by their positions."""
        count, models = outcomes.shape
        zeros = np.zeros(outcomes.shape)
        return cls(
            models=list(map(str, range(models))),
            outcomes=outcomes,
            costs=zeros,
            inputs=inputs,
            answers={},
            units=np.unique(units, return_inverse=True)[1],
            positions=np.arange(count),
            drawn=np.ones(count, dtype=bool),
            turns=RowTurns.alone(count),
            passed_over_costs=zeros,
            cache_savings=zeros,
            unusable=zeros.astype(bool),
            seconds=np.full(outcomes.shape, np.nan),
        )

    def __len__(self) -> int:
        return len(self.units)

    def take(self, rows: np.ndarray) -> "PoolRows":
        """Return the rows at these positions, with their units numbered anew."""
        return replace(
            self,
            **{name: getattr(self, name)[rows] for name in _BY_ROW_AND_MODEL},
            turns=self.turns.take(rows),
            inputs=take(self.inputs, rows),
            answers={model: take(parts, rows) for model, parts in self.answers.items()},
            units=np.unique(self.units[rows], return_inverse=True)[1],
            positions=self.positions[rows],
            drawn=self.drawn[rows],
        )

    def of_models(self, models: list[str]) -> "PoolRows":
        """Return the rows with only these models, in this order. A row that was not fair does not become so."""
        columns = [self.models.index(model) for model in models]
        answers = {model: parts for model, parts in self.answers.items() if model in models}
        arrays = {name: getattr(self, name)[:, columns] for name in _BY_ROW_AND_MODEL}
        return replace(self, models=models, answers=answers, drawn=self.fair, **arrays)

    def escalated_to(self, reference: str) -> "PoolRows":
        """Return the rows as they are served if the reference takes over from a model whose answer is unusable.

        That turn pays for both calls, the second with a cold cache. The reference then keeps the turns that follow
        the same decision.
        """
        outcomes = self.outcomes.copy()
        costs = self.costs.copy()
        seconds = self.seconds.copy()
        reference_savings = self.cache_savings[:, [self.models.index(reference)]]
        for index, model in enumerate(self.models):
            if model == reference or not self.unusable[:, index].any():
                continue
            escalates, has_escalated = self.turns.since_first(self.unusable[:, index])
            lost_cache = self.turns.lost_caches(has_escalated[:, None], reference_savings)
            outcomes[has_escalated, index] = self.outcome(reference)[has_escalated]
            escalated_costs = self.cost(reference) + lost_cache + escalates * self.cost(model)
            costs[has_escalated, index] = escalated_costs[has_escalated]
            both_calls = self.time(reference) + np.where(escalates, self.time(model), 0)
            seconds[has_escalated, index] = both_calls[has_escalated]
        return replace(self, outcomes=outcomes, costs=costs, seconds=seconds)

    def missing_share(self, model: str, role: str) -> float:
        """Return the share of the model's answers for which the log lacks this part."""
        answers = take(self.answers[model], self.ran([model]))
        is_missing = lacks_logprob(answers) if role == "logprob" else answers[role] == ""
        return float(np.mean(is_missing))

    def with_logged_parts(self) -> "PoolRows":
        """Return the rows without each part of a model's answers that was not logged, so that no plan needs it.

        A column may be there for other models' sake. Where many log-probabilities are missing, the gaps tell how the
        log was made, which a plan must not learn from.
        """
        answers: dict[str, Columns] = {}
        for model, parts in self.answers.items():
            logged = {}
            for role, values in parts.items():
                missing = self.missing_share(model, role)
                if missing <= MOST_MISSING_LOGPROBS or (role != "logprob" and missing < 1):
                    logged[role] = values
            if logged:
                answers[model] = logged
        return replace(self, answers=answers)

    def ran(self, models: Sequence[str]) -> np.ndarray:
        """Flag the rows on which each of these models has an outcome."""
        return np.asarray(~np.isnan(self.outcomes[:, [self.models.index(model) for model in models]]).any(axis=1))

    @property
    def fair(self) -> np.ndarray:
        """Flags for the rows that may choose and test: those that were drawn, and that every model answered."""
        return np.asarray(self.drawn & self.ran(self.models))

    def outcome(self, model: str) -> np.ndarray:
        return self.outcomes[:, self.models.index(model)]

    def cost(self, model: str) -> np.ndarray:
        return self.costs[:, self.models.index(model)]

    def time(self, model: str) -> np.ndarray:
        """Return the seconds that the model's call took on each row, with NaN where that is unknown."""
        return self.seconds[:, self.models.index(model)]

    def passed_over_cost(self, model: str) -> np.ndarray:
        """Return what the model costs on each row if its answer is not kept. That is 0 on a later turn."""
        return self.passed_over_costs[:, self.models.index(model)]


def left_out(without: Collection[str]) -> set[str]:
    """Return the inputs that `--without` leaves out, and refuse an unknown name. A text's length goes with the text."""
    for name in without:
        if name not in INPUTS:
            raise unknown("input", name, INPUTS)
    return {*without, "length"} if "text" in without else set(without)


def usable_branches(pool: Pool, without: Collection[str]) -> list[str]:
    """Return the pool's branches that `--without` leaves in, with the length and the category first."""
    present = dict.fromkeys([*(name for name in _SIMPLEST_FIRST if name in pool.derived_branches), *pool.branches])
    return [name for name in present if name not in left_out(without)]


def lot_source(pool: Pool, without: Collection[str]) -> LotSource | None:
    """Return what to hash for an input's lot: the raw text or image, or else a stored branch, or else None."""
    stored = [name for name in usable_branches(pool, without) if name in pool.branches]
    for name, column in _RAW_COLUMNS.items():
        if name in stored and pool.validation.raw_column(column) is not None:
            return LotSource(name, is_raw=True)
    return LotSource(stored[0], is_raw=False) if stored else None


def _lots(split: Split, source: LotSource | None) -> np.ndarray:
    """Return each row's lot, or zeros if there is nothing to hash."""
    if source is None:
        return np.zeros(len(split))
    if source.is_raw:
        return lots_of(np.asarray(split.raw_column(_RAW_COLUMNS[source.branch])))
    return lots_of(split.features(source.branch))


def model_columns(pool: Pool, split: Split, name: str, absent: float) -> np.ndarray:
    """Return a column of each model as `(rows, models)`, with the value `absent` for a model that lacks it."""
    columns = [split.column(f"{name}_{index}") for index in range(len(pool.models))]
    return np.column_stack([np.full(len(split), absent) if column is None else column for column in columns])


def read_rows(pool: Pool, split: Split, without: Collection[str]) -> PoolRows:
    """Return the rows of a split. Each has the answers of the turn at which a plan decides for it."""
    turns = RowTurns.of(split)
    deciding = turns.deciding_rows if turns.exist else slice(None)
    answers = {}
    for index, model in enumerate(pool.model_names):
        roles = [role for role in Answer.arguments if f"{role}_{index}" in pool.columns and role not in without]
        if roles:
            answers[model] = {role: np.asarray(split.column(f"{role}_{index}"))[deciding] for role in roles}
    inputs = {branch: split.features(branch) for branch in usable_branches(pool, without)}
    inputs[LOT] = _lots(split, lot_source(pool, without))
    costs = model_costs(pool, split)
    return PoolRows(
        models=pool.model_names,
        outcomes=pool.outcomes(split).astype(np.float64),
        costs=costs,
        inputs=inputs,
        answers=dict(answers),
        units=pd.factorize(unit_names(split), sort=True)[0],
        positions=np.arange(len(split)),
        drawn=flags(split, FAIR),
        turns=turns,
        passed_over_costs=costs * turns.decides[:, None],
        cache_savings=np.nan_to_num(model_columns(pool, split, CACHE_SAVING, 0.0)),
        unusable=model_columns(pool, split, UNUSABLE, False),
        seconds=model_columns(pool, split, SECONDS, np.nan),
    )


@dataclass(frozen=True)
class PlanPricing:
    """How plans' costs are counted: by the pool's costs, by calls to the reference, or not at all.

    Without costs, two models are compared by the calls to the reference, and more by their quality alone.
    """

    kind: str  # `PRICED`, `CALLS` or `UNPRICED`
    unit: str | None
    encoder: float = 0.0
    head: float = 0.0
    note: str | None = None

    @classmethod
    def of(cls, pool: Pool, reference: str) -> "PlanPricing":
        """Return the pricing that the pool's costs allow, with a note for the user if any model lacks a cost."""
        lacking = [model.name for model in pool.models if model.cost is None]
        if not lacking:
            ((unit, parts),) = pool.about.costs.items()
            return cls(PRICED, unit, parts["encoder"], parts["head"])
        cause = "The log has no costs" if len(lacking) == len(pool.models) else f"{listing(lacking)} has no cost"
        if len(pool.models) == 2:
            return cls(
                CALLS, CALLS, note=f"{cause}, so plans are compared by their calls to {reference}. {HOW_TO_PRICE}"
            )
        return cls(
            UNPRICED, None, note=f"{cause}, so the plan is chosen by quality alone, with no saving. {HOW_TO_PRICE}"
        )

    def applied(self, rows: PoolRows, reference: str) -> PoolRows:
        """Return the rows with the costs that plans are compared by.

        Under `CALLS` the reference costs 1 and the other model 0, and under `UNPRICED` every model costs 0.
        """
        if self.kind == PRICED:
            return rows
        is_charged = [self.kind == CALLS and model == reference for model in rows.models]
        costs = np.tile(np.array(is_charged, dtype=float), (len(rows), 1))
        passed_over_costs = costs * rows.turns.decides[:, None]
        return replace(rows, costs=costs, passed_over_costs=passed_over_costs, cache_savings=np.zeros_like(costs))

    def overhead(self, branches: Collection[str], *, predicts: bool) -> float:
        """Return what deciding costs an input, for a plan that reads these branches and may consult the predictor."""
        return Costs(encoder=self.encoder, head=self.head).of_router(branches, heads=predicts).overhead
