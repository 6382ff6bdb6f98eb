"""The upstreams that a command calls, with their prices."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from router_heads.collecting.settings import CallSettings
from router_heads.collecting.spending import require_bounded
from router_heads.errors import unknown
from router_heads.importing.results.prices import PriceList
from router_heads.upstreams.upstream import Price, Upstream


def with_prices(upstreams: Mapping[str, Upstream], path: Path | None) -> dict[str, Upstream]:
    """The config's own price goes before the list's."""
    if path is None:
        return dict(upstreams)
    prices = PriceList(path)
    found = {}
    for name, upstream in upstreams.items():
        if upstream.price is None:
            rates = prices.rates([name, upstream.model or name])
            if rates is None:
                raise prices.unlisted(name)
            per_input, per_output = (1e6 * rates.get(role, 0) for role in ("input_tokens", "output_tokens"))
            upstream = replace(upstream, price=Price(per_input, per_output, rates.get("calls", 0)))
        found[name] = upstream
    return found


def require_named(models: Iterable[str], upstreams: Mapping[str, Upstream], flag: str) -> None:
    for model in models:
        if model not in upstreams:
            raise unknown(f"model in {flag}", model, upstreams)


def require_callable(upstreams: Mapping[str, Upstream], settings: CallSettings) -> None:
    require_named(settings.rates, upstreams, "--rate")
    if settings.max_cost is not None:
        for upstream in upstreams.values():
            require_bounded(upstream, settings.parameters)
