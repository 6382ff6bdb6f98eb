"""Commands that apply the protocol to users' own figures."""

import argparse
from typing import Any

from router_heads.cli.commands import add_command, answer


def _score(options: argparse.Namespace) -> None:
    from router_heads.protocol.operating_point import OperatingRule
    from router_heads.reports.selection_tables import score_parts
    from router_heads.workflows.outside_results import score

    rule = OperatingRule(options.rule, options.value)
    answer(options, score(options.validation, options.test, rule=rule), score_parts)


def _summarize(options: argparse.Namespace) -> None:
    from router_heads.reports.selection_tables import selection_parts
    from router_heads.workflows.outside_results import summarize

    answer(options, summarize(options.runs, options.baselines), selection_parts)


def register(commands: Any) -> None:
    score = add_command(commands, "score", "apply the protocol to your own scores", _score)
    score.add_argument("--validation", required=True, metavar="FILE", help="score, small_correct, large_correct")
    score.add_argument("--test", metavar="FILE", help="the same columns")
    score.add_argument("--rule", default="published", help="published, best, max_calls, min_quality or price")
    score.add_argument("--value", type=float, help="the rule's limit or price, in 0-1")

    summarize = add_command(commands, "summarize", "aggregate a table of fits and select an objective", _summarize)
    summarize.add_argument("runs", metavar="RUNS", help="task, pair, objective, seed, validation_score25")
    summarize.add_argument("--baselines", metavar="FILE", help="each pair's baselines, as in results/pairs.csv")
