"""The commands that find the cheapest way to use a pool's models."""

import argparse
import shlex
from typing import TYPE_CHECKING, Any

from router_heads.cli.commands import add_command, add_study_flags, print_result
from router_heads.cli.pair_commands import add_import_flags, import_settings

if TYPE_CHECKING:
    from router_heads.plans.settings import SearchSettings

_FOR_PAIRS = ("small", "large", "metric", "confidence", "probabilities", "hidden", "small-cost", "large-cost")


def _search_settings(options: argparse.Namespace) -> "SearchSettings":
    from router_heads.plans.settings import SearchSettings

    without = [name for names in options.without for name in names.split(",")]
    return SearchSettings(options.within, options.reference, options.direct, without, options.predictor)


def _auto(options: argparse.Namespace) -> None:
    from router_heads.workflows.auto import auto

    result = auto(
        options.files,
        options.name,
        import_settings(options),
        _search_settings(options),
        out=options.out,
        study=options.study,
        output_dir=options.output_dir,
        volume=options.volume,
        with_encoder=not options.no_encoder,
        show=not options.json,
    )
    print_result(options, result, lambda: [])


def _search(options: argparse.Namespace) -> None:
    from router_heads.workflows.searching import search

    place = {"study": options.study, "output_dir": options.output_dir}
    result = search(options.pool, _search_settings(options), **place, show=not options.json)
    words = ["router-heads", "evaluate", f"study={options.study}", f"pairs=[{result['pool']}]"]
    if options.output_dir != "outputs":
        words.append(f"output_dir={options.output_dir}")
    print_result(options, result, lambda: [f"Next: {shlex.join(words)}"])


def _add_search_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("plans")
    group.add_argument(
        "--within", type=float, default=1.0, metavar="POINTS", help="the quality that may be lost, of 100 (default: 1)"
    )
    group.add_argument("--reference", metavar="MODEL", help="the model to compare with (default: the best)")
    group.add_argument("--direct", action="store_true", help="allow only plans that make one call")
    group.add_argument(
        "--predictor", default="stacked", metavar="NAME", help="of each model's quality: stacked (default) or ridge"
    )
    group.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="INPUT",
        help="one that production will not have: category, logprob, answer, finish_reason, text, image or features",
    )


def register(commands: Any) -> None:
    auto = add_command(commands, "auto", _auto)
    auto.add_argument("files", nargs="+", metavar="FILE", help="the models' logs: tables, archives or folders")
    auto.add_argument("--name", required=True, help="of the pool and its study")
    auto.add_argument("--out", metavar="DIR", help="the router's folder (default: routers/NAME)")
    auto.add_argument("--volume", type=float, metavar="N", help="inputs a month, to show the monthly saving")
    auto.add_argument("--no-encoder", action="store_true", help="leave the encoder out of the router")
    auto.add_argument("--pool", action="store_true", default=True, help=argparse.SUPPRESS)
    add_study_flags(auto, default=None)
    _add_search_flags(auto)
    add_import_flags(auto, _FOR_PAIRS)

    search = add_command(commands, "search", _search)
    search.add_argument("pool", metavar="POOL", help="its name or folder")
    add_study_flags(search)
    _add_search_flags(search)
