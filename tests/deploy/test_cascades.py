"""Two callables behind a pair's router: plain, async, and inside LiteLLM."""

import asyncio
import math

import pytest

from router_heads import AsyncCascade, Cascade, InputError, LiteLLMClassifier, OperatingRule, Router, export_router
from tests.plans.pools import pool_log, searched
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all
from tests.support.servers import chat

SUM = "Add 900 and 17, café style"
RIDDLE = 'A "riddle"; number 901'


def _router(**settings):
    imported(make_log(300).drop(columns="category").assign(small_response="It is 4."), **settings)
    fit_all("p", ["gain"], [0], lr=0.03)
    export_router("router", rule=OperatingRule("max_calls", 0.4))
    return Router.load("router")


def _run(kind, router, query, failing, **options):
    """The answer's model and error, and the calls that were made."""
    called = []

    def model(name):
        def plain(query):
            called.append(name)
            if name in failing:
                raise ConnectionError(name)
            return name

        async def awaited(query):
            await asyncio.sleep(0)
            return plain(query)

        return {"plain": plain, "async": awaited, "threads": plain, "lambda": lambda query: awaited(query)}[kind]

    answer = (Cascade if kind == "plain" else AsyncCascade)(router, model("small"), model("large"), **options)(query)
    answer = answer if kind == "plain" else asyncio.run(answer)
    assert answer.value == answer.model
    assert math.isnan(answer.score) == ("small" in failing and not options.get("one_call"))
    return answer.model, answer.error and str(answer.error), called


def test_each_way_makes_its_calls_and_falls_back_alike_whether_async_or_not():
    router = _router()
    both = ["small", "large"]
    cases = [
        (RIDDLE, [], {}, ("small", None, ["small"])),
        (SUM, [], {}, ("large", None, both)),
        (SUM, ["large"], {}, ("small", "large", both)),
        (RIDDLE, ["small"], {"fall_through": True}, ("large", "small", both)),
        (SUM, [], {"one_call": True}, ("large", None, ["large"])),
        (SUM, ["large"], {"one_call": True}, ("small", "large", both[::-1])),
        (RIDDLE, ["small"], {"one_call": True, "fall_through": True}, ("large", "small", both)),
    ]
    for kind in ("plain", "async", "threads", "lambda"):
        for query, failing, options, expected in cases:
            assert _run(kind, router, query, failing, **options) == expected
        for failing, options in ((["small"], {}), (["small"], {"one_call": True}), (both, {"fall_through": True})):
            with pytest.raises(ConnectionError):
                _run(kind, router, RIDDLE, failing, **options)


def test_a_router_that_reads_the_answer_cannot_decide_first():
    router = _router(answer="response")
    with pytest.raises(InputError, match="reads the small model's answer"):
        Cascade(router, str, str, one_call=True)
    with pytest.raises(InputError, match="auto --direct"):
        LiteLLMClassifier(router)


def test_litellms_router_calls_the_model_that_ours_picks(upstream, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or it fetches its price list as it is imported
    import litellm

    searched(pool_log("direct"), without=["category"])
    export_router("router")
    tiers = {"tiny": "SIMPLE", "mid": "MEDIUM", "big": "COMPLEX"}
    config = {
        "classifier_type": "custom",
        "classifier_plugin": LiteLLMClassifier("router", tiers),
        "tiers": {tier: model for model, tier in tiers.items()} | {"REASONING": "big"},
    }
    params = {model: {"model": f"openai/{model}", "api_base": upstream.url, "api_key": "unused"} for model in tiers}
    params["router"] = {"model": "auto_router/complexity_router", "complexity_router_config": config}
    theirs = litellm.Router([{"model_name": name, "litellm_params": own} for name, own in params.items()])

    async def ask_all():
        for prompt in (RIDDLE, SUM, "Name fact 902,\nplease"):
            await theirs.acompletion("router", chat(prompt))

    asyncio.run(ask_all())
    assert upstream.called == ["big", "tiny", "mid"]
