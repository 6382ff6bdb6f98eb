"""A new export in the served folder."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from router_heads import Router
from tests.serving.test_api import SUM
from tests.support.upstreams import until


def test_a_new_export_is_taken_up_with_no_request_dropped(exported, serve, upstream):
    server = serve(exported("pair"), *upstream.flags("small", "large"))
    stop = threading.Event()

    def keep_asking():
        answers = []
        while not stop.is_set():
            answers.append(server.text(SUM))
        return [*answers, server.text(SUM)]

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(keep_asking) for _ in range(2)]
        before = server.health["router"]
        try:
            until(lambda: len(upstream.seen) > 10)
            Router.load("router").with_budget(0).save("router")
            until(lambda: server.health["router"] != before)
        finally:
            stop.set()
    for answers in (client.result() for client in clients):
        assert (answers[0], answers[-1]) == ("large says hello", "small says hello")
        assert answers == sorted(answers)


def test_what_cannot_be_served_leaves_the_old_router_in_service(exported, serve, upstream):
    server = serve(exported("pair"), *upstream.flags("small", "large"))
    spoilers = {
        "damaged": lambda: Path("router/router.onnx").write_bytes(b"half"),
        "not a folder": lambda: shutil.rmtree("router"),
        "'tiny'": lambda: exported("direct"),  # whose models have no upstreams here
    }
    for cause, spoil in spoilers.items():
        spoil()
        until(lambda cause=cause: cause in (server.health["export_refused"] or ""))
        assert server.text(SUM) == "large says hello"
    shutil.rmtree("router")
    exported("pair")
    until(lambda: server.health["export_refused"] is None)
