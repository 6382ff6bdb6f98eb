"""Two pretend language models and their traffic, so that the guides can be followed without spending money.

Both answer sums and products. `grand` is always right, and can also judge. `tiny` gets most products wrong.

    python examples/pretend_models.py             serves the models, and writes the folder demo/
    python examples/pretend_models.py --ask URL   sends new questions to a router, as its clients would
"""

import argparse
import json
import random
import re
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

FOLDER = Path("demo")
LOGGED_REQUESTS = 1500
NEW_REQUESTS = 1000
PRICES = {"tiny": {"input": 0.1, "output": 0.4}, "grand": {"input": 3, "output": 15}}  # USD for a million tokens
Document = dict[str, Any]


def questions(count: int, seed: int) -> list[str]:
    """Return questions of which about three in four are sums."""
    draw = random.Random(seed)
    operations = draw.choices(["plus", "times"], weights=[3, 1], k=count)
    return [f"What is {draw.randint(100, 999)} {operation} {draw.randint(100, 999)}?" for operation in operations]


def right_result(text: str) -> int:
    """Return the result of the last question in a text, or 0 if it has none."""
    first, operation, second = (re.findall(r"(\d+) (plus|times) (\d+)", text) or [("0", "plus", "0")])[-1]
    return int(first) + int(second) if operation == "plus" else int(first) * int(second)


def verdict(case: Document) -> str:
    """Return what a judge says of one answer, or of two that it is to compare."""
    result = str(right_result(case["request"]))
    is_right = {name: result in re.findall(r"\d+", text) for name, text in case.items() if name.startswith("answer")}
    if "answer" in is_right:
        return "CORRECT" if is_right["answer"] else "INCORRECT"
    if is_right["answer_a"] == is_right["answer_b"]:
        return "TIE"
    return "A" if is_right["answer_a"] else "B"


def answer(model: str, prompt: str) -> str:
    if prompt.startswith("{"):  # as `grade` asks a judge
        return verdict(json.loads(prompt))
    if model == "grand":
        return f"I have worked it out, and the answer is {right_result(prompt)}."
    slips = "times" in prompt and random.Random(prompt).random() < 0.7
    return f"The answer is {right_result(prompt) + 10 * slips}."


def completion(model: str, messages: list[Document]) -> Document:
    """Return a model's reply in the form of OpenAI's Chat Completions. A token is taken for four characters."""
    text = answer(model, messages[-1]["content"])
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(json.dumps(messages)) // 4, "completion_tokens": 1 + len(text) // 4}
    return {"id": "pretend", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


class Models(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion(request["model"], request["messages"])).encode())

    def log_message(self, *_: Any) -> None:
        """Keep the terminal quiet."""


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def write_demo(url: str) -> None:
    """Write the models' config, a log of `grand` as LiteLLM would keep it, and the same prompts with their results."""
    FOLDER.mkdir(exist_ok=True)
    entries = [f"  {model}: {json.dumps({'url': url, 'price': price})}\n" for model, price in PRICES.items()]
    (FOLDER / "upstreams.yaml").write_text("".join(["upstreams:\n", *entries]))
    prompts = questions(LOGGED_REQUESTS, seed=0)
    (FOLDER / "prompts.csv").write_text("".join(["prompt,answer\n", *(f"{p},{right_result(p)}\n" for p in prompts)]))
    with open(FOLDER / "litellm.jsonl", "w") as log:
        for number, prompt in enumerate(prompts):
            messages = [{"role": "user", "content": prompt}]
            call = {"id": f"call-{number}", "call_type": "acompletion", "status": "success", "model_group": "grand"}
            call |= {"model": "grand", "model_parameters": {}, "response_cost": 0}
            print(json.dumps(call | {"messages": messages, "response": completion("grand", messages)}), file=log)


def ask_router(url: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for prompt in questions(NEW_REQUESTS, seed=1):
        request = {"model": "router", "messages": [{"role": "user", "content": prompt}]}
        direct.open(f"{url}/chat/completions", json.dumps(request).encode()).read()
    print(f"Sent {NEW_REQUESTS:,} requests.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ask", metavar="URL", help="a router's base URL, which ends in /v1")
    router_url = parser.parse_args().ask
    if router_url:
        ask_router(router_url)
    else:
        with Server(("127.0.0.1", 0), Models) as server:
            models_url = f"http://127.0.0.1:{server.server_port}/v1"
            write_demo(models_url)
            print(f"Wrote {FOLDER}/. Stop with Ctrl-C. Serving tiny and grand at {models_url}", flush=True)
            server.serve_forever()
