"""What a client says of an answer that it got, as `POST /v1/feedback` takes it."""

import re
from typing import NamedTuple

from starlette.requests import Request

from router_heads.traffic.serving.record import ID_BYTES
from router_heads.traffic.serving.requests import invalid_request, json_body, read_content

MOST_BYTES = 1 << 16
_ID = re.compile(rf"[0-9a-f]{{{2 * ID_BYTES}}}")


class Feedback(NamedTuple):
    """A client's verdict on one answer."""

    id: str  # of the request that was answered
    correct: float  # from 0 to 1


async def read_feedback(request: Request) -> Feedback:
    """Read and check the feedback in a request. Its id is not looked up, since another server may have given it."""
    body = json_body(await read_content(request, MOST_BYTES))
    request_id = body.get("id")
    correct = body.get("correct")
    if not (isinstance(request_id, str) and _ID.fullmatch(request_id)):
        raise invalid_request("`id` takes the header x-router-id of a reply, and not the id in its body.", "id")
    if not (isinstance(correct, int | float) and 0 <= correct <= 1):
        raise invalid_request("`correct` takes true, false, or a number from 0 to 1.", "correct")
    return Feedback(request_id, int(correct) if correct in (0, 1) else correct)
