"""What the log of test openings says about how untouched the test figures are."""

from typing import Any

from router_heads.evaluation.study_results import StudyResults

_WATCHED = {"fits_digest": "the fits", "rule": "the rule", "selected": "the selected objective"}


def access_history(results: StudyResults) -> dict[str, Any]:
    tests = {part.pair.split_fingerprint("test") for part in results.pairs.values()}
    openings = results.study.test_openings()
    ours = [entry for entry in openings if entry.get("test_fingerprint") in tests]
    others = results.study.test_openings(other_studies=True)
    studies = sorted({entry["study"] for entry in others if entry.get("test_fingerprint") in tests})
    now = results.in_force()
    changed = [words for key, words in _WATCHED.items() if ours and ours[0].get(key, now[key]) != now[key]]
    if not ours:
        statement = "This study has not opened the test split."
    elif changed:
        statement = (
            f"Test was first opened at {ours[0]['time']}, and {' and '.join(changed)} changed after that: "
            "test figures are not from an untouched test set."
        )
    else:
        statement = f"Test was first opened at {ours[0]['time']}; neither the fits nor the rule changed after that."
    if studies:
        statement += f" The same test rows were also opened by the studies {', '.join(studies)}."
    statement += "".join(f" {entry['damaged']}" for entry in openings if "damaged" in entry)
    return {"statement": statement, "changed_after_first": bool(changed), "other_studies": studies, "openings": ours}
