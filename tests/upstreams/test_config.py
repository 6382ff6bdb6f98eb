from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("upstreams: {tiny: {timeuot: 3}}", "timeout"),
        ("upstreams: {tiny: {price: {input: -1}}}", "0 or more"),
        ("upstreams: {tiny: {price: {input: 1}}}", "no `output`"),
        ("upstreams: {tiny: {price: {output: 1, call: 1}}}", "no `input`"),
        ("upstreams: {tiny: {price: {}}}", "is empty"),
        ("upstreams: {tiny: {price: {call: 1, cached_input: 1}}}", "has `cached_input` and no `input`"),
        ("upstreams: {tiny: {price: {input: 1, output: 1, input_over_200k: 2}}}", "input_above_200k"),
        ("upstreams: {tiny: {price: {input_above_2k: 1, input_above_2000: 2}}}", "twice"),
        ("upstreams: {tiny: {key_env: sk-secret}}", "is not set"),
        ("upstreams: {tiny: {api_key: sk-secret}}", "key_env"),
        ("upstreams: {tiny: {key_env: $KEY}}", "bare name"),
        ("upstreams: [tiny]", "keys with values"),
        ("upstreams:\n\ttiny: 1", "line 2"),
        ("upstreams:\n  tiny: {timeout: 1}\n  tiny: {timeout: 2}", "twice"),
    ],
)
def test_a_mistake_in_the_config_is_named(cli, upstream, text, cause):
    Path("c.yaml").write_text(text)
    finished = cli("serve", "router", *upstream.flags("tiny"), "--config", "c.yaml")
    finished.refused(cause)
    assert "secret" not in finished.err
