"""A canary gives each conversation to the plan or to the reference."""

from pathlib import Path

from router_heads import ImportSettings
from router_heads.data.importing.adapters import read_as_table
from router_heads.data.importing.formats.decision_log import call_rows
from tests.support.logs import make_log
from tests.support.servers import chat, lines_of
from tests.support.upstreams import until

SUM = "What is {} plus 7?"


def test_a_conversation_stays_in_its_arm_on_any_server_and_a_recurring_opening_is_in_both(direct, serve, upstream):
    first = direct("--canary", 0.5, "--log", "served.jsonl")
    wider = serve("router", *upstream.flags("tiny", "mid", "big"), "--canary", 0.8)

    def is_control(server, messages, **options):
        headers = server.ask(messages, **options)[0]
        assert headers["x-router-decision"] != "control" or headers["x-router-called"] == "big"
        return headers["x-router-decision"] == "control"

    openings = [chat(SUM.format(number)) for number in range(30)]
    arms = [is_control(first, opening) for opening in openings]
    assert 5 < sum(arms) < 25
    reply = [{"role": "assistant", "content": "big says hello"}, *chat("And now?")]
    assert [is_control(first, opening + reply) for opening in openings] == arms
    elsewhere = [is_control(wider, opening + reply) for opening in openings]
    assert sum(elsewhere) < sum(arms)
    assert all(was for was, still in zip(arms, elsewhere, strict=True) if still)
    assert {is_control(first, openings[0]) for _ in range(25)} == {True, False}
    assert len({is_control(first, opening, extra_headers={"x-router-session": "s"}) for opening in openings[:10]}) == 1
    assert [line["arm"] for line in lines_of("served.jsonl")[:30]] == ["reference" if arm else "plan" for arm in arms]
    assert wider.http.post("/v1/feedback", json={"id": "0" * 24, "correct": 1}).json()["error"]["code"] == "no_log"


def test_a_canary_of_0_calls_only_the_reference_and_logs_what_the_plan_would_do(direct, upstream):
    server = direct("--canary", 0, "--log", "served.jsonl")
    prompt = make_log(30).query("category == 'sums'")["prompt"].iloc[0]
    assert server.text(prompt, stream=True) == "big says hello"
    assert server.http.post("/v1/decide", json={"messages": chat(prompt + "?")}).json()["model"] == "big"
    until(lambda: lines_of("served.jsonl"))
    assert (upstream.called, lines_of("served.jsonl")[0]["would_keep"]) == (["big"], "tiny")


def test_the_shadow_tries_a_cascade_on_every_turn_however_fast_they_come(cascade, upstream):
    upstream.faults["tiny"] = "hangs"
    server = cascade("--canary", 0, "--log", "served.jsonl", "--log-text", "--shadow", 1, "--shadow-reference")
    reply = [{"role": "assistant", "content": "big says hello"}, *chat("And now?")]
    for opening in (chat("A hard one"), chat("An easy one")):
        server.ask(opening)
        server.ask(opening + reply)
    upstream.release()
    until(lambda: len(lines_of("served.jsonl")) == 8)
    calls = call_rows(read_as_table(Path("served.jsonl"), ImportSettings()).table, "correct")
    assert [call.value["would_keep"] for call in calls if call.value["router_role"] == "sent"] == ["big"] * 2 + [
        "tiny"
    ] * 2


def test_a_canary_needs_a_share_and_a_narrow_shadow_needs_a_shadow(cli, exported, upstream):
    flags = ("serve", exported("mix"), *upstream.flags("tiny", "big"))
    cli(*flags, "--canary", 10).refused("from 0 to 1")
    cli(*flags, "--shadow-reference").refused("Add --shadow")
