"""A user's file of prompts, as the requests to send and the fields that each answer's line carries."""

import base64
import io
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from PIL import Image

from router_heads.data.importing.adapters import read_as_table
from router_heads.data.importing.formats.answer_log import IMAGE_COLUMNS
from router_heads.data.importing.inputs.input_cells import image_sources, joined_text
from router_heads.data.importing.models import columns_of
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import structure
from router_heads.data.importing.tables.table import Table
from router_heads.errors import InputError, listing
from router_heads.features.encoders.images import image_bytes, open_image, where_kept
from router_heads.features.messages import asked_turns
from router_heads.storage.digests import digest
from router_heads.storage.documents import plain
from router_heads.storage.lines import Line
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
from router_heads.traffic.collecting.row_requests import ROW_SETTINGS, RowRequests, whole_rows
from router_heads.wire import chat
from router_heads.wire.chat import Document, Messages
from router_heads.wire.logged import chat_messages, has_chat_roles, is_any_chat, is_chat, split_tools, without_nulls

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


@dataclass(frozen=True)
class Prompt:
    id: str
    digest: str  # of what is sent
    input: Line  # `prompt` or `messages`, and any images, tools and settings of the row
    carried: Line  # the file's other columns

    def request(self, system: str | None, parameters: Mapping[str, Any]) -> Document:
        """Return the request. The flags' `parameters` go before the row's, but of two token limits the lower holds."""
        messages = chat.with_system(system, messages_of(self.input))
        return chat.new_request(messages, chat.overridden(self.settings, parameters), self.input.get("tools"))

    @property
    def settings(self) -> Document:
        return _row_settings(self.input)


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


def _chat(cell: Any) -> Messages | None:
    messages = plain(structure(cell))
    return chat_messages(messages) if is_any_chat(messages) else None


def _chat_of_0_2(cell: Any) -> Messages | None:
    """Return a chat as release 0.2 sent it: unchanged if it has roles, and else as its turns' texts."""
    messages = plain(structure(cell))
    if not is_chat(messages):
        return None
    turns = asked_turns(messages)
    if not has_chat_roles(messages):
        return [chat.new_message(turn.role, turn.text) for turn in turns]
    return [without_nulls(message) for message in messages[: len(turns)]]


def _texts_or_chats(
    table: Table, parts: Mapping[str, np.ndarray], read_chat: Callable[[Any], Messages | None]
) -> list[Line]:
    """A prompt goes out as the file spells it. `parts` has the texts of each column that is a part of it."""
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
            raise InputError(f"{table.place(row)}: {columns[0]!r} {error}. Mend or remove the row.") from None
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
    settings = _row_settings(fields)
    return digest([messages_of(fields), fields.get("tools"), *([settings] if settings else [])])


class PromptFile:
    def __init__(self, path: Path, settings: FileSettings) -> None:
        self._path = path
        self._settings = settings
        reading = ImportSettings(
            pool=True, id=settings.id, text=settings.text, sheet=settings.sheet, encoding=settings.encoding
        )
        self._source = read_as_table(path, reading)
        for guess in self._source.guesses:
            log.info("%s", guess)
        self._table = table = self._source.table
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

    def prompts(self) -> list[Prompt]:
        """Return each row's whole request, or refuse the file if a part of one cannot be sent."""
        table = self._table
        texts = prompt_columns(self._source, self._named, self._ignored)
        labels = option_labels(table, self._named, self._ignored)
        letters = dict(zip(labels, ascii_uppercase, strict=False))
        inputs = _texts_or_chats(table, {name: part_texts(table, name, letters.get(name)) for name in texts}, _chat)
        adds_options = not any(name in labels or is_choices(name) for name in texts)
        options = {label: table.texts(name) for name, label in labels.items() if adds_options}
        requests = RowRequests([*texts, *self._images], self._ignored)
        rows = whole_rows(self._path, table, self._settings.encoding)
        for row, (fields, cells) in enumerate(zip(inputs, rows, strict=True)):
            _add_options(fields, {label: column[row] for label, column in options.items()})
            _add_request(fields, requests.read(cells, table.place(row), is_chat="messages" in fields))
        sent = [*(labels if adds_options else ()), *requests.sent]
        if sent:
            self.notes.append((logging.INFO, f"The requests also hold {listing(sent, 20)}; --ignore leaves one out."))
        if requests.unsent:
            self.notes.append((logging.WARNING, f"The requests do not hold {listing(requests.unsent, 20)}."))
        unused = unused_columns(table, [*texts, *self._images, *sent, *requests.unsent])
        if unused:
            note = f"The models do not see {listing(unused, 30)}; --text names the columns that make up a prompt."
            self.notes.append((logging.INFO, note))
        moved = [name for name in texts if name not in labels and not is_choices(name)]
        return self._finished(inputs, [*moved, *(name for name in table.present("tools") if name in requests.sent)])

    def prompts_of_0_2(self) -> list[Prompt]:
        """Return what release 0.2 sent of each row, which is its prompt, or its chat and top-level tools."""
        table = self._table
        texts = self._named or self._source.text or prompt_columns(self._source, [], [])
        inputs = _texts_or_chats(table, {name: part_texts_of_0_2(table, name) for name in texts}, _chat_of_0_2)
        tools = table.present("tools") if any("messages" in fields for fields in inputs) else []
        for column in tools:
            for fields, cell in zip(inputs, table.mapped(column, structure), strict=True):
                fields["tools"] = without_nulls(plain(cell)) if isinstance(cell, list) else None
        return self._finished(inputs, [*(name for name in texts if not is_choices(name)), *tools])

    def _finished(self, inputs: list[Line], moved: Sequence[str]) -> list[Prompt]:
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
        used = {table.require(name) for name in (*moved, *self._images, id_column) if name}
        carried = table.records([name for name in table.columns if name not in used])
        return list(map(Prompt, _ids(table, id_column, digests), digests, inputs, carried))
