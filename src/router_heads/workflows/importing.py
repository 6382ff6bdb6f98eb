"""Makes pairs, and tells what one holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from router_heads.errors import DamagedError
from router_heads.importing.assembling import assemble
from router_heads.importing.paper import paper_pairs
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.catalog import IMPORTED, find_pair
from router_heads.pairs.pair import MANIFEST, Pair
from router_heads.pairs.provenance import imported_before_blind_splits
from router_heads.pairs.writing import require_replaceable, write_pair
from router_heads.storage.documents import plain
from router_heads.storage.names import checked_name

Source: TypeAlias = str | Path | pd.DataFrame


def _summary(found: Pair) -> dict[str, Any]:
    splits: dict[str, dict[str, Any]] = {
        name: {"rows": rows, "fingerprint": found.split_fingerprint(name)} for name, rows in found.sizes.items()
    }
    for split in (found.train, found.validation):
        outcomes = split.outcomes
        splits[split.name] |= {"states": np.round(outcomes.states.sum(axis=0), 6)}
        splits[split.name] |= {"small": outcomes.metric(False), "large": outcomes.metric(True)}
    about = found.about
    summary: dict[str, Any] = {
        "name": found.name,
        "task": about.task,
        "metric": found.metric,
        "small": about.small,
        "large": about.large,
    }
    summary |= {"rows": sum(found.sizes.values()), "states": found.manifest["states"], "splits": splits}
    encoders = {
        branch: {k: v for k, v in identity.items() if k not in ("boilerplate", "probe")}
        for branch, identity in about.encoders.items()
    }
    rest = {"events": about.events, "branches": found.branches, "encoders": encoders, "costs": about.costs}
    return dict(plain(summary | rest | about.source | {"warnings": found.warnings}))


def inspect_pair(pair: str | Path) -> dict[str, Any]:
    """Check every file. `rows` and `states` count all splits; every other figure is of train and validation."""
    found = find_pair(pair)
    splits = found.sealed_splits()
    damage = [message for split in splits for message in split.damage()]
    if damage:
        raise DamagedError("\n".join(damage))
    summary = _summary(found)
    for name in sorted(found.sizes.keys() - {split.name for split in splits}):
        summary["warnings"].append(f"The folder {found.folder / name} is missing, so its rows cannot be used.")
    return summary


def _keeps_its_old_splits(folder: Path, settings: ImportSettings) -> bool:
    if settings.force or not (folder / MANIFEST).exists():
        return False
    return imported_before_blind_splits(Pair(folder).about.source)


def import_pair(logs: Source | Sequence[Source], name: str, settings: ImportSettings | None = None) -> dict[str, Any]:
    """Write `pairs/<name>/` from files or DataFrames. Returns `inspect_pair`, what was encoded and what was dropped."""
    settings, folder = settings or ImportSettings(), IMPORTED / checked_name("pair", name)
    require_replaceable(folder)
    sources = [logs] if isinstance(logs, str | Path | pd.DataFrame) else list(logs)
    kept = _keeps_its_old_splits(folder, settings)
    made = assemble(sources, name, settings, by_outcome=kept)
    summary = _summary(write_pair(folder, made.about, made.splits, replace=settings.force))
    if kept:
        summary["notes"].append("An earlier release made this pair. It is kept with its splits; --force splits anew.")
    return summary | made.report


def import_paper(release: str | Path, *, force: bool = False) -> dict[str, Any]:
    """Write both pairs of each specialist in the paper's release."""
    pairs = (
        write_pair(IMPORTED / name, about, splits, replace=force) for name, about, splits in paper_pairs(Path(release))
    )
    return {"pairs": [_summary(pair) for pair in pairs]}
