"""Chooses the protocol in which each prompt is sent to each upstream, before any call is made."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from router_heads.errors import InputError, listing
from router_heads.storage.text import counted
from router_heads.traffic.collecting.caller import CallSettings, check_flags, warn_of_replaced_settings
from router_heads.traffic.collecting.prompts import Prompt
from router_heads.traffic.collecting.spending import require_bounded
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire import chat, replay
from router_heads.wire.protocols import GATEWAY_ADVICE, WireProtocol

log = logging.getLogger(__name__)


class ProtocolChoice(NamedTuple):
    """The protocol in which one prompt is sent to one upstream."""

    protocol: WireProtocol
    may_fall_back: bool  # to Chat Completions, if the upstream turns out to lack the protocol's path


def _choice(prompt: Prompt, upstream: Upstream, requested: WireProtocol | None) -> ProtocolChoice:
    """Choose a protocol that the upstream serves and that can carry the prompt, or refuse the prompt.

    The row's native protocol goes first. For other rows that is the one `requested` by `--protocol`. The rest follow in
    the config's order.
    """
    preferred = prompt.native.protocol if prompt.native else requested
    served = sorted(upstream.served_protocols, key=lambda protocol: protocol is not preferred)
    protocol = next((protocol for protocol in served if not prompt.why_not_in(protocol)), None)
    if protocol is None:
        cause = prompt.why_not_in(chat if chat in served else served[0])
        raise InputError(
            f"{prompt.place} cannot be sent to {upstream.name}, which serves only "
            f"{listing(protocol.NAME for protocol in served)}: {cause} {GATEWAY_ADVICE}"
        )
    is_unsure = upstream.protocols is None and protocol is not chat
    return ProtocolChoice(protocol, is_unsure and not prompt.why_not_in(chat))


def _warn_of_rewriting(upstream: Upstream, prompts: Sequence[Prompt]) -> None:
    """Warn of the native requests among `prompts`, which are those that the upstream gets as Chat Completions."""
    protocol_names = [prompt.native.protocol.NAME for prompt in prompts if prompt.native]
    if not protocol_names:
        return
    lost_fields = dict.fromkeys(name for prompt in prompts for name in prompt.as_chat.lost)
    log.warning(
        "%s does not serve %s, so it gets %s rewritten as Chat Completions, without the logged model's thinking%s.",
        upstream.name,
        listing(dict.fromkeys(protocol_names)),
        counted(len(protocol_names), "request"),
        f" and without {listing(lost_fields, 20)}" if lost_fields else "",
    )
    if upstream.protocols is None and upstream.option.has_settings:
        log.warning(
            "The `set` and `drop` of %s are for Chat Completions. If its server speaks the rows' protocol, write them "
            "as `protocols: {%s: {set: ...}}`.",
            upstream.name,
            protocol_names[0],
        )


def _warn_of_thinking_budgets(
    upstream: Upstream, protocol: WireProtocol, settings: Iterable[Mapping[str, Any]]
) -> None:
    """Warn if any request's token limit is not above its thinking budget.

    `settings` has each prompt's settings, with the flags applied.
    """
    sent = map(upstream.option.on(protocol.NAME).applied, settings)
    if any(0 < (replay.output_bound(protocol, fields) or 0) <= replay.thinking_budget(fields) for fields in sent):
        log.warning(
            "Some requests to %s have a token limit that is not above their budget for thinking, which Anthropic "
            "refuses. Raise --max-tokens, or --ignore the rows' `thinking`.",
            upstream.name,
        )


def choose_protocols(
    prompts: Sequence[Prompt], upstream: Upstream, asked_for: WireProtocol | None, calls: CallSettings
) -> dict[str, ProtocolChoice]:
    """Return the protocol for each prompt's id, and warn of what it changes. Refuse a prompt that none can carry."""
    choices = {prompt.id: _choice(prompt, upstream, asked_for) for prompt in prompts}
    if calls.max_cost is not None and any(choice.may_fall_back for choice in choices.values()):
        require_bounded(upstream, chat, calls.parameters)
    for protocol in upstream.served_protocols:
        chosen = [prompt for prompt in prompts if choices[prompt.id].protocol is protocol]
        if not chosen:
            continue
        check_flags(upstream, protocol, calls)
        settings = [prompt.settings(protocol) for prompt in chosen]
        warn_of_replaced_settings(upstream, protocol, settings, "the rows' own")
        if protocol is chat:
            _warn_of_rewriting(upstream, chosen)
        else:
            with_flags = (replay.with_flags(protocol, fields, None, calls.parameters) for fields in settings)
            _warn_of_thinking_budgets(upstream, protocol, with_flags)
    return choices
