"""Keeps users' text inert where we print or write it."""

import re


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#!]|(?<!\w)_|_(?!\w)|:(?=//))", r"\\\1", one_line(text))
