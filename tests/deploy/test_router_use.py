import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import Cascade, HeadSettings, InputError, Router, export_router, route
from router_heads.features.kinds.text import is_one_prompt
from tests.conftest import run_python
from tests.features.test_encoders import Counting
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all

LOG = make_log(300).assign(answer=lambda log: np.where(log["small"], "Certainly so", "I cannot tell"))
TEXTS = (LOG["prompt"] + "\n" + LOG["answer"]).tolist()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("exported")
        patch.chdir(folder)
        imported(LOG, text=["prompt", "answer"])
        fit_all("p", head=HeadSettings(extra=("category",)))
        export_router("router")
    return folder / "router"


@pytest.fixture
def router(exported):
    return Router.load(shutil.copytree(exported, "router"))


@pytest.mark.parametrize("argument", ["text", "category"])
@pytest.mark.parametrize(
    "value", [{"prompt": "a"}, pd.DataFrame({"prompt": ["a"]}), {"a"}, b"a", np.array([["a"]]), [{"prompt": "a"}]]
)
def test_what_is_no_list_of_texts_is_refused_by_its_type(router, argument, value):
    kind = type(value[0] if isinstance(value, list) else value).__name__
    with pytest.raises(InputError, match=f"{argument}= .* a {kind}"):
        router.decide(**{"text": ["a"], "category": ["sums"]} | {argument: value})


def test_any_sequence_of_texts_is_a_batch_and_a_missing_category_is_blank(router):
    expected = router.decide(text=TEXTS[:3], category="").score.tolist()
    for kind in (tuple, iter, np.array, pd.Series):
        assert router.decide(text=kind(TEXTS[:3]), category=[None, np.nan, pd.NA]).score.tolist() == expected


def test_a_router_of_two_texts_gets_both_or_refuses(router):
    assert "'prompt', 'answer', in this order" in Path("router/card.md").read_text()
    with pytest.raises(InputError, match="trained on the text of 'prompt', 'answer'"):
        Cascade(router, str, str)
    with pytest.raises(InputError, match="inputs= must return a dict.* a str"):
        Cascade(router, str, str, lambda query, answer: query + answer)("a")
    with pytest.raises(InputError, match="category branch.* inputs="):
        Cascade(router, str, str, lambda query, answer: {"text": query + answer})("a")
    LOG.to_csv("both.csv", index=False)
    LOG.drop(columns="answer").to_csv("one.csv", index=False)
    Path("one.txt").write_text("Add 1 and 2\n")
    for name in ("one.csv", "one.txt"):
        with pytest.raises(InputError, match=f"{name} has no column .*'answer'"):
            route(router, name)
    first = LOG.iloc[0]
    cascade = Cascade(
        router, lambda query: first["answer"], str, lambda q, a: {"text": q + "\n" + a, "category": first["category"]}
    )
    assert cascade(first["prompt"]).score == pytest.approx(route(router, "both.csv")["decisions"][0]["score"], abs=1e-6)


@pytest.mark.parametrize(
    ("columns", "alone"),
    [
        (["prompt"], True),
        (["question_with_answers"], True),
        (["hint", "question", "A", "B"], True),
        (["small_response"], False),
        (["system", "prompt"], False),
    ],
)
def test_the_query_alone_serves_only_a_router_that_was_trained_on_it(columns, alone):
    assert is_one_prompt(columns) == alone


def test_a_router_works_in_another_process(router):
    expected = router.decide(text=TEXTS, category="sums").score
    Path("router.pickle").write_bytes(pickle.dumps((router, TEXTS)))
    shutil.rmtree("router")
    code = "import pickle; r, t = pickle.load(open('router.pickle', 'rb')); s = r.decide(text=t, category='sums').score"
    found = run_python("-c", code + "; print([r.drift().decisions, s.tolist()])").json
    assert found == [600, expected.tolist()]


def test_a_copy_keeps_the_users_own_encoder():
    imported(make_log(), encoder=Counting())
    fit_all("p")
    export_router("router")
    router = Router.load("router", encoder=Counting())
    assert pickle.loads(pickle.dumps(router)).decide(text="a") == router.decide(text="a")


def test_a_saved_router_goes_on_watching_for_drift_where_it_stopped(router):
    def decisions_until_drift(reload):
        watched = router.with_budget(20)
        while not watched.drift().drifted:
            watched.decide(text=TEXTS[int(LOG["small"].argmax())], category="riddles")
            if reload:
                watched.save("saved")
                watched = Router.load("saved")
        return watched.drift()

    assert decisions_until_drift(reload=True) == decisions_until_drift(reload=False)
    assert Router.load("saved").drift().decisions > 10
    assert Router.load("saved").with_budget(30).drift().decisions == 0
