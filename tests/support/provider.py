"""A stand-in provider that bills as real ones do, and agent conversations to send to it.

It is the reference for our own accounting, so it imports nothing from router_heads. An option is a model and an effort,
where None is the effort of a request without `reasoning_effort`.
"""

import hashlib
import json
import random
import re
from dataclasses import dataclass

from aiohttp import web

from tests.support.upstreams import Said, StandIn, chunk

PRICES = {  # in USD for a million tokens, under the names that a `price` has in a config
    "cheap": {"input": 0.4, "output": 2.0, "cached_input": 0.04, "cache_write": 0.5},
    "expensive": {"input": 4.0, "output": 20.0, "cached_input": 0.4, "cache_write": 5.0},
}
REASONING_TOKENS = {"low": 50, None: 200, "high": 800}
RIGHT_RATES = {
    ("cheap", "low"): {"easy": 0.93, "hard": 0.15},
    ("cheap", None): {"easy": 0.94, "hard": 0.25},
    ("cheap", "high"): {"easy": 0.95, "hard": 0.40},
    ("expensive", "low"): {"easy": 0.94, "hard": 0.60},
    ("expensive", None): {"easy": 0.95, "hard": 0.75},
    ("expensive", "high"): {"easy": 0.96, "hard": 0.90},
}
CACHE_BLOCK = 64  # Only whole blocks of tokens are cached, and the rest is plain input.

SYSTEM = "You are a coding agent. Read the files that you need, and then say what you changed. " * 70
_PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "read_file", "description": "Read a file.", "parameters": _PATH}}]
WORK = {
    "easy": ("fix a typo", "rename a variable", "update a comment", "sort the imports"),
    "hard": ("debug a deadlock", "redesign the protocol", "prove the invariant", "trace a race condition"),
}
_PLACES = ("parser", "scheduler", "billing module", "search index", "mailer", "uploader")
_SCRIPTS = ("ca", "cca", "ccca", "cccca", "caca", "ccaca", "ccacca")  # at each turn, c calls a tool and a answers


def _digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _draw(*parts):
    """Return a number from 0 to 1 that depends only on the parts."""
    return int(_digest(*parts)[:12], 16) / 16**12


def _words(message):
    """Return the text of a message that is billed and cached. The ids of tool calls are no part of it."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return text + "".join(function["name"] + function["arguments"] for function in functions)


def _tokens(text):
    return len(text) // 4


@dataclass(frozen=True)
class Conversation:
    """One task for an agent. Its course follows from its name, whichever model answers and however well."""

    task: str
    difficulty: str

    @property
    def script(self):
        return _SCRIPTS[int(_draw(self.task, "script") * len(_SCRIPTS))]

    def opening(self):
        rng = random.Random(self.task)
        request = f"Task {self.task}: please {rng.choice(WORK[self.difficulty])} in the {rng.choice(_PLACES)}."
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": request}]

    def expected(self, turn):
        """Return the word that a right answer holds, in its text or in the arguments of its call."""
        return f"part_{_digest(self.task, turn)[:8]}"

    def answer(self, turn, is_right=True, signed_by=None):
        word = self.expected(turn) if is_right else "part_mistaken"
        if self.script[turn] == "a":
            return {"role": "assistant", "content": f"I changed {word}."}
        call_id = f"signed_{turn}_{signed_by}" if signed_by else f"call_{turn}"
        function = {"name": "read_file", "arguments": json.dumps({"path": f"{word}.py"})}
        call = {"id": call_id, "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    def reaction(self, turn, answer):
        """Return the message that follows an answer: the tool's result, or a further turn of the user."""
        if not answer.get("tool_calls"):
            return {"role": "user", "content": "Thanks. Now do the same in the tests."}
        lines = 50 + int(_draw(self.task, turn, "result") * 150)
        return {
            "role": "tool",
            "tool_call_id": answer["tool_calls"][0]["id"],
            "content": "total = total + one\n" * lines,
        }

    def rows(self):
        """Return the requests as a log holds them, with a history of right answers that nobody signed."""
        rows = []
        messages = self.opening()
        for turn in range(len(self.script)):
            row_id = f"{self.task}-{turn}"
            rows.append({"id": row_id, "messages": messages, "tools": TOOLS, "expected": self.expected(turn)})
            answer = self.answer(turn)
            messages = [*messages, answer, self.reaction(turn, answer)]
        return rows

    def drive(self, create):
        """Hold the conversation live, and return for each turn whether its answer was right.

        `create(messages=, tools=)` returns a whole completion, as a dict or as an object of the `openai` package.
        """
        outcomes = []
        messages = self.opening()
        for turn in range(len(self.script)):
            completion = create(messages=messages, tools=TOOLS)
            if not isinstance(completion, dict):
                completion = completion.model_dump(exclude_none=True)
            answer = completion["choices"][0]["message"]
            outcomes.append(self.expected(turn) in _words(answer))
            messages = [*messages, answer, self.reaction(turn, answer)]
        return outcomes


def conversations(count, seed=0, hard_share=0.3):
    """Return conversations of 2 to 6 requests. Two seeds share no task."""
    tasks = [f"s{seed}n{number}" for number in range(count)]
    return [Conversation(task, "hard" if _draw(task, "difficulty") < hard_share else "easy") for task in tasks]


def write_rows(path, conversations):
    """Write the requests of the conversations as JSON Lines."""
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for conversation in conversations for row in conversation.rows())


def _conversation_of(messages):
    request = next(_words(message) for message in messages if message["role"] == "user")
    task, work = re.search(r"Task (\w+): please (.+) in the", request).groups()
    return Conversation(task, "hard" if work in WORK["hard"] else "easy")


@dataclass(frozen=True)
class Call:
    """One line of the bill. `prompt_tokens` includes the cache's, and `completion_tokens` the reasoning."""

    model: str
    effort: str | None
    task: str
    turn: int
    is_right: bool
    prompt_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    completion_tokens: int
    reasoning_tokens: int

    @property
    def cost(self):
        price = PRICES[self.model]
        plain_tokens = self.prompt_tokens - self.cached_tokens - self.cache_write_tokens
        return (
            plain_tokens * price["input"]
            + self.cached_tokens * price["cached_input"]
            + self.cache_write_tokens * price["cache_write"]
            + self.completion_tokens * price["output"]
        ) / 1e6

    @property
    def usage(self):
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {
                "cached_tokens": self.cached_tokens,
                "cache_write_tokens": self.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        }


def total_cost(calls):
    return sum(call.cost for call in calls)


def share_right(calls):
    return sum(call.is_right for call in calls) / len(calls)


def _call(model, effort, request, cache):
    """Return the bill for a request, and add the prefixes of its prompt to the set `cache`."""
    messages = request["messages"]
    prefix = _digest(model, effort)
    prompt_tokens = known_tokens = 0
    for text in [json.dumps(request.get("tools") or [], sort_keys=True), *map(_words, messages)]:
        prefix = _digest(prefix, text)
        prompt_tokens += _tokens(text)
        if prefix in cache:
            known_tokens = prompt_tokens
        cache.add(prefix)
    cached = known_tokens // CACHE_BLOCK * CACHE_BLOCK
    written = prompt_tokens // CACHE_BLOCK * CACHE_BLOCK - cached

    conversation = _conversation_of(messages)
    turn = sum(message["role"] == "assistant" for message in messages)
    is_right = _draw(conversation.task, turn, model, effort) < RIGHT_RATES[model, effort][conversation.difficulty]
    reasoning = REASONING_TOKENS[effort]
    output = reasoning + _tokens(_words(conversation.answer(turn, is_right)))
    return Call(model, effort, conversation.task, turn, is_right, prompt_tokens, cached, written, output, reasoning)


def counterfactual(model, effort, conversations):
    """Return the bill that one option would have run up for the conversations, beginning with an empty cache."""
    cache = set()
    return [_call(model, effort, row, cache) for conversation in conversations for row in conversation.rows()]


def _signers(messages):
    """Return the models that signed a call in the tool loop that is under way."""
    last_user_turn = max(index for index, message in enumerate(messages) if message["role"] == "user")
    ids = [call["id"] for message in messages[last_user_turn:] for call in message.get("tool_calls") or ()]
    return {call_id.split("_", 2)[2] for call_id in ids if call_id.startswith("signed_")}


def _refusal(message):
    return web.HTTPBadRequest(text=json.dumps({"error": {"message": message}}), content_type="application/json")


@dataclass
class _Billed(Said):
    call: Call | None = None

    @property
    def usage(self):
        return self.call.usage


class Provider(StandIn):
    """Serves the models of `PRICES`, and adds a `Call` to `bill` for each answer. `faults` work as in `StandIn`."""

    counterfactual = staticmethod(counterfactual)

    def __init__(self, checks_signatures=True):
        super().__init__()
        self.checks_signatures = checks_signatures
        self.says = self._answer
        self.reset()

    def reset(self):
        """Empty the caches and begin a new bill."""
        self.bill = []
        self._cache = set()

    def price(self, model):
        """Return a model's `price` entry for a config. As JSON, it is also valid YAML."""
        return dict(PRICES[model])

    def _answer(self, model, body):
        effort = body.get("reasoning_effort")
        if (model, effort) not in RIGHT_RATES:
            raise _refusal(f"There is no model {model!r} with the effort {effort!r}.")
        if self.checks_signatures and _signers(body["messages"]) - {model}:
            raise _refusal("A tool call has the signature of another model.")
        call = _call(model, effort, body, self._cache)
        self.bill.append(call)
        answer = _conversation_of(body["messages"]).answer(call.turn, call.is_right, signed_by=model)
        tool_calls = answer.get("tool_calls")
        finish_reason = "tool_calls" if tool_calls else "stop"
        return _Billed(answer["content"], finish_reason=finish_reason, tool_calls=tool_calls, call=call)

    async def _stream(self, request, body, said, fault):
        if not said.tool_calls:
            return await super()._stream(request, body, said, fault)
        (call,) = said.tool_calls
        opening = call | {"index": 0, "function": call["function"] | {"arguments": ""}}
        arguments = {"index": 0, "function": {"arguments": call["function"]["arguments"]}}
        chunks = [
            chunk({"role": "assistant", "tool_calls": [opening]}),
            chunk({"tool_calls": [arguments]}),
            chunk({}, said.finish_reason),
        ]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(chunk({}, usage=said.usage) | {"choices": []})
        return await self._events(request, body["model"], [item | {"model": body["model"]} for item in chunks])
