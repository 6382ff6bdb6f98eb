"""Finds the native requests in a file of prompts: those of the Responses or Messages protocol.

They are passed on unchanged in their own protocol, whereas every other row is read as Chat Completions.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from router_heads.data.importing.tables.cells import at_path
from router_heads.errors import InputError
from router_heads.storage.lines import Line
from router_heads.traffic.collecting.prompt_columns import is_ignored
from router_heads.traffic.collecting.row_requests import (
    NOT_IN_REQUESTS,
    ROW_SETTINGS,
    SERVED_REQUEST,
    RowRequests,
    fields_in,
    typed_cell,
    value_in,
)
from router_heads.wire import chat, replay
from router_heads.wire.chat import Document
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

# The fields of a log's line that name the protocol of its call, and the one in which its row was written.
PROTOCOL = "protocol"
ROW_PROTOCOL = "row_protocol"
_BODIES = ("body", "request", "request_body", "params", "payload")  # objects that hold only a request

Writer = Literal["serve", "collect", "user"]  # who wrote a file of prompts


@dataclass(frozen=True)
class NativeRequest:
    """A row's request in the Responses or Messages protocol, and where in the row it was found."""

    protocol: WireProtocol
    body: Document
    holder: str  # the column of the object that holds its fields, or "" if they are columns themselves

    def column(self, field: str) -> str:
        """Return the dotted name of the column that holds a field of the request."""
        return f"{self.holder}.{field}" if self.holder else field

    @property
    def settings(self) -> Document:
        """The request's fields, except for the system prompt, the conversation and the tools."""
        return chat.without_fields(self.protocol.as_logged(self.body)[2], "tools")

    @property
    def logged(self) -> Line:
        """The request as the fields of a line in the log of `collect`."""
        system, conversation, fields = self.protocol.as_logged(self.body)
        tools = {"tools": fields["tools"]} if "tools" in fields else {}
        settings = json.dumps(self.settings, ensure_ascii=False)
        return {"messages": [*system, *conversation], **tools, ROW_SETTINGS: settings, ROW_PROTOCOL: self.protocol.NAME}

    @property
    def provider_tools(self) -> list[str]:
        """The tools that the provider would run.

        Those in fields of Chat Completions count too, since a gateway also acts on them.
        """
        return [*self.protocol.provider_tools(self.body), *chat.provider_tools(self.settings)]

    def require_sendable(self, place: str) -> None:
        """Refuse the row at `place` if its request is invalid, or needs what only its provider has."""
        held_field = replay.field_held_by_provider(self.protocol, self.body)
        if held_field:
            column = self.column(held_field)
            advice = (
                f" --ignore {column!r} asks the models without what it refers to." if held_field in self.body else ""
            )
            raise InputError(
                f"{place}: {column!r} refers to a history or prompt that only its provider has. Remove its "
                f"conversation, or log requests that hold the whole history.{advice}"
            )
        problem = self.protocol.request_problem(self.body)
        if problem:
            raise InputError(f"{place} is not a valid request of the protocol {self.protocol.NAME}: {problem.message}")


class NativeRequests:
    """Finds the native requests in the rows of one file."""

    def __init__(
        self, column: str, ignored: Collection[str], writer: Writer, default_protocol: WireProtocol | None
    ) -> None:
        """Prepare to read a file whose prompts are in `column`, and which `writer` wrote.

        `default_protocol` is assumed for the rows whose shape does not show their protocol.
        """
        self._holder, _, self._field = column.rpartition(".")
        self._ignored = ignored
        self._writer = writer
        self._default_protocol = default_protocol

    def _without_ignored(self, fields: Mapping[str, Any], holder: str) -> Document:
        """Return those fields of the object in the column `holder` that `--ignore` does not name."""
        prefix = holder and f"{holder}."
        return {name: value for name, value in fields.items() if not is_ignored(prefix + name, self._ignored)}

    def _in_our_log(self, row: Document) -> NativeRequest | None:
        """Rebuild the native request in a line that `serve` or `collect` logged, or return None if it has none."""
        is_served = self._writer == "serve"
        protocol = PROTOCOLS.get(str(row.get(PROTOCOL if is_served else ROW_PROTOCOL)), chat)
        conversation = value_in(row.get("messages"))
        if protocol is chat or self._field != "messages" or not isinstance(conversation, list):
            return None
        holder = SERVED_REQUEST if is_served else ROW_SETTINGS
        fields = self._without_ignored(fields_in(row.get(holder)), holder)
        if not is_served:
            fields |= self._without_ignored({"tools": value_in(row.get("tools")) or None}, "")
        body = replay.replayed(protocol, protocol.from_logged(conversation, fields))
        if is_served:
            return NativeRequest(protocol, body, holder)
        flags = chat.without_fields(self._without_ignored(fields_in(row.get("settings")), "settings"), *NOT_IN_REQUESTS)
        system = flags.pop("system", None)
        return NativeRequest(protocol, replay.with_flags(protocol, body, system, flags), holder)

    def _in_users_row(self, row: Document) -> NativeRequest | None:
        """Return the native request in a row of the user's file, or None if the row is read as Chat Completions."""
        protocol = replay.protocol_with_field(self._field)
        holder_fields = fields_in(at_path(row, self._holder.split("."))) if self._holder else row
        if protocol is None or not holder_fields.get(self._field):
            return None
        turns = value_in(holder_fields[self._field])
        is_conversation = chat.are_objects(turns)
        if not is_conversation and (self._field == "messages" or not isinstance(holder_fields[self._field], str)):
            return None
        fields = chat.without_fields(self._without_ignored(holder_fields, self._holder), self._field)
        if self._holder.rpartition(".")[2] not in _BODIES:  # so that other data may lie beside the request's fields
            cells = {name: typed_cell(name, cell) for name, cell in fields.items()}
            fields = {name: cell for name, cell in cells.items() if replay.is_known_field(protocol, name, cell)}
        request = fields | {self._field: turns if is_conversation else holder_fields[self._field]}
        stated_protocol = replay.protocol_of_batch_line(row) or PROTOCOLS.get(str(row.get(PROTOCOL)))
        if (stated_protocol or replay.protocol_by_shape(request) or self._default_protocol) is not protocol:
            return None
        native = NativeRequest(protocol, replay.replayed(protocol, request), self._holder)
        # Other columns may add to the request, as `system_prompt` does. Only rewriting can join them with it.
        other_columns = RowRequests([native.column(name) for name in request], self._ignored, is_served=False)
        return None if other_columns.sets_any_field(row) else native

    def find(self, row: Document) -> NativeRequest | None:
        """Return the row's native request, or None if the row is read as Chat Completions."""
        return self._in_users_row(row) if self._writer == "user" else self._in_our_log(row)
