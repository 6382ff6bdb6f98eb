"""Commands that go with a study: its variants, its costs and its dashboard."""

import argparse
from typing import Any

from router_heads.cli.commands import add_command, add_study_flags, print_result


def _measured_lines(result: dict[str, Any]) -> list[str]:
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
    from router_heads.evaluation.pairs.comparison import compare_studies
    from router_heads.reports.pairs.comparison_text import comparison_parts
    from router_heads.runs.study import Study

    comparison = compare_studies([Study(name, options.output_dir) for name in options.studies], options.pair)
    print_result(options, comparison, lambda: comparison_parts(comparison))


def _dashboard(options: argparse.Namespace) -> None:
    from router_heads.workflows.dashboard import dashboard

    settings = {name: getattr(options, name) for name in ("output_dir", "project", "entity", "dry_run")}
    verb = "Would upload" if options.dry_run else "Uploaded"
    result = dashboard(options.study, **settings)
    place = "/".join(filter(None, (result["entity"], result["project"])))
    shown = result["url"] or ", ".join(result["sections"])
    print_result(options, result, lambda: [f"{verb} {result['runs']} runs to {place}. Dashboard: {shown}"])


def register(commands: Any) -> None:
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
