"""Errors in OpenAI's format."""

from collections.abc import Mapping

from starlette.responses import Response

from router_heads.serving.replies import json_response

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RefusalError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
        self.document = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        waiting = {"retry-after": "1"} if self.status == 429 else {}
        return json_response(self.document, self.status, {**waiting, **(headers or {})})


def invalid_request(message: str, param: str | None = None) -> RefusalError:
    return RefusalError(400, "invalid_request", message, param)
