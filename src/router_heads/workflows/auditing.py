"""Audits a plan on a server's log, or on a graded log of new inputs, and writes the page."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from router_heads.data.importing.settings import ImportSettings
from router_heads.deploy.router import Router
from router_heads.errors import InputError
from router_heads.plans.settings import checked_within
from router_heads.reports.audit_page import require_replaceable, write_audit_page
from router_heads.reports.audit_text import status_sentence
from router_heads.storage.typed import as_json
from router_heads.traffic.auditing.findings import Audit, Findings
from router_heads.traffic.auditing.replayed_log import read_replayed
from router_heads.traffic.auditing.served_log import read_served

_AGO = re.compile(r"(\d{1,4}(?:\.\d+)?) ?([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_since(since: str) -> pd.Timestamp:
    """Return the time that `--since` names: a span back from now, such as `7d`, or a date or time in ISO 8601.

    A time without a zone is in UTC.
    """
    ago = _AGO.fullmatch(since.strip())
    if ago:
        return pd.Timestamp.now("UTC") - pd.Timedelta(**{_UNITS[ago[2]]: float(ago[1])})
    moment = pd.to_datetime(since, utc=True, format="ISO8601", errors="coerce")
    if pd.isna(moment):
        raise InputError(f"--since takes a time such as 2026-12-01, 2026-12-01T14:30, 12h or 7d; got {since!r}.")
    return moment


def audit(
    logs: Sequence[Path],
    page: Path,
    *,
    reference: str | None,
    within: float | None,
    since: str | None,
    router: Router | None,
    reading: ImportSettings,
) -> list[Findings]:
    """Audit the logs, write the HTML `page`, and return the findings for each export, with the latest last.

    Without a `router`, the logs are a server's. With one, its plan is replayed on them.
    """
    within = None if within is None else checked_within(within)
    require_replaceable(page)
    if router is None:
        traffics = read_served(logs, reference, None if since is None else _parse_since(since), reading.encoding)
    elif since is None:
        traffics = [read_replayed(router, logs, reference, reading)]
    else:
        raise InputError("--since is for a server's log, whose requests have times.")
    audits = [Audit(traffic, within) for traffic in traffics]
    findings = [export_audit.findings() for export_audit in audits]
    write_audit_page(page, findings, audits[-1].course())
    return findings


def audit_summary(findings: list[Findings], page: Path) -> dict[str, Any]:
    """Return what `--json` prints: the findings for the latest export, and in `exports` those for each export."""
    exports = [as_json(export) | {"sentence": status_sentence(export)} for export in findings]
    return {**exports[-1], "exports": exports, "report": str(page)}
