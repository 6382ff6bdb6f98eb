"""A study in W&B: its evaluation as one run, and its dashboard as code."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from router_heads.errors import InputError, needs_extra
from router_heads.training.runs.tracking import Tracker


def _curve_key(pair: str, against: str) -> str:
    """Return the W&B key of a pair's or pool's plot of quality against calls or against cost."""
    return f"curves/{pair}_{against}"


def log_evaluation(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], tracker: Tracker) -> None:
    """Log an evaluation to W&B as one run, with its tables, curves and verdicts.

    `summary` is as `summary.json` holds it, so that an earlier evaluation can be logged from its files.
    """
    datasets = summary.get("pairs") or summary["pools"]

    def fill(run: Any) -> None:
        import wandb

        logged_frames = {name: frame for name, frame in tables.items() if name not in ("curves", "histories")}
        logged = {f"tables/{name}": wandb.Table(dataframe=frame) for name, frame in logged_frames.items() if len(frame)}
        every_point = tables["curves"].rename(columns={"pool": "pair"})
        for pair, about in datasets.items():
            for x_column in every_point.columns.intersection(["call", "cost"]):
                points = every_point[every_point["pair"] == pair].dropna(subset=x_column)
                curves = dict(list(points.groupby("router", sort=False)))
                if curves:
                    xs, ys = ([curve[column].tolist() for curve in curves.values()] for column in (x_column, "metric"))
                    title = f"{pair}: {about.get('metric', 'quality')} against {x_column} on {summary['split']}"
                    logged[_curve_key(pair, x_column)] = wandb.plot.line_series(xs, ys, list(curves), title, x_column)
        run.log(logged)
        answers = {f"answer/{pair}": about["answer"] for pair, about in datasets.items() if "answer" in about}
        run.summary.update({key: summary[key] for key in ("selected", "counts") if key in summary} | answers)

    config = {key: summary[key] for key in ("study", "split", "operating_point") if key in summary}
    tracker.log(
        fill,
        summary,
        name=f"evaluation-{summary['split']}",
        group=summary["study"],
        job_type="evaluation",
        config=config,
    )


def build_workspace(
    entity: str, project: str, studies: Sequence[str], pairs: Sequence[str], pools: Sequence[str]
) -> Any:
    """Return the W&B workspace of a study, with panels for its curves, tables and learning curves.

    `studies` has the study's name, and then the names of the studies of its other splits.
    """
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as spaces
    except ImportError:
        raise InputError(needs_extra("The dashboard", "dashboard")) from None

    def curve(pair: str, against: str) -> Any:
        return panels.CustomChart(
            query={"summaryTable": {"tableKey": f"{_curve_key(pair, against)}_table"}},
            chart_name="wandb/lineseries/v0",
            chart_fields={"step": "step", "lineKey": "lineKey", "lineVal": "lineVal"},
            chart_strings={"title": f"{pair}: metric against {against}", "xname": against},
        )

    tables = ["objectives", "pairs"] if pairs else []
    figures = ["validation_score25"] if pairs else []
    if pools:
        tables += ["methods", "points"]
        figures.append("validation_aiq")
    sections = {
        "Quality against calls": [curve(pair, "call") for pair in pairs],
        "Quality against cost": [curve(pair, "cost") for pair in (*pairs, *pools)],
        "Tables": [panels.WeavePanelSummaryTable(table_name=f"tables/{name}") for name in (*tables, "routers", "runs")],
        "Learning curves": [panels.LinePlot(x="epoch", y=[name], title=name) for name in (*figures, "train_loss")],
    }
    study = studies[0]
    runs = spaces.RunsetSettings(
        filters=f"Config('study') in {list(studies)!r}" if studies[1:] else f"Config('study') == {study!r}",
        groupby=[spaces.Config("pair"), spaces.Config("objective")],
    )
    return spaces.Workspace(
        entity=entity,
        project=project,
        name=f"router-heads {study}".replace("+", " plus "),  # W&B takes the sign for an emoji
        sections=[
            spaces.Section(name=name, panels=content, is_open=True) for name, content in sections.items() if content
        ],
        runset_settings=runs,
    )
