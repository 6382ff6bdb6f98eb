"""How a stored pair was split. Release 0.1 stratified by outcome, and its pairs keep those splits."""

from collections.abc import Mapping
from typing import Any

BLIND_SPLIT = "blind_split"  # a key of a pair's `source`
CARVED_NOTE = "Validation or calibration rows that the split column lacks were taken from train."
_RENEW = "To renew it, repeat its import command with --force, and train again."


def imported_before_blind_splits(source: Mapping[str, Any]) -> bool:
    """Pairs that were not made from logs, such as the bundled ones, record no columns."""
    return "columns" in source and BLIND_SPLIT not in source


def split_warnings(source: Mapping[str, Any]) -> list[str]:
    """Splits by time, and those that the user gave whole, never read an outcome."""
    if not imported_before_blind_splits(source) or "time" in source["columns"]:
        return []
    if "split" not in source["columns"]:
        return [
            "This pair was split the old way, stratified by outcome. That flatters test figures, most of all with many "
            f'categories, and can turn noise into "route". {_RENEW}'
        ]
    if CARVED_NOTE in source["notes"]:
        return [
            "Any validation rows that this pair took from train were split the old way, stratified by outcome. That "
            f"flatters validation figures; its test rows are your own. {_RENEW}"
        ]
    return []
