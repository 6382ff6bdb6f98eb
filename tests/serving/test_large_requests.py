"""Requests of megabytes."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.serving.test_api import RIDDLE, SUM
from tests.support.servers import chat, lines_of
from tests.support.upstreams import until

OPEN = 10


def _peak_bytes(server):
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0])


def _distinct_words():
    rng = random.Random(0)
    return chat(" ".join(f"{rng.getrandbits(40):x}" for _ in range(100_000)))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads the peak from /proc")
@pytest.mark.parametrize(
    ("router", "messages"), [("direct", _distinct_words), ("cascade", lambda: chat("hello") * 30_000)]
)
@pytest.mark.slow
def test_memory_stays_within_five_times_the_open_bodies(exported, serve, upstream, router, messages):
    server = serve(exported(router), *upstream.flags("tiny", "mid", "big"), "--log", "log.jsonl", "--log-text")
    body = json.dumps({"model": "router", "messages": messages()}).encode()
    upstream.faults = dict.fromkeys(["tiny", "mid", "big"], "hangs")
    idle = _peak_bytes(server)
    with ThreadPoolExecutor(OPEN) as threads:
        replies = [threads.submit(server.http.post, "/v1/chat/completions", content=body) for _ in range(OPEN)]
        until(lambda: len(upstream.seen) == OPEN, 30)
        upstream.release()
        assert {reply.result().headers["x-router-decision"] for reply in replies} == {"routed"}
    assert _peak_bytes(server) - idle < 5 * OPEN * len(body)


def test_a_large_request_is_decided_sent_and_logged_as_a_small_one(exported, serve, upstream):
    server = serve(exported("pair"), *upstream.flags("small", "large"), "--log", "log.jsonl", "--log-text")
    earlier = {"role": "system", "content": 'é猫🙂\u2028\\"\n\ud800 ' * 50_000}
    for prompt, model in ((SUM, "large"), (RIDDLE, "small")):
        request = {"messages": [earlier, *chat(prompt)], "seed": 2**70, "stop": None}
        content = json.dumps({"model": "router", "stream": model == "small", **request})
        assert len(content) > 1 << 20
        assert server.http.post("/v1/decide", content=content).json()["model"] == model
        assert server.http.post("/v1/chat/completions", content=content).headers["x-router-model"] == model
        is_unchanged = upstream.seen[-1].body.items() >= (request | {"model": model}).items()
        assert is_unchanged  # named, since showing how megabytes differ would take a minute
    until(lambda: Path("log.jsonl").read_bytes().count(b"\n") == 2)
    is_logged = lines_of("log.jsonl")[-1]["messages"] == request["messages"]
    assert is_logged


def test_a_large_request_goes_through_a_cascade_with_a_self_check(exported, serve, upstream):
    Path("c.yaml").write_text("upstreams: {tiny: {self_check: {prompt: 'Right?', token: tiny says hello}}}")
    server = serve(exported("unknown kind"), *upstream.flags("tiny", "big"), "--config", "c.yaml")
    messages = chat("x" * (1 << 20))
    assert server.text(messages) == "tiny says hello"
    answer = {"role": "assistant", "content": "tiny says hello"}
    assert upstream.seen[1].body["messages"] == [*messages, answer, *chat("Right?")]
