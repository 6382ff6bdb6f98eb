"""Gives each upstream its price: the config's, or else that of the user's list, or else the catalogue's."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from router_heads.data.importing.price_list import PriceList
from router_heads.errors import InputError
from router_heads.protocol.prices import Price
from router_heads.traffic.upstreams.catalogue import with_catalogue_prices
from router_heads.traffic.upstreams.config import Upstream

log = logging.getLogger(__name__)


def _listed_price(spellings: Sequence[str], prices: PriceList) -> Price | None:
    """Return the list's price for a model with these names, and log a note if its vendor had to be assumed."""
    note = prices.assumed_vendor_note(spellings)
    if note:
        log.info("%s", note)
    return prices.price(spellings)


def with_prices(upstreams: Mapping[str, Upstream], path: Path | None) -> dict[str, Upstream]:
    """Return the upstreams with their prices. If `path` names a price list, refuse an upstream that gets no price."""
    price_list = None if path is None else PriceList(path)
    with_listed_prices = dict(upstreams)
    for name, upstream in upstreams.items():
        if price_list and upstream.price is None:
            with_listed_prices[name] = replace(upstream, price=_listed_price([name, upstream.served_name], price_list))
    priced = with_catalogue_prices(with_listed_prices)
    for name, upstream in priced.items():
        if price_list and upstream.price is None:
            raise price_list.unlisted(name)
        if upstream.price and with_listed_prices[name].price is None:
            log.info("%r takes the price of %s.", name, upstream.price.source)
    return priced


def listed_prices(served_names: Mapping[str, str], path: Path | None) -> dict[str, Price]:
    """Return the prices that a list has for models that are not to be called, and so need none.

    The catalogue has no say here, since a model without an upstream has no host that would tell its provider.
    """
    if path is None or not served_names:
        return {}
    price_list = PriceList(path)
    prices = {}
    for name, served_name in served_names.items():
        with suppress(InputError):
            price = _listed_price([name, served_name], price_list)
            if price:
                prices[name] = price
    return prices
