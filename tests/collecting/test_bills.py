"""What `collect` books, what it remembers, and what it keeps apart from the new model's calls."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.support.logs import all_rows, write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import Reply, Said, prompt_of, whole

PRICES = ("--prices", "prices.csv")
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}  # which costs 1.1 at big's prices
IMPORT = ("import", "graded.jsonl", "--pool", "--name", "p", "--encoder", "hashing", "--json")


def _error(status, **error):
    return Reply(status, {"error": error})


def _graded(cli, *flags):
    cli("grade", "log.jsonl", "--out", "graded.jsonl", *(flags or ("--reference", "answer"))).ok()
    return lines_of("graded.jsonl")


def test_reasoning_that_stands_only_in_the_total_is_booked_and_stops_at_the_cap(collect, upstream):
    upstream.faults["big"] = whole({"content": "4"}, usage=USAGE | {"total_tokens": 115})  # 21.1 a call
    for _ in range(2):
        result = collect(*PRICES, "--max-tokens", 5, "--max-cost", 100, models=["big"]).json
        assert (len(upstream.seen), result["calls_left"], result["spent"]) == (4, 36, pytest.approx(4 * 21.1))
    assert lines_of("log.jsonl")[0]["output_tokens"] == 105


def test_max_tokens_reaches_a_reasoning_model_under_its_own_name(collect, upstream):
    rejection = _error(400, message="Use 'max_completion_tokens' instead.", param="max_tokens")
    upstream.faults["big"] = lambda body: rejection if "max_tokens" in body else None
    models = collect(*PRICES, "--max-tokens", 5, "--max-cost", 100, "--limit", "big=5").json["models"]
    assert [model["answers"] for model in models.values()] == [40, 5]
    assert [seen.model for seen in upstream.seen if seen.body.get("max_completion_tokens") == 5] == ["big"] * 5


@pytest.mark.parametrize(
    "reply",
    [
        whole({"content": "The answer is"}, "error", USAGE),
        whole({"content": "The"}, "abort", USAGE),
        whole({"content": ""}, "insufficient_system_resource", USAGE),
        whole({"content": None}, "stop", USAGE),
    ],
)
def test_a_providers_failure_is_missing_and_every_try_is_booked(collect, upstream, cli, reply):
    upstream.faults["big"] = reply
    flags = (*PRICES, "--limit", "big=2", "tiny=2")
    result = collect(*flags, "--retries", 1).json
    assert (result["models"]["big"]["answers"], result["spent"]) == (0, pytest.approx(4 * 1.1 + 0.04))
    assert [line["correct"] for line in _graded(cli) if line["model"] == "big"] == [None, None]
    upstream.faults.clear()
    result = collect(*flags).json
    assert (result["calls"], result["spent"]) == (2, pytest.approx(6 * 1.1 + 0.04))


def _printed(cli, upstream, *flags):
    finished = cli("collect", "prompts.csv", *upstream.flags("big"), "--out", "log.jsonl", *flags).ok()
    return " ".join(finished.out.split())


def test_a_cost_with_uncounted_calls_is_unknown_and_said_to_be(collect, upstream, cli):
    upstream.faults["big"] = lambda body: whole({"content": "4"}) if len(upstream.seen) > 1 else None
    result = collect(*PRICES, "--limit", "big=10", "--concurrency", 1, models=["big"]).json
    assert result["models"]["big"]["cost"] is None
    bill = result["bill"]
    assert (bill["known"], bill["unknown_calls"], result["spent"]) == pytest.approx((1.1, 9, 1.1 + bill["allowance"]))
    for flags in ((), ("--dry-run",)):
        text = _printed(cli, upstream, *PRICES, *flags)
        assert "has cost at least 1.10. The cost of 9 calls is unknown" in text


def test_a_repeat_without_prices_leaves_the_cost_unknown_until_they_are_given(collect, upstream):
    collect(*PRICES, "--limit", "big=3", models=["big"]).ok()
    result = collect("--limit", "big=5", models=["big"]).json
    assert result["models"]["big"]["cost"] is None
    assert (result["bill"]["unknown_calls"], "--prices" in result["warnings"][0]) == (2, True)
    result = collect(*PRICES, models=["big"]).json
    assert (result["models"]["big"]["cost"], result["calls"], result["warnings"]) == (pytest.approx(5.5), 0, [])


def test_calls_with_neither_a_price_nor_a_count_are_not_free_under_a_later_cap(collect, upstream):
    upstream.faults["big"] = whole({"content": "4"})
    collect("--max-tokens", 5, "--limit", "big=5", models=["big"]).ok()
    result = collect(*PRICES, "--max-tokens", 5, "--limit", "big=all", "--max-cost", 6, models=["big"]).json
    assert (result["calls"], result["spent"] > 5 * 1.1) == (0, True)


@pytest.mark.parametrize("usage", [USAGE, None])
def test_a_models_cost_holds_its_failed_tries_of_every_run(collect, upstream, cli, usage):
    upstream.faults["big"] = whole({"content": "The"}, "error", usage)
    collect(*PRICES, "--limit", "big=2", "--retries", 1, models=["big"]).ok()
    upstream.faults.clear()
    big = collect(*PRICES, models=["big"]).json["models"]["big"]
    assert big["cost"] == (pytest.approx(6 * 1.1) if usage else None)
    words = "6.60 in all, of which 4.40 went on failed calls" if usage else "2.20. The cost of 4 calls is unknown"
    assert words in _printed(cli, upstream, *PRICES)


def test_a_model_that_refuses_a_setting_stops_the_run_with_advice_that_works(collect, upstream):
    message = "Unsupported value: 'temperature' does not support 0 with this model."
    refusal = _error(400, message=message, param="temperature", code="unsupported_value")
    upstream.faults["big"] = lambda body: refusal if "temperature" in body else None
    collect("--temperature", 0, "--concurrency", 1).refused("big refuses the setting `temperature`", "no other model")
    collect().refused("leave 'tiny' out of the command")
    collect(models=["big"]).ok()
    result = collect("--temperature", 0, models=["tiny"]).json
    assert ([model["answers"] for model in result["models"].values()], result["fair_sample"]) == ([40, 40], 40)


def test_a_reply_cut_off_before_any_text_is_a_wrong_answer_and_is_not_asked_again(collect, upstream, cli):
    upstream.faults["big"] = whole({"content": None, "reasoning_content": "Let me see"}, "length", USAGE)
    for _ in range(2):
        assert collect("--limit", "big=3", models=["big"]).json["models"]["big"]["cut_off"] == 3
    assert ([line["correct"] for line in _graded(cli)], len(upstream.seen)) == ([0, 0, 0], 3)


def test_a_providers_failure_that_a_log_holds_as_an_answer_is_asked_again(collect):
    collect(*PRICES, "--limit", "big=3", models=["big"]).ok()
    first, *others = lines_of("log.jsonl")
    write_lines(Path("log.jsonl"), [first | {"finish_reason": "error"}, *others])
    result = collect(*PRICES, models=["big"]).json
    assert (result["calls"], result["spent"]) == (1, pytest.approx(4 * 1.1))


def test_a_stored_answer_that_the_server_broke_off_is_graded_as_missing(collect, cli):
    reasons = ["error", "abort", "cancelled", "canceled", "timeout", "repetition", "length"]
    collect("--limit", f"big={len(reasons)}", models=["big"]).ok()
    lines = zip(lines_of("log.jsonl"), reasons, strict=True)
    write_lines(Path("log.jsonl"), [line | {"finish_reason": reason} for line, reason in lines])
    assert [line["correct"] for line in _graded(cli)] == [None] * 5 + [0, 0]
    assert collect(models=["big"]).json["calls"] == 5


@pytest.mark.parametrize(
    ("denial", "refused"),
    [
        (_error(403, code=403, message="Your input was flagged", metadata={"reasons": ["violence"]}), range(3, 40)),
        (_error(403, message="Forbidden"), [7]),
    ],
)
def test_a_refused_prompt_is_missing_and_stops_nothing(collect, upstream, denial, refused):
    upstream.faults["big"] = lambda body: denial if int(prompt_of(body).split()[1]) in refused else None
    for _ in range(2):
        big = collect(models=["big"]).json["models"]["big"]
        assert (big["answers"], big["failed"]) == (40 - len(refused), {"403": len(refused)})
    assert len(upstream.seen) == 40 + len(refused)


@pytest.mark.parametrize(
    ("denial", "limit", "calls"),
    [
        (_error(400, message="API key not valid. Please pass a valid API key."), 40, 1),
        (_error(400, message="Your credit balance is too low to access the Anthropic API."), 40, 1),
        (_error(429, message="You exceeded your current quota", code="insufficient_quota"), 40, 1),
        (_error(403, message="Invalid API key"), 40, 1),
        (_error(403, message="Forbidden"), 40, 3),
        (_error(403, message="Forbidden"), 2, 2),
    ],
)
def test_a_bad_key_or_no_credit_stops_the_run(collect, upstream, denial, limit, calls):
    upstream.faults["big"] = denial
    collect("--concurrency", 1, "--limit", f"big={limit}", models=["big"]).refused(
        "big refuses the API key, or reports a billing problem"
    )
    assert len(upstream.seen) == calls


@pytest.mark.parametrize(
    ("limit", "flags"),
    [(0, ()), (5, ("--max-cost", 0)), (5, ("--max-cost", 0.5))],
    ids=["a limit of 0", "an empty log", "capped before its first call"],
)
def test_a_limit_is_remembered_for_a_model_without_a_line(collect, upstream, limit, flags):
    collect(*PRICES, "--max-tokens", 5, "--limit", f"big={limit}", *flags).ok()
    assert "big" not in upstream.called
    collect("--max-tokens", 5, models=["tiny"]).ok()
    collect("--max-tokens", 5).ok()
    assert upstream.called.count("big") == limit
    assert collect("--max-tokens", 5, "--limit", "big=all").json["calls"] == 40 - limit


def test_a_limit_does_not_outlive_its_log(collect, upstream):
    collect("--limit", "big=0", "tiny=1").ok()
    Path("log.jsonl").unlink()
    assert [collect(models=["big"]).json["calls"] for _ in range(2)] == [40, 0]


def test_corrected_prices_rebook_the_whole_log_and_the_cap(collect, upstream):
    Path("wrong.csv").write_text("model,input,output\ntiny,1,2\nbig,10,200\n")
    collect("--prices", "wrong.csv", "--max-tokens", 5, "--limit", "big=10", "tiny=10").ok()
    flags = (*PRICES, "--max-tokens", 5, "--limit", "big=40", "--max-cost", 12)
    before = Path("log.jsonl").read_bytes()
    assert collect(*flags, "--dry-run", models=["big"]).json["spent"] == pytest.approx(11.2)
    assert Path("log.jsonl").read_bytes() == before
    result = collect(*flags, models=["big"]).json
    assert (result["calls"], result["spent"]) == (0, pytest.approx(11.2))
    assert [line["cost"] for line in lines_of("log.jsonl")] == pytest.approx([0.02, 1.1] * 10)
    assert sum("has changed" in warning for warning in result["warnings"]) == 2
    assert collect(*flags, models=["big"]).json["warnings"] == []


def test_a_correction_also_raises_what_is_held_for_calls_without_a_bill(collect):
    collect(*PRICES, "--limit", "big=1", models=["big"]).ok()
    write_lines(Path("log.jsonl"), [line | {"unbilled": 2} for line in lines_of("log.jsonl")])
    Path(".log.jsonl.unbilled").write_text("3")
    Path("prices.csv").write_text("model,input,output\nbig,100000,2000000\n")
    assert [collect(*PRICES, models=["big"]).json["spent"] for _ in range(2)] == pytest.approx([61, 61])


def test_a_price_list_without_an_output_price_is_refused_before_any_call(collect, upstream):
    Path("prices.csv").write_text("model,input,completion\ntiny,1,2\nbig,3,4\n")
    collect(*PRICES).refused("no output price", "'completion'")
    assert upstream.seen == []


OTHER_CALL = {"total_cost": 9.0, "cost_usd": 9.0, "cost": 9.0, "prompt_tokens": 900, "total_tokens": 9000}
OTHER_CALL |= {"cache_read_input_tokens": 900, "usage": {"completion_tokens": 900}, "latency_ms": 9, "score": 1}
OTHER_CALL |= {"mean_logprob": -9.0, "stop_reason": "length", "prediction": "old", "given_cost": 8.0}


def _write_source_log():
    rows = [{"id": row, "prompt": f"Add {row} and 1", "answer": row + 1} | OTHER_CALL for row in range(20)]
    write_lines(Path("old.jsonl"), rows)


@pytest.mark.parametrize("as_released", [False, True])
def test_a_source_logs_measures_are_never_the_new_models(collect, upstream, cli, as_released):
    _write_source_log()
    upstream.faults = {"tiny": "no logprobs"}
    collect(prompts="old.jsonl").ok()
    if as_released:  # which carried these under their own names
        carried = {name: OTHER_CALL[name] for name in ("total_cost", "cache_read_input_tokens", "mean_logprob")}
        write_lines(Path("log.jsonl"), [line | carried for line in lines_of("log.jsonl")])
    else:
        line = lines_of("log.jsonl")[0]
        assert line.keys() & pd.json_normalize(OTHER_CALL).columns == {"given_cost"}
        assert (line["given_total_cost"], line["given_cost"], line["given_given_cost"]) == (9, 8, 9)
    _graded(cli)
    tiny = cli(*IMPORT).json["results"]["tiny"]
    assert (tiny["cost"], tiny["logprob"], set(all_rows()["input_tokens_0"])) == (None, None, {10})
    assert cli(*IMPORT, *PRICES, "--force").json["results"]["big"]["cost"] == pytest.approx(1.1)
    collect(prompts="old.jsonl").ok()
    assert "total_cost" not in lines_of("log.jsonl")[0]


def test_a_data_sets_output_stays_the_reference_and_is_never_the_answer_of_a_failed_call(collect, upstream, cli):
    write_lines(Path("p.jsonl"), [{"prompt": "Add 1 and 1", "output": "2", "answer": "2"}])
    upstream.faults["big"] = 400
    collect(prompts="p.jsonl", models=["big"]).ok()
    cli("grade", "log.jsonl", "--reference", "answer", "--out", "failed.jsonl").refused()
    upstream.faults.clear()
    upstream.says = lambda model, body: Said("3")
    collect(prompts="p.jsonl", models=["big"]).ok()
    assert [line["correct"] for line in _graded(cli, "--reference", "output")] == [0]


def test_answers_to_the_prompts_of_a_servers_log_are_not_read_as_that_log(collect, upstream, cli):
    calls = [{"model": "old", "response": "2"}]
    write_lines(Path("served.jsonl"), [{"router_log": 1, "id": "a", "prompt": "1 + 1", "calls": calls, "answer": 2}])
    collect(prompts="served.jsonl", models=["big"]).ok()
    assert [(line["model"], line["correct"]) for line in _graded(cli)] == [("big", 0)]
    assert json.dumps(calls) in Path("log.jsonl").read_text()
