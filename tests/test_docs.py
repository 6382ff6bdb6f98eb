"""Every `bash` and `python` example runs, each page in an empty folder. A block headed by a path is a file.

The links of the manual are checked when `check.sh` builds it.
"""

import argparse
import contextlib
import dataclasses
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import router_heads
from router_heads.cli import main
from tests.conftest import ROOT
from tests.support.servers import Server

DOCS = ROOT / "docs"
README = ROOT / "README.md"
pytestmark = pytest.mark.usefixtures("without_learning_curve")
BLOCK = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SCRIPTS = {"train.py": "train", "evaluate.py": "evaluate", "scripts/oracle_ceiling.py": "ceiling"}
DEFAULT_URL = "http://127.0.0.1:8000"
# What a guide tells its reader to expect, apart from a quoted verdict.
PROMISED = {
    "guides/gateway.md": [r"Route: .* it is (6[5-9]|7[0-5])% cheaper", r"x-router-model: (tiny|grand)", r"Holds\b"],
    "guides/prompts.md": ["Route: "],
}


class Terminals(contextlib.ExitStack):
    """Runs a page's commands. Those that it says to leave running do so until the page ends, on a free port."""

    def __init__(self, cli):
        super().__init__()
        self.cli = cli
        self.router_url = DEFAULT_URL

    def _leave_running(self, program, arguments):
        if program == "router-heads":
            server = Server(*arguments[1:])
            self.callback(server.stop)
            self.router_url = server.url
            return server.output
        process = self.enter_context(subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True))
        self.callback(process.terminate)
        return process.stdout.readline()

    def run(self, line):
        """Returns what the command printed."""
        program, *arguments = shlex.split(line.replace(DEFAULT_URL, self.router_url), comments=True)
        if line.endswith("# leave this running"):
            return self._leave_running(program, arguments)
        if program == "router-heads":
            return self.cli(*arguments).ok().out
        if arguments[0] in SCRIPTS:
            return self.cli(SCRIPTS[arguments[0]], *arguments[1:]).ok().out
        assert self.router_url != DEFAULT_URL, "the example would talk to a server that the test did not start"
        command = [sys.executable] if program == "python" else [program, "--noproxy", "*"]
        if not shutil.which(command[0]):
            pytest.skip(f"needs {program}")
        return subprocess.run([*command, *arguments], check=True, capture_output=True, text=True).stdout


def _run_examples(page, cli):
    """Returns what the commands printed."""
    cli("examples").ok()
    names = {}
    printed = ""
    with Terminals(cli) as terminals:
        for language, code in BLOCK.findall(page.read_text()):
            file = re.match(r"# (\S+\.(py|yaml))\n", code)
            if file:
                Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(file[1]).write_text(code)
            elif language == "python":
                exec(code, names)
            else:
                printed += "".join(map(terminals.run, code.replace("\\\n", " ").splitlines()))
    return printed


@pytest.mark.parametrize(
    "name",
    [str(page.relative_to(DOCS)) for page in sorted(DOCS.rglob("*.md")) if BLOCK.search(page.read_text())]
    + ["../README.md"],
)
def test_the_examples_run_and_print_what_the_page_says(name, cli):
    printed = " ".join(_run_examples(DOCS / name, cli).split())
    for verdict in re.findall(r"```text\n(Route: .*?)```", (DOCS / name).read_text(), re.DOTALL):
        assert " ".join(verdict.split()) in printed
    for pattern in PROMISED.get(name, []):
        assert re.search(pattern, printed), pattern


def test_the_readmes_links_lead_somewhere():
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", README.read_text()):
        target = ROOT / path if path else README
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_public_name_exists_and_is_listed():
    listed = (ROOT / "docs/api.md").read_text()
    for name in router_heads.__all__:
        assert callable(getattr(router_heads, name))
        assert re.search(rf"`{name}[`(]", listed)


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    for name in router_heads.__all__:
        public = getattr(router_heads, name)
        assert public.__doc__, name
        assert not public.__doc__.startswith(f"{name}("), name  # as a dataclass writes its own
        if inspect.isfunction(public):
            assert "Returns:" in public.__doc__, name
        if inspect.isfunction(public) or dataclasses.is_dataclass(public):
            assert set(inspect.signature(public).parameters) <= set(re.findall(r"\w+", public.__doc__)), name


def test_type_checkers_see_every_public_name():
    typed = re.findall(r"from router_heads\.(\S+) import (\w+) as", Path(router_heads.__file__).read_text())
    assert {name: module for module, name in typed} == router_heads._MODULES


def test_help_has_an_example_of_every_command_that_its_parser_takes(cli):
    examples = [shlex.split(line) for line in re.findall(r"\$ router-heads (.*)", cli("--help").ok().out)]
    parser = main._parser()
    (commands,) = (action.choices for action in parser._actions if action.dest == argparse.SUPPRESS)
    assert {words[0] for words in examples} == commands.keys() - {"distill"}
    for words in examples:
        if words[0] not in ("train", "evaluate"):
            assert parser.parse_args(words).run
