"""What `manifest.json` says about a stored pool: where it came from, its models, and the files of each split.

A pool that was imported as a pair has a format of its own, in which its two models are `small` and `large`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from router_heads.features.encoders.base import EncoderIdentity
from router_heads.features.featuriser import FeatureForm, Recipes
from router_heads.storage.digests import digest
from router_heads.storage.documents import Format
from router_heads.storage.typed import optional
from router_heads.wire.options import Option

MANIFEST = "manifest.json"
INPUTS = "inputs"  # the part of a split that holds its raw inputs
FAIR = "fair"  # the column that marks a pool's fair sample, if its log had a mark
# The columns of a pool that has conversations: the id of each one's first row, each row's place in it from 0, and the
# place of the row at which a plan decides for it.
CONVERSATION = "conversation"
TURN = "turn"
DECIDED_AT = "decided_at"
# Columns of each model: how much more a call would have cost with an empty cache, and whether its answer is unusable.
CACHE_SAVING = "cache_saving"
UNUSABLE = "unusable"
# Columns of each model where the user graded some answers too: that grade, and whether a judge gave the outcome.
OWN_OUTCOME = "own_outcome"
JUDGED = "judged"
SECONDS = "seconds"  # a column of each model: how long its call took
PAIR_FORMAT = Format("router-heads pair", 1, "Import the pair again with --force, or restore it from a copy.")
POOL_FORMAT = Format("router-heads pool", 1, "Import the pool again with --force, or restore it from a copy.")
SPLITS = ("train", "validation", "calibration", "test")
_NOT_TRAINED_ON = ("small_cost", "input_key", "moment")  # columns that are no part of a fingerprint

CARVED_NOTE = "Validation or calibration rows that the split column lacks were taken from train."
_RENEW = "To renew it, repeat its import command with --force, and train again."
SPLIT_CONVERSATIONS = (
    "An earlier release split these rows without keeping conversations whole. A router can then recognise a "
    f'conversation that it was trained on, which flatters test figures and can turn noise into "route". {_RENEW}'
)


@dataclass(frozen=True)
class Provenance:
    """Where a pool's rows came from.

    Release 0.1 stratified by outcome, and neither it nor 0.2 kept conversations whole. What they stored keeps its
    splits, with a warning.
    """

    format: str | None = optional()
    credit: str | None = optional()
    columns: dict[str, list[str]] | None = optional()  # the columns that were read, by role; None if not made from logs
    dropped: dict[str, int] | None = optional()  # how many rows were dropped, by reason
    notes: list[str] | None = optional()
    blind_split: bool | None = optional()  # whether the rows were split without regard to their outcomes
    whole_conversations: bool | None = optional()  # whether the split looked for conversations

    @property
    def before_blind_splits(self) -> bool:
        """Whether the rows were imported from logs by release 0.1, whose splits could depend on the outcomes."""
        return self.columns is not None and not self.blind_split

    @property
    def before_whole_conversations(self) -> bool:
        """Whether the rows were imported from logs by a release that did not keep conversations in one split."""
        return self.columns is not None and not self.whole_conversations

    def split_warnings(self) -> list[str]:
        """Return a warning if release 0.1 split the rows by outcome. It never did so by time, or in a user's splits."""
        roles = self.columns or {}
        if not self.before_blind_splits or "time" in roles:
            return []
        if "split" not in roles:
            return [
                "This pair was split the old way, stratified by outcome. That flatters test figures, most of all with "
                f'many categories, and can turn noise into "route". {_RENEW}'
            ]
        if CARVED_NOTE in (self.notes or []):
            return [
                "Any validation rows that this pair took from train were split the old way, stratified by outcome. "
                f"That flatters validation figures; its test rows are your own. {_RENEW}"
            ]
        return []


@dataclass(frozen=True)
class Description:
    """What the maker of a pair or pool says about it. A pool has no small or large model."""

    task: str | int  # a number only where a caller of release 0.1 or 0.2 passed one
    small: str = "small"
    large: str = "large"
    events: list[str] = field(default_factory=list)
    encoders: dict[str, EncoderIdentity] = field(default_factory=dict)
    costs: dict[str, dict[str, float]] = field(default_factory=dict)  # unit -> components
    row_cost_unit: str | None = None
    recipes: Recipes = field(default_factory=dict)
    source: Provenance = field(default_factory=Provenance)
    warnings: list[str] = field(default_factory=list)
    against: str | None = optional()  # the model with whose answers a judge compared the others

    @property
    def form(self) -> FeatureForm:
        return FeatureForm(self.encoders, self.recipes)


@dataclass(frozen=True)
class PoolModel:
    """One model of a pool. In a pool's format, its columns end in its position: `outcome_0`, `cost_0` and so on."""

    name: str
    rows: int  # how many rows have its outcome, in all splits
    right: float  # the sum of those outcomes
    cost: float | None  # its mean cost outside the test split
    row_costs: bool  # whether every row with an outcome has a cost
    logprob: str | None  # the kind of log-probability that the pool holds for it
    read_from: dict[str, str]  # by role, the log's columns
    option: Option | None = optional()  # if the log records it
    asked_with: dict[str, Any] | None = optional()  # the fields that `collect` itself added to each request

    @property
    def accuracy(self) -> float:
        return self.right / self.rows


@dataclass(frozen=True)
class FileEntry:
    """One stored file: its path from the pool's folder, and the digest of its bytes."""

    path: str
    digest: str


@dataclass(frozen=True)
class SplitEntry:
    """What the manifest records of one split: its number of rows, its fingerprint and its files."""

    rows: int
    fingerprint: str
    files: dict[str, FileEntry]
    # Only a pool has these two. With them, any two of its models make a pair without reading a row.
    column_digests: dict[str, str] | None = optional()
    shared_rows: list[list[int]] | None = optional()  # for each two models, how many rows their pair has


def split_fingerprint(column_digests: Mapping[str, str], files: Mapping[str, FileEntry]) -> str:
    """Return a digest of the columns and features of a split that a fit can depend on."""
    columns = {
        column: content
        for column, content in column_digests.items()
        if column not in _NOT_TRAINED_ON and not column.startswith(SECONDS)
    }
    return digest([columns, {part: file.digest for part, file in files.items() if part not in ("rows", INPUTS)}])


@dataclass(frozen=True)
class Manifest:
    """The contents of a pool's or a pair's `manifest.json`."""

    about: Description
    metric: str
    branches: dict[str, int]  # each stored branch's width
    columns: list[str]
    categories: list[str]
    states: list[float] | None  # totals of both right, rescue, harm and both wrong; None in a pool's format
    splits: dict[str, SplitEntry]
    models: list[PoolModel] | None = optional()  # None in a pair's format

    @property
    def format(self) -> Format:
        return POOL_FORMAT if self.models else PAIR_FORMAT


def is_pool(folder: Path) -> bool:
    """Return whether the folder's manifest is in a pool's format. One that was imported as a pair is not."""
    return POOL_FORMAT.names(folder / MANIFEST)


def read_manifest(folder: Path) -> Manifest:
    return (POOL_FORMAT if is_pool(folder) else PAIR_FORMAT).load(folder / MANIFEST, Manifest)
