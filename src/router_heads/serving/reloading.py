"""Keeps the newest sound export of a folder in service."""

import asyncio
import copy
import io
import logging
from collections.abc import Mapping
from pathlib import Path

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.folder import DOCUMENT, FILES, export_name
from router_heads.deploy.router import Router
from router_heads.protocol.verdicts import DO_NOT_ROUTE
from router_heads.serving.served import Served
from router_heads.serving.settings import ServeSettings
from router_heads.upstreams.upstream import Upstream

log = logging.getLogger(__name__)
LOOK_EVERY = 1.0  # seconds
_TRIAL_ANSWER = {"answer": "Yes.", "logprob": -0.1, "finish_reason": "stop"}


def _blank_image() -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.new("RGB", (32, 32)).save(content, "PNG")
    return content.getvalue()


def _try_out(chat: ChatRouter) -> None:
    """Starts the encoders, and shows that it decides. A copy does so, which keeps this out of the drift."""
    arguments: dict[str, object] = {
        "text": "Is this a trial?",
        "category": next(iter(chat.router.document.categories), ""),
    }
    if chat.reader.reads_images:
        arguments["image"] = _blank_image()
    walk = ChatRouter.of(copy.copy(chat.router)).walk_with(arguments)
    step = next(walk)
    while not step.final:
        step = walk.send(_TRIAL_ANSWER)


def warn_of_router(router: ChatRouter) -> None:
    """Tell the operator what speaks against a router as it goes into service, and what it needs of clients."""
    for caution in router.cautions:
        log.warning("%s", caution)
    if router.reader.reads_category:
        log.warning("The router reads the header x-router-category of each request. %s", router.category_caution)


class InService:
    def __init__(self, folder: Path, upstreams: Mapping[str, Upstream], settings: ServeSettings) -> None:
        self.folder = folder
        self.upstreams = upstreams
        self.settings = settings
        self._seen = self._look()
        self.served = self._load()
        self.problem: str | None = None  # with the folder as it is now

    def _look(self) -> list[tuple[str, int, int, int]]:
        found = []
        for name in FILES:
            try:
                status = (self.folder / name).stat()
            except OSError:
                continue
            found.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
        return found

    def _load(self) -> Served:
        settings = self.settings
        router = Router.load(
            self.folder, encoder=settings.encoder, image_encoder=settings.image_encoder, threads=settings.threads
        )
        served = Served(ChatRouter.of(router), self.upstreams, export_name(router.document))
        _try_out(served.router)
        return served

    def _reload_if_changed(self) -> None:
        now = self._look()
        if now == self._seen:
            return
        self._seen = now
        try:
            served = self._load()
        except Exception as error:  # whatever is wrong with the new one, the old one serves on
            self.problem = str(error)
            log.warning("%s has changed, and the earlier router stays in service: %s", self.folder / DOCUMENT, error)
            return
        self.problem = None
        if served.version != self.served.version:
            self.served = served
            router = served.router
            verdict = f' Its verdict on test is "{router.verdict.replace("_", " ")}".' if router.verdict else ""
            level = logging.WARNING if router.verdict == DO_NOT_ROUTE else logging.INFO
            log.log(level, "Now serving the new export %s: %s.%s", served.version, router.words, verdict)
            warn_of_router(router)

    async def watch(self) -> None:
        """A request keeps the router that it began with."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            await asyncio.to_thread(self._reload_if_changed)
