"""A pair's scorer as one ONNX graph with its thresholds, and the checks that it decides as evaluation does."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor, nn

from router_heads.data.pool import CHUNK_ROWS, Split
from router_heads.data.raw_inputs import NoRawInputsError
from router_heads.deploy.document import (
    VALIDATION,
    About,
    Claim,
    EncoderCheck,
    ExportedPlan,
    Figures,
    PairStudy,
    RoundOffCheck,
    RouterDocument,
    RunName,
    pair_models,
)
from router_heads.errors import InputError
from router_heads.export.encoders import UNCHECKED, HeldEncoders
from router_heads.features.encoders import tracing
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.confidence import TOP_PROBABILITY
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.plans.graph import Graph, Heads, input_type
from router_heads.plans.kinds.threshold import Threshold, small_parts
from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.outcomes import TIE, Outcomes
from router_heads.protocol.policies import Policy, policy_curve, with_slack
from router_heads.storage.digests import digest
from router_heads.studies.linear import LinearScore, branch_of
from router_heads.studies.pair_results import PairResults, ScorerResult
from router_heads.studies.scorers import Scorer

log = logging.getLogger(__name__)
CHECKED_ROWS = 200
MOST_ROUND_OFF = 1e-3  # of the scores' size; more is a faulty graph
MOST_ENCODER_ERROR = 0.02  # of the scores' size; more is a faulty encoder
LEAST_ROUND_OFF = 2e-7  # float32's step, for inputs that were stored in it
EXACT_ROUND_OFF = 1e-15  # for a category table, whose inputs are exact and whose scores lie closer than that step


def _input_widths(scorer: Scorer) -> dict[str, int]:
    """Return the width of each branch that the scorer reads."""
    widths = {name: width for checkpoint in scorer.checkpoints for name, width in checkpoint.stored.inputs.items()}
    if scorer.linear:
        widths |= scorer.linear.widths
    return widths | ({TOP_PROBABILITY: 1} if scorer.confidence_weight else {})


class _Linear(nn.Module):
    """A linear score as a module. It is in float64, since a category table's ties are broken in the seventh decimal."""

    def __init__(self, linear: LinearScore) -> None:
        super().__init__()
        self.names = list(linear.weights)
        self.weights = nn.Parameter(torch.from_numpy(np.concatenate(list(linear.weights.values())))[:, None])
        self.intercept = nn.Parameter(torch.tensor([linear.intercept], dtype=torch.float64))

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        joined = torch.cat([features[name].double() for name in self.names], dim=1)
        return (joined @ self.weights)[:, 0] + self.intercept


class _Score(nn.Module):
    """A whole scorer as one module: the weighted mean of its heads, plus any linear score and confidence term."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.names = list(_input_widths(scorer))
        self.confidence_weight = scorer.confidence_weight
        self.heads = nn.ModuleList(checkpoint.network().float() for checkpoint in scorer.checkpoints)
        self.objectives = nn.ModuleList(checkpoint.objective for checkpoint in scorer.checkpoints)
        self.heads_weight = scorer.heads_weight
        self.linear = _Linear(scorer.linear) if scorer.linear else None

    def forward(self, *arrays: Tensor) -> Tensor:
        features = dict(zip(self.names, arrays, strict=True))
        scores = [objective(head(features)) for head, objective in zip(self.heads, self.objectives, strict=True)]
        if len(scores) > 1:
            scores = [torch.stack(scores).mean(0)]
        if self.heads_weight != 1:
            scores = [self.heads_weight * scores[0]]
        if self.linear is not None:
            scores.append(self.linear(features))
        if self.confidence_weight:
            top = features[TOP_PROBABILITY][:, 0]
            scores.append(self.confidence_weight * torch.where(top >= 0, -top, 1.0))  # NaN: no confidence
        return sum(scores[1:], scores[0])


def _trace_scorer(scorer: Scorer) -> Graph:
    """Return the scorer as an ONNX graph."""
    module = _Score(scorer).eval()
    widths = _input_widths(scorer)
    example = {name: torch.from_numpy(np.zeros((2, width), input_type(name))) for name, width in widths.items()}
    is_built_in = all(checkpoint.stored.is_built_in for checkpoint in scorer.checkpoints)
    return Graph(tracing.score_graph(module, example, "The head and its score", is_built_in=is_built_in))


def graph_inputs(split: Split, names: Sequence[str], rows: slice | np.ndarray) -> dict[str, np.ndarray]:
    """Return the named branches for some of a split's rows, in the types that the graph takes."""

    def array(name: str) -> np.ndarray:
        return np.asarray(split.column("confidence"))[:, None] if name == TOP_PROBABILITY else branch_of(split, name)

    return {name: np.asarray(array(name)[rows], dtype=input_type(name)) for name in names}


def _graph_scores(graph: Graph, split: Split, names: Sequence[str]) -> np.ndarray:
    """Return the graph's score for each of a split's rows, from their stored features."""
    return np.concatenate([graph(graph_inputs(split, names, rows)) for rows in split.chunks()])


class RouterExport:
    """A pair's router while it is exported: its graph, its policy for each budget, and the checks on them.

    With an int8 encoder, the policies and figures come from that encoder's scores, and not from the stored features.
    """

    def __init__(self, pair_results: PairResults, result: ScorerResult, held: HeldEncoders | None = None) -> None:
        self.pair_results = pair_results
        self.pair = pair_results.pair
        self.evaluated = result  # as evaluation had it; with int8, `self.result` differs from it
        self.held = held or HeldEncoders(FeatureForm())
        self.graph = _trace_scorer(result.scorer)
        self.widths = _input_widths(result.scorer)
        self.measured: dict[str, Figures] = {}
        self.agreement: dict[str, RoundOffCheck] = {}
        self.encoder_checks: dict[str, EncoderCheck] = {}
        self.warnings = self.pair.warnings + self.held.warnings
        self.guarantee: Claim | None = None
        self._served_by_split: dict[str, tuple[np.ndarray, np.ndarray] | None] = {}

        validation = self.pair.validation
        exact, traced = self._both_scores(validation)
        least_round_off = EXACT_ROUND_OFF if TEXT_HASH in self.widths else LEAST_ROUND_OFF
        self.round_off = max(2 * float(np.abs(exact - traced).max()), least_round_off)
        self.result = result
        self.validation_scores = self.scores(validation)
        if self.held.is_int8:
            self.result = pair_results.add(replace(result.scorer, score=self.scores))
        else:
            self._allow_for_the_encoder(exact)
        self._stored_features_policies = self._with_slack(result, exact)
        self.policies = self._with_slack(self.result, self.validation_scores if self.held.is_int8 else exact)
        self.set_budget(self.result.thresholds.budget, f"{result.rule} on validation")

    def _with_slack(self, result: ScorerResult, scores: np.ndarray) -> list[Policy]:
        """Return the result's policies, with each threshold moved off the scores so that round-off flips nothing."""
        ascending = np.sort(scores)
        return [with_slack(policy, ascending, self.round_off) for policy in result.thresholds.policies]

    def _allow_for_the_encoder(self, exact: np.ndarray) -> None:
        """Raise `round_off` to cover the held encoder's error, and refuse an encoder whose error is too large.

        `exact` are evaluation's scores on validation.
        """
        served = self._from_raw_inputs(self.pair.validation)
        if served is None:
            return
        rows, scores = served
        error = float(np.abs(exact[rows] - scores).max())
        if not error <= MOST_ENCODER_ERROR * max(1.0, np.abs(exact).max()):
            raise InputError(
                f"From raw inputs, the exported encoder changes a validation score by {error:.3g}, so it does not do "
                "what the pair's encoder did. Leave it out with --no-encoder."
            )
        self.round_off = max(self.round_off, min(2 * error, MOST_ROUND_OFF))

    def _served_scores(self, split: Split, rows: np.ndarray) -> np.ndarray:
        """Return the scores of some of a split's rows, from their raw inputs through the held encoders."""
        chunks = np.array_split(rows, 1 + len(rows) // CHUNK_ROWS)
        names = list(self.widths)
        return np.concatenate(
            [self.graph(graph_inputs(split, names, chunk) | self.held.features(split, chunk)) for chunk in chunks]
        )

    def _from_raw_inputs(self, split: Split) -> tuple[np.ndarray, np.ndarray] | None:
        """Return some of a split's rows, and their scores through the held encoders.

        The rows are all of them for int8, and otherwise a sample. Return None if there is no held encoder or no raw
        input.
        """
        if self.held.encoders and split.name not in self._served_by_split:
            rows = np.arange(len(split) if self.held.is_int8 else min(len(split), CHECKED_ROWS))  # stored in hash order
            log.info("Checking the encoder on %d %s rows.", len(rows), split.name)
            try:
                self._served_by_split[split.name] = rows, self._served_scores(split, rows)
            except NoRawInputsError as error:
                if self.held.is_int8:
                    raise InputError(f"--int8 sets its thresholds from the raw inputs. {error}") from None
                self._served_by_split[split.name] = None
                warning = f"{UNCHECKED} {error}"
                self.warnings = list(dict.fromkeys([*self.warnings, warning]))
        return self._served_by_split.get(split.name)

    def scores(self, split: Split) -> np.ndarray:
        """Return the scores that the deployed router will give for a split's rows."""
        served = self._from_raw_inputs(split) if self.held.is_int8 else None
        return served[1] if served else _graph_scores(self.graph, split, list(self.widths))

    def _both_scores(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Return evaluation's scores and the graph's for a split, and refuse if they differ by more than round-off."""
        exact = self.evaluated.scorer.score(split)
        traced = _graph_scores(self.graph, split, list(self.widths))
        error = np.abs(exact - traced).max()
        if not error <= MOST_ROUND_OFF * max(1.0, np.abs(exact).max()):
            raise InputError(
                f"The exported graph's scores differ from evaluation's by {error:.3g} on {split.name}. A row's score "
                "must depend on that row alone, through torch operations."
            )
        return exact, traced

    def set_budget(self, budget: int, chosen_as: str) -> None:
        """Make the policy of a budget the active one. `chosen_as` says why, for the card."""
        self.policy = self.policies[budget]
        self.budget = budget
        self.chosen_as = chosen_as

    def set_guarantee(self, guarantee: Guarantee, scores: np.ndarray, outcomes: Outcomes | None) -> None:
        """Make a policy that keeps the guarantee on the calibration rows the active one.

        It is the cheapest such policy for a claim on accuracy, and otherwise the best on validation. `outcomes` is None
        for a claim on calls.
        """
        policies = self.policies
        if outcomes is None:
            cap = with_slack(guarantee.call_cap(scores), np.sort(scores), self.round_off)
            stricter = [
                policy
                for policy in policies[1:]
                if policy.threshold is not None and policy.threshold > (cap.threshold or 0)
            ]
            allowed = [policies[0], *stricter, cap]
        else:
            allowed = [policies[budget] for budget in guarantee.certified(policies, scores, outcomes)]
        curve = policy_curve(self.validation_scores, self.pair.validation.outcomes, allowed)
        index = 0 if guarantee.kind == "accuracy" else int((curve.metric >= curve.metric.max() - TIE).argmax())
        self.policy = allowed[index]
        self.budget = int(np.ceil(100 * curve.call[index] - 1e-9))
        self.chosen_as = f"the {'cheapest' if guarantee.kind == 'accuracy' else 'best'} policy that keeps the guarantee"
        self.guarantee = Claim(**asdict(guarantee), statement=str(guarantee), rows=len(scores))

    def _figures(self, split: Split, scores: np.ndarray, policies: list[Policy]) -> list[Figures]:
        """Return each policy's share of calls, quality and cost on a split with these scores."""
        curve = policy_curve(scores, split.outcomes, policies, self.pair_results.pricing.row_costs(split))
        costs = self.result.costs
        cost = costs.per_input(curve.call, curve.spend) if costs else [None] * len(policies)
        rows = zip(curve.call, curve.metric, cost, strict=True)
        return [Figures(last_share=share, quality=quality, cost=spent) for share, quality, spent in rows]

    def _evaluated_policy(self) -> Policy:
        """Return the active policy, with the threshold that applies to the stored features' scores."""
        return self.evaluated.thresholds.policies[self.budget] if self.held.is_int8 else self.policy

    def check_on(self, split: Split) -> None:
        """Measure the active policy on a split, and count the decisions that the graph or the encoders change."""
        exact, traced = self._both_scores(split)
        differing = np.zeros(len(split), dtype=bool)
        policies = self._stored_features_policies if self.held.is_int8 else self.policies
        for fitted, exported in zip(self.evaluated.thresholds.policies, policies, strict=True):
            differing |= fitted.calls(exact) != exported.calls(traced)
        self.agreement[split.name] = RoundOffCheck(len(split), int(differing.sum()))
        served = self._from_raw_inputs(split)
        if served:
            rows, scores = served
            evaluated = self._evaluated_policy().calls(exact[rows])
            changed = int((evaluated != self.policy.calls(scores)).sum())
            self.encoder_checks[split.name] = EncoderCheck(
                len(rows), changed, float(np.abs(exact[rows] - scores).max())
            )
        (figures,) = self._figures(split, self.scores(split), [self.policy])
        self.measured[split.name] = replace(figures, alone=(split.outcomes.metric(False), split.outcomes.metric(True)))

    def _about(self) -> About:
        pair = self.pair
        scorer = self.result.scorer
        costs = self.result.costs
        columns = pair.about.source.columns or {}
        runs = [RunName(*checkpoint.run.cell, checkpoint.run.run_id) for checkpoint in scorer.checkpoints]
        return About(
            name=pair.name,
            reference=pair.about.large,
            models=pair_models(pair.about.small, pair.about.large, costs, columns),
            cost_unit=self.pair_results.pricing.unit,
            columns=columns,
            warnings=self.warnings,
            pair_study=PairStudy(scorer.name, runs, pair.metric, costs, self.round_off),
        )

    def _exported(self, budget: int, policy: Policy, on_validation: Figures) -> ExportedPlan:
        """Return a budget's policy as a `Threshold` plan, with its figures on validation."""
        about = self.pair.about
        share = on_validation.last_share
        assert share is not None
        parts = small_parts(self.widths, about.recipes)
        return ExportedPlan(
            level=budget,
            plan=Threshold([about.small, about.large], policy.operator, policy.threshold, share, parts),
            overhead=self.result.costs.overhead if self.result.costs else 0.0,
            last_share=share,
            measured={VALIDATION: on_validation},
        )

    def document(self) -> RouterDocument:
        """Return the router's document, with the plan of every budget and all that was measured so far."""
        stored = self.pair.about
        validation = self.pair.validation
        *by_budget, active_figures = self._figures(validation, self.validation_scores, [*self.policies, self.policy])
        active = self._exported(self.budget, self.policy, active_figures)
        run_ids = [checkpoint.run.run_id for checkpoint in self.result.scorer.checkpoints]
        groups = validation.column("group")
        return RouterDocument(
            about=self._about(),
            active=replace(active, measured=active.measured | self.measured, chosen_as=self.chosen_as),
            plans=[self._exported(budget, policy, by_budget[budget]) for budget, policy in enumerate(self.policies)],
            guarantee=self.guarantee,
            heads=Heads(self.widths, 1, run_ids, digest(self.graph.content)),
            inputs=self.widths,
            encoders={branch: identity for branch, identity in stored.encoders.items() if branch in self.widths},
            recipes=stored.recipes,
            categories=self.pair.categories if "category" in self.widths else [],
            held_encoders={modality: encoder.form for modality, encoder in self.held.encoders.items()} or None,
            round_off_checks=self.agreement,
            encoder_checks=self.encoder_checks,
            reference_rows=len(validation) if groups is None else len(set(groups)),
        )
