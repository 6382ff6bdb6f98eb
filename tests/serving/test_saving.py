"""The saving in /health, for a router whose log tells nothing of tokens."""

import json
from pathlib import Path

import pytest

from tests.serving.test_api import RIDDLE, SUM
from tests.serving.test_conversations import said
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Reply, until, whole

CHEAP = {"input": 1e6, "output": 2e6, "cached_input": 1e5}
EXPENSIVE = {"input": 1e7, "output": 2e7, "cached_input": 1e6}


def answer(read, cached, written=10, **more):
    usage = {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": {"cached_tokens": cached}}
    return whole({"content": "Done."}, usage=usage | more)


@pytest.fixture
def pair(exported, serve, upstream):
    def start(*flags, small=None, large=None):
        entries = {"small": small or {"price": CHEAP}, "large": large or {"price": EXPENSIVE}}
        upstreams = {name: entry | {"url": upstream.url} for name, entry in entries.items()}
        Path("upstreams.yaml").write_text(json.dumps({"upstreams": upstreams}))
        return serve(exported("pair"), "--config", "upstreams.yaml", *flags)

    return start


def test_the_reference_alone_would_have_kept_its_cache_where_the_router_lost_it(pair, upstream):
    server = pair()
    upstream.faults = {"small": answer(1000, 0), "large": answer(1200, 0)}
    server.ask(RIDDLE)
    server.ask([*chat(RIDDLE), said("Done."), *chat(SUM)])
    assert upstream.called == ["small", "large"]
    health = server.health
    assert health["cost"] == (1000 + 20) + (12_000 + 200)
    assert health["reference_cost"] == (10_000 + 200) + (1000 + 2000 + 200)
    assert (health["saving_basis"], health["saving_interval"]) == ("tokens", None)


@pytest.mark.parametrize(
    ("large", "replies", "cause"),
    [
        ({"price": {"input": 10, "output": 20}}, {"small": answer(1000, 900)}, "cached_input"),
        ({"price": EXPENSIVE}, {"large": answer(1000, 0, cost=3.0)}, "bills differ"),
    ],
    ids=["no price for the cache", "a price that the bills belie"],
)
def test_no_saving_is_stated_on_a_wrong_basis(pair, upstream, large, replies, cause):
    server = pair(large=large)
    upstream.faults = replies
    server.ask(RIDDLE)
    server.ask(SUM)
    health = server.health
    assert (health["saving"], cause in health["saving_unknown"], health["cost"] > 0) == (None, True, True)
    assert "router_saving NaN" in server.http.get("/metrics").text


def test_the_shadow_measures_two_efforts_with_one_cache_unless_it_has_holes(pair, upstream):
    low, high = ({"model": "grand", "set": {"reasoning_effort": effort}, "price": CHEAP} for effort in ("low", "high"))
    server = pair("--log", "log.jsonl", "--shadow", 1, small=low, large=high)
    replies = {"low": answer(1000, 0, 10), "high": answer(1000, 1000, 500)}  # the shadow finds the whole request cached
    upstream.faults["grand"] = lambda body: replies[body["reasoning_effort"]]

    def ask(count):
        lines = len(lines_of("log.jsonl"))
        for _ in range(count):
            server.ask(RIDDLE)
        until(lambda: len(lines_of("log.jsonl")) == lines + 2 * count)
        return server.health

    assert "differ in their settings" in ask(1)["saving_unknown"]
    health = ask(5)
    assert (health["saving_basis"], health["saving"]) == ("shadow", pytest.approx(1 - 1020 / 2000))
    replies["high"] = Reply(400, {"error": {"message": "a foreign signature"}})
    health = ask(2)
    assert (health["saving"], "2 of 8 shadowed conversations" in health["warnings"][-1]) == (None, True)
