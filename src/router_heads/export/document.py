"""All that a deployment knows about a router, with the checks that its graph decides as evaluation does."""

from dataclasses import asdict
from typing import Any

import numpy as np

from router_heads.deploy.document import About, Agreement, Budget, Claim, Measured, RouterDocument, RunName
from router_heads.errors import InputError
from router_heads.evaluation.pair_results import PairResults, Result
from router_heads.export.tracing import graph_scores, input_widths, trace_scorer
from router_heads.pairs.stored import Split
from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.outcomes import TIE, Outcomes
from router_heads.protocol.policies import Policy, policy_curve, with_slack

MOST_ROUND_OFF = 1e-3  # of the scores' size; more is a faulty graph
LEAST_ROUND_OFF = 2e-7  # float32's step, for inputs that were stored in it


class Export:
    def __init__(self, part: PairResults, result: Result) -> None:
        self.part, self.pair, self.result = part, part.pair, result
        self.graph, self.widths = trace_scorer(result.scorer), input_widths(result.scorer)
        self.measured: dict[str, Measured] = {}
        self.agreement: dict[str, Agreement] = {}
        self.warnings = list(self.pair.warnings)
        self.guarantee: Claim | None = None
        exact, traced = self._both_scores(self.pair.validation)
        self.ascending, self.validation_scores = np.sort(exact), traced
        self.round_off = max(2 * float(np.abs(exact - traced).max()), LEAST_ROUND_OFF)
        self.policies = [with_slack(policy, self.ascending, self.round_off) for policy in result.transfer.policies]
        self.set_budget(result.transfer.budget, f"{result.rule} on validation")

    def scores(self, split: Split) -> np.ndarray:
        return graph_scores(self.graph, split, list(self.widths))

    def _both_scores(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        exact, traced = self.result.scorer.score(split), self.scores(split)
        if not (error := np.abs(exact - traced).max()) <= MOST_ROUND_OFF * max(1.0, np.abs(exact).max()):
            raise InputError(
                f"The graph's scores differ from evaluation's by {error:.3g} on {split.name}. A row's score must "
                "depend on that row alone, through torch operations."
            )
        return exact, traced

    def set_budget(self, budget: int, chosen_as: str) -> None:
        self.policy, self.budget, self.chosen_as = self.policies[budget], budget, chosen_as

    def set_guarantee(self, guarantee: Guarantee, scores: np.ndarray, outcomes: Outcomes | None) -> None:
        """Of the policies that keep the claim, the cheapest for an accuracy claim, or else the best on validation."""
        policies = self.policies
        if outcomes is None:
            cap = with_slack(guarantee.call_cap(scores), np.sort(scores), self.round_off)
            stricter = [p for p in policies[1:] if p.threshold is not None and p.threshold > (cap.threshold or 0)]
            allowed = [policies[0], *stricter, cap]
        else:
            allowed = [policies[budget] for budget in guarantee.certified(policies, scores, outcomes)]
        curve = policy_curve(self.validation_scores, self.pair.validation.outcomes, allowed)
        index = 0 if guarantee.kind == "accuracy" else int((curve.metric >= curve.metric.max() - TIE).argmax())
        self.policy, self.budget = allowed[index], int(np.ceil(100 * curve.call[index] - 1e-9))
        self.chosen_as = f"the {'cheapest' if guarantee.kind == 'accuracy' else 'best'} policy that keeps the guarantee"
        self.guarantee = Claim(**asdict(guarantee), statement=str(guarantee), rows=len(scores))

    def _figures(self, split: Split, scores: np.ndarray, policies: list[Policy]) -> list[dict[str, Any]]:
        curve, costs = (
            policy_curve(scores, split.outcomes, policies, self.part.pricing.row_costs(split)),
            self.result.costs,
        )
        cost = costs.per_input(curve.call, curve.spend) if costs else [None] * len(policies)
        return [
            dict(zip(("call", "metric", "cost"), row, strict=True))
            for row in zip(curve.call, curve.metric, cost, strict=True)
        ]

    def check_on(self, split: Split) -> None:
        """Measure the policy, and count the rows that any budget decides otherwise than evaluation."""
        exact, traced = self._both_scores(split)
        differing = np.zeros(len(split), dtype=bool)
        for fitted, exported in zip(self.result.transfer.policies, self.policies, strict=True):
            differing |= fitted.calls(exact) != exported.calls(traced)
        self.agreement[split.name] = Agreement(len(split), int(differing.sum()))
        alone = {"small": split.outcomes.metric(False), "large": split.outcomes.metric(True)}
        self.measured[split.name] = Measured(**self._figures(split, traced, [self.policy])[0], **alone)

    def _about(self) -> About:
        pair, scorer = self.pair, self.result.scorer
        return About(
            pair=pair.name,
            router=scorer.name,
            runs=[RunName(*checkpoint.run.cell, checkpoint.run.run_id) for checkpoint in scorer.checkpoints],
            metric=pair.metric,
            small=pair.about.small,
            large=pair.about.large,
            cost_unit=self.part.pricing.unit,
            warnings=self.warnings,
            columns=pair.about.source.columns or {},
        )

    def document(self) -> RouterDocument:
        about, validation = self.pair.about, self.pair.validation
        *figures, own = self._figures(validation, self.validation_scores, [*self.policies, self.policy])
        groups = validation.column("group")
        return RouterDocument(
            about=self._about(),
            inputs=self.widths,
            encoders={branch: identity for branch, identity in about.encoders.items() if branch in self.widths},
            recipes=about.recipes,
            categories=self.pair.categories if "category" in self.widths else [],
            policy=Budget(self.budget, **vars(self.policy), **own, chosen_as=self.chosen_as),
            budgets=[Budget(index, **vars(policy), **figures[index]) for index, policy in enumerate(self.policies)],
            reference_rows=len(validation) if groups is None else len(set(groups)),
            round_off=self.round_off,
            guarantee=self.guarantee,
            measured=self.measured,
            agreement=self.agreement,
        )
