"""A user's file of prompts, as the requests to send and the fields that each answer's line carries."""

import base64
import io
import json
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from router_heads.data.importing.adapters import read_as_table
from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.formats.answer_log import IMAGE_COLUMNS, MARKER
from router_heads.data.importing.inputs.input_cells import image_sources, joined_text
from router_heads.data.importing.models import columns_of
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import Record, records_table
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing
from router_heads.features.encoders.images import image_bytes, open_image, where_kept
from router_heads.features.messages import asked_turns
from router_heads.storage.digests import digest
from router_heads.storage.documents import plain
from router_heads.storage.lines import DECISION_MARKER, Line
from router_heads.storage.text import counted
from router_heads.traffic.collecting.conversations import SESSION, Conversation, RowConversations
from router_heads.traffic.collecting.native_requests import (
    PROTOCOL,
    ROW_PROTOCOL,
    NativeRequest,
    NativeRequests,
    Writer,
)
from router_heads.traffic.collecting.prompt_columns import (
    is_choices,
    is_ignored,
    option_labels,
    part_texts,
    part_texts_of_0_2,
    prompt_columns,
    unstated_options,
    unused_columns,
)
from router_heads.traffic.collecting.row_requests import (
    ROW_SETTINGS,
    SERVED_REQUEST,
    RowRequests,
    carried_cells,
    is_credential_column,
    whole_rows,
)
from router_heads.traffic.upstreams.client import Request
from router_heads.wire import chat, replay
from router_heads.wire.chat import Document, Messages
from router_heads.wire.conversation import History
from router_heads.wire.credentials import without_credentials
from router_heads.wire.logged import (
    chat_messages,
    has_cache_marks,
    has_chat_roles,
    is_any_chat,
    is_chat,
    split_tools,
    with_chat_tool_calls,
    without_nulls,
    without_provider_runs,
)
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

log = logging.getLogger(__name__)
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP", "GIF")


@dataclass(frozen=True)
class FileSettings:
    """How the file of prompts is read. Each field is a flag of `collect`."""

    id: str | None
    text: Sequence[str]
    image: Sequence[str]
    ignore: Sequence[str]
    image_root: Path | None
    sheet: str | None
    encoding: str | None
    session: str | None = None
    allow_provider_tools: bool = False
    protocol: str | None = None
    logged_model: str | None = None


@dataclass(frozen=True)
class Rewritten:
    """A row as Chat Completions has it."""

    input: Line | None  # as that of a `Prompt`, or None if the row has no such form
    why_not: str = ""
    lost: Sequence[str] = field(default_factory=list)  # the fields of the row's own protocol that it lacks


@dataclass(frozen=True)
class Prompt:
    id: str
    digest: str  # of what is sent
    input: Line  # `prompt` or `messages`, and any images, tools and settings of the row
    carried: Line  # the file's other columns
    session: str | None  # the name of its conversation
    place: str  # its file and row
    native: NativeRequest | None  # where the row is a request of Responses or Messages
    as_chat: Rewritten

    def why_not_in(self, protocol: WireProtocol) -> str | None:
        """Return a sentence on why the row cannot be sent in a protocol, or None if it can."""
        if protocol is chat:
            return self.as_chat.why_not or None
        if self.native:
            return None if protocol is self.native.protocol else f"it is a request of {self.native.protocol.NAME}."
        request = chat.new_request(_as_chat(self.input), _row_settings(self.input), self.input.get("tools"))
        try:
            replay.require_plain(protocol, request)
        except InputError as error:
            return f"it {error}."
        return None

    def settings(self, protocol: WireProtocol) -> Document:
        """Return the row's own settings, as they are sent in a protocol that can carry it."""
        if self.native and protocol is self.native.protocol:
            return self.native.settings
        return replay.flags_in(protocol, _row_settings(self.as_chat.input or {}))

    def request(
        self, protocol: WireProtocol, system: str | None, parameters: Mapping[str, Any], betas: Sequence[str] = ()
    ) -> Request:
        """Return the request. The flags' `parameters` go before the row's, but of two token limits the lower holds."""
        if self.native and protocol is self.native.protocol:
            body = replay.with_flags(protocol, self.native.body, system, parameters)
        else:
            fields = self.as_chat.input
            assert fields is not None
            messages = chat.with_system(system, messages_of(fields))
            settings = chat.overridden(_row_settings(fields), parameters)
            body = protocol.from_plain_chat(chat.new_request(messages, settings, fields.get("tools")))
        body, headers = replay.completed(protocol, body, betas)
        is_in_tool_loop = self.native is not None and History.of(_as_chat(self.input)).is_in_tool_loop
        return Request(body, protocol, headers, is_in_tool_loop)


class PromptSet(NamedTuple):
    """All that a file asks for."""

    prompts: list[Prompt]  # in the file's order
    conversations: list[Conversation]


def _row_settings(fields: Line) -> Document:
    return dict(json.loads(fields.get(ROW_SETTINGS, "{}")))


def _data_url(source: str | bytes) -> str:
    content = image_bytes(source, Path())
    kind = Image.open(io.BytesIO(content)).format
    if kind not in _SENT_AS_THEY_ARE:
        converted = io.BytesIO()
        kind = "PNG"
        open_image(content).save(converted, kind)
        content = converted.getvalue()
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content).decode()}"


def image_urls(fields: Line) -> list[str]:
    """Return the images of a prompt or of a log's line, each as a data: URL."""
    return [_data_url(fields[name]) for name in IMAGE_COLUMNS if fields.get(name)]


def _as_chat(fields: Line) -> Messages:
    return fields.get("messages") or [chat.new_message("user", fields["prompt"])]


def messages_of(fields: Line) -> Messages:
    """Return the messages that are sent for a prompt. Its images go with the last of them."""
    *earlier, last = _as_chat(fields)
    return [*earlier, chat.with_images(last, image_urls(fields))]


def _chat(cell: Any, *, has_provider_tools: bool) -> Messages | None:
    messages = plain(structure(cell))
    if not is_any_chat(messages):
        return None
    return chat_messages(without_provider_runs(messages) if has_provider_tools else messages)


def _unchanged_chat(cell: Any) -> Messages | None:
    """Return a chat as the server sends it, and release 0.2 did. One without roles is sent as its turns' texts."""
    messages = plain(structure(cell))
    if not is_chat(messages):
        return None
    turns = asked_turns(messages)
    if not has_chat_roles(messages):
        return [chat.new_message(turn.role, turn.text) for turn in turns]
    return [without_nulls(message) for message in messages[: len(turns)]]


def _readable_chat(cell: Any, text: str) -> Messages:
    """Return a row's chat as far as it can be read, to find its conversation by. Nothing is refused."""
    for read in (partial(_chat, has_provider_tools=True), _unchanged_chat):
        with suppress(InputError):
            if messages := read(cell):
                return messages
    return [chat.new_message("user", text)]


def _texts_or_chats(
    table: Table,
    parts: Mapping[str, np.ndarray],
    read_chat: Callable[[Any], Messages | None],
    left_out: Collection[int],
) -> list[Line]:
    """A prompt goes out as the file spells it. `parts` has the texts of each column that is a part of it.

    The rows that are `left_out` are never sent, so they need not be readable.
    """
    columns = list(parts)
    texts = joined_text(list(parts.values()))
    if len(columns) > 1:
        table.refuse(texts == "", columns[0], "is no prompt")
        return [{"prompt": text} for text in texts]
    inputs: list[Line] = []
    for row, (cell, text) in enumerate(zip(table.raw_cells(columns[0]), texts, strict=True)):
        try:
            messages = read_chat(cell)
        except InputError as error:
            if row not in left_out:
                raise InputError(f"{table.place(row)}: {columns[0]!r} {error}. Mend or remove the row.") from None
            messages = None
        prompt = cell if isinstance(cell, str) else text
        inputs.append({"prompt": prompt} if messages is None else {"messages": messages})
    is_empty = np.array([fields.get("messages") == [] for fields in inputs])
    table.refuse((texts == "") | is_empty, columns[0], "is no prompt")
    return inputs


def _add_options(fields: Line, options: dict[str, str]) -> None:
    if "prompt" in fields:
        lines = unstated_options(fields["prompt"], options)
        fields["prompt"] += lines and f"\n{lines}"
        return
    lines = unstated_options(chat.user_text(fields["messages"]), options)
    if lines:
        chat.append_to_question(fields["messages"], lines)


def _add_request(fields: Line, request: Document) -> None:
    """Add what the row says beside its prompt."""
    if "system" in request:
        fields["messages"] = chat.with_system(request.pop("system"), _as_chat(fields))
        fields.pop("prompt", None)
    tools, settings = split_tools(request)
    if tools is not None:
        fields["tools"] = tools
    fields[ROW_SETTINGS] = json.dumps(settings, ensure_ascii=False)


def _images(table: Table, column: str, root: Path | None) -> Iterator[str | None]:
    """Yield each row's image as a path that holds from any folder, or inline."""
    for row, source in enumerate(image_sources(table, column, root)):
        if source is None:
            yield None
            continue
        try:
            open_image(*source)
        except InputError as error:
            raise InputError(f"{table.place(row, column)}: {error}") from None
        kept = where_kept(*source)
        yield _data_url(kept) if isinstance(kept, bytes) else str(Path(kept).resolve())


def _ids(table: Table, column: str | None, digests: Sequence[str]) -> list[str]:
    """Without a column, a prompt is named by its content, so that the file may be sorted or added to."""
    if column:
        ids = table.ids(column)
        counts = Counter(ids)
        table.refuse(ids == "", column, "is no id")
        table.refuse(np.array([counts[name] > 1 for name in ids]), column, "is a repeated id")
        return list(ids)
    seen = Counter[str]()
    names = []
    for content in digests:
        seen[content] += 1
        name = f"p{content[:12]}"
        names.append(name if seen[content] == 1 else f"{name}-{seen[content]}")
    return names


def _digest(fields: Line) -> str:
    where_given = filter(None, (_row_settings(fields), fields.get(ROW_PROTOCOL)))
    return digest([messages_of(fields), fields.get("tools"), *where_given])


def _rewritten(native: NativeRequest) -> Rewritten:
    """Return a request of Responses or Messages as Chat Completions, or why it has no such form."""
    protocol = native.protocol
    _, conversation, _ = protocol.as_logged(native.body)
    fields = chat.without_fields(native.body, protocol.CONVERSATION_FIELD)
    requests = RowRequests([native.column(protocol.CONVERSATION_FIELD)], (), is_served=False)
    try:
        rewritten: Line = {"messages": chat_messages(without_provider_runs(conversation))}
    except InputError as error:
        return Rewritten(None, f"{native.column(protocol.CONVERSATION_FIELD)!r} {error}.")
    try:
        _add_request(rewritten, requests.read(_inside(native.holder, fields), "", is_chat=True))
    except InputError as error:
        return Rewritten(None, str(error).removeprefix(": "))
    built_in = [] if native.provider_tools else chat.provider_tools(rewritten)
    if built_in:
        return Rewritten(None, f"it has the tool {listing(built_in[:1])}, which Chat Completions lacks.")
    return Rewritten(rewritten, lost=[*requests.unsent, *(["cache_control"] if has_cache_marks(native.body) else [])])


def _inside(holder: str, fields: Document) -> Document:
    for name in reversed(holder.split(".") if holder else []):
        fields = {name: fields}
    return fields


def _is_our_log(table: Table) -> bool:
    return table.has(MARKER, "id") or table.has(DECISION_MARKER, "id")


class _Rows(NamedTuple):
    """What is known of a file's rows before their requests are read."""

    conversations: RowConversations
    provider_tools: list[str]  # of any row
    left_out: set[int]
    natives: dict[int, NativeRequest]  # by row


class PromptFile:
    def __init__(self, path: Path, settings: FileSettings, requests: Sequence[Record] | None = None) -> None:
        """The `requests` of a gateway's log, each as a line of our server's, stand in for the file's own rows."""
        self._settings = settings
        reading = ImportSettings(
            pool=True, id=settings.id, text=settings.text, sheet=settings.sheet, encoding=settings.encoding
        )
        if requests is None:
            self._source = read_as_table(path, reading)
            all_rows = list(whole_rows(path, self._source.table, settings.encoding))
        else:
            self._source = usual_log(UserFile.of_table(path, records_table(requests, str(path))), reading, "table")
            all_rows = [record.value for record in requests]
        for guess in self._source.guesses:
            log.info("%s", guess)
        table = self._source.table
        rows: Iterable[Document] = all_rows
        if _is_our_log(table) and not settings.id:  # which has a request once for each model that answered it
            is_first = ~pd.Index(table.ids("id")).duplicated()
            if table.has(DECISION_MARKER, "feedback"):  # in a rotated log, its request may be in the file before
                is_first &= table.texts("feedback") == ""
            rows = compress(rows, is_first)
            table = table.take(np.flatnonzero(is_first))
        self._table = self._source.table = table
        self._whole_rows = list(rows)
        has_requests = any(SERVED_REQUEST in row for row in self._whole_rows)
        is_of_our_server = has_requests and _is_our_log(table) and not table.has("input_digest")
        self._is_of_a_gateway = requests is not None  # whose table has only columns of our own making
        self._is_served = is_of_our_server or self._is_of_a_gateway
        self.server_lines = all_rows if is_of_our_server else None  # with the answers that the requests got
        self._session = None
        if settings.session:
            self._session = table.require(settings.session if requests is None else SESSION)
        self._ignored = columns_of(table, settings.ignore)
        for name in self._ignored:
            if not any(is_ignored(column, [name]) for column in table.columns):
                table.require(name)
        self._named = [table.require(name) for name in columns_of(table, settings.text)]
        usual_images = table.present("image", "image_path", "image.bytes")
        usual_images = [column for column in usual_images if not is_ignored(column, self._ignored)]
        self._images = columns_of(table, settings.image) or usual_images[:1]
        if len(self._images) > len(IMAGE_COLUMNS):
            raise InputError("A row can have at most two images.")
        self.notes: list[tuple[int, str]] = []  # each with its level of logging

    def _row_requests(self, texts: Collection[str]) -> RowRequests:
        return RowRequests([*texts, *self._images], self._ignored, is_served=self._is_served)

    def _natives(self, texts: Sequence[str], *, has_options: bool) -> dict[int, NativeRequest]:
        """Return the requests of Responses and Messages by row. A prompt that is made of several columns is none."""
        writer: Writer = "serve" if self._is_served else "collect" if _is_our_log(self._table) else "user"
        if len(texts) > 1 or (writer == "user" and (has_options or self._images)):
            return {}
        requests = NativeRequests(texts[0], self._ignored, writer, PROTOCOLS.get(self._settings.protocol or ""))
        return {row: native for row, native in enumerate(map(requests.find, self._whole_rows)) if native}

    def _survey(self, parts: Mapping[str, np.ndarray], natives: dict[int, NativeRequest]) -> _Rows:
        """Find the conversations, and leave out those in which the provider runs tools, unless that is allowed."""
        table = self._table
        texts = joined_text(list(parts.values()))
        cells = table.raw_cells(next(iter(parts))) if len(parts) == 1 else [None] * len(table)
        chats = list(map(_readable_chat, cells, texts))
        for row, native in natives.items():
            chats[row] = with_chat_tool_calls(native.protocol.as_logged(native.body)[1])
        conversations = RowConversations(table, chats, self._images, self._session, self._ignored)
        if conversations.note:
            self.notes.append((logging.INFO, conversations.note))
        tools_by_row = list(map(self._row_requests(parts).provider_tools, self._whole_rows))
        for row, native in natives.items():
            tools_by_row[row] = native.provider_tools
        tools = list(dict.fromkeys(name for names in tools_by_row for name in names))
        if not tools or self._settings.allow_provider_tools:
            return _Rows(conversations, tools, set(), natives)
        left_out = {row for rows in conversations.rows if any(tools_by_row[turn] for turn in rows) for row in rows}
        first = next(row for row, names in enumerate(tools_by_row) if names)
        cause = (
            f"the provider would run tools again for them or for their conversations ({listing(tools)}, as in "
            f"{table.place(first)}), which may have side effects. --allow-provider-tools sends them all the same."
        )
        if len(left_out) == len(table):
            raise InputError(f"No prompts are left to ask: {cause}")
        warning = f"Of {counted(len(table), 'prompt')}, this run leaves out {len(left_out):,}: {cause}"
        self.notes.append((logging.WARNING, warning))
        return _Rows(conversations, tools, left_out, natives)

    def prompts(self) -> PromptSet:
        """Return each row's whole request, or refuse the file if a part of one cannot be sent."""
        self.notes = []
        table = self._table
        texts = prompt_columns(self._source, self._named, self._ignored)
        labels = option_labels(table, self._named, self._ignored)
        letters = dict(zip(labels, ascii_uppercase, strict=False))
        parts = {name: part_texts(table, name, letters.get(name)) for name in texts}
        rows = self._survey(parts, self._natives(texts, has_options=bool(labels)))
        read_chat = _unchanged_chat if self._is_served else partial(_chat, has_provider_tools=bool(rows.provider_tools))
        inputs = _texts_or_chats(table, parts, read_chat, {*rows.left_out, *rows.natives})
        adds_options = not any(name in labels or is_choices(name) for name in texts)
        options = {label: table.texts(name) for name, label in labels.items() if adds_options}
        requests = self._row_requests(texts)
        for row, (fields, cells) in enumerate(zip(inputs, self._whole_rows, strict=True)):
            if row in rows.natives:
                native = rows.natives[row]
                if row not in rows.left_out:
                    native.require_sendable(table.place(row))
                inputs[row] = native.logged
                requests.sent |= {name: None for name in map(native.column, native.body) if name not in texts}
                continue
            _add_options(fields, {label: column[row] for label, column in options.items()})
            if row not in rows.left_out:
                _add_request(fields, requests.read(cells, table.place(row), is_chat="messages" in fields))
                continue
            with suppress(InputError):  # the log may hold its answers from a run that allowed it
                _add_request(fields, self._row_requests(texts).read(cells, "", is_chat="messages" in fields))
        self._note_what_is_sent(texts, [*(labels if adds_options else ()), *requests.sent], requests.unsent)
        self._note_cache_marks(rows)
        moved = [name for name in texts if name not in labels and not is_choices(name)]
        moved += [name for name in table.present("tools") if name in requests.sent]
        if self._is_served:
            moved += [name for name in table.columns if is_ignored(name, [SERVED_REQUEST])]
        if self._is_served or _is_our_log(table):
            moved += table.present(PROTOCOL, ROW_PROTOCOL)
        return self._finished(inputs, moved, rows)

    def _note_what_is_sent(self, texts: Sequence[str], sent: Sequence[str], unsent: Collection[str]) -> None:
        if sent:
            self.notes.append((logging.INFO, f"The requests also hold {listing(sent, 20)}; --ignore leaves one out."))
        if unsent:
            self.notes.append((logging.WARNING, f"The requests do not hold {listing(unsent, 20)}."))
        unused = unused_columns(self._table, [*texts, *self._images, *sent, *unsent])
        if unused and not self._is_of_a_gateway:
            note = f"The models do not see {listing(unused, 30)}; --text names the columns that make up a prompt."
            self.notes.append((logging.INFO, note))

    def _note_cache_marks(self, rows: _Rows) -> None:
        rewritten = [cells for row, cells in enumerate(self._whole_rows) if row not in rows.natives]
        if not self._is_served and has_cache_marks(rewritten):
            note = (
                "The rows' `cache_control` is not sent, since most servers lack it. A model that caches only where it "
                "is asked to will cost more here than it did for them."
            )
            self.notes.append((logging.WARNING, note))

    def prompts_of_0_2(self) -> PromptSet:
        """Return what release 0.2 sent of each row, which is its prompt, or its chat and top-level tools."""
        self.notes = []
        table = self._table
        texts = self._named or self._source.text or prompt_columns(self._source, [], [])
        parts = {name: part_texts_of_0_2(table, name) for name in texts}
        rows = self._survey(parts, {})
        inputs = _texts_or_chats(table, parts, _unchanged_chat, rows.left_out)
        tools = table.present("tools") if any("messages" in fields for fields in inputs) else []
        for column in tools:
            for fields, cell in zip(inputs, table.mapped(column, structure), strict=True):
                fields["tools"] = without_nulls(plain(cell)) if isinstance(cell, list) else None
        found = self._finished(inputs, [*(name for name in texts if not is_choices(name)), *tools], rows)
        for prompt in found.prompts:  # only now, since that release's digests cover the credentials
            if prompt.input.get("tools"):
                prompt.input.update(without_credentials({"tools": prompt.input["tools"]}))
        return found

    def _finished(self, inputs: list[Line], moved: Sequence[str], rows: _Rows) -> PromptSet:
        """Add the images and ids. The `moved` columns are whole in the inputs, and the others are carried."""
        table = self._table
        if any("messages" in fields for fields in inputs):  # a table has one column of prompts
            inputs = [{"messages": _as_chat(fields)} | fields for fields in inputs]
            for fields in inputs:
                fields.pop("prompt", None)
        for name, column in zip(IMAGE_COLUMNS, self._images, strict=False):
            for fields, kept in zip(inputs, _images(table, column, self._settings.image_root), strict=True):
                fields[name] = kept
        digests = [_digest(fields) for fields in inputs]
        id_column = self._settings.id or self._source.id
        ids = _ids(table, id_column, digests)
        sessions = rows.conversations.sessions(ids)
        used = {table.require(name) for name in (*moved, *self._images, id_column) if name}
        for column in table.present(SESSION):
            if all(name in ("", session) for name, session in zip(table.ids(column), sessions, strict=True)):
                used.add(column)
        credentials = list(filter(is_credential_column, table.columns))
        if credentials:
            self.notes.append((logging.INFO, f"The log leaves out {listing(credentials)}, which may hold credentials."))
        carried = carried_cells(table, [name for name in table.columns if name not in used])
        conversations = [
            Conversation(rows.conversations.key(turns, ids), [ids[row] for row in turns], turns[0] in rows.left_out)
            for turns in rows.conversations.rows
        ]
        prompts = []
        for row, fields in enumerate(inputs):
            native = rows.natives.get(row)
            as_chat = _rewritten(native) if native else Rewritten(fields)
            place = table.place(row)
            prompts.append(Prompt(ids[row], digests[row], fields, carried[row], sessions[row], place, native, as_chat))
        return PromptSet(prompts, conversations)
