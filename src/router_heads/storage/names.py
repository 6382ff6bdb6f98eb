"""Names that become folders."""

import re

from router_heads.errors import InputError

_NAME = re.compile(r"\w[\w.+\- ]*(?<![. ])")
MAX_NAME_BYTES = 120


def checked_name(what: str, name: str) -> str:
    """The name, if it is one plain path component: nothing named by a user can lead out of its folder."""
    if not _NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"The {what} name {name[:MAX_NAME_BYTES]!r} cannot be a folder's name. Use up to {MAX_NAME_BYTES} letters, "
            "digits, spaces and _ . + -, starting with a letter or digit."
        )
    return name
