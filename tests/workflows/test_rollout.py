"""From a plan to proof of it on new inputs, and from a canary through a cheap model going bad to `broken`."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from router_heads import export_router
from tests.plans.pools import pool_log, searched
from tests.support.servers import lines_of
from tests.support.upstreams import Said, prompt_of, until


class Models:
    """Tiny is unsure, and wrong, on three prompts in ten. Once it `is_bad`, it is wrong on more and as sure as ever."""

    is_bad = False

    def __call__(self, model, body):
        prompt = prompt_of(body)
        if model == "judge":
            asked = json.loads(prompt)
            return Said("CORRECT" if str(int(asked["request"].split()[1]) + 1) in asked["answer"] else "INCORRECT")
        lot = zlib.crc32(prompt.encode()) % 10
        is_right = model == "big" or lot >= (8 if self.is_bad else 3)
        result = int(prompt.split()[1]) + is_right
        return Said(f"It is {result}." if model == "big" else f"{result}", [-0.05 if lot >= 3 else -2.0])


@pytest.fixture
def models(upstream):
    searched(
        pool_log("two stages"), {"logprob_kind": "mean", "cost_unit": "USD"}, without=["category", "text"], within=5
    )
    export_router("router", proven=True)
    Path("prices.csv").write_text("model,call\ntiny,1\nbig,100\njudge,10\n")
    upstream.says = Models()
    return upstream.says


def _judged(cli, upstream, log):
    judge = ("--judge", f"judge={upstream.url}", "--prices", "prices.csv", "--only-differing", "result")
    return cli("grade", log, *judge, "--out", "graded.jsonl", "--json").json


def test_a_plan_goes_from_a_canary_through_a_cheap_model_going_bad_to_broken(cli, upstream, serve, models):
    flags = ("router", *upstream.flags("tiny", "big"), "--log", "served.jsonl", "--log-text")
    flags += ("--shadow", 1, "--shadow-reference")

    def send(server, numbers):
        with ThreadPoolExecutor(4) as threads:
            replies = list(threads.map(lambda number: server.ask(f"Add {number} and 1"), numbers))
        server.stop()  # which waits for the shadow
        _judged(cli, upstream, "served.jsonl")
        return [headers["x-router-decision"] for headers, _ in replies]

    assert set(send(serve(*flags, "--canary", 0), range(100, 400))) == {"control"}
    trial = cli("audit", "graded.jsonl", "--json").json
    assert (trial["status"], trial["within"], trial["difference"]["value"]) == ("holds", 5, 0)
    escalated = sum(zlib.crc32(f"Add {number} and 1".encode()) % 10 < 3 for number in range(100, 400)) / 300
    assert trial["saving"] == pytest.approx(0.99 - escalated, abs=0.01)
    assert "judge" not in upstream.called

    models.is_bad = True
    decisions = send(serve(*flags, "--canary", 0.5), range(400, 500))
    assert 30 < decisions.count("control") < 70
    finished = cli("audit", "graded.jsonl")
    assert (finished.status, finished.out.split(":")[0]) == (1, "Broken")
    broken = json.loads(cli("audit", "graded.jsonl", "--json").out)
    wrong = sum(3 <= zlib.crc32(f"Add {number} and 1".encode()) % 10 < 8 for number in range(400, 500))
    assert (broken["worse_count"], upstream.called.count("judge")) == (wrong, 2 * wrong)
    assert broken["money"]["judge_cost"] == 20 * wrong
    assert broken["worse"][0]["prompt"] in Path("audit.html").read_text()
    assert not any(line["fair"] for line in lines_of("served.jsonl"))
    cli("auto", "graded.jsonl", "--name", "again", "--encoder", "hashing").refused("--only-differing")


def test_new_inputs_settle_an_exported_plan_and_the_judge_sees_only_answers_that_differ(cli, upstream, models):
    prompts = [f"Add {number} and 1" for number in range(100, 400)]
    pd.DataFrame({"prompt": prompts}).to_csv("prompts.csv", index=False)
    upstream.faults["tiny"] = lambda body: 400 if prompt_of(body) == prompts[50] else None
    cli("collect", "prompts.csv", *upstream.flags("tiny", "big"), "--prices", "prices.csv", "--out", "log.jsonl").ok()
    graded = _judged(cli, upstream, "log.jsonl")
    differing = sum(zlib.crc32(prompt.encode()) % 10 < 3 for prompt in prompts if prompt != prompts[50])
    assert upstream.called.count("judge") == 2 * differing
    assert graded["left_ungraded"] == {"agreed": 2 * (299 - differing), "not compared": 1}
    found = cli("audit", "graded.jsonl", "--router", "router", "--json").json
    assert (found["status"], found["compared"], found["difference"]["value"]) == ("holds", 299, 0)
    assert found["saving"] == pytest.approx(0.99 - differing / 299)

    export_router("reference", within=0, proven=True)
    cli("audit", "graded.jsonl", "--router", "reference").refused("big alone", "--no-proven")
    assert (
        "Next: router-heads serve reference"
        in cli("audit", "graded.jsonl", "--router", "reference", "--no-proven", "--within", 5).out
    )
    pool_log("two stages").to_csv("old.csv", index=False)
    cli("audit", "old.csv", "--router", "router").refused("inputs that the plan was chosen on")


def test_feedback_needs_the_key_and_reaches_the_audit(cli, upstream, serve, models, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    models.is_bad = True
    flags = ("router", *upstream.flags("tiny", "big"), "--canary", 0.5, "--key-env", "KEY")
    server = serve(*flags, "--log", "served.jsonl", key="secret")

    def rate(number):
        headers, reply = server.ask(f"Add {number} and 1")
        rating = {"id": headers["x-router-id"], "correct": str(number + 1) in reply.choices[0].message.content}
        assert server.http.post("/v1/feedback", json=rating).status_code == 200
        return rating

    with ThreadPoolExecutor(4) as threads:
        rating, *_ = threads.map(rate, range(100, 350))
    assert server.http.post("/v1/feedback", json=rating, headers={"Authorization": "Bearer no"}).status_code == 401
    for wrong in ({"correct": 2}, {"correct": "yes"}, {"correct": None}, {"id": "chatcmpl-1"}, {"id": 7}):
        assert server.http.post("/v1/feedback", json=rating | wrong).json()["error"]["param"] in wrong
    until(lambda: len(lines_of("served.jsonl")) == 500)
    assert (server.health["feedback"], server.health["canary"], server.health["proven"]) == (250, 0.5, True)
    found = json.loads(cli("audit", "served.jsonl", "--json").out)
    assert (found["status"], found["basis"], found["compared"]) == ("broken", "feedback", 250)
