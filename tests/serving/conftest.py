import contextlib
import shutil

import pytest

from router_heads import OperatingRule, export_router
from tests.plans.pools import pool_log, searched
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all


def _plan(scene, without=(), **importing):
    searched(pool_log(scene), importing, without=["category", *without])
    export_router("router")


def _pair():
    imported(make_log(300).drop(columns="category"), small_cost=1, large_cost=10)
    fit_all("p", ["gain"], [0], lr=0.03)
    export_router("router", rule=OperatingRule("max_calls", 0.4))


_MAKERS = {
    "direct": lambda: _plan("direct"),  # sums go to tiny, facts to mid and riddles to big
    "cascade": lambda: _plan("two stages", logprob_kind="mean"),  # tiny, then big
    "three stages": lambda: _plan("three stages", logprob_kind="mean"),  # tiny, then mid, then big
    "unknown kind": lambda: _plan("two stages"),
    "cut off": lambda: _plan("cut off"),
    "finish reasons": lambda: _plan("cut off", without=["text"]),  # which reads nothing else, and draws no lot
    "mix": lambda: _plan("mix"),  # of tiny and big, and within 0 big alone
    "single": lambda: _plan("single"),  # mid alone, from a pool that also has tiny and big
    "pair": _pair,  # sums go to large
}


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    return tmp_path_factory.mktemp("routers")


@pytest.fixture
def exported(_made):
    """Copies a router, which is made once, into the test's folder."""

    def copy(name, folder="router"):
        if not (_made / name / "router").exists():
            (_made / name).mkdir(exist_ok=True)
            with contextlib.chdir(_made / name):
                _MAKERS[name]()
        return shutil.copytree(_made / name / "router", folder)

    return copy


@pytest.fixture
def direct(exported, serve, upstream):
    return lambda *flags, **options: serve(exported("direct"), *upstream.flags("tiny", "mid", "big"), *flags, **options)


@pytest.fixture
def cascade(exported, serve, upstream):
    from tests.support.upstreams import Said, prompt_of

    def says(model, body):
        return Said(f"{model} says hello", [-2.0, -3.0] if "hard" in prompt_of(body) else [-0.01, -0.05])

    upstream.says = says
    return lambda *flags, **options: serve(exported("cascade"), *upstream.flags("tiny", "big"), *flags, **options)
