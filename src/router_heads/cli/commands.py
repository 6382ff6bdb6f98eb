"""What the commands that take ordinary flags have in common."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from router_heads.cli.overview import ENTRIES, example

if TYPE_CHECKING:
    from router_heads.reports.text_table import TextTable

Run = Callable[[argparse.Namespace], None]


def add_command(
    commands: Any, name: str, run: Run, aliases: Sequence[str] = (), *, has_result: bool = True
) -> argparse.ArgumentParser:
    """`overview.py` has its summary and example."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        aliases=aliases,
        description=f"{ENTRIES[name].summary}\n\n  $ {example(name)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if has_result:
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    parser.set_defaults(run=run)
    return parser


def add_study_flags(parser: argparse.ArgumentParser, default: str | None = "default") -> None:
    words = f"the folder of runs and results (default: {default or 'that of --name'})"
    parser.add_argument("--study", default=default, metavar="NAME", help=words)
    parser.add_argument("--output-dir", default="outputs", metavar="DIR", help="where studies are (default: outputs)")


def add_upstream_flags(group: Any) -> None:
    words = "where each model is served"
    group.add_argument("--upstream", action="extend", nargs="+", default=[], metavar="MODEL=BASE_URL", help=words)
    add_config_flags(group)


def add_config_flags(group: Any) -> None:
    group.add_argument("--config", type=Path, metavar="FILE", help="YAML, with upstreams' names, keys and prices")
    group.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="of a call (default: 120)")


def print_result(options: argparse.Namespace, result: object, words: Callable[[], Iterable["TextTable | str"]]) -> None:
    """`result`, a dataclass or a dict, if --json asks for it. Otherwise the `words`."""
    from router_heads.reports.text_table import show
    from router_heads.storage.documents import to_json

    if options.json:
        print(to_json(result), end="")
    else:
        show(words())
