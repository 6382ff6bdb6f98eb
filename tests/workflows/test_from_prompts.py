"""The whole way: prompts, collect, grade, auto, serve with a shadow, grade, and auto again."""

import zlib
from pathlib import Path

import pandas as pd
import pytest

from tests.support.servers import lines_of
from tests.support.upstreams import Said, prompt_of, until


def _says(model, body):
    """The tiny model is wrong, and unsure, on three prompts in ten."""
    prompt = prompt_of(body)
    is_right = model == "big" or zlib.crc32(prompt.encode()) % 10 >= 3
    return Said(f"It is {int(prompt.split()[1]) + is_right}.", [-0.05 if is_right else -2.0])


def _prompts(path, numbers):
    frame = pd.DataFrame({"prompt": [f"Add {number} and 1" for number in numbers], "gold": [n + 1 for n in numbers]})
    frame.to_csv(path, index=False)
    return frame["prompt"]


def test_from_prompts_to_a_served_plan_and_back(cli, upstream, serve):
    upstream.says = _says
    models = upstream.flags("tiny", "big")
    Path("prices.csv").write_text("model,call\ntiny,1\nbig,50\n")
    _prompts("prompts.csv", range(1000, 2200, 2))
    collect = ("collect", "prompts.csv", *models, "--prices", "prices.csv", "--out", "log.jsonl")
    assert "Next: router-heads grade" in cli(*collect, "--limit", "big=200").ok().out
    cli("grade", "log.jsonl", "--reference", "gold", "--out", "log.jsonl").ok()
    cli(*collect, "--limit", "big=300").ok()
    auto = ("--encoder", "hashing", "--within", 5, "--json")
    cli("auto", "log.jsonl", "--name", "early", *auto).refused("fair sample lack an outcome of 'big'")
    assert "numeric (900)" in cli("grade", "log.jsonl", "--reference", "gold", "--out", "log.jsonl").ok().out
    first = cli("auto", "log.jsonl", "--name", "first", "--out", "router", *auto).json
    assert (first["savings"][-1]["kind"], first["cost_unit"]) == ("cascade", "USD")
    assert first["open_rows"] + first["test_rows"] == 300

    server = serve("router", *models, "--log", "served.jsonl", "--log-text", "--shadow", 0.6)
    answers = [server.text(prompt) for prompt in _prompts("later.csv", range(1001, 2001, 2))]
    assert sum(answer == f"It is {1002 + 2 * at}." for at, answer in enumerate(answers)) >= 0.9 * 500
    drawn = [line for line in lines_of("served.jsonl") if line["fair"] and "decision" in line]
    until(lambda: len(lines_of("served.jsonl")) == 500 + sum(line["called"] == ["tiny"] for line in drawn))
    cli("grade", "served.jsonl", "--reference", "gold", "--inputs", "later.csv", "--out", "graded.jsonl").ok()
    second = cli("auto", "graded.jsonl", "--name", "second", "--out", "router", *auto).json
    assert second["open_rows"] + second["test_rows"] == len(drawn)
    assert second["savings"][0]["saving"] == pytest.approx(1 - (1 + 0.3 * 50) / 50, abs=0.3)
    until(lambda: "Now serving the new export" in server.output)
