"""Whether two files mean the same input by an id. Each may wrap it in a template of its own."""

from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from router_heads.errors import DoubtError, listing
from router_heads.features.kinds.text import is_one_prompt
from router_heads.importing.inputs.cells import input_texts
from router_heads.importing.logs.log import Log
from router_heads.importing.long.models import columns_of
from router_heads.importing.settings import ImportSettings
from router_heads.importing.tables.table import Table

MOST_STRAY = 0.2  # a larger share of other inputs shows that the ids mean nothing, also where they seem to agree
RULE = "is an id that stands for another input in {}"


def _without_template(texts: Sequence[str]) -> list[str]:
    start = len(commonprefix(list(texts)))  # noqa: RUF071
    end = len(commonprefix([text[start:][::-1] for text in texts]))  # noqa: RUF071
    return [text[start : len(text) - end].strip() for text in texts]


def _holds(longer: str, shorter: str) -> bool:
    """As whole words, so that `row 1` is not in `row 12`."""
    at = longer.rfind(shorter)
    end = at + len(shorter)
    if at < 0 or (at and longer[at - 1].isalnum() and shorter[0].isalnum()):
        return False
    return not (longer[end : end + 1].isalnum() and shorter[-1].isalnum())


def texts_differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A blank text differs from none."""
    differs = np.zeros(len(ours), dtype=bool)
    rows = np.flatnonzero((ours != "") & (theirs != ""))
    if (ours[rows] == theirs[rows]).all():
        return differs
    left, right = ([" ".join(text.casefold().split()) for text in side[rows]] for side in (ours, theirs))
    cores = zip(_without_template(left), _without_template(right), strict=True)
    for row, a, b, (core, other) in zip(rows, left, right, cores, strict=True):
        same_core = core == other and len(rows) > 1
        differs[row] = not (same_core or _holds(a, b) or _holds(b, a))
    return differs


def _compared(log: Log, table: Table, settings: ImportSettings) -> list[str]:
    """Of the user's text columns, not those that hold an answer."""
    named = [name for name in columns_of(table, settings.text) if table.find(name) and is_one_prompt([name])]
    if log.compared is not None:
        return log.compared
    return named if settings.text else log.text


def other_inputs(ours: tuple[Log, Table], theirs: tuple[Log, Table], settings: ImportSettings) -> np.ndarray:
    """The rows of two lined-up tables that are about different inputs. Refuses if they are many."""
    our_log, our_table = ours
    their_log, their_table = theirs
    differs = np.zeros(len(our_table), dtype=bool)
    if settings.trust_ids:
        return differs
    our_columns = _compared(*ours, settings)
    their_columns = _compared(*theirs, settings)
    if len(our_columns) != len(their_columns):
        our_columns = [name for name in our_columns if name in their_columns]
        their_columns = our_columns
    texts = [
        (input_texts(our_table, a), input_texts(their_table, b))
        for a, b in zip(our_columns, their_columns, strict=True)
    ]
    unsettled = np.ones(len(our_table), dtype=bool)
    if our_log.input_hash and their_log.input_hash:
        our_hashes = our_table.texts(our_log.input_hash)
        their_hashes = their_table.texts(their_log.input_hash)
        unsettled = (our_hashes != their_hashes) & (their_hashes != "")
        for name in set(our_log.references) & set(their_log.references):
            differs |= unsettled & (our_table.texts(name) != their_table.texts(name))
        if not texts:
            differs = unsettled
    if unsettled.any():
        for pair in texts:
            differs |= unsettled & texts_differ(*pair)
    shared = (texts[0][1] != "").sum() if texts else len(differs)
    if differs.sum() > max(1, MOST_STRAY * shared):
        row = int(differs.argmax())
        example = f": {listing([texts[0][0][row]])} and {listing([texts[0][1][row]])}" if texts else ""
        by_text = [["--id", our_columns[0]]] if texts and our_columns == their_columns else []
        raise DoubtError(
            f"{differs.sum():,} ids stand for different inputs in the two files, as in {our_table.place(row)} and "
            f"{their_table.place(row)}{example}. Join on the text, or on the ids if only the wording differs.",
            [*by_text, ["--trust-ids"]],
        )
    return differs
