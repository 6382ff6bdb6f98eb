"""The names under which a line of `collect` carries the other columns of its prompt.

The prompts may come from another model's log. Its answer, outcome, bill and time must not pass for the new model's.
"""

import re
from collections.abc import Collection

from router_heads.collecting.row_requests import ROW_SETTINGS
from router_heads.importing.formats.answer_log import IMAGE_COLUMNS, MARKER
from router_heads.importing.logs import decision_marker
from router_heads.importing.logs.usual import DETAILS, OUTCOMES, POOL_OUTCOMES
from router_heads.importing.tables.cells import name_key
from router_heads.upstreams.call_fields import CALL_FIELDS

PREFIX = "given_"
LOG_FIELDS = {MARKER, "id", "sample", "fair", "prompt", "messages", *IMAGE_COLUMNS, *CALL_FIELDS, ROW_SETTINGS}
LOG_FIELDS |= {"cost_unit", "limit", "unbilled", "input_digest", "settings", "correct", "graded_by"}
LOG_FIELDS |= {"retries_billed", "unknown_bills"}
_NAMES_OF_A_CALL = {*(name for names in DETAILS.values() for name in names), *OUTCOMES, *POOL_OUTCOMES}
_NAMES_OF_A_CALL |= {"confidence", "duration", "elapsed", "response_time", "earlier_correct"}
_NAMES_OF_A_CALL |= {"tools", "calls", decision_marker.MARKER}
_MEASURE_OF_A_CALL = re.compile(r"(^|[._])(cost|spend|usage|latency|logprobs?)([._]|$)|(?<!max)[._]tokens$")
_ALSO_NAMES_OF_REFERENCES = ("output", "completion", "model_answer")


def _is_misread(column: str, has_response: bool) -> bool:
    """A data set's right answers may be called like a model's. Beside a `response`, no reader takes them for that."""
    key = name_key(column)
    if key in _ALSO_NAMES_OF_REFERENCES:
        return not has_response
    is_a_measure = bool(_MEASURE_OF_A_CALL.search(key)) and not key.startswith(PREFIX)
    return key in LOG_FIELDS or key in _NAMES_OF_A_CALL or is_a_measure


def new_names(columns: Collection[str], *, has_response: bool = True) -> dict[str, str]:
    """Return the name in the log of each column that cannot keep its own."""
    taken = {name_key(column) for column in columns}
    names = {}
    for column in columns:
        if _is_misread(column, has_response):
            name = PREFIX + column
            while name_key(name) in taken:
                name = PREFIX + name
            names[column] = name
    return names
