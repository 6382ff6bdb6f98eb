"""Builds the manual as a searchable site with Sphinx: `sphinx-build -W docs site`.

The pages are plain Markdown. What only the site has is added here as a page is read: the navigation, each command's
flags from its parser, and the Python reference from the docstrings.
"""

import argparse
import inspect
import re
from pathlib import Path

from sphinx.application import Sphinx

import router_heads
from router_heads.cli.main import command_parsers

project = "router-heads"
release = router_heads.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"
smartquotes = False  # which would turn the two hyphens of a flag into a dash
add_module_names = False
autodoc_class_signature = "mixed"
autoclass_content = "both"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"


def _navigation(contents: str) -> str:
    """Return a hidden table of contents for each section of the first page, with the pages that it links to."""
    tables = []
    for section in contents.split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        pages = "\n".join(re.findall(r"\]\(([\w/]+)\.md\)", section))
        tables.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```")
    return "\n\n".join(tables)


def _command_help(name: str, parser: argparse.ArgumentParser) -> str:
    return f"## `{name}`\n\n```text\n{parser.format_help()}```"


def _python_reference(name: str) -> str:
    """Return the entry of a public name. Of a class's members it shows those that api.md makes public."""
    public = getattr(router_heads, name)
    if not inspect.isclass(public):
        return f"```{{eval-rst}}\n.. autofunction:: router_heads.{name}\n```"
    listed = set(re.findall(r"`(\w+)[`(]", (Path(__file__).parent / "api.md").read_text()))
    members = [member for member, value in vars(public).items() if member in listed and _has_a_docstring(value)]
    option = f"   :members: {', '.join(members)}\n" if members else ""
    return f"```{{eval-rst}}\n.. autoclass:: router_heads.{name}\n{option}```"


def _has_a_docstring(member: object) -> bool:
    return (inspect.isroutine(member) or isinstance(member, property)) and bool(member.__doc__)


def _add_generated_parts(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        parts = [_navigation(source[0])]
    elif page == "reference/commands":
        parts = [_command_help(name, parser) for name, parser in command_parsers().items()]
    elif page == "reference/python":
        parts = [_python_reference(name) for name in sorted(router_heads.__all__, key=str.casefold)]
    else:
        return
    source[0] = "\n\n".join([source[0], *parts])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_generated_parts)
