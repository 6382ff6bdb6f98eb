"""A study's W&B dashboard, as code."""

from collections.abc import Sequence
from typing import Any

from router_heads.errors import InputError, needs_extra
from router_heads.reports.pairs.wandb_panels import curve_key


def build_workspace(entity: str, project: str, study: str, pairs: Sequence[str]) -> Any:
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError:
        raise InputError(needs_extra("The dashboard", "dashboard")) from None

    def curve(pair: str, against: str) -> Any:
        return panels.CustomChart(
            query={"summaryTable": {"tableKey": f"{curve_key(pair, against)}_table"}},
            chart_name="wandb/lineseries/v0",
            chart_fields={"step": "step", "lineKey": "lineKey", "lineVal": "lineVal"},
            chart_strings={"title": f"{pair}: metric against {against}", "xname": against},
        )

    sections = {
        "Quality against calls": [curve(pair, "call") for pair in pairs],
        "Quality against cost": [curve(pair, "cost") for pair in pairs],
        "Tables": [
            panels.WeavePanelSummaryTable(table_name=f"tables/{n}") for n in ("objectives", "pairs", "routers", "runs")
        ],
        "Learning curves": [
            panels.LinePlot(x="epoch", y=[name], title=name) for name in ("validation_score25", "train_loss")
        ],
    }
    runs = spaces.RunsetSettings(
        filters="Config('study') == " + repr(study), groupby=[spaces.Config("pair"), spaces.Config("objective")]
    )
    return spaces.Workspace(
        entity=entity,
        project=project,
        name=f"router-heads {study}".replace("+", " plus "),  # W&B takes the sign for an emoji
        sections=[spaces.Section(name=name, panels=content, is_open=True) for name, content in sections.items()],
        runset_settings=runs,
    )
