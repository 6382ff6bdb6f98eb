"""The router in service: an export matched with the upstreams of its models, and replaced when its folder changes."""

import asyncio
import copy
import io
import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from router_heads.deploy.chat_router import ChatRouter
from router_heads.deploy.folder import DOCUMENT, FILES, export_name
from router_heads.deploy.router import Router
from router_heads.deploy.usage import BesideReference, ModelUsage
from router_heads.errors import InputError, listing
from router_heads.features.logprobs import FROM_TOKENS, SELF_CHECK, UNKNOWN
from router_heads.features.schemas import require_validator
from router_heads.plans.plan import DO_NOT_ROUTE
from router_heads.traffic.serving.options import as_measured, warn_of_differences
from router_heads.traffic.serving.repricing import price_warning
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.catalogue import with_catalogue_prices
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import TIMED_OUT

log = logging.getLogger(__name__)
USD = "USD"  # the unit of prices and of providers' bills
LOOK_EVERY = 1.0  # seconds between two checks of the folder
_TRIAL_ANSWER = {"answer": "Yes.", "logprob": -0.1, "finish_reason": "stop"}


def _bare_name(name: str) -> str:
    """Return a model's name in lower case and without its maker's prefix, as `gpt-4o` for `openai/GPT-4o`."""
    return name.rpartition("/")[2].casefold()


def _upstreams_by_model(router: ChatRouter, upstreams: Mapping[str, Upstream]) -> dict[str, Upstream]:
    """Return the upstream of each of the router's models that has one.

    They are matched by name or role, or else by the name without its maker's prefix and case, if only one pair fits.
    """
    by_model = {model: upstreams[role] for role, model in router.roles.items() if role in upstreams}
    by_model |= {model: upstreams[model] for model in router.mean_costs if model in upstreams}
    for name in upstreams.keys() - {upstream.name for upstream in by_model.values()}:
        matching_models = [model for model in router.mean_costs if _bare_name(model) == _bare_name(name)]
        matching_upstreams = [
            upstream_name for upstream_name in upstreams if _bare_name(upstream_name) == _bare_name(name)
        ]
        if len(matching_models) == len(matching_upstreams) == 1:
            by_model.setdefault(matching_models[0], upstreams[name])
    return by_model


def _logprob_kind(router: ChatRouter, model: str, upstream: Upstream) -> str:
    """Return the kind of log-probability to ask a model for, which must be the kind that the router learnt from."""
    logged = router.logprob_kinds.get(model) or UNKNOWN
    kind = upstream.logprob_kind or logged
    if kind == UNKNOWN:
        raise InputError(
            f"The router reads the log-probability of {model!r}, and its log did not say which kind that is. Name it "
            f"with --logprob-kind: {', '.join(FROM_TOKENS)} or {SELF_CHECK}."
        )
    if logged not in (UNKNOWN, kind):
        raise InputError(f"The log-probability of {model!r} was logged as {logged!r}, so {kind!r} would mislead.")
    if kind == SELF_CHECK and upstream.self_check is None:
        raise InputError(
            f"The router reads a self-check of {model!r}. Give its question in --config, as `self_check`, or find a "
            "plan that does not need it, with `auto --without logprob`."
        )
    return kind


class ServedRouter:
    """A router with the upstreams of its models, from which follow the order of failover and the cost of a call."""

    def __init__(self, router: ChatRouter, upstreams: Mapping[str, Upstream], version: str) -> None:
        """Match the router's models with upstreams, and raise if they cannot serve it. `version` names the export."""
        self.router = router
        self.version = version
        about = router.router.document.about
        configured = _upstreams_by_model(router, upstreams)
        self.by_model = {model: as_measured(upstream, about.models[model]) for model, upstream in configured.items()}
        self.upstreams = {**upstreams, **{upstream.name: upstream for upstream in self.by_model.values()}}
        self.escalates_unusable = bool(about.escalates_unusable)
        called = [*router.models, router.reference] if self.escalates_unusable else router.models
        lacking = self.without_upstream(list(dict.fromkeys(called)))
        if lacking:
            alias = (
                " The upstreams may also be called small and large." if set(router.roles) - set(router.models) else ""
            )
            raise InputError(
                f"The router calls {listing(dict.fromkeys(called))}, and has no upstream for {listing(lacking)} among "
                f"{listing(upstreams)}. Give each model one with --upstream MODEL=BASE_URL.{alias}"
            )
        self.logprob_kinds = {
            self.by_model[model].name: _logprob_kind(router, model, self.by_model[model])
            for model, roles in router.answer_parts.items()
            if "logprob" in roles
        }
        self.is_priced = any(upstream.price for upstream in upstreams.values())
        self._mean_costs = {upstream.name: router.mean_costs[model] for model, upstream in self.by_model.items()}
        self._by_level: dict[float, ServedRouter] = {}

    def without_upstream(self, models: list[str]) -> list[str]:
        """Return those of the models that have no upstream."""
        return [model for model in models if model not in self.by_model]

    def at_level(self, level: float) -> "ServedRouter":
        """Return this router at another budget or tolerance, which a client has asked for."""
        if level not in self._by_level:
            router = self.router.at_level(level)
            lacking = self.without_upstream(router.models)
            if lacking:
                raise InputError(f"The plan within {level:g} calls {listing(lacking)}, which this server cannot reach.")
            self._by_level[level] = ServedRouter(router, self.upstreams, self.version)
        return self._by_level[level]

    @cached_property
    def fallbacks(self) -> list[Upstream]:
        """The upstreams that may stand in after a failure, from the one that is likeliest to keep the quality."""
        router = self.router
        most_expensive_first = sorted(router.mean_costs, key=lambda model: -(router.mean_costs[model] or 0))
        models = dict.fromkeys([router.models[-1], router.reference, *reversed(router.models), *most_expensive_first])
        return [self.by_model[model] for model in models if model in self.by_model]

    @property
    def reference(self) -> Upstream | None:
        """The reference's upstream, or None, since a plan that never calls the reference needs none."""
        return self.by_model.get(self.router.reference)

    @property
    def reference_name(self) -> str:
        """The reference's name in the log, which is that of its upstream."""
        return self.reference.name if self.reference else self.router.reference

    @cached_property
    def reference_and_stand_ins(self) -> list[Upstream]:
        """The reference, and then the others from the most expensive, which is likeliest to take any request."""
        others = [upstream for upstream in self.fallbacks if upstream is not self.reference]
        others.sort(key=lambda upstream: -(self._mean_costs[upstream.name] or 0))
        return [self.reference, *others] if self.reference else others

    @property
    def stand_in_for_unusable(self) -> Upstream:
        """The upstream that is asked in place of an unusable answer: the reference, or else the plan's last model."""
        return self.reference or self.by_model[self.router.models[-1]]

    @property
    def cost_unit(self) -> str | None:
        """The unit of costs: USD if any upstream has a price, or else the unit of the router's log."""
        return USD if self.is_priced else self.router.router.document.about.cost_unit

    def cost_of(self, call: Call) -> float | None:
        """Return a call's bill, or its cost by the config's prices if it has any, or else its model's mean in the log.

        A call that timed out may be billed all the same. Any other that failed before its answer began is free.
        """
        if not call.is_charged:
            return None if call.error == TIMED_OUT else 0.0
        if self.is_priced or (call.bill and self.cost_unit == USD):
            return call.cost
        return self.mean_cost(call.upstream)

    @cached_property
    def reference_usage(self) -> ModelUsage | None:
        """The reference's token counts in the router's log, or None if the log had none."""
        usage = self.router.router.document.usage
        return usage.models.get(self.router.reference) if usage else None

    @cached_property
    def reference_unit_prices(self) -> tuple[float, float] | None:
        """The reference's prices for a unit of input size and for an output token, or None if they are unknown."""
        price = self.reference.price if self.reference else None
        return self.reference_usage.unit_prices(price) if self.reference_usage and price else None

    def mean_cost(self, upstream: Upstream) -> float | None:
        """Return the mean cost of a call to the upstream's model in the router's log, or None if that is unknown."""
        return self._mean_costs.get(upstream.name)

    def beside_reference(self, upstream: Upstream) -> BesideReference | None:
        """Return how the reference's tokens compare with this upstream's in the log, or None if that is unknown.

        The figures for the inputs that the plan gives this upstream are preferred to those for all inputs.
        """
        document = self.router.router.document
        model = next((model for model, model_upstream in self.by_model.items() if model_upstream == upstream), None)
        if document.usage is None or model not in document.usage.models:
            return None
        spending = (document.active.spending or {}).get(model)
        return (spending and spending.beside_reference) or document.usage.models[model].beside_reference

    @cached_property
    def warnings(self) -> list[str]:
        """The warnings about the plan: the export's cautions, and one if today's prices undo its saving."""
        repricing_warning = price_warning(self.router.router.document, self.by_model)
        return [*self.router.cautions, *([repricing_warning] if repricing_warning else [])]


def _with_known_prices(upstreams: Mapping[str, Upstream]) -> Mapping[str, Upstream]:
    """Add the catalogue's prices, unless they would be the only ones and leave the cost of some upstream unknown."""
    priced = with_catalogue_prices(upstreams)
    has_configured_prices = any(upstream.price for upstream in upstreams.values())
    return priced if has_configured_prices or all(upstream.price for upstream in priced.values()) else upstreams


def _blank_image() -> bytes:
    """Return a small black PNG, for a trial of a router that reads images."""
    from PIL import Image

    content = io.BytesIO()
    Image.new("RGB", (32, 32)).save(content, "PNG")
    return content.getvalue()


def _try_out(router: ChatRouter) -> None:
    """Start the encoders, and show that the router decides. A copy does so, which keeps this out of the drift."""
    arguments: dict[str, object] = {
        "text": "Is this a trial?",
        "category": next(iter(router.router.document.categories), ""),
    }
    if router.reader.reads_images:
        arguments["image"] = _blank_image()
    walk = ChatRouter(copy.copy(router.router)).walk_with(arguments)
    step = next(walk)
    while not step.final:
        step = walk.send(_TRIAL_ANSWER)


def warn_of_router(served: ServedRouter) -> None:
    """Tell the operator what speaks against a router as it goes into service, and what it needs of clients."""
    router = served.router
    for warning in served.warnings:
        log.warning("%s", warning)
    for model, upstream in served.by_model.items():
        warn_of_differences(upstream, router.router.document.about.models[model])
    if router.reader.reads_category:
        log.warning("The router reads the header x-router-category of each request. %s", router.category_caution)


class ActiveRouter:
    """Keeps a folder's newest export that can be served in `served`."""

    def __init__(self, folder: Path, upstreams: Mapping[str, Upstream], settings: ServeSettings) -> None:
        self.folder = folder
        self.upstreams = upstreams
        self.settings = settings
        self._seen_stamps = self._file_stamps()
        self.served = self._load()
        self.problem: str | None = None  # why the folder's current export cannot be served, if it cannot

    def _file_stamps(self) -> list[tuple[str, int, int, int]]:
        """Return the name, inode, size and time of change of each file of the export, by which a new one is noticed."""
        stamps = []
        for name in FILES:
            try:
                status = (self.folder / name).stat()
            except OSError:
                continue
            stamps.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps

    def _load(self) -> ServedRouter:
        """Load the folder's export, match it with the upstreams and try it out. Raise if it cannot be served."""
        settings = self.settings
        router = Router.load(
            self.folder, encoder=settings.encoder, image_encoder=settings.image_encoder, threads=settings.threads
        )
        if settings.proven is not None:
            router = router.with_tolerance(proven=settings.proven)
        served = ServedRouter(ChatRouter(router), self.upstreams, export_name(router.document))
        # Prices are looked up second, since they depend on the model names and settings that the export supplies.
        served = ServedRouter(served.router, _with_known_prices(served.upstreams), served.version)
        if served.reference is None and (settings.canary is not None or settings.shadow_reference):
            raise InputError(
                f"--canary and --shadow-reference ask the reference, {served.router.reference!r}, which has no "
                "upstream. Give it one with --upstream MODEL=BASE_URL."
            )
        if served.escalates_unusable or settings.escalate_unusable:
            require_validator()
        _try_out(served.router)
        return served

    def _reload_if_changed(self) -> None:
        """Serve the folder's export if its files have changed. If it cannot be served, warn and keep the old one."""
        stamps = self._file_stamps()
        if stamps == self._seen_stamps:
            return
        self._seen_stamps = stamps
        try:
            served = self._load()
        except Exception as error:  # whatever is wrong with the new one, the old one serves on
            self.problem = str(error)
            log.warning(
                "%s has changed but cannot be served, so the earlier router stays in service: %s",
                self.folder / DOCUMENT,
                error,
            )
            return
        self.problem = None
        if served.version != self.served.version:
            self.served = served
            router = served.router
            verdict = f' Its verdict on test is "{router.verdict.replace("_", " ")}".' if router.verdict else ""
            level = logging.WARNING if router.verdict == DO_NOT_ROUTE else logging.INFO
            log.log(level, "Now serving the new export %s: %s.%s", served.version, router.words, verdict)
            warn_of_router(served)

    async def watch(self) -> None:
        """Take up each new export, until cancelled. A request keeps the router that it began with."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            await asyncio.to_thread(self._reload_if_changed)
