"""Gives each upstream the settings with which its model was measured, and refuses a config that contradicts them."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from router_heads.deploy.document import ModelFacts
from router_heads.errors import InputError, listing
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.options import Option, Settings
from router_heads.wire.protocols import PROTOCOLS

log = logging.getLogger(__name__)


def _contradicted(configured: Settings, measured: Settings) -> list[str]:
    """Return the measured fields that the config would change or drop, and those that it would add."""
    expected = measured.applied({})
    after_setting = replace(configured, drop=()).applied(expected)
    after_dropping = replace(configured, set={}).applied(expected)
    return [name for name in after_setting if not after_setting[name] == expected.get(name) == after_dropping.get(name)]


def _measured_on(protocol: str, configured: Settings, facts: ModelFacts) -> Settings | None:
    """Return the settings that a protocol was measured with, or None if the option has some only for others.

    A field that a flag of `collect` gave the model counts as measured where the config sets it.
    """
    assert facts.option
    flags = {name: value for name, value in (facts.asked_with or {}).items() if name in configured.set}
    if facts.option.covers(protocol):
        settings = facts.option.on(protocol)
        return replace(settings, set=flags | settings.set)
    return None


def _require_same_effort(upstream: Upstream, measured: Option) -> None:
    """Raise if the config adds a protocol whose settings do not name a reasoning effort that was measured.

    Nothing else of such settings can be checked, since the log lacks the protocol. Without an effort, the client's or
    the provider's default would hold there.
    """

    def efforts(settings: Mapping[str, Settings]) -> set[str]:
        """Return the efforts that the protocols' settings name, with "" for settings that name none."""
        return {str(PROTOCOLS[name].effort(settings[name].set) or "") for name in settings if name in PROTOCOLS}

    measured_efforts = efforts(measured.settings) - {""}
    added_settings = {name: settings for name, settings in upstream.settings.items() if not measured.covers(name)}
    if measured_efforts and efforts(added_settings) - measured_efforts:
        raise _contradiction(upstream, measured, "the effort")


def _contradiction(upstream: Upstream, measured: Option, what: str) -> InputError:
    """Return the error for a config that differs in `what` from the settings that were measured."""
    return InputError(
        f"{upstream.name!r} was measured with {measured.words}, and the config gives it {upstream.option.words}. They "
        f"differ in {what}, so the plan's figures would not hold. Remove those settings from the config, so that the "
        "server sends the measured ones, or collect the model's answers again with the new settings."
    )


def as_measured(upstream: Upstream, facts: ModelFacts) -> Upstream:
    """Return the upstream with the `set` and `drop` that the export records for its model.

    The config may repeat them, drop more fields, set what a flag of `collect` gave the model, and give the settings of
    further protocols. If the log recorded no option, the config alone decides.
    """
    option = facts.option
    if option is None:
        return upstream
    settings = dict(option.settings)
    for protocol, configured in upstream.settings.items():
        measured = _measured_on(protocol, configured, facts)
        contradicted_fields = [] if measured is None else _contradicted(configured, measured)
        if contradicted_fields:
            raise _contradiction(upstream, option, listing(contradicted_fields))
        measured = measured or Settings()
        settings[protocol] = Settings(configured.set | measured.set, tuple(sorted({*configured.drop, *measured.drop})))
    _require_same_effort(upstream, option)
    if not option.has_settings:
        return upstream
    return replace(upstream, model=upstream.model or option.model, settings=settings)


def warn_of_differences(upstream: Upstream, facts: ModelFacts) -> None:
    """Tell the operator of the differences from what was measured that may be harmless."""
    option = facts.option
    name = upstream.name
    uncovered = [protocol for protocol in upstream.protocols or () if not upstream.option.covers(protocol)]
    if uncovered:
        log.warning("%s has no settings for %s, so it cannot serve that protocol.", name, listing(uncovered))
    if option is None:
        return
    if upstream.served_name != option.model:
        log.warning("%s was measured as the model %s, and is now %s.", name, option.model, upstream.served_name)
    for protocol, settings in upstream.settings.items():
        if not option.covers(protocol):
            log.warning("The settings of %s for %s come from the config, and were not measured.", name, protocol)
        elif newly_dropped := [path for path in settings.drop if path not in option.on(protocol).drop]:
            log.warning(
                "The config drops %s from requests to %s, which was measured with them.", listing(newly_dropped), name
            )
