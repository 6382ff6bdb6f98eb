"""What a pair or a pool holds, as `import` and `inspect` tell it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from router_heads.importing.long.table import Reject
from router_heads.pairs.manifest import Provenance
from router_heads.pairs.pair import Pair
from router_heads.pairs.pool import Pool, Split, short_names
from router_heads.storage.documents import json_object
from router_heads.storage.typed import as_json


def state_counts(split: Split) -> list[float]:
    return list(np.round(split.outcomes.states.sum(axis=0), 6).tolist())


def _splits(found: Pair | Pool) -> dict[str, dict[str, object]]:
    return {name: {"rows": rows, "fingerprint": found.split_fingerprint(name)} for name, rows in found.sizes.items()}


def _of_pair(pair: Pair) -> dict[str, object]:
    splits = _splits(pair)
    for split in (pair.train, pair.validation):
        outcomes = split.outcomes
        splits[split.name] |= {"states": state_counts(split)}
        splits[split.name] |= {"small": outcomes.metric(False), "large": outcomes.metric(True)}
    return {
        "small": pair.about.small,
        "large": pair.about.large,
        "states": pair.manifest.states,
        "splits": splits,
        "events": pair.about.events,
        "costs": pair.about.costs,
    }


def _of_pool(pool: Pool) -> dict[str, object]:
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
    stored: Pair | Pool
    more_notes: list[str] = field(default_factory=list)
    more_warnings: list[str] = field(default_factory=list)
    # Of an import that has just run:
    encoding: dict[str, dict[str, int]] | None = None  # by modality, how many inputs were encoded, cut and so on
    dropped_rows: list[Reject] | None = None

    @property
    def rows(self) -> int:
        return sum(self.stored.sizes.values())

    @property
    def source(self) -> Provenance:
        source = self.stored.about.source
        return replace(source, notes=[*(source.notes or []), *self.more_notes]) if self.more_notes else source

    @property
    def warnings(self) -> list[str]:
        return self.stored.warnings + self.more_warnings

    def to_json(self) -> dict[str, Any]:
        stored = self.stored
        document = {"name": stored.name, "task": stored.about.task, "metric": stored.metric, "rows": self.rows}
        document |= _of_pool(stored) if isinstance(stored, Pool) else _of_pair(stored)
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
