"""One JSON object that is keyed by id, by model and then id, or as pandas writes a table, by column and then row."""

from collections.abc import Iterator
from typing import Any

from router_heads.data.importing.formats import plain
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import table_of

FORMAT = "object keyed by id"
TURN = 2
_FEWEST_ROWS = 10  # a tool's summary also has objects within an object, but only a few


def _are_objects(values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _transposed(outer: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return an object of objects with its two levels of keys swapped."""
    by_inner_key: dict[str, dict[str, Any]] = {}
    for outer_key, inner in outer.items():
        for inner_key, value in inner.items():
            by_inner_key.setdefault(inner_key, {})[outer_key] = value
    return by_inner_key


def _records(by_id: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield a row for each id, or for each id and model if the inputs hold one result for each model.

    That is assumed where the inputs hold only objects, and those all share at least one key.
    """
    values = [value for fields in by_id.values() for value in fields.values()]
    are_models = _are_objects(values) and bool(set.intersection(*map(set, values)))
    for input_id, fields in by_id.items():
        if are_models:
            yield from ({**result, "id": input_id, "model": model} for model, result in fields.items())
        else:
            yield {"id": input_id, **fields}


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a JSON object of objects as a plain table, or return None for another format.

    Of the object's two levels, the one with more keys has the ids. A file that the user did not name is read only if it
    has outcomes or texts.
    """
    document = file.document
    if not document or not _are_objects(document.values()) or not any(document.values()):
        return None
    by_id = max(document, _transposed(document), key=len)
    if len(by_id) < _FEWEST_ROWS:
        return None
    log = plain.from_table(UserFile.of_table(file.path, table_of(_records(by_id), file.name)), settings)
    log.format = FORMAT
    return log if file.is_named or log.outcomes or log.text or log.table.find("resolved") else None
