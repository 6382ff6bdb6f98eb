"""Finds the featurisers, and names the branches: the inputs of a head, in the order in which it takes them."""

from importlib import import_module
from pkgutil import iter_modules

from router_heads.features import kinds
from router_heads.features.featuriser import SMALL, Featuriser

# Each module of `kinds/` names its featuriser as `FEATURISER`.
KINDS: list[type[Featuriser]] = [
    import_module(f"{kinds.__name__}.{module.name}").FEATURISER for module in iter_modules(kinds.__path__)
]
# Every keyword that a featuriser takes from `Router.decide`.
ARGUMENTS = frozenset(argument for kind in KINDS for argument in kind.arguments)

READY_MADE = ("image", "text", "hidden", "confidence", "output", "features")  # a user may bring these as arrays
STORED = (*READY_MADE, *(kind.name for kind in KINDS if kind.reads_columns))  # kept in a pool's files
DERIVED = ("length", "category")  # made from the table of rows, and used only on request
STANDARDISED = ("hidden", "confidence", "features", "length")


def known_after(branch: str) -> str | None:
    """Return the model that must have answered before the branch exists, or None if it exists before any call."""
    for kind in KINDS:
        if branch in kind.branches():
            return kind.after
    return SMALL if branch == "hidden" else None
