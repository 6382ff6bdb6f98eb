"""Reads a gateway's log into the requests that can be sent again, and the answers that they got."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from router_heads.data.fair_sample import MOST_HOLES
from router_heads.data.importing.tables.cells import at_path
from router_heads.data.importing.tables.files import Reading, UserFile, open_files
from router_heads.data.importing.tables.records import Record
from router_heads.errors import InputError, listing, unknown
from router_heads.features.spelling import clean_text
from router_heads.protocol.prices import TOKEN_COLUMNS
from router_heads.storage.digests import digest
from router_heads.storage.lines import Line
from router_heads.storage.text import counted, in_prose, percent
from router_heads.traffic.collecting.conversations import SESSION
from router_heads.traffic.collecting.gateways import langfuse, litellm, opentelemetry
from router_heads.traffic.collecting.gateways.logged_answers import LoggedAnswers
from router_heads.traffic.collecting.gateways.logged_call import Cause, GatewayReader, LeftOutError, LoggedCall
from router_heads.traffic.collecting.native_requests import PROTOCOL
from router_heads.traffic.collecting.row_requests import SERVED_REQUEST
from router_heads.traffic.upstreams.calls import usage_of
from router_heads.wire import chat, replay
from router_heads.wire.chat import Document
from router_heads.wire.logged import with_chat_tool_calls

_READERS: tuple[GatewayReader, ...] = (litellm, opentelemetry, langfuse)
_FEWEST_BYTES_A_TOKEN = 2  # in a request's JSON; about four is usual
_TEMPLATE_TOKENS = 100  # that a provider may add to a request
_MOST_INCOMPLETE = 0.1  # of the requests, before a warning


class GatewayLog(NamedTuple):
    """The usable requests and answers in a gateway's log, with notes for the user."""

    requests: list[Record]  # each as a line of our server's log holds it
    answers: LoggedAnswers
    notes: list[tuple[int, str]]  # each with its level of logging


@dataclass(frozen=True)
class _Row:
    """A usable call, with the line of the file that holds it."""

    line: int
    call: LoggedCall
    session: str | None
    answer: Line  # its fields as the log of `collect` has them

    @property
    def model(self) -> str:
        return self.call.model_names[0]


def _answer_fields(call: LoggedCall) -> Line:
    """Return a call's answer as fields of the log of `collect`, or raise `LeftOutError` if it gave none."""
    completion = call.completion
    if completion is None or chat.has_failed(completion) or chat.is_moderated(completion):
        raise LeftOutError(Cause.FAILED)
    reason = chat.finish_reason(completion)
    if not (chat.has_answer(completion) or chat.means_token_limit(reason)):
        raise LeftOutError(Cause.FAILED)
    usage = usage_of(completion)
    cost = call.cost if call.cost and call.cost > 0 else None  # tools write 0 for a model whose price they lack
    fields = {
        "response": clean_text(chat.message_text(chat.answer_message(completion))),
        "finish_reason": reason or None,
        **dict(zip(TOKEN_COLUMNS, chat.token_counts(usage), strict=True)),
        "cost": cost,
        "cost_is_billed": True if cost else None,
        "seconds": round(call.seconds, 6) if call.seconds and call.seconds > 0 else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _require_whole(call: LoggedCall, reader: GatewayReader) -> None:
    """Raise `LeftOutError` unless the log holds enough of the call to send its request again as it was."""
    text = json.dumps([call.request, call.completion])
    if any(mark in text for mark in reader.MARKS_OF_CUTS):
        raise LeftOutError(Cause.SHORTENED)
    if replay.field_held_by_provider(call.protocol, call.request):
        raise LeftOutError(Cause.HELD)
    if call.protocol.request_problem(call.request) or not call.model_names:
        raise LeftOutError(Cause.UNREADABLE)
    turns = with_chat_tool_calls(call.protocol.as_logged(call.request)[1])
    if not any(turn.get("role") != "assistant" for turn in chat.objects_in(turns)):
        raise LeftOutError(Cause.NO_TEXT)
    answer = chat.answer_message(call.completion) if call.completion else {}
    uses_tools = any(message.get("tool_calls") for message in (*chat.objects_in(turns), answer))
    if uses_tools and not (call.request.get("tools") or call.request.get("functions")):
        raise LeftOutError(Cause.NO_TOOLS)


def _entries(files: Sequence[UserFile], reader: GatewayReader) -> Iterator[tuple[int, Document]]:
    """Yield each logged call in the files, after the number of its line."""
    for file in files:
        for record in file.records():
            for entry in reader.entries(chat.object_in(record.value)):
                yield record.line, entry


def _read_rows(
    files: Sequence[UserFile], reader: GatewayReader, session_field: str | None
) -> tuple[dict[str, _Row], Counter[Cause]]:
    """Return the usable calls by id, and the counts of the others by cause. A call exported twice counts once."""
    rows: dict[str, _Row] = {}
    left_out = Counter[Cause]()
    for line, entry in _entries(files, reader):
        try:
            call = reader.read_call(entry)
            _require_whole(call, reader)
            answer = _answer_fields(call)
        except (LeftOutError, InputError) as error:
            left_out[error.cause if isinstance(error, LeftOutError) else Cause.UNREADABLE] += 1
            continue
        session = call.session
        if session_field:
            session = entry.get(session_field) or at_path(entry, session_field.split("."))
        content_digest = digest([call.model_names, call.request, answer])
        # Some servers give every reply one id, and some logs keep it in hundreds of characters.
        call_id = f"{call.id[:40] or 'call'}-{content_digest[:8]}"
        rows[call_id] = _Row(line, call, str(session) if session else None, answer)
    return rows, left_out


def _counts_in_words(left_out: Counter[Cause]) -> str:
    """Return a phrase such as "12 that failed or gave no answer", for all the causes, the commonest first."""
    return in_prose([f"{count:,} that {cause.value}" for cause, count in left_out.most_common()])


def _main_model(rows: Sequence[_Row]) -> str:
    """Return the model with the largest bill, or with the most calls if some model has no costs."""
    has_costs = {row.model for row in rows if "cost" in row.answer} == {row.model for row in rows}
    weights = Counter[str]()
    for row in rows:
        weights[row.model] += row.answer.get("cost", 0) if has_costs else 1
    return weights.most_common(1)[0][0]


def _only_model(rows: Sequence[_Row], wanted: str | None, can_be_asked: Callable[[Sequence[str]], bool]) -> str | None:
    """Return the model whose requests are the only ones to take, or None to take all.

    All can be taken only if the main model can be asked those that went to another.
    """
    names_by_model = {row.model: row.call.model_names for row in rows}
    if wanted:
        if wanted not in names_by_model:
            raise unknown("model of the log", wanted, names_by_model)
        return wanted
    main_model = _main_model(rows)
    has_nearly_all = sum(row.model != main_model for row in rows) <= MOST_HOLES * len(rows)
    return main_model if has_nearly_all or not can_be_asked(names_by_model[main_model]) else None


def _doubts(rows: Sequence[_Row], reader: GatewayReader) -> list[str]:
    """Return warnings about what the logged requests may lack."""
    doubts = list(dict.fromkeys(row.call.doubt for row in rows if row.call.doubt))
    incomplete = sum(
        row.answer.get("input_tokens", 0) > len(json.dumps(row.call.request)) / _FEWEST_BYTES_A_TOKEN + _TEMPLATE_TOKENS
        for row in rows
    )
    if incomplete > _MOST_INCOMPLETE * len(rows):
        doubts.append(
            f"In {counted(incomplete, 'call')}, the model was billed for far more input than {reader.NAME} logged. "
            "Unless that is for images or files, the log lacks a part of those requests, such as tools or a system "
            "prompt, and the other models will be asked without it."
        )
    return doubts


def _request_record(call_id: str, row: _Row, session: str | None) -> Record:
    """Return a call's request in the form of a line of our server's log."""
    system, conversation, fields = row.call.protocol.as_logged(row.call.request)
    line = {"id": call_id, SESSION: session, PROTOCOL: row.call.protocol.NAME, "messages": [*system, *conversation]}
    return Record(row.line, line | {SERVED_REQUEST: fields})


def _reader_of(path: Path, reading: Reading) -> tuple[GatewayReader, list[UserFile]] | None:
    """Return the reader for the tool that wrote a file or folder, and the opened files, or None if no tool did.

    An unreadable file also gives None: the code that reads it next reports the fault.
    """
    with suppress(InputError):
        files = open_files(path, reading)
        first_record = next((record for file in files for record in file.records()), None)
        for reader in _READERS:
            if first_record and reader.recognises(chat.object_in(first_record.value)):
                return reader, files
    return None


def read_gateway_log(
    path: Path,
    reading: Reading,
    *,
    session_field: str | None,
    model: str | None,
    can_be_asked: Callable[[Sequence[str]], bool],
) -> GatewayLog | None:
    """Return what a gateway's log holds, or None if this is no such log.

    `model` is the logged model whose requests alone are wanted. `can_be_asked` tells whether an upstream has one of a
    logged model's names.
    """
    reader_and_files = _reader_of(path, reading)
    if reader_and_files is None:
        return None
    reader, files = reader_and_files
    rows, left_out = _read_rows(files, reader, session_field)
    if not rows:
        causes = f"It has {_counts_in_words(left_out)}." if left_out else "It has no call to a chat model."
        raise InputError(f"{path} is a log of {reader.NAME} with no usable call. {causes} {reader.HOW_TO_LOG}")
    if session_field and not any(row.session for row in rows.values()):
        raise InputError(f"No call in {path} has a field {session_field!r} for --session.")
    notes = [(logging.INFO, f"{path} is a log of {reader.NAME}, with {counted(len(rows), 'usable call')}.")]
    if left_out:
        notes.append((logging.INFO, f"These calls are left out: {_counts_in_words(left_out)}."))

    caveats = []
    unusable = Counter({cause: count for cause, count in left_out.items() if cause.narrows_the_sample})
    if unusable.total() > MOST_HOLES * (len(rows) + unusable.total()):
        caveats.append(
            f"The sample is not fair for all the traffic, since {unusable.total():,} of its "
            f"{len(rows) + unusable.total():,} calls could not be sent again: {_counts_in_words(unusable)}. The "
            f"figures hold only for requests like the others. {reader.HOW_TO_LOG}"
        )
    only = _only_model(list(rows.values()), model, can_be_asked)
    others = Counter(row.model for row in rows.values() if only and row.model != only)
    if others.total() > MOST_HOLES * len(rows):
        caveats.append(
            f"Several models share the logged traffic, so what {only!r} answered is not a fair sample of it: "
            f"{percent(others.total() / len(rows))} went to {listing(others)}. The figures hold only for the requests "
            f"that {only!r} gets now. For all of them, collect with an upstream for {only!r} and no --logged-model."
        )
    elif others:
        notes.append((logging.INFO, f"The sample leaves out {counted(others.total(), 'call')} to {listing(others)}."))
    rows = {call_id: row for call_id, row in rows.items() if row.model not in others}
    notes += [(logging.WARNING, doubt) for doubt in _doubts(list(rows.values()), reader)]

    calls_by_session = Counter(
        row.session for row in rows.values()
    )  # LiteLLM makes up a session for each call that has none
    requests = [
        _request_record(call_id, row, row.session if calls_by_session[row.session] > 1 else None)
        for call_id, row in rows.items()
    ]
    answers = LoggedAnswers(reader.NAME, caveat=" ".join(caveats) or None)
    for call_id, row in rows.items():
        answers.add(call_id, row.call.model_names, row.answer)
    return GatewayLog(requests, answers, notes)
