"""What a pair or a pool holds, as data and in words, for `import` and `inspect`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from router_heads.data.importing.long_table import Reject
from router_heads.data.manifest import Description, PoolModel, Provenance
from router_heads.data.pair import Pair
from router_heads.data.pool import Pool, Split, short_names
from router_heads.errors import listing
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.documents import json_object
from router_heads.storage.text import amount
from router_heads.storage.typed import as_json

MOST_DROPPED = 20
_MOST_COLUMNS = 3
_LOGPROBS = {
    "unknown": "of an unknown kind; --logprob-kind names it",
    "first": "the first token's",
    "sum": "the sum over the tokens",
    "mean": "the mean over the tokens",
    "self-check": "the model's check of its own answer",
}


def _state_counts(split: Split) -> list[float]:
    """Return a split's counts of the four states: both correct, rescue, harm and both wrong."""
    return list(np.round(split.outcomes.states.sum(axis=0), 6).tolist())


def _splits(stored: Pair | Pool) -> dict[str, dict[str, object]]:
    """Return each split's number of rows and fingerprint, by its name."""
    return {name: {"rows": rows, "fingerprint": stored.split_fingerprint(name)} for name, rows in stored.sizes.items()}


def _pair_json(pair: Pair) -> dict[str, object]:
    """Return the keys of the JSON result that are specific to a pair."""
    splits = _splits(pair)
    for split in (pair.train, pair.validation):
        outcomes = split.outcomes
        splits[split.name] |= {"states": _state_counts(split)}
        splits[split.name] |= {"small": outcomes.metric(False), "large": outcomes.metric(True)}
    return {
        "small": pair.about.small,
        "large": pair.about.large,
        "states": pair.manifest.states,
        "splits": splits,
        "events": pair.about.events,
        "costs": pair.about.costs,
    }


def _pool_json(pool: Pool) -> dict[str, object]:
    """Return the keys of the JSON result that are specific to a pool."""
    results = {
        model.name: {
            "short_name": short_name,
            "rows": model.rows,
            "right": int(model.right) if model.right.is_integer() else model.right,
            "accuracy": model.accuracy,
            "cost": model.cost,
            "logprob": model.logprob,
            "columns": model.read_from,
        }
        for model, short_name in zip(pool.models, short_names(pool.model_names), strict=True)
    }
    return {
        "models": pool.model_names,
        "results": results,
        "fair_sample": pool.fair_sample.rows if pool.fair_sample.is_marked else None,
        "cost_unit": pool.about.row_cost_unit,
        "splits": _splits(pool),
    }


@dataclass(frozen=True)
class Contents:
    """A stored pair or pool, with whatever the command that reports on it has to add."""

    stored: Pair | Pool
    more_notes: list[str] = field(default_factory=list)
    more_warnings: list[str] = field(default_factory=list)
    # These are set only by an import that has just run.
    encoding: dict[str, dict[str, int]] | None = None  # by modality, how many inputs were encoded, cut and so on
    dropped_rows: list[Reject] | None = None

    @property
    def rows(self) -> int:
        return sum(self.stored.sizes.values())

    @property
    def source(self) -> Provenance:
        """Where the data came from, with `more_notes` added to its notes."""
        source = self.stored.about.source
        return replace(source, notes=[*(source.notes or []), *self.more_notes]) if self.more_notes else source

    @property
    def warnings(self) -> list[str]:
        return self.stored.warnings + self.more_warnings

    def to_json(self) -> dict[str, Any]:
        """Return the result that `import` and `inspect` print with `--json`."""
        stored = self.stored
        document: dict[str, Any] = {"name": stored.name, "task": stored.about.task}
        document |= {"metric": stored.metric, "rows": self.rows}
        document |= _pool_json(stored) if isinstance(stored, Pool) else _pair_json(stored)
        document["branches"] = stored.branches
        document["encoders"] = {
            branch: replace(identity, boilerplate=None, probe=None)
            for branch, identity in stored.about.encoders.items()
        }
        if "text" in stored.about.recipes:
            document["input"] = stored.about.recipes["text"]
        document |= as_json(self.source)
        document["warnings"] = self.warnings
        if self.encoding is not None:
            document |= {"encoding": self.encoding, "dropped_rows": self.dropped_rows}
        return json_object(document)


def _counts(counts: list[float]) -> list[str]:
    """Format counts, which graded outcomes make fractional, with at most one decimal."""
    return [f"{count:,.1f}".removesuffix(".0") for count in counts]


def _role_label(role: str, *, has_labels: bool) -> str:
    """Return a column's role in words, as in "small model's outcome"."""
    if role in ("small", "large"):
        return f"{role} model's {'prediction' if has_labels else 'outcome'}"
    return role.replace("_", " ")


def _input_lines(about: Description) -> list[str]:
    """Return the lines that say how the log was read: its format, its credit, and the columns of each role."""
    source = about.source
    lines = []
    if source.format is not None:
        lines.append(f"Read as: {source.format}")
    if source.credit is not None:
        lines.append(f"Credit: {source.credit}")
    if source.columns is None:
        return lines
    columns = dict(source.columns)
    ids = listing(columns.pop("id")) if "id" in columns else "none, so rows are named by their input"
    lines.append(f"  id: {ids}")
    if about.recipes.get("text") == "chat":
        columns["chat"] = columns.pop("text")
    for role, names in columns.items():
        lines.append(f"  {_role_label(role, has_labels='label' in columns)}: {listing(names)}")
    return lines


def _feature_lines(contents: Contents) -> list[str]:
    """Return the lines on each branch's width, and on each encoder with its counts."""
    branches = ", ".join(f"{branch} ({width})" for branch, width in contents.stored.branches.items())
    lines = [f"Features: {branches or 'none'}"]
    for branch, encoder in contents.stored.about.encoders.items():
        counts = (contents.encoding or {}).get(branch, {})
        details = "".join(f"; {name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count)
        lines.append(f"  {branch} encoder: {encoder.name}{details}")
    return lines


def _closing_lines(contents: Contents) -> list[str]:
    """Return the lines on dropped rows, notes and warnings."""
    counts = contents.source.dropped or {}
    lines = [f"Dropped {count:,} row(s) where a cell {reason}." for reason, count in counts.items()]
    dropped = contents.dropped_rows or []
    lines += [f"  {row.place}" for row in dropped[:MOST_DROPPED]]
    if len(dropped) > MOST_DROPPED:
        lines.append(f"  and {len(dropped) - MOST_DROPPED:,} more; --json lists them all.")
    lines += [f"Note: {note}" for note in contents.source.notes or []]
    return lines + [f"Warning: {text}" for text in contents.warnings]


def _states_table(pair: Pair) -> TextTable:
    """Return a table of each split's size, with the four states and each model's metric on train and validation."""
    figures = {}
    for split in (pair.train, pair.validation):
        model_metrics = [number(split.outcomes.metric(calls)) for calls in (False, True)]
        figures[split.name] = [*_counts(_state_counts(split)), *model_metrics]
    rows = [[name, f"{size:,}", *figures.get(name, [""] * 6)] for name, size in pair.sizes.items()]
    states = pair.manifest.states
    if states:
        both, rescue, harm, _ = states
        total = sum(pair.sizes.values())
        # Only the small model is right on a harm, and only the large one on a rescue.
        model_metrics = [
            number((both + sole_right) / total) if pair.metric == "accuracy" else "" for sole_right in (harm, rescue)
        ]
        rows.append(["all", f"{total:,}", *_counts(states), *model_metrics])
    header = ["Split", "Rows", "Both correct", "Rescue", "Harm", "Both wrong", "Small", "Large"]
    return TextTable(
        "Rows, states and each model's metric",
        header,
        rows,
        "The test and calibration rows are counted only in the row `all`.",
    )


def _name_and_task(stored: Pair | Pool) -> str:
    if stored.about.task == stored.name:
        return stored.name
    return f"{stored.name} (task {stored.about.task})"


def _pair_parts(pair: Pair, contents: Contents) -> list[TextTable | str]:
    """Return the description of a pair: its title, columns, features, costs and splits."""
    about = pair.about
    title = f"Pair {_name_and_task(pair)}, by {pair.metric}: {about.small} -> {about.large}"
    costs = [
        f"Costs in {unit}: " + ", ".join(f"{part} {cost:.4g}" for part, cost in parts.items())
        for unit, parts in about.costs.items()
    ]
    return [title, *_input_lines(about), *_feature_lines(contents), *(costs or ["Costs: none"]), _states_table(pair)]


def _result_lines(models: list[PoolModel]) -> list[str]:
    """Return a line for each kind of result, such as outcome or cost, with the columns that it was read from."""
    lines = []
    for role in dict.fromkeys(["outcome", "cost", *(role for model in models for role in model.read_from)]):
        columns = [model.read_from[role] for model in models if role in model.read_from]
        if role == "cost" and not columns and any(model.cost is not None for model in models):
            continue  # the costs came from no column, but from a price list or a measurement
        line = f"  {role.replace('_', ' ')}: {listing(dict.fromkeys(columns), _MOST_COLUMNS)}"
        if 0 < len(columns) < len(models):
            line += f", for {len(columns)} of the models"
        if role == "logprob":
            kinds = dict.fromkeys(_LOGPROBS[model.logprob] for model in models if model.logprob)
            line += f" ({', '.join(kinds)})"
        lines.append(line)
    return lines


def _models_table(pool: Pool) -> TextTable:
    """Return a table of each model's rows, accuracy and, if the pool has costs, mean cost."""
    header = ["Model", "Rows", "Right", "Accuracy"]
    rows = [[model.name, f"{model.rows:,}", *_counts([model.right]), number(model.accuracy)] for model in pool.models]
    if pool.about.row_cost_unit:
        header.append(f"{pool.about.row_cost_unit} per 1,000")
        for row, model in zip(rows, pool.models, strict=True):
            row.append(NOT_AVAILABLE if model.cost is None else amount(1000 * model.cost))
    note = "Compare these with what your own tool reported."
    if pool.about.against:
        note = f"A judge compared each answer with that of {pool.about.against}, so 0.5 means as good as that model."
    if pool.about.row_cost_unit:
        note += " The cost is the mean over the training and validation rows."
    return TextTable("Each model on all of its rows", header, rows, note)


def _pool_parts(pool: Pool, contents: Contents) -> list[TextTable | str]:
    """Return the description of a pool: its title, columns, features, splits and models."""
    title = f"Pool {_name_and_task(pool)}: {len(pool.models)} models on {contents.rows:,} inputs"
    if pool.fair_sample.is_marked:
        title += f", of which {pool.fair_sample.rows:,} are the fair sample"
    return [
        title,
        *_input_lines(pool.about),
        *_result_lines(pool.models),
        *_feature_lines(contents),
        "Splits: " + ", ".join(f"{name} {size:,}" for name, size in pool.sizes.items()),
        _models_table(pool),
    ]


def contents_parts(contents: Contents) -> list[TextTable | str]:
    """Return what `import` and `inspect` print."""
    stored = contents.stored
    parts = _pool_parts(stored, contents) if isinstance(stored, Pool) else _pair_parts(stored, contents)
    return [*parts, *_closing_lines(contents)]
