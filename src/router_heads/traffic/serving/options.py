"""Gives each upstream the settings with which its model was measured, and refuses a config that contradicts them."""

import logging
from dataclasses import replace

from router_heads.deploy.document import ModelFacts
from router_heads.errors import InputError, listing
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.options import Option

log = logging.getLogger(__name__)


def _contradicted(upstream: Upstream, measured: Option) -> list[str]:
    """Return the fields that the config would send otherwise than they were measured."""
    both = replace(measured, set=measured.set | upstream.set).applied({})
    expected = measured.applied({})
    removed = replace(upstream.option, set={}).applied(expected)
    return [name for name in both if not both[name] == expected.get(name) == removed.get(name)]


def as_measured(upstream: Upstream, facts: ModelFacts) -> Upstream:
    """Return the upstream with the `set` and `drop` that the export records for its model.

    The config may repeat them, drop more fields, and set what a flag of `collect` gave the model. If the log recorded
    no option, the config alone decides.
    """
    option = facts.option
    if option is None:
        return upstream
    flags = {name: value for name, value in (facts.asked_with or {}).items() if name in upstream.set}
    fields = _contradicted(upstream, replace(option, set=flags | option.set))
    if fields:
        raise InputError(
            f"{upstream.name!r} was measured with {option.words}, and the config gives it {upstream.option.words}. "
            f"They differ in {listing(fields)}, so the plan's figures would not hold. Leave those out of the config, "
            "which sends what was measured, or collect its answers again with the new settings."
        )
    if not option.has_settings:
        return upstream
    drop = tuple(sorted({*option.drop, *upstream.drop}))
    return replace(upstream, model=upstream.model or option.model, set=upstream.set | option.set, drop=drop)


def warn_of_differences(upstream: Upstream, facts: ModelFacts) -> None:
    """Tell the operator of the differences from what was measured that may be harmless."""
    option = facts.option
    if option is None:
        return
    if upstream.served_name != option.model:
        log.warning(
            "%s was measured as the model %s, and is now %s.", upstream.name, option.model, upstream.served_name
        )
    more = [path for path in upstream.drop if path not in option.drop]
    if more:
        log.warning(
            "The config drops %s from requests to %s, which was measured with them.", listing(more), upstream.name
        )
