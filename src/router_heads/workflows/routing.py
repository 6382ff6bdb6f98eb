"""Decisions for a file of new inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.router import Router
from router_heads.errors import InputError, listing
from router_heads.importing.inputs.arrays import is_array_file
from router_heads.importing.inputs.new_inputs import Wanted, read_new_inputs
from router_heads.importing.logs.log import Log
from router_heads.storage.documents import plain
from router_heads.storage.typed import as_json

COLUMN_FLAGS = ("text", "image", "category", "confidence", "probabilities", "hidden", "answer")


def _missing(error: MissingBranchError, inputs: str | Path, width: int, log: Log | None) -> InputError:
    role = error.arguments[0] if error.arguments else error.branch
    remedy = f"Give a table, and name its column with --{role if role in COLUMN_FLAGS else 'features'}."
    if is_array_file(inputs):
        remedy = f"A .npz file needs an array {error.branch!r} of width {width}."
    has = f" It has the columns {listing(log.table.columns, 20)}." if log else ""
    return InputError(f"{inputs} lacks the {error.branch} branch, which this router needs.{has} {remedy}")


def route(
    router: Router | str | Path,
    inputs: str | Path,
    columns: Mapping[str, list[str]] | None = None,
    *,
    encoding: str | None = None,
) -> dict[str, Any]:
    """`columns` maps `text`, `image`, `category` and so on to a table's columns, where they are not the pair's."""
    router = router if isinstance(router, Router) else Router.load(router)
    document = router.document
    wanted = Wanted(document.branches_to_read, document.about.columns, document.form)
    arguments, log = read_new_inputs(Path(inputs), wanted, columns or {}, encoding)
    try:
        scores, calls = map(np.atleast_1d, router.decide(**arguments))
    except MissingBranchError as error:
        raise _missing(error, inputs, document.inputs[error.branch], log) from None
    except InputError as error:
        raise InputError(f"{inputs}: {error}") from None
    decisions = [{"score": score, "call": call} for score, call in zip(scores.tolist(), calls.tolist(), strict=True)]
    if log and (column := log.table.find(*wanted.recorded.get("id", [])) or log.id):
        decisions = [{"id": name, **row} for name, row in zip(log.table.texts(column), decisions, strict=True)]
    summary = {"calls": int(calls.sum()), "policy": as_json(document.policy), "guarantee": router.guarantee}
    warnings = document.about.warnings + (log.guesses if log else [])
    return {"decisions": decisions, **plain(summary | {"drift": router.drift()._asdict(), "warnings": warnings})}
