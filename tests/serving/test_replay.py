"""A test split, sent through the server, gets the decisions and the cost that evaluation measured."""

import base64
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from router_heads import OperatingRule, Router, evaluate, export_router, route
from tests.features.tiny_models import save_images, save_model
from tests.plans.pools import COSTS, SCENES, pool_log, searched
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import fit_all
from tests.support.servers import chat
from tests.support.upstreams import Said, prompt_of, until

pytestmark = pytest.mark.usefixtures("without_learning_curve")


def _test_ids():
    return all_rows().query("split == 'test'").index


@pytest.mark.parametrize("scene", SCENES)
def test_a_plan(scene, serve, upstream):
    log = pool_log(scene).drop(columns="cost")
    log["category"] += " é"
    log["input_tokens"], log["output_tokens"] = np.random.default_rng(0).integers(20, 40, (2, len(log)))
    prices = {model: {"input": COSTS[model], "output": 3 * COSTS[model]} for model in log["model"].unique()}
    lines = [f"{model},{own['input']},{own['output']}" for model, own in prices.items()]
    Path("prices.csv").write_text("\n".join(["model,input,output", *lines]))
    searched(log, {"prices": "prices.csv", "logprob_kind": "mean"}, within=5)
    tested = evaluate()["savings"][3]
    export_router("router")
    rows = log[log["id"].isin(_test_ids())]
    rows.to_csv("test.csv", index=False)
    by_prompt = rows.set_index(["prompt", "model"])

    def says(model, body):
        row = by_prompt.loc[prompt_of(body), model].dropna()
        tokens = int(row["input_tokens"]), int(row["output_tokens"])
        return Said(row.get("response", "x"), [row.get("logprob", -1)], row.get("finish_reason", "stop"), tokens)

    upstream.says = says
    server = serve("router", *upstream.flags(*prices), "--prices", "prices.csv")
    called = []
    qualities = []
    for number, row in enumerate(rows.drop_duplicates("id").itertuples()):
        asked = {"x-router-category": quote(row.category), "x-router-within": "2"}
        headers, reply = server.ask(row.prompt, extra_headers=asked, stream=number % 2 == 0)
        list(reply)
        called.append(headers["x-router-called"].split(","))
        qualities.append(by_prompt.loc[(row.prompt, headers["x-router-model"]), "correct"])
    replayed = route(Router.load("router").with_tolerance(2), "test.csv")
    assert called == [row["called"] for row in replayed["decisions"]]
    assert len(upstream.seen) == sum(map(len, called))
    assert np.mean(qualities) == pytest.approx(tested["test_quality"])
    assert server.health["cost"] / len(called) == pytest.approx(tested["test_cost"])


@pytest.mark.parametrize("answer", [None, "response"])
def test_a_pair_which_skips_the_small_call_unless_it_reads_the_answer(answer, serve, upstream):
    log = make_log(400).assign(small_response=lambda log: np.where(log["small"], "It is 4.", "It is, well, and"))
    imported(log, small_cost=1, large_cost=10, answer=answer)
    fit_all("p", ["gain"], [0], lr=0.03)
    evaluate(baselines=[])
    measured = export_router("router", rule=OperatingRule("max_calls", 0.4))["measured"]["test"]
    rows = log.set_index("id").loc[_test_ids()].set_index("prompt")
    upstream.says = lambda model, body: Said(rows.loc[prompt_of(body), "small_response"])
    server = serve("router", *upstream.flags("small", "large"))
    models = [
        server.ask(prompt, extra_headers={"x-router-category": category})[0]["x-router-model"]
        for prompt, category in rows["category"].items()
    ]
    calls = np.equal(models, "large")
    assert 0 < calls.mean() == pytest.approx(measured["call"])
    assert np.where(calls, rows["large"], rows["small"]).mean() == pytest.approx(measured["metric"])
    skipped = 0 if answer else calls.mean()
    assert server.health["cost"] / len(rows) == pytest.approx(measured["cost"] - skipped)


def test_a_router_of_chats_reads_the_system_prompt(serve, upstream):
    log = make_log(300).drop(columns="category")
    log["messages"] = [[{"role": "system", "content": prompt}, *chat("Go on")] for prompt in log.pop("prompt")]
    imported(log)
    fit_all("p", ["gain"], [0], lr=0.03)
    export_router("router", rule=OperatingRule("max_calls", 0.4))
    chats = list(log["messages"][:30])
    server = serve("router", *upstream.flags("small", "large"))
    calls = [server.ask(messages)[1].model == "large" for messages in chats]
    assert calls == Router.load("router").decide(text=chats).call.tolist()
    assert len(set(calls)) == 2


def test_images_come_inline_and_nothing_that_a_request_names_is_opened(serve, upstream):
    log = make_log(60).drop(columns="category").assign(image=save_images(60))
    imported(log, image="image", encoder=save_model("clip", "model"))
    fit_all("p", max_epochs=2)
    export_router("router")
    router = Router.load("router").with_budget(50)
    server = serve("router", *upstream.flags("small", "large"))

    def ask(prompt, url):
        parts = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": {"url": url}}]
        return server.ask(chat(parts), extra_headers={"x-router-budget": "50"})[0]

    rows = log[:20]
    inline = [f"data:image/png;base64,{base64.b64encode(Path(name).read_bytes()).decode()}" for name in rows["image"]]
    calls = [ask(*row)["x-router-model"] == "large" for row in zip(rows["prompt"], inline, strict=True)]
    assert calls == router.decide(text=rows["prompt"], image=list(rows["image"])).call.tolist()
    assert len(set(calls)) == 2
    for url in (
        f"{upstream.url}/image.png",
        "image 0.png",
        Path("image 0.png").resolve().as_uri(),
        "data:;base64,AAAA",
    ):
        headers = ask("x", url)
        assert (headers["x-router-decision"], headers["x-router-model"]) == ("undecided", "large")
    assert set(upstream.called) == {"small", "large"}


SLOW_ENCODER = """
import pathlib, time
def encode(texts):
    if "slow" in texts:
        pathlib.Path("encoding").touch()
        while not pathlib.Path("go on").exists():
            time.sleep(0.01)
    return [[len(text), 1.0] for text in texts]
"""


def test_a_slow_encoder_holds_up_no_other_request(serve, upstream):
    Path("slow_encoder.py").write_text(SLOW_ENCODER)
    imported(make_log().drop(columns="category"), encoder="slow_encoder:encode")
    fit_all("p", ["gain"], [0], max_epochs=2)
    export_router("router", rule=OperatingRule("max_calls", 0.4))
    server = serve("router", *upstream.flags("small", "large"), "--encoder", "slow_encoder:encode")
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(server.text, "slow", extra_headers={"x-router-budget": "50"})
        try:
            until(Path("encoding").exists)
            assert server.text("quick", stream=True).endswith("says hello")
        finally:
            Path("go on").touch()
        assert slow.result().endswith("says hello")
