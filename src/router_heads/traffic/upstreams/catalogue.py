"""Gives the catalogue's price to an upstream whose host is a known provider's."""

from collections.abc import Mapping
from dataclasses import replace

from router_heads.protocol.price_catalogue import catalogue_price, provider_at
from router_heads.traffic.upstreams.config import Upstream


def _priced(upstream: Upstream) -> Upstream:
    """Return the upstream with the catalogue's price, unless it has a price or the catalogue lacks its model."""
    provider = None if upstream.price else provider_at(upstream.base_url.host or "")
    if provider is None:
        return upstream
    settings = {name: value for entry in upstream.settings.values() for name, value in entry.set.items()}
    price = catalogue_price(provider, upstream.served_name, settings=settings)
    return replace(upstream, price=price) if price else upstream


def with_catalogue_prices(upstreams: Mapping[str, Upstream]) -> dict[str, Upstream]:
    """Return the upstreams, with the catalogue's price for each known one that has none. Its `source` says which."""
    return {name: _priced(upstream) for name, upstream in upstreams.items()}
