"""Errors whose message is all that the user needs."""

import shlex
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MOST_CHOICES = 6
# The packages of pyproject.toml's extras. A message names them, since `.[extra]` works only in a clone.
EXTRAS = {
    "encoders": "transformers sentence-transformers sentencepiece protobuf",
    # With aiohttp and ruamel.yaml, which an install with --no-deps lacks too.
    "serve": "aiohttp prometheus-client ruamel.yaml starlette uvicorn httptools uvloop",
    "slurm": "submitit",
    "dashboard": "wandb-workspaces",
}


class InputError(ValueError):
    """A mistake in the user's files, data or settings. Commands print it without a traceback and exit with status 2."""


class DamagedError(InputError):
    """A file that router-heads stored is missing, or no longer holds what was written."""


class DoubtError(InputError):
    """The logs can be read in more than one way. Each of the `choices` is a list of flags that would settle it."""

    def __init__(self, cause: str, choices: Sequence[Sequence[str]] = ()) -> None:
        super().__init__(cause, choices)
        self.cause = cause
        self.choices = choices

    def settled_by(self, command: Sequence[str]) -> str:
        """Return the message, followed by a line for each choice: `command` with that choice's flags added."""
        if not self.choices:
            return self.cause
        which = "This settles it:" if len(self.choices) == 1 else "One of these settles it:"
        lines = [f"  {shlex.join([*command, *flags])}" for flags in self.choices[:MOST_CHOICES]]
        return "\n".join([f"{self.cause} {which}", *lines])

    def __str__(self) -> str:
        return self.settled_by([])


def listing(names: Iterable[object], most: int = 8) -> str:
    """Return names as in `'a', 'b' and 3 more`, each cut to a length that fits a message, or "none"."""
    texts = [str(name) for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:most])
    return shown + (f" and {len(texts) - most} more" if len(texts) > most else "") or "none"


def unknown(what: str, given: object, allowed: Iterable[object]) -> InputError:
    """Return the error for a value that is not allowed, with the closest allowed one and a list of them."""
    names = [str(name) for name in allowed]
    close = get_close_matches(str(given)[:200], names[:1000], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {what} {listing([given])}.{hint} Available: {listing(names, 30)}.")


def needs_extra(what: str, extra: str) -> str:
    """Return the message that `what` needs an optional extra, with the command that installs its packages."""
    return f"{what} needs the extra `{extra}`: pip install {EXTRAS[extra]}"
