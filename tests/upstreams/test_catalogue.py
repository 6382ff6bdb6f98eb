"""Which price an upstream gets. No test here makes a request: the URLs are only read."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

from router_heads import InputError
from router_heads.protocol.prices import Price, TokenCounts
from router_heads.traffic.collecting.pricing import listed_prices, with_prices
from router_heads.traffic.upstreams.catalogue import with_catalogue_prices
from router_heads.traffic.upstreams.config import Upstream, read_upstreams

OPENAI = "https://api.openai.com/v1"


def _upstreams(url=OPENAI, **models):
    return {name: Upstream(name, url, timeout=1, model=model) for name, model in models.items()}


@pytest.mark.parametrize(
    ("url", "model", "entry", "amounts"),
    [
        (OPENAI, "gpt-4o-mini-2024-07-18", "openai/gpt-4o-mini", (0.15, 0.6)),
        ("https://API.OpenAI.com:443/v1/chat/completions", "gpt-4o-mini", "openai/gpt-4o-mini", (0.15, 0.6)),
        ("https://shop.openai.azure.com/openai/v1", "gpt-4o-mini", "azure/gpt-4o-mini", (0.15, 0.6)),
        ("https://api.anthropic.com/v1", "claude-haiku-4-5", "anthropic/claude-haiku-4-5", (1, 5)),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "models/gemini-1.5-pro", "google/", (1.25, 5)),
    ],
)
def test_a_known_model_at_a_known_host_gets_its_price(url, model, entry, amounts):
    price = with_catalogue_prices(_upstreams(url, option=model))["option"].price
    assert (price.input, price.output) == amounts
    assert price.source.startswith(entry)


@pytest.mark.parametrize(
    "url",
    [
        "http://localhost:8080/v1",
        "https://api.openai.com.example.org/v1",
        "https://my-api.openai.com/v1",
        "https://example.org/api.openai.com/v1",
        "https://shop.openai.azure.com.example.org/v1",
        "https://gateway.azure-api.net/v1",
        "https://shop--vllm.modal.run/v1",
    ],
)
def test_a_model_of_the_same_name_at_any_other_host_gets_none(url):
    upstreams = _upstreams(url, first="gpt-4o-mini", second="gpt-oss-120b", third="openai/gpt-oss-120b")
    assert with_catalogue_prices(upstreams) == upstreams


def test_the_small_install_needs_neither_the_library_nor_pandas():
    script = f"""
import sys
sys.modules.update(genai_prices=None, pandas=None)
from router_heads.traffic.upstreams.catalogue import Upstream, with_catalogue_prices
upstreams = {{"gpt-4o": Upstream("gpt-4o", "{OPENAI}", 1)}}
assert with_catalogue_prices(upstreams) == upstreams
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_config_goes_before_the_list_and_the_list_before_the_catalogue(caplog):
    Path("prices.csv").write_text("model,input,output,cached_input\nconfigured,7,7,\nlisted,8,8,1\n")
    upstreams = _upstreams(listed="gpt-4o-mini", known="gpt-4o-mini")
    upstreams["configured"] = Upstream("configured", OPENAI, 1, model="gpt-4o-mini", price=Price(call=0))
    with caplog.at_level(logging.INFO, "router_heads"):
        priced = with_prices(upstreams, Path("prices.csv"))
    assert priced["configured"].price == Price(call=0)
    assert priced["listed"].price == Price(input=8, output=8, cached_input=1)
    assert caplog.messages == [f"'known' takes the price of {priced['known'].price.source}."]
    assert with_prices(upstreams, None)["listed"].price.input == 0.15
    assert listed_prices({"listed": "x", "known": "gpt-4o-mini"}, Path("prices.csv")).keys() == {"listed"}


def test_a_model_that_neither_a_given_list_nor_the_catalogue_has_is_refused():
    Path("prices.csv").write_text("model,call\nother,1\n")
    assert with_prices(_upstreams(own="mine"), None)["own"].price is None
    with pytest.raises(InputError, match="no price for 'own'"):
        with_prices(_upstreams(own="mine"), Path("prices.csv"))


def test_a_configs_price_has_caches_reasoning_and_tiers():
    price = "{input: 2, output: 4, cached_input: 1, cache_write: 3, reasoning: 5, input_above_2m: 10}"
    Path("c.yaml").write_text(f"upstreams: {{big: {{url: 'http://localhost:1', price: {price}}}}}")
    price = read_upstreams([], Path("c.yaml"), timeout=1)["big"].price
    assert price.of(TokenCounts(2e6, 2e6, cached=1e6, reasoning=1e6)) == pytest.approx(2 + 1 + 4 + 5)
    assert price.of(TokenCounts(3e6, 0, cached=1e6, cache_write=1e6)) == pytest.approx(10 + 1 + 3)
