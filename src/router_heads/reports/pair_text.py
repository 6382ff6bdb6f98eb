"""What a pair or a pool holds, in words."""

from typing import Any

from router_heads.errors import listing
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.text import amount

MOST_DROPPED = 20
_MOST_COLUMNS = 3
_LOGPROBS = {
    "unknown": "of an unknown kind; --logprob-kind names it",
    "first": "the first token's",
    "sum": "the sum over the tokens",
    "mean": "the mean over the tokens",
    "self-check": "the model's check of its own answer",
}


def _counts(states: list[float]) -> list[str]:
    return [f"{count:,.1f}".removesuffix(".0") for count in states]


def _input_lines(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{label}: {summary[key]}" for label, key in (("Read as", "format"), ("Credit", "credit")) if key in summary
    ]
    if "columns" not in summary:
        return lines
    columns = dict(summary["columns"])
    lines.append(
        f"  id: {listing(columns.pop('id'))}" if "id" in columns else "  id: none, so rows are named by their input"
    )
    if summary.get("input") == "chat":
        columns["chat"] = columns.pop("text")
    for role, names in columns.items():
        label = (
            f"{role} model's {'prediction' if 'label' in columns else 'outcome'}"
            if role in ("small", "large")
            else role
        )
        lines.append(f"  {label.replace('_', ' ')}: {listing(names)}")
    return lines


def _feature_lines(summary: dict[str, Any]) -> list[str]:
    branches = ", ".join(f"{branch} ({width})" for branch, width in summary["branches"].items())
    lines = [f"Features: {branches or 'none'}"]
    for branch, encoder in summary["encoders"].items():
        counts = summary.get("encoding", {}).get(branch, {})
        details = "".join(f"; {name.replace('_', ' ')}: {count:,}" for name, count in counts.items())
        lines.append(f"  {branch} encoder: {encoder['name']}{details}")
    return lines


def _closing_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"Dropped {count:,} row(s) where a cell {reason}." for reason, count in summary.get("dropped", {}).items()]
    dropped = summary.get("dropped_rows", [])
    lines += [f"  {row['place']}" for row in dropped[:MOST_DROPPED]]
    if len(dropped) > MOST_DROPPED:
        lines.append(f"  and {len(dropped) - MOST_DROPPED:,} more; --json lists them all.")
    lines += [f"Note: {note}" for note in summary.get("notes", [])]
    return lines + [f"Warning: {text}" for text in summary["warnings"]]


def _states_table(pair: dict[str, Any]) -> TextTable:
    rows = []
    for name, split in pair["splits"].items():
        figures = [""] * 6
        if "states" in split:
            figures = [*_counts(split["states"]), number(split["small"]), number(split["large"])]
        rows.append([name, f"{split['rows']:,}", *figures])
    if pair["states"]:
        both, rescue, harm, _ = pair["states"]
        metrics = [
            number((both + own) / pair["rows"]) if pair["metric"] == "accuracy" else "" for own in (harm, rescue)
        ]
        rows.append(["all", f"{pair['rows']:,}", *_counts(pair["states"]), *metrics])
    header = ["Split", "Rows", "Both correct", "Rescue", "Harm", "Both wrong", "Small", "Large"]
    return TextTable("Rows, states and each model's metric", header, rows, "Test and calibration count only in `all`.")


def _pair_parts(pair: dict[str, Any]) -> list[TextTable | str]:
    title = f"Pair {pair['name']} (task {pair['task']}, {pair['metric']}): {pair['small']} -> {pair['large']}"
    costs = [
        f"Costs in {unit}: " + ", ".join(f"{part} {cost:.4g}" for part, cost in parts.items())
        for unit, parts in pair["costs"].items()
    ]
    return [title, *_input_lines(pair), *_feature_lines(pair), *(costs or ["Costs: none"]), _states_table(pair)]


def _result_lines(results: list[dict[str, Any]]) -> list[str]:
    lines = []
    for role in dict.fromkeys(["outcome", "cost", *(role for model in results for role in model["columns"])]):
        columns = [model["columns"][role] for model in results if role in model["columns"]]
        line = f"  {role.replace('_', ' ')}: {listing(dict.fromkeys(columns), _MOST_COLUMNS)}"
        if 0 < len(columns) < len(results):
            line += f", for {len(columns)} of the models"
        if role == "logprob":
            line += (
                f" ({', '.join(dict.fromkeys(_LOGPROBS[model['logprob']] for model in results if model['logprob']))})"
            )
        lines.append(line)
    return lines


def _models_table(pool: dict[str, Any]) -> TextTable:
    header = ["Model", "Rows", "Right", "Accuracy"]
    rows = [
        [name, f"{model['rows']:,}", *_counts([model["right"]]), number(model["accuracy"])]
        for name, model in pool["results"].items()
    ]
    if pool["cost_unit"]:
        header.append(f"{pool['cost_unit']} per 1,000")
        for row, model in zip(rows, pool["results"].values(), strict=True):
            row.append(NOT_AVAILABLE if model["cost"] is None else amount(1000 * model["cost"]))
    return TextTable("Each model on all of its rows", header, rows, "Compare these with what your own tool reported.")


def _pool_parts(pool: dict[str, Any]) -> list[TextTable | str]:
    fair = "" if pool["fair_sample"] is None else f", of which {pool['fair_sample']:,} are the fair sample"
    return [
        f"Pool {pool['name']} (task {pool['task']}): {len(pool['models'])} models on {pool['rows']:,} inputs{fair}",
        *_input_lines(pool),
        *_result_lines(list(pool["results"].values())),
        *_feature_lines(pool),
        "Splits: " + ", ".join(f"{name} {split['rows']:,}" for name, split in pool["splits"].items()),
        _models_table(pool),
    ]


def pair_parts(summary: dict[str, Any]) -> list[TextTable | str]:
    return [*(_pool_parts(summary) if "models" in summary else _pair_parts(summary)), *_closing_lines(summary)]
