"""Keeps users' text inert where we print or write it."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey, or those that reverse the text that follows them."""
    return _CONTROLS.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#!]|(?<!\w)_|_(?!\w)|:(?=//))", r"\\\1", one_line(text))
