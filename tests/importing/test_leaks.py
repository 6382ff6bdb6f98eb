"""What a router would not know when it decides is refused by name."""

import pytest

from router_heads import InputError
from tests.support.logs import imported, make_log


@pytest.mark.parametrize(
    "column", ["large_cost", "cost_large", "Large Latency", "gpt-4|tokens", "gpt-4_cost", "tokens.gpt-4", "bill"]
)
def test_the_large_models_columns_are_no_features(column):
    log = make_log().rename(columns={"small": "gpt-4-mini", "large": "gpt-4"}).assign(**{"bill": 1.0, column: 1.0})
    with pytest.raises(InputError, match=f"{column.replace('|', '.')}' cannot be used as features"):
        imported(log, small="gpt-4-mini", large="gpt-4", large_cost="bill", features=column)


@pytest.mark.parametrize("column", ["gpt-4-mini_cost", "gpt-4-mini.logprob", "largest_number", "enlarge", "score"])
def test_the_small_models_columns_and_the_inputs_are(column):
    log = make_log().rename(columns={"small": "gpt-4-mini", "large": "gpt-4"}).assign(**{column: 1.0})
    assert imported(log, small="gpt-4-mini", large="gpt-4", features=column)["branches"]["features"] == 1


def test_the_large_models_answer_and_a_third_models_outcome_are_refused():
    log = make_log().assign(large_response="x", third=1, **{f"{m}|total_cost": 1 for m in ("small", "large", "third")})
    with pytest.raises(InputError, match="'large_response' cannot be used as the answer"):
        imported(log, answer="large_response")
    with pytest.raises(InputError, match="'third' cannot be used"):
        imported(log, features="third")


def test_a_pool_takes_only_what_is_known_before_any_call():
    log = make_log().melt(["id", "prompt", "conf"], ["small", "large"], "model", "correct")
    log = log.assign(response=log.model, seconds=range(240))
    assert imported(log, pool=True, features="conf")["branches"]["features"] == 1
    for settings, words in (
        ({"features": "seconds"}, "'seconds' cannot be used as features: it differs between models"),
        ({"text": ["prompt", "response"]}, "'response' cannot be used"),
        ({"features": "correct"}, "'correct' cannot be used"),
        ({"confidence": "conf"}, "comes from one model's call"),
    ):
        with pytest.raises(InputError, match=words):
            imported(log, pool=True, **settings)
