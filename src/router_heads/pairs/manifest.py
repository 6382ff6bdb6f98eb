"""What `manifest.json` says about a stored pair or pool."""

from dataclasses import dataclass, field
from pathlib import Path

from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.featuriser import FeatureForm, Recipes
from router_heads.pairs.provenance import Provenance
from router_heads.storage.documents import Format
from router_heads.storage.typed import optional

MANIFEST = "manifest.json"
INPUTS = "inputs"  # the part of a split that holds its raw inputs
FAIR = "fair"  # the column that marks a pool's fair sample, if its log had a mark
PAIR_FORMAT = Format("router-heads pair", 1, "Import the pair again with --force, or restore it from a copy.")
POOL_FORMAT = Format("router-heads pool", 1, "Import the pool again with --force, or restore it from a copy.")
SPLITS = ("train", "validation", "calibration", "test")


@dataclass(frozen=True)
class Description:
    """What the maker of a pair or pool says about it. A pool has no small or large model."""

    task: str
    small: str = "small"
    large: str = "large"
    events: list[str] = field(default_factory=list)
    encoders: dict[str, EncoderIdentity] = field(default_factory=dict)
    costs: dict[str, dict[str, float]] = field(default_factory=dict)  # unit -> components
    row_cost_unit: str | None = None
    recipes: Recipes = field(default_factory=dict)
    source: Provenance = field(default_factory=Provenance)
    warnings: list[str] = field(default_factory=list)

    @property
    def form(self) -> FeatureForm:
        return FeatureForm(self.encoders, self.recipes)


@dataclass(frozen=True)
class PoolModel:
    """Its columns in the table of rows end in its position: `outcome_0`, `cost_0` and so on."""

    name: str
    rows: int  # with an outcome, in all splits
    right: float  # the sum of those outcomes
    cost: float | None  # the mean, outside test
    row_costs: bool  # whether every row with an outcome has a cost
    logprob: str | None  # which kind the pool holds
    read_from: dict[str, str]  # by role, the log's columns

    @property
    def accuracy(self) -> float:
        return self.right / self.rows


@dataclass(frozen=True)
class FileEntry:
    path: str
    digest: str


@dataclass(frozen=True)
class SplitEntry:
    rows: int
    fingerprint: str
    files: dict[str, FileEntry]
    # Of a pool, so that any two of its models are a pair without reading a row:
    column_digests: dict[str, str] | None = optional()
    shared_rows: list[list[int]] | None = optional()  # for each two models, the rows of their pair


@dataclass(frozen=True)
class Manifest:
    about: Description
    metric: str
    branches: dict[str, int]
    columns: list[str]
    categories: list[str]
    states: list[float] | None  # over all splits; None for a pool
    splits: dict[str, SplitEntry]
    models: list[PoolModel] | None = optional()

    @property
    def format(self) -> Format:
        return POOL_FORMAT if self.models else PAIR_FORMAT


def is_pool(folder: Path) -> bool:
    return POOL_FORMAT.names(folder / MANIFEST)


def read_manifest(folder: Path) -> Manifest:
    return (POOL_FORMAT if is_pool(folder) else PAIR_FORMAT).load(folder / MANIFEST, Manifest)
