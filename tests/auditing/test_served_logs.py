"""Audits of a server's log, on lines whose truth is known."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from router_heads.traffic.auditing.evidence import in_pauses
from tests.support.logs import write_lines
from tests.support.servers import lines_of

START = datetime(2026, 12, 1, tzinfo=UTC)


def request(number, ours=1, theirs=1, *, drawn=True, cost=1.0, export="new", **fields):
    """The lines of one request that tiny answered, as release 0.2 wrote them, with outcomes in the calls."""
    time = (START + timedelta(minutes=number)).isoformat()
    shared = {"router_log": 1, "id": f"r{number}", "time": time, "fair": drawn, "cost_unit": "USD", **fields}
    decision = {"router": export, "decision": "routed", "end": "answered", "model": "tiny", "cost": cost}
    lines = [shared | decision | {"calls": [{"model": "tiny", "cost": cost, "correct": ours}]}]
    if drawn:
        lines.append(shared | {"shadow": True, "calls": [{"model": "big", "cost": 10.0, "correct": theirs}]})
    return lines


def of_arm(number, arm, feedback):
    line = request(number, None, drawn=False, arm=arm, cost=1.0 if arm == "plan" else 10.0)[0]
    if arm == "reference":
        line["model"] = line["calls"][0]["model"] = "big"
    rating = {"router_log": 1, "id": line["id"], "time": line["time"], "feedback": True, "calls": []}
    return [line, rating | {"correct": feedback}]


@pytest.fixture
def audit(cli):
    def run(requests, *flags, status=0):
        write_lines(Path("served.jsonl"), [line for lines in requests for line in lines])
        finished = cli("audit", "served.jsonl", "--reference", "big", "--json", *flags)
        assert finished.status == status, finished.err
        return json.loads(finished.out)

    return run


def test_the_figures_are_those_of_the_drawn_requests_and_the_shadow_does_not_decide(audit):
    requests = [request(n, int(n % 50 != 0), int(n % 100 != 2), drawn=n % 2 == 0) for n in range(1200)]
    requests += [request(1200, 0, drawn=False)]
    requests[-1][0]["decision"] = "named"
    found = audit(requests, "--within", 10)
    assert (found["status"], found["requests"], found["compared"], found["worse_count"]) == ("holds", 1200, 600, 24)
    assert (found["difference"]["value"], found["saving"]) == pytest.approx((-12 / 600, 0.9))
    money = {"cost": 1200, "reference_cost": 12_000, "shadow_cost": 6000, "judge_cost": 0, "net_saving": 0.4}
    assert found["money"] == pytest.approx(money)
    undecided = audit(requests)
    assert (undecided["status"], undecided["within"]) == ("undecided", 1)
    assert undecided["more_requests"] > 5000


def test_a_plan_that_costs_more_is_broken_whatever_its_quality(audit):
    found = audit([request(n, cost=14.0) for n in range(400)], "--within", 10, status=1)
    assert (found["status"], found["cause"], found["saving"]) == ("broken", "cost", pytest.approx(-0.4))


def test_a_fall_after_a_good_period_is_dated_and_each_export_is_audited_apart(audit):
    good = [request(n) for n in range(2500)]
    bad = [request(n, int(n % 3 > 0)) for n in range(2500, 2650)]
    found = audit([*good, *bad], "--within", 5, status=1)
    assert (found["cause"], found["fall"]["since"][:13]) == ("fall", "2026-12-02T17")
    assert found["difference"]["low"] > -0.05
    repaired = [request(n) for n in range(3000, 3400)]
    assert audit([*bad, *repaired], "--within", 5, "--since", "2026-12-03")["status"] == "holds"
    newer = [request(3000, export="newer", tolerance=2), request(3001, export="newer", tolerance=5, within=5)]
    assert [(plan["export"], plan["status"], plan["within"]) for plan in audit([*bad, *newer])["exports"]] == [
        ("newer (within 5)", "undecided", 5),
        ("new", "broken", 1),
        ("newer", "undecided", 2),
    ]


def test_what_is_missing_is_neither_wrong_nor_free_and_does_not_flatter_the_plan(audit):
    """A fifth of the answers differ, and are worse. Only the first half of the log is graded."""
    requests = []
    for number in range(1000):
        lines = request(number, *((0, 1) if number < 500 and number % 5 == 0 else (None, None)))
        lines[0]["calls"][0]["response"] = "wrong" if number % 5 == 0 else "right"
        lines[1]["calls"][0]["response"] = "right"
        requests.append(lines)
    requests[-1][1]["calls"] = [{"model": "big", "error": "timeout"}]
    found = audit(requests, status=1)
    assert (found["difference"]["value"], found["compared"]) == (pytest.approx(-0.2), 500)
    assert (found["money"]["shadow_cost"], found["money"]["net_saving"]) == (None, None)
    assert audit([request(n, cost=None if n % 10 == 0 else 1.0) for n in range(100)])["saving"] is None
    nothing = audit([request(n, drawn=False) for n in range(10)] + [request(10, None, None)])
    assert (nothing["status"], nothing["difference"]) == ("undecided", None)


def test_failed_calls_of_the_shadow_neither_inflate_nor_hide_the_loss(audit):
    """The reference answers every other request. Of tiny's answers a fifth are worse, and a third lack their shadow."""
    requests = []
    for number in range(900):
        ours, theirs = request(number, *((0, 1) if number % 10 == 0 else (None, None)))
        ours["calls"][0]["response"] = "wrong" if number % 10 == 0 else "right"
        theirs["calls"][0]["response"] = "right"
        if number % 3 == 0:
            theirs["calls"] = [{"model": "big", "error": "500", "cost": 0}]
        requests.append(
            [ours | {"model": "big", "cost": 10, "calls": [{"model": "big", "cost": 10}]}]
            if number % 2
            else [ours, theirs]
        )
    found = audit(requests, "--within", 10)
    assert (found["difference"]["value"], found["compared"], found["saving"]) == pytest.approx((-0.1, 600, 0.45))


def test_the_turns_of_a_conversation_are_one_unit(audit):
    def low(turns):
        requests = [request(n * turns + turn, n % 10 > 0, session=f"s{n}") for n in range(100) for turn in range(turns)]
        return audit(requests, "--within", 20)["difference"]["low"]

    assert low(4) == pytest.approx(low(1))


def test_feedback_compares_the_arms_of_a_canary_whatever_its_share(audit):
    """Quality drops for both arms just as the canary grows, which a pooled comparison would blame on the plan."""
    rng = np.random.default_rng(0)
    arms = np.where(rng.random(2000) < np.repeat([0.1, 0.9], 1000), "plan", "reference")
    found = audit([of_arm(n, arm, int(n < 1000)) for n, arm in enumerate(arms)], "--within", 20)
    assert (found["status"], found["basis"], found["saving"]) == ("holds", "feedback", pytest.approx(0.9))
    assert abs(found["difference"]["value"]) < 0.01
    worse = audit([of_arm(n, arm, int(arm == "reference" or n % 2)) for n, arm in enumerate(arms)], status=1)
    assert worse["difference"]["low"] < -0.5 < worse["difference"]["high"]


def test_a_graded_log_alone_gives_what_it_gives_beside_the_servers_and_the_page_shows_text_as_text(cli):
    lines = []
    for number in range(60):
        ours, theirs = request(number, None, None, messages=[{"role": "user", "content": f"<b>{number}</b>"}])
        ours["calls"][0]["response"] = "1" if number % 6 else "<img src=x>"
        theirs["calls"][0]["response"] = "1"
        lines += [ours | {"gold": 1}, theirs | {"gold": 1}]
    write_lines(Path("served.jsonl"), lines)
    found = []
    for graded in ("graded.jsonl", "graded.csv"):
        cli("grade", "served.jsonl", "--reference", "gold", "--out", graded).ok()
        found += [
            cli("audit", *logs, "--reference", "big", "--json").json for logs in ([graded], ["served.jsonl", graded])
        ]
    assert all(other == found[0] for other in found)
    assert found[0]["difference"]["value"] == pytest.approx(-1 / 6)
    page = Path("audit.html").read_text()
    assert (page.count("&lt;img src=x&gt;"), page.count("<img src=x"), page.count("<figure>")) == (10, 0, 2)

    older = [{key: row[key] for key in row if not key.startswith("router_")} for row in lines_of("graded.jsonl")]
    write_lines(Path("older.jsonl"), older)
    cli("audit", "older.jsonl", "--reference", "big").refused("Pass the server's original log")
    assert cli("audit", "served.jsonl", "older.jsonl", "--reference", "big", "--json").json == found[0]


def test_a_line_that_the_server_did_not_finish_is_left_out_with_a_warning(cli):
    whole = [json.dumps(line) for number in range(3) for line in request(number)]
    Path("served.jsonl").write_text("\n".join([*whole[:2], whole[2][:40], *whole[4:], whole[2][:70]]))
    finished = cli("audit", "served.jsonl", "--reference", "big", "--json")
    assert (finished.json["compared"], finished.err.count("did not finish")) == (2, 2)


def test_mistakes_are_named_and_no_file_of_the_users_is_replaced(cli):
    write_lines(Path("served.jsonl"), request(0))
    Path("mine.html").write_text("mine")
    Path("other.csv").write_text("id,model,correct\n1,a,1\n")
    cli("audit", "served.jsonl").refused("--reference MODEL")
    cli("audit", "served.jsonl", "--reference", "bigg").refused("'big'")
    cli("audit", "other.csv").refused("--router")
    flags = ("audit", "served.jsonl", "--reference", "big")
    cli(*flags, "--since", "last week").refused("7d")
    cli(*flags, "--since", "2030-01-01").refused("no answered request")
    cli(*flags, "--within", -1).refused("--within")
    cli(*flags, "--out", "mine.html").refused("left alone")
    assert Path("mine.html").read_text() == "mine"
    write_lines(Path("served.jsonl"), request(0, ours=5))
    cli(*flags).refused("row 1", "correct")


def test_feedback_counts_wherever_it_was_logged_and_the_latest_stands(audit, cli):
    """A load balancer may send it to another server, and a log may be rotated before it comes."""
    pairs = [of_arm(n, ("plan", "reference")[n % 2], int(n % 3 > 0)) for n in range(600)]
    together = audit(pairs)
    outdated = [
        rating | {"correct": 1 - rating["correct"], "time": START.replace(day=1, year=2025).isoformat()}
        for _, rating in pairs
    ]
    write_lines(Path("requests.jsonl"), [line for line, _ in pairs] + outdated[:100])
    write_lines(Path("feedback.jsonl"), [rating for _, rating in pairs])
    apart = cli("audit", "feedback.jsonl", "requests.jsonl", "--reference", "big", "--json").json
    assert together["basis"] == "feedback"
    assert (apart["basis"], apart["difference"]) == (together["basis"], together["difference"])


def test_a_plan_does_not_hold_if_the_sample_has_paused_or_stopped(audit):
    good = [request(n) for n in range(1500)]
    unsampled = [request(n, None, drawn=False) for n in range(1500, 2500)]
    stopped = audit(good + unsampled)
    assert (stopped["status"], stopped["unchecked"], stopped["more_requests"]) == ("undecided", 1000, None)
    resumed = audit(good + unsampled + [request(n) for n in range(2500, 2520)])
    assert (resumed["status"], resumed["unchecked"]) == ("undecided", 1000)
    briefly = audit(good + unsampled[:100])
    assert (briefly["status"], briefly["unchecked"]) == ("holds", 100)
    sparse = audit([request(n, drawn=n % 10 == 0) for n in range(1000)] + unsampled[:150], "--within", 20)
    assert (sparse["status"], sparse["unchecked"]) == ("holds", 0)  # such a gap may be chance


@pytest.mark.parametrize("rates", [(0.02, 0.02), (0.5, 0.5), (1, 0.01), (0.01, 1)])
def test_chance_and_a_change_of_the_shadows_share_make_no_pause(rates):
    draws = np.random.default_rng(0).random((100, 20_000)) < np.repeat(rates, 10_000)
    assert max(in_pauses(is_sampled).mean() for is_sampled in draws) < 0.03
