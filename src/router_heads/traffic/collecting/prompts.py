"""Reads a user's file of prompts into the requests to send, and the fields that each answer's line carries.

A "native" request is a row in the Responses or Messages protocol, which is sent unchanged where possible. "Carried"
columns are copied from the file into the log, and no model sees them.
"""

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
    """A row in the form of Chat Completions, or the reason why it has no such form."""

    input: Line | None  # like `Prompt.input`, or None if the row has no such form
    why_not: str = ""
    lost: Sequence[str] = field(default_factory=list)  # the fields of the row's native protocol that it lacks


@dataclass(frozen=True)
class Prompt:
    """One row of the file, from which a request is built for each model."""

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
        request = chat.new_request(_logged_messages(self.input), _row_settings(self.input), self.input.get("tools"))
        try:
            replay.require_plain(protocol, request)
        except InputError as error:
            return f"it {error}."
        return None

    def settings(self, protocol: WireProtocol) -> Document:
        """Return the settings that the row itself sets, as they are sent in a protocol that can carry it."""
        if self.native and protocol is self.native.protocol:
            return self.native.settings
        return replay.flags_in(protocol, _row_settings(self.as_chat.input or {}))

    def request(
        self, protocol: WireProtocol, system: str | None, parameters: Mapping[str, Any], betas: Sequence[str] = ()
    ) -> Request:
        """Build the request in a protocol, with the `system` prompt and `parameters` of the flags.

        Those parameters override the row's, except that the lower of two token limits holds.
        """
        if self.native and protocol is self.native.protocol:
            body = replay.with_flags(protocol, self.native.body, system, parameters)
        else:
            fields = self.as_chat.input
            assert fields is not None
            messages = chat.with_system(system, messages_of(fields))
            settings = chat.overridden(_row_settings(fields), parameters)
            body = protocol.from_plain_chat(chat.new_request(messages, settings, fields.get("tools")))
        body, headers = replay.completed(protocol, body, betas)
        is_in_tool_loop = self.native is not None and History.of(_logged_messages(self.input)).is_in_tool_loop
        return Request(body, protocol, headers, is_in_tool_loop)


class PromptSet(NamedTuple):
    """A file's prompts, and the conversations that they form."""

    prompts: list[Prompt]  # in the file's order
    conversations: list[Conversation]


def _row_settings(fields: Line) -> Document:
    return dict(json.loads(fields.get(ROW_SETTINGS, "{}")))


def _data_url(source: str | bytes) -> str:
    """Return an image as a data: URL. One in a format that providers do not take is converted to PNG."""
    content = image_bytes(source, Path())
    image_format = Image.open(io.BytesIO(content)).format
    if image_format not in _SENT_AS_THEY_ARE:
        converted = io.BytesIO()
        image_format = "PNG"
        open_image(content).save(converted, image_format)
        content = converted.getvalue()
    return f"data:image/{image_format.lower()};base64,{base64.b64encode(content).decode()}"


def image_urls(fields: Line) -> list[str]:
    """Return the images of a prompt or of a log's line, each as a data: URL."""
    return [_data_url(fields[name]) for name in IMAGE_COLUMNS if fields.get(name)]


def _logged_messages(fields: Line) -> Messages:
    """Return the `messages` of a prompt's fields, or its `prompt` as one user message. Images are not included."""
    return fields.get("messages") or [chat.new_message("user", fields["prompt"])]


def messages_of(fields: Line) -> Messages:
    """Return the messages that are sent for a prompt. Its images go with the last of them."""
    *earlier, last = _logged_messages(fields)
    return [*earlier, chat.with_images(last, image_urls(fields))]


def _chat(cell: Any, *, has_provider_tools: bool) -> Messages | None:
    """Return a cell's chat as messages of Chat Completions, or None if it holds no chat.

    With `has_provider_tools`, the logged runs of such tools are removed first.
    """
    messages = plain(structure(cell))
    if not is_any_chat(messages):
        return None
    return chat_messages(without_provider_runs(messages) if has_provider_tools else messages)


def _unchanged_chat(cell: Any) -> Messages | None:
    """Return a cell's chat as the server sends it, and as release 0.2 did, or None if it holds no chat.

    A chat without roles is sent as its turns' texts.
    """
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
    """Return each row's `prompt` or `messages`, spelt as in the file. Refuse a row that is empty or unreadable.

    `parts` has the texts of each column that is a part of the prompt. The rows that are `left_out` are never sent in
    this form, so they need not be readable.
    """
    columns = list(parts)
    texts = joined_text(list(parts.values()))
    if len(columns) > 1:
        table.refuse(texts == "", columns[0], "is not a prompt")
        return [{"prompt": text} for text in texts]
    inputs: list[Line] = []
    for row, (cell, text) in enumerate(zip(table.raw_cells(columns[0]), texts, strict=True)):
        try:
            messages = read_chat(cell)
        except InputError as error:
            if row not in left_out:
                raise InputError(f"{table.place(row)}: {columns[0]!r} {error}. Fix or remove the row.") from None
            messages = None
        prompt = cell if isinstance(cell, str) else text
        inputs.append({"prompt": prompt} if messages is None else {"messages": messages})
    is_empty = np.array([fields.get("messages") == [] for fields in inputs])
    table.refuse((texts == "") | is_empty, columns[0], "is not a prompt")
    return inputs


def _add_options(fields: Line, options: dict[str, str]) -> None:
    """Append a question's lettered options to the prompt in `fields`, unless it already states them."""
    if "prompt" in fields:
        lines = unstated_options(fields["prompt"], options)
        if lines:
            fields["prompt"] += f"\n{lines}"
        return
    lines = unstated_options(chat.user_text(fields["messages"]), options)
    if lines:
        chat.append_to_question(fields["messages"], lines)


def _add_request(fields: Line, request: Document) -> None:
    """Add the row's system prompt, tools and settings, which are in `request`, to the prompt's `fields`."""
    if "system" in request:
        fields["messages"] = chat.with_system(request.pop("system"), _logged_messages(fields))
        fields.pop("prompt", None)
    tools, settings = split_tools(request)
    if tools is not None:
        fields["tools"] = tools
    fields[ROW_SETTINGS] = json.dumps(settings, ensure_ascii=False)


def _images(table: Table, column: str, root: Path | None) -> Iterator[str | None]:
    """Yield each row's image as an absolute path or a data: URL, or None. Refuse one that cannot be opened."""
    for row, source in enumerate(image_sources(table, column, root)):
        if source is None:
            yield None
            continue
        try:
            open_image(*source)
        except InputError as error:
            raise InputError(f"{table.place(row, column)}: {error}") from None
        location = where_kept(*source)
        yield _data_url(location) if isinstance(location, bytes) else str(Path(location).resolve())


def _ids(table: Table, column: str | None, digests: Sequence[str]) -> list[str]:
    """Return each prompt's id from a column, and refuse blank or repeated ones.

    Without a column, a prompt is named by the digest of its content, so that the file may be sorted or added to.
    """
    if column:
        ids = table.ids(column)
        counts = Counter(ids)
        table.refuse(ids == "", column, "is not an id")
        table.refuse(np.array([counts[name] > 1 for name in ids]), column, "is a repeated id")
        return list(ids)
    seen = Counter[str]()
    names = []
    for content_digest in digests:
        seen[content_digest] += 1
        name = f"p{content_digest[:12]}"
        names.append(name if seen[content_digest] == 1 else f"{name}-{seen[content_digest]}")
    return names


def _digest(fields: Line) -> str:
    """Return a digest of all that is sent for a prompt. Its settings and protocol count only where it has them."""
    optional_parts = filter(None, (_row_settings(fields), fields.get(ROW_PROTOCOL)))
    return digest([messages_of(fields), fields.get("tools"), *optional_parts])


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
        _add_request(rewritten, requests.read(_nested_under(native.holder, fields), "", is_chat=True))
    except InputError as error:
        return Rewritten(None, str(error).removeprefix(": "))
    built_in = [] if native.provider_tools else chat.provider_tools(rewritten)
    if built_in:
        return Rewritten(None, f"it has the tool {listing(built_in[:1])}, which Chat Completions lacks.")
    return Rewritten(rewritten, lost=[*requests.unsent, *(["cache_control"] if has_cache_marks(native.body) else [])])


def _nested_under(holder: str, fields: Document) -> Document:
    """Return the fields nested as the row had them: `{"a": {"b": fields}}` for the holder `a.b`."""
    for name in reversed(holder.split(".") if holder else []):
        fields = {name: fields}
    return fields


def _is_our_log(table: Table) -> bool:
    """Tell whether `collect` or `serve` wrote the table."""
    return table.has(MARKER, "id") or table.has(DECISION_MARKER, "id")


class _Survey(NamedTuple):
    """What is known of a file's rows before their requests are read."""

    conversations: RowConversations
    provider_tools: list[str]  # of any row
    left_out: set[int]  # the rows of the conversations in which the provider would run tools
    natives: dict[int, NativeRequest]  # by row


class PromptFile:
    """A file of prompts: a table, a log of `collect` or `serve`, or the requests from a gateway's log."""

    def __init__(self, path: Path, settings: FileSettings, requests: Sequence[Record] | None = None) -> None:
        """Read the file, and check the columns that the settings name.

        If `requests` are given, they replace the file's rows. They come from a gateway's log, each in the form of a
        line of our server's log.
        """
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
        if _is_our_log(table) and not settings.id:  # such a log repeats a request for each model that answered it
            is_first = ~pd.Index(table.ids("id")).duplicated()
            if table.has(DECISION_MARKER, "feedback"):  # in a rotated log, its request may be in the file before
                is_first &= table.texts("feedback") == ""
            rows = compress(rows, is_first)
            table = table.take(np.flatnonzero(is_first))
        self._table = self._source.table = table
        self._whole_rows = list(rows)
        has_requests = any(SERVED_REQUEST in row for row in self._whole_rows)
        is_of_our_server = has_requests and _is_our_log(table) and not table.has("input_digest")
        self._is_of_a_gateway = requests is not None  # its table then has only columns that we made
        self._is_served = is_of_our_server or self._is_of_a_gateway
        self.server_lines = all_rows if is_of_our_server else None  # with the answers that the requests got
        self._session = None
        if settings.session:
            self._session = table.require(settings.session if requests is None else SESSION)
        self._ignored = columns_of(table, settings.ignore)
        for name in self._ignored:
            if not any(is_ignored(column, [name]) for column in table.columns):
                table.require(name)
        self._text_columns = [table.require(name) for name in columns_of(table, settings.text)]
        usual_images = table.present("image", "image_path", "image.bytes")
        usual_images = [column for column in usual_images if not is_ignored(column, self._ignored)]
        self._images = columns_of(table, settings.image) or usual_images[:1]
        if len(self._images) > len(IMAGE_COLUMNS):
            raise InputError("A row can have at most two images.")
        self.notes: list[tuple[int, str]] = []  # each with its level of logging

    def _row_requests(self, text_columns: Collection[str]) -> RowRequests:
        """Return a new reader of what the rows set beside their prompts and images."""
        return RowRequests([*text_columns, *self._images], self._ignored, is_served=self._is_served)

    def _natives(self, text_columns: Sequence[str], *, has_options: bool) -> dict[int, NativeRequest]:
        """Return the native requests by row. There are none if a prompt is put together from several columns."""
        writer: Writer = "serve" if self._is_served else ("collect" if _is_our_log(self._table) else "user")
        if len(text_columns) > 1 or (writer == "user" and (has_options or self._images)):
            return {}
        requests = NativeRequests(text_columns[0], self._ignored, writer, PROTOCOLS.get(self._settings.protocol or ""))
        return {row: native for row, native in enumerate(map(requests.find, self._whole_rows)) if native}

    def _survey(self, parts: Mapping[str, np.ndarray], natives: dict[int, NativeRequest]) -> _Survey:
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
            return _Survey(conversations, tools, set(), natives)
        left_out = {row for rows in conversations.rows if any(tools_by_row[turn] for turn in rows) for row in rows}
        first_row = next(row for row, names in enumerate(tools_by_row) if names)
        cause = (
            f"the provider would run tools again for them or for their conversations ({listing(tools)}, as in "
            f"{table.place(first_row)}), which may have side effects. --allow-provider-tools sends them all the same."
        )
        if len(left_out) == len(table):
            raise InputError(f"No prompts are left to ask: {cause}")
        warning = f"Of {counted(len(table), 'prompt')}, this run leaves out {len(left_out):,}: {cause}"
        self.notes.append((logging.WARNING, warning))
        return _Survey(conversations, tools, left_out, natives)

    def prompts(self) -> PromptSet:
        """Return each row's whole request, or refuse the file if a part of one cannot be sent."""
        self.notes = []
        table = self._table
        text_columns = prompt_columns(self._source, self._text_columns, self._ignored)
        labels = option_labels(table, self._text_columns, self._ignored)
        letters = dict(zip(labels, ascii_uppercase, strict=False))
        parts = {name: part_texts(table, name, letters.get(name)) for name in text_columns}
        survey = self._survey(parts, self._natives(text_columns, has_options=bool(labels)))
        read_chat = (
            _unchanged_chat if self._is_served else partial(_chat, has_provider_tools=bool(survey.provider_tools))
        )
        inputs = _texts_or_chats(table, parts, read_chat, {*survey.left_out, *survey.natives})
        adds_options = not any(name in labels or is_choices(name) for name in text_columns)
        options = {label: table.texts(name) for name, label in labels.items() if adds_options}
        requests = self._row_requests(text_columns)
        for row, (fields, cells) in enumerate(zip(inputs, self._whole_rows, strict=True)):
            if row in survey.natives:
                native = survey.natives[row]
                if row not in survey.left_out:
                    native.require_sendable(table.place(row))
                inputs[row] = native.logged
                requests.sent |= {name: None for name in map(native.column, native.body) if name not in text_columns}
                continue
            _add_options(fields, {label: column[row] for label, column in options.items()})
            if row not in survey.left_out:
                _add_request(fields, requests.read(cells, table.place(row), is_chat="messages" in fields))
                continue
            with suppress(InputError):  # the log may hold its answers from a run that allowed it
                _add_request(fields, self._row_requests(text_columns).read(cells, "", is_chat="messages" in fields))
        self._note_what_is_sent(text_columns, [*(labels if adds_options else ()), *requests.sent], requests.unsent)
        self._note_cache_marks(survey)
        # These columns are wholly contained in the inputs, so the log need not carry them a second time.
        moved = [name for name in text_columns if name not in labels and not is_choices(name)]
        moved += [name for name in table.present("tools") if name in requests.sent]
        if self._is_served:
            moved += [name for name in table.columns if is_ignored(name, [SERVED_REQUEST])]
        if self._is_served or _is_our_log(table):
            moved += table.present(PROTOCOL, ROW_PROTOCOL)
        return self._prompt_set(inputs, moved, survey)

    def _note_what_is_sent(self, text_columns: Sequence[str], sent: Sequence[str], unsent: Collection[str]) -> None:
        """Add notes on the columns that are sent beside the prompt, and on those that the models do not see."""
        if sent:
            self.notes.append((logging.INFO, f"The requests also hold {listing(sent, 20)}; --ignore leaves one out."))
        if unsent:
            self.notes.append((logging.WARNING, f"The requests do not hold {listing(unsent, 20)}."))
        unused = unused_columns(self._table, [*text_columns, *self._images, *sent, *unsent])
        if unused and not self._is_of_a_gateway:
            note = f"The models do not see {listing(unused, 30)}; --text names the columns that make up a prompt."
            self.notes.append((logging.INFO, note))

    def _note_cache_marks(self, survey: _Survey) -> None:
        """Add a warning if rows that are sent as Chat Completions lose their `cache_control`."""
        rewritten = [cells for row, cells in enumerate(self._whole_rows) if row not in survey.natives]
        if not self._is_served and has_cache_marks(rewritten):
            note = (
                "The rows' `cache_control` is not sent, since most servers lack it. A model that caches only where it "
                "is asked to will cost more here than it did in the logged requests."
            )
            self.notes.append((logging.WARNING, note))

    def prompts_of_0_2(self) -> PromptSet:
        """Return what release 0.2 sent of each row, which is its prompt, or its chat and top-level tools."""
        self.notes = []
        table = self._table
        text_columns = self._text_columns or self._source.text or prompt_columns(self._source, [], [])
        parts = {name: part_texts_of_0_2(table, name) for name in text_columns}
        survey = self._survey(parts, {})
        inputs = _texts_or_chats(table, parts, _unchanged_chat, survey.left_out)
        tool_columns = table.present("tools") if any("messages" in fields for fields in inputs) else []
        for column in tool_columns:
            for fields, cell in zip(inputs, table.mapped(column, structure), strict=True):
                fields["tools"] = without_nulls(plain(cell)) if isinstance(cell, list) else None
        prompt_set = self._prompt_set(
            inputs, [*(name for name in text_columns if not is_choices(name)), *tool_columns], survey
        )
        for prompt in prompt_set.prompts:  # only now, since that release's digests cover the credentials
            if prompt.input.get("tools"):
                prompt.input.update(without_credentials({"tools": prompt.input["tools"]}))
        return prompt_set

    def _prompt_set(self, inputs: list[Line], moved: Sequence[str], survey: _Survey) -> PromptSet:
        """Return the finished prompts, with their images, ids and conversations.

        The `moved` columns are wholly contained in the `inputs`. The other columns are carried into the log.
        """
        table = self._table
        if any("messages" in fields for fields in inputs):  # a table has one column of prompts
            inputs = [{"messages": _logged_messages(fields)} | fields for fields in inputs]
            for fields in inputs:
                fields.pop("prompt", None)
        for name, column in zip(IMAGE_COLUMNS, self._images, strict=False):
            for fields, image in zip(inputs, _images(table, column, self._settings.image_root), strict=True):
                fields[name] = image
        digests = [_digest(fields) for fields in inputs]
        id_column = self._settings.id or self._source.id
        ids = _ids(table, id_column, digests)
        sessions = survey.conversations.sessions(ids)
        not_carried = {table.require(name) for name in (*moved, *self._images, id_column) if name}
        for column in table.present(SESSION):  # it is not carried if the log's `session` says the same
            if all(name in ("", session) for name, session in zip(table.ids(column), sessions, strict=True)):
                not_carried.add(column)
        credentials = list(filter(is_credential_column, table.columns))
        if credentials:
            self.notes.append((logging.INFO, f"The log leaves out {listing(credentials)}, which may hold credentials."))
        carried = carried_cells(table, [name for name in table.columns if name not in not_carried])
        conversations = [
            Conversation(survey.conversations.key(turns, ids), [ids[row] for row in turns], turns[0] in survey.left_out)
            for turns in survey.conversations.rows
        ]
        prompts = []
        for row, fields in enumerate(inputs):
            native = survey.natives.get(row)
            as_chat = _rewritten(native) if native else Rewritten(fields)
            place = table.place(row)
            prompts.append(Prompt(ids[row], digests[row], fields, carried[row], sessions[row], place, native, as_chat))
        return PromptSet(prompts, conversations)
