"""Starts the server: checks its address, warns of what is amiss, and runs the endpoints under Uvicorn."""

import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from router_heads.errors import InputError, listing
from router_heads.traffic.serving.access import is_loopback
from router_heads.traffic.serving.active_router import ActiveRouter, ServedRouter, warn_of_router
from router_heads.traffic.serving.endpoints import ROUTER, Service, application
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.upstreams.config import Upstream, key_in

log = logging.getLogger(__name__)
BACKLOG = 4096
LAST_SECONDS = 60  # for open requests, when the server is told to stop
KEEP_ALIVE = 75  # seconds, which is more than clients and load balancers keep an idle connection
MOST_HEADER_BYTES = 1 << 20  # more than one read, which may also hold the end of the request before


class _BoundedHttp(HttpToolsProtocol):
    """Uvicorn's fast HTTP parser, with the limit on a request's headers that it lacks."""

    _header_bytes: int | None = None  # None outside the headers

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                self.send_400_response("The request's headers are too long.")


class _Server(uvicorn.Server):
    """Uvicorn's server, which says that it waits for open requests, and stops at once on a second Ctrl-C."""

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:
            os._exit(128 + sig)  # as a kill would, and without a traceback for each open request
        if self.server_state.tasks:
            log.info("Waiting up to %d s for the open requests. Ctrl-C again stops at once.", LAST_SECONDS)
        super().handle_exit(sig, frame)


def _address(settings: ServeSettings) -> tuple[socket.AddressFamily, str]:
    """Return the address family and IP address of --host. Beyond loopback, it needs --key-env or --no-key."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(f"--host {settings.host!r} is not an address of this machine.") from None
    host = str(address[0])
    if not (is_loopback(host) or settings.key_env or settings.no_key):
        raise InputError(
            f"On {settings.host}, anyone who reaches this machine could spend your upstreams' keys. Name the variable "
            "that holds a key for clients with --key-env, or pass --no-key."
        )
    return family, host


def _listener(family: socket.AddressFamily, host: str, port: int) -> socket.socket:
    """Return a socket that listens on the port, and sends small writes without delay."""
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_connections() -> None:
    """Raise the limit on open files as far as allowed. Each open request takes two, and the usual limit is 1,024."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _log_start_notes(served: ServedRouter, settings: ServeSettings) -> None:
    """Tell the operator at the start what to know of the router, the upstreams' prices, the canary and the shadow."""
    warn_of_router(served)
    for name, upstream in served.upstreams.items():
        if upstream.price and upstream.price.source:
            log.info("%s is priced as %s.", name, upstream.price.source)
    routed_names = {upstream.name for upstream in served.by_model.values()}
    unrouted_names = [name for name in served.upstreams if name not in routed_names]
    if unrouted_names:
        log.warning("The router does not know %s, so it sends no routed requests there.", listing(unrouted_names))
    lacking = served.without_upstream(served.router.models_at_any_level)
    if lacking:
        log.info(
            "A request for another tolerance is refused if its plan calls %s, for which there is no upstream.",
            listing(lacking),
        )
    unpriced = [name for name, upstream in served.upstreams.items() if upstream.price is None]
    if 0 < len(unpriced) < len(served.upstreams):
        log.warning(
            "There is no price for %s, so cost and saving are unknown once a request goes there.", listing(unpriced)
        )
    if settings.canary is not None:
        log.info(
            "Canary: %g%% of the conversations follow the plan, and the rest get %s.",
            100 * settings.canary,
            served.reference_name,
        )
        if not settings.log:
            log.warning("Without --log, nothing records the canary, and so it cannot be audited.")
    if settings.shadow and not settings.log_text:
        log.warning("Without --log-text, the shadow's answers are not kept, and so cannot be graded.")


def serve(folder: Path, upstreams: Mapping[str, Upstream], settings: ServeSettings) -> None:
    """Serve the router of a folder until the process is told to stop."""
    if ROUTER in upstreams:
        raise InputError(f"No upstream may be called {ROUTER!r}: that is the model that clients ask for.")
    family, host = _address(settings)
    key = key_in(settings.key_env, "this server") if settings.key_env else None
    service = Service(ActiveRouter(folder, upstreams, settings), settings, key)
    served = service.active.served
    _log_start_notes(served, settings)
    _allow_many_connections()
    config = uvicorn.Config(
        application(service),
        lifespan="on",
        http=_BoundedHttp,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=LAST_SECONDS,
    )
    with _listener(family, host, settings.port) as listener:
        url_host = f"[{host}]" if family == socket.AF_INET6 else host
        log.info("%s.", served.router.words)
        log.info("Serving the model %r at http://%s:%d/v1", ROUTER, url_host, listener.getsockname()[1])
        gc.freeze()  # or else each full collection would search all that is loaded, and hold up the open requests
        _Server(config).run([listener])
