"""What a pair or a pool holds, in words."""

from router_heads.errors import listing
from router_heads.pairs.manifest import Description, PoolModel
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Pool
from router_heads.reports.contents import Contents, state_counts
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


def _role_label(role: str, *, has_labels: bool) -> str:
    if role in ("small", "large"):
        return f"{role} model's {'prediction' if has_labels else 'outcome'}"
    return role.replace("_", " ")


def _input_lines(about: Description) -> list[str]:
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
    branches = ", ".join(f"{branch} ({width})" for branch, width in contents.stored.branches.items())
    lines = [f"Features: {branches or 'none'}"]
    for branch, encoder in contents.stored.about.encoders.items():
        counts = (contents.encoding or {}).get(branch, {})
        details = "".join(f"; {name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count)
        lines.append(f"  {branch} encoder: {encoder.name}{details}")
    return lines


def _closing_lines(contents: Contents) -> list[str]:
    counts = contents.source.dropped or {}
    lines = [f"Dropped {count:,} row(s) where a cell {reason}." for reason, count in counts.items()]
    dropped = contents.dropped_rows or []
    lines += [f"  {row.place}" for row in dropped[:MOST_DROPPED]]
    if len(dropped) > MOST_DROPPED:
        lines.append(f"  and {len(dropped) - MOST_DROPPED:,} more; --json lists them all.")
    lines += [f"Note: {note}" for note in contents.source.notes or []]
    return lines + [f"Warning: {text}" for text in contents.warnings]


def _states_table(pair: Pair) -> TextTable:
    figures = {}
    for split in (pair.train, pair.validation):
        alone = [number(split.outcomes.metric(calls)) for calls in (False, True)]
        figures[split.name] = [*_counts(state_counts(split)), *alone]
    rows = [[name, f"{size:,}", *figures.get(name, [""] * 6)] for name, size in pair.sizes.items()]
    states = pair.manifest.states
    if states:
        both, rescue, harm, _ = states
        total = sum(pair.sizes.values())
        alone = [number((both + own) / total) if pair.metric == "accuracy" else "" for own in (harm, rescue)]
        rows.append(["all", f"{total:,}", *_counts(states), *alone])
    header = ["Split", "Rows", "Both correct", "Rescue", "Harm", "Both wrong", "Small", "Large"]
    return TextTable("Rows, states and each model's metric", header, rows, "Test and calibration count only in `all`.")


def _name_and_task(stored: Pair | Pool) -> str:
    if stored.about.task == stored.name:
        return stored.name
    return f"{stored.name} (task {stored.about.task})"


def _pair_parts(pair: Pair, contents: Contents) -> list[TextTable | str]:
    about = pair.about
    title = f"Pair {_name_and_task(pair)}, by {pair.metric}: {about.small} -> {about.large}"
    costs = [
        f"Costs in {unit}: " + ", ".join(f"{part} {cost:.4g}" for part, cost in parts.items())
        for unit, parts in about.costs.items()
    ]
    return [title, *_input_lines(about), *_feature_lines(contents), *(costs or ["Costs: none"]), _states_table(pair)]


def _result_lines(models: list[PoolModel]) -> list[str]:
    lines = []
    for role in dict.fromkeys(["outcome", "cost", *(role for model in models for role in model.read_from)]):
        columns = [model.read_from[role] for model in models if role in model.read_from]
        line = f"  {role.replace('_', ' ')}: {listing(dict.fromkeys(columns), _MOST_COLUMNS)}"
        if 0 < len(columns) < len(models):
            line += f", for {len(columns)} of the models"
        if role == "logprob":
            kinds = dict.fromkeys(_LOGPROBS[model.logprob] for model in models if model.logprob)
            line += f" ({', '.join(kinds)})"
        lines.append(line)
    return lines


def _models_table(pool: Pool) -> TextTable:
    header = ["Model", "Rows", "Right", "Accuracy"]
    rows = [[model.name, f"{model.rows:,}", *_counts([model.right]), number(model.accuracy)] for model in pool.models]
    if pool.about.row_cost_unit:
        header.append(f"{pool.about.row_cost_unit} per 1,000")
        for row, model in zip(rows, pool.models, strict=True):
            row.append(NOT_AVAILABLE if model.cost is None else amount(1000 * model.cost))
    note = "Compare these with what your own tool reported."
    if pool.about.row_cost_unit:
        note += " The cost is a mean outside test."
    return TextTable("Each model on all of its rows", header, rows, note)


def _pool_parts(pool: Pool, contents: Contents) -> list[TextTable | str]:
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
    stored = contents.stored
    parts = _pool_parts(stored, contents) if isinstance(stored, Pool) else _pair_parts(stored, contents)
    return [*parts, *_closing_lines(contents)]
