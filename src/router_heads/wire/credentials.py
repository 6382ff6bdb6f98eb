"""Removes the credentials from a request's fields, so that the request can be logged.

A credential is known by the name of its field, by its place in a URL, or by the form of a few well-known keys.
"""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_plus

REMOVED = "[removed]"
MOST_DEPTH = 100  # Whatever lies deeper is removed unread.

# Names are compared in lower case and without separators, so that `apiKey`, `api-key` and `API_KEY` are one.
_SECRET_NAME = re.compile(
    r"(secret|password|passwd|passphrase|pwd|credential|creds|authorization|authentication|auth|bearer|jwt|cookie"
    r"|header|connectionstring|accesskeyid|serviceaccount|apikey|secretkey|privatekey)s?(json|value|b64|base64|\d+)?$"
)
_KEY_OR_TOKEN = re.compile(r"(key|token)s?(value|\d+)?$")
_HARMLESS_KEY_OR_TOKEN = re.compile(
    r"(cache|idempotency|routing|partition|sort|public|issue|project|mon|tur|hoc|hot)keys?$"
    r"|(max|min|completion|output|input|prompt|budget|stop|bos|eos|pad|special|start|end|banned)tokens?$"
)
_SECRET_IN_A_QUERY = ("sig", "code", "pass", "pat")  # beside the names above, and any signature

# These describe or steer the answer. They hold free text and the user's own names, such as a property `password`.
_FIELDS_KEPT = ("response_format", "functions", "logit_bias", "prediction", "stop", "prompt_cache_key")
_CLIENT_TOOL_FIELDS = ("function", "custom")
_SCHEMA_NAME = re.compile(r"(schema|parameters|json|format)$")
_SCHEMA_KEYWORDS = ("properties", "$defs", "definitions", "items", "anyOf", "oneOf", "allOf")

_USER_INFO = re.compile(r"(?<=://)[^\s/?#]*@")
_QUERY_FIELD = re.compile(r"(?<=[?&#;])([^\s=?&#;]+)=([^\s?&#;]+)")
_WELL_KNOWN_KEY = re.compile(
    r"(?<![\w-])(?:[Bb]earer +(?=[\w.~+/-]{16})|sk-(?=[\w-]{20})|(?:gh[pousr]_|github_pat_|hf_|AIza)(?=[\w-]{30})"
    r"|xox[abp]-|eyJ(?=[\w-]{10,}+\.)|A[KS]IA(?=[A-Z0-9]{16}))[\w.~+/=-]+"
)


def without_credentials(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a chat request, with "[removed]" in the place of each credential.

    `request` holds any fields but the messages, and is not changed. Schemas are shared with it rather than copied.
    """
    return _clean_object(request, ())


def _plain(name: Any) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower()) if isinstance(name, str) else ""


def _is_secret(name: str, value: Any) -> bool:
    """Tell whether a field's name marks its value as a credential."""
    if value is None or isinstance(value, bool):
        return False
    if _SECRET_NAME.search(name):
        return True
    is_count = isinstance(value, int | float)
    return bool(_KEY_OR_TOKEN.search(name)) and not is_count and not _HARMLESS_KEY_OR_TOKEN.search(name)


def _is_kept(name: Any, value: Any, path: tuple[Any, ...]) -> bool:
    """Tell whether a field is left unread. `path` has the names of the fields that it lies in."""
    if not path and name in _FIELDS_KEPT:
        return True
    if path == ("tools",) and name in _CLIENT_TOOL_FIELDS:
        return True
    if "metadata" in path or not _SCHEMA_NAME.search(_plain(name)):
        return False
    schema = _json_in(value) if isinstance(value, str) else value
    return isinstance(schema, Mapping) and any(keyword in schema for keyword in _SCHEMA_KEYWORDS)


def _clean_object(fields: Mapping[Any, Any], path: tuple[Any, ...], depth: int = 0) -> dict[Any, Any]:
    # In a pair such as {"key": "password", "value": ...}, the key is a name and says what the value is.
    is_pair = "value" in fields and "metadata" not in path[-1:]
    cleaned = {}
    for name, value in fields.items():
        meaning = fields.get("key", fields.get("name", name)) if name == "value" else name
        if _is_kept(name, value, path):
            cleaned[name] = value
        elif _is_secret(_plain(meaning), value) and not (is_pair and name == "key"):
            cleaned[name] = REMOVED
        else:
            cleaned[name] = _clean(value, (*path, name), depth + 1)
    return cleaned


def _clean(value: Any, path: tuple[Any, ...], depth: int) -> Any:
    if depth > MOST_DEPTH:
        return REMOVED
    if isinstance(value, Mapping):
        return _clean_object(value, path, depth)
    if isinstance(value, list | tuple):
        return [_clean(item, path, depth + 1) for item in value]
    if not isinstance(value, str):
        return value
    inner = _json_in(value)  # OpenAI's metadata holds only strings, so clients put JSON into them.
    if inner is None:
        return _clean_text(value)
    cleaned = _clean(inner, path, depth + 1)
    return value if cleaned == inner else json.dumps(cleaned)


def _json_in(text: str) -> Any:
    """Return the object or list that a text holds as JSON, or None if it holds neither."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _clean_text(text: str) -> str:
    text = _USER_INFO.sub("", text)
    text = _QUERY_FIELD.sub(_clean_query_field, text)
    return _WELL_KNOWN_KEY.sub(REMOVED, text)


def _clean_query_field(field: re.Match[str]) -> str:
    name = _plain(unquote_plus(field[1]))
    is_secret = name in _SECRET_IN_A_QUERY or name.endswith("signature") or _is_secret(name, field[2])
    return f"{field[1]}={REMOVED}" if is_secret else field[0]
