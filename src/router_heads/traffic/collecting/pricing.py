"""Gives each upstream its price."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from router_heads.data.importing.costs import PriceList
from router_heads.errors import InputError
from router_heads.protocol.prices import Price
from router_heads.traffic.upstreams.config import Upstream

log = logging.getLogger(__name__)


def _listed_price(spellings: Sequence[str], prices: PriceList) -> Price:
    rates = prices.rates(spellings)
    if rates is None:
        raise prices.unlisted(spellings[0])
    note = prices.assumed_vendor_note(spellings)
    if note:
        log.info("%s", note)
    return Price(
        input=1e6 * rates.get("input_tokens", 0), output=1e6 * rates.get("output_tokens", 0), call=rates.get("calls", 0)
    )


def with_prices(upstreams: Mapping[str, Upstream], path: Path | None) -> dict[str, Upstream]:
    """Return the upstreams with the prices of a list. The config's own price goes before the list's."""
    if path is None:
        return dict(upstreams)
    prices = PriceList(path)
    return {
        name: replace(upstream, price=upstream.price or _listed_price([name, upstream.served_name], prices))
        for name, upstream in upstreams.items()
    }


def listed_prices(served_names: Mapping[str, str], path: Path | None) -> dict[str, Price]:
    """Return the prices that a list has for models that are not to be called, and so need none."""
    if path is None or not served_names:
        return {}
    prices = PriceList(path)
    listed = {}
    for name, served_name in served_names.items():
        with suppress(InputError):
            listed[name] = _listed_price([name, served_name], prices)
    return listed
