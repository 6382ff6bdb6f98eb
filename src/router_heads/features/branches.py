"""The inputs of a head, in the order in which it takes them."""

from router_heads.features.catalog import KINDS
from router_heads.features.featuriser import SMALL

READY_MADE = ("image", "text", "hidden", "confidence", "output", "features")  # a user may bring these as arrays
STORED = (*READY_MADE, *(kind.name for kind in KINDS if kind.reads_columns))
DERIVED = ("length", "category")  # made from the table of rows, and used only on request
STANDARDISED = ("hidden", "confidence", "features", "length")


def known_after(branch: str) -> str | None:
    """The model that must have answered before the branch exists; None if it exists before any call."""
    for kind in KINDS:
        if branch in kind.branches():
            return kind.after
    return SMALL if branch == "hidden" else None
