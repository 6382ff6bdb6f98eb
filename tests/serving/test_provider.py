"""The stand-in provider is the reference for our bills, so its own are checked against numbers worked out here."""

import contextlib
import json
from functools import partial

import openai
import pytest

from tests.support.provider import Conversation, Provider, conversations, share_right, total_cost, write_rows

SHORT = Conversation("s0n3", "easy")  # one tool call, and then the answer


@pytest.fixture
def provider():
    with contextlib.closing(Provider()) as provider:
        yield provider


@pytest.fixture
def completions(provider):
    with openai.OpenAI(base_url=provider.url, api_key="none", max_retries=0) as client:
        yield client.chat.completions


def test_the_bill_of_a_conversation_is_the_one_worked_out_by_hand(provider, completions):
    SHORT.drive(partial(completions.create, model="cheap", reasoning_effort="low"))
    first, second = provider.bill
    # A token is 4 characters: the tools have 188, the system prompt 5,950 and the task 52. That is 24 blocks and 11.
    assert (first.prompt_tokens, first.cached_tokens, first.cache_write_tokens) == (47 + 1487 + 13, 0, 24 * 64)
    assert first.cost == pytest.approx((11 * 0.4 + 1536 * 0.5 + (50 + 9) * 2) / 1e6)
    # The call adds 37 characters and its result 1,240. That is 29 blocks and 10.
    assert (second.prompt_tokens, second.cached_tokens, second.cache_write_tokens) == (1547 + 9 + 310, 1536, 5 * 64)
    assert second.cost == pytest.approx((10 * 0.4 + 1536 * 0.04 + 320 * 0.5 + (50 + 6) * 2) / 1e6)


def test_each_model_and_effort_has_its_own_cache_until_a_reset(provider, completions):
    for model, effort in [("cheap", "low"), ("cheap", "high"), ("expensive", "low"), ("cheap", "low")]:
        completions.create(model=model, reasoning_effort=effort, messages=SHORT.opening())
    assert [call.cached_tokens for call in provider.bill] == [0, 0, 0, 23 * 64]
    provider.reset()
    completions.create(model="cheap", reasoning_effort="low", messages=SHORT.opening())
    assert [call.cached_tokens for call in provider.bill] == [0]


def test_live_logged_and_counterfactual_conversations_have_the_same_bill(provider, completions, tmp_path):
    tasks = conversations(6)
    outcomes = [outcome for task in tasks for outcome in task.drive(partial(completions.create, model="cheap"))]
    live = provider.bill
    assert outcomes == [call.is_right for call in live]
    assert set(outcomes) == {True, False}
    provider.reset()
    assert provider.counterfactual("cheap", None, tasks) == live
    write_rows(tmp_path / "rows.jsonl", tasks)
    for row in map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()):
        reply = completions.create(model="cheap", messages=row["messages"], tools=row["tools"])
        assert (row["expected"] in reply.to_json()) == provider.bill[-1].is_right
    assert provider.bill == live


def test_a_stream_holds_the_same_answer_and_usage(provider, completions):
    for row in SHORT.rows():
        request = {"model": "cheap", "messages": row["messages"]}
        provider.reset()
        whole = completions.create(**request)
        provider.reset()
        with completions.stream(**request, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        messages = [reply.choices[0].message for reply in (whole, streamed)]
        calls = [[(call.id, call.function.arguments) for call in message.tool_calls or ()] for message in messages]
        assert (messages[0].content, calls[0], whole.usage) == (messages[1].content, calls[1], streamed.usage)


def test_a_model_refuses_the_tool_loop_of_another(provider, completions):
    def changing(*models):
        remaining = iter(models)
        return lambda **request: completions.create(model=next(remaining), **request)

    with pytest.raises(openai.BadRequestError, match="signature"):
        SHORT.drive(changing("cheap", "expensive"))
    assert len(provider.bill) == 1
    two_loops = Conversation("s0n4", "easy")
    two_loops.drive(changing("cheap", "cheap", "expensive", "expensive"))
    provider.checks_signatures = False
    SHORT.drive(changing("cheap", "expensive"))


@pytest.mark.parametrize(("hard_share", "cheap_rate", "expensive_rate"), [(0, 0.93, 0.96), (1, 0.15, 0.90)])
def test_the_cheap_option_is_worse_only_on_hard_tasks(hard_share, cheap_rate, expensive_rate):
    tasks = conversations(200, hard_share=hard_share)
    assert {len(task.script) for task in tasks} == {2, 3, 4, 5, 6}
    cheap = Provider.counterfactual("cheap", "low", tasks)
    expensive = Provider.counterfactual("expensive", "high", tasks)
    assert (share_right(cheap), share_right(expensive)) == pytest.approx((cheap_rate, expensive_rate), abs=0.04)
    assert total_cost(expensive) > 10 * total_cost(cheap)
