"""The command that asks models for their answers."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from router_heads.cli.call_flags import add_call_flags, add_file_flags, by_name, call_settings
from router_heads.cli.commands import add_command, add_upstream_flags, print_result
from router_heads.features.logprobs import KINDS


def _collect(options: argparse.Namespace) -> None:
    from router_heads.collecting.prompts import FileSettings
    from router_heads.collecting.results import CollectDryRun
    from router_heads.collecting.spending import with_prices
    from router_heads.reports.collection_text import collected_parts, estimate_parts
    from router_heads.upstreams.config import read_upstreams
    from router_heads.workflows.collecting import CollectSettings, collect

    upstreams = read_upstreams(
        options.upstream, options.config, timeout=options.timeout, logprob_kind=options.logprob_kind
    )
    file = FileSettings(**{field.name: getattr(options, field.name) for field in fields(FileSettings)})
    limits = by_name(options.limit, "--limit MODEL=N", lambda text: None if text == "all" else int(text))
    settings = CollectSettings(limits, options.samples, options.seed, options.system, options.prices, file)
    upstreams = with_prices(upstreams, options.prices)
    result = collect(options.prompts, options.out, upstreams, settings, call_settings(options))
    if isinstance(result, CollectDryRun):
        print_result(options, result, lambda: estimate_parts(result))
    else:
        print_result(options, result, lambda: collected_parts(result))


def register(commands: Any) -> None:
    collect = add_command(commands, "collect", _collect)
    collect.add_argument("prompts", type=Path, metavar="PROMPTS", help="a table, or a .txt file with a prompt a line")
    collect.add_argument("--out", type=Path, required=True, metavar="LOG", help="a .jsonl file; a repeat adds to it")
    models = collect.add_argument_group("models")
    add_upstream_flags(models)
    models.add_argument(
        "--limit", action="extend", nargs="+", default=[], metavar="MODEL=N", help="ask it a random N prompts, or all"
    )
    models.add_argument("--seed", type=int, default=0, metavar="N", help="of that draw (default: 0)")
    models.add_argument("--samples", type=int, default=1, metavar="K", help="answers to each prompt (default: 1)")
    models.add_argument("--system", metavar="TEXT", help="a system prompt")
    models.add_argument("--logprob-kind", choices=KINDS, default="mean", help="what to log (default: mean)")
    add_call_flags(collect.add_argument_group("calls"))
    file = collect.add_argument_group("the file")
    add_file_flags(file)
    file.add_argument("--id", metavar="COLUMN")
    file.add_argument(
        "--ignore", action="append", default=[], metavar="COLUMN", help="send nothing of it, whatever its name"
    )
    file.add_argument("--image", action="append", default=[], metavar="COLUMN", help="(default: image or image_path)")
    file.add_argument("--image-root", type=Path, metavar="DIR", help="where image paths start (default: its folder)")
