"""Leaves the credentials out of a request's fields, so that the request can be logged and sent again.

A credential is known by the name of its field, by its place in a URL, or by the form of a few well-known keys.
"""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_plus

MOST_DEPTH = 100  # Whatever lies deeper is left out unread.
_LEFT_OUT = object()

# Names are compared in lower case and without separators, so that `apiKey`, `api-key` and `API_KEY` are one.
# These mark a credential even among a user's data. The others below do so only within a request.
_CERTAIN_NAME = re.compile(
    r"(apikey|authorization|password|cookie|credentials|secret(access)?(key)?|accesskeyid"
    r"|(access|^ad|azuread|api|auth|authorization|bearer|refresh|session)token)$"
)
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
_FIELDS_KEPT = {"response_format", "functions", "logit_bias", "prediction", "stop", "prompt_cache_key"}
_FIELDS_KEPT |= {"stop_sequences", "output_format"}
_FORMAT_HOLDERS = (("text",), ("output_config",))
_CLIENT_TOOL_FIELDS = ("function", "custom")
# Responses and Messages define a client's tool in the tool's own fields.
_DEFINITION_FIELDS = ("name", "description", "parameters", "input_schema", "input_examples", "output_schema", "format")
_SCHEMA_NAME = re.compile(r"(schema|parameters|json|format)$")
_SCHEMA_KEYWORDS = ("properties", "$defs", "definitions", "items", "anyOf", "oneOf", "allOf")

_USER_INFO = re.compile(r"(?<=://)[^\s/?#]*@")
_QUERY = re.compile(r"([?&#;])([^\s?#]+)")
_SERVER_URL = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*).*", re.DOTALL | re.IGNORECASE)
_WELL_KNOWN_KEY = re.compile(
    r"(?<![\w-])(?:[Bb]earer +(?=[\w.~+/-]{16})|sk-(?=[\w-]{20})|(?:gh[pousr]_|github_pat_|hf_|AIza)(?=[\w-]{30})"
    r"|xox[abp]-|eyJ(?=[\w-]{10,}+\.)|A[KS]IA(?=[A-Z0-9]{16}))[\w.~+/=-]+"
)


def without_credentials(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a request in any protocol, without those that hold a credential.

    A URL loses its login and its secret query fields, and that of an MCP server its whole query.
    `request` holds any fields but the messages, and is not changed. Schemas are shared with it rather than copied.
    """
    return _clean_object(request, ())


def is_certainly_a_credential(name: Any, value: Any) -> bool:
    """Tell whether a field is a credential even where it may be data, as `api_key` is and `answer_key` is not."""
    if value is None or isinstance(value, bool):
        return False
    plain_name = _normalised_name(name)
    return bool(_CERTAIN_NAME.search(plain_name)) or (plain_name.endswith("headers") and isinstance(value, Mapping))


def mcp_url_fields(fields: Mapping[Any, Any]) -> list[Any]:
    """Return the names of the fields that hold an MCP server's URL, as OpenAI or Anthropic defines such a server."""
    is_anthropics = fields.get("type") == "url" and "name" in fields
    return [
        name
        for name in fields
        if _normalised_name(name) == "serverurl" or (is_anthropics and _normalised_name(name) == "url")
    ]


def _normalised_name(name: Any) -> str:
    """Return a field's name in lower case and without separators, or "" if the name is no text."""
    return re.sub(r"[^a-z0-9]", "", name.lower()) if isinstance(name, str) else ""


def _is_secret(name: str, value: Any) -> bool:
    """Tell whether a field's name marks its value as a credential."""
    if value is None or isinstance(value, bool):
        return False
    if _SECRET_NAME.search(name) or _CERTAIN_NAME.search(name):
        return True
    if not _KEY_OR_TOKEN.search(name) or _HARMLESS_KEY_OR_TOKEN.search(name):
        return False
    are_token_ids = name.endswith("tokens") and isinstance(value, list) and all(isinstance(item, int) for item in value)
    return not (are_token_ids or isinstance(value, int | float))


def _is_kept(name: Any, value: Any, path: tuple[Any, ...]) -> bool:
    """Tell whether a field is kept unread, as a schema or a client's tool is. `path` names the fields around it."""
    if not path and name in _FIELDS_KEPT:
        return True
    if path == ("tools",) and name in _CLIENT_TOOL_FIELDS:
        return True
    if path in _FORMAT_HOLDERS and name == "format":
        return True
    if "metadata" in path or not _SCHEMA_NAME.search(_normalised_name(name)):
        return False
    schema = _json_in(value) if isinstance(value, str) else value
    if not isinstance(schema, Mapping) or not any(keyword in schema for keyword in _SCHEMA_KEYWORDS):
        return False
    return not any(is_certainly_a_credential(*field) for field in schema.items())  # No schema has such a keyword.


def _clean_object(fields: Mapping[Any, Any], path: tuple[Any, ...], depth: int = 0) -> dict[Any, Any]:
    """Return an object without its secret fields, and with the others cleaned. `path` names the fields around it."""
    # In a pair such as {"key": "password", "value": ...}, the key is a name and says what the value is.
    is_pair = "value" in fields and "metadata" not in path[-1:]
    is_a_filter = is_pair and path[:2] == ("tools", "filters")  # of a search, whose keys name the user's data
    is_secret = is_certainly_a_credential if is_a_filter else _is_secret
    mcp_urls = mcp_url_fields(fields)
    is_a_tool = set(path) == {"tools"}  # a namespace holds tools in turn
    is_a_clients_tool = is_a_tool and ("input_schema" in fields or fields.get("type") in _CLIENT_TOOL_FIELDS)
    cleaned = {}
    for name, value in fields.items():
        effective_name = fields.get("key", fields.get("name", name)) if name == "value" else name
        mcp_url = _SERVER_URL.fullmatch(value) if name in mcp_urls and isinstance(value, str) else None
        if _is_kept(name, value, path) or (is_a_clients_tool and name in _DEFINITION_FIELDS):
            cleaned[name] = value
        elif not is_secret(_normalised_name(effective_name), value) or (is_pair and name == "key"):
            cleaned[name] = _clean(mcp_url[1] + mcp_url[2] if mcp_url else value, (*path, name), depth + 1)
    return {name: value for name, value in cleaned.items() if value is not _LEFT_OUT}


def _clean(value: Any, path: tuple[Any, ...], depth: int) -> Any:
    """Return a value without its credentials, or `_LEFT_OUT` if none of it can stay."""
    if depth > MOST_DEPTH:
        return _LEFT_OUT
    if isinstance(value, Mapping):
        return _clean_object(value, path, depth)
    if isinstance(value, list | tuple):
        items = [_clean(item, path, depth + 1) for item in value]
        return [item for item in items if item is not _LEFT_OUT]
    if not isinstance(value, str) or not value:
        return value
    parsed = _json_in(value)  # OpenAI's metadata holds only strings, so clients put JSON into them.
    if parsed is None:
        return _clean_text(value) or _LEFT_OUT
    cleaned = _clean(parsed, path, depth + 1)
    if cleaned is _LEFT_OUT:
        return _LEFT_OUT
    return value if cleaned == parsed else json.dumps(cleaned)


def _json_in(text: str) -> Any:
    """Return the object or list that a text holds as JSON, or None if it holds neither."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _clean_text(text: str) -> str:
    """Return a text without the logins and secret query fields of its URLs, and without any well-known key."""
    text = _USER_INFO.sub("", text)
    text = _QUERY.sub(_clean_query, text)
    return _WELL_KNOWN_KEY.sub("", text)


def _clean_query(query: re.Match[str]) -> str:
    """Return a URL's matched query without its secret fields, or "" if no field is left."""
    fields = re.split(r"(?<=[&;])", query[2])  # Each keeps the separator that follows it.
    kept = [field for field in fields if not _is_secret_in_a_query(field)]
    if kept == fields:
        return query[0]
    rest = "".join(kept).rstrip("&;")
    return query[1] + rest if rest else ""


def _is_secret_in_a_query(field: str) -> bool:
    """Tell whether one `name=value` field of a URL's query holds a credential."""
    quoted_name, _, value = field.rstrip("&;").partition("=")
    name = _normalised_name(unquote_plus(quoted_name))
    return bool(value) and (name in _SECRET_IN_A_QUERY or name.endswith("signature") or _is_secret(name, value))
