"""Sums up the tokens and costs of a pool's training and validation rows, so that a server can estimate savings."""

from dataclasses import replace

import numpy as np

from router_heads.data.folds import TrainAndValidationRows
from router_heads.data.pool import Pool
from router_heads.deploy.document import ExportedPlan, RouterDocument
from router_heads.deploy.usage import INPUT_SIZE, BesideReference, LoggedUsage, ModelUsage, Spending
from router_heads.plans.choice import Replayer, StoredChoice
from router_heads.plans.rows import model_columns
from router_heads.protocol.prices import TOKEN_COLUMNS, TokenCounts
from router_heads.protocol.ratios import FEWEST_UNITS, RatioSample

GROUPS = 16  # of a model's calls; enough that a price's tiers apply to about the right share


class _FairRowUsage:
    """The fair rows of training and validation, with each call's tokens and its logged cost."""

    def __init__(self, pool: Pool, stored: StoredChoice) -> None:
        split = TrainAndValidationRows(pool, "open")
        self.replayer = Replayer.of_split(stored, pool, split)
        self.rows = self.replayer.rows
        positions = self.rows.positions
        self._tokens = np.array([model_columns(pool, split, name, np.nan)[positions] for name in TOKEN_COLUMNS])
        self._costs = model_columns(pool, split, "cost", np.nan)[positions]
        self._reference = stored.choice.reference

    def _counted(self, model: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's counts as `(kinds, rows)`, and flags for the rows that have an input and an output."""
        tokens = self._tokens[:, :, self.rows.models.index(model)]
        return tokens, ~np.isnan(tokens[:2]).any(axis=0)

    def beside_reference(self, model: str, among: np.ndarray) -> BesideReference | None:
        """Return a model's tokens beside the reference's on the rows that `among` flags; None if those are too few."""
        tokens, is_counted = self._counted(model)
        reference_tokens, is_reference_counted = self._counted(self._reference)
        used = among & is_counted & is_reference_counted
        conversations = np.unique(self.rows.turns.conversations[used], return_inverse=True)[1]
        both_counts = [TokenCounts(*np.nan_to_num(counts[:, used])) for counts in (tokens, reference_tokens)]
        inputs = RatioSample.of(*(np.bincount(conversations, INPUT_SIZE.of_counts(counts)) for counts in both_counts))
        outputs = RatioSample.of(*(np.bincount(conversations, np.asarray(counts.output)) for counts in both_counts))
        return BesideReference(inputs, outputs) if inputs.units >= FEWEST_UNITS and inputs.x and outputs.x else None

    def of_model(self, model: str) -> ModelUsage | None:
        """Return a model's mean cost and token counts, or None if none of its calls has both."""
        tokens, is_counted = self._counted(model)
        costs = self._costs[:, self.rows.models.index(model)]
        is_counted &= ~np.isnan(costs)
        if not is_counted.any():
            return None
        tokens = tokens[:, is_counted]
        # A kind of token that the log never counts stays None, and does not become 0.
        is_stated = ~np.isnan(tokens).all(axis=1)
        groups = np.array_split(np.argsort(tokens[0], kind="stable"), min(GROUPS, is_counted.sum()))
        means = [np.nan_to_num(tokens[:, group]).mean(axis=1).tolist() for group in groups]
        unstated = {name: None for name, stated in zip(TokenCounts._fields, is_stated, strict=True) if not stated}
        calls = [TokenCounts(*mean)._replace(**unstated) for mean in means]
        return ModelUsage(
            float(costs[is_counted].mean()), calls, self.beside_reference(model, np.ones_like(is_counted))
        )

    def with_spending(self, exported: ExportedPlan) -> ExportedPlan:
        """Return the plan with what it spends on each model. In conversations, its `last_share` is per decision."""
        replayed = self.replayer(exported.plan)
        answered_by = replayed.paths.answered_by
        spending = {
            model: Spending(float(costs.mean()), self.beside_reference(model, answered_by == index))
            for index, (model, costs) in enumerate(zip(exported.plan.models, replayed.model_costs.T, strict=True))
        }
        exported = replace(exported, spending=spending)
        if not self.rows.turns.exist:
            return exported
        # Drift counts decisions, and the search counted turns.
        is_last = answered_by[self.rows.turns.decides] == len(exported.plan.models) - 1
        return replace(exported, last_share=float(is_last.mean()))


def with_usage(document: RouterDocument, pool: Pool, stored: StoredChoice) -> RouterDocument:
    """Return the document with what its models and plans used on the training and validation rows."""
    usage = _FairRowUsage(pool, stored)
    models = {model: usage.of_model(model) for model in pool.model_names}
    counted = {model: model_usage for model, model_usage in models.items() if model_usage}
    return replace(
        document,
        active=usage.with_spending(document.active),
        plans=list(map(usage.with_spending, document.plans)),
        proven_plans=document.proven_plans and list(map(usage.with_spending, document.proven_plans)),
        usage=LoggedUsage(usage.rows.turns.exist, counted),
    )
