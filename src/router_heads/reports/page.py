"""`report.html`: one file with no script and no outside resource. Plots are images, so their text cannot run."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from router_heads.evaluation.findings import Findings
from router_heads.reports.figures import Plot
from router_heads.reports.result_tables import SD_SCOPE, access_table, category_table, router_table, study_tables
from router_heads.reports.selection_tables import selection_lines
from router_heads.storage.text import printable


def rendered(template: str, **values: object) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return printable(environment.get_template(template).render(**values))


def render_page(findings: Findings, plots: Mapping[str, Sequence[Plot]]) -> str:
    summary = findings.summary
    return rendered(
        "report.html.jinja",
        summary=summary,
        plots=plots,
        pair_tables={pair: [router_table(findings, pair), category_table(findings, pair)] for pair in summary["pairs"]},
        selection=selection_lines(summary),
        tables=study_tables(findings),
        sd_scope=SD_SCOPE,
        access=access_table(findings),
    )
