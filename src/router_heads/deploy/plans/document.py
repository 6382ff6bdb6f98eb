"""All that a deployment knows about a pool's plans, as `router.json` holds it."""

from dataclasses import dataclass, replace

from router_heads.deploy.document import About, ExportedDocument
from router_heads.deploy.plans.heads import Heads, branches_behind
from router_heads.deploy.plans.known import LotSource
from router_heads.deploy.plans.predictor import Predictor
from router_heads.errors import unknown
from router_heads.protocol.plan import DO_NOT_ROUTE, PROMISING, Plan
from router_heads.storage.text import in_prose
from router_heads.storage.typed import optional

# Where a plan's figures were measured.
OUT_OF_FOLD = "out_of_fold"
TEST = "test"
WITHOUT_CATEGORY = "test_without_category"
_DOUBTS = {
    DO_NOT_ROUTE: 'On test, the verdict on this plan was "do not route": it was not shown to be worth leaving {}.',
    PROMISING: 'On test, this plan was only "promising": it may lose more than twice its tolerance against {}.',
}


@dataclass(frozen=True)
class ModelFacts:
    cost: float | None  # the mean of a call
    logprob: str | None  # which kind the plans were fitted on
    columns: dict[str, str]  # by role, the log's


@dataclass(frozen=True, kw_only=True)
class AboutPool(About):
    pool: str
    reference: str
    models: dict[str, ModelFacts]
    test_warning: str | None = None  # if the test rows were not untouched


@dataclass(frozen=True)
class PlanFigures:
    difference: float  # its quality minus the reference's
    cost: float | None
    saving: float | None
    interval: list[float] | None = optional()  # of the difference, at 95%, on test
    rows: int | None = optional()


@dataclass(frozen=True)
class ExportedPlan:
    """The plan of one tolerance."""

    within: float | None  # in points; None for the reference alone, which a guarantee may fall back on
    plan: Plan
    overhead: float  # what its own encoder and heads cost an input
    last_share: float  # of the inputs that its last model should answer
    measured: dict[str, PlanFigures]  # out of fold, and on test once that is open
    verdict: str | None = None  # on test


@dataclass(frozen=True)
class RawCheck:
    """Decisions from raw inputs through the held encoders, beside those from the stored features."""

    rows: int
    changed: int  # under any of the plans


@dataclass(frozen=True)
class Needs:
    """What a plan must be given."""

    inputs: list[str]  # arguments of `decide`, or ready-made branches
    answers: dict[str, list[str]]  # for each model whose answer it reads, which parts

    @property
    def words(self) -> str:
        parts = [f"the input's {in_prose(self.inputs)}"] if self.inputs else []
        for roles in dict.fromkeys(map(tuple, self.answers.values())):
            models = [model for model, own in self.answers.items() if tuple(own) == roles]
            parts.append(f"the {in_prose(roles)} of {' and '.join(models)}")
        return "; ".join(parts) or "no input"


def needs_of(plan: Plan, predictor: Predictor, heads: Heads | None, lot: LotSource | None) -> Needs:
    branches = branches_behind(predictor.sources(plan), heads)
    if plan.draws_lots and lot:
        branches.add(lot.branch)
    inputs = sorted({"text" if branch == "length" else branch for branch in branches})
    answers = {model: predictor.answers[model].reads if plan.stages else ["answer"] for model in plan.answers_read}
    return Needs(inputs, answers)


@dataclass(frozen=True, kw_only=True)
class PlansDocument(ExportedDocument):
    about: AboutPool
    option: ExportedPlan  # the one in force
    options: list[ExportedPlan]
    lot: LotSource | None
    heads: Heads | None
    predictor: Predictor
    raw_check: RawCheck | None = optional()

    @property
    def needs(self) -> Needs:
        return needs_of(self.option.plan, self.predictor, self.heads, self.lot)

    @property
    def cautions(self) -> list[str]:
        """What whoever uses the plan in force should know of the evidence for it."""
        cautions: list[str] = []
        reference = self.about.reference
        if self.option.plan.models == [reference]:
            return cautions
        if self.guarantee is None and self.option.verdict in _DOUBTS:
            cautions.append(_DOUBTS[self.option.verdict].format(reference))
        cautions += self.predictor.cautions(self.option.plan)
        if self.about.test_warning:
            cautions.append(self.about.test_warning)
        return cautions

    def at(self, within: float) -> "PlansDocument":
        """With another tolerance in force, and so with no guarantee."""
        for option in self.options:
            if option.within == within:
                return replace(self, option=option, guarantee=None, drift=None)
        raise unknown("tolerance", within, [f"{option.within:g}" for option in self.options])
