"""The commands that make and show pairs, pools and encoders."""

import argparse
import shlex
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from router_heads.cli.commands import add_command, print_result
from router_heads.cli.installed import ROOT
from router_heads.errors import InputError

if TYPE_CHECKING:
    from router_heads.data.importing.settings import ImportSettings
    from router_heads.data.pair import Pair
    from router_heads.data.pool import Pool


class _Flag(NamedTuple):
    """A flag of `import`, as the arguments for `add_argument`."""

    name: str
    metavar: str | tuple[str, ...] | None  # None for a switch
    help: str
    options: Mapping[str, Any] = {}  # further keywords of `add_argument`


_MANY = {"action": "append"}
_SWITCH = {"action": "store_const", "const": True}
# The flags of `import` and `auto`, by the title of their group in the help.
_FLAGS = {
    "pools": [
        _Flag("models", "MODEL", "keep only these; in a wide table, their outcome columns", {"nargs": "+"}),
        _Flag("logprob-kind", "KIND", "what a log-probability is: first, sum, mean or self-check"),
        _Flag("seconds", "COLUMN", "how long each call took (default: seconds, latency_s, latency_ms and the like)"),
    ],
    "outcomes": [
        _Flag("small", "NAME", "the small model's outcome column, or the model; repeat for events", _MANY),
        _Flag("large", "NAME", "the same for the large model", _MANY),
        _Flag("label", "COLUMN", "the true answer; the models' columns are then predictions", _MANY),
        _Flag("outcome", "COLUMN", "the outcome column in each model's own file"),
        _Flag("model-column", "COLUMN", "the one that names each row's model (default: model)"),
        _Flag("metric", "NAME", "accuracy or macro_f1 (default: macro_f1 for several labels)"),
        _Flag("filter", "NAME", "which of lm-evaluation-harness's filters"),
        _Flag(
            "scale", ("LOW", "HIGH"), "outcomes are ratings, from the worst to the best", {"type": float, "nargs": 2}
        ),
        _Flag("answer", "COLUMN", "the model's answer; for a pair, the small model's becomes an input"),
        _Flag("logprob", "COLUMN", "the same for its log-probability"),
    ],
    "files": [
        _Flag("sheet", "NAME", "which sheet of a workbook"),
        _Flag("encoding", "NAME", "of text files, such as cp1251 or gbk (default: detected)"),
    ],
    "inputs": [
        _Flag("id", "COLUMN", "joins files, and names rows; A,B for a key of two columns"),
        _Flag("text", "COLUMN", "a prompt or a chat; repeat to join several columns", _MANY),
        _Flag("image", "COLUMN", "paths, bytes or base64; give it twice for two images", _MANY),
        _Flag("image-root", "DIR", "where image paths start (default: the table's folder)"),
        _Flag("category", "COLUMN", "a subject or topic that is known before answering"),
        _Flag("inputs", "FILE", "a separate table of inputs, joined on the id"),
    ],
    "features": [
        _Flag("encoder", "NAME", "hashing, a Hugging Face model or folder, or module:function"),
        _Flag("image-encoder", "NAME", "another encoder for the images"),
        _Flag(
            "max-tokens",
            "N",
            "the most that a text encoder reads; hashing reads 32 characters for each (default: 256)",
            {"type": int},
        ),
        _Flag("confidence", "COLUMN", "the small model's highest probability"),
        _Flag(
            "probabilities",
            "SOURCE",
            "its class probabilities: columns (p_*), a column of lists, or a .npy file",
            _MANY,
        ),
        _Flag("hidden", "SOURCE", "its hidden features, given in the same ways", _MANY),
        _Flag(
            "features", "[BRANCH=]SOURCE", "ready-made features; an array's rows follow the (small model's) log", _MANY
        ),
    ],
    "splits": [
        _Flag("group", "COLUMN", "rows that must stay in one split"),
        _Flag("split", "COLUMN", "your own train, validation, calibration and test"),
        _Flag("time", "COLUMN", "split by date: train on the oldest, test on the newest"),
        _Flag("fair", "COLUMN", "marks a random sample, which alone chooses and tests (a pool's default: fair)"),
        _Flag("fractions", "SHARE", "train, validation and test (default: 0.6 0.2 0.2)", {"type": float, "nargs": 3}),
        _Flag("calibration", "FRACTION", "reserve a fourth split, for guarantees", {"type": float}),
        _Flag("seed", "N", "of the splits (default: 0)", {"type": int}),
    ],
    "conversations": [
        _Flag("session", "COLUMN", "names each row's conversation, where the chats themselves do not tell"),
        _Flag("per-request", None, "let plans decide each request anew, and not once for a conversation", _SWITCH),
    ],
    "costs": [
        _Flag("cost", "COLUMN", "each model's cost"),
        _Flag("prices", "FILE", "a table of model, and input and output (a million tokens) or call"),
        _Flag("reprice", None, "let --prices replace the costs that the log has", _SWITCH),
        _Flag("small-cost", "COST", "a number, or a column"),
        _Flag("large-cost", "COST", "a number, or a column"),
        _Flag("encoder-cost", "COST", "a number", {"type": float}),
        _Flag("head-cost", "COST", "a number", {"type": float}),
        _Flag("cost-unit", "UNIT", "such as USD, ms or GFLOPs"),
    ],
}


def _next_command(stored: "Pair | Pool") -> str:
    """Return the command that trains a pair's recommended router, or that chooses a pool's plans."""
    from router_heads.data.pool import Pool

    if isinstance(stored, Pool):
        return shlex.join(["router-heads", "search", stored.name, "--study", stored.name])
    return shlex.join(["router-heads", "train", "sweep=recommended", f"pair={stored.name}", f"study={stored.name}"])


def import_settings(options: argparse.Namespace) -> "ImportSettings":
    """Return the `ImportSettings` that the flags give.

    Each `--features` is `BRANCH=SOURCE`, or a bare source for the branch `features`.
    """
    from router_heads.data.importing.settings import ImportSettings
    from router_heads.features.branches import STORED

    values = {spec.name: getattr(options, spec.name, None) for spec in fields(ImportSettings)}
    passed = {name: value for name, value in values.items() if value is not None}
    features: dict[str, list[str]] = {}
    for value in passed.pop("features", []):
        branch, has_equals, source = value.partition("=")
        if not (has_equals and branch in STORED):
            branch = "features"
            source = value
        features.setdefault(branch, []).append(source)
    return ImportSettings(**passed, features=features)


def _import(options: argparse.Namespace) -> None:
    """Run `import`, on logs or with `--paper` on the paper's release."""
    from router_heads.reports.contents import contents_parts
    from router_heads.workflows.importing import import_logs, import_release

    if options.paper:
        if options.name or len(options.files) != 1:
            raise InputError("--paper takes the release's one folder and no --name: its pairs have their own names.")
        pairs = import_release(Path(options.files[0]), force=options.force)
        result = {"pairs": [pair.to_json() for pair in pairs]}
        print_result(options, result, lambda: [part for pair in pairs for part in contents_parts(pair)])
        return
    if not options.name:
        raise InputError("Give the pair a name with --name.")
    contents = import_logs(options.files, options.name, import_settings(options))
    next_step = f"Next: {_next_command(contents.stored)}"
    print_result(options, contents.to_json(), lambda: [*contents_parts(contents), next_step])


def _inspect(options: argparse.Namespace) -> None:
    from router_heads.reports.contents import contents_parts
    from router_heads.workflows.inspecting import checked_contents

    contents = checked_contents(options.name)
    print_result(options, contents.to_json(), lambda: contents_parts(contents))


def _examples(options: argparse.Namespace) -> None:
    from router_heads.workflows.examples import write_examples

    files = write_examples(ROOT / "examples", options.folder)
    print_result(options, {"files": files}, lambda: map(str, files))


def add_import_flags(parser: argparse.ArgumentParser, hidden: Collection[str] = ()) -> None:
    """Add the flags that `import` and `auto` share.

    The `hidden` ones are left out of the help. They are still parsed, so that they can be refused with a reason.
    """
    parser.add_argument("--trust-ids", action="store_true", help="join files whose inputs are worded differently")
    parser.add_argument("--task", help="pairs of one task are averaged together (default: the name)")
    parser.add_argument("--drop-bad-rows", action="store_true", help="drop, count and list rows that would be refused")
    parser.add_argument("--force", action="store_true", help="replace a pair or pool that holds other data")
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            help_text = argparse.SUPPRESS if flag.name in hidden else flag.help
            group.add_argument(f"--{flag.name}", metavar=flag.metavar, help=help_text, **flag.options)


def _add_import_inspect_and_examples(commands: Any) -> None:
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

    examples = add_command(commands, "examples", _examples)
    examples.add_argument("folder", nargs="?", type=Path, default="examples", metavar="DIR", help="(default: examples)")


def _distilled_lines(result: dict[str, Any], out: str) -> list[str]:
    """Return what `distil` prints: the encoder's size, its similarity to the teacher, and the next step."""
    flag = "--encoder" if result["modality"] == "text" else "--image-encoder"
    return [
        f"Distilled {result['teacher']} on {result['inputs']:,} inputs into {result['bytes'] / 2**20:,.1f} MB.",
        f"On {result['held_out']:,} that were held out, its cosine to the teacher is {result['similarity']:.3f}; one "
        f"constant vector reaches {result['mean_similarity']:.3f}.",
        f"Next: repeat your import command with all its flags, {shlex.join([flag, out])} and another --name.",
    ]


def _distil(options: argparse.Namespace) -> None:
    from router_heads.workflows.distilling import distil

    result = distil(
        options.source,
        options.out,
        teacher=options.teacher,
        text=options.text,
        image=options.image,
        seed=options.seed,
        encoding=options.encoding,
        force=options.force,
    )
    print_result(options, result, lambda: _distilled_lines(result, options.out))


def _add_distil(commands: Any) -> None:
    parser = add_command(commands, "distil", _distil, ["distill"])
    parser.add_argument(
        "source", metavar="SOURCE", help="a pair or pool, whose train split is read, or a file of inputs"
    )
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--teacher", metavar="NAME", help="as import's --encoder (default: the pair's, or import's)")
    parser.add_argument("--text", action="append", default=[], metavar="COLUMN", help="of a file, as in import")
    parser.add_argument(
        "--image", nargs="?", const=True, default=False, metavar="COLUMN", help="distil an image encoder"
    )
    parser.add_argument("--force", action="store_true", help="replace the encoder in DIR")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1251 (default: detected)")


def register(commands: Any) -> None:
    """Add the commands `import`, `inspect`, `examples` and `distil`."""
    _add_import_inspect_and_examples(commands)
    _add_distil(commands)
