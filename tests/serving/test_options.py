"""A served option gets the settings with which it was measured, and no others that change its effort."""

import pytest

from router_heads.deploy.document import ModelFacts
from router_heads.errors import InputError
from router_heads.traffic.serving.options import as_measured
from router_heads.traffic.upstreams.config import Upstream
from router_heads.wire.options import Option, Settings

LOW = Settings({"reasoning": {"effort": "low"}})
MEASURED = ModelFacts(cost=None, logprob=None, columns={}, option=Option("grand-2", {"responses": LOW}))


def served(**settings):
    return as_measured(Upstream("quick", "http://localhost/v1", 1, settings=settings), MEASURED).option


def test_a_config_may_leave_out_or_repeat_what_was_measured():
    assert served() == served(responses=LOW) == MEASURED.option


def test_a_config_may_add_a_protocol_at_the_same_effort():
    added = Settings({"output_config": {"effort": "low"}})
    assert served(messages=added).settings == {"responses": LOW, "messages": added}


@pytest.mark.parametrize(
    "settings",
    [
        {"responses": Settings({"reasoning": {"effort": "high"}})},
        {"responses": Settings(drop=("reasoning.effort",))},
        {"responses": Settings({"temperature": 1})},
        {"messages": Settings({"output_config": {"effort": "high"}})},
        {"messages": Settings({"temperature": 1})},
        {"chat": Settings(drop=("temperature",))},
    ],
)
def test_a_config_under_which_it_could_answer_otherwise_is_refused(settings):
    with pytest.raises(InputError, match="was measured with"):
        served(**settings)
