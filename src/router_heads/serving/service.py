"""The server's endpoints, and all that they share."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from router_heads.deploy.router import Step
from router_heads.errors import InputError, listing
from router_heads.serving import notices
from router_heads.serving.access import require_access
from router_heads.serving.deciding import Decider, Stepper
from router_heads.serving.exchange import Exchange
from router_heads.serving.log_file import LogFile
from router_heads.serving.log_lines import decision_line
from router_heads.serving.metrics import Metrics
from router_heads.serving.record import CANCELLED, FAILED, REFUSED, RequestRecord
from router_heads.serving.refusals import RefusalError, invalid_request
from router_heads.serving.reloading import InService
from router_heads.serving.replies import Outlet, json_response
from router_heads.serving.requests import ChatRequest, category_named, level_asked, read_content, served_at
from router_heads.serving.resting import Rests
from router_heads.serving.served import Served
from router_heads.serving.settings import ServeSettings
from router_heads.serving.shadow import Shadow
from router_heads.upstreams.client import Client
from router_heads.upstreams.completions import Document
from router_heads.upstreams.upstream import Upstream

ROUTER = "router"  # the model that a client asks for


async def _until(left: Awaitable[Any], work: Coroutine[Any, Any, None]) -> None:
    """Cancels the work once the client has left."""
    task = asyncio.create_task(work)
    watcher = asyncio.ensure_future(left)
    watcher.add_done_callback(lambda _: task.cancel())
    try:
        with suppress(asyncio.CancelledError):
            await task
    finally:
        watcher.cancel()


class Service:
    def __init__(self, in_service: InService, settings: ServeSettings, key: str | None) -> None:
        self.in_service = in_service
        self.settings = settings
        self._key = key
        self._rests = Rests(in_service.upstreams)
        self.metrics = Metrics(in_service, self._rests)
        self._client = Client()
        self._decider = Decider()
        self._log = LogFile(settings.log, self.metrics.lost_lines.inc) if settings.log else None
        self._shadow = Shadow(settings, self._client, self._rests, self._log, self.metrics) if self._log else None
        self._open = 0
        self._started = int(time.time())
        self.metrics.open_requests.set_function(lambda: self._open)

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        async with self._client:
            watching = asyncio.create_task(self.in_service.watch())
            yield
            watching.cancel()
            if self._shadow:
                await self._shadow.close()
        self._decider.close()
        if self._log:
            self._log.close()

    @contextmanager
    def _admitted(self, request: Request) -> Iterator[None]:
        require_access(request, self._key)
        if self._open >= self.settings.max_requests:
            raise RefusalError(429, "too_many_requests", f"{self._open:,} requests are open, which is the limit.")
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    async def _read_chat(self, request: Request) -> ChatRequest:
        content = await read_content(request, self.settings.max_body_bytes)
        return await self._decider.parse(content, category_named(request))

    def _upstream_named(self, model: Any) -> Upstream | None:
        """None for the router."""
        upstreams = self.in_service.upstreams
        if not isinstance(model, str):
            raise invalid_request(f"`model` must be a name, such as {ROUTER!r}.", "model")
        if model == ROUTER:
            return None
        found = upstreams.get(model) or self.in_service.served.by_model.get(model)
        found = found or next((upstream for upstream in upstreams.values() if upstream.model == model), None)
        if found is None:
            message = f"There is no model {listing([model])}. Ask for one of {listing([ROUTER, *upstreams], 50)}."
            raise RefusalError(404, "model_not_found", message, "model")
        return found

    async def _settle(self, record: RequestRecord, end: str) -> None:
        if record.end is not None:
            return
        record.end = end
        for call in record.calls:
            call.end(CANCELLED)
            if call.error not in (None, CANCELLED) and end != REFUSED:
                notices.warn("A call to %s failed: %s.", call.upstream.name, str(call.error))
        self.metrics.count(record, time.time() - record.time)
        if self._shadow and record.is_fair:
            self._shadow.follow(record)
        if self._log:
            await self._log.append(decision_line(record, with_text=self.settings.log_text))

    def _note_missing_category(self, chat: ChatRequest, served: Served) -> None:
        if served.router.reader.reads_category and not chat.category.strip():
            self.metrics.without_category.inc()
            message = "A request came without the header x-router-category, which the router reads. %s"
            notices.warn(message, served.router.category_caution)

    async def chat(self, request: Request, send: Send) -> None:
        with self._admitted(request):
            chat = await self._read_chat(request)
            upstream = self._upstream_named(chat.body.get("model"))
            served = self.in_service.served
            level = None if upstream else level_asked(request, served)
            served = served_at(served, level)
            if upstream is None:
                self._note_missing_category(chat, served)
            is_fair = upstream is None and self._shadow is not None and self._shadow.draw()
            record = RequestRecord(chat, served, level, is_named=upstream is not None, is_fair=is_fair)
            exchange = Exchange(record, self._client, self._decider, self._rests, Outlet(send), self._settle)
            end = FAILED
            try:
                await _until(request.receive(), exchange.named(upstream) if upstream else exchange.routed())
                end = CANCELLED
            finally:
                await self._settle(record, end)  # unless the exchange has done so

    async def _next_step(self, served: Served, stepper: Stepper, answers: Document) -> Step:
        """As for a chat, an answer without the log-probability that the plan needs is escalated."""
        step = await stepper(None)
        while not step.final and served.by_model[step.model].name in answers:
            answer = answers[served.by_model[step.model].name]
            lacks_logprob = isinstance(answer, dict) and "logprob" in answer and answer["logprob"] is None
            if lacks_logprob and "logprob" in served.router.reads[step.model]:
                return Step(served.router.models[-1], call=True, final=True)
            step = await stepper(answer)
        return step

    async def decide(self, request: Request) -> Response:
        """The next step, given the `answers` so far."""
        with self._admitted(request):
            chat = await self._read_chat(request)
            served = self.in_service.served
            served = served_at(served, level_asked(request, served))
            self._note_missing_category(chat, served)
            answers = chat.body.get("answers") or {}
            names = [served.by_model[model].name for model in served.router.models]
            if not isinstance(answers, dict) or not answers.keys() <= set(names):
                raise invalid_request(f"`answers` takes answers of {listing(names)}.", "answers")
            try:
                step = await self._next_step(served, self._decider.stepper(served.router, chat), answers)
            except InputError as error:
                raise invalid_request(f"The router cannot decide: {error}") from None
            needs = [] if step.final else served.router.reads[step.model]
            return json_response(step._asdict() | {"model": served.by_model[step.model].name, "needs": needs})

    def _model(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "router-heads"}

    async def models(self, request: Request) -> Response:
        require_access(request, self._key)
        return json_response({"object": "list", "data": list(map(self._model, [ROUTER, *self.in_service.upstreams]))})

    async def model(self, request: Request) -> Response:
        require_access(request, self._key)
        self._upstream_named(request.path_params["name"])
        return json_response(self._model(request.path_params["name"]))

    async def health(self, request: Request) -> Response:
        """A probe without the key learns only that the server is up."""
        try:
            require_access(request, self._key)
        except RefusalError:
            return json_response({"status": "ok"})
        return json_response(self.metrics.health())

    async def prometheus(self, request: Request) -> Response:
        require_access(request, self._key)
        return Response(self.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
