"""The server's endpoints. `Service.answer` takes a request in any protocol from its arrival to the log."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from router_heads.deploy.router import Step
from router_heads.errors import InputError, listing
from router_heads.storage.typed import as_json
from router_heads.traffic.serving.access import Access
from router_heads.traffic.serving.active_router import ActiveRouter, ServedRouter
from router_heads.traffic.serving.circuit_breaker import CircuitBreakers
from router_heads.traffic.serving.conversations import Memory
from router_heads.traffic.serving.decision_log import DecisionLog
from router_heads.traffic.serving.dispatch import Dispatcher
from router_heads.traffic.serving.feedback import read_feedback
from router_heads.traffic.serving.intake import Intake
from router_heads.traffic.serving.monitoring import Metrics, warn_sparingly
from router_heads.traffic.serving.record import CANCELLED, FAILED, REFUSED, RequestRecord
from router_heads.traffic.serving.replies import Reply, error_response, json_response, upstreams_error_response
from router_heads.traffic.serving.requests import (
    RefusalError,
    RouterThreads,
    Stepper,
    invalid_request,
    router_asked,
)
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.serving.shadow import Shadow
from router_heads.traffic.upstreams.client import Client
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import KEY_STATUSES, CallFailedError
from router_heads.wire import chat, messages
from router_heads.wire.chat import Document
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

ROUTER = "router"  # the model that a client asks for
_ANSWERING_PATHS = ", ".join(
    f"/v1{path}" for protocol in PROTOCOLS.values() for path in (protocol.PATH, protocol.COUNT_PATH) if path
)
_PATHS = (
    f"This server has POST {_ANSWERING_PATHS}, /v1/decide and /v1/feedback, and GET /v1/models, /health and "
    "/metrics. The base URL ends in /v1 for OpenAI's clients, and before /v1 for Anthropic's."
)


async def _until_client_leaves(client_left: Awaitable[Any], work: Coroutine[Any, Any, None]) -> None:
    """Run the work, and cancel it if `client_left` completes first."""
    task = asyncio.create_task(work)
    watcher = asyncio.ensure_future(client_left)
    watcher.add_done_callback(lambda _: task.cancel())
    try:
        with suppress(asyncio.CancelledError):
            await task
    finally:
        watcher.cancel()


def _step_response(upstream: Upstream, step: Step, needs: list[str]) -> Response:
    """Return a step as `/v1/decide` gives it. The client makes the call, so it is told the option's settings."""
    fields = step._asdict() | {"model": upstream.name, "needs": needs}
    return json_response(fields | {"option": as_json(upstream.option)} if upstream.option.has_settings else fields)


class Service:
    """The endpoints, with all that their requests share."""

    def __init__(self, active: ActiveRouter, settings: ServeSettings, key: str | None) -> None:
        self.active = active
        self.settings = settings
        self.access = Access(key, settings.allow_origin)
        self._breakers = CircuitBreakers(active.upstreams)
        self._memory = Memory(settings.max_conversations)
        self._intake = Intake(self._memory, settings)
        self.metrics = Metrics(active, self._breakers, self._memory)
        self._client = Client()
        self._threads = RouterThreads(logs_text=settings.log_text)
        self._log: DecisionLog | None = None
        self._shadow: Shadow | None = None
        if settings.log:
            self._log = DecisionLog(
                settings.log,
                self.metrics.lost_lines.inc,
                with_text=settings.log_text,
                is_shadow_fair=not settings.shadow_reference,
            )
            self._shadow = Shadow(settings, self._client, self._threads, self._breakers, self._log, self.metrics)
        self._open = 0
        self._started = int(time.time())
        self.metrics.open_requests.set_function(lambda: self._open)

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        """Keep the HTTP client open and watch the router's folder while the server runs, and close all afterwards."""
        async with self._client:
            watching = asyncio.create_task(self.active.watch())
            yield
            watching.cancel()
            if self._shadow:
                await self._shadow.close()
        self._threads.close()
        if self._log:
            self._log.close()

    async def _open_record(self, http_request: Request, protocol: WireProtocol) -> RequestRecord:
        """Read a request and return its new record, for the upstream that it names or for the router."""
        request = await self._threads.read(http_request, protocol, self.settings.max_body_bytes)
        upstream = self._upstream_named(chat.model_of(request.body))
        if upstream:
            return self._intake.named(request, self.active.served, upstream)
        return self._intake.routed(request, *router_asked(http_request, self.active.served))

    async def answer(self, http_request: Request, protocol: WireProtocol, send: Send) -> None:
        """Answer a request, by the router or by the model that it names."""
        with self._admitted(http_request, protocol):
            record = await self._open_record(http_request, protocol)
            self._note_missing_category(record)
            record.is_drawn = not record.is_named and self._shadow is not None and self._shadow.draw(record)
            reply = Reply(record, send, self._settle)
            dispatcher = Dispatcher(record, reply, self._client, self._threads, self._breakers)
            end = FAILED
            try:
                pinned = record.stays_with if record.is_pinned else None
                work = dispatcher.pinned(pinned) if pinned else dispatcher.routed()
                await _until_client_leaves(http_request.receive(), work)
                end = CANCELLED  # which counts only if the client left before the reply settled the request
            finally:
                await self._settle(record, end)  # unless the reply has done so

    async def count_tokens(self, protocol: WireProtocol, http_request: Request) -> Response:
        """Return the count of a request's tokens, from its conversation's upstream or else the plan's last model."""
        with self._admitted(http_request, protocol):
            record = await self._open_record(http_request, protocol)
            served = record.served
            upstream = record.stays_with or served.by_model[served.router.models[-1]]
            try:
                return json_response(await self._client.count_tokens(upstream, record.request.sent))
            except CallFailedError as failure:
                if (
                    failure.error_reply
                    and failure.error_reply.status >= 400
                    and failure.error_reply.status not in KEY_STATUSES
                ):
                    return upstreams_error_response(failure.error_reply)
                message = f"{upstream.name} did not count the tokens ({failure.reason})."
                raise RefusalError(502, "upstream_failed", message) from None

    @contextmanager
    def _admitted(self, request: Request, protocol: WireProtocol) -> Iterator[None]:
        """Count a request as open during the block. Refuse it if it has no access, or if too many are open."""
        self.access.require(request, protocol)
        if self._open >= self.settings.max_requests:
            raise RefusalError(429, "too_many_requests", f"{self._open:,} requests are open, which is the limit.")
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    def _upstream_named(self, model: Any) -> Upstream | None:
        """Return the upstream that the client named, or None if it asked for the router."""
        upstreams = self.active.served.upstreams
        if not isinstance(model, str):
            raise invalid_request(f"`model` must be a name, such as {ROUTER!r}.", "model")
        if model == ROUTER:
            return None
        named_upstream = upstreams.get(model) or self.active.served.by_model.get(model)
        options = [upstream for upstream in upstreams.values() if upstream.model == model]
        if len(options) > 1:  # a model at several efforts is asked for by the name of one
            options = [upstream for upstream in options if not upstream.option.has_settings]
        named_upstream = named_upstream or next(iter(options), None)
        if named_upstream is None:
            message = f"There is no model {listing([model])}. Ask for one of {listing([ROUTER, *upstreams], 50)}."
            raise RefusalError(404, "model_not_found", message, "model")
        return named_upstream

    async def _settle(self, record: RequestRecord, end: str) -> None:
        """Count and log a request that has ended, and start its shadow. Only the first call does so."""
        if record.end is not None:
            return
        record.end = end
        for call in record.calls:
            call.end(CANCELLED)
            if call.error not in (None, CANCELLED) and end != REFUSED:
                warn_sparingly("A call to %s failed: %s.", call.upstream.name, str(call.error))
        self._intake.remember(record)
        self.metrics.count(record, time.time() - record.time)
        if self._shadow and record.is_drawn:
            self._shadow.follow(record)
        if self._log:
            await self._log.add_decision(record)

    def _note_missing_category(self, record: RequestRecord) -> None:
        """Count and warn of a request that lacks the category which the router reads."""
        served = record.served
        if served.router.reader.reads_category and not (record.stays_with or record.request.category.strip()):
            self.metrics.without_category.inc()
            message = "A request came without the header x-router-category, which the router reads. %s"
            warn_sparingly(message, served.router.category_caution)

    async def _next_step(self, served: ServedRouter, stepper: Stepper, answers: Document) -> Step:
        """Return the plan's step that follows these answers. An answer that lacks a needed logprob is escalated."""
        step = await stepper(None)
        while not step.final and served.by_model[step.model].name in answers:
            answer = answers[served.by_model[step.model].name]
            lacks_logprob = isinstance(answer, dict) and "logprob" in answer and answer["logprob"] is None
            if lacks_logprob and "logprob" in served.router.answer_parts[step.model]:
                return Step(served.router.models[-1], call=True, final=True)
            step = await stepper(answer)
        return step

    async def decide(self, http_request: Request) -> Response:
        """Tell a client that makes its own calls the next step, given the `answers` so far."""
        with self._admitted(http_request, chat):
            request = await self._threads.read(http_request, chat, self.settings.max_body_bytes)
            record = self._intake.routed(request, *router_asked(http_request, self.active.served))
            self._note_missing_category(record)
            served = record.served
            answers = request.body.get("answers") or {}
            names = [served.by_model[model].name for model in served.router.models]
            if not isinstance(answers, dict) or not answers.keys() <= set(names):
                raise invalid_request(f"`answers` takes answers of {listing(names)}.", "answers")
            settled = None if answers else record.settled_choice
            if settled:
                upstream, _ = settled
                return _step_response(upstream, Step(upstream.name, call=True, final=True), needs=[])
            try:
                step = await self._next_step(served, self._threads.stepper(served.router, request), answers)
            except InputError as error:
                raise invalid_request(f"The router cannot decide: {error}") from None
            needs = [] if step.final else served.router.answer_parts[step.model]
            upstream = served.by_model[step.model]
            if step.final:
                self._memory.remember(record.conversation, request.turn, upstream, reply=None)
            return _step_response(upstream, step, needs)

    async def feedback(self, http_request: Request) -> Response:
        """Append to the log whether an earlier answer was right."""
        with self._admitted(http_request, chat):
            feedback = await read_feedback(http_request)
            if self._log is None:
                raise RefusalError(400, "no_log", "Feedback goes into the log, and this server was given no --log.")
            if not await self._log.add_feedback(feedback):
                raise RefusalError(503, "log_unwritable", "The log could not take the feedback. Send it again later.")
            self.metrics.feedback.inc()
            return json_response(feedback._asdict())

    def _model_entry(self, name: str, request: Request) -> dict[str, Any]:
        """Return a model's entry for `/v1/models`, in Anthropic's or OpenAI's shape as the request suggests."""
        if _protocol_of(request) is messages:
            return messages.model_document(name, self._started)
        return {"id": name, "object": "model", "created": self._started, "owned_by": "router-heads"}

    async def models(self, request: Request) -> Response:
        """List the router and every upstream as models."""
        self.access.require(request, _protocol_of(request))
        models = [self._model_entry(name, request) for name in (ROUTER, *self.active.upstreams)]
        return json_response({"object": "list", "data": models, "has_more": False})

    async def model(self, request: Request) -> Response:
        """Describe one model, or refuse a name that the server does not know."""
        self.access.require(request, _protocol_of(request))
        self._upstream_named(request.path_params["name"])  # which refuses an unknown name
        return json_response(self._model_entry(request.path_params["name"], request))

    async def health(self, request: Request) -> Response:
        """Return the health check. A probe without the key learns only that the server is up."""
        try:
            self.access.require(request, _protocol_of(request))
        except RefusalError:
            return json_response({"status": "ok"})
        return json_response(self.metrics.health())

    async def prometheus(self, request: Request) -> Response:
        """Return the metrics in Prometheus's text format."""
        self.access.require(request, _protocol_of(request))
        return Response(self.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _AnsweringEndpoint:
    """A bare ASGI endpoint. It sends its own reply, since it must notice at any moment that the client has left."""

    service: Service
    protocol: WireProtocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.service.answer(Request(scope, receive), self.protocol, send)


def _protocol_of(request: Request) -> WireProtocol:
    """Return the protocol in whose shape a request's errors are given, as its path or else its headers tell."""
    by_path = (protocol for protocol in PROTOCOLS.values() if request.scope["path"].startswith(f"/v1{protocol.PATH}"))
    return next(by_path, messages if messages.VERSION_HEADER in request.headers else chat)


def _as_refusal(error: Exception) -> RefusalError:
    """Return any exception as an error for the client. An unexpected one is a 500 that shows no detail."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, HTTPException):
        return RefusalError(error.status_code, "unknown_url", _PATHS)
    if isinstance(error, ClientDisconnect):
        return RefusalError(400, "client_left", "The request was cut short.")
    return RefusalError(500, "server_error", "The router's server failed; its output says why.")


def application(service: Service) -> ASGIApp:
    """Return the ASGI application, which gives each path its endpoint and each error the protocol's shape."""

    async def refuse(request: Request, error: Exception) -> Response:
        refusal = _as_refusal(error)
        service.metrics.refusals.labels(refusal.code).inc()
        return error_response(refusal, _protocol_of(request))

    routes = [
        Route("/v1/decide", service.decide, methods=["POST"]),
        Route("/v1/feedback", service.feedback, methods=["POST"]),
        Route("/v1/models", service.models),
        Route("/v1/models/{name:path}", service.model),
        Route("/health", service.health),
        Route("/metrics", service.prometheus),
    ]
    for protocol in PROTOCOLS.values():
        routes.append(Route(f"/v1{protocol.PATH}", _AnsweringEndpoint(service, protocol), methods=["POST"]))
        if protocol.COUNT_PATH:
            routes.append(Route(f"/v1{protocol.COUNT_PATH}", partial(service.count_tokens, protocol), methods=["POST"]))
    handlers = dict.fromkeys((RefusalError, HTTPException, ClientDisconnect, Exception), refuse)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=service.running)
    app.router.redirect_slashes = False
    return service.access.for_pages(app)
