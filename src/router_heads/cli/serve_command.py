"""The command that serves an exported router."""

import argparse
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from router_heads.cli.commands import add_command, add_proven_flag, add_upstream_flags
from router_heads.errors import InputError, needs_extra
from router_heads.features.logprobs import KINDS


def _serve(options: argparse.Namespace) -> None:
    """Run `serve` until it is stopped. If the `serve` extra is missing, say how to install it."""
    try:
        from router_heads.traffic.serving.server import serve
        from router_heads.traffic.serving.settings import ServeSettings
        from router_heads.traffic.upstreams.config import read_upstreams
    except ModuleNotFoundError as error:
        install_hint = needs_extra("The server", "serve")
        raise InputError(f"{error}. {install_hint}") from None

    settings = ServeSettings(**{field.name: getattr(options, field.name) for field in fields(ServeSettings)})
    upstreams = read_upstreams(
        options.upstream, options.config, timeout=options.timeout, logprob_kind=options.logprob_kind
    )
    if options.prices:
        from router_heads.traffic.collecting.pricing import with_prices

        upstreams = with_prices(upstreams, options.prices)
    try:
        serve(options.folder, upstreams, settings)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def register(commands: Any) -> None:
    """Add the `serve` command."""
    serve = add_command(commands, "serve", _serve, has_result=False)
    serve.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="the folder of an exported router; a new export to it is loaded without a restart",
    )

    models = serve.add_argument_group("upstreams")
    add_upstream_flags(models)
    models.add_argument(
        "--prices", type=Path, metavar="FILE", help="a price list, as in import; needs the full install"
    )
    models.add_argument(
        "--logprob-kind",
        choices=KINDS,
        help="which kind of log-probability the router's log had, if the router does not know",
    )

    clients = serve.add_argument_group("clients")
    clients.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    clients.add_argument(
        "--port", type=int, default=8000, help="the port to listen on; 0 picks a free one (default: 8000)"
    )
    key = clients.add_mutually_exclusive_group()
    key.add_argument(
        "--key-env", metavar="VARIABLE", help="the environment variable with the key that clients must send"
    )
    key.add_argument("--no-key", action="store_true", help="allow a --host other than loopback without requiring a key")
    clients.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let a web page call the server, such as http://localhost:3000; repeat it for several",
    )
    clients.add_argument(
        "--max-body-mb", type=float, default=16, metavar="N", help="the largest request to accept, in MB (default: 16)"
    )
    clients.add_argument(
        "--max-requests",
        type=int,
        default=1024,
        metavar="N",
        help="the most requests that may be open at once (default: 1024)",
    )

    deciding = serve.add_argument_group("deciding")
    add_proven_flag(deciding)
    deciding.add_argument(
        "--canary",
        type=float,
        metavar="SHARE",
        help="let only this share of conversations follow the plan, and give the rest the reference; 0 only logs the "
        "plan",
    )
    deciding.add_argument(
        "--max-conversations",
        type=int,
        default=100_000,
        metavar="N",
        help="the most conversations to remember (default: 100,000)",
    )
    deciding.add_argument(
        "--escalate-unusable",
        action="store_true",
        help="ask the reference when an answer breaks its JSON schema or calls a tool wrongly",
    )
    deciding.add_argument(
        "--allow-provider-tools",
        action="store_true",
        help="let a request go to several models even if the provider runs its tools (search, code, MCP)",
    )
    deciding.add_argument(
        "--threads", type=int, default=1, metavar="N", help="the CPU cores to use for one decision (default: 1)"
    )
    deciding.add_argument("--encoder", metavar="NAME", help="where the encoder is, if the router does not hold it")
    deciding.add_argument(
        "--image-encoder", metavar="NAME", help="where a separate image encoder is, if the router does not hold it"
    )

    traffic = serve.add_argument_group("learning from traffic")
    traffic.add_argument(
        "--log", type=Path, metavar="FILE", help="append a line of JSON to this file for each decision"
    )
    traffic.add_argument("--log-text", action="store_true", help="also log the whole requests and their answers")
    traffic.add_argument(
        "--shadow",
        type=float,
        default=0,
        metavar="SHARE",
        help="send this share of conversations to the other models too, so that the answers can be compared",
    )
    traffic.add_argument(
        "--shadow-reference",
        action="store_true",
        help="send shadow requests only to the reference, which is enough for an audit",
    )
    traffic.add_argument(
        "--shadow-cap", type=int, default=1000, metavar="N", help="the most shadow requests an hour (default: 1000)"
    )
