"""A provider with a prompt cache for each model, which keeps its own bill, and conversations to send to it."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from router_heads.protocol.prices import Price
from tests.support.logs import write_lines
from tests.support.upstreams import whole

LONG = 300  # input tokens, above which every price is doubled
RATES = {"input": 1000, "cached_input": 100, "cache_write": 1250, "output": 4000, "reasoning": 5000}
PRICE = Price(**RATES, tiers=((LONG, Price(**{kind: 2 * rate for kind, rate in RATES.items()})),))


def set_price(monkeypatch: pytest.MonkeyPatch, price):
    """Make `--prices prices.csv` give this price for every model."""
    monkeypatch.setattr("router_heads.traffic.collecting.pricing._listed_price", lambda *_: price)


class CachingProvider:
    """A token is a word. All whole messages that an earlier request to the model began with are read from the cache."""

    def __init__(self, upstream, *models):
        self.bills = Counter()
        self.caches = defaultdict(set)
        upstream.faults |= dict.fromkeys(models, self.answer)

    def answer(self, body):
        messages = body["messages"]
        starts = [json.dumps(messages[:end]) for end in range(1, len(messages) + 1)]
        sizes = [len(message["content"].split()) for message in messages]
        cache = self.caches[body["model"]]
        cached = sum(size for start, size in zip(starts, sizes, strict=True) if start in cache)
        cache.update(starts)
        written = sum(sizes) - cached
        cost = (100 * cached + 1250 * written + 4000 * 2 + 5000 * 3) / 1e6
        self.bills[body["model"]] += cost * (2 if sum(sizes) > LONG else 1)
        usage = {"prompt_tokens": sum(sizes), "completion_tokens": 5}
        usage["prompt_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": written}
        usage["completion_tokens_details"] = {"reasoning_tokens": 3}
        return whole({"content": "4"}, usage=usage)


def turns(name, count, system=None):
    """Return a row for each request of a conversation. Its id is the conversation's name and the turn's number."""
    messages = [{"role": "system", "content": system}] if system else []
    rows = []
    for turn in range(count):
        messages = [*messages, {"role": "user", "content": f"{name} {turn} " + "word " * 98}]
        rows.append({"id": f"{name}-{turn}", "messages": messages})
        messages = [*messages, {"role": "assistant", "content": "Go on."}]
    return rows


def write_conversations(lengths, system=None, **columns):
    """Write `p.jsonl` with the last turns first. Each of the `columns` is a function of a conversation's number."""
    rows = [
        row | {column: cell(number) for column, cell in columns.items()}
        for number, length in enumerate(lengths)
        for row in turns(f"chat{number}", length, system)
    ]
    write_lines(Path("p.jsonl"), rows[::-1])
    return rows


def write_config(upstream, **entries):
    upstreams = {name: {"url": upstream.url} | entry for name, entry in entries.items()}
    Path("config.yaml").write_text(json.dumps({"upstreams": upstreams}))
    return "--config", "config.yaml"
