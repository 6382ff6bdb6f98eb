"""The command that tells whether a plan keeps its quality and saves money."""

import argparse
import sys
from pathlib import Path
from typing import Any

from router_heads.cli.commands import add_command, add_proven_flag, print_result
from router_heads.errors import InputError

_PROVEN_FLAGS = {None: "", True: " --proven", False: " --no-proven"}


def _audit(options: argparse.Namespace) -> None:
    """Run `audit`, and exit with 1 if the latest plan is broken."""
    from router_heads.data.importing.settings import ImportSettings
    from router_heads.deploy.router import Router
    from router_heads.reports.audit_text import audit_parts
    from router_heads.reports.commands import python_step, serve_command
    from router_heads.reports.text_table import WIDTH, show
    from router_heads.traffic.auditing.findings import BROKEN
    from router_heads.workflows.auditing import audit, audit_summary

    router = options.router and Router.load(
        options.router, encoder=options.encoder, image_encoder=options.image_encoder
    )
    if options.proven is not None:
        if router is None:
            raise InputError(
                "--proven and --no-proven need --router. A server's log already says which plan was served."
            )
        router = router.with_tolerance(proven=options.proven)
    findings = audit(
        options.logs,
        options.out,
        reference=options.reference,
        within=options.within,
        since=options.since,
        router=router,
        reading=ImportSettings(encoding=options.encoding, prices=options.prices, session=options.session),
    )
    print_result(options, audit_summary(findings, options.out), lambda: [])
    if not options.json:
        deploy = None
        if router is not None:
            command = serve_command(options.router, router.document)
            deploy = command + _PROVEN_FLAGS[options.proven] if command else python_step(options.router)
        show(audit_parts(findings, str(options.out), deploy), width=WIDTH)
    if findings[-1].status == BROKEN:
        sys.exit(1)


def register(commands: Any) -> None:
    """Add the `audit` command."""
    audit = add_command(commands, "audit", _audit)
    audit.epilog = "The exit code is 1 if the plan is broken, and 0 if it holds or is undecided."
    audit.add_argument(
        "logs",
        nargs="+",
        type=Path,
        metavar="LOG",
        help="logs of serve, graded or with feedback; with --router, graded logs of new inputs",
    )
    audit.add_argument("--reference", metavar="MODEL", help="the model to compare with (default: the plan's reference)")
    audit.add_argument(
        "--within",
        type=float,
        metavar="POINTS",
        help="the points of quality, out of 100, that may be lost (default: the plan's tolerance, or 1)",
    )
    audit.add_argument(
        "--since",
        metavar="WHEN",
        help="audit only the requests after this time, such as 2026-12-01, 2026-12-01T14:30, 12h or 7d",
    )
    audit.add_argument(
        "--out",
        type=Path,
        default=Path("audit.html"),
        metavar="FILE",
        help="where to write the report (default: audit.html)",
    )
    audit.add_argument("--encoding", metavar="NAME", help="the logs' text encoding, such as cp1251 (default: detected)")
    replay = audit.add_argument_group("auditing a plan that is not served yet")
    replay.add_argument(
        "--router", type=Path, metavar="DIR", help="replay this router's plan on graded logs of new inputs"
    )
    add_proven_flag(replay)
    replay.add_argument("--prices", type=Path, metavar="FILE", help="a price list, as in import")
    replay.add_argument("--session", metavar="COLUMN", help="the column that names each row's conversation")
    replay.add_argument("--encoder", metavar="NAME", help="where the encoder is, if the router does not hold it")
    replay.add_argument(
        "--image-encoder", metavar="NAME", help="where a separate image encoder is, if the router does not hold it"
    )
