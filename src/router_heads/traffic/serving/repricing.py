"""What a plan saves at the server's prices, which may no longer be those of its log."""

from collections.abc import Mapping

from router_heads.deploy.document import RouterDocument
from router_heads.protocol.cost import saving
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.storage.text import percent
from router_heads.traffic.upstreams.config import Upstream

LEAST_KEPT = 0.5  # the share of the logged saving below which the prices have undone the plan


def _price_factor(document: RouterDocument, model: str, price: Price | None) -> float | None:
    """Return what the model's logged calls cost at this price, as a multiple of what they did, or None if unknown."""
    if price is None:
        return None
    usage = document.usage.models.get(model) if document.usage else None
    if usage:
        return usage.price_factor(price)
    logged_cost = document.about.models[model].cost
    flat_cost = price.of(TokenCounts(None, None))
    return flat_cost / logged_cost if logged_cost and flat_cost is not None else None


def _savings(document: RouterDocument, prices: Mapping[str, Price | None]) -> tuple[float, float] | None:
    """Return the plan's saving on the log's rows, first at the log's prices and then at these, or None if unknown."""
    reference = document.about.reference
    reference_cost = document.about.models[reference].cost
    spending = document.active.spending
    if not (spending and reference_cost):
        return None
    factors = {model: _price_factor(document, model, prices.get(model)) for model in (*spending, reference)}
    logged_costs = {model: part.cost for model, part in spending.items() if part.cost}
    reference_factor = factors[reference]
    if not reference_factor or any(factors[model] is None for model in logged_costs):
        return None
    cost_today = sum(cost * (factors[model] or 0.0) for model, cost in logged_costs.items())
    return saving(sum(logged_costs.values()), reference_cost), saving(cost_today, reference_cost * reference_factor)


def _is_no_cheaper(upstream: Upstream, reference: Upstream) -> bool:
    """Tell whether no call to an upstream can cost less than the same tokens do at the reference."""
    price, reference_price = upstream.price, reference.price
    if price is None or reference_price is None or upstream.option.has_settings or reference.option.has_settings:
        return False
    return all(getattr(price, name) >= getattr(reference_price, name) for name in ("input", "output", "call"))


def price_warning(document: RouterDocument, by_model: Mapping[str, Upstream]) -> str | None:
    """Return a warning if the upstreams' prices take away most of what the active plan saved."""
    reference = document.about.reference
    savings = _savings(document, {model: upstream.price for model, upstream in by_model.items()})
    advice = "Find a plan for today's prices with `auto --prices FILE --reprice`."
    if savings:
        logged_saving, saving_today = savings
        if logged_saving <= 0 or saving_today >= LEAST_KEPT * logged_saving:
            return None
        effect = (
            f"saves {percent(saving_today)}"
            if saving_today >= 0
            else f"costs {-saving_today:.0%} more than {reference} alone"
        )
        return (
            f"Today's prices undo the plan's saving: it saved {percent(logged_saving)} at the log's prices, and "
            f"{effect} at today's. {advice}"
        )
    other_upstreams = [by_model[model] for model in document.active.plan.models if model != reference]
    if (
        other_upstreams
        and reference in by_model
        and all(_is_no_cheaper(other_upstream, by_model[reference]) for other_upstream in other_upstreams)
    ):
        return f"Today's prices undo the plan's saving: none of its other models is cheaper than {reference}. {advice}"
    return None
