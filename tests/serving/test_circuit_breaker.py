"""An upstream that keeps failing is rested, and probed again."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from router_heads import ImportSettings, PlanRouter, import_pair
from router_heads.traffic.serving.circuit_breaker import CircuitBreakers
from router_heads.traffic.upstreams.calls import Call
from router_heads.traffic.upstreams.config import Upstream
from router_heads.traffic.upstreams.failures import CallFailedError, ErrorReply
from tests.serving.test_api import RIDDLE, SUM
from tests.support.logs import write_lines
from tests.support.servers import chat, lines_of
from tests.support.upstreams import until, whole
from tests.upstreams.provider_replies import ABOUT_THE_REQUEST, KEY_OR_CREDIT, MODERATION, error


def test_once_an_upstream_is_known_to_hang_no_request_waits_for_it(direct, upstream):
    Path("c.yaml").write_text("upstreams: {tiny: {timeout: 0.3}}")
    server = direct("--config", "c.yaml", "--log", "log.jsonl")
    upstream.faults["tiny"] = "hangs"
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(server.text, [SUM] * 3)) == {"big says hello"}
        upstream.seen.clear()
        replies = list(threads.map(server.ask, [SUM] * 6))
    assert upstream.called == ["big"] * 6
    for headers, _ in replies:
        assert (headers["x-router-decision"], headers["x-router-failed"]) == ("failover", "tiny=resting")
    assert (lines_of("log.jsonl")[-1]["resting"], lines_of("log.jsonl")[-1]["called"]) == (["tiny"], ["big"])
    assert server.health["upstreams"]["tiny"].items() >= {"resting": True, "cause": "timeout", "rests": 1}.items()
    assert 'router_upstream_resting{model="tiny"} 1' in server.http.get("/metrics").text


def test_after_a_retry_after_one_request_at_a_time_is_the_probe(direct, upstream):
    server = direct()
    upstream.faults["tiny"] = error(429, "Slow down", {"retry-after-ms": "300"})
    server.text(SUM)
    time.sleep(0.3)
    upstream.faults["tiny"] = "hangs"
    with ThreadPoolExecutor() as threads:
        probe = threads.submit(server.text, SUM)
        try:
            until(lambda: upstream.called.count("tiny") == 2)
            assert [server.text(SUM, timeout=5) for _ in range(3)] == ["big says hello"] * 3
        finally:
            upstream.release()
        assert probe.result() == "tiny says hello"
    assert server.text(SUM) == "tiny says hello"


def test_a_rest_holds_for_a_cascade_the_shadow_and_a_new_export(cascade, upstream):
    server = cascade("--log", "log.jsonl", "--log-text", "--shadow", 1)
    for number in range(40):
        server.text(f"hard {number}")
    upstream.faults["tiny"] = error(429, "Slow down", {"Retry-After": "120"})
    assert [server.text("easy") for _ in range(2)] == ["big says hello"] * 2
    version = server.health["router"]
    PlanRouter.load("router").with_tolerance(5).save("router")
    until(lambda: server.health["router"] != version)
    assert server.text("easy") == "big says hello"
    until(lambda: len(lines_of("log.jsonl")) == 46)
    assert upstream.called.count("tiny") == 41

    lines = lines_of("log.jsonl")
    for number, line in enumerate(lines):
        for call in line["calls"]:
            call["correct"] = number % 3 > 0
    write_lines(Path("graded.jsonl"), lines)
    assert import_pair("graded.jsonl", "p", ImportSettings(pool=True, encoder="hashing"))["models"] == ["tiny", "big"]


def test_bad_requests_rest_nothing_and_if_all_rest_they_are_asked_all_the_same(direct, upstream):
    server = direct()
    provoked = [*ABOUT_THE_REQUEST.values(), *MODERATION.values(), whole({"content": ""}), whole({}, "length")]
    for fault in provoked:
        upstream.faults = dict.fromkeys(["tiny", "mid", "big"], fault)
        for _ in range(3):
            server.http.post("/v1/chat/completions", json={"model": "router", "messages": chat(SUM)})
            server.http.post("/v1/chat/completions", json={"model": "tiny", "messages": chat(SUM)})
    upstream.faults = {"tiny": "pauses"}
    for _ in range(3):
        server.ask(SUM, stream=True)[1].close()
    until(lambda: len(upstream.left) == 3)
    upstream.faults = {}
    assert [server.text(SUM), server.text(RIDDLE)] == ["tiny says hello", "big says hello"]

    upstream.faults = dict.fromkeys(["tiny", "mid", "big"], error(503, "Down", {"Retry-After": "120"}))
    with pytest.raises(openai.InternalServerError):
        server.text(SUM)
    upstream.faults = {"tiny": 400}
    upstream.seen.clear()
    assert (server.text(SUM), upstream.called) == ("big says hello", ["tiny", "big"])


class _Clocked:
    """One upstream's rests, under a clock that the test sets."""

    def __init__(self):
        self.now = 0.0
        self.rests = CircuitBreakers(["tiny"], lambda: self.now)

    def start(self):
        call = Call(Upstream("tiny", "", 1), started=self.now)
        return call if self.rests.admits(call) else None

    def end(self, call, fault=None):
        self.now += 0.001
        if fault:
            reply = ErrorReply(fault.status, json.dumps(fault.body).encode(), fault.headers.get("Retry-After"))
            call.fail(CallFailedError(str(fault.status), reply))
        call.end()
        self.rests.note(call)

    def wait_for_a_probe(self):
        started = self.now
        while not (call := self.start()):
            self.now += 1
        return call, round(self.now - started)


@pytest.mark.parametrize("fault", [error(500, ""), error(429, ""), KEY_OR_CREDIT["Anthropic's credit"]])
def test_rests_grow_with_each_failed_probe_and_end_with_an_answer(fault):
    tiny = _Clocked()
    for outcome in (fault, fault, None, fault, fault, fault):
        tiny.end(tiny.start(), outcome)
    waits = []
    for outcome in [fault] * 5 + [None, fault, None]:
        call, seconds = tiny.wait_for_a_probe()
        waits.append(seconds)
        tiny.end(call, outcome)
    assert waits == pytest.approx([5, 10, 20, 40, 60, 60, 0, 0], abs=1)


def test_calls_that_were_already_open_neither_lengthen_nor_end_a_rest():
    tiny = _Clocked()
    *refused, answered = [tiny.start() for _ in range(10)]
    for call in refused:
        tiny.end(call, error(429, "", {"Retry-After": "1.5"}))
    tiny.end(answered)
    probe, seconds = tiny.wait_for_a_probe()
    assert (seconds, tiny.start()) == (2, None)
    tiny.rests.note(probe)  # its client left
    tiny.end(tiny.start(), error(429, "", {"Retry-After": "86400"}))
    assert tiny.wait_for_a_probe()[1] == pytest.approx(600, abs=1)
