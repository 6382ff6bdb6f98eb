"""An evaluation as one W&B run."""

from typing import Any

from router_heads.evaluation.findings import Findings
from router_heads.runs.tracking import Tracker


def curve_key(pair: str, against: str) -> str:
    return f"curves/{pair}_{against}"


def log_evaluation(findings: Findings, tracker: Tracker) -> None:
    summary = findings.summary

    def fill(run: Any) -> None:
        import wandb

        tables = {name: frame for name, frame in findings.tables.items() if name not in ("curves", "histories")}
        logged = {f"tables/{name}": wandb.Table(dataframe=frame) for name, frame in tables.items() if len(frame)}
        for pair, about in summary["pairs"].items():
            for against in ("call", "cost"):
                points = findings.of_pair("curves", pair).dropna(subset=against)
                if curves := dict(list(points.groupby("router", sort=False))):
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
