"""Every `bash` and `python` example runs, each page in an empty folder. A block headed by a path is a file."""

import argparse
import dataclasses
import inspect
import re
import shlex
from pathlib import Path

import pytest

import router_heads
from router_heads.cli import main
from tests.conftest import ROOT

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *DOCS]
pytestmark = pytest.mark.usefixtures("without_learning_curve")
BLOCK = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SCRIPTS = {"train.py": "train", "evaluate.py": "evaluate", "scripts/oracle_ceiling.py": "ceiling"}


def _run_examples(page, cli):
    """Returns what the commands printed."""
    cli("examples").ok()
    names = {}
    printed = ""
    for language, code in BLOCK.findall(page.read_text()):
        file = re.match(r"# (\S+\.(py|yaml))\n", code)
        if file:
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                program, command, *rest = shlex.split(line, comments=True)
                printed += cli(SCRIPTS[command] if program == "python" else command, *rest).ok().out
    return printed


@pytest.mark.parametrize("page", [page for page in DOCS if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, cli):
    _run_examples(page, cli)


def test_the_readmes_examples_run_and_give_the_verdict_that_it_shows(cli):
    (verdict,) = re.findall(r"```text\n(What is the cheapest .*?Route: .*?)```", README.read_text(), re.DOTALL)
    assert " ".join(verdict.split()) in " ".join(_run_examples(README, cli).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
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
