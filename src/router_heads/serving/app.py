"""The ASGI application: which path does what, and how errors look."""

from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from router_heads.serving.refusals import RefusalError
from router_heads.serving.service import Service

_PATHS = "This server has POST /v1/chat/completions and /v1/decide, and GET /v1/models, /health and /metrics."


@dataclass(frozen=True)
class _Chat:
    """It sends its own reply, since it must notice at any moment that the client has left."""

    service: Service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.service.chat(Request(scope, receive), send)


def _as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, HTTPException):
        return RefusalError(error.status_code, "unknown_url", _PATHS)
    if isinstance(error, ClientDisconnect):
        return RefusalError(400, "client_left", "The request was cut short.")
    return RefusalError(500, "server_error", "The router's server failed; its output tells why.")


def application(service: Service) -> Starlette:
    async def refuse(_: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        service.metrics.refusals.labels(refusal.code).inc()
        return refusal.response()

    routes = [
        Route("/v1/chat/completions", _Chat(service), methods=["POST"]),
        Route("/v1/decide", service.decide, methods=["POST"]),
        Route("/v1/models", service.models),
        Route("/v1/models/{name:path}", service.model),
        Route("/health", service.health),
        Route("/metrics", service.prometheus),
    ]
    handlers = dict.fromkeys((RefusalError, HTTPException, ClientDisconnect, Exception), refuse)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=service.running)
    app.router.redirect_slashes = False
    return app
