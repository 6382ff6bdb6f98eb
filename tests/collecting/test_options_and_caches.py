"""`collect` sends and records options, and books what a provider with a cache bills."""

from dataclasses import replace
from pathlib import Path

import pytest

from router_heads.protocol.prices import Price
from router_heads.wire.options import Option, Settings
from tests.collecting.caching_provider import PRICE, CachingProvider, set_price, write_config, write_conversations
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import Reply, whole

PRICES = ("--prices", "prices.csv")
LOW = {"model": "big", "set": {"reasoning_effort": "low"}}
HIGH = {"model": "big", "set": {"reasoning_effort": "high"}}


@pytest.mark.parametrize("changed", [HIGH, {"model": "big"}, LOW | {"drop": ["top_p"]}])
def test_a_log_refuses_another_option_under_the_same_name(collect, upstream, changed):
    collect(*write_config(upstream, low=LOW), "--limit", "low=2", models=[]).ok()
    assert Option.from_text(lines_of("log.jsonl")[0]["option"]) == Option("big", {"chat": Settings(LOW["set"])})
    collect(*write_config(upstream, low=changed), "--limit", "low=4", models=[]).refused(
        '"low"', "count as a different model"
    )
    assert [seen.body["reasoning_effort"] for seen in upstream.seen] == ["low"] * 2


def test_an_older_log_had_no_settings_and_its_prompts_columns_are_not_its_calls(collect, upstream, monkeypatch):
    columns = {"cached_tokens": 10, "cost_is_billed": True, "option": "B", "cache_saving": 9, "unusable": "x"}
    write_lines(Path("p.jsonl"), [{"prompt": "hi"} | columns])
    given = {f"given_{name}": cell for name, cell in columns.items()}
    collect(prompts="p.jsonl", models=["big"]).ok()
    (line,) = lines_of("log.jsonl")
    assert (line.items() >= given.items(), line.keys() & columns) == (True, {"option"})
    write_lines(Path("log.jsonl"), [{name: line[name] for name in line if name not in given} | columns])
    collect(*write_config(upstream, big=LOW), prompts="p.jsonl", models=[]).refused("no `set` or `drop`")
    set_price(monkeypatch, PRICE)
    assert collect(*PRICES, prompts="p.jsonl", models=["big"]).json["spent"] == pytest.approx(0.03)
    assert lines_of("log.jsonl")[0].items() >= line.items()


def test_the_cap_and_the_dry_run_judge_the_limit_that_is_sent(collect, upstream):
    price = {"price": {"input": 0, "output": 1000}}
    longer = write_config(upstream, big=price | {"set": {"max_completion_tokens": 1000}})
    for flags in ((), ("--max-tokens", 5)):
        assert collect(*longer, *flags, "--dry-run", models=[]).json["estimates"]["big"]["most_cost"] == 40
        assert collect(*longer, *flags, "--max-cost", 0.9, models=[]).json["calls"] == 0
    unlimited = (*write_config(upstream, big=price | {"drop": ["max_tokens"]}), "--max-tokens", 5)
    assert collect(*unlimited, "--dry-run", models=[]).json["estimates"]["big"]["most_cost"] is None
    collect(*unlimited, "--max-cost", 9, models=[]).refused("remove the one from --max-tokens")


@pytest.mark.parametrize(
    ("price", "factor"),
    [
        (Price(input=1, cache_write=1.25), 1.25),
        (Price(input=1, cache_write=1.25, cache_write_hour=2), 2),
        (Price(input=1, cache_write=1.25, tiers=((20, Price(input=2, cache_write=2.5)),)), 2.5),
        (Price(input=1, tiers=((200_000, Price(input=2)),)), 1),
    ],
)
def test_the_bound_allows_for_cache_writes_and_tiers(collect, monkeypatch, price, factor):
    bounds = []
    for each in (Price(input=1), price):
        set_price(monkeypatch, each)
        bounds.append(collect(*PRICES, "--dry-run", models=["big"]).json["estimates"]["big"]["most_cost"])
    assert bounds[1] == pytest.approx(factor * bounds[0])


def test_an_option_goes_before_flags_and_rows_and_says_so(collect, upstream):
    write_lines(Path("p.jsonl"), [{"prompt": "hi", "reasoning_effort": "high", "top_p": 0.5}])
    config = write_config(upstream, low=LOW | {"drop": ["temperature"]})
    said = " ".join(collect(*config, "--temperature", 1, prompts="p.jsonl", models=[]).ok().err.split())
    assert "override the flags' 'temperature'." in said
    assert "override the rows' own 'reasoning_effort'." in said
    body = upstream.seen[0].body
    assert (body["reasoning_effort"], body["top_p"], "temperature" in body) == ("low", 0.5, False)


def test_a_refused_setting_of_an_option_stops_the_run(collect, upstream):
    upstream.faults["big"] = Reply(400, {"error": {"message": "Unsupported parameter: 'reasoning_effort'"}})
    collect(*write_config(upstream, low=LOW), "--concurrency", 1, models=[]).refused("upstream's `set`")


@pytest.mark.parametrize("flags", [("--set", "reasoning_effort=high"), ("--system", "Think."), ("--max-tokens", 9)])
@pytest.mark.parametrize("second", [{"model": "big"}, HIGH])
def test_models_that_differ_only_in_flags_are_warned_of(collect, upstream, flags, second):
    collect(*write_config(upstream, low={"model": "big"}), "--limit", "low=1", models=[]).ok()
    warnings = collect(*write_config(upstream, high=second), *flags, "--limit", "high=1", models=[]).json["warnings"]
    assert ["upstream's `set`" in warning for warning in warnings] == [True] * (second != HIGH)


def test_what_is_booked_is_the_providers_bill_also_at_a_corrected_price(collect, upstream, monkeypatch, cli):
    write_conversations([5, 1, 4, 3], system="Be brief. " * 20)
    provider = CachingProvider(upstream, "tiny", "big")
    set_price(monkeypatch, Price(input=1000, output=4000))
    assert sum("no `cached_input`" in text for text in collect(*PRICES, prompts="p.jsonl").json["warnings"]) == 2
    set_price(monkeypatch, PRICE)
    models = collect(*PRICES, prompts="p.jsonl").json["models"]
    assert {model: totals["cost"] for model, totals in models.items()} == pytest.approx(provider.bills)
    for line in lines_of("log.jsonl"):
        saved = line["cached_tokens"] * (1250 - 100) / 1e6 * (2 if line["input_tokens"] > 300 else 1)
        assert line.get("cache_saving", 0) == pytest.approx(saved)
    provider = CachingProvider(upstream, "big")
    text = cli("collect", "p.jsonl", *upstream.flags("big"), *PRICES, "--out", "new.jsonl").ok().out
    assert sum(line["cost"] for line in lines_of("new.jsonl")) == pytest.approx(provider.bills["big"])
    assert (f"{models['big']['cached_tokens']:,} (" in text, "Warning" in text) == (True, False)


@pytest.mark.parametrize(("bill", "is_warned"), [(1.15, False), (1.3, True), (0.9, True)])
def test_a_stated_bill_is_believed_at_any_price(collect, upstream, monkeypatch, bill, is_warned):
    upstream.faults["big"] = whole({"content": "4"}, usage={"prompt_tokens": 10, "completion_tokens": 5, "cost": bill})
    result = collect(*PRICES, "--limit", "big=2", models=["big"]).json
    assert (result["spent"], len(result["warnings"])) == (pytest.approx(2 * bill), is_warned)
    set_price(monkeypatch, replace(PRICE, output=1))
    result = collect(*PRICES, models=["big"]).json
    assert result["spent"] == pytest.approx(2 * bill)
    assert ["that its price puts at" in warning for warning in result["warnings"]] == [True]


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("system", [None, "Be brief. " * 100])
def test_a_cache_that_another_option_warmed_is_warned_of(collect, upstream, is_shared, system):
    write_conversations([3, 1, 2, 2], system=system)
    providers = {"low": CachingProvider(upstream), "high": CachingProvider(upstream)}
    upstream.faults["big"] = lambda body: providers["low" if is_shared else body["reasoning_effort"]].answer(body)
    config = write_config(upstream, low=LOW, high=HIGH)
    warnings = collect(*config, "--concurrency", 1, prompts="p.jsonl", models=[]).json["warnings"]
    assert [text.startswith("In 8 calls, high") and "of low" in text for text in warnings] == [True] * is_shared


def test_a_logged_call_with_cached_tokens_and_no_input_count_is_not_suspected(collect, upstream):
    write_conversations([3, 2])
    CachingProvider(upstream, "big")
    collect("--samples", 2, prompts="p.jsonl", models=["big"]).ok()
    lines = [{key: value for key, value in line.items() if key != "input_tokens"} for line in lines_of("log.jsonl")]
    assert any(line.get("cached_tokens") for line in lines)
    write_lines(Path("log.jsonl"), lines)
    warnings = collect("--samples", 2, prompts="p.jsonl", models=["big"]).json["warnings"]
    assert not any("from the cache" in warning for warning in warnings)


def test_a_cache_that_another_sample_warmed_is_warned_of(collect, upstream):
    write_conversations([3, 2])
    CachingProvider(upstream, "big")
    (warning,) = collect("--samples", 2, prompts="p.jsonl", models=["big"]).json["warnings"]
    assert ("In 5 calls" in warning, "its other samples" in warning) == (True, True)
