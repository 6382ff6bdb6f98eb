"""The one function that prices tokens, against sums worked by hand and against genai-prices."""

import sys
from datetime import UTC, date, datetime, timedelta

import genai_prices
import numpy as np
import pytest
from genai_prices.data import providers

from router_heads.protocol.price_catalogue import catalogue_price, provider_called
from router_heads.protocol.prices import Price, TokenCounts, key_and_tier

DAY = date(2026, 12, 30)
NOON = datetime(2026, 12, 30, 12, tzinfo=UTC)
PRICE = Price(input=3, output=15, call=0.5, cached_input=0.3, cache_write=4, cache_write_hour=6, reasoning=20)
MILLIONS = TokenCounts(10e6, 3e6, cached=6e6, cache_write=3e6, cache_write_hour=1e6, reasoning=2e6)


def test_each_kind_of_token_has_its_own_price():
    assert PRICE.of(MILLIONS) == pytest.approx(0.5 + 1 * 3 + 6 * 0.3 + 2 * 4 + 1 * 6 + 1 * 15 + 2 * 20)


def test_a_part_without_a_price_costs_as_much_as_its_whole():
    assert Price(input=3, output=15).of(MILLIONS) == pytest.approx(10 * 3 + 3 * 15)
    assert Price(input=3, output=15, cache_write=4).of(MILLIONS) == pytest.approx(7 * 3 + 3 * 4 + 3 * 15)


def test_tokens_that_were_not_counted_have_an_unknown_cost_unless_they_are_free():
    assert PRICE.of(TokenCounts(1000, None)) is None
    assert Price(input=1000).of(TokenCounts(1000, None)) == 1


def test_a_tier_prices_the_whole_call_and_takes_what_it_lacks_from_the_tier_below():
    stated = {"input": 1, "output": 2, "input_above_2m": 100, "input_above_1000k": 10, "output_above_1000000": 20}
    price = Price.from_amounts({key_and_tier(name): amount for name, amount in stated.items()})
    inputs = np.array([1e6, 2e6, 3e6])
    expected = [1 + 2, 2 * 10 + 20, 3 * 100 + 20]
    assert [price.of(TokenCounts(count, 1e6)) for count in inputs] == pytest.approx(expected)
    assert price.of_counts(TokenCounts(inputs, np.full(3, 1e6), *np.zeros((4, 3)))) == pytest.approx(expected)


def test_the_caches_saving_is_the_cost_of_a_cold_call_less_that_of_the_warm_one():
    assert PRICE.cache_saving(TokenCounts(10e6, 0, cached=6e6)) == pytest.approx(6 * (3 - 0.3))
    assert PRICE.cache_saving(TokenCounts(10e6, 0, cached=6e6, cache_write=4e6)) == pytest.approx(6 * (4 - 0.3))
    assert PRICE.cache_saving(TokenCounts(10e6, 0, cached=6e6, cache_write=1e6)) == pytest.approx(6 * (4 - 0.3))
    assert Price(input=3).cache_saving(TokenCounts(10e6, 0, cached=6e6)) is None


def _random_usage(rng):
    inputs = int(10 ** rng.uniform(2, 6.1))
    outputs = int(rng.integers(1, 9000))
    cached, written, _ = map(int, rng.multinomial(inputs, rng.dirichlet(np.ones(3))))
    return TokenCounts(inputs, outputs, cached, written, int(rng.integers(written + 1)), int(rng.integers(outputs)))


def _librarys_cost(tokens, model, provider, moment=NOON, **more):
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.cache_write_hour,
        output_reasoning_tokens=tokens.reasoning,
    )
    found = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=moment, **more)
    return float(found.total_price)


@pytest.mark.slow
def test_every_price_of_the_catalogue_gives_the_librarys_own_costs():
    rng = np.random.default_rng(0)
    prices = {
        (provider.id, entry.id): price
        for provider in providers
        if provider_called(provider.id)
        for entry in provider.models
        if (price := catalogue_price(provider.id, entry.id, day=DAY)) and "time of day" not in price.source
    }
    assert len(prices) > 1000
    assert sum(bool(price.tiers) for price in prices.values()) > 50
    for (provider, model), price in prices.items():
        for _ in range(4 if price.tiers else 1):
            tokens = _random_usage(rng)
            assert price.of(tokens) == pytest.approx(_librarys_cost(tokens, model, provider), rel=1e-9), price.source


def test_a_price_that_changes_with_the_hour_is_taken_at_its_highest():
    tokens = _random_usage(np.random.default_rng(1))
    hours = [NOON + timedelta(hours=hours) for hours in range(-12, 12)]
    costs = [_librarys_cost(tokens, "deepseek-v4-pro", "deepseek", hour) for hour in hours]
    price = catalogue_price("deepseek", "deepseek-v4-pro", day=DAY)
    assert min(costs) < max(costs) == pytest.approx(price.of(tokens))
    assert "at the most expensive time of day" in price.source


def test_a_price_is_that_of_its_day_and_says_where_it_is_from():
    before, after = (catalogue_price("openai", "o3", day=date(2025, 6, day)) for day in (9, 10))
    assert (before.input, after.input) == (10, 2)
    assert after.source.startswith(f"openai/o3 in genai-prices {genai_prices.__version__} (data from 20")
    assert after.source.endswith("in force since 2025-06-10")


def test_a_service_tier_has_its_own_price_or_none():
    tokens = _random_usage(np.random.default_rng(2))
    flex = {"service_tier": "flex"}
    price = catalogue_price("openai", "gpt-5", settings=flex, day=DAY)
    assert price.of(tokens) == pytest.approx(_librarys_cost(tokens, "gpt-5", "openai", price_context=flex))
    assert price.input < catalogue_price("openai", "gpt-5", settings={"service_tier": "auto"}, day=DAY).input
    assert catalogue_price("openai", "gpt-5", settings={"service_tier": "platinum"}) is None


@pytest.mark.parametrize("model", ["whisper-1", "text-embedding-3-small", "my-own-model"])
def test_a_model_without_both_prices_of_tokens_is_unknown_and_not_free(model):
    assert catalogue_price("openai", model) is None


def test_there_is_no_price_without_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert catalogue_price("openai", "gpt-4o") is None
