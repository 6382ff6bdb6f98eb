"""Opens each request's record, with what is remembered of its conversation, and updates that memory afterwards."""

from collections.abc import Iterable

from router_heads.errors import listing
from router_heads.storage.lines import CONTROL_ARM, PLAN_ARM
from router_heads.traffic.serving.active_router import ServedRouter
from router_heads.traffic.serving.conversations import Conversation, Memory
from router_heads.traffic.serving.record import CONTINUED, FAILED, REFUSED, RequestRecord
from router_heads.traffic.serving.requests import ClientRequest, RefusalError, invalid_request
from router_heads.traffic.serving.settings import ServeSettings
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.conversation import EACH_REQUEST
from router_heads.wire.protocols import GATEWAY_ADVICE, WireProtocol


def _require_served(upstreams: Iterable[Upstream], protocol: WireProtocol) -> None:
    """Refuse the request unless every one of these upstreams serves its protocol."""
    lacking = [upstream for upstream in upstreams if not upstream.serves(protocol)]
    if not lacking:
        return
    message = f"{listing(upstream.name for upstream in lacking)} cannot be asked on /v1{protocol.PATH}."
    if not all(upstream.option.covers(protocol.NAME) for upstream in lacking):
        message += (
            " An upstream with `set` or `drop` serves only the protocols that it has settings for. If its server "
            f"speaks this one, add `protocols: {{{protocol.NAME}: {{set: ...}}}}` to its config."
        )
    raise RefusalError(400, "unsupported_protocol", f"{message} {GATEWAY_ADVICE}")


class Intake:
    """Joins requests to the memory of conversations, before and after they are answered."""

    def __init__(self, memory: Memory, settings: ServeSettings) -> None:
        self._memory = memory
        self._settings = settings

    def named(self, request: ClientRequest, served: ServedRouter, upstream: Upstream) -> RequestRecord:
        """Return the record of a request that names an upstream."""
        _require_served([upstream], request.protocol)
        recalled = self._memory.recall(request.turn, request.session, EACH_REQUEST, has_tools=False)
        return RequestRecord(
            request, served, level=None, is_named=True, conversation=recalled.conversation, stays_with=upstream
        )

    def _arm(self, conversation: Conversation) -> str | None:
        """Return the arm of the canary that a conversation is in, or None without a canary."""
        if self._settings.canary is None:
            return None
        return PLAN_ARM if conversation.lot < self._settings.canary else CONTROL_ARM

    def routed(self, request: ClientRequest, served: ServedRouter, level: float | None) -> RequestRecord:
        """Return the record of a request for the router, or refuse one that the plan's options cannot take."""
        if request.unroutable_field:
            message = (
                f"`{request.unroutable_field}` needs one provider's other endpoints, which a router does not have."
            )
            raise invalid_request(message, request.unroutable_field)
        rule = served.router.conversation_rule
        recalled = self._memory.recall(request.turn, request.session, rule, has_tools=bool(request.tool_names))
        stays_with = recalled.stays_with
        arm = self._arm(recalled.conversation)
        if stays_with is None or not stays_with.serves(request.protocol):
            stays_with = None
            models = [served.router.reference] if arm == CONTROL_ARM else served.router.models
            _require_served((served.by_model[model] for model in models), request.protocol)
        elif stays_with == served.upstreams[stays_with.name]:
            # Take this export's equal object, since upstreams are later compared by identity. One that differs keeps
            # the settings of an earlier export.
            stays_with = served.upstreams[stays_with.name]
        has_held_history = request.turn.held_history is not None
        if has_held_history and stays_with is None:
            message = (
                "The request continues a reply that this server does not remember, so it cannot tell which upstream "
                "holds that reply. Send the whole conversation, or name that upstream as the model."
            )
            raise RefusalError(400, "previous_response_not_found", message, "previous_response_id")
        return RequestRecord(
            request,
            served,
            level,
            is_named=False,
            conversation=recalled.conversation,
            stays_with=stays_with,
            arm=arm,
            was_decided=recalled.was_decided,
            has_side_effects=request.has_provider_tools and not self._settings.allow_provider_tools,
            checks_answers=served.escalates_unusable or self._settings.escalate_unusable,
            departure=CONTINUED if has_held_history else None,
        )

    def remember(self, record: RequestRecord) -> None:
        """Remember which upstream answered the conversation, and note on the record whether its model has changed."""
        kept = record.kept
        conversation = record.conversation
        if kept is None or record.end in (FAILED, REFUSED):
            return
        self._memory.remember_holder(conversation, kept.held_ids, kept.upstream)
        if record.is_named:
            self._memory.remember_tool_calls(conversation, record.request.turn, kept.upstream, kept.message)
            return
        if not record.request.turn.is_first:
            record.earlier_input = conversation.input_tokens or 0.0
        record.changed_model = conversation.upstream not in (None, kept.upstream)
        self._memory.remember(conversation, record.request.turn, kept.upstream, kept.message)
        conversation.input_tokens = kept.tokens.input
        record.only_reference_has_answered = (
            kept.upstream == record.served.reference and not conversation.has_changed_model
        )
