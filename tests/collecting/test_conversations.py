"""`collect` draws conversations whole, and sends their turns in order."""

import json
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from router_heads.storage.digests import digest
from router_heads.workflows.collecting import drawing_order
from tests.collecting.caching_provider import PRICE, CachingProvider, set_price, turns, write_conversations
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import prompt_of, until

LENGTHS = [3, 1, 5, 2, 4, 1, 6, 3, 2, 4, 5, 3]


def _turns_by_chat(ids):
    return Counter(name.split("-")[0] for name in ids)


def _ids(model):
    return {line["id"] for line in lines_of("log.jsonl") if line["model"] == model}


def _fair():
    return {line["id"] for line in lines_of("log.jsonl") if line["fair"]}


def _are_whole(ids, lengths=LENGTHS):
    return all(count == lengths[int(name[4:])] for name, count in _turns_by_chat(ids).items())


@pytest.mark.parametrize(("column", "flags"), [(None, ()), ("conversation_id", ()), ("run", ("--session", "run"))])
def test_each_model_gets_a_conversations_turns_in_order_and_its_lines_name_it(collect, upstream, column, flags):
    write_conversations(LENGTHS, **({column: lambda number: f"s{number}"} if column else {}))
    collect(*flags, prompts="p.jsonl").ok()
    received = defaultdict(list)
    for seen in upstream.seen:
        name, turn, *_ = prompt_of(seen.body).split()
        received[seen.model, int(name[4:])].append(int(turn))
    assert received == {(model, n): list(range(LENGTHS[n])) for model in ("tiny", "big") for n in range(len(LENGTHS))}
    sessions = {(int(line["id"].split("-")[0][4:]), line.get("session")) for line in lines_of("log.jsonl")}
    if column:
        assert sessions == {(number, f"s{number}") for number in range(len(LENGTHS))}
    else:
        assert (len(sessions), len({name for _, name in sessions if name})) == (12, 10)


@pytest.mark.parametrize("flags", [(), ("--prices", "prices.csv", "--max-cost", 1000)])
def test_conversations_run_side_by_side_and_no_turn_goes_before_the_last_has_ended(collect, upstream, flags):
    write_conversations([3] * 6)
    Path("prices.csv").write_text("model,input,output\ntiny,1000,0\nbig,1000,0\n")

    def hold_until_eight_are_open(body):
        if len(upstream.seen) == 8:
            upstream.release()
        return "hangs"

    upstream.faults = dict.fromkeys(("tiny", "big"), hold_until_eight_are_open)
    models = collect(*flags, "--timeout", 20, "--retries", 0, prompts="p.jsonl").json["models"]
    assert [totals["answers"] for totals in models.values()] == [18, 18]
    assert [len(seen.body["messages"]) for seen in upstream.seen[:8]] == [1] * 8


def test_plain_prompts_of_a_session_go_in_the_files_order_and_the_flag_is_remembered(collect, upstream):
    write_lines(Path("p.jsonl"), [{"prompt": f"{n % 3} {n}", "run": n % 3, "session": "x"} for n in range(12)])
    collect("--session", "run", "--limit", "big=5", prompts="p.jsonl", models=["big"]).ok()
    run = int(prompt_of(upstream.seen[0].body)[0])
    assert [prompt_of(seen.body) for seen in upstream.seen] == [f"{run} {n}" for n in range(run, 12, 3)]
    assert collect(prompts="p.jsonl", models=["big"]).json["calls"] == 0
    assert {(line["session"], line["given_session"]) for line in lines_of("log.jsonl")} == {(str(run), "x")}
    collect("--session", "rum", prompts="p.jsonl").refused("no column 'rum'")


def test_a_column_that_only_looks_like_a_session_can_be_ignored(collect):
    write_lines(Path("p.jsonl"), [{"prompt": f"Q{n}", "session": ["May", "June"][n % 2]} for n in range(12)])
    flags = ("--limit", "big=5")
    result = collect(*flags, prompts="p.jsonl", models=["big"])
    assert (result.json["calls"], "--ignore 'session'" in result.err) == (0, True)
    assert "--limit big=6" in result.json["warnings"][0]
    assert collect(*flags, "--ignore", "session", prompts="p.jsonl", models=["big"]).json["calls"] == 5
    assert "session" not in lines_of("log.jsonl")[0]


def test_a_limit_rounds_down_to_whole_conversations_and_a_higher_one_extends_the_sample(collect):
    write_conversations(LENGTHS)
    order = [LENGTHS[int(key.split("-")[0][4:])] for key in drawing_order([f"chat{n}-0" for n in range(12)], 0)]
    earlier = set()
    for limit in (7, 8, 20, 21, 38):
        collect("--limit", f"big={limit}", prompts="p.jsonl").ok()
        assert len(_ids("big")) == max(sum(order[:end]) for end in range(13) if sum(order[:end]) <= limit)
        assert earlier <= _ids("big") == _fair()
        assert _are_whole(_fair())
        earlier = _ids("big")


def test_a_later_turn_moves_no_conversation_and_renames_none(collect):
    write_conversations(LENGTHS)
    collect("--limit", "big=15", prompts="p.jsonl", models=["big"]).ok()
    before = {line["id"]: line.get("session") for line in lines_of("log.jsonl")}
    write_conversations([length + 1 for length in LENGTHS])
    added = len(_turns_by_chat(before))
    assert collect("--limit", f"big={len(before) + added}", prompts="p.jsonl", models=["big"]).json["calls"] == added
    after = {line["id"]: line["session"] for line in lines_of("log.jsonl") if line["fair"]}
    assert all(after[name] == session or session is None for name, session in before.items())


@pytest.mark.parametrize("cap", [8, 14, 25])
def test_the_cap_cuts_few_conversations_and_none_of_them_is_fair(collect, upstream, monkeypatch, cap):
    lengths = [4] * 30
    write_conversations(lengths)
    set_price(monkeypatch, PRICE)
    provider = CachingProvider(upstream, "big")
    flags = ("--prices", "prices.csv", "--max-tokens", 5, "--max-cost", cap)
    result = collect(*flags, prompts="p.jsonl", models=["big"]).json
    assert provider.bills["big"] == pytest.approx(result["spent"])
    assert result["spent"] <= cap
    assert _fair()
    assert _are_whole(_fair(), lengths)
    assert len(_turns_by_chat(_ids("big") - _fair())) <= 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_leaves_only_whole_conversations_fair_and_a_cold_resumption_is_noted(collect, upstream, number):
    write_conversations([3] * 4)
    provider = CachingProvider(upstream)
    upstream.faults["big"] = lambda body: "hangs" if len(upstream.seen) == 5 else provider.answer(body)
    command = ["collect", "p.jsonl", *upstream.flags("big"), "--out", "log.jsonl", "--concurrency", "1"]
    process = subprocess.Popen([sys.executable, "-m", "router_heads", *command], stderr=subprocess.PIPE, text=True)
    until(lambda: len(upstream.seen) == 5, 60)
    process.send_signal(number)
    if number == signal.SIGINT:
        next(line for line in process.stderr if "Waiting for the open calls" in line)
    upstream.release()
    process.communicate(timeout=60)
    assert (len(_ids("big")), len(_fair())) == ((5, 3) if number == signal.SIGINT else (4, 0))
    provider.caches.clear()
    result = collect(prompts="p.jsonl", models=["big"]).json
    assert result["fair_sample"] == 12
    assert ["In 1 call, big resumed a conversation" in warning for warning in result["warnings"]] == [True]


def test_a_limited_log_of_release_0_2_keeps_its_sample_and_its_limit(collect, upstream):
    rows = {row["id"]: row for row in write_conversations(LENGTHS)}
    order = drawing_order(list(rows), 0)
    settings = json.dumps({"upstream model": "big", "draw": 0, "logprob_kind": "mean"})
    shared = {"answer_log": 1, "model": "big", "sample": 0, "limit": 10, "response": "4", "settings": settings}
    lines = [shared | rows[name] | {"input_digest": digest([rows[name]["messages"], None])} for name in order[:10]]
    write_lines(Path("log.jsonl"), lines)
    for _ in range(2):
        result = collect(prompts="p.jsonl", models=["big"]).json
        assert (result["calls"], result["fair_sample"], "single prompts" in result["warnings"][0]) == (0, 10, True)
    collect("--limit", "big=12", prompts="p.jsonl", models=["big"]).ok()
    assert _fair() == set(order[:12])
    assert collect("--limit", "big=all", prompts="p.jsonl", models=["big"]).json["warnings"] == []


def test_what_a_provider_signed_in_a_tool_loop_is_sent_back(collect, upstream):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"sig": "x"}}
    (first,) = turns("chat0", 1)
    loop = [{"reasoning_content": "Hm.", "role": "assistant", "tool_calls": [call]}]
    loop.append({"role": "tool", "tool_call_id": "c", "content": "42"})
    write_lines(Path("p.jsonl"), [{"id": "second", "messages": first["messages"] + loop}, first])
    collect(prompts="p.jsonl", models=["big"]).ok()
    assert [seen.body["messages"][1:] for seen in upstream.seen] == [[], loop]
