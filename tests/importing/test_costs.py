"""A cost that is unknown is never 0, and a model is priced by its own vendor's entry."""

import copy
import json
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from router_heads import InputError, inspect_pair
from tests.plans.pools import pool_log
from tests.support.logs import all_rows, imported, write_lines

CASES = Path(__file__).parent / "cases"


def _log(*models, **columns):
    rows = [
        {"id": row, "prompt": f"Question {row}", "model": model, "correct": (row + at) % 2}
        for at, model in enumerate(models)
        for row in range(20)
    ]
    return pd.DataFrame(rows).assign(**{"input_tokens": 1000, "output_tokens": 100} | columns)


def _costs(log, prices, **settings):
    if isinstance(prices, str):
        Path("prices.csv").write_text(prices)
        prices = "prices.csv"
    return [model["cost"] for model in imported(log, pool=True, prices=prices, **settings)["results"].values()]


@pytest.mark.parametrize(
    ("prices", "words"),
    [
        ("model,input,completion\na,1,2\nb,1,2\n", "'a' has no output price.*'completion'"),
        ("model,prompt,output\na,1,2\nb,1,2\n", "'a' has no input price.*'prompt'"),
        ("model,input,output\na,1,2\nb,1,\n", "row 3: 'b' has no output price"),
        ("model,input,output,call\na,1,2,\nb,n/a,2,0.5\n", "'b' has no input price"),
        ("model,price in,price out,call\na,1,2,0\nb,1,2,0\n", "no input and no output price.*'price out'"),
        ({"a": {"input": 1, "output_price": 2}, "b": {"call": 1}}, "no output price.*'output_price'"),
    ],
)
def test_a_price_list_that_leaves_tokens_without_a_price_is_refused(prices, words):
    with pytest.raises(InputError, match=words):
        _costs(_log("a", "b"), prices)


def test_zero_a_price_for_the_call_alone_and_blanks_of_unused_models_are_valid():
    prices = "model,input,output,call,max output tokens\na,1000,0,,9\nb,,,0.5,9\nunused,1,,,9\n"
    assert _costs(_log("a", "b"), prices) == [1, 0.5]


@pytest.mark.parametrize("prefix", ["", "usage."])
def test_reasoning_tokens_that_stand_only_in_the_total_are_priced_as_output(prefix):
    log = _log("a", "b", total_tokens=[3100] * 20 + [1100] * 10 + [None] * 10)
    names = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens", "total_tokens": "total_tokens"}
    log = log.rename(columns={name: prefix + spelling for name, spelling in names.items()})
    assert _costs(log, "model,input,output\na,1000,10000\nb,1000,10000\n") == pytest.approx([22, 2])


@pytest.mark.parametrize("prices", [None, "model,input,output\na,1000,0\nb,1000,0\n"])
def test_a_row_with_no_tokens_at_all_has_an_unknown_cost(prices):
    log = _log("a", "b", cost=1.0)
    log.loc[:9, ["input_tokens", "output_tokens", "cost"]] = 0
    assert _costs(log, prices) == [1, 1]


def _litellm(provider, price):
    return {"litellm_provider": provider, "input_cost_per_token": price / 1000, "output_cost_per_token": 0}


CATALOGUE = {
    "mini": _litellm("openai", 1),
    "azure/mini": _litellm("azure", 2),
    "azure/eu/mini": _litellm("azure", 3),
    "replicate/openai/mini": _litellm("replicate", 4),
    "flash": _litellm("vertex_ai-language-models", 5),
    "gemini/flash": _litellm("gemini", 6),
    "ollama/llama3.1": _litellm("ollama", 0),
    "groq/openai/oss": _litellm("groq", 7),
    "together_ai/openai/oss": _litellm("together_ai", 8),
    "reseller/rare": _litellm("reseller", 9),
}


def test_a_name_takes_its_exact_entry_or_that_of_its_own_vendor():
    expected = {"mini": 1, "openai/mini": 1, "openai:chat:mini-2024-07-18": 1, "azure:mini": 2, "azure/eu/mini": 3}
    expected |= {"vertex_ai/flash": 5, "google/flash": 6, "ollama/llama3.1": 0, "together/openai/oss": 8}
    assert _costs(_log(*expected), CATALOGUE) == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(
    ("model", "prices", "candidate"),
    [
        ("llama3.1", CATALOGUE, "ollama/llama3.1"),
        ("llama3.1", {name: CATALOGUE[name] for name in ("mini", "ollama/llama3.1")}, "ollama/llama3.1"),
        ("groq/llama3.1", CATALOGUE, "ollama/llama3.1"),
        ("rare", CATALOGUE, "reseller/rare"),
        ("groq/flash", CATALOGUE, "gemini/flash"),
        ("azure/large", {"mini": {"call": 1}, "openai/large": {"call": 1}}, "openai/large"),
    ],
)
def test_a_name_never_takes_another_vendors_price(model, prices, candidate):
    with pytest.raises(InputError, match=f"no price for '{model}', only for.*'{candidate}'"):
        _costs(_log("mini", model), prices)


def test_a_name_that_several_vendors_sell_is_refused_with_them():
    with pytest.raises(InputError, match="'openai/oss': 'groq/openai/oss', 'together_ai/openai/oss'"):
        _costs(_log("mini", "openai/oss", cost=1), CATALOGUE)


def test_a_list_of_ones_own_models_may_add_the_vendor_and_import_says_so():
    pool = imported(_log("a", "b"), pool=True, prices={"ollama/a": {"call": 0}, "b": {"call": 1}})
    assert [model["cost"] for model in pool["results"].values()] == [0, 1]
    assert "'a' takes the price of 'ollama/a'." in pool["notes"]


def test_litellms_own_file_prices_openai_and_not_a_bare_llama():
    package = find_spec("litellm") or pytest.skip("LiteLLM is not installed")
    file = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    entry = json.loads(file.read_text())["gpt-4o-mini"]
    cost = 1000 * entry["input_cost_per_token"] + 100 * entry["output_cost_per_token"]
    assert _costs(_log("openai/gpt-4o-mini", "ollama/llama3.1"), file) == pytest.approx([cost, 0])
    with pytest.raises(InputError, match="ollama/llama3.1"):
        _costs(_log("gpt-4o-mini", "llama3.1"), file)


def _promptfoo_rows(is_cached):
    """As promptfoo writes a cached reply of OpenAI: a cost of 0, and only a total of tokens."""
    rows = json.loads((CASES / "promptfoo_written/results.json").read_text())["results"]["results"]
    for row in filter(is_cached, rows):
        row["cost"] = 0
        row["response"] |= {"cost": 0, "cached": True, "tokenUsage": {"cached": 9, "total": 9}}
        row["tokenUsage"] |= {"prompt": 0, "completion": 0, "cached": 9}
    return rows


def test_promptfoos_cached_replies_do_not_lower_a_models_cost():
    write_lines(Path("fresh.jsonl"), _promptfoo_rows(lambda row: False))
    write_lines(Path("cached.jsonl"), _promptfoo_rows(lambda row: row["testIdx"] % 2))
    assert _costs("cached.jsonl", None) == pytest.approx([0.001, 0.01])
    prices = "model,input,output\ntiny,1,2\ngrand,10,20\n"
    assert _costs("cached.jsonl", prices) == pytest.approx(_costs("fresh.jsonl", prices))
    pair = imported("cached.jsonl", small="tiny", large="grand", drop_bad_rows=True)
    assert all_rows()["large_cost"].tolist() == pytest.approx([0.01] * pair["rows"])
    assert any("their mean is used" in warning for warning in pair["warnings"])


def test_a_cached_repeat_does_not_halve_the_cost_of_its_test():
    again = [row | {"testIdx": row["testIdx"] + 8} for row in _promptfoo_rows(lambda row: True)]
    write_lines(Path("results.jsonl"), _promptfoo_rows(lambda row: False) + again)
    assert _costs("results.jsonl", None) == pytest.approx([0.001, 0.01])


def test_a_model_whose_replies_were_all_cached_or_unpriced_has_no_cost():
    rows = _promptfoo_rows(lambda row: row["provider"]["label"] == "tiny")
    unpriced = copy.deepcopy(rows)
    for row in unpriced:
        row["cost"] = 0
        row["response"].pop("cost", None)
    write_lines(Path("cached.jsonl"), rows)
    write_lines(Path("unpriced.jsonl"), unpriced)
    assert _costs("cached.jsonl", None) == [None, pytest.approx(0.01)]
    assert _costs("unpriced.jsonl", None) == [None, None]
    pair = imported("cached.jsonl", small="tiny", large="grand", drop_bad_rows=True)
    assert "large_cost" not in all_rows()
    assert any("--small-cost" in warning for warning in pair["warnings"])


def test_routerarenas_cost_of_zero_is_unknown():
    rows = [
        {"global_index": row, "question": f"Question {row}", "llm_selected": model}
        | {"evaluation_result": {"score": row % 2, "inference_cost": cost if row % 3 else 0.0}}
        for model, cost in (("a", 1), ("b", 2))
        for row in range(20)
    ]
    write_lines(Path("results.jsonl"), rows)
    assert _costs("results.jsonl", None) == [1, 2]


def test_inspects_empty_usage_is_unknown_and_its_total_holds_the_reasoning():
    for model in ("a", "b"):
        usages = [
            {"input_tokens": 10, "output_tokens": 5, "total_tokens": 100},
            {"input_tokens": 0, "output_tokens": 0},
        ]
        samples = [
            {"id": row, "input": f"Question {row}", "scores": {"match": {"value": "CI"[row % 2]}}}
            | {"model_usage": {model: usages[row % 3 == 0]}}
            for row in range(20)
        ]
        log = {"status": "success", "eval": {"task": "sums", "model": model}, "samples": samples}
        Path(f"{model}.json").write_text(json.dumps(log))
    assert _costs(["a.json", "b.json"], "model,input,output\na,1e6,1e6\nb,0,1e6\n") == [100, 90]


def test_a_cost_of_0_without_counts_is_unknown_where_the_models_other_calls_cost_something():
    log = _log("a", "b", cost=1.0).astype({"input_tokens": float, "output_tokens": float})
    log.loc[:9, ["input_tokens", "output_tokens", "cost"]] = [None, None, 0]
    assert _costs(log, None) == [1, 1]


def test_an_answer_with_text_and_0_output_tokens_has_an_unknown_cost():
    log = _log("a", "b", response="Paris")
    log.loc[:9, "output_tokens"] = 0
    assert _costs(log, "model,input,output\na,0,10000\nb,0,10000\n") == pytest.approx([1, 1])


def test_a_pools_pair_has_no_costs_where_its_small_model_has_none():
    log = pool_log("two stages", 60)
    imported(log.assign(cost=log["cost"].mask(log["model"] == "tiny")), pool=True)
    assert inspect_pair("p+tiny+big")["costs"] == {}
