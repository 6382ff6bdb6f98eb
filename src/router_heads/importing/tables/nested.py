"""Lists and objects inside a cell, whether the file holds them as such or as text."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_OPENING = re.compile(r"\s*[\[{]")
MAX_LITERAL_CHARACTERS = 1 << 20


def structure(cell: Any) -> Any:
    """Text that is a JSON list or object, or one as pandas writes it to a CSV file, as that. Else the cell itself."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if not isinstance(cell, str) or not _OPENING.match(cell):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(cell.strip()) if len(cell) <= MAX_LITERAL_CHARACTERS else cell
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell


def at_path(cell: Any, steps: Sequence[str]) -> Any:
    """Each step is a key, or a position in a list, counted from 0 or back from -1. None if there is nothing there."""
    value = structure(cell)
    for step in steps:
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list | tuple | np.ndarray) and re.fullmatch(r"-?[0-9]{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return None
    return value
