"""What makes two runs the same run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.errors import InputError
from router_heads.pairs.catalog import View
from router_heads.protocol.selection import DEFAULT_VARIANT, Cell
from router_heads.storage.digests import digest
from router_heads.storage.documents import python_value
from router_heads.storage.names import checked_name

Changes = dict[str, object]  # each result-changing setting that differs from its default, under its config key


@dataclass(frozen=True)
class Identity:
    cell: Cell
    run_id: str
    fingerprint: str  # of the pair's training and validation splits


def value_text(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)


def variant_text(changes: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in sorted(changes.items()))


def checked_seed(seed: Any) -> int:
    seed = python_value(seed)
    if not isinstance(seed, int) or isinstance(seed, bool) or not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number, 0 or more; got {seed!r}.")
    return seed


def identify(pair: View, objective: str, seed: int, changes: Changes) -> Identity:
    seed = checked_seed(seed)
    objective = checked_name("objective", objective)
    run_id = digest([pair.fingerprint, objective, seed, changes])[:12]
    cell = Cell(checked_name("pair", pair.name), objective, seed, variant_text(changes) or DEFAULT_VARIANT)
    return Identity(cell, run_id, pair.fingerprint)
