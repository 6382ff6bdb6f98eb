"""Cached input tokens are input, wherever a provider counts them."""

import pytest

from router_heads.wire.chat import billed_usage


@pytest.mark.parametrize(
    ("prompt", "total"), [(10, 15), (10, 915), (910, 915)], ids=["beside", "in the total", "inside"]
)
def test_cached_tokens_are_billed_once_and_as_input(prompt, total):
    reported = {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": total, "cache_read_input_tokens": 900}
    usage = billed_usage(reported, has_output=True)
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (910, 5)
