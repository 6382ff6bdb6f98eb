"""A router with the upstreams of its models."""

from collections.abc import Mapping
from functools import cached_property

from router_heads.deploy.chat_router import ChatRouter
from router_heads.errors import InputError, listing
from router_heads.features.logprobs import FROM_TOKENS, SELF_CHECK, UNKNOWN
from router_heads.upstreams.asking import Call
from router_heads.upstreams.upstream import Upstream


def _short(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def _matched(router: ChatRouter, upstreams: Mapping[str, Upstream]) -> dict[str, Upstream]:
    """By a model's name or role, or else without a maker's prefix and case, where that tells one."""
    found = {model: upstreams[role] for role, model in router.roles.items() if role in upstreams}
    found |= {model: upstreams[model] for model in router.mean_costs if model in upstreams}
    for name in upstreams.keys() - {upstream.name for upstream in found.values()}:
        alike = [model for model in router.mean_costs if _short(model) == _short(name)]
        rivals = [other for other in upstreams if _short(other) == _short(name)]
        if len(alike) == len(rivals) == 1:
            found.setdefault(alike[0], upstreams[name])
    return found


def _logprob_kind(router: ChatRouter, model: str, upstream: Upstream) -> str:
    logged = router.logprob_kinds.get(model) or UNKNOWN
    kind = upstream.logprob_kind or logged
    if kind == UNKNOWN:
        raise InputError(
            f"The router reads the log-probability of {model!r}, and its log did not tell which kind that is. Name it "
            f"with --logprob-kind: {', '.join(FROM_TOKENS)} or {SELF_CHECK}."
        )
    if logged not in (UNKNOWN, kind):
        raise InputError(f"The log-probability of {model!r} was logged as {logged!r}, so {kind!r} would mislead.")
    if kind == SELF_CHECK and upstream.self_check is None:
        raise InputError(
            f"The router reads a self-check of {model!r}. Give its question in --config, as `self_check`, or find a "
            "plan that does without, by `auto --without logprob`."
        )
    return kind


class Served:
    def __init__(self, router: ChatRouter, upstreams: Mapping[str, Upstream], version: str) -> None:
        """Refuses a router that these upstreams cannot serve. `version` tells one export from another."""
        self.router = router
        self.upstreams = upstreams
        self.version = version
        self.by_model = _matched(router, upstreams)
        lacking = self.without_upstream(router.models)
        if lacking:
            alias = " They may be called small and large." if set(router.roles) - set(router.models) else ""
            raise InputError(
                f"The router calls {listing(router.models)}, and has no upstream for {listing(lacking)} among "
                f"{listing(upstreams)}. Give each model one with --upstream MODEL=BASE_URL.{alias}"
            )
        self.logprob_kinds = {
            self.by_model[model].name: _logprob_kind(router, model, self.by_model[model])
            for model, roles in router.reads.items()
            if "logprob" in roles
        }
        self._is_priced = any(upstream.price for upstream in upstreams.values())
        self._mean_costs = {upstream.name: router.mean_costs[model] for model, upstream in self.by_model.items()}
        self._others: dict[float, Served] = {}

    def without_upstream(self, models: list[str]) -> list[str]:
        return [model for model in models if model not in self.by_model]

    def at(self, level: float) -> "Served":
        """At another budget or tolerance, which a client has asked for."""
        if level not in self._others:
            router = self.router.at(level)
            lacking = self.without_upstream(router.models)
            if lacking:
                raise InputError(f"The plan within {level:g} calls {listing(lacking)}, which this server cannot reach.")
            self._others[level] = Served(router, self.upstreams, self.version)
        return self._others[level]

    @cached_property
    def fallbacks(self) -> list[Upstream]:
        """From the one that is likeliest to keep the quality."""
        router = self.router
        dearest_first = sorted(router.mean_costs, key=lambda model: -(router.mean_costs[model] or 0))
        models = dict.fromkeys([router.models[-1], router.reference, *reversed(router.models), *dearest_first])
        return [self.by_model[model] for model in models if model in self.by_model]

    @property
    def reference(self) -> Upstream | None:
        """The reference's upstream, which a plan that never calls it need not have."""
        return self.by_model.get(self.router.reference)

    @cached_property
    def reference_and_stand_ins(self) -> list[Upstream]:
        """The reference, and then the others from the most expensive, which is likeliest to take any request."""
        others = [upstream for upstream in self.fallbacks if upstream is not self.reference]
        others.sort(key=lambda upstream: -(self._mean_costs[upstream.name] or 0))
        return [self.reference, *others] if self.reference else others

    def cost_of(self, call: Call) -> float | None:
        """By the config's prices if it has any, and else the model's mean in the log."""
        if not call.is_charged:
            return 0.0
        if self._is_priced:
            return call.upstream.price.of(call.usage) if call.upstream.price else None
        return self._mean_costs.get(call.upstream.name)

    def reference_cost(self, kept: Call) -> float | None:
        """Had the reference been asked, and had it used the tokens of the answer that was kept."""
        if not self._is_priced:
            return self.router.mean_costs[self.router.reference]
        reference = self.reference
        return reference.price.of(kept.usage) if reference and reference.price else None
