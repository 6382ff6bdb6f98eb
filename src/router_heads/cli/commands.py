"""The commands in the order of their use, and what those that take ordinary flags have in common."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from router_heads.reports.text_table import TextTable

Run = Callable[[argparse.Namespace], None]


class Entry(NamedTuple):
    """A command's summary and example in the help."""

    summary: str
    example: str  # what follows the command's name


SECTIONS = {
    "From prompts or logs to a served plan": {
        "collect": Entry("ask models for their answers to your prompts", "p.csv --config models.yaml --out log.jsonl"),
        "grade": Entry("add outcomes to a log of answers", "log.jsonl --reference answer --out graded.jsonl"),
        "auto": Entry("find, test and export the cheapest plan", "graded.jsonl --name shop --proven --out router"),
        "route": Entry("decide which model answers each input of a file", "router graded.jsonl"),
        "serve": Entry("serve an exported router behind the OpenAI API", "router --config models.yaml"),
        "audit": Entry("tell whether a served plan keeps its quality and saves money", "graded.jsonl --reference big"),
    },
    "Step by step, and for studies": {
        "import": Entry("make a pair or a pool from the models' logs", "log.csv --name demo --small A --large B"),
        "inspect": Entry("check a pair or pool, and show what it contains", "demo"),
        "ceiling": Entry("tell whether any router could beat the best single model", "--analyze demo"),
        "train": Entry("fit router heads; takes Hydra overrides, and -m sweeps", "sweep=recommended pair=demo"),
        "search": Entry("choose a pool's plans, without opening the test split", "shop --within 2"),
        "compare": Entry("compare the variants of one or more studies", "default"),
        "evaluate": Entry("select on validation, then test and report; takes Hydra overrides", "study=default"),
        "export": Entry("write a deployable router", "--out router --max-calls 0.3"),
    },
    "Tools": {
        "examples": Entry("write out the example logs that the manual uses", "examples"),
        "distil": Entry("make a small, fast encoder from a large one", "demo --out encoder"),
        "measure": Entry("time a pair's head and encoders, and count their operations", "demo"),
        "dashboard": Entry("upload a study's runs to W&B, and save a workspace", "--study default"),
        "score": Entry("evaluate router scores that you computed yourself", "--validation val.csv --test test.csv"),
        "summarize": Entry("aggregate a table of fits and select an objective", "runs.csv"),
    },
}
ENTRIES = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


def example(name: str) -> str:
    """Return a whole example command line for a command."""
    return f"router-heads {name} {ENTRIES[name].example}"


def overview() -> str:
    """Return the list of commands that ends `router-heads --help`."""
    lines = []
    for title, section in SECTIONS.items():
        lines += ["", f"{title}:"]
        for name, entry in section.items():
            lines += [f"  {name:<11}{entry.summary}", f"    $ {example(name)}"]
    return "\n".join([*lines, "", "router-heads COMMAND --help lists a command's flags."]).strip()


def add_command(
    commands: Any, name: str, run: Run, aliases: Sequence[str] = (), *, has_result: bool = True
) -> argparse.ArgumentParser:
    """Add a command that takes flags, with the summary and the example that the overview has for it."""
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
    """Add `--study` and `--output-dir`. With a `default` of None, the study is named after `--name`."""
    help_text = f"the folder of runs and results (default: {default or 'the value of --name'})"
    parser.add_argument("--study", default=default, metavar="NAME", help=help_text)
    parser.add_argument(
        "--output-dir", default="outputs", metavar="DIR", help="the folder that holds the studies (default: outputs)"
    )


def add_proven_flag(group: Any) -> None:
    """Add the flag that picks between the two plans which an export holds for each tolerance."""
    help_text = "use the proven plan, or with --no-proven the default plan (default: whichever is active)"
    group.add_argument("--proven", action=argparse.BooleanOptionalAction, help=help_text)


def add_upstream_flags(group: Any) -> None:
    """Add `--upstream`, `--config` and `--timeout`."""
    help_text = "a model's name and the base URL of its server"
    group.add_argument("--upstream", action="extend", nargs="+", default=[], metavar="MODEL=BASE_URL", help=help_text)
    add_config_flags(group)


def add_config_flags(group: Any) -> None:
    """Add `--config` and `--timeout`."""
    group.add_argument(
        "--config", type=Path, metavar="FILE", help="a YAML file with the upstreams' names, URLs, keys and prices"
    )
    group.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="how long to wait for one call (default: 120)"
    )


def print_result(
    options: argparse.Namespace, result: object, text_parts: Callable[[], Iterable["TextTable | str"]]
) -> None:
    """Print `result`, a dataclass or a dict, as JSON with `--json`. Otherwise print what `text_parts` returns."""
    from router_heads.reports.text_table import show
    from router_heads.storage.documents import to_json

    if options.json:
        print(to_json(result), end="")
    else:
        show(text_parts())
