"""Formats text for printing and writing, so that users' text cannot act as markup and amounts stay readable."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text without control characters, which a terminal would obey, or those that reverse the text."""
    return _CONTROLS.sub("\ufffd", text)


def one_line(text: str) -> str:
    """Return the text without control characters, and with each run of whitespace as one space."""
    return " ".join(printable(text).split())


def excerpt(text: str, most: int = 240) -> str:
    """Return a text on one line, with its middle left out if it is long. A result is usually at the end."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-(most // 2) :]}"


def markdown_text(text: str) -> str:
    """Return the text on one line, with whatever Markdown would interpret escaped."""
    return re.sub(r"([\\`*\[\]<>|&~$#!]|(?<!\w)_|_(?!\w)|:(?=//))", r"\\\1", one_line(text))


def percent(share: float | None) -> str:
    """Return a share in percent. It reads 100% only if it is, since such a saving would be too good to be true."""
    if share is None or math.isnan(share):
        return "n/a"
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:z.0%}"


def points(difference: float, decimals: int = 1) -> str:
    """Return a difference in quality, which is on the 0-1 scale, in points with its sign."""
    signed = f"{100 * difference:+z.{decimals}f}"
    return signed.removeprefix("+") if float(signed) == 0 else signed.replace("-", "−")


def points_lost(tolerance: float) -> str:
    """Return a tolerance, which is in points already, as in "1 point" and "0.5 points"."""
    return f"{tolerance:g} point{'' if tolerance == 1 else 's'}"


def amount(value: float) -> str:
    """Return a number in few digits and never with an exponent, since it may be money."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 0.1 or value == 0:
        return f"{value:z.2f}"
    return "nan" if math.isnan(value) else format(Decimal(f"{value:.2g}"), "f")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 call" and "1,200 calls"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_prose(words: Sequence[str]) -> str:
    """Return one or more words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
