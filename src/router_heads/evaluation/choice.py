"""What an evaluation chose. It is written to `selection.json` before test is opened, and export ships it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from router_heads.evaluation import recommended
from router_heads.evaluation.inventory import Scope
from router_heads.evaluation.pricing import CostSettings
from router_heads.protocol.operating_point import OperatingRule
from router_heads.runs.run import Run
from router_heads.runs.study import Study
from router_heads.storage.digests import digest
from router_heads.storage.documents import Format

SELECTION = "selection.json"
SELECTION_FORMAT = Format("router-heads selection", 1, "Evaluate again.")
_IN_FORCE = ("selected", "fits", "fits_digest", "rule")


def fits_digest(runs: Iterable[Run]) -> str:
    return digest(sorted((run.cell.pair, run.run_id) for run in runs))


@dataclass(frozen=True)
class PairChoice:
    """Runs are named by their ids. A selection of release 0.1 names none."""

    objective: str
    router: str
    router_runs: list[str] = field(default_factory=list)  # the best seed, or the heads of the recommended router
    objective_runs: list[str] = field(default_factory=list)  # every seed


@dataclass(frozen=True)
class Choice:
    in_force: dict[str, Any]  # what each opening of test is logged with
    compared_on: dict[str, Any]
    pairs: dict[str, PairChoice]
    cost: CostSettings

    @property
    def scope(self) -> Scope:
        return Scope(**self.in_force["rule"]["scope"])

    def rule_of(self, router: str) -> OperatingRule:
        rules = self.in_force["rule"]
        if router == recommended.NAME:
            return OperatingRule(**rules.get("recommended_operating_point", asdict(recommended.RULE)))
        return OperatingRule(**rules["operating_point"])

    def write(self, study: Study) -> None:
        pairs = {name: asdict(chosen) for name, chosen in self.pairs.items()}
        body = {**self.in_force, "compared_on": self.compared_on, "pairs": pairs, "cost": asdict(self.cost)}
        SELECTION_FORMAT.write(study.folder / SELECTION, body)

    @classmethod
    def read(cls, study: Study) -> "Choice | None":
        """None if the study has not been evaluated."""
        if not (study.folder / SELECTION).exists():
            return None
        body = SELECTION_FORMAT.read(study.folder / SELECTION)
        return cls(
            in_force={key: body[key] for key in _IN_FORCE},
            compared_on=body["compared_on"],
            pairs={name: PairChoice(**chosen) for name, chosen in body["pairs"].items()},
            cost=CostSettings(**body.get("cost", {})),
        )
