"""The commands that make and show pairs and pools."""

import argparse
import shlex
from collections.abc import Collection
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from router_heads.cli.commands import add_command, answer
from router_heads.errors import InputError

if TYPE_CHECKING:
    from router_heads.importing.settings import ImportSettings

# Each group's flags as (name, metavar, help, options).
_MANY: dict[str, Any] = {"action": "append"}
_FLAGS: dict[str, list[tuple[str, str | tuple[str, ...], str, dict[str, Any]]]] = {
    "pools": [
        ("models", "MODEL", "keep only these; in a wide table, their outcome columns", {"nargs": "+"}),
        ("logprob-kind", "KIND", "what a log-probability is: first, sum, mean or self-check", {}),
    ],
    "outcomes": [
        ("small", "NAME", "the small model's outcome column, or the model; repeat for events", _MANY),
        ("large", "NAME", "the same for the large model", _MANY),
        ("label", "COLUMN", "the true answer; --small and --large are then predictions", _MANY),
        ("outcome", "COLUMN", "the outcome column in each model's own file", {}),
        ("model-column", "COLUMN", "the one that names each row's model (default: model)", {}),
        ("metric", "NAME", "accuracy or macro_f1 (default: macro_f1 for several labels)", {}),
        ("filter", "NAME", "which of lm-evaluation-harness's filters", {}),
        ("scale", ("LOW", "HIGH"), "outcomes are ratings, from the worst to the best", {"type": float, "nargs": 2}),
        ("answer", "COLUMN", "the model's answer; for a pair, the small model's becomes an input", {}),
        ("logprob", "COLUMN", "the same for its log-probability", {}),
    ],
    "files": [
        ("sheet", "NAME", "which sheet of a workbook", {}),
        ("encoding", "NAME", "of text files, such as cp1251 or gbk (default: detected)", {}),
    ],
    "inputs": [
        ("id", "COLUMN", "joins files, and names rows", {}),
        ("text", "COLUMN", "a prompt or a chat; repeat to join several columns", _MANY),
        ("image", "COLUMN", "paths, bytes or base64; give it twice for two images", _MANY),
        ("image-root", "DIR", "where image paths start (default: the table's folder)", {}),
        ("category", "COLUMN", "a subject or topic that is known before answering", {}),
        ("inputs", "FILE", "a separate table of inputs, joined on the id", {}),
    ],
    "features": [
        ("encoder", "NAME", "hashing, a Hugging Face model or folder, or module:function", {}),
        ("image-encoder", "NAME", "another encoder for the images", {}),
        ("max-tokens", "N", "the most that a text encoder reads (default: 256)", {"type": int}),
        ("confidence", "COLUMN", "the small model's highest probability", {}),
        ("probabilities", "SOURCE", "its class probabilities: columns (p_*), a column of lists, or a .npy file", _MANY),
        ("hidden", "SOURCE", "its hidden features, given in the same ways", _MANY),
        ("features", "[BRANCH=]SOURCE", "ready-made features; an array's rows follow the (small model's) log", _MANY),
    ],
    "splits": [
        ("group", "COLUMN", "rows that must stay in one split", {}),
        ("split", "COLUMN", "your own train, validation, calibration and test", {}),
        ("time", "COLUMN", "split by date: train on the oldest, test on the newest", {}),
        ("fair", "COLUMN", "marks a random sample, which alone chooses and tests (a pool's default: fair)", {}),
        ("fractions", "SHARE", "train, validation and test (default: 0.6 0.2 0.2)", {"type": float, "nargs": 3}),
        ("calibration", "FRACTION", "reserve a fourth split, for guarantees", {"type": float}),
        ("seed", "N", "of the splits (default: 0)", {"type": int}),
    ],
    "costs": [
        ("cost", "COLUMN", "each model's cost", {}),
        ("prices", "FILE", "a table of model, and input and output (a million tokens) or call", {}),
        ("small-cost", "COST", "a number, or a column", {}),
        ("large-cost", "COST", "a number, or a column", {}),
        ("encoder-cost", "COST", "a number", {"type": float}),
        ("head-cost", "COST", "a number", {"type": float}),
        ("cost-unit", "UNIT", "such as USD, ms or GFLOPs", {}),
    ],
}


def _training_command(summary: dict[str, Any]) -> str:
    """For a pool, it pairs the cheapest model, or else the weakest, with the best."""
    words = ["router-heads", "train", "sweep=recommended", f"pair={summary['name']}"]
    if "results" in summary:
        *others, best = sorted(summary["results"].values(), key=lambda model: model["accuracy"])
        cheapest = min(others, key=lambda model: model["cost"] or 0)
        words += [f"small={cheapest['short_name']}", f"large={best['short_name']}"]
    return shlex.join([*words, f"study={summary['name']}"])


def import_settings(options: argparse.Namespace) -> "ImportSettings":
    from router_heads.features.branches import STORED
    from router_heads.importing.settings import ImportSettings

    values = {spec.name: getattr(options, spec.name, None) for spec in fields(ImportSettings)}
    given = {name: value for name, value in values.items() if value is not None}
    features: dict[str, list[str]] = {}
    for value in given.pop("features", []):
        branch, marked, source = value.partition("=")
        if not (marked and branch in STORED):
            branch, source = "features", value
        features.setdefault(branch, []).append(source)
    return ImportSettings(**given, features=features)


def _import(options: argparse.Namespace) -> None:
    from router_heads.reports.pair_text import pair_parts
    from router_heads.workflows.importing import import_pair, import_paper

    if options.paper:
        if options.name or len(options.files) != 1:
            raise InputError("--paper takes the release's one folder and no --name: its pairs have their own names.")
        result = import_paper(options.files[0], force=options.force)
        answer(options, result, lambda found: [part for pair in found["pairs"] for part in pair_parts(pair)])
        return
    if not options.name:
        raise InputError("Give the pair a name with --name.")
    result = import_pair(options.files, options.name, import_settings(options))
    answer(options, result, lambda found: [*pair_parts(found), f"Next: {_training_command(found)}"])


def _inspect(options: argparse.Namespace) -> None:
    from router_heads.reports.pair_text import pair_parts
    from router_heads.workflows.inspecting import inspect_pair

    answer(options, inspect_pair(options.name), pair_parts)


def add_import_flags(parser: argparse.ArgumentParser, hidden: Collection[str] = ()) -> None:
    """The `hidden` ones are left out of the help, and refused with their reason."""
    parser.add_argument("--trust-ids", action="store_true", help="join files whose inputs are worded differently")
    parser.add_argument("--task", help="pairs of one task are averaged together (default: the name)")
    parser.add_argument("--drop-bad-rows", action="store_true", help="drop, count and list rows that would be refused")
    parser.add_argument("--force", action="store_true", help="replace a pair or pool that holds other data")
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for name, metavar, words, extra in flags:
            group.add_argument(
                f"--{name}", metavar=metavar, help=argparse.SUPPRESS if name in hidden else words, **extra
            )


def register(commands: Any) -> None:
    parser = add_command(commands, "import", _import)
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="tables, archives or folders; of two models' files, the small one's first",
    )
    parser.add_argument("--name", help="the pair is written to pairs/NAME")
    parser.add_argument("--pool", action="store_true", help="keep all models, with their answers and costs")
    parser.add_argument("--paper", action="store_true", help="FILE is the folder of the paper's release")
    add_import_flags(parser)

    inspect = add_command(commands, "inspect", _inspect)
    inspect.add_argument("name", metavar="NAME", help="its name or folder")
