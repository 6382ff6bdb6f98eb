"""The commands that go with a study, and those that apply its protocol to the user's figures."""

import argparse
from typing import Any

from router_heads.cli.commands import add_command, add_study_flags, print_result


def _score(options: argparse.Namespace) -> None:
    from router_heads.protocol.thresholds import OperatingRule
    from router_heads.reports.selection_tables import score_parts
    from router_heads.workflows.outside_results import fit_thresholds, score_json

    rule = OperatingRule(options.rule, options.value)
    thresholds = fit_thresholds(options.validation, options.test, rule)
    print_result(options, score_json(thresholds), lambda: score_parts(thresholds))


def _summarize(options: argparse.Namespace) -> None:
    from router_heads.reports.selection_tables import SelectionText
    from router_heads.workflows.outside_results import aggregate_runs

    aggregates = aggregate_runs(options.runs, options.baselines)
    print_result(options, aggregates, SelectionText(aggregates).parts)


def _model_and_cost(text: str) -> tuple[str, float]:
    """Parse a value of `--cost`, `MODEL=NUMBER`, into the model and its cost."""
    model, _, cost = text.rpartition("=")
    try:
        return model, float(cost)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not MODEL=NUMBER") from None


def _ceiling(options: argparse.Namespace) -> None:
    """Run `ceiling`. `--models` takes several words, or one with commas."""
    from router_heads.reports.ceiling_text import ceiling_parts
    from router_heads.workflows.ceiling import ceiling_of, read_matrix

    models = options.models[0].split(",") if len(options.models) == 1 else options.models
    matrix = read_matrix(
        options.analyze, models, dict(options.cost), drop_bad_rows=options.drop_bad_rows, encoding=options.encoding
    )
    report = ceiling_of(matrix, options.router_outcomes, deterministic=options.deterministic, seed=options.seed)
    print_result(options, report.to_json(), lambda: ceiling_parts(report))


def _add_analyses(commands: Any) -> None:
    ceiling = add_command(commands, "ceiling", _ceiling)
    ceiling.add_argument(
        "--analyze",
        required=True,
        nargs="+",
        metavar="MATRIX",
        help="the models' outcomes: a JSON matrix, tables, a pair or a pool",
    )
    ceiling.add_argument(
        "--router-outcomes",
        "--trinity-per-query",
        metavar="FILE",
        help="compare a router with the ceiling; the file has its outcomes as JSON, {id: 0 or 1}",
    )
    ceiling.add_argument(
        "--deterministic", action="store_true", help="assume that a model always gives the same answer to a query"
    )
    ceiling.add_argument("--models", nargs="+", default=[], metavar="NAME", help="use only these models, in this order")
    ceiling.add_argument(
        "--cost",
        type=_model_and_cost,
        action="append",
        default=[],
        metavar="MODEL=NUMBER",
        help="a model's cost per input; repeat it for each model",
    )
    ceiling.add_argument("--drop-bad-rows", action="store_true", help="leave out a table's incomplete queries")
    ceiling.add_argument(
        "--encoding", metavar="NAME", help="the tables' text encoding, such as cp1251 (default: detected)"
    )
    ceiling.add_argument("--seed", type=int, default=0, help="the random seed for the resampling (default: 0)")

    score = add_command(commands, "score", _score)
    score.add_argument(
        "--validation",
        required=True,
        metavar="FILE",
        help="the validation rows, with the columns score, small_correct and large_correct",
    )
    score.add_argument(
        "--test", metavar="FILE", help="the test rows, with the columns score, small_correct and large_correct"
    )
    score.add_argument(
        "--rule",
        default="published",
        help="how to choose the threshold: published (the default), best, max_calls, min_quality or price",
    )
    score.add_argument("--value", type=float, help="the limit or price that --rule needs, from 0 to 1")

    summarize = add_command(commands, "summarize", _summarize)
    summarize.add_argument(
        "runs",
        metavar="RUNS",
        help="a table of fits, with the columns task, pair, objective, seed and validation_score25",
    )
    summarize.add_argument(
        "--baselines", metavar="FILE", help="a table of each pair's baselines, as in results/pairs.csv"
    )


def _measured_lines(result: dict[str, Any]) -> list[str]:
    """Return what `measure` prints: the costs of the encoder and the head, and how to give them to `evaluate`."""
    parts = {name: result[name] for name in ("encoder", "head") if result[name]}
    lines = [
        f"{name}: {cost['GFLOPs']:.4g} GFLOPs, {cost['ms']:.3g} ms for a single input" for name, cost in parts.items()
    ]
    lines += [
        f"The {branch} features come from an encoder of your own, which is not counted."
        for branch in result["not_measured"]
    ]
    overrides = " ".join(f"cost.{name}={cost['ms']:.3g}" for name, cost in parts.items())
    return [*lines, f"To use them, add to evaluate: cost.unit=ms {overrides} cost.small=MS cost.large=MS"]


def _measure(options: argparse.Namespace) -> None:
    from router_heads.workflows.measuring import measure

    result = measure(options.pair)
    print_result(options, result, lambda: _measured_lines(result))


def _compare(options: argparse.Namespace) -> None:
    """Run `compare`, and suggest evaluating the study that has the first of the best variants."""
    from router_heads.reports.commands import evaluate_command
    from router_heads.reports.comparison_text import comparison_parts
    from router_heads.studies.comparison import compare_studies
    from router_heads.training.runs.study import Study

    comparison = compare_studies([Study(name, options.output_dir) for name in options.studies], options.pair)
    # A row may belong to one of a study's other splits, which `evaluate` cannot be given by name.
    best_study = next((row.study for row in comparison.rows if row.study in options.studies), options.studies[0])
    next_step = f"Next: {evaluate_command(best_study, options.output_dir)}"
    print_result(options, comparison, lambda: [*comparison_parts(comparison), next_step])


def _dashboard(options: argparse.Namespace) -> None:
    from router_heads.workflows.dashboard import dashboard

    settings = {name: getattr(options, name) for name in ("output_dir", "project", "entity", "dry_run")}
    verb = "Would upload" if options.dry_run else "Uploaded"
    result = dashboard(options.study, **settings)
    destination = "/".join(filter(None, (result["entity"], result["project"])))
    url_or_sections = result["url"] or ", ".join(result["sections"])
    print_result(
        options, result, lambda: [f"{verb} {result['runs']} runs to {destination}. Dashboard: {url_or_sections}"]
    )


def _add_study_commands(commands: Any) -> None:
    compare = add_command(commands, "compare", _compare)
    compare.add_argument(
        "studies",
        nargs="*",
        default=["default"],
        metavar="STUDY",
        help="the studies to compare (default: the study named default)",
    )
    compare.add_argument(
        "--output-dir", default="outputs", metavar="DIR", help="the folder that holds the studies (default: outputs)"
    )
    compare.add_argument(
        "--pair", action="append", default=[], metavar="NAME", help="compare only on this pair or pool; may be repeated"
    )

    measure = add_command(commands, "measure", _measure)
    measure.add_argument("pair", metavar="PAIR", help="a pair's name or folder")

    dashboard = add_command(commands, "dashboard", _dashboard)
    add_study_flags(dashboard)
    dashboard.add_argument(
        "--project", help="the W&B project (default: the one used in training, or else router-heads)"
    )
    dashboard.add_argument("--entity", help="the W&B entity (default: the one used in training, or else your login's)")
    dashboard.add_argument("--dry-run", action="store_true", help="build the dashboard and send nothing")


def register(commands: Any) -> None:
    """Add the commands `ceiling`, `score`, `summarize`, `compare`, `measure` and `dashboard`."""
    _add_analyses(commands)
    _add_study_commands(commands)
