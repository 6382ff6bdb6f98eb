"""The `router-heads` command. Nothing heavy is imported until a command needs it."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from router_heads import __version__
from router_heads.cli import (
    audit_command,
    data_commands,
    plan_commands,
    serve_command,
    study_commands,
    traffic_commands,
)
from router_heads.cli.commands import ENTRIES, overview
from router_heads.errors import DoubtError, InputError
from router_heads.storage.process import importing_from_working_directory
from router_heads.storage.text import printable

_HYDRA_COMMANDS = ("train", "evaluate")
_GROUPS = (traffic_commands, serve_command, audit_command, plan_commands, data_commands, study_commands)
_IMPORTING = ("import", "auto", "collect")  # for these, a `DoubtError` suggests whole command lines, not just flags


class _Parser(argparse.ArgumentParser):
    """An argument parser whose error messages are safe to print on a terminal."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


class _PrintableFormatter(logging.Formatter):
    """A log formatter whose messages are safe to print on a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. `train` and `evaluate` are only listed, since Hydra parses their arguments."""
    parser = _Parser(
        "router-heads",
        description="Find out when a cheap model should hand an input to an expensive one.",
        epilog=overview(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"router-heads {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", help="one of the commands below")
    for name in _HYDRA_COMMANDS:
        commands.add_parser(name)
    for group in _GROUPS:
        group.register(commands)
    for command in commands.choices.values():
        command.set_defaults(parser=command)
    return parser


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Return by name the parser of each command that takes flags, from which the manual makes its reference."""
    (commands,) = (action.choices for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {name: commands[name] for name in ENTRIES if name not in _HYDRA_COMMANDS}


def _dispatch(arguments: list[str]) -> None:
    """Run the command that the arguments name, through argparse or through Hydra."""
    if not arguments or arguments[0] not in _HYDRA_COMMANDS:
        options, unrecognised = _parser().parse_known_args(arguments)
        if unrecognised:  # so that the usage which is shown is the command's own
            options.parser.error(f"unrecognized arguments: {' '.join(unrecognised)}")
        try:
            options.run(options)
        except DoubtError as doubt:
            command = ["router-heads", *arguments] if arguments[0] in _IMPORTING else []
            raise InputError(doubt.settled_by(command)) from None
        return
    from router_heads.cli import evaluate_config, hydra_app, sweeps

    hydra_app.run(arguments[0], sweeps.run_job if arguments[0] == "train" else evaluate_config.run, arguments[1:])


def _stop(message: object, status: int) -> NoReturn:
    """Print a message on standard error, and exit with `status`."""
    print(printable(str(message)), file=sys.stderr)
    sys.exit(status)


@contextmanager
def _less_garbage_collection(arguments: list[str]) -> Iterator[None]:
    """Make the garbage collector run rarely during a command, and not at all when the interpreter exits.

    Importing torch and the rest makes a million lasting objects, and searching them for garbage takes seconds.
    """
    thresholds = gc.get_threshold()
    if arguments[:1] not in (["serve"], ["collect"], ["grade"]):  # these run for long, and import little
        gc.set_threshold(100_000, *thresholds[1:])
    atexit.unregister(gc.freeze)
    # Freezing skips the collection at exit. `train` needs it, to close any file that a user's callback left open.
    if arguments[:1] != ["train"]:
        atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, by default from `sys.argv`. A user's mistake prints a short error, and exits with 2."""
    log = logging.getLogger("router_heads")
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_PrintableFormatter())
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that `finally` blocks run
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with _less_garbage_collection(arguments), importing_from_working_directory():
            _dispatch(arguments)
    except InputError as error:
        _stop(f"Error: {error}", 2)
    except ModuleNotFoundError as error:
        _stop(
            f"Error: {error}. The commands need the full install, without --no-deps. The small install can only run "
            "`Router`.",
            2,
        )
    except MemoryError:
        _stop("Error: this machine ran out of memory. Finished work is kept; free some memory, or use fewer rows.", 2)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Silence the flush at exit, and exit as SIGPIPE (13) would.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + 13)
    except OSError as error:
        _stop(f"Error: {error}. Finished work is kept; fix this and repeat the command.", 2)
    except KeyboardInterrupt:
        _stop("Interrupted. Finished work is kept; repeat the command to go on.", 128 + signal.SIGINT)
