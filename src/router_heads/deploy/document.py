"""All that a deployment knows about a router, as `router.json` holds it."""

from dataclasses import dataclass
from typing import Any

from router_heads.features.encoders.portable import PortableForm
from router_heads.features.featuriser import FeatureForm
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


@dataclass(frozen=True)
class About:
    pair: str
    router: str
    runs: list[RunName]
    metric: str
    small: str
    large: str
    cost_unit: str | None
    warnings: list[str]
    columns: dict[str, list[str]]  # by role, those that the pair was imported from
    costs: Costs | None = optional()  # of an input, as evaluation charged them


@dataclass(frozen=True)
class Budget:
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
class Claim:
    kind: str
    limit: float
    delta: float
    statement: str
    rows: int


@dataclass(frozen=True)
class Measured:
    call: float
    metric: float
    cost: float | None
    small: float
    large: float


@dataclass(frozen=True)
class Agreement:
    rows: int
    differing: int  # rows that any budget decides otherwise than evaluation


@dataclass(frozen=True)
class EncoderCheck:
    """Decisions from raw inputs through the held encoders, beside evaluation's from the stored features."""

    rows: int
    changed: int  # at the router's own policy
    largest_score_change: float


@dataclass(frozen=True)
class Reads:
    """What a router takes from its caller."""

    widths: dict[str, int]  # by branch
    form: FeatureForm
    roles: list[str]  # of the columns that it was imported from


@dataclass(frozen=True)
class RouterDocument:
    about: About
    inputs: dict[str, int]  # each branch's width
    encoders: dict[str, dict[str, Any]]
    recipes: dict[str, Any]
    categories: list[str]
    policy: Budget
    budgets: list[Budget]
    reference_rows: int
    round_off: float
    guarantee: Claim | None
    measured: dict[str, Measured]  # by split
    agreement: dict[str, Agreement]
    held_encoders: dict[str, PortableForm] | None = optional()  # by modality
    encoder_checks: dict[str, EncoderCheck] | None = optional()  # by split
    graph_digest: str | None = optional()  # once it is stored
    drift: dict[str, Any] | None = optional()  # the monitor's own state

    @property
    def form(self) -> FeatureForm:
        return FeatureForm(self.encoders, self.recipes, self.categories)

    @property
    def reads(self) -> Reads:
        return Reads(self.inputs, self.form, list(self.about.columns))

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
