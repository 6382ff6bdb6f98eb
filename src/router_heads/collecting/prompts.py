"""A user's file of prompts, as the messages to send and the fields that each answer's line carries."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from router_heads.errors import DoubtError, InputError, listing
from router_heads.features.encoders.images import image_bytes, open_image, where_kept
from router_heads.features.messages import asked_turns, is_chat
from router_heads.importing.formats.answer_log import IMAGE_COLUMNS
from router_heads.importing.formats.mmlu_pro import with_options
from router_heads.importing.inputs.cells import image_sources, input_texts, joined_text
from router_heads.importing.logs.log import Log
from router_heads.importing.long.models import columns_of
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.columns import object_array
from router_heads.importing.tables.nested import structure
from router_heads.importing.tables.table import Table
from router_heads.storage.digests import digest
from router_heads.storage.documents import plain
from router_heads.storage.lines import Line

Messages = list[dict[str, Any]]
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP", "GIF")
_BEFORE_A_PROMPT = ("instruction", "context", "passage")
_CHOICES = ("choices", "options")


@dataclass(frozen=True)
class Prompt:
    id: str
    digest: str  # of what is sent
    input: Line  # `prompt` or `messages`, and any images and tools
    carried: Line  # the file's other columns


def _data_url(source: str | bytes) -> str:
    content = image_bytes(source, Path())
    kind = Image.open(io.BytesIO(content)).format
    if kind not in _SENT_AS_THEY_ARE:
        converted = io.BytesIO()
        kind = "PNG"
        open_image(content).save(converted, kind)
        content = converted.getvalue()
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content).decode()}"


def image_parts(fields: Line) -> list[dict[str, Any]]:
    urls = [_data_url(fields[name]) for name in IMAGE_COLUMNS if fields.get(name)]
    return [{"type": "image_url", "image_url": {"url": url}} for url in urls]


def messages_of(fields: Line) -> Messages:
    """Images go with the last turn."""
    *earlier, last = fields.get("messages") or [{"role": "user", "content": fields["prompt"]}]
    images = image_parts(fields)
    content = last.get("content")
    if images:
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        last = last | {"content": [*images, *parts]}
    return [*earlier, last]


def _chat(cell: Any) -> Messages:
    """In OpenAI's form, and without an answer at its end."""
    messages = plain(structure(cell))
    turns = asked_turns(structure(cell))
    if not all("role" in message and "parts" not in message for message in messages):
        return [{"role": turn.role, "content": turn.text} for turn in turns]
    return [_without_nulls(message) for message in messages[: len(turns)]]


def _without_nulls(value: Any) -> Any:
    """Parquet gives every message the keys of all."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _prompt_columns(log: Log) -> list[str]:
    """Sending a question without its passage or its choices would be paid for all the same."""
    table = log.table
    parts = list(dict.fromkeys([*table.present(*_BEFORE_A_PROMPT), *log.text, *table.present(*_CHOICES)]))
    if log.text and len(parts) > 1:
        choices = [[word for name in names for word in ("--text", name)] for names in (parts, log.text)]
        raise DoubtError(f"{table.source}: each of {listing(parts)} may be a part of the prompt.", choices)
    return log.text


def _part(table: Table, column: str) -> np.ndarray:
    """A list of choices is lettered."""
    texts = input_texts(table, column)
    if name_key(column) not in _CHOICES:
        return texts
    cells = zip(table.mapped(column, structure), texts, strict=True)
    return object_array([with_options("", cell).strip() if isinstance(cell, list) else text for cell, text in cells])


def _texts_or_chats(table: Table, columns: Sequence[str]) -> list[Line]:
    """A prompt goes out as the file spells it. If any row is a chat, all are kept as chats."""
    texts = joined_text([_part(table, name) for name in columns])
    table.refuse(texts == "", columns[0], "is no prompt")
    if len(columns) > 1:
        return [{"prompt": text} for text in texts]
    cells = table.raw_cells(columns[0])
    spelt = [cell if isinstance(cell, str) else text for cell, text in zip(cells, texts, strict=True)]
    chats = [_chat(cell) if is_chat(structure(cell)) else None for cell in cells]
    if not any(chats):
        return [{"prompt": text} for text in spelt]
    return [{"messages": chat or [{"role": "user", "content": text}]} for chat, text in zip(chats, spelt, strict=True)]


def _images(table: Table, column: str, root: Path | None) -> Iterator[str | None]:
    """Each as a path that holds from any folder, or inline."""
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
    for own in digests:
        seen[own] += 1
        name = f"p{own[:12]}"
        names.append(name if seen[own] == 1 else f"{name}-{seen[own]}")
    return names


def read_prompts(
    log: Log, id_column: str | None, text: Sequence[str], image: Sequence[str], image_root: Path | None
) -> list[Prompt]:
    table = log.table
    texts = columns_of(table, text) or _prompt_columns(log)
    id_column = id_column or log.id
    images = columns_of(table, image) or table.present("image", "image_path", "image.bytes")[:1]
    if not texts:
        raise InputError(f"{table.source}: name its prompts with --text. It has {listing(table.columns, 30)}.")
    if len(images) > len(IMAGE_COLUMNS):
        raise InputError("A row can have at most two images.")
    inputs = _texts_or_chats(table, texts)
    for name, column in zip(IMAGE_COLUMNS, images, strict=False):
        for fields, kept in zip(inputs, _images(table, column, image_root), strict=True):
            fields[name] = kept
    tools = table.find("tools") if "messages" in inputs[0] else None
    if tools:
        for fields, own in zip(inputs, table.mapped(tools, structure), strict=True):
            fields["tools"] = _without_nulls(plain(own)) if isinstance(own, list) else None
    digests = [digest([messages_of(fields), fields.get("tools")]) for fields in inputs]
    used = {table.require(name) for name in (*texts, *images, id_column, tools) if name}
    carried = table.records([name for name in table.columns if name not in used])
    ids = _ids(table, id_column, digests)
    return list(map(Prompt, ids, digests, inputs, carried))
