"""`collect` replays the log that the server writes."""

from tests.support.servers import chat, lines_of

SECRET = "made-up-secret"
LOGIN = {"type": "object", "properties": {"password": {"type": "string"}}}
MCP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example/mcp"}


def test_a_logged_request_is_replayed_whole_but_for_its_credentials(direct, cli, upstream):
    function = {"type": "function", "function": {"name": "login", "parameters": LOGIN}}
    shaping = {
        "messages": chat("Add 1 and 2"),
        "response_format": {"type": "json_schema", "json_schema": {"name": "login", "schema": LOGIN}},
        "max_tokens": 9,
        "stop_token_ids": [2],
        "prompt_cache_key": "thread-1",
    }
    mcp = MCP | {"headers": {"X-Shop": SECRET}, "server_url": f"https://me:{SECRET}@shop.example/mcp?k={SECRET}"}
    body = shaping | {"model": "router", "tools": [function, mcp], "api_key": SECRET, "gateway_key": SECRET}
    server = direct("--log", "served.jsonl", "--log-text")
    assert server.http.post("/v1/feedback", json={"id": "0" * 24, "correct": True}).status_code == 200
    assert server.http.post("/v1/chat/completions", json=body).status_code == 200
    upstream.seen.clear()
    cli("collect", "served.jsonl", *upstream.flags("big"), "--out", "log.jsonl", "--allow-provider-tools").ok()
    (seen,) = upstream.seen
    assert seen.body == shaping | {"model": "big", "tools": [function, MCP], "logprobs": True, "top_logprobs": 1}
    assert SECRET not in str(lines_of("served.jsonl") + lines_of("log.jsonl"))
