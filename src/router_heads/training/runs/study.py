"""A study's folder, with its log of each time that a test split was opened.

Every fact is a file of its own, so workers need no lock and share no index.
"""

import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from router_heads.data.catalog import BUNDLED, View, find_pool, open_view, pool_on_split, relocated
from router_heads.data.pair import Pair
from router_heads.data.pool import JOINER, Address, Dataset, Pool, Resplit
from router_heads.errors import DamagedError, InputError
from router_heads.protocol.selection import Cell
from router_heads.storage.atomic import checked_name
from router_heads.storage.digests import digest
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json, optional
from router_heads.training.runs.run import Identity, Run

OPENING_FORMAT = Format("router-heads test opening", 1, "It still counts as an opening of the test split.")
SWEEP_FORMAT = Format("router-heads plan", 1, "Repeat the train command, or delete the file.")  # in plans/
LOCATION_FORMAT = Format("router-heads pair location", 1, "Repeat the train command, or delete the file.")
_OTHER_SPLITS = "splits"


@dataclass(frozen=True)
class Opening:
    """One entry of the log of a study's openings of test."""

    time: str
    by: str  # the command
    study: str
    pair: str  # or pool
    test_fingerprint: str
    # What had been chosen by then. A study of objectives sets the next four, and a search of plans `choice_digest`.
    selected: str | None = optional()
    fits: int | None = optional()
    fits_digest: str | None = optional()
    rule: object = optional()  # as JSON, which is only ever compared
    choice_digest: str | None = optional()
    pool_fingerprint: str | None = optional()  # of the test rows of the pool, which all its pairs share


def _pool_test_fingerprint(dataset: Dataset) -> str:
    """Return the digest of the test split of a pool, or of the pool that a pair belongs to."""
    return (dataset.pool if isinstance(dataset, Pair) else dataset).split_fingerprint("test")


@dataclass(frozen=True)
class _Sweep:
    """The runs that one `train` command set out to fit."""

    cells: list[tuple[str, str, int, str, str, str]]  # pair, objective, seed, variant, run id and fingerprint


class Study:
    """The runs, sweeps and openings of test under one name."""

    def __init__(self, name: str = "default", output_dir: str | Path = "outputs") -> None:
        if name is None:
            raise InputError("The study needs a name; got None.")
        self.name = checked_name("study", str(name))
        self.folder = Path(output_dir) / self.name
        self.results = self.folder / "results"

    def on_split(self, resplit: Resplit | None) -> "Study":
        """Return the study within this one that holds another split's runs, and is selected and tested apart."""
        return self if resplit is None else Study(f"{self.name}{JOINER}{resplit.name}", self.folder / _OTHER_SPLITS)

    def other_splits(self) -> dict[Resplit, "Study"]:
        """Return the study of each other split that has runs; random splits come first, in the order of their seeds."""
        studies = {}
        for path in self.folder.glob(f"{_OTHER_SPLITS}/*/pairs/*.json"):
            resplit = LOCATION_FORMAT.load(path, Address).resplit
            folder = path.parents[1]
            if resplit and (folder / "runs").is_dir():
                studies[resplit] = Study(folder.name, folder.parent)
        return dict(sorted(studies.items(), key=lambda item: (item[0].hold_out or "", item[0].seed)))

    def with_other_splits(self) -> list["Study"]:
        """Return this study and those of its other splits. This one is left out if only they hold anything."""
        others = list(self.other_splits().values())
        return [self, *others] if not others or (self.folder / "pairs").exists() else others

    @property
    def results_of_pools(self) -> Path:
        """The folder for the comparison of pools' methods: `results`, or `pool_results` if pairs have runs too."""
        has_pairs = any(run.record.fold is None for run in self.runs()[0])
        return self.folder / "pool_results" if has_pairs else self.results

    def run_folder(self, identity: Identity) -> Path:
        cell = identity.cell
        return self.folder / "runs" / cell.pair / cell.objective / f"{cell.seed}-{identity.run_id}"

    def log_folder(self, identity: Identity) -> Path:
        """Return the folder for what a fit's loggers and callbacks write."""
        return self.folder / "logs" / self.run_folder(identity).relative_to(self.folder / "runs")

    def runs(self) -> tuple[list[Run], list[str]]:
        """Return the intact runs, and a message for each damaged one."""
        intact = []
        damaged = []
        for folder in sorted(self.folder.glob("runs/*/*/[0-9]*-*/")):
            try:
                run = Run(folder).verify()
            except DamagedError as error:
                damaged.append(str(error))
                continue
            if folder == self.run_folder(run.identity):
                intact.append(run)
            else:
                damaged.append(f"{folder} is a renamed or copied run of {run.cell}.")
        return sorted(intact, key=lambda run: run.cell), damaged

    def record_sweep(self, identities: Iterable[Identity]) -> None:
        """Store which runs a command is about to fit, so that evaluation can tell which are missing."""
        cells = sorted((*identity.cell, identity.run_id, identity.fingerprint) for identity in identities)
        SWEEP_FORMAT.write(self.folder / "plans" / f"{digest(cells)[:12]}.json", _Sweep(cells))

    def expected_runs(self) -> set[Identity]:
        """Return the identities of the runs of every sweep that was started."""
        rows = (row for path in self.folder.glob("plans/*.json") for row in SWEEP_FORMAT.load(path, _Sweep).cells)
        return {Identity(Cell(*row[:4]), *row[4:]) for row in rows}

    def _address_file(self, name: str) -> Path:
        return self.folder / "pairs" / f"{checked_name('pair', name)}.json"

    def record_location(self, data: Pool | View) -> None:
        """Note where a pool or a view is, in a way that survives a move of the working directory or of our package."""
        folder = Path(data.address.location)
        if folder.is_relative_to(BUNDLED.resolve()):
            folder = Path(folder.name)
        elif folder.is_relative_to(Path.cwd()):
            folder = folder.relative_to(Path.cwd())
        LOCATION_FORMAT.write(self._address_file(data.name), replace(data.address, location=folder.as_posix()))

    def _address(self, name: str) -> Address:
        """Return where training last found a pool or a view or, if it has moved, wherever its name leads."""
        path = self._address_file(name)
        if not path.exists():
            return Address(name)
        return relocated(LOCATION_FORMAT.load(path, Address))

    def pair(self, name: str) -> View:
        """Return the pair whose runs are stored under this name or, for a pool's runs, the view of the pool."""
        return open_view(self._address(name))

    def pool(self, name: str) -> Pool:
        """Return the pool that the study knows under this name, on the split that it was used with."""
        address = self._address(name)
        return pool_on_split(find_pool(address.location), address.resplit)

    def log_test_opening(self, pair: Dataset, by: str, selection: object) -> None:
        """Log that the command `by` opened a test split. `selection` is a dataclass of what had been chosen by then."""
        now = datetime.now(UTC)
        time = now.isoformat(timespec="seconds")
        test_fingerprint = pair.split_fingerprint("test")
        entry = Opening(
            time,
            by,
            self.name,
            pair.name,
            test_fingerprint,
            **as_json(selection),
            pool_fingerprint=_pool_test_fingerprint(pair),
        )
        name = f"{now:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}.json"
        OPENING_FORMAT.write(self.folder / "test_access" / name, entry)

    def read_openings(self, *, other_studies: bool = False) -> tuple[list[Opening], list[str]]:
        """Return the openings of test, oldest first, and a message for each that is damaged.

        With `other_studies`, return those of the other studies in the same folder instead of this one's.
        """
        openings = []
        damaged = []
        for path in sorted(self.folder.parent.glob("*/test_access/*.json"), key=lambda path: path.name):
            if (path.parent.parent != self.folder) == other_studies:
                try:
                    openings.append(OPENING_FORMAT.load(path, Opening))
                except DamagedError as error:
                    damaged.append(str(error))
        return openings, damaged

    def test_openings(self) -> list[Opening]:
        """Return this study's undamaged openings of test, oldest first."""
        return self.read_openings()[0]

    def has_opened(self, rows: Dataset, choice_digest: str | None = None) -> bool:
        """Return whether the study has opened these test rows and, given `choice_digest`, for that choice of plans."""
        openings = [entry for entry in self.test_openings() if entry.test_fingerprint == rows.split_fingerprint("test")]
        return any(choice_digest in (None, entry.choice_digest) for entry in openings)


@dataclass(frozen=True)
class AccessHistory:
    """An account of who has opened the test rows, and whether anything changed after the first opening."""

    statement: str
    changed_after_first: bool
    other_studies: list[str]  # that opened the same test rows
    openings: list[Opening]

    @property
    def warning(self) -> str | None:
        """The statement, or None if nothing changed and no other study opened the test rows."""
        return self.statement if self.changed_after_first or self.other_studies else None


def _changes_since_opening(
    selection: object, watched: Mapping[str, str], openings: list[Opening], test_fingerprints: set[str]
) -> list[str]:
    """Return words for each thing that differs between any earlier opening and this evaluation."""
    changed = []
    for key, words in watched.items():
        current = as_json(getattr(selection, key))
        if any(getattr(entry, key) not in (None, current) for entry in openings):
            changed.append(words)
    if any(entry.test_fingerprint not in test_fingerprints for entry in openings):
        changed.append("the test data")
    return changed


def access_history(
    study: Study, tested: Collection[Dataset], selection: object, watched: Mapping[str, str], unchanged: str
) -> AccessHistory:
    """Return the history of the openings of these pairs' or pools' test rows, with a statement for the report.

    `selection` is a dataclass of what is chosen now. `watched` maps those of its fields whose change spoils the test
    figures to words for them, and `unchanged` is the clause to use if none has changed.
    """
    test_fingerprints = {dataset.split_fingerprint("test") for dataset in tested}
    names = {dataset.name for dataset in tested}
    openings, damaged = study.read_openings()
    # By name too: a pair that was split anew has rows of its earlier test split in every split.
    relevant_openings = [
        entry for entry in openings if entry.test_fingerprint in test_fingerprints or entry.pair in names
    ]
    other_openings, _ = study.read_openings(other_studies=True)
    same_rows = test_fingerprints | set(map(_pool_test_fingerprint, tested))
    studies = sorted(
        {entry.study for entry in other_openings if {entry.test_fingerprint, entry.pool_fingerprint} & same_rows}
    )
    changed = _changes_since_opening(selection, watched, relevant_openings, test_fingerprints)
    if changed:
        statement = (
            f"Test was first opened at {relevant_openings[0].time}, and {' and '.join(changed)} changed after that: "
            "test figures are not from an untouched test set."
        )
    elif damaged:
        statement = "The log of openings is damaged, so it is unknown what changed after test was first opened."
    elif relevant_openings:
        statement = f"Test was first opened at {relevant_openings[0].time}; {unchanged} after that."
    else:
        statement = "This study has not opened the test split."
    if studies:
        statement += f" The same test rows were also opened by the studies {', '.join(studies)}."
    if study.other_splits():
        statement += (
            " The study's other splits train and validate on some of these test rows, so do not use their results to "
            "make choices."
        )
    return AccessHistory(" ".join([statement, *damaged]), bool(changed), studies, relevant_openings)
