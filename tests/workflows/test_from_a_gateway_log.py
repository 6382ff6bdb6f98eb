"""The README's first way in: a gateway's log, `collect`, `grade`, `auto` and `serve`."""

from pathlib import Path

import pytest

from tests.support.gateways import models_and_judge, payload
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import until

EASY = "Greet guest {} kindly."
HARD = "Explain in depth why volcano {} erupted."  # which the tiny model cannot


@pytest.fixture
def collected(cli, upstream):
    """Collect from a log in which a fifth of the requests are hard, and return the command that grades it."""
    upstream.says = models_and_judge()
    write_lines(Path("litellm.jsonl"), [payload(n, (EASY if n % 5 else HARD).format(n)) for n in range(1200)])
    Path("prices.csv").write_text("model,call\ntiny,0.0005\njudge,0.001\n")
    collect = ("collect", "litellm.jsonl", *upstream.flags("tiny"), "--prices", "prices.csv", "--limit", 1000)
    dry_run = cli(*collect, "--out", "log.jsonl", "--dry-run", "--json").json
    assert dry_run["estimates"]["tiny"]["cost"] == pytest.approx(0.5)
    assert not upstream.seen
    assert "--against grand" in " ".join(cli(*collect, "--out", "log.jsonl").ok().out.split())
    assert upstream.called == ["tiny"] * 1000
    return ("grade", "log.jsonl", "--judge", f"judge={upstream.url}", "--against", "grand", "--prices", "prices.csv")


def test_four_commands_lead_to_a_served_and_proven_plan(collected, cli, upstream, serve):
    bill = cli(*collected, "--out", "graded.jsonl", "--dry-run", "--json").json["estimates"]["judge"]["cost"]
    assert cli(*collected, "--out", "graded.jsonl", "--json").json["spent"] == pytest.approx(bill)
    flags = ("--name", "mine", "--proven", "--out", "router", "--encoder", "hashing", "--json")
    summary = cli("auto", "graded.jsonl", *flags).json
    assert (summary["verdict"], summary["is_proven"], summary["reference"]) == ("route", True, "grand")
    assert summary["proven"]["saving"] == pytest.approx(0.8 * 0.95, abs=0.08)
    assert "model-labelled" in Path("router/card.md").read_text()
    assert "grand" not in upstream.called

    server = serve("router", *upstream.flags("tiny", "grand"), "--log", "served.jsonl", "--log-text", "--shadow", 1)
    for number in range(5000, 5020):
        assert server.text(EASY.format(number)).startswith("Says t.")
        assert server.text(HARD.format(number)).startswith("Says g.")
    until(lambda: sum(len(line["calls"]) for line in lines_of("served.jsonl")) == 80)
    cli("grade", "served.jsonl", *collected[2:], "--out", "audited.jsonl").ok()
    audit = cli("audit", "audited.jsonl", "--json").json
    assert audit["difference"]["value"] == 0
    assert any("model-labelled" in note for note in audit["notes"])

    upstream.says = models_and_judge(judge=lambda body: "CORRECT")
    cli("grade", "served.jsonl", *collected[2:4], "--only-differing", "text", "--out", "unchecked.jsonl").ok()
    assert "The judge was not checked" in " ".join(cli("audit", "unchecked.jsonl", "--json").json["notes"])

    # The server's own log already has both models' answers, so only a new model's are bought.
    upstream.seen.clear()
    again = cli("collect", "served.jsonl", *upstream.flags("tiny", "new"), "--out", "more.jsonl", "--json").json
    assert upstream.called == ["new"] * 40
    assert (again["fair_sample"], set(again["models"])) == (40, {"tiny", "grand", "new"})


def test_a_judge_that_always_prefers_the_first_answer_proves_nothing(collected, cli, upstream):
    upstream.says = models_and_judge(judge=lambda body: "A")
    cli(*collected, "--out", "graded.jsonl").refused("Nothing can be proven", "chose by position")
    for log in ("graded.jsonl", "log.jsonl"):
        cli("auto", log, "--name", "mine", "--proven", "--encoder", "hashing", "--out", "router").refused()
    assert not Path("router").exists()
