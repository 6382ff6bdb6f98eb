"""The turns of one conversation lie in one split and one fold, and chats that merely start alike do not."""

import json
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import Guarantee, ImportSettings, InputError, Router, auto, export_router, route
from router_heads.data.catalog import find_pair
from tests.features.tiny_models import save_model
from tests.support.logs import all_rows, imported
from tests.support.planted import fit_all

SYSTEM = {"role": "system", "content": "You are the help desk of a shop that sells garden tools, seeds and soil."}
GREETING = [{"role": "user", "content": "Hello!"}, {"role": "assistant", "content": "Hello, how can I help you?"}]
EXAMPLE = [{"role": "user", "content": SYSTEM["content"]}, {"role": "assistant", "content": "Positive"}]


def _words(rng, words):
    return " ".join("".join(rng.choice(list("abcdefgh"), 6)) for _ in range(words))


def _log(conversations=40, turns=4, opening=(), seed=0):
    """A row for each turn. `truth` names its conversation, under a name that import does not know."""
    rng = np.random.default_rng(seed)
    rows = []
    for conversation in range(conversations):
        small = int(rng.random() < 0.55)
        messages = list(opening)
        for turn in range(turns):
            messages = [*messages, {"role": "user", "content": _words(rng, 10)}]
            row = {"id": f"{conversation}-{turn}", "truth": f"c{conversation}", "messages": messages}
            rows.append(row | {"small": small, "large": int(rng.random() < 0.95)})
            messages = [*messages, {"role": "assistant", "content": _words(rng, 3)}]
    return pd.DataFrame(rows)


def _with_greeting_rows(log, opening):
    """The request that held only the greeting, once for each conversation."""
    firsts = log.drop_duplicates("truth")
    return pd.concat([log, firsts.assign(id=firsts["truth"], messages=[opening] * len(firsts))], ignore_index=True)


def _units(log, **settings):
    """Import the log, and return its conversations and the stored units as two partitions of its ids."""
    result = imported(log, **settings)
    rows = all_rows()
    unit = rows["group"] if "group" in rows else rows.index.to_series()
    assert rows.groupby(unit)["split"].nunique().max() == 1
    return {frozenset(ids) for _, ids in rows.index.to_series().groupby(unit)}, result


def _conversations(log):
    return {frozenset(ids) for _, ids in log.groupby("truth")["id"]}


def _each_chat(log, change):
    return log.assign(messages=log["messages"].map(change))


_CLOCK = count()


def _with_context(template, chat):
    newest = template.format(context=f"Retrieved passage number {next(_CLOCK)}.", turn=chat[-1]["content"])
    return [*chat[:-1], {"role": "user", "content": newest}]


_FORMS = {
    "as sent": lambda log: log,
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "some turns missing": lambda log: log[~log["id"].str.endswith(("-0", "-2"))],
    "as JSON text": lambda log: _each_chat(log, json.dumps),
    "with the answer at the end": lambda log: _each_chat(log, lambda chat: [*chat, GREETING[1]]),
    "a changing system prompt": lambda log: _each_chat(
        log, lambda chat: [{"role": "system", "content": f"The time is {next(_CLOCK)}."}, *chat]
    ),
    "the oldest turns dropped": lambda log: _each_chat(log, lambda chat: chat[-5:]),
    "context before the newest turn": lambda log: _each_chat(
        log, partial(_with_context, "{context}\n\nQuestion: {turn}")
    ),
    "context after the newest turn": lambda log: _each_chat(log, partial(_with_context, "{turn} Use this: {context}")),
    "flattened": lambda log: log.drop(columns="messages").assign(
        prompt=["\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in chat) for chat in log["messages"]]
    ),
    "beside the last prompt": lambda log: log.assign(prompt=[chat[-1]["content"] for chat in log["messages"]]),
}


@pytest.mark.parametrize("form", _FORMS)
def test_chats_that_continue_one_another_are_one_unit(form):
    log = _FORMS[form](_log(turns=6))
    units, result = _units(log)
    assert units == _conversations(log)
    assert any("40 conversations, as one chat continues another" in note for note in result["notes"])


@pytest.mark.parametrize("column", ["conversation_id", "Session ID", "threadId", "metadata.session_id"])
def test_a_column_names_conversations_whose_rows_hold_no_history(column):
    log = _log()
    log = log.assign(prompt=[chat[-1]["content"] for chat in log.pop("messages")])
    log.loc[log["id"].str.endswith("-3"), "prompt"] = "Thanks!"
    log[column] = log["truth"]
    units, result = _units(log)
    assert (units, result["columns"]["conversation"]) == (_conversations(log), [column])


def test_rows_with_a_blank_conversation_stand_alone():
    log = _log(turns=1).assign(conversation_id=["a", "a", "b", "b"] + [None, "", "null"] * 12)
    assert sorted(map(len, _units(log)[0])) == [1] * 36 + [2, 2]


@pytest.mark.parametrize(
    "opening", [[SYSTEM], GREETING, [SYSTEM, *GREETING], EXAMPLE * 2], ids=["system", "greeting", "both", "examples"]
)
def test_a_shared_opening_joins_no_conversations(opening):
    log = _log(opening=opening)
    assert _units(log)[0] == _conversations(log)


@pytest.mark.parametrize("conversations", [6, 40])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_greeting_that_was_logged_as_a_request_joins_no_conversations(conversations, is_named):
    turns = _log(conversations, opening=[SYSTEM, *GREETING])
    log = _with_greeting_rows(turns, [SYSTEM, GREETING[0]])
    if is_named:
        assert _units(log.assign(conversation_id=log["truth"]))[0] == _conversations(log)
    else:  # the greetings are duplicates of one another, and nothing tells whose each is
        assert _units(log)[0] == _conversations(turns) | {frozenset(log["truth"])}


def test_a_long_start_that_many_chats_share_is_a_template_and_one_that_few_share_is_a_retry():
    start = [{"role": "user", "content": SYSTEM["content"]}, GREETING[1]]
    turns = _log(opening=start)
    units, result = _units(_with_greeting_rows(turns, start[:1]))
    assert _conversations(turns) <= units
    assert any("continued by more than 10 others" in note for note in result["notes"])

    log = _log()
    retries = _each_chat(log[log["id"].str.endswith("-1")], lambda chat: [chat[0], GREETING[1], GREETING[0]])
    log = pd.concat([log, retries.assign(id=retries["truth"])])
    assert _units(log)[0] == _conversations(log)


def test_questions_that_recur_do_not_chain_all_conversations_into_one():
    questions = [f"{SYSTEM['content']} Question {number}?" for number in range(60)]
    log = _log(60).drop(columns="messages")
    log = log.assign(conversation_id=log["truth"], prompt=np.random.default_rng(0).choice(questions, len(log)))
    assert _units(log)[0] == _conversations(log)


def test_two_conversations_about_one_long_input_are_one_unit():
    log = _log()
    log = pd.concat([log, log[log["truth"] == "c0"].assign(id=list("abcd"), conversation_id="again")])
    log["conversation_id"] = log["conversation_id"].fillna(log["truth"])
    assert _units(log)[0] == _conversations(log)


def test_a_column_group_counts_only_with_the_flag():
    log = _log(turns=1).assign(group=np.arange(40) // 4)
    assert (len(_units(log)[0]), len(_units(log, group="group")[0])) == (40, 10)


@pytest.mark.parametrize("settings", [{}, {"calibration": 0.2}, {"time": "day"}, {"split": "part"}], ids=str)
def test_a_log_with_too_few_conversations_still_imports_and_says_so(settings):
    log = _log(1, turns=40).assign(day=pd.date_range("2026-01-01", periods=40), part=["train"] * 30 + ["test"] * 10)
    warnings = imported(log, **settings)["warnings"]
    assert any("too few to fill every split" in warning for warning in warnings)


@pytest.mark.parametrize("names", [["export"], ["morning", "evening"]], ids=len)
def test_a_column_with_too_few_names_leaves_the_chats_to_tell(names):
    log = _log()
    assert _units(log.assign(session_id=np.repeat(names, len(log) // len(names))))[0] == _conversations(log)


@pytest.mark.parametrize("dropped", [[], ["conversation_id"]], ids=str)
def test_outcomes_that_are_random_by_conversation_give_no_route(dropped):
    wide = _log(120, turns=6).rename(columns={"truth": "conversation_id"}).drop(columns=dropped)
    log = wide.melt(wide.columns.drop(["small", "large"]), var_name="model", value_name="correct")
    log["cost"] = np.where(log["model"] == "small", 0.001, 0.1)
    summary = auto(log, "p", ImportSettings(encoder="hashing"))
    assert summary["verdict"] == "do_not_route"


def test_a_calibration_file_counts_each_conversation_once():
    imported(_log())
    fit_all("p", ["gain"], [0], max_epochs=1)
    _log(30, seed=1).to_json("fresh.jsonl", orient="records", lines=True)
    card = export_router("router", guarantee=Guarantee("calls", 0.9), calibration="fresh.jsonl")
    assert card["guarantee"]["rows"] == 30


def test_too_few_conversations_to_compare_plans_are_named_as_the_cause():
    wide = _log(12, turns=10)
    with pytest.raises(
        InputError, match="conversations or groups in the training and validation rows, and 'p' has (9|10)"
    ):
        auto(wide.drop(columns="truth"), "p", ImportSettings(pool=True, encoder="hashing", models=["small", "large"]))


@pytest.mark.parametrize("task_words", [8, 60], ids=["short task", "long task"])
def test_an_agents_steps_get_different_vectors_in_training_and_in_the_exported_router(task_words):
    """The encoder reads 32 tokens, and a tool's result alone has 20."""
    rng = np.random.default_rng(0)
    rows = []
    for task in range(12):
        messages = [SYSTEM, {"role": "user", "content": " ".join(map(str, rng.integers(0, 200, task_words)))}]
        for step in range(4):
            rows.append({"id": f"{task}-{step}", "messages": messages, "small": step % 2, "large": 1})
            call = {"id": f"call{step}", "type": "function", "function": {"name": "run", "arguments": "{}"}}
            result = " ".join(map(str, rng.integers(0, 200, 20)))
            messages = [*messages, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
    log = pd.DataFrame(rows)
    assert imported(log, encoder=save_model("text", "model"))["encoding"]["text"]["distinct"] == 48
    vectors = np.vstack([np.load(path) for path in Path("pairs/p").glob("*/text.npy")])
    assert len(np.unique(vectors.round(5), axis=0)) == 48

    fit_all("p", ["gain"], [0], max_epochs=1)
    export_router("router")
    router = Router.load("router")
    train = find_pair("p").train
    chats = log.set_index("id").loc[train.column("id"), "messages"].tolist()
    stored = router.decide({"text": train.features("text")}).score
    assert router.decide(text=chats).score == pytest.approx(stored, abs=1e-4)


def _step_in_three_forms(task):
    """One request of an agent, as Chat Completions, Anthropic's Messages and OpenAI's Responses have it."""
    asked = {"role": "user", "content": f"Look up order {task}."}
    call = {"name": "find", "arguments": json.dumps({"order": task})}
    use = {"type": "tool_use", "id": "t", "name": "find", "input": {"order": task}}
    result = f"Order {task} has shipped."
    chat = [{"role": "assistant", "tool_calls": [{"function": call}]}, {"role": "tool", "content": result}]
    blocks = [
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "content": result}]},
    ]
    items = [{"type": "function_call", **call}, {"type": "function_call_output", "output": result}]
    return {
        "chat": {"messages": [SYSTEM, asked, *chat]},
        "messages": {"system": [{"type": "text", "text": SYSTEM["content"]}], "messages": [asked, *blocks]},
        "responses": {"instructions": SYSTEM["content"], "input": [asked, *items]},
    }


@pytest.mark.parametrize("form", ["messages", "responses"])
def test_a_router_decides_on_the_requests_that_it_serves_as_on_a_log_in_another_providers_form(form):
    steps = [_step_in_three_forms(task) for task in range(30)]
    log = pd.DataFrame([step[form] | {"id": task, "small": task % 2, "large": 1} for task, step in enumerate(steps)])
    log.to_json("log.jsonl", orient="records", lines=True)
    imported("log.jsonl")
    fit_all("p", ["gain"], [0], max_epochs=1)
    export_router("router")
    router = Router.load("router")
    served = router.decide(text=[step["chat"]["messages"] for step in steps]).score
    train = find_pair("p").train
    stored = router.decide({"text": train.features("text")}).score
    assert served[train.column("id").astype(int)] == pytest.approx(stored, abs=1e-6)
    assert [row["score"] for row in route(router, "log.jsonl")["decisions"]] == pytest.approx(served, abs=1e-6)


def test_a_column_that_names_a_system_is_no_system_prompt():
    assert "system_prompt" not in imported(_log().assign(system="baseline-2"))["columns"]
