"""What the manual says of two servers behind a load balancer: what needs affinity, and what does not."""

import contextlib
import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.conftest import ROOT
from tests.serving.test_api import FACT, RIDDLE, SUM
from tests.serving.test_conversations import TOOLS, route_of, said, tool_step
from tests.support.servers import chat, lines_of
from tests.support.upstreams import until

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@pytest.fixture
def upstream(three_protocols):
    return three_protocols


@pytest.fixture
def two_servers(exported, serve, upstream):
    def start(router, *flags):
        folder = exported(router)
        models = ("tiny", "mid", "big") if router == "direct" else ("tiny", "big")
        return [serve(folder, *upstream.flags(*models), "--log", f"{name}.jsonl", *flags) for name in ("a", "b")]

    return start


def test_a_direct_plan_and_a_canary_need_no_affinity_for_an_agent(two_servers):
    first, second = two_servers("direct", "--canary", 0.5)
    tasks = [chat(f"{prompt} ({number})") for prompt in (SUM, FACT, RIDDLE) for number in range(12)]
    begun = [route_of(first, task, tools=TOOLS) for task in tasks]
    assert [route_of(second, [*task, *tool_step()], tools=TOOLS) for task in tasks] == begun
    assert {("tiny", "routed"), ("big", "routed"), ("big", "control")} <= set(begun)


def test_without_affinity_a_cascade_pays_for_its_last_model_and_a_stored_reply_is_not_found(two_servers):
    first, second = two_servers("finish reasons")
    session = {"extra_headers": {"x-router-session": "one"}}
    assert route_of(first, chat(SUM), **session) == ("tiny", "routed")
    later = [*chat(SUM), said("tiny says hello"), *chat(FACT)]
    assert route_of(first, later, **session) == ("tiny", "continued")
    assert route_of(second, later, **session) == ("big", "forgotten")

    stored = first.http.post("/v1/responses", json={"model": "router", "input": SUM}).json()
    going_on = {"model": "router", "input": FACT, "previous_response_id": stored["id"]}
    assert first.http.post("/v1/responses", json=going_on).headers["x-router-decision"] == "continued"
    assert second.http.post("/v1/responses", json=going_on).json()["error"]["code"] == "previous_response_not_found"


@contextlib.contextmanager
def _nginx_of_the_manual(servers):
    """Gives a client of nginx, which has the manual's configuration with the addresses of this test."""
    (config,) = re.findall(
        r"^```nginx\n(.*?)^```", (ROOT / "docs/reference/serve.md").read_text(), re.DOTALL | re.MULTILINE
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    addresses = [f"127.0.0.1:{address[1]}", *(server.url.removeprefix("http://") for server in servers)]
    for printed, ours in zip(("127.0.0.1:8080", "router-1:8000", "router-2:8000"), addresses, strict=True):
        assert printed in config
        config = config.replace(printed, ours)
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    Path("nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {config} }}")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen([NGINX, "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(is_listening)
            with httpx.Client(base_url=f"http://{addresses[0]}", trust_env=False) as client:
                yield client
        finally:
            process.terminate()


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_the_manuals_load_balancer_keeps_each_conversation_on_one_server_and_uses_both(two_servers):
    with _nginx_of_the_manual(two_servers("finish reasons")) as client:
        for number in range(30):
            header = ("x-router-session", "x-claude-code-session-id", "x-unknown")[number % 3]
            request = {"model": "router", "input": f"{SUM} ({number})"}
            for decision in ("routed", "continued", "continued"):
                reply = client.post("/v1/responses", json=request, headers={header: f"session {number}"})
                assert (reply.headers["x-router-model"], reply.headers["x-router-decision"]) == ("tiny", decision)
                request["previous_response_id"] = reply.json()["id"]
    assert lines_of("a.jsonl")
    assert lines_of("b.jsonl")
