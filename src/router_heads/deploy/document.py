"""What `router.json` holds for every exported router, be it of a pair or of a pool's plans."""

from dataclasses import dataclass

from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.encoders.portable import PortableForm
from router_heads.features.featuriser import FeatureForm, Recipes
from router_heads.protocol.drift import DriftState
from router_heads.storage.typed import optional


@dataclass(frozen=True, kw_only=True)
class About:
    cost_unit: str | None  # None if the log has no costs
    columns: dict[str, list[str]]  # by role, those that were imported
    warnings: list[str]


@dataclass(frozen=True)
class Claim:
    """A guarantee that was shown on so many calibration rows."""

    kind: str
    limit: float
    delta: float
    statement: str
    rows: int


@dataclass(frozen=True)
class InputLayout:
    """What a router takes from its caller."""

    widths: dict[str, int]  # by branch
    form: FeatureForm
    roles: list[str]  # of the columns that it was imported from


@dataclass(frozen=True, kw_only=True)
class ExportedDocument:
    about: About
    inputs: dict[str, int]  # each branch's width
    encoders: dict[str, EncoderIdentity]
    recipes: Recipes
    categories: list[str]
    guarantee: Claim | None
    reference_rows: int  # the independent rows that its expected call rate comes from
    held_encoders: dict[str, PortableForm] | None = optional()  # by modality
    drift: DriftState | None = optional()

    @property
    def form(self) -> FeatureForm:
        return FeatureForm(self.encoders, self.recipes, self.categories)

    @property
    def layout(self) -> InputLayout:
        return InputLayout(self.inputs, self.form, list(self.about.columns))
