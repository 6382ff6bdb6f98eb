"""The server says when what it serves is not what was tested, or was tested and failed."""

from pathlib import Path

import numpy as np
import pytest

from router_heads import evaluate, export_router
from tests.plans.pools import pool_log, searched
from tests.support.logs import all_rows
from tests.support.upstreams import Said, prompt_of, until

pytestmark = pytest.mark.usefixtures("without_learning_curve")


def _test_rows(log):
    return log[log["id"].isin(all_rows().query("split == 'test'").index)].set_index(["prompt", "model"])


def _served_figures(server, rows):
    """Send each test input as a plain request, and return the mean quality and the share that `big` was asked."""
    replies = {prompt: server.ask(prompt)[0] for prompt in rows.index.unique("prompt")}
    qualities = [rows.loc[(prompt, headers["x-router-model"]), "correct"] for prompt, headers in replies.items()]
    return np.mean(qualities), np.mean(["big" in headers["x-router-called"] for headers in replies.values()])


def test_requests_without_the_category_are_warned_of_and_get_the_figure_that_was_stated_for_them(serve, upstream):
    log = pool_log("direct", 200).assign(prompt=lambda log: "Request " + log["id"])
    searched(log, within=5)
    stated = evaluate()["savings"][-1]
    export_router("router")
    server = serve("router", *upstream.flags("tiny", "mid", "big"))
    assert "x-router-category of each request. Without a category, the plan's figures on test were" in server.output

    server.ask("Request 1", extra_headers={"x-router-category": "sums"})
    server.ask("Request 1", model="big")
    assert "came without" not in server.output
    rows = _test_rows(log)
    assert _served_figures(server, rows)[0] == pytest.approx(stated["without_category"]["test_quality"])
    assert server.output.count("came without the header x-router-category") == 1
    assert server.health["requests_without_category"] == 40


def test_answers_without_a_log_probability_cost_what_was_stated(serve, upstream):
    log = pool_log("two stages").assign(cost=lambda log: (log["model"] == "big") + 0.0).drop(columns="category")
    log["logprob"] = log["logprob"].mask(np.random.default_rng(0).random(len(log)) < 0.08)
    searched(log, {"logprob_kind": "mean"}, within=5)
    stated = evaluate()["savings"][-1]
    export_router("router")
    rows = _test_rows(log)
    upstream.says = lambda model, body: Said("x", rows.loc[[(prompt_of(body), model)], "logprob"].dropna().tolist())
    server = serve("router", *upstream.flags("tiny", "big"))
    assert _served_figures(server, rows) == pytest.approx((stated["test_quality"], stated["test_cost"]))
    assert server.health["requests"]["no-logprobs"] > 0


def test_a_new_export_that_failed_its_test_is_taken_over_with_a_warning(serve, upstream):
    log = pool_log("single", 400)
    log["part"] = np.where(log["id"] < "200", "train", "test")
    searched(log, {"split": "part"}, reference="big", without=["category"])
    evaluate()
    export_router("router")
    server = serve("router", *upstream.flags("tiny", "mid", "big"))
    assert "do not route" not in server.output
    before = server.health

    log.loc[(log["part"] == "test") & (log["model"] == "mid"), "correct"] = False
    searched(log, {"split": "part"}, reference="big", without=["category"])
    assert evaluate()["verdict"] == "do_not_route"
    export_router("router")
    until(lambda: server.health["router"] != before["router"])
    until(lambda: 'the verdict on this plan was "do not route"' in server.output, 5)
    assert (before["verdict"], server.health["verdict"]) == ("switch", "do_not_route")
    assert "router_do_not_route 1.0" in server.http.get("/metrics").text
    assert Path("router/card.md").read_text().count("not shown to be worth using instead of big") == 1
