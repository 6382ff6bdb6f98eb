"""What an evaluation chose. It is written to `selection.json` before test is opened, and export ships it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from router_heads.protocol.guarantees import Guarantee
from router_heads.protocol.thresholds import OperatingRule
from router_heads.storage.digests import digest
from router_heads.storage.documents import Format
from router_heads.storage.typed import optional
from router_heads.studies.inventory import Scope
from router_heads.studies.pair_results import CostSettings
from router_heads.studies.scorers import RECOMMENDED, RECOMMENDED_RULE
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study

SELECTION = "selection.json"
SELECTION_FORMAT = Format("router-heads selection", 1, "Evaluate again.")


def fits_digest(runs: Iterable[Run]) -> str:
    """Return a digest of which runs these are, whatever their order."""
    return digest(sorted((run.cell.pair, run.run_id) for run in runs))


@dataclass(frozen=True)
class SelectedRouter:
    """The objective and the router that were selected for one pair, with the ids of their runs.

    A selection that release 0.1 wrote names no runs.
    """

    objective: str
    router: str
    router_runs: list[str] = field(default_factory=list)  # the best seed, or the heads of the recommended router
    objective_runs: list[str] = field(default_factory=list)  # every seed


@dataclass(frozen=True)
class Rules:
    """How the router and its operating point were chosen."""

    scope: Scope
    operating_point: OperatingRule
    recommended_operating_point: OperatingRule | None = optional()
    cost: CostSettings | None = optional()
    exported_operating_point: OperatingRule | None = optional()
    guarantee: Guarantee | None = optional()

    def of(self, router: str) -> OperatingRule:
        """Return the rule that chooses this router's operating point."""
        if router == RECOMMENDED:
            return self.recommended_operating_point or RECOMMENDED_RULE
        return self.operating_point


@dataclass(frozen=True)
class ActiveSelection:
    """The active selection. Each opening of test is logged with it, so that a later one can tell what has changed."""

    selected: str | None
    fits: int
    fits_digest: str
    rule: Rules


@dataclass(frozen=True)
class ComparedOn:
    """The pairs, objectives and seeds on which the objectives were compared."""

    pairs: list[str]
    objectives: list[str]
    seeds: list[int]


@dataclass(frozen=True)
class StoredSelection(ActiveSelection):
    """The contents of `selection.json`: the active selection, and each pair's router."""

    compared_on: ComparedOn
    pairs: dict[str, SelectedRouter]
    cost: CostSettings = field(default_factory=CostSettings)

    @property
    def active_choice(self) -> ActiveSelection:
        """The part of it that is logged with each opening of test."""
        return ActiveSelection(self.selected, self.fits, self.fits_digest, self.rule)

    def write(self, study: Study) -> None:
        SELECTION_FORMAT.write(study.folder / SELECTION, self)

    @classmethod
    def read(cls, study: Study) -> "StoredSelection | None":
        """Return the study's stored selection, or None if the study has not been evaluated."""
        path = study.folder / SELECTION
        return SELECTION_FORMAT.load(path, cls) if path.exists() else None
