"""Each kind of input gives the same features at import, in `route` and in `decide`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import router_heads
from router_heads import Cascade, InputError, Router, export_router, route
from router_heads.data.catalog import find_pair
from router_heads.features.kinds.answer import Answer
from router_heads.features.messages import chat_text, last_user_text
from router_heads.features.rows import whole
from tests.conftest import ROOT, run_python
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import fit_all

CHAT = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "x"}}],
    },
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "7", "function": {"name": "look", "arguments": "{}"}}],
    },
    {"role": "tool", "content": "A pear"},
    {"from": "human", "value": "Ripe?"},
    {"role": "assistant", "content": "Yes."},
]


def test_a_chat_is_its_turns_without_the_answer_that_ends_it():
    turns = ["system: Be brief.", "user: What is this?\n[image]", "assistant: look({})", "tool: A pear", "user: Ripe?"]
    assert chat_text(CHAT) == "\n".join(turns)
    assert last_user_text(CHAT) == chat_text(CHAT[4:]) == "Ripe?"


def _chat_log():
    log = make_log()
    chats = [[*CHAT[:4], {"role": "user", "content": prompt}, CHAT[5]] for prompt in log.pop("prompt")]
    return log.assign(messages=chats)


SAVED = {
    "jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "csv of JSON": lambda log, path: log.assign(messages=log.messages.map(json.dumps)).to_csv(path, index=False),
    "csv by pandas": lambda log, path: log.to_csv(path, index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_chats_are_read_however_they_were_saved(form):
    log = _chat_log()
    SAVED[form](log, "log")
    plain = log.assign(prompt=log.messages.map(chat_text))
    assert imported("log")["splits"] == imported(plain, "plain")["splits"]


def test_chats_in_parquet_with_a_prompt_alone_are_plain_prompts():
    log = make_log()
    log.assign(messages=[[{"role": "user", "content": text}] for text in log.prompt]).drop(columns="prompt").to_parquet(
        "log"
    )
    assert imported("log")["splits"] == imported(log, "plain")["splits"]


def _router():
    fit_all("p", max_epochs=2)
    export_router("router")
    validation = find_pair("p").validation
    router = Router.load("router")
    stored = router.decide({branch: validation.features(branch) for branch in router.card["inputs"]}).score
    return router, validation.column("id").astype(int), stored


def test_a_chat_router_decides_on_messages_as_it_was_trained(caplog):
    log = _chat_log()
    imported(log)
    router, rows, stored = _router()
    chats = log.messages[rows].tolist()
    assert router.decide(text=chats).score == pytest.approx(stored, abs=1e-6)
    assert router.decide(text=chats[0]).score == pytest.approx(stored[0], abs=1e-6)
    SAVED["csv by pandas"](log.iloc[rows], "new.csv")
    assert [row["score"] for row in route(router, "new.csv")["decisions"]] == pytest.approx(stored, abs=1e-6)
    assert "system prompt" not in caplog.text
    router.decide(text="A bare prompt")
    assert "trained on chats with a system prompt" in caplog.text
    for chat, words in (([CHAT[5]], "asks nothing"), ([CHAT[0], "hello"], "must have a role")):
        with pytest.raises(InputError, match=words):
            router.decide(text=chat)


def test_a_router_of_plain_prompts_reads_a_chats_last_user_turn():
    imported(make_log())
    router, rows, stored = _router()
    log = _chat_log().iloc[rows]
    assert router.decide(text=iter(log.messages)).score == pytest.approx(stored, abs=1e-6)
    SAVED["jsonl"](log, "new.jsonl")
    assert [row["score"] for row in route(router, "new.jsonl")["decisions"]] == pytest.approx(stored, abs=1e-6)


def test_a_pair_reads_the_small_models_answer_only_when_told_to():
    log = make_log()
    log = log.assign(small_response=np.where(log.small, "It is 7.", "Well, if we"), small_logprob=np.log(log.conf))
    assert set(imported(log)["branches"]) == {"text"}
    splits = all_rows()["split"]
    assert set(imported(log, answer="response", logprob="small_logprob")["branches"]) == {"text", "answer"}
    assert all_rows()["split"].equals(splits)
    router, rows, stored = _router()
    new = log.iloc[rows]
    decided = router.decide(text=new.prompt, answer=new.small_response, logprob=new.small_logprob)
    assert decided.score == pytest.approx(stored, abs=1e-6)
    new.to_csv("new.csv", index=False)
    assert [row["score"] for row in route(router, "new.csv")["decisions"]] == pytest.approx(stored, abs=1e-6)
    assert "after the small model's call" in Path("router/card.md").read_text()
    with pytest.raises(InputError, match="needs the answer branch: pass answer= and logprob="):
        router.decide(text="Hello")
    with pytest.raises(InputError, match="pass logprob= too"):
        Cascade(router, str.upper, str.lower)("Hello")
    with pytest.raises(TypeError, match="anwser"):
        router.decide(text="Hello", anwser="Hi")


def test_the_answers_measures_are_standardised_and_always_finite():
    batch = {"logprob": np.array([-np.inf, -2.0, -0.5, 0.0, np.nan])}
    features = whole(Answer().fit(batch).transform(batch)["answer"])
    probabilities = np.exp(batch["logprob"][:4])
    assert features[:4, 0] == pytest.approx((probabilities - probabilities.mean()) / probabilities.std(), abs=1e-6)
    assert features[4].tolist() == pytest.approx([0, 0, 2])


def test_only_the_commonest_categories_are_told_apart_and_import_says_so():
    summary = imported(make_log(900).assign(category=np.arange(900) // 3))
    assert len(find_pair("p").categories) == 256
    assert (
        "There are 300 categories, and a router tells apart only the 256 that are most common in train."
        in summary["notes"]
    )


NEW_ROUTER = """
import router_heads as rh

settings = rh.ImportSettings(small="small", large="large", encoder="hashing", features={"hour": "sent"})
pair = rh.import_pair("log.csv", "p", settings)
assert (pair["format"], pair["branches"]) == ("my tool", {"text": 512, "hour": 1})
rh.train([rh.Fit("p", trainer=rh.TrainerSettings(max_epochs=1))], logger=rh.LoggerSettings("none"))
rh.export_router("router")
router = rh.Router.load("router")
noon, midnight = (router.decide(text="Hello", hour=hour).score for hour in (12, 0))
assert noon != midnight
assert rh.route(router, "new.csv")["decisions"][0]["score"] == noon
"""


@pytest.mark.slow
def test_the_format_and_the_input_that_the_docs_add_are_one_file_each():
    adapter, featuriser = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/extending.md").read_text(), re.DOTALL | re.MULTILINE
    )
    shutil.copytree(Path(router_heads.__file__).parent, "router_heads", ignore=shutil.ignore_patterns("bundled"))
    Path("router_heads/data/importing/formats/mine.py").write_text(adapter)
    Path("router_heads/features/kinds/hour.py").write_text(featuriser)
    log = make_log().assign(sent=np.arange(120) % 24).rename(columns={"prompt": "asked"})
    log.melt(["asked", "sent"], ["small", "large"], "engine", "verdict").to_csv("log.csv", index=False)
    Path("new.csv").write_text("asked,sent\nHello,12\n")
    run_python("-c", NEW_ROUTER).ok()
