"""The upstreams that a command calls, with their prices."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from router_heads.collecting.settings import CallSettings
from router_heads.collecting.spending import require_bounded
from router_heads.errors import unknown
from router_heads.importing.results.prices import PriceList
from router_heads.upstreams.upstream import Price, Upstream


def _listed_price(upstream: Upstream, prices: PriceList) -> Price:
    rates = prices.rates([upstream.name, upstream.served_name])
    if rates is None:
        raise prices.unlisted(upstream.name)
    return Price(
        input=1e6 * rates.get("input_tokens", 0), output=1e6 * rates.get("output_tokens", 0), call=rates.get("calls", 0)
    )


def with_prices(upstreams: Mapping[str, Upstream], path: Path | None) -> dict[str, Upstream]:
    """The config's own price goes before the list's."""
    if path is None:
        return dict(upstreams)
    prices = PriceList(path)
    return {name: replace(own, price=own.price or _listed_price(own, prices)) for name, own in upstreams.items()}


def require_named(models: Iterable[str], upstreams: Mapping[str, Upstream], flag: str) -> None:
    for model in models:
        if model not in upstreams:
            raise unknown(f"model in {flag}", model, upstreams)


def require_callable(upstreams: Mapping[str, Upstream], settings: CallSettings) -> None:
    require_named(settings.rates, upstreams, "--rate")
    if settings.max_cost is not None:
        for upstream in upstreams.values():
            require_bounded(upstream, settings.parameters)
