"""The upstreams that a command calls, with their prices."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from router_heads.collecting.settings import CallSettings
from router_heads.collecting.spending import require_bounded
from router_heads.errors import InputError, unknown
from router_heads.importing.results.prices import PriceList
from router_heads.upstreams.upstream import Price, Upstream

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
    """The config's own price goes before the list's."""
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


def require_named(models: Iterable[str], upstreams: Mapping[str, Upstream], flag: str) -> None:
    for model in models:
        if model not in upstreams:
            raise unknown(f"model in {flag}", model, upstreams)


def require_callable(upstreams: Mapping[str, Upstream], settings: CallSettings) -> None:
    require_named(settings.rates, upstreams, "--rate")
    if settings.max_cost is not None:
        for upstream in upstreams.values():
            require_bounded(upstream, settings.parameters)
