"""What the log of test openings says about how untouched the test figures are."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from router_heads.pairs.pool import Dataset
from router_heads.runs.study import Opening, Study
from router_heads.storage.typed import as_json


@dataclass(frozen=True)
class AccessHistory:
    statement: str
    changed_after_first: bool
    other_studies: list[str]  # that opened the same test rows
    openings: list[Opening]

    @property
    def warning(self) -> str | None:
        """The statement, unless the test rows are untouched."""
        return self.statement if self.changed_after_first or self.other_studies else None


def _changes(in_force: object, watched: Mapping[str, str], ours: list[Opening], tests: set[str]) -> list[str]:
    """What differs between any two openings, or between one of them and this evaluation."""
    changed = []
    for key, words in watched.items():
        now = as_json(getattr(in_force, key))
        if any(getattr(entry, key) not in (None, now) for entry in ours):
            changed.append(words)
    if any(entry.test_fingerprint not in tests for entry in ours):
        changed.append("the test data")
    return changed


def access_history(
    study: Study, tested: Collection[Dataset], in_force: object, watched: Mapping[str, str], unchanged: str
) -> AccessHistory:
    """`watched` has words for those fields of `in_force` whose change spoils the test figures."""
    tests = {rows.split_fingerprint("test") for rows in tested}
    names = {rows.name for rows in tested}
    openings, damaged = study.read_openings()
    # By name too: a pair that was split anew has rows of its earlier test split in every split.
    ours = [entry for entry in openings if entry.test_fingerprint in tests or entry.pair in names]
    others, _ = study.read_openings(other_studies=True)
    studies = sorted({entry.study for entry in others if entry.test_fingerprint in tests})
    changed = _changes(in_force, watched, ours, tests)
    if changed:
        statement = (
            f"Test was first opened at {ours[0].time}, and {' and '.join(changed)} changed after that: "
            "test figures are not from an untouched test set."
        )
    elif damaged:
        statement = "The log of openings is damaged, so it cannot tell what changed after test was first opened."
    elif ours:
        statement = f"Test was first opened at {ours[0].time}; {unchanged} after that."
    else:
        statement = "This study has not opened the test split."
    if studies:
        statement += f" The same test rows were also opened by the studies {', '.join(studies)}."
    return AccessHistory(" ".join([statement, *damaged]), bool(changed), studies, ours)
