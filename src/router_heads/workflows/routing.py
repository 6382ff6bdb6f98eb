"""Decisions for a file of new inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.router import Router
from router_heads.errors import InputError
from router_heads.importing.new_inputs import read_new_inputs
from router_heads.storage.documents import plain


def route(router: Router, inputs: str | Path, columns: Mapping[str, list[str]] | None = None) -> dict[str, Any]:
    """`columns` maps `text`, `image`, `category` and so on to a table's columns, where they are not the pair's."""
    card = router.card
    arguments, log = read_new_inputs(Path(inputs), list(card["inputs"]), card["about"]["columns"], columns or {})
    try:
        scores, calls = map(np.atleast_1d, router.decide(**arguments))
    except InputError as error:
        hint = " In a table, that is a column; name it with the flag of that name." * ("needs the" in str(error))
        raise InputError(f"{inputs}: {error}{hint}") from None
    decisions = [{"score": score, "call": call} for score, call in zip(scores.tolist(), calls.tolist(), strict=True)]
    if log and (column := log.table.find(*card["about"]["columns"].get("id", [])) or log.id):
        decisions = [{"id": name, **row} for name, row in zip(log.table.texts(column), decisions, strict=True)]
    summary = {"calls": int(calls.sum()), "policy": card["policy"], "guarantee": router.guarantee}
    summary |= {"drift": router.drift()._asdict(), "warnings": card["about"]["warnings"]}
    return {"decisions": decisions, **plain(summary)}
