"""Reads the option (a model and its request settings) that `collect` or `serve` logged for each model."""

import json
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.table import Table
from router_heads.data.manifest import PoolModel
from router_heads.errors import InputError, listing
from router_heads.storage.digests import digest
from router_heads.wire.options import OPTION_COLUMN, Option

_SETTINGS_COLUMN = "settings"  # in which `collect` keeps all that shaped a model's answers
_NOT_IN_REQUESTS = ("upstream model", "draw", "logprob_kind", "self_check", "protocol", "set", "drop", OPTION_COLUMN)
_SYSTEM = "system"


def _objects(table: Table, column: str) -> list[dict[str, Any]]:
    """Return the distinct JSON objects in a column."""
    cells = map(structure, sorted(set(table.texts_or_blank(column))))
    return [cell for cell in cells if isinstance(cell, dict)]


def logged_option(model: str, table: Table) -> Option | None:
    """Return the option that a model's rows record, or None if they record none. Two different ones are refused."""
    if table.columns.count(OPTION_COLUMN) != 1:
        return None
    options = [option for text in sorted(set(table.texts(OPTION_COLUMN))) if (option := Option.from_text(text))]
    for first, second in combinations(options, 2):
        if not first.agrees_with(second):
            raise InputError(
                f"{table.source}: {model!r} was asked with {first.words}, and also with {second.words}. Different "
                "settings count as different models, so give each a separate name in the column `model`, or keep only "
                "the rows of one."
            )
    settings = {name: entry for option in options for name, entry in option.settings.items()}
    return Option(options[0].model, settings) if options else None


def asked_with(table: Table) -> dict[str, Any] | None:
    """Return the fields that the flags of `collect` added to a model's requests, or None if the log does not show any.

    A system prompt appears as its digest.
    """
    logged = _objects(table, _SETTINGS_COLUMN) if table.has("input_digest") else []
    if len(logged) != 1:
        return None
    fields = {name: value for name, value in logged[0].items() if name not in _NOT_IN_REQUESTS}
    if _SYSTEM in fields:
        fields[_SYSTEM] = digest(fields[_SYSTEM])
    return fields or None


def option_warnings(models: Sequence[PoolModel]) -> list[str]:
    """Warn of two models that differ only in what never reaches a server."""
    warnings = []
    for first, second in combinations(models, 2):
        flags = first.asked_with or {}, second.asked_with or {}
        differing = [name for name in {**flags[0], **flags[1]} if flags[0].get(name) != flags[1].get(name)]
        if first.option and first.option == second.option and differing:
            warnings.append(
                f"{first.name!r} and {second.name!r} are the same model, and differ only in {listing(differing)}, "
                "which flags of `collect` gave them. `serve` sends no such flags, so give each upstream its own "
                f"`set` in the config, as in `set: {json.dumps({differing[0]: flags[0].get(differing[0])})}`."
            )
    return warnings
