"""Import prices caches, reasoning and tiers, believes a bill first, and takes known prices from the catalogue."""

import json
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import genai_prices
import numpy as np
import pandas as pd
import pytest

from router_heads import ImportSettings, InputError
from router_heads.data.catalog import find_pool
from router_heads.data.importing import costs
from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.joining import join
from router_heads.data.importing.pool import pool_models
from router_heads.data.importing.price_list import PriceList
from router_heads.data.importing.usage import read_usage
from router_heads.protocol.prices import Price, TokenCounts
from tests.support.logs import all_rows, imported, write_lines

CASES = Path(__file__).parent / "cases"
# For one token: 1 of input, 10 of output, 0.1 from the cache and 2 into it.
AMOUNTS = {"input": 1e6, "output": 10e6, "cached_input": 0.1e6, "cache_write": 2e6}
PRICES = {"a": AMOUNTS, "b": AMOUNTS}
HAIKU = "claude-haiku-4-5"  # 1 USD for a million tokens of input, and 5 for output


def _log(models=("a", "b"), **columns):
    """Each call costs 2,000 at `AMOUNTS`."""
    rows = [
        {"id": row, "prompt": f"Question {row}", "model": model, "correct": (row + at) % 2}
        for at, model in enumerate(models)
        for row in range(20)
    ]
    return pd.DataFrame(rows).assign(**{"input_tokens": 1000, "output_tokens": 100} | columns)


def _long(logs, settings):
    sources = logs if isinstance(logs, list) else [logs]
    return join(pool_models(read_logs(sources, settings), settings), None, [], settings)


def _read(logs, **flags):
    """Return each model's costs, and all that import says of them."""
    settings = ImportSettings(pool=True, **flags)
    long = _long(logs, settings)
    return costs.read_costs(long, settings), " ".join([*long.notes, *long.warnings])


def _means(model_costs):
    return [pytest.approx(np.nanmean(cost.values)) if cost else None for cost in model_costs]


def test_a_table_of_prices_has_caches_reasoning_and_tiers():
    Path("prices.csv").write_text(
        "Model,Input,Output,Cached input,Cache write,Cache write hour,Reasoning,Input above 200k,output_above_200k\n"
        "a,3,15,0.3,3.75,6,20,6,22.5\nb,1,2,,,,yes,,\n"
    )
    prices = PriceList("prices.csv")
    parts = {"cached_input": 0.3, "cache_write": 3.75, "cache_write_hour": 6, "reasoning": 20}
    assert prices.price(["a"]) == Price(3, 15, **parts, tiers=((200_000, Price(6, 22.5, **parts)),))
    assert prices.price(["b"]) == Price(1, 2)


def test_litellms_names_and_both_its_forms_of_tiers_are_read(caplog):
    named = {"input_cost_per_token": 1, "output_cost_per_token": 10, "output_cost_per_reasoning_token": 20}
    named |= {"cache_read_input_token_cost": 0.1, "cache_creation_input_token_cost": 2}
    named |= {"cache_creation_input_token_cost_above_1hr": 3, "input_cost_per_token_priority": 99}
    named |= {"input_cost_per_token_above_1k_tokens": 5, "cache_creation_input_token_cost_above_1hr_above_1k_tokens": 7}
    ranges = [
        {"input_cost_per_token": 1, "output_cost_per_token": 10, "range": [0, 1000.0]},
        {"input_cost_per_token": 5, "output_cost_per_token": 50, "range": [1000.0, 9000]},
    ]
    prices = PriceList({"named": named, "ranged": {"tiered_pricing": ranges}})
    short, long = (TokenCounts(inputs, 10, 100, 20, 10, 4) for inputs in (1000, 1120))
    assert prices.price(["named"]).of(short) == pytest.approx(880 + 10 + 20 + 30 + 60 + 80)
    assert prices.price(["named"]).of(long) == pytest.approx(5000 + 10 + 20 + 70 + 60 + 80)
    assert [prices.price(["ranged"]).of(tokens) for tokens in (short, long)] == pytest.approx([1100, 5600 + 500])
    assert not caplog.messages


def test_litellms_own_file_agrees_with_the_catalogue_on_a_long_cached_call():
    package = find_spec("litellm") or pytest.skip("LiteLLM is not installed")
    prices = PriceList(Path(package.origin).with_name("model_prices_and_context_window_backup.json"))
    usage = genai_prices.Usage(input_tokens=300_000, cache_read_tokens=250_000, output_tokens=900)
    day = datetime(2026, 12, 30)
    expected = genai_prices.calc_price(usage, "gpt-5.4", provider_id="openai", genai_request_timestamp=day).total_price
    assert prices.price(["gpt-5.4"]).of(TokenCounts(300_000, 900, 250_000)) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    "more", [{"citation_cost_per_token": 20}, {"thinking": 20e6}, {"tiered_pricing": [{"output_cost_per_token": 20}]}]
)
def test_a_higher_price_that_cannot_be_applied_is_warned_of_once(more, caplog):
    prices = PriceList({"a": AMOUNTS | more})
    assert prices.price(["a"]) == prices.price(["a"]) == Price(**AMOUNTS)
    assert [f"does not apply: '{next(iter(more))}'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("model,input,output,cached_input\na,1,2,cheap\n", "row 2, column 'cached_input': 'cheap' is not"),
        ("model,input,output,input_above_200k\na,1,2,-3\n", "'input_above_200k': '-3' is a negative"),
        ("model,call,cached_input\na,1,2\n", "no input and no output price"),
        ("model,input,output,cached_input\na,1,2,0.1\na,1,2,0.5\n", "several entries that could price 'a': 'a', 'a'"),
    ],
)
def test_a_mistake_in_a_price_list_is_named(table, words):
    Path("prices.csv").write_text(table)
    with pytest.raises(InputError, match=words):
        PriceList("prices.csv").price(["a"])


def test_a_long_table_may_mix_openais_names_and_anthropics():
    openai = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details.cached_tokens": 900}
    anthropic = {"input_tokens": 50, "output_tokens": 100, "cache_read_input_tokens": 900}
    anthropic["cache_creation_input_tokens"] = 50
    log = _log().drop(columns=["input_tokens", "output_tokens"])
    model_costs, said = _read(pd.concat([log[:20].assign(**openai), log[20:].assign(**anthropic)]), prices=PRICES)
    assert (_means(model_costs), said) == ([100 + 90 + 1000, 50 + 90 + 100 + 1000], "")
    assert [cost.cache_savings[0] for cost in model_costs] == pytest.approx([900 * 0.9, 900 * 1.9])


def test_a_wide_table_has_each_models_cached_tokens():
    log = _log()[:20].drop(columns=["model", "input_tokens", "output_tokens"]).rename(columns={"correct": "a_correct"})
    log = log.assign(b_correct=1 - log["a_correct"], a_cached_tokens=1000)
    log = log.assign(a_input_tokens=1000, a_output_tokens=100, b_prompt_tokens=1000, b_completion_tokens=100)
    model_costs, _ = _read(log, prices=PRICES)
    assert (_means(model_costs), model_costs[1].cache_savings) == ([1100, 2000], None)


def test_cached_tokens_without_a_price_cost_the_full_input_price_with_a_warning():
    log = _log(cached_tokens=[800, 0] * 20)
    model_costs, said = _read(log, prices={"a": {"input": 1e6, "output": 10e6}, "b": AMOUNTS})
    assert _means(model_costs) == [2000, 2000 - 400 * 0.9]
    assert said.count("overstated") == said.count("40% of the input tokens of 'a'") == 1
    np.testing.assert_array_equal(model_costs[0].cache_savings[:2], [np.nan, 0])


def test_a_log_whose_cached_tokens_exceed_its_input_counts_them_beside_it():
    model_costs, said = _read(_log(cached_tokens=[5000, 500] * 10 + [500] * 20), prices=PRICES)
    assert _means(model_costs) == [2000 + 275, 2000 - 450]
    assert "'a' has rows with more cached tokens than 'input_tokens'" in said


def test_a_tier_is_not_applied_silently_to_what_may_be_a_whole_run():
    prices = PRICES | {"a": AMOUNTS | {"input_above_999": 2e6}}
    model_costs, said = _read(_log(), prices=prices)
    assert _means(model_costs) == [3000, 2000]
    assert "20 rows of 'a' have more than 999 input tokens" in said
    assert _read(_log(answer_log=1), prices=prices)[1] == ""


@pytest.mark.parametrize(("bill", "is_warned"), [(1820, False), (1810, True), (2220, False), (2230, True)])
def test_a_bill_is_believed_and_a_gap_of_over_a_tenth_is_told(bill, is_warned):
    model_costs, said = _read(_log(cost=bill), prices=PRICES)
    assert (_means(model_costs), "--reprice" in said) == ([bill, bill], is_warned)
    model_costs, said = _read(_log(cost=bill), prices=PRICES, reprice=True)
    assert (_means(model_costs), said) == ([2000, 2000], "")


def test_a_pair_believes_a_bill_too():
    pair = imported(_log(cost=[None] + [1900] * 39), small="a", large="b", prices=PRICES)
    assert (sorted(set(all_rows()["small_cost"])), list(pair["costs"])) == ([1900, 2000], ["USD"])


def test_the_list_fills_the_rows_with_no_bill_or_one_of_0():
    model_costs, said = _read(_log(cost=[None, 0, 1900, 1900] * 10), prices=PRICES)
    assert model_costs[0].values[:4].tolist() == [2000, 2000, 1900, 1900]
    assert "The cost of 10 rows of 'a' comes from the price list" in said
    assert "unit" not in said


def test_a_bill_needs_no_tokens_and_reprice_needs_a_list():
    assert _means(_read(_log(cost=3).drop(columns="input_tokens"), prices=PRICES)[0]) == [3, 3]
    with pytest.raises(InputError, match="--prices"):
        _read(_log(cost=3), reprice=True)


def test_a_cost_that_we_computed_is_no_bill():
    log = _log(answer_log=1, cost=7.0, cost_unit="USD", cached_tokens=1000, cache_saving=3.0)
    assert _means(_read(log, prices=PRICES)[0]) == [1100, 1100]
    billed, _ = _read(log.assign(cost_is_billed=[True, None] * 20), prices=PRICES)
    assert (billed[0].values[:2].tolist(), billed[0].cache_savings[:2].tolist()) == ([7, 1100], [3, 900])
    unlisted, _ = _read(log)
    assert (_means(unlisted), unlisted[0].cache_savings[0]) == ([7, 7], 3)


def test_openrouters_and_litellms_bills_are_in_usd_but_a_fee_is_no_bill():
    usage = [{"cost": 1900, "is_byok": False}, {"cost": 5, "is_byok": True}] * 20
    model_costs, _ = _read(_log(usage=usage), prices=PRICES)
    assert model_costs[0].values[:2].tolist() == [1900, 2000]
    model_costs, _ = _read(_log(spend=4, call_type="acompletion"))
    assert (_means(model_costs), model_costs[0].unit) == ([4, 4], "USD")
    assert _read(_log(spend=4))[0] == [None, None]


def test_units_are_never_mixed_silently():
    assert "'b' name no unit" in _read(_log(cost=[None] * 20 + [3] * 20), prices={"a": AMOUNTS})[1]
    assert "'a' name no unit" in _read(_log(cost=[None, 3] * 20), prices=PRICES)[1]
    model_costs, said = _read(_log(cost_usd=3), prices=PRICES, cost_unit="EUR")
    assert (_means(model_costs), "are in USD and the price list is in EUR" in said) == ([2000, 2000], True)
    assert "'a' in EUR, 'b' in USD" in _read(_log(cost_usd=3), prices={"a": AMOUNTS}, cost_unit="EUR")[1]


@pytest.mark.parametrize(
    ("model", "columns", "cost"),
    [
        (f"anthropic/{HAIKU}", {}, 0.0015),
        (f"anthropic:messages:{HAIKU}", {}, 0.0015),
        (HAIKU, {"provider": "Anthropic"}, 0.0015),
        ("gpt-4o-mini", {"provider": "openai"}, 0.00021),
        ("gpt-4o-mini", {"custom_llm_provider": "openai", "api_base": "https://api.openai.com/v1"}, 0.00021),
        (HAIKU, {}, None),
        ("openai/gpt-oss-120b", {}, None),
        ("google/gemini-2.5-pro", {}, None),
        ("gpt-4o-mini", {"custom_llm_provider": "openai"}, None),
        (f"anthropic/{HAIKU}", {"provider": "vllm"}, None),
        (HAIKU, {"provider": ["anthropic", "bedrock"] * 20}, None),
        ("gpt-4o-mini", {"provider": "openai", "api_base": "http://localhost:8000/v1"}, None),
    ],
)
def test_the_catalogue_prices_a_model_only_where_the_log_names_its_provider(model, columns, cost):
    model_costs, said = _read(_log([model, "own"], **columns))
    assert _means(model_costs) == [cost, None]
    assert (f"in genai-prices {genai_prices.__version__}" in said) == (cost is not None)


def test_the_catalogue_comes_last_and_only_beside_costs_in_usd():
    models = [f"anthropic/{HAIKU}", "b"]
    assert _means(_read(_log(models), prices={"b": AMOUNTS})[0]) == [0.0015, 2000]
    assert _means(_read(_log(models), prices={HAIKU: AMOUNTS, "b": AMOUNTS})[0]) == [2000, 2000]
    assert _means(_read(_log(models, cost=3))[0]) == [3, 3]
    partly = _log(models, cost=[None] * 20 + [3] * 20)
    model_costs, said = _read(partly)
    assert np.isnan(model_costs[0].values).all()
    assert "--cost-unit USD" in said
    assert _means(_read(partly, cost_unit="USD")[0]) == [0.0015, 3]
    assert _read(_log(models), cost_unit="seconds")[0] == [None, None]


def test_a_repeated_import_keeps_its_costs_when_the_catalogue_has_changed(monkeypatch):
    log = _log([f"anthropic/{HAIKU}", "xai/grok-4"])
    first = imported(log, pool=True)
    with pytest.raises(InputError, match="holds other data"):
        imported(log.assign(input_tokens=5), pool=True, force=False)
    monkeypatch.setattr(costs, "catalogue_price", lambda *_: Price(9, 9, source="entry in genai-prices 9.0"))
    again = imported(log, pool=True, force=False)
    assert (again["results"], "now has different prices" in again["warnings"][-1]) == (first["results"], True)
    with pytest.raises(InputError, match="holds other data"):
        imported(log.assign(correct=1 - log["correct"]), pool=True, force=False)


@pytest.mark.parametrize("flags", [{}, {"prices": PRICES}, {"prices": PRICES, "reprice": True}])
def test_a_replayed_log_has_the_costs_that_import_gives_it(flags):
    log = _log(["a", f"anthropic/{HAIKU}"], cost_usd=[None, 7] * 10 + [None] * 20, cached_tokens=500)
    settings = ImportSettings(pool=True, **flags)
    long = _long(log, settings)
    for model, table, cost in zip(long.models, long.tables, costs.read_costs(long, settings), strict=True):
        np.testing.assert_array_equal(costs.row_costs(model, table, settings, None), cost.values)


def _inspect_log(model, task, usages):
    samples = [
        {"id": row, "epoch": epoch, "input": f"Question {row} of {task}", "model_usage": {model: usage}}
        | {"scores": {"match": {"value": "CI"[row % 2]}}}
        for row in range(20)
        for epoch, usage in enumerate(usages)
    ]
    path = Path(f"{model}_{task}.json")
    path.write_text(json.dumps({"status": "success", "eval": {"task": task, "model": model}, "samples": samples}))
    return path


def test_inspects_cache_is_counted_once_over_all_epochs_and_tasks():
    cold = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    included = cold | {"input_tokens_cache_read": 500}
    beside = included | {"input_tokens": 500}
    logs = [_inspect_log(model, "first", [cold]) for model in "ab"]
    logs += [_inspect_log("a", "second", [cold, included]), _inspect_log("b", "second", [beside])]
    assert _means(_read(logs, prices=PRICES)[0]) == [2000 - 450 / 4, 2000 - 450 / 2]


def test_a_batchs_cached_and_reasoning_tokens_are_read():
    usage = {"prompt_tokens": 1000, "completion_tokens": 60, "total_tokens": 1100}
    usage["prompt_tokens_details"] = {"cached_tokens": 500}
    for model in "ab":
        body = {"model": model, "choices": [{"message": {"content": "4"}, "finish_reason": "stop"}], "usage": usage}
        lines = [
            {"custom_id": str(row), "correct": row % 2, "response": {"status_code": 200, "body": body}}
            for row in range(20)
        ]
        write_lines(Path(f"{model}.jsonl"), lines)
    long = _long([Path("a.jsonl"), Path("b.jsonl")], ImportSettings(pool=True))
    counts = {name: values[0] for name, values in read_usage(long.models[0], long.tables[0]).counts.items()}
    assert counts == {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 500, "reasoning_tokens": 40}


def test_a_batch_whose_replies_name_no_model_is_named_after_its_file():
    body = {"model": "", "choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]}
    for model in "ab":
        lines = [
            {"custom_id": str(row), "correct": row % 2, "response": {"status_code": 200, "body": body}}
            for row in range(20)
        ]
        write_lines(Path(f"{model}.jsonl"), lines)
    long = _long([Path("a.jsonl"), Path("b.jsonl")], ImportSettings(pool=True))
    assert [model.name for model in long.models] == ["a", "b"]


@pytest.mark.parametrize(
    ("columns", "settings", "words"),
    [
        ({"input_tokens": -1}, {}, "is a negative count of tokens"),
        ({"cost": -1}, {}, "is a negative cost"),
        ({"took_ms": -1}, {"seconds": "took_ms"}, "is not a number of milliseconds"),
        ({"took": -1}, {"seconds": "took"}, "is not a number of seconds"),
    ],
)
def test_a_negative_amount_is_refused_as_what_it_is(columns, settings, words):
    with pytest.raises(InputError, match=words):
        imported(_log(**columns), pool=True, **settings)


def test_a_pool_without_a_split_is_not_called_a_pair():
    imported(_log(), pool=True)
    with pytest.raises(InputError, match=r"^'p' has no calibration rows"):
        _ = find_pool("p").calibration


def test_promptfoos_details_give_the_providers_cache():
    rows = json.loads((CASES / "promptfoo_written/results.json").read_text())["results"]["results"]
    for row in rows:
        details = {"cacheReadInputTokens": 500, "cacheCreationInputTokens": 100}
        row["response"]["tokenUsage"] = {"prompt": 1000, "completion": 100, "completionDetails": details}
        row["tokenUsage"] = {}
    write_lines(Path("results.jsonl"), rows)
    model_costs, _ = _read(Path("results.jsonl"), prices={"tiny": AMOUNTS, "grand": AMOUNTS}, reprice=True)
    assert _means(model_costs) == [400 + 50 + 200 + 1000] * 2
