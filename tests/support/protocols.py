"""An upstream that speaks Chat Completions, Responses and Messages, and the real clients of the three behind one face.

The upstream has a `_Form` for each protocol, which reads a request and writes a neutral `Says` in that protocol.
"""

import hashlib
import json
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

import anthropic
import openai
from aiohttp import web

from tests.support.upstreams import Reply, StandIn

PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
COUNTING_PATHS = {"responses": "/v1/responses/input_tokens", "messages": "/v1/messages/count_tokens"}
LOGPROBS = "message.output_text.logprobs"
TERMS = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}


class Tokens(NamedTuple):
    input: int  # with those read from the cache and written to it
    cached: int
    cache_write: int
    output: int


class Call(NamedTuple):
    name: str
    arguments: dict
    id: str = ""


@dataclass
class Says:
    """An answer in no protocol. `finish` is `stop`, `length` or `content_filter`; with calls, `stop` tells of them."""

    text: str = ""
    thinking: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str = "stop"
    logprob: float = -0.01  # of each word
    tokens: Tokens | None = None  # by default `tokens_of` the model


@dataclass
class History:
    prompts: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # ids
    results: dict[str, str] = field(default_factory=dict)  # by the call's id
    seals: set[str] = field(default_factory=set)  # of the thinking that came back as it was given
    is_in_tool_loop: bool = False


@dataclass
class Asked:
    protocol: str
    path: str
    model: str
    body: dict
    headers: dict  # with names in lower case
    history: History = field(default_factory=History)

    @property
    def prompt(self):
        return self.history.prompts[-1]


def tokens_of(model):
    """Counts that tell the models apart, and each field from the others."""
    scale = sum(model.encode())
    return Tokens(10 * scale, 6 * scale, 3 * scale, scale)


def hello(model, asked):
    return Says(f"{model} says hello")


def agent(model, asked):
    """Calls `add` twice at once, then once more, and then tells the results. It thinks before each step."""
    results = list(asked.history.results.values())
    thinking = f"{model} has {len(results)} results to think about"
    if not results:
        return Says(f"{model} will add", thinking, [Call("add", {"a": 1, "b": 2}), Call("add", {"a": 3, "b": 4})])
    if len(results) == 2:
        return Says("", thinking, [Call("add", dict(zip("ab", map(int, results), strict=True)))])
    return Says(f"{model} got {' '.join(results)}", thinking)


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _seal(model, thinking):
    return hashlib.sha256(f"{model} {thinking}".encode()).hexdigest()


def _words(text):
    return [f" {word}" if at else word for at, word in enumerate(text.split(" "))] if text else []


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _openai_error(status, message, code=None):
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class _Form:
    """`events` gives pairs of an event and whether it shows the client some of the answer, which thinking does not."""

    call_prefix = "call"
    ping = b": keep-alive\n\n"
    ending = b""
    error = staticmethod(_openai_error)

    def encode(self, event, number):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class _ChatForm(_Form):
    """Thinking is DeepSeek's `reasoning_content`."""

    ending = b"data: [DONE]\n\n"

    def read(self, model, messages):
        history = History(is_in_tool_loop=messages[-1]["role"] == "tool")
        for message in messages:
            if message["role"] == "user":
                history.prompts.append(_text_of(message["content"]))
            elif message["role"] == "tool":
                history.results[message["tool_call_id"]] = _text_of(message["content"])
            history.calls += [call["id"] for call in message.get("tool_calls") or []]
            history.seals.add(_seal(model, message.get("reasoning_content")))
        return history

    def whole(self, body, says):
        message = {"role": "assistant", "content": says.text or None}
        if says.thinking:
            message["reasoning_content"] = says.thinking
        if says.calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for name, arguments, id in says.calls
            ]
        tokens = [{"token": word, "logprob": says.logprob, "top_logprobs": []} for word in _words(says.text)]
        choice = {
            "index": 0,
            "message": message,
            "logprobs": {"content": tokens} if body.get("logprobs") else None,
            "finish_reason": "tool_calls" if says.calls and says.finish == "stop" else says.finish,
        }
        counts = says.tokens
        usage = {
            "prompt_tokens": counts.input,
            "prompt_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_write},
            "completion_tokens": counts.output,
            "total_tokens": counts.input + counts.output,
        }
        shared = {"id": _new_id("chatcmpl"), "object": "chat.completion", "created": 1, "model": body["model"]}
        return shared | {"choices": [choice], "usage": usage}

    def events(self, body, whole):
        shared = whole | {"object": "chat.completion.chunk", "usage": None}
        (choice,) = whole["choices"]
        message = choice["message"]

        def chunk(delta, **more):
            return shared | {"choices": [{"index": 0, "delta": delta, "finish_reason": None} | more]}

        yield chunk({"role": "assistant", "content": ""}), False
        for word in _words(message.get("reasoning_content")):
            yield chunk({"reasoning_content": word}), False
        for at, word in enumerate(_words(message["content"])):
            logprobs = choice["logprobs"] and {"content": [choice["logprobs"]["content"][at]]}
            yield chunk({"content": word}, logprobs=logprobs), True
        for at, call in enumerate(message.get("tool_calls", [])):
            opening = call | {"index": at, "function": call["function"] | {"arguments": ""}}
            yield chunk({"tool_calls": [opening]}), True
            for half in _halves(call["function"]["arguments"]):
                yield chunk({"tool_calls": [{"index": at, "function": {"arguments": half}}]}), True
        yield chunk({}, finish_reason=choice["finish_reason"]), False
        if body.get("stream_options", {}).get("include_usage"):
            yield shared | {"choices": [], "usage": whole["usage"]}, False

    def encode(self, event, number):
        return f"data: {json.dumps(event)}\n\n".encode()

    def error_event(self, whole):
        return _openai_error(500, "overloaded")

    failure_event = error_event


class _ResponsesForm(_Form):
    def read(self, model, items):
        history = History(is_in_tool_loop=items[-1].get("type") == "function_call_output")
        for item in items:
            if item.get("role") == "user":
                history.prompts.append(_text_of(item["content"]))
            elif item.get("type") == "function_call":
                history.calls.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                history.results[item["call_id"]] = _text_of(item["output"])
            elif item.get("type") == "reasoning":
                history.seals.add(item.get("encrypted_content"))
        return history

    def whole(self, body, says):
        status = "completed" if says.finish == "stop" else "incomplete"
        output = []
        if says.thinking:
            summary = [{"type": "summary_text", "text": says.thinking}]
            sealed = _seal(body["model"], says.thinking)
            output.append({"id": _new_id("rs"), "type": "reasoning", "summary": summary, "encrypted_content": sealed})
        if says.text:
            logprobs = [
                {"token": word, "bytes": list(word.encode()), "logprob": says.logprob, "top_logprobs": []}
                for word in _words(says.text)
                if LOGPROBS in (body.get("include") or [])
            ]
            part = {"type": "output_text", "text": says.text, "annotations": [], "logprobs": logprobs}
            message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "status": status}
            output.append(message | {"content": [part]})
        for name, arguments, id in says.calls:
            call = {"id": _new_id("fc"), "type": "function_call", "status": "completed", "call_id": id}
            output.append(call | {"name": name, "arguments": json.dumps(arguments)})
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(says.finish)
        counts = says.tokens
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": status,
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "instructions": body.get("instructions"),
            "previous_response_id": body.get("previous_response_id"),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools", []),
            "output": output,
            "usage": {
                "input_tokens": counts.input,
                "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_write},
                "output_tokens": counts.output,
                "output_tokens_details": {"reasoning_tokens": len(_words(says.thinking))},
                "total_tokens": counts.input + counts.output,
            },
        }

    def _begun(self, whole):
        return whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}

    def events(self, body, whole):
        for kind in ("created", "in_progress"):
            yield {"type": f"response.{kind}", "response": self._begun(whole)}, False
        for at, item in enumerate(whole["output"]):
            for kind, fields in getattr(self, f"_{item['type']}")(item):
                place = {"output_index": at} if "item" in fields else {"output_index": at, "item_id": item["id"]}
                shows = kind in ("output_text.delta", "function_call_arguments.delta")
                yield {"type": f"response.{kind}", **place, **fields}, shows
            yield {"type": "response.output_item.done", "output_index": at, "item": item}, False
        yield {"type": f"response.{whole['status']}", "response": whole}, False

    def _reasoning(self, item):
        (part,) = item["summary"]
        yield "output_item.added", {"item": {"id": item["id"], "type": "reasoning", "summary": []}}
        yield "reasoning_summary_part.added", {"summary_index": 0, "part": part | {"text": ""}}
        for word in _words(part["text"]):
            yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": word}
        yield "reasoning_summary_text.done", {"summary_index": 0, "text": part["text"]}
        yield "reasoning_summary_part.done", {"summary_index": 0, "part": part}

    def _message(self, item):
        (part,) = item["content"]
        logprobs = [{key: token[key] for key in ("token", "logprob", "top_logprobs")} for token in part["logprobs"]]
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", {"content_index": 0, "part": part | {"text": "", "logprobs": []}}
        for at, word in enumerate(_words(part["text"])):
            yield "output_text.delta", {"content_index": 0, "delta": word, "logprobs": logprobs[at : at + 1]}
        yield "output_text.done", {"content_index": 0, "text": part["text"], "logprobs": logprobs}
        yield "content_part.done", {"content_index": 0, "part": part}

    def _function_call(self, item):
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for half in _halves(item["arguments"]):
            yield "function_call_arguments.delta", {"delta": half}
        yield "function_call_arguments.done", {"arguments": item["arguments"]}

    def encode(self, event, number):
        return super().encode(event | {"sequence_number": number}, number)

    def error_event(self, whole):
        """As it is documented, with no key `error`. The client's library passes it on and does not raise."""
        return {"type": "error", "code": "server_error", "message": "overloaded", "param": None}

    def failure_event(self, whole):
        failure = {"status": "failed", "error": {"code": "server_error", "message": "overloaded"}}
        return {"type": "response.failed", "response": self._begun(whole) | failure}


_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _MessagesForm(_Form):
    call_prefix = "toolu"
    ping = b'event: ping\ndata: {"type": "ping"}\n\n'

    def error(self, status, message, code=None):
        error = {"type": _ANTHROPIC_ERRORS.get(status, "api_error"), "message": message}
        return {"type": "error", "error": error, "request_id": "req_stand_in"}

    def read(self, model, messages):
        history = History()
        for message in messages:
            blocks = [] if isinstance(message["content"], str) else message["content"]
            results = {b["tool_use_id"]: _text_of(b["content"]) for b in blocks if b["type"] == "tool_result"}
            history.results |= results
            history.is_in_tool_loop = bool(results)
            history.calls += [block["id"] for block in blocks if block["type"] == "tool_use"]
            if message["role"] == "user" and not results:
                history.prompts.append(_text_of(message["content"]))
            for block in blocks[:1]:
                if block["type"] == "thinking" and block["signature"] == _seal(model, block["thinking"]):
                    history.seals.add(block["signature"])
        return history

    def whole(self, body, says):
        content = []
        if says.thinking:
            signature = _seal(body["model"], says.thinking)
            content.append({"type": "thinking", "thinking": says.thinking, "signature": signature})
        if says.text:
            content.append({"type": "text", "text": says.text})
        content += [{"type": "tool_use", "id": id, "name": name, "input": given} for name, given, id in says.calls]
        reasons = {"stop": "tool_use" if says.calls else "end_turn", "length": "max_tokens"}
        counts = says.tokens
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": reasons.get(says.finish, "refusal"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": counts.input - counts.cached - counts.cache_write,
                "cache_read_input_tokens": counts.cached,
                "cache_creation_input_tokens": counts.cache_write,
                "output_tokens": counts.output,
            },
        }

    def events(self, body, whole):
        """The counts of the input come at the start alone, with an `output_tokens` that the end replaces."""
        begun = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": begun}, False
        for at, block in enumerate(whole["content"]):
            if block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            elif block["type"] == "text":
                empty = {"text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
            else:
                empty = {"input": {}}
                pieces = ["", *_halves(json.dumps(block["input"]))]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "content_block_start", "index": at, "content_block": block | empty}, False
            for delta in deltas:
                yield {"type": "content_block_delta", "index": at, "delta": delta}, block["type"] != "thinking"
            yield {"type": "content_block_stop", "index": at}, False
        stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        usage = {"output_tokens": whole["usage"]["output_tokens"]}
        yield {"type": "message_delta", "delta": stop, "usage": usage}, False
        yield {"type": "message_stop"}, False

    def error_event(self, whole):
        return {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}

    failure_event = error_event


_FORMS = {"chat": _ChatForm(), "responses": _ResponsesForm(), "messages": _MessagesForm()}
BEFORE_CONTENT = ("error first", "fails first", "ends first")
AFTER_CONTENT = ("error midway", "fails midway", "ends midway", "drops midway")


def error_of(protocol, model, status):
    """The body that a status among the `faults` is sent with."""
    return _FORMS[protocol].error(status, f"{model} refuses", "stand_in") | {"novel": {"a": 1}}


class _RefusedError(Exception):
    """A 400, with a message and perhaps a code."""


class ThreeProtocols(StandIn):
    """`says(model, asked)` gives a `Says`, and `seen` has an `Asked` for each request.

    `faults` has for a model a status, a `Reply`, "hangs", "empty", "filtered", "out of tokens", or a function of the
    `Asked` that gives one. For a stream there are also "pauses", after its first text, and the words in
    `BEFORE_CONTENT` and `AFTER_CONTENT`. Of those, "fails" is `response.failed`, and elsewhere the same as "error".

    A tool loop gets a 400 from another model than the one that called, and without the thinking that came with a call.
    """

    def __init__(self):
        super().__init__()
        self._calls = {}  # by id, the model that made it and the seal of its thinking
        self._stored = {}  # by model and response id, the items so far
        self.reset()

    def reset(self):
        self.says, self.faults, self.seen, self.left = hello, {}, [], []
        self._loop.call_soon_threadsafe(self._gate.clear)

    def _routes(self):
        return [web.post(path, self._answer) for path in (*PATHS.values(), *COUNTING_PATHS.values())]

    def _items(self, asked):
        body = asked.body
        if asked.protocol != "responses":
            return body["messages"]
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        previous = body.get("previous_response_id")
        if previous and (asked.model, previous) not in self._stored:
            raise _RefusedError(f"Previous response with id '{previous}' not found.", "previous_response_not_found")
        return self._stored.get((asked.model, previous), []) + items

    def _check(self, asked):
        if asked.protocol == "messages" and "anthropic-version" not in asked.headers:
            raise _RefusedError("anthropic-version: header is required")
        foreign = {"chat": ["include"], "responses": ["logprobs", "messages"]}
        for name in foreign.get(asked.protocol, ["include", "logprobs", "top_logprobs", "stream_options"]):
            if name in asked.body:
                raise _RefusedError(f"Unknown parameter: '{name}'.", "unknown_parameter")
        if asked.protocol == "responses" and "include_usage" in asked.body.get("stream_options", {}):
            raise _RefusedError("Unknown parameter: 'stream_options.include_usage'.", "unknown_parameter")
        history = asked.history
        if set(history.results) != set(history.calls):
            raise _RefusedError("Each tool call needs its result, and each result its call.")
        if history.is_in_tool_loop and history.calls[-1] in self._calls:
            model, seal = self._calls[history.calls[-1]]
            if model != asked.model:
                raise _RefusedError("The tool call is another model's.")
            if seal and seal not in history.seals:
                raise _RefusedError("The tool call came back without its thinking.")

    def _said(self, asked, fault):
        odd = {
            "empty": Says(),
            "filtered": Says(finish="content_filter"),
            "out of tokens": Says(f"{asked.model} says", finish="length"),
        }
        says = odd.get(fault) or self.says(asked.model, asked)
        calls = [call._replace(id=_new_id(_FORMS[asked.protocol].call_prefix)) for call in says.calls]
        for call in calls:
            self._calls[call.id] = asked.model, says.thinking and _seal(asked.model, says.thinking)
        return Says(**vars(says) | {"calls": calls, "tokens": says.tokens or tokens_of(asked.model)})

    async def _answer(self, request):
        protocol = next(name for name, path in PATHS.items() if request.path.startswith(path))
        form = _FORMS[protocol]
        body = await request.json()
        model = body["model"]
        headers = {name.lower(): ",".join(request.headers.getall(name)) for name in request.headers}
        asked = Asked(protocol, request.path, model, body, headers)
        self.seen.append(asked)
        try:
            items = self._items(asked)
            asked.history = form.read(model, items)
            self._check(asked)
        except _RefusedError as refusal:
            return web.json_response(form.error(400, *refusal.args), status=400)
        fault = self.faults.get(model)
        fault = fault(asked) if callable(fault) else fault
        if isinstance(fault, int):
            fault = Reply(fault, error_of(protocol, model, fault))
        if isinstance(fault, Reply):
            return web.json_response(fault.body, status=fault.status, headers=fault.headers)
        if request.path in COUNTING_PATHS.values():
            kind = {"object": "response.input_tokens"} if protocol == "responses" else {}
            return web.json_response(kind | {"input_tokens": tokens_of(model).input})
        if fault == "hangs":
            await self._wait(model)
        whole = form.whole(body, self._said(asked, fault)) | {"novel": {"a": 1}}
        if protocol == "responses" and body.get("store") is not False:
            self._stored[model, whole["id"]] = items + whole["output"]
        if body.get("stream"):
            return await self._send_events(request, asked, whole, fault)
        return web.json_response(whole)

    async def _send_events(self, request, asked, whole, fault):
        form = _FORMS[asked.protocol]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        events, shows = zip(*form.events(asked.body, whole), strict=True)
        first = shows.index(True) if any(shows) else None
        if fault == "context is full":  # as Responses tells it
            failed = form.failure_event(whole)
            failed["response"]["error"] = {"code": "context_length_exceeded", "message": "Too long."}
            events = [events[0], failed]
        if fault in BEFORE_CONTENT + AFTER_CONTENT:
            last = {"error": [form.error_event(whole)], "fails": [form.failure_event(whole)]}
            events = [*events[: 1 if fault in BEFORE_CONTENT else first + 1], *last.get(fault.split()[0], [])]
        for number, event in enumerate(events):
            await response.write(form.encode(event, number) + (form.ping if number == 0 else b""))
            if fault == "pauses" and number == first:
                await self._wait(asked.model)
        if fault == "drops midway":
            request.transport.close()
        elif fault not in BEFORE_CONTENT + AFTER_CONTENT:
            await response.write(form.ending)
        return response


@dataclass
class Answer:
    """What a client made of a reply. `finish` has the chat path's names."""

    text: str
    thinking: str
    calls: list[Call]
    finish: str
    tokens: Tokens
    items: list[dict]  # what it adds to the conversation
    document: dict
    headers: object = None
    sent: dict | None = None  # the request's body

    @property
    def route(self):
        return self.headers["x-router-called"], self.headers["x-router-decision"]


def _document(parsed):
    """Return what came over the wire, without what the libraries' helpers add."""
    added = ("parsed", "parsed_arguments", "parsed_output")

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(inner) for key, inner in value.items() if key not in added and inner is not None}
        return list(map(bare, value)) if isinstance(value, list) else value

    return bare(parsed.to_dict(warnings=False))


class _Client:
    """A real client, which checks each reply and event against its library's types.

    `heard` is the text of the latest stream so far, and `on_text` is called whenever it grows.
    """

    library = openai
    list_field = "messages"

    def __init__(self, url, key="unused"):
        """`url` is the server's, without `/v1`."""
        assert url.startswith("http://127.0.0.1:")
        self.path = PATHS[self.name]
        self.heard = ""
        self.on_text = None
        self._reply = None
        hooks = {"response": [lambda reply: setattr(self, "_reply", reply)]}
        http = self.library.DefaultHttpxClient(event_hooks=hooks, trust_env=False)
        maker, base = (openai.OpenAI, f"{url}/v1") if self.library is openai else (anthropic.Anthropic, url)
        self.sdk = maker(
            base_url=base, api_key=key, max_retries=0, timeout=30, http_client=http, _strict_response_validation=True
        )

    def user(self, text):
        return [{"role": "user", "content": text}]

    def body(self, conversation, /, model="router", system=None, **fields):
        """`conversation` is a prompt, or the protocol's own list."""
        items = self.user(conversation) if isinstance(conversation, str) else conversation
        return {"model": model, **self._opened(items, system), **fields}

    def ask(self, conversation, /, model="router", *, stream=False, headers=None, **fields):
        body = self.body(conversation, model, **fields)
        named = {name: body.pop(name) for name in ("model", self.list_field, "max_tokens") if name in body}
        self.heard = ""
        reply = (self._streamed if stream else self._whole)(**named, extra_body=body, extra_headers=headers)
        answer = self._read(_document(reply))
        assert not stream or self.heard == answer.text
        answer.headers, answer.sent = self._reply.headers, json.loads(self._reply.request.content)
        return answer

    def _hear(self, text):
        self.heard += text
        if text and self.on_text:
            self.on_text()

    def after(self, conversation, answer):
        """Return the conversation with this answer and the results of its calls of `add`."""
        items = self.user(conversation) if isinstance(conversation, str) else conversation
        results = {call.id: str(sum(call.arguments.values())) for call in answer.calls}
        return [*items, *answer.items, *(self.results(results) if results else [])]

    def loop(self, conversation, model="router", **options):
        """Run a tool loop to its end, and return each answer."""
        answers = []
        while not answers or answers[-1].calls:
            assert len(answers) < 10
            answers.append(self.ask(conversation, model, **self.tools, **options))
            conversation = self.after(conversation, answers[-1])
        return answers

    def error_message(self, document):
        """Return the message of an error, which must have this protocol's shape."""
        assert set(document["error"]) >= {"message", "type", "param", "code"}
        return document["error"]["message"]


class ChatClient(_Client):
    name = "chat"

    @property
    def tools(self):
        return {"tools": [{"type": "function", "function": {"name": "add", "parameters": TERMS}}]}

    @property
    def json_format(self):
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "terms", "schema": TERMS}}}

    @property
    def web_search(self):
        return {"web_search_options": {}}

    def _opened(self, items, system):
        return {"messages": [{"role": "system", "content": system}, *items] if system else items}

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": result} for id, result in results.items()]

    def _whole(self, **request):
        return self.sdk.chat.completions.create(**request)

    def _streamed(self, **request):
        with self.sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            for event in stream:
                if event.type == "content.delta":
                    self._hear(event.delta)
            return stream.current_completion_snapshot  # `get_final_completion` raises at the token limit

    def _read(self, document):
        (choice,) = document["choices"]
        message, usage = choice["message"], document["usage"]
        calls = []
        for call in message.get("tool_calls", []):
            call.pop("index", None)
            calls.append(Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]))
        cache = [usage.get("prompt_tokens_details", {}).get(name) for name in ("cached_tokens", "cache_write_tokens")]
        tokens = Tokens(usage["prompt_tokens"], *cache, usage["completion_tokens"])
        text, thinking = message.get("content", ""), message.get("reasoning_content", "")
        return Answer(text, thinking, calls, choice.get("finish_reason"), tokens, [message], document)


class ResponsesClient(_Client):
    name = "responses"
    list_field = "input"

    @property
    def tools(self):
        return {"tools": [{"type": "function", "name": "add", "parameters": TERMS, "strict": False}]}

    @property
    def json_format(self):
        return {"text": {"format": {"type": "json_schema", "name": "terms", "schema": TERMS}}}

    @property
    def web_search(self):
        return {"tools": [{"type": "web_search"}]}

    def _opened(self, items, system):
        return {"input": items} | ({"instructions": system} if system else {})

    def results(self, results):
        return [{"type": "function_call_output", "call_id": id, "output": result} for id, result in results.items()]

    def _whole(self, **request):
        return self.sdk.responses.create(**request)

    def _streamed(self, **request):
        events = []
        with self.sdk.responses.stream(**request) as stream:
            for event in stream:
                events.append(event)
                if event.type == "response.output_text.delta":
                    self._hear(event.delta)
            is_incomplete = events[-1].type == "response.incomplete"  # which the helper takes for no end
            response = events[-1].response if is_incomplete else stream.get_final_response()
        assert events[-1].type == f"response.{response.status}"
        numbers = [event.sequence_number for event in events]
        assert numbers == sorted(set(numbers))

        # The helper reads the last event alone. Agents read the finished items, and other clients the deltas.
        done = [_document(event.item) for event in events if event.type == "response.output_item.done"]
        assert done == _document(response)["output"]
        arguments = [event.delta for event in events if event.type == "response.function_call_arguments.delta"]
        assert "".join(arguments) == "".join(item.get("arguments", "") for item in done)
        return response

    def _read(self, document):
        output, usage = document["output"], document["usage"]
        text = "".join(_text_of(item["content"]) for item in output if item["type"] == "message")
        thinking = "".join(_text_of(item["summary"]) for item in output if item["type"] == "reasoning")
        calls = [
            Call(item["name"], json.loads(item["arguments"]), item["call_id"])
            for item in output
            if item["type"] == "function_call"
        ]
        reason = document.get("incomplete_details", {}).get("reason", "tool_calls" if calls else "stop")
        cache = usage["input_tokens_details"]
        tokens = Tokens(
            usage["input_tokens"], cache["cached_tokens"], cache["cache_write_tokens"], usage["output_tokens"]
        )
        return Answer(
            text, thinking, calls, {"max_output_tokens": "length"}.get(reason, reason), tokens, output, document
        )

    def count(self, conversation, model="router", headers=None, **fields):
        body = self.body(conversation, model, **fields)
        return self.sdk.responses.input_tokens.count(**body, extra_headers=headers).input_tokens


class MessagesClient(_Client):
    name = "messages"
    library = anthropic

    @property
    def tools(self):
        return {"tools": [{"name": "add", "input_schema": TERMS}]}

    @property
    def json_format(self):
        return {"output_config": {"format": {"type": "json_schema", "schema": TERMS}}}

    @property
    def web_search(self):
        return {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}

    def _opened(self, items, system):
        return {"messages": items, "max_tokens": 1000} | ({"system": system} if system else {})

    def results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, result in results.items()]
        return [{"role": "user", "content": blocks}]

    def _whole(self, **request):
        return self.sdk.messages.create(**request)

    def _streamed(self, **request):
        kinds = []
        with self.sdk.messages.stream(**request) as stream:
            for event in stream:
                kinds.append(event.type)
                if event.type == "text":
                    self._hear(event.text)
            message = stream.get_final_message()
        assert kinds[-2:] == ["message_delta", "message_stop"]  # the helper does not mind a stream that ends early
        assert kinds.count("message_start") == 1
        assert kinds.count("content_block_stop") == len(message.content)
        return message

    def _read(self, document):
        content, usage = document["content"], document["usage"]
        thinking = "".join(block.get("thinking", "") for block in content)
        calls = [Call(block["name"], block["input"], block["id"]) for block in content if block["type"] == "tool_use"]
        reasons = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
        cache = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        tokens = Tokens(usage["input_tokens"] + sum(cache), *cache, usage["output_tokens"])
        items = [{"role": "assistant", "content": content}]
        return Answer(_text_of(content), thinking, calls, reasons[document["stop_reason"]], tokens, items, document)

    def count(self, conversation, model="router", headers=None, **fields):
        body = self.body(conversation, model, **fields)
        del body["max_tokens"]
        return self.sdk.messages.count_tokens(**body, extra_headers=headers).input_tokens

    def error_message(self, document):
        assert document["type"] == "error"
        assert document["error"]["type"] in {*_ANTHROPIC_ERRORS.values(), "api_error", "timeout_error"}
        return document["error"]["message"]


CLIENTS = {client.name: client for client in (ChatClient, ResponsesClient, MessagesClient)}
