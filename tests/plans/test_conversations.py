"""Plans for logs whose rows are turns of conversations."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads import ImportSettings, Router, SearchSettings, auto, import_pair, route
from router_heads.data.catalog import find_pool
from router_heads.plans.turns import RowTurns
from router_heads.protocol.prices import TOKEN_COLUMNS, Price, TokenCounts
from router_heads.wire.options import Option, Settings

pytestmark = pytest.mark.usefixtures("without_learning_curve")
TURNS = 3
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object", "required": ["path"]}}}]


def chats(count, first_words):
    """Yield each turn's conversation, number and chat. The user's words of a turn come from `first_words`."""
    for conversation in range(count):
        messages = []
        for turn in range(TURNS):
            words = f"{first_words(conversation, turn)} {conversation} {'and so on ' * 7}"
            messages = [*messages, {"role": "user", "content": words}]
            yield conversation, turn, messages
            messages = [*messages, {"role": "assistant", "content": "Very well."}]


def log_of(turns, **models):
    """Each of `models` gives its columns for a conversation and a turn."""
    rows = [
        {"id": f"{conversation}-{turn}", "messages": messages, "model": model} | columns(conversation, turn)
        for conversation, turn, messages in turns
        for model, columns in models.items()
    ]
    frame = pd.DataFrame(rows).sample(frac=1, random_state=0)
    frame.to_json("log.jsonl", orient="records", lines=True)
    return frame


def big(conversation, turn):
    return {"correct": 1, "cost": 10.0, "cache_saving": 30.0 * turn}


def found(search=None, **settings):
    search = SearchSettings(within=2, predictor="ridge", **(search or {}))
    result = auto("log.jsonl", "p", ImportSettings(encoder="hashing", force=True, **settings), search, out="router")
    return result, next(entry for entry in result["savings"] if entry["within"] == 2)


def rows_of_test():
    """Return the conversation and turn of each test row."""
    ids = find_pool("p").open_test(lambda _: None).column("id")
    return np.array([name.split("-") for name in ids], dtype=int).T


def test_lost_caches_equal_those_of_a_simulated_provider():
    rng = np.random.default_rng(0)
    conversations, numbers = np.repeat(np.arange(40), 6), np.tile(np.arange(6), 40)
    inputs = 100 + rng.integers(10, 90, (40, 6)).cumsum(axis=1).ravel()
    logged_cache = np.where(numbers, np.roll(inputs, 1), 100)  # at first it holds the shared system prompt
    discounts = np.array([1.0, 9.0])
    called = rng.random((240, 2)) < 0.5
    expected = np.zeros(240)
    for row in range(240):
        if numbers[row] == 0:
            cache = np.full(2, 100)
        expected[row] = (called[row] * discounts * (logged_cache[row] - cache)).sum()
        cache = np.where(called[row], inputs[row], cache)
    order = rng.permutation(240)
    turns = RowTurns(conversations, numbers, numbers).take(order)
    assert turns.lost_caches(called[order], np.outer(logged_cache, discounts)[order]) == pytest.approx(expected[order])


def test_a_cascade_pays_for_its_first_model_on_the_first_turn_only():
    def tiny(conversation, turn):
        is_right = conversation % 3 > 0
        logprob = -0.05 if is_right == (turn == 0) else -2.0  # which misleads on the later turns
        return {"correct": int(is_right), "cost": 1.0, "mean_logprob": logprob}

    log_of(chats(150, lambda *_: "task"), tiny=tiny, big=big)
    result, plan = found({"without": ["text"]})
    assert (plan["kind"], plan["test_quality"]) == ("cascade", 1)
    escalated = plan["shares"]["big"]
    assert plan["test_cost"] == pytest.approx((1 - escalated) * 1 + escalated * (10 + 1 / TURNS))
    assert any("not where an agent would have ended up" in note for note in result["notes"])

    decisions = {row["id"]: row["called"] for row in route("router", "log.jsonl")["decisions"]}
    assert [decisions[f"0-{turn}"] for turn in range(TURNS)] == [["tiny", "big"], ["big"], ["big"]]
    assert decisions["1-2"] == decisions["1-0"]


def test_a_plan_decides_from_the_opening_unless_it_is_to_decide_each_request():
    def is_hard(conversation, turn):
        return turn == 2 or conversation % 4 == 0

    def tiny(conversation, turn):
        return {"correct": int(not is_hard(conversation, turn)), "cost": 1.0, "cache_saving": 3.0 * turn}

    turns = list(chats(200, lambda *turn: "a riddle, a riddle, a riddle" if is_hard(*turn) else "a sum"))
    log_of(turns, tiny=tiny, big=big)
    assert found()[1]["shares"].get("big", 0) > 0.9  # no opening tells of the hard last turn

    result, plan = found(per_request=True)
    decisions = {row["id"]: row["model"] for row in route("router", "log.jsonl")["decisions"]}
    assert [decisions[f"1-{turn}"] for turn in range(TURNS)] == ["tiny", "tiny", "big"]
    assert Router.load("router").decide(text=turns[5][2]).model == "big"
    costs = []
    for conversation, turn in rows_of_test().T:
        model = decisions[f"{conversation}-{turn}"]
        before = [decisions[f"{conversation}-{earlier}"] for earlier in range(turn)]
        missed = turn - max((earlier + 1 for earlier, name in enumerate(before) if name == model), default=0)
        costs.append((1 + 3 * missed) if model == "tiny" else (10 + 30 * missed))
    assert plan["test_cost"] == pytest.approx(np.mean(costs))
    assert (plan["saving"] < 0, result["verdict"]) == (True, "do_not_route")


def test_a_session_column_joins_prompts_that_hold_no_history(cli):
    rows = [
        {
            "run": f"r{run}",
            "id": f"{run}-{step}",
            "prompt": f"{'easy sum' if (run + step) % 2 else 'hard riddle'} {run}",
        }
        | {"tiny_correct": run % 2, "big_correct": 1, "tiny_cost": 1, "big_cost": 10}
        for run in range(120)
        for step in range(2)
    ]
    pd.DataFrame(rows).to_csv("log.csv", index=False)
    flags = ("--name", "p", "--encoder", "hashing", "--predictor", "ridge", "--within", 5, "--json")
    cli("auto", "log.csv", *flags, "--session", "absent").refused("no column 'absent'")
    result = cli("auto", "log.csv", *flags, "--session", "run").json
    assert any("x-router-session" in warning for warning in result["warnings"])
    decisions = {row["id"]: row["model"] for row in route("routers/p", "log.csv")["decisions"]}
    assert [decisions[name] for name in ("0-0", "0-1", "1-0", "1-1")] == ["big", "big", "tiny", "tiny"]


def test_chats_that_share_examples_are_no_conversation():
    examples = [{"role": "user", "content": "2 + 2"}, {"role": "assistant", "content": "4"}]
    questions = [f"{'a sum' if number % 2 else 'a hard riddle'} {number}" for number in range(300)]
    turns = [(number, 0, [*examples, {"role": "user", "content": text}]) for number, text in enumerate(questions)]
    log_of(turns, tiny=lambda number, _: {"correct": number % 2, "cost": 1.0}, big=big)
    assert found()[1]["saving"] > 0.3
    assert Router.load("router").document.conversation_rule == "each request"


def test_the_search_counts_what_escalating_unusable_answers_costs():
    def tiny(conversation, turn):
        is_broken = conversation % 10 == 0 and turn == 1
        arguments = {} if is_broken else {"path": "a"}
        return {"correct": int(not is_broken), "cost": 1.0, "response": f"run({json.dumps(arguments)})", "tools": TOOLS}

    log_of(chats(150, lambda *_: "task"), tiny=tiny, big=lambda *turn: big(*turn) | {"tools": TOOLS})
    result, plan = found({"escalate_unusable": True, "direct": True, "without": ["text"]})
    assert (plan["plan"], plan["test_quality"]) == ("Always use tiny", 1)
    conversations, _ = rows_of_test()
    # The second turn pays tiny, and big with a cold cache. The third stays with big.
    of_a_conversation = np.where(conversations % 10 == 0, 1 + (1 + 10 + 30) + 10, TURNS)
    assert plan["test_cost"] == pytest.approx(of_a_conversation.mean() / TURNS)
    assert "plainly unusable" in Path("router/card.md").read_text()
    assert ["No answer of 'big'" in warning for warning in result["warnings"]] == [True]


def test_conversations_that_all_open_with_the_same_examples_are_decided_by_request():
    examples = [{"role": "user", "content": "2 + 2"}, {"role": "assistant", "content": "4"}]
    turns = [(number, turn, [*examples, *messages]) for number, turn, messages in chats(60, lambda *_: "task")]
    log_of(turns, tiny=lambda number, _: {"correct": number % 2, "cost": 1.0}, big=big)
    result = import_pair("log.jsonl", "p", ImportSettings(pool=True, encoder="hashing"))
    assert any("such as examples" in warning for warning in result["warnings"])
    assert find_pool("p").about.form.conversation_rule == "each request"


def test_options_that_shared_a_cache_are_each_charged_for_their_own():
    price = Price(input=4, output=20, cached_input=0.4, cache_write=5)

    def option(effort, output):
        def columns(conversation, turn):
            is_second = (conversation + turn) % 2 == (effort == "low")
            tokens = TokenCounts(1000 * (turn + 2), output, 1000 * (turn + 1 + is_second), 1000 * (not is_second))
            logged = Option("grand", {"chat": Settings({"reasoning_effort": effort})})
            costs = {"cost": price.of(tokens), "cache_saving": price.cache_saving(tokens)}
            return {
                "correct": conversation % 2,
                "option": logged.text,
                **costs,
                **dict(zip(TOKEN_COLUMNS, tokens, strict=True)),
            }

        return columns

    log_of(chats(40, lambda *_: "task"), low=option("low", 100), high=option("high", 900))
    result = import_pair("log.jsonl", "p", ImportSettings(pool=True, encoder="hashing"))
    assert sum("charged as if it had run alone" in note for note in result["notes"]) == 2
    pool = find_pool("p")
    turns = pool.train.column("turn")
    for name, output in (("low", 100), ("high", 900)):
        alone = (1000 * (turns + 1) * 0.4 + 1000 * 5 + output * 20) / 1e6
        assert pool.train.column(f"cost_{pool.position(name)}") == pytest.approx(alone)
