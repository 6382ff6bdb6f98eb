"""Decisions for a file of new inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.inputs import MissingBranchError
from router_heads.deploy.router import Router
from router_heads.errors import InputError, listing
from router_heads.importing.arrays import is_array_file
from router_heads.importing.new_inputs import read_new_inputs
from router_heads.storage.documents import plain

COLUMN_FLAGS = ("text", "image", "category", "confidence", "probabilities", "hidden")


def route(
    router: Router | str | Path, inputs: str | Path, columns: Mapping[str, list[str]] | None = None
) -> dict[str, Any]:
    """`columns` maps `text`, `image`, `category` and so on to a table's columns, where they are not the pair's."""
    router = router if isinstance(router, Router) else Router.load(router)
    card = router.card
    arguments, log = read_new_inputs(Path(inputs), list(card["inputs"]), card["about"]["columns"], columns or {})
    try:
        scores, calls = map(np.atleast_1d, router.decide(**arguments))
    except MissingBranchError as error:
        role = error.branch if error.how.startswith("features") else error.how.partition("=")[0]
        remedy = f"A .npz file needs an array {error.branch!r} of width {card['inputs'][error.branch]}."
        if not is_array_file(inputs):
            remedy = f"Give a table, and name its column with --{role if role in COLUMN_FLAGS else 'features'}."
        has = f" It has the columns {listing(log.table.columns, 20)}." if log else ""
        raise InputError(f"{inputs} lacks the {error.branch} branch, which this router needs.{has} {remedy}") from None
    except InputError as error:
        raise InputError(f"{inputs}: {error}") from None
    decisions = [{"score": score, "call": call} for score, call in zip(scores.tolist(), calls.tolist(), strict=True)]
    if log and (column := log.table.find(*card["about"]["columns"].get("id", [])) or log.id):
        decisions = [{"id": name, **row} for name, row in zip(log.table.texts(column), decisions, strict=True)]
    summary = {"calls": int(calls.sum()), "policy": card["policy"], "guarantee": router.guarantee}
    summary |= {"drift": router.drift()._asdict(), "warnings": card["about"]["warnings"]}
    return {"decisions": decisions, **plain(summary)}
