"""An evaluation as one W&B run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from router_heads.evaluation.pairs.findings import rows_of_pair
from router_heads.runs.tracking import Tracker


def curve_key(pair: str, against: str) -> str:
    return f"curves/{pair}_{against}"


def log_evaluation(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], tracker: Tracker) -> None:
    """`summary` is as `summary.json` holds it, so that an earlier evaluation can be logged from its files."""

    def fill(run: Any) -> None:
        import wandb

        shown = {name: frame for name, frame in tables.items() if name not in ("curves", "histories")}
        logged = {f"tables/{name}": wandb.Table(dataframe=frame) for name, frame in shown.items() if len(frame)}
        for pair, about in summary["pairs"].items():
            for against in ("call", "cost"):
                points = rows_of_pair(tables["curves"], pair).dropna(subset=against)
                curves = dict(list(points.groupby("router", sort=False)))
                if curves:
                    xs, ys = ([curve[column].tolist() for curve in curves.values()] for column in (against, "metric"))
                    title = f"{pair}: {about['metric']} against {against} on {summary['split']}"
                    logged[curve_key(pair, against)] = wandb.plot.line_series(xs, ys, list(curves), title, against)
        run.log(logged)
        answers = {f"answer/{pair}": about["answer"] for pair, about in summary["pairs"].items() if "answer" in about}
        run.summary.update({"selected": summary["selected"], "counts": summary["counts"], **answers})

    config = {key: summary[key] for key in ("study", "split", "operating_point")}
    tracker.log(
        fill,
        summary,
        name=f"evaluation-{summary['split']}",
        group=summary["study"],
        job_type="evaluation",
        config=config,
    )
