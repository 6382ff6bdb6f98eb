"""`collect` against stand-in upstreams."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from router_heads.workflows.collecting import drawing_order
from tests.support.logs import write_lines
from tests.support.servers import chat, lines_of
from tests.support.upstreams import Said, prompt_of, until

PRICES = ("--prices", "prices.csv")


def _ids(model):
    return {line["id"] for line in lines_of("log.jsonl") if line["model"] == model}


def _fair():
    return {line["id"] for line in lines_of("log.jsonl") if line["fair"]}


def test_a_line_has_the_answer_its_measures_and_the_prompts_other_columns(collect, upstream):
    upstream.says = lambda model, body: Said(f"{model} on {prompt_of(body)}", [-1.0, -2.0], "length")
    result = collect(*PRICES, "--system", "Be brief.", "--temperature", 0.5, "--set", "top_p=0.9").json
    line = lines_of("log.jsonl")[15]
    expected = {"id": "007", "model": "big", "prompt": "Add 7 and 1", "response": "big on Add 7 and 1", "answer": "8"}
    expected |= {"given_model": "x", "logprob": -1.5, "logprob_kind": "mean", "finish_reason": "length", "fair": True}
    assert line.items() >= (expected | {"input_tokens": 10, "output_tokens": 5}).items()
    assert (line["cost"], result["spent"]) == pytest.approx((1.1, 40 * 1.12))
    assert "cut off" in result["warnings"][0]
    body = upstream.seen[0].body
    assert (body["messages"][0]["content"], body["temperature"], body["top_p"]) == ("Be brief.", 0.5, 0.9)


@pytest.mark.parametrize("fault", ["no logprobs", "refuses logprobs"])
def test_a_model_without_logprobs_is_asked_all_the_same(collect, upstream, fault):
    upstream.faults["big"] = fault
    models = collect("--concurrency", 1).json["models"]
    assert [(own["answers"], own["with_logprob"]) for own in models.values()] == [(40, 40), (40, 0)]
    assert upstream.called.count("big") == 40 + (fault == "refuses logprobs")


def test_a_dry_run_makes_no_call_and_no_log_and_bounds_the_bill(collect, upstream):
    flags = (*PRICES, "--max-tokens", 5, "--limit", "big=10")
    found = collect(*flags, "--dry-run").json["estimates"]
    assert ([own["calls"] for own in found.values()], upstream.seen, Path("log.jsonl").exists()) == (
        [40, 10],
        [],
        False,
    )
    spent = collect(*flags).json["spent"]
    assert sum(own["cost"] for own in found.values()) == pytest.approx(spent, rel=0.2)
    assert sum(own["most_cost"] for own in found.values()) > spent
    assert collect(*flags, "--dry-run").json["estimates"] == {}


def test_a_limit_holds_across_repeats_and_raising_it_extends_the_fair_sample(collect, upstream):
    collect("--limit", "big=10", "mid=20", models=("tiny", "mid", "big")).ok()
    first = _ids("big")
    assert _fair() == first < _ids("mid")
    assert first != {f"{row:03d}" for row in range(10)}
    pd.read_csv("prompts.csv", dtype=str)[::-1].to_csv("prompts.csv", index=False)
    assert collect("--limit", "big=10").json["calls"] == 0
    assert collect("--limit", "big=30").json["calls"] == 20
    assert first < _fair() == _ids("mid") < _ids("big")
    assert Counter(upstream.called) == {"tiny": 40, "mid": 20, "big": 30}


def test_a_limit_holds_when_prompts_are_added(collect):
    Path("p.txt").write_text("".join(f"Prompt {row}\n" for row in range(20)))
    collect("--limit", "big=10", prompts="p.txt").ok()
    Path("p.txt").write_text("".join(f"Prompt {row}\n" for row in range(60)))
    result = collect("--limit", "big=10", prompts="p.txt").json
    assert result["calls"] == 40
    assert "brings them all back" in result["warnings"][0]
    assert len(_fair()) < 10  # the earlier ten are no fair sample of the sixty
    assert collect("--limit", "big=60", prompts="p.txt").json["fair_sample"] == 60


def test_a_limit_that_is_left_out_holds_until_it_is_lifted(collect):
    collect("--limit", "big=10").ok()
    assert [collect(*flags).json["calls"] for flags in ([], ["--limit", "big=all"], [])] == [0, 30, 0]


def test_each_prompt_is_as_likely_to_be_drawn():
    ids = [str(row) for row in range(20)]
    counts = Counter(name for seed in range(2000) for name in drawing_order(ids, seed)[:5])
    assert all(counts[name] == pytest.approx(500, abs=80) for name in ids)


def test_the_cap_holds_across_repeats_and_leaves_a_fair_sample(collect, upstream):
    flags = (*PRICES, "--max-tokens", 5, "--max-cost")

    def billed():
        return 0.02 * upstream.called.count("tiny") + 1.1 * upstream.called.count("big")

    for cap in (12, 12, 25):
        result = collect(*flags, cap).json
        assert cap - 3 < result["spent"] == pytest.approx(billed())
        assert result["spent"] <= cap
        assert _fair() == _ids("big") == set(drawing_order([f"{row:03d}" for row in range(40)], 0)[: len(_ids("big"))])
        assert result["calls_left"] == 80 - len(upstream.seen)


def test_a_call_that_timed_out_counts_towards_the_cap(collect, upstream):
    upstream.faults["big"] = "hangs"
    flags = (*PRICES, "--max-tokens", 5, "--max-cost", 7, "--timeout", 0.5, "--retries", 1)
    for _ in range(2):
        assert collect(*flags, models=["big"]).json["spent"] <= 7
    assert 1 < len(upstream.seen) <= 7 / 1.1


def _started(upstream, *flags):
    command = [
        "collect",
        "prompts.csv",
        *upstream.flags("big"),
        "--out",
        "log.jsonl",
        *PRICES,
        "--max-tokens",
        "5",
        *flags,
    ]
    return subprocess.Popen([sys.executable, "-m", "router_heads", *command], stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_waits_for_the_calls_that_are_being_paid_for(collect, upstream, number):
    upstream.faults["big"] = "hangs"
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a shell starts a background job
    process = _started(upstream)
    signal.signal(signal.SIGINT, before)
    until(lambda: len(upstream.seen) == 8, 60)
    process.send_signal(number)
    next(line for line in process.stderr if "Waiting for the open calls" in line)
    upstream.release()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, len(lines_of("log.jsonl")), len(upstream.seen)) == (128 + number, 8, 8)


def test_the_cap_counts_the_calls_that_a_kill_left_open(collect, upstream):
    upstream.faults["big"] = lambda body: "hangs" if len(upstream.seen) > 1 else None
    process = _started(upstream, "--max-cost", "12", "--concurrency", "4")
    until(lambda: len(upstream.seen) == 5, 60)
    process.kill()
    process.communicate()
    upstream.faults.clear()
    collect(*PRICES, "--max-tokens", 5, "--max-cost", 12, models=["big"]).ok()
    assert 1.1 * len(upstream.seen) <= 12


def test_calls_that_a_kill_left_open_are_shown_though_there_was_no_cap(collect, upstream, cli):
    upstream.faults["big"] = "hangs"
    process = _started(upstream, "--concurrency", "2")
    until(lambda: len(upstream.seen) == 2, 60)
    process.kill()
    process.communicate()
    flags = (*PRICES, "--max-tokens", 5, "--max-cost", 0)
    result = collect(*flags, models=["big"]).json
    assert result["spent"] > 2 * 1.1
    assert (result["bill"]["known"], result["bill"]["interrupted"]) == (0, result["spent"])
    text = cli("collect", "prompts.csv", *upstream.flags("big"), "--out", "log.jsonl", *flags).ok().out
    assert f"counts {result['spent']:.2f} for them" in " ".join(text.split())


def test_prompts_that_always_fail_hold_up_no_others(collect, upstream):
    upstream.faults["big"] = lambda body: 400 if int(prompt_of(body).split()[1]) % 3 else None
    collect("--limit", "big=36", models=["big"]).ok()
    assert collect("--limit", "big=40", models=["big"]).json["models"]["big"]["answers"] == 14


def test_the_parts_of_a_prompt_are_never_guessed(collect, upstream):
    write_lines(Path("p.jsonl"), [{"question": "Which?", "choices": ["this", "that"]}])
    collect(prompts="p.jsonl").refused("--text question --text choices")
    collect("--text", "question", "--text", "choices", prompts="p.jsonl", models=["tiny"]).ok()
    Path("excel.txt").write_text("prompt\tanswer\r\nAdd 1 and 1\t2\r\n", encoding="utf-16")
    collect("--out", "other.jsonl", prompts="excel.txt", models=["tiny"]).ok()
    assert [prompt_of(seen.body) for seen in upstream.seen] == ["Which?\nA. this\nB. that", "Add 1 and 1"]


def test_your_own_outcomes_join_on_the_prompt_where_there_is_no_id(collect, cli):
    own = pd.read_csv("prompts.csv")[["question", "answer"]]
    own.to_csv("p.csv", index=False)
    own.assign(correct=1).to_csv("tiny.csv", index=False)
    collect("--limit", "big=30", prompts="p.csv", models=["big"]).ok()
    cli("grade", "log.jsonl", "--reference", "answer", "--out", "big.jsonl").ok()
    pool = cli("import", "tiny.csv", "big.jsonl", "--pool", "--name", "p", "--encoder", "hashing", "--json").json
    assert (pool["rows"], pool["fair_sample"]) == (40, 30)


def test_after_a_kill_only_the_open_calls_are_made_again(collect, upstream):
    upstream.faults = dict.fromkeys(("tiny", "big"), lambda body: "hangs" if len(upstream.seen) > 25 else None)
    command = ["collect", "prompts.csv", *upstream.flags("tiny", "big"), "--out", "log.jsonl", "--concurrency", "3"]
    process = subprocess.Popen([sys.executable, "-m", "router_heads", *command])
    try:
        until(lambda: len(upstream.seen) == 28, 60)
        collect().refused("Another command")
    finally:
        process.kill()
        process.wait()
    assert len(lines_of("log.jsonl")) == 25
    with open("log.jsonl", "a") as file:
        file.write('{"answer_log": 1, "id": "0')  # as a full disk leaves it
    upstream.faults.clear()
    assert collect().json["calls"] == 55
    assert len({(line["id"], line["model"]) for line in lines_of("log.jsonl")}) == len(lines_of("log.jsonl")) == 80


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--temperature", 1], "temperature was null and is now 1"),
        (["--system", "Be brief."], "system"),
        (["--seed", 1], "draw was 0"),
        (["--logprob-kind", "sum"], "logprob_kind"),
        (["--text", "answer"], "have changed"),
        (["--id", "answer"], "now lacks"),
    ],
)
def test_other_settings_and_other_prompts_are_never_mixed_in(collect, flags, cause):
    collect("--limit", "big=5").ok()
    before = Path("log.jsonl").read_bytes()
    collect(*flags).refused(cause)
    assert Path("log.jsonl").read_bytes() == before


def test_a_failed_call_is_missing_is_said_to_be_unfair_and_is_tried_again(collect, upstream):
    upstream.faults["big"] = lambda body: 500 if prompt_of(body).startswith("Add 1") else None
    result = collect("--retries", 0).json
    assert (result["models"]["big"]["failed"], result["fair_sample"]) == ({"500": 11}, 40)
    assert "unfair" in result["warnings"][0]
    assert not any("response" in line for line in lines_of("log.jsonl") if "error" in line)
    upstream.faults.clear()
    result = collect().json
    assert (result["calls"], result["warnings"], len(lines_of("log.jsonl"))) == (11, [], 80)


def test_no_call_goes_out_before_retry_after_has_passed_nor_faster_than_the_rate(collect, upstream):
    times = []
    upstream.faults["big"] = lambda body: times.append(time.monotonic()) or (429 if len(times) == 1 else None)
    assert collect("--limit", "big=4", "--concurrency", 1, models=["big"]).json["models"]["big"]["answers"] == 4
    assert times[1] - times[0] >= 0.19
    started = time.monotonic()
    collect("--limit", "big=10", "--rate", "big=1200", models=["big"]).ok()
    assert time.monotonic() - started >= 5 * 0.05


@pytest.mark.parametrize(("fault", "cause", "most"), [(401, "key", 2), (404, "URL", 2), (400, "in a row", 21)])
def test_a_failure_that_would_last_stops_it(collect, upstream, fault, cause, most):
    upstream.faults["big"] = fault
    collect("--concurrency", 2).refused("big", cause)
    assert upstream.called.count("big") <= most


def test_chats_go_without_their_answer_and_images_inline(collect, upstream):
    Image.new("RGB", (8, 8)).save("a.bmp")
    talk = [{"role": "system", "content": "Be brief."}, *chat("Hello"), {"role": "assistant", "content": "Hi"}]
    shared = [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}]
    write_lines(Path("p.jsonl"), [{"messages": talk}, {"messages": shared}, {"messages": "Look", "image": "a.bmp"}])
    collect(prompts="p.jsonl", models=["tiny"]).ok()
    sent = sorted((seen.body["messages"] for seen in upstream.seen), key=lambda own: len(json.dumps(own)))
    assert sent[:2] == [chat("Hello"), talk[:2]]
    image, text = sent[2][0]["content"]
    assert (image["image_url"]["url"][:27], text["text"]) == ("data:image/png;base64,iVBOR", "Look")
    Image.new("RGB", (9, 9)).save("a.bmp")
    collect(prompts="p.jsonl", models=["tiny"]).refused("has changed")
    Path("a.bmp").unlink()
    collect(prompts="p.jsonl", models=["tiny"]).refused("row 3")


def test_samples_give_the_ceilings_matrix_and_import_takes_the_first(collect, upstream, cli):
    counts = Counter()

    def says(model, body):
        counts[model, prompt_of(body)] += 1
        is_right = model == "big" or counts[model, prompt_of(body)] == 1
        return Said(str(int(prompt_of(body).split()[1]) + 1) if is_right else "0")

    upstream.says = says
    collect("--limit", "big=30").ok()
    assert collect("--limit", "big=30", "--samples", 4).json["calls"] == 3 * 70
    cli("grade", "log.jsonl", "--reference", "answer", "--out", "graded.jsonl").ok()
    found = cli("ceiling", "--analyze", "graded.jsonl", "--json").json
    assert (found["n_queries"], found["k"]) == (30, 4)
    pool = cli("import", "graded.jsonl", "--pool", "--name", "p", "--encoder", "hashing", "--json").json
    assert ([own["right"] for own in pool["results"].values()], pool["fair_sample"]) == ([40, 30], 30)
    pair = cli("import", "graded.jsonl", "--name", "q", "--encoder", "hashing", "--json").json
    assert (pair["rows"], pair["small"]) == (30, "tiny")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--limit", "huge=3"], "huge"),
        (["--limit", "big=ten"], "MODEL=N"),
        (["--max-cost", 1], "needs a price"),
        (["--max-cost", 1, *PRICES], "--max-tokens"),
        (["--set", "stream=true"], "stream"),
        (["--out", "log.csv"], ".jsonl"),
        (["--out", "mine.jsonl"], "left alone"),
        (["--id", "model"], "repeated id"),
    ],
)
def test_a_mistake_is_refused_before_any_call(collect, upstream, flags, cause):
    Path("mine.jsonl").write_text('{"prompt": "mine"}')
    collect(*flags).refused(cause)
    assert (upstream.seen, Path("mine.jsonl").read_text()) == ([], '{"prompt": "mine"}')
