"""What a judge is said to have cost, and its cap."""

from pathlib import Path

import pytest

from router_heads.protocol.prices import Price
from tests.collecting.caching_provider import set_price, write_config
from tests.support.logs import write_lines
from tests.support.upstreams import whole

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}  # which costs 0.04


@pytest.fixture
def judge(cli, upstream):
    write_lines(Path("log.jsonl"), [{"model": "m", "prompt": f"Q{row}", "response": "A"} for row in range(10)])
    Path("prices.csv").write_text("model,input,output\njudge,1000,2000\n")

    def run(*flags):
        how = ("--judge", f"judge={upstream.url}", "--prices", "prices.csv")
        return cli("grade", "log.jsonl", "--out", "graded.jsonl", *how, *flags).ok()

    return run


def test_a_repeat_allows_for_reasoning_that_was_billed_beyond_the_limit(judge, upstream):
    upstream.faults["judge"] = whole({"content": "CORRECT"}, usage=USAGE | {"total_tokens": 1030})  # 2.04 a call
    for _ in range(2):
        assert judge("--max-tokens", 100, "--max-cost", 7, "--json").json["spent"] == pytest.approx(6.12)
    assert len(upstream.seen) == 3


def test_an_allowance_for_uncounted_calls_is_not_stated_as_their_cost(judge, upstream):
    upstream.faults["judge"] = lambda body: whole({"content": "CORRECT"}, usage=None if upstream.seen[1:] else USAGE)
    text = " ".join(judge("--concurrency", 1).out.split())
    assert "The judge has cost at least 0.04. The cost of 9 calls is unknown" in text
    bill = judge("--json").json["bill"]
    assert (bill["known"], bill["unknown_calls"]) == (pytest.approx(0.04), 9)


def test_what_failed_calls_cost_is_shown(judge, upstream):
    upstream.faults["judge"] = lambda body: whole(
        {"content": "CORRECT"}, "stop" if upstream.seen[1:] else "abort", USAGE
    )
    assert "has cost 0.44 in all, of which 0.04 went on failed calls" in " ".join(judge("--concurrency", 1).out.split())


def test_a_judge_sends_its_option_and_reuses_only_that_options_verdicts(judge, upstream):
    upstream.faults["judge"] = whole({"content": "CORRECT"}, usage=USAGE)
    for effort in (None, "low", "high", "low", None):
        entry = {"set": {"reasoning_effort": effort}, "drop": ["temperature"]} if effort else {}
        judge(*write_config(upstream, judge=entry))
    sent = [(seen.body.get("reasoning_effort"), seen.body.get("temperature")) for seen in upstream.seen]
    assert sent == [(None, 0)] * 10 + [("low", None)] * 10 + [("high", None)] * 10


@pytest.mark.parametrize(
    ("more", "cached_input", "cost", "note"),
    [({}, 100, 0.031, None), ({}, None, 0.04, "no `cached_input`"), ({"cost": 0.5}, 100, 0.5, "its price puts at")],
)
def test_a_judge_is_booked_as_it_is_billed(judge, upstream, monkeypatch, more, cached_input, cost, note):
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 10}} | more
    upstream.faults["judge"] = whole({"content": "CORRECT"}, usage=usage)
    set_price(monkeypatch, Price(input=1000, output=2000, cached_input=cached_input))
    result = judge("--json").json
    assert result["spent"] == pytest.approx(10 * cost)
    assert [note in text for text in result["notes"][1:]] == [True] * bool(note)
