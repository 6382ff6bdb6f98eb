"""The command that makes a small encoder."""

import argparse
import shlex
from typing import Any

from router_heads.cli.commands import add_command, print_result


def _lines(result: dict[str, Any], out: str) -> list[str]:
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
    print_result(options, result, lambda: _lines(result, options.out))


def register(commands: Any) -> None:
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
