"""The whole way for agents' conversations, against a provider that keeps its own bill."""

import json
from functools import partial
from pathlib import Path

import pytest

from tests.support.provider import Provider, conversations, counterfactual, share_right, total_cost, write_rows
from tests.support.servers import lines_of
from tests.support.upstreams import until

pytestmark = pytest.mark.usefixtures("without_learning_curve")
OPTIONS = {"quick": ("cheap", "low"), "thorough": ("expensive", "high")}
FLAGS = ("--name", "agents", "--encoder", "hashing", "--within", 5, "--predictor", "ridge", "--out", "router", "--json")


@pytest.fixture
def provider():
    stand_in = Provider()
    yield stand_in
    stand_in.close()


def config(provider, **changes):
    upstreams = {
        name: {"url": provider.url, "model": model, "set": {"reasoning_effort": effort}, "price": provider.price(model)}
        for name, (model, effort) in OPTIONS.items()
    }
    for name, entry in changes.items():
        upstreams[name] = {key: value for key, value in (upstreams[name] | entry).items() if value is not None}
    Path("upstreams.yaml").write_text(json.dumps({"upstreams": upstreams}))
    return "--config", "upstreams.yaml"


def drive(server, tasks):
    create = partial(server.openai.chat.completions.create, model="router")
    return [is_right for conversation in tasks for is_right in conversation.drive(create)]


def test_what_is_booked_reported_and_served_agrees_with_the_providers_own_figures(cli, provider, serve):
    write_rows("requests.jsonl", conversations(300))
    collected = cli("collect", "requests.jsonl", *config(provider), "--out", "log.jsonl", "--json").json
    assert collected["bill"]["known"] == pytest.approx(total_cost(provider.bill), rel=1e-9)
    assert all(call.cached_tokens for call in provider.bill if call.turn)
    Path("check.py").write_text("def right(row):\n    return row['expected'] in row['response']\n")
    cli("grade", "log.jsonl", "--function", "check:right", "--out", "graded.jsonl").ok()
    report = cli("auto", "graded.jsonl", *FLAGS).json
    plan = next(entry for entry in report["savings"] if entry["within"] == 5)
    assert (plan["kind"], plan["saving"] > 0.4) == ("direct", True)

    # The config leaves out the settings, which the export carries.
    bare = {name: {"set": None, "model": None} for name in OPTIONS}
    server = serve("router", *config(provider, **bare))
    provider.reset()
    tasks = conversations(200, seed=1)
    outcomes = drive(server, tasks)
    assert {(call.model, call.effort) for call in provider.bill} == set(OPTIONS.values())
    assert len({(call.task, call.model) for call in provider.bill}) == len(tasks)
    reference = counterfactual(*OPTIONS["thorough"], tasks)
    true_saving = 1 - total_cost(provider.bill) / total_cost(reference)
    true_difference = sum(outcomes) / len(outcomes) - share_right(reference)
    assert plan["difference"]["low"] <= true_difference <= plan["difference"]["high"]
    assert plan["saving_interval"][0] <= true_saving <= plan["saving_interval"][1]
    health = server.health
    low, high = health["saving_interval"]
    assert (health["saving_basis"], health["cost"]) == ("log", pytest.approx(total_cost(provider.bill)))
    assert low <= true_saving <= high < low + 0.02
    assert f"router_saving {health['saving']}" in server.http.get("/metrics").text

    # A shadow measures the reference's bill.
    provider.checks_signatures = False
    shadowed = serve("router", *config(provider), "--log", "served.jsonl", "--log-text", "--shadow", 0.8)
    provider.reset()
    tasks = conversations(100, seed=2)
    requests = len(drive(shadowed, tasks))
    drawn = sum(line["fair"] for line in lines_of("served.jsonl") if "decision" in line)
    until(lambda: len(lines_of("served.jsonl")) == requests + drawn)
    health = shadowed.health
    assert health["cost"] + health["shadow_cost"] == pytest.approx(total_cost(provider.bill))
    true_saving = 1 - health["cost"] / total_cost(counterfactual(*OPTIONS["thorough"], tasks))
    assert (health["saving_basis"], health["saving"]) == ("shadow", pytest.approx(true_saving, abs=0.02))

    cli("serve", "router", *config(provider, quick={"set": {"reasoning_effort": "high"}})).refused("reasoning_effort")
    cli("serve", "router", *config(provider, quick={"set": None, "drop": ["reasoning_effort"]})).refused("measured")
    expensive = {"price": {"input": 30, "output": 150, "cached_input": 3}}
    assert "Today's prices undo the plan" in serve("router", *config(provider, quick=expensive)).output
    assert "prices undo" not in server.output


def test_a_plan_from_whole_runs_is_served_with_one_decision_for_a_run(cli, shared, serve, upstream):
    log = shared / "pools" / "swebench.parquet"
    flags = ("--name", "swe", "--encoder", "hashing", "--reference", "GPT-5.5", "--without", "category", "--json")
    result = cli("auto", log, *flags, "--predictor", "ridge", "--out", "router").json
    server = serve("router", *upstream.flags(*result["models"]))
    for task in range(20):
        messages = [{"role": "user", "content": f"Fix the failing test number {task}."}]
        models = set()
        for step in range(4):
            headers, completion = server.ask(messages)
            models.add(headers["x-router-called"])
            answer = {"role": "assistant", "content": completion.choices[0].message.content}
            messages = [*messages, answer, {"role": "user", "content": f"Observation {step} of {task}"}]
        assert len(models) == 1
    assert server.health["requests"] == {"routed": 20, "continued": 60}
