"""Each provider's usage gives the same counts, whether a reply has it or a log."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.models import ModelLog
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.usage import read_usage
from router_heads.protocol.prices import TOKEN_COLUMNS, TokenCounts
from router_heads.wire import chat
from tests.support.logs import write_lines

CHAT = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
ANTHROPIC_CACHE = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}
HOUR = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}
# Each call has 1,000 tokens of input and 50 of output. Beside its usage are the parts of those.
OF_CHATS = {
    "OpenAI": (
        CHAT | {"prompt_tokens_details": {"cached_tokens": 600}, "completion_tokens_details": {"reasoning_tokens": 30}},
        {"cached": 600, "reasoning": 30},
    ),
    "OpenRouter": (
        CHAT | {"prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300}, "cost": 0.1},
        {"cached": 600, "cache_write": 300},
    ),
    "DeepSeek": (CHAT | {"prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400}, {"cached": 600}),
    "Gemini's compatible endpoint": (CHAT | {"completion_tokens": 20}, {"reasoning": 30}),
    "xAI": (
        CHAT | {"completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 30}},
        {"reasoning": 30},
    ),
    "xAI without a total": (
        {"prompt_tokens": 1000, "completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 30}},
        {"reasoning": 30},
    ),
    "LiteLLM before Anthropic": (
        CHAT
        | ANTHROPIC_CACHE
        | {"prompt_tokens_details": {"cached_tokens": 600, "cache_creation_token_details": HOUR}},
        {"cached": 600, "cache_write": 300, "cache_write_hour": 100},
    ),
    "a gateway that leaves the cache out of the input": (
        CHAT | ANTHROPIC_CACHE | {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 0}},
        {"cached": 600, "cache_write": 300},
    ),
    "Moonshot": (CHAT | {"cached_tokens": 600}, {"cached": 600}),
    "a server with no details": (CHAT | {"prompt_tokens_details": None}, {}),
}
OF_OTHER_PROTOCOLS = {
    "Responses": (
        {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
        | {"input_tokens_details": {"cached_tokens": 600}, "output_tokens_details": {"reasoning_tokens": 30}},
        {"cached": 600, "reasoning": 30},
    ),
    "Anthropic": (
        {"input_tokens": 100, "output_tokens": 50, "cache_creation": HOUR} | ANTHROPIC_CACHE,
        {"cached": 600, "cache_write": 300, "cache_write_hour": 100},
    ),
    "Gemini": (
        {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "cachedContentTokenCount": 600}
        | {"candidatesTokenCount": 20, "thoughtsTokenCount": 30, "totalTokenCount": 1050},
        {"cached": 600, "reasoning": 30},
    ),
    "Gemini's Python client": (
        {"prompt_token_count": 1000, "candidates_token_count": None, "thoughts_token_count": 50},
        {"reasoning": 50},
    ),
    "our own": (
        dict(zip(TOKEN_COLUMNS, (1000, 50, 600, 300, 100, 30), strict=True)),
        {"cached": 600, "cache_write": 300, "cache_write_hour": 100, "reasoning": 30},
    ),
}
USAGES = OF_CHATS | OF_OTHER_PROTOCOLS


@pytest.mark.parametrize("provider", OF_CHATS)
def test_a_replys_usage_gives_the_billed_counts(provider):
    usage, parts = OF_CHATS[provider]
    assert chat.token_counts(chat.billed_usage(usage, has_output=True)) == TokenCounts(1000, 50, **parts)


def _write_columns(rows):
    write_lines(Path("log.jsonl"), [{"id": row["id"]} | row["usage"] for row in rows])
    return "log.jsonl"


def _write_objects(rows):
    write_lines(Path("log.jsonl"), rows)
    return "log.jsonl"


def _write_json_cells(rows):
    pd.DataFrame(rows).assign(usage=[json.dumps(row["usage"]) for row in rows]).to_csv("log.csv", index=False)
    return "log.csv"


def _write_parquet(rows):
    pd.DataFrame(rows).to_parquet("log.parquet")
    return "log.parquet"


@pytest.mark.parametrize("write", [_write_columns, _write_objects, _write_json_cells, _write_parquet, pd.DataFrame])
def test_a_log_that_mixes_all_providers_gives_each_rows_counts_though_its_first_rows_have_no_details(write):
    calls = [(CHAT, {})] * 40 + list(USAGES.values())
    rows = [{"id": number, "usage": usage} for number, (usage, _) in enumerate(calls)]
    log = read_logs([write(rows)], ImportSettings(pool=True))[0]
    counts = read_usage(ModelLog("model", log, []), log.table).counts
    expected = np.array([TokenCounts(1000, 50, **parts) for _, parts in calls], dtype=float)
    np.testing.assert_array_equal(np.column_stack([counts[name] for name in TOKEN_COLUMNS]), expected)
