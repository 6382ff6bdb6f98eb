"""What a judge is said to have cost, and its cap."""

from pathlib import Path

import pytest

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
