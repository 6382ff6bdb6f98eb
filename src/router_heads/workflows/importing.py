"""Imports logs as pairs and pools. Repeating a command keeps what an earlier release imported with it."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.data.catalog import IMPORTED, find_stored
from router_heads.data.importing.assembling import Assembled, Release, assemble
from router_heads.data.importing.inputs.given_features import names_columns
from router_heads.data.importing.outcomes import NotOutcomesError
from router_heads.data.importing.paper import paper_pairs
from router_heads.data.importing.settings import ImportSettings, names
from router_heads.data.importing.tables.cells import name_key
from router_heads.data.importing.tables.files import Source
from router_heads.data.manifest import MANIFEST, Description
from router_heads.data.pair import Pair
from router_heads.data.pool import MAX_POOL_NAME_BYTES, Pool
from router_heads.data.writing import OtherDataError, SplitData, require_replaceable, write_pair, write_rows
from router_heads.errors import DoubtError, InputError
from router_heads.features.kinds.chat import Chat
from router_heads.protocol.price_catalogue import CATALOGUE
from router_heads.protocol.prices import TOKEN_COLUMNS
from router_heads.reports.contents import Contents
from router_heads.storage.atomic import checked_name

_KEPT = "An earlier release imported this. It is kept with its vectors and splits; pass --force to split it again."
_OTHER_COSTS = (
    "These logs now give other costs than the stored ones, or other counts of tokens. The stored ones are kept. The "
    "earlier release took some unknown costs for zero, priced no cache and put a price list before a bill, so a "
    "saving from them may be wrong. Pass --force to import them again."
)
_OTHER_CATALOGUE = (
    f"{CATALOGUE} now has different prices from those behind the stored costs. The stored costs are kept; pass "
    "--force to import them again."
)
_COST_COLUMN = re.compile(rf"(small|large)_cost|(cost|cache_saving|{'|'.join(TOKEN_COLUMNS)})_\d+")


def _earlier_import(folder: Path, settings: ImportSettings) -> Pair | Pool | None:
    """Return what `folder` holds, if an earlier release imported it and this command does not ask for a new one."""
    if settings.force or not (folder / MANIFEST).exists():
        return None
    stored = find_stored(folder)
    is_same_kind = isinstance(stored, Pool) == settings.pool
    return stored if is_same_kind and stored.about.source.before_whole_conversations else None


def _is_read_otherwise(earlier: Pair, assembled: Assembled, settings: ImportSettings) -> bool:
    """Tell whether the rows may differ from the stored ones only because this release reads the files differently."""
    if sum(earlier.sizes.values()) != sum(len(split.rows) for split in assembled.splits.values()):
        return False
    before = earlier.about.source
    now = assembled.about.source
    # The roles whose columns no flag names, which the two releases may have guessed differently.
    guessed_roles = [] if settings.text else ["text"]
    if not (settings.small or settings.outcome or settings.label):
        guessed_roles.append("small")
    if any((before.columns or {}).get(role) != (now.columns or {}).get(role) for role in guessed_roles):
        return True
    return before.format != now.format or assembled.about.recipes.get("text") == Chat.name or assembled.is_corrected


def _names_its_columns(earlier: Pair, settings: ImportSettings) -> bool:
    """Tell whether each input column that the flags name is one that the pair was made from."""
    roles = earlier.about.source.columns or {}
    recorded = [name_key(name) for role in roles.keys() - {"small", "large", "label"} for name in roles[role]]
    sources = [settings.text, settings.category, settings.hidden, *settings.features.values()]
    named = [name for source in sources if source is not None and names_columns(source) for name in names(source)]
    return all(fnmatch.filter(recorded, name_key(name.split(",")[0])) for name in named)


def _kept_contents(earlier: Pair | Pool, warning: str) -> Contents:
    """Return the contents of an earlier import that is kept as it is, with a note that says so and a warning."""
    return Contents(earlier, [_KEPT], [warning], encoding={}, dropped_rows=[])


def _written_contents(folder: Path, assembled: Assembled) -> Contents:
    """Return the contents of what was just written to `folder`, with what was encoded and what was dropped."""
    return Contents(find_stored(folder), encoding=assembled.encoding, dropped_rows=assembled.dropped)


def _repeat_of_0_1(earlier: Pair, sources: list[Source], name: str, settings: ImportSettings) -> Contents:
    """Repeat an import over a pair that release 0.1 made, and keep that pair's rows and features.

    The command that made the pair must go on succeeding, even where this release reads its logs differently.
    """
    try:
        assembled = assemble(sources, name, settings, Release.V0_1)
    except DoubtError as doubt:
        if isinstance(doubt, NotOutcomesError) or not _names_its_columns(earlier, settings):
            raise
        return _kept_contents(earlier, f"This release would not import these logs with these flags. {doubt}")
    splits = assembled.splits
    if all(identity.kind != "huggingface" for identity in assembled.about.encoders.values()):
        splits = {name: replace(data, inputs=None) for name, data in splits.items()}  # export would not read them
    about = replace(assembled.about, source=earlier.about.source, recipes=earlier.about.recipes)
    try:
        write_rows(earlier.folder, about, splits)
    except OtherDataError:
        if _is_read_otherwise(earlier, assembled, settings):
            return _kept_contents(
                earlier, "This release reads these logs differently, and the kept pair may be misread."
            )
        if not _catalogue_notes(assembled.about):  # without a flag, release 0.1 took costs only from the catalogue
            raise
        _require_only_other_costs(earlier, splits)
        return _kept_contents(earlier, _OTHER_COSTS)
    return replace(_written_contents(earlier.folder, assembled), more_notes=[_KEPT])


def _catalogue_notes(about: Description) -> list[str]:
    """Return the notes that say which entry of the catalogue priced a model, and from when."""
    return [note for note in about.source.notes or [] if f" in {CATALOGUE} " in note]


def _require_only_other_costs(earlier: Pair | Pool, new_splits: Mapping[str, SplitData]) -> None:
    """Raise `OtherDataError` unless the new splits differ from the stored ones only in costs and counts of tokens.

    The stored costs are put into the new rows, and `write_rows` then compares those with what the folder holds.
    """
    splits = dict(new_splits)
    for stored in earlier.sealed_splits():
        if stored.name not in splits:
            continue
        rows = splits[stored.name].rows
        stored_costs = {name: stored.column(name) for name in earlier.columns if _COST_COLUMN.fullmatch(name)}
        without_costs = rows.drop(columns=list(filter(_COST_COLUMN.fullmatch, rows.columns)))
        rows = without_costs.join(pd.DataFrame(stored_costs, index=stored.column("id")), on="id")
        splits[stored.name] = replace(splits[stored.name], rows=rows)
    write_rows(earlier.folder, earlier.about, splits, earlier.manifest.models)


def _repeat_of_0_2(earlier: Pair | Pool, sources: list[Source], name: str, settings: ImportSettings) -> Contents:
    """Repeat an import over a pair or pool that release 0.2 made, and keep what it stored.

    The command that made it must go on succeeding, even where this release gives its logs other costs.
    """
    assembled = assemble(sources, name, settings, Release.V0_2)
    try:
        write_rows(earlier.folder, assembled.about, assembled.splits, assembled.models)
    except OtherDataError:
        _require_only_other_costs(earlier, assembled.splits)
        return _kept_contents(earlier, _OTHER_COSTS)
    would_differ = assembled.has_conversations or (
        Chat.name in assembled.about.recipes and assembled.encoding["text"]["truncated"]
    )
    return replace(_written_contents(earlier.folder, assembled), more_notes=[_KEPT] if would_differ else [])


def import_pair(logs: Source | Sequence[Source], name: str, settings: ImportSettings | None = None) -> dict[str, Any]:
    """Write a pair, or with `settings.pool` a pool, to `pairs/<name>/`.

    Args:
        logs: The models' logs, as files, folders or DataFrames.
        name: The name to give the pair or pool.
        settings: How the logs are read; the fields are the flags of `router-heads import`.

    Returns:
        What `inspect_pair` returns, with what was encoded and what was dropped.
    """
    return import_logs(logs, name, settings or ImportSettings()).to_json()


def import_logs(logs: Source | Sequence[Source], name: str, settings: ImportSettings) -> Contents:
    """Write a pair or pool to `pairs/<name>/`, and return its contents.

    Without `settings.force`, what is already there is kept, and logs that give other data are refused. If only the
    catalogue's prices have changed, there is a warning instead.
    """
    folder = IMPORTED / checked_name("pair", name)
    if settings.pool and len(name.encode()) > MAX_POOL_NAME_BYTES:
        raise InputError(
            f"A pool's name has at most {MAX_POOL_NAME_BYTES} bytes, since its pairs' names start with it."
        )
    require_replaceable(folder)
    sources = [logs] if isinstance(logs, str | Path | pd.DataFrame) else list(logs)
    earlier = _earlier_import(folder, settings)
    if isinstance(earlier, Pair) and earlier.about.source.before_blind_splits:
        return _repeat_of_0_1(earlier, sources, name, settings)
    if earlier:
        return _repeat_of_0_2(earlier, sources, name, settings)
    assembled = assemble(sources, name, settings)
    try:
        write_rows(folder, assembled.about, assembled.splits, assembled.models, replace=settings.force)
    except OtherDataError:
        # The catalogue's prices change with the day and with its version, though the command and its files do not.
        stored = find_stored(folder)
        entries_before, entries_now = _catalogue_notes(stored.about), _catalogue_notes(assembled.about)
        is_repriced = len(entries_now) == len(entries_before) and entries_now != entries_before
        if not is_repriced:
            raise
        _require_only_other_costs(stored, assembled.splits)
        return Contents(stored, [], [_OTHER_CATALOGUE], encoding={}, dropped_rows=[])
    return _written_contents(folder, assembled)


def import_paper(release: str | Path, *, force: bool = False) -> dict[str, Any]:
    """Write both pairs of each specialist in the paper's release.

    Args:
        release: The folder of the paper's release.
        force: Whether to replace pairs that hold other data.

    Returns:
        In `pairs`, what `inspect_pair` returns for each.
    """
    return {"pairs": [contents.to_json() for contents in import_release(Path(release), force=force)]}


def import_release(release: Path, *, force: bool) -> list[Contents]:
    """Write the pairs of the paper's release to `pairs/`, and return the contents of each."""
    pairs = (write_pair(IMPORTED / name, about, splits, replace=force) for name, about, splits in paper_pairs(release))
    return [Contents(pair) for pair in pairs]
