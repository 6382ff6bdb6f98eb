"""The decision log and the shadow."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from router_heads import ImportSettings, InputError, import_pair, route
from router_heads.data.catalog import find_pool
from tests.serving.test_api import RIDDLE, SUM
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import until

LOG = ("--log", "log.jsonl")


def test_a_line_has_the_calls_and_no_text_unless_asked(cascade):
    headers = cascade(*LOG).ask("hard secret", extra_headers={"x-router-category": "sums"})[0]
    (line,) = lines_of("log.jsonl")
    assert (line["id"], line["category"], line["fair"]) == (headers["x-router-id"], "sums", False)
    assert (line["model"], line["called"], line["decision"]) == ("big", ["tiny", "big"], "escalated")
    assert (line["calls"][0]["logprob"], line["calls"][1]["input_tokens"]) == (-2.5, 10)
    assert line["cost"] == pytest.approx(101, rel=0.02)
    assert not {"secret", "hello"} & set(Path("log.jsonl").read_text().replace('"', " ").split())
    assert Path("log.jsonl").stat().st_mode & 0o077 == 0


def test_a_streamed_answer_is_logged_whole(direct):
    direct(*LOG, "--log-text").text(SUM, stream=True)
    (line,) = lines_of("log.jsonl")
    assert (line["messages"][0]["content"], line["calls"][0]["response"]) == (SUM, "tiny says hello")


def test_the_shadow_is_off_the_replys_path_and_under_its_cap(direct, upstream):
    upstream.faults["big"] = "hangs"
    server = direct(*LOG, "--log-text", "--shadow", 1, "--shadow-cap", 2)
    assert [server.text(SUM) for _ in range(4)] == ["tiny says hello"] * 4
    upstream.release()
    until(lambda: len(lines_of("log.jsonl")) == 6)
    lines = lines_of("log.jsonl")
    assert [line["fair"] for line in lines[:4]] == [True, True, False, False]
    assert {line["id"] for line in lines[4:]} == {line["id"] for line in lines[:2]}
    assert [call["response"] for call in lines[-1]["calls"]] == ["mid says hello", "big says hello"]
    assert server.health["shadow_cost"] == pytest.approx(2 * 104, rel=0.02)


def test_the_draw_takes_its_share_whatever_the_decision(cascade):
    server = cascade(*LOG, "--shadow", 0.3)
    for number in range(400):
        server.text(["easy", "hard"][number % 2])
    lines = [line for line in lines_of("log.jsonl") if "decision" in line]
    for decision in ("routed", "escalated"):
        share = np.mean([line["fair"] for line in lines if line["decision"] == decision])
        assert share == pytest.approx(0.3, abs=0.17)  # five standard errors


def test_import_reads_the_log_once_it_has_outcomes(cascade):
    server = cascade(*LOG, "--log-text", "--shadow", 1)
    for number in range(40):
        server.text(f"{'hard' if number < 10 else 'easy'} {number}")
    until(lambda: len(lines_of("log.jsonl")) == 70)
    settings = ImportSettings(pool=True, encoder="hashing")
    with pytest.raises(InputError, match="no outcomes yet"):
        import_pair("log.jsonl", "p", settings)
    assert [row["model"] for row in route("router", "log.jsonl")["decisions"]] == ["big"] * 10 + ["tiny"] * 30
    lines = lines_of("log.jsonl")
    for line in lines:
        for call in line["calls"]:
            call["correct"] = call["model"] == "big" or "easy" in line["messages"][0]["content"]
    write_lines(Path("graded.jsonl"), lines)
    pool = import_pair("graded.jsonl", "p", settings)
    assert (pool["rows"], pool["models"]) == (40, ["tiny", "big"])
    tiny, big = find_pool("p").models
    assert (tiny.right, big.right, tiny.logprob) == (30, 40, "mean")


def test_a_full_disk_costs_no_request_and_no_earlier_line(direct):
    server = direct(*LOG, most_bytes=2000)
    assert {server.text(SUM) for _ in range(20)} == {"tiny says hello"}
    kept = len(lines_of("log.jsonl"))  # each is whole
    assert 0 < kept == 20 - server.health["log_lines_lost"] < 20
    os.rename("log.jsonl", "rotated.jsonl")
    server.text(RIDDLE)
    assert [line["model"] for line in lines_of("log.jsonl")] == ["big"]


def test_workers_share_a_log_and_a_kill_loses_no_answered_request(exported, serve, upstream):
    flags = (exported("direct"), *upstream.flags("tiny", "mid", "big"), *LOG, "--log-text")
    servers = [serve(*flags), serve(*flags)]
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda at: servers[at % 2].ask(SUM * 2000)[0]["x-router-id"], range(20)))
    for server in servers:
        server.process.kill()
    assert sorted(line["id"] for line in lines_of("log.jsonl")) == sorted(ids)
