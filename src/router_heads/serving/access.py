"""Who may use the server."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.requests import Request

from router_heads.serving.refusals import RefusalError


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_local_page(origin: str) -> bool:
    try:
        return is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False


def require_access(request: Request, key: str | None) -> None:
    if key is not None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), key.encode()):
            raise RefusalError(401, "invalid_api_key", "This server needs its own key, as `Authorization: Bearer KEY`.")
    elif not _is_local_page(request.headers.get("origin", "http://localhost")):
        # Any page in the operator's browser can post to loopback, and would spend the upstreams' keys.
        raise RefusalError(403, "origin_refused", "A server without a key takes no request from a web page.")
