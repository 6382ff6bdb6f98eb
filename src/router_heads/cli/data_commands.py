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
        _Flag("models", "MODEL", "keep only these models; in a wide table, name their outcome columns", {"nargs": "+"}),
        _Flag("logprob-kind", "KIND", "which kind of log-probability the log has: first, sum, mean or self-check"),
        _Flag(
            "seconds",
            "COLUMN",
            "the column with each call's duration (default: seconds, latency_s, latency_ms and the like)",
        ),
    ],
    "outcomes": [
        _Flag("small", "NAME", "the small model's outcome column, or its name; repeat it for several events", _MANY),
        _Flag("large", "NAME", "the large model's outcome column, or its name; repeat it for several events", _MANY),
        _Flag(
            "label",
            "COLUMN",
            "the column with the true answer; the models' columns are then read as predictions",
            _MANY,
        ),
        _Flag("outcome", "COLUMN", "the outcome column, where each model has a separate file"),
        _Flag("model-column", "COLUMN", "the column that names each row's model (default: model)"),
        _Flag("metric", "NAME", "how quality is measured: accuracy or macro_f1 (default: macro_f1 for several labels)"),
        _Flag("filter", "NAME", "which filter to read from a log of lm-evaluation-harness"),
        _Flag(
            "scale",
            ("LOW", "HIGH"),
            "read the outcomes as ratings, where LOW is the worst and HIGH the best",
            {"type": float, "nargs": 2},
        ),
        _Flag("answer", "COLUMN", "the column with a model's answer; for a pair, the router reads the small model's"),
        _Flag(
            "logprob",
            "COLUMN",
            "the column with an answer's log-probability; for a pair, the router reads the small model's",
        ),
    ],
    "files": [
        _Flag("sheet", "NAME", "which sheet of a workbook to read"),
        _Flag("encoding", "NAME", "the files' text encoding, such as cp1251 or gbk (default: detected)"),
    ],
    "inputs": [
        _Flag("id", "COLUMN", "the column that identifies an input and joins the files; A,B for a key of two columns"),
        _Flag("text", "COLUMN", "the column with the prompt or chat; repeat it to join several columns", _MANY),
        _Flag(
            "image", "COLUMN", "the column with images, as paths, bytes or base64; give it twice for two images", _MANY
        ),
        _Flag("image-root", "DIR", "the folder that image paths are relative to (default: the table's folder)"),
        _Flag("category", "COLUMN", "the column with a subject or topic that is known before any model answers"),
        _Flag("inputs", "FILE", "a separate table of inputs, joined on the id"),
    ],
    "features": [
        _Flag(
            "encoder",
            "NAME",
            "what turns inputs into features: hashing, a Hugging Face model or folder, or module:function",
        ),
        _Flag("image-encoder", "NAME", "a separate encoder for the images"),
        _Flag(
            "max-tokens",
            "N",
            "the most tokens that a text encoder reads; for hashing, a token is 32 characters (default: 256)",
            {"type": int},
        ),
        _Flag("confidence", "COLUMN", "the column with the small model's highest probability"),
        _Flag(
            "probabilities",
            "SOURCE",
            "the small model's class probabilities: columns (p_*), a column of lists, or a .npy file",
            _MANY,
        ),
        _Flag(
            "hidden",
            "SOURCE",
            "the small model's hidden features: columns (h_*), a column of lists, or a .npy file",
            _MANY,
        ),
        _Flag(
            "features",
            "[BRANCH=]SOURCE",
            "ready-made features, as columns or an array whose rows are in the order of the (small model's) log",
            _MANY,
        ),
    ],
    "splits": [
        _Flag("group", "COLUMN", "keep rows with the same value in this column in one split"),
        _Flag("split", "COLUMN", "the column that assigns each row to train, validation, calibration or test"),
        _Flag("time", "COLUMN", "split by the dates in this column: train on the oldest rows, and test on the newest"),
        _Flag(
            "fair",
            "COLUMN",
            "the column that marks the fair sample, the only rows used to choose and test (a pool's default: fair)",
        ),
        _Flag(
            "fractions",
            "SHARE",
            "the shares of the rows for train, validation and test (default: 0.6 0.2 0.2)",
            {"type": float, "nargs": 3},
        ),
        _Flag(
            "calibration",
            "FRACTION",
            "reserve this share of the rows as a calibration split, for guarantees",
            {"type": float},
        ),
        _Flag("seed", "N", "the random seed for the splits (default: 0)", {"type": int}),
    ],
    "conversations": [
        _Flag(
            "session", "COLUMN", "the column that names each row's conversation, if the chats themselves do not show it"
        ),
        _Flag(
            "per-request", None, "let plans decide for every request, instead of once for each conversation", _SWITCH
        ),
    ],
    "costs": [
        _Flag("cost", "COLUMN", "the column with the cost of each call"),
        _Flag(
            "prices",
            "FILE",
            "a price list with the columns model, and input and output (per million tokens) or call (per call)",
        ),
        _Flag("reprice", None, "let --prices replace the costs that the log has", _SWITCH),
        _Flag("small-cost", "COST", "the cost of one call to the small model: a number, or a column"),
        _Flag("large-cost", "COST", "the cost of one call to the large model: a number, or a column"),
        _Flag("encoder-cost", "COST", "the cost of running the router's encoder on one input", {"type": float}),
        _Flag("head-cost", "COST", "the cost of running the router's head on one input", {"type": float}),
        _Flag("cost-unit", "UNIT", "the unit of the costs, such as USD, ms or GFLOPs"),
    ],
}


def _next_step(stored: "Pair | Pool", name_or_folder: str) -> str:
    """Return the line with the command that trains a pair's recommended router, or that chooses a pool's plans."""
    from router_heads.data.pool import Pool

    if isinstance(stored, Pool):
        words = ["search", name_or_folder, "--study", stored.name]
    else:
        words = ["train", "sweep=recommended", f"pair={name_or_folder}", f"study={stored.name}"]
    return f"Next: router-heads {shlex.join(words)}"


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
            raise InputError(
                "--paper takes just the folder of the paper's release, and no --name, since its pairs already have "
                "names."
            )
        pairs = import_release(Path(options.files[0]), force=options.force)
        result = {"pairs": [pair.to_json() for pair in pairs]}
        parts = [part for pair in pairs for part in contents_parts(pair)]
        print_result(options, result, lambda: [*parts, "Next: router-heads train sweep=paper"])
        return
    if not options.name:
        raise InputError("Give the pair or pool a name with --name.")
    contents = import_logs(options.files, options.name, import_settings(options))
    next_step = _next_step(contents.stored, contents.stored.name)
    print_result(options, contents.to_json(), lambda: [*contents_parts(contents), next_step])


def _inspect(options: argparse.Namespace) -> None:
    from router_heads.reports.contents import contents_parts
    from router_heads.workflows.inspecting import checked_contents

    contents = checked_contents(options.name)
    print_result(
        options, contents.to_json(), lambda: [*contents_parts(contents), _next_step(contents.stored, options.name)]
    )


def _examples(options: argparse.Namespace) -> None:
    from router_heads.workflows.examples import write_examples

    files = write_examples(ROOT / "examples", options.folder)
    print_result(options, {"files": files}, lambda: map(str, files))


def add_import_flags(parser: argparse.ArgumentParser, hidden: Collection[str] = ()) -> None:
    """Add the flags that `import` and `auto` share.

    The `hidden` ones are left out of the help. They are still parsed, so that they can be refused with a reason.
    """
    parser.add_argument(
        "--trust-ids", action="store_true", help="join files by id even if their inputs are worded differently"
    )
    parser.add_argument(
        "--task", help="the pair's task; a study averages the pairs of one task together (default: --name)"
    )
    parser.add_argument(
        "--drop-bad-rows", action="store_true", help="drop and list unusable rows, instead of refusing the file"
    )
    parser.add_argument("--force", action="store_true", help="replace an existing pair or pool that has different data")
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
        help="the logs, as tables, archives or folders; for a pair from two files, the small model's first",
    )
    parser.add_argument("--name", help="the name of the pair or pool, which is written to pairs/NAME")
    parser.add_argument(
        "--pool", action="store_true", help="import a pool: keep all models, with their answers and costs"
    )
    parser.add_argument(
        "--paper", action="store_true", help="import the paper's pairs; FILE is then the folder of its release"
    )
    add_import_flags(parser)

    inspect = add_command(commands, "inspect", _inspect)
    inspect.add_argument("name", metavar="NAME", help="the name or folder of a pair or pool")

    examples = add_command(commands, "examples", _examples)
    examples.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="examples",
        metavar="DIR",
        help="the folder to write the example logs to (default: examples)",
    )


def _distilled_lines(result: dict[str, Any], out: str) -> list[str]:
    """Return what `distil` prints: the encoder's size, its similarity to the teacher, and the next step."""
    flag = "--encoder" if result["modality"] == "text" else "--image-encoder"
    return [
        f"Distilled {result['teacher']} on {result['inputs']:,} inputs into {result['bytes'] / 2**20:,.1f} MB.",
        f"On {result['held_out']:,} held-out inputs, its cosine similarity to the teacher is "
        f"{result['similarity']:.3f}. For comparison, a constant vector reaches {result['mean_similarity']:.3f}.",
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
        "source", metavar="SOURCE", help="what to train on: a file of inputs, or the train split of a pair or pool"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="where to write the encoder")
    parser.add_argument(
        "--teacher",
        metavar="NAME",
        help="the encoder to imitate, named as in import's --encoder (default: the pair's, or else import's default)",
    )
    parser.add_argument(
        "--text", action="append", default=[], metavar="COLUMN", help="the column with the texts, if SOURCE is a file"
    )
    parser.add_argument(
        "--image",
        nargs="?",
        const=True,
        default=False,
        metavar="COLUMN",
        help="distil an image encoder; if SOURCE is a file, COLUMN holds the images",
    )
    parser.add_argument("--force", action="store_true", help="replace the encoder that is already in --out")
    parser.add_argument("--seed", type=int, default=0, help="the random seed for training (default: 0)")
    parser.add_argument(
        "--encoding", metavar="NAME", help="the file's text encoding, such as cp1251 (default: detected)"
    )


def register(commands: Any) -> None:
    """Add the commands `import`, `inspect`, `examples` and `distil`."""
    _add_import_inspect_and_examples(commands)
    _add_distil(commands)
