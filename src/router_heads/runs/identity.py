"""What makes two runs the same run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from router_heads.errors import InputError
from router_heads.pairs.pair import Pair
from router_heads.protocol.selection import DEFAULT_VARIANT, Cell
from router_heads.runs.settings import Fit
from router_heads.storage.digests import digest
from router_heads.storage.names import checked_name


@dataclass(frozen=True)
class Identity:
    cell: Cell
    run_id: str
    fingerprint: str  # of the pair's training and validation splits


def _text(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)


def identify(fit: Fit, pair: Pair, objective_changes: Mapping[str, Any]) -> Identity:
    """`objective_changes` holds what sets the objective apart from the built-in one of its name."""
    if not isinstance(fit.seed, int) or isinstance(fit.seed, bool) or not 0 <= fit.seed < 2**63:
        raise InputError(f"The seed must be a whole number, 0 or more; got {fit.seed!r}.")
    name = checked_name("objective", fit.objective_settings.name)
    changes = {f"objective.{key}": value for key, value in objective_changes.items()}
    for section in fit.sections:
        changes |= section.changes()
    variant = " ".join(f"{key}={_text(value)}" for key, value in sorted(changes.items())) or DEFAULT_VARIANT
    run_id = digest([pair.fingerprint, name, fit.seed, changes])[:12]
    return Identity(Cell(checked_name("pair", pair.name), name, fit.seed, variant), run_id, pair.fingerprint)
