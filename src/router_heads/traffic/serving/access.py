"""Who may use the server: the holders of its key, and the web pages that it is told of."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from router_heads.traffic.serving.requests import RefusalError
from router_heads.wire import chat
from router_heads.wire.protocols import WireProtocol

_SHOWN_TO_PAGES = [  # the headers of a reply that a page's script may read
    *(f"x-router-{name}" for name in ("id", "decision", "model", "called", "failed")),
    *("retry-after", "retry-after-ms"),
]


def is_loopback(host: str) -> bool:
    """Tell whether a host is `localhost` or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_local_page(origin: str) -> bool:
    """Tell whether a web page's origin is on this machine."""
    try:
        return is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False


@dataclass(frozen=True)
class Access:
    """The key that clients must present, if there is one, and the web pages that may call the server."""

    key: str | None
    origins: list[str]

    def require(self, request: Request, protocol: WireProtocol = chat) -> None:
        """Refuse a request that lacks the key or, on a server without a key, comes from an unknown web page."""
        if self.key is not None:
            presented = [key.encode("latin-1") for key in chat.presented_keys(request.headers)]
            if not any(hmac.compare_digest(key, self.key.encode()) for key in presented):
                raise RefusalError(
                    401, "invalid_api_key", f"This server needs a key. Send it as `{protocol.KEY_HEADER}`."
                )
            return
        origin = request.headers.get("origin", "http://localhost")
        if not (_is_local_page(origin) or origin in self.origins):
            # Any page in the operator's browser can post to loopback, and would spend the upstreams' keys.
            message = (
                "This server has no key, so it accepts requests from a web page only if --allow-origin names that page."
            )
            raise RefusalError(403, "origin_refused", message)

    def for_pages(self, app: ASGIApp) -> ASGIApp:
        """Return the application with the CORS headers by which a browser lets the known pages read its replies."""
        if not self.origins:
            return app
        return CORSMiddleware(
            app,
            allow_origins=self.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=_SHOWN_TO_PAGES,
        )
