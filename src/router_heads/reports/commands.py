"""Builds the step that a report suggests next. Commands are quoted for a shell."""

import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from router_heads.data.importing.settings import ImportSettings
from router_heads.deploy.chat_router import ChatReader
from router_heads.deploy.document import RouterDocument
from router_heads.errors import InputError
from router_heads.features.encoders.loading import names_function
from router_heads.plans.plan import DO_NOT_ROUTE, PROMISING

if TYPE_CHECKING:  # `route` uses this module, and needs no training code
    from router_heads.training.runs.study import Study

NOTHING_TO_DEPLOY = "nothing to do, since no router is shown to be worth deploying."
TEST_WHEN_CHOSEN = "once you have finished choosing, repeat this command with split=test."


def _new_folder() -> str:
    """Return the first unused name of `router`, `router-2` and so on, so that the command replaces nothing."""
    names = ("router" if number == 1 else f"router-{number}" for number in count(1))
    return next(name for name in names if not Path(name).exists())


def _flag(name: str, value: str) -> list[str]:
    """Return a flag and its value as arguments, joined by `=` if the value would otherwise look like a flag."""
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def as_path(path: str | Path) -> str:
    """Return a path as an argument, with `./` before one that would otherwise look like a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def command_note(purpose: str, command: str) -> str:
    """Return a note with a command that is not the next step. The command is on a line that is never wrapped."""
    return f"- {purpose}:\n  {command}"


def evaluate_command(study: str, output_dir: str, overrides: Sequence[str] = ()) -> str:
    """Return the `evaluate` command for a study."""
    words = ["router-heads", "evaluate", f"study={study}", *overrides]
    if output_dir != "outputs":
        words.append(f"output_dir={output_dir}")
    return shlex.join(words)


def collect_command(models: Sequence[str], prompts: int) -> str:
    """Return the `collect` command that asks these models a number of new prompts."""
    words = ["router-heads", "collect", "NEW_PROMPTS"]
    for model in models:
        words += _flag("--upstream", f"{model}=URL")
    return shlex.join([*words, "--limit", str(prompts), "--out", "new.jsonl"])


def export_command(study: "Study", pair: str | None, flags: Sequence[str] = ()) -> str:
    """Return the `export` command for a study, which writes to a folder that does not exist yet."""
    words = ["router-heads", "export"]
    if study.name != "default":
        words += _flag("--study", study.name)
    if study.folder.parent != Path("outputs"):
        words += _flag("--output-dir", str(study.folder.parent))
    if pair is not None:
        words += _flag("--pair", pair)
    return shlex.join([*words, *flags, "--out", _new_folder()])


def route_command(router: Path, logs: object, settings: ImportSettings) -> str:
    """Return the `route` command that replays a plan on the logs that it came from."""
    sources = logs if isinstance(logs, list | tuple) else [logs]
    words = ["router-heads", "route", as_path(router)]
    words += [as_path(source) if isinstance(source, str | Path) else "LOG" for source in sources]
    for name in ("inputs", "prices", "sheet", "encoding"):
        value = getattr(settings, name)
        if isinstance(value, str | Path):
            words += _flag(f"--{name}", str(value))
    for name in ("encoder", "image_encoder"):
        value = getattr(settings, name)
        if isinstance(value, str) and names_function(value):  # a router never imports code unasked
            words += _flag(f"--{name.replace('_', '-')}", value)
    if settings.trust_ids:
        words.append("--trust-ids")
    if settings.reprice:
        words.append("--reprice")
    if settings.drop_bad_rows:
        words.append("--drop-bad-rows")
    return shlex.join(words)


def serve_command(router: Path, document: RouterDocument) -> str | None:
    """Return the `serve` command for a router, or None if its plan needs an input that no chat request holds."""
    try:
        ChatReader(document.needs.inputs, document.form, document.about.columns.get("text", []))
    except InputError:
        return None
    words = ["router-heads", "serve", as_path(router)]
    fallbacks = [document.about.reference] if document.about.escalates_unusable else []
    for model in dict.fromkeys([*document.active.plan.models, *fallbacks]):
        words += _flag("--upstream", f"{model}=URL")
    return shlex.join(words)


def python_step(router: Path) -> str:
    """Return how to put a router to use that `serve` cannot run."""
    return f"call Router.load({str(router)!r}) in your program."


def step_for_router(router: Path, document: RouterDocument) -> str:
    """Return what to do with an exported router: deploy it, unless it has a doubtful verdict and no guarantee."""
    verdict = None if document.guarantee else document.active.verdict
    if verdict == DO_NOT_ROUTE:
        return NOTHING_TO_DEPLOY
    if verdict == PROMISING:
        return "collect and grade new inputs, and check the plan with `audit --router`."
    return serve_command(router, document) or python_step(router)
