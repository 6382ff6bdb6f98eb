"""All that a deployment knows, as `router.json` holds it. A pair's router and a pool's plans have the same document."""

from dataclasses import dataclass, field, replace
from typing import Any

from router_heads.deploy.usage import LoggedUsage, Spending
from router_heads.errors import InputError, listing, unknown
from router_heads.features.encoders.base import EncoderIdentity
from router_heads.features.encoders.portable import PortableForm
from router_heads.features.featuriser import FeatureForm, Recipes
from router_heads.features.kinds.answer import logprob_cautions
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.features.logprobs import kind_named_by
from router_heads.plans.graph import Heads
from router_heads.plans.known import LotSource
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING, Needs, Plan
from router_heads.plans.predictor import FittedPredictor, PerStage
from router_heads.protocol.cost import Costs
from router_heads.protocol.drift import DriftState
from router_heads.storage.typed import optional
from router_heads.wire.conversation import EACH_REQUEST, Rule
from router_heads.wire.options import Option

# What a router's plans differ in: a pair's in the budget of calls, and a pool's in the tolerance.
BUDGET = "budget"
WITHIN = "within"
# Where a plan's figures were measured.
VALIDATION = "validation"
OUT_OF_FOLD = "out_of_fold"
TEST = "test"
WITHOUT_CATEGORY = "test_without_category"
# The warning that a plan gets for each doubtful verdict.
_DOUBTS = {
    DO_NOT_ROUTE: (
        'On test, the verdict on this plan was "do not route": it was not shown to be worth using instead of {}.'
    ),
    PROMISING: 'On test, this plan was only "promising": it may lose more than twice its tolerance against {}.',
}
_REFUTED = "On test, this proven plan clearly lost more than its tolerance against {}. Do not rely on the proof."


@dataclass(frozen=True)
class ModelFacts:
    """What the log said of one model."""

    cost: float | None  # the mean cost of a call
    logprob: str | None  # the kind of log-probability that the router was fitted on
    columns: dict[str, str]  # the log's column for each role
    option: Option | None = optional()  # if the log recorded it
    asked_with: dict[str, Any] | None = optional()  # the fields that `collect` itself added to each request


def pair_models(small: str, large: str, costs: Costs | None, columns: dict[str, list[str]]) -> dict[str, ModelFacts]:
    """Return the facts of a pair's models. Only the name of its column tells the kind of a log-probability."""
    logprob_kind = kind_named_by("".join(columns.get("logprob", [])))
    return {
        small: ModelFacts(costs.small if costs else None, logprob_kind, {}),
        large: ModelFacts(costs.large if costs else None, None, {}),
    }


@dataclass(frozen=True)
class RunName:
    """One of the runs whose heads are in a pair's graph."""

    pair: str
    objective: str
    seed: int
    variant: str
    run_id: str


@dataclass(frozen=True)
class PairStudy:
    """What the study of a pair says of the scorer that it selected."""

    router: str  # the scorer's name
    runs: list[RunName]
    metric: str
    costs: Costs | None  # of an input, as evaluation charged them
    round_off: float  # by which the graph's scores may differ from evaluation's


@dataclass(frozen=True, kw_only=True)
class About:
    """Where a router came from."""

    name: str  # of the pool or the pair
    reference: str  # the model that its plans are compared with; a pair's is the large one
    models: dict[str, ModelFacts]
    cost_unit: str | None  # None if the log has no costs
    columns: dict[str, list[str]]  # the columns that were imported, by role
    warnings: list[str]
    test_warning: str | None = None  # if the test rows were not untouched
    pair_study: PairStudy | None = None  # None if the search chose the plans
    escalates_unusable: bool | None = optional()  # whether its figures assume that `serve` escalates those answers


@dataclass(frozen=True, kw_only=True)
class Figures:
    """How a plan did on some rows. The search measures a `difference`, and the study of a pair a `quality`."""

    cost: float | None  # the mean for one input
    difference: float | None = optional()  # its quality minus the reference's
    saving: float | None = optional()
    interval: tuple[float, float] | None = optional()  # of the difference, at 95%
    rows: int | None = optional()
    quality: float | None = optional()
    last_share: float | None = optional()  # the share of the inputs that its last model answered
    alone: tuple[float, float] | None = optional()  # the quality of the small and of the large model


@dataclass(frozen=True, kw_only=True)
class ExportedPlan:
    """The plan of one tolerance, or of one budget."""

    level: float | None  # the tolerance in points, or the budget in percent; None for a plan without either
    plan: Plan
    overhead: float  # what the router's encoder and heads cost for one input
    last_share: float  # the share of the inputs that its last model should answer
    measured: dict[str, Figures]  # by where they were measured
    verdict: str | None = optional()  # on test
    chosen_as: str | None = optional()  # why it is the active one, where its level does not tell
    spending: dict[str, Spending] | None = optional()  # by model, on the training and validation rows
    proven: bool | None = optional()  # whether it is within its tolerance with 95% confidence

    @property
    def is_refuted(self) -> bool:
        """Whether the whole interval of its loss on test lies beyond its tolerance."""
        interval = self.measured[TEST].interval if TEST in self.measured else None
        return interval is not None and self.level is not None and interval[1] < -self.level / 100


@dataclass(frozen=True)
class Claim:
    """A guarantee, with the number of calibration rows that it was shown on."""

    kind: str
    limit: float
    delta: float
    statement: str
    rows: int


@dataclass(frozen=True)
class RoundOffCheck:
    """A comparison of the exported graph's decisions with evaluation's."""

    rows: int
    differing: int  # the rows whose decision differs at any budget


@dataclass(frozen=True)
class EncoderCheck:
    """A comparison of the decisions from raw inputs, through the held encoders, with those from stored features."""

    rows: int
    changed: int
    largest_score_change: float | None = optional()


@dataclass(frozen=True)
class InputLayout:
    """What a router takes from its caller."""

    widths: dict[str, int]  # by branch
    form: FeatureForm
    roles: list[str]  # the roles of the columns that it was imported from


@dataclass(frozen=True, kw_only=True)
class RouterDocument:
    """The plans, what they consult and read, and the evidence for them."""

    about: About
    active: ExportedPlan
    plans: list[ExportedPlan]  # from the lowest level
    proven_plans: list[ExportedPlan] | None = optional()  # of a pool, for the same tolerances
    guarantee: Claim | None = None  # of the active plan

    predictor: FittedPredictor = field(default_factory=PerStage)
    heads: Heads | None = None  # of `router.onnx`, if there is one
    lot: LotSource | None = None  # a lot is a number in 0-1 from a hash of the input, used as a repeatable random draw

    inputs: dict[str, int]  # each branch's width
    encoders: dict[str, EncoderIdentity]
    recipes: Recipes
    categories: list[str]
    held_encoders: dict[str, PortableForm] | None = optional()  # by modality

    round_off_checks: dict[str, RoundOffCheck] = field(default_factory=dict)  # by split
    encoder_checks: dict[str, EncoderCheck] = field(default_factory=dict)  # by split
    reference_rows: int  # the independent rows that `last_share` comes from
    seen_lots: list[float] | None = optional()  # hashes of a few texts that the plans were chosen on, for an audit
    usage: LoggedUsage | None = optional()
    drift: DriftState | None = optional()

    def __post_init__(self) -> None:
        called = {model for exported in self.all_plans for model in exported.plan.models}
        unknown_models = {*called, self.about.reference} - self.about.models.keys()
        if unknown_models:
            raise InputError(
                f"Its plans name {listing(sorted(unknown_models))}, but its models are {listing(self.about.models)}."
            )

    @property
    def all_plans(self) -> list[ExportedPlan]:
        return [self.active, *self.plans, *(self.proven_plans or [])]

    @property
    def plans_of_active_kind(self) -> list[ExportedPlan]:
        """The plan of each level: the proven ones if the active plan is proven, and else the others."""
        return self.proven_plans if self.active.proven and self.proven_plans else self.plans

    @property
    def form(self) -> FeatureForm:
        """The fitted featurisers, in their stored form."""
        return FeatureForm(self.encoders, self.recipes, self.categories)

    @property
    def layout(self) -> InputLayout:
        return InputLayout(self.inputs, self.form, list(self.about.columns))

    @property
    def level_name(self) -> str:
        """What the `level` of each plan is: `BUDGET` for a pair's router, and `WITHIN`, a tolerance, for a pool's."""
        return BUDGET if self.about.pair_study else WITHIN

    @property
    def conversation_rule(self) -> Rule:
        """The rule for when a server decides in a conversation.

        A pair's router decides on each request, since it was tested so. The plans of release 0.2 do too.
        """
        return EACH_REQUEST if self.about.pair_study else self.form.conversation_rule or EACH_REQUEST

    @property
    def needs(self) -> Needs:
        """What the active plan must be given."""
        return self.active.plan.needs(self.predictor, self.heads, self.lot)

    @property
    def branches_to_read(self) -> list[str]:
        """The branches that a file must give for the whole graph to run. A text's hash takes the text."""
        return [*self.inputs, "text"] if TEXT_HASH in self.inputs else list(self.inputs)

    @property
    def text_columns(self) -> list[str]:
        """The columns that the router's text was joined from; none if it reads no text."""
        if not self.inputs.keys() & {"text", "length", TEXT_HASH}:
            return []
        return self.about.columns.get("text", [])

    @property
    def cautions(self) -> list[str]:
        """The warnings about the evidence for the active plan, followed by those of the export."""
        about = self.about
        plan = self.active.plan
        cautions = []
        if plan.models != [about.reference]:
            if self.active.proven:
                cautions += [_REFUTED.format(about.reference)] if self.active.is_refuted else []
            elif self.guarantee is None and self.active.verdict in _DOUBTS:
                cautions.append(_DOUBTS[self.active.verdict].format(about.reference))
            cautions += self.predictor.cautions(plan.stages)
            if about.pair_study and plan.answers_read:
                cautions += logprob_cautions(self.recipes, plan.models[0])
            if about.test_warning:
                cautions.append(about.test_warning)
        return list(dict.fromkeys(cautions + about.warnings))

    def activating(self, exported: ExportedPlan) -> "RouterDocument":
        """Return the document with another active plan. The guarantee and the record of drift are dropped."""
        return replace(self, active=exported, guarantee=None, drift=None)

    def at_tolerance(self, within: float | None, *, proven: bool | None = None) -> "RouterDocument":
        """Return the document with the plan of a tolerance as the active one.

        `proven` chooses between the proven and the default plan. An argument that is None keeps its active value.
        """
        within = self.active.level if within is None else within
        if within is None:
            raise InputError(
                "The active plan was chosen for a budget or a guarantee, so it has no tolerance. Name one with "
                "--within."
            )
        plans = self.plans_of_active_kind if proven is None else (self.proven_plans if proven else self.plans)
        if plans is None:
            raise InputError(
                "An earlier release exported this router, so it has no proven plans. Repeat auto with --proven."
            )
        for exported in plans:
            if exported.level == within:
                return self.activating(exported)
        raise unknown("tolerance", within, [f"{exported.level:g}" for exported in plans])
