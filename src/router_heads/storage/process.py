"""Changes to process-wide state that last for one block. A library call leaves the process as it found it."""

import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from router_heads.errors import InputError


@contextmanager
def environment(**defaults: str | None) -> Iterator[None]:
    """Set for one block the environment variables that the user has not set, and restore them afterwards.

    A default of None sets nothing, and only undoes what the block does to that variable.
    """
    before = {name: os.environ.get(name) for name in defaults}
    for name, value in defaults.items():
        if value is not None:
            os.environ.setdefault(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def log_level(level: int, *names: str) -> Iterator[None]:
    """Set the level of the named loggers for one block."""
    old_levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in old_levels:
        logger.setLevel(level)
    try:
        yield
    finally:
        for logger, old_level in old_levels.items():
            logger.setLevel(old_level)


@contextmanager
def importing_from_working_directory() -> Iterator[None]:
    """Let imports find users' own classes and functions, as a script in the working directory would."""
    folder = os.getcwd()
    added = folder not in sys.path
    if added:
        sys.path.append(folder)
    try:
        yield
    finally:
        if added and folder in sys.path:
            sys.path.remove(folder)


def import_function(path: str, what: str = "encoder") -> Callable[..., Any]:
    """Return the function that `module:name` names, which may lie in the working directory."""
    module, _, name = path.partition(":")
    try:
        with importing_from_working_directory():
            function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"The {what} {path!r} cannot be imported: {error}.") from None
    return function
