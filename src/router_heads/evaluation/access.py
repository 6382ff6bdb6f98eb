"""What the log of test openings says about how untouched the test figures are."""

from collections.abc import Collection, Mapping
from typing import Any

from router_heads.evaluation.study_results import StudyResults
from router_heads.pairs.stored import StoredRows
from router_heads.runs.study import Study
from router_heads.storage.typed import as_json

_WATCHED = {"fits_digest": "the fits", "rule": "the rule", "selected": "the selected objective"}


def _changes(now: dict[str, Any], watched: Mapping[str, str], ours: list[dict[str, Any]], tests: set[str]) -> list[str]:
    """What differs between any two openings, or between one of them and this evaluation."""
    changed = [words for key, words in watched.items() if any(entry.get(key, now[key]) != now[key] for entry in ours)]
    if any(entry["test_fingerprint"] not in tests for entry in ours):
        changed.append("the test rows")
    return changed


def access_history(results: StudyResults) -> dict[str, Any]:
    pairs = [part.pair for part in results.pairs.values()]
    return history_of(results.study, pairs, results.in_force(), _WATCHED, "neither the fits nor the rule changed")


def history_of(
    study: Study, tested: Collection[StoredRows], in_force: object, watched: Mapping[str, str], unchanged: str
) -> dict[str, Any]:
    """`watched` has words for those fields of `in_force` whose change spoils the test figures."""
    tests, names = {rows.split_fingerprint("test") for rows in tested}, {rows.name for rows in tested}
    openings = study.test_openings()
    damaged = [entry["damaged"] for entry in openings if "damaged" in entry]
    # By name too: a pair that was split anew has rows of its earlier test split in every split.
    ours = [entry for entry in openings if entry.get("test_fingerprint") in tests or entry.get("pair") in names]
    others = study.test_openings(other_studies=True)
    studies = sorted({entry["study"] for entry in others if entry.get("test_fingerprint") in tests})
    changed = _changes(as_json(in_force), watched, ours, tests)
    if changed:
        statement = (
            f"Test was first opened at {ours[0]['time']}, and {' and '.join(changed)} changed after that: "
            "test figures are not from an untouched test set."
        )
    elif damaged:
        statement = "The log of openings is damaged, so it cannot tell what changed after test was first opened."
    elif ours:
        statement = f"Test was first opened at {ours[0]['time']}; {unchanged} after that."
    else:
        statement = "This study has not opened the test split."
    if studies:
        statement += f" The same test rows were also opened by the studies {', '.join(studies)}."
    statement = " ".join([statement, *damaged])
    return {"statement": statement, "changed_after_first": bool(changed), "other_studies": studies, "openings": ours}
