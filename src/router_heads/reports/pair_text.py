"""What a pair holds, in words."""

from typing import Any

from router_heads.errors import listing
from router_heads.reports.text_table import TextTable, number

MOST_DROPPED = 20


def _counts(states: list[float]) -> list[str]:
    return [f"{count:,.1f}".removesuffix(".0") for count in states]


def pair_parts(pair: dict[str, Any]) -> list[TextTable | str]:
    lines = [f"Pair {pair['name']} (task {pair['task']}, {pair['metric']}): {pair['small']} -> {pair['large']}"]
    lines += [f"{label}: {pair[key]}" for label, key in (("Read as", "format"), ("Credit", "credit")) if key in pair]
    lines += [f"  {role}: {listing(columns)}" for role, columns in pair.get("columns", {}).items()]
    lines.append("Features: " + ", ".join(f"{branch} ({width})" for branch, width in pair["branches"].items()))
    for branch, encoder in pair["encoders"].items():
        counts = pair.get("encoding", {}).get(branch, {})
        details = "".join(f"; {name.replace('_', ' ')}: {count:,}" for name, count in counts.items())
        lines.append(f"  {branch} encoder: {encoder['name']}{details}")
    for unit, parts in pair["costs"].items():
        lines.append(f"Costs in {unit}: " + ", ".join(f"{part} {cost:.4g}" for part, cost in parts.items()))
    rows = [
        [name, f"{split['rows']:,}"]
        + (
            [*_counts(split["states"]), number(split["small"]), number(split["large"])]
            if "states" in split
            else [""] * 6
        )
        for name, split in pair["splits"].items()
    ]
    rows.append(["all", f"{pair['rows']:,}", *_counts(pair["states"]), "", ""])
    header = ["Split", "Rows", "Both correct", "Rescue", "Harm", "Both wrong", "Small", "Large"]
    table = TextTable("Rows, states and each model's metric", header, rows, "Test and calibration are not opened.")
    after = [f"Dropped {count:,} row(s) where a cell {reason}." for reason, count in pair.get("dropped", {}).items()]
    dropped = pair.get("dropped_rows", [])
    after += [f"  {row['place']}" for row in dropped[:MOST_DROPPED]]
    after += [f"  and {len(dropped) - MOST_DROPPED:,} more; --json lists them all."] * (len(dropped) > MOST_DROPPED)
    after += [f"Note: {note}" for note in pair.get("notes", [])] + [f"Warning: {text}" for text in pair["warnings"]]
    return [*lines, table, *after]
