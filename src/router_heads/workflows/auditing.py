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


def _moment(since: str) -> pd.Timestamp:
    """Read a date or a time in ISO 8601, which is in UTC unless it says otherwise, or a span back from now."""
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
    """Return the findings for each export, with the latest last. With a `router`, its plan is replayed on the logs."""
    within = None if within is None else checked_within(within)
    require_replaceable(page)
    if router is None:
        traffics = read_served(logs, reference, None if since is None else _moment(since), reading.encoding)
    elif since is None:
        traffics = [read_replayed(router, logs, reference, reading)]
    else:
        raise InputError("--since is for a server's log, whose requests have times.")
    audits = [Audit(traffic, within) for traffic in traffics]
    plans = [of_plan.findings() for of_plan in audits]
    write_audit_page(page, plans, audits[-1].course())
    return plans


def audit_summary(plans: list[Findings], page: Path) -> dict[str, Any]:
    """Return what `--json` prints: the latest plan's findings, and in `exports` those of each."""
    exports = [as_json(plan) | {"sentence": status_sentence(plan)} for plan in plans]
    return {**exports[-1], "exports": exports, "report": str(page)}
