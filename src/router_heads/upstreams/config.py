"""The upstreams that an operator names, by flags and in a YAML file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from router_heads.errors import InputError, unknown
from router_heads.features import logprobs
from router_heads.storage.documents import require_file
from router_heads.upstreams.upstream import Price, SelfCheck, Upstream

MAX_CONFIG_BYTES = 1 << 20
Reader = Callable[[Any, str], Any]  # takes a value, and where it stands


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{where} must be text. Put it in quotes.")
    return value


def _amount(value: Any, where: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{where} must be a number, 0 or more.")
    return number


def _seconds(value: Any, where: str) -> float:
    seconds = _amount(value, where)
    if not seconds:
        raise InputError(f"{where} must be more than 0 seconds.")
    return seconds


def _switch(value: Any, where: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{where} must be true or false.")
    return value


def _kind(value: Any, where: str) -> str:
    if value not in logprobs.KINDS:
        raise unknown(where, value, logprobs.KINDS)
    return str(value)


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be keys with values, as in `name: value`.")
    return {str(key): item for key, item in value.items()}


def _fields(value: Any, where: str, readers: Mapping[str, Reader]) -> dict[str, Any]:
    given = _mapping(value, where)
    strange = given.keys() - readers.keys()
    if strange:
        raise InputError(f"{where}: {unknown('key', min(strange), readers)}")
    return {key: readers[key](item, f"{where}: {key}") for key, item in given.items()}


def _price(value: Any, where: str) -> Price:
    amounts = _fields(value, where, dict.fromkeys(("input", "output", "call"), _amount))
    if not amounts:
        raise InputError(f"{where} is empty. Give `input` and `output`, or `call`; write 0 for what is free.")
    for given, lacking in (("input", "output"), ("output", "input")):
        if given in amounts and lacking not in amounts:
            raise InputError(f"{where} has `{given}` and no `{lacking}`. Add it, as `{lacking}: 0` if that is free.")
    return Price(**amounts)


def _self_check(value: Any, where: str) -> SelfCheck:
    fields = _fields(value, where, {"prompt": _text, "token": _text})
    if len(fields) < 2:
        raise InputError(f"{where} needs both `prompt` and `token`.")
    return SelfCheck(**fields)


_READERS: dict[str, Reader] = {
    "url": _text,
    "model": _text,
    "key_env": _text,
    "timeout": _seconds,
    "price": _price,
    "logprob_kind": _kind,
    "self_check": _self_check,
    "stream_usage": _switch,
    "proxy": _text,
}


def _entry(value: Any, where: str, default: Upstream) -> Upstream:
    """It may be just a URL."""
    given = {"url": value} if isinstance(value, str) else _mapping(value, where)
    if given.keys() & {"api_key", "key"}:
        raise InputError(f"{where}: keep the key in an environment variable, and name that as `key_env`.")
    fields = _fields(given, where, _READERS)
    if any(fields.get(name, "").startswith("$") for name in ("url", "key_env", "model", "proxy")):
        raise InputError(f"{where}: `$` is not expanded. `key_env` takes a variable's bare name, and the rest values.")
    if "self_check" in fields:
        kind = fields.setdefault("logprob_kind", logprobs.SELF_CHECK)
        if kind != logprobs.SELF_CHECK:
            raise InputError(f"{where}: `self_check` is of no use with the logprob_kind {kind}.")
    return replace(default, **fields)


def _in_file(path: Path, default: Upstream) -> dict[str, Upstream]:
    require_file(path, MAX_CONFIG_BYTES)
    try:
        document = YAML(typ="safe").load(path.read_bytes())
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "unreadable text")
        if isinstance(error, DuplicateKeyError):  # whose message would show the values
            problem = "a key stands twice"
        raise InputError(f"{path}{place}: not valid YAML ({problem}).") from None
    entries = _fields(document, str(path), {"upstreams": _mapping}).get("upstreams", {})
    return {name: _entry(own, f"{path}: {name}", replace(default, name=name)) for name, own in entries.items()}


def read_upstreams(
    flags: Sequence[str],
    config: Path | None,
    *,
    timeout: float,
    logprob_kind: str | None = None,
    only: str | None = None,
) -> dict[str, Upstream]:
    """A flag, `MODEL=BASE_URL`, gives or replaces the URL of a file's entry.

    `timeout` and `logprob_kind` are defaults. With `only`, the others need no key.
    """
    default = Upstream(name="", url="", timeout=timeout, logprob_kind=logprob_kind)
    upstreams = _in_file(config, default) if config else {}
    flagged: set[str] = set()
    for flag in flags:
        name, is_split, url = flag.partition("=")
        if not (name and is_split) or "://" in name:
            raise InputError("--upstream takes MODEL=BASE_URL, such as tiny=http://localhost:8080/v1.")
        if name in flagged:
            raise InputError(f"--upstream names {name!r} twice.")
        flagged.add(name)
        upstreams[name] = replace(upstreams.get(name, default), name=name, url=url)
    if only is not None:
        if only not in upstreams:
            raise unknown("upstream", only, upstreams)
        upstreams = {only: upstreams[only]}
    _seconds(timeout, "--timeout")
    for upstream in upstreams.values():
        _ = upstream.endpoint, upstream.headers  # so that a mistake shows now
    return upstreams
