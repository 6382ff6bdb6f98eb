"""OpenAI's Batch API: a file of requests, and for each model a file of outputs, joined on `custom_id`.

It holds answers and no outcomes. Those come from `grade`, from `--label`, or from a field that the user has
added to each line.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from router_heads.data.importing.column_names import usual_log
from router_heads.data.importing.log import Log
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import at_path
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import Record
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.usage import table_usage
from router_heads.errors import InputError
from router_heads.features.messages import message_text
from router_heads.wire.chat import content_text

FORMAT = "OpenAI batch"
_BODY = "response.body"
_FAILED = ("error", "failed", "cancelled")  # a finish reason, or the status of a response


def _chat(instructions: Any, request_input: Any) -> Any:
    """Return the `input` of a request to /v1/responses, with any `instructions` before it as a system message."""
    if not instructions:
        return request_input
    turns = (
        [{"role": "user", "content": request_input}] if isinstance(request_input, str) else list(request_input or ())
    )
    return [{"role": "system", "content": instructions}, *turns]


def _requests(file: UserFile, settings: ImportSettings) -> Log:
    """Read a batch's file of requests, as a log that holds only inputs."""
    log = usual_log(file, settings, FORMAT)
    table = log.table
    log.id = "custom_id"
    log.is_inputs_only = True
    log.text = table.present("body.messages", "body.input", "body.prompt")[:1]
    if table.has("body.input", "body.instructions"):
        parts = (table.raw_cells(name) for name in ("body.instructions", "body.input"))
        log.table = table.with_column("body.input", list(map(_chat, *parts)))
    return log


def _text_parts(output: Any) -> list[dict[str, Any]]:
    """Return the text parts of all messages in the `output` of a reply from /v1/responses."""
    messages = [item for item in output or () if item.get("type") == "message"]
    return [part for message in messages for part in message["content"] if part.get("type") == "output_text"]


def _answer_and_tokens(table: Table) -> tuple[Any, Any, Any]:
    """Return each row's text, its tokens with their log-probabilities, and why it ended, as three sequences."""
    if not table.find(f"{_BODY}.choices"):
        parts_by_row = table.mapped(f"{_BODY}.output", _text_parts)
        reason = table.find(f"{_BODY}.incomplete_details.reason", f"{_BODY}.status")
        return (
            ["".join(part["text"] for part in parts) for parts in parts_by_row],
            [[token for part in parts for token in part.get("logprobs") or ()] for parts in parts_by_row],
            table.texts(reason) if reason else [None] * len(table),
        )
    choices = table.mapped(f"{_BODY}.choices", lambda cell: at_path(cell, ["0"]) or {})
    return (
        [content_text(at_path(choice, ["message", "content"]) or choice.get("text")) for choice in choices],
        [at_path(choice, ["logprobs", "content"]) or [] for choice in choices],
        [choice.get("finish_reason") for choice in choices],
    )


def _outputs(file: UserFile, settings: ImportSettings) -> Log:
    """Read one model's file of outputs, and add columns for the answer, finish reason, log-probabilities and usage."""
    log = usual_log(file, settings, FORMAT)
    table = log.table
    if not table.find(f"{_BODY}.choices", f"{_BODY}.output"):
        raise InputError(f"{file.name} holds only failed requests, or no answers. Leave it out.")
    answers, tokens, reasons = _answer_and_tokens(table)
    answers = ["" if reason in _FAILED else answer for answer, reason in zip(answers, reasons, strict=True)]
    table = table.with_column("response_text", answers).with_column("finish_reason", reasons)
    log.details = {"answer": "response_text"}
    if any(tokens):
        table = table.with_column(
            "logprobs", [[token["logprob"] for token in row_tokens] or None for row_tokens in tokens]
        )
    usage = table_usage(table)
    for role, counts in usage.counts.items():
        log.details[role] = usage.columns.get(role, f"{_BODY}.usage.{role}")
        table = table.with_column(log.details[role], counts)
    log.table = table
    log.id = "custom_id"
    log.model_column = None
    log.where_inputs_are = "The prompts are in the batch's file of requests: name it beside the outputs."
    model_counts = Counter(filter(None, table.texts_or_blank(f"{_BODY}.model")))
    log.model = model_counts.most_common(1)[0][0] if model_counts else None  # then the file's name is the model's
    log.doubt = (
        "a batch's output has answers, and no outcomes. Add them with `router-heads grade`, give the true answers with "
        "--inputs FILE --label COLUMN, or add a field `correct` to each line"
    )
    return log


def _calls_and_refusals(line: dict[str, Any]) -> str:
    """Return a reply's tool calls or refusal as text, for a reply that has no text."""
    message = at_path(line.get(f"{_BODY}.choices"), ["0", "message"])
    if message:
        return message_text(message) or message.get("refusal") or ""
    items = line.get(f"{_BODY}.output") or ()
    calls = [{"function": item} for item in items if item.get("type") == "function_call"]
    parts = [part for item in items if item.get("type") == "message" for part in item["content"]]
    return message_text({"content": [part.get("refusal") for part in parts], "tool_calls": calls})


def answer_rows(outputs: Log) -> Iterator[Record]:
    """Yield a plain row for each line of a batch's output, with the fields that the user has added to it."""
    table = outputs.table
    usage = {role: column for role, column in outputs.details.items() if role.endswith("_tokens")}
    for number, line in zip(table.lines, table.records(table.columns), strict=True):
        row = {"id": line.pop("custom_id"), "model": outputs.model, "response": line.pop("response_text")}
        reason = line.pop("finish_reason")
        if reason in _FAILED or not (line.get(f"{_BODY}.choices") or line.get(f"{_BODY}.output") or reason):
            row["error"] = str(line.get("error.code") or reason or line.get("response.status_code") or "failed")
        else:
            row["response"] = row["response"] or _calls_and_refusals(line)
            row["finish_reason"] = reason
        row |= {role: line[column] for role, column in usage.items()}
        added = {name: cell for name, cell in line.items() if name.partition(".")[0] not in ("id", "response", "error")}
        yield Record(int(number), row | added)


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read a batch's file of requests or of outputs, or return None for another format."""
    table = file.table
    if not table.find("custom_id"):
        return None
    if table.has("method", "url"):
        return _requests(file, settings)
    if table.find("response.status_code", "response.request_id", "error.code"):
        return _outputs(file, settings)
    return None
