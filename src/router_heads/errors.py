"""Errors whose message is all that the user needs."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in what the user gave us. Commands print it without a traceback and exit with status 2."""


class DamagedError(InputError):
    """Something that we stored is no longer what we wrote."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """`'a', 'b' and 3 more`, each name cut to a length that fits a message."""
    texts = [str(name) for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:most])
    return shown + (f" and {len(texts) - most} more" if len(texts) > most else "") or "none"


def unknown(what: str, given: object, allowed: Iterable[object]) -> InputError:
    names = [str(name) for name in allowed]
    close = get_close_matches(str(given)[:200], names[:1000], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {what} {listing([given])}.{hint} Available: {listing(names, 30)}.")
