"""All that a deployment knows about a pair's router, as `router.json` holds it."""

from dataclasses import dataclass

from router_heads.deploy.document import About, ExportedDocument
from router_heads.features.kinds.text_hash import TEXT_HASH
from router_heads.protocol.cost import Costs
from router_heads.protocol.policies import Policy
from router_heads.storage.typed import optional


@dataclass(frozen=True)
class RunName:
    pair: str
    objective: str
    seed: int
    variant: str
    run_id: str


@dataclass(frozen=True, kw_only=True)
class AboutPair(About):
    pair: str
    router: str
    runs: list[RunName]
    metric: str
    small: str
    large: str
    costs: Costs | None = optional()  # of an input, as evaluation charged them


@dataclass(frozen=True)
class BudgetPolicy:
    """A policy, and its figures on the rows that set its threshold."""

    budget: int
    operator: str
    threshold: float | None
    call: float
    metric: float | None
    cost: float | None
    chosen_as: str | None = optional()  # of the policy in force

    @property
    def policy(self) -> Policy:
        return Policy(self.operator, self.threshold)


@dataclass(frozen=True)
class SplitFigures:
    call: float
    metric: float
    cost: float | None
    small: float
    large: float


@dataclass(frozen=True)
class RoundOffCheck:
    rows: int
    differing: int  # rows that any budget decides otherwise than evaluation


@dataclass(frozen=True)
class EncoderCheck:
    """Decisions from raw inputs through the held encoders, beside evaluation's from the stored features."""

    rows: int
    changed: int  # at the router's own policy
    largest_score_change: float


@dataclass(frozen=True, kw_only=True)
class RouterDocument(ExportedDocument):
    about: AboutPair
    policy: BudgetPolicy  # the one in force
    budgets: list[BudgetPolicy]
    round_off: float
    measured: dict[str, SplitFigures]  # by split
    agreement: dict[str, RoundOffCheck]  # by split
    encoder_checks: dict[str, EncoderCheck] | None = optional()  # by split
    graph_digest: str | None = optional()  # once it is stored

    @property
    def branches_to_read(self) -> list[str]:
        """Those that a file of new inputs must give. A text's hash takes the text."""
        return [*self.inputs, "text"] if TEXT_HASH in self.inputs else list(self.inputs)

    @property
    def text_columns(self) -> list[str]:
        """The columns that the router's text was joined from; none if it reads no text."""
        if not self.inputs.keys() & {"text", "length", TEXT_HASH}:
            return []
        return self.about.columns.get("text", [])
