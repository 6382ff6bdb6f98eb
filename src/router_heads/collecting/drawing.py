"""Which prompts each model gets. All models take them in one seeded order, so any start of it is a fair sample."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

import numpy as np

from router_heads.storage.digests import mixed_hashes, seeded_hashes

_DRAW_SEED = 0xD4A3  # keeps the order apart from the hashes that deal the splits and folds


def drawing_order(ids: Sequence[str], seed: int) -> list[str]:
    """It depends on neither the file's order nor anything in a prompt but its id."""
    lots = mixed_hashes(seeded_hashes(ids, _DRAW_SEED), seed)
    return [ids[at] for at in np.argsort(lots, kind="stable")]


def drawn(order: Sequence[str], asked: Collection[str], limit: int | None) -> set[str]:
    """A model's prompts. With those that it was `asked` before, they are no more than its limit."""
    if limit is None:
        return set(order)
    first = order[:limit]
    new = [name for name in first if name not in asked]
    return {name for name in first if name in asked} | set(new[: max(limit - len(asked), 0)])


def fair_sample(order: Sequence[str], asked: Mapping[str, Collection[str]]) -> set[str]:
    """The longest start of the order that every model was asked. A call that failed leaves a hole in it."""
    models = [own for own in asked.values() if own]
    return set(takewhile(lambda name: all(name in own for own in models), order)) if models else set()
