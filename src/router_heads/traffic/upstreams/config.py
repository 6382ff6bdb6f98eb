"""The upstreams that an operator names by flags and in a YAML file: where each model is served, and its price."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from yarl import URL

from router_heads.errors import InputError, listing, unknown
from router_heads.features import logprobs
from router_heads.protocol.prices import PRICE_KEYS, Price, key_and_tier
from router_heads.storage.documents import require_file
from router_heads.wire import chat
from router_heads.wire.options import Option, Settings
from router_heads.wire.protocols import PROTOCOLS, WireProtocol

MAX_CONFIG_BYTES = 1 << 20
_USUAL_KEYS = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}  # by host
# Checks and returns one value of the config. Its second argument, `where`, names the value's place for error messages.
_Reader = Callable[[Any, str], Any]


def key_in(variable: str, owner: str) -> str:
    """Return the key that an environment variable holds. No error shows what may be a key."""
    key = os.environ.get(variable, "").strip()
    if not key:
        named = f" {variable}" if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) else ""
        raise InputError(f"The environment variable{named}, which should hold the key of {owner}, is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key of {owner} holds characters that no header can carry.")
    return key


@dataclass(frozen=True)
class SelfCheck:
    """A question that follows a model's answer, and the first token of the reply that says it is right."""

    prompt: str
    token: str


@dataclass(frozen=True)
class Upstream:
    """A model behind a server. Its fields are the keys of its entry in the file, but for `name` and the last two."""

    name: str
    url: str
    timeout: float  # seconds
    model: str | None = None  # the server's name for the model, if that is not `name`
    key_env: str | None = None
    price: Price | None = None
    logprob_kind: str | None = None
    self_check: SelfCheck | None = None
    stream_usage: bool = True  # whether it may be asked for the usage of a stream
    proxy: str | None = None
    # These two come from the keys `set`, `drop` and `protocols`.
    settings: dict[str, Settings] = field(default_factory=dict, hash=False)  # by protocol, as an `Option` has them
    protocols: tuple[str, ...] | None = None  # those that its server speaks, if the config names them

    @cached_property
    def option(self) -> Option:
        """Its model and request settings, as logs record them."""
        return Option(self.served_name, self.settings)

    def serves(self, protocol: WireProtocol) -> bool:
        """Tell whether its server speaks a protocol, and its settings cover that."""
        return self.option.covers(protocol.NAME) and (self.protocols is None or protocol.NAME in self.protocols)

    @cached_property
    def served_protocols(self) -> list[WireProtocol]:
        """The protocols that it serves, in the config's order."""
        return [PROTOCOLS[name] for name in self.protocols or PROTOCOLS if self.serves(PROTOCOLS[name])]

    @property
    def served_name(self) -> str:
        """The model's name in a request to this upstream."""
        return self.model or self.name

    @cached_property
    def base_url(self) -> URL:
        """Its checked URL, without any protocol's path at the end."""
        try:
            base = URL(self.url)
        except ValueError:
            base = URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError(f"The upstream {self.name!r} needs a base URL, such as http://localhost:8080/v1.")
        if base.user or base.password:
            raise InputError(
                f"The URL of the upstream {self.name!r} contains a login. Remove it, and name the key's environment "
                "variable as `key_env`."
            )
        path = base.path.rstrip("/")
        protocol_path = next((protocol.PATH for protocol in PROTOCOLS.values() if path.endswith(protocol.PATH)), "")
        return base.with_path(path.removesuffix(protocol_path)).with_query(base.query)

    def endpoint(self, path: str) -> URL:
        """Return the URL of one of a protocol's paths."""
        return _with_longer_path(self.base_url, path)

    @cached_property
    def key(self) -> str | None:
        """Its API key, from `key_env` or else from the usual variable of its host, or None if it has neither."""
        variable = self.key_env or _USUAL_KEYS.get(self.base_url.host or "")
        return key_in(variable, f"the upstream {self.name!r}") if variable else None

    def headers(self, protocol: WireProtocol) -> dict[str, str]:
        """Return the headers of a request to this upstream in a protocol, with its key."""
        return protocol.request_headers(self.key, self.base_url.host or "")


@lru_cache(maxsize=1024)
def _with_longer_path(url: URL, more: str) -> URL:
    """Return a URL with more at the end of its path, and with the same query."""
    return url.with_path(url.path.rstrip("/") + more).with_query(url.query)


def _text(value: Any, where: str) -> str:
    """Return a value that must be a text, and not blank."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{where} must be text. Put it in quotes.")
    return value


def _amount(value: Any, where: str) -> float:
    """Return a value that must be a finite number, 0 or more."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{where} must be a number, 0 or more.")
    return number


def _seconds(value: Any, where: str) -> float:
    """Return a value that must be a number above 0."""
    seconds = _amount(value, where)
    if not seconds:
        raise InputError(f"{where} must be more than 0 seconds.")
    return seconds


def _switch(value: Any, where: str) -> bool:
    """Return a value that must be true or false."""
    if not isinstance(value, bool):
        raise InputError(f"{where} must be true or false.")
    return value


def _logprob_kind(value: Any, where: str) -> str:
    """Return a value that must name a kind of log-probability."""
    if value not in logprobs.KINDS:
        raise unknown(where, value, logprobs.KINDS)
    return str(value)


def _mapping(value: Any, where: str) -> dict[str, Any]:
    """Return a value that must be a mapping, with its keys as texts."""
    if not isinstance(value, Mapping):
        raise InputError(f"{where} must be keys with values, as in `name: value`.")
    return {str(key): item for key, item in value.items()}


def _fields(value: Any, where: str, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    """Return a mapping with each value checked by its key's reader. A key without a reader is refused."""
    fields = _mapping(value, where)
    unknown_keys = fields.keys() - readers.keys()
    if unknown_keys:
        raise InputError(f"{where}: {unknown('key', min(unknown_keys), readers)}")
    return {key: readers[key](item, f"{where}: {key}") for key, item in fields.items()}


def _price(value: Any, where: str) -> Price:
    """Return the price that a mapping states. One with any price for tokens must have both `input` and `output`."""
    entries = _mapping(value, where)
    if not entries:
        raise InputError(f"{where} is empty. Give `input` and `output`, or `call`; write 0 for what is free.")
    amounts = {}
    for name, amount in entries.items():
        key, above = key_and_tier(name)
        if key not in PRICE_KEYS:
            is_cache_read = "cache" in key and not any(word in key for word in ("writ", "creat"))
            mistake = f"{name!r} is called `cached_input`." if is_cache_read else unknown("key", name, PRICE_KEYS)
            raise InputError(f"{where}: {mistake} The price of long inputs is written as `input_above_200k`.")
        if (key, above) in amounts:
            raise InputError(f"{where} gives `{name}` twice, in two spellings. Keep one.")
        amounts[key, above] = _amount(amount, f"{where}: {name}")
    first_token_key = next((name for name in entries if name != "call"), None)
    for needed in ("input", "output"):
        if first_token_key and (needed, 0) not in amounts:
            raise InputError(
                f"{where} has `{first_token_key}` and no `{needed}`. Add it, as `{needed}: 0` if that is free."
            )
    return Price.from_amounts(amounts)


def _self_check(value: Any, where: str) -> SelfCheck:
    """Return the self-check that a mapping states, which needs both `prompt` and `token`."""
    fields = _fields(value, where, {"prompt": _text, "token": _text})
    if len(fields) < 2:
        raise InputError(f"{where} needs both `prompt` and `token`.")
    return SelfCheck(**fields)


def _set_fields(value: Any, where: str, protocol: WireProtocol) -> dict[str, Any]:
    """Return the fields under `set` as plain JSON. A field that each call sets itself is refused."""
    settings = _mapping(value, where)
    misplaced = [name for name in PROTOCOLS if isinstance(settings.get(name), Mapping)]
    if misplaced:
        raise InputError(
            f"{where}: a protocol's settings are written as `protocols: {{{misplaced[0]}: {{set: ...}}}}`."
        )
    reserved = [name for name in settings if name in protocol.FIELDS_WE_SET]
    if reserved:
        raise InputError(f"{where} cannot change {listing(reserved)}, which router-heads sets for each call.")
    try:
        return dict(json.loads(json.dumps(settings, allow_nan=False)))
    except (TypeError, ValueError):
        raise InputError(f"{where} holds a value that JSON lacks, such as a date. Put it in quotes.") from None


def _dropped(value: Any, where: str) -> tuple[str, ...]:
    """Return the sorted paths under `drop`, which is one path or a list. A field that a call needs is refused."""
    paths = [_text(path, where) for path in (value if isinstance(value, list) else [value])]
    needed = [path for path in paths if path.partition(".")[0] in chat.FIELDS_NEEDED]
    if needed:
        raise InputError(f"{where} cannot remove {listing(needed)}, which a call needs.")
    return tuple(sorted({*paths}))


def _settings(value: Any, where: str, protocol: WireProtocol) -> Settings | None:
    """Return the settings under the keys `set` and `drop`, or None if neither is there."""
    fields = _fields(value or {}, where, {"set": partial(_set_fields, protocol=protocol), "drop": _dropped})
    return Settings(**fields) if fields else None


def _option_fields(upstream_entry: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return an upstream's fields `settings` and `protocols`, from its keys `protocols`, `set` and `drop`.

    `protocols` is a name, a list of names, or each name with its settings. Top-level `set` and `drop` are for chat.
    """
    listed = upstream_entry.get("protocols")
    protocol_entries: dict[str, Any]  # for each protocol that is listed, its unread settings or None
    if isinstance(listed, list):
        protocol_entries = dict.fromkeys(map(str, listed))
    elif isinstance(listed, str):
        protocol_entries = {listed: None}
    else:
        protocol_entries = {} if listed is None else _mapping(listed, f"{where}: protocols")
    for name in protocol_entries.keys() - PROTOCOLS.keys():
        raise InputError(f"{where}: {unknown('protocol', name, PROTOCOLS)}")
    by_protocol = {
        name: _settings(entry, f"{where}: {name}", PROTOCOLS[name]) for name, entry in protocol_entries.items()
    }
    top_level = {key: upstream_entry[key] for key in ("set", "drop") if key in upstream_entry}
    chat_settings = _settings(top_level, where, chat)
    if chat_settings and by_protocol.get(chat.NAME) is not None:
        raise InputError(f"{where} has settings for chat twice: as `set` or `drop`, and under `protocols`.")
    # Top-level `set` and `drop` add chat to the protocols, unless a list or a lone name leaves chat out.
    if chat_settings and (chat.NAME in protocol_entries or isinstance(listed, Mapping | None)):
        by_protocol = {chat.NAME: None, **by_protocol} | {chat.NAME: chat_settings}
    settings = (
        {name: entry for name, entry in by_protocol.items() if entry is not None} if any(by_protocol.values()) else {}
    )
    if (chat_settings and not settings) or (listed is not None and not protocol_entries):
        raise InputError(f"{where} would serve no protocol. `set` and `drop` are for chat, and `protocols` lacks it.")
    return {"settings": settings, "protocols": None if listed is None else tuple(by_protocol)}


_READERS: dict[str, _Reader] = {
    "url": _text,
    "model": _text,
    "key_env": _text,
    "timeout": _seconds,
    "price": _price,
    "logprob_kind": _logprob_kind,
    "self_check": _self_check,
    "stream_usage": _switch,
    "proxy": _text,
}
_OPTION_KEYS = ("set", "drop", "protocols")


def _read_upstream(value: Any, where: str, default: Upstream) -> Upstream:
    """Return the upstream that one entry of the file describes. The entry may be just a URL."""
    entry = {"url": value} if isinstance(value, str) else _mapping(value, where)
    if entry.keys() & {"api_key", "key"}:
        raise InputError(f"{where}: keep the key in an environment variable, and name that as `key_env`.")
    fields = _fields(entry, where, _READERS | dict.fromkeys(_OPTION_KEYS, lambda value, _: value))
    fields = chat.without_fields(fields, *_OPTION_KEYS) | _option_fields(entry, where)
    if any(fields.get(name, "").startswith("$") for name in ("url", "key_env", "model", "proxy")):
        raise InputError(
            f"{where}: `$` is not expanded. Write a variable's bare name in `key_env`, and literal values everywhere "
            "else."
        )
    if "self_check" in fields:
        kind = fields.setdefault("logprob_kind", logprobs.SELF_CHECK)
        if kind != logprobs.SELF_CHECK:
            raise InputError(f"{where}: `self_check` is of no use with the logprob_kind {kind}.")
    return replace(default, **fields)


def _upstreams_in_file(path: Path, default: Upstream) -> dict[str, Upstream]:
    """Return the upstreams of a YAML file, by name. `default` supplies the fields that an entry leaves out."""
    require_file(path, MAX_CONFIG_BYTES)
    try:
        document = YAML(typ="safe").load(path.read_bytes())
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "unreadable text")
        if isinstance(error, DuplicateKeyError):  # whose message would show the values
            problem = "a key appears twice"
        raise InputError(f"{path}{place}: not valid YAML ({problem}).") from None
    entries = _fields(document, str(path), {"upstreams": _mapping}).get("upstreams", {})
    return {
        name: _read_upstream(entry, f"{path}: {name}", replace(default, name=name)) for name, entry in entries.items()
    }


def read_upstreams(
    flags: Sequence[str],
    config: Path | None,
    *,
    timeout: float,
    logprob_kind: str | None = None,
    only: str | None = None,
) -> dict[str, Upstream]:
    """Return the upstreams by name. A flag, `MODEL=BASE_URL`, gives or replaces the URL of a file's entry.

    `timeout` and `logprob_kind` are defaults. With `only`, just that upstream is returned, and the others need no key.
    """
    default = Upstream(name="", url="", timeout=timeout, logprob_kind=logprob_kind)
    upstreams = _upstreams_in_file(config, default) if config else {}
    flagged: set[str] = set()
    for flag in flags:
        name, equals_sign, url = flag.partition("=")
        if not (name and equals_sign) or "://" in name:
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
        _ = upstream.base_url, upstream.key  # so that a mistake shows now
    return upstreams
