"""Invented logs of LiteLLM, and stand-in models and judges for free text."""

import json
import zlib

from tests.support.upstreams import Said, prompt_of


def good_answer(prompt, opening="Certainly."):
    return f"{opening} Here is all that there is to say of it, and at some length: {prompt} That is the whole of it."


def payload(number, prompt=None, *, model="grand", answer=None, history=(), **fields):
    prompt = prompt or f"Tell me of island {number}."
    message = {"role": "assistant", "content": answer or good_answer(prompt)}
    usage = {"prompt_tokens": 20, "completion_tokens": 30, "total_tokens": 50}
    return {
        "id": f"chatcmpl-{number}",
        "call_type": "acompletion",
        "status": "success",
        "model": f"openai/{model}",
        "model_group": model,
        "response_cost": 0.01,
        "trace_id": f"trace-{number}",
        "messages": [*history, {"role": "user", "content": prompt}],
        "model_parameters": {},
        "response": {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage},
    } | fields


def shown_to_judge(body):
    return json.loads(prompt_of(body))


def merit(shown, name):
    """An answer is good if it is about its request and comes to its end."""
    question = shown["request"].splitlines()[-1].split(": ")[-1]
    return question in shown[name] and shown[name].endswith("the whole of it.")


def fair_verdict(body):
    shown = shown_to_judge(body)
    return ["TIE", "A", "B"][merit(shown, "answer_a") - merit(shown, "answer_b")]


def chance(*texts):
    """A number from 0 to 1 that the texts fix."""
    return zlib.crc32(repr(texts).encode()) % 10_000 / 10_000


def models_and_judge(judge=fair_verdict, fails=lambda prompt: "volcano" in prompt):
    """What a `StandIn` says: `judge` gives the verdicts, and `tiny` answers badly where it `fails`."""

    def says(model, body):
        if model == "judge":
            return Said(judge(body))
        prompt = prompt_of(body)
        return Said("No idea." if model == "tiny" and fails(prompt) else good_answer(prompt, f"Says {model[0]}."))

    return says
