"""Who may ask, what is refused, and what never leaves the server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from router_heads import export_router
from tests.serving.test_api import RIDDLE, SUM
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all
from tests.support.servers import chat
from tests.support.upstreams import until

CHAT = "/v1/chat/completions"


def test_a_key_is_required_never_forwarded_and_never_shown(exported, serve, upstream, monkeypatch):
    monkeypatch.setenv("OURS", "sk-of-clients")
    monkeypatch.setenv("THEIRS", "sk-of-big")
    Path("c.yaml").write_text("upstreams: {big: {key_env: THEIRS}}")
    flags = ["--config", "c.yaml", "--key-env", "OURS", "--log", "log.jsonl", "--log-text"]
    server = serve(exported("direct"), *upstream.flags("tiny", "mid", "big"), *flags, key="sk-of-clients")
    for headers in ({}, {"Authorization": "Bearer sk-of-client"}):
        for path in ("/metrics", "/v1/models"):
            assert httpx.get(server.url + path, headers=headers).json()["error"]["code"] == "invalid_api_key"
        for path in (CHAT, "/v1/decide"):
            assert httpx.post(server.url + path, headers=headers, json={}).status_code == 401
        assert httpx.get(f"{server.url}/health", headers=headers).json() == {"status": "ok"}
    server.text(SUM, extra_headers={"x-api-key": "sk-of-clients", "cookie": "sk-of-clients"})
    assert "sk-of" not in str(upstream.seen)
    upstream.faults["big"] = 400  # it echoes its key
    with pytest.raises(openai.BadRequestError, match=r"Bearer \[key\]"):
        server.text(RIDDLE)
    assert "sk-of" not in server.output + Path("log.jsonl").read_text() + server.http.get("/metrics").text


def test_a_web_page_cannot_spend_through_a_server_without_a_key(direct, upstream):
    request = {"model": "router", "messages": chat(SUM)}
    assert direct().http.post(CHAT, json=request, headers={"Origin": "https://example.org"}).status_code == 403
    assert upstream.seen == []


def test_bad_requests_get_openais_error_and_reach_no_model(direct, upstream):
    server = direct("--max-body-mb", 0.5)
    good = {"model": "router", "messages": chat(SUM)}
    bodies = [b"", b"{", b"[]", b"\xff", b"[" * 100_000, json.dumps(good).replace('"router"', "NaN")]
    changes = [{"messages": []}, {"messages": "hi"}, {"model": None}, {"stream": "yes"}, {"stream_options": 1}]
    bodies += [json.dumps(good | change) for change in changes]
    bodies.append(json.dumps(good)[:-1] + ', "deep": ' + "[" * 500 + "]" * 500 + "}")
    for body in bodies:
        reply = server.http.post(CHAT, content=body)
        assert (reply.status_code, set(reply.json()["error"])) == (400, {"message", "type", "param", "code"}), body[:50]
    large = json.dumps(good | {"padding": "x" * 600_000}).encode()
    for content in (large, iter([large])):  # with its length told, and without
        assert server.http.post(CHAT, content=content).json()["error"]["code"] == "request_too_large"
    assert server.http.post("/chat/completions", json=good).json()["error"]["code"] == "unknown_url"
    assert upstream.seen == []


def test_endless_headers_are_cut_short(direct):
    server = direct()
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nx-long: ")
        with pytest.raises(ConnectionError):
            connection.sendall(b"x" * (64 << 20))
    assert server.text(SUM) == "tiny says hello"


def test_odd_messages_are_left_for_the_model_to_judge(direct):
    server = direct()
    for messages in ([{"role": "system", "content": "x"}], chat(""), chat("\ud800"), chat([{"type": "input_audio"}])):
        reply = server.http.post(CHAT, content=json.dumps({"model": "router", "messages": messages}))
        assert reply.status_code == 200


def test_past_the_limit_of_open_requests_the_refusal_is_at_once(direct, upstream):
    server = direct("--max-requests", 2)
    upstream.faults["tiny"] = "hangs"
    with ThreadPoolExecutor() as threads:
        replies = [threads.submit(server.text, SUM) for _ in range(2)]
        until(lambda: len(upstream.seen) == 2)
        with pytest.raises(openai.RateLimitError):
            server.text(RIDDLE)
        upstream.release()
        assert [reply.result() for reply in replies] == ["tiny says hello"] * 2
    assert server.text(RIDDLE) == "big says hello"


@pytest.mark.parametrize(
    ("router", "flags", "cause"),
    [
        ("direct", [], "'mid'"),
        ("cascade", ["--host", "0.0.0.0"], "--key-env"),
        ("cascade", ["--key-env", "NOT_SET"], "NOT_SET"),
        ("cascade", ["--shadow", "0.1"], "--log"),
        ("cascade", ["--shadow", "5", "--log", "l"], "from 0 to 1"),
        ("cascade", ["--log", "router"], "cannot be written"),
        ("cascade", ["--logprob-kind", "sum"], "logged as 'mean'"),
        ("cascade", ["--upstream", "mid=localhost:1"], "base URL"),
        ("cascade", ["--upstream", "mid=http://me:secret@localhost:1"], "contains a login"),
        ("cascade", ["--upstream", "router=http://localhost:1"], "No upstream may be called"),
        ("unknown kind", [], "--logprob-kind"),
        ("unknown kind", ["--logprob-kind", "self-check"], "self_check"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(cli, exported, upstream, router, flags, cause):
    finished = cli("serve", exported(router), *upstream.flags("tiny", "big"), "--port", 0, *flags)
    finished.refused(cause)
    assert "secret" not in finished.err


def test_a_router_that_needs_what_no_request_has_is_refused(cli, upstream):
    imported(make_log(), confidence="conf")
    fit_all("p", ["gain"], [0])
    export_router("router")
    cli("serve", "router", *upstream.flags("small", "large")).refused("no chat request can supply")
