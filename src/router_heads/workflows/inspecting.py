"""Tells what a pair or a pool holds."""

from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import DamagedError
from router_heads.pairs.catalog import find_stored
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Pool, short_names
from router_heads.storage.documents import plain
from router_heads.storage.typed import as_json


def _splits(found: Pair | Pool) -> dict[str, dict[str, Any]]:
    return {name: {"rows": rows, "fingerprint": found.split_fingerprint(name)} for name, rows in found.sizes.items()}


def _of_pair(pair: Pair) -> dict[str, Any]:
    splits = _splits(pair)
    for split in (pair.train, pair.validation):
        outcomes = split.outcomes
        splits[split.name] |= {"states": np.round(outcomes.states.sum(axis=0), 6)}
        splits[split.name] |= {"small": outcomes.metric(False), "large": outcomes.metric(True)}
    return {
        "small": pair.about.small,
        "large": pair.about.large,
        "states": pair.manifest.states,
        "splits": splits,
        "events": pair.about.events,
        "costs": pair.about.costs,
    }


def _of_pool(pool: Pool) -> dict[str, Any]:
    results = {
        model.name: {
            "short_name": short_name,
            "rows": model.rows,
            "right": int(model.right) if model.right.is_integer() else model.right,
            "accuracy": model.right / model.rows,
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


def summary_of(found: Pair | Pool) -> dict[str, Any]:
    summary = {"name": found.name, "task": found.about.task, "metric": found.metric, "rows": sum(found.sizes.values())}
    summary |= _of_pool(found) if isinstance(found, Pool) else _of_pair(found)
    summary["branches"] = found.branches
    summary["encoders"] = {
        branch: {key: value for key, value in identity.items() if key not in ("boilerplate", "probe")}
        for branch, identity in found.about.encoders.items()
    }
    if "text" in found.about.recipes:
        summary["input"] = found.about.recipes["text"]
    return dict(plain(summary | as_json(found.about.source) | {"warnings": found.warnings}))


def inspect_pair(pair: str | Path) -> dict[str, Any]:
    """Check every file of a pair or pool, and tell what it holds.

    Args:
        pair: Its name or folder.

    Returns:
        Its models, splits, branches and warnings. `rows`, `states` and a pool's `results` count all splits; every
        other figure is of train and validation.
    """
    found = find_stored(pair)
    splits = found.sealed_splits()
    damage = [message for split in splits for message in split.damage()]
    if damage:
        raise DamagedError("\n".join(damage))
    summary = summary_of(found)
    for name in sorted(found.sizes.keys() - {split.name for split in splits}):
        summary["warnings"].append(f"The folder {found.folder / name} is missing, so its rows cannot be used.")
    return summary
