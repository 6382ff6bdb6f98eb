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
        "--analyze", required=True, nargs="+", metavar="MATRIX", help="a JSON matrix, tables, a pair or a pool"
    )
    ceiling.add_argument(
        "--router-outcomes", "--trinity-per-query", metavar="FILE", help="a router's outcomes, as JSON {id: 0 or 1}"
    )
    ceiling.add_argument("--deterministic", action="store_true", help="a model always gives the same answer")
    ceiling.add_argument("--models", nargs="+", default=[], metavar="NAME", help="only these, in this order")
    ceiling.add_argument(
        "--cost", type=_model_and_cost, action="append", default=[], metavar="MODEL=NUMBER", help="per input"
    )
    ceiling.add_argument("--drop-bad-rows", action="store_true", help="leave out a table's incomplete queries")
    ceiling.add_argument("--encoding", metavar="NAME", help="of a table, such as cp1251 (default: detected)")
    ceiling.add_argument("--seed", type=int, default=0, help="of the resampling")

    score = add_command(commands, "score", _score)
    score.add_argument("--validation", required=True, metavar="FILE", help="score, small_correct, large_correct")
    score.add_argument("--test", metavar="FILE", help="the same columns")
    score.add_argument("--rule", default="published", help="published, best, max_calls, min_quality or price")
    score.add_argument("--value", type=float, help="the rule's limit or price, in 0-1")

    summarize = add_command(commands, "summarize", _summarize)
    summarize.add_argument("runs", metavar="RUNS", help="task, pair, objective, seed, validation_score25")
    summarize.add_argument("--baselines", metavar="FILE", help="each pair's baselines, as in results/pairs.csv")


def _measured_lines(result: dict[str, Any]) -> list[str]:
    """Return what `measure` prints: the costs of the encoder and the head, and how to give them to `evaluate`."""
    parts = {name: result[name] for name in ("encoder", "head") if result[name]}
    lines = [f"{name}: {cost['GFLOPs']:.4g} GFLOPs, {cost['ms']:.3g} ms at batch one" for name, cost in parts.items()]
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
    from router_heads.reports.comparison_text import comparison_parts
    from router_heads.studies.comparison import compare_studies
    from router_heads.training.runs.study import Study

    comparison = compare_studies([Study(name, options.output_dir) for name in options.studies], options.pair)
    print_result(options, comparison, lambda: comparison_parts(comparison))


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
    compare.add_argument("studies", nargs="*", default=["default"], metavar="STUDY", help="default: default")
    compare.add_argument("--output-dir", default="outputs", metavar="DIR", help="where studies are (default: outputs)")
    compare.add_argument("--pair", action="append", default=[], metavar="NAME", help="only this pair; may be repeated")

    measure = add_command(commands, "measure", _measure)
    measure.add_argument("pair", metavar="PAIR", help="a pair's name or folder")

    dashboard = add_command(commands, "dashboard", _dashboard)
    add_study_flags(dashboard)
    dashboard.add_argument("--project", help="default: the one used in training, or else router-heads")
    dashboard.add_argument("--entity", help="default: the one used in training, or else that of your W&B login")
    dashboard.add_argument("--dry-run", action="store_true", help="build the dashboard and send nothing")


def register(commands: Any) -> None:
    """Add the commands `ceiling`, `score`, `summarize`, `compare`, `measure` and `dashboard`."""
    _add_analyses(commands)
    _add_study_commands(commands)
