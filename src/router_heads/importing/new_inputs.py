"""A file of new inputs as the arguments of a router's `decide`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.importing.arrays import checked_array, is_array_file, matching_columns, read_arrays
from router_heads.importing.formats import Log, read_logs
from router_heads.importing.inputs import image_sources, joined_text
from router_heads.importing.tables.table import Table
from router_heads.importing.tables.text import read_text
from router_heads.protocol.branches import DERIVED, STORED, is_one_prompt

Columns = Mapping[str, list[str]]
_RAW_ARRAYS = ("probabilities", "length")


def _from_arrays(path: Path, needed: list[str]) -> dict[str, Any]:
    arrays = read_arrays(path)
    if "" in arrays:
        if len(needed) > 1:
            raise InputError(f"{path} is one array, and this router needs {needed}. Use a .npz file with those names.")
        arrays = {needed[0]: arrays[""]}
    raw = [
        name
        for name, a in arrays.items()
        if name in _RAW_ARRAYS or (name in ("confidence", "category") and a.ndim == 1)
    ]
    features = {
        name: array for name, array in arrays.items() if name not in raw and name in {*STORED, *DERIVED, *needed}
    }
    if "valid" in arrays and "image" in features and features["image"].shape[:-1] == arrays["valid"].shape:
        features["image"] = features["image"] * (arrays["valid"][..., None] != 0)
    return {"features": features} | {name: arrays[name] for name in raw}


def _image(source: tuple[Any, Path] | None) -> Any:
    """A path starts from its table's folder. Bytes and base64 stay as they are."""
    if source is None:
        return None
    value, folder = source
    return folder / value if isinstance(value, str) and len(value) < 250 and not value.startswith("data:") else value


def _require_prompt_alone(source: object, recorded: list[str], absent: list[str]) -> None:
    """A prompt under another name stands in for the pair's prompt, but not for a text of several parts or an answer."""
    if not is_one_prompt(recorded):
        raise InputError(
            f"This router was trained on the text of {listing(recorded)}, and {source} has no column "
            f"{listing(absent)}. Give a table with those columns; `route` takes other names with --text."
        )


def table_arguments(log: Log, needed: list[str], recorded: Columns, named: Columns) -> dict[str, Any]:
    """Columns are those that the user names, or else those that the pair was imported from, or else the usual ones."""
    table: Table = log.table
    usual = {"text": log.text, "category": [log.category] if log.category else []}

    def columns(role: str) -> list[str]:
        if named.get(role):
            return matching_columns(table, named[role])
        own = recorded.get(role, [])
        if own and all(map(table.find, own)):
            return own
        if role == "text":
            _require_prompt_alone(table.source, own, [name for name in own if not table.find(name)])
        return usual.get(role) or ([role] if table.find(role) else [])

    def numbers(role: str) -> np.ndarray | None:
        if named.get(role) and is_array_file(named[role][0]):
            return checked_array(named[role][0], role, len(table))
        return np.hstack([table.vectors(name) for name in found]) if (found := columns(role)) else None

    arguments: dict[str, Any] = {"features": {}}
    if {"text", "length"} & set(needed) and (found := columns("text")):
        cells = table.frame[table.require(found[0])]
        if len(found) == 1 and isinstance(cells.iloc[0], list | np.ndarray):
            arguments["features"]["text"] = table.vectors(found[0])
        else:
            arguments["text"] = list(texts := joined_text([table.texts(name) for name in found]))
            table.refuse((texts == "") & ("image" not in needed), found[0], "is no text")
    if "image" in needed and (found := columns("image")):
        slots = [map(_image, image_sources(table, name, None)) for name in found]
        arguments["image"] = list(zip(*slots, strict=True))
    if "category" in needed and (found := columns("category")):
        arguments["category"] = list(table.texts(found[0]))
    if (probabilities := numbers("probabilities")) is not None:
        arguments["probabilities"] = probabilities
    elif found := columns("confidence"):
        arguments["confidence"] = table.numbers(found[0], blank=True)
    for branch in ("hidden", "output", "features"):
        if branch in needed and (array := numbers(branch)) is not None:
            arguments["features"][branch] = array
    return arguments


def read_new_inputs(
    path: Path, needed: list[str], recorded: Columns, named: Columns
) -> tuple[dict[str, Any], Log | None]:
    """From a table, a .txt file with one text a line, or arrays named after the branches."""
    if is_array_file(path):
        return _from_arrays(path, needed), None
    if path.suffix.lower() == ".txt":
        parts = recorded.get("text", [])
        if len(parts) > 1 and {"text", "length"} & set(needed):
            _require_prompt_alone(path, parts, parts)
        return {"text": [line for line in read_text(path).split("\n") if line.strip()]}, None
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file of inputs.")
    log = read_logs([path], [name for names in (*recorded.values(), *named.values()) for name in names], None)[0]
    return table_arguments(log, needed, recorded, named), log
