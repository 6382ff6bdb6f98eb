"""The flags that `collect` and `grade` share: how models are called, and how the input file is read."""

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from router_heads.errors import InputError

if TYPE_CHECKING:
    from router_heads.collecting.caller import CallSettings

_Value = TypeVar("_Value")


def by_name(words: Sequence[str], flag: str, read: Callable[[str], _Value]) -> dict[str, _Value]:
    """Read words such as `big=4` into values by name. `flag` is as the help shows it, such as `--limit MODEL=N`."""
    values: dict[str, _Value] = {}
    for word in words:
        name, is_split, value = word.partition("=")
        if name in values:
            raise InputError(f"{flag} names {name!r} twice.")
        if name and is_split:
            with suppress(ValueError):
                values[name] = read(value)
        if name not in values:
            raise InputError(f"Write it as {flag}; got {word!r}.")
    return values


def _json_or_text(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def call_settings(options: argparse.Namespace) -> "CallSettings":
    from router_heads.collecting.caller import CallSettings
    from router_heads.wire import chat

    if options.max_tokens is not None and options.max_tokens < 1:
        raise InputError(f"--max-tokens must be 1 or more; got {options.max_tokens}.")
    if options.temperature is not None and not 0 <= options.temperature < 100:
        raise InputError(f"--temperature takes a number such as 0 or 0.7; got {options.temperature}.")
    parameters = chat.sampling_fields(temperature=options.temperature, limit=options.max_tokens)
    parameters |= by_name(options.set, "--set KEY=VALUE", _json_or_text)
    rates = by_name(options.rate, "--rate MODEL=N", float)
    return CallSettings(parameters, options.max_cost, options.concurrency, rates, options.retries, options.dry_run)


def add_call_flags(group: Any) -> None:
    pairs = {"action": "extend", "nargs": "+", "default": []}
    group.add_argument("--dry-run", action="store_true", help="estimate the calls and the bill, and make none")
    group.add_argument("--prices", type=Path, metavar="FILE", help="a price list, as in import")
    group.add_argument(
        "--max-cost",
        type=float,
        metavar="AMOUNT",
        help="the most to spend, earlier runs included; give it each time, since a run without it has no cap",
    )
    group.add_argument("--max-tokens", type=int, metavar="N", help="of an answer")
    group.add_argument("--temperature", type=float, metavar="T")
    group.add_argument("--set", **pairs, metavar="KEY=VALUE", help="another field of each request, such as top_p=0.9")
    group.add_argument("--concurrency", type=int, default=8, metavar="N", help="calls open at once (default: 8)")
    group.add_argument("--rate", **pairs, metavar="MODEL=N", help="the most requests a minute")
    group.add_argument("--retries", type=int, default=4, metavar="N", help="of a call that may yet work (default: 4)")


def add_file_flags(group: Any) -> None:
    group.add_argument("--text", action="append", default=[], metavar="COLUMN", help="the prompt or chat, as in import")
    group.add_argument("--sheet", metavar="NAME", help="which sheet of a workbook")
    group.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1251 (default: detected)")
