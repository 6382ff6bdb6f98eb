"""The command that grades the answers of a log."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from router_heads.cli.call_flags import add_call_flags, add_file_flags, call_settings
from router_heads.cli.commands import add_command, add_config_flags, print_result
from router_heads.errors import InputError

if TYPE_CHECKING:
    from router_heads.upstreams.config import Upstream


def _judge(options: argparse.Namespace) -> "Upstream":
    from router_heads.collecting.spending import with_prices
    from router_heads.upstreams.config import read_upstreams

    name, has_url, _ = options.judge.partition("=")
    if not (has_url or options.config):
        raise InputError("--judge takes MODEL=BASE_URL, or a name in --config.")
    upstreams = read_upstreams([options.judge] if has_url else [], options.config, timeout=options.timeout, only=name)
    return with_prices(upstreams, options.prices)[name]


def _grade(options: argparse.Namespace) -> None:
    from router_heads.grading.results import GradeDryRun
    from router_heads.importing.settings import ImportSettings
    from router_heads.reports.collection_text import estimate_parts
    from router_heads.reports.grading_text import graded_parts
    from router_heads.workflows.grading import GradeSettings, grade

    judge = _judge(options) if options.judge else None
    how = GradeSettings(options.reference, options.rule, options.function, judge, options.criterion)
    names = ("answer", "text", "inputs", "trust_ids", "sheet", "encoding")
    reading = ImportSettings(pool=True, **{name: vars(options)[name] for name in names})
    result = grade(options.log, options.out, reading, how, call_settings(options))
    if isinstance(result, GradeDryRun):
        print_result(options, result, lambda: estimate_parts(result))
    else:
        print_result(options, result, lambda: graded_parts(result))


def register(commands: Any) -> None:
    grade = add_command(commands, "grade", _grade)
    grade.add_argument("log", type=Path, metavar="LOG", help="of collect, serve or an OpenAI batch, or any table")
    grade.add_argument("--out", type=Path, required=True, metavar="LOG", help="a .jsonl or .csv file")
    how = grade.add_argument_group("how to grade")
    how.add_argument("--reference", metavar="COLUMN", help="the right answer, or a list of them; a judge sees it too")
    how.add_argument("--rule", choices=("exact", "choice", "numeric", "contains"), help="(default: by the reference)")
    how.add_argument("--function", metavar="module:name", help="takes a row as a dict, and returns 0 to 1 or None")
    judge = grade.add_argument_group("a judge")
    add_config_flags(judge)
    judge.add_argument("--judge", metavar="MODEL=BASE_URL", help="or a name in --config")
    judge.add_argument("--criterion", metavar="TEXT", help="a sentence that says when an answer is correct")
    add_call_flags(judge)
    file = grade.add_argument_group("the file")
    add_file_flags(file)
    file.add_argument("--answer", metavar="COLUMN", help="the model's (default: response, and the like)")
    file.add_argument("--inputs", type=Path, metavar="FILE", help="more columns, joined on the id or the prompt")
    file.add_argument("--trust-ids", action="store_true", help="join --inputs on the id though the prompts differ")
